//! Setting bad rows aside in a second table, exactly once.
//!
//! That table has a job of its own, with a task for each file that has bad rows. It is committed
//! before the file is. After a crash in between, the same rows are found bad again, and replayed.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use lakelatch::internal::Digest;
use lakelatch::{Definition, ErrorKind, Job, Prepared, Table, WriterOptions};
use tokio::sync::Mutex;

use super::Load;
use crate::failure::{Failure, Result};
use crate::input::{BadRow, InputBatch, Source};
use crate::output::{RowSink, TextFormat};
use crate::report::count;

const COLUMNS: &str = "job STRING, file STRING, line BIGINT, reason STRING, text STRING";
/// A file's bad rows are held in memory until it ends.
const SIZE_MAX: usize = 256 << 20;

/// The bad rows of one file so far.
#[derive(Default)]
pub(super) struct BadRows {
    pub(super) rows: Vec<BadRow>,
    /// The places of those that the table refused, among the rows that could be read.
    pub(super) refused: Vec<u64>,
    size: usize,
    good_count: usize,
}

impl BadRows {
    /// Takes the rows of a batch that were not read, or that the table would refuse. Gives the others.
    pub(super) async fn sift(
        &mut self,
        table: &Table,
        batch: &mut InputBatch,
    ) -> Result<RecordBatch> {
        let (mut bad, mut is_good) =
            (std::mem::take(&mut batch.bad), vec![true; batch.rows.num_rows()]);
        // If the columns themselves do not fit, the write will say so.
        for misfit in table.misfits(&batch.rows).await.unwrap_or_default() {
            let (row, mut text) = (misfit.row().unwrap_or(0) as usize, Vec::new());
            let mut sink = RowSink::text(&mut text, TextFormat::JsonLines, &batch.rows.schema())?;
            sink.write(&batch.rows.slice(row, 1)).and_then(|()| sink.finish())?;
            let (line, text) = (
                batch.origin.number(row).unwrap_or(0),
                String::from_utf8_lossy(&text).trim_end().into(),
            );
            bad.push(BadRow { line, reason: misfit.to_string(), text });
            is_good[row] = false;
        }
        let first = (self.good_count + self.refused.len()) as u64;
        self.refused
            .extend((first..).zip(&is_good).filter(|(_, is_good)| !**is_good).map(|(at, _)| at));
        bad.sort_by_key(|row| row.line);
        self.size += bad
            .iter()
            .map(|row| size_of::<BadRow>() + row.reason.len() + row.text.len())
            .sum::<usize>();
        self.rows.extend(bad);
        let good = filter_record_batch(&batch.rows, &BooleanArray::from(is_good))
            .map_err(Failure::invalid)?;
        self.good_count += good.num_rows();
        Ok(good)
    }

    /// Fails if they are more than a `share` of all rows so far, and that is final.
    pub(super) fn check(&self, source: &Source, share: f64, has_ended: bool) -> Result<()> {
        let (bad, all) = (self.rows.len(), self.rows.len() + self.good_count);
        let limit = match self.size > SIZE_MAX {
            true => "which is too many to set aside",
            false if has_ended && bad as f64 / all as f64 > share => {
                "which is more than --max-rejects allows"
            }
            false => return Ok(()),
        };
        let (BadRow { line, reason, .. }, bad) = (&self.rows[0], count(bad, "bad row"));
        Err(Failure::invalid(format_args!(
            "{:?}: it has {bad} among {all}, {limit}. The first is at line {line}: {reason}",
            source.path
        )))
    }
}

pub(super) struct Rejects {
    job: Job,
    /// The name of the load's own job.
    name: Option<String>,
    /// Locked until they are committed, so that no file gets ahead of its bad rows.
    waiting: Mutex<Vec<Prepared>>,
}

