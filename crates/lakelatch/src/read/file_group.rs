//! The files that hold one run of rows: a single file, or one with the column files laid over it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::types::{DataType, Field};
use lakelatch_core::{DataFile, Datum, Error, ReadResult, Result, Schema, row_ids};
use lakelatch_data::{read_rows, read_with_row_ids};
use lakelatch_protocol::storage::{Path, Storage};

use crate::driver::Driver;

pub(crate) type FileRows = BoxStream<'static, ReadResult<RecordBatch>>;

/// One file of a [`FileGroup`].
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub(crate) file: DataFile,
    /// The columns that it holds, as they were when it was written.
    pub(crate) written: Arc<Schema>,
}

impl Layer {
    pub(crate) fn holds(&self, field: &Field) -> bool {
        self.written.fields().iter().any(|held| held.id == field.id)
    }
}

/// Files with the same rows. A column is read from the first that holds it.
#[derive(Clone, Debug)]
pub(crate) struct FileGroup {
    /// Newest first, and never empty.
    pub(crate) layers: Vec<Layer>,
}

impl FileGroup {
    /// The groups that the `files` of a table with `schema` form.
    pub(crate) async fn all(
        driver: &Driver,
        schema: &Schema,
        files: Vec<DataFile>,
    ) -> Result<Vec<Self>> {
        let (table, mut schemas, mut file_groups) = (&driver.table, HashMap::new(), Vec::new());
        for range in row_ids::ranges(files, schema)? {
            let mut layers = Vec::with_capacity(range.len());
            for file in range {
                let columns = file.columns.clone();
                let key = (file.schema_id, columns.filter(|_| schema.has_data_evolution()));
                let written = match schemas.get(&key) {
                    Some(written) => Arc::clone(written),
                    None => {
                        let whole = table.schemas.get(key.0).await?;
                        key.1.as_ref().map_or(whole.clone(), |names| Arc::new(whole.project(names)))
                    }
                };
                schemas.insert(key, written.clone());
                layers.push(Layer { file, written });
            }
            file_groups.push(Self { layers });
        }
        Ok(file_groups)
    }

    /// The newest file, which tells the partition, the row ids and the row count of all.
    pub(crate) fn top(&self) -> &DataFile {
        &self.layers[0].file
    }

    pub(crate) fn rows(&self) -> u64 {
        self.top().live_rows()
    }

