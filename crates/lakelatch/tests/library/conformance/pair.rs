//! A real table and the model's, kept in step.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch::internal::{Edits, MergeTransaction, Reads, answer, store_of};
use lakelatch::{CommitOptions, Definition, Overwrite, Table, TableFormat};
use lakelatch_core::ReadError;
use lakelatch_model::table::{Change, ModelTable};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{GcRoot, LogEntry, Request, Response, SnapshotId, Uuid};

use super::other_tool::{self, OtherTool};
use crate::change::{Action, COLUMNS, compute, new_rows};
use crate::support::{Site, stored_as};

/// One step of a script.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Make(Change),
    /// Makes a snapshot readable by itself, as expiry does first.
    Checkpoint(SnapshotId),
    /// Deletes a snapshot, as expiry does next.
    Delete(SnapshotId),
    /// Deletes what is left of the log below a snapshot, as expiry does last.
    Trim(SnapshotId),
    /// Takes the newest snapshot out again, as if its put were still on its way.
    Stall,
    /// That put arrives.
    Arrive,
}

/// Questions about a table with their answers, in words that are the same for every format.
type Answers = BTreeMap<String, String>;

/// What can be asked of either table.
trait Side {
    async fn ask(&mut self, request: Request) -> Response;
    /// The data files of a snapshot by their numbers, unless it can no longer be read.
    async fn files(&mut self, entry: &LogEntry) -> Option<Vec<usize>>;
    /// How many data files were written before this one, if it is a data file.
    fn number(&self, path: &Path) -> Option<usize>;
}

impl Side for ModelTable {
    async fn ask(&mut self, request: Request) -> Response {
        self.answer(&request)
    }

    async fn files(&mut self, entry: &LogEntry) -> Option<Vec<usize>> {
        self.files_of(entry)
    }

    fn number(&self, path: &Path) -> Option<usize> {
        self.number_of(path)
    }
}

struct Real<'a> {
    table: &'a Table,
    data_files: &'a [String],
}

impl Side for Real<'_> {
    async fn ask(&mut self, request: Request) -> Response {
        answer(self.table, request).await
    }

    async fn files(&mut self, entry: &LogEntry) -> Option<Vec<usize>> {
        match store_of(self.table).snapshots.files_of(entry).await {
            Ok(files) => Some(files.iter().map(|file| self.number(&file.path).unwrap()).collect()),
            Err(ReadError::Missing(_)) => None,
            Err(ReadError::Failed(error)) => panic!("{error}"),
        }
    }

    fn number(&self, path: &Path) -> Option<usize> {
        self.data_files.iter().position(|known| known == path.as_str())
    }
}

pub(super) struct OpenMerge {
    transaction: MergeTransaction,
    edits: Vec<Edits>,
    reads: Reads,
}

impl OpenMerge {
    /// Commits it, and returns whether it must be computed again.
    pub(super) async fn conflicts(mut self) -> bool {
        self.transaction.commit(self.edits, self.reads).await.unwrap();
        self.transaction.next().await.unwrap().is_some()
    }
}

pub(super) struct Pair {
    site: Site,
    pub(super) model: ModelTable,
    other_tool: &'static dyn OtherTool,
    /// The real table's data files, in the order in which they were written.
    data_files: Vec<String>,
    /// The uuids of all snapshots that the real table and the model's have had, in order.
    uuids: [Vec<Uuid>; 2],
    stalled: Option<[LogEntry; 2]>,
    steps: Vec<Step>,
}

impl Pair {
    pub(super) async fn new(format: TableFormat) -> Self {
        let (site, other_tool) = (Site::of(format), other_tool::of(format));
        site.builder()
            .0
            .create(&stored_as(Definition::parse(COLUMNS).unwrap(), format))
            .await
            .unwrap();
        let model = ModelTable::new(other_tool.log_kind());
        let (data_files, uuids, stalled, steps) = Default::default();
        Self { site, model, other_tool, data_files, uuids, stalled, steps }
    }

    /// A handle with nothing cached.
    async fn open(&self) -> Table {
        self.site.builder().0.open().await.unwrap()
    }

    /// Computes a merge on the real table, which updates the row with `key` or else inserts it.
    pub(super) async fn begin_merge(&self, key: i64) -> OpenMerge {
        let mut transaction =
            MergeTransaction::begin(&self.open().await, None, None).await.unwrap();
        let attempt = transaction.next().await.unwrap().unwrap();
        let (edits, reads) = compute(&attempt, &[(key, Action::Count)]).await.unwrap();
        OpenMerge { transaction, edits, reads }
    }

