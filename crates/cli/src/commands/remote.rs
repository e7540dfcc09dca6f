//! Input that is no local file: addresses on another store, and standard input.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use lakelatch::internal::{Stores, table_of_file, usual_address};
use lakelatch::storage::Listed;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{Fetch, Remote, Source, SourceKind, check_readable};

pub(super) fn is_address(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains("://")) && !path.exists()
}

/// An address in the one spelling by which it is compared with others.
pub(super) fn normal(path: &Path) -> PathBuf {
    usual_address(path.as_os_str()).map_or_else(|| path.into(), Into::into)
}

/// All of standard input, as a file that is known by `key`.
pub(super) fn standard_input(key: &str) -> Result<Source> {
    let mut file = NamedTempFile::new()?;
    let size = io::copy(&mut io::stdin().lock(), &mut file)?;
    let (copy, path) = (Arc::new(file.into_temp_path()), PathBuf::from(format!("stdin:{key}")));
    let kind = SourceKind::Fetched(Fetch(Arc::new(move || Ok(copy.clone()))));
    Ok(Source {
        real_path: path.clone(),
        path,
        key: key.into(),
        short_key: key.into(),
        size,
        kind,
        ..Source::default()
    })
}

/// Lists an address. Nothing is fetched until it is read.
pub(super) async fn list(stores: &Stores, address: &Path) -> Result<Remote> {
    if lakelatch::internal::local_folder(address.as_os_str()).is_some() {
        return Err(Failure::invalid(format_args!(
            "{address:?} is a URL of a local file; give its path"
        )));
    }
    let storage = stores.folder(address.as_os_str())?;
    if let Some((table, format)) = stores.table_above(address.as_os_str()).await? {
        return Err(Failure::invalid(format_args!(
            "{address:?} lies in the {format} table {table:?}, whose files also hold deleted and \
             replaced rows; give the table's address instead"
        )));
    }
    let mut files = storage.list_all().await.map_err(lakelatch::Error::from)?.ok_or_else(|| {
        Failure::invalid(format_args!(
            "{address:?} holds a name with an empty, `.` or `..` segment or a control code, and so \
             cannot be listed; rename that file, or give the others one by one"
        ))
    })?;
    if files.is_empty()
        && !address.to_string_lossy().ends_with('/')
        && let Ok((folder, name)) = stores.file(address.as_os_str())
    {
        match folder.size(&name).await {
            Err(error) if error.is_not_found() => {}
            size => {
                return Ok(Remote::File(
                    size.map_err(lakelatch::Error::from)?,
                    fetch(stores, address.into()),
                ));
            }
        }
    }
    if files.is_empty() && address.to_string_lossy().contains('*') {
        return Err(Failure::invalid(format_args!(
            "{address:?} names nothing, and * is no pattern there; give the folder"
        )));
    }
    if files.is_empty() {
        console::notes([format!("there is nothing at {address:?}")]);
    }
    // Some tools mark a folder with an empty object.
    files.retain(|file| file.size != Some(0) || Path::new(&file.name).extension().is_some());
    files.sort_by(|one, other| one.name.cmp(&other.name));
    let tables =
        BTreeMap::from_iter(files.iter().rev().filter_map(|file| table_of_file(&file.name)));
    let mut entries = Vec::new();
    for (folder, format) in &tables {
        let refused = |cause| Failure::invalid(format_args!("{:?} {cause}", address.join(folder)));
        check_readable(format).map_err(refused)?;
        entries.push((folder.into(), 0, SourceKind::Table));
    }
    let is_of_table = |name: &str| {
        Path::new(name).ancestors().any(|it| it.to_str().is_some_and(|it| tables.contains_key(it)))
    };
    entries.retain(|(folder, ..): &(PathBuf, _, _)| {
        !folder.parent().and_then(Path::to_str).is_some_and(is_of_table)
    });
    for Listed { name, size, .. } in files.iter().filter(|file| !is_of_table(&file.name)) {
        entries.push((
            name.into(),
            size.unwrap_or(0),
            SourceKind::Fetched(fetch(stores, address.join(name))),
        ));
    }
    Ok(Remote::Folder(entries))
}

fn fetch(stores: &Stores, address: PathBuf) -> Fetch {
    let (stores, runtime) = (stores.clone(), Handle::current());
    Fetch(Arc::new(move || {
        let copy = NamedTempFile::new()?.into_temp_path();
        let ((sender, outcome), stores, address) =
            (mpsc::channel(), stores.clone(), address.clone());
        runtime.spawn(async move {
            sender.send(stores.fetch(address.as_os_str(), &copy).await.map(|()| copy)).ok()
        });
        outcome.recv().map_err(io::Error::other)?.map(Arc::new).map_err(io::Error::other)
    }))
}
