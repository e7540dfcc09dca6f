//! `SELECT` and `INSERT`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lakelatch::Coordinator;
use lakelatch::ErrorKind::{ContentChanged, Corrupt, InvalidInput};
use lakelatch::coordinator::{
    self, Bytes, Commit, CommitCoordinator, Commits, MemoryCoordinator, Registration, TableConfig,
    TableDescriptor, UpdatedActions, async_trait,
};
use lakelatch_sql::datafusion::prelude::SessionContext;
use lakelatch_sql::{Inserted, Outcome, Provider};

use crate::support::{Kind, Lake, lines};

async fn insert(lake: &Lake, text: &str, job: &str) -> lakelatch::Result<Inserted> {
    match lake.session.sql(text, Some(job)).await? {
        Outcome::Inserted(inserted) => Ok(inserted),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn files_are_skipped_by_partition_and_statistics() {
    let definition = Kind::Plain.define("id INT, day DATE, name STRING").partition_by(["day"]);
    let lake = Lake::of(&definition).await;
    lake.run("INSERT INTO t VALUES (1, '2026-01-01', 'a'), (5, '2026-01-01', 'b')").await;
    let gone = lake.data_files().remove(0);
    lake.run("INSERT INTO t VALUES (7, '2026-01-01', NULL), (2, '2026-01-02', 'c')").await;
    std::fs::remove_file(gone).unwrap();
    let filters =
        [("day = '2026-01-02'", "2"), ("id > 5", "7"), ("name IS NULL", "7"), ("name >= 'c'", "2")];
    for (filter, id) in filters {
        assert_eq!(lake.query(&format!("SELECT id FROM t WHERE {filter}")).await, [id]);
    }
    lake.refuses("SELECT id FROM t WHERE id = 3", Corrupt, "parquet").await;
}

#[tokio::test]
async fn a_provider_keeps_its_snapshot_in_any_context() {
    let lake = Lake::new("id INT").await;
    assert_eq!(lake.query("SELECT count(*) FROM t").await, ["0"]);
    lake.run("INSERT INTO t VALUES (1), (2)").await;
    let context = SessionContext::new();
    context.register_table("t", Arc::new(Provider::pin(&lake.table, None).await.unwrap())).unwrap();
    lake.run("INSERT INTO t VALUES (3)").await;
    let rows = context.sql("SELECT count(*) FROM t").await.unwrap().collect().await.unwrap();
    assert_eq!(lines(&rows), ["2"]);
    assert_eq!(lake.query("FROM t SELECT count(*);").await, ["3"]);
}

#[tokio::test]
async fn no_two_columns_of_an_answer_share_a_name() {
    let lake = Lake::new("id INT, n INT").await;
    let answer = lake.session.query("SELECT a.id, b.id, b.n FROM t a, t b").await.unwrap();
    let names: Vec<_> = answer.schema().fields().iter().map(|it| it.name().clone()).collect();
    assert_eq!(names, ["a.id", "b.id", "n"]);
}

#[tokio::test]
async fn a_named_insert_happens_once() {
    let lake = Lake::new("id INT NOT NULL, at TIMESTAMP(3)").await;
    let statements = [
        "INSERT INTO t (id) VALUES (1), (2)",
        "INSERT INTO t (at, ID) SELECT now(), 3 FROM range(2)",
        "INSERT INTO t SELECT id + 10, at FROM t WHERE id = 3",
        "INSERT INTO t (id) SELECT 4 FROM range(2) WHERE NOT EXISTS (SELECT 1 FROM t WHERE id = 4)",
    ];
    for (text, snapshot) in statements.into_iter().zip(1..) {
        let first = insert(&lake, text, text).await.unwrap();
        assert_eq!((first.num_inserted, first.snapshot_id), (2, Some(snapshot)), "{text}");
        let again = insert(&lake, text, text).await.unwrap();
        assert_eq!((again.num_inserted, again.snapshot_id, again.replayed), (0, None, true));
    }
    let other = insert(&lake, "INSERT INTO t (id) VALUES (9)", statements[0]).await;
    assert_eq!(other.unwrap_err().kind(), ContentChanged);
    assert_eq!(lake.query("SELECT count(*), count(at) FROM t").await, ["8,4"]);
    assert_eq!(lake.data_files().len(), 4);

    lake.refuses("INSERT INTO t (at) VALUES (now())", InvalidInput, r#"column "id""#).await;
    lake.refuses("INSERT INTO t VALUES (1)", InvalidInput, "1 values for 2 columns").await;
    lake.refuses("INSERT INTO t (id, id) VALUES (1, 2)", InvalidInput, "twice").await;
    let late = "INSERT INTO t (id) SELECT 1 / (50000 - value) FROM range(60000)";
    lake.refuses(late, InvalidInput, "zero").await;
}

/// Tells of no commit after it has ratified a commit.
#[derive(Debug)]
struct Dying(MemoryCoordinator, AtomicBool);

#[async_trait]
impl CommitCoordinator for Dying {
    fn url(&self) -> &str {
        self.0.url()
    }

    async fn register_table(
        &self,
        registration: &Registration,
    ) -> coordinator::Result<TableConfig> {
        self.0.register_table(registration).await
    }

    async fn commit(
        &self,
        table: &TableDescriptor,
        version: u64,
        content: Bytes,
        actions: &UpdatedActions,
    ) -> coordinator::Result<Commit> {
        self.1.store(true, Ordering::Relaxed);
        self.0.commit(table, version, content, actions).await
    }

    async fn get_commits(
        &self,
        table: &TableDescriptor,
        start: Option<u64>,
        end: Option<u64>,
    ) -> coordinator::Result<Commits> {
        if self.1.load(Ordering::Relaxed) {
            return Err(coordinator::Error::fatal("it is down"));
        }
        self.0.get_commits(table, start, end).await
    }

    async fn mark_backfilled(
        &self,
        table: &TableDescriptor,
        version: u64,
    ) -> coordinator::Result<()> {
        self.0.mark_backfilled(table, version).await
    }

    async fn decide_pin(
        &self,
        table: &TableDescriptor,
        name: &str,
        slot: u32,
        job: &str,
    ) -> coordinator::Result<String> {
        self.0.decide_pin(table, name, slot, job).await
    }
}

#[tokio::test]
async fn a_committed_insert_succeeds_although_it_cannot_tidy_up() {
    let lake = Lake::new("id INT").await;
    let dying = Arc::new(Dying(MemoryCoordinator::new().unwrap(), false.into()));
    lake.table.register(&Coordinator::own(dying.clone())).await.unwrap();
    lake.run("INSERT INTO t VALUES (1)").await;
    assert!(lake.table.history().await.is_err());
    dying.1.store(false, Ordering::Relaxed);
    assert_eq!(lake.rows().await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_too_large_for_a_hash_table_spills() {
    let lake = Lake::new("id BIGINT, text STRING").await;
    lake.run("INSERT INTO t SELECT value, repeat('x', 200) || value FROM range(80000)").await;
    let join = "SELECT count(*) FROM t a JOIN t b ON a.id = b.id WHERE a.text >= b.text";
    assert_eq!(lake.limited(16 << 20).query(join).await, ["80000"]);
}
