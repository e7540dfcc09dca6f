//! One process: it turns the lines of its script into calls, and their results into claims.

use std::sync::LazyLock;

use lakelatch_protocol::{
    Abort, Alter, Announce, Attempt, BackfillAll, Begin, BranchId, Certainty, Claim, Clean, Commit,
    Context, Digest, Discard, Effect, Error, Expire, Expiry, FindRivals, Finish, Group, Inspect,
    JobId, Limits, Locate, Mode, Offer, Origin, Owner, Patient, Payload, Query, Recompute,
    Register, Release, Reset, Response, Rollback, Run, Seek, Sharing, SnapshotId, TakeView, Task,
    TaskHash, TaskKey, Uuid, Verdict, View,
};

use crate::call::{Call, Ended};
use crate::consumer::{self, Consumer, Offsets, STREAM};
use crate::promises::{Event, Ghost, Promise};
use crate::scenario::{ONE_OFF, Op, Scenario};
use crate::schemas;
use crate::store::{Content, DataFile, Store};
use crate::values::{self, Edit, Footprint, Values};

/// How many data files one actor may write, over all its lives.
const FILES_MAX: u32 = 12;
/// The task of a compaction.
const COMPACTION: u8 = 15;

static KEYS: LazyLock<Vec<TaskKey>> = LazyLock::new(|| {
    let key = |task: u8| {
        if task == ONE_OFF { TaskKey::one_off() } else { TaskKey::new(&task.to_string()) }
    };
    (0..16).map(key).collect()
});

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Actor {
    pub(crate) index: usize,
    /// Its next line.
    pub(crate) line: usize,
    /// How many calls it has made and files it has written, which name the next ones.
    pub(crate) calls: u8,
    pub(crate) files: u32,
    pub(crate) known: Option<View>,
    /// Its run, and how many rollbacks there were when that had begun.
    pub(crate) run: Option<(Run, u64)>,
    /// The tasks and files that it has written and not yet committed.
    pub(crate) prepared: Vec<(u8, u32)>,
    pub(crate) is_received: bool,
    pub(crate) consumer: Consumer,
    /// The change of the schema that it is making.
    pub(crate) change: u8,
    /// What its task was computed from.
    pub(crate) footprint: Footprint,
    /// How often its merge was computed, and whether it is again.
    pub(crate) merges: u16,
    pub(crate) recompute: Option<Recompute>,
    /// The head when it began to look at a coordinated table.
    pub(crate) oldest: Option<SnapshotId>,
    /// The rows of the task that it is looking up, if the table held them when it began to.
    pub(crate) sought: u64,
    /// The groups of its commit, as files, and whether they overwrite.
    pub(crate) groups: Vec<Vec<u32>>,
    pub(crate) is_overwriting: bool,
    pub(crate) acknowledged: Vec<u8>,
    pub(crate) is_restartable: bool,
    /// The job that its next run is one of, after a commit that allows no other.
    pub(crate) rerun: Option<JobId>,
    /// The offers that it has read, and how many of its groups are theirs.
    pub(crate) offers: Vec<Uuid>,
    pub(crate) guests: usize,
    /// What it has last read on the board about the head.
    pub(crate) leaders_head: SnapshotId,
    /// Whether its script discards files, and the attempt whose files it may discard.
    pub(crate) discards: bool,
    pub(crate) discardable: Option<Owner>,
    pub(crate) call: Option<Patient<Call>>,
    /// Whether the call has made its first request.
    pub(crate) is_started: bool,
    /// The answer to one half of a double request, and whether it is the first.
    pub(crate) half: Option<(bool, Response)>,
    /// Whether its last listing missed the head.
    pub(crate) has_missed: bool,
    /// Whether a put of this call got no answer.
    pub(crate) is_in_doubt: bool,
    /// Whether a notice has answered the offer of this call.
    pub(crate) is_answered: bool,
    /// The last view of its last commit, for a successor or a notice.
    pub(crate) last_view: Option<View>,
    /// The ids that its foreign expiry or rollback has yet to delete.
    pub(crate) doomed: Vec<u64>,
}

