//! The records that have been read since the last commit, with their rows.

use std::collections::BTreeMap;

use lakelatch::Table;
use lakelatch::arrow::array::{BooleanArray, RecordBatch};
use lakelatch::arrow::compute::filter_record_batch;

use crate::cursor::Landmark;
use crate::error::Result;
use crate::records::{Record, Records};
use crate::rows::{RowMaker, Rows};

/// Records are decoded so many at a time, while the processor's cache still has them.
const CHUNK_RECORDS: usize = 4096;
const CHUNK_SIZE: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Batch {
    chunks: Vec<Chunk>,
    /// The memory that those take.
    size: usize,
    /// The records that are not decoded yet.
    open: Records,
}

#[derive(Debug)]
struct Chunk {
    records: Records,
    rows: Rows,
    /// How many of the records count.
    length: u32,
}

impl Batch {
    pub(crate) fn push(&mut self, record: Record<'_>) {
        self.open.push(record);
    }

    pub(crate) fn is_chunk_full(&self) -> bool {
        self.open.len() >= CHUNK_RECORDS || self.open.size() >= CHUNK_SIZE
    }

    pub(crate) fn size(&self) -> usize {
        self.size + self.open.size()
    }

    pub(crate) fn decode(&mut self, maker: &mut RowMaker) -> Result<()> {
        if self.open.len() > 0 {
            let records = self.open.take();
            let rows = maker.rows(&records)?;
            self.size += records.size() + rows.batch.get_array_memory_size();
            self.chunks.push(Chunk { length: records.len() as u32, records, rows });
        }
        Ok(())
    }

    /// For when the table's columns have changed.
    pub(crate) fn decode_again(&mut self, maker: &mut RowMaker) -> Result<()> {
        for chunk in &mut self.chunks {
            chunk.rows = maker.rows(&chunk.records)?;
        }
        Ok(())
    }

    /// Finds the records whose rows the table refuses.
    pub(crate) async fn screen(&mut self, table: &Table) -> Result<()> {
        for Chunk { rows, .. } in &mut self.chunks {
            for misfit in table.misfits(&rows.batch).await? {
                let origin = misfit.row().and_then(|row| rows.origins.get(row as usize));
                rows.faults.extend(origin.map(|origin| (*origin, misfit.to_string())));
            }
        }
        Ok(())
    }

    /// The bad records, each with the reason.
    pub(crate) fn bad(&self) -> impl Iterator<Item = (Record<'_>, &str)> {
        self.chunks.iter().flat_map(|Chunk { records, rows, length }| {
            let faults = rows.faults.range(..length);
            faults.map(|(index, reason)| (records.get(*index as usize), reason.as_str()))
        })
    }

    /// Drops the first bad record, and all that came after it.
    pub(crate) fn cut_at_first_bad(&mut self) {
        let first_bad = |chunk: &Chunk| Some(*chunk.rows.faults.range(..chunk.length).next()?.0);
        let found = self.chunks.iter().enumerate().find_map(|(at, it)| Some((at, first_bad(it)?)));
        if let Some((at, length)) = found {
            self.chunks.truncate(at + 1);
            self.chunks[at].length = length;
        }
    }

    /// The rows of the good records.
    pub(crate) fn rows(&self) -> Result<Vec<RecordBatch>> {
        let rows = self.chunks.iter().map(|Chunk { records, rows, length }| {
            if rows.faults.is_empty() && *length as usize == records.len() {
                return Ok(rows.batch.clone());
            }
            let is_good = |origin| origin < length && !rows.faults.contains_key(origin);
            let good = BooleanArray::from_iter(rows.origins.iter().map(is_good));
            Ok(filter_record_batch(&rows.batch, &good)?)
        });
        rows.collect()
    }

    /// The last record of each partition that has any.
    pub(crate) fn landmarks(&self) -> BTreeMap<i32, Landmark> {
        let mut last = BTreeMap::new();
        for Chunk { records, length, .. } in self.chunks.iter().rev() {
            for record in records.iter().take(*length as usize).rev() {
                let landmark = || Landmark { offset: record.offset, checksum: record.checksum() };
                last.entry(record.partition).or_insert_with(landmark);
            }
        }
        last
    }
}
