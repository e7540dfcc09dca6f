//! The spec's promises, checked against facts that no procedure can see.

use std::collections::BTreeSet;

use lakelatch_protocol::{LogEntry, Operation, Origin, Run, SnapshotId, TaskHash, View};

use crate::store::{Content, Store, bits};
use crate::{consumer, schemas, values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Promise {
    S1,
    S2,
    S3,
    S4,
    S5,
    S6,
    S7,
    S8,
    S9,
    S10,
    L1,
}

impl Promise {
    pub(crate) const ALL: [Self; 11] = [
        Self::S1,
        Self::S2,
        Self::S3,
        Self::S4,
        Self::S5,
        Self::S6,
        Self::S7,
        Self::S8,
        Self::S9,
        Self::S10,
        Self::L1,
    ];

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::S1 => "S1: no task is committed twice",
            Self::S2 => "S2: an acknowledged task stays",
            Self::S3 => "S3: referenced files exist",
            Self::S4 => "S4: a rollback fences earlier runs",
            Self::S5 => "S5: not committed means never",
            Self::S6 => "S6: a foreign rollback is not undone",
            Self::S7 => "S7: rows are those of the commits in their order",
            Self::S8 => "S8: a coordinated log is read whole",
            Self::S9 => "S9: a stream has every offset up to its position, and no other",
            Self::S10 => "S10: an acknowledged change of the schema is made, and only once",
            Self::L1 => "L1: calls end with a proper answer",
        }
    }
}

/// A hard case that a scenario must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Replayed,
    LostReplyResolved,
    Zombie,
    IdReused,
    Fenced,
    Aborted,
    Resumed,
    FailedClosed,
    HistoryChanged,
    OverwriteRefused,
    Conflict,
    FilesMissing,
    OutcomeUnknown,
    Restarted,
    Batched,
    Pipelined,
    NodeRead,
    Vanished,
    DataDeleted,
    MetadataDeleted,
    GuardDropped,
    ExpiryResumed,
    RollbackRefused,
    NameFreed,
    Recomputed,
    Rebased,
    RegistrationVoid,
    BacklogRead,
    LateBackfill,
    Forked,
    Rejected,
    Moved,
    Served,
    Misplaced,
    Adopted,
}

impl Event {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Replayed => "a replay is acknowledged",
            Self::LostReplyResolved => "a put without an answer is found committed",
            Self::Zombie => "a put lands in an expired slot",
            Self::IdReused => "an id is used again after a foreign rollback",
            Self::Fenced => "a run is fenced by a rollback",
            Self::Aborted => "a run is fenced by an abort",
            Self::Resumed => "an aborted job commits in a new run",
            Self::FailedClosed => "a commit fails closed",
            Self::HistoryChanged => "a commit finds the head below its bound",
            Self::OverwriteRefused => "a second overwrite is refused",
            Self::Conflict => "a conflict is detected",
            Self::FilesMissing => "a prepared file is found missing",
            Self::OutcomeUnknown => "a call ends without knowing its outcome",
            Self::Restarted => "a plain append begins again",
            Self::Batched => "one snapshot holds several tasks",
            Self::Pipelined => "a batch is staged on an unconfirmed one",
            Self::NodeRead => "a spilled node is read",
            Self::Vanished => "metadata vanishes under a procedure",
            Self::DataDeleted => "a data file is deleted",
            Self::MetadataDeleted => "a metadata file is deleted",
            Self::GuardDropped => "a guard is dropped",
            Self::ExpiryResumed => "an expiry takes over a saved list",
            Self::RollbackRefused => "a rollback is refused",
            Self::NameFreed => "a name is freed",
            Self::Recomputed => "a merge is computed again",
            Self::Moved => "a key is committed to another bucket than its writer chose",
            Self::Rebased => "a commit is published on a head other than its base",
            Self::RegistrationVoid => "a registration loses its race",
            Self::BacklogRead => "a reader gets commits from the coordinator",
            Self::LateBackfill => "a backfill brings back an expired snapshot",
            Self::Forked => "a fork is reported",
            Self::Served => "a leader commits a task for its owner",
            Self::Misplaced => "a batch does not fit its positions",
            Self::Adopted => "a head that another tool has moved is adopted",
            Self::Rejected => "the format rejects a task",
        }
    }
}

