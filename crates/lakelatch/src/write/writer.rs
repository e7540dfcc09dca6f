//! Writing the files of one attempt at a task.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use futures::FutureExt;
use lakelatch_core::types::without_extensions;
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{Error, ErrorKind, Result, Schema};
use lakelatch_data::{
    Digested, FileWriter, LosslessCast, RowDigest, SortingWriter, Staging, WriteSettings, Written,
    storage_batch,
};
use lakelatch_format::DATA_PREFIX;
use lakelatch_protocol::{Attempt, Digest, Owner, TaskKey};
use serde::{Deserialize, Serialize};

use super::sequence;
use crate::commit::prepared::{Prepared, Version, mark_of_parts, records};
use crate::driver::Sending;
use crate::runtime::rules::RowRules;
use crate::table::Table;
use crate::write::job::Job;

/// More than this is sent before the commit begins, since its whole batch would wait for it.
const OVERLAPPED_SIZE_MAX: u64 = 1 << 20;
const OVERLAPPED_FILES_MAX: usize = 8;

/// A batch of rows, or the failure to get one: what iterators and Arrow's readers yield.
///
/// It is sealed. To pass on a failure of your own, make an [`Error::new`] of it.
pub trait IntoBatch: sealed::Sealed {
    /// The batch.
    fn into_batch(self) -> Result<RecordBatch>;
}

mod sealed {
    use super::{ArrowError, RecordBatch, Result};

    pub trait Sealed {}

    impl Sealed for RecordBatch {}
    impl Sealed for &RecordBatch {}
    impl Sealed for Result<RecordBatch> {}
    impl Sealed for Result<RecordBatch, ArrowError> {}
}

impl IntoBatch for RecordBatch {
    fn into_batch(self) -> Result<RecordBatch> {
        Ok(self)
    }
}

impl IntoBatch for &RecordBatch {
    fn into_batch(self) -> Result<RecordBatch> {
        Ok(self.clone())
    }
}

impl IntoBatch for Result<RecordBatch> {
    fn into_batch(self) -> Result<RecordBatch> {
        self
    }
}

impl IntoBatch for Result<RecordBatch, ArrowError> {
    fn into_batch(self) -> Result<RecordBatch> {
        self.map_err(|cause| Error::invalid(format_args!("cannot read the input: {cause}")))
    }
}

/// How one task is written, for [`Job::writer_with`].
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::WriterOptions;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT, loaded_ms BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("orders").await?;
/// let options = WriterOptions::new().digest("export 2026-03-01, revision 1");
/// let mut replays = Vec::new();
/// for loaded_ms in [1000, 2000] {
///     let rows = record_batch!(("id", Int64, [1]), ("loaded_ms", Int64, [loaded_ms]));
///     let task = job.writer_with("part-0", &options)?.write_all([rows]).await?;
///     replays.extend(job.commit(&task).await?.map(|receipt| receipt.replayed));
/// }
/// assert_eq!(replays, [false, true]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct WriterOptions(pub(crate) Writing);

/// The options, as a [`Split`](crate::Split) sends them along.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Writing {
    pub(crate) digest: DigestRule,
    place: Destination,
    is_deleting: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) enum DigestRule {
    #[default]
    OfRows,
    Given(Digest),
    None,
}

