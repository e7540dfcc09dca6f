//! Scripts after each step of which a table in a catalog must answer as the model's does.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch::internal::{answer, store_of};
use lakelatch::{CommitOptions, Overwrite, TableFormat};
use lakelatch_iceberg::codec::metadata::{MAIN, Metadata, RefKind, Snapshot, SnapshotRef};
use lakelatch_model::table::CatalogChange::{self, *};
use lakelatch_model::table::{Change, LogKind, ModelTable};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Ancestry, GcRoot, Request, Response};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::Step::*;
use crate::catalog::{FOLDER, LOCATION};
use crate::support::{Site, append_each, rows};

#[derive(Clone, Copy, Debug)]
enum Step {
    Append,
    Replace,
    /// We remove these snapshots, as an expiry does.
    Expire(u64, u64),
    Other(CatalogChange),
}

struct Pair {
    site: Site,
    model: ModelTable,
    /// The real table's data files, in the order in which they were written.
    data_files: Vec<String>,
    steps: Vec<Step>,
}

impl Pair {
    async fn new() -> Self {
        let (site, model) = (Site::of(TableFormat::Iceberg), ModelTable::new(LogKind::Catalog));
        site.open().await;
        Self { site, model, data_files: Vec::new(), steps: Vec::new() }
    }

    fn address(&self) -> String {
        let pointer = self.site.paths(FOLDER).pop().unwrap();
        String::from_utf8(self.site.store.read(&pointer).unwrap().into()).unwrap()
    }

    fn metadata(&self) -> Metadata {
        Metadata::decode(&self.site.store.read(&self.address()[LOCATION.len() + 1..]).unwrap())
            .unwrap()
    }

    async fn take(&mut self, step: Step) {
        self.steps.push(step);
        let table = self.site.open().await;
        match step {
            Append => {
                append_each(&table, [1]).await;
                self.model.apply(Change::Append);
            }
            Replace => {
                let job = table.begin_anonymous().await.unwrap();
                let task = job.prepare("all", rows(&[1])).await.unwrap();
                let options = CommitOptions::new().overwrite(Overwrite::Table);
                job.commit_with(&[task], &options).await.unwrap();
                self.model.apply(Change::Overwrite);
            }
            Expire(from, to) => {
                let request = Request::Remove(Vec::from_iter(from..=to));
                assert_eq!(answer(&table, request.clone()).await, self.model.answer(&request));
                // The model's expiry keeps nothing on record.
                self.edit(forget);
            }
            Other(change) => {
                self.edit(|table| make(table, change));
                self.model.apply_in_catalog(change);
            }
        }
        let new =
            self.site.paths(".parquet").into_iter().filter(|it| !self.data_files.contains(it));
        self.data_files.extend(Vec::from_iter(new));
        self.compare().await;
    }

    /// Commits as another tool would.
    fn edit(&self, change: impl FnOnce(&mut Metadata)) {
        let (number, before) = (self.site.paths(FOLDER).len(), self.metadata());
        let mut table = before.apply(&[], &[], &self.address(), 0).unwrap().unwrap();
        if table.metadata_log.last().is_none_or(|it| it.metadata_file != self.address()) {
            let entry = serde_json::json!({"timestamp-ms": 0, "metadata-file": self.address()});
            table.metadata_log.push(serde_json::from_value(entry).unwrap());
        }
        change(&mut table);
        let path = format!("metadata/{number:05}-other.metadata.json");
        self.site.store.write(&path, table.encode().unwrap());
        self.site.store.write(&format!("{FOLDER}/{number:06}"), format!("{LOCATION}/{path}"));
    }

    async fn compare(&mut self) {
        let (table, counter) =
            (self.site.open().await, self.metadata().last_sequence_number as u64);
        let mut requests = vec![Request::Load(None), Request::References(GcRoot::Catalog(vec![]))];
        for id in 1..=counter {
            let roots = [GcRoot::Expired(id..=id), GcRoot::Catalog(Vec::from_iter(1..=id))];
            requests.extend(roots.map(Request::References));
            requests.push(Request::Load(Some(id)));
        }
        for request in requests {
            let why = format!("{request:?} after {:?}", self.steps);
            match (answer(&table, request.clone()).await, self.model.answer(&request)) {
                (Response::Files(real), Response::Files(model)) => {
                    let number =
                        |path: &Path| self.data_files.iter().position(|it| it == path.as_str());
                    let real = BTreeSet::from_iter(real.iter().filter_map(|it| number(&it.path)));
                    let model = model.iter().filter_map(|it| self.model.number_of(&it.path));
                    assert_eq!(real, model.collect(), "{why}");
                }
                (Response::Ancestry(real), Response::Ancestry(model)) => {
                    let ((top, real), (expected, model)) = (spelled(&real), spelled(&model));
                    assert_eq!(top, expected, "{why}");
                    // Earlier metadata is searched only for a way to our last snapshot.
                    let is_whole = model.last().is_some_and(|(.., is_last)| *is_last);
                    assert!(
                        real == model || (!is_whole && model.starts_with(&real)),
                        "{why}\n{real:?}\n{model:?}"
                    );
                }
                other => panic!("{why}: {other:?}"),
            }
        }
    }
}

