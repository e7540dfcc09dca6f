//! What a commit may be asked to do, and what it reports.

use std::collections::BTreeMap;

use lakelatch_core::{Error, Partitioner, Removal, Result};
use lakelatch_protocol::{Acknowledgement, Effect, ledger};

use crate::commit::overwrite::Overwrite;
use crate::commit::prepared::Prepared;

const RESERVED_PREFIX: &str = "lakelatch.";
const METADATA_SIZE_MAX: usize = 1 << 20;

/// How tasks are committed, for [`Job::commit_with`](crate::Job::commit_with).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{CommitOptions, Overwrite};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("id", Int64, [1]))]).await?;
///
/// let (job, rows) = (table.begin("refresh").await?, record_batch!(("id", Int64, [2]))?);
/// let options = CommitOptions::new().overwrite(Overwrite::Table).metadata("source", "crm");
/// job.commit_with(&[job.prepare("all", [&rows]).await?], &options).await?;
///
/// assert_eq!(table.scan().collect().await?, [rows]);
/// assert_eq!(table.history().await?[0].metadata["source"], "crm");
/// # Ok(())
/// # }
/// ```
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
    /// That snapshot is made even if there are no rows. A replay keeps the first commit's metadata.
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
        match &self.overwrite {
            Some(overwrite) => match overwrite.effect(tasks, partitioner)? {
                // It must be published for its metadata, even if its scope holds nothing.
                (Effect::Overwrite { scope, .. }, removal) if !self.metadata.is_empty() => {
                    Ok((Effect::Overwrite { scope, clears: true }, removal))
                }
                other => Ok(other),
            },
            None if self.metadata.is_empty() => Ok((Effect::Append, Removal::Nothing)),
            None => Ok((Effect::AppendAlone, Removal::Nothing)),
        }
    }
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

impl Committed {
    pub(crate) fn new(done: &Acknowledgement) -> Self {
        let receipt = |task: &Option<_>| {
            task.as_ref().map(|(receipt, replayed)| Receipt::new(receipt, *replayed))
        };
        Self { receipts: done.tasks.iter().map(receipt).collect(), snapshot_id: done.published }
    }
}
