//! What a commit does to a table's files, in any format.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_paimon::manifest::{self, Identity};
use lakelatch_paimon::row::Datum;

/// Some partitions: those that have all the values of any one pattern.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// By the columns that they fix, the values.
    pub(crate) patterns: BTreeMap<Vec<usize>, BTreeSet<Vec<Option<Datum>>>>,
}

impl Scope {
    pub(crate) fn add(&mut self, pattern: BTreeMap<usize, Option<Datum>>) {
        let (columns, values) = pattern.into_iter().unzip();
        self.patterns.entry(columns).or_default().insert(values);
    }

    pub(crate) fn holds(&self, partition: &[Option<Datum>]) -> bool {
        self.patterns.iter().any(|(columns, values)| {
            values.contains(&columns.iter().map(|at| partition[*at].clone()).collect::<Vec<_>>())
        })
    }
}

/// The files that a commit removes.
#[derive(Clone, Debug, Default)]
pub(crate) enum Removal {
    #[default]
    Nothing,
    /// Whatever these partitions hold when it is published.
    Partitions(Scope),
    Files(Vec<manifest::Entry>),
}

/// What the tasks of a draft bring.
#[derive(Debug)]
pub(crate) struct Contribution<'a> {
    pub(crate) added: Vec<manifest::Entry>,
    pub(crate) removal: &'a Removal,
    pub(crate) metadata: &'a BTreeMap<String, String>,
}

/// Those of `files` that are not among `others`.
pub(crate) fn without(
    files: &[manifest::Entry],
    others: &[manifest::Entry],
) -> Vec<manifest::Entry> {
    let others: BTreeSet<Identity> = others.iter().map(manifest::Entry::identity).collect();
    files.iter().filter(|file| !others.contains(&file.identity())).cloned().collect()
}
