//! Makes a keyed table's input into versions: rows that fit the table, each with its kind.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int8Array, Int64Array, RecordBatch};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;
use lakelatch_core::{
    Datum, Error, ErrorKind, KIND_COLUMN, MergeEngine, PartitionValues, Result, Schema,
};

use super::functions::blank;
use super::shape::{DELETE, INSERT, RowShape};
use crate::route::Router;
use crate::{LosslessCast, failed};

/// Checks the batches of one task, and finds each row's bucket.
#[derive(Debug)]
pub(super) struct Changes {
    schema: Arc<Schema>,
    shape: Arc<RowShape>,
    caster: LosslessCast,
    router: Router,
    /// Whether every row deletes.
    is_deleting: bool,
    row_count: u64,
}

impl Changes {
    pub(super) fn new(
        schema: Arc<Schema>,
        shape: Arc<RowShape>,
        is_deleting: bool,
    ) -> Result<Self> {
        let caster = LosslessCast::new(schema.of_changes().fields());
        Ok(Self { router: Router::new(&schema)?, caster, schema, shape, is_deleting, row_count: 0 })
    }

    /// The rows of `batch` as versions, numbered from 0 within the task and tagged with their
    /// partition and bucket.
    pub(super) fn versions(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut batch = batch.clone();
        let fields = batch.schema_ref().fields();
        let marked = fields.iter().position(|it| it.name().eq_ignore_ascii_case(KIND_COLUMN));
        let marks = marked.map(|at| batch.remove_column(at));
        let rows = self.caster.cast(&batch)?;
        let kinds = match marks {
            Some(marks) => self.kinds(&marks)?,
            None => vec![if self.is_deleting { DELETE } else { INSERT }; rows.num_rows()],
        };
        self.check_deletes(&rows, &kinds)?;
        let values = (0..rows.num_columns()).map(|at| self.filled(at, rows.column(at), &kinds));
        let values = values.collect::<Result<Vec<_>>>()?;
        let first = self.row_count.cast_signed();
        self.row_count += rows.num_rows() as u64;
        let own: [ArrayRef; 3] = [
            Arc::new(Int64Array::from(self.tags(&rows)?)),
            Arc::new(Int64Array::from_iter_values(first..self.row_count.cast_signed())),
            Arc::new(Int8Array::from(kinds)),
        ];
        self.shape.batch(own.into_iter().chain(values).collect())
    }

    /// The partition and the bucket that a tag stands for.
    pub(super) fn untag(&self, tag: i64) -> (&PartitionValues, i32) {
        (&self.router.partitions()[(tag >> 32) as usize].values, tag as i32)
    }

    fn tags(&mut self, rows: &RecordBatch) -> Result<Vec<i64>> {
        let mut tags = Vec::with_capacity(rows.num_rows());
        if rows.num_rows() > 0 {
            for (partition, run) in self.router.runs(rows)? {
                tags.resize(run.end, (partition as i64) << 32);
            }
        }
        let (keys, fields) = (&self.shape.keys, self.schema.fields());
        if keys.buckets > 1 {
            let columns = keys.bucket_columns.iter();
            let types: Vec<_> = columns.clone().map(|at| fields[*at].data_type.clone()).collect();
            let mut values = Vec::new();
            for (row, tag) in tags.iter_mut().enumerate() {
                values.clear();
                for at in columns.clone() {
                    values.push(Datum::from_array(rows.column(*at), row)?);
                }
                *tag |= i64::from(keys.bucket(&values, &types));
            }
        }
        Ok(tags)
    }

    fn kinds(&self, marks: &ArrayRef) -> Result<Vec<i8>> {
        let advice = "write +I or +U to upsert the row, and -D or -U to delete its key";
        let marks = cast(marks, &DataType::Utf8).map_err(|_| {
            Error::invalid(format_args!("column {KIND_COLUMN:?} is not text; {advice}"))
        })?;
        let kind = |(row, mark): (usize, Option<&str>)| match mark {
            Some("+I" | "+U") if self.is_deleting => {
                let cause = format!(
                    "column {KIND_COLUMN:?}: the row upserts, but this write deletes every row; \
                     write it as an upsert, where the column decides, or leave the column out"
                );
                Err(self.refuse(ErrorKind::InvalidInput, row, &cause))
            }
            Some("+I" | "+U") => Ok(INSERT),
            Some("-D" | "-U") => Ok(DELETE),
            _ => {
                let cause = format!("column {KIND_COLUMN:?}: the value is no row kind; {advice}");
                Err(self.refuse(ErrorKind::InvalidInput, row, &cause))
            }
        };
        marks.as_string::<i32>().iter().enumerate().map(kind).collect()
    }

    fn check_deletes(&self, rows: &RecordBatch, kinds: &[i8]) -> Result<()> {
        let keys = &self.shape.keys;
        let deleting = || (0..kinds.len()).filter(|row| kinds[*row] == DELETE);
        let Some(first) = deleting().next().filter(|_| !keys.ignores_deletes) else {
            return Ok(());
        };
        if keys.engine != MergeEngine::Deduplicate {
            let cause = format!(
                "deleting is not supported by the merge engine {:?}; leave such rows out, or \
                 create the table with the option \"ignore-delete\"",
                keys.engine.name()
            );
            return Err(self.refuse(ErrorKind::Unsupported, first, &cause));
        }
        // A null is older than any value, so such a delete would quietly do nothing.
        for at in &keys.sequence_columns {
            if let Some(row) = deleting().find(|row| rows.column(*at).is_null(*row)) {
                let name = &self.schema.fields()[*at].name;
                let cause = format!("column {name:?}: a delete needs the sequence field; give it");
                return Err(self.refuse(ErrorKind::InvalidInput, row, &cause));
            }
        }
        Ok(())
    }

    /// A column with a blank wherever a delete has no value and the table needs one.
    fn filled(&self, at: usize, column: &ArrayRef, kinds: &[i8]) -> Result<ArrayRef> {
        let field = &self.schema.fields()[at];
        if field.data_type.nullable || column.null_count() == 0 {
            return Ok(column.clone());
        }
        let places = kinds.iter().enumerate().map(|(row, kind)| match *kind {
            _ if column.is_valid(row) => Ok((0, row)),
            DELETE => Ok((1, 0)),
            _ => {
                let cause = format!(
                    "column {:?} ({}): the value is null or missing; correct the input",
                    field.name, field.data_type
                );
                Err(self.refuse(ErrorKind::InvalidInput, row, &cause))
            }
        });
        let places = places.collect::<Result<Vec<_>>>()?;
        interleave(&[column, &blank(&field.to_arrow())?], &places).map_err(failed)
    }

    fn refuse(&self, kind: ErrorKind, row: usize, cause: &str) -> Error {
        let row = self.row_count + row as u64;
        Error::new(kind, format_args!("row {}, {cause}", row + 1)).at_row(Some(row))
    }
}
