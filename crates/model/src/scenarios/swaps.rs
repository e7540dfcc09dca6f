//! A catalog that swaps. Pinning a name takes a snapshot there, so a job's first task has the id after next.

use lakelatch_protocol::Sharing::AtOnce;

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, ONE_OFF, Op, SETUP, Scenario};

const RUN: &[Op] = &[JOB, Write(0), Commit];
const CONSUME: &[Op] = &[Locate, Consume([1, 0]), Commit];

pub(super) fn all() -> Vec<Scenario> {
    [writers(), maintenance(), moves(), removals()].concat()
}

/// Snapshot 1 is an anonymous append.
fn table(name: &'static str) -> Scenario {
    Scenario::new(name).swapping().history(1)
}

fn other_tool(script: &[Other]) -> Vec<Op> {
    script.iter().copied().map(Foreign).collect()
}

fn writers() -> Vec<Scenario> {
    vec![
        Scenario::new("swaps-and-crashes")
            .swapping()
            .actor(&[JOB, Write(0), Commit, Finish])
            .actor(RUN)
            .faults(|faults| (faults.timeouts, faults.lost_replies, faults.crashes) = (1, 1, 1))
            .reaches(&[Event::Replayed, Event::LostReplyResolved, Event::DataDeleted]),
        table("swaps-and-a-branch")
            .actor(RUN)
            .actor(RUN)
            .actor(&other_tool(&[Other::Branch, Other::Commit, Other::Branch]))
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed]),
        table("swap-sent-twice")
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit, Discard])
            .actor(&[ANONYMOUS, Write(1), Commit])
            .impatient()
            .faults(|faults| (faults.lost_replies, faults.failures) = (1, 1))
            .reaches(&[Event::OutcomeUnknown, Event::LostReplyResolved]),
        table("swaps-and-sharing")
            .first(A, &[JOB, Write(0)])
            .actor(&[Offer(AtOnce)])
            .actor(&[Lead, Post, ClearInbox])
            .actor(&other_tool(&[Other::Branch, Other::Move(1)]))
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Served, Event::Adopted, Event::Fenced]),
        table("swaps-and-streams")
            .actor(&[CONSUME, CONSUME].concat())
            .actor(&[Locate, Consume([2, 0]), Commit])
            .actor(&other_tool(&[Other::Move(1), Other::Move(2)]))
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Misplaced, Event::Adopted]),
        table("swaps-and-alters")
            .actor(&[Alter(1)])
            .actor(&[Alter(1), Alter(2)])
            .actor(&other_tool(&[Other::Commit, Other::Move(1)]))
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed, Event::Adopted]),
    ]
}

fn maintenance() -> Vec<Scenario> {
    vec![
        table("swaps-and-rollback")
            .first(A, RUN)
            .actor(&[Write(1), Commit, JOB, Write(0), Commit])
            .actor(&[Rollback(1), Rollback(3)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Fenced, Event::Replayed]),
        table("swaps-and-expiry")
            .with_metadata()
            .first(A, &[JOB, Write(0), Overwrite, ANONYMOUS, Write(ONE_OFF)])
            .actor(&[Commit, BeginAgain, Write(ONE_OFF), Commit])
            .actor(&[Expire(3)])
            .actor(&[Rollback(1)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::DataDeleted, Event::RollbackRefused, Event::Fenced]),
        table("swaps-and-clean")
            .spilling()
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit])
            .actor(&[Clean])
            .actor(&[Reset("job"), JOB, Write(1), Commit])
            .reaches(&[Event::Aborted, Event::DataDeleted, Event::MetadataDeleted]),
    ]
}

