//! The store as a table handle uses it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};

use super::metrics::Counters;

/// Requests are counted and traced, and a conditional put goes
/// through [`put_if_absent`].
#[derive(Debug)]
pub(crate) struct Counted {
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) counters: Counters,
}

impl Counted {
    fn count(&self, verb: &str, path: &Path) -> &dyn Storage {
        tracing::trace!(verb, path = path.as_str(), "request");
        self.counters.add(|metrics| metrics.requests += 1);
        &*self.storage
    }
}

#[async_trait]
impl Storage for Counted {
    fn location(&self) -> &str {
        self.storage.location()
    }

    fn is_remote(&self) -> bool {
        self.storage.is_remote()
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        self.count("get", path).get(path, size_max).await
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.count("get_range", path).get_range(path, range).await
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        self.count("size", path).size(path).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.count("put", path).put(path, bytes).await
    }

    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.count("put_hint", path).put_hint(path, bytes).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        put_if_absent(self.count("put_if_absent", path), path, bytes).await
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        self.count("upload", path).upload(path).await
    }

    async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.count("put_new", path).put_new(path, bytes).await
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.count("delete", path).delete(path).await
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        self.count("delete_all", &Path::root()).delete_all(paths).await
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        self.count("list", folder).list(folder, prefix).await
    }

    async fn list_after(&self, folder: &Path, name: &str) -> Result<Vec<Listed>> {
        self.count("list_after", folder).list_after(folder, name).await
    }

    async fn list_all(&self) -> Result<Option<Vec<Listed>>> {
        let files = self.storage.list_all().await;
        if !matches!(files, Ok(None)) {
            self.count("list_all", &Path::root());
        }
        files
    }

    async fn settle(&self, folder: &Path) -> Result<()> {
        self.storage.settle(folder).await
    }

    async fn reserve_space(&self, is_reserved: bool) -> bool {
        self.storage.reserve_space(is_reserved).await
    }

    async fn verify(&self) -> Result<()> {
        self.storage.verify().await
    }
}

/// A conditional put, which becomes a plain one on a store that rejects the condition.
///
/// Only what a coordinator has decided gets that far: every other put is preceded by
/// [`Storage::verify`], which refuses such a store.
async fn put_if_absent(storage: &dyn Storage, path: &Path, bytes: Bytes) -> Put {
    let is_unsupported = |error: &StorageError| error.kind() == StorageErrorKind::Unsupported;
    match storage.put_if_absent(path, bytes.clone()).await {
        Put::Refused(error) | Put::Unknown(error)
            if is_unsupported(&error)
                && storage.verify().await.is_err_and(|it| is_unsupported(&it)) =>
        {
            match storage.size(path).await {
                Ok(_) => Put::Exists,
                Err(error) if !error.is_not_found() => Put::Unknown(error),
                Err(_) => {
                    storage.put(path, bytes).await.map_or_else(Put::Unknown, |()| Put::Created)
                }
            }
        }
        put => put,
    }
}
