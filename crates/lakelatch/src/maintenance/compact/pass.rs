//! Carrying out one plan, as an anonymous job with a task for each part. Spec: "Conflicts".

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{
    DataFile, Error, ErrorKind, ReadResult, Removal, Result, Scope, unless_missing, without,
};
use lakelatch_format::TableStore;
use lakelatch_protocol::Error::Closed;
use lakelatch_protocol::{Difference, Effect, Failure, Group, LogEntry, Payload, Task, TaskKey};

use super::bins::{self, Bin, Effort};
use super::rewrite::{Rewritten, Source, bucket_counts, discard, row_count};
use super::{Compacted, row_ids};
use crate::commit::committer::Refusal;
use crate::driver::{ConflictCheck, Driver, GroupFiles};
use crate::read::plan::{self, Plan};
use crate::write::job::Job;
use crate::write::writer::file_prefix;

/// A part ends with the bin that takes it to this many bytes or files. That bounds a snapshot, and
/// the work that a failure loses.
const PART_SIZE: u64 = 4 << 30;
const PART_FILES: usize = 10_000;

pub(super) struct Pass<'a> {
    job: &'a Job,
    effort: Effort,
    /// What has been committed, also by earlier passes.
    done: &'a mut Compacted,
    /// The bins that other commits have changed first.
    lost: Vec<Bin>,
    /// Whether it has come to its last part.
    is_through: bool,
    /// The last conflict over one of those.
    conflict: Option<Box<Refusal>>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(job: &'a Job, effort: Effort, done: &'a mut Compacted) -> Self {
        Self { job, effort, done, lost: Vec::new(), is_through: false, conflict: None }
    }

    /// Compacts what is due in `scope`. It ends with a conflict if any bin was lost. A first plan of
    /// one part is a one-off job.
    pub(super) async fn run(&mut self, scope: &Scope, is_first: bool) -> Result<(), Box<Refusal>> {
        let driver = self.job.table().driver();
        let Plan { entry, schema, files } = plan::latest(driver).await?;
        schema.check_writable().map_err(Error::from)?;
        let Some(entry) = entry else { return Ok(()) };
        let counts = bucket_counts(&files);
        let bins = bins::due(&driver.table, &schema, files, scope, self.effort)?;
        if bins.is_empty()
            && (self.effort == Effort::Tiers || !keeps_deleted_values(driver).await?)
        {
            return Ok(());
        }
        driver.counters.expect(bins.iter().map(Vec::len).sum());
        let source = Source { driver, entry, schema, counts };
        let parts = parts(bins);
        let is_one_off = is_first && parts.len() == 1;
        for (number, part) in parts.into_iter().enumerate() {
            let key = if is_one_off {
                TaskKey::one_off()
            } else {
                TaskKey::new(&format!("compact-{number}"))
            };
            let (began, attempt) = (self.job.run().began, driver.environment.attempt()?);
            let part = source.rewrite(part, &file_prefix(self.job, &key, attempt)).await?;
            self.commit(
                Task { key, began, attempt, rows: 0, digest: None, payload: Payload::Written },
                part,
            )
            .await?;
        }
        self.is_through = true;
        self.conflict.take().map_or(Ok(()), Err)
    }

    /// The bins that were lost, if all others are done.
    pub(super) fn into_lost(self) -> Option<Vec<Bin>> {
        self.is_through.then_some(self.lost)
    }

    /// Commits those bins of a part that no other commit has changed.
    async fn commit(&mut self, task: Task, mut part: Vec<Rewritten>) -> Result<(), Box<Refusal>> {
        let (driver, mut allows_discard) = (self.job.table().driver(), true);
        loop {
            let Err(refusal) = self.publish(&task, &part).await else { return Ok(()) };
            allows_discard &= refusal.failure.as_ref().is_some_and(Failure::allows_discard);
            if !refusal.failure.as_ref().is_some_and(Failure::allows_remainder) {
                // No abort follows these, so each run would leave another copy of its rows.
                let is_closed = refusal.failure.as_ref().is_some_and(|it| it.error == Closed);
                if allows_discard && (is_closed || refusal.error.kind() == ErrorKind::Unsupported) {
                    discard(driver, &part).await;
                }
                return Err(refusal);
            }
            let live = plan::latest(driver).await?.files;
            let lost = take_changed(&mut part, &live);
            if lost.is_empty() {
                return Err(refusal);
            }
            if allows_discard {
                discard(driver, &lost).await;
            }
            self.lost.extend(lost.into_iter().map(|bin| bin.inputs));
            self.conflict = Some(refusal);
            if part.is_empty() {
                return Ok(());
            }
        }
    }

    async fn publish(&mut self, task: &Task, part: &[Rewritten]) -> Result<(), Box<Refusal>> {
        let inputs = Vec::from_iter(part.iter().flat_map(|bin| bin.inputs.iter().cloned()));
        let outputs = Vec::from_iter(part.iter().flat_map(|bin| bin.outputs.iter().cloned()));
        let (replaced, written) = (inputs.len(), outputs.len());
        // Every key may have been deleted, and a task without rows would not be published.
        let tasks = vec![Task { rows: row_count(&outputs).max(1), ..task.clone() }];
        let files = GroupFiles {
            tasks: vec![outputs.into()],
            removal: Removal::Files(inputs),
            conflicts: Some(Arc::new(InputCheck)),
            ..GroupFiles::default()
        };
        let (table, group) = (self.job.table(), Group::new(self.job.run(), tasks, Effect::Compact));
        table.driver().catch_up().await;
        let committed = table.committer().commit(group, files).await?;
        table.flush().await;
        self.done.snapshot_id = committed.published.or(self.done.snapshot_id);
        self.done.files_replaced += replaced;
        self.done.files_written += written;
        Ok(())
    }
}

