//! Follows every change to the store, and judges it and every answer of the library.
//!
//! It reads the rows of each snapshot as it appears, and keeps its own account of which tasks are
//! committed. From a stamp it takes the operation, the floor and a rollback's target, and never a
//! receipt.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use lakelatch::{Certainty, Error, ErrorKind, Prepared, Receipt};
use lakelatch_paimon::codec::layout;
use lakelatch_protocol::Operation;
use lakelatch_protocol::stored::INBOX_FOLDER;
use lakelatch_testkit::Event;

use super::Report;
use super::iceberg::{self, Moves};
use super::plan::{Job, Mode, Task, rows_of};
use super::stored::{Content, Mirror};
use super::weather::RATIFIED;
use crate::support::partition_of;

/// The tasks of plain appends are numbered from here.
const FIRST_APPEND: Task = 100;

/// The hard cases, which a batch of seeds must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Case {
    PutInExpiredSlot,
    LatePut,
    LostReply,
    PowerDroppedSnapshot,
    Kill,
    Fenced,
    Aborted,
    Replay,
    Batch,
    Overwrite,
    Compaction,
    Rollback,
    Spill,
    Offer,
    Guest,
    Ratified,
    Release,
}

impl Case {
    pub(super) const ALL: [Self; 15] = {
        use Case::*;
        [
            PutInExpiredSlot,
            LatePut,
            LostReply,
            PowerDroppedSnapshot,
            Kill,
            Fenced,
            Aborted,
            Replay,
            Batch,
            Overwrite,
            Compaction,
            Rollback,
            Spill,
            Offer,
            Guest,
        ]
    };
    pub(super) const COORDINATED: [Self; 3] = [Self::Ratified, Self::Release, Self::Guest];
}

/// A snapshot that has been the head.
#[derive(Default)]
struct Version {
    rows: Vec<i64>,
    /// The snapshot that added each task, even if an overwrite has removed its rows since.
    committed: BTreeMap<Task, u64>,
    paths: BTreeSet<String>,
    floor: u64,
    restored: Option<u64>,
    is_acknowledged: bool,
    /// Whether the next snapshot is for a coordinator to ratify.
    has_session: bool,
}

#[derive(Default)]
pub(super) struct Oracle {
    jobs: Vec<Job>,
    mirror: Mirror,
    moves: Moves,
    /// By id. The first is the empty table.
    versions: Vec<Version>,
    rollback_targets: BTreeSet<u64>,
    /// The run that wrote each data file, and the names of those that were ever committed.
    runs: BTreeMap<String, u64>,
    added_files: BTreeSet<String>,
    /// What the library has said will not be committed.
    barred_runs: BTreeSet<u64>,
    barred_files: BTreeSet<String>,
    barred_tasks: BTreeSet<Task>,
    run_count: u64,
    append_count: i64,
    cases: BTreeMap<Case, u64>,
    trace: DefaultHasher,
}

fn snapshot_id(path: &str) -> Option<u64> {
    match path.strip_prefix("snapshot/") {
        Some(name) => layout::snapshot_id(name),
        None => iceberg::id_of(path).or(super::delta::version_of(path).filter(|it| *it > 0)),
    }
}

fn file_names(task: &Prepared) -> Vec<String> {
    let task = serde_json::to_value(task).unwrap();
    let files = task["files"].as_array().into_iter().flatten();
    files.map(|entry| entry["file"]["name"].as_str().unwrap().to_owned()).collect()
}

/// The store's side.
impl Oracle {
    pub(super) fn new(jobs: Vec<Job>) -> Self {
        Self { jobs, versions: vec![Version::default()], ..Self::default() }
    }

    pub(super) fn head(&self) -> u64 {
        self.versions.len() as u64 - 1
    }

    fn latest(&self) -> &Version {
        self.versions.last().unwrap()
    }

    fn retained(&self) -> &[Version] {
        &self.versions[self.latest().floor as usize..]
    }

    pub(super) fn reach(&mut self, case: Case) {
        *self.cases.entry(case).or_default() += 1;
    }

