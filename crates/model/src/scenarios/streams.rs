//! Consumers of one stream. Each reads on from its own cursors, until an error tells it better.

use lakelatch_protocol::Sharing::AtOnce;

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, Op, SETUP, Scenario};

const ONE: Op = Consume([1, 0]);
const TWO: Op = Consume([2, 0]);

pub(super) fn all() -> Vec<Scenario> {
    [consumers(), maintenance(), seeks(), other_tools()].concat()
}

/// Snapshot 2 has the first offset of the first source, and three actors know that.
fn begun(name: &'static str) -> Scenario {
    let scenario = Scenario::new(name).history(1).first(SETUP, &[ONE, Commit]);
    [A, B, C].into_iter().fold(scenario, |scenario, actor| scenario.first(actor, &[Locate]))
}

fn consumers() -> Vec<Scenario> {
    vec![
        Scenario::new("rival-consumers")
            .history(1)
            .actor(&[Locate, Consume([2, 1]), Commit, ONE, Commit])
            .actor(&[Locate, ONE, Commit, Consume([2, 1]), Commit])
            .faults(|faults| (faults.lost_replies, faults.timeouts) = (1, 1))
            .reaches(&[Event::Misplaced, Event::Replayed, Event::LostReplyResolved]),
        Scenario::new("consumer-crashes")
            .actor(&[Locate, ConsumeGap([1, 0]), Commit, Consume([1, 1]), Commit])
            .actor(&[Locate, TWO, Commit])
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::Misplaced, Event::Replayed]),
        begun("batches-in-one-snapshot")
            .first(A, &[ONE, ConsumeRange((0, 1, 2)), ConsumeGap([1, 0]), JOB, Write(0), ONE])
            .actor(&[CommitEach])
            .actor(&[TWO, Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Batched, Event::Replayed]),
        begun("pipelined-batches")
            .first(A, &[ONE])
            .first(B, &[ConsumeRange((0, 2, 3))])
            .actor(&[Commit])
            .actor(&[Succeed(A)])
            .actor(&[Rollback(1)])
            .reaches(&[Event::Pipelined, Event::Misplaced]),
        begun("offered-batches")
            .actor(&[ONE, Offer(AtOnce), Discard])
            .actor(&[Consume([0, 1]), Lead, Post, ClearInbox])
            .actor(&[TWO, Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Served, Event::Batched, Event::Misplaced]),
        Scenario::new("stream-with-a-coordinator")
            .first(SETUP, &[Register(2)])
            .actor(&[Locate, ONE, Commit, ONE, Commit])
            .actor(&[Locate, TWO, Commit])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Misplaced, Event::Replayed]),
        Scenario::new("range-below-the-first")
            .actor(&[ConsumeRange((0, 2, 3)), Commit])
            .actor(&[ONE, Commit])
            .waive(&[Promise::S9])
            .reaches(&[Event::Misplaced]),
        begun("batch-discarded")
            .actor(&[ONE, Commit, Discard])
            .actor(&[ONE, Commit, ONE, Commit, Discard])
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::DataDeleted]),
    ]
}

fn maintenance() -> Vec<Scenario> {
    let consumer = [ONE, Commit, ONE, Commit, Locate];
    vec![
        begun("stream-and-rollback")
            .actor(&consumer)
            .actor(&[Rollback(2), Rollback(1)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Misplaced, Event::Fenced]),
        // Without a fence in between, only the positions tell that the consumer is ahead.
        begun("consumer-that-missed-a-rollback")
            .first(A, &[ONE, Commit])
            .actor(&[Look, ONE, Commit, Locate])
            .actor(&[Rollback(2)])
            .actor(&[Rollback(1)])
            .reaches(&[Event::Misplaced]),
        begun("stream-and-clean")
            .actor(&[ONE, Commit])
            .actor(&[TWO, Commit])
            .actor(&[Clean])
            .reaches(&[Event::Aborted, Event::DataDeleted]),
        begun("stream-and-expiry")
            .actor(&[ONE, Commit])
            .actor(&[ONE, Commit, ANONYMOUS, WriteCompacted, Compact, Expire(4)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Zombie, Event::DataDeleted, Event::Replayed]),
        Scenario::new("stream-and-forgetting")
            .spilling()
            .first(A, &[Consume([1, 1]), Commit])
            .first(SETUP, &[JOB, Write(0), Commit, Write(1), Commit])
            .actor(&[Look, ONE, Commit, Locate])
            .actor(&[Forget(3)])
            .waive(&[Promise::S5])
            .reaches(&[Event::NodeRead, Event::MetadataDeleted]),
        // The second batch is in snapshot 4 alone, and no other file's search comes near it.
        Scenario::new("sweep-of-a-late-batch")
            .first(A, &[ONE, Commit, ONE])
            .history(2)
            .first(A, &[Commit, ANONYMOUS, Write(1), Overwrite, Expire(1), ONE, Commit])
            .actor(&[Clean])
            .actor(&[Expire(4), Expire(5)])
            .reaches(&[Event::DataDeleted]),
        begun("stream-and-all-maintenance")
            .actor(&[ONE, Commit])
            .actor(&[TWO, Commit, Expire(3)])
            .actor(&[Clean, Rollback(2)])
            .reaches(&[Event::Aborted, Event::Fenced, Event::DataDeleted])
            .slow(),
    ]
}

/// After a seek, offsets are left out or committed again because it says so.
fn seeks() -> Vec<Scenario> {
    let sought = |scenario: Scenario| scenario.waive(&[Promise::S1, Promise::S9]);
    vec![
        sought(begun("seek-beside-a-writer"))
            .actor(&[ONE, Commit])
            .actor(&[Seek(3)])
            .actor(&[DropStream])
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::Misplaced, Event::OutcomeUnknown]),
        sought(begun("seek-beside-a-zombie"))
            .first(A, &[ONE])
            .first(B, &[TWO, Commit])
            .actor(&[Commit])
            .actor(&[Clean])
            .actor(&[Seek(1)])
            .reaches(&[Event::Aborted, Event::DataDeleted]),
    ]
}

fn other_tools() -> Vec<Scenario> {
    let consumer = [Locate, ONE, Commit];
    let foreign = |name, script: &[Other]| {
        let script = Vec::from_iter(script.iter().copied().map(Foreign));
        Scenario::new(name)
            .history(1)
            .actor(&consumer)
            .actor(&consumer)
            .actor(&script)
            .foreign_maintenance()
    };
    let expiry = [Other::Commit, Other::Commit, Other::Expire(4)];
    vec![
        foreign("stream-and-foreign-expiry", &expiry).reaches(&[Event::FailedClosed]),
        foreign("stream-and-foreign-clean-up", &expiry).of_changes().reaches(&[Event::Replayed]),
        foreign("stream-and-foreign-restore", &[Other::Restore(1)]).reaches(&[Event::FailedClosed]),
        foreign("stream-and-foreign-rollback", &[Other::RollbackDownward(1), Other::Commit])
            .reaches(&[Event::IdReused]),
    ]
}
