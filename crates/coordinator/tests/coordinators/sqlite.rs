//! The coordinator in a file, and what can happen to that file.

use std::path::PathBuf;

use lakelatch_coordinator::ErrorKind::{Fatal, Retryable};
use lakelatch_coordinator::{TableDescriptor, conformance};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::support::{Coordinator, assert_fails, assert_too_new, commit, latest, open, register};

fn url(folder: &TempDir, name: &str) -> String {
    format!("sqlite:{}", folder.path().join(name).display())
}

/// A table whose version 2 is ratified.
async fn in_use(folder: &TempDir) -> (Coordinator, TableDescriptor, PathBuf) {
    let coordinator = open(&url(folder, "commits.db"), &[]);
    let table = register(&coordinator).await.unwrap();
    commit(&coordinator, &table, 2).await.unwrap();
    (coordinator, table, folder.path().join("commits.db"))
}

#[tokio::test]
async fn it_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let (one, other) = (url(&folder, "new folder/a?b#c%20.db"), url(&folder, "other.db"));
    conformance::run(|| open(&one, &[("timeout", "300")]), &*open(&other, &[])).await;
    assert!(folder.path().join("new folder/a?b#c%20.db").exists());
}

#[tokio::test]
async fn a_missing_or_replaced_file_is_never_taken_for_an_empty_one() {
    let folder = tempfile::tempdir().unwrap();
    let (coordinator, table, path) = in_use(&folder).await;
    let aside = folder.path().join("aside");
    std::fs::rename(&path, &aside).unwrap();
    assert_fails(latest(&coordinator, &table).await, Fatal, "is missing");
    assert_fails(commit(&coordinator, &table, 3).await, Fatal, "is missing");
    assert!(!path.exists());

    std::fs::write(&path, "this is no database, though it is a file").unwrap();
    assert_fails(latest(&coordinator, &table).await, Fatal, "not a database");
    std::fs::write(&path, "").unwrap();
    assert_fails(commit(&coordinator, &table, 3).await, Fatal, "replaced");
    register(&coordinator).await.unwrap();
    assert_fails(commit(&coordinator, &table, 2).await, Fatal, "replaced");

    std::fs::rename(&aside, &path).unwrap();
    commit(&coordinator, &table, 3).await.unwrap();
}

#[tokio::test]
async fn a_lost_row_and_a_newer_schema_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (coordinator, table, path) = in_use(&folder).await;
    let database = Connection::open(path).unwrap();
    database.execute_batch("DELETE FROM lakelatch_commits").unwrap();
    assert_fails(latest(&coordinator, &table).await, Fatal, "lost commits");
    database.execute_batch("UPDATE lakelatch_schema SET version = 2").unwrap();
    assert_too_new(&coordinator, &table).await;
}

#[tokio::test]
async fn a_lock_that_stays_times_out_with_no_effect() {
    let folder = tempfile::tempdir().unwrap();
    let (coordinator, table, path) = in_use(&folder).await;
    let hasty = open(coordinator.url(), &[("timeout", "0.1")]);
    // A reader lets the write begin, and keeps it from committing.
    for lock in ["BEGIN EXCLUSIVE", "BEGIN; SELECT count(*) FROM lakelatch_tables"] {
        let holder = Connection::open(&path).unwrap();
        holder.execute_batch(lock).unwrap();
        assert_fails(commit(&hasty, &table, 3).await, Retryable, "locked");
    }
    commit(&coordinator, &table, 3).await.unwrap();
}
