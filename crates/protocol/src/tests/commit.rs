//! What a commit decides about each group.

use super::table::Table;
use super::*;

/// The run of all tests here, on a table of one snapshot.
const RUN: Run = Run { job: JobId { bound: 1, token: Token(0) }, began: 1 };

fn of(tasks: &[Task]) -> Group {
    Group { tasks: tasks.into(), ..append(RUN, &[]) }
}

fn empty(key: &str) -> Task {
    Task { payload: Payload::Empty, rows: 0, ..task(RUN, key) }
}

fn unchecked(key: &str) -> Task {
    Task { payload: Payload::Unchecked, ..task(RUN, key) }
}

fn overwrite(tasks: &[Task], scope: u128, clears: bool) -> Group {
    Group { effect: Effect::Overwrite { scope: Digest(scope), clears }, ..of(tasks) }
}

/// The snapshot that was made, and for each task with a receipt whether it is a replay.
fn summary(verdict: Verdict) -> (Option<SnapshotId>, Vec<Option<bool>>) {
    let Acknowledgement { tasks, published, .. } = verdict.unwrap();
    (published, tasks.into_iter().map(|task| task.map(|(_, is_replay)| is_replay)).collect())
}

#[test]
fn files_are_trusted_for_ten_minutes_by_the_process_that_wrote_them() {
    let payloads = [Some(1), Some(0), Some(-1), None].map(|it| Payload::of_files(it, 600_000));
    assert_eq!(payloads[0], Payload::Written);
    assert_eq!(payloads[1..], [Payload::Unchecked; 3]);
}

#[test]
fn a_key_takes_one_content() {
    let mut table = Table::of(1);
    let (first, key) = (task(RUN, "a"), TaskKey::new("a"));
    let other = Task { digest: Some(Digest(2)), ..first.clone() };
    let clash = table.commit(of(&[first.clone(), other.clone()]));
    assert_eq!(error(clash), Error::DuplicateKey { key: key.clone() });

    let twice = table.commit(of(&[first.clone(), first.clone(), empty("b")]));
    assert_eq!(summary(twice), (Some(2), vec![Some(false), Some(true), None]));
    assert_eq!(summary(table.commit(of(&[first]))), (None, vec![Some(true)]));
    assert_eq!(error(table.commit(of(&[other]))), Error::ContentChanged { key, snapshot: 2 });
}

#[test]
fn of_two_attempts_in_one_batch_only_the_stored_one_is_no_replay() {
    let mut table = Table::of(1);
    let other = Task { attempt: Attempt(2), ..task(RUN, "a") };
    let alone = Group { effect: Effect::AppendAlone, ..of(&[task(RUN, "b"), other]) };
    let groups = vec![append(RUN, &["c"]), alone, append(RUN, &["a"])];
    let verdicts = table.call(|context| Commit::new(groups, context, None, Sharing::Never));
    let replays: Vec<_> = verdicts.into_iter().map(|verdict| summary(verdict).1).collect();
    assert_eq!(replays[1..], [vec![Some(false), Some(true)], vec![Some(false)]]);
}

#[test]
fn a_job_overwrites_once() {
    let (mut table, a) = (Table::of(1), [task(RUN, "a")]);
    assert_eq!(summary(table.commit(overwrite(&a, 0, false))), (Some(2), vec![Some(false)]));
    let with_empty = overwrite(&[task(RUN, "a"), empty("b")], 0, false);
    assert_eq!(summary(table.commit(with_empty)), (None, vec![Some(true), None]));
    let b = [task(RUN, "b")];
    for other in [overwrite(&b, 0, false), overwrite(&a, 1, false), of(&b)] {
        assert_eq!(error(table.commit(other)), Error::OverwriteChanged { snapshot: 2 });
    }
    table.abort(RUN);
    let fenced = table.commit(overwrite(&b, 0, false));
    assert_eq!(error(fenced), Error::OverwriteChanged { snapshot: 2 });
}

#[test]
fn an_overwrite_without_rows_is_published_only_if_it_clears() {
    let mut table = Table::of(1);
    assert_eq!(summary(table.commit(overwrite(&[], 0, false))).0, None);
    let groups = vec![overwrite(&[], 0, true), of(&[])];
    let verdicts = table.call(|context| Commit::new(groups, context, None, Sharing::Never));
    assert_eq!(verdicts.into_iter().map(|it| summary(it).0).collect::<Vec<_>>(), [Some(2), None]);
    assert_eq!(summary(table.commit(overwrite(&[], 0, true))).0, None);
}

