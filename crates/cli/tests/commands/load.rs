//! `load`, `create` and `scan`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lake, assert_says, counts, object};

fn two_files() -> Lake {
    let lake = Lake::new();
    lake.write_ids("in/a.csv", 0..3);
    lake.write_ids("in/b.csv", 3..9);
    lake
}

#[test]
fn a_job_knows_its_files_wherever_they_are() {
    for mode in ["two-phase", "incremental"] {
        let lake = two_files();
        let flags = format!("--job j --commit {mode} --partition-by PART --option bucket=-1");
        let first = lake.json(&format!("load t in/a.csv in/b.csv {flags}"));
        assert_eq!((counts(&first), &first["job"]), ([2, 0, 9], &json!("j")));
        assert_eq!(first["snapshot_id"], lake.json("history t")["snapshots"][0]["id"]);
        let before = lake.files("t");

        let reordered = lake.json(&format!("load t in/b.csv in/a.csv {flags}"));
        let mut elsewhere = lake.command(&format!("load ../t a.csv b.csv {flags} --json"));
        let elsewhere = object(elsewhere.current_dir(lake.path("in")).spawn().unwrap(), 0);
        fs::rename(lake.path("in"), lake.path("moved")).unwrap();
        for again in [reordered, elsewhere, lake.json(&format!("load t moved {flags}"))] {
            assert_eq!((counts(&again), &again["snapshot_id"]), ([0, 2, 0], &Value::Null));
        }
        assert_eq!(lake.files("t"), before);

        lake.write_ids("moved/c.csv", 9..10);
        let added = lake.json(&format!("load t moved {flags} --stage-locally"));
        assert_eq!(counts(&added), [1, 2, 1]);
        assert_eq!(added["tasks"][2]["key"], "c.csv");

        for changed in [20..23, 0..0] {
            lake.write_ids("moved/a.csv", changed);
            let message = lake.fail(&format!("load t moved {flags}"), 1, "content_changed");
            assert_says(&message, &["moved/a.csv"]);
        }
        assert!(lake.kinds().iter().all(|kind| kind == "append"));
        lake.assert_holds(0..10);
    }
}

#[test]
fn two_files_with_one_name_need_a_root() {
    let lake = two_files();
    lake.write_ids("other/a.csv", 3..5);
    assert_says(&lake.fail("load t in/a.csv other/a.csv", 1, "invalid_input"), &["--root"]);
    assert_eq!(counts(&lake.json("load t in/a.csv other/a.csv --root .")), [2, 0, 5]);
}

#[test]
fn the_summary_says_what_a_second_run_does() {
    let lake = two_files();
    let (out, err) = lake.text("load t in", 0);
    assert_says(&out, &["Committed 2 files (9 rows) in snapshot 1", "load the rows again"]);
    assert_eq!(err, "");
    assert_eq!(lake.json("load t in")["job"], Value::Null);
    assert_eq!(lake.ids().len(), 18);
    lake.json("load t in --job j");
    let (out, _) = lake.text("load t in --job j", 0);
    assert_eq!(out, "Committed nothing.\nReplayed 2 files (9 rows), already in the table.\n");
}

#[test]
fn a_bad_file_stops_all_in_two_phases_and_only_itself_otherwise() {
    let lake = two_files();
    lake.json("create t --like in/a.csv");
    lake.write("in/ab.csv", "id,part\n9,0\nten,1\n");
    let place = ["in/ab.csv", "line 3", "column \"id\""];

    assert_says(&lake.fail("load t in/ab.csv --job j", 1, "invalid_input"), &place);
    assert!(lake.kinds().is_empty());
    let message = lake.fail("load t in --job j --parallelism 1", 1, "invalid_input");
    assert_says(&message, &["Committed nothing"]);
    assert_eq!((lake.kinds(), lake.rows_on_disk()), (vec!["abort".into()], 0));

    let message = lake.fail("load t in --job j --commit incremental", 1, "invalid_input");
    assert_says(&message, &place);
    assert_says(&message, &["Committed 2 files (9 rows)"]);
    lake.assert_holds(0..9);

    lake.write_ids("in/ab.csv", 9..11);
    assert_eq!(counts(&lake.json("load t in --job j")), [1, 2, 2]);
    lake.assert_holds(0..11);
}

#[test]
fn a_value_that_the_table_refuses_is_placed_in_its_file() {
    let lake = Lake::new();
    lake.write("a.csv", format!("id,code\n\n{}2,toolong\n", "1,ok\n".repeat(9000)));
    lake.json("create t --schema id~INT,code~VARCHAR(3)");
    let message = lake.fail("load t a.csv", 1, "invalid_input");
    assert_says(&message, &["\"a.csv\", line 9003, column \"code\""]);
}

#[test]
fn nothing_is_created_from_bad_arguments_or_files() {
    let lake = two_files();
    lake.write("ragged.csv", "id,part\n1,2\n\"3,4\n");
    lake.write("cut.parquet", b"PAR1\x15\x04\x15\x30\x15\x00");
    for words in [
        "in missing.csv",
        "in ragged.csv",
        "in cut.parquet",
        "in --partition-by nope",
        "in --schema id~NONSENSE",
        "in --schema id~DATE,part~INT",
        "in --option target-file-size=huge",
        "in --metadata lakelatch.stamp=1",
        "in --partition-by part --overwrite-partition part=x",
        "in --job=",
    ] {
        lake.fail(&format!("load t {words}"), 1, "invalid_input");
        assert!(!lake.path("t").exists(), "{words}");
    }
    for (flag, name) in [
        ("--primary-key id --format delta", "primary key"),
        ("--format delta --option bucket=2", "bucket"),
    ] {
        for command in ["load t in", "create t --like in"] {
            assert_says(&lake.fail(&format!("{command} {flag}"), 1, "unsupported"), &[name]);
        }
    }
    lake.fail("load t in --branch b", 1, "not_found");
    assert!(!lake.path("t").exists());
}