/// There is at least one, which may be empty.
fn parts(bins: Vec<Bin>) -> Vec<Vec<Bin>> {
    let (mut parts, mut part, mut size, mut files) = (Vec::new(), Vec::new(), 0_u64, 0);
    for bin in bins {
        if size >= PART_SIZE || files >= PART_FILES {
            parts.push(std::mem::take(&mut part));
            (size, files) = (0, 0);
        }
        (size, files) = (size.saturating_add(bins::size(&bin)), files + bin.len());
        part.push(bin);
    }
    parts.push(part);
    parts
}

/// Takes out the bins that differ from what the `live` files hold.
fn take_changed(part: &mut Vec<Rewritten>, live: &[DataFile]) -> Vec<Rewritten> {
    let inputs = Vec::from_iter(part.iter().flat_map(|bin| bin.inputs.iter().cloned()));
    let gone = BTreeSet::from_iter(without(&inputs, live).into_iter().map(|file| file.path));
    let patched =
        BTreeSet::from_iter(row_ids::patches(&inputs, live).iter().map(|file| file.first_row_id));
    let is_changed =
        |file: &DataFile| gone.contains(&file.path) || patched.contains(&file.first_row_id);
    part.extract_if(.., |bin| bin.inputs.iter().any(is_changed)).collect()
}

/// Whether the table's metadata still holds values of deleted rows. If so, even a compaction that
/// merges nothing makes a snapshot, which is free of them.
pub(super) async fn keeps_deleted_values(driver: &Driver) -> Result<bool> {
    let Some(head) = driver.latest().await? else { return Ok(false) };
    // If the head has expired meanwhile, a needless snapshot is the lesser harm.
    Ok(unless_missing(driver.table.snapshots.keeps_deleted_values(&head).await)?.unwrap_or(true))
}

/// Finds the inputs of a compaction that are gone, or that have been given new column values.
#[derive(Debug)]
struct InputCheck;

#[async_trait]
impl ConflictCheck for InputCheck {
    async fn differences(
        &self,
        table: &TableStore,
        group: &GroupFiles,
        head: &LogEntry,
    ) -> ReadResult<Vec<Difference>> {
        let Removal::Files(inputs) = &group.removal else { return Ok(Vec::new()) };
        let live = table.snapshots.files_of(head).await?;
        let gone = vec![Difference::Removed { is_matched: true }; without(inputs, &live).len()];
        let patched =
            Difference::Patched { is_matched: true, shares_columns: true, may_match: false };
        Ok([gone, vec![patched; row_ids::patches(inputs, &live).len()]].concat())
    }
}
