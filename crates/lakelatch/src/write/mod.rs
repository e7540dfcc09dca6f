//! Writing rows: jobs, the attempts at their tasks, and the calls of a table that begin them.

mod add_files;
mod added;
pub(crate) mod alter;
pub(crate) mod body;
pub(crate) mod evolve;
pub(crate) mod job;
pub(crate) mod key_claims;
mod misfits;
pub(crate) mod options;
mod replay;
pub(crate) mod sequence;
pub(crate) mod split;
pub(crate) mod stream;
pub(crate) mod writer;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::{BoxFuture, OptionFuture};
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::{Begin, Certainty, Failure, Run};

use self::job::{Job, check_name};
use self::options::WriterOptions;
use self::writer::IntoBatch;
use crate::commit::Receipt;
use crate::commit::prepared::Ticket;
use crate::table::Table;

/// A write up to this size is held in memory, so that it can be made again if it began out of date.
const SMALL_WRITE_SIZE: usize = 8 << 20;
const APPEND_KEY: &str = "append";
const DELETE_KEY: &str = "delete";

impl Table {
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
    fn begin_run(&self, name: Option<Arc<str>>) -> BoxFuture<'_, Result<Job>> {
        Box::pin(async move {
            let begin = self.driver().run(|context| Begin::new(name.clone(), context));
            // Only a name is stored, so without one nothing has to wait for the check.
            let (checked, run) = match name {
                Some(_) => (Ok(self.check_writable().await?), begin.await),
                None => futures::join!(self.check_writable(), begin),
            };
            Ok(Job::new(self.clone(), name, checked.and(run)?))
        })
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
        if ticket.branch_id != self.driver().table.branch_id {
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
        self.append_with(batches, &WriterOptions::new()).await
    }

    /// Like [`Table::append`], with options such as [`WriterOptions::evolve`].
    pub async fn append_with(
        &self,
        batches: impl IntoIterator<Item: IntoBatch>,
        options: &WriterOptions,
    ) -> Result<Option<Receipt>> {
        self.write_once(APPEND_KEY, options.clone(), batches).await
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
        self.write_once(DELETE_KEY, WriterOptions::new().delete(), keys).await
    }

    /// Commits `batches` as an anonymous job's task, whose receipt shows `key`.
    async fn write_once(
        &self,
        key: &str,
        options: WriterOptions,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<Option<Receipt>> {
        let mut batches = batches.into_iter().fuse();
        let (held, is_small) = hold(&mut batches)?;
        // Nothing else knows this task, so there is no other content to tell it from.
        let options = options.without_digest();
        if is_small {
            let known = Begin::at_once(&self.driver().context()?.0);
            for run in known.map(Some).into_iter().chain([None]) {
                if let Break(receipt) = self.write_one_off(run, &options, &held).await? {
                    return Ok(receipt.map(|receipt| Receipt { key: key.into(), ..receipt }));
                }
            }
        }
        // No expiry can close this job, but its receipt is kept.
        let job = self.begin_anonymous().await?;
        let mut writer = job.writer_with(key, &options)?;
        for batch in held {
            writer.write(&batch).await?;
        }
        job.commit(&writer.write_all(batches).await?).await
    }

    /// Tries a one-off job, in the `known` run if there is one. It goes on if that was out of date.
    async fn write_one_off(
        &self,
        known: Option<Run>,
        options: &WriterOptions,
        rows: &[RecordBatch],
    ) -> Result<ControlFlow<Option<Receipt>>> {
        let job = match known {
            Some(run) => Job::new(self.clone(), None, run).provisional(),
            None => futures::join!(self.begin_anonymous(), self.driver().verify_ahead()).0?,
        };
        let job = job.one_off();
        match Self::commit_rows(&job, options, rows).await {
            // The rows may fit a newer schema, which a proper beginning takes up.
            Err(error)
                if known.is_some()
                    && job.failure().is_none()
                    && error.kind() == ErrorKind::InvalidInput =>
            {
                Ok(Continue(()))
            }
            Err(_) if job.failure().is_some_and(Failure::allows_restart) => Ok(Continue(())),
            Err(error) if job.is_misnamed() && error.certainty() != Certainty::Unknown => {
                Ok(Continue(()))
            }
            Err(_) if job.is_misnamed() || job.failure().is_some_and(Failure::allows_rerun) => {
                let again = async { Self::commit_rows(&job.rerun().await?, options, rows).await };
                // A second rollback may restore the first try.
                again.await.map(Break).map_err(Error::in_doubt)
            }
            committed => committed.map(Break),
        }
    }

    /// Writes and commits a one-off job's task.
    async fn commit_rows(
        job: &Job,
        options: &WriterOptions,
        rows: &[RecordBatch],
    ) -> Result<Option<Receipt>> {
        let (table, options) = (job.table(), options.clone().overlapped_on(job.table()));
        let written =
            async { job.writer_with(APPEND_KEY, &options)?.write_all(rows.to_vec()).await };
        let task = futures::join!(written, table.driver().catch_up()).0?;
        let sending = OptionFuture::from(task.sending.clone());
        futures::join!(sending, job.commit(&task)).1
    }
}

/// Takes `batches` for as long as the write is small, and returns whether that was all of them.
fn hold(batches: &mut impl Iterator<Item: IntoBatch>) -> Result<(Vec<RecordBatch>, bool)> {
    let (mut held, mut size) = (Vec::new(), 0);
    while size <= SMALL_WRITE_SIZE
        && let Some(batch) = batches.next()
    {
        let batch = batch.into_batch()?;
        size += batch.get_array_memory_size();
        held.push(batch);
    }
    Ok((held, size <= SMALL_WRITE_SIZE))
}
