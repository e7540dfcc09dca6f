//! The requests that a table's coordinator answers.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_coordinator::{
    self as coordinator, CommitCoordinator, ErrorKind as Outcome, Log, MetadataChange,
    Registration, TableDescriptor, UpdatedActions,
};
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, ReadResult, Result};
use lakelatch_format::TableStore;
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{
    Commits, CoordinatorSession, Draft, Fault, JobId, LogEntry, Operation, PutReply, Request,
    Response, SnapshotId, TableConfig,
};

use super::{Call, Driver};
use crate::driver::coordinators::metadata;

/// What one call has learned on its way to a coordinator.
#[derive(Debug, Default)]
pub(super) struct Exchange {
    /// What the entry that was last staged does.
    actions: Mutex<UpdatedActions>,
    /// What the coordinator held when it was last asked.
    pub(super) pending: Mutex<Vec<LogEntry>>,
}

impl Driver {
    fn coordinator(
        &self,
        session: &CoordinatorSession,
    ) -> Result<(Arc<dyn CommitCoordinator>, TableDescriptor)> {
        let log = Arc::new(StoredLog(self.table.clone()));
        let table = TableDescriptor::new(self.location(), session.table.clone(), log);
        Ok((self.coordinators.get(&session.url)?, table))
    }

    fn location(&self) -> &str {
        self.location.get_or_init(|| self.coordinators.location(self.table.branch_id))
    }
}

