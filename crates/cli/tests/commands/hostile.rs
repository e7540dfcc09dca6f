//! Names and values that are not tame, and files that are damaged.

use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{Lake, assert_says, counts, object, streams};

const CODES: &str = "\u{1b}[2J\u{7}\u{9b}\u{202e}\r\nforged";

#[track_caller]
fn assert_tame(lake: &Lake, words: &str, status: i32) {
    for words in [words.to_owned(), format!("--json {words}")] {
        let (out, err) = lake.text(&words, status);
        let text = out + &err;
        assert!(text.contains("forged") && !text.contains("\nforged"), "{text:?}");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
    }
}

#[cfg(unix)]
#[test]
fn names_and_values_stay_data() {
    let lake = Lake::new();
    let values = ["../../../up", "/root", "..", "a=1,b", CODES];
    let rows =
        values.iter().zip(0..).map(|(value, id)| format!("{}\n", json!({"id": id, "p": value})));
    lake.write(&format!("in/{CODES}.jsonl"), rows.collect::<String>());
    let job = format!("../../../{CODES}");
    let load = format!("load lake/t in --job {job} --partition-by p --metadata {CODES}={CODES}");
    assert_eq!(counts(&lake.json(&load)), [1, 0, 5]);
    assert_eq!(counts(&lake.json(&load)), [0, 1, 0]);
    assert_eq!(lake.files("").len(), lake.files("lake/t").len() + 1);
    assert_eq!(lake.json("jobs lake/t")["jobs"][0]["name"], job);
    for row in lake.json("scan lake/t")["rows"].as_array().unwrap() {
        assert_eq!(row["p"], values[row["id"].as_u64().unwrap() as usize]);
    }
    let (rows, _) = lake.text("scan lake/t --json", 0);
    assert!(rows.contains("\\u009b\\u202e"), "{rows:?}");

    lake.write("empty.csv", "");
    lake.json(r"load lake/t empty.csv --overwrite-partition p=a=1\,b");
    assert_eq!(lake.json("scan lake/t")["row_count"], 4);
    lake.json("load lake/t empty.csv --overwrite");
    for (words, status) in [
        (format!("jobs lake/t {job}"), 0),
        ("history lake/t".into(), 0),
        ("expire lake/t --keep 1 --dry-run".into(), 0),
        (format!("jobs lake/t {CODES}"), 1),
        (format!("scan {CODES}"), 1),
        (format!("scan lake/t --columns {CODES}"), 1),
        (format!("load lake/t {CODES}"), 1),
        (CODES.into(), 2),
        (format!("scan t --{CODES}"), 2),
        (format!("scan t --limit {CODES}"), 2),
        (format!("load t in --commit {CODES}"), 2),
    ] {
        assert_tame(&lake, &words, status);
    }
    assert_tame(&lake, &format!("{} -vv", load.replace("lake/t", &format!("lake/{CODES}"))), 0);
}

fn two_loads() -> Lake {
    let lake = Lake::new();
    lake.write_ids("a.csv", 0..50);
    lake.json("load t a.csv --job j");
    lake.json("load t a.csv");
    lake
}

#[test]
fn a_damaged_file_is_named() {
    let lake = two_loads();
    for path in lake.files("t") {
        let name = path.file_name().unwrap().to_str().unwrap();
        if ["LATEST", "EARLIEST"].contains(&name) {
            continue;
        }
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() / 2]).unwrap();
        let problems = object(lake.start("check t"), 1)["problems"].to_string();
        assert_says(&problems, &[name]);
        for words in ["scan t", "load t a.csv --job j"] {
            let output = lake.start(words).wait_with_output().unwrap();
            if !output.status.success() {
                assert_says(&streams(output, 1).0, &["\"corrupt\"", name]);
            }
        }
        fs::write(&path, whole).unwrap();
    }
    assert_eq!(lake.text("check t --rows", 0).0, "No problems found.\n");
}

#[test]
fn a_scan_that_fails_midway_gives_no_partial_result() {
    let lake = two_loads();
    for path in lake.data_files() {
        let whole = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!(object(lake.start("scan t"), 1).as_object().unwrap().len(), 1);
        lake.fail("scan t --to out.csv", 1, "corrupt");
        assert!(!lake.path("out.csv").exists());
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn random_damage_to_parquet_never_shows_a_panic() {
    let (lake, mut random) = (two_loads(), StdRng::seed_from_u64(7));
    lake.json("scan t --to in.parquet");
    let stored = lake.data_files().remove(0);
    for (path, words) in
        [(stored, "check t --rows"), (lake.path("in.parquet"), "load u in.parquet")]
    {
        let (whole, mut refusals) = (fs::read(&path).unwrap(), 0);
        for _ in 0..12 {
            let mut bytes = whole.clone();
            bytes[random.random_range(4..whole.len() / 2)] ^= random.random_range(1..=255);
            fs::write(&path, bytes).unwrap();
            let output = lake.start(&format!("{words} --no-fsync")).wait_with_output().unwrap();
            let status = i32::from(!output.status.success());
            streams(output, status);
            refusals += status;
        }
        assert!(refusals > 0, "{words}");
    }
}