#[test]
fn each_snapshot_of_a_call_bears_its_own_faults() {
    let (mut table, puts) = (Table::of(1), std::cell::Cell::new(0));
    table.twist("Put", 6, move |table, request| match puts.replace(puts.get() + 1) % 3 {
        2 => table.serve(request),
        _ => UNANSWERED,
    });
    let groups = vec![overwrite(&[task(RUN, "a")], 0, false), append(run(7, 0, 0), &["b"])];
    let verdicts = table.call(|context| Commit::new(groups, context, None, Sharing::Never));
    assert!(verdicts.iter().all(Result::is_ok), "{verdicts:?}");
    assert_eq!(table.asked_among(&["Put"]), "Put(2) Put(2) Put(2) Put(3) Put(3) Put(3)");
}

#[test]
fn a_head_below_the_bound_takes_nothing() {
    assert_eq!(error(Table::of(1).commit(append(run(0, 2, 2), &["a"]))), Error::HistoryChanged);
}

#[test]
fn a_refusal_is_final_once_every_run_behind_it_is_fenced() {
    let mut table = Table::of(1);
    table.abort(RUN);
    let mut certainty = |group| table.commit(group).unwrap_err().certainty();
    assert_eq!(certainty(append(RUN, &["a"])), Certainty::NeverCommitted);
    assert_eq!(certainty(of(&[task(run(0, 1, 2), "a")])), Certainty::NotByThisCall);
}

#[test]
fn files_of_another_process_are_looked_for_until_that_is_answered() {
    let mut table = Table::of(1);
    table.answer("FindMissing", 1, TRANSIENT);
    table.answer("Put", 1, TAKEN);
    table.commit(of(&[unchecked("a")])).unwrap();
    assert_eq!(table.asked_among(&["FindMissing", "Put"]), "FindMissing FindMissing Put(2) Put(2)");
}

#[test]
fn a_missing_file_fails_its_task_unless_another_attempt_has_won() {
    for has_won in [false, true] {
        let mut table = Table::of(1);
        table.twist("FindMissing", 1, move |table, _| {
            if has_won {
                table.aside(|table| drop(table.commit(append(RUN, &["a"]))));
            }
            Response::Tasks(vec![TaskAt { group: 0, task: 0 }])
        });
        let verdict = table.commit(of(&[unchecked("a"), unchecked("b")]));
        if has_won {
            assert_eq!(summary(verdict), (Some(3), vec![Some(true), Some(false)]));
        } else {
            assert_eq!(error(verdict), Error::FilesMissing { key: TaskKey::new("a") });
        }
    }
}

#[test]
fn a_conflict_with_an_older_head_is_checked_again() {
    let mut table = Table::of(1);
    table.look().unwrap();
    table.aside(|table| table.append(1));
    let removed = Difference::Removed { is_matched: true };
    table.answer("Differences", 1, Response::Differences(vec![removed]));
    let merge = Group { effect: Effect::Merge, ..append(RUN, &["a"]) };
    assert_eq!(summary(table.commit(merge)).0, Some(3));
    assert_eq!(table.asked_among(&["Differences"]), "Differences Differences");
}

#[test]
fn a_compaction_conflicts_only_over_its_own_files() {
    for is_matched in [false, true] {
        let patched = Difference::Patched { is_matched, shares_columns: true, may_match: true };
        for difference in [Difference::Removed { is_matched }, patched] {
            assert_eq!(Effect::Compact.conflicts_with(difference), is_matched);
        }
    }
}

#[test]
fn a_merge_that_cannot_be_compared_fails_alone() {
    let mut table = Table::of(1);
    table.answer("Differences", 9, Response::Rejected);
    let groups = vec![Group { effect: Effect::Merge, ..append(RUN, &["a"]) }, append(RUN, &["b"])];
    let verdicts = table.call(|context| Commit::new(groups, context, None, Sharing::Never));
    assert_eq!(verdicts.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_rejected_batch_is_halved_until_its_bad_group_is_alone_and_then_grows_again() {
    let mut table = Table::of(1);
    table.twist("Stage", 99, |table, request| match request.groups().contains(&1) {
        true => Response::Rejected,
        false => table.serve(request),
    });
    let groups = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|key| append(RUN, &[key]));
    let verdicts = table.call(|context| Commit::new(groups.into(), context, None, Sharing::Never));
    let snapshots = verdicts.into_iter().map(|it| it.map_or(0, |it| it.published.unwrap()));
    assert_eq!(snapshots.collect::<Vec<_>>(), [2, 0, 3, 4, 4, 5, 5, 5]);
}

#[test]
fn only_a_stale_run_that_stored_nothing_may_start_again() {
    use crate::error::Puts;
    let allows = |error, puts| Failure::new(error, puts).allows_restart();
    assert!(allows(Error::Fenced { epoch: 2 }, Puts::None));
    assert!(!allows(Error::Fenced { epoch: 2 }, Puts::Resolved));
    assert!(!allows(Error::Aborted, Puts::None));
}

#[test]
fn certainties_have_their_published_names() {
    let all = [Certainty::NeverCommitted, Certainty::NotByThisCall, Certainty::Unknown];
    assert_eq!(all.map(Certainty::as_str), ["never_committed", "not_by_this_call", "unknown"]);
}