    pub(super) fn report(&self) -> Report {
        Report { cases: self.cases.clone(), trace: self.trace.finish() }
    }

    pub(super) fn follow(&mut self, event: Event) {
        event.hash(&mut self.trace);
        match self.moves.translate(event, &self.mirror.files) {
            Event::Changed(path, bytes) => self.changed(&path, bytes),
            Event::LandedLate(path) if snapshot_id(&path).is_some() => self.reach(Case::LatePut),
            Event::ReplyLost(path) if snapshot_id(&path) == Some(self.head()) => {
                self.reach(Case::LostReply)
            }
            Event::PowerLost(changes) => self.power_lost(changes),
            Event::LandedLate(_) | Event::ReplyLost(_) => {}
        }
    }

    fn assert_unreferenced(&self, path: &str) {
        let is_referenced = self.retained().iter().any(|version| version.paths.contains(path));
        assert!(!is_referenced, "{path} was changed or lost while a retained snapshot needs it");
    }

    fn changed(&mut self, path: &str, bytes: Option<Bytes>) {
        self.assert_unreferenced(path);
        if path.starts_with(INBOX_FOLDER) && bytes.is_some() {
            self.reach(Case::Offer);
        }
        if let Some(id) = snapshot_id(path).filter(|id| self.is_ratified(*id)) {
            return self.backfilled(id, path, bytes);
        }
        let ratified = path.strip_prefix(RATIFIED).and_then(snapshot_id);
        let created = snapshot_id(path).filter(|_| bytes.is_some()).or(ratified);
        self.mirror.set(path, bytes);
        self.mirror.check_log(path, self.latest().floor..=self.head());
        match created {
            Some(id) if id <= self.head() && ratified.is_none() => {
                self.reach(Case::PutInExpiredSlot)
            }
            Some(id) => {
                assert_eq!(id, self.head() + 1, "a snapshot left a gap");
                assert_eq!(
                    ratified.is_some(),
                    self.latest().has_session,
                    "{path} bypassed its owner"
                );
                let content = self.mirror.read(path);
                let version = self.judge(id, content);
                self.versions.push(version);
            }
            None => {}
        }
    }

    fn is_ratified(&self, id: u64) -> bool {
        id > 0
            && self.versions[..self.head() as usize]
                .get(id as usize - 1)
                .is_some_and(|below| below.has_session)
    }

    /// The slot of a ratified snapshot has changed.
    fn backfilled(&mut self, id: u64, path: &str, bytes: Option<Bytes>) {
        if id >= self.latest().floor {
            assert_eq!(
                bytes.as_ref(),
                self.mirror.files.get(&format!("{RATIFIED}{path}")),
                "{path}"
            );
            self.reach(Case::Ratified);
        } else if bytes.is_some() {
            self.reach(Case::PutInExpiredSlot);
        }
        self.mirror.set(path, bytes);
        self.mirror.check_log(path, self.latest().floor..=self.head());
    }

    fn power_lost(&mut self, changes: Vec<(String, Option<Bytes>)>) {
        changes.iter().for_each(|(path, bytes)| self.mirror.set(path, bytes.clone()));
        while !self.is_ratified(self.head())
            && changes.iter().any(|(path, _)| snapshot_id(path) == Some(self.head()))
        {
            let (id, lost) = (self.head(), self.versions.pop().unwrap());
            assert!(!lost.is_acknowledged, "power loss took the acknowledged snapshot {id}");
            self.reach(Case::PowerDroppedSnapshot);
        }
        for (path, _) in &changes {
            self.assert_unreferenced(path);
            self.mirror.check_log(path, self.latest().floor..=self.head());
        }
        let needed = self.retained().iter().flat_map(|version| &version.paths);
        needed.for_each(|path| assert!(self.mirror.files.contains_key(path), "{path} is gone"));
    }

