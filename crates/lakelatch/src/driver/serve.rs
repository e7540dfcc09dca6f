//! One call of a procedure: each of its requests, carried out on the table.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::channel::oneshot;
use futures::future::{OptionFuture, join_all};
use lakelatch_core::sync::{gather, lock};
use lakelatch_core::{
    ChangeSet, DataFile, Error, ErrorKind, ReadError, ReadResult, Result, SchemaChange,
};
use lakelatch_format::Link;
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{
    Change, Difference, Draft, Failure, Fault, Limits, LogEntry, Patient, Pause, Procedure,
    PutReply, Request, Response, SnapshotId, Step, Tally, TaskAt, View,
};
use tokio::time::Instant;

use super::coordinated::Exchange;
use super::log_prefetch::LogPrefetch;
use super::regroup::Regrouped;
use super::{Candidates, Driver, GroupFiles};

#[derive(Debug)]
pub(crate) struct Call<'a> {
    pub(super) driver: &'a Driver,
    /// What the groups of a commit hold.
    pub(super) groups: &'a [GroupFiles],
    /// What an alteration is to do.
    pub(super) change: Option<Arc<SchemaChange>>,
    /// What earlier tries have learnt of those files, and made of them.
    pub(super) regrouped: Regrouped,
    /// Gives the last view of the commit that this one follows.
    predecessor: Mutex<Option<oneshot::Receiver<Option<View>>>>,
    is_reading: bool,
    candidates: Candidates<'a>,
    limits: Limits,
    /// Why the last failed request failed.
    pub(super) cause: Mutex<Option<Error>>,
    /// Why the format rejected a group, by its index.
    rejections: Mutex<BTreeMap<usize, Error>>,
    /// The highest entry that a commit has read, until its lists are fetched.
    highest: Mutex<Option<LogEntry>>,
    /// When the present try began.
    pub(super) tried_at: Mutex<Instant>,
    log_prefetch: Mutex<LogPrefetch>,
    pub(super) exchange: Exchange,
}

impl<'a> Call<'a> {
    pub(super) fn new(driver: &'a Driver) -> Self {
        Self::committing(driver, &[], None)
    }

    pub(super) fn reading(driver: &'a Driver) -> Self {
        Self { is_reading: true, ..Self::new(driver) }
    }

    pub(super) fn within(self, candidates: Candidates<'a>) -> Self {
        Self { candidates, ..self }
    }

    /// The same call, which ends at its first fault.
    pub(super) fn without_retries(self) -> Self {
        Self { limits: Limits { faults_max: 0, ..self.limits }, ..self }
    }

    pub(crate) fn committing(
        driver: &'a Driver,
        groups: &'a [GroupFiles],
        predecessor: Option<oneshot::Receiver<Option<View>>>,
    ) -> Self {
        let (predecessor, tried_at) = (Mutex::new(predecessor), Mutex::new(Instant::now()));
        Self {
            driver,
            groups,
            change: None,
            regrouped: Regrouped::default(),
            predecessor,
            is_reading: false,
            candidates: Candidates::Table,
            limits: driver.limits,
            cause: Mutex::default(),
            rejections: Mutex::default(),
            highest: Mutex::default(),
            tried_at,
            log_prefetch: Mutex::default(),
            exchange: Exchange::default(),
        }
    }

    /// The error for a failure of this call.
    pub(crate) fn explain(&self, failure: &Failure) -> Error {
        Error::of_failure(failure, lock(&self.cause).clone())
    }

    /// The error for a failure of one group of this call.
    pub(crate) fn explain_group(&self, group: usize, failure: &Failure) -> Error {
        match lock(&self.rejections).remove(&group) {
            Some(cause) => Error::of_failure(failure, Some(cause)),
            None => self.explain(failure),
        }
    }

    /// Runs `procedure` to its end, and shows it to `watch` before each request.
    pub(crate) async fn drive<P: Procedure>(
        &self,
        procedure: P,
        mut watch: impl FnMut(&P),
    ) -> P::Output {
        let mut procedure = Patient::new(procedure, self.limits);
        loop {
            watch(procedure.inner());
            let response = match procedure.request() {
                Request::Both(both) => Response::Both(Box::new(futures::join!(
                    self.answer(both.0),
                    self.answer(both.1)
                ))),
                request => self.answer(request).await,
            };
            match procedure.resume(response) {
                Step::Continue(next) => procedure = next,
                Step::Done(output) => return output,
            }
        }
    }

