//! Applying a merge's clauses to batches of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{
    concat_batches, filter_record_batch, not, sort_to_indices, take_record_batch,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use datafusion::physical_expr::PhysicalExpr;
use lakelatch::internal::DELETE;
use lakelatch::{Error, Result};

use super::builder::{Merge, source_qualifiers};
use super::unmatched::Unmatched;
use super::{bind, source};
use crate::condition::holds;
use crate::error::{SqlResult, invalid, unsupported};
use crate::lossless_cast::{Provenance, lossless_cast};
use crate::replayable::{address_field, batch_of, extended};
use crate::spool::laid_out;

/// A [`Merge`] compiled for one table and source, for an engine that does its own joins and
/// writes through [`lakelatch::internal`].
#[derive(Debug)]
pub struct Clauses {
    pub(super) table: SchemaRef,
    pub(super) source: SchemaRef,
    /// The source's columns, and then `target_columns`.
    pub(super) joined: SchemaRef,
    /// The source's value for each of the first `target_columns`.
    pub(super) keys: Vec<Value>,
    /// What `ON` demands beyond equal keys.
    pub(super) rest_of_on: Option<Arc<dyn PhysicalExpr>>,
    /// The parts of that which read only partition columns, over the table's schema.
    pub(super) partition_filters: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) target_columns: Vec<usize>,
    pub(super) updated: Vec<usize>,
    pub(super) matched: Vec<Arm>,
    pub(super) not_matched: Vec<Arm>,
    pub(super) unmatched: Option<Unmatched>,
}

#[derive(Debug)]
pub(super) struct Arm {
    pub(super) condition: Option<Arc<dyn PhysicalExpr>>,
    pub(super) effect: Effect,
}

#[derive(Debug)]
pub(super) enum Effect {
    /// By the table's column.
    Write(BTreeMap<usize, Value>),
    Delete,
    Nothing,
}

#[derive(Debug)]
pub(super) struct Value {
    pub(super) expr: Arc<dyn PhysicalExpr>,
    pub(super) origin: Provenance,
}

impl Value {
    fn of(&self, rows: &RecordBatch, column: &Field) -> SqlResult<ArrayRef> {
        let source = self.expr.return_field(rows.schema_ref())?;
        lossless_cast(
            &self.expr.evaluate(rows)?.into_array(rows.num_rows())?,
            &source,
            column,
            self.origin,
        )
    }
}

/// The rows that each clause changes. No expression sees a row that an earlier clause took.
fn divide(arms: &[Arm], mut rest: RecordBatch) -> SqlResult<Vec<(&Effect, RecordBatch)>> {
    let mut shares = Vec::new();
    for arm in arms {
        let rows = match &arm.condition {
            _ if rest.num_rows() == 0 => break,
            None => rest.clone(),
            Some(condition) => {
                let mask = holds(condition, &rest)?;
                let rows = filter_record_batch(&rest, &mask)?;
                rest = filter_record_batch(&rest, &not(&mask)?)?;
                rows
            }
        };
        if rows.num_rows() > 0 && !matches!(arm.effect, Effect::Nothing) {
            shares.push((&arm.effect, rows));
        }
    }
    Ok(shares)
}

/// `columns` as a batch of `schema`, whatever their layouts.
fn assemble(schema: &SchemaRef, columns: &[ArrayRef], rows: usize) -> SqlResult<RecordBatch> {
    let columns = columns.iter().zip(schema.fields());
    let columns = columns.map(|(values, field)| match values.data_type() == field.data_type() {
        true => Ok(values.clone()),
        false if values.data_type().is_numeric() || values.data_type().is_temporal() => {
            lossless_cast(values, field, field, Provenance::Given)
        }
        false => laid_out(values, field.data_type()),
    });
    batch_of(schema, columns.collect::<SqlResult<_>>()?, rows)
}

impl Clauses {
    /// Resolves all names, and fails on a merge that is not valid.
    pub fn compile(merge: &Merge, table: &SchemaRef, source: &SchemaRef) -> Result<Self> {
        let source = source::scope(source_qualifiers(source), source)?;
        let rules = merge.rules()?;
        if !rules.unmatched.is_empty() {
            let message = "a merge on several machines has no clauses for rows that are not matched \
                           by the source; merge on one machine, or delete those rows afterwards";
            return Err(unsupported(message).into());
        }
        Ok(bind::bind(&rules, table, &bind::Storage::default(), &source)?)
    }

    /// The table's key columns.
    pub fn keys(&self) -> &[usize] {
        &self.target_columns[..self.keys.len()]
    }

    /// The table's columns that the join must read, keys first.
    pub fn target_columns(&self) -> &[usize] {
        &self.target_columns
    }

    /// The columns that some clause updates.
    pub fn updated(&self) -> Vec<String> {
        self.updated.iter().map(|at| self.table.field(*at).name().clone()).collect()
    }

    /// Whether some clause deletes.
    pub fn deletes(&self) -> bool {
        let mut arms = self.matched.iter().chain(self.unmatched.iter().flat_map(|it| &it.arms));
        arms.any(|arm| matches!(arm.effect, Effect::Delete))
    }

    /// Whether some clause inserts.
    pub fn inserts(&self) -> bool {
        self.not_matched.iter().any(|arm| matches!(arm.effect, Effect::Write(_)))
    }

