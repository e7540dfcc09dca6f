//! `merge` and `sql`.

use serde_json::{Value, json};

use crate::support::{Lake, assert_says, object};

const EVOLVING: &str = " --option row-tracking.enabled=true --option data-evolution.enabled=true";

fn stock(options: &str) -> Lake {
    let lake = Lake::new();
    lake.json(&format!("create t --schema id~BIGINT,code~STRING,n~INT{options}"));
    lake.write("old.csv", "id,code,n\n1,001,10\n2,002,20\n");
    lake.json("load t old.csv");
    lake
}

fn counts(merged: &Value) -> Value {
    ["num_matched", "num_inserted", "num_unchanged", "snapshot_id"]
        .map(|it| merged[it].clone())
        .into()
}

fn rows(lake: &Lake) -> String {
    lake.text("sql --table t=t SELECT~*~FROM~t~ORDER~BY~id", 0).0.replace('\n', " ")
}

#[test]
fn merges_each_kind_of_file() {
    let lake = stock("");
    lake.write("a.csv", "ID;Code\n2;007\n3;008\n");
    assert_eq!(counts(&lake.json("merge t a.csv --on id --job a")), json!([1, 1, 0, 2]));
    assert_says(&lake.text("merge t a.csv --on id --job a", 0).0, &["committed before"]);
    assert_eq!(rows(&lake), "id,code,n 1,001,10 2,007,20 3,008, ");

    lake.write("b.jsonl", "{\"id\":1,\"code\":\"x\",\"n\":5}\n{\"id\":2,\"n\":25}\n{\"id\":9}\n");
    let merged = lake.json("merge t b.jsonl --on id --update n --update-if s.n>t.n --no-insert");
    assert_eq!(counts(&merged), json!([2, 0, 1, 3]));

    lake.json("sql --file b=b.jsonl --to c.parquet SELECT~id,n~FROM~b");
    assert_eq!(counts(&lake.json("merge t c.parquet --on id --no-update")), json!([2, 1, 2, 4]));
    assert_eq!(rows(&lake), "id,code,n 1,001,10 2,007,25 3,008, 9,, ");

    lake.write("empty.csv", "");
    assert_eq!(counts(&lake.json("merge t empty.csv --on id")), json!([0, 0, 0, null]));
}

#[test]
fn a_bad_source_merges_nothing() {
    let lake = stock("");
    let cases = [
        ("id,n\n3,1\n1,1\n1,2\n", "\"id\" = 1"),
        ("id,n\n1,1\n3,1.5\n", "line 3"),
        ("id,m\n1,1\n", "\"m\""),
        ("n\n1\n", "no column \"id\""),
    ];
    for (content, part) in cases {
        lake.write("bad.csv", content);
        assert_says(&lake.fail("merge t bad.csv --on id", 1, "invalid_input"), &[part]);
    }
    lake.fail("merge t old.csv --on id --no-update --no-insert", 2, "usage");
    lake.fail("merge t old.csv --on id --memory-limit 1KB", 2, "usage");
    lake.fail("sql --table t=t --file t=old.csv SELECT~1", 2, "usage");
    lake.fail("sql --table t=t --to x.csv INSERT~INTO~t(id)~VALUES(5)", 2, "usage");
    lake.assert_holds([1, 2]);
}

#[test]
fn sql_writes_once_and_prints_json() {
    let lake = stock("");
    let insert = "sql --table t=t --file f=old.csv --job a INSERT~INTO~t(id)~SELECT~id+2~FROM~f";
    assert_eq!(lake.json(insert), json!({"num_inserted": 2, "snapshot_id": 2, "replayed": false}));
    assert_eq!(lake.json(insert)["replayed"], true);
    let delete = "MERGE INTO t USING (VALUES (3)) s(id) ON t.id = s.id WHEN MATCHED THEN DELETE";
    assert_eq!(
        lake.json(&format!("sql --table t=t {}", delete.replace(' ', "~")))["num_deleted"],
        1
    );
    let expected = json!({"columns": ["ids"], "row_count": 1, "rows": [{"ids": 7}]});
    assert_eq!(lake.json("sql --table t=t SELECT~sum(id)~AS~ids~FROM~t"), expected);
}

#[test]
#[cfg(unix)]
fn an_interrupted_merge_removes_what_it_spilled() {
    let lake = stock("");
    let endless = "MERGE INTO t USING range(100000000000) ON id = value WHEN MATCHED THEN DELETE";
    let words = format!("sql --table t=t --memory-limit 4MiB {}", endless.replace(' ', "~"));
    let (before, mut child) = (lake.files(""), lake.start(&words));
    while lake.files("") == before {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    crate::signals::signal(&child, "INT");
    crate::support::message(&object(child, 3), "interrupted");
    assert_eq!(lake.files(""), before);
}

#[test]
fn six_processes_merge_the_same_new_key() {
    for options in ["", EVOLVING] {
        let lake = stock(options);
        let source = |n| {
            lake.write(&format!("{n}.csv"), format!("id,n\n3,{n}\n"));
            format!("merge t {n}.csv --on id")
        };
        let commands: Vec<_> = (0..6).map(source).collect();
        let merges: Vec<_> = commands.iter().map(|words| lake.start(words)).collect();
        let merged: Vec<_> = merges.into_iter().map(|merge| object(merge, 0)).collect();
        let sum = |key| merged.iter().map(|it| it[key].as_u64().unwrap()).sum::<u64>();
        assert_eq!((sum("num_inserted"), sum("num_matched")), (1, 5));
        lake.assert_holds([1, 2, 3]);
    }
}
