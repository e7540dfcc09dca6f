//! A wrapper that logs requests and breaks the ones that a test picks.

use std::ops::Range;
use std::slice;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};
use tokio::sync::{oneshot, watch};

use crate::lock;

/// The method of [`Storage`] that a [`Request`] called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// [`Storage::get`].
    Get,
    /// [`Storage::get_range`].
    GetRange,
    /// [`Storage::size`].
    Size,
    /// [`Storage::put`].
    Put,
    /// [`Storage::put_hint`].
    PutHint,
    /// [`Storage::put_if_absent`].
    PutIfAbsent,
    /// [`Storage::put_new`] or [`Upload::finish`]: a small upload is one request on S3.
    Upload,
    /// [`Storage::delete`].
    Delete,
    /// [`Storage::delete_all`].
    DeleteAll,
    /// [`Storage::list`].
    List,
    /// [`Storage::settle`].
    Settle,
    /// [`Storage::verify`].
    Verify,
}

impl Verb {
    /// Whether each such call costs a request on S3, which all but `Settle` and `Verify` do.
    pub fn is_round_trip(self) -> bool {
        !matches!(self, Self::Settle | Self::Verify)
    }
}

/// One logged call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What was called.
    pub verb: Verb,
    /// Its file or folder; for [`Verb::DeleteAll`], the first file.
    pub path: Path,
}

/// A store that logs each call to the one it wraps. Clones share the log and the script.
#[derive(Clone, Debug)]
pub struct Recorded {
    inner: Arc<dyn Storage>,
    latency: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    log: Vec<Request>,
    script: Vec<(Verb, String, Injected)>,
}

#[derive(Debug)]
enum Injected {
    Refuse,
    LoseReply,
    Panic,
    Hold(Gate),
    HoldReply(Gate),
}

#[derive(Debug)]
struct Gate {
    arrived: watch::Sender<bool>,
    released: oneshot::Receiver<()>,
}

impl Gate {
    async fn pass(self) {
        self.arrived.send_replace(true);
        // Dropping the other end is the signal.
        let _ = self.released.await;
    }
}

/// A request that is held, or will be. Dropping this releases it.
#[derive(Debug)]
#[must_use = "dropping this releases the request"]
pub struct Held {
    arrived: watch::Receiver<bool>,
    _release: oneshot::Sender<()>,
}

impl Held {
    /// Waits until the request is being held.
    ///
    /// # Panics
    ///
    /// If the store was dropped before such a request came.
    pub async fn arrived(&self) {
        let has_arrived = self.arrived.clone().wait_for(|arrived| *arrived).await.is_ok();
        assert!(has_arrived, "the store was dropped before the held request came");
    }

    /// Lets the request go on.
    pub fn release(self) {}
}

/// A scripted failure.
enum Broken {
    Before(StorageError),
    After(StorageError),
}

impl Recorded {
    /// Wraps `inner`, adding no latency.
    pub fn new(inner: Arc<dyn Storage>) -> Self {
        Self { inner, latency: Duration::ZERO, state: Arc::default() }
    }

