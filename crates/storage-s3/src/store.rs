//! [`Storage`] on an [`ObjectStore`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::OnceCell;

use crate::address::{Address, Cloud, parse_prefix};
use crate::failure::{Answer, Meaning, RequestFailure, Secrets};
use crate::list::Query;
use crate::renewal::KeySource;
use crate::retry::{PATIENCE_DEFAULT, Patience};
use crate::settings::{self, Clients, CloudStore, Environment};
use crate::upload::ObjectUpload;

/// The file that `verify` tries to create twice. It stays, so that the next check is one request.
const PROBE: &str = "_lakelatch/put-if-absent-probe";
/// How the names of S3 Express's buckets end.
const DIRECTORY_BUCKET_SUFFIX: &str = "--x-s3";
/// S3's limits, and no cloud's are lower.
const KEY_BYTES_MAX: usize = 1024;
const BULK_DELETE_KEYS_MAX: usize = 1000;
const BULK_DELETES_AT_ONCE: usize = 4;
const DELETES_AT_ONCE: usize = 32;
/// MinIO hangs up after a 412 without saying so. Unless the pool has time to notice, the next put
/// takes that connection, and its outcome is unknown.
const HANG_UP_WAIT: Duration = Duration::from_millis(3);
/// What a reply's stated length may make us allocate before its bytes arrive.
const RESERVED_BYTES_MAX: u64 = 64 << 20;

/// The files of one table in an object store. It needs a tokio runtime. Clones share connections.
#[derive(Clone)]
pub struct ObjectStorage(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Arc<dyn ObjectStore>,
    store_without_retries: Arc<dyn ObjectStore>,
    /// The same store if it is a cloud's, which offers more than the trait does.
    pub(crate) cloud: Option<(Cloud, Arc<dyn CloudStore>)>,
    pub(crate) is_directory_bucket: bool,
    pub(crate) patience: Patience,
    prefix: Path,
    location: String,
    /// Names the server in errors.
    endpoint: Option<String>,
    secrets: Secrets,
    verified: OnceCell<()>,
}

impl Shared {
    fn new(
        [store, store_without_retries]: [Arc<dyn ObjectStore>; 2],
        prefix: Path,
        location: String,
    ) -> Self {
        let (cloud, endpoint, secrets, verified) = Default::default();
        let patience = Patience::new(PATIENCE_DEFAULT);
        Self {
            store,
            store_without_retries,
            cloud,
            is_directory_bucket: false,
            patience,
            prefix,
            location,
            endpoint,
            secrets,
            verified,
        }
    }
}

fn environment() -> Environment {
    let text = |text: OsString| text.into_string().ok();
    env::vars_os().filter_map(|(name, value)| Some((text(name)?, text(value)?))).collect()
}

impl ObjectStorage {
    /// The table at `s3://bucket/prefix`. Nothing is sent yet.
    ///
    /// With the feature `gcs` the address may be `gs://bucket/prefix`, and with `azure` it may be
    /// `az://container/prefix` or `abfss://container@account.dfs.core.windows.net/prefix`.
    ///
    /// Settings come from the `AWS_*`, `GOOGLE_*` or `AZURE_*` variables, and `options` override them.
    /// Options have `object_store`'s names, in any case and with or without that prefix, or Paimon's
    /// `s3.endpoint`, `s3.access-key` and `s3.secret-key`. The metadata service of an instance or a
    /// container is asked for keys only if the option `instance_credentials` is `true`.
    ///
    /// # Errors
    ///
    /// If the address or a setting is not valid, an option is unknown, or there are no keys.
    pub fn from_url<K: AsRef<str>, V: AsRef<str>>(
        url: &str,
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let options: Vec<_> = options.into_iter().collect();
        let options = options.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        Self::connect(url, &environment(), &Vec::from_iter(options), None)
    }

    /// Like [`ObjectStorage::from_url`], for options that a catalog gave. If they hold keys,
    /// `source` is asked for new ones halfway to `keys_expire_at_ms`, or else every five minutes.
    #[doc(hidden)]
    pub fn from_url_renewing(
        url: &str,
        options: &BTreeMap<String, String>,
        source: Arc<dyn KeySource>,
    ) -> Result<Self> {
        let source = settings::keys_among(options).is_ok().then_some(source);
        let options = options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Self::connect(url, &environment(), &Vec::from_iter(options), source)
    }

