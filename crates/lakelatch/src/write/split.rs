//! One task whose rows are written in parts, by many writers.

use std::collections::BTreeMap;

use lakelatch_core::{Error, Result, TableId};
use lakelatch_protocol::{Attempt, Run, TaskKey};
use serde::{Deserialize, Serialize};

use crate::commit::prepared::{Prepared, Version};
use crate::write::job::{Job, check_name};
use crate::write::options::{WriterOptions, Writing};
use crate::write::writer::Writer;

/// One attempt at a task that many writers share, from [`Job::split`].
///
/// Use it when the rows of a task are the same in every run, but not the way they are divided
/// among workers. Send it to each, let them write with [`Job::part_writer`], and commit what
/// [`Split::combine`] makes of their parts. The task's digest does not depend on the division.
///
/// Once the task is committed, [`Job::finish`] removes the files of parts that were left out.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::WriterOptions;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// let split = job.split("all", &WriterOptions::new())?;
/// let mut parts = Vec::new();
/// for (number, id) in [(0, 10), (1, 20)] {
///     let writer = job.part_writer(&split, number)?;
///     parts.push(writer.write_all([record_batch!(("id", Int64, [id]))]).await?);
/// }
/// job.commit(&split.combine(&parts)?).await?;
///
/// // The same rows, divided otherwise, are the same task.
/// let again = job.write("all", [record_batch!(("id", Int64, [20, 10]))]).await?;
/// assert!(again.is_some_and(|receipt| receipt.replayed));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    table: Option<TableId>,
    run: Run,
    key: TaskKey,
    attempt: Attempt,
    options: Writing,
}

impl Job {
    /// Starts an attempt at the task `key` that is written in parts, each with `options`.
    pub fn split(&self, key: &str, options: &WriterOptions) -> Result<Split> {
        check_name("task key", key)?;
        Ok(Split {
            version: Version,
            table: Some(self.table().id()),
            run: self.run(),
            key: TaskKey::new(key),
            attempt: self.table().driver().environment.attempt()?,
            options: options.0.clone(),
        })
    }

    /// Starts writing the part `number` of `split`. A retry has the same number.
    pub fn part_writer(&self, split: &Split, number: u64) -> Result<Writer> {
        let Split { run, key, attempt, options, .. } = split;
        if *run != self.run() || self.table().id().differs_from(split.table) {
            return Err(Error::invalid(format_args!(
                "task {:?} was split by another run; write its parts with that run",
                key.as_str()
            )));
        }
        Writer::of_attempt(self.clone(), key.clone(), *attempt, Some(number), options)
    }
}

impl Split {
    /// The task that holds the rows of all `parts`. Tries at one part count once, and must agree.
    pub fn combine(&self, parts: &[Prepared]) -> Result<Prepared> {
        let (mut rows, mut sum, mut files) = (0_u64, 0_u128, Some(Vec::new()));
        let mut folded = 0_u64;
        for part in self.distinct(parts)?.into_values().filter(|part| part.rows > 0) {
            rows = rows.saturating_add(part.rows);
            folded = folded.saturating_add(part.folded);
            sum = sum.wrapping_add(part.digest.unwrap_or_default().0);
            // If one part kept no files, the task can only be replayed.
            files = files.zip(part.files.as_deref()).map(|(mut all, own)| {
                all.extend_from_slice(own);
                all
            });
        }
        Ok(Prepared {
            version: Version,
            table: self.table,
            run: self.run,
            key: self.key.clone(),
            attempt: self.attempt,
            part: None,
            rows,
            folded,
            digest: self.options.digest.apply(sum),
            files: files.map(Into::into),
            written: None,
            is_always_recorded: false,
            sending: None,
        })
    }

    fn distinct<'a>(&self, parts: &'a [Prepared]) -> Result<BTreeMap<u64, &'a Prepared>> {
        let (key, mut distinct) = (self.key.as_str(), BTreeMap::new());
        for part in parts {
            let is_own = (part.run, &part.key, part.attempt) == (self.run, &self.key, self.attempt);
            let number = part.part.filter(|_| is_own).ok_or_else(|| {
                Error::invalid(format_args!(
                    "what was prepared for task {:?} is not a part of this split of task {key:?}; \
                     combine only the parts that were written for it",
                    part.key()
                ))
            })?;
            let first = distinct.entry(number).or_insert(part);
            if (first.rows, first.digest) != (part.rows, part.digest) {
                return Err(Error::invalid(format_args!(
                    "two parts of task {key:?} with different rows have the number {number}; give \
                     each its own"
                )));
            }
        }
        Ok(distinct)
    }
}
