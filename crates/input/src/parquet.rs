//! Parquet files, passed on in their own types.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;

use crate::error::{InputError, Result};
use crate::names::Names;
use crate::{BATCH_BYTES, Batch, COLUMNS_MAX, Origin, Progress, batch_rows};

pub(crate) struct ParquetRows {
    reader: ParquetRecordBatchReader,
    pub(crate) note: Option<String>,
    progress: Progress,
    bytes_left: u64,
    rows_left: u64,
    rows_read: u64,
}

fn damaged(error: impl std::fmt::Display) -> InputError {
    InputError::new(format!("cannot be read as Parquet; is it damaged or cut short? ({error})"))
}

/// Runs a decoder that may panic on bad bytes. It is not used again after a failure.
fn guard<T, E: std::fmt::Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| damaged("invalid data"))?.map_err(damaged)
}

pub(crate) fn metadata(file: &File) -> Result<ArrowReaderMetadata> {
    let metadata = guard(|| ArrowReaderMetadata::load(file, ArrowReaderOptions::new()))?;
    if metadata.parquet_schema().num_columns() > COLUMNS_MAX {
        return Err(InputError::new(format!("the file has more than {COLUMNS_MAX} columns")));
    }
    Ok(metadata)
}

impl ParquetRows {
    /// `bytes` is how much progress to report over the whole file.
    pub(crate) fn open(
        file: File,
        target: &SchemaRef,
        bytes: u64,
        progress: Progress,
    ) -> Result<Self> {
        let metadata = metadata(&file)?;
        let names = Names::new(target.fields());
        let mut present = vec![false; target.fields().len()];
        for field in metadata.schema().fields() {
            names.claim(field.name(), &mut present)?;
        }
        let note = names.check_absent(&present)?;
        let widest = metadata.metadata().row_groups().iter().map(row_bytes).max().unwrap_or(1);
        let rows =
            (BATCH_BYTES / widest).clamp(1, batch_rows(metadata.parquet_schema().num_columns()));
        let rows_left =
            metadata.metadata().file_metadata().num_rows().try_into().map_err(damaged)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let reader = guard(|| builder.with_batch_size(rows).build())?;
        Ok(Self { reader, note, progress, bytes_left: bytes, rows_left, rows_read: 0 })
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(rows) = guard(|| self.reader.next().transpose())? else {
            (self.progress)(std::mem::take(&mut self.bytes_left));
            return if self.rows_left == 0 { Ok(None) } else { Err(damaged("rows are missing")) };
        };
        let count = rows.num_rows() as u64;
        let bytes = self.bytes_left.saturating_mul(count) / self.rows_left.max(count).max(1);
        (self.progress)(bytes);
        self.bytes_left -= bytes;
        self.rows_left = self.rows_left.saturating_sub(count);
        let origin = Origin::Rows { first: self.rows_read + 1 };
        self.rows_read += count;
        Ok(Some(Batch { rows, origin }))
    }
}

/// The mean decoded size of a row. Dictionary encoding makes the stored size a poor guide.
fn row_bytes(group: &RowGroupMetaData) -> usize {
    let sizes = group.columns().iter().map(|column| {
        column.unencoded_byte_array_data_bytes().unwrap_or(0).max(column.uncompressed_size())
    });
    let mean = sizes.fold(0, i64::saturating_add) / group.num_rows().max(1);
    usize::try_from(mean).unwrap_or(1).max(1)
}
