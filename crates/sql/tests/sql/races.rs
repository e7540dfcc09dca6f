//! Merges beside each other, each with a handle of its own.

use lakelatch::Table;
use lakelatch_sql::{Merged, Outcome, Session};

use crate::support::{KINDS, Lake};

async fn race(lake: &Lake, text: &str, job: Option<&'static str>) -> Vec<Merged> {
    let mut runs = Vec::new();
    for _ in 0..4 {
        let table = Table::builder(lake.folder.path()).fsync(false).open().await.unwrap();
        let (mut session, text) = (Session::new(), text.to_owned());
        session.add_table("t", table);
        runs.push(async move { session.sql(&text, job).await });
    }
    let outcomes = futures::future::join_all(runs.into_iter().map(tokio::spawn)).await;
    let merged = |outcome| match outcome {
        Ok(Ok(Outcome::Merged(merged))) => merged,
        other => panic!("{text}: {other:?}"),
    };
    outcomes.into_iter().map(merged).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_merges_take_turns() {
    // Only a join can tell whether another commit's floats match.
    for (kind, key) in KINDS.into_iter().zip(["DOUBLE", "BIGINT"]) {
        let lake = Lake::of(&kind.define(&format!("id {key}, n BIGINT"))).await;
        let rows =
            async || lake.query("SELECT CAST(id AS INT) AS whole, n FROM t ORDER BY id").await;
        let count = "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id \
                     WHEN MATCHED THEN UPDATE SET n = n + 1 \
                     WHEN NOT MATCHED THEN INSERT VALUES (id, 1)";
        let merged = race(&lake, count, None).await;
        assert_eq!(merged.iter().map(|it| it.num_inserted).sum::<u64>(), 1);
        assert_eq!(rows().await, ["1,4"]);

        let merged = race(&lake, count, Some("once")).await;
        assert_eq!(merged.iter().filter(|it| !it.replayed).count(), 1);
        assert_eq!(rows().await, ["1,5"]);

        // No key is ever matched, so only the reading of the whole table orders these.
        let number = "MERGE INTO t USING (SELECT -1 AS key, max(id) + 1 AS id FROM t) s \
                      ON t.id = s.key WHEN NOT MATCHED THEN INSERT VALUES (id, 0)";
        race(&lake, number, None).await;
        assert_eq!(rows().await, ["1,5", "2,0", "3,0", "4,0", "5,0"]);
        lake.assert_sound().await;
    }
}
