//! The loop that publishes: its round trips, its limits, and what it knows when it fails.

use super::table::Table;
use super::*;

const RUN: Run = Run { job: JobId { bound: 0, token: Token(0) }, began: 0 };

fn commit(table: &mut Table) -> Verdict {
    table.commit(append(RUN, &["a"]))
}

/// Commits behind a predecessor that has promised the known view, and ends with `last_view`.
fn follow(table: &mut Table, last_view: View) -> Verdict {
    let promised = table.known.clone();
    table.answer("AwaitPredecessor", 1, Response::View(Some(last_view)));
    table
        .call(|context| Commit::new(vec![append(RUN, &["a"])], context, promised, Sharing::Never))
        .remove(0)
}

#[test]
fn a_commit_from_a_known_head_takes_three_round_trips() {
    let mut table = Table::of(2);
    table.look().unwrap();
    let mut commit = || {
        let outcome =
            table.outcome(|it| Commit::new(vec![append(RUN, &["a"])], it, None, Sharing::Never));
        (outcome.wants_hint, table.asked())
    };
    assert_eq!(commit(), (true, "Stage(3)+Read(2) Put(3) Read(2)".into()));
    assert_eq!(commit(), (false, "Read(4) Read(3)".into()));
}

#[test]
fn the_first_snapshot_has_no_parent_to_confirm_it() {
    let mut table = Table::of(0);
    commit(&mut table).unwrap();
    assert!(table.asked().ends_with("Put(1) ReadHint ListHighest Read(1) ListHighest ListHighest"));
}

#[test]
fn a_snapshot_is_promised_once_its_put_has_created_it() {
    let mut table = Table::of(1);
    let mut step = Step::Continue(Commit::new(
        vec![append(RUN, &["a"])],
        table.context(),
        None,
        Sharing::Never,
    ));
    let mut promised = Vec::new();
    while let Step::Continue(commit) = step {
        promised.extend(commit.promise().map(|view| (view.id(), commit.request())));
        let response = table.serve(&commit.request());
        step = commit.resume(response);
    }
    assert_eq!(promised, [(2, Request::Read(1))]);
}

#[test]
fn a_successor_stages_at_once_and_puts_when_its_predecessor_is_confirmed() {
    let mut table = Table::of(2);
    let last_view = table.look().unwrap();
    follow(&mut table, last_view).unwrap();
    assert_eq!(table.asked(), "Stage(3) AwaitPredecessor Put(3) Read(2)");

    let last_view = table.look().unwrap();
    follow(&mut table, last_view).unwrap();
    assert_eq!(table.asked(), "AwaitPredecessor Read(4) Read(3)");
}

#[test]
fn a_successor_builds_on_where_its_predecessor_ended() {
    let mut table = Table::of(1);
    let promised = table.look().unwrap();
    table.append(1);
    let last_view = table.known.replace(promised).unwrap();
    follow(&mut table, last_view).unwrap();
    assert_eq!(table.asked(), "Stage(2) AwaitPredecessor Stage(3)+Read(2) Put(3) Read(2)");

    let mut table = Table::of(1);
    table.look().unwrap();
    follow(&mut table, View::default()).unwrap();
    assert!(table.asked().starts_with("Stage(2) AwaitPredecessor ReadHint"));
}

#[test]
fn each_kind_of_failure_is_borne_up_to_its_limit() {
    let contended = "Put(2) Pause(Contention(1)) Put(2) Pause(Contention(2)) Put(2)";
    let unanswered = "Put(2) Pause(Fault(1)) Put(2) Pause(Fault(2)) Put(2)";
    for (start, response, cause, asked) in [
        ("Put", TAKEN, Error::Contended, contended),
        ("Put", UNANSWERED, Error::Storage(Fault::Transient), unanswered),
        ("Stage", VANISHED, Error::Storage(Fault::Vanished), "Pause(Contention(1))"),
    ] {
        let mut table = Table::of(1);
        table.answer(start, 9, response);
        assert_eq!(error(commit(&mut table)), cause);
        assert_eq!(table.asked_among(&["Put", "Pause"]), asked);
    }
}

#[test]
fn an_unanswered_put_is_in_doubt_until_its_id_is_seen_taken() {
    for (rivals, certainty) in [(0, Certainty::Unknown), (1, Certainty::NotByThisCall)] {
        let mut table = Table::of(1);
        table.twist("Put", 1, move |table, _| {
            table.aside(|table| table.append(rivals));
            table.answer("Stage", 1, PERMANENT);
            UNANSWERED
        });
        assert_eq!(commit(&mut table).unwrap_err().certainty(), certainty);
    }
}

#[test]
fn a_snapshot_of_maintenance_that_the_format_rejects_is_not_staged_again() {
    let mut table = Table::of(2);
    table.answer("Stage", 1, Response::Rejected);
    assert_eq!(error(table.expire(2, Mode::Delete)), Error::Storage(Fault::Permanent));
}

#[test]
fn a_spilled_ledger_is_read_again_after_a_fault_but_not_for_ever() {
    let mut table = Table::of(0);
    table.limits.inline_max = 0;
    commit(&mut table).unwrap();
    let receipts = |table: &mut Table| table.call(|it| Inspect::new(Query::Receipts(RUN.job), it));
    table.answer("ReadNodes", 1, TRANSIENT);
    assert_eq!(receipts(&mut table).unwrap()[&RUN.job].receipts.len(), 1);
    assert_eq!(table.asked_among(&["ReadNodes", "Pause"]), "ReadNodes Pause(Fault(1)) ReadNodes");
    table.answer("ReadNodes", 1, Response::Nodes(Vec::new()));
    assert_eq!(error(receipts(&mut table)), Error::Storage(Fault::Permanent));
}

#[test]
fn patience_repeats_a_request_that_is_safe_to_repeat() {
    let mut table = Table::of(1);
    table.answer("ReadPin", 9, TRANSIENT);
    let found = table.run(Patient::new(FindPin::new("job".into()), table.limits));
    assert_eq!(found, Err(Error::Storage(Fault::Permanent)));
    assert_eq!(table.asked(), "ReadPin(0) Pause(Fault(1)) ReadPin(0) Pause(Fault(2)) ReadPin(0)");

    for start in ["Stage", "Put"] {
        let mut table = Table::of(1);
        table.look().unwrap();
        table.answer(start, 1, TRANSIENT);
        let commit = Commit::new(vec![append(RUN, &["a"])], table.context(), None, Sharing::Never);
        table.run(Patient::new(commit, table.limits)).value.remove(0).unwrap();
        assert!(table.asked().contains("Pause(Fault(1)) Read(2) Read(1) Stage(2) Put(2)"));
    }
}
