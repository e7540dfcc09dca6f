//! Finding the head and its state.

use super::table::Table;
use super::*;
use crate::ledger::Found;

/// The requests with which a process that knows nothing finds the head from `hint`.
fn cold(table: &mut Table, hint: SnapshotId) -> String {
    (table.known, table.hint) = (None, Some(hint));
    assert_eq!(table.look().unwrap().head(), table.log.values().last());
    table.asked()
}

#[test]
fn a_known_view_is_probed_from_in_growing_steps() {
    let mut table = Table::of(1);
    table.look().unwrap();
    table.aside(|table| table.append(8));
    assert_eq!(table.look().unwrap().id(), 9);
    assert_eq!(table.asked(), "Read(2) Read(3) Read(4) Read(6) Read(10) Read(8) Read(9) Read(1)");
}

#[test]
fn a_hint_whose_parent_stands_needs_no_listing() {
    assert_eq!(cold(&mut Table::of(3), 3), "ReadHint Read(3) Read(2) Read(4) Read(3)");
}

#[test]
fn any_other_hint_leads_to_a_listing() {
    let mut table = Table::of(3);
    assert!(cold(&mut table, 9).starts_with("ReadHint Read(9) ListHighest Read(3)"));
    assert!(cold(&mut table, 1).starts_with("ReadHint Read(1) ListHighest"));
    table.log.insert(1, LogEntry::new(1, Uuid(1), None, "".into()));
    assert!(cold(&mut table, 2).starts_with("ReadHint Read(2) Read(1) ListHighest"));
    table.append_foreign();
    assert!(cold(&mut table, 4).starts_with("ReadHint Read(4) ListHighest"));
}

#[test]
fn a_listed_snapshot_that_is_gone_starts_the_search_over() {
    let mut table = Table::of(2);
    table.answer("ListHighest", 1, Response::Id(Some(9)));
    table.look().unwrap();
    assert!(table.asked().starts_with("ReadHint ListHighest Read(9) ReadHint ListHighest Read(2)"));
}

#[test]
fn a_table_with_a_hint_is_never_taken_for_empty() {
    let mut table = Table::of(0);
    table.hint = Some(1);
    assert_eq!(table.look(), Err(Error::Unresolvable));
    let round = "ReadHint Read(1) ListHighest";
    assert_eq!(table.asked(), format!("{round} {round} Pause(Contention(2)) {round}"));
}

#[test]
fn a_reader_takes_a_foreign_head_without_its_state() {
    let mut table = Table::of(1);
    table.append_foreign();
    assert_eq!(
        table.run(FindHead::new(None, crate::CommitPoint::Put, table.limits)).unwrap().as_ref(),
        table.log.get(&2)
    );
    assert_eq!(table.asked_among(&["Continues"]), "");
}

#[test]
fn a_scan_walks_down_to_the_known_head_without_reading_it() {
    let mut table = Table::of(2);
    let known = table.look().unwrap();
    table.append_foreign();
    table.append_foreign();
    assert_eq!(table.look().unwrap().state(), known.state());
    assert_eq!(table.asked(), "Read(3) Read(4) Read(5) Read(3) Continues(4) Continues(3) Read(2)");
}

#[test]
fn a_scan_that_breaks_takes_the_carried_stamp_or_knows_nothing_below() {
    for is_carried in [false, true] {
        let mut table = Table::of(2);
        table.look().unwrap();
        table.append_foreign();
        let stamp = table.log[&2].stamp().filter(|_| is_carried).cloned();
        table.answer("Continues", 9, Response::Bool(false));
        table.answer("Carried", 9, Response::Stamp(stamp));
        let since = table.look().unwrap().state().ledger.since();
        let has_listed = table.asked().contains("ListHighest");
        assert_eq!((since, has_listed), if is_carried { (0, false) } else { (2, true) });
    }
}

#[test]
fn a_view_fences_what_began_before_its_rollback_or_its_ledger() {
    let fences = |table: &mut Table, runs: [Run; 3]| {
        let view = table.look().unwrap();
        runs.map(|run| view.fences(run.job, run.began, &Found::default()))
    };
    let mut table = Table::of(2);
    table.rollback(1).unwrap();
    assert_eq!(fences(&mut table, [2, 3, 4].map(|began| run(0, 0, began))), [true, false, false]);
    let mut table = Table::of(3);
    table.raise_floor(3, true);
    assert_eq!(fences(&mut table, [1, 2, 3].map(|bound| run(0, bound, 4))), [true, false, false]);
}
