//! The input files of a command.

use std::collections::{HashMap, HashSet};
use std::fs::canonicalize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use lakelatch::Table;
use lakelatch::internal::format_of_folder;

use super::remote;
use crate::arguments::Access;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, InputOptions, Remote, Source, SourceKind, Sources};
use crate::output::RowSink;
use crate::report::count;

/// How many of the entries that were passed over a note names.
const NAMED_MAX: usize = 20;

/// Where to look for input, and what to leave out.
pub(super) struct Search<'a> {
    pub(super) access: &'a Access,
    pub(super) options: &'a InputOptions,
    pub(super) root: Option<&'a Path>,
    /// The tables that may be written.
    pub(super) tables: &'a [PathBuf],
    pub(super) may_be_empty: bool,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        access: &'a Access,
        options: &'a InputOptions,
        tables: &'a [PathBuf],
    ) -> Self {
        Self { access, options, root: None, tables, may_be_empty: false }
    }
}

/// The files that `arguments` name, but for those of the tables that may be written. Any other
/// table among them gives its live rows.
pub(super) async fn find(arguments: &[PathBuf], search: Search<'_>) -> Result<Sources> {
    let Search { access, options, root, tables, may_be_empty } = search;
    let tables: Vec<_> =
        tables.iter().map(|it| canonicalize(it).unwrap_or(remote::normal(it))).collect();
    let (arguments, root) =
        (&Vec::from_iter(arguments.iter().map(|it| remote::normal(it))), root.map(remote::normal));
    let format_of =
        |folder: &Path| format_of_folder(folder).filter(|_| !tables.iter().any(|it| it == folder));
    let mut remotes = HashMap::new();
    for address in arguments.iter().filter(|it| remote::is_address(it)) {
        remotes.insert(address.clone(), remote::list(&access.stores(), address).await?);
    }
    let mut catalogued = HashMap::new();
    for name in arguments {
        if let Some(table) = access.catalogued(name).await? {
            remotes.insert(name.clone(), Remote::Folder(vec![("".into(), 0, SourceKind::Table)]));
            catalogued.insert(name.as_path(), table);
        }
    }
    let mut sources = input::sources_with(arguments, root.as_deref(), &format_of, &remotes)?;
    let note = passed_over(&sources.passed_over);
    if sources.files.is_empty() && !may_be_empty {
        let lines =
            ["found no CSV, JSON Lines or Parquet files".to_owned()].into_iter().chain(note);
        return Err(Failure::invalid(Vec::from_iter(lines).join("; ")));
    }
    console::notes(note);
    for table in &tables {
        leave_out(&mut sources, table, arguments)?;
    }
    for source in &mut sources.files {
        if options.no_folder_columns {
            source.folders.clear();
        }
        if matches!(source.kind, SourceKind::Table) {
            let table = catalogued.get(&*source.real_path).cloned();
            copy_rows(source, table, access).await.map_err(|mut failure| {
                failure.lines.insert(0, format!("cannot read the input table {:?}", source.path));
                failure
            })?;
        }
    }
    Ok(sources)
}

fn passed_over(paths: &[PathBuf]) -> Option<String> {
    // Markers such as _SUCCESS come last, since nobody misses them.
    let is_hidden = |path: &&PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_']))
    };
    let (hidden, mut named): (Vec<_>, Vec<_>) = paths.iter().partition(is_hidden);
    named.extend(hidden);
    let rest = match paths.len().saturating_sub(NAMED_MAX) {
        0 => String::new(),
        more => format!(" and {more} more, which --json lists"),
    };
    named.truncate(NAMED_MAX);
    (!named.is_empty()).then(|| format!("passed over hidden or non-data entries: {named:?}{rest}"))
}

/// A folder or a glob may take in the table that is written. Its data files would be new input for
/// the job's next run, and their rows would be added again.
fn leave_out(sources: &mut Sources, table: &Path, arguments: &[PathBuf]) -> Result<()> {
    if !sources.files.iter().any(|source| source.real_path.starts_with(table)) {
        return Ok(());
    }
    let named: HashSet<_> =
        arguments.iter().map(|it| canonicalize(it).unwrap_or(it.clone())).collect();
    let is_own = |source: &mut Source| {
        let file = &source.real_path;
        file.starts_with(table) && !(named.contains(file) && is_beside(file, table))
    };
    let own: Vec<_> = sources.files.extract_if(.., is_own).map(|source| source.path).collect();
    if sources.files.is_empty() && named.contains(table) {
        let message = "the input is the table that is written; keep input files out of its own \
                       folder, or use `lakelatch sql` with --table to write it from its own rows";
        return Err(Failure::invalid(message));
    }
    if sources.files.is_empty() {
        let message = format!(
            "all files lie in the table's own folder {table:?}; keep the table and its input in \
             different folders"
        );
        return Err(Failure::invalid(message));
    }
    if !own.is_empty() {
        let files = count(own.len(), "file");
        console::notes([format!("passed over {files} in the table's own folder {table:?}")]);
    }
    sources.passed_over.extend(own);
    Ok(())
}

/// Whether a file in a table's folder is surely none of the table's, which keeps only Parquet at its top.
pub(super) fn is_beside(file: &Path, table: &Path) -> bool {
    file.parent() == Some(table) && file.extension().is_none_or(|it| it != "parquet")
}

/// Input is read more than once, and a copy gives the rows of one snapshot each time.
async fn copy_rows(source: &mut Source, catalogued: Option<Table>, access: &Access) -> Result<()> {
    let table = match catalogued {
        Some(table) => table,
        None => access.folder(source.real_path.as_os_str()).open().await?,
    };
    let mut batches = table.scan().rows().await?;
    let path = tempfile::Builder::new().suffix(".parquet").tempfile()?.into_temp_path();
    let mut sink = RowSink::parquet(std::fs::File::create(&path)?, &batches.schema())?;
    while let Some(batch) = batches.try_next().await? {
        sink.write(&batch)?;
    }
    let rows = sink.finish()?;
    source.size = std::fs::metadata(&path)?.len();
    source.kind = SourceKind::Copy { path: Arc::new(path), rows };
    let (format, live) = (table.format(), count(rows, "live row"));
    console::notes([format!("{:?} is a table ({format}), and gives its {live}", source.path)]);
    Ok(())
}
