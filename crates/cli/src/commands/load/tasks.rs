//! Turning files into prepared tasks, several at a time.
//!
//! Parsing and encoding both block, so each file in progress has a thread for either.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ScopedJoinHandle};

use arrow::datatypes::Schema;
use lakelatch::internal::{columns_for_replay, on_own_thread};
use lakelatch::{ErrorKind, Job, Prepared, Receipt, Writer, WriterOptions};
use tokio::runtime::Handle;

use super::Load;
use super::rejects::{BadRows, Rejects};
use crate::failure::{Failure, Result};
use crate::input::{self, InputBatch, InputError, OnRead, Reader, Source};
use crate::interrupt::Interrupt;

/// How many batches the parser of a file may be ahead of its writer.
const BATCHES_AHEAD: usize = 1;

/// The threads that work for one run, and what they share.
pub(super) struct WorkerPool<'a> {
    load: &'a Load,
    job: &'a Job,
    interrupt: &'a Interrupt,
    progress: OnRead,
    runtime: Handle,
    is_stopped: AtomicBool,
    notes: Mutex<Vec<String>>,
    /// Where the bad rows of new files go. Without it they are only left out.
    pub(super) rejects: Option<&'a Rejects>,
    pub(super) rejected: AtomicUsize,
}

impl<'a> WorkerPool<'a> {
    pub(super) fn new(
        load: &'a Load,
        job: &'a Job,
        interrupt: &'a Interrupt,
        progress: OnRead,
    ) -> Self {
        let (is_stopped, notes, rejects, rejected) = Default::default();
        Self {
            load,
            job,
            interrupt,
            progress,
            runtime: Handle::current(),
            is_stopped,
            notes,
            rejects,
            rejected,
        }
    }

    /// Runs `work` on each file. Files that were not reached before a stop give `None`.
    pub(super) fn each<T: Send>(
        &self,
        files: &[Source],
        work: impl Fn(&Source) -> T + Sync,
    ) -> Vec<Option<T>> {
        let parallelism = self.load.parallelism.or(thread::available_parallelism().ok());
        let next = AtomicUsize::new(0);
        let worker = || {
            let _context = self.runtime.enter();
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let turns = indexes.take_while(|index| *index < files.len() && !self.is_stopped());
            turns.map(|index| (index, work(&files[index]))).collect::<Vec<_>>()
        };
        let mut results: Vec<_> = files.iter().map(|_| None).collect();
        thread::scope(|scope| {
            let count = parallelism.map_or(1, usize::from).min(files.len());
            let workers: Vec<_> = (0..count).map(|_| scope.spawn(worker)).collect();
            for (index, result) in workers.into_iter().flat_map(join) {
                results[index] = Some(result);
            }
        });
        results
    }

    /// Gives up the files in progress, and starts no others.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed) || self.interrupt.check().is_err()
    }

    /// Awaits a library call, from within [`WorkerPool::each`].
    pub(super) fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(on_own_thread(call))
    }

    /// Clears the progress bar, and gives what was assumed about the files.
    pub(super) fn into_notes(self) -> Vec<String> {
        let mut notes = self.notes.into_inner().unwrap_or_else(PoisonError::into_inner);
        notes.sort();
        notes
    }

    /// Writes one file, unless the pool is stopped meanwhile. Only a prepared task leaves files.
    ///
    /// One that has a `receipt` may have the columns of that time.
    pub(super) fn prepare(
        &self,
        source: &Source,
        options: &WriterOptions,
        receipt: Option<&Receipt>,
    ) -> Result<Option<Prepared>> {
        let Some(receipt) = receipt else {
            return self.prepare_as(source, options, &self.job.table().schema(), true);
        };
        let mut outcome = Ok(None);
        for schema in self.wait(columns_for_replay(self.job, receipt))? {
            match self.prepare_as(source, options, &schema, false) {
                Err(failure) if failure.is(ErrorKind::InvalidInput) => {
                    outcome = outcome.and(Err(failure))
                }
                prepared => return prepared,
            }
        }
        outcome
    }

    fn prepare_as(
        &self,
        source: &Source,
        options: &WriterOptions,
        schema: &Schema,
        is_new: bool,
    ) -> Result<Option<Prepared>> {
        let (mut writer, mut bad) =
            (self.job.writer_with(&source.key, options)?, BadRows::default());
        let is_whole = thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(BATCHES_AHEAD);
            let parser = thread::Builder::new()
                .spawn_scoped(scope, || self.parse(source, schema, sender))?;
            let (written, parsed) =
                (self.write(source, &mut writer, receiver, &mut bad), join(parser));
            let is_whole = written?;
            let reader = parsed?;
            if let Some(rejects) =
                self.rejects.filter(|_| is_whole && !is_new && !bad.rows.is_empty())
            {
                self.wait(rejects.check_replay(source, &bad.rows))?;
            }
            if is_whole && is_new && !bad.rows.is_empty() {
                reader.check_without(&bad.refused)?;
                bad.check(source, self.load.max_rejects, true)?;
                self.rejects
                    .map(|rejects| self.wait(rejects.prepare(source, &bad.rows)))
                    .transpose()?;
                self.rejected.fetch_add(bad.rows.len(), Ordering::Relaxed);
            }
            Ok(is_whole)
        });
        if !matches!(is_whole, Ok(true)) {
            self.wait(writer.abort());
            return is_whole.map(|_| None);
        }
        self.wait(writer.finish()).map(Some).map_err(|error| in_file(source, &error))
    }

    fn parse(
        &self,
        source: &Source,
        schema: &Schema,
        batches: SyncSender<InputBatch>,
    ) -> Result<Reader, InputError> {
        let schema =
            lakelatch::internal::text_schema(&self.load.input_schema(self.job.table(), schema));
        let mut reader = input::read(source, &self.load.input, schema, &self.progress)?;
        for batch in &mut reader {
            if batches.send(batch?).is_err() {
                return Ok(reader);
            }
        }
        let mut notes = reader.notes();
        notes.retain(|note| !(self.load.delete && note.ends_with(input::FILLED)));
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).extend(notes);
        Ok(reader)
    }

    /// Returns whether it wrote all that the parser sent.
    fn write(
        &self,
        source: &Source,
        writer: &mut Writer,
        batches: Receiver<InputBatch>,
        bad: &mut BadRows,
    ) -> Result<bool> {
        let mut rows_before = 0;
        for mut batch in batches {
            if self.is_stopped() {
                return Ok(false);
            }
            let rows = match self.load.input.skips_bad_rows {
                true => self.wait(bad.sift(self.job.table(), &mut batch))?,
                false => batch.rows,
            };
            bad.check(source, self.load.max_rejects, false)?;
            if let Err(error) = self.wait(writer.write(&rows)) {
                let Some(row) = error.row() else { return Err(in_file(source, &error)) };
                let place = batch.origin.locate(row.saturating_sub(rows_before) as usize);
                let text = error.to_string();
                let cause = text.strip_prefix(&format!("row {}, ", row + 1)).unwrap_or(&text);
                return Err(Failure::reworded(
                    &error,
                    format!("{:?}, {place}, {cause}", source.path),
                ));
            }
            rows_before += rows.num_rows() as u64;
        }
        Ok(true)
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

pub(super) fn in_file(source: &Source, error: &lakelatch::Error) -> Failure {
    Failure::reworded(error, format!("{:?}: {error}", source.path))
}