impl Actor {
    pub(crate) fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    /// What is left after a crash: only names are not used again.
    pub(crate) fn reborn(&self) -> Self {
        Self { calls: 32, files: FILES_MAX / 2, ..Self::new(self.index) }
    }

    /// What is left at the end of the script, so that equal futures merge.
    pub(crate) fn retired(&mut self, is_predecessor: bool) -> Self {
        let last_view = self.last_view.take().filter(|_| is_predecessor);
        Self { line: usize::MAX, last_view, ..Self::new(self.index) }
    }

    /// A number that nobody else uses.
    pub(crate) fn next_nonce(&mut self) -> u128 {
        self.calls += 1;
        ((self.index as u128 + 1) << 8 | u128::from(self.calls)) << 64
    }

    pub(crate) fn next_file(&mut self) -> u32 {
        self.files += 1;
        assert!(self.files <= FILES_MAX, "the script writes too many files");
        self.index as u32 * FILES_MAX + self.files - 1
    }

    fn context(&mut self, scenario: &Scenario) -> Context {
        let (nonce, known) = (self.next_nonce(), self.known.clone());
        let Scenario { commit_point, limits, .. } = *scenario;
        Context { branch_id: BranchId(0), commit_point, nonce, limits, known }
    }

    pub(crate) fn begin_at_once(&mut self, scenario: &Scenario) {
        let context = self.context(scenario);
        let rollbacks = context.known.as_ref().and_then(View::head).map(Content::of);
        self.run = Begin::at_once(&context).zip(Some(rollbacks.unwrap_or_default().rollbacks));
    }

    pub(crate) fn write(&mut self, task: u8, store: &mut Store) {
        // A job that follows a reset is a new job, so its tasks are other rows.
        let job = self.run.map(|(run, _)| run.job.token);
        let slot = store.pins.iter().find(|(_, pin)| Some(pin.token) == job).map_or(0, |it| it.0.1);
        self.write_rows(task, 1 << (u32::from(task) + slot / 2 * 16), Values::None, store);
    }

    pub(crate) fn write_compacted(&mut self, store: &mut Store) {
        let values;
        (values, self.footprint) = values::compact(self.base(), store);
        self.write_rows(COMPACTION, 0, values, store);
    }

    pub(crate) fn write_edit(
        &mut self,
        task: u8,
        edit: Edit,
        is_numbered: bool,
        store: &mut Store,
    ) {
        let sequence = self.known.as_ref().filter(|_| is_numbered).map(|it| it.id() as u8 + 1);
        let values;
        (values, self.footprint) = edit.compute(self.base(), sequence, store);
        self.write_rows(task, 1 << task, values, store);
    }

    pub(crate) fn write_batch(&mut self, offsets: &[Offsets], is_empty: bool, store: &mut Store) {
        let (advance, rows) = self.consumer.read(offsets);
        let (run, rollbacks) =
            (advance.run(self.known.as_ref().map_or(0, View::id)), self.base().rollbacks);
        let (bit, values) = (self.next_file(), Values::None);
        let owner = Owner { run, task: advance.key().hash(), attempt: Attempt(bit.into()) };
        store
            .write(bit, DataFile { origin: Origin::Task(owner), rows, kept: 0, values, rollbacks });
        self.consumer.batches.insert(bit, (advance.into(), is_empty));
        self.prepared.push((0, bit));
        self.run = self.run.or(Some((run, rollbacks)));
    }

    fn base(&self) -> Content {
        self.known.as_ref().and_then(View::head).map(Content::of).unwrap_or_default()
    }

    fn write_rows(&mut self, task: u8, rows: u64, values: Values, store: &mut Store) {
        let kept = store.rows(self.footprint.replaced).fold(0, |all, rows| all | rows);
        let Some((run, rollbacks)) = self.run else { return };
        let bit = self.next_file();
        let owner =
            Owner { run, task: KEYS[usize::from(task)].hash(), attempt: Attempt(bit.into()) };
        store.write(
            bit,
            DataFile { origin: Origin::Task(owner), rows: rows | kept, kept, values, rollbacks },
        );
        self.prepared.push((task, bit));
    }

