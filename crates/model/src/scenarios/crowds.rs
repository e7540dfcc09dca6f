//! Writers beside several kinds of maintenance at once.

use super::{A, ANONYMOUS, B, C, D, JOB, prepared};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, SETUP, Scenario};

pub(super) fn all() -> Vec<Scenario> {
    let maintenance = |name| {
        prepared(name)
            .actor(&[Commit])
            .actor(&[Clean])
            .actor(&[Rollback(1)])
            .actor(&[Expire(2)])
            .reaches(&[Event::Aborted, Event::Fenced, Event::DataDeleted])
    };
    let our_expiry = |name, target| {
        Scenario::new(name)
            .history(3)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Look])
            .actor(&[Commit, Write(0), Commit])
            .actor(&[Expire(3)])
            .actor(&[Foreign(Other::RollbackUpward(target)), Foreign(Other::Commit)])
            .foreign_maintenance()
    };
    vec![
        maintenance("all-maintenance"),
        maintenance("all-maintenance-and-timeout").faults(|faults| faults.timeouts = 1).slow(),
        Scenario::new("all-maintenance-and-metadata")
            .spilling()
            .history(1)
            .first(SETUP, &[JOB, Write(0), Overwrite, ANONYMOUS, Write(1)])
            .first(A, &[Look])
            .first(B, &[Look])
            .first(C, &[Look])
            .actor(&[Clean])
            .actor(&[Rollback(1)])
            .actor(&[Expire(2)])
            .reaches(&[Event::Vanished, Event::MetadataDeleted, Event::DataDeleted])
            .slow(),
        Scenario::new("attempts-foreign-writer-and-expiry")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB, Write(0)])
            .first(D, &[Look])
            .actor(&[Commit, Finish])
            .actor(&[Commit])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Commit)])
            .actor(&[Expire(3)])
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::Zombie, Event::Replayed, Event::DataDeleted])
            .slow(),
        Scenario::new("abort-resume-rollback-expiry")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Join(A)])
            .first(C, &[Look])
            .first(D, &[Look])
            .actor(&[Commit, JOB, Write(0), Commit])
            .actor(&[Abort])
            .actor(&[Rollback(2)])
            .actor(&[Expire(3)])
            .reaches(&[Event::Resumed, Event::Fenced, Event::Zombie, Event::DataDeleted])
            .slow(),
        Scenario::new("both-kinds-of-rollback-and-expiry")
            .history(2)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Look])
            .actor(&[Commit, Write(0), Commit])
            .actor(&[Rollback(2)])
            .actor(&[
                Foreign(Other::RollbackDownward(1)),
                Foreign(Other::Commit),
                Foreign(Other::Expire(3)),
            ])
            .foreign_maintenance()
            .reaches(&[Event::IdReused, Event::Fenced, Event::HistoryChanged])
            .slow(),
        our_expiry("foreign-rollback-during-our-expiry", 3)
            .reaches(&[Event::IdReused, Event::Replayed]),
        // Our expiry goes on to delete what the rollback has made the head, so only S1 is left.
        our_expiry("foreign-rollback-below-our-floor", 2)
            .waive(&[Promise::S2, Promise::S6])
            .reaches(&[Event::IdReused, Event::HistoryChanged]),
    ]
}
