//! Keeping Lakelatch's own files outside a table's folder, where no engine takes them for orphans.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{Listing, Path, Put, Result, Storage, Upload};

/// The table property that names the folder for them. Each table has its own within that, by its uuid.
pub(super) const PROPERTY: &str = "write.lakelatch.path";

/// A table's store, with one of its folders on another.
#[derive(Debug)]
pub(super) struct Aside {
    pub(super) table: Arc<dyn Storage>,
    pub(super) own: Arc<dyn Storage>,
}

impl Aside {
    /// Each store keeps its own temporary files.
    fn is_own(path: &Path) -> bool {
        let path = path.as_str();
        path.split('/').next() == Some("_lakelatch") && !path.starts_with(Path::SCRATCH)
    }

    fn of(&self, path: &Path) -> &dyn Storage {
        if Self::is_own(path) { &*self.own } else { &*self.table }
    }
}

#[async_trait]
impl Storage for Aside {
    fn location(&self) -> &str {
        self.table.location()
    }

    fn is_remote(&self) -> bool {
        self.table.is_remote()
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        self.of(path).get(path, size_max).await
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.of(path).get_range(path, range).await
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        self.of(path).size(path).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.of(path).put(path, bytes).await
    }

    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.of(path).put_hint(path, bytes).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        self.of(path).put_if_absent(path, bytes).await
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        self.of(path).upload(path).await
    }

    async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.of(path).put_new(path, bytes).await
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.of(path).delete(path).await
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        let (own, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(Self::is_own);
        futures::try_join!(self.own.delete_all(&own), self.table.delete_all(&others)).map(drop)
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        self.of(folder).list(folder, prefix).await
    }

    async fn settle(&self, folder: &Path) -> Result<()> {
        self.of(folder).settle(folder).await
    }

    async fn verify(&self) -> Result<()> {
        self.own.verify().await
    }
}
