//! The program that wrote the frozen tables. They are made in memory, so no path is in them.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use lakelatch::internal::simulate;
use lakelatch::{CommitOptions, Retention, Table, TableBuilder, WriterOptions};
use lakelatch_protocol::Limits;
use lakelatch_testkit::{Recorded, SimStore, Verb};
use serde::Serialize;

use super::database;
use super::samples::*;

/// 2026-03-01.
const NOW_MS: i64 = 1_772_323_200_000;

/// Writes every sample into a folder that does not exist yet.
pub(super) async fn all(folder: &Path) {
    fs::create_dir(folder).unwrap();
    for name in TABLES {
        save(&on_its_store(name, folder).await, &folder.join(name));
    }
    for (seed, name) in (1..).zip(COORDINATED) {
        save(&coordinated(name, seed, folder).await, &folder.join(name));
    }
    // Between transactions it is empty.
    fs::remove_file(folder.join(format!("{DATABASE}-journal"))).unwrap();
}

/// A process under whose limits thirty receipts make a ledger of three levels.
fn process(storage: Recorded, seed: u64) -> TableBuilder {
    let limits = Limits { inline_max: 4, records_max: 8, ..Limits::default() };
    simulate(TableBuilder::on(Arc::new(storage)), seed, || NOW_MS, limits)
}

async fn on_its_store(name: &str, folder: &Path) -> SimStore {
    let store = SimStore::new(0);
    let storage = Recorded::new(store.connect());
    let table = process(storage.clone(), 0).create(&definition(name)).await.unwrap();
    let begin = async |name| table.begin(name).await.unwrap();

    let spilled = begin("spilled").await;
    for (scope, id) in OVERWRITES {
        overwrite(&begin(scope).await, scope, id).await.unwrap();
    }
    spilled.commit_all(&spilled_tasks(&spilled).await).await.unwrap();
    table.compact().await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();

    let types = begin("types").await;
    types.write("é/0", rows(&table, &TYPED)).await.unwrap();
    if name == "keyed" {
        let job = begin("deletes").await;
        job.commit(&prepare(&job, "key", DELETED, WriterOptions::new().delete()).await)
            .await
            .unwrap();
    }
    table.compact().await.unwrap();
    // This expiry dies with its garbage list saved, and the files still there.
    let held = storage.hold_next(Verb::DeleteAll, "data-");
    tokio::select! {
        () = held.arrived() => {}
        ended = table.expire(Retention::last(1)) => panic!("{ended:?}"),
    }

    let before = table.history().await.unwrap()[0].id;
    overwrite(&begin("undone").await, "table", UNDONE).await.unwrap();
    table.rollback(before).await.unwrap();

    let aborted = begin("aborted").await;
    let task = aborted.prepare("task", rows(&table, &[ABORTED])).await.unwrap();
    keep(&(aborted.ticket(), task), &folder.join(format!("{name}-aborted.json")));
    aborted.abort().await.unwrap();
    begin("reset").await;
    table.reset("reset").await.unwrap();

    leave_open(&table, &folder.join(format!("{name}-open.json"))).await;
    if name == "paimon" {
        // Paimon makes an empty branch so.
        let schema = store.read("schema/schema-0").unwrap();
        store.write(&format!("branch/branch-{BRANCH}/schema/schema-0"), schema);
        let branch = process(storage, 1).branch(BRANCH).open().await.unwrap();
        let job = branch.begin("open").await.unwrap();
        job.write("done", rows(&branch, &[NEW])).await.unwrap();
    }
    store
}

async fn coordinated(name: &str, seed: u64, folder: &Path) -> SimStore {
    let (store, coordinator) = (SimStore::new(0), database::at(folder));
    let builder = process(Recorded::new(store.connect()), seed).coordinator(coordinator.clone());
    let table = builder.create(&definition(name)).await.unwrap();
    let first = table.begin("first").await.unwrap();
    first.write("rows", rows(&table, &Vec::from_iter(SPILLED))).await.unwrap();
    first.finish().await.unwrap();
    table.release_by_force().await.unwrap();
    table.register(&coordinator.backfill_batch(100)).await.unwrap();
    leave_open(&table, &folder.join(format!("{name}-open.json"))).await;
    store
}

/// Leaves a job with a task committed, one prepared, and one of which a part is written.
async fn leave_open(table: &Table, path: &Path) {
    let job = table.begin("open").await.unwrap();
    let done = job.prepare("done", rows(table, &[DONE])).await.unwrap();
    job.commit_with(&[done], &CommitOptions::new().metadata("source", "sample")).await.unwrap();
    let prepared = job.prepare("prepared", rows(table, &[PREPARED])).await.unwrap();
    let split = job.split("split", &WriterOptions::new()).unwrap();
    let part =
        job.part_writer(&split, 0).unwrap().write_all(rows(table, &PARTS[..1])).await.unwrap();
    keep(&(job.ticket(), prepared, split, part), path);
    table.flush().await;
}

fn keep(value: &impl Serialize, path: &Path) {
    fs::write(path, serde_json::to_string(value).unwrap() + "\n").unwrap();
}

fn save(store: &SimStore, folder: &Path) {
    super::put_files(
        store.paths().into_iter().map(|path| (store.read(&path).unwrap(), path)),
        folder,
    );
}