    /// Sets up the call that `op` makes, unless it needs a run and there is none.
    pub(crate) fn prepare(
        &mut self,
        op: Op,
        scenario: &Scenario,
        store: &Store,
        promised: Option<View>,
    ) -> bool {
        let context = self.context(scenario);
        let run = self.run.map(|(run, _)| run);
        let below = |floor| Expiry::below(floor, Mode::Delete);
        let expire = |expiry, context| Call::Expire(Expire::new(expiry, context));
        let call = match (op, run) {
            (Op::Look, _) => {
                Call::Look(TakeView::new(context.known, context.commit_point, context.limits))
            }
            (Op::Begin(name), _) => Call::Begin(Begin::new(Some(name.into()), context)),
            (Op::BeginAnonymous | Op::BeginAgain, _) => Call::Begin(Begin::new(None, context)),
            (Op::Reset(name), _) => Call::Reset(Reset::new(name.into(), context)),
            (Op::Claim, _) => {
                let task = TaskHash(self.index as u128);
                let claim = Claim { file: Digest(0), job: JobId::default(), task };
                Call::Claim(FindRivals::claiming([claim].into(), context))
            }
            (Op::Locate, _) => Call::Locate(Locate::new(Some(STREAM.into()), context)),
            (Op::Seek(position), _) => {
                let positions = [(consumer::name(0), position.into())].into();
                Call::Seek(Seek::new(STREAM.into(), Some(positions), context))
            }
            (Op::DropStream, _) => Call::Seek(Seek::new(STREAM.into(), None, context)),
            (Op::Alter(change), _) => {
                self.change = change;
                Call::Alter(Alter::new(context))
            }
            (Op::Clean, _) => Call::Clean(Clean::new(0, Mode::Delete, context)),
            (Op::Rollback(id), _) => Call::Rollback(Rollback::new(id, context)),
            (Op::Expire(floor), _) => expire(below(floor), context),
            (Op::Forget(floor), _) => expire(Expiry { forgets: true, ..below(floor) }, context),
            (Op::ForgetIdle(floor), _) => {
                expire(Expiry { idle: SnapshotId::MAX, ..below(floor) }, context)
            }
            (Op::ExpireFull(floor), _) => expire(Expiry { is_full: true, ..below(floor) }, context),
            (Op::Register(batch), _) => Call::Register(Register::new("url".into(), batch, context)),
            (Op::Release, _) => Call::Release(Release::new(context)),
            (Op::ForceRelease, _) => Call::Release(Release::forced(context)),
            (Op::Backfill, _) => Call::Backfill(BackfillAll::new(context)),
            (Op::Announce, _) => {
                Call::Announce(Announce::new(context.known.as_ref().map_or(0, View::backfilled)))
            }
            (Op::Discard, _) => match self.discardable.take() {
                Some(owner) => Call::Discard(Discard::new(owner, context.limits)),
                None => return false,
            },
            (Op::Abort, Some(run)) => Call::Abort(Abort::new(run.job, Mode::Delete, context)),
            (Op::LookUp(task), Some(run)) => {
                self.sought = 1 << task;
                let query = Query::Tasks(run.job, vec![KEYS[usize::from(task)].hash()]);
                Call::LookUp(Inspect::new(query, context))
            }
            (Op::Finish | Op::FinishRewritten, Some(run)) => {
                let tasks = self.acknowledged.iter().map(|task| KEYS[usize::from(*task)].hash());
                let finish =
                    if matches!(op, Op::Finish) { Finish::new } else { Finish::after_rewrite };
                Call::Finish(finish(run, tasks.collect(), context))
            }
            (Op::Lead, _) => {
                let mut groups = run.map(|run| self.batch(op, run, store)).unwrap_or_default();
                groups.extend(self.take_in_guests(store));
                Call::Commit(Commit::new(groups, context, None, Sharing::Never))
            }
            (_, Some(run)) => {
                let mut script = scenario.scripts.get(self.index).into_iter().flatten();
                self.discards = script.any(|op| matches!(op, Op::Discard));
                let sharing = if let Op::Offer(sharing) = op { sharing } else { Sharing::Never };
                Call::Commit(Commit::new(self.batch(op, run, store), context, promised, sharing))
            }
            (_, None) => return false,
        };
        self.call = Some(Patient::new(call, scenario.limits));
        true
    }

