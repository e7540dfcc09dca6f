//! Finds the partition of each row, and in a table without a primary key its bucket too.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::{partition, take_arrays};
use arrow::datatypes::{ArrowPrimitiveType, Int32Type};
use arrow::row::{RowConverter, SortField};
use lakelatch_core::types::{DataType, position};
use lakelatch_core::{
    Bucket, BucketFunction, Datum, Error, PartitionField, PartitionValues, Partitioner, Result,
    Schema, Transform,
};
use lakelatch_protocol::storage::Path;

use super::convert::masked;
use super::failed;

/// A bucket of a partition that has been given rows.
#[derive(Debug)]
pub(super) struct PartitionFolder {
    pub(super) values: PartitionValues,
    pub(super) bucket: Bucket,
    /// The folder of its data files.
    pub(super) folder: Path,
}

/// Makes one of the partition values of each row.
#[derive(Debug)]
struct Source {
    column: usize,
    /// The positions of the fields that lead from the column to what is transformed.
    inside: Vec<usize>,
    transform: Transform,
}

impl Source {
    fn new(schema: &Schema, part: &PartitionField) -> Result<Self> {
        let (mut fields, mut places) = (schema.fields(), Vec::new());
        for name in &part.path {
            let at = position(fields, "partition", name)?;
            places.push(at);
            fields = fields[at].data_type.rows().pop().unwrap_or_default();
        }
        Ok(Self { column: places.remove(0), inside: places, transform: part.transform })
    }

    fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        Ok(self.transform.apply(&descend(batch.column(self.column), &self.inside)?)?)
    }
}

/// The field at these `positions` in nested structs. It is null wherever one of them is.
pub(super) fn descend(column: &ArrayRef, positions: &[usize]) -> Result<ArrayRef> {
    positions.iter().try_fold(column.clone(), |parent, at| {
        let child = parent.as_struct_opt().and_then(|rows| rows.columns().get(*at));
        let child = child.ok_or_else(|| failed("a column lacks a field of its type"))?;
        masked(child, parent.nulls()).map_err(|error| failed(error.cause))
    })
}

/// Numbers partitions from 0, in the order of their first rows.
#[derive(Debug)]
pub(super) struct Router {
    partitioner: Partitioner,
    sources: Vec<Source>,
    bucketing: Option<(RowHasher, i32)>,
    /// The folder that holds those of the partitions.
    root: Path,
    converter: RowConverter,
    /// By Arrow's row encoding, which is quick to make in bulk. The hasher has no random seed.
    numbers: HashMap<Box<[u8]>, usize, BuildHasherDefault<DefaultHasher>>,
    partitions: Vec<PartitionFolder>,
    /// The rows of earlier batches, for messages.
    row_count: u64,
}

