//! Keeping rows that come once and are needed again: in memory while they fit, then on disk.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::UnboundedMemoryPool;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::budget::{BATCH_ROWS_MAX, Budget, Width, runtime};
use crate::error::{SqlError, SqlResult, invalid};
use crate::lossless_cast::type_metadata;
use crate::replayable::{ReplayableRows, batch_of};
use crate::threads::unblock;

/// What a hash table adds to each row that it is built on.
const HASH_ENTRY_SIZE: usize = 16;

/// Rows in their order of arrival, in batches that suit the budget.
#[derive(Clone, Debug)]
pub(crate) struct Spool {
    pub(crate) replayable: ReplayableRows,
    pub(crate) rows: u64,
    pub(crate) width: Width,
    pub(crate) is_in_memory: bool,
    /// A column by which the rows are known to ascend.
    pub(crate) order: Option<usize>,
}

/// Takes batches for a spill file, and `None` at the end, for which it gives the file's rows.
type Spill = Box<dyn FnMut(Option<&RecordBatch>) -> SqlResult<Option<ReplayableRows>> + Send>;

pub(crate) struct Spooler {
    budget: Budget,
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    spill: Option<Spill>,
    size: usize,
    rows: u64,
    widest: usize,
}

/// Views and dictionaries share their values, so a few rows would keep all of them in memory.
fn unshared(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => unshared(values),
        DataType::RunEndEncoded(_, values) => unshared(values.data_type()),
        other => other.clone(),
    }
}

/// The same values in another layout.
pub(crate) fn laid_out(array: &ArrayRef, data_type: &DataType) -> SqlResult<ArrayRef> {
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}

/// The rows of a slice, which would keep its whole batch alive, in buffers of their own.
pub(crate) fn copy(slice: &RecordBatch, schema: &SchemaRef) -> SqlResult<RecordBatch> {
    let all = UInt32Array::from_iter_values(0..slice.num_rows() as u32);
    let columns = slice.columns().iter().zip(schema.fields());
    let columns =
        columns.map(|(column, field)| laid_out(&take(column, &all, None)?, field.data_type()));
    batch_of(schema, columns.collect::<SqlResult<_>>()?, slice.num_rows())
}

fn data_size(batch: &RecordBatch) -> SqlResult<usize> {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<_, _>>()?)
}

impl Spool {
    pub(crate) async fn collect(
        budget: Budget,
        schema: &Schema,
        mut batches: BoxStream<'_, SqlResult<RecordBatch>>,
    ) -> SqlResult<Self> {
        let mut spooler = Spooler::new(budget, schema);
        while let Some(batch) = batches.try_next().await? {
            spooler.push(&batch).await?;
        }
        spooler.finish().await
    }
}

/// Fails unless `batch` has the columns that `schema` announced.
pub(crate) fn check_columns(schema: &Schema, batch: RecordBatch) -> SqlResult<RecordBatch> {
    let columns = |schema: &Schema| -> Vec<_> {
        schema
            .fields()
            .iter()
            .map(|it| (it.name().clone(), it.data_type().clone(), type_metadata(it)))
            .collect()
    };
    let (announced, given) = (columns(schema), columns(batch.schema_ref()));
    if announced != given {
        return Err(invalid(format_args!(
            "the source has the columns {announced:?}, but one of its batches has {given:?}; give \
             all batches the same schema"
        )));
    }
    Ok(batch)
}

impl Spooler {
    pub(crate) fn new(budget: Budget, schema: &Schema) -> Self {
        let fields = schema.fields().iter();
        let fields = fields.map(|field| {
            Field::new(field.name(), unshared(field.data_type()), true)
                .with_metadata(type_metadata(field))
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { budget, schema, held: Vec::new(), spill: None, size: 0, rows: 0, widest: 1 }
    }

    pub(crate) async fn push(&mut self, batch: &RecordBatch) -> SqlResult<()> {
        let size_max = self.budget.batch_size();
        let fitting =
            |rows: usize, size: usize| (size_max * rows / size.max(1)).clamp(1, BATCH_ROWS_MAX);
        // Only a copy has a true size, and rows differ, so each piece corrects the guess.
        let (mut rows, mut start) = (fitting(batch.num_rows(), data_size(batch)?), 0);
        while start < batch.num_rows() {
            let piece =
                copy(&batch.slice(start, rows.min(batch.num_rows() - start)), &self.schema)?;
            let (length, size) = (piece.num_rows(), data_size(&piece)?);
            rows = fitting(length, size).min(4 * length);
            if length == 1 || size <= 2 * size_max {
                start += length;
                self.widest = self.widest.max(size / length);
                self.keep(piece).await?;
            }
        }
        Ok(())
    }

    async fn keep(&mut self, piece: RecordBatch) -> SqlResult<()> {
        self.rows += piece.num_rows() as u64;
        self.size += piece.get_array_memory_size() + piece.num_rows() * HASH_ENTRY_SIZE;
        self.held.push(piece);
        if self.size > self.budget.spool_size() {
            let (spill, schema, held) =
                (self.spill.take(), self.schema.clone(), std::mem::take(&mut self.held));
            let write = move || {
                let mut spill = spill.map_or_else(|| spill_file(schema), Ok)?;
                held.iter().try_for_each(|batch| spill(Some(batch)).map(drop))?;
                Ok(spill)
            };
            self.spill = Some(unblock(write).await?);
        }
        Ok(())
    }

    pub(crate) async fn finish(self) -> SqlResult<Spool> {
        let Self { schema, held, spill, rows, size, widest, .. } = self;
        let width = Width { mean: size / rows.max(1) as usize, widest };
        let spilled = match spill {
            Some(mut spill) => unblock(move || spill(None)).await?,
            None => None,
        };
        let is_in_memory = spilled.is_none();
        let replayable = spilled.unwrap_or_else(|| {
            ReplayableRows::new(schema, 1, move |_| stream::iter(held.clone()).map(Ok).boxed())
        });
        Ok(Spool { replayable, rows, width, is_in_memory, order: None })
    }
}

/// A closure, because DataFusion does not export the type of a spill file that is being written.
fn spill_file(schema: SchemaRef) -> SqlResult<Spill> {
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let runtime = runtime(Arc::new(UnboundedMemoryPool::default()))?;
    let manager = SpillManager::new(runtime, metrics, schema.clone());
    let mut file = manager.create_in_progress_file("spooling")?;
    tracing::debug!("spilling rows to disk");
    Ok(Box::new(move |batch| {
        if let Some(batch) = batch {
            file.append_batch(batch)?;
            return Ok(None);
        }
        let manager = manager.clone();
        Ok(file.finish()?.map(|file| {
            ReplayableRows::new(schema.clone(), 1, move |_| {
                let opened = manager.read_spill_as_stream_unbuffered(file.clone(), None);
                stream::iter([opened]).try_flatten().map_err(SqlError::from).boxed()
            })
        }))
    }))
}
