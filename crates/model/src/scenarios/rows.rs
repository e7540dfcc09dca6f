//! Commits whose order matters: merges, and writes to keyed tables.

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::Event;
use crate::scenario::Op::{self, *};
use crate::scenario::{SETUP, Scenario};
use crate::values::Edit::{self, Delete, DeleteWhere, Insert, Mark, Patch, Rewrite, Route, Upsert};

const COMPACTION: [Op; 3] = [ANONYMOUS, WriteCompacted, Compact];

pub(super) fn all() -> Vec<Scenario> {
    [merges(), conditions(), marks(), keyed()].concat()
}

fn merge(begin: Op, task: u8, edit: Edit) -> [Op; 4] {
    [begin, WriteEdit(task, edit), Merge, Recompute]
}

/// A table to which each of `edits` was committed, whose head all actors have seen.
fn table(name: &'static str, edits: &[Edit]) -> Scenario {
    let commit = |scenario: Scenario, (task, edit): (u8, &Edit)| {
        scenario.first(SETUP, &[ANONYMOUS, WriteEdit(task, *edit), Commit])
    };
    let scenario = (10..).zip(edits).fold(Scenario::new(name), commit);
    scenario.first(A, &[Look]).first(B, &[Look]).first(C, &[Look])
}

fn merges() -> Vec<Scenario> {
    let (rewrite, patch) = (Rewrite { key: 0, column: 0 }, Patch { key: 0, column: 0 });
    vec![
        table("two-merges-of-a-new-key", &[Insert(1)])
            .first(C, &[ANONYMOUS, WriteEdit(2, Insert(1))])
            .actor(&merge(ANONYMOUS, 0, rewrite))
            .actor(&merge(ANONYMOUS, 1, rewrite))
            .actor(&[Commit])
            .reaches(&[Event::Recomputed, Event::Rebased]),
        table("merge-retried", &[Insert(0)])
            .actor(&merge(JOB, 0, rewrite))
            .actor(&[JOB, WriteEdit(1, Insert(0)), Commit])
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::Recomputed, Event::Replayed, Event::LostReplyResolved]),
        table("merge-discarded", &[Insert(0)])
            .first(A, &[JOB, WriteEdit(0, rewrite)])
            .first(B, &[JOB, WriteEdit(1, Insert(0))])
            .actor(&[Merge, Discard])
            .actor(&[Commit])
            .faults(|faults| faults.timeouts = 1)
            .impatient()
            .reaches(&[Event::DataDeleted, Event::OutcomeUnknown]),
        table("merge-and-compaction", &[Insert(0), Insert(1)])
            .actor(&merge(ANONYMOUS, 0, rewrite))
            .actor(&COMPACTION)
            .actor(&merge(ANONYMOUS, 1, Rewrite { key: 1, column: 0 }))
            .reaches(&[Event::Recomputed, Event::Rebased]),
        table("merge-and-overwrite", &[Insert(0)])
            .actor(&merge(ANONYMOUS, 0, rewrite))
            .actor(&[ANONYMOUS, WriteEdit(1, Insert(1)), Overwrite])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Recomputed]),
        table("merge-and-maintenance", &[Insert(1), Insert(0)])
            .actor(&merge(JOB, 0, rewrite))
            .actor(&[Rollback(1)])
            .actor(&[ANONYMOUS, WriteEdit(1, Insert(1)), Commit, Expire(4)])
            .reaches(&[Event::Recomputed, Event::Rebased, Event::Fenced, Event::Zombie]),
        table("two-patches", &[Insert(0)])
            .actor(&merge(ANONYMOUS, 0, patch))
            .actor(&merge(ANONYMOUS, 1, patch))
            .actor(&merge(ANONYMOUS, 2, Patch { key: 0, column: 1 }))
            .reaches(&[Event::Recomputed, Event::Rebased]),
        table("patch-and-compaction", &[Insert(0), Insert(1)])
            .actor(&merge(ANONYMOUS, 0, patch))
            .actor(&COMPACTION)
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Recomputed, Event::Conflict]),
    ]
}