/// Whether the store has every retained entry up to `last`.
fn is_stored(store: &Store, last: SnapshotId) -> bool {
    (store.head_content().floor.max(1)..=last).all(|id| store.log.contains_key(&id))
}

/// What the checker remembers of the past.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ghost {
    /// One bit for each broken [`Promise`].
    broken: u16,
    /// One bit for each [`Event`] of the last step.
    pub(crate) events: u64,
    /// The rows that were acknowledged and not rolled back since.
    acknowledged: u64,
    /// For each actor in a commit, the rows that were rolled back during that call.
    pub(crate) undone: [Option<u64>; 5],
    /// The tasks that were reported as never committed by their run.
    refused: BTreeSet<(Run, TaskHash)>,
    /// The files that were reported as not committed by their call.
    refused_files: u64,
    /// The changes of the schema that were reported as not made. Each has only one caller then.
    refused_changes: Vec<u8>,
    /// The actors that have claimed the file, each with the bits of those whose claims it found.
    claims: BTreeSet<(usize, u8)>,
    /// The ids that hold a zombie.
    zombies: u64,
    /// The ids that a foreign rollback has freed.
    freed: u64,
    pub(crate) is_rolling_back: bool,
    /// Whether a foreign rollback has overlapped a call or a put.
    pub(crate) is_overlapped: bool,
    /// Whether a put has landed on a snapshot that a foreign rollback removed, or was removing.
    is_undermined: bool,
}

impl Ghost {
    pub(crate) fn require(&mut self, promise: Promise, holds: bool) {
        self.broken |= u16::from(!holds) << promise as u8;
    }

    pub(crate) fn keeps(&self, promise: Promise) -> bool {
        self.broken & 1 << promise as u8 == 0
    }

    pub(crate) fn note(&mut self, event: Event, happened: bool) {
        self.events |= u64::from(happened) << event as u8;
    }

    pub(crate) fn saw(&self, event: Event) -> bool {
        self.events & 1 << event as u8 != 0
    }

    /// An entry is about to be stored.
    pub(crate) fn landing(&mut self, store: &Store, entry: &LogEntry) {
        let content = Content::of(entry);
        let mut rows = 0;
        for of_file in store.rows(content.files) {
            self.require(Promise::S1, rows & of_file == 0);
            rows |= of_file;
        }
        self.require(Promise::S7, values::scan(content, store) == values::unpack(content.serial));
        self.require(Promise::S9, consumer::is_gapless(content.applied));
        let is_zombie = store.head().is_some_and(|head| head.id() > entry.id());
        self.zombies = self.zombies & !(1 << entry.id()) | u64::from(is_zombie) << entry.id();
        self.note(Event::Zombie, is_zombie);
        self.note(Event::IdReused, self.freed & 1 << entry.id() != 0);
        let own = entry.stamp().filter(|stamp| stamp.uuid == entry.uuid());
        if let Some(stamp) = own {
            self.note(Event::Adopted, stamp.operation == Operation::Adopt);
            let is_off_head = !is_zombie && stamp.parent != store.head().map(LogEntry::uuid);
            let breach = if self.freed == 0 { Promise::S2 } else { Promise::S6 };
            self.require(breach, !is_off_head || self.is_overlapped);
            self.is_undermined |= is_off_head || self.is_rolling_back;
            if !is_zombie && stamp.operation != Operation::Rollback {
                self.publishing(store, content);
            }
        }
        if !is_zombie {
            self.check_schema(content.schema);
            self.head_moves(store.head_content(), content, content.restores);
        }
    }

    fn publishing(&mut self, store: &Store, content: Content) {
        let added = content.added();
        self.note(Event::Batched, added.count_ones() > 1);
        self.require(Promise::S5, added & self.refused_files == 0);
        for file in bits(added).map(|bit| store.data[&bit]) {
            self.require(Promise::S4, file.rollbacks >= content.rollbacks);
            if let Origin::Task(owner) = file.origin {
                self.require(Promise::S5, !self.refused.contains(&(owner.run, owner.task)));
            }
        }
    }

    /// A foreign rollback has deleted entry `id`.
    pub(crate) fn rolled_back(&mut self, before: Content, store: &Store, id: u64) {
        self.freed |= 1 << id;
        self.head_moves(before, store.head_content(), true);
    }