    pub(crate) fn connect(
        url: &str,
        environment: &Environment,
        options: &[(&str, &str)],
        source: Option<Arc<dyn KeySource>>,
    ) -> Result<Self> {
        let address = Address::parse(url)?;
        let Clients { stores: [bulk, single], patience, endpoint, secrets } =
            settings::connect(&address, environment, options, source)?;
        Ok(Self(Arc::new(Shared {
            cloud: Some((address.cloud, bulk.clone())),
            is_directory_bucket: address.bucket.ends_with(DIRECTORY_BUCKET_SUFFIX),
            patience: Patience::new(patience),
            endpoint,
            secrets,
            ..Shared::new([bulk, single], address.prefix.clone(), address.location())
        })))
    }

    /// The table under `prefix` in any store that has [`PutMode::Create`].
    ///
    /// `store_without_retries` is the same store with its retries off (`max_retries: 0`).
    /// Exactly-once commits depend on that: it carries each put-if-absent, which must never be
    /// sent twice. `location` becomes [`Storage::location`].
    ///
    /// What the store has acknowledged must be durable, which `LocalFileSystem` does not promise.
    ///
    /// ```
    /// # mod lakelatch { pub use {lakelatch_protocol::storage, lakelatch_storage_s3 as s3}; }
    /// use std::sync::Arc;
    ///
    /// use lakelatch::s3::ObjectStorage;
    /// use lakelatch::s3::object_store::memory::InMemory;
    /// use lakelatch::storage::Storage;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> lakelatch::storage::Result<()> {
    /// // This store never retries, so it can serve as both.
    /// let store = Arc::new(InMemory::new());
    /// let storage = ObjectStorage::new(store.clone(), store, "events", "memory://events")?;
    /// storage.verify().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If `prefix` is neither empty nor plain names joined by `/`.
    pub fn new(
        store: Arc<dyn ObjectStore>,
        store_without_retries: Arc<dyn ObjectStore>,
        prefix: &str,
        location: impl Into<String>,
    ) -> Result<Self> {
        let stores = [store, store_without_retries];
        Ok(Self(Arc::new(Shared::new(stores, parse_prefix(prefix)?, location.into()))))
    }

    fn key(&self, path: &Path) -> Result<Key> {
        let text = format!("{}/{path}", self.0.prefix);
        // `parse` takes the text literally, where `from` would escape it again.
        let key = Key::parse(text.trim_matches('/')).ok();
        key.filter(|key| key.as_ref().len() <= KEY_BYTES_MAX).ok_or_else(|| {
            let cause = format!("is longer than the {KEY_BYTES_MAX} bytes that a key may have");
            self.about(StorageErrorKind::InvalidPath, path, &cause)
        })
    }

    fn address(&self, path: &Path) -> String {
        format!("{}/{path}", self.0.location)
    }

    pub(crate) fn about(&self, kind: StorageErrorKind, path: &Path, cause: &str) -> StorageError {
        StorageError::new(kind, format!("{:?} {cause}", self.address(path)))
    }

    pub(crate) fn error(
        &self,
        action: &str,
        path: &Path,
        failure: &RequestFailure,
    ) -> StorageError {
        let cloud = self.0.cloud.as_ref().map(|(cloud, _)| *cloud);
        let (address, cause) = (self.address(path), failure.explain(cloud, &self.0.secrets));
        let server = self.0.endpoint.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        // Only a read can find a file absent.
        let kind = match failure.kind() {
            StorageErrorKind::NotFound => StorageErrorKind::Permanent,
            kind => kind,
        };
        StorageError::new(kind, format!("cannot {action} {address:?}{server}: {cause}"))
    }

    fn read_error(&self, path: &Path, failure: &RequestFailure) -> StorageError {
        if self.is_absent(failure) {
            self.about(StorageErrorKind::NotFound, path, "does not exist")
        } else {
            self.error("read", path, failure)
        }
    }

    /// A cloud says so by name. Any other 404 from it may be a gateway's, and proves nothing.
    fn is_absent(&self, failure: &RequestFailure) -> bool {
        failure.meaning() == Meaning::Absent
            || (failure.meaning() == Meaning::BareNotFound && self.0.cloud.is_none())
    }

