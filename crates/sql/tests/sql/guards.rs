//! SQL reaches only its tables, and no text brings the process down.

use lakelatch::ErrorKind::{InvalidInput, Unsupported};
use lakelatch_sql::OverwriteWhere;

use crate::support::Lake;

#[tokio::test]
async fn sql_cannot_name_files_or_define_anything() {
    let lake = Lake::new("id INT").await;
    let file = lake.folder.path().join("rows.csv");
    std::fs::write(&file, "id\n1\n").unwrap();
    let path = file.display();
    let refused = [
        format!("COPY t TO '{path}'"),
        format!("CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{path}'"),
        "DROP TABLE t".into(),
        "DELETE FROM t USING t AS u".into(),
        "UPDATE t SET id = 1 RETURNING id".into(),
        "SET datafusion.execution.batch_size = 1".into(),
        "SELECT * INTO x FROM t".into(),
        "INSERT OVERWRITE t VALUES (1)".into(),
        "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING".into(),
    ];
    for text in refused {
        lake.refuses(&text, Unsupported, "").await;
    }
    let invalid = [
        (format!("SELECT * FROM '{path}'"), "no table"),
        (format!("SELECT * FROM read_csv('{path}')"), "no table"),
        (format!("EXPLAIN ANALYZE COPY t TO '{path}'"), "only a query"),
        ("EXPLAIN ANALYZE INSERT INTO t VALUES (1)".into(), "only a query"),
        ("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)".into(), "more than one"),
        (" -- nothing".into(), "empty"),
        ("SELECT 'open".into(), "cannot parse"),
        ("SELECT 1 2".into(), "cannot parse"),
    ];
    for (text, part) in invalid {
        lake.refuses(&text, InvalidInput, part).await;
    }
    assert!(lake.session.query("INSERT INTO t VALUES (1)").await.is_err());
    assert!(!lake.query("EXPLAIN SELECT * FROM t").await.is_empty());
    assert_eq!((lake.head().await, std::fs::read(&file).unwrap()), (None, b"id\n1\n".to_vec()));
}

#[tokio::test]
async fn with_belongs_in_the_source_of_a_write() {
    let (lake, with) = (Lake::new("id INT").await, "WITH c AS (SELECT 1 AS id)");
    let rest = "s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 2";
    for write in ["INSERT INTO t SELECT * FROM c".into(), format!("MERGE INTO t USING c {rest}")] {
        lake.refuses(&format!("{with} {write}"), Unsupported, "USING (WITH").await;
    }
    lake.refuses(&format!("{with} DELETE FROM t"), Unsupported, "WITH before a write").await;
    lake.run(&format!("INSERT INTO t {with} SELECT * FROM c")).await;
    lake.run(&format!("MERGE INTO t USING ({with} SELECT * FROM c) {rest}")).await;
    assert_eq!(lake.rows().await, ["2"]);
}

#[tokio::test]
async fn a_column_is_never_taken_for_an_address_or_a_delete() {
    for name in [lakelatch::internal::ADDRESS, lakelatch::internal::DELETE] {
        let lake = Lake::new(&format!("id INT, {name} BOOLEAN")).await;
        let upsert = "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN";
        lake.run(&format!("{upsert} NOT MATCHED THEN INSERT *")).await;
        let update = format!("{upsert} MATCHED THEN UPDATE SET {name} = true");
        lake.refuses(&update, Unsupported, name).await;
    }
}

fn chained(count: usize) -> String {
    let links = (1..count).map(|at| format!(", c{at} AS (SELECT id FROM c{} LIMIT 9)", at - 1));
    format!(
        "WITH c0 AS (SELECT id FROM t){} SELECT * FROM c{}",
        String::from_iter(links),
        count - 1
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn deep_statements_are_refused() {
    let lake = Lake::new("id BIGINT").await;
    let statements = [
        format!("SELECT 1{}", "+1".repeat(100_000)),
        format!("SELECT 1{} FROM FROM", "+1".repeat(50_000)),
        format!("SELECT {}1{}", "(".repeat(5_000), ")".repeat(5_000)),
        format!("SELECT {}1", "- ".repeat(5_000)),
        format!("SELECT 1{}", "::INT".repeat(5_000)),
        format!("SELECT NULL::INT{}", "[]".repeat(5_000)),
        format!("SELECT 1{}", " UNION SELECT 1".repeat(5_000)),
        format!("SELECT 1 FROM t{}", ", t".repeat(5_000)),
        format!("SELECT 1 FROM t{}", " JOIN t".repeat(5_000)),
        format!("SELECT {}", " ".repeat(2 << 20)),
        chained(1_000),
    ];
    for text in statements {
        lake.refuses(&text, InvalidInput, "the SQL").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deepest_statements_that_are_allowed_run() {
    let lake = Lake::new("id BIGINT").await;
    lake.run("INSERT INTO t VALUES (1)").await;
    let sum = format!("t.id{}", " + t.id".repeat(120));
    assert_eq!(lake.query(&format!("SELECT {sum} FROM t")).await, ["121"]);
    assert_eq!(lake.query(&chained(62)).await, ["1"]);
    let union = format!("SELECT id FROM t{}", " UNION SELECT 1".repeat(60));
    assert_eq!(lake.query(&union).await, ["1"]);
    let merge =
        format!("MERGE INTO t USING t s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = {sum}");
    lake.merge(&merge, None).await;
    assert_eq!(lake.rows().await, ["121"]);
}

#[tokio::test]
async fn an_overwrite_with_reserved_metadata_adds_no_column() {
    let lake = Lake::new("id INT").await;
    let rows = lake.session.query("SELECT 1 AS id, 'a' AS extra").await.unwrap();
    let overwrite = OverwriteWhere::new("id = 1").evolve().metadata("lakelatch.own", "x");
    let refused = lake.session.overwrite(&lake.table, rows.schema(), rows, &overwrite, None).await;
    assert_eq!(refused.unwrap_err().kind(), InvalidInput);
    assert_eq!(lake.table.schema().fields().len(), 1);
}
