//! One run of a job: its tasks are written, committed, and finished or aborted.

mod submit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use futures::future::BoxFuture;
use lakelatch_core::sync::lock;
use lakelatch_core::{DataFile, Error, Result, Schema};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{
    Abort, Advance, Digest, Effect, Failure, Finish, Inspect, Mode, Query, Run, TaskHash, TaskKey,
    ledger,
};

use crate::commit::prepared::{Prepared, Ticket, Version};
use crate::commit::{CommitOptions, Committed, Receipt, declared};
use crate::driver::Candidates;
use crate::table::{Removed, Table};
use crate::write::options::WriterOptions;
use crate::write::writer::{IntoBatch, Writer, prepared};

/// The longest job name or task key, in bytes.
const NAME_SIZE_MAX: usize = 4096;

/// One run of a job. Each of the job's tasks reaches the table once, however often it is tried.
///
/// Clones are cheap and share the run. Another process joins it with its [`Ticket`].
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let rows = record_batch!(("id", Int64, [1, 2, 3]))?;
/// let job = table.begin("march").await?;
/// job.write("part-0", [&rows]).await?;
///
/// // The program died, and runs again from its start.
/// let job = table.begin("march").await?;
/// let receipt = job.write("part-0", [&rows]).await?.expect("there are rows");
/// job.finish().await?;
///
/// assert!(receipt.replayed);
/// assert_eq!(table.scan().collect().await?, [rows]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Job {
    table: Table,
    ticket: Ticket,
    /// The tasks that this process has acknowledged.
    acknowledged: Arc<Mutex<BTreeSet<TaskHash>>>,
    /// Whether a commit has rewritten some of their files.
    is_rewritten: Arc<AtomicBool>,
    /// The folders that its tasks have files in, unless other processes may write for it too.
    folders: Arc<Mutex<Option<BTreeSet<Path>>>>,
    /// Once this process has declared tasks: those that it has since found to have no rows.
    empty: Arc<Mutex<Option<declared::DeclaredKeys>>>,
    /// For a one-off job: the protocol's verdict, once that has refused its task.
    one_off: Option<Arc<OnceLock<Failure>>>,
    /// For the run of one batch of a stream: what that does to the stream.
    advance: Option<Arc<Advance>>,
    /// If it began without asking the store: the schema that the handle had then.
    assumed: Option<Arc<Schema>>,
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid(format_args!("the {what} is empty; give one"))),
        1..=NAME_SIZE_MAX => Ok(()),
        size => Err(Error::invalid(format_args!(
            "the {what} has {size} bytes, and the limit is {NAME_SIZE_MAX}; shorten it"
        ))),
    }
}

impl Job {
    pub(crate) fn new(table: Table, name: Option<Arc<str>>, run: Run) -> Self {
        let branch_id = table.driver().table.branch_id;
        let ticket = Ticket { version: Version, table: Some(table.id()), name, branch_id, run };
        Self {
            table,
            ticket,
            acknowledged: Arc::default(),
            is_rewritten: Arc::default(),
            folders: Arc::new(Mutex::new(Some(BTreeSet::new()))),
            empty: Arc::default(),
            one_off: None,
            advance: None,
            assumed: None,
        }
    }

    /// The run of one batch of a stream, which begins at snapshot `began`.
    pub(super) fn of_batch(table: Table, advance: Arc<Advance>, began: u64) -> Self {
        let job = Self::new(table, None, advance.run(began));
        Self { advance: Some(advance), ..job }
    }

    /// Makes a new anonymous job one-off. It must get only one task, whose key is not kept.
    pub(crate) fn one_off(self) -> Self {
        Self { one_off: Some(Arc::default()), ..self }
    }

    /// Marks a run that has begun on the handle's last view, which may be out of date.
    pub(super) fn provisional(self) -> Self {
        Self { assumed: Some(self.table.driver().table.schemas.current()), ..self }
    }

    /// Whether it is provisional, and some column's name has turned out to mean something else.
    pub(super) fn is_misnamed(&self) -> bool {
        let current = self.table.driver().table.schemas.current();
        self.assumed.as_ref().is_some_and(|assumed| !current.keeps_names_of(assumed))
    }

    /// A new run of this anonymous job.
    pub(crate) async fn rerun(&self) -> Result<Self> {
        let run = Run { job: self.run().job, ..self.table.begin_anonymous().await?.run() };
        let one_off = self.one_off.as_ref().map(|_| Arc::default());
        Ok(Self { one_off, ..Self::new(self.table.clone(), None, run) })
    }

