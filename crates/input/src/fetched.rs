//! Input that is no local file. Input is read more than once, so it is read from a temporary copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use tempfile::TempPath;

use crate::{Source, SourceKind};

/// Makes a local copy of a file, or gives the one that there is. It may block.
#[derive(Clone)]
pub struct Fetch(pub Arc<dyn Fn() -> io::Result<Arc<TempPath>> + Send + Sync>);

impl fmt::Debug for Fetch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Fetch")
    }
}

/// What an address on another store holds.
#[derive(Debug)]
pub enum Remote {
    /// One file, of this size.
    File(u64, Fetch),
    /// Its files and tables, each with its path below the address and its size.
    Folder(Vec<(PathBuf, u64, SourceKind)>),
}

/// A file that can be opened for as long as this lives.
#[derive(Clone)]
pub(crate) struct Local {
    /// What the user calls it.
    pub(crate) name: PathBuf,
    copy: Option<Arc<TempPath>>,
}

impl Local {
    pub(crate) fn path(&self) -> &Path {
        self.copy.as_deref().map_or(&self.name, |copy| copy)
    }
}

impl Source {
    pub(crate) fn local(&self) -> io::Result<Local> {
        let copy = match &self.kind {
            SourceKind::File => None,
            SourceKind::Fetched(Fetch(fetch)) => Some(fetch()?),
            SourceKind::Copy { path, .. } => Some(path.clone()),
            SourceKind::Table => {
                return Err(io::Error::other("the table's rows have not been copied"));
            }
        };
        Ok(Local { name: self.path.clone(), copy })
    }
}
