//! What the writer of a keyed table takes from its head, and the writes that cannot be ordered.
//!
//! A task's rows are numbered above everything in the table when its files are written. So a write
//! that begins after another has committed is the later one for every reader. Under
//! `sequence.snapshot-ordering` the commit's number decides the rest. Without it, and without a
//! `sequence.field`, a write is refused if its bucket holds a number that is not below its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{DataFile, Error, ErrorKind, PartitionValues, ReadError, ReadResult, Result};
use lakelatch_data::StoredKeys;
use lakelatch_format::TableStore;
use lakelatch_protocol::{self as protocol, Difference, Effect, KeyHashes};

use crate::commit::prepared::Prepared;
use crate::driver::{ConflictCheck, Driver, GroupFiles};
use crate::write::job::Job;

/// How often the head is looked for again after it expired while its files were read.
const LOOKS_MAX: usize = 8;

/// The lowest number for rows that are written now.
pub(crate) async fn first_number(driver: &Driver) -> Result<i64> {
    let highest = |head| async move { driver.table.snapshots.highest_sequence_number(&head).await };
    Ok(of_head(driver, highest).await?.unwrap_or(0).saturating_add(1))
}

/// Tells a writer which bucket each key has now.
///
/// Damage is left for the commit to find, which reads the index again unless it overwrites it.
pub(crate) fn stored_keys(driver: Arc<Driver>) -> StoredKeys {
    Box::new(move |partition| {
        let driver = driver.clone();
        Box::pin(async move {
            let (snapshots, partition) = (&driver.table.snapshots, &partition);
            let hashes = |head| async move { snapshots.key_hashes(&head, partition).await };
            match of_head(&driver, hashes).await {
                Err(error) if error.kind() == ErrorKind::Corrupt => Ok(KeyHashes::new()),
                found => Ok(found?.unwrap_or_default()),
            }
        })
    })
}

/// What `read` finds in the latest snapshot, if there is one.
async fn of_head<T, F: Future<Output = ReadResult<T>>>(
    driver: &Driver,
    read: impl Fn(protocol::LogEntry) -> F,
) -> Result<Option<T>> {
    let mut looks = 0;
    loop {
        let Some(head) = driver.latest().await? else { return Ok(None) };
        looks += 1;
        match read(head).await {
            Err(ReadError::Missing(_)) if looks < LOOKS_MAX => {}
            found => return Ok(Some(found?)),
        }
    }
}

/// Where a file's keys will be. Unless the buckets are fixed, a commit may move them to any other.
fn place(file: &DataFile) -> (PartitionValues, Option<i32>) {
    (file.partition.clone(), (file.bucket.count > 0).then_some(file.bucket.number))
}

/// The effect that committing `tasks` must have on a table that only sequence numbers order.
pub(crate) async fn guard(job: &Job, effect: Effect, tasks: &mut [Prepared]) -> Result<Effect> {
    let keys = job.table().driver().table.schemas.current().keys()?;
    let is_append = matches!(effect, Effect::Append | Effect::AppendAlone);
    if !is_append || !keys.is_some_and(|keys| keys.is_ordered_by_number()) {
        return Ok(effect);
    }
    // A task that is in the table is only replayed, and must not be held against the others.
    if tasks.len() > 1 {
        let filled = tasks.iter().filter(|task| task.rows() > 0);
        let receipts = job.receipts_of(filled.map(Prepared::key)).await?;
        let done: BTreeSet<_> = receipts.into_iter().map(|receipt| receipt.key).collect();
        tasks.iter_mut().filter(|task| done.contains(task.key())).for_each(|it| it.files = None);
    }
    Ok(Effect::AppendChecked)
}

/// Finds the files that a group's rows are not numbered above, which were added since it wrote them.
#[derive(Debug)]
pub(crate) struct SequenceCheck;

impl SequenceCheck {
    pub(crate) fn refusal() -> Error {
        Error::new(
            ErrorKind::Conflict,
            "another commit reached the same bucket after these rows were written, and the table \
             cannot tell which rows are newer; write them again, commit one task at a time, or \
             create the table with \"sequence.snapshot-ordering\" or a \"sequence.field\"",
        )
    }
}

#[async_trait]
impl ConflictCheck for SequenceCheck {
    async fn differences(
        &self,
        table: &TableStore,
        group: &GroupFiles,
        head: &protocol::LogEntry,
    ) -> ReadResult<Vec<Difference>> {
        let mut lowest = BTreeMap::new();
        for file in group.tasks.iter().flat_map(|files| files.iter()) {
            let number = lowest.entry(place(file)).or_insert(i64::MAX);
            *number = file.min_sequence_number.min(*number);
        }
        let Some(floor) = lowest.values().copied().min() else { return Ok(Vec::new()) };
        if table.snapshots.highest_sequence_number(head).await? < floor {
            return Ok(Vec::new());
        }
        let mut differences = Vec::new();
        for file in table.snapshots.files_of(head).await? {
            let number = file.max_sequence_number;
            if number >= floor {
                let may_match = lowest.get(&place(&file)).is_some_and(|own| number >= *own);
                differences.push(Difference::Added { may_match });
            }
        }
        Ok(differences)
    }
}
