//! Reading and writing whole metadata files, for the driver and the format alike.

use std::sync::Arc;

use bytes::Bytes;
use lakelatch_core::{Error, ErrorKind, ReadError, ReadResult, Result};
use lakelatch_protocol::storage::{Listing, Path, Put, Storage};

/// The largest snapshot, schema, tag, pin or ledger node that is read.
pub const RECORD_SIZE_MAX: u64 = 64 << 20;
/// The largest manifest, manifest list or garbage list that is read.
pub const LIST_SIZE_MAX: u64 = 1 << 30;

/// How often a file is put before a failing store is given up on.
const CREATE_TRIES_MAX: usize = 8;

/// A table's storage, addressed by text.
#[derive(Clone, Debug)]
pub struct Files {
    /// The store.
    pub storage: Arc<dyn Storage>,
}

impl Files {
    /// A file's full address, for messages.
    pub fn name(&self, path: &str) -> String {
        format!("{:?}", format!("{}/{path}", self.storage.location().trim_end_matches('/')))
    }

    /// Reads a file, unless it is absent.
    pub async fn read(&self, path: &str, size_max: u64) -> Result<Option<Bytes>> {
        match self.storage.get(&Path::parse(path)?, size_max).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    /// Reads a file that something references.
    pub async fn require(&self, path: &str, size_max: u64) -> ReadResult<Bytes> {
        self.read(path, size_max).await?.ok_or(ReadError::Missing(Path::parse(path)?))
    }

    /// The size of a file, unless it is absent.
    pub async fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.storage.size(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            size => Ok(Some(size?)),
        }
    }

    /// Lists in order, so that nothing depends on the order that a store happens to have.
    pub async fn list(&self, folder: &str, prefix: &str) -> Result<Listing> {
        let folder = if folder.is_empty() { Path::root() } else { Path::parse(folder)? };
        let mut listing = self.storage.list(&folder, prefix).await?;
        listing.files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        listing.folders.sort_unstable();
        Ok(listing)
    }

    /// The numbers that `parse` finds in a folder's file names, ascending.
    pub async fn numbers(&self, folder: &str, parse: fn(&str) -> Option<u64>) -> Result<Vec<u64>> {
        let listing = self.storage.list(&Path::parse(folder)?, "").await?;
        let mut numbers: Vec<_> =
            listing.files.iter().filter_map(|file| parse(&file.name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Writes a file under a name that nothing else uses.
    pub async fn write_new(&self, path: String, bytes: Bytes) -> Result<()> {
        Ok(self.storage.put_new(&Path::parse(&path)?, bytes).await?)
    }

    /// Stores a file that is never deleted, and returns whether it is this call that created it.
    pub async fn create_once(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let mut doubt = None;
        for _ in 0..CREATE_TRIES_MAX {
            match self.storage.put_if_absent(&Path::parse(path)?, bytes.clone()).await {
                Put::Created => return Ok(true),
                Put::Refused(error) => return Err(error.into()),
                Put::Unknown(error) => doubt = Some(error),
                Put::Exists => {}
            }
            if let Some(stored) = self.read(path, RECORD_SIZE_MAX).await? {
                return Ok(doubt.is_some() && stored == bytes);
            }
        }
        let busy = format!("{} can be neither created nor read; try again", self.name(path));
        Err(doubt.map_or_else(|| Error::new(ErrorKind::Storage, busy), Error::from))
    }

    /// Fsyncs a folder, so that the files which were seen in it survive power loss.
    pub async fn fsync(&self, folder: &str) -> Result<()> {
        Ok(self.storage.settle(&Path::parse(folder)?).await?)
    }
}