    /// If it is one-off and its task was refused: why, and how it may be written again.
    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.one_off.as_ref()?.get()
    }

    /// Its name, unless it is anonymous.
    pub fn name(&self) -> Option<&str> {
        self.ticket.name.as_deref()
    }

    /// The table that it writes to.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// What another process needs to work for this run.
    pub fn ticket(&self) -> Ticket {
        self.sweep_everywhere();
        self.ticket.clone()
    }

    /// Makes [`Job::finish`] look in every partition.
    pub(crate) fn sweep_everywhere(&self) {
        *lock(&self.folders) = None;
    }

    /// Notes where a task has files, for [`Job::finish`] to look for those of its other attempts.
    pub(crate) fn note_folders(&self, files: &[DataFile]) {
        if let Some(folders) = &mut *lock(&self.folders) {
            folders.extend(files.iter().map(|file| file.path.parent()));
        }
    }

    pub(crate) fn run(&self) -> Run {
        self.ticket.run
    }

    /// Says which tasks this run is about to commit, so that [`Table::jobs`] lists those that are
    /// still missing, also after a crash. [`Job::finish`] strikes off the ones that are done.
    ///
    /// No commit depends on it. Nothing is stored for an anonymous job, which no report shows.
    pub async fn declare(&self, keys: impl IntoIterator<Item: Into<String>>) -> Result<()> {
        let keys: Vec<String> = keys.into_iter().map(Into::into).collect();
        keys.iter().try_for_each(|key| check_name("task key", key))?;
        if self.name().is_none() {
            return Ok(());
        }
        lock(&self.empty).get_or_insert_default();
        declared::update(&self.table.driver().table, self.run().job, |all| all.extend(keys)).await
    }

    /// Starts an attempt at the task `key`.
    pub fn writer(&self, key: &str) -> Result<Writer> {
        self.writer_with(key, &WriterOptions::new())
    }

    /// Starts an attempt at the task `key`, with options.
    pub fn writer_with(&self, key: &str, options: &WriterOptions) -> Result<Writer> {
        check_name("task key", key)?;
        let key = if self.one_off.is_some() { TaskKey::one_off() } else { TaskKey::new(key) };
        Writer::new(self.clone(), key, options)
    }

    /// Writes the files of a task, and commits nothing.
    pub async fn prepare(
        &self,
        key: &str,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Prepared> {
        self.writer(key)?.write_all(batches).await
    }

    /// Prepares a task and commits it.
    pub async fn write(
        &self,
        key: &str,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Option<Receipt>> {
        self.commit(&self.prepare(key, batches).await?).await
    }

    /// Commits one task: its rows are visible when this returns. A task with no rows has no receipt.
    ///
    /// Commits that are under way at once share a snapshot. If this future is dropped, the task
    /// may still be committed.
    pub async fn commit(&self, task: &Prepared) -> Result<Option<Receipt>> {
        Ok(self.commit_all(std::slice::from_ref(task)).await?.receipts.pop().flatten())
    }

    /// Commits tasks in one snapshot, or not at all. Those already in the table are replayed.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let job = table.begin("march").await?;
    /// let first = job.prepare("part-0", [record_batch!(("id", Int64, [1]))]).await?;
    /// let second = job.prepare("part-1", [record_batch!(("id", Int64, [2]))]).await?;
    /// assert!(table.scan().collect().await?.is_empty());
    ///
    /// let committed = job.commit_all(&[first, second]).await?;
    /// assert_eq!((committed.snapshot_id, committed.receipts.len()), (Some(1), 2));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn commit_all(&self, tasks: &[Prepared]) -> Result<Committed> {
        self.commit_with(tasks, &CommitOptions::new()).await
    }

    /// Like [`Job::commit_all`], as an overwrite or with metadata.
    pub async fn commit_with(
        &self,
        tasks: &[Prepared],
        options: &CommitOptions,
    ) -> Result<Committed> {
        let (effect, removal) = options.effect(tasks, &self.table.driver().table.partitioner)?;
        let (metadata, mut submitted) = (options.checked_metadata()?, tasks.to_vec());
        let is_metadata_only =
            effect == Effect::AppendAlone && tasks.iter().all(|task| task.rows == 0);
        if is_metadata_only {
            submitted = self.carriers(tasks, &metadata)?;
        }
        let committed = self.submit(effect, submitted, removal, metadata).await;
        let mut committed = Committed::new(&committed.map_err(|refusal| refusal.error)?);
        if is_metadata_only {
            committed.receipts = vec![None; tasks.len()];
        }
        if let Some(empty) = &mut *lock(&self.empty) {
            empty.extend(tasks.iter().filter(|task| task.rows == 0).map(|task| task.key().into()));
        }
        Ok(committed)
    }

    /// Tasks for a commit that has metadata and no rows. Their receipts make it happen once.
    fn carriers(
        &self,
        tasks: &[Prepared],
        metadata: &BTreeMap<String, String>,
    ) -> Result<Vec<Prepared>> {
        let mut carriers = tasks.to_vec();
        if carriers.is_empty() {
            let digest = Digest::of(serde_json::json!(metadata).to_string().as_bytes());
            let key = TaskKey::new(&format!("metadata-{digest}"));
            let attempt = self.table.driver().environment.attempt()?;
            carriers.push(prepared(self, key, attempt, 0, None, Some(Arc::default())));
        }
        Ok(carriers.into_iter().map(Prepared::always_recorded).collect())
    }

    /// The receipt of a task, if it is in the table now.
    ///
    /// If the job's receipts may have been lost, this and the other lookups fail as a commit would.
    pub async fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        Ok(self.receipts_of([key]).await?.pop())
    }

    /// The receipts of those of these tasks that are in the table now.
    pub async fn receipts_of(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Receipt>> {
        let tasks = keys.into_iter().map(|key| TaskKey::new(key.as_ref()).hash()).collect();
        self.inspect(Query::Tasks(self.run().job, tasks)).await
    }

    /// The receipts of all of the job's tasks that are in the table now, from any run.
    pub async fn receipts(&self) -> Result<Vec<Receipt>> {
        self.inspect(Query::Receipts(self.run().job)).await
    }

    pub(crate) async fn inspect(&self, query: Query) -> Result<Vec<Receipt>> {
        Ok(self.stored_receipts(query).await?.iter().map(|it| Receipt::new(it, true)).collect())
    }

    pub(super) fn stored_receipts(
        &self,
        query: Query,
    ) -> BoxFuture<'_, Result<Vec<ledger::Receipt>>> {
        Box::pin(async move {
            let reports = self.table.driver().run(|context| Inspect::new(query, context)).await?;
            Ok(reports.into_values().flat_map(|report| report.receipts).collect())
        })
    }

    /// Checks that every task which this process acknowledged is still in the table, and removes
    /// the files of attempts that lost. It publishes nothing, and the job may go on afterwards.
    ///
    /// Unless the run has given out a ticket, it looks only in the partitions that it has written.
    /// [`Table::clean`] finds the rest.
    #[tracing::instrument(skip_all)]
    pub async fn finish(&self) -> Result<Removed> {
        let tasks = lock(&self.acknowledged).iter().copied().collect();
        let finish =
            if self.is_rewritten.load(Relaxed) { Finish::after_rewrite } else { Finish::new };
        let (driver, folders) = (self.table.driver(), lock(&self.folders).clone());
        let is_partitioned = !driver.table.partitioner.names().is_empty();
        let candidates =
            folders.filter(|_| is_partitioned).map_or(Candidates::Table, Candidates::Folders);
        let finished =
            driver.run_in(candidates, |context| finish(self.run(), tasks, context)).await?;
        if let Err(error) = self.strike_off_done().await {
            tracing::warn!(%error, "tasks without rows may still be listed as missing");
        }
        Ok(Removed::of_files(&finished.swept.unwrap_or_else(|error| {
            tracing::warn!(%error, "files of losing attempts stay until the table is cleaned");
            Vec::new()
        })))
    }

    /// Takes the tasks that this process has seen done off the job's declared ones.
    async fn strike_off_done(&self) -> Result<()> {
        let Some(empty) = lock(&self.empty).clone() else { return Ok(()) };
        let acknowledged = lock(&self.acknowledged).clone();
        let is_done =
            |key: &String| empty.contains(key) || acknowledged.contains(&TaskKey::new(key).hash());
        let table = &self.table.driver().table;
        declared::update(table, self.run().job, |keys| keys.retain(|key| !is_done(key))).await
    }

    /// Fences all of the job's runs so far, in a new snapshot, and removes their uncommitted files.
    /// Committed tasks stay, and a new run of a named job resumes it.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::ErrorKind;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let job = table.begin("march").await?;
    /// let task = job.prepare("part-0", [record_batch!(("id", Int64, [1]))]).await?;
    /// assert_eq!(job.abort().await?.files.len(), 1);
    /// assert_eq!(job.commit(&task).await.unwrap_err().kind(), ErrorKind::Aborted);
    /// # Ok(())
    /// # }
    /// ```
    #[tracing::instrument(skip_all)]
    pub async fn abort(&self) -> Result<Removed> {
        let (driver, job) = (self.table.driver(), self.run().job);
        let abort = |_| driver.run(move |context| Abort::new(job, Mode::Delete, context));
        Ok(Removed::of_files(&driver.even_if_full(Mode::Delete, abort).await?))
    }
}
