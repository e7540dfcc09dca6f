//! What an expiry deletes, and in which order.

use super::table::Table;
use super::*;

const WRITES: &[&str] = &["Put", "Copy", "Save", "Hint", "Checkpoint", "Delete", "Trim"];

/// Four snapshots, each of which has one file of another tool's to itself.
fn overwritten() -> Table {
    let mut table = Table::of(4);
    table.referenced = (1..=4).map(|id| (id, file(&id.to_string(), Origin::Other))).collect();
    table
}

#[test]
fn the_garbage_is_saved_before_the_snapshots_go_and_its_list_goes_last() {
    let mut table = overwritten();
    table.limits.span_max = 2;
    table.retention.guards = [4, 5].map(|slot| Guard { slot, target: 1 }).into();
    let expired = table.expire(4, Mode::Delete).unwrap();
    assert_eq!((expired.published, expired.snapshots), (Some(5), vec![1, 2, 3]));
    assert_eq!(
        table.asked_among(&["Expired", "Guards", "Entry", "Retained", "Outside"]),
        "Expired(1..=2) Expired(3..=3) Guards Entry(5) Retained(4..=4) Outside(1)"
    );
    assert_eq!(
        table.asked_among(WRITES),
        "Put(5) SaveGarbage HintLatest(5) Checkpoint(4) DeleteEntry(1) DeleteEntry(2) \
         DeleteEntry(3) HintEarliest(4) TrimLog(4) DeleteGuard(4) DeleteFiles(1,2) DeleteFiles(3) \
         DeleteFiles(list)"
    );
}

#[test]
fn a_dry_run_finds_the_same_and_writes_nothing() {
    let mut table = overwritten();
    let expired = table.expire(3, Mode::DryRun).unwrap();
    assert_eq!((names(&expired.files), &expired.snapshots[..]), (vec!["1", "2"], &[1, 2][..]));
    assert_eq!(table.asked_among(WRITES), "");
}

#[test]
fn a_dry_run_counts_what_the_coordinator_holds_once() {
    let mut table = Table::coordinated(100, 4);
    let copied = table.sessions[&1].pending[0].clone();
    table.log.insert(2, copied);
    assert_eq!(table.expire(4, Mode::DryRun).unwrap().snapshots, [1, 2, 3]);
    assert_eq!(table.asked_among(WRITES), "");
    assert_eq!(table.expire(4, Mode::Delete).unwrap().snapshots, [1, 2, 3]);
}

#[test]
fn an_expiry_with_nothing_to_do_writes_nothing() {
    let mut table = Table::of(2);
    assert_eq!(table.expire(0, Mode::Delete), Ok(Expired::default()));
    assert_eq!(table.asked_among(WRITES), "");
}

#[test]
fn a_list_that_an_earlier_expiry_left_is_completed() {
    let mut table = Table::of(2);
    table.expire(2, Mode::Delete).unwrap();
    let (lists, files) = (vec![Path::parse("old").unwrap()], vec![file("1", Origin::Other)]);
    table.answer("ReadGarbage", 1, Response::Garbage { lists, files });
    table.expire(0, Mode::Delete).unwrap();
    assert_eq!(
        table.asked_among(WRITES),
        "SaveGarbage HintLatest(3) HintEarliest(2) TrimLog(2) DeleteFiles(1) DeleteFiles(old,list)"
    );
}

#[test]
fn a_consumer_holds_the_floor_back() {
    for (next, held_at, count) in [(2, Some(2), 1), (3, None, 2), (4, None, 2)] {
        let mut table = overwritten();
        table.retention.consumer = Some(next);
        let expired = table.expire(3, Mode::Delete).unwrap();
        assert_eq!((expired.held_at, expired.snapshots.len()), (held_at, count));
    }
}

#[test]
fn a_consumer_below_the_floor_keeps_the_files_of_its_snapshots() {
    let mut table = Table::of(7);
    table.raise_floor(4, false);
    table.limits.span_max = 3;
    table.retention.consumer = Some(2);
    let (shared, own) = (file("shared", Origin::Other), file("own", Origin::Other));
    table.referenced = vec![(1, shared.clone()), (1, own), (2, shared)];
    assert_eq!(names(&table.expire(0, Mode::Delete).unwrap().files), ["own"]);
    assert_eq!(
        table.asked_among(&["Expired", "Retained"]),
        "Expired(1..=1) Expired(2..=3) Retained(4..=6) Retained(7..=7)"
    );
}

#[test]
fn a_file_that_its_task_may_still_publish_outlives_an_expired_snapshot() {
    let mut table = Table::of(2);
    table.referenced = vec![(1, file_of("open", run(0, 0, 0), 1))];
    assert_eq!(table.expire(2, Mode::Delete).unwrap().files, []);
    assert_eq!(table.asked_among(&["Save"]), "");
}

#[test]
fn without_a_checkpoint_the_snapshots_stay() {
    let mut table = overwritten();
    table.answer("Checkpoint", 1, VANISHED);
    assert!(table.expire(2, Mode::Delete).unwrap().snapshots.is_empty());
    assert_eq!(table.asked_among(&["Delete", "Trim"]), "DeleteFiles(1) DeleteFiles(list)");
}

#[test]
fn any_other_bad_answer_ends_the_expiry() {
    for (start, response, fault) in [
        ("DeleteEntry", VANISHED, Fault::Vanished),
        ("ReadGarbage", Response::Files(Vec::new()), Fault::Permanent),
    ] {
        let mut table = overwritten();
        table.answer(start, 1, response);
        assert_eq!(error(table.expire(2, Mode::Delete)), Error::Storage(fault));
        assert_eq!(table.asked_among(&["DeleteFiles"]), "");
    }
}