/// The counter and the top's id; and each ancestor's id, whether it is a copy, whether it gives a stamp, and
/// whether that is our last.
#[expect(clippy::type_complexity, reason = "it is only compared")]
fn spelled(it: &Ancestry) -> ((u64, Option<u64>), Vec<(u64, bool, bool, bool)>) {
    let ancestors = it.ancestors.iter().map(|ancestor| {
        let is_last = it.last.as_ref().is_some_and(|last| last.uuid == ancestor.uuid);
        (ancestor.id, ancestor.is_copy, is_last || ancestor.stamp.is_some(), is_last)
    });
    ((it.counter, it.top.as_ref().map(|top| top.id())), ancestors.collect())
}

fn numbered(table: &Metadata, id: u64) -> Snapshot {
    Snapshot::clone(table.snapshots.iter().find(|it| it.sequence_number == id as i64).unwrap())
}

fn move_main(table: &mut Metadata, id: i64) {
    table.current_snapshot_id = Some(id);
    table.refs.insert(MAIN.into(), SnapshotRef::branch(id));
}

/// Adds a snapshot on the head that has the files and the summary of `like`.
fn add(table: &mut Metadata, like: Snapshot) -> i64 {
    table.last_sequence_number += 1;
    let (id, parent_snapshot_id) = (table.last_sequence_number, table.current_snapshot_id);
    let snapshot = Snapshot { snapshot_id: id, sequence_number: id, parent_snapshot_id, ..like };
    table.snapshots.push(snapshot.into());
    id
}

/// As pyiceberg does, it also takes the ids of expired parents out of their children.
fn forget(table: &mut Metadata) {
    let standing = BTreeSet::from_iter(table.snapshots.iter().map(|it| it.snapshot_id));
    for snapshot in &mut table.snapshots {
        Arc::make_mut(snapshot).parent_snapshot_id.take_if(|id| !standing.contains(id));
    }
    table.metadata_log.clear();
}

fn make(table: &mut Metadata, change: CatalogChange) {
    let mut head = table.main().unwrap().clone();
    head.summary.remove("source-snapshot-id");
    match change {
        Commit => {
            let id = add(table, head);
            move_main(table, id);
        }
        Branch => drop(add(table, head)),
        Move(id) => move_main(table, numbered(table, id).snapshot_id),
        Pick(id) => {
            let mut source = numbered(table, id);
            source.summary = [("source-snapshot-id".into(), source.snapshot_id.to_string())].into();
            let id = add(table, source);
            move_main(table, id);
        }
        Tag(id) => {
            let tag = SnapshotRef::branch(numbered(table, id).snapshot_id);
            table.refs.insert(format!("tag-{id}"), SnapshotRef { kind: RefKind::Tag, ..tag });
        }
        Remove(floor) | Purge(floor) => {
            let named = BTreeSet::from_iter(table.refs.values().map(|it| it.snapshot_id));
            table
                .snapshots
                .retain(|it| it.sequence_number >= floor as i64 || named.contains(&it.snapshot_id));
            if change == Purge(floor) {
                forget(table);
            }
        }
    }
}

async fn run(steps: &[Step]) {
    let mut pair = Pair::new().await;
    for step in steps {
        pair.take(*step).await;
    }
}

#[tokio::test(start_paused = true)]
async fn moves_and_picks() {
    run(&[Append, Append, Other(Move(1)), Append, Other(Move(2)), Other(Branch), Replace]).await;
    run(&[Append, Append, Other(Move(1)), Other(Pick(2)), Other(Commit), Other(Remove(3)), Append])
        .await;
}

#[tokio::test(start_paused = true)]
async fn no_removal_takes_what_a_reference_names() {
    run(&[Append, Other(Tag(1)), Replace, Replace, Replace, Other(Move(3)), Expire(1, 4), Append])
        .await;
}

#[tokio::test(start_paused = true)]
async fn random_scripts() {
    for seed in 0..24 {
        let (mut pair, mut random) = (Pair::new().await, StdRng::seed_from_u64(seed));
        pair.take(Append).await;
        for _ in 0..6 {
            let standing = pair.metadata().snapshots;
            let id = standing.choose(&mut random).unwrap().sequence_number as u64;
            let floor = random.random_range(2..9);
            let theirs = [Commit, Commit, Branch, Move(id), Tag(id), Remove(floor), Purge(floor)];
            let steps = Vec::from_iter(theirs.map(Other).into_iter().chain([Append, Replace]));
            pair.take(*steps.choose(&mut random).unwrap()).await;
        }
    }
}

/// A file that the answer leaves out may be deleted.
#[tokio::test(start_paused = true)]
async fn references_are_whole_or_an_error() {
    let site = Site::of(TableFormat::Iceberg);
    append_each(&site.open().await, [1, 2]).await;
    let manifests = site.files().into_iter().filter(|(path, _)| path.ends_with(".avro"));
    let manifests = Vec::from_iter(manifests);
    assert_eq!(manifests.len(), 4);
    for (path, bytes) in manifests {
        let table = site.open().await;
        site.store.remove(&path);
        let references = store_of(&table).garbage.references(&GcRoot::Catalog(Vec::new())).await;
        assert!(references.is_err(), "{path}");
        site.store.write(&path, bytes);
    }
}