    pub(crate) fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.file.size).fold(0, u64::saturating_add)
    }

    /// The value that all rows have in `field`, if it is a partition column of `schema`, or was one
    /// when they were written.
    pub(crate) fn partition_value(&self, schema: &Schema, field: &Field) -> Option<Option<Datum>> {
        let Layer { file, written } = &self.layers[0];
        if file.former_partition.is_some() || schema.capabilities().field_ids.is_some() {
            let mut values = file.identity_values(written).into_iter();
            return values.find_map(|(id, value)| (id == field.id).then_some(value));
        }
        let at = schema.partition_keys().iter().position(|key| *key == field.name)?;
        file.partition.get(at).cloned()
    }

    /// The rows at some positions, in [`Schema::with_row_ids`], to be copied to other files.
    pub(crate) fn read_whole(
        &self,
        storage: &Arc<dyn Storage>,
        schema: &Arc<Schema>,
        positions: Range<u64>,
    ) -> FileRows {
        match schema.capabilities().row_id_fields {
            Some(_) => read_with_row_ids(storage.clone(), self.top().clone(), schema, positions),
            None => {
                self.read(storage, schema, &Vec::from_iter(0..schema.fields().len()), positions)
            }
        }
    }

    /// The rows at some positions, as the columns of `schema` in `projection`.
    pub(crate) fn read(
        &self,
        storage: &Arc<dyn Storage>,
        schema: &Arc<Schema>,
        projection: &[usize],
        positions: Range<u64>,
    ) -> FileRows {
        let open = |Layer { file, written }: &Layer, projection: &[usize]| {
            read_rows(storage.clone(), file, (written, schema), projection, positions.clone())
                .boxed()
        };
        if !schema.has_data_evolution() {
            return open(&self.layers[0], projection);
        }
        let (mut wanted, mut origins) = (BTreeMap::<usize, Vec<usize>>::new(), Vec::new());
        let fields = || projection.iter().map(|column| &schema.fields()[*column]);
        for (column, field) in projection.iter().zip(fields()) {
            origins.push(match self.layers.iter().position(|layer| layer.holds(field)) {
                Some(layer) => {
                    let columns = wanted.entry(layer).or_default();
                    columns.push(*column);
                    ColumnSource::Stored { layer, column: columns.len() - 1 }
                }
                None => {
                    let value = self.partition_value(schema, field).flatten();
                    ColumnSource::Constant(value, field.data_type.clone())
                }
            });
        }
        if wanted.is_empty() {
            wanted.insert(0, Vec::new());
        }
        let inputs = wanted.into_iter().map(|(layer, columns)| {
            (layer, GroupInput { rows: open(&self.layers[layer], &columns), ahead: None })
        });
        let fields: Vec<_> = fields().map(Field::to_arrow).collect();
        let overlay = Overlay {
            name: self.top().path.clone(),
            schema: Arc::new(arrow::datatypes::Schema::new(fields)),
            inputs: inputs.collect(),
            origins,
        };
        let next = async |mut overlay: Overlay| Ok(overlay.next().await?.map(|it| (it, overlay)));
        stream::try_unfold(overlay, next).boxed()
    }
}

enum ColumnSource {
    Stored {
        layer: usize,
        column: usize,
    },
    /// No file holds the column.
    Constant(Option<Datum>, DataType),
}

struct GroupInput {
    rows: FileRows,
    ahead: Option<RecordBatch>,
}

impl GroupInput {
    /// How many rows are at hand: none only at the end.
    async fn fill(&mut self) -> ReadResult<usize> {
        if self.ahead.as_ref().is_none_or(|batch| batch.num_rows() == 0) {
            self.ahead = self.rows.try_next().await?;
        }
        Ok(self.ahead.as_ref().map_or(0, RecordBatch::num_rows))
    }

    fn take(&mut self, count: usize) -> Vec<ArrayRef> {
        let Some(batch) = self.ahead.take() else { return Vec::new() };
        self.ahead = Some(batch.slice(count, batch.num_rows() - count));
        batch.slice(0, count).columns().to_vec()
    }
}

/// Reads files side by side. Each has been checked to hold the row count that they share.
struct Overlay {
    name: Path,
    schema: SchemaRef,
    inputs: BTreeMap<usize, GroupInput>,
    origins: Vec<ColumnSource>,
}

impl Overlay {
    async fn next(&mut self) -> ReadResult<Option<RecordBatch>> {
        let fills: Vec<_> = self.inputs.values_mut().map(GroupInput::fill).collect();
        let count = futures::future::try_join_all(fills).await?.into_iter().min().unwrap_or(0);
        if count == 0 {
            return Ok(None);
        }
        let taken: BTreeMap<_, _> =
            self.inputs.iter_mut().map(|(layer, input)| (*layer, input.take(count))).collect();
        let columns = self.origins.iter().map(|origin| match origin {
            ColumnSource::Stored { layer, column } => Ok(taken[layer][*column].clone()),
            ColumnSource::Constant(value, data_type) => {
                Datum::to_array(value.as_ref(), data_type, count)
            }
        });
        let (schema, columns) = (self.schema.clone(), columns.collect::<Result<_, _>>()?);
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        match RecordBatch::try_new_with_options(schema, columns, &options) {
            Ok(batch) => Ok(Some(batch)),
            Err(cause) => {
                let name = format_args!("the row range of data file {:?}", self.name.as_str());
                Err(Error::corrupt(name, cause).into())
            }
        }
    }
}
