//! Processes that commit each other's tasks. A follower may stop waiting at any moment, and a
//! leader may read the inbox at any moment, so no scenario relies on who leads.

use lakelatch_protocol::Sharing::{AfterLoss, AtOnce};

use super::{A, ANONYMOUS, B, C, JOB, prepared};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, ONE_OFF, Op, SETUP, Scenario};

const LEADER: &[Op] = &[Lead, Post, ClearInbox];
/// A plain append, which is written once more if its commit allows it.
const APPEND: &[Op] = &[Offer(AtOnce), BeginAgain, Write(ONE_OFF), Commit];

pub(super) fn all() -> Vec<Scenario> {
    [crowds(), notices(), maintenance()].concat()
}

fn crowds() -> Vec<Scenario> {
    vec![
        prepared("leader-and-followers")
            .first(B, &[ANONYMOUS, Write(1)])
            .first(C, &[JOB, Write(0), Write(2)])
            .actor(&[Offer(AtOnce)])
            .actor(LEADER)
            .actor(&[Offer(AfterLoss)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Served, Event::Batched, Event::Replayed]),
        Scenario::new("sharing-and-crashes")
            .history(1)
            .actor(&[JOB, Write(0), Offer(AtOnce), Finish])
            .actor(LEADER)
            .faults(|faults| (faults.crashes, faults.lost_replies) = (1, 1))
            .reaches(&[Event::Served, Event::Replayed, Event::DataDeleted]),
        prepared("two-leaders")
            .actor(&[Offer(AtOnce)])
            .actor(LEADER)
            .actor(LEADER)
            .faults(|faults| (faults.timeouts, faults.failures) = (1, 1))
            .reaches(&[Event::Served]),
        prepared("offer-with-a-bad-task")
            .first(A, &[WriteBad(1), Write(3)])
            .first(B, &[ANONYMOUS, Write(2)])
            .actor(&[Offer(AtOnce)])
            .actor(LEADER)
            .reaches(&[Event::Served, Event::Rejected]),
        prepared("offer-given-up")
            .actor(&[Offer(AtOnce), Discard])
            .actor(LEADER)
            .impatient()
            .faults(|faults| faults.failures = 1)
            .reaches(&[Event::OutcomeUnknown]),
        Scenario::new("sharing-with-a-coordinator")
            .first(SETUP, &[Register(2)])
            .first(A, &[JOB, Write(0)])
            .first(B, &[Look])
            .first(C, &[Look])
            .actor(&[Offer(AtOnce)])
            .actor(LEADER)
            .actor(&[Release])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Served]),
    ]
}

fn notices() -> Vec<Scenario> {
    vec![
        Scenario::new("old-notice")
            .history(1)
            .first(A, &[JOB, Write(0), Commit])
            .actor(&[Rollback(1), JOB, Write(0), Offer(AtOnce)])
            .actor(&[Lead, Post, Lead, Post])
            .reaches(&[Event::Served]),
        // C stalls at a put of both of A's tasks, while B's snapshot at that id expires.
        prepared("notice-meets-zombie")
            .first(C, &[Join(A), Write(0), Write(1)])
            .actor(&[Offer(AtOnce), Write(1), Commit])
            .actor(&[Lead, Post, Foreign(Other::Commit), Foreign(Other::Commit), Expire(4)])
            .actor(&[Commit])
            .reaches(&[Event::Zombie]),
    ]
}

fn maintenance() -> Vec<Scenario> {
    let beside = |name, script: &[Op]| {
        prepared(name).actor(&[Offer(AtOnce), JOB, Write(0), Commit]).actor(LEADER).actor(script)
    };
    let append = |name| {
        Scenario::new(name)
            .history(1)
            .first(A, &[ANONYMOUS, Write(ONE_OFF)])
            .first(B, &[Look])
            .first(C, &[Look])
    };
    vec![
        beside("offer-and-abort", &[Join(A), Abort]).reaches(&[
            Event::Served,
            Event::Aborted,
            Event::DataDeleted,
        ]),
        beside("offer-and-rollback", &[Rollback(1)]).reaches(&[Event::Served, Event::Fenced]),
        beside("offer-and-clean", &[Clean]).reaches(&[
            Event::Served,
            Event::Aborted,
            Event::DataDeleted,
        ]),
        append("offer-and-expiry")
            .first(C, &[JOB, Write(1)])
            .actor(APPEND)
            .actor(LEADER)
            .actor(&[Commit, Expire(3)])
            .reaches(&[Event::Served, Event::OutcomeUnknown, Event::Zombie]),
        append("offer-and-two-rollbacks")
            .actor(APPEND)
            .actor(&[Lead, Post])
            .actor(&[Rollback(1), Rollback(2)])
            .reaches(&[Event::Served, Event::Fenced, Event::Replayed]),
        append("closed-offer-and-two-rollbacks")
            .first(SETUP, &[JOB, Write(1), Commit, Write(2), Commit])
            .first(A, &[Hear(3)])
            .actor(APPEND)
            .actor(&[Lead, Expire(3), Rollback(3), Rollback(4)])
            .reaches(&[Event::OutcomeUnknown]),
        append("offer-and-foreign-rollback")
            .first(SETUP, &[JOB, Write(1), Commit])
            .first(A, &[Look])
            .actor(APPEND)
            .actor(&[Foreign(Other::RollbackDownward(1)), Lead, JOB, Write(2), Commit, Expire(3)])
            .foreign_maintenance()
            .waive(&[Promise::S2])
            .reaches(&[Event::IdReused]),
        prepared("offer-and-all-maintenance")
            .actor(&[Offer(AtOnce)])
            .actor(LEADER)
            .actor(&[Clean, Expire(2)])
            .actor(&[Rollback(1)])
            .reaches(&[Event::Served, Event::Aborted, Event::Fenced, Event::DataDeleted])
            .slow(),
    ]
}
