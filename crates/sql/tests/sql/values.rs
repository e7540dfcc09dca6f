//! No value changes on its way into a column.

use std::sync::Arc;

use futures::stream;
use lakelatch::ErrorKind::InvalidInput;
use lakelatch::arrow::array::{ArrayRef, DictionaryArray, RecordBatch, StringViewArray};
use lakelatch::arrow::datatypes::{DataType, Field, Int8Type};
use lakelatch_sql::Merge;

use crate::support::{Lake, counts};

/// Each way to write `value` into the column `v`.
fn writes(value: &str) -> [String; 3] {
    let merge = "MERGE INTO t USING (SELECT";
    [
        format!("INSERT INTO t VALUES (2, {value})"),
        format!("{merge} 1 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = {value}"),
        format!("{merge} 3 AS id, {value} AS v) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *"),
    ]
}

async fn table_of(data_type: &str) -> Lake {
    let lake = Lake::new(&format!("id INT, v {data_type}")).await;
    lake.run("INSERT INTO t (id) VALUES (1)").await;
    lake
}

#[tokio::test]
async fn values_that_fit_are_stored() {
    let cases = [
        ("INT", "2.0", "2"),
        ("INT", "-CAST(-2147483647 AS INT)", "2147483647"),
        ("BIGINT", "coalesce(9007199254740991, 0.0)", "9007199254740991"),
        ("FLOAT", "0.1", "0.1"),
        ("DOUBLE", "1 / 4.0", "0.25"),
        ("DECIMAL(20, 2)", "123456789012345678.91", "123456789012345678.91"),
        ("DECIMAL(9, 2)", "CAST(0.2 AS DECIMAL(9, 2)) + 0.1", "0.30"),
        ("DATE", "'2026-02-28'", "2026-02-28"),
        ("TIME(3)", "'12:30:01.5'", "12:30:01.500"),
        ("TIMESTAMP(6)", "'9999-12-31 23:59:59'", "9999-12-31T23:59:59"),
        ("TIMESTAMP_LTZ(3)", "'2026-01-01T01:00:00+01:00'", "2026-01-01T00:00:00Z"),
    ];
    for (data_type, value, stored) in cases {
        let lake = table_of(data_type).await;
        for text in writes(value) {
            lake.run(&text).await;
        }
        assert_eq!(lake.rows().await, [1, 2, 3].map(|id| format!("{id},{stored}")));
    }
}

#[tokio::test]
async fn values_that_would_change_are_refused() {
    let cases = [
        ("INT", "2.5", "exactly"),
        ("INT", "2147483648", "out of range"),
        ("INT", "'1'", "Utf8"),
        ("BIGINT", "9223372036854775807 + 1", "verflow"),
        ("INT", "-CAST(-2147483648 AS INT)", "verflow"),
        ("BIGINT", "coalesce(9007199254740993, 0.0)", "rounded"),
        ("DECIMAL(20, 1)", "-9007199254740993 * 1.0", "rounded"),
        ("INT", "16777217 * CAST(1 AS FLOAT)", "rounded"),
        ("DOUBLE", "9007199254740993", "exactly"),
        ("FLOAT", "0.123456789012", "exactly"),
        ("DECIMAL(4, 2)", "0.125", "exactly"),
        ("VARCHAR(2)", "'abc'", "too long"),
        ("DATE", "'2026-02-28 12:00:00'", "more precise"),
        ("DATE", "'soon'", "soon"),
        ("TIMESTAMP(3)", "'2026-01-01 00:00:00.0001'", "more precise"),
    ];
    for (data_type, value, part) in cases {
        let lake = table_of(data_type).await;
        for text in writes(value) {
            lake.refuses(&text, InvalidInput, part).await;
        }
    }
}

