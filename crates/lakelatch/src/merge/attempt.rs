//! One try at a change: the files that it writes, in this process or in others.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{Stream, TryStreamExt};
use lakelatch_core::v1::FileRecord;
use lakelatch_core::vector::{Positions, positions_text};
use lakelatch_core::{DataFile, DeletionVector, Error, FileStats, Result, Schema, SchemaId};
use lakelatch_data::{FileWriter, WriteSettings, failed};
use lakelatch_protocol::{self as protocol, Attempt, Owner, TaskKey};
use serde::{Deserialize, Serialize, Serializer};

use super::output::Output;
use super::{ADDRESS, AddressedGroup, Base, DELETE, unsupported};
use crate::commit::prepared::{Ticket, Version, mark_of_parts, records};
use crate::read::file_group::Layer;
use crate::read::filter::Predicate;
use crate::read::plan::Plan;
use crate::table::Table;
use crate::write::job::Job;
use crate::write::writer::file_prefix;

/// One try of a [`MergeTransaction`](super::MergeTransaction): a base to read, and the means to
/// write what follows.
///
/// Clones are cheap. It serializes as an [`AttemptTicket`].
#[derive(Clone, Debug)]
pub struct MergeAttempt {
    pub(super) job: Job,
    pub(super) key: TaskKey,
    pub(super) attempt: Attempt,
    pub(super) base: Base,
}

/// A [`MergeAttempt`] on its way to another process. It holds the base's list of files, so that
/// [`MergeAttempt::join`] reads no manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptTicket {
    job: Ticket,
    key: TaskKey,
    attempt: Attempt,
    snapshot_id: Option<u64>,
    schema_id: SchemaId,
    files: Vec<(FileRecord, Option<DeletionVector>)>,
}

/// The rows of one file group that an edit marks as deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MarkedRows {
    pub(super) file_group: usize,
    #[serde(with = "positions_text")]
    pub(super) positions: Positions,
}

/// The files that one call of [`MergeAttempt::edit`] or [`MergeAttempt::insert`] wrote. It can be
/// serialized.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "the table does not change until they are committed"]
pub struct Edits {
    version: Version,
    pub(super) attempt: Attempt,
    /// The file groups that were edited, and the columns that were set in them.
    #[serde(rename = "units")]
    pub(super) file_groups: Vec<usize>,
    pub(super) columns: Vec<String>,
    /// What became of those file groups, unless they were rewritten or overlaid.
    pub(super) marked: Vec<MarkedRows>,
    pub(super) files: Vec<FileRecord>,
    pub(super) updated: u64,
    pub(super) deleted: u64,
    pub(super) inserted: u64,
    /// When this process began to write them.
    #[serde(skip)]
    pub(super) begun_ms: Option<i64>,
}

impl Edits {
    pub(super) fn new(attempt: &MergeAttempt) -> Self {
        Self {
            version: Version,
            attempt: attempt.attempt,
            file_groups: Vec::new(),
            columns: Vec::new(),
            marked: Vec::new(),
            files: Vec::new(),
            updated: 0,
            deleted: 0,
            inserted: 0,
            begun_ms: Some(attempt.base.0.driver.environment.now_ms()),
        }
    }

    /// How many rows were updated.
    pub fn updated(&self) -> u64 {
        self.updated
    }

    /// How many rows were deleted.
    pub fn deleted(&self) -> u64 {
        self.deleted
    }

    /// How many rows were inserted.
    pub fn inserted(&self) -> u64 {
        self.inserted
    }
}

impl MergeAttempt {
    /// Works on an attempt that another process began on `table`.
    pub async fn join(table: &Table, ticket: AttemptTicket) -> Result<Self> {
        let (job, driver) = (table.join(&ticket.job)?, table.driver());
        let schemas = &driver.table.schemas;
        let stored = schemas.get(ticket.schema_id).await?;
        let schema = match schemas.current() {
            // Only the current schema has this handle's options.
            current if current.id() == ticket.schema_id => current,
            _ => stored,
        };
        let entry = match ticket.snapshot_id {
            Some(id) => {
                Some(driver.entry(id).await?.ok_or(protocol::Error::SnapshotExpired { id })?)
            }
            None => None,
        };
        let files = ticket.files.into_iter().map(|(record, deletes)| {
            Ok(DataFile { deletes, ..record.to_file(&driver.table.partitioner)? })
        });
        let files = files.collect::<Result<_>>()?;
        let base = Base::new(driver.clone(), Plan { entry, schema, files }).await?;
        Ok(Self { job, key: ticket.key, attempt: ticket.attempt, base })
    }

    /// The snapshot that everything is computed from.
    pub fn base(&self) -> &Base {
        &self.base
    }

    /// Refuses what this kind of table cannot do, so that it can be known before any work.
    pub fn check(&self, updated: &[String], deletes: bool) -> Result<()> {
        let schema = &self.base.0.schema;
        if schema.has_data_evolution() && deletes {
            return Err(unsupported(
                "a table with data evolution cannot delete rows; set a column that marks them, \
                 overwrite their partitions, or use a table without data-evolution.enabled",
            ));
        }
        let rewrites = deletes || !updated.is_empty();
        if schema.has_row_tracking() && !schema.has_data_evolution() && rewrites {
            return Err(unsupported(
                "updating or deleting rows is not supported with row tracking alone; use a table \
                 that also has data-evolution.enabled, or one with neither option",
            ));
        }
        if rewrites {
            schema.check_rewritable()?;
        }
        match [ADDRESS, DELETE].into_iter().find(|name| schema.field(name).is_some()) {
            Some(name) if rewrites => Err(unsupported(format_args!(
                "rows cannot be updated or deleted in a table with a column {name:?}, since merges \
                 use that name themselves; copy the rows to a table that names it otherwise"
            ))),
            _ => Ok(()),
        }
    }

