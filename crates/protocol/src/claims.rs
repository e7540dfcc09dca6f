//! Claims on files of other writers, where a catalog swaps. Spec: "Catalogs that swap".
//!
//! A task claims such a file before it commits a copy, so that a later task can find it and look for
//! its receipt. A claim that was gone would let the rows in twice, so claims lie in
//! [the register](crate::names).

use std::collections::BTreeSet;

use crate::coordinator::Duty;
use crate::error::Failure;
use crate::ids::{Digest, JobId, SnapshotId, TaskHash, Token};
use crate::ledger::{Key, Missing, Record};
use crate::names;
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need};

/// That a task may add a file. It keeps no other task from claiming the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    /// The file's identity.
    pub file: Digest,
    /// The task's job.
    pub job: JobId,
    /// The task.
    pub task: TaskHash,
}

impl Claim {
    /// A file's claims lie together, after the names of jobs and before the marks of streams.
    fn place(&self) -> JobId {
        JobId { bound: 0, token: Token(self.file.0 as u64 | 1) }
    }

    pub(crate) fn keyed(self, snapshot: SnapshotId) -> (Key, Record) {
        let hash = Digest::of(format!("{} {} {}", self.file, self.job, self.task).as_bytes());
        (Key::task(self.place(), TaskHash(hash.0)), Record::Claim { snapshot, claim: self.into() })
    }
}

/// Finds the claims of other tasks on some files, on a fresh view.
pub type FindRivals = Decide<RivalSearch>;

/// The intent of a [`FindRivals`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RivalSearch {
    own: BTreeSet<Claim>,
    records: bool,
}

impl FindRivals {
    /// Finds the rivals of the `own` claims, and writes nothing.
    pub fn new(own: BTreeSet<Claim>, context: Context) -> Self {
        Self::fresh(RivalSearch { own, records: false }, context)
    }

    /// Records the `own` claims first, all in one snapshot.
    pub fn claiming(own: BTreeSet<Claim>, context: Context) -> Self {
        Self::fresh(RivalSearch { own, records: !mutant!(NoClaim) }, context)
    }
}

impl Intent for RivalSearch {
    type Output = Result<BTreeSet<Claim>, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (mut found, mut missing) = (BTreeSet::new(), Missing::default());
        for own in &self.own {
            let span = Key::span(own.place()..=own.place());
            match input.view.state().register.range(&span, input.nodes) {
                Ok(records) => found.extend(records.0.into_values().filter_map(|it| match it {
                    Record::Claim { claim, .. } if claim.file == own.file => Some(**claim),
                    _ => None,
                })),
                Err(nodes) => missing.0.extend(nodes.0),
            }
        }
        missing.or(())?;
        if self.records && !self.own.is_subset(&found) {
            let new = self.own.difference(&found).map(|claim| claim.keyed(input.view.id() + 1));
            return Ok(names::record(input.view, new.collect()));
        }
        Ok(Decision::Done(Ok(&found - &self.own)))
    }

    fn duty(&self) -> Duty {
        if self.records { Duty::WhenDue } else { Duty::None }
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