impl Rejects {
    /// Opens the table that `load` names, if any, and creates it if it is absent.
    pub(super) async fn open(load: &Load, main: &Table) -> Result<Option<Self>> {
        let Some(address) = &load.rejects else { return Ok(None) };
        let builder = || load.target.access.neighbour(address.as_os_str());
        let table = match builder().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                builder().open_or_create(&Definition::parse(COLUMNS)?.format(main.format())).await?
            }
            opened => opened?,
        };
        let cause = match table.misfits(&rows(None, "", &[])?).await {
            _ if table.id() == main.id() => Some("it is the table that is loaded".into()),
            _ if !table.primary_key().is_empty() => Some("it has a primary key".into()),
            fits => fits.err().map(|error| error.to_string()),
        };
        if let Some(cause) = cause {
            return Err(Failure::invalid(format_args!(
                "{address:?} cannot take bad rows: {cause}; name a table that does not exist yet"
            )));
        }
        // Several tables may share it.
        let job = match &load.job {
            Some(name) => table.begin(&format!("{name}@{}", main.id())).await?,
            None => table.begin_anonymous().await?,
        };
        Ok(Some(Self { job, name: load.job.clone(), waiting: Mutex::default() }))
    }

    /// Fails unless the bad rows of a committed file are those that were set aside for it.
    pub(super) async fn check_replay(&self, source: &Source, bad: &[BadRow]) -> Result<()> {
        if self.job.receipt(&key(source, bad)).await?.is_some() {
            return Ok(());
        }
        let (BadRow { line, reason, .. }, table) = (&bad[0], self.job.table().location());
        let message = format!(
            "{:?} was loaded by this job, and now has other bad rows than {table:?} has for it; \
             pass the same --rejects as before, or restore the file and put new rows in a new one. \
             Its first is at line {line}: {reason}",
            source.path
        );
        Err(Failure::of(ErrorKind::ContentChanged, message))
    }

    /// Writes a file's bad rows.
    pub(super) async fn prepare(&self, source: &Source, bad: &[BadRow]) -> Result<()> {
        let key = key(source, bad);
        let rows = rows(self.name.as_deref(), &source.path.to_string_lossy(), bad)?;
        let task = self
            .job
            .writer_with(&key, &WriterOptions::new().without_digest())?
            .write_all([rows])
            .await?;
        self.waiting.lock().await.push(task);
        Ok(())
    }

    /// Commits all that have been prepared.
    pub(super) async fn commit(&self) -> lakelatch::Result<()> {
        let mut waiting = self.waiting.lock().await;
        if !waiting.is_empty() {
            self.job.commit_all(&waiting).await?;
            waiting.clear();
            self.job.table().flush().await;
        }
        Ok(())
    }

    /// Removes the files of those that were never committed. If that fails, `clean` will.
    pub(super) async fn abandon(&self) {
        if !self.waiting.lock().await.is_empty() {
            self.job.abort().await.ok();
        }
    }
}

/// If a file has been edited since an earlier run, so that other lines are bad, they are another task.
fn key(source: &Source, bad: &[BadRow]) -> String {
    let lines = Vec::from_iter(bad.iter().flat_map(|row| row.line.to_be_bytes()));
    format!("{}@{}", source.key, Digest::of(&lines))
}

fn rows(job: Option<&str>, file: &str, bad: &[BadRow]) -> Result<RecordBatch> {
    let repeated = |text| Arc::new(StringArray::from(vec![text; bad.len()])) as ArrayRef;
    let columns = [
        ("job", repeated(job)),
        ("file", repeated(Some(file))),
        (
            "line",
            Arc::new(Int64Array::from_iter_values(bad.iter().map(|row| row.line.cast_signed()))),
        ),
        ("reason", Arc::new(StringArray::from_iter_values(bad.iter().map(|row| &row.reason)))),
        ("text", Arc::new(StringArray::from_iter_values(bad.iter().map(|row| &row.text)))),
    ];
    RecordBatch::try_from_iter(columns).map_err(Failure::invalid)
}
