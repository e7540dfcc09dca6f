//! Tables that a release wrote, which every later one must read, replay and go on with.
//!
//! The files under `tests/frozen` are never rewritten. If a test here fails, the code has broken
//! its users' tables. A new format version gets a folder of its own, from [`write::all`].

mod altered;
mod buckets;
mod database;
mod iceberg;
mod newer;
mod samples;
mod streams;
mod write;

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lakelatch::arrow::array::{AsArray, RecordBatch, UInt32Array};
use lakelatch::arrow::compute::{concat_batches, sort_to_indices, take, take_record_batch};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::{
    Depth, ErrorKind, JobState, Prepared, Retention, SnapshotKind, Split, Table, TableBuilder,
    Ticket, WriterOptions,
};
use lakelatch_delta::codec::layout;
use lakelatch_testkit::SimStore;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use self::samples::*;
use crate::support::{kind, landed, snapshot_path};

fn version_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/1")
}

/// It changed nothing but where a Delta table keeps its stamp.
fn version_2() -> PathBuf {
    version_1().with_file_name("2")
}

/// The content of every file below a folder, and its path from there.
fn files(folder: &Path) -> Vec<(Bytes, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if path.is_dir() {
            found.extend(
                files(&path).into_iter().map(|(it, below)| (it, format!("{name}/{below}"))),
            );
        } else {
            found.push((fs::read(path).unwrap().into(), name));
        }
    }
    found
}