    pub(super) fn answer(&self, request: Request) -> futures::future::BoxFuture<'_, Response> {
        Box::pin(async move {
            let groups = request.groups();
            let (fault, error) = match self.serve(request).await {
                Ok(response) => return response,
                Err(missing @ ReadError::Missing(_)) => (Fault::Vanished, missing.into()),
                Err(ReadError::Failed(error)) if error.is_transient() => (Fault::Transient, error),
                Err(ReadError::Failed(error)) => (Fault::Permanent, error),
            };
            tracing::debug!(%error, ?fault, "a request failed");
            *lock(&self.cause) = Some(error.clone());
            // A store or a coordinator that fails does so for every group alike.
            let is_shared = matches!(error.kind(), ErrorKind::Storage | ErrorKind::Coordinator);
            match groups.first() {
                Some(group) if fault == Fault::Permanent && !is_shared => {
                    lock(&self.rejections).extend((groups.len() == 1).then_some((*group, error)));
                    Response::Rejected
                }
                _ => Response::Failed(fault),
            }
        })
    }

    async fn serve(&self, request: Request) -> ReadResult<Response> {
        let table = &self.driver.table;
        let done = |()| Response::Done;
        Ok(match request {
            Request::Both(_) => Response::Failed(Fault::Permanent),
            Request::Pause(pause) => self.pause(pause).await,
            Request::AwaitPredecessor => Response::View(self.await_predecessor().await),
            Request::FindLeader { has_lost } => Response::Id(self.find_leader(has_lost).await),
            Request::Offer(offer) => done(self.offer(&offer).await?),
            Request::AwaitNotice(offer) => Response::Notice(self.await_notice(offer).await),
            Request::ReadHint => Response::Id(self.read_hint().await?),
            Request::ListHighest => Response::Id(table.log.ids().await?.pop()),
            Request::ListBelow(floor) => Response::Ids(self.list_below(floor).await?),
            Request::Read(id) => Response::Entry(self.read(id).await?),
            Request::Continues { child, parent } => {
                Response::Bool(self.continues(&child, &parent).await?)
            }
            Request::Carried { top, lowest } => {
                Response::Stamp(table.checkpoints.carried_stamp(&top, &lowest).await?)
            }
            Request::ReadNodes(names) => {
                let nodes = gather(names.iter().map(|name| table.ledger.read_node(*name))).await?;
                Response::Nodes(names.into_iter().zip(nodes).collect())
            }
            Request::ReadPin { name, slot } => {
                Response::Job(table.ledger.read_pin(&name, slot).await?)
            }
            Request::PutPin { name, slot, job } => {
                self.driver.verify().await?;
                Response::Put(self.reply(table.ledger.put_pin(&name, slot, job).await?)?)
            }
            Request::ReadMarks(stream) => Response::Id(table.ledger.lowest_mark(stream).await?),
            Request::PutMark { stream, above } => {
                done(table.ledger.put_mark(&stream, above).await?)
            }
            Request::FindChange(head) => Response::Standing(self.standing(head.as_ref()).await?),
            Request::PutSchema { number, head } => {
                Response::Put(self.put_schema(number, head).await?)
            }
            Request::FindMissing(tasks) => Response::Tasks(self.find_missing(tasks).await?),
            Request::Differences { head, group } => {
                Response::Differences(self.differences(&head, &self.groups[group]).await?)
            }
            Request::Register { .. }
            | Request::Ratify { .. }
            | Request::GetCommits(_)
            | Request::Copy(_)
            | Request::MarkBackfilled { .. }
            | Request::ProposePin { .. }
            | Request::CopyPin { .. } => self.serve_coordinated(request).await?,
            Request::Checkpoint(id) => done(table.checkpoints.require(id).await?),
            Request::Stage(draft) => self.stage_while_sending(&draft).await?,
            Request::Put(entry) => Response::Put(self.put(&entry).await?),
            Request::Load(of) => Response::Ancestry(Box::new(self.swaps()?.load(of).await?)),
            Request::Swap(entry) => Response::Put(self.swap(&entry).await?),
            Request::Remove(ids) => done(self.swaps()?.remove(&ids).await?),
            Request::Inventory(job) => {
                Response::Files(self.candidates.inventory(table, job).await?)
            }
            Request::References(root) => {
                Response::Files(self.candidates.references(table, &root).await?)
            }
            Request::ReadRetentionLimits => Response::RetentionLimits(
                table.garbage.retention_limits(self.driver.environment.now_ms()).await?,
            ),
            Request::ReadGarbage => {
                let (lists, files) = table.ledger.read_garbage().await?;
                Response::Garbage { lists, files }
            }
            Request::SaveGarbage(files) => Response::Saved(
                table.ledger.save_garbage(&files, self.driver.environment.random()?).await?,
            ),
            Request::HintLatest(id) => done(table.hints.set_latest(id).await?),
            Request::HintEarliest(id) => done(table.hints.set_earliest(id).await?),
            Request::OfferCheckpoint(id) => done(table.checkpoints.offer(id).await?),
            Request::TrimLog(floor) => done(table.checkpoints.trim(floor).await?),
            Request::DeleteEntry(id) => {
                table.log.delete(id).await?;
                self.driver.counters.advance(1);
                Response::Done
            }
            Request::DeleteGuard(guard) => done(table.garbage.delete_guard(guard).await?),
            Request::DeleteFiles(paths) => done(table.files.storage.delete_all(&paths).await?),
        })
    }

    async fn pause(&self, pause: Pause) -> Response {
        let tried_for = lock(&self.tried_at).elapsed();
        match pause {
            Pause::Fault(count) => self.driver.pace.after_fault(count).await,
            Pause::Contention(count) if self.is_reading => {
                self.driver.pace.jitter(tried_for, count).await
            }
            Pause::Contention(count) if self.driver.board.term().is_some() => {
                self.driver.pace.after_leaders_loss(count, tried_for).await
            }
            Pause::Contention(count) => self.driver.pace.after_loss(count, tried_for).await,
        }
        *lock(&self.tried_at) = Instant::now();
        Response::Done
    }

    async fn await_predecessor(&self) -> Option<View> {
        let predecessor = lock(&self.predecessor).take();
        predecessor?.await.ok()?
    }

    /// Begins a cold view. A handle that has lost its place may be looking at another table.
    async fn read_hint(&self) -> Result<Option<SnapshotId>> {
        let table = &self.driver.table;
        if lock(&self.driver.known).is_none() {
            return table.hints.latest().await;
        }
        Ok(futures::try_join!(table.hints.latest(), table.schemas.refresh())?.0)
    }

    /// Reads an entry. Its writer may not have synced it yet, and we are about to rely on it.
    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        // A view ends by reading below its head, and the commit will need that head's lists next.
        let head = lock(&self.highest).take_if(|highest| id < highest.id());
        let ahead = lock(&self.log_prefetch).take(id);
        let entry = match ahead {
            None => {
                let prefetch = OptionFuture::from(
                    head.as_ref().map(|it| self.driver.table.hints.prefetch(it)),
                );
                futures::join!(self.driver.table.log.read(id), prefetch).0?
            }
            ahead => ahead,
        };
        if entry.is_some() && !self.groups.is_empty() {
            *lock(&self.highest) = entry.clone();
        }
        if let Some(uuid) = entry.as_ref().map(LogEntry::uuid).filter(|_| !self.is_reading)
            && self.driver.durable.get(&uuid).is_none()
        {
            self.driver.table.log.fsync().await?;
            self.driver.durable.put(uuid, ());
        }
        Ok(entry)
    }

    async fn continues(&self, child: &LogEntry, parent: &LogEntry) -> ReadResult<bool> {
        let (table, log_prefetch) =
            (&self.driver.table, std::mem::take(&mut *lock(&self.log_prefetch)));
        let continues = table.log.link(child, parent).await? == Link::Continues;
        if continues {
            let log_prefetch = log_prefetch.step(table, parent).await;
            *lock(&self.log_prefetch) = log_prefetch;
        }
        Ok(continues)
    }

    /// Lists the log. What another expiry has deleted must stay gone once we delete above it.
    async fn list_below(&self, floor: SnapshotId) -> Result<Vec<SnapshotId>> {
        let table = &self.driver.table;
        if let Some(swaps) = &table.swaps {
            return swaps.expirable(floor).await;
        }
        // A table's creation may hold rows. Under a higher floor, it goes with snapshot 1.
        let ids = if floor == 1 && table.log.first_id() == 0 {
            table.log.read(0).await?.iter().map(LogEntry::id).collect()
        } else {
            table.log.ids().await?
        };
        table.log.fsync().await?;
        let below: Vec<_> = ids.into_iter().filter(|id| *id < floor).collect();
        self.driver.counters.expect(below.len());
        Ok(below)
    }

    async fn differences(
        &self,
        head: &LogEntry,
        group: &GroupFiles,
    ) -> ReadResult<Vec<Difference>> {
        let unchecked = || Error::new(ErrorKind::Conflict, "the commit has no base to compare");
        let check = group.conflicts.as_ref().ok_or_else(unchecked)?;
        check.differences(&self.driver.table, group, head).await
    }

    async fn find_missing(&self, tasks: Vec<TaskAt>) -> Result<Vec<TaskAt>> {
        let files = tasks
            .into_iter()
            .flat_map(|at| self.groups[at.group].tasks[at.task].iter().map(move |file| (at, file)));
        let files: Vec<_> = files.collect();
        let usable = gather(files.iter().map(|(_, file)| self.is_usable(file))).await?;
        Ok(files
            .iter()
            .zip(usable)
            .filter(|(_, is_usable)| !is_usable)
            .map(|(it, _)| it.0)
            .collect())
    }

    /// A lasting fault with one file is its task's alone, and must not fail the batch.
    async fn is_usable(&self, file: &DataFile) -> Result<bool> {
        let table = &self.driver.table;
        let size = async {
            table.schemas.get(file.schema_id).await?;
            table.files.size(&file.path).await
        };
        match size.await {
            Err(error) if !error.is_transient() => {
                tracing::warn!(%error, "a prepared file cannot be used");
                Ok(false)
            }
            size => Ok(size? == Some(file.size)),
        }
    }

    /// A group fails alone if its file could not be sent, if its columns are not what they seemed, or if
    /// it is a guest past its deadline.
    async fn stage_while_sending(&self, draft: &Arc<Draft>) -> ReadResult<Response> {
        let groups = draft.groups();
        let is_late =
            |group: &usize| self.groups[*group].deadline.is_some_and(|it| it < Instant::now());
        if groups.iter().any(is_late) {
            return Ok(Response::Rejected);
        }
        let sending = groups.iter().filter(|group| self.groups[**group].sending.is_some());
        let sent = sending.map(async |group| (*group, self.groups[*group].sent().await));
        let (entry, sent) = futures::join!(self.stage(draft), join_all(sent.collect::<Vec<_>>()));
        let mut failed: Vec<_> =
            sent.into_iter().filter_map(|(it, sent)| Some((it, sent.err()?))).collect();
        failed.extend(self.misnamed(&groups).await?);
        if failed.is_empty() && !groups.iter().any(is_late) {
            return entry.map(Response::Staged);
        }
        lock(&self.rejections).extend(failed);
        Ok(Response::Rejected)
    }

    async fn stage(&self, draft: &Arc<Draft>) -> ReadResult<LogEntry> {
        let changes = match &draft.change {
            Change::Tasks { first, tasks } => self.change_set(draft, *first, tasks).await?,
            Change::Schema => ChangeSet { schema: self.change.clone(), ..ChangeSet::default() },
            Change::None | Change::Restore(_) => ChangeSet::default(),
        };
        let draft = &tallied(draft, &changes);
        let stage =
            self.driver.table.snapshots.stage(draft, changes, self.driver.environment.now_ms());
        self.stage_checked(draft, stage).await
    }

    async fn put(&self, entry: &LogEntry) -> Result<PutReply> {
        Ok(self.counted(entry, self.reply(self.driver.table.log.put(entry).await?)?))
    }

    pub(super) fn counted(&self, entry: &LogEntry, reply: PutReply) -> PutReply {
        tracing::debug!(id = entry.id(), ?reply, "put a snapshot");
        match reply {
            PutReply::Created => self.driver.durable.put(entry.uuid(), ()),
            PutReply::Exists | PutReply::Contested => {
                self.driver.counters.add(|metrics| metrics.conflicts += 1)
            }
            PutReply::Unknown => {}
        }
        reply
    }

    pub(super) fn reply(&self, put: Put) -> Result<PutReply> {
        match put {
            Put::Created => Ok(PutReply::Created),
            Put::Exists => Ok(PutReply::Exists),
            Put::Refused(error) => Err(error.into()),
            Put::Unknown(error) => {
                *lock(&self.cause) = Some(error.into());
                Ok(PutReply::Unknown)
            }
        }
    }
}

/// The draft with a tally in its stamp. The formats disagree on whether tasks without files make a
/// snapshot of data, so that one gets none.
fn tallied(draft: &Draft, changes: &ChangeSet) -> Draft {
    let is_data = match draft.change {
        Change::None | Change::Schema => Some(false),
        Change::Restore(_) => Some(true),
        Change::Tasks { .. } => (!changes.add.is_empty()).then_some(true),
    };
    let below = draft.parent.as_ref().and_then(|parent| parent.stamp()?.tally);
    let mut draft = draft.clone();
    draft.stamp.tally = is_data.map(|is_data| Tally::next(below, draft.id, is_data));
    draft
}