    /// Reads `range`, or all of the file, if its size passes `accept`. Otherwise gives the size.
    async fn read(
        &self,
        key: &Key,
        range: Option<Range<u64>>,
        accept: impl Fn(u64) -> bool,
    ) -> Answer<std::result::Result<Bytes, u64>> {
        self.0
            .patience
            .retry(|| async {
                let options = GetOptions::new().with_range(range.clone());
                let reply = self.0.store.get_opts(key, options).await?;
                if accept(reply.meta.size) {
                    body(reply).await.map(Ok)
                } else {
                    Ok(Err(reply.meta.size))
                }
            })
            .await
    }

    pub(crate) async fn overwrite(&self, key: &Key, payload: PutPayload) -> Answer<()> {
        self.0.patience.retry(|| self.0.store.put(key, payload.clone())).await.map(drop)
    }

    async fn create_once(&self, key: &Key, bytes: Bytes) -> Answer<()> {
        let store = &self.0.store_without_retries;
        let put = store.put_opts(key, bytes.into(), PutMode::Create.into()).await;
        let answer = put.map(drop).map_err(RequestFailure::from);
        if answer.as_ref().is_err_and(|failure| matches!(failure.meaning(), Meaning::Taken)) {
            tokio::time::sleep(HANG_UP_WAIT).await;
        }
        answer
    }

    async fn delete_batch(&self, store: &dyn ObjectStore, keys: &[Key]) -> Answer<()> {
        self.0
            .patience
            .retry(|| async {
                let keys: Vec<_> = keys.iter().cloned().map(Ok).collect();
                let mut outcomes = store.delete_stream(stream::iter(keys).boxed());
                while let Some(outcome) = outcomes.next().await {
                    match outcome.map_err(RequestFailure::from) {
                        Err(failure) if !self.is_absent(&failure) => return Err(failure),
                        _ => {}
                    }
                }
                Ok(())
            })
            .await
    }

    /// Only a refusal because the probe exists is proof. A 409 or a lost reply is none, and
    /// this put, unlike a snapshot's, can safely be sent again.
    async fn probe(&self) -> Result<()> {
        let path = Path::parse(PROBE)?;
        let key = self.key(&path)?;
        for _absent_then_present in 0..2 {
            match self
                .0
                .patience
                .retry(|| self.create_once(&key, Bytes::from_static(b"probe\n")))
                .await
            {
                Ok(()) => {}
                Err(failure) if failure.meaning() == Meaning::Taken => return Ok(()),
                Err(failure) => return Err(self.error("write", &path, &failure)),
            }
        }
        let cause = "is in a store that ignores the condition of a put (If-None-Match on S3), where parallel writers would \
                     overwrite each other's commits; upgrade it, or give the table a coordinator";
        Err(self.about(StorageErrorKind::Unsupported, &Path::root(), cause))
    }
}

async fn body(reply: GetResult) -> Answer<Bytes> {
    let length = reply.range.end.saturating_sub(reply.range.start);
    let mut bytes = Vec::with_capacity(length.min(RESERVED_BYTES_MAX) as usize);
    let mut chunks = reply.into_stream();
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > length {
            break;
        }
    }
    if bytes.len() as u64 != length {
        return Err(RequestFailure::new(Meaning::Broken, "the body is not as long as announced"));
    }
    Ok(bytes.into())
}

/// Written by hand because the stores' own output holds their keys.
impl fmt::Debug for ObjectStorage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("ObjectStorage").field(&self.0.location).finish()
    }
}

