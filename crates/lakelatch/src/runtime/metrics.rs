//! What a table handle has done so far.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::sync::lock;
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};

/// Counters of one table handle and its clones, from [`Table::metrics`](crate::Table::metrics).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// for _ in 0..3 {
///     job.write("part-0", [record_batch!(("id", Int64, [1]))]).await?;
/// }
/// assert_eq!((table.metrics().commits, table.metrics().replays), (1, 2));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Tasks that were committed.
    pub commits: u64,
    /// Tasks that were acknowledged as already committed.
    pub replays: u64,
    /// Snapshot puts that found their id taken.
    pub conflicts: u64,
    /// Batches that the committer ran.
    pub batches: u64,
    /// The tasks in those batches.
    pub batched_tasks: u64,
    /// The tasks in the largest batch.
    pub batch_size_max: u64,
    /// Tasks that it offered to another process to commit.
    pub offered_tasks: u64,
    /// Tasks of other processes that were in its batches.
    pub guest_tasks: u64,
    /// Calls to the store. A call counts once, whatever parts, pages or retries it takes.
    pub requests: u64,
}

/// How far a handle's long calls have come, in files or snapshots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many are done.
    pub done: usize,
    /// How many are known of so far.
    pub total: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counters(Arc<Mutex<(Metrics, Progress)>>);

impl Counters {
    pub(crate) fn add(&self, count: impl FnOnce(&mut Metrics)) {
        count(&mut lock(&self.0).0);
    }

    pub(crate) fn read(&self) -> Metrics {
        lock(&self.0).0
    }

    pub(crate) fn expect(&self, count: usize) {
        lock(&self.0).1.total += count;
    }

    pub(crate) fn advance(&self, count: usize) {
        lock(&self.0).1.done += count;
    }

    pub(crate) fn progress(&self) -> Progress {
        lock(&self.0).1
    }
}

/// The store as a handle uses it: requests are counted and traced, and a conditional put goes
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
