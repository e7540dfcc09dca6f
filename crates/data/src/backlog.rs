//! Rows that wait for their partition's turn: in memory first, then in a temporary file.
//!
//! The file is a series of segments, each one Arrow IPC message with rows of one partition. A
//! segment starts with the place of that partition's previous one, so the index is on disk too.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{concat, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use futures::stream::{self, BoxStream, StreamExt};
use lakelatch_core::Result;

use super::scratch::ScratchFile;
use super::{failed, slices};

/// The size of the link that starts a segment.
const LINK_SIZE: usize = 16;
/// One segment is decoded at a time.
const SEGMENT_SIZE: usize = 1 << 20;

/// The waiting rows of all partitions.
#[derive(Debug)]
pub(super) struct WaitingRows {
    schema: SchemaRef,
    /// The rows in memory, column by column, so that joining them copies one column at a time.
    pieces: Vec<Vec<ArrayRef>>,
    row_count: u32,
    memory_size: usize,
    partitions: BTreeMap<usize, Waiting>,
    file: ScratchFile,
    /// The IPC schema message, once something was spilled.
    header: Option<Buffer>,
}

#[derive(Debug, Default)]
struct Waiting {
    /// Positions among the rows in memory.
    rows: Vec<u32>,
    /// Empty if there is none.
    last_segment: Range<u64>,
}

impl WaitingRows {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self {
            pieces: vec![Vec::new(); schema.fields().len()],
            schema,
            row_count: 0,
            memory_size: 0,
            partitions: BTreeMap::new(),
            file: ScratchFile::default(),
            header: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.memory_size
    }

    /// Copies the given rows of `batch`, as (partition, row) pairs. Without a copy, a slice would
    /// keep all of the caller's memory alive.
    pub(super) fn push(&mut self, batch: &RecordBatch, rows: &[(usize, u32)]) -> Result<()> {
        let indices = UInt32Array::from_iter_values(rows.iter().map(|(_, row)| *row));
        let copy = take_record_batch(batch, &indices).map_err(failed)?;
        self.memory_size += copy.get_array_memory_size() + 2 * size_of::<u32>() * rows.len();
        for (pieces, column) in self.pieces.iter_mut().zip(copy.columns()) {
            pieces.push(column.clone());
        }
        for run in rows.chunk_by(|left, right| left.0 == right.0) {
            let end = self.row_count + run.len() as u32;
            self.partitions.entry(run[0].0).or_default().rows.extend(self.row_count..end);
            self.row_count = end;
        }
        Ok(())
    }

    /// Moves the rows in memory to the file.
    pub(super) async fn spill(&mut self) -> Result<()> {
        let Some(all) = self.join()? else { return Ok(()) };
        let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5).map_err(failed)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), &self.schema, options)
            .map_err(failed)?;
        self.header = Some(Buffer::from_vec(take(writer.get_mut())));
        for waiting in self.partitions.values_mut().filter(|waiting| !waiting.rows.is_empty()) {
            let rows = take_record_batch(&all, &UInt32Array::from(take(&mut waiting.rows)));
            for slice in slices(&rows.map_err(failed)?, SEGMENT_SIZE) {
                let segment = writer.get_mut();

                segment.extend(waiting.last_segment.start.to_le_bytes());
                segment.extend(waiting.last_segment.end.to_le_bytes());
                writer.write(&slice).map_err(failed)?;
                waiting.last_segment = self.file.append(take(writer.get_mut()).into()).await?;
            }
        }
        Ok(())
    }

    /// Ends the input.
    pub(super) async fn seal(&mut self) -> Result<Sealed<'_>> {
        // Input that has outgrown the budget once needs that memory for encoding.
        if self.header.is_some() {
            self.spill().await?;
        }
        Ok(Sealed { in_memory: self.join()?, backlog: self })
    }

    /// Takes the rows in memory as one batch.
    fn join(&mut self) -> Result<Option<RecordBatch>> {
        self.memory_size = 0;
        if take(&mut self.row_count) == 0 {
            return Ok(None);
        }
        let columns = self.pieces.iter_mut().map(|pieces| {
            let pieces = take(pieces);
            concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())
        });
        let columns = columns.collect::<Result<_, _>>().map_err(failed)?;
        RecordBatch::try_new(self.schema.clone(), columns).map(Some).map_err(failed)
    }
}

/// A backlog that is being read: all in memory, or all in the file.
#[derive(Debug)]
pub(super) struct Sealed<'a> {
    backlog: &'a WaitingRows,
    in_memory: Option<RecordBatch>,
}

impl Sealed<'_> {
    /// The rows of one partition, in the order in which they came.
    pub(super) async fn rows(
        &self,
        partition: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let WaitingRows { partitions, file, header, .. } = self.backlog;
        let Some(waiting) = partitions.get(&partition) else {
            return Ok(stream::empty().boxed());
        };
        if let Some(all) = &self.in_memory {
            let rows = take_record_batch(all, &UInt32Array::from(waiting.rows.clone()));
            return Ok(stream::iter([rows.map_err(failed)]).boxed());
        }
        let mut segments = Vec::new();
        let mut segment = waiting.last_segment.clone();
        while !segment.is_empty() {
            let body = segment.start + LINK_SIZE as u64..segment.end;
            let link = file.read(segment.start..body.start).await?;
            let (words, _) = link.as_chunks();
            segment = u64::from_le_bytes(words[0])..u64::from_le_bytes(words[1]);
            segments.push(body);
        }
        let mut decoder = StreamDecoder::new();
        if let Some(header) = header {
            decoder.decode(&mut header.clone()).map_err(failed)?;
        }
        segments.reverse();
        Ok(file.batches(decoder, segments))
    }
}
