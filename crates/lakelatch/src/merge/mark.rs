//! Applying a sorted stream of edits to a table with deletion vectors.
//!
//! No file is rewritten. Each row that changes is marked in its file, and an updated one is written
//! again beside the others. Old rows are read only if the new ones cannot be had without them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, TryStreamExt};
use lakelatch_core::vector::{LiveRows, Positions};
use lakelatch_core::{Error, Result};
use lakelatch_data::deleted_rows;

use super::attempt::MarkedRows;
use super::output::{Output, needs_old_rows};
use super::patch::{Patch, Patches};
use super::{Edits, MergeAttempt};
use crate::read::plan;

impl MergeAttempt {
    /// Whether edits that have all columns, even unchanged ones, spare it reading the old rows.
    pub fn prefers_whole_rows(&self) -> bool {
        let schema = &self.base.0.schema;
        schema.capabilities().marks_rows && !needs_old_rows(schema)
    }

    pub(super) async fn mark<E: From<Error>>(
        &self,
        rows: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<Edits, E> {
        let writer = self.writer(Arc::new(self.base.0.schema.with_row_ids()))?;
        let mut marker = Marker {
            attempt: self,
            output: Output::new(self, writer)?,
            open: None,
            marked: Vec::new(),
        };
        let (mut patches, mut edits) = (Patches::new(self, rows), Edits::new(self));
        let fed = async {
            while let Some(patch) = patches.next(&mut edits).await? {
                marker.take(patch).await?;
            }
            Ok::<_, E>(())
        };
        let fed = fed.await;
        marker.close();
        edits.files = self.records(&marker.output.finish(fed).await?)?;
        edits.file_groups = marker.marked.iter().map(|it| it.file_group).collect();
        edits.marked = marker.marked;
        Ok(edits)
    }
}

struct Marker<'a> {
    attempt: &'a MergeAttempt,
    output: Output,
    open: Option<OpenGroup>,
    marked: Vec<MarkedRows>,
}

/// The file group that the edits have reached.
struct OpenGroup {
    marked: MarkedRows,
    live: LiveRows,
    /// Its rows from some address on, once they are needed.
    old: Option<OldRows>,
}

struct OldRows {
    rest: BoxStream<'static, Result<RecordBatch>>,
    /// The batch before those, and the address of its first row.
    batch: Option<RecordBatch>,
    start: u64,
}

impl OldRows {
    /// The batch that holds an address.
    async fn reach(&mut self, address: u64) -> Result<(RecordBatch, u64)> {
        loop {
            let count = self.batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
            if let Some(batch) = self.batch.as_ref().filter(|_| address < self.start + count) {
                return Ok((batch.clone(), self.start));
            }
            self.start += count;
            self.batch = Some(self.rest.try_next().await?.ok_or_else(|| no_row(address))?);
        }
    }
}

impl Marker<'_> {
    fn take(&mut self, mut patch: Patch) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let base = self.attempt.base();
            while let Some(&address) = patch.addresses.first() {
                let index = base.file_group_of(address).ok_or_else(|| no_row(address))?;
                let addresses = base.file_groups()[index].addresses();
                let mut group = self.enter(index).await?;
                let is_whole = patch.values.num_rows() == 0
                    || patch.values.num_columns() == base.0.schema.fields().len();
                let part = if is_whole && !self.output.needs_old_rows() {
                    patch.take_below(addresses.end)
                } else {
                    let old = group.old.get_or_insert_with(|| OldRows {
                        rest: base.read_whole(index, address..addresses.end),
                        batch: None,
                        start: address,
                    });
                    let (old, start) = old.reach(address).await?;
                    let part = patch.take_below(start + old.num_rows() as u64);
                    self.output.complete(part, &old, start).await?
                };
                if part.values.num_rows() > 0 {
                    self.output.rows.write(&part.values).await?;
                }
                let rows = part.addresses.iter().map(|address| address - addresses.start);
                group.marked.positions.extend(rows.map(|row| group.live.position(row)));
                self.open = Some(group);
            }
            Ok(())
        })
    }

    /// Takes the open file group, or else closes it and opens another.
    async fn enter(&mut self, index: usize) -> Result<OpenGroup> {
        if let Some(group) = self.open.take_if(|group| group.marked.file_group == index) {
            return Ok(group);
        }
        self.close();
        let (pinned, file) =
            (&self.attempt.base().0, self.attempt.base().file_groups()[index].files.top());
        let deleted =
            match (deleted_rows(&*pinned.driver.table.files.storage, file).await, &pinned.entry) {
                (Err(error), Some(entry)) => {
                    return Err(plan::explain(&pinned.driver, entry, error).await);
                }
                (deleted, _) => deleted?,
            };
        let marked = MarkedRows { file_group: index, positions: Positions::new() };
        Ok(OpenGroup { marked, live: LiveRows::new(deleted), old: None })
    }

    fn close(&mut self) {
        self.marked.extend(self.open.take().map(|group| group.marked));
    }
}

pub(super) fn no_row(address: u64) -> Error {
    Error::invalid(format_args!("the base has no row at address {address}"))
}