fn put_files(files: impl IntoIterator<Item = (Bytes, String)>, folder: &Path) {
    for (bytes, path) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

fn in_memory(folder: &Path) -> SimStore {
    let store = SimStore::new(0);
    files(folder).into_iter().for_each(|(bytes, path)| store.write(&path, bytes));
    store
}

async fn on_disk(folder: &Path) -> (TempDir, Table) {
    let copy = tempfile::tempdir().unwrap();
    put_files(files(folder), copy.path());
    let table = Table::builder(copy.path()).fsync(false).open().await.unwrap();
    (copy, table)
}

fn kept<T: DeserializeOwned>(folder: &Path, name: &str, job: &str) -> T {
    serde_json::from_slice(&fs::read(folder.join(format!("{name}-{job}.json"))).unwrap()).unwrap()
}

async fn head(table: &Table) -> u64 {
    table.history().await.unwrap()[0].id
}

/// The table is sound, and holds exactly the rows with these ids.
async fn assert_holds(table: &Table, ids: &[i64]) {
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
    let found = concat_batches(&table.schema(), &table.scan().collect().await.unwrap()).unwrap();
    let order = sort_to_indices(&found["id"], None, None).unwrap();
    let found = take_record_batch(&found, &order).unwrap();
    let mut ids = ids.to_vec();
    ids.sort_unstable();
    assert_eq!(found["id"].as_primitive::<Int64Type>().values(), &ids[..]);
    assert_eq!([found], rows(table, &ids));
}

/// The ids in one of [`TABLES`].
fn ids_in(name: &str) -> Vec<i64> {
    let spilled = SPILLED.filter(|id| name != "keyed" || *id != DELETED);
    spilled.chain(TYPED).chain(OVERWRITES.map(|(_, id)| id)).chain([DONE]).collect()
}

async fn reads(folder: &Path, name: &str) {
    use SnapshotKind::{Abort, Append, Compact, Expire, Overwrite, Rollback};
    let (_copy, table) = on_disk(&folder.join(name)).await;
    assert_holds(&table, &ids_in(name)).await;
    let history = table.history().await.unwrap();
    let kinds = Vec::from_iter(history.iter().rev().map(|snapshot| snapshot.kind));
    assert_eq!(kinds, [Compact, Expire, Overwrite, Rollback, Abort, Abort, Append]);
    assert_eq!(history[0].metadata["source"], "sample");
    let jobs = table.jobs().await.unwrap();
    let state = |name: &str| jobs.iter().find(|job| job.name == name).map(|job| job.state);
    assert_eq!(
        ["spilled", "undone", "aborted", "reset"].map(state),
        [Some(JobState::Committed), Some(JobState::Begun), Some(JobState::Aborted), None]
    );
}

async fn replays(folder: &Path, name: &str) {
    let (_copy, table) = on_disk(&folder.join(name)).await;
    let (before, begin) = (head(&table).await, async |name| table.begin(name).await.unwrap());

    let spilled = begin("spilled").await;
    let receipts = spilled.commit_all(&spilled_tasks(&spilled).await).await.unwrap().receipts;
    assert_eq!(
        receipts.iter().flatten().filter(|receipt| receipt.replayed).count(),
        SPILLED.count()
    );
    for id in [SPILLED.start, SPILLED.end - 1] {
        let changed = spilled.write(&id.to_string(), rows(&table, &[NEW])).await;
        assert_eq!(kind(changed), ErrorKind::ContentChanged);
    }
    for (scope, id) in OVERWRITES {
        let job = begin(scope).await;
        assert!(landed(Ok(overwrite(&job, scope, id).await.unwrap().receipts.remove(0))).1);
        let other = if scope == "table" { "written" } else { "table" };
        assert_eq!(kind(overwrite(&job, other, id).await), ErrorKind::ContentChanged);
    }
    if name == "keyed" {
        let job = begin("deletes").await;
        let task = prepare(&job, "key", DELETED, WriterOptions::new().delete()).await;
        assert!(landed(job.commit(&task).await).1);
        assert_eq!(
            kind(job.write("key", rows(&table, &[DELETED])).await),
            ErrorKind::ContentChanged
        );
    }

    // The digest has kept its value, and still depends on every column.
    let (types, [typed]) = (begin("types").await, rows(&table, &TYPED));
    assert!(landed(types.write("é/0", [typed.clone()]).await).1);
    for (at, field) in typed.schema().fields().iter().enumerate() {
        let mut columns = typed.columns().to_vec();
        columns[at] = take(&columns[at], &UInt32Array::from(vec![1, 0, 2]), None).unwrap();
        let swapped = RecordBatch::try_new(typed.schema(), columns).unwrap();
        let writer = types.writer_with("é/0", &WriterOptions::new().replay_only()).unwrap();
        let refusal = types.commit(&writer.write_all([swapped]).await.unwrap()).await;
        assert_eq!(kind(refusal), ErrorKind::ContentChanged, "{}", field.name());
    }

    let (ticket, task): (Ticket, Prepared) = kept(folder, name, "aborted");
    assert_eq!(kind(table.join(&ticket).unwrap().commit(&task).await), ErrorKind::Aborted);
    assert_eq!(head(&table).await, before);
    assert_holds(&table, &ids_in(name)).await;
}

/// Completes the job "open" with what its first run left, and returns the ids that this adds.
async fn finish_open_job(table: &Table, folder: &Path, name: &str) -> Vec<i64> {
    let (ticket, prepared, split, first): (Ticket, Prepared, Split, Prepared) =
        kept(folder, name, "open");
    let joined = table.join(&ticket).unwrap();
    let second = joined.part_writer(&split, 1).unwrap().write_all(rows(table, &PARTS[1..])).await;
    let tasks = [prepared, split.combine(&[first, second.unwrap()]).unwrap()];
    assert!(joined.commit_all(&tasks).await.unwrap().snapshot_id.is_some());

    let job = table.begin("open").await.unwrap();
    for (key, ids) in [("done", &[DONE][..]), ("prepared", &[PREPARED]), ("split", &PARTS)] {
        assert!(landed(job.write(key, rows(table, ids)).await).1, "{key}");
    }
    assert!(!landed(job.write("new", rows(table, &[NEW])).await).1);
    job.finish().await.unwrap();
    [&[PREPARED, NEW][..], &PARTS].concat()
}

async fn goes_on(folder: &Path, name: &str) {
    let (copy, table) = on_disk(&folder.join(name)).await;
    let mut ids = [ids_in(name), finish_open_job(&table, folder, name).await].concat();
    for (job, key, id) in [("undone", "rows", UNDONE), ("aborted", "task", ABORTED)] {
        let job = table.begin(job).await.unwrap();
        assert!(!landed(job.write(key, rows(&table, &[id])).await).1);
        ids.push(id);
    }
    assert_holds(&table, &ids).await;

    table.compact().await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();
    assert_holds(&table, &ids).await;
    // What the expiry that died had listed is gone, as is the rollback's guard.
    let paths = Vec::from_iter(files(copy.path()).into_iter().map(|(_, path)| path));
    let count = |part| paths.iter().filter(|path| path.contains(part)).count();
    let live = table.scan().rows().await.unwrap().file_count();
    assert_eq!(
        [count("data-llt-0-"), count("garbage/"), count("tag/")],
        [live, 0, 0],
        "{paths:#?}"
    );
}

async fn keeps_its_branch(folder: &Path, name: &str) {
    let (copy, _) = on_disk(&folder.join(name)).await;
    let branch = Table::builder(copy.path()).fsync(false).branch(BRANCH).open().await.unwrap();
    let job = branch.begin("open").await.unwrap();
    assert_eq!(landed(job.write("done", rows(&branch, &[NEW])).await), (1, true));
    // The replay's own file goes, and the committed one stays.
    assert_eq!(job.finish().await.unwrap().files.len(), 1);
    assert_holds(&branch, &[NEW]).await;
}

async fn goes_on_with_its_coordinator(folder: &Path, name: &str) {
    let copy = tempfile::tempdir().unwrap();
    fs::write(copy.path().join(DATABASE), fs::read(folder.join(DATABASE)).unwrap()).unwrap();
    let open = async |store: &SimStore| {
        TableBuilder::on(store.connect()).coordinator(database::at(copy.path())).open().await
    };
    let store = in_memory(&folder.join(name));
    let table = open(&store).await.unwrap();
    let status = table.coordinator_status().await.unwrap();
    assert_eq!((status.latest, status.backfilled, status.backfill_batch), (5, 4, Some(100)));
    let mut ids = Vec::from_iter(SPILLED);
    let first = table.begin("first").await.unwrap();
    assert_eq!(landed(first.write("rows", rows(&table, &ids)).await), (2, true));
    ids.push(DONE);
    assert_holds(&table, &ids).await;

    ids.extend(finish_open_job(&table, folder, name).await);
    table.release().await.unwrap();
    assert_holds(&TableBuilder::on(store.connect()).open().await.unwrap(), &ids).await;

    // Had the forced release died before its snapshot, its file would keep the first session out.
    let store = in_memory(&folder.join(name));
    for id in [3, 4] {
        assert!(store.remove(&snapshot_path(id)) || store.remove(&layout::commit(id)));
    }
    let refusal = async { open(&store).await?.begin("late").await }.await.unwrap_err();
    assert!(refusal.to_string().contains("a forced release has given up"), "{refusal}");
}

/// Makes a test of version 1 for each check and table, and `verify`, which runs them on any folder.
macro_rules! checks {
    ($($check:ident: [$($test:ident = $name:literal),+]),+ $(,)?) => {
        $(mod $check {$(
            #[tokio::test]
            async fn $test() {
                super::$check(&super::version_1(), $name).await;
            }
        )+})+

        async fn verify(folder: &Path) {
            $($($check(folder, $name).await;)+)+
        }
    };
}

checks!(
    reads: [paimon = "paimon", delta = "delta", keyed = "keyed"],
    replays: [paimon = "paimon", delta = "delta", keyed = "keyed"],
    goes_on: [paimon = "paimon", delta = "delta", keyed = "keyed"],
    keeps_its_branch: [paimon = "paimon"],
    goes_on_with_its_coordinator: [paimon = "coordinated-paimon", delta = "coordinated-delta"],
);

/// With `LAKELATCH_FREEZE` set to a new folder, the tables are left there.
#[tokio::test]
async fn what_this_version_writes_would_pass_as_frozen() {
    let scratch = tempfile::tempdir().unwrap();
    let folder =
        std::env::var_os("LAKELATCH_FREEZE").map_or(scratch.path().join("new"), Into::into);
    write::all(&folder).await;
    verify(&folder).await;
}

#[tokio::test]
async fn version_2_reads_replays_and_goes_on() {
    let folder = version_2();
    assert!(files(&folder).iter().any(|(_, path)| path.ends_with("-stamp")));
    reads(&folder, "delta").await;
    replays(&folder, "delta").await;
    goes_on(&folder, "delta").await;
}

#[tokio::test]
async fn a_delta_table_of_version_1_keeps_its_stamp_where_that_version_finds_it() {
    let (copy, table) = on_disk(&version_1().join("delta")).await;
    let id = landed(table.append(rows(&table, &[NEW])).await).0;
    let commit = fs::read_to_string(copy.path().join(layout::commit(id))).unwrap();
    assert!(commit.contains("domainMetadata") && commit.contains(r#""version":1}"#), "{commit}");
    assert!(!commit.contains(r#""txn":"#), "{commit}");
}

#[test]
fn version_1_has_every_kind_of_file() {
    let files = files(&version_1());
    let in_paths = [
        "/ledger/",
        "/jobs/",
        "/garbage/",
        "/coordinated-",
        "/abandoned-",
        "/tag-",
        ".checkpoint.",
    ];
    for part in in_paths {
        assert!(files.iter().any(|(_, path)| path.contains(part)), "{part}");
    }
    for part in
        ["receipts", "aborts", "overwrites", "height\\\":1", "coordinator", "lakelatch.sequence"]
    {
        assert!(files.iter().any(|(it, _)| String::from_utf8_lossy(it).contains(part)), "{part}");
    }
}
