//! The requests that a table's coordinator answers, and the log as readers see it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_coordinator::{
    self as coordinator, CommitCoordinator, CommitInfo, ErrorKind as Outcome, Log, MetadataChange,
    Pin, Registration, TableDescriptor, UpdatedActions,
};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::{
    Commits, Digest, Draft, Entry, Fault, FindHead, JobId, Operation, PutReply, Request, Response,
    SnapshotId, TableConfiguration, Tenure, View,
};

use super::{Call, Driver};
use crate::coordination::metadata;
use crate::environment::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Fallible;
use crate::format::Stored;
use crate::history::SnapshotInfo;

/// What a marker holds. Only its presence counts.
pub(super) const MARKER_CONTENT: &str = "{\"version\":1}\n";

/// What one call has learned on its way to a coordinator.
#[derive(Debug, Default)]
pub(super) struct Exchange {
    /// What the entry that was last staged does.
    actions: Mutex<UpdatedActions>,
    /// What the coordinator held when it was last asked.
    pending: Mutex<Vec<Entry>>,
}

/// The log at one moment: the store's entries, and above them those that await backfill.
#[derive(Debug)]
pub(crate) struct Joined<'a> {
    table: &'a Stored,
    pub(crate) head: Option<Entry>,
    pending: Vec<Entry>,
}

impl Joined<'_> {
    /// The coordinator drops only what the store has, so there is no gap between the two.
    pub(crate) async fn read(&self, id: SnapshotId) -> Result<Option<Entry>> {
        match self.pending.binary_search_by_key(&id, Entry::id) {
            Ok(index) => Ok(Some(self.pending[index].clone())),
            Err(_) => self.table.read(id).await,
        }
    }

    pub(crate) async fn ids(&self) -> Result<BTreeSet<SnapshotId>> {
        Ok(self.table.ids().await?.into_iter().chain(self.pending.iter().map(Entry::id)).collect())
    }
}

impl Driver {
    /// The log, for a reader. Without a head, it ends at the table as it was created, if the format
    /// has an entry for that.
    pub(crate) async fn log(&self) -> Result<Joined<'_>> {
        let log = self.find_log().await?;
        if log.head.is_some() || self.table.first_id() > 0 {
            return Ok(log);
        }
        match self.table.read(0).await? {
            None => self.find_log().await,
            head => Ok(Joined { head, ..log }),
        }
    }

    async fn find_log(&self) -> Result<Joined<'_>> {
        let (call, known) = (Call::reading(self), lock(&self.known).clone());
        let head = call.drive(FindHead::new(known, self.limits), |_| {}).await;
        let head = head.map_err(|error| call.explain(&error.into()))?;
        // Only a scan for the stamp below a foreign head tells whether it bypassed a coordinator.
        if head.as_ref().is_some_and(|head| head.stamp().is_none())
            && self.table.files.size(&self.marker()?).await?.is_some()
        {
            return Ok(self.log_of(&self.view().await?));
        }
        let mut pending = std::mem::take(&mut *lock(&call.exchange.pending));
        // The search has gone on past a release, and what lies below that may have expired.
        if pending.last().map(Entry::uuid) != head.as_ref().map(Entry::uuid) {
            pending.clear();
        }
        Ok(Joined { table: &self.table, head, pending })
    }

    /// One entry, from the store, or else from the coordinator.
    pub(crate) async fn entry(&self, id: SnapshotId) -> Result<Option<Entry>> {
        match self.table.read(id).await? {
            Some(entry) if entry.stamp().is_some() => Ok(Some(entry)),
            _ => self.log().await?.read(id).await,
        }
    }

    pub(crate) fn log_of(&self, view: &View) -> Joined<'_> {
        Joined { table: &self.table, head: view.head().cloned(), pending: view.pending().into() }
    }

    /// Fails if the store has another entry than the coordinator, or one that it did not ratify.
    pub(crate) async fn check_unforked(&self, view: &View) -> Result<()> {
        if view.tenure().is_none() && view.pending().is_empty() {
            return Ok(());
        }
        for id in view.backfilled() + 1..=view.id() + 1 {
            let Some(stored) = self.table.read(id).await? else { continue };
            let is_ratified = match view.pending_at(id) {
                Some(pending) => pending.body() == stored.body(),
                // It is newer than the view.
                None => stored.stamp().is_some() || view.tenure().is_none(),
            };
            if !is_ratified {
                return Err(lakelatch_protocol::Error::Forked { id }.into());
            }
        }
        Ok(())
    }

    /// The file that says that this branch may have a coordinator. It is never deleted.
    fn marker(&self) -> Result<Path> {
        Ok(Path::parse(&format!("_lakelatch/coordinated-{}", self.table.lineage))?)
    }

    fn coordinator(
        &self,
        tenure: &Tenure,
    ) -> Result<(Arc<dyn CommitCoordinator>, TableDescriptor)> {
        let table = TableDescriptor {
            location: self.location().into(),
            config: tenure.table.clone(),
            log: Arc::new(StoredLog(self.table.clone())),
        };
        Ok((self.coordinators.get(&tenure.url)?, table))
    }

    fn location(&self) -> &str {
        self.location.get_or_init(|| self.coordinators.location(self.table.lineage))
    }
}

