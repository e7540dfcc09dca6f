//! A coordinator of the user's own: one in memory, whose calls a test can delay or break.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lakelatch::coordinator::{
    Commit, CommitCoordinator, Commits, Error, ErrorKind, MemoryCoordinator, Registration, Result,
    TableConfig, TableDescriptor, UpdatedActions, Version, async_trait,
};

/// What becomes of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    /// It waits this long before its effect, and again before its answer.
    Slow(Duration),
    Refused(ErrorKind),
    ReplyLost,
    /// It fails at once, and takes effect after this long.
    Late(Duration),
}

pub(crate) trait Meddler: std::fmt::Debug + Send + Sync + 'static {
    /// `actions` are those of a commit.
    fn fate(&self, actions: Option<&UpdatedActions>) -> Option<Fate>;

    fn ratified(&self, _version: Version, _content: Bytes) {}
}

#[derive(Debug)]
pub(crate) struct Meddled<M> {
    inner: MemoryCoordinator,
    pub(crate) meddler: Arc<M>,
}

impl<M: Meddler> Meddled<M> {
    pub(crate) fn new(meddler: M) -> Arc<Self> {
        Arc::new(Self { inner: MemoryCoordinator::new().unwrap(), meddler: Arc::new(meddler) })
    }

    async fn call<T: Send + 'static>(
        &self,
        actions: Option<&UpdatedActions>,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        match self.meddler.fate(actions) {
            None => return call.await,
            Some(Fate::Slow(delay)) => {
                tokio::time::sleep(delay).await;
                let answer = call.await;
                tokio::time::sleep(delay).await;
                return answer;
            }
            Some(Fate::Refused(kind)) => return Err(Error::new(kind, "the test refused it")),
            Some(Fate::ReplyLost) => drop(call.await),
            Some(Fate::Late(delay)) => drop(tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                call.await
            })),
        }
        Err(Error::new(ErrorKind::Unknown, "the test lost the reply"))
    }
}

#[async_trait]
impl<M: Meddler> CommitCoordinator for Meddled<M> {
    fn url(&self) -> &str {
        "meddled:"
    }

    async fn register_table(&self, registration: &Registration) -> Result<TableConfig> {
        let (inner, registration) = (self.inner.clone(), registration.clone());
        self.call(None, async move { inner.register_table(&registration).await }).await
    }

    async fn commit(
        &self,
        table: &TableDescriptor,
        version: Version,
        content: Bytes,
        actions: &UpdatedActions,
    ) -> Result<Commit> {
        let (inner, meddler) = (self.inner.clone(), self.meddler.clone());
        let (table, own) = (table.clone(), actions.clone());
        let call = async move {
            let commit = inner.commit(&table, version, content.clone(), &own).await?;
            meddler.ratified(version, content);
            Ok(commit)
        };
        self.call(Some(actions), call).await
    }

    async fn get_commits(
        &self,
        table: &TableDescriptor,
        start: Option<Version>,
        end: Option<Version>,
    ) -> Result<Commits> {
        let (inner, table) = (self.inner.clone(), table.clone());
        self.call(None, async move { inner.get_commits(&table, start, end).await }).await
    }

    async fn mark_backfilled(&self, table: &TableDescriptor, version: Version) -> Result<()> {
        let (inner, table) = (self.inner.clone(), table.clone());
        self.call(None, async move { inner.mark_backfilled(&table, version).await }).await
    }

    async fn decide_pin(
        &self,
        table: &TableDescriptor,
        name: &str,
        slot: u32,
        job: &str,
    ) -> Result<String> {
        let (inner, table, job) = (self.inner.clone(), table.clone(), job.to_owned());
        let name = name.to_owned();
        let call = async move { inner.decide_pin(&table, &name, slot, &job).await };
        self.call(None, call).await
    }
}