    /// The keys of the source's rows, in the types of the table's.
    pub fn source_keys(&self, source: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let rows = assemble(&self.source, source.columns(), source.num_rows())?;
        let keys = self.keys.iter().zip(self.keys());
        Ok(keys.map(|(key, at)| key.of(&rows, self.table.field(*at))).collect::<SqlResult<_>>()?)
    }

    /// What becomes of matched rows, as
    /// [`MergeAttempt::edit`](lakelatch::internal::MergeAttempt::edit) takes it.
    ///
    /// Each row of `source` matches the same row of `target`, which has the
    /// [`target_columns`](Self::target_columns) and then the rows' addresses.
    pub fn matched(&self, source: &RecordBatch, target: &RecordBatch) -> Result<RecordBatch> {
        let sorted = || -> SqlResult<_> {
            let edits = self.edits(&self.matched, self.pairs(source, target)?)?;
            Ok(take_record_batch(&edits, &sort_to_indices(edits.column(0), None, None)?)?)
        };
        Ok(sorted()?)
    }

    /// The rows to insert for source rows that matched nothing, with all of the table's columns.
    pub fn not_matched(&self, source: &RecordBatch) -> Result<RecordBatch> {
        let all: Vec<_> = (0..self.table.fields().len()).collect();
        let schema = extended(&Schema::empty(), self.fields(&all));
        let inserted = || -> SqlResult<_> {
            let rows = assemble(&self.source, source.columns(), source.num_rows())?;
            let mut batches = Vec::new();
            for (effect, rows) in divide(&self.not_matched, rows)? {
                batches.push(batch_of(
                    &schema,
                    self.values(effect, &rows, &all)?,
                    rows.num_rows(),
                )?);
            }
            Ok(concat_batches(&schema, &batches)?)
        };
        Ok(inserted()?)
    }

    /// The error for a `row` of `target`, as in [`Self::matched`], that several source rows match.
    pub fn duplicate(&self, target: &RecordBatch, row: usize) -> Error {
        const SHOWN_MAX: usize = 100;
        let show = |(at, values): (&usize, &ArrayRef)| {
            let text = array_value_to_string(values, row).unwrap_or_default();
            let (name, text) = (self.table.field(*at).name(), text.chars().take(SHOWN_MAX));
            match (values.data_type().is_numeric(), text.collect::<String>()) {
                (true, text) => format!("{name:?} = {text}"),
                (false, text) => format!("{name:?} = {text:?}"),
            }
        };
        let key: Vec<_> = self.keys().iter().zip(target.columns()).map(show).collect();
        invalid(format_args!(
            "several source rows match the table's row with {}, so nothing was merged; keep one \
             source row for each key",
            key.join(", ")
        ))
        .0
    }

    /// Source and target side by side, as expressions read them, and last the addresses.
    pub(super) fn pairs(
        &self,
        source: &RecordBatch,
        target: &RecordBatch,
    ) -> SqlResult<RecordBatch> {
        let own = source.columns().iter().take(self.source.fields().len());
        let columns: Vec<_> = own.chain(target.columns()).cloned().collect();
        assemble(&extended(&self.joined, [address_field()]), &columns, source.num_rows())
    }

    /// Which of the `pairs` with equal keys satisfy the rest of `ON`, if there is more to it.
    pub(super) fn satisfy_on(&self, pairs: &RecordBatch) -> SqlResult<Option<BooleanArray>> {
        self.rest_of_on.as_ref().map(|condition| holds(condition, pairs)).transpose()
    }

    pub(super) fn edit_schema(&self) -> SchemaRef {
        let delete = self.deletes().then(|| Field::new(DELETE, DataType::Boolean, false));
        let fields = [address_field()].into_iter().chain(delete).chain(self.fields(&self.updated));
        extended(&Schema::empty(), fields)
    }

    /// What some clauses make of `rows`, whose last column has their addresses, in any order.
    pub(super) fn edits(&self, arms: &[Arm], rows: RecordBatch) -> SqlResult<RecordBatch> {
        let (schema, mut batches) = (self.edit_schema(), Vec::new());
        for (effect, rows) in divide(arms, rows)? {
            let mut columns = vec![rows.column(rows.num_columns() - 1).clone()];
            if self.deletes() {
                let flags = vec![matches!(effect, Effect::Delete); rows.num_rows()];
                columns.push(Arc::new(BooleanArray::from(flags)));
            }
            columns.extend(self.values(effect, &rows, &self.updated)?);
            batches.push(batch_of(&schema, columns, rows.num_rows())?);
        }
        Ok(concat_batches(&schema, &batches)?)
    }

    pub(super) fn fields<'a>(&'a self, columns: &'a [usize]) -> impl Iterator<Item = Field> + 'a {
        columns.iter().map(|at| self.table.field(*at).clone().with_nullable(true))
    }

    /// The values of `columns` that `effect` gives `rows`, or else nulls.
    pub(super) fn values(
        &self,
        effect: &Effect,
        rows: &RecordBatch,
        columns: &[usize],
    ) -> SqlResult<Vec<ArrayRef>> {
        let value = |at: &usize| match effect {
            Effect::Write(values) if let Some(value) = values.get(at) => {
                value.of(rows, self.table.field(*at))
            }
            _ => Ok(new_null_array(self.table.field(*at).data_type(), rows.num_rows())),
        };
        columns.iter().map(value).collect()
    }
}
