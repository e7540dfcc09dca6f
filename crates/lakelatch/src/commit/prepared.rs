//! What travels between processes: a job's ticket one way, and prepared tasks back.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch_core::Error;
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{Bucket, DataFile, FileSource, Result, Schema, TableId};
use lakelatch_format::TableStore;
use lakelatch_protocol::{Attempt, BranchId, Digest, Origin, Owner, Payload, Run, Task, TaskKey};
use serde::{Deserialize, Serialize};

use crate::driver::Sending;

/// The version of the serialized forms. Reading any other fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let refusal = || format!("format version {version} is not known here; upgrade Lakelatch");
        (version == u32::from(Self)).then_some(Self).ok_or_else(refusal)
    }
}

/// One run of a job, in a form that can be sent to another process.
///
/// [`Table::join`](crate::Table::join) turns it back into a [`Job`](crate::Job).
///
/// It serializes in a self-describing format such as JSON, and so does a [`Prepared`].
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{Prepared, Table, Ticket};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// let message = serde_json::to_string(&job.ticket())?;
///
/// // In a worker:
/// let ticket: Ticket = serde_json::from_str(&message)?;
/// let joined = Table::open(folder.path()).await?.join(&ticket)?;
/// let task = joined.prepare("part-0", [record_batch!(("id", Int64, [1]))]).await?;
/// let reply = serde_json::to_string(&task)?;
///
/// // Back where the job began:
/// let task: Prepared = serde_json::from_str(&reply)?;
/// assert_eq!(job.commit(&task).await?.map(|receipt| receipt.rows), Some(1));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) table: Option<TableId>,
    pub(crate) name: Option<Arc<str>>,
    #[serde(rename = "lineage")]
    pub(crate) branch_id: BranchId,
    pub(crate) run: Run,
}

/// The files of one attempt at a task: written, and not yet part of the table.
///
/// It can be serialized and committed by another process. Committing it more than once, or beside
/// other attempts at the same task, adds its rows once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "its rows are not in the table until it is committed"]
pub struct Prepared {
    pub(crate) version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) table: Option<TableId>,
    pub(crate) run: Run,
    pub(crate) key: TaskKey,
    pub(crate) attempt: Attempt,
    /// Its number, if it is only a part of a [`Split`](crate::Split).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) part: Option<u64>,
    pub(crate) rows: u64,
    /// How many of them are in no file, because they were merged with other rows of their key.
    #[serde(default)]
    pub(crate) folded: u64,
    pub(crate) digest: Option<Digest>,
    /// Absent if they were not kept, because the task had a receipt.
    pub(crate) files: Option<Arc<[FileRecord]>>,
    /// Where and when this process wrote them.
    #[serde(skip)]
    pub(crate) written: Option<(Arc<str>, i64)>,
    /// Whether it gets a receipt even if it has no rows.
    #[serde(skip)]
    pub(crate) is_always_recorded: bool,
    /// Its files, if they may still be on their way. No caller ever gets such a task.
    #[serde(skip)]
    pub(crate) sending: Option<Sending>,
}

impl Prepared {
    /// The task's key.
    pub fn key(&self) -> &str {
        self.key.as_str()
    }

    /// How many rows it holds.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// How many files were written for it.
    pub fn file_count(&self) -> usize {
        self.files().len()
    }

    pub(crate) fn always_recorded(self) -> Self {
        Self { is_always_recorded: true, ..self }
    }

    pub(crate) fn files(&self) -> &[FileRecord] {
        self.files.as_deref().unwrap_or_default()
    }

    /// Its files without those of the changelog.
    pub(crate) fn data_files(&self) -> impl Iterator<Item = &FileRecord> {
        self.files().iter().filter(|record| record.file.source != Some(FileSource::Changelog))
    }

    /// The task as the protocol sees it, and its files, if it is whole and belongs to the job of
    /// `run`.
    pub(crate) fn to_task(
        &self,
        run: Run,
        table: &TableStore,
        now_ms: i64,
    ) -> Result<(Task, Arc<[DataFile]>)> {
        let written = self.written.as_ref().filter(|it| *it.0 == *table.files.storage.location());
        let of_files = Payload::of_files(written.map(|(_, time_ms)| *time_ms), now_ms);
        let key = self.key();
        if table.id.differs_from(self.table) {
            return Err(Error::invalid(format_args!(
                "task {key:?} was prepared for another table, or for one that has been replaced; \
                 prepare it again for this one"
            )));
        }
        if self.run.job != run.job {
            return Err(Error::invalid(format_args!(
                "task {key:?} was prepared for another job; commit it with the job that prepared it"
            )));
        }
        if let Some(part) = self.part {
            return Err(Error::invalid(format_args!(
                "this is only part {part} of task {key:?}; combine all parts, and commit that"
            )));
        }
        let files: Option<Arc<[_]>> =
            self.files().iter().map(|it| it.to_file(&table.partitioner).ok()).collect();
        let is_sound =
            |files: &Arc<[_]>| of_files == Payload::Written || self.is_whole(files, table);
        let Some(files) = files.filter(is_sound) else {
            return Err(Error::invalid(format_args!(
                "task {key:?} was changed on its way, or prepared for another table; prepare it again"
            )));
        };
        let payload = match &self.files {
            _ if self.rows == 0 && !self.is_always_recorded => Payload::Empty,
            None => Payload::Withheld,
            Some(_) => of_files,
        };
        let Self { key, attempt, rows, digest, .. } = self.clone();
        Ok((Task { key, began: self.run.began, attempt, rows, digest, payload }, files))
    }

    /// Whether its `files` are this attempt's own, each once, and hold its rows.
    fn is_whole(&self, files: &[DataFile], table: &TableStore) -> bool {
        let owners = [self.attempt, mark_of_parts(self.attempt)]
            .map(|attempt| Origin::Task(Owner { run: self.run, task: self.key.hash(), attempt }));
        let (schema, mut paths) = (table.schemas.current(), BTreeSet::new());
        let is_own = |file: &DataFile| {
            let Bucket { number, count } = file.bucket;
            let is_in_bucket = match schema.keys().ok().flatten() {
                None if schema.capabilities().bucketing.is_none() => file.bucket == Bucket::SINGLE,
                Some(keys) if keys.growth.is_some() => number >= 0,
                _ => (0..count).contains(&number),
            };
            is_in_bucket
                && file.level == 0
                && owners.contains(&Origin::of(&file.path, table.branch_id))
                && paths.insert(file.path.clone())
        };
        let is_plain = |FileRecord { file, .. }: &FileRecord| {
            file.extra_files.is_empty()
                && (file.external_path.is_none() || schema.capabilities().records_paths)
        };
        let rows = self.data_files().try_fold(self.folded, |sum, it| sum.checked_add(it.file.rows));
        self.files.is_none()
            || (rows == Some(self.rows)
                && i64::try_from(self.rows).is_ok()
                && self.files().iter().all(is_plain)
                && files.iter().all(is_own))
    }
}

/// The id that the files of a task's parts carry in their names: the attempt's, inverted.
///
/// Clean-up skips the files that carry the winning attempt's id, so it would miss those of a part
/// that was written twice. A file with any other id stays only if a snapshot references it.
pub(crate) fn mark_of_parts(attempt: Attempt) -> Attempt {
    Attempt(!attempt.0)
}

/// Files that were `written` with some schema, in the form in which they travel.
pub(crate) fn records(
    files: &[DataFile],
    written: &Schema,
    table: &TableStore,
) -> Result<Vec<FileRecord>> {
    files.iter().map(|file| Ok(FileRecord::of(file, written, &table.partitioner)?)).collect()
}
