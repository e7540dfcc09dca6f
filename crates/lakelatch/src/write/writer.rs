//! Writing the files of one attempt at a task.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use futures::FutureExt;
use lakelatch_core::types::without_extensions;
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_data::{Digested, Staging, WriteSettings, Written, storage_batch, without_untyped};
use lakelatch_format::DATA_PREFIX;
use lakelatch_protocol::{Attempt, Digest, Owner, TaskKey};

use super::body::{Body, Manner};
use super::evolve;
use super::options::{Destination, DigestRule, WriterOptions, Writing};
use super::replay::Replay;
use crate::commit::prepared::{Prepared, Version, mark_of_parts, records};
use crate::driver::Sending;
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
    options: Writing,
    sending: Option<Sending>,
    body: Body,
    /// The bodies that took rows before the table's columns grew.
    earlier: Vec<Body>,
    /// What takes the rows in place of the body, once the first batch has shown whether anything does.
    replay: Option<Option<Replay>>,
    rows: u64,
    /// Whether the task is known to be committed.
    has_receipt: bool,
    /// Set during each write, so that one that failed or was cancelled is not built on.
    is_broken: bool,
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
        Ok(Self {
            body: open(&job, &key, attempt, (part, 0), options)?,
            job,
            key,
            attempt,
            part,
            options: options.clone(),
            sending: None,
            earlier: Vec::new(),
            replay: None,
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
        if self.replay.is_none() {
            let manner = manner(self.part, &self.options);
            self.replay = Some(Box::pin(Replay::of(&self.job, &self.key, manner)).await?);
        }
        if let Some(Some(replay)) = &mut self.replay {
            Box::pin(replay.write(batch, self.rows)).await?;
        } else if self.options.evolves {
            Box::pin(self.evolve(batch)).await?;
            self.body.write(&without_untyped(&self.body.schema, batch), self.rows).await?;
        } else {
            let written = self.body.write(batch, self.rows).await;
            written.map_err(|refusal| evolve::suggest(refusal, &self.body.schema, batch))?;
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    /// Goes on in other files if `batch` needs columns that the present ones lack.
    async fn evolve(&mut self, batch: &RecordBatch) -> Result<()> {
        if lakelatch_data::growth(&self.body.schema, batch)?.is_empty() {
            return Ok(());
        }
        if self.rows > 0 && !self.body.schema.primary_keys().is_empty() {
            return Err(Error::invalid(
                "a later batch needs more columns than the first, and the rows of a keyed table are \
                 sorted together; give every batch the same columns and types",
            ));
        }
        self.job.table().evolve(batch).await?;
        let number = (self.part, self.earlier.len() + 1);
        let next = open(&self.job, &self.key, self.attempt, number, &self.options)?;
        self.earlier.push(std::mem::replace(&mut self.body, next));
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
        let (files, sum) = completed?;
        let digest = self.options.digest.apply(sum);
        let task = prepared(&self.job, self.key, self.attempt, self.rows, digest, files);
        let stored: u64 = task.data_files().map(|record| record.file.rows).sum();
        let folded = self.rows.saturating_sub(stored);
        Ok(Prepared { part: self.part, folded, sending: self.sending, ..task })
    }

    /// Its files unless it keeps none, and the digest of its rows.
    async fn complete(&mut self) -> Result<(Option<Arc<[FileRecord]>>, u128)> {
        self.check_whole()?;
        if let Some(Some(replay)) = &mut self.replay {
            return Ok((None, Box::pin(replay.sum(&self.job)).await?));
        }
        let (driver, mut sum) = (self.job.table().driver(), 0_u128);
        let (mut all, mut listed) = (None::<Written>, Vec::new());
        for body in self.earlier.iter_mut().chain([&mut self.body]) {
            if let Some(written) = body.finish(driver).await? {
                listed.extend(records(&written.files, &body.schema, &driver.table)?);
                all.get_or_insert_default().extend(written);
            }
            sum = sum.wrapping_add(body.sum());
        }
        let Some(Written { files, staged }) = all else { return Ok((None, sum)) };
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
            match self.options.place {
                Destination::Overlapped
                    if files.len() <= OVERLAPPED_FILES_MAX && size <= OVERLAPPED_SIZE_MAX =>
                {
                    self.sending = Some(upload.boxed().shared());
                }
                Destination::Local if self.job.receipt(self.key.as_str()).await?.is_some() => {
                    return Ok((None, sum));
                }
                _ => upload.await?,
            }
        }
        Ok((Some(listed.into()), sum))
    }

    /// Gives up, and removes the files written so far.
    pub async fn abort(mut self) {
        self.remove_files().await;
    }

    /// No commit can name these files, because no [`Prepared`] was made of them.
    async fn remove_files(&mut self) {
        for body in self.earlier.iter_mut().chain([&mut self.body]) {
            if let Err(error) = body.abort().await {
                tracing::warn!(%error, "files of a failed attempt stay until the job is swept");
            }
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

/// A body under the current schema, for all of an attempt or a `part` of it, after some `earlier` ones.
fn open(
    job: &Job,
    key: &TaskKey,
    attempt: Attempt,
    (part, earlier): (Option<u64>, usize),
    options: &Writing,
) -> Result<Body> {
    let driver = job.table().driver();
    let schema = driver.table.schemas.writable()?;
    let prefix = match (part, earlier) {
        (None, 0) => file_prefix(job, key, attempt),
        (None, _) => format!("{}{earlier}-", file_prefix(job, key, attempt)),
        // Random, because one part may be written twice at once.
        (Some(_), _) => {
            let own = driver.environment.random()? as u64;
            format!("{}{own:016x}-", file_prefix(job, key, mark_of_parts(attempt)))
        }
    };
    let staging = match options.place {
        Destination::Local => Some(Staging::Disk),
        Destination::Overlapped => Some(Staging::Memory),
        Destination::Table | Destination::Nowhere => None,
    };
    let settings = WriteSettings { prefix, created_ms: driver.environment.now_ms(), staging };
    let settings = (options.place != Destination::Nowhere).then_some(settings);
    Body::new(driver, schema, settings, manner(part, options))
}

fn manner(part: Option<u64>, options: &Writing) -> Manner {
    let digested = match options.digest {
        DigestRule::OfRows if part.is_some() => Digested::Given,
        DigestRule::OfRows => Digested::Folded,
        DigestRule::Given(_) | DigestRule::None => Digested::None,
    };
    Manner { digested, is_deleting: options.is_deleting }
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
