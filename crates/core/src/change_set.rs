//! What a commit does to a table, in any format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakelatch_protocol::KeyHashes;

use crate::vector::Positions;
use crate::{CodecResult, DataFile, Datum, PartitionValues, SchemaChange, quote, unsupported};

/// Some partitions: those that have all the values of any one pattern.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// By the columns that they fix, the values.
    pub(crate) patterns: BTreeMap<Vec<usize>, BTreeSet<Vec<Option<Datum>>>>,
}

impl Scope {
    /// Every partition.
    pub fn all() -> Self {
        let mut scope = Self::default();
        scope.add(BTreeMap::new());
        scope
    }

    /// Adds the partitions that have these values, by the positions of their partition columns.
    pub fn add(&mut self, pattern: BTreeMap<usize, Option<Datum>>) {
        let (columns, values) = pattern.into_iter().unzip();
        self.patterns.entry(columns).or_default().insert(values);
    }

    /// Whether a partition is among them.
    pub fn holds(&self, partition: &[Option<Datum>]) -> bool {
        self.patterns.iter().any(|(columns, values)| {
            values.contains(&columns.iter().map(|at| partition[*at].clone()).collect::<Vec<_>>())
        })
    }

    /// Whether all rows of a file are in them, or else none is. A format asks this of each live file
    /// to carry out [`Removal::Partitions`].
    ///
    /// Refuses a file of an older partitioning, unless they are all partitions or none.
    pub fn holds_file(&self, file: &DataFile) -> CodecResult<bool> {
        if file.former_partition.is_some() && self.patterns.keys().all(|it| !it.is_empty()) {
            return match self.patterns.is_empty() {
                true => Ok(false),
                false => Err(unsupported!(
                    "overwriting some partitions while data file {} has an older partitioning, and \
                     may hold rows both inside and outside them; compact the whole table first",
                    quote(file.name())
                )),
            };
        }
        Ok(self.holds(&file.partition))
    }
}

/// The files that a commit removes.
#[derive(Clone, Debug, Default)]
pub enum Removal {
    /// None.
    #[default]
    Nothing,
    /// Whatever these partitions [hold](Scope::holds_file) when it is published.
    Partitions(Scope),
    /// These, as an earlier snapshot listed them.
    Files(Vec<DataFile>),
}

/// Rows of a file that are marked as deleted.
#[derive(Clone, Debug)]
pub struct Marks {
    /// The file, as a snapshot lists it.
    pub file: DataFile,
    /// The positions of the rows in it.
    pub positions: Positions,
}

/// What a commit does to a table.
#[derive(Clone, Debug, Default)]
pub struct ChangeSet {
    /// The files that it adds, in order.
    pub add: Vec<DataFile>,
    /// The files that it removes.
    pub remove: Removal,
    /// The files of the parent that get a new deletion vector, each with all of its deleted rows.
    pub vectors: Vec<Marks>,
    /// The files that it adds to the changelog, in order.
    pub changelog: Vec<DataFile>,
    /// Where the number of buckets is not fixed, the keys that are new to each partition.
    pub new_keys: BTreeMap<PartitionValues, KeyHashes>,
    /// What it does to the table's columns and options. Such a commit changes no files.
    pub schema: Option<Arc<SchemaChange>>,
    /// What the caller stores in the snapshot.
    pub properties: BTreeMap<String, String>,
}

impl ChangeSet {
    /// Refuses what a format would otherwise drop in silence. Each calls this before it stages.
    pub fn check_supported(&self) -> CodecResult<()> {
        self.add.iter().try_for_each(DataFile::check_supported)
    }
}
