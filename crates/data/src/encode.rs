//! Turns batches into the bytes of one Parquet file, without I/O.

use std::mem::take;

use arrow::array::RecordBatch;
use bytes::Bytes;
use lakelatch_core::Result;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::basic::Type as Physical;
use parquet::errors::Result as ParquetResult;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnDescPtr;

use super::batching::ROW_GROUP_DECODED_SIZE;
use super::layout::{PAGE_SIZE, ParquetLayout};
use super::parallel_map::parallel_map;
use super::{data_size, failed};

const ROW_GROUP_ROWS_MAX: usize = 1 << 20;

/// A writer is large, and each batch moves it to a thread and back.
type Leaf = Box<ArrowColumnWriter>;

/// A Parquet file in the making.
#[derive(Debug)]
pub(super) struct Encoder {
    file: SerializedFileWriter<Vec<u8>>,
    /// The leaves of the open row group, if there is one.
    leaves: Vec<Leaf>,
    /// The memory that they took before they had any rows.
    idle_size: usize,
    row_group_rows: usize,
    /// The bytes that the rows of the open row group take when they are read.
    decoded_size: usize,
    null_counts: Vec<usize>,
}

impl Encoder {
    pub(super) fn new(layout: &ParquetLayout) -> Result<Self> {
        Ok(Self {
            file: SerializedFileWriter::new(
                Vec::new(),
                layout.root.clone(),
                layout.properties.clone(),
            )
            .map_err(failed)?,
            leaves: Vec::new(),
            idle_size: 0,
            row_group_rows: 0,
            decoded_size: 0,
            null_counts: vec![0; layout.arrow.fields().len()],
        })
    }

    pub(super) async fn write(
        &mut self,
        layout: &ParquetLayout,
        batch: &RecordBatch,
    ) -> Result<()> {
        if self.leaves.is_empty() {
            let row_group = self.file.flushed_row_groups().len();
            let leaves = layout.column_writers.create_column_writers(row_group).map_err(failed)?;
            self.idle_size = leaves.iter().map(ArrowColumnWriter::memory_size).sum();
            self.leaves = leaves.into_iter().map(Box::new).collect();
        }
        let (mut writers, mut writes) = (take(&mut self.leaves).into_iter(), Vec::new());
        for (index, (field, column)) in
            layout.arrow.fields().iter().zip(batch.columns()).enumerate()
        {
            self.null_counts[index] += column.null_count();
            let leaves = compute_leaves(field, &layout.stored(column, field)?).map_err(failed)?;
            let size = data_size(column);
            self.decoded_size += size;
            let size = size / leaves.len().max(1);
            writes.extend(leaves.into_iter().zip(&mut writers).map(|write| (size, write)));
        }
        let write =
            |(leaf, mut writer): (_, Leaf)| writer.write(&leaf).map(|()| writer).map_err(failed);
        self.leaves = parallel_map(writes, write).await?;
        self.row_group_rows += batch.num_rows();
        Ok(())
    }

    /// Whether the open row group is as much as a reader should have to decode.
    pub(super) fn is_row_group_full(&self) -> bool {
        self.row_group_rows >= ROW_GROUP_ROWS_MAX || self.decoded_size >= ROW_GROUP_DECODED_SIZE
    }

    /// An estimate, on the high side, of the open row group's size in the file.
    pub(super) fn row_group_size(&self) -> usize {
        self.leaves.iter().map(|leaf| leaf.get_estimated_total_bytes()).sum()
    }

    /// The bytes before the open row group, taken or not.
    pub(super) fn closed_size(&self) -> usize {
        self.file.bytes_written()
    }

    /// The bytes that are ready to be taken.
    pub(super) fn ready_size(&self) -> usize {
        self.file.inner().len()
    }

    /// The memory that ending the row group would free. The next one would need the rest again.
    pub(super) fn memory_size(&self) -> usize {
        let size: usize = self.leaves.iter().map(|leaf| leaf.memory_size()).sum();
        size.saturating_sub(self.idle_size)
    }

    /// The number of nulls in each column.
    pub(super) fn null_counts(&self) -> &[usize] {
        &self.null_counts
    }

    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        if take(&mut self.row_group_rows) == 0 {
            return Ok(());
        }
        self.decoded_size = 0;
        // Closing a leaf encodes its last page.
        let leaves = take(&mut self.leaves).into_iter();
        let leaves = leaves.map(|leaf| (leaf.get_estimated_total_bytes().min(PAGE_SIZE), leaf));
        let chunks = parallel_map(leaves.collect(), |leaf| leaf.close().map_err(failed)).await?;
        self.append_row_group(chunks).map_err(failed)
    }

    fn append_row_group(&mut self, chunks: Vec<ArrowColumnChunk>) -> ParquetResult<()> {
        let size: i64 = chunks.iter().map(|chunk| chunk.close().metadata.compressed_size()).sum();
        // With room for a footer, so that a large buffer is not doubled for its last bytes.
        self.file.inner_mut().reserve(size as usize + (16 << 10));
        let columns = self.file.schema_descr().columns().to_vec();
        let mut row_group = self.file.next_row_group()?;
        for (mut chunk, column) in chunks.into_iter().zip(columns) {
            correct(&mut chunk.close_mut().metadata, column)?;
            chunk.append_to_row_group(&mut row_group)?;
        }
        row_group.close()?;
        Ok(())
    }

    /// Takes the bytes that are ready.
    pub(super) fn take_ready(&mut self) -> Bytes {
        take(self.file.inner_mut()).into()
    }

    /// Ends the file, and makes all of it ready.
    pub(super) async fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group().await?;
        self.file.finish().map_err(failed)
    }
}

/// Puts a chunk under its true descriptor, and drops bounds that would mislead a reader.
fn correct(chunk: &mut ColumnChunkMetaData, column: ColumnDescPtr) -> ParquetResult<()> {
    // Parquet's bounds leave out NaN, which Java and SQL engines order above every number.
    let has_nan =
        chunk.statistics().and_then(|stats| stats.nan_count_opt()).is_some_and(|count| count > 0);
    if has_nan || column.physical_type() == Physical::INT96 {
        *chunk = ColumnChunkMetaData::builder(column)
            .set_compression_codec(chunk.compression_codec())
            .set_encodings_mask(*chunk.encodings_mask())
            .set_total_compressed_size(chunk.compressed_size())
            .set_total_uncompressed_size(chunk.uncompressed_size())
            .set_num_values(chunk.num_values())
            .set_data_page_offset(chunk.data_page_offset())
            .set_dictionary_page_offset(chunk.dictionary_page_offset())
            .build()?;
    }
    Ok(())
}