    /// Takes each step on both tables, and compares all their answers after it.
    pub(super) async fn run(&mut self, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            self.steps.push(step);
            self.take(step).await;
            let paths = self.site.paths(".parquet").into_iter();
            let new =
                paths.filter(|path| !path.starts_with('_') && !self.data_files.contains(path));
            self.data_files.extend(Vec::from_iter(new));
            self.compare().await;
        }
    }

    /// Takes a step on both tables.
    pub(super) async fn take(&mut self, step: Step) {
        let table = self.open().await;
        let head = store_of(&table).log.ids().await.unwrap().pop().unwrap_or(0);
        let requests = match step {
            Step::Make(change) => {
                if self.make(&table, change, head + 1).await {
                    self.model.apply(change);
                }
                return;
            }
            Step::Checkpoint(id) => [Request::Checkpoint(id), Request::Checkpoint(id)],
            Step::Delete(id) => [Request::DeleteEntry(id), Request::DeleteEntry(id)],
            Step::Trim(id) => [Request::TrimLog(id), Request::TrimLog(id)],
            Step::Stall => {
                let mut real = Real { table: &table, data_files: &[] };
                let entries = [read(&mut real, head).await, read(&mut self.model, head).await];
                self.stalled = Some(entries.map(Option::unwrap));
                [Request::DeleteEntry(head), Request::DeleteEntry(head)]
            }
            Step::Arrive => self.stalled.take().unwrap().map(Request::Put),
        };
        let [real, model] = requests;
        assert_eq!(answer(&table, real).await, self.model.answer(&model), "{:?}", self.steps);
    }

    /// Changes the real table, and returns whether its format has such a change.
    async fn make(&self, table: &Table, change: Change, next: SnapshotId) -> bool {
        let unkeyed = [new_rows(&[-100, 100])];
        match change {
            Change::Append => drop(table.append(unkeyed).await.unwrap()),
            Change::Insert(key) => drop(table.append([new_rows(&[key as i64])]).await.unwrap()),
            Change::Overwrite => {
                let job = table.begin_anonymous().await.unwrap();
                let task = job.prepare("all", unkeyed).await.unwrap();
                let options = CommitOptions::new().overwrite(Overwrite::Table);
                job.commit_with(&[task], &options).await.unwrap();
            }
            Change::Compact => drop(table.compact().await.unwrap()),
            Change::ForeignAppend => self.other_tool.append(&self.site, next),
            Change::ForeignRestore(target) => self.other_tool.restore(&self.site, next, target),
            Change::ForeignExpire(floor) => self.other_tool.expire(&self.site, floor),
            Change::Tag(id) => return self.other_tool.tag(&self.site, id),
            Change::Consume(id) => return self.other_tool.consume(&self.site, id),
        }
        true
    }

    async fn compare(&mut self) {
        let table = self.open().await;
        let [real_uuids, model_uuids] = &mut self.uuids;
        let expected = interview(&mut self.model, model_uuids).await;
        // The second round finds what the first has cached.
        for _ in 0..2 {
            let mut real = Real { table: &table, data_files: &self.data_files };
            let found = interview(&mut real, real_uuids).await;
            let questions = BTreeSet::from_iter(found.keys().chain(expected.keys()));
            let differing = questions.into_iter().filter(|it| found.get(*it) != expected.get(*it));
            let lines = differing.map(|it| {
                format!("{it}: {:?}, but the model says {:?}\n", found.get(it), expected.get(it))
            });
            let report = String::from_iter(lines);
            assert!(report.is_empty(), "after {:?}\n{report}", self.steps);
        }
    }
}

async fn read(side: &mut impl Side, id: SnapshotId) -> Option<LogEntry> {
    match side.ask(Request::Read(id)).await {
        Response::Entry(entry) => entry,
        other => panic!("reading {id} gave {other:?}"),
    }
}

/// Asks about the log, and about what its entries hold and reference.
async fn interview(side: &mut impl Side, uuids: &mut Vec<Uuid>) -> Answers {
    let mut answers = Answers::new();
    let Response::Id(Some(head)) = side.ask(Request::ListHighest).await else { return answers };
    let mut log = BTreeMap::new();
    for id in 1..=head {
        let Some(entry) = read(side, id).await else { continue };
        uuids.extend((!uuids.contains(&entry.uuid())).then_some(entry.uuid()));
        let stamp = entry.stamp().map(|stamp| (stamp.operation, serial(uuids, stamp.uuid)));
        answers.insert(format!("stamp of {id}"), format!("{stamp:?}"));
        let files = side.files(&entry).await.map(BTreeSet::from_iter);
        answers.insert(format!("files of {id}"), format!("{files:?}"));
        log.insert(id, entry);
    }
    for (question, request) in questions(&log, head) {
        let answer = match side.ask(request).await {
            Response::Stamp(stamp) => format!("{:?}", stamp.map(|it| serial(uuids, it.uuid))),
            Response::Files(files) => {
                let numbers = files.iter().filter_map(|file| side.number(&file.path));
                format!("{:?}", BTreeSet::from_iter(numbers))
            }
            other => format!("{other:?}"),
        };
        answers.insert(question, answer);
    }
    answers
}

/// How many snapshots were made before the one with this uuid.
fn serial(uuids: &[Uuid], uuid: Uuid) -> Option<usize> {
    uuids.iter().position(|known| *known == uuid)
}

fn questions(log: &BTreeMap<SnapshotId, LogEntry>, head: SnapshotId) -> Vec<(String, Request)> {
    let mut plain = vec![
        Request::ListBelow(head + 1),
        Request::ReadRetentionLimits,
        Request::Inventory(None),
        Request::References(GcRoot::Outside(Vec::new())),
    ];
    for ids in (1..=head).flat_map(|low| (low..=head).map(move |high| low..=high)) {
        plain
            .extend([GcRoot::Retained(ids.clone()), GcRoot::Expired(ids)].map(Request::References));
    }
    let mut questions = Vec::from_iter(plain.into_iter().map(|it| (format!("{it:?}"), it)));
    let foreign = |id| log.get(&id).filter(|entry| entry.stamp().is_none());
    for (id, entry) in log {
        let root = GcRoot::Entry(entry.clone());
        questions.push((format!("references of {id}"), Request::References(root)));
        if let (Some(child), Some(parent)) = (foreign(*id), log.get(&(id - 1))) {
            let request = Request::Continues { child: child.clone(), parent: parent.clone() };
            questions.push((format!("{id} continues"), request));
        }
        for lowest in (1..=*id).rev().map_while(foreign) {
            let request = Request::Carried { top: entry.clone(), lowest: lowest.clone() };
            questions.push((format!("stamp carried from {} to {id}", lowest.id()), request));
        }
    }
    questions
}