    /// Checks the step from the head to a new snapshot.
    fn judge(&mut self, id: u64, Content { stamp, paths, data }: Content) -> Version {
        let mut rows: Vec<_> = data.values().flatten().copied().collect();
        rows.sort_unstable();
        assert!(rows.is_sorted_by(|one, next| one < next), "snapshot {id} repeats rows: {rows:?}");
        if paths
            .iter()
            .any(|path| path.starts_with("_lakelatch/ledger") && !path.ends_with("stamp"))
        {
            self.reach(Case::Spill);
        }
        let (mut source, mut restored, mut added) = (self.head(), None, BTreeSet::new());
        match stamp.operation {
            Operation::Rollback => {
                (source, restored) = (stamp.state.restored, Some(stamp.state.restored));
                assert!(self.rollback_targets.contains(&source));
                // A rollback ends every run that has begun.
                self.barred_runs.extend(1..=self.run_count);
                self.reach(Case::Rollback);
            }
            Operation::Append | Operation::Overwrite => added = self.added_tasks(id, &data),
            Operation::Compact => self.reach(Case::Compaction),
            Operation::Abort | Operation::Expire | Operation::Register | Operation::Name => {}
            Operation::Release => self.reach(Case::Release),
            Operation::Adopt => panic!("snapshot {id} adopts a head that no other tool has moved"),
            Operation::Merge | Operation::Seek => unreachable!("no plan merges or seeks"),
        }
        let emptied = self.emptied_by(id, &added);
        let source = &self.versions[source as usize];
        let kept = source.rows.iter().copied().filter(|row| !emptied.contains(&partition_of(*row)));
        let mut expected: Vec<_> = kept.chain(added.iter().flat_map(|it| rows_of(*it))).collect();
        expected.sort_unstable();
        assert_eq!(rows, expected, "snapshot {id} ({:?}) has the wrong rows", stamp.operation);
        let mut committed = source.committed.clone();
        for task in added {
            assert_eq!(committed.insert(task, id), None, "snapshot {id} commits task {task} again");
        }
        let floor = stamp.state.floor;
        assert!(floor >= self.latest().floor);
        let has_session = stamp.state.session.is_some();
        Version { rows, committed, paths, floor, restored, is_acknowledged: false, has_session }
    }

    fn added_tasks(&mut self, id: u64, data: &BTreeMap<String, Vec<i64>>) -> BTreeSet<Task> {
        let before: BTreeSet<_> =
            self.latest().paths.iter().filter_map(|path| path.rsplit('/').next()).collect();
        let files: Vec<_> =
            data.iter().filter(|(name, _)| !before.contains(name.as_str())).collect();
        let mut tasks = BTreeSet::new();
        for (name, rows) in files {
            let is_barred = self.runs.get(name).is_some_and(|run| self.barred_runs.contains(run))
                || self.barred_files.contains(name)
                || self.barred_tasks.contains(&(rows[0] / 10));
            assert!(!is_barred, "snapshot {id} adds {name}, which was fenced or ruled out");
            self.added_files.insert(name.clone());
            tasks.extend(rows.iter().map(|row| row / 10));
        }
        tasks
    }

    /// The partitions that a snapshot of these tasks empties. Its groups must be whole.
    fn emptied_by(&mut self, id: u64, added: &BTreeSet<Task>) -> BTreeSet<i32> {
        let (mut emptied, mut is_batch) = (BTreeSet::new(), false);
        for job in &self.jobs {
            let count = job.tasks.iter().filter(|task| added.contains(task)).count();
            is_batch |= job.mode == Mode::Incremental && count > 1;
            if count > 0 && job.mode != Mode::Incremental {
                assert_eq!(count, job.tasks.len(), "snapshot {id} holds a part of {}", job.name);
                if let Mode::Overwrite(_, partitions) = &job.mode {
                    emptied.extend(partitions);
                }
            }
        }
        if is_batch {
            self.reach(Case::Batch);
        }
        if !emptied.is_empty() {
            self.reach(Case::Overwrite);
        }
        emptied
    }
}

/// The callers' side.
impl Oracle {
    pub(super) fn new_run(&mut self) -> u64 {
        self.run_count += 1;
        self.run_count
    }

