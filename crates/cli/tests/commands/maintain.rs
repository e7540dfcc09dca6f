//! The commands that inspect and maintain a table.

use serde_json::{Value, json};

use crate::support::{Lake, assert_says, counts};

/// Snapshots 1 to 3 hold the jobs `j0` to `j2`, of three rows each.
fn three_loads() -> Lake {
    let lake = Lake::new();
    for index in 0..3 {
        lake.write_ids(&format!("{index}.csv"), index * 3..index * 3 + 3);
        lake.json(&format!("load t {index}.csv --job j{index} --metadata turn={index}"));
    }
    lake
}

#[test]
fn history_and_jobs_describe_the_loads() {
    let lake = three_loads();
    let history = lake.json("history t --limit 2");
    let [newest, _] = &history["snapshots"].as_array().unwrap()[..] else { panic!("{history}") };
    assert_eq!(
        json!(["id", "kind", "rows", "total_rows", "metadata"].map(|key| &newest[key])),
        json!([3, "append", 3, 9, {"turn": "2"}])
    );
    assert_says(&lake.text("history t", 0).0, &["turn=0", &newest["time"].as_str().unwrap()[..19]]);

    let receipts = json!([{"key": "1.csv", "snapshot_id": 2, "rows": 3}]);
    let job = json!({"name": "j1", "state": "committed", "bound": 1, "receipts": receipts});
    assert_eq!(lake.json("jobs t")["jobs"][1], job);
    assert_eq!(lake.json("jobs t j1")["jobs"], json!([job]));
    assert_says(&lake.text("jobs t j1", 0).0, &["1.csv"]);
    lake.fail("jobs t nope", 1, "not_found");
    lake.fail("abort t nope", 1, "not_found");
}

#[test]
fn a_rollback_lets_undone_jobs_load_again() {
    let lake = three_loads();
    assert_eq!(lake.json("rollback t --to 1"), json!({"snapshot_id": 4}));
    lake.assert_holds(0..3);
    assert_eq!(counts(&lake.json("load t 0.csv --job j0")), [0, 1, 0]);
    assert_eq!(counts(&lake.json("load t 1.csv --job j1")), [1, 0, 3]);
    lake.assert_holds(0..6);
    lake.fail("rollback t --to 99", 1, "not_found");
}

#[test]
fn compaction_and_expiry_keep_rows_and_receipts() {
    let lake = three_loads();
    assert_eq!(lake.json("compact t")["snapshot_id"], 4);
    assert_eq!(lake.json("compact t")["snapshot_id"], Value::Null);
    for words in ["--older-than 7d", "--keep 1 --older-than 90m", "--keep 4"] {
        assert_eq!(lake.json(&format!("expire t {words}"))["snapshots_deleted"], 0);
    }
    let before = lake.files("t");
    let foreseen = lake.json("expire t --keep 1 --dry-run");
    assert_eq!((&foreseen["snapshots"], lake.files("t")), (&json!([1, 2, 3]), before));

    let expired = lake.json("expire t --keep 1");
    assert_eq!(expired["snapshots_deleted"], 3);
    assert_eq!(expired["files_deleted"], foreseen["files"].as_array().unwrap().len());
    assert_eq!((lake.data_files().len(), lake.rows_on_disk()), (1, 9));
    lake.fail("scan t --snapshot 1", 1, "snapshot_expired");
    assert_eq!(counts(&lake.json("load t 0.csv --job j0")), [0, 1, 0]);
    lake.assert_holds(0..9);
}

#[test]
fn a_job_whose_receipts_are_forgotten_has_an_unknown_outcome() {
    let lake = three_loads();
    lake.json("expire t --keep 1 --forget-receipts");
    for mode in ["two-phase", "incremental"] {
        let words = format!("load t 0.csv --job j0 --commit {mode}");
        let message = lake.fail(&words, 3, "evidence_missing");
        assert!(message.contains("--reset") && !message.contains("Committed nothing"), "{message}");
    }
    lake.json("jobs t --reset j0 --dry-run");
    assert_eq!(lake.json("jobs t j0")["jobs"][0]["state"], "evidence_missing");
    lake.assert_holds(0..9);

    lake.json("jobs t --reset j0");
    lake.write_ids("0.csv", 9..10);
    assert_eq!(counts(&lake.json("load t 0.csv --job j0")), [1, 0, 1]);
    lake.assert_holds(0..10);
}

#[test]
fn an_overwrite_and_an_expiry_leave_only_the_live_rows_on_disk() {
    let lake = three_loads();
    lake.write_ids("new.csv", 100..104);
    let before = lake.json("scan t")["row_count"].clone();
    assert_eq!(lake.json("load t new.csv --overwrite")["rows_removed"], before);
    assert_eq!(lake.rows_on_disk(), 13);
    lake.json("expire t --keep 1");
    assert_eq!(lake.rows_on_disk(), 4);
    lake.assert_holds(100..104);
}
