//! Changes of the schema, in files of their own and in the log.

use super::prepared;
use crate::promises::Event;
use crate::scenario::Op::*;
use crate::scenario::{SETUP, Scenario};

pub(super) fn all() -> Vec<Scenario> {
    let racing = |scenario: Scenario| {
        scenario
            .actor(&[Commit])
            .actor(&[Alter(0)])
            .actor(&[Alter(1)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::LostReplyResolved])
    };
    let run_twice = |scenario: Scenario| {
        scenario
            .actor(&[Alter(0)])
            .actor(&[Alter(0)])
            .faults(|faults| (faults.crashes, faults.timeouts) = (1, 1))
            .reaches(&[Event::Replayed])
    };
    let maintained = |scenario: Scenario| {
        scenario
            .history(1)
            .actor(&[Alter(0), Alter(0)])
            .actor(&[Rollback(1), Expire(3)])
            .faults(|faults| faults.timeouts = 1)
            .reaches(&[Event::Replayed, Event::Zombie])
    };
    vec![
        racing(prepared("alters")).reaches(&[Event::Conflict]),
        racing(prepared("alters-in-the-log").of_changes()),
        run_twice(Scenario::new("alter-run-twice")),
        run_twice(Scenario::new("alter-in-the-log-run-twice").of_changes()),
        maintained(Scenario::new("alter-and-maintenance")),
        maintained(Scenario::new("alter-in-the-log-and-maintenance").of_changes()),
        run_twice(Scenario::new("coordinated-alter").of_changes().first(SETUP, &[Register(2)])),
        Scenario::new("alter-given-up")
            .actor(&[Alter(0)])
            .actor(&[Alter(1)])
            .faults(|faults| (faults.timeouts, faults.failures) = (1, 1))
            .impatient()
            .reaches(&[Event::OutcomeUnknown]),
    ]
}
