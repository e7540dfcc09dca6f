//! Finds the partition of each row.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{partition, take_arrays};
use arrow::row::{RowConverter, SortField};
use lakelatch_core::{Bucket, Datum, Error, PartitionValues, Partitioner, Result, Schema};
use lakelatch_protocol::storage::Path;

use super::failed;

/// A partition that has been given rows.
#[derive(Debug)]
pub(super) struct PartitionFolder {
    pub(super) values: PartitionValues,
    /// The folder of its data files.
    pub(super) folder: Path,
}

/// Numbers partitions from 0, in the order of their first rows.
#[derive(Debug)]
pub(super) struct Router {
    partitioner: Partitioner,
    columns: Vec<usize>,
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
        let position = |key: &String| schema.fields().iter().position(|field| field.name == *key);
        let keys = partitioner.types().iter().map(|key| SortField::new(key.to_arrow()));
        Ok(Self {
            columns: schema.partition_keys().iter().filter_map(position).collect(),
            converter: RowConverter::new(keys.collect()).map_err(failed)?,
            partitioner,
            numbers: HashMap::default(),
            partitions: Vec::new(),
            row_count: 0,
        })
    }

    /// Sends all rows to one partition, whatever their values.
    pub(super) fn fix(&mut self, partition: PartitionFolder) {
        self.columns.clear();
        self.numbers.insert(Box::default(), 0);
        self.partitions = vec![partition];
    }

    pub(super) fn partitions(&self) -> &[PartitionFolder] {
        &self.partitions
    }

    /// Splits a batch with at least one row into runs of one partition. Only the first row of
    /// each run is looked up, so sorted input costs one vectorised comparison.
    pub(super) fn runs(&mut self, batch: &RecordBatch) -> Result<Vec<(usize, Range<usize>)>> {
        if self.columns.is_empty() {
            return Ok(vec![(self.number(&[], &[], 0)?, 0..batch.num_rows())]);
        }
        let keys: Vec<_> =
            self.columns.iter().map(|&column| batch.column(column).clone()).collect();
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
        let values = columns.iter().map(|column| Datum::from_array(column, row));
        let values: PartitionValues = values.collect::<Result<_, _>>()?;
        self.partitioner.check(&values)?;
        let folder = self.partitioner.new_folder(&values, Bucket::SINGLE.number)?;
        let number = self.partitions.len();
        self.partitions.push(PartitionFolder { values, folder });
        self.numbers.insert(key.into(), number);
        Ok(number)
    }
}