    /// The groups in the inbox. A task's attempt is the bit of its file.
    fn take_in_guests(&mut self, store: &Store) -> Vec<Group> {
        self.offers = store.inbox.keys().copied().collect();
        let guests: Vec<_> = store.inbox.values().cloned().flat_map(Offer::into_guests).collect();
        let files = |group: &Group| group.tasks.iter().map(|it| it.attempt.0 as u32).collect();
        self.groups.extend(guests.iter().map(files));
        self.guests = guests.len();
        guests
    }

    fn batch(&mut self, op: Op, run: Run, store: &Store) -> Vec<Group> {
        let effect = match op {
            Op::Overwrite => Effect::Overwrite { scope: Digest(0), clears: true },
            Op::Compact => Effect::Compact,
            Op::Merge => Effect::Merge,
            Op::CommitChecked => Effect::AppendChecked,
            _ => Effect::Append,
        };
        self.merges += u16::from(effect == Effect::Merge);
        let payload = if self.is_received { Payload::Unchecked } else { Payload::Written };
        let task = |&(task, bit): &(u8, u32)| Task {
            key: KEYS[usize::from(task)].clone(),
            began: match store.data[&bit].origin {
                Origin::Task(owner) => owner.run.began,
                _ => run.began,
            },
            attempt: Attempt(bit.into()),
            rows: 1,
            digest: None,
            payload,
        };
        let is_each = matches!(op, Op::CommitEach | Op::Succeed(_) | Op::Offer(_));
        let size = if is_each { 1 } else { usize::MAX };
        let groups = self.prepared.chunks(size);
        self.is_overwriting = matches!(op, Op::Overwrite);
        self.groups = groups.clone().map(|group| group.iter().map(|it| it.1).collect()).collect();
        let mut batches = std::mem::take(&mut self.consumer.batches);
        let groups = groups.map(|prepared| {
            let mut group = Group::new(run, prepared.iter().map(task).collect(), effect);
            if let Some((advance, is_empty)) = batches.remove(&prepared[0].1) {
                group.tasks[0].payload = if is_empty { Payload::Empty } else { payload };
                (group.run, group.advance) = (advance.run(group.tasks[0].began), Some(advance));
            }
            group
        });
        groups.collect()
    }

    /// Takes the result of its call, and holds it against the promises.
    pub(crate) fn end(
        &mut self,
        ended: Ended,
        view: Option<View>,
        store: &Store,
        ghost: &mut Ghost,
    ) {
        match ended {
            Ended::Begun(run) => {
                let run = Run { job: self.rerun.take().unwrap_or(run.job), ..run };
                self.run = Some((run, store.head_content().rollbacks));
                self.acknowledged.clear();
            }
            Ended::Committed(verdicts) => {
                // Nobody hears a leader's verdicts on its guests.
                let own = &verdicts[..verdicts.len() - std::mem::take(&mut self.guests)];
                for (verdict, files) in own.iter().zip(std::mem::take(&mut self.groups)) {
                    self.judge(verdict, &files, store, ghost);
                }
                self.prepared.clear();
                self.footprint = Footprint::default();
                self.last_view = view.clone();
            }
            Ended::Looked => {
                if let Some((view, oldest)) = view.as_ref().zip(self.oldest.take()) {
                    ghost.check_view(store, view, oldest);
                }
            }
            Ended::LookedUp(has_receipt) => {
                ghost.require(Promise::S5, has_receipt || self.sought == 0);
            }
            Ended::Claimed(rivals) => ghost.claimed(self.index, rivals),
            Ended::Located(positions) => {
                let head = view.as_ref().and_then(View::head).map(Content::of).unwrap_or_default();
                ghost.require(Promise::S9, consumer::are_true(&positions, head.applied));
                self.consumer.rewind(&positions);
            }
            Ended::Altered(Ok(is_own)) => {
                ghost.require(Promise::S10, schemas::holds(store.schema(), self.change));
                ghost.note(Event::Replayed, !is_own);
                ghost.note(Event::LostReplyResolved, self.is_in_doubt);
            }
            Ended::Altered(Err(failure)) => {
                note_error(&failure.error, ghost);
                match failure.certainty() {
                    Certainty::Unknown => ghost.note(Event::OutcomeUnknown, true),
                    _ => ghost.refuse_change(store, self.change),
                }
            }
            Ended::Succeeded => {}
            Ended::Failed(error) => note_error(&error, ghost),
        }
        self.known = view.or(self.known.take());
        (self.sought, self.is_answered) = (0, false);
        (self.is_started, self.is_in_doubt, self.has_missed) = (false, false, false);
        ghost.undone[self.index] = None;
    }

