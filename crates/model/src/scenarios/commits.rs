//! Writers among themselves: races, retries, crashes, batches and the ledger's spill.

use super::{A, ANONYMOUS, B, C, D, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, SETUP, Scenario};

pub(super) fn all() -> Vec<Scenario> {
    [retries(), batches(), overwrites()].concat()
}

fn retries() -> Vec<Scenario> {
    vec![
        Scenario::new("lost-reply")
            .actor(&[JOB, Write(0), Commit])
            .actor(&[JOB, Write(0), Commit])
            .faults(|faults| (faults.lost_replies, faults.failures) = (2, 1))
            .reaches(&[Event::LostReplyResolved, Event::Replayed]),
        Scenario::new("crash-and-rerun")
            .history(1)
            .actor(&[JOB, Write(0), Commit, Write(1), Commit, Finish])
            .actor(&[Begin("other"), Write(2), Commit])
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::Replayed, Event::DataDeleted]),
        Scenario::new("two-phase-race")
            .history(1)
            .first(A, &[JOB])
            .first(B, &[JOB])
            .first(C, &[JOB])
            .actor(&[Write(0), Write(1), Commit, Finish])
            .actor(&[Write(1), Write(2), Commit])
            .actor(&[Write(0), Write(2), Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Batched, Event::Replayed, Event::DataDeleted]),
        Scenario::new("four-attempts")
            .history(2)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB, Write(0)])
            .first(C, &[JOB, Write(1)])
            .first(D, &[JOB, Write(1)])
            .actor(&[Commit])
            .actor(&[Commit])
            .actor(&[Commit])
            .actor(&[Commit])
            .faults(|faults| faults.timeouts = 2)
            .reaches(&[Event::Replayed, Event::LostReplyResolved])
            .slow(),
        Scenario::new("giving-up")
            .history(1)
            .first(A, &[JOB])
            .first(B, &[JOB])
            .actor(&[Write(0), Commit, Write(0), Commit])
            .actor(&[Write(0), Commit, Finish])
            .impatient()
            .faults(|faults| (faults.timeouts, faults.failures) = (1, 1))
            .reaches(&[Event::OutcomeUnknown, Event::Replayed]),
        Scenario::new("giving-up-unconfirmed")
            .spilling()
            .history(1)
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit])
            .actor(&[Expire(2)])
            .impatient()
            .faults(|faults| faults.failures = 1)
            .reaches(&[Event::OutcomeUnknown, Event::NodeRead]),
        Scenario::new("foreign-writer")
            .history(1)
            .actor(&[JOB, Write(0), Commit])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Foreign(Other::Commit), Foreign(Other::CopyStamp)])
            .faults(|faults| (faults.lost_replies, faults.misses) = (1, 1))
            .reaches(&[Event::Replayed, Event::LostReplyResolved]),
        Scenario::new("lookup-and-forgetting")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB])
            .actor(&[Commit, ANONYMOUS, Write(1), Commit, Forget(3)])
            .actor(&[LookUp(0)])
            .waive(&[Promise::L1])
            .reaches(&[Event::FailedClosed]),
        Scenario::new("plain-append-restarts")
            .history(2)
            .first(A, &[Look])
            .actor(&[
                BeginAtOnce,
                Write(0),
                Commit,
                StopUnlessRestartable,
                ANONYMOUS,
                Write(0),
                Commit,
            ])
            .actor(&[Rollback(1)])
            .actor(&[ANONYMOUS, Write(1), Commit, Forget(4)])
            .waive(&[Promise::L1])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Restarted, Event::Fenced, Event::FailedClosed])
            .slow(),
    ]
}

fn batches() -> Vec<Scenario> {
    vec![
        Scenario::new("batch")
            .history(1)
            .first(A, &[JOB, Write(0), Write(1), Write(0), Receive])
            .first(B, &[JOB, Write(1), Write(2)])
            .first(C, &[JOB])
            .actor(&[CommitEach])
            .actor(&[CommitEach])
            .actor(&[Abort])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Batched, Event::Replayed, Event::Aborted]),
        Scenario::new("batch-with-a-bad-task")
            .history(1)
            .first(A, &[JOB, Write(0), Write(2), WriteBad(1), Write(3)])
            .first(B, &[JOB, Write(2)])
            .actor(&[CommitEach])
            .actor(&[Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Rejected, Event::Batched, Event::Replayed]),
        Scenario::new("pipeline")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Join(A), Write(0), Write(1)])
            .first(C, &[JOB, Write(2)])
            .actor(&[CommitEach])
            .actor(&[Succeed(A)])
            .actor(&[Commit, Foreign(Other::Commit), Foreign(Other::Commit), Expire(4)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Pipelined, Event::Zombie, Event::Replayed]),
        Scenario::new("spill")
            .spilling()
            .first(A, &[JOB, Write(0), Write(1), Commit])
            .first(B, &[JOB])
            .actor(&[Write(2), Commit, Write(3), Commit])
            .actor(&[Write(0), Write(3), CommitEach])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::NodeRead, Event::Replayed]),
        Scenario::new("spill-and-expiry")
            .spilling()
            .first(A, &[JOB, Write(0), Commit, Write(2)])
            .first(B, &[JOB, Write(1), Commit, Write(0), Write(2)])
            .actor(&[Commit])
            .actor(&[CommitEach])
            .actor(&[Expire(3)])
            .reaches(&[Event::Vanished, Event::MetadataDeleted, Event::Replayed]),
        Scenario::new("spill-and-forgetting")
            .spilling()
            .first(A, &[JOB, Write(0), Commit, Write(0)])
            .first(B, &[Begin("later"), Write(1), Commit, Write(1), Write(2)])
            .actor(&[Commit])
            .actor(&[CommitEach])
            .actor(&[Forget(2)])
            .waive(&[Promise::L1])
            .reaches(&[Event::FailedClosed, Event::MetadataDeleted, Event::Replayed]),
    ]
}

fn overwrites() -> Vec<Scenario> {
    vec![
        Scenario::new("overwrite-twice")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB, Write(1)])
            .first(C, &[JOB, Write(0)])
            .first(D, &[ANONYMOUS, Write(2)])
            .actor(&[Overwrite, Finish])
            .actor(&[Overwrite])
            .actor(&[Overwrite])
            .actor(&[Commit])
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::OverwriteRefused, Event::Replayed, Event::DataDeleted]),
        Scenario::new("overwrite-rolled-back")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .actor(&[Overwrite, JOB, Write(0), Overwrite])
            .actor(&[Rollback(1)])
            .faults(|faults| faults.timeouts = 2)
            .reaches(&[Event::Fenced, Event::Replayed]),
        Scenario::new("two-compactions")
            .history(1)
            .first(SETUP, &[JOB, Write(0), Commit])
            .first(C, &[JOB, Write(0), Write(1)])
            .actor(&[ANONYMOUS, WriteCompacted, Compact])
            .actor(&[ANONYMOUS, WriteCompacted, Compact])
            .actor(&[CommitEach])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Conflict, Event::Replayed]),
        Scenario::new("compaction-and-maintenance")
            .history(2)
            .first(A, &[ANONYMOUS, WriteCompacted])
            .first(B, &[JOB, Write(0)])
            .first(C, &[Look])
            .first(D, &[Look])
            .actor(&[Compact])
            .actor(&[Overwrite])
            .actor(&[Rollback(2)])
            .actor(&[Expire(3)])
            .reaches(&[Event::Conflict, Event::Fenced, Event::DataDeleted]),
    ]
}
