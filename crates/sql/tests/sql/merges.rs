//! What a merge means, case by case.

use lakelatch::ErrorKind::{ContentChanged, InvalidInput, Unsupported};
use lakelatch_sql::{Merge, WhenMatched, WhenNotMatched};

use crate::support::{KINDS, Kind, Lake, counts};

const UPSERT: &str = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

fn merge(rows: &str, clauses: &str) -> String {
    format!("MERGE INTO t USING (VALUES {rows}) s(id, n) ON t.id = s.id {clauses}")
}

async fn counters(kind: Kind) -> Lake {
    let lake = Lake::of(&kind.define("id BIGINT, n INT NOT NULL, note STRING")).await;
    lake.run("INSERT INTO t VALUES (1, 10, 'a'), (2, 20, 'b'), (NULL, 30, 'c')").await;
    lake
}

#[tokio::test]
async fn a_null_key_matches_nothing_and_absent_columns_are_kept_or_null() {
    for kind in KINDS {
        let lake = counters(kind).await;
        let merged = lake.merge(&merge("(1, 11), (NULL, 31), (3, 0), (3, 0)", UPSERT), None).await;
        assert_eq!((counts(&merged), merged.snapshot_id), ([1, 1, 0, 0, 3], Some(2)));
        let rows = ["1,11,a", "2,20,b", "3,0,NULL", "3,0,NULL", "NULL,30,c", "NULL,31,NULL"];
        assert_eq!(lake.rows().await, rows);
    }
}

#[tokio::test]
async fn a_retried_increment_is_a_replay() {
    for kind in KINDS {
        let lake = counters(kind).await;
        let text = merge("(1, 0), (2, 0)", "WHEN MATCHED THEN UPDATE SET n = t.n + 1");
        assert!(!lake.merge(&text, Some("text")).await.replayed);
        let again = lake.merge(&text, Some("text")).await;
        assert_eq!((again.replayed, again.snapshot_id, counts(&again)), (true, None, [0; 5]));

        let add = Merge::on(["id"]).when_matched(WhenMatched::update([("n", "n + 1")]));
        let ids = |ids| format!("SELECT * FROM (VALUES {ids}) s(id)");
        assert!(!lake.build(&ids("(1), (2)"), &add, Some("built")).await.unwrap().replayed);
        assert!(lake.build(&ids("(2), (1)"), &add, Some("built")).await.unwrap().replayed);
        let other_rows = lake.build(&ids("(1)"), &add, Some("built")).await;
        let other_clauses = lake.build(&ids("(1), (2)"), &Merge::on(["id"]), Some("built")).await;
        assert_eq!(
            [other_rows, other_clauses].map(|it| it.unwrap_err().kind()),
            [ContentChanged; 2]
        );

        let of_itself = "MERGE INTO t USING (SELECT id, n FROM t) s ON s.id = t.id \
                         WHEN MATCHED THEN UPDATE SET n = s.n * 2";
        assert!(!lake.merge(of_itself, Some("itself")).await.replayed);
        assert!(lake.merge(of_itself, Some("itself")).await.replayed);
        assert_eq!(lake.rows().await, ["1,24,a", "2,44,b", "NULL,30,c"]);
    }
}

#[test]
fn the_content_of_a_merge_is_stable() {
    let merge = Merge::on(["id"])
        .when_matched(WhenMatched::delete().only_if("s.gone"))
        .when_matched(WhenMatched::update([("n", "1")]))
        .when_not_matched(WhenNotMatched::insert_columns(["id"]));
    let expected = concat!(
        r#"[["id"],[["s.gone","delete"],[null,{"set":[["n","1"]]}]],[[null,{"copy":["id"]}]]]"#,
        "digest"
    );
    assert_eq!(
        String::from_utf8(lakelatch_sql::internal::merge_content(&merge, b"digest")).unwrap(),
        expected
    );
}

#[tokio::test]
async fn a_clause_never_sees_the_rows_of_another() {
    let lake = counters(Kind::Plain).await;
    let clauses = "WHEN MATCHED AND s.n = 0 THEN DO NOTHING \
                   WHEN MATCHED AND 10 / s.n = 2 THEN UPDATE SET t.n = t.n / s.n \
                   WHEN NOT MATCHED AND n > 0 THEN INSERT VALUES (id, 9 / n, 'new')";
    let merged = lake.merge(&merge("(1, 0), (2, 5), (3, 0), (4, 3)", clauses), None).await;
    assert_eq!(counts(&merged), [2, 1, 0, 1, 1]);
    assert_eq!(lake.rows().await, ["1,10,a", "2,4,b", "4,3,new", "NULL,30,c"]);
}