#[tokio::test]
async fn a_sum_is_exact_or_fails() {
    const MAX: i64 = i64::MAX;
    let nines = "9".repeat(38);
    let lake = Lake::new("id INT, k INT, n BIGINT, d DECIMAL(38, 0)").await;
    let rows = [(1, 1, MAX, ""), (2, 1, MAX - 1, ""), (3, 2, -MAX, "-"), (4, 3, 0, "-")];
    let rows = rows.map(|(id, k, n, sign)| format!("({id}, {k}, {n}, {sign}{nines})"));
    lake.run(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
    for query in [
        "SELECT sum(n) FROM t WHERE k = 1",
        "SELECT sum(n + 0) FROM t GROUP BY k",
        "SELECT sum(DISTINCT n) FROM t WHERE k = 1",
        "SELECT sum(n) OVER (ORDER BY id) FROM t",
        "SELECT sum(n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t",
        "SELECT sum(CAST(n AS BIGINT UNSIGNED)) FROM t, range(2) WHERE k = 1",
        "SELECT sum(d) FROM t WHERE k = 1",
        "INSERT INTO t (n) SELECT (SELECT sum(n) FROM t b WHERE b.k = a.k) FROM t a",
    ] {
        lake.refuses(query, InvalidInput, "a sum overflows").await;
    }
    // Four of these add up to 2^128.
    let mean = format!("SELECT avg(d * 0 + {}) FROM t", 1_u128 << 126);
    assert_eq!(lake.query(&mean).await, [format!("{}.0000", 1_u128 << 126)]);
    // Only the total must fit.
    let totals = "SELECT sum(n), sum(d), sum(DISTINCT k), sum(id) FILTER (WHERE k > 3) FROM t";
    assert_eq!(lake.query(totals).await, [format!("{},0,6,NULL", MAX - 1)]);
    let grouped =
        "SELECT k, sum(id), sum(DISTINCT k) FROM t GROUP BY k HAVING sum(id) < 4 ORDER BY k";
    assert_eq!(lake.query(grouped).await, ["1,3,1", "2,3,2"]);
    let sliding = "SELECT sum(id) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t ORDER BY id";
    assert_eq!(lake.query(sliding).await, ["1", "3", "5", "7"]);
    let answer = lake.session.query("SELECT sum(id) FROM t").await.unwrap();
    assert_eq!(*answer.schema().field(0), Field::new("sum(t.id)", DataType::Int64, true));
}

#[tokio::test]
async fn keys_are_compared_exactly() {
    let lake = Lake::new("id BIGINT, x DOUBLE").await;
    lake.run("INSERT INTO t VALUES (9007199254740993, 0.0), (5, CAST('NaN' AS DOUBLE))").await;
    let merge = |key: &str, value: &str| {
        format!(
            "MERGE INTO t USING (SELECT CAST({value} AS DOUBLE) AS k) s ON t.{key} = s.k \
             WHEN MATCHED THEN DO NOTHING"
        )
    };
    let cases =
        [("id", "9007199254740991", 0), ("id", "5", 1), ("x", "'-0'", 1), ("x", "'NaN'", 1)];
    for (key, value, matched) in cases {
        assert_eq!(lake.merge(&merge(key, value), None).await.num_matched, matched, "{value}");
    }
    lake.refuses(&merge("id", "9007199254740993"), InvalidInput, "rounded").await;
    let mixed = "INSERT INTO t (id) VALUES (9007199254740993), (2.0)";
    lake.refuses(mixed, InvalidInput, "rounded").await;
    lake.refuses(&merge("id", "5.5"), InvalidInput, "exactly").await;
    lake.refuses("SELECT id * id FROM t", InvalidInput, "verflow").await;
}

#[tokio::test]
async fn the_two_zeros_are_one_key_in_a_join_that_spills() {
    let lake = Lake::new("x DOUBLE, id STRING").await.limited(4 << 20);
    let rows = |every: u8| {
        format!(
            "SELECT CAST(CASE WHEN value % {every} = 0 THEN '-0' ELSE '0' END AS DOUBLE) AS x, \
             repeat('x', 2000) || value AS id FROM range(300)"
        )
    };
    lake.run(&format!("INSERT INTO t {}", rows(2))).await;
    let merged = lake.build(&rows(3), &Merge::on(["x", "id"]), None).await.unwrap();
    assert_eq!(counts(&merged), [300, 0, 0, 300, 0]);
}

#[tokio::test]
async fn nested_values_are_fitted_and_carried() {
    let lake = Lake::new("id INT, tags ARRAY<SMALLINT>, n INT").await;
    let source = |id: i32, tag: i64| {
        format!("SELECT {id} AS id, array_agg(value) AS tags FROM range({tag}, {tag} + 2)")
    };
    for (id, tag) in [(1, 1), (2, 3), (1, 5)] {
        lake.build(&source(id, tag), &Merge::on(["id"]), None).await.unwrap();
    }
    let too_large = lake.build(&source(1, 40_000), &Merge::on(["id"]), None).await.unwrap_err();
    assert!(too_large.to_string().contains("out of range"), "{too_large}");
    assert_eq!(lake.rows().await, ["1,[5, 6],NULL", "2,[3, 4],NULL"]);
}

#[tokio::test]
async fn any_layout_of_text_will_do() {
    let lake = Lake::new("id STRING, v STRING").await;
    lake.run("INSERT INTO t VALUES ('a', 'old')").await;
    let ids: ArrayRef = Arc::new(DictionaryArray::<Int8Type>::from_iter(["a", "b"]));
    let texts: ArrayRef = Arc::new(StringViewArray::from(vec!["longer than a view", "short"]));
    let rows = RecordBatch::try_from_iter([("id", ids), ("v", texts)]).unwrap();
    let (schema, upsert) = (rows.schema(), Merge::on(["id"]));
    let merge = |batch| {
        lake.session.merge(&lake.table, schema.clone(), stream::iter([Ok(batch)]), &upsert, None)
    };
    let swapped = merge(rows.project(&[1, 0]).unwrap()).await.unwrap_err();
    assert!(swapped.to_string().contains("same schema"), "{swapped}");
    assert_eq!(counts(&merge(rows).await.unwrap()), [1, 1, 0, 0, 1]);
    assert_eq!(lake.rows().await, ["a,longer than a view", "b,short"]);
}
