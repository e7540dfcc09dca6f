//! Tables with a coordinator: registration, backfill and release, beside writers and readers.

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, SETUP, Scenario};

/// A batch that is never due.
const NEVER: u32 = 100;

pub(super) fn all() -> Vec<Scenario> {
    [handovers(), backfills(), maintenance()].concat()
}

/// Snapshot 1 is an append, and snapshot 2 the registration.
fn registered(name: &'static str, batch: u32) -> Scenario {
    Scenario::new(name).history(1).first(SETUP, &[Register(batch)])
}

/// The same, with two commits that are not backfilled.
fn with_backlog(name: &'static str) -> Scenario {
    registered(name, NEVER).first(SETUP, &[ANONYMOUS, Write(8), Commit, Write(9), Commit])
}

fn handovers() -> Vec<Scenario> {
    vec![
        Scenario::new("registration-and-plain-writer")
            .history(1)
            .first(A, &[Look])
            .first(B, &[Look])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Register(1), JOB, Write(0), Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::RegistrationVoid, Event::Replayed]),
        Scenario::new("registration-repeated")
            .actor(&[Register(1), JOB, Write(0), Commit])
            .actor(&[Register(1)])
            .faults(|faults| (faults.crashes, faults.lost_replies) = (1, 1))
            .reaches(&[Event::Replayed]),
        registered("release", NEVER)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB, Write(1)])
            .first(C, &[Look])
            .actor(&[Commit, Look])
            .actor(&[Commit])
            .actor(&[Release])
            .reaches(&[Event::BacklogRead]),
        registered("release-resumed", 1)
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit, Register(1)])
            .actor(&[Release])
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::LostReplyResolved]),
        registered("forced-release", 1)
            .first(A, &[JOB, Write(0), Commit, Write(0), Write(1)])
            .first(SETUP, &[Foreign(Other::LoseCoordinator)])
            .actor(&[Commit])
            .actor(&[ForceRelease, JOB, Write(1), Commit])
            .waive(&[Promise::L1])
            .faults(|faults| (faults.timeouts, faults.bad_hints) = (1, 1))
            .reaches(&[Event::Replayed]),
        registered("store-without-conditions", 1)
            .ignoring_conditions()
            .first(A, &[Look])
            .first(B, &[Look])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[JOB, Write(0), Write(1), Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed]),
    ]
}

fn backfills() -> Vec<Scenario> {
    vec![
        registered("coordinated-batches", 2)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Join(A), Write(0), Write(1)])
            .first(C, &[Join(A), Write(2)])
            .actor(&[Commit])
            .actor(&[CommitEach])
            .actor(&[Succeed(A)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed, Event::LostReplyResolved, Event::Pipelined]),
        registered("crash-before-backfill", 1)
            .actor(&[JOB, Write(0), Commit])
            .actor(&[JOB, Write(1), Commit])
            .faults(|faults| (faults.crashes, faults.lost_replies) = (1, 1))
            .reaches(&[Event::Replayed, Event::LostReplyResolved]),
        with_backlog("two-backfillers")
            .first(C, &[ANONYMOUS, Write(0)])
            .actor(&[Backfill])
            .actor(&[Backfill])
            .actor(&[Commit])
            .faults(|faults| (faults.timeouts, faults.failures) = (1, 1)),
        with_backlog("reader-during-backfill")
            .first(B, &[ANONYMOUS, Write(0)])
            .first(C, &[Look])
            .actor(&[Look])
            .actor(&[Commit, Backfill])
            .actor(&[Look])
            .faults(|faults| (faults.misses, faults.bad_hints, faults.failures) = (1, 1, 1))
            .reaches(&[Event::BacklogRead]),
        registered("fork", 1)
            .first(A, &[JOB, Write(0), Commit, Write(1)])
            .actor(&[Commit])
            .actor(&[Foreign(Other::Commit)])
            .actor(&[JOB, Write(1), Commit])
            .waive(&[Promise::L1])
            .reaches(&[Event::Forked]),
    ]
}

fn maintenance() -> Vec<Scenario> {
    vec![
        with_backlog("expiry-and-backlog")
            .first(A, &[Look])
            .first(B, &[Look])
            .actor(&[Backfill])
            .actor(&[Expire(4)])
            .actor(&[JOB, Write(0), Commit])
            .faults(|faults| faults.bad_hints = 1)
            .reaches(&[Event::LateBackfill]),
        registered("late-backfill-of-a-release", 1)
            .first(B, &[Look])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Release, ANONYMOUS, Write(1), Commit, Write(2), Commit, Expire(5)])
            .faults(|faults| (faults.timeouts, faults.bad_hints) = (1, 1))
            .reaches(&[Event::LateBackfill, Event::Zombie]),
        registered("clean-and-backlog", NEVER)
            .first(SETUP, &[ANONYMOUS, Write(8), Commit, ANONYMOUS, Write(9), Overwrite])
            .first(A, &[Look])
            .first(B, &[Look])
            .first(C, &[Look])
            .actor(&[Clean])
            .actor(&[Rollback(3)])
            .actor(&[Backfill]),
    ]
}
