//! Files that are no part of a table, on any store that tables can be on.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_format::Files;
use lakelatch_protocol::storage::{Path, Storage};

use super::{address, detect};

/// Reaches addresses with some storage options.
#[derive(Clone, Default)]
pub struct Stores(Arc<BTreeMap<String, String>>);

impl Stores {
    /// With these options, on top of those of the environment.
    pub fn new(options: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(Arc::new(options.into_iter().collect()))
    }

    /// The store whose root is the folder at `address`.
    pub fn folder(&self, address: &OsStr) -> Result<Arc<dyn Storage>> {
        address::connect(address, &self.0, true)
    }

    /// The store of the folder that holds the file at `address`, and its name there.
    pub fn file(&self, address: &OsStr) -> Result<(Arc<dyn Storage>, Path)> {
        let whole = match address::local_folder(address) {
            Some(path) => {
                std::fs::canonicalize(&path).or_else(|_| std::path::absolute(&path)).unwrap_or(path)
            }
            None => address.into(),
        };
        let parts = whole.parent().zip(whole.file_name().and_then(OsStr::to_str));
        let (folder, name) =
            parts.ok_or_else(|| Error::invalid(format_args!("{address:?} names no file")))?;
        Ok((self.folder(folder.as_os_str())?, Path::parse(name)?))
    }

    /// The location and the format of a table whose folder holds `address`, if there is one.
    pub async fn table_above(&self, address: &OsStr) -> Result<Option<(String, &'static str)>> {
        for storage in address::connect_above(address, &self.0)? {
            let files = Files { storage };
            if let Some(format) = detect::format_of(&files).await {
                return Ok(Some((files.storage.location().into(), format)));
            }
        }
        Ok(None)
    }

    /// Copies one file to a temporary one on local disk, which is not synced.
    pub async fn fetch(&self, from: &OsStr, to: &std::path::Path) -> Result<()> {
        const PIECE_SIZE: u64 = 8 << 20;
        let failed = |error| {
            Error::new(ErrorKind::Storage, format_args!("cannot write {to:?}: {error}; set TMPDIR"))
        };
        let ((source, name), mut file) =
            (self.file(from)?, std::fs::File::create(to).map_err(failed)?);
        let size = source.size(&name).await?;
        for start in (0..size).step_by(PIECE_SIZE as usize) {
            file.write_all(&source.get_range(&name, start..size.min(start + PIECE_SIZE)).await?)
                .map_err(failed)?;
        }
        Ok(())
    }

    /// Copies one file to another address, where it replaces any other.
    pub async fn copy(&self, from: &OsStr, to: &OsStr) -> Result<()> {
        let ((source, name), (target, new_name)) = (self.file(from)?, self.file(to)?);
        lakelatch_data::copy((&*source, &name), source.size(&name).await?, (&*target, &new_name))
            .await
    }
}

/// The options' values may be secrets.
impl fmt::Debug for Stores {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stores").field(&self.0.keys()).finish()
    }
}
