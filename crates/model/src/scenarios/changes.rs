//! A log of changes and checkpoints, beside our expiry and other tools' clean-up and restore.

use super::{A, ANONYMOUS, B, C, JOB};
use crate::promises::{Event, Promise};
use crate::scenario::Op::*;
use crate::scenario::{Foreign as Other, SETUP, Scenario};

pub(super) fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("changes-and-expiry")
            .of_changes()
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[ANONYMOUS, Write(1)])
            .actor(&[Commit])
            .actor(&[Overwrite, Foreign(Other::Commit), Expire(3)])
            .faults(|faults| (faults.timeouts, faults.crashes) = (1, 1))
            .reaches(&[Event::Zombie, Event::DataDeleted]),
        Scenario::new("changes-and-late-checkpoint")
            .of_changes()
            .history(1)
            .first(A, &[JOB, Write(0)])
            .first(B, &[ANONYMOUS, Write(1)])
            .actor(&[Commit, Announce])
            .actor(&[Overwrite, Announce, Foreign(Other::Commit), Expire(3)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Zombie, Event::DataDeleted]),
        Scenario::new("changes-and-two-expiries")
            .of_changes()
            .history(3)
            .first(A, &[Look])
            .first(B, &[Look])
            .first(C, &[Look])
            .actor(&[Expire(2)])
            .actor(&[Expire(3)])
            .actor(&[Rollback(2)])
            .reaches(&[Event::Vanished, Event::RollbackRefused]),
        Scenario::new("changes-and-foreign-clean-up")
            .of_changes()
            .history(1)
            .first(A, &[JOB, Write(0)])
            .actor(&[Commit])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Foreign(Other::Commit), Foreign(Other::Commit), Foreign(Other::Expire(4))])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Zombie, Event::Replayed]),
        Scenario::new("changes-and-foreign-restore")
            .of_changes()
            .history(1)
            .first(SETUP, &[JOB, Write(0), Commit])
            .first(A, &[JOB, Write(1)])
            .actor(&[Commit])
            .actor(&[JOB, Write(0), Commit])
            .actor(&[Foreign(Other::Restore(1)), Foreign(Other::Commit), Foreign(Other::Expire(3))])
            .waive(&[Promise::S5, Promise::L1])
            .reaches(&[Event::FailedClosed, Event::Replayed]),
    ]
}