/// Another tool moves the head back, forward or away. Every promise holds beside that.
fn moves() -> Vec<Scenario> {
    vec![
        table("moved-head")
            .first(A, RUN)
            .actor(&[Write(1), Commit, JOB, Write(0), Commit])
            .actor(RUN)
            .actor(&other_tool(&[Other::Move(1), Other::Commit, Other::Move(3)]))
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Adopted, Event::Fenced, Event::Replayed]),
        table("name-and-moved-head")
            .first(SETUP, RUN)
            .actor(&[RUN, RUN].concat())
            .actor(&other_tool(&[Other::Move(1), Other::Move(3)]))
            .reaches(&[Event::Adopted, Event::Replayed]),
        table("replaced-table")
            .actor(RUN)
            .actor(RUN)
            .actor(&other_tool(&[Other::Move(0), Other::Commit, Other::Move(3)]))
            .waive(&[Promise::L1])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Adopted, Event::FailedClosed])
            .slow(),
        table("picked-snapshot")
            .first(SETUP, RUN)
            .actor(RUN)
            .actor(&other_tool(&[Other::Move(2), Other::Pick(3), Other::Commit, Other::Purge(5)]))
            .waive(&[Promise::L1])
            .reaches(&[Event::FailedClosed]),
        table("moved-head-and-sweep")
            .first(A, &[JOB, Write(0), Commit, Write(0)])
            .first(B, &[Join(A)])
            .actor(&[Commit])
            .actor(&[Finish])
            .actor(&other_tool(&[Other::Move(2)]))
            .reaches(&[Event::Fenced, Event::DataDeleted]),
        // Snapshot 3 has a receipt that our rollback has taken back, and A's run began after that.
        table("sweep-of-a-moved-head")
            .first(SETUP, &[JOB, Write(0), Commit, Rollback(2)])
            .first(A, &[JOB, Write(0)])
            .first(C, &[Join(A)])
            .actor(&[Commit])
            .actor(&other_tool(&[Other::Move(3), Other::Move(4)]))
            .actor(&[Finish])
            .reaches(&[Event::Adopted]),
        table("moved-head-and-expiry")
            .with_metadata()
            .first(SETUP, &[JOB, Write(0), Overwrite])
            .actor(&[Expire(3)])
            .actor(&[Clean])
            .actor(&other_tool(&[Other::Move(1), Other::Commit]))
            .reaches(&[Event::DataDeleted, Event::Adopted]),
    ]
}

/// Another tool expires snapshots, or removes the files that it does not know.
fn removals() -> Vec<Scenario> {
    let beside = |name, ours: &[Op], theirs: &[Other]| {
        table(name).actor(ours).actor(ours).actor(&other_tool(theirs))
    };
    let removal = [Other::RemoveOrphans, Other::Commit, Other::Purge(9)];
    vec![
        beside("expiry-on-record", RUN, &[Other::Commit, Other::Commit, Other::Remove(9)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed]),
        table("moved-head-on-record")
            .first(SETUP, &[RUN, &[Write(1), Commit]].concat())
            .actor(RUN)
            .actor(&other_tool(&[Other::Move(3), Other::Commit, Other::Remove(9)]))
            .waive(&[Promise::L1])
            .reaches(&[Event::Replayed, Event::FailedClosed]),
        beside("expiry-off-record", RUN, &[Other::Move(1), Other::Commit, Other::Purge(9)])
            .waive(&[Promise::L1])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::FailedClosed]),
        beside("orphans-removed", RUN, &removal)
            .waive(&[Promise::L1])
            .reaches(&[Event::Replayed, Event::FailedClosed]),
        beside("nodes-removed", RUN, &removal)
            .spilling()
            .waive(&[Promise::S3, Promise::L1])
            .reaches(&[Event::Vanished]),
        beside("stream-and-orphans-removed", &[CONSUME, CONSUME].concat(), &removal)
            .waive(&[Promise::L1])
            .reaches(&[Event::FailedClosed]),
        beside(
            "claims",
            &[Claim],
            &[Other::Move(1), Other::RemoveOrphans, Other::Commit, Other::Purge(9)],
        )
        .faults(|faults| faults.timeouts = 1)
        .reaches(&[Event::Adopted]),
        table("claims-removed")
            .spilling()
            .actor(&[Claim])
            .actor(&[Claim])
            .actor(&[Claim])
            .actor(&other_tool(&[Other::RemoveOrphans]))
            .waive(&[Promise::S3, Promise::L1])
            .reaches(&[Event::NodeRead, Event::Vanished]),
        table("tag-in-a-catalog")
            .with_metadata()
            .first(SETUP, &[JOB, Write(0), Overwrite])
            .first(B, &[Look])
            .actor(&other_tool(&[Other::Tag(1)]))
            .actor(&[Expire(3)])
            .reaches(&[Event::DataDeleted]),
    ]
}
