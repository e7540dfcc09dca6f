//! When a commit that rests on what it read must give way. Spec: "Conflicts".
//!
//! Such a group was computed from the files of one snapshot, its *base*. Before each put the head's
//! files are compared with those. No snapshot in between is read, so the base may expire.

use crate::commit::Effect;
use crate::error::{Certainty, Error, Failure};
use crate::procedure::Limits;

/// One file in which the head differs from a group's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    /// A file of the base is gone.
    Removed {
        /// Whether the group rewrites it, or matched any of its rows, changed or not.
        is_matched: bool,
    },
    /// A file of the base has more rows marked as deleted, and the group does not rewrite it.
    Marked {
        /// Whether the group may have matched any of those rows, changed or not.
        is_matched: bool,
    },
    /// A file with rows of its own is new.
    Added {
        /// Whether it may hold a row that the group would have matched.
        may_match: bool,
    },
    /// A file with new values for some columns of existing rows is new.
    Patched {
        /// Whether the group rewrites the file that owns those rows, or matched any row of it.
        is_matched: bool,
        /// Whether it holds a column that the group read or writes.
        shares_columns: bool,
        /// Whether it may give a row a key that the group would have matched.
        may_match: bool,
    },
}

impl Effect {
    /// Whether a group with this effect rests on what it read.
    pub(crate) fn has_base(self) -> bool {
        matches!(self, Self::AppendChecked | Self::Compact | Self::Merge)
    }

    /// Whether the group would have come out otherwise on a head with this difference.
    pub fn conflicts_with(self, difference: Difference) -> bool {
        match (self, difference) {
            (Self::Compact, Difference::Removed { is_matched }) => {
                is_matched && !mutant!(NoConflictCheck)
            }
            (Self::Compact, Difference::Patched { is_matched, .. }) => {
                is_matched && !mutant!(CompactOverPatch)
            }
            (Self::Merge, Difference::Removed { is_matched }) => {
                is_matched && !mutant!(MergeOverRemoval)
            }
            (Self::Merge, Difference::Marked { is_matched }) => {
                is_matched && !mutant!(MergeOverMarks)
            }
            (Self::Merge, Difference::Patched { is_matched, shares_columns, may_match }) => {
                ((is_matched && shares_columns) || may_match) && !mutant!(MergeOverPatch)
            }
            (Self::Merge | Self::AppendChecked, Difference::Added { may_match }) => {
                may_match && !mutant!(IgnoreNewKeys)
            }
            _ => false,
        }
    }
}

/// How a refused merge goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recompute {
    /// On a new base, as another attempt at the same task.
    SameRun,
    /// The same, in a new run of its job, since a rollback has fenced this one. A second rollback
    /// could restore its commit, and only the job's receipt would tell.
    NewRun,
    /// The same, under a new job, since the horizon has closed this one.
    NewJob,
}

impl Recompute {
    /// Itself, unless a merge that has been computed `tries` times is out of tries.
    fn within(self, tries: u16, limits: Limits) -> Option<Self> {
        (tries < limits.recomputes_max).then_some(self)
    }

    /// Whether a merge that failed while it read its base, and so put nothing, may be computed
    /// again: only if the base has expired, which may be why it failed.
    pub fn after_failed_read(is_base_expired: bool, tries: u16, limits: Limits) -> Option<Self> {
        Self::SameRun.within(tries, limits).filter(|_| is_base_expired)
    }
}

impl Failure {
    /// Whether a compaction may offer the same attempt again, without the bins that conflict. Each
    /// bin holds its rows by itself, and the remainder is compared with the head like any group.
    pub fn allows_remainder(&self) -> bool {
        self.error == Error::Conflict && self.certainty() != Certainty::Unknown
    }

    /// Whether a merge that has now been computed `tries` times may be computed again.
    pub fn recompute(&self, tries: u16, limits: Limits) -> Option<Recompute> {
        match self.error {
            _ if self.certainty() == Certainty::Unknown => None,
            Error::Conflict => Recompute::SameRun.within(tries, limits),
            Error::Fenced { .. } => Recompute::NewRun.within(tries, limits),
            Error::Closed => Recompute::NewJob.within(tries, limits),
            _ => None,
        }
    }
}

/// How a compaction goes on after it has failed. Doing one twice changes no row, so this only asks
/// whether the table moved under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Replan {
    /// Whether its job is aborted first, which removes its files.
    pub aborts: bool,
    /// Whether it is planned again, as a new job.
    pub repeats: bool,
}

impl Replan {
    /// For a compaction that has now been planned `plans` times. Without a `failure` it never
    /// reached its commit.
    pub fn after(
        failure: Option<&Failure>,
        is_base_expired: bool,
        plans: u16,
        limits: Limits,
    ) -> Self {
        let aborts = failure.is_some_and(|failure| {
            matches!(failure.error, Error::Conflict | Error::Aborted | Error::Fenced { .. })
        });
        let is_closed = failure.is_some_and(|failure| failure.error == Error::Closed);
        Self {
            aborts,
            repeats: (aborts || is_closed || is_base_expired) && plans < limits.plans_max,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Recompute::{NewRun, SameRun};
    use super::*;
    use crate::error::Puts;

    #[test]
    fn a_merge_is_computed_32_times_at_most_and_never_again_while_in_doubt() {
        let limits = Limits::default();
        let after = |puts, tries| {
            [Error::Conflict, Error::Fenced { epoch: 3 }, Error::Aborted]
                .map(|error| Failure::new(error, puts).recompute(tries, limits))
        };
        assert_eq!(after(Puts::Resolved, 31), [Some(SameRun), Some(NewRun), None]);
        assert_eq!(Failure::from(Error::Closed).recompute(1, limits), Some(Recompute::NewJob));
        assert_eq!(after(Puts::Resolved, 32), [None; 3]);
        assert_eq!(after(Puts::Open, 1), [None; 3]);
        let after_read = [(true, 31), (true, 32), (false, 1)]
            .map(|(is_expired, tries)| Recompute::after_failed_read(is_expired, tries, limits));
        assert_eq!(after_read, [Some(SameRun), None, None]);
    }

    #[test]
    fn the_remainder_of_a_compaction_is_offered_only_after_a_sure_conflict() {
        let allows = |error, puts| Failure::new(error, puts).allows_remainder();
        assert!(allows(Error::Conflict, Puts::Resolved));
        assert!(!allows(Error::Conflict, Puts::Open) && !allows(Error::Aborted, Puts::Resolved));
    }

    #[test]
    fn a_compaction_is_planned_8_times_at_most_and_only_if_the_table_moved() {
        let after = |error: Option<Error>, is_expired, plans| {
            let failure = error.map(Failure::from);
            let replan = Replan::after(failure.as_ref(), is_expired, plans, Limits::default());
            (replan.aborts, replan.repeats)
        };
        assert_eq!(after(Some(Error::Conflict), false, 7), (true, true));
        assert_eq!(after(Some(Error::Conflict), false, 8), (true, false));
        assert_eq!(after(Some(Error::Contended), false, 1), (false, false));
        assert_eq!(after(Some(Error::Closed), false, 1), (false, true));
        assert_eq!(after(None, true, 7), (false, true));
        assert_eq!(after(None, false, 1), (false, false));
    }
}
