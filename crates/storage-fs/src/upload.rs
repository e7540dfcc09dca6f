//! A file that is written piece by piece. Each piece is written while its caller makes the next.

use std::fmt;
use std::fs::File;
use std::future::ready;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{Path, Result, StorageError, StorageErrorKind, Upload};

use crate::FsStorage;
use crate::disk::Durability;

pub(crate) struct FsUpload {
    storage: FsStorage,
    path: Path,
    /// Gives the file once the last piece is in it. Absent once a write has failed or been
    /// cancelled, as the file may then lack some bytes.
    writing: Option<Pin<Box<dyn Future<Output = Result<File>> + Send>>>,
}

impl FsUpload {
    pub(crate) fn new(storage: FsStorage, path: Path, file: File) -> Self {
        Self { storage, path, writing: Some(Box::pin(ready(Ok(file)))) }
    }

    async fn take_file(&mut self) -> Result<File> {
        let Some(writing) = self.writing.take() else {
            let place = self.storage.disk.place(&self.path);
            let message = format!("cannot go on writing {place:?}: an earlier write did not end");
            return Err(StorageError::new(StorageErrorKind::Permanent, message));
        };
        writing.await
    }
}

#[async_trait]
impl Upload for FsUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let file = self.take_file().await?;
        self.writing = Some(Box::pin(self.storage.run(&self.path, move |disk, place| {
            disk.append(&file, &place, &bytes)?;
            Ok(file)
        })));
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let file = self.take_file().await?;
        self.storage.run(&self.path, move |disk, place| disk.finish(&file, &place)).await
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        // Not every system deletes a file that is open.
        drop(self.take_file().await);
        self.storage.run(&self.path, |disk, place| disk.delete(&place, Durability::Cached)).await
    }
}

impl fmt::Debug for FsUpload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("FsUpload").field(&self.path).finish()
    }
}
