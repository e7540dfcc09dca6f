//! Other tools' expiry, rollback and restore, beside our writers.

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, SETUP, Scenario};

pub(super) fn all() -> Vec<Scenario> {
    [expiry(), rollbacks()].concat()
}

fn expiry() -> Vec<Scenario> {
    vec![
        Scenario::new("foreign-expiry")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Commit), Foreign(Other::Expire(4))])
            .foreign_maintenance()
            .faults(|faults| (faults.timeouts, faults.misses) = (1, 1))
            .reaches(&[Event::FailedClosed, Event::Zombie, Event::Replayed])
            .slow(),
        Scenario::new("zombie-below-foreign")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[JOB, Write(1)])
            .actor(&[Commit])
            .actor(&[Commit, GoCold, Write(1), Commit])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Expire(3))])
            .foreign_maintenance()
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::FailedClosed, Event::Zombie]),
        Scenario::new("epoch-lost-to-foreign-expiry")
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[Look])
            .actor(&[Commit])
            .actor(&[Rollback(1), Rollback(3)])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Expire(3))])
            .waive(&[Promise::L1])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::FailedClosed, Event::Fenced]),
        Scenario::new("clean-and-foreign-expiry")
            .history(1)
            .first(A, &[JOB, Write(0), Commit, Write(1)])
            .actor(&[Commit])
            .actor(&[Clean])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Commit), Foreign(Other::Expire(4))])
            .waive(&[Promise::L1])
            .reaches(&[Event::FailedClosed, Event::DataDeleted]),
    ]
}

fn rollbacks() -> Vec<Scenario> {
    let reuse = |name, rollback| {
        let commit = Foreign(Other::Commit);
        Scenario::new(name)
            .history(3)
            .first(A, &[JOB])
            .first(B, &[JOB])
            .actor(&[Write(0), Commit])
            .actor(&[Write(0), Commit])
            .actor(&[Foreign(rollback), commit, commit, Foreign(Other::Expire(4))])
            .foreign_maintenance()
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::IdReused, Event::HistoryChanged, Event::Replayed])
    };
    vec![
        reuse("foreign-rollback-id-reuse", Other::RollbackDownward(1)).slow(),
        reuse("foreign-rollback-upward", Other::RollbackUpward(1)),
        Scenario::new("foreign-rollback-cached-head")
            .history(1)
            .first(A, &[JOB, Write(0), Commit, Write(1), Commit])
            .first(B, &[Look])
            .actor(&[Write(2), Commit, Write(0), Commit, Finish])
            .actor(&[
                BeginAtOnce,
                Write(3),
                Commit,
                StopUnlessRestartable,
                ANONYMOUS,
                Write(3),
                Commit,
            ])
            .actor(&[Foreign(Other::RollbackDownward(1))])
            .foreign_maintenance()
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::IdReused, Event::HistoryChanged, Event::Restarted]),
        Scenario::new("foreign-rollback-and-pipeline")
            .history(2)
            .first(A, &[JOB, Write(0), Commit, Write(1)])
            .first(B, &[Join(A), Write(0), Write(2)])
            .actor(&[CommitEach])
            .actor(&[Succeed(A)])
            .actor(&[Foreign(Other::RollbackUpward(2)), Foreign(Other::Commit)])
            .foreign_maintenance()
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Pipelined, Event::IdReused]),
        Scenario::new("foreign-rollback-and-sweep")
            .history(1)
            .first(A, &[JOB, Write(0), Commit, Write(0), Receive])
            .first(B, &[Join(A)])
            .first(C, &[Look])
            .actor(&[Commit])
            .actor(&[Finish])
            .actor(&[Foreign(Other::RollbackDownward(1)), Foreign(Other::Commit)])
            .foreign_maintenance()
            .reaches(&[Event::FilesMissing, Event::IdReused]),
        Scenario::new("foreign-restore")
            .history(1)
            .first(SETUP, &[JOB, Write(0), Commit, Foreign(Other::Commit)])
            .first(A, &[JOB])
            .actor(&[Write(1), Commit, JOB, Write(0), Commit])
            .actor(&[Rollback(1)])
            .actor(&[Foreign(Other::Restore(3)), Foreign(Other::Restore(1))])
            .waive(&[Promise::L1])
            .faults(|faults| faults.lost_replies = 1)
            .reaches(&[Event::FailedClosed, Event::Replayed]),
    ]
}
