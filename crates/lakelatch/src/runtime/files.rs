//! Reading and writing whole metadata files, for the driver and the format alike.

use std::future::Future;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_protocol::storage::{Listing, Path, Storage, StorageError};
use lru::LruCache;

use crate::error::{Error, Result};
use crate::runtime::environment::lock;

/// The largest snapshot, schema, tag, pin or ledger node that is read.
pub(crate) const RECORD_SIZE_MAX: u64 = 64 << 20;
/// The largest manifest, manifest list or garbage list that is read.
pub(crate) const LIST_SIZE_MAX: u64 = 1 << 30;
/// How many requests one call has under way.
pub(crate) const REQUESTS_MAX: usize = 32;

/// The result of reading something that expiry may have removed.
pub(crate) type Fallible<T> = Result<T, ReadError>;

/// Why a file could not be read.
#[derive(Clone, Debug)]
pub(crate) enum ReadError {
    /// The file is absent: damage, unless its snapshot has expired since.
    Missing(Path),
    Failed(Error),
}

impl ReadError {
    pub(crate) fn of_storage(path: &Path, error: StorageError) -> Self {
        if error.is_not_found() { Self::Missing(path.clone()) } else { Self::Failed(error.into()) }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Missing(path) => Self::corrupt(describe(&path), "the file is missing"),
            ReadError::Failed(error) => error,
        }
    }
}

/// What messages call a file.
pub(crate) fn describe(path: &Path) -> String {
    let is_data = path.name().ends_with(".parquet") && !path.name().contains(".checkpoint.");
    format!("{}file {:?}", if is_data { "data " } else { "" }, path.as_str())
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<lakelatch_paimon::Error> for ReadError {
    fn from(error: lakelatch_paimon::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<StorageError> for ReadError {
    fn from(error: StorageError) -> Self {
        Self::Failed(error.into())
    }
}

/// A table's storage, addressed by text.
#[derive(Clone, Debug)]
pub(crate) struct Files(pub(crate) Arc<dyn Storage>);

impl Files {
    /// A file's full address, for messages.
    pub(crate) fn name(&self, path: &str) -> String {
        format!("{:?}", format!("{}/{path}", self.0.location().trim_end_matches('/')))
    }

    pub(crate) async fn read(&self, path: &str, size_max: u64) -> Result<Option<Bytes>> {
        match self.0.get(&Path::parse(path)?, size_max).await {
            Err(error) if error.is_not_found() => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    /// Reads a file that something references.
    pub(crate) async fn require(&self, path: &str, size_max: u64) -> Fallible<Bytes> {
        self.read(path, size_max).await?.ok_or(ReadError::Missing(Path::parse(path)?))
    }

    pub(crate) async fn size(&self, path: &Path) -> Result<Option<u64>> {
        match self.0.size(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            size => Ok(Some(size?)),
        }
    }

    /// Lists in order, so that nothing depends on the order that a store happens to have.
    pub(crate) async fn list(&self, folder: &str, prefix: &str) -> Result<Listing> {
        let folder = if folder.is_empty() { Path::root() } else { Path::parse(folder)? };
        let mut listing = self.0.list(&folder, prefix).await?;
        listing.files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        listing.folders.sort_unstable();
        Ok(listing)
    }

    /// The numbers that `parse` finds in a folder's file names, ascending.
    pub(crate) async fn numbers(
        &self,
        folder: &str,
        parse: fn(&str) -> Option<u64>,
    ) -> Result<Vec<u64>> {
        let listing = self.0.list(&Path::parse(folder)?, "").await?;
        let mut numbers: Vec<_> =
            listing.files.iter().filter_map(|file| parse(&file.name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) async fn write_new(&self, path: String, bytes: Bytes) -> Result<()> {
        Ok(self.0.put_new(&Path::parse(&path)?, bytes).await?)
    }

    pub(crate) async fn fsync(&self, folder: &str) -> Result<()> {
        Ok(self.0.settle(&Path::parse(folder)?).await?)
    }
}

/// Awaits futures some at a time, and returns their results in order.
pub(crate) fn gather<T, E, F: Future<Output = Result<T, E>>>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, E>> {
    let futures: Vec<F> = futures.into_iter().collect();
    stream::iter(futures).buffered(REQUESTS_MAX).try_collect()
}

/// What was read, unless the file is gone.
pub(crate) fn unless_missing<T>(read: Fallible<T>) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(ReadError::Missing(_)) => Ok(None),
        Err(ReadError::Failed(error)) => Err(error),
    }
}

/// The most recently used of some immutable values.
#[derive(Debug)]
pub(crate) struct Cache<K: std::hash::Hash + Eq, V>(Mutex<LruCache<K, V>>);

impl<K: std::hash::Hash + Eq, V: Clone> Cache<K, V> {
    pub(crate) fn new(count: usize) -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN))))
    }

    pub(crate) fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).cloned()
    }

    pub(crate) fn put(&self, key: K, value: V) {
        lock(&self.0).put(key, value);
    }
}