impl Router {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let partitioner = schema.partitioner().clone();
        let sources = partitioner.spec().fields().iter().map(|part| Source::new(schema, part));
        let bucketing = schema.capabilities().bucketing.as_ref().map(|buckets| {
            (RowHasher::new(buckets.function, schema, &buckets.columns), buckets.count)
        });
        let keys = partitioner.types().iter().map(DataType::to_arrow);
        let keys = keys.chain(bucketing.as_ref().map(|_| Int32Type::DATA_TYPE)).map(SortField::new);
        Ok(Self {
            sources: sources.collect::<Result<_>>()?,
            converter: RowConverter::new(keys.collect()).map_err(failed)?,
            partitioner,
            bucketing,
            root: Path::root(),
            numbers: HashMap::default(),
            partitions: Vec::new(),
            row_count: 0,
        })
    }

    /// Sends all rows to one partition, whatever their values.
    pub(super) fn fix(&mut self, partition: PartitionFolder) {
        self.sources.clear();
        self.bucketing = None;
        self.numbers.insert(Box::default(), 0);
        self.partitions = vec![partition];
    }

    /// Puts the folders of all partitions into `root`.
    pub(super) fn move_to(&mut self, root: Path) {
        self.root = root;
    }

    pub(super) fn partitions(&self) -> &[PartitionFolder] {
        &self.partitions
    }

    /// Splits a batch with at least one row into runs of one partition. Only the first row of
    /// each run is looked up, so sorted input costs one vectorised comparison.
    pub(super) fn runs(&mut self, batch: &RecordBatch) -> Result<Vec<(usize, Range<usize>)>> {
        if self.sources.is_empty() && self.bucketing.is_none() {
            return Ok(vec![(self.number(&[], &[], 0)?, 0..batch.num_rows())]);
        }
        let keys = self.sources.iter().map(|source| source.values(batch));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        if let Some((hasher, count)) = &self.bucketing {
            let hashes = hasher.hashes(batch.columns())?.into_iter();
            let buckets = hashes.map(|hash| Bucket::of_hash(hash, *count).number);
            keys.push(Arc::new(Int32Array::from_iter_values(buckets)));
        }
        let runs = partition(&keys).map_err(failed)?.ranges();
        let starts = UInt32Array::from_iter_values(runs.iter().map(|run| run.start as u32));
        let firsts = take_arrays(&keys, &starts, None).map_err(failed)?;
        let encoded = self.converter.convert_columns(&firsts).map_err(failed)?;
        let runs = runs.into_iter().zip(encoded.iter());
        let before = self.row_count;
        self.row_count += batch.num_rows() as u64;
        runs.map(|(run, key)| match self.number(key.data(), &keys, run.start) {
            Ok(number) => Ok((number, run)),
            Err(error) => {
                let row = before + run.start as u64;
                let message = format_args!("row {}, {error}", row + 1);
                Err(Error::new(error.kind(), message).at_row(Some(row)))
            }
        })
        .collect()
    }

    fn number(&mut self, key: &[u8], columns: &[ArrayRef], row: usize) -> Result<usize> {
        if let Some(number) = self.numbers.get(key) {
            return Ok(*number);
        }
        let (columns, buckets) = columns.split_at(self.sources.len());
        let values = columns.iter().map(|column| Datum::from_array(column, row));
        let values: PartitionValues = values.collect::<Result<_, _>>()?;
        self.partitioner.check(&values)?;
        let bucket = match (&self.bucketing, buckets) {
            (Some((_, count)), [numbers]) => {
                Bucket { number: numbers.as_primitive::<Int32Type>().value(row), count: *count }
            }
            _ => Bucket::SINGLE,
        };
        let folder = self.partitioner.new_folder(&values, bucket.number)?;
        let mut names = folder.as_str().split('/').filter(|name| !name.is_empty());
        let folder = names.try_fold(self.root.clone(), |path, name| path.join(name))?;
        let number = self.partitions.len();
        self.partitions.push(PartitionFolder { values, bucket, folder });
        self.numbers.insert(key.into(), number);
        Ok(number)
    }
}

/// Hashes the columns that choose a row's bucket.
#[derive(Debug)]
pub(super) struct RowHasher {
    function: BucketFunction,
    columns: Vec<usize>,
    types: Vec<DataType>,
}

impl RowHasher {
    pub(super) fn new(function: BucketFunction, schema: &Schema, columns: &[usize]) -> Self {
        let types = columns.iter().map(|at| schema.fields()[*at].data_type.clone()).collect();
        Self { function, columns: columns.into(), types }
    }

    /// The same for batches that hold each column of the table at another `place`.
    pub(super) fn placed(self, place: impl Fn(usize) -> usize) -> Self {
        Self { columns: self.columns.into_iter().map(place).collect(), ..self }
    }

    pub(super) fn hashes(&self, columns: &[ArrayRef]) -> Result<Vec<i32>> {
        let (count, mut values) = (columns.first().map_or(0, |it| it.len()), Vec::new());
        let hash = |row| {
            values.clear();
            for at in &self.columns {
                values.push(Datum::from_array(&columns[*at], row)?);
            }
            Ok(self.function.hash(&values, &self.types))
        };
        (0..count).map(hash).collect()
    }
}
