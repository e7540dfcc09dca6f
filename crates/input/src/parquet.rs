//! Parquet files, passed on in their own types.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef, TimeUnit};
use lakelatch_data::{BatchLength, BatchLimits};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};

use crate::error::{InputError, Result};
use crate::names::Names;
use crate::parquet_types::{has_julian_days, holds_early_days, holds_instants, int96_fit, retype};
use crate::supply::Presence;
use crate::{COLUMNS_MAX, InputBatch, OnRead, RowPositions, batch_bytes, batch_rows};

pub(crate) struct ParquetRows {
    reader: ParquetRecordBatchReader,
    /// Unless the file has no rows.
    length: Option<BatchLength>,
    pub(crate) note: Option<String>,
    /// The table column that each of the file's goes to.
    positions: Vec<usize>,
    has_julian_days: bool,
    progress: OnRead,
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

/// The file's footer, with the types in which to read it into a table with `target`'s columns.
pub(crate) fn metadata(file: &File, target: &Fields) -> Result<ArrowReaderMetadata> {
    let stated = guard(|| ArrowReaderMetadata::load(file, ArrowReaderOptions::new()))?;
    if stated.parquet_schema().num_columns() > COLUMNS_MAX {
        return Err(InputError::new(format!("the file has more than {COLUMNS_MAX} columns")));
    }
    let (footer, names) = (recounted(stated.metadata())?, Names::new(target));
    let zoned = |name: &str| names.find(name).is_ok_and(|at| holds_instants(&target[at]));
    let fields =
        retype(stated.schema().fields(), &footer, zoned, |leaf| int96_unit(file, &footer, leaf))?;
    let mut options = ArrowReaderOptions::new();
    if fields != *stated.schema().fields() {
        options = options.with_schema(Arc::new(Schema::new(fields)));
    }
    guard(|| ArrowReaderMetadata::try_new(footer, options))
}

/// Some writers state a wrong total, such as 0, and the parquet crate would then read no row.
fn recounted(footer: &Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    let mut counts = footer.row_groups().iter().map(RowGroupMetaData::num_rows);
    let total = counts
        .try_fold(0_i64, |sum, count| sum.checked_add(count).filter(|_| count >= 0))
        .ok_or_else(|| damaged("a row group's size is invalid"))?;
    let stated = footer.file_metadata();
    if total == stated.num_rows() {
        return Ok(footer.clone());
    }
    if footer.row_groups().is_empty() {
        return Err(damaged("it states rows, but has no row groups"));
    }
    let mended = FileMetaData::new(
        stated.version(),
        total,
        stated.created_by().map(str::to_owned),
        stated.key_value_metadata().cloned(),
        stated.schema_descr_ptr(),
        stated.column_orders().cloned(),
    );
    Ok(Arc::new(ParquetMetaData::new(mended, footer.row_groups().to_vec())))
}

/// Microseconds come first, so that a new table also takes the far dates of a later file.
fn int96_unit(file: &File, footer: &ParquetMetaData, leaf: usize) -> Result<TimeUnit> {
    let fit = guard(|| int96_fit(file, footer, leaf))?;
    match (fit.microseconds, fit.nanoseconds) {
        (true, _) => Ok(TimeUnit::Microsecond),
        (false, true) => Ok(TimeUnit::Nanosecond),
        (false, false) => {
            let message = "no type holds these INT96 timestamps, since nanoseconds reach only \
                           from 1678 to 2261; write the file again in microseconds";
            let name = footer.file_metadata().schema_descr().column(leaf).path().string();
            Err(InputError::new(message).in_column(&name))
        }
    }
}

impl ParquetRows {
    /// `bytes` is how much progress to report over the whole file. Its folders give the columns
    /// at the positions `supplied`.
    pub(crate) fn open(
        file: File,
        target: &SchemaRef,
        supplied: &[usize],
        bytes: u64,
        progress: OnRead,
    ) -> Result<Self> {
        let metadata = metadata(&file, target.fields())?;
        let names = Names::new(target.fields());
        let mut present = vec![false; target.fields().len()];
        let claims =
            metadata.schema().fields().iter().map(|it| names.claim(it.name(), &mut present));
        let positions = claims.collect::<Result<_>>()?;
        let note = names.check_absent(&present, supplied)?;
        let has_julian_days = has_julian_days(metadata.metadata());
        let length = guard(|| batch_length(&file, metadata.metadata()))?;
        let rows_left =
            metadata.metadata().file_metadata().num_rows().try_into().map_err(damaged)?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let reader = guard(|| builder.with_batch_size(length.map_or(1, |it| it.step)).build())?;
        let (bytes_left, rows_read) = (bytes, 0);
        Ok(Self {
            reader,
            length,
            note,
            positions,
            has_julian_days,
            progress,
            bytes_left,
            rows_left,
            rows_read,
        })
    }

    pub(crate) fn place(&self, position: usize) -> Presence {
        self.positions
            .iter()
            .position(|it| *it == position)
            .map_or(Presence::Nowhere, Presence::Whole)
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<InputBatch>> {
        let Some(rows) = guard(|| self.length.map_or(Ok(None), |it| it.next(&mut self.reader)))?
        else {
            (self.progress)(std::mem::take(&mut self.bytes_left));
            return if self.rows_left == 0 { Ok(None) } else { Err(damaged("rows are missing")) };
        };
        if self.has_julian_days {
            refuse_early_days(&rows)?;
        }
        let count = rows.num_rows() as u64;
        let bytes = self.bytes_left.saturating_mul(count) / self.rows_left.max(count).max(1);
        (self.progress)(bytes);
        self.bytes_left -= bytes;
        self.rows_left = self.rows_left.saturating_sub(count);
        let origin = RowPositions::Rows { first: self.rows_read + 1 };
        self.rows_read += count;
        Ok(Some(InputBatch { rows, origin, bad: Vec::new() }))
    }
}

fn refuse_early_days(rows: &RecordBatch) -> Result<()> {
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if holds_early_days(&column.to_data())? {
            let message = "Spark wrote its days before 15 October 1582 in the Julian calendar, so \
                           they would shift; write the file again with the rebase mode CORRECTED";
            return Err(InputError::new(message).in_column(field.name()));
        }
    }
    Ok(())
}

/// The length of batches that suits every row group.
fn batch_length(
    file: &File,
    footer: &ParquetMetaData,
) -> Result<Option<BatchLength>, ParquetError> {
    let columns = footer.file_metadata().schema_descr().num_columns();
    let limits =
        BatchLimits { rows: batch_rows(columns) as u64, size: batch_bytes(columns) as u64 };
    let file = Arc::new(file.try_clone()?);
    let lengths = footer.row_groups().iter().filter(|group| group.num_rows() > 0).map(|group| {
        let columns = Vec::from_iter(group.columns());
        BatchLength::of(&file, &columns, group.num_rows().unsigned_abs(), limits)
    });
    Ok(lengths.collect::<Result<Vec<_>, _>>()?.into_iter().reduce(BatchLength::and))
}
