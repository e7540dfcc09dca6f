//! Lakelatch storage on local disk.
//!
//! [`FsStorage`] is safe between processes, on any file system that has hard links. What it has
//! acknowledged survives power loss: it syncs a file's bytes, then its name, then the names of
//! the folders above it.
//!
//! `lakelatch` makes one for every local address. Make your own only to wrap it.
//!
//! ```
//! # use lakelatch_protocol as lakelatch;
//! use lakelatch::storage::{Path, Put, Storage};
//! use lakelatch_storage_fs::FsStorage;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let (storage, file) = (FsStorage::new(folder.path()), Path::parse("notes/first")?);
//! assert!(matches!(storage.put_if_absent(&file, "mine".into()).await, Put::Created));
//! assert!(matches!(storage.put_if_absent(&file, "yours".into()).await, Put::Exists));
//! # Ok(())
//! # }
//! ```

mod disk;
mod error;
mod read;
mod sync;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{
    Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};

use crate::disk::{Disk, Durability};

/// The files of one table, in a folder on local disk. It needs a tokio runtime.
#[derive(Clone, Debug)]
pub struct FsStorage {
    location: String,
    disk: Arc<Disk>,
}

impl FsStorage {
    /// The table in the folder `root`, which the first write creates.
    ///
    /// A relative `root` is resolved now, so a later change of working directory has no effect.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        // Joining makes an empty path mean the working directory.
        let root = PathBuf::from(".").join(root.into());
        // This fails only if the working directory is gone, and then so does every write.
        let root = std::path::absolute(&root).unwrap_or(root);
        Self { location: root.display().to_string(), disk: Arc::new(Disk::new(root, true)) }
    }

    /// Whether to sync, which is the default. Without it a table still survives killed
    /// processes, but power loss can damage it.
    #[must_use]
    pub fn with_fsync(self, fsync: bool) -> Self {
        Self { disk: Arc::new(Disk::new(self.disk.root.clone(), fsync)), ..self }
    }

    /// Runs one whole call on the blocking pool.
    async fn run<T: Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce(&Disk, PathBuf) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (disk, place) = (Arc::clone(&self.disk), self.disk.place(path));
        tokio::task::spawn_blocking(move || call(&disk, place)).await.unwrap_or_else(|error| {
            let message = format!("work on {:?} was cut short: {error}", self.disk.place(path));
            Err(StorageError::new(StorageErrorKind::Transient, message))
        })
    }
}

#[async_trait]
impl Storage for FsStorage {
    fn location(&self) -> &str {
        &self.location
    }

    fn is_remote(&self) -> bool {
        false
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        self.run(path, move |_, place| read::whole(&place, size_max)).await
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.run(path, move |_, place| read::range(&place, range)).await
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        self.run(path, |_, place| read::size(&place)).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.run(path, move |disk, place| disk.put(&place, &bytes, Durability::Synced)).await
    }

    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.run(path, move |disk, place| disk.put(&place, &bytes, Durability::Cached)).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        let answer = self.run(path, move |disk, place| Ok(disk.put_if_absent(&place, &bytes)));
        answer.await.unwrap_or_else(Put::Unknown)
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        let file = self.run(path, |disk, place| disk.create(&place)).await?;
        Ok(Box::new(FsUpload { storage: self.clone(), path: path.clone(), file: Some(file) }))
    }

    async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.run(path, move |disk, place| disk.put_new(&place, &bytes)).await
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.run(path, |disk, place| disk.delete(&place, Durability::Synced)).await
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        let paths = paths.to_vec();
        self.run(&Path::root(), move |disk, _| {
            paths.iter().try_for_each(|path| disk.delete(&disk.place(path), Durability::Cached))
        })
        .await
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        let prefix = prefix.to_owned();
        self.run(folder, move |_, place| read::list(&place, &prefix)).await
    }

    async fn settle(&self, folder: &Path) -> Result<()> {
        self.run(folder, |disk, place| disk.settle(&place)).await
    }
}

#[derive(Debug)]
struct FsUpload {
    storage: FsStorage,
    path: Path,
    /// Absent once a write has failed or been cancelled, as the file may then lack some bytes.
    file: Option<File>,
}

impl FsUpload {
    fn take_file(&mut self) -> Result<File> {
        self.file.take().ok_or_else(|| {
            let place = self.storage.disk.place(&self.path);
            let message = format!("cannot go on writing {place:?}: an earlier write did not end");
            StorageError::new(StorageErrorKind::Permanent, message)
        })
    }
}

#[async_trait]
impl Upload for FsUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.take_file()?;
        let append = move |disk: &Disk, place: PathBuf| {
            disk.append(&file, &place, &bytes)?;
            Ok(file)
        };
        self.file = Some(self.storage.run(&self.path, append).await?);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let file = self.take_file()?;
        self.storage.run(&self.path, move |disk, place| disk.finish(&file, &place)).await
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        self.file = None;
        self.storage.run(&self.path, |disk, place| disk.delete(&place, Durability::Cached)).await
    }
}
