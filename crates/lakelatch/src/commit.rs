//! What a commit may be asked to do, and what it reports.

use std::collections::BTreeMap;

use lakelatch_paimon::partition::Partitioner;
use lakelatch_protocol::{Acknowledgement, Digest, Effect, ledger};

use crate::error::{Error, Result};
use crate::format::{Removal, Scope};
use crate::prepared::Prepared;

const RESERVED_PREFIX: &str = "lakelatch.";
const METADATA_SIZE_MAX: usize = 1 << 20;

/// What an overwrite replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overwrite {
    /// All rows, even if the tasks have none.
    Table,
    /// The partitions that the tasks have rows for.
    WrittenPartitions,
    /// The partitions that match any of these, even if the tasks have no rows for them. Each holds
    /// values for some partition columns, as `column=value`. A row outside them is an error.
    Partitions(Vec<Vec<String>>),
}

/// How tasks are committed, for [`Job::commit_with`](crate::Job::commit_with).
#[derive(Clone, Debug, Default)]
pub struct CommitOptions {
    overwrite: Option<Overwrite>,
    metadata: BTreeMap<String, String>,
}

impl CommitOptions {
    /// An append.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces rows instead of adding to them. A job overwrites once, with all of its tasks.
    #[must_use]
    pub fn overwrite(self, overwrite: Overwrite) -> Self {
        Self { overwrite: Some(overwrite), ..self }
    }

    /// Stores a property of the caller's own in the snapshot, which then holds no other commit.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    pub(crate) fn checked_metadata(&self) -> Result<BTreeMap<String, String>> {
        if let Some(key) = self.metadata.keys().find(|key| key.starts_with(RESERVED_PREFIX)) {
            return Err(Error::invalid(format_args!(
                "the metadata key {key:?} is reserved; choose one that does not start with {RESERVED_PREFIX:?}"
            )));
        }
        let size: usize = self.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        if size > METADATA_SIZE_MAX {
            return Err(Error::invalid(format_args!(
                "the commit's metadata has {size} bytes, and the limit is 1 MiB; store a reference instead"
            )));
        }
        Ok(self.metadata.clone())
    }

    /// What the commit of `tasks` does, for the protocol and for the format.
    pub(crate) fn effect(
        &self,
        tasks: &[Prepared],
        partitioner: &Partitioner,
    ) -> Result<(Effect, Removal)> {
        let Some(overwrite) = &self.overwrite else {
            let effect =
                if self.metadata.is_empty() { Effect::Append } else { Effect::AppendAlone };
            return Ok((effect, Removal::Nothing));
        };
        let (mut scope, name) = named_scope(overwrite, partitioner)?;
        let is_dynamic = *overwrite == Overwrite::WrittenPartitions;
        for (task, file) in
            tasks.iter().flat_map(|task| task.files().iter().map(move |file| (task, file)))
        {
            let partition = partitioner.decode(&file.partition)?;
            if is_dynamic {
                scope.add(partition.into_iter().enumerate().collect());
            } else if !scope.holds(&partition) {
                return Err(Error::invalid(format_args!(
                    "task {:?} has rows in partition {}, which is not being overwritten; name that \
                     partition too, or leave the rows out",
                    task.key(),
                    partitioner.display(&file.partition)?
                )));
            }
        }
        Ok((Effect::Overwrite { scope: name, clears: !is_dynamic }, Removal::Partitions(scope)))
    }
}

/// The partitions that an overwrite names, and a digest of them that is stored with the job.
fn named_scope(overwrite: &Overwrite, partitioner: &Partitioner) -> Result<(Scope, Digest)> {
    let mut scope = Scope::default();
    let patterns = match overwrite {
        Overwrite::WrittenPartitions => return Ok((scope, Digest::of(b"written"))),
        Overwrite::Table => {
            scope.add(BTreeMap::new());
            return Ok((scope, Digest::of(b"table")));
        }
        Overwrite::Partitions(patterns) => patterns,
    };
    if patterns.is_empty() || patterns.iter().any(Vec::is_empty) {
        return Err(Error::invalid("name at least one partition to overwrite, as column=value"));
    }
    for pattern in patterns {
        let values = pattern.iter().map(|text| partitioner.parse(text));
        let values = values.collect::<Result<BTreeMap<_, _>, _>>()?;
        if values.len() < pattern.len() {
            return Err(Error::invalid(format_args!(
                "{pattern:?} gives one column two values; name each partition on its own"
            )));
        }
        scope.add(values);
    }
    let mut bytes = Vec::new();
    for (columns, patterns) in &scope.patterns {
        let types: Vec<_> = columns.iter().map(|at| partitioner.types()[*at].clone()).collect();
        for values in patterns {
            bytes.extend(columns.iter().flat_map(|at| (*at as u32).to_be_bytes()));
            bytes.extend(lakelatch_paimon::row::encode(values, &types));
        }
    }
    Ok((scope, Digest::of(&bytes)))
}

/// Proof that a task is in the table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The task's key.
    pub key: String,
    /// The snapshot that added its rows, which need not be the latest.
    pub snapshot_id: u64,
    /// How many rows that snapshot added for it.
    pub rows: u64,
    /// Whether it was in the table before the call that returned this.
    pub replayed: bool,
}

impl Receipt {
    pub(crate) fn new(receipt: &ledger::Receipt, replayed: bool) -> Self {
        Self {
            key: receipt.key.as_str().into(),
            snapshot_id: receipt.snapshot,
            rows: receipt.rows,
            replayed,
        }
    }
}

/// What became of tasks that were committed together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// A receipt for each task, in the order given. A task with no rows has none.
    pub receipts: Vec<Option<Receipt>>,
    /// The snapshot that this call made, if it made one.
    pub snapshot_id: Option<u64>,
}

impl From<Acknowledgement> for Committed {
    fn from(done: Acknowledgement) -> Self {
        let receipt = |task: &Option<_>| {
            task.as_ref().map(|(receipt, replayed)| Receipt::new(receipt, *replayed))
        };
        Self { receipts: done.tasks.iter().map(receipt).collect(), snapshot_id: done.published }
    }
}