#[tokio::test]
async fn bad_merges_are_refused_and_leave_nothing() {
    let lake = counters(Kind::Plain).await;
    let set = |values: &str| merge("(1, 5)", &format!("WHEN MATCHED THEN UPDATE SET {values}"));
    let insert = |values: &str| {
        let clauses = format!("WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT {values}");
        merge("(1, 5), (7, 5)", &clauses)
    };
    let invalid = [
        (merge("(2, 1), (9, 1), (2, 1)", UPSERT), r#"row with "id" = 2,"#),
        (set("n = n + 1"), "Ambiguous"),
        (set("n = NULL"), r#"column "n""#),
        (set("n = 1, N = 2"), "twice"),
        (set("m = 1"), r#"no column "m""#),
        (set("s.n = 1"), "not a whole column"),
        (set("n = 1 WHEN MATCHED THEN DELETE"), "never apply"),
        (set("n = 1").replace("t.id = s.id", "t.id > s.id"), "no key"),
        (set("n = 1").replace("MATCHED", "MATCHED AND s.n"), "not true or false"),
        (insert("(id) VALUES (s.id)"), r#"column "n""#),
        (insert("(n) VALUES (t.n)"), "t.n"),
        (insert("VALUES (1)"), "1 values for 3 columns"),
        (merge("(1, 5)", UPSERT).replace("s(id, n)", "s(id, m)"), r#"column "m" that the table"#),
        (merge("(1, 5)", ""), "no clause"),
    ];
    for (text, part) in invalid {
        lake.refuses(&text, InvalidInput, part).await;
    }
    let unsupported = [
        ("DELETE FROM t WHERE id NOT IN (SELECT id FROM t)".into(), "subqueries"),
        (set("n = (SELECT 1)"), "subqueries"),
        (set("n = max(s.n)"), "aggregates"),
        (set("n = 1 WHERE s.n = 6"), "WHERE"),
    ];
    for (text, part) in unsupported {
        lake.refuses(&text, Unsupported, part).await;
    }
    let evolving = counters(Kind::Evolving).await;
    evolving.refuses(&merge("(1, 5)", "WHEN MATCHED THEN DELETE"), Unsupported, "delet").await;
}

#[tokio::test]
async fn names_may_need_quoting() {
    let lake = Lake::new("`Order Id` INT, `a.b` INT, `x\"y` INT, Amount INT, `select` INT").await;
    let source = r#"SELECT 1 AS "Order Id", 2 AS "a.b", 3 AS "x""y", 4 AS amount, 5 AS "select""#;
    lake.build(source, &Merge::on(["Order Id"]), None).await.unwrap();
    let values = [("a.b", r#"t."a.b" + s."x""y""#), ("amount", "t.Amount + s.AMOUNT")];
    let add = Merge::on(["order id", "select"]).when_matched(WhenMatched::update(values));
    lake.build(source, &add, None).await.unwrap();
    let text = format!(
        r#"MERGE INTO T AS "The T" USING ({source}) s ON "The T"."Order Id" = s."Order Id"
           WHEN MATCHED THEN UPDATE SET "x""y" = s."select""#
    );
    lake.merge(&text, None).await;
    assert_eq!(
        lake.query(r#"SELECT "a.b", "x""y", amount, t.Amount + 1 FROM t"#).await,
        ["5,5,8,9"]
    );
}

#[tokio::test]
async fn only_files_that_may_hold_a_key_are_read_and_only_those_that_do_are_rewritten() {
    let lake = Lake::new("id INT, n INT").await;
    lake.run("INSERT INTO t VALUES (10, 0), (19, 0)").await;
    let between = lake.data_files().remove(0);
    lake.run("INSERT INTO t VALUES (0, 0), (9, 0)").await;
    lake.run("INSERT INTO t VALUES (20, 0), (29, 0)").await;
    let bytes = std::fs::read(&between).unwrap();
    std::fs::remove_file(&between).unwrap();
    let clauses = "WHEN MATCHED THEN UPDATE SET *";
    assert_eq!(lake.merge(&merge("(9, 1), (25, 1)", clauses), None).await.num_updated, 1);
    std::fs::write(between, bytes).unwrap();
    assert_eq!(lake.data_files().len(), 4);
    assert_eq!(lake.query("SELECT count(*), sum(n) FROM t").await, ["6,1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_ten_times_the_memory_limit_is_sorted_by_its_widest_column() {
    let lake = Lake::new("text STRING").await;
    let text = "(value * 7919 % 200000 + 100000) || repeat('x', 200)";
    lake.run(&format!("INSERT INTO t SELECT {text} FROM range(200000)")).await;
    let last = "SELECT substr(text, 1, 6) FROM (SELECT text FROM t ORDER BY text OFFSET 199999)";
    assert_eq!(lake.limited(4 << 20).query(last).await, ["299999"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_ten_times_the_memory_limit_is_merged() {
    const LIMIT: usize = 4 << 20;
    const ROWS: usize = 48_000;
    let rows = |first: usize, text: &str| {
        format!(
            "SELECT value * 7919 % {ROWS} + {first} AS id, repeat('{text}', {}) || value AS text \
             FROM range({ROWS})",
            10 * LIMIT / ROWS
        )
    };
    for kind in KINDS {
        let lake = Lake::of(&kind.define("id BIGINT, text STRING")).await;
        lake.run(&format!("INSERT INTO t SELECT value, 'old' FROM range({ROWS})")).await;
        let lake = lake.limited(LIMIT);
        let merged = lake.build(&rows(ROWS / 2, "x"), &Merge::on(["id"]), None).await.unwrap();
        let half = ROWS as u64 / 2;
        assert_eq!(counts(&merged), [half, half, 0, 0, half]);
        let right = format!(
            "SELECT count(*), count(*) FILTER (WHERE CASE WHEN id < {half} THEN text = 'old' \
             ELSE CAST(substr(text, {}) AS BIGINT) * 7919 % {ROWS} + {half} = id END), sum(id) FROM t",
            10 * LIMIT / ROWS + 1
        );
        let total = 3 * half;
        assert_eq!(
            lake.query(&right).await,
            [format!("{total},{total},{}", total * (total - 1) / 2)]
        );
    }
}
