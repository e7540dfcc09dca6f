//! What all commands share: help, wrong usage, logs and pipes.

use serde_json::Value;

use crate::support::{Lake, assert_says, message, object, streams};

const COMMANDS: [&str; 11] = [
    "load t in.csv",
    "create t --like in.csv",
    "scan t",
    "history t",
    "jobs t",
    "check t",
    "abort t j",
    "rollback t --to 1",
    "expire t --keep 1",
    "clean t",
    "compact t",
];

#[test]
fn every_command_has_an_example_and_takes_the_shared_flags() {
    let lake = Lake::new();
    for words in COMMANDS {
        let name = words.split(' ').next().unwrap();
        assert_says(&lake.text(&format!("{name} --help"), 0).0, &[&format!("  lakelatch {name} ")]);
        let shared = format!("{words} --json --no-fsync --branch main --storage-option a=b");
        let failure = object(lake.command(&shared).spawn().unwrap(), 1);
        message(&failure, if words.contains("in.csv") { "invalid_input" } else { "not_found" });
    }
    assert!(lake.files("").is_empty());
}

#[test]
fn wrong_usage_exits_with_2() {
    let lake = Lake::new();
    for words in [
        "",
        "nonsense",
        "load t",
        "load t a.csv --commit never",
        "load t a.csv --parallelism 0",
        "load t a.csv --overwrite --overwrite-written-partitions",
        "load t a.csv --commit incremental --overwrite",
        "load t a.csv --commit incremental --overwrite-written-partitions",
        "load t a.csv --commit incremental --overwrite-partition a=1",
        "load t a.csv --overwrite-partition a",
        "create t",
        "create t --like a.csv --schema a~INT",
        "expire t",
        "expire t --keep 0",
        "clean t --older-than 5",
        "jobs t --dry-run",
        "rollback t",
    ] {
        lake.fail(words, 2, "usage");
        let (out, err) = lake.text(words, 2);
        assert!(out.is_empty() && err.starts_with("error: "), "{words}: {out}{err}");
    }
    message(&object(lake.command("scan --bad --json").spawn().unwrap(), 2), "usage");
    assert_eq!(lake.json("--version")["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_value_of_a_storage_option_is_never_shown() {
    let lake = Lake::new();
    for (words, status) in [
        ("--storage-option hunter2", 2),
        ("--storage-option=hunter2", 2),
        ("--storage-option =hunter2", 2),
        ("--storage-option secret_access_key hunter2", 2),
        ("--storage-option --secret_access_key=hunter2", 2),
        ("--storage-options=secret_access_key=hunter2", 2),
        ("--storage-option secret_access_key= hunter2", 2),
        ("--storage-option secret_access_key=hunter2 -vv", 1),
    ] {
        let (out, err) = lake.text(&format!("history t {words}"), status);
        assert!(!(out + &err).contains("hunter2"), "{words}: {err}");
    }
    // The client is never built, so nothing is sent.
    let settings =
        "endpoint=http://127.0.0.1:1 access_key_id=a secret_access_key=b timeout=hunter2";
    let flags: String = settings.split(' ').map(|it| format!(" --storage-option {it}")).collect();
    let (_, err) = lake.text(&format!("history s3://bucket/t{flags}"), 1);
    assert!(err.contains("timeout") && !err.contains("hunter2"), "{err}");
}

#[test]
fn logs_go_to_standard_error_on_request() {
    let lake = Lake::new();
    lake.write_ids("in.csv", 0..3);
    let by_flag = lake.command("load t in.csv --json -v").output();
    let by_variable = lake.command("load t in.csv --json").env("LAKELATCH_LOG", "debug").output();
    for output in [by_flag, by_variable] {
        let (out, err) = streams(output.unwrap(), 0);
        assert_eq!(serde_json::from_str::<Value>(&out).unwrap()["rows"], 3);
        assert_says(&err, &["DEBUG", "lakelatch"]);
    }
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let lake = Lake::new();
    lake.write_ids("in.csv", 0..3);
    for words in ["load t in.csv", "scan t", "scan t --json", "--help", "history t"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let (_, err) = streams(lake.command(words).stdout(writer).output().unwrap(), 0);
        assert_eq!(err, "", "{words}");
    }
    lake.assert_holds(0..3);
}
