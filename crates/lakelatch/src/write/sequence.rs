//! The numbers that writers give their rows, and the writes that those numbers cannot order.
//!
//! A task's rows are numbered above everything in the table when its files are written. So a write
//! that begins after another has committed is the later one for every reader. Under
//! `sequence.snapshot-ordering` the commit's number decides the rest. Without it, and without a
//! `sequence.field`, a write is refused if its bucket holds a number that is not below its own.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use lakelatch_core::{
    DataFile, Error, ErrorKind, PartitionValues, PrimaryKey, ReadError, ReadResult, Result, v1,
};
use lakelatch_format::TableStore;
use lakelatch_protocol::Certainty;
use lakelatch_protocol::{self as protocol, Difference, Effect};

use crate::commit::committer::Refusal;
use crate::commit::prepared::Prepared;
use crate::driver::{ConflictCheck, Driver, GroupFiles};
use crate::write::job::Job;

/// How often the head is looked for again after it expired while its files were read.
const LOOKS_MAX: usize = 8;

/// The lowest number for rows that are written now.
pub(crate) async fn first_number(driver: &Driver) -> Result<i64> {
    let mut looks = 0;
    loop {
        let Some(head) = driver.latest().await? else { return Ok(1) };
        looks += 1;
        match driver.table.snapshots.highest_sequence_number(&head).await {
            Err(ReadError::Missing(_)) if looks < LOOKS_MAX => {}
            highest => return Ok(highest?.saturating_add(1)),
        }
    }
}

/// One bucket of one partition.
type PartitionBucket = (PartitionValues, i32);

fn place(file: &DataFile) -> PartitionBucket {
    (file.partition.clone(), file.bucket.number)
}

/// The effect that committing `tasks` must have on a table that only sequence numbers order.
/// Refuses tasks that cannot be ordered among themselves.
pub(crate) async fn guard(job: &Job, effect: Effect, tasks: &mut [Prepared]) -> Result<Effect> {
    let table = &job.table().driver().table;
    let is_by_number = |keys: PrimaryKey| !keys.is_ordered && keys.sequence_columns.is_empty();
    if !table.schemas.current().keys()?.is_some_and(is_by_number) {
        return Ok(effect);
    }
    let is_append = matches!(effect, Effect::Append | Effect::AppendAlone);
    // A task that is in the table is only replayed, and must not be held against the others.
    if is_append && tasks.len() > 1 {
        let filled = tasks.iter().filter(|task| task.rows() > 0);
        let receipts = job.receipts_of(filled.map(Prepared::key)).await?;
        let done: BTreeSet<_> = receipts.into_iter().map(|receipt| receipt.key).collect();
        tasks.iter_mut().filter(|task| done.contains(task.key())).for_each(|it| it.files = None);
    }
    let (mut keys, mut writers) = (BTreeSet::new(), BTreeMap::new());
    for task in tasks.iter().filter(|task| keys.insert(task.key())) {
        for record in task.files() {
            // The names of one writer's files differ only in their last number.
            let writer = (record.file.name.rsplit_once('-').map(|name| name.0), task.key());
            let place =
                (v1::decode_partition(&table.partitioner, &record.partition)?, record.bucket);
            let first = *writers.entry(place).or_insert(writer);
            if first != writer {
                let who = match (first.1, writer.1) {
                    (one, other) if one == other => format!("two parts of task {one:?}"),
                    (one, other) => format!("tasks {one:?} and {other:?}"),
                };
                return Err(unordered(&format!("{who} wrote to the same bucket in parallel")));
            }
        }
    }
    Ok(if is_append { Effect::AppendChecked } else { effect })
}

/// Says why a commit that was checked for parallel writes met a conflict.
pub(crate) fn explain(effect: Effect, mut refusal: Box<Refusal>) -> Box<Refusal> {
    let is_conflict =
        refusal.failure.as_ref().is_some_and(|it| it.error == protocol::Error::Conflict);
    if effect == Effect::AppendChecked
        && is_conflict
        && refusal.error.certainty() != Certainty::Unknown
    {
        refusal.error =
            unordered("another commit reached the same bucket after these rows were written");
    }
    refusal
}

/// The error for parallel writes to a table that cannot order them.
fn unordered(cause: &str) -> Error {
    let message = format!(
        "{cause}, and the table cannot tell which rows are newer; write and commit one task at a \
         time, or create the table with \"sequence.snapshot-ordering\" or a \"sequence.field\""
    );
    Error::new(ErrorKind::Conflict, message)
}

/// Finds the files that a group's rows are not numbered above, which were added since it wrote them.
#[derive(Debug)]
pub(crate) struct SequenceCheck;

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