    pub(super) fn new_append(&mut self) -> Task {
        self.append_count += 1;
        FIRST_APPEND + self.append_count
    }

    pub(super) fn prepared(&mut self, run: u64, task: &Prepared) {
        self.runs.extend(file_names(task).into_iter().map(|name| (name, run)));
    }

    /// A call that began when `since` was the head has returned a receipt.
    pub(super) fn acknowledged(&mut self, task: Task, receipt: &Receipt, since: u64) {
        let holds = |version: &Version| version.committed.get(&task) == Some(&receipt.snapshot_id);
        let found = self.versions[since as usize..].iter().any(holds);
        assert!(found, "no head since {since} bears out {receipt:?} for task {task}");
        assert_eq!(receipt.rows, rows_of(task).len() as u64);
        assert!(receipt.replayed || receipt.snapshot_id > since, "{receipt:?} is a replay");
        self.versions[receipt.snapshot_id as usize].is_acknowledged = true;
        if receipt.replayed {
            self.reach(Case::Replay);
        }
    }

    pub(super) fn failed(&mut self, run: u64, tasks: &[Prepared], error: &Error) {
        match error.certainty() {
            Certainty::NeverCommitted => {
                self.barred_runs.insert(run);
                let is_fenced = error.kind() == ErrorKind::Fenced;
                self.reach(if is_fenced { Case::Fenced } else { Case::Aborted });
            }
            Certainty::NotByThisCall => {
                for name in tasks.iter().flat_map(file_names) {
                    assert!(!self.added_files.contains(&name), "it committed, and said {error:?}");
                    self.barred_files.insert(name);
                }
            }
            other => assert_eq!(other, Certainty::Unknown),
        }
    }

    pub(super) fn append_failed(&mut self, task: Task, error: &Error) {
        if error.certainty() != Certainty::Unknown {
            // A later rollback may restore one that landed and was rolled back.
            let was_fenced = error.kind() == ErrorKind::Fenced;
            let is_there = self.latest().committed.contains_key(&task);
            assert!(was_fenced || !is_there, "an append committed, and said {error:?}");
            self.barred_tasks.insert(task);
        }
    }

    pub(super) fn allow_rollback(&mut self, target: u64) {
        self.rollback_targets.insert(target);
    }

    pub(super) fn rolled_back(&mut self, id: u64, target: u64) {
        let version = &mut self.versions[id as usize];
        assert_eq!(version.restored, Some(target));
        version.is_acknowledged = true;
    }

    pub(super) fn scanned(&self, id: u64, rows: &[i64]) {
        assert_eq!(rows, self.versions[id as usize].rows, "a scan of snapshot {id} is wrong");
    }

    pub(super) fn check_complete(&self) {
        for task in self.jobs.iter().flat_map(|job| &job.tasks) {
            assert!(self.latest().committed.contains_key(task), "task {task} is not committed");
        }
    }

    /// The table has these rows, and the store has nothing that no snapshot references.
    pub(super) fn check_tidy(&self, rows: &[i64]) {
        self.scanned(self.head(), rows);
        let is_permanent = |path: &str| {
            ["snapshot/LATEST", "snapshot/EARLIEST", "_lakelatch/jobs", "_lakelatch/turn"]
                .iter()
                .chain(&["_lakelatch/board", "_lakelatch/held", "_lakelatch/coordinated", RATIFIED])
                .any(|start| path.starts_with(start))
                || iceberg::is_permanent(path)
                || super::delta::is_needed_from(path, self.latest().floor)
        };
        let is_referenced = |path: &str| {
            let id = snapshot_id(path).filter(|id| self.is_ratified(*id));
            id.is_some_and(|id| id >= self.latest().floor)
                || self.retained().iter().any(|it| it.paths.contains(path))
        };
        let paths = self.mirror.files.keys();
        let left: Vec<_> =
            paths.filter(|path| !is_permanent(path) && !is_referenced(path)).collect();
        assert!(left.is_empty(), "files are left over: {left:#?}");
    }
}