impl Call<'_> {
    pub(super) async fn serve_coordinated(&self, request: Request) -> ReadResult<Response> {
        let table = &self.driver.table;
        Ok(match request {
            Request::Register { url, head } => {
                Response::Registered(self.register(&url, head).await?)
            }
            Request::Ratify { session, entry } => {
                Response::Put(self.ratify(&session, &entry).await?)
            }
            Request::GetCommits(session) => Response::Commits(self.get_commits(&session).await?),
            Request::Copy(entry) => {
                let reply = self.reply(table.log.put(&entry).await?)?;
                tracing::debug!(id = entry.id(), ?reply, "backfilled a snapshot");
                Response::Put(reply)
            }
            Request::MarkBackfilled { session, id } => {
                let (coordinator, table) = self.driver.coordinator(&session)?;
                coordinator.mark_backfilled(&table, id).await.map_err(Error::from)?;
                Response::Done
            }
            Request::ProposePin { session, name, slot, job } => {
                Response::Job(Some(self.propose(&session, &name, slot, job).await?))
            }
            Request::CopyPin { name, slot, job } => {
                Response::Put(self.reply(table.ledger.put_pin(&name, slot, job).await?)?)
            }
            _ => Response::Failed(Fault::Permanent),
        })
    }

    /// Runs `stage` once the table is found fit for the draft. The store needs no conditional put
    /// for a registration, or for what follows it.
    pub(super) async fn stage_checked(
        &self,
        draft: &Draft,
        stage: impl Future<Output = ReadResult<LogEntry>>,
    ) -> ReadResult<LogEntry> {
        if draft.stamp.state.session.is_none() && draft.stamp.operation != Operation::Release {
            // The table may have been registered since, which only a new view shows.
            self.driver.verify().await.inspect_err(|_| *lock(&self.driver.known) = None)?;
            return stage.await;
        }
        self.driver.fsync_schemas().await?;
        // The coordinator cannot know if the table has been deleted or replaced.
        let is_same = self.driver.table.schemas.refresh();
        let is_heard = async {
            match &draft.stamp.state.session {
                Some(session) => self.driver.check_parent(session).await,
                None => Ok(()),
            }
        };
        let (is_same, is_heard, entry) = futures::join!(is_same, is_heard, stage);
        let entry = is_same.map_err(Into::into).and(is_heard).and(entry)?;
        let actions = self.actions(draft.parent.as_ref(), &entry).await?;
        *lock(&self.exchange.actions) = actions;
        Ok(entry)
    }

    async fn register(&self, url: &str, head: Option<LogEntry>) -> Result<Option<TableConfig>> {
        let (driver, table) = (self.driver, &self.driver.table);
        let schema = table.schemas.get(table.schemas.current().id()).await?;
        let head = match head {
            None if table.log.first_id() == 0 => table.log.read(0).await?,
            head => head,
        };
        let identity = match &head {
            Some(head) => head.uuid().to_string(),
            None => format!("{}-{}", table.id, schema.id().0),
        };
        let version = head.map_or(0, |head| head.id());
        let mut registration = Registration::new(driver.location(), version, identity);
        registration.metadata = metadata(&schema);
        let issued = match driver.coordinators.get(url)?.register_table(&registration).await {
            Err(error) if error.kind() == Outcome::Conflict => return Ok(None),
            issued => issued?,
        };
        driver.mark_coordinated().await?;
        Ok(Some(issued))
    }

    async fn ratify(&self, session: &CoordinatorSession, entry: &LogEntry) -> Result<PutReply> {
        let (coordinator, table) = self.driver.coordinator(session)?;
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
                    // Also a fork: a coordinator that backfills by itself has ratified by then.
                    _ => {
                        *lock(&self.cause) = Some(error.into());
                        PutReply::Unknown
                    }
                },
            };
        tracing::debug!(id = entry.id(), ?reply, "asked the coordinator to ratify a snapshot");
        Ok(reply)
    }

    async fn actions(
        &self,
        parent: Option<&LogEntry>,
        entry: &LogEntry,
    ) -> ReadResult<UpdatedActions> {
        let table = &self.driver.table;
        let new = metadata(&*table.snapshots.schema_of(entry).await?);
        let old = metadata(&*table.snapshots.schema_of(parent.unwrap_or(entry)).await?);
        let summary = table.summary(entry)?;
        let mut actions = UpdatedActions::default();
        actions.info.timestamp_ms = summary.time_ms;
        actions.info.operation = summary.kind.as_str().into();
        actions.info.properties = summary.metadata;
        actions.metadata = (old != new).then(|| MetadataChange::new(old, new));
        actions.is_release = entry.is_release();
        Ok(actions)
    }

    async fn get_commits(&self, session: &CoordinatorSession) -> Result<Commits> {
        let (coordinator, table) = self.driver.coordinator(session)?;
        let held = async { Ok(coordinator.get_commits(&table, None, None).await?) };
        let ((), held) = futures::try_join!(self.driver.check_heard(session), held)?;
        let decode = |it: coordinator::Commit| self.driver.table.log.decode(it.version, it.content);
        let pending: Vec<_> = held.commits.into_iter().map(decode).collect::<Result<_>>()?;
        lock(&self.exchange.pending).clone_from(&pending);
        Ok(Commits { pending, latest: held.latest })
    }

    async fn propose(
        &self,
        session: &CoordinatorSession,
        name: &str,
        slot: u32,
        job: JobId,
    ) -> Result<JobId> {
        let (coordinator, table) = self.driver.coordinator(session)?;
        let winner = coordinator.decide_pin(&table, name, slot, &job.to_string()).await?;
        winner.parse().map_err(|_| {
            let message = format!("the coordinator {:?} holds no job but {winner:?}", session.url);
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
struct StoredLog(Arc<TableStore>);

#[async_trait]
impl Log for StoredLog {
    async fn read(&self, version: SnapshotId) -> coordinator::Result<Option<Bytes>> {
        let entry = self.0.log.read(version).await.map_err(passed_on)?;
        self.0.log.fsync().await.map_err(passed_on)?;
        Ok(entry.map(|entry| entry.body().clone()))
    }

    async fn copy(&self, version: SnapshotId, content: Bytes) -> coordinator::Result<()> {
        let entry = self.0.log.decode(version, content).map_err(passed_on)?;
        match self.0.log.put(&entry).await.map_err(passed_on)? {
            Put::Created | Put::Exists => Ok(()),
            Put::Refused(error) => Err(passed_on(error.into())),
            Put::Unknown(error) => Err(coordinator::Error::new(Outcome::Unknown, error)),
        }
    }
}