#[test]
fn empty_files_commit_nothing() {
    let lake = Lake::new();
    lake.write("empty.csv", "");
    lake.write("header.csv", "id,part\n");
    for (file, creates) in [("empty.csv", false), ("header.csv", true), ("empty.csv", true)] {
        let load = lake.json(&format!("load t {file} --job j"));
        assert_eq!((counts(&load), load["empty"].as_u64()), ([0, 0, 0], Some(1)));
        assert_eq!((&load["snapshot_id"], lake.path("t").exists()), (&Value::Null, creates));
    }
    lake.fail("create u --like empty.csv", 1, "invalid_input");
}

#[test]
fn an_existing_table_must_be_as_described() {
    let lake = two_files();
    let created = lake.json("create t --schema id~INT,part~INT --partition-by Part");
    assert_eq!(created["partition_by"], json!(["part"]));
    lake.fail("create t --like in", 1, "already_exists");
    assert_says(&lake.fail("load t in --partition-by id", 1, "invalid_input"), &["--partition-by"]);
    let message = lake.fail("load t in --schema id~BIGINT,part~INT", 1, "invalid_input");
    assert_says(&message, &["--schema"]);
    lake.json("load t in --schema ID~integer,~part~int --option file.compression=snappy");
    assert!(!fs::read_to_string(lake.path("t/schema/schema-0")).unwrap().contains("snappy"));
    lake.assert_holds(0..9);
}

#[test]
fn overwrites_replace_what_they_name_once() {
    let lake = two_files();
    lake.json("load t in --partition-by part");
    lake.write_ids("zero.csv", 30..31);
    lake.write_ids("one.csv", 31..32);

    lake.json("load t zero.csv --overwrite-written-partitions");
    lake.assert_holds([1, 2, 4, 5, 7, 8, 30]);
    lake.fail("load t one.csv --overwrite-partition part=2", 1, "invalid_input");
    lake.json("load t one.csv --overwrite-partition PART=1 --overwrite-partition part=2");
    lake.assert_holds(30..32);

    assert_eq!(counts(&lake.json("load t in --overwrite --job o")), [2, 0, 9]);
    lake.json("load t zero.csv");
    assert_eq!(counts(&lake.json("load t in --overwrite --job o")), [0, 2, 0]);
    lake.fail("load t in/a.csv --overwrite --job o", 1, "content_changed");
    lake.assert_holds((0..9).chain([30]));

    lake.json("expire t --keep 1");
    assert_eq!(lake.rows_on_disk(), 10);
}

#[test]
fn scans_select_and_write_files_that_load_back() {
    let lake = two_files();
    lake.json("load t in/a.csv");
    lake.json("load t in/b.csv");
    let scan = lake.json("scan t --snapshot 1 --columns part,id --limit 2");
    assert_eq!(scan["rows"], json!([{"part": 0, "id": 0}, {"part": 1, "id": 1}]));
    assert_eq!(lake.json("scan t --limit 0")["rows"], json!([]));
    assert_eq!(lake.text("scan t --limit 4", 0).0, "id,part\n0,0\n1,1\n2,2\n3,0\n");
    for format in ["parquet", "csv", "jsonl"] {
        assert_eq!(lake.json(&format!("scan t --to out.{format}"))["row_count"], 9);
        lake.json(&format!("load {format} out.{format}"));
        assert_eq!(lake.json(&format!("scan {format}"))["rows"], lake.json("scan t")["rows"]);
    }
    lake.fail("scan t --to out.xlsx", 2, "usage");
    lake.fail("scan t --snapshot 9", 1, "not_found");
    lake.fail("scan t --columns nope", 1, "invalid_input");
}

#[test]
fn a_table_inside_the_input_folder_is_not_loaded_into_itself() {
    let lake = two_files();
    assert_eq!(counts(&lake.json("load t . --job j")), [2, 0, 9]);
    assert_eq!(counts(&lake.json("load t . --job j")), [0, 2, 0]);
    assert_says(&lake.text("load ./t/ . --job j", 0).1, &["2 files in the table's own folder"]);
    assert_says(&lake.fail("load t t --overwrite", 1, "invalid_input"), &["own folder"]);
    assert_says(&lake.fail("load in in", 1, "invalid_input"), &["own folder"]);
    assert_says(&lake.fail("load in/a.csv in/b.csv", 1, "invalid_input"), &["folder first"]);
    lake.assert_holds(0..9);
    assert_eq!(lake.files("in").len(), 2);

    // As a glob would name it.
    let own = lake.data_files()[0].strip_prefix(lake.path("")).unwrap().display().to_string();
    assert_eq!(counts(&lake.json(&format!("load t in {own} --root . --job j"))), [0, 2, 0]);
    lake.write_ids("t/beside.csv", 9..10);
    assert_eq!(counts(&lake.json("load t t/beside.csv")), [1, 0, 1]);
    assert_eq!(lake.json("merge t . --on id")["num_matched"], 9);
    let inserted = lake.json("sql --table t=t --file f=. INSERT~INTO~t~SELECT~*~FROM~f");
    assert_eq!(inserted["num_inserted"], 9);
}
