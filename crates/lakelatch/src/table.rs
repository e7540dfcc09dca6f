//! A handle on a table, and the ways to begin writing to it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use lakelatch_paimon::types::display_fields;
use lakelatch_protocol::{Begin, Effect, Failure};

use crate::builder::TableBuilder;
use crate::commit::Receipt;
use crate::committer::{Committer, Work};
use crate::definition::Definition;
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Removal;
use crate::identity::TableId;
use crate::job::{Job, check_name};
use crate::metrics::Metrics;
use crate::prepared::Ticket;
use crate::writer::{IntoBatch, WriterOptions};

/// An append up to this size is held in memory, so that it can begin without a request.
const SMALL_APPEND_SIZE: usize = 8 << 20;
const APPEND_KEY: &str = "append";
const DELETE_KEY: &str = "delete";

/// A handle on one branch of a table. Clones are cheap, and share one committer.
///
/// Its methods must run within a Tokio runtime that has timers, and for S3 also I/O.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{Definition, Table};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// Table::create(folder.path(), &Definition::parse("id BIGINT")?).await?;
///
/// let table = Table::open(folder.path()).await?;
/// let rows = record_batch!(("id", Int64, [1, 2, 3]))?;
/// let receipt = table.append([&rows]).await?.expect("there are rows");
/// assert_eq!((receipt.snapshot_id, receipt.rows), (1, 3));
/// assert_eq!(table.scan().collect().await?, [rows]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Table {
    driver: Arc<Driver>,
    committer: Arc<Committer>,
}

impl Table {
    pub(crate) fn new(driver: Driver) -> Self {
        let driver = Arc::new(driver);
        Self { committer: Arc::new(Committer::new(driver.clone())), driver }
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(crate) fn committer(&self) -> &Committer {
        &self.committer
    }

    /// Takes up the newest schema, and fails unless writing under it is supported.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        Ok(self.driver.table.schemas.refresh().await?.check_writable()?)
    }

    /// Settings for the table at `address`: its own folder, or `s3://bucket/path`.
    pub fn builder(address: impl AsRef<OsStr>) -> TableBuilder {
        TableBuilder::new(address.as_ref().into())
    }

    /// Opens a table with the default settings.
    pub async fn open(address: impl AsRef<OsStr>) -> Result<Self> {
        Self::builder(address).open().await
    }

    /// Creates a table with the default settings.
    pub async fn create(address: impl AsRef<OsStr>, definition: &Definition) -> Result<Self> {
        Self::builder(address).create(definition).await
    }

    /// Where the table is.
    pub fn location(&self) -> &str {
        self.driver.table.files.0.location()
    }

    /// Its identity, which is the same by whatever path, link or URL it was opened.
    pub fn id(&self) -> TableId {
        self.driver.table.id
    }

    /// Its columns. A change by another tool is taken up when a job or a scan begins.
    pub fn schema(&self) -> SchemaRef {
        self.driver.table.schemas.current().to_declared_arrow()
    }

    /// Its columns, as [`Definition::parse`] reads them.
    pub fn columns(&self) -> String {
        display_fields(self.driver.table.schemas.current().fields())
    }

    /// The columns that it is partitioned by.
    pub fn partition_by(&self) -> &[String] {
        self.driver.table.partitioner.names()
    }

    /// The columns of its primary key; none for an append table.
    pub fn primary_key(&self) -> Vec<String> {
        self.driver.table.schemas.current().primary_keys().to_vec()
    }

    /// Its options, with those of this handle applied.
    pub fn options(&self) -> BTreeMap<String, String> {
        self.driver.table.schemas.current().options().clone()
    }

    /// What this handle has done so far.
    pub fn metrics(&self) -> Metrics {
        self.driver.counters.read()
    }

    /// Begins a run of the job `name`. Tasks that earlier runs committed are replayed.
    pub async fn begin(&self, name: &str) -> Result<Job> {
        check_name("job name", name)?;
        self.begin_run(Some(name.into())).await
    }