/// A row has the value 1 when it is inserted, and 2 after an update.
fn conditions() -> Vec<Scenario> {
    let update = Rewrite { key: 0, column: 0 };
    vec![
        // An append that does not match is no conflict, so the delete is never computed again.
        table("condition-and-appender", &[Insert(0), update])
            .actor(&[ANONYMOUS, WriteEdit(0, DeleteWhere(2)), Merge, Finish])
            .actor(&[ANONYMOUS, WriteEdit(1, Insert(1)), Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Rebased]),
        // The update makes a row match that the delete has read and left.
        table("condition-and-update", &[Insert(0)])
            .actor(&merge(JOB, 0, DeleteWhere(2)))
            .actor(&merge(ANONYMOUS, 1, update))
            .actor(&[Alter(0)])
            .reaches(&[Event::Recomputed]),
        table("condition-and-patch", &[Insert(0), Insert(1)])
            .actor(&merge(ANONYMOUS, 0, DeleteWhere(2)))
            .actor(&merge(ANONYMOUS, 1, Patch { key: 0, column: 0 }))
            .reaches(&[Event::Recomputed]),
        table("condition-retried", &[Insert(0)])
            .actor(&merge(JOB, 0, DeleteWhere(1)))
            .actor(&merge(JOB, 1, Rewrite { key: 1, column: 0 }))
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::Recomputed, Event::Replayed]),
    ]
}

fn marks() -> Vec<Scenario> {
    let (update, delete) = (|key| Mark { key, updates: true }, |key| Mark { key, updates: false });
    let one_file = |name| {
        let scenario = table(name, &[Insert(0), Insert(1)]).first(SETUP, &COMPACTION);
        scenario.first(A, &[Look]).first(B, &[Look]).first(C, &[Look])
    };
    vec![
        // The later is published on the earlier, without being computed again.
        one_file("marks-of-two-rows")
            .actor(&[ANONYMOUS, WriteEdit(0, update(0)), Merge, Finish])
            .actor(&[ANONYMOUS, WriteEdit(1, delete(1)), Merge, Finish])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Rebased]),
        one_file("marks-of-one-row")
            .actor(&merge(ANONYMOUS, 0, update(0)))
            .actor(&merge(ANONYMOUS, 1, delete(0)))
            .reaches(&[Event::Recomputed]),
        one_file("marks-and-compaction")
            .actor(&merge(ANONYMOUS, 0, delete(0)))
            .actor(&COMPACTION)
            .reaches(&[Event::Recomputed, Event::Conflict]),
    ]
}

fn keyed() -> Vec<Scenario> {
    let upsert = |value| Upsert { key: 0, value };
    let route = |key, value| Route { key, value };
    let filled = |name| table(name, &[upsert(7), upsert(8)]);
    vec![
        filled("keyed-compactions")
            .first(C, &[JOB, WriteEdit(0, upsert(1))])
            .actor(&COMPACTION)
            .actor(&COMPACTION)
            .actor(&[Commit, WriteEdit(0, upsert(1)), Commit])
            .reaches(&[Event::Conflict, Event::Replayed, Event::Rebased]),
        filled("keyed-writers")
            .first(A, &[JOB, WriteEdit(0, upsert(1))])
            .first(B, &[JOB, WriteEdit(1, Delete(0))])
            .actor(&[Commit])
            .actor(&[Commit])
            .actor(&COMPACTION)
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Rebased, Event::LostReplyResolved]),
        filled("keyed-rollback")
            .actor(&COMPACTION)
            .actor(&[Rollback(1)])
            .actor(&[JOB, WriteEdit(0, upsert(1)), Commit])
            .reaches(&[Event::Fenced, Event::Rebased]),
        // Whoever sees the first bucket full chooses the second.
        Scenario::new("dynamic-buckets")
            .actor(&[JOB, WriteEdit(0, route(0, 1)), Commit, FinishRewritten])
            .actor(&[
                ANONYMOUS,
                WriteEdit(1, route(1, 2)),
                Commit,
                WriteEdit(2, route(0, 3)),
                Commit,
            ])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Moved]),
        filled("keyed-without-commit-order")
            .actor(&[ANONYMOUS, WriteNumbered(0, upsert(1)), CommitChecked])
            .actor(&[ANONYMOUS, WriteNumbered(1, upsert(2)), CommitChecked])
            .actor(&COMPACTION)
            .reaches(&[Event::Conflict]),
    ]
}