    /// Makes each call that [is a round trip](Verb::is_round_trip) wait this long first.
    #[must_use]
    pub fn with_latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// The calls so far, in the order that they began.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.state).log.clone()
    }

    /// How many calls had this verb.
    pub fn count(&self, verb: Verb) -> usize {
        lock(&self.state).log.iter().filter(|request| request.verb == verb).count()
    }

    /// Empties the log.
    pub fn clear(&self) {
        lock(&self.state).log.clear();
    }

    /// Fails, with no effect, the next `verb` whose path contains `path_part`.
    pub fn refuse_next(&self, verb: Verb, path_part: &str) {
        self.script(verb, path_part, Injected::Refuse);
    }

    /// Lets the next such request take effect, and then fails it.
    pub fn lose_reply_next(&self, verb: Verb, path_part: &str) {
        self.script(verb, path_part, Injected::LoseReply);
    }

    /// Panics in the next such request, as a store with a bug would.
    pub fn panic_next(&self, verb: Verb, path_part: &str) {
        self.script(verb, path_part, Injected::Panic);
    }

    /// Holds the next such request before it takes effect.
    pub fn hold_next(&self, verb: Verb, path_part: &str) -> Held {
        self.script_gate(verb, path_part, Injected::Hold)
    }

    /// Holds the next such request after it has taken effect.
    pub fn hold_reply_next(&self, verb: Verb, path_part: &str) -> Held {
        self.script_gate(verb, path_part, Injected::HoldReply)
    }

    /// How many scripted faults have not met their request yet.
    pub fn faults_pending(&self) -> usize {
        lock(&self.state).script.len()
    }

    fn script(&self, verb: Verb, path_part: &str, fault: Injected) {
        lock(&self.state).script.push((verb, path_part.to_owned(), fault));
    }

    fn script_gate(&self, verb: Verb, path_part: &str, fault: fn(Gate) -> Injected) -> Held {
        let ((arrived, arrival), (release, released)) = (watch::channel(false), oneshot::channel());
        self.script(verb, path_part, fault(Gate { arrived, released }));
        Held { arrived: arrival, _release: release }
    }

    fn take_fault(&self, verb: Verb, paths: &[Path]) -> Option<Injected> {
        let script = &mut lock(&self.state).script;
        let index = script.iter().position(|(scripted, part, _)| {
            *scripted == verb && paths.iter().any(|path| path.as_str().contains(part))
        })?;
        Some(script.remove(index).2)
    }

    async fn record<T>(
        &self,
        verb: Verb,
        paths: &[Path],
        call: impl Future<Output = T>,
    ) -> std::result::Result<T, Broken> {
        let path = paths.first().cloned().unwrap_or_default();
        let error = |cause: &str| {
            let message = format!("{:?} met a scripted {cause}", path.as_str());
            StorageError::new(StorageErrorKind::Transient, message)
        };
        lock(&self.state).log.push(Request { verb, path: path.clone() });
        let fault = self.take_fault(verb, paths);
        if verb.is_round_trip() && !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        match fault {
            None => Ok(call.await),
            Some(Injected::Refuse) => Err(Broken::Before(error("refusal"))),
            Some(Injected::Panic) => std::panic::resume_unwind(Box::new(error("panic"))),
            Some(Injected::LoseReply) => {
                call.await;
                Err(Broken::After(error("lost reply")))
            }
            Some(Injected::Hold(gate)) => {
                gate.pass().await;
                Ok(call.await)
            }
            Some(Injected::HoldReply(gate)) => {
                let answer = call.await;
                gate.pass().await;
                Ok(answer)
            }
        }
    }

    async fn call<T>(
        &self,
        verb: Verb,
        path: &Path,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        flatten(self.record(verb, slice::from_ref(path), call).await)
    }
}

fn flatten<T>(outcome: std::result::Result<Result<T>, Broken>) -> Result<T> {
    outcome.unwrap_or_else(|(Broken::Before(error) | Broken::After(error))| Err(error))
}

#[doc(hidden)]
#[async_trait]
impl Storage for Recorded {
    fn location(&self) -> &str {
        self.inner.location()
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        self.call(Verb::Get, path, self.inner.get(path, size_max)).await
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.call(Verb::GetRange, path, self.inner.get_range(path, range)).await
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        self.call(Verb::Size, path, self.inner.size(path)).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.call(Verb::Put, path, self.inner.put(path, bytes)).await
    }

    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.call(Verb::PutHint, path, self.inner.put_hint(path, bytes)).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        let call = self.inner.put_if_absent(path, bytes);
        match self.record(Verb::PutIfAbsent, slice::from_ref(path), call).await {
            Ok(put) => put,
            Err(Broken::Before(error)) => Put::Refused(error),
            Err(Broken::After(error)) => Put::Unknown(error),
        }
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        let inner = self.inner.upload(path).await?;
        Ok(Box::new(RecordedUpload { recorded: self.clone(), path: path.clone(), inner }))
    }

    async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.call(Verb::Upload, path, self.inner.put_new(path, bytes)).await
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.call(Verb::Delete, path, self.inner.delete(path)).await
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        flatten(self.record(Verb::DeleteAll, paths, self.inner.delete_all(paths)).await)
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        self.call(Verb::List, folder, self.inner.list(folder, prefix)).await
    }

    async fn list_after(&self, folder: &Path, name: &str) -> Result<Vec<Listed>> {
        self.call(Verb::List, folder, self.inner.list_after(folder, name)).await
    }

    async fn list_all(&self) -> Result<Option<Vec<Listed>>> {
        // Only the answer tells whether the store has such a request, so a fault comes after it.
        match self.inner.list_all().await {
            Ok(None) => Ok(None),
            files => self.call(Verb::List, &Path::root(), std::future::ready(files)).await,
        }
    }

    async fn settle(&self, folder: &Path) -> Result<()> {
        self.call(Verb::Settle, folder, self.inner.settle(folder)).await
    }

    async fn reserve_space(&self, is_reserved: bool) -> bool {
        self.inner.reserve_space(is_reserved).await
    }

    async fn verify(&self) -> Result<()> {
        self.call(Verb::Verify, &Path::root(), self.inner.verify()).await
    }
}

#[derive(Debug)]
struct RecordedUpload {
    recorded: Recorded,
    path: Path,
    inner: Box<dyn Upload>,
}

#[async_trait]
impl Upload for RecordedUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.inner.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.recorded.call(Verb::Upload, &self.path, self.inner.finish()).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.inner.abort().await
    }
}