    /// Begins a job that has no name. Its tasks may be retried, but no later run can find it.
    pub async fn begin_anonymous(&self) -> Result<Job> {
        self.begin_run(None).await
    }

    #[tracing::instrument(name = "begin", skip(self))]
    async fn begin_run(&self, name: Option<Arc<str>>) -> Result<Job> {
        self.check_writable().await?;
        let run = self.driver.run(|context| Begin::new(name.clone(), context)).await?;
        Ok(Job::new(self.clone(), name, run))
    }

    /// Works for a run that another process began on this table.
    pub fn join(&self, ticket: &Ticket) -> Result<Job> {
        if self.id().differs_from(ticket.table) {
            return Err(Error::invalid(format_args!(
                "the job was begun on another table than the one now at {:?}; open that table, or \
                 begin the job on this one",
                self.location()
            )));
        }
        if ticket.branch_id != self.driver.table.branch_id {
            return Err(Error::invalid("the job was begun on another branch; open that branch"));
        }
        Ok(Job::new(self.clone(), ticket.name.clone(), ticket.run))
    }

    /// Adds rows, once, as an anonymous job of one task. No rows give no receipt.
    ///
    /// In a table with a primary key they are upserts.
    /// Calling it again adds them again. Use a named job for a write that may be repeated.
    pub async fn append(
        &self,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Option<Receipt>> {
        let (mut batches, mut held, mut size) = (batches.into_iter().fuse(), Vec::new(), 0);
        while size <= SMALL_APPEND_SIZE
            && let Some(batch) = batches.next()
        {
            let batch = batch.into_batch()?;
            size += batch.get_array_memory_size();
            held.push(batch);
        }
        // Nothing else knows this task, so there is no other content to tell it from.
        let options = WriterOptions::new().without_digest();
        if let Some(run) =
            Begin::at_once(&self.driver.context()?).filter(|_| size <= SMALL_APPEND_SIZE)
        {
            let job = Job::new(self.clone(), None, run);
            let task = match job.writer_with(APPEND_KEY, &options)?.write_all(held.clone()).await {
                // The rows may fit a newer schema, which a proper beginning takes up.
                Err(error) if error.kind() == ErrorKind::InvalidInput => None,
                task => Some(task?),
            };
            if let Some(task) = task {
                let work = Work::of(vec![task], Removal::Nothing);
                match job.submit(Effect::Append, work).await {
                    Ok(mut committed) => return Ok(committed.receipts.pop().flatten()),
                    Err(refusal)
                        if refusal.failure.as_ref().is_some_and(Failure::allows_restart) => {}
                    Err(refusal) => return Err(refusal.error),
                }
            }
        }
        let job = self.begin_anonymous().await?;
        let mut writer = job.writer_with(APPEND_KEY, &options)?;
        for batch in held {
            writer.write(&batch).await?;
        }
        job.commit(&writer.write_all(batches).await?).await
    }

    /// Deletes keys from a table with a primary key, as an anonymous job of one task. The rows need
    /// only the key's columns, and those of `sequence.field`.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT, name STRING")?.primary_key(["id"]);
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// table.append([record_batch!(("id", Int64, [1, 2]), ("name", Utf8, ["a", "b"]))]).await?;
    /// table.delete([record_batch!(("id", Int64, [1]))]).await?;
    ///
    /// let names = table.scan().columns(["name"]).collect().await?;
    /// assert_eq!(names, [record_batch!(("name", Utf8, ["b"]))?]);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn delete(
        &self,
        keys: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Option<Receipt>> {
        let (job, options) = (self.begin_anonymous().await?, WriterOptions::new().without_digest());
        job.commit(&job.writer_with(DELETE_KEY, &options.delete())?.write_all(keys).await?).await
    }

    /// Waits until the hint of the latest snapshot is written. On S3 a commit returns before that,
    /// so call this, or [`Job::finish`], before the process ends. It only saves readers a listing.
    pub async fn flush(&self) {
        self.driver.flush().await;
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Table").field(&self.location()).finish()
    }
}
