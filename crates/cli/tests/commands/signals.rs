//! Loads that are interrupted, fenced or killed between their first file and their commit.

use std::process::{Child, Command};
use std::time::Duration;

use crate::support::{Lake, counts, message, object};

const LOAD: &str = "load t in --job j --parallelism 1";

pub(crate) fn signal(child: &Child, name: &str) {
    let command = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
}

/// A load that is frozen while it reads a long second file, with the first one written.
fn frozen_load() -> (Lake, Child) {
    let lake = Lake::new();
    lake.write_ids("in/a.csv", 0..3);
    lake.write("in/b.csv", format!("id,part\n3,0\n{}4,1\n", ",\n".repeat(1_000_000)));
    lake.json("create t --like in/a.csv");
    let mut child = lake.start(LOAD);
    while lake.data_files().is_empty() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(1));
    }
    signal(&child, "STOP");
    (lake, child)
}

fn assert_resumes(lake: &Lake) {
    assert_eq!(lake.data_files().len(), 0);
    lake.write_ids("in/b.csv", 3..5);
    assert_eq!(counts(&lake.json(LOAD)), [2, 0, 5]);
    lake.assert_holds(0..5);
}

#[test]
fn an_interrupted_load_removes_its_files() {
    let (lake, child) = frozen_load();
    signal(&child, "INT");
    signal(&child, "CONT");
    message(&object(child, 1), "interrupted");
    assert_resumes(&lake);
}

#[test]
fn an_aborted_load_does_not_abort_again() {
    let (lake, child) = frozen_load();
    assert_eq!(lake.json("abort t j --dry-run")["files_deleted"], 1);
    assert_eq!(lake.json("abort t j")["files_deleted"], 1);
    signal(&child, "CONT");
    message(&object(child, 1), "aborted");
    assert_eq!(lake.kinds(), ["abort"]);
    assert_resumes(&lake);
}

#[test]
fn a_killed_load_is_cleaned_once_it_is_old_enough() {
    let (lake, mut child) = frozen_load();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(lake.json("clean t")["files_deleted"], 0);
    assert_eq!(lake.json("clean t --older-than 0s --dry-run")["files_deleted"], 1);
    assert_eq!(lake.json("clean t --older-than 0s")["files_deleted"], 1);
    assert_resumes(&lake);
}