impl Call<'_> {
    pub(super) async fn serve_coordinated(&self, request: Request) -> Fallible<Response> {
        let table = &self.driver.table;
        Ok(match request {
            Request::Register { url, head } => {
                Response::Registered(self.register(&url, head).await?)
            }
            Request::Ratify { tenure, entry } => Response::Put(self.ratify(&tenure, &entry).await?),
            Request::GetCommits(tenure) => Response::Commits(self.get_commits(&tenure).await?),
            Request::Copy(entry) => {
                let reply = self.reply(table.put(&entry).await?)?;
                tracing::debug!(id = entry.id(), ?reply, "backfilled a snapshot");
                Response::Put(reply)
            }
            Request::MarkBackfilled { tenure, id } => {
                let (coordinator, table) = self.driver.coordinator(&tenure)?;
                coordinator.mark_backfilled(&table, id).await.map_err(Error::from)?;
                Response::Done
            }
            Request::ProposePin { tenure, name, slot, job } => {
                Response::Job(Some(self.propose(&tenure, Pin { name: &name, slot }, job).await?))
            }
            Request::CopyPin { name, slot, job } => {
                Response::Put(self.reply(table.ledger.put_pin(&name, slot, job).await?)?)
            }
            _ => Response::Failed(Fault::Permanent),
        })
    }

    /// Runs `stage` once the table is found fit for the draft. The store needs no conditional put
    /// for a registration, or for what follows it.
    pub(super) async fn admit(
        &self,
        draft: &Draft,
        stage: impl Future<Output = Fallible<Entry>>,
    ) -> Fallible<Entry> {
        if draft.stamp.state.tenure.is_none() && draft.stamp.operation != Operation::Release {
            // The table may have been registered since, which only a new view shows.
            self.driver.verify().await.inspect_err(|_| *lock(&self.driver.known) = None)?;
            return stage.await;
        }
        self.driver.settle_schemas().await?;
        // The coordinator cannot know if the table has been deleted or replaced.
        let is_same = self.driver.table.schemas.refresh();
        let is_heard = async {
            match &draft.stamp.state.tenure {
                Some(tenure) => self.driver.check_parent(tenure).await,
                None => Ok(()),
            }
        };
        let (is_same, is_heard, entry) = futures::join!(is_same, is_heard, stage);
        let entry = is_same.map_err(Into::into).and(is_heard).and(entry)?;
        let actions = self.actions(draft.parent.as_ref(), &entry).await?;
        *lock(&self.exchange.actions) = actions;
        Ok(entry)
    }

    async fn register(&self, url: &str, head: Option<Entry>) -> Result<Option<TableConfiguration>> {
        let (driver, table) = (self.driver, &self.driver.table);
        let schema = table.schemas.get(table.schemas.current().id()).await?;
        let head = match head {
            None if table.first_id() == 0 => table.read(0).await?,
            head => head,
        };
        let identity = match &head {
            Some(head) => head.uuid().to_string(),
            None => Digest::of(&schema.encode()).to_string(),
        };
        let registration = Registration {
            location: driver.location().into(),
            version: head.map_or(0, |head| head.id()),
            identity,
            metadata: metadata(&schema),
        };
        let issued = match driver.coordinators.get(url)?.register_table(&registration).await {
            Err(error) if error.kind() == Outcome::Conflict => return Ok(None),
            issued => issued?,
        };
        table.files.0.put(&driver.marker()?, MARKER_CONTENT.into()).await?;
        Ok(Some(issued))
    }

    async fn ratify(&self, tenure: &Tenure, entry: &Entry) -> Result<PutReply> {
        let (coordinator, table) = self.driver.coordinator(tenure)?;
        let actions = lock(&self.exchange.actions).clone();
        let reply =
            match coordinator.commit(&table, entry.id(), entry.body().clone(), &actions).await {
                Ok(_) => PutReply::Created,
                Err(error) => match error.kind() {
                    Outcome::Conflict => {
                        self.driver.counters.add(|metrics| metrics.conflicts += 1);
                        PutReply::Exists
                    }
                    Outcome::Retryable | Outcome::Fatal => return Err(error.into()),
                    // A coordinator that backfills by itself meets a fork only after ratifying.
                    Outcome::Unknown | Outcome::Forked => {
                        *lock(&self.cause) = Some(error.into());
                        PutReply::Unknown
                    }
                },
            };
        tracing::debug!(id = entry.id(), ?reply, "asked the coordinator to ratify a snapshot");
        Ok(reply)
    }

    async fn actions(&self, parent: Option<&Entry>, entry: &Entry) -> Fallible<UpdatedActions> {
        let table = &self.driver.table;
        let new = metadata(&*table.schema_of(entry).await?);
        let old = metadata(&*table.schema_of(parent.unwrap_or(entry)).await?);
        let summary = SnapshotInfo::of(table, entry)?;
        Ok(UpdatedActions {
            info: CommitInfo {
                timestamp_ms: summary.time_ms,
                operation: summary.kind.as_str().into(),
                properties: summary.metadata,
            },
            metadata: (old != new).then_some(MetadataChange { old, new }),
            is_release: entry.stamp().is_some_and(|stamp| stamp.operation == Operation::Release),
        })
    }

    async fn get_commits(&self, tenure: &Tenure) -> Result<Commits> {
        let (coordinator, table) = self.driver.coordinator(tenure)?;
        let held = async { Ok(coordinator.get_commits(&table, None, None).await?) };
        let ((), held) = futures::try_join!(self.driver.check_heard(tenure), held)?;
        let decode = |it: coordinator::Commit| self.driver.table.decode(it.version, it.content);
        let pending: Vec<_> = held.commits.into_iter().map(decode).collect::<Result<_>>()?;
        lock(&self.exchange.pending).clone_from(&pending);
        Ok(Commits { pending, latest: held.latest })
    }

    async fn propose(&self, tenure: &Tenure, pin: Pin<'_>, job: JobId) -> Result<JobId> {
        let (coordinator, table) = self.driver.coordinator(tenure)?;
        let winner = coordinator.decide_pin(&table, pin, &job.to_string()).await?;
        winner.parse().map_err(|_| {
            let message = format!("the coordinator {:?} holds no job but {winner:?}", tenure.url);
            Error::new(ErrorKind::Coordinator, message)
        })
    }
}

fn passed_on(error: Error) -> coordinator::Error {
    let kind = if error.is_transient() { Outcome::Retryable } else { Outcome::Fatal };
    coordinator::Error::new(kind, error)
}

/// For a coordinator that backfills by itself.
#[derive(Debug)]
struct StoredLog(Arc<Stored>);

#[async_trait]
impl Log for StoredLog {
    async fn read(&self, version: SnapshotId) -> coordinator::Result<Option<Bytes>> {
        let entry = self.0.read(version).await.map_err(passed_on)?;
        self.0.settle().await.map_err(passed_on)?;
        Ok(entry.map(|entry| entry.body().clone()))
    }

    async fn copy(&self, version: SnapshotId, content: Bytes) -> coordinator::Result<()> {
        let entry = self.0.decode(version, content).map_err(passed_on)?;
        match self.0.put(&entry).await.map_err(passed_on)? {
            Put::Created | Put::Exists => Ok(()),
            Put::Refused(error) => Err(passed_on(error.into())),
            Put::Unknown(error) => Err(coordinator::Error::new(Outcome::Unknown, error)),
        }
    }
}