    fn judge(&mut self, verdict: &Verdict, files: &[u32], store: &Store, ghost: &mut Ghost) {
        let acknowledgement = match verdict {
            Ok(acknowledgement) => acknowledgement,
            Err(failure) => {
                if files.iter().any(|file| store.bad & 1 << file != 0) {
                    ghost.note(Event::Rejected, true);
                } else {
                    note_error(&failure.error, ghost);
                }
                if let Error::Misplaced { positions, .. } = &failure.error {
                    self.consumer.rewind(positions);
                }
                self.is_restartable = failure.allows_restart();
                let is_rerun = failure.allows_rerun() && !self.is_restartable;
                self.rerun = self.run.filter(|_| is_rerun).map(|(run, _)| run.job);
                if let Origin::Task(owner) = store.data[&files[0]].origin {
                    self.discardable = (self.discards && failure.allows_discard()).then_some(owner);
                }
                self.recompute =
                    failure.recompute(self.merges, Limits::default()).filter(|_| self.merges > 0);
                match failure.certainty() {
                    Certainty::Unknown => ghost.note(Event::OutcomeUnknown, true),
                    certainty => {
                        for file in files {
                            ghost.refuse(store, *file, certainty == Certainty::NeverCommitted);
                        }
                    }
                }
                return;
            }
        };
        for (receipt, file) in acknowledgement.tasks.iter().zip(files) {
            let is_replay = receipt.as_ref().is_some_and(|(_, is_replay)| *is_replay);
            ghost.require(Promise::L1, receipt.is_some());
            ghost.note(Event::Replayed, is_replay);
            if let Origin::Task(owner) = store.data[file].origin
                && owner.run.job.is_stream()
            {
                let is_spare = is_replay && acknowledgement.allows_discard;
                self.discardable = (self.discards && is_spare).then_some(owner);
            }
            ghost.note(Event::Served, self.is_answered && !is_replay);
            ghost.note(Event::LostReplyResolved, self.is_in_doubt && !is_replay);
            ghost.acknowledge(store, self.index, store.data[file].rows & !store.data[file].kept);
            self.acknowledged
                .extend(self.prepared.iter().filter(|it| it.1 == *file).map(|it| it.0));
        }
    }
}

fn note_error(error: &Error, ghost: &mut Ghost) {
    let (event, is_proper) = match error {
        Error::Fenced { .. } => (Event::Fenced, true),
        Error::Aborted => (Event::Aborted, true),
        Error::OverwriteChanged { .. } => (Event::OverwriteRefused, true),
        Error::Conflict => (Event::Conflict, true),
        Error::SnapshotExpired { .. }
        | Error::ReceiptsExpired { .. }
        | Error::NoSuchSnapshot { .. } => (Event::RollbackRefused, true),
        Error::Misplaced { .. } => (Event::Misplaced, true),
        Error::EvidenceMissing { .. } | Error::PositionsLost { .. } => (Event::FailedClosed, false),
        Error::Forgotten | Error::Closed => (Event::FailedClosed, true),
        Error::HistoryChanged => (Event::HistoryChanged, false),
        Error::Forked { .. } => (Event::Forked, false),
        Error::FilesMissing { .. } => (Event::FilesMissing, false),
        _ => return ghost.require(Promise::L1, false),
    };
    ghost.note(event, true);
    ghost.require(Promise::L1, is_proper);
}