impl DigestRule {
    /// The digest of a task whose rows sum to `of_rows`.
    pub(crate) fn apply(self, of_rows: u128) -> Option<Digest> {
        match self {
            Self::OfRows => Some(Digest(of_rows)),
            Self::Given(digest) => Some(digest),
            Self::None => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Destination {
    #[default]
    Table,
    Local,
    /// To the table, while the task's commit is staged.
    #[serde(skip)]
    Overlapped,
    Nowhere,
}

impl WriterOptions {
    /// Files go straight to the table, and the task's content is told by a digest of its rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tells the task's content by these bytes, such as the checksum of its source file. Use it
    /// when a retry gives the same records but other values, a time of loading for one.
    #[must_use]
    pub fn digest(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(Writing { digest: DigestRule::Given(Digest::of(bytes.as_ref())), ..self.0 })
    }

    /// Takes any attempt under a committed key as a replay, whatever its rows.
    #[must_use]
    pub fn without_digest(self) -> Self {
        Self(Writing { digest: DigestRule::None, ..self.0 })
    }

    /// Writes the files to a local temporary file, and uploads them only if the task has no
    /// receipt when the writer finishes.
    #[must_use]
    pub fn stage_locally(self) -> Self {
        Self(Writing { place: Destination::Local, ..self.0 })
    }

    /// Ends the writer before its files are stored, where that saves a round trip. Its task must go
    /// straight to a commit. That of a keyed table may have to read the files, and so waits for them.
    pub(super) fn overlapped_on(self, table: &Table) -> Self {
        match table.driver().table.files.storage.is_remote() && table.primary_key().is_empty() {
            true => Self(Writing { place: Destination::Overlapped, ..self.0 }),
            false => self,
        }
    }

    /// Keeps the files in memory. The writer is to be dropped before it finishes.
    pub(super) fn rehearsed(self) -> Self {
        Self(Writing { place: Destination::Overlapped, ..self.0 })
    }

    /// Writes no files, for a task that is known to have a receipt. Committing it still checks
    /// that the content is the same, and fails if the receipt is gone.
    #[must_use]
    pub fn replay_only(self) -> Self {
        Self(Writing { place: Destination::Nowhere, ..self.0 })
    }

    /// Makes every row delete its key, in a table with a primary key. To mix deletes and upserts in
    /// one task, give the rows a [`KIND_COLUMN`](crate::KIND_COLUMN) instead.
    #[must_use]
    pub fn delete(self) -> Self {
        Self(Writing { is_deleting: true, ..self.0 })
    }
}

/// Writes the rows of one attempt at a task, in bounded memory.
///
/// A writer that fails removes its files. One that is dropped leaves them to
/// [`Job::finish`], [`Job::abort`] or [`Table::clean`](crate::Table::clean).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// let mut writer = job.writer("part-0")?;
/// for id in 0..3 {
///     writer.write(&record_batch!(("id", Int64, [id]))?).await?;
/// }
/// let task = writer.finish().await?;
/// assert_eq!(job.commit(&task).await?.map(|receipt| receipt.rows), Some(3));
/// # Ok(())
/// # }
/// ```
pub struct Writer {
    job: Job,
    key: TaskKey,
    attempt: Attempt,
    part: Option<u64>,
    rule: DigestRule,
    place: Destination,
    sending: Option<Sending>,
    schema: Arc<Schema>,
    body: Body,
    rows: u64,
    /// Whether the task is known to be committed.
    has_receipt: bool,
    /// Set during each write, so that one that failed or was cancelled is not built on.
    is_broken: bool,
}

/// What a writer does with its rows. One that only replays has no files.
enum Body {
    Appending {
        caster: LosslessCast,
        rules: Box<RowRules>,
        digest: RowDigest,
        files: Option<Box<FileWriter>>,
    },
    Sorting(Box<SortingWriter>),
}

impl Writer {
    pub(crate) fn new(job: Job, key: TaskKey, options: &WriterOptions) -> Result<Self> {
        let attempt = job.table().driver().environment.attempt()?;
        Self::of_attempt(job, key, attempt, None, &options.0)
    }

    /// A writer of all of an attempt's rows, or of one `part` of them.
    pub(crate) fn of_attempt(
        job: Job,
        key: TaskKey,
        attempt: Attempt,
        part: Option<u64>,
        options: &Writing,
    ) -> Result<Self> {
        let driver = job.table().driver();
        let schema = driver.table.schemas.writable()?;
        let prefix = match part {
            None => file_prefix(&job, &key, attempt),
            // Random, because one part may be written twice at once.
            Some(_) => {
                let own = driver.environment.random()? as u64;
                format!("{}{own:016x}-", file_prefix(&job, &key, mark_of_parts(attempt)))
            }
        };
        let settings = WriteSettings {
            prefix,
            created_ms: driver.environment.now_ms(),
            staging: match options.place {
                Destination::Local => Some(Staging::Disk),
                Destination::Overlapped => Some(Staging::Memory),
                Destination::Table | Destination::Nowhere => None,
            },
        };
        let place = (options.place != Destination::Nowhere)
            .then(|| (driver.table.files.storage.clone(), settings));
        let body = if let Some(keys) = schema.keys()? {
            let digested = match options.digest {
                DigestRule::OfRows if part.is_some() => Digested::Given,
                DigestRule::OfRows => Digested::Folded,
                DigestRule::Given(_) | DigestRule::None => Digested::None,
            };
            let place = place.map(|(storage, settings)| {
                let stored_keys = sequence::stored_keys(driver.clone());
                lakelatch_data::Destination { storage, settings, stored_keys }
            });
            Body::Sorting(
                SortingWriter::new(schema.clone(), keys, place, digested, options.is_deleting)?
                    .into(),
            )
        } else if options.is_deleting {
            return Err(Error::invalid(
                "the table has no primary key to delete by; use a merge or an overwrite",
            ));
        } else {
            let files = place.map(|(storage, it)| FileWriter::new(storage, schema.clone(), it));
            let rules = Box::new(RowRules::of(&schema)?);
            let (caster, digest) =
                (LosslessCast::new(rules.input_fields()), RowDigest::new(schema.fields()));
            Body::Appending { caster, rules, digest, files: files.transpose()?.map(Box::new) }
        };
        Ok(Self {
            job,
            key,
            attempt,
            part,
            rule: options.digest,
            place: options.place,
            sending: None,
            schema,
            body,
            rows: 0,
            has_receipt: false,
            is_broken: false,
        })
    }

    /// Adds rows. Columns are matched by name, and cast if no value changes.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.check_whole()?;
        self.is_broken = true;
        let written = match self.add(batch).await {
            Err(refusal) if self.is_replay_of_storage(batch, &refusal).await => {
                async { self.add(&storage_batch(batch)?).await }.await.map_err(|_| refusal)
            }
            written => written,
        };
        match written {
            Ok(()) => self.is_broken = false,
            Err(_) => self.remove_files().await,
        }
        written
    }

    /// Whether rows that are refused for an extension type may have been committed without it.
    async fn is_replay_of_storage(&mut self, batch: &RecordBatch, refusal: &Error) -> bool {
        let fields = batch.schema_ref().fields();
        if !self.has_receipt
            && refusal.kind() == ErrorKind::InvalidInput
            && self.job.name().is_some()
            && fields.iter().any(|field| without_extensions(field) != *field)
        {
            self.has_receipt = matches!(self.job.receipt(self.key.as_str()).await, Ok(Some(_)));
        }
        self.has_receipt && refusal.kind() == ErrorKind::InvalidInput
    }

    async fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.body {
            Body::Sorting(writer) => writer.write(batch).await?,
            Body::Appending { caster, rules, digest, files } => {
                let mut batch = caster.cast(batch)?;
                if !rules.is_empty() {
                    batch = rules.apply(batch.into_parts().1, Some(self.rows))?;
                }
                if matches!(self.rule, DigestRule::OfRows) {
                    digest.update(&batch).await?;
                }
                if let Some(files) = files {
                    files.write(&batch).await?;
                }
            }
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    /// Writes all of `batches`, and finishes.
    pub async fn write_all(
        mut self,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Prepared> {
        for batch in batches {
            match batch.into_batch() {
                Ok(batch) => self.write(&batch).await?,
                Err(error) => {
                    self.abort().await;
                    return Err(error);
                }
            }
        }
        self.finish().await
    }

    /// Completes the files, durably. Nothing is committed.
    pub async fn finish(mut self) -> Result<Prepared> {
        let completed = self.complete().await;
        if completed.is_err() {
            self.remove_files().await;
        }
        let files = completed?;
        let digest = self.rule.apply(match &self.body {
            Body::Appending { digest, .. } => digest.finish(),
            Body::Sorting(writer) => writer.sum(),
        });
        let task = prepared(&self.job, self.key, self.attempt, self.rows, digest, files);
        let stored: u64 = task.data_files().map(|record| record.file.rows).sum();
        let folded = self.rows.saturating_sub(stored);
        Ok(Prepared { part: self.part, folded, sending: self.sending, ..task })
    }

    async fn complete(&mut self) -> Result<Option<Arc<[FileRecord]>>> {
        self.check_whole()?;
        let written = match &mut self.body {
            Body::Appending { files: None, .. } => None,
            Body::Appending { files: Some(files), .. } => Some(files.finish().await?),
            Body::Sorting(writer) => {
                writer.finish(Box::pin(sequence::first_number(self.job.table().driver()))).await?
            }
        };
        let Some(Written { files, staged }) = written else { return Ok(None) };
        self.job.note_folders(&files);
        if !staged.is_empty() && self.rows > 0 {
            let storage = self.job.table().driver().table.files.storage.clone();
            let upload = async move {
                for staged in staged {
                    staged.upload(&*storage).await?;
                }
                Ok(())
            };
            let size: u64 = files.iter().map(|file| file.size).sum();
            match self.place {
                Destination::Overlapped
                    if files.len() <= OVERLAPPED_FILES_MAX && size <= OVERLAPPED_SIZE_MAX =>
                {
                    self.sending = Some(upload.boxed().shared());
                }
                Destination::Local if self.job.receipt(self.key.as_str()).await?.is_some() => {
                    return Ok(None);
                }
                _ => upload.await?,
            }
        }
        Ok(Some(records(&files, &self.schema, &self.job.table().driver().table)?.into()))
    }

    /// Gives up, and removes the files written so far.
    pub async fn abort(mut self) {
        self.remove_files().await;
    }

    /// No commit can name these files, because no [`Prepared`] was made of them.
    async fn remove_files(&mut self) {
        let removed = match &mut self.body {
            Body::Sorting(writer) => writer.abort().await,
            Body::Appending { files, .. } => match files.take() {
                Some(mut files) => files.abort().await,
                None => Ok(()),
            },
        };
        if let Err(error) = removed {
            tracing::warn!(%error, "files of a failed attempt stay until the job is swept");
        }
    }

    fn check_whole(&self) -> Result<()> {
        if self.is_broken {
            return Err(Error::invalid(
                "an earlier write failed or was cancelled; start a new writer",
            ));
        }
        Ok(())
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = formatter.debug_struct("Writer");
        debug.field("key", &self.key.as_str()).field("rows", &self.rows).finish_non_exhaustive()
    }
}

/// How the names of an attempt's files begin.
pub(crate) fn file_prefix(job: &Job, key: &TaskKey, attempt: Attempt) -> String {
    let owner = Owner { run: job.run(), task: key.hash(), attempt };
    format!("{DATA_PREFIX}{}", owner.mark(job.table().driver().table.branch_id))
}

/// An attempt that this process has just written.
pub(crate) fn prepared(
    job: &Job,
    key: TaskKey,
    attempt: Attempt,
    rows: u64,
    digest: Option<Digest>,
    files: Option<Arc<[FileRecord]>>,
) -> Prepared {
    let (run, driver) = (job.run(), job.table().driver());
    let written = Some((job.table().location().into(), driver.environment.now_ms()));
    Prepared {
        version: Version,
        table: Some(driver.table.id),
        run,
        key,
        attempt,
        part: None,
        rows,
        folded: 0,
        digest,
        files,
        written,
        is_always_recorded: false,
        sending: None,
    }
}