#[async_trait]
impl Storage for ObjectStorage {
    fn location(&self) -> &str {
        &self.0.location
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        let answer = self.read(&self.key(path)?, None, |size| size <= size_max).await;
        answer.map_err(|failure| self.read_error(path, &failure))?.map_err(|size| {
            let cause = format!("has {size} bytes, more than the {size_max} allowed");
            self.about(StorageErrorKind::TooLarge, path, &cause)
        })
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let Range { start, end } = range;
        let truncated = |size: u64| {
            let cause = format!("is cut short: it has {size} bytes and should have at least {end}");
            self.about(StorageErrorKind::Truncated, path, &cause)
        };
        if start > end {
            let cause = format!("cannot be read: the range {start}..{end} runs backwards");
            return Err(self.about(StorageErrorKind::Permanent, path, &cause));
        }
        // HTTP has no empty range.
        if start == end {
            let size = self.size(path).await?;
            return if size < end { Err(truncated(size)) } else { Ok(Bytes::new()) };
        }
        match self.read(&self.key(path)?, Some(range), |size| size >= end).await {
            Ok(answer) => answer.map_err(truncated),
            // Each store has its own way to refuse a range that lies past the end.
            Err(failure) if failure.meaning() == Meaning::Other => match self.size(path).await? {
                size if size < end => Err(truncated(size)),
                _ => Err(self.read_error(path, &failure)),
            },
            Err(failure) => Err(self.read_error(path, &failure)),
        }
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        let (store, key) = (&self.0.store, self.key(path)?);
        let size = match self.0.patience.retry(|| store.head(&key)).await {
            Ok(object) => Ok(object.size),
            // The reply to a HEAD has no body, so it cannot tell a missing bucket from a missing
            // file, or say what is wrong with the keys.
            Err(failure) if !failure.is_transient() && failure.meaning() != Meaning::Absent => {
                self.0.patience.retry(|| store.get(&key)).await.map(|reply| reply.meta.size)
            }
            Err(failure) => Err(failure),
        };
        size.map_err(|failure| self.read_error(path, &failure))
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let answer = self.overwrite(&self.key(path)?, bytes.into()).await;
        answer.map_err(|failure| self.error("write", path, &failure))
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        let key = match self.key(path) {
            Ok(key) => key,
            Err(error) => return Put::Refused(error),
        };
        let answer = self.create_once(&key, bytes).await;
        let is_throttled = answer.as_ref().is_err_and(RequestFailure::is_throttled);
        self.0.patience.after_conditional_put(is_throttled).await;
        let Err(failure) = answer else { return Put::Created };
        if matches!(failure.meaning(), Meaning::Taken | Meaning::Conflict) {
            Put::Exists
        } else if failure.is_refusal() {
            Put::Refused(self.error("write", path, &failure))
        } else {
            Put::Unknown(self.error("write", path, &failure))
        }
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        Ok(Box::new(ObjectUpload::new(self.clone(), path.clone(), self.key(path)?)))
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        let answer = self.delete_batch(&*self.0.store_without_retries, &[self.key(path)?]).await;
        answer.map_err(|failure| self.error("delete", path, &failure))
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        let mut keys = paths.iter().map(|path| self.key(path)).collect::<Result<Vec<_>>>()?;
        keys.sort_unstable();
        keys.dedup();
        let batches = keys.chunks(BULK_DELETE_KEYS_MAX);
        let deletes: Vec<_> = batches.map(|keys| self.delete_batch(&*self.0.store, keys)).collect();
        let answer: Answer<()> =
            stream::iter(deletes).buffer_unordered(BULK_DELETES_AT_ONCE).try_collect().await;
        match answer {
            // Some stores lack DeleteObjects.
            Err(failure) if failure.meaning() == Meaning::Unsupported => {
                let deletes: Vec<_> = paths.iter().map(|path| self.delete(path)).collect();
                stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).try_collect().await
            }
            answer => {
                answer.map_err(|failure| self.error("delete files in", &Path::root(), &failure))
            }
        }
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        let answer = match prefix.len() {
            ..=KEY_BYTES_MAX => {
                Query { prefix, ..Query::children(&self.key(folder)?) }.run(&self.0).await
            }
            _ => Err(RequestFailure::new(Meaning::BadName, "too long")),
        };
        answer.map_err(|failure| self.error("list", folder, &failure))
    }

    async fn list_after(&self, folder: &Path, after: &str) -> Result<Vec<Listed>> {
        let answer = Query { after, ..Query::children(&self.key(folder)?) }.run(&self.0).await;
        Ok(answer.map_err(|failure| self.error("list", folder, &failure))?.files)
    }

    async fn list_all(&self) -> Result<Option<Vec<Listed>>> {
        match (Query { is_deep: true, ..Query::children(&self.key(&Path::root())?) })
            .run(&self.0)
            .await
        {
            Ok(listing) => Ok(Some(listing.files)),
            // One key that `object_store` cannot spell fails the page, wherever it lies.
            Err(failure) if failure.meaning() == Meaning::BadName => Ok(None),
            Err(failure) => Err(self.error("list", &Path::root(), &failure)),
        }
    }

    async fn verify(&self) -> Result<()> {
        self.0.verified.get_or_try_init(|| self.probe()).await.copied()
    }
}
