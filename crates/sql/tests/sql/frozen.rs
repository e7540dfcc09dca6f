//! Tables that a release wrote with SQL, and whose jobs every later one replays.
//!
//! The files under `tests/frozen` are never rewritten. If a test here fails, the code has broken
//! its users' tables.

use std::fs;
use std::path::Path;

use lakelatch::{Definition, ErrorKind, Table, TableFormat};
use lakelatch_sql::{Merge, Outcome, Session, WhenMatched, WhenNotMatched};

use crate::support::{KINDS, Kind, Lake};

/// A job's name, and its statement. A receipt tells each by another kind of digest.
const STATEMENTS: [(&str, &str); 4] = [
    ("rows", "INSERT INTO t VALUES (1, 10, 'a'), (2, 20, NULL)"),
    ("text", "INSERT INTO t SELECT id + 2, n + 1, s FROM t"),
    (
        "source",
        "MERGE INTO t USING (SELECT 2 AS id, 'b' AS s, 1.5 AS x, TIME '02:30:00' AS at) AS u \
         ON t.id = u.id WHEN MATCHED THEN UPDATE SET s = u.s",
    ),
    (
        "itself",
        "MERGE INTO t USING (SELECT max(id) AS id FROM t) AS u ON t.id = u.id \
         WHEN MATCHED THEN UPDATE SET n = t.n + 1",
    ),
];
const SOURCE: &str = "SELECT * FROM (VALUES (1, 11, 'c'), (5, 50, 'e')) AS v (id, n, s)";
const ROWS: [&str; 5] = ["1,21,a", "2,20,b", "3,11,a", "4,22,NULL", "5,50,e"];

/// The merges that are built, and not parsed. Between them they have every kind of clause.
fn built(kind: Kind) -> [(&'static str, Merge); 2] {
    let never = "s.n < 0";
    let first = if kind == Kind::Plain { WhenMatched::delete() } else { WhenMatched::update_all() };
    let clauses = Merge::on(["id"])
        .when_matched(first.only_if(never))
        .when_matched(WhenMatched::update_columns(["s"]).only_if(never))
        .when_matched(WhenMatched::update([("n", "t.n + s.n")]))
        .when_not_matched(WhenNotMatched::insert([("id", "s.id")]).only_if(never))
        .when_not_matched(WhenNotMatched::insert_columns(["id", "n", "s"]));
    [("upsert", Merge::on(["id"])), ("clauses", clauses)]
}

/// Runs every job, and says of each whether it was a replay.
async fn run_jobs(lake: &Lake, kind: Kind) -> Vec<bool> {
    let mut replays = Vec::new();
    for (job, text) in STATEMENTS {
        replays.push(match lake.session.sql(text, Some(job)).await.unwrap() {
            Outcome::Inserted(inserted) => inserted.replayed,
            Outcome::Merged(merged) => merged.replayed,
            other => panic!("{other:?}"),
        });
    }
    let sources = ["SELECT 5 AS id, 0 AS n, 'e' AS s", SOURCE];
    for ((job, merge), source) in built(kind).into_iter().zip(sources) {
        replays.push(lake.build(source, &merge, Some(job)).await.unwrap().replayed);
    }
    replays
}

fn name(kind: Kind) -> &'static str {
    if kind == Kind::Plain { "plain" } else { "evolving" }
}

fn copy(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            fs::create_dir(&to).unwrap();
            copy(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

async fn verify(frozen: &Path, kind: Kind) {
    let (folder, mut session) = (tempfile::tempdir().unwrap(), Session::new());
    copy(frozen, folder.path());
    let table = Table::builder(folder.path()).fsync(false).open().await.unwrap();
    session.add_table("t", table.clone());
    let lake = Lake { folder, table, session };
    let head = lake.head().await;
    assert_eq!(run_jobs(&lake, kind).await, [true; 6]);
    for (job, text) in STATEMENTS {
        let other = lake.session.sql(&text.replace('1', "7"), Some(job)).await;
        assert_eq!(other.unwrap_err().kind(), ErrorKind::ContentChanged, "{job}");
    }
    for (job, merge) in built(kind) {
        let other = lake.build(&SOURCE.replace("'e'", "'f'"), &merge, Some(job)).await;
        assert_eq!(other.unwrap_err().kind(), ErrorKind::ContentChanged, "{job}");
    }
    assert_eq!((lake.head().await, lake.rows().await), (head, ROWS.map(String::from).into()));

    lake.build("SELECT 1 AS id, 0 AS n, 'z' AS s", &Merge::on(["id"]), Some("new")).await.unwrap();
    lake.table.compact().await.unwrap();
    assert_eq!(lake.rows().await, [&["1,0,z"], &ROWS[1..]].concat());
    lake.assert_sound().await;
}

#[tokio::test]
async fn version_1_is_read_replayed_and_continued() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/1");
    for kind in KINDS {
        verify(&folder.join(name(kind)), kind).await;
    }
}

/// With `LAKELATCH_FREEZE` set to a new folder, the tables are left there.
#[tokio::test]
async fn what_this_version_writes_would_pass_as_frozen() {
    let kept = std::env::var_os("LAKELATCH_FREEZE").inspect(|new| fs::create_dir(new).unwrap());
    for kind in KINDS {
        let lake = Lake::of(&kind.define("id BIGINT, n BIGINT, s STRING")).await;
        assert_eq!(run_jobs(&lake, kind).await, [false; 6]);
        verify(lake.folder.path(), kind).await;
        if let Some(folder) = kept.as_ref().map(|kept| Path::new(kept).join(name(kind))) {
            fs::create_dir(&folder).unwrap();
            copy(lake.folder.path(), &folder);
        }
    }
}

/// Tables in which those jobs leave deletion vectors, and on Delta also a feed of changes.
fn marking() -> [(&'static str, Definition); 2] {
    let plain = Kind::Plain.define("id BIGINT, n BIGINT, s STRING");
    let features = ["DeletionVectors", "ChangeDataFeed"];
    let delta = features.iter().fold(plain.clone().format(TableFormat::Delta), |table, feature| {
        table.option(format!("delta.enable{feature}"), "true")
    });
    [("paimon", plain.option("deletion-vectors.enabled", "true")), ("delta", delta)]
}

#[tokio::test]
async fn tables_with_vectors_are_read_replayed_and_continued() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/vectors");
    for (name, _) in marking() {
        verify(&folder.join(name), Kind::Plain).await;
    }
}

#[tokio::test]
async fn the_vectors_of_this_version_would_pass_as_frozen() {
    for (name, definition) in marking() {
        let lake = Lake::of(&definition).await;
        assert_eq!(run_jobs(&lake, Kind::Plain).await, [false; 6]);
        verify(lake.folder.path(), Kind::Plain).await;
        if let Some(kept) = std::env::var_os("LAKELATCH_FREEZE") {
            let folder = Path::new(&kept).join("vectors").join(name);
            fs::create_dir_all(&folder).unwrap();
            copy(lake.folder.path(), &folder);
        }
    }
}