    /// Writes new rows, which are fitted to the table like those of any write. Nothing is committed.
    pub async fn insert<E: From<Error>>(
        &self,
        rows: impl Stream<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<Edits, E> {
        self.insert_within(None, rows).await
    }

    /// Like [`Self::insert`], for an overwrite, whose rows must satisfy its `condition`.
    pub async fn insert_within<E: From<Error>>(
        &self,
        condition: Option<&dyn Predicate>,
        rows: impl Stream<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<Edits, E> {
        let mut edits = Edits::new(self);
        let mut output = Output::new(self, self.writer(self.base.0.schema.clone())?)?;
        let mut rows = std::pin::pin!(rows);
        let written = async {
            while let Some(batch) = rows.try_next().await? {
                let stored = output.insert(&batch).await?;
                condition.map(|it| check_within(it, &stored, edits.inserted)).transpose()?;
                edits.inserted += batch.num_rows() as u64;
            }
            Ok::<_, E>(())
        };
        let written = written.await;
        edits.files = self.records(&output.finish(written).await?)?;
        Ok(edits)
    }

    /// Whether [`Self::remove`] may be used. A changelog needs the rows that are deleted.
    pub fn can_remove(&self) -> bool {
        self.base.0.schema.capabilities().changelog.is_none()
    }

    /// Deletes all rows of some file groups, without reading them. Nothing is committed.
    pub fn remove(&self, file_groups: Vec<usize>) -> Result<Edits> {
        self.check(&[], true)?;
        let groups = file_groups.iter().filter_map(|index| self.base.file_groups().get(*index));
        Ok(Edits {
            deleted: groups.map(AddressedGroup::rows).sum(),
            file_groups,
            ..Edits::new(self)
        })
    }

    /// For files that are swept unless a snapshot references them, as a split's parts are.
    pub(super) fn settings(&self) -> Result<WriteSettings> {
        let environment = &self.base.0.driver.environment;
        let prefix = file_prefix(&self.job, &self.key, mark_of_parts(self.attempt));
        let prefix = format!("{prefix}{:016x}-", environment.random()? as u64);
        Ok(WriteSettings { prefix, created_ms: environment.now_ms(), staging: None })
    }

    pub(super) fn writer(&self, schema: Arc<Schema>) -> Result<FileWriter> {
        FileWriter::new(self.base.0.driver.table.files.storage.clone(), schema, self.settings()?)
    }

    /// Files that it has written, in the form in which they travel.
    pub(super) fn records(&self, files: &[DataFile]) -> Result<Vec<FileRecord>> {
        records(files, &self.base.0.schema, &self.base.0.driver.table)
    }

    /// What the names of its files say.
    pub(super) fn owner(&self) -> Owner {
        let (run, task) = (self.job.run(), self.key.hash());
        Owner { run, task, attempt: mark_of_parts(self.attempt) }
    }

    /// Removes whatever any process has written for it. No snapshot may have named those files.
    pub(super) async fn remove_files(&self) {
        if let Err(error) = self.base.0.driver.discard(self.owner()).await {
            tracing::warn!(%error, "files of a merge that lost stay until the table is cleaned");
        }
    }
}

/// Refuses a row that an overwrite would add outside what it replaces, after so many `earlier` ones.
fn check_within(condition: &dyn Predicate, rows: &RecordBatch, earlier: u64) -> Result<()> {
    let mask = condition.holds(&rows.project(condition.columns()).map_err(failed)?)?;
    let Some(row) = mask.values().iter().position(|holds| !holds) else { return Ok(()) };
    let row = earlier + row as u64;
    let message = format_args!(
        "row {} does not satisfy the condition of the overwrite; widen the condition, or leave the \
         row out",
        row + 1
    );
    Err(Error::invalid(message).at_row(Some(row)))
}

impl Serialize for MergeAttempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let layers = self.base.file_groups().iter().flat_map(|file_group| &file_group.files.layers);
        let partitioner = &self.base.0.driver.table.partitioner;
        let files = layers.map(|Layer { file, written }| {
            // Statistics only save work, so a file whose own cannot be decoded goes without.
            let whole = DataFile { deletes: None, ..file.clone() };
            let bare = || DataFile { details: Arc::new(FileStats::default()), ..whole.clone() };
            FileRecord::of(&whole, written, partitioner)
                .or_else(|_| FileRecord::of(&bare(), written, partitioner))
                .map(|record| (record, file.deletes.clone()))
        });
        let ticket = AttemptTicket {
            job: self.job.ticket(),
            key: self.key.clone(),
            attempt: self.attempt,
            snapshot_id: self.base.snapshot_id(),
            schema_id: self.base.0.schema.id(),
            files: files.collect::<Result<_, _>>().map_err(serde::ser::Error::custom)?,
        };
        ticket.serialize(serializer)
    }
}