    pub(crate) fn head_moves(&mut self, old: Content, new: Content, is_rollback: bool) {
        let lost = old.applied & !new.applied;
        self.require(
            Promise::S2,
            is_rollback || self.is_undermined || lost & self.acknowledged == 0,
        );
        self.acknowledged &= !lost;
        if is_rollback {
            self.undone.iter_mut().flatten().for_each(|undone| *undone |= lost);
        }
    }

    pub(crate) fn acknowledge(&mut self, store: &Store, actor: usize, rows: u64) {
        let applied = store.head_content().applied;
        let excused = self.undone[actor].unwrap_or(0);
        self.require(Promise::S2, self.is_undermined || rows & !applied & !excused == 0);
        self.acknowledged |= rows & applied;
    }

    /// A call has reported that it did not commit `file`, and with `is_final` that its run never
    /// will.
    pub(crate) fn refuse(&mut self, store: &Store, file: u32, is_final: bool) {
        let task_of = |bit: u32| match store.data[&bit].origin {
            Origin::Task(owner) => Some((owner.run, owner.task)),
            _ => None,
        };
        let (head, task) = (store.head_content(), task_of(file).filter(|_| is_final));
        let is_there =
            bits(head.files).any(|bit| bit == file || (task.is_some() && task_of(bit) == task));
        // A rollback to a later snapshot can bring back what an earlier one undid.
        self.require(Promise::S5, !is_there || head.rollbacks > 1);
        self.refused_files |= 1 << file;
        self.refused.extend(task);
    }

    /// Two claimants that both miss the other would both add the file.
    pub(crate) fn claimed(&mut self, actor: usize, rivals: u8) {
        let is_known = |&(other, found): &(usize, u8)| (rivals >> other | found >> actor) & 1 == 1;
        self.require(Promise::S1, self.claims.iter().all(is_known));
        self.claims.insert((actor, rivals));
    }

    pub(crate) fn refuse_change(&mut self, store: &Store, change: u8) {
        self.refused_changes.push(change);
        self.check_schema(store.schema());
    }

    /// A schema has become the table's.
    pub(crate) fn check_schema(&mut self, schema: u64) {
        self.require(Promise::S10, schemas::is_sound(schema));
        let is_refused = self.refused_changes.iter().any(|change| schemas::holds(schema, *change));
        self.require(Promise::S5, !is_refused);
    }

    /// Checks that every retained snapshot and every tag is whole.
    pub(crate) fn check_files(&mut self, store: &Store) {
        // Another tool may go back to any snapshot of a catalog, whatever the floor.
        let lowest = if store.catalog.is_some() { 0 } else { store.head_content().floor };
        let retained = store.log.range(lowest..);
        let real = retained.filter(|(id, _)| self.zombies & 1 << **id == 0).map(|(_, entry)| entry);
        let floor = store.head_content().floor;
        let pending = store.coordinator.pending().filter(|entry| entry.id() >= floor);
        // Another tool's clean-up raises no floor, and what it has yet to delete cannot be read.
        let cleaned_below = store.changes.as_ref().map_or(0, |changes| changes.cleaned_below);
        let real = real.filter(|entry| entry.id() >= cleaned_below);
        let is_whole = real.chain(pending).chain(&store.tags).all(|entry| {
            let files = Content::of(entry).files;
            files & !store.present == 0
                && store
                    .changes
                    .as_ref()
                    .is_none_or(|it| it.replay(entry, &store.log) == Some(files))
                && store.is_readable(entry)
                && store.nodes_of(entry.stamp()).1
        });
        let is_consumable = store.consumer.is_none_or(|next| store.log.contains_key(&next));
        self.require(Promise::S3, is_whole && is_consumable);
        if store.coordinator.is_used() {
            let top = store.top().map_or(0, LogEntry::id);
            let is_findable = top >= floor || store.head().is_none();
            self.require(Promise::S8, is_findable && is_stored(store, top));
        }
    }

    /// A reader that began when the head was `oldest` has taken `view`.
    pub(crate) fn check_view(&mut self, store: &Store, view: &View, oldest: SnapshotId) {
        self.note(Event::BacklogRead, !view.pending().is_empty());
        self.require(Promise::S8, view.id() >= oldest && is_stored(store, view.backfilled()));
    }
}
