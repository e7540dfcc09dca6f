//! Telling from statistics which of a base's file groups need not be read.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, sort};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use lakelatch::internal::{Base, Bounds, Statistics};

use crate::error::SqlResult;

/// Other writers leave NaN out of a float's bounds, while SQL orders it above every number.
fn statistics(base: &Base, column: usize) -> Option<Statistics> {
    let schema = base.schema();
    let data_type = schema.field(column).data_type();
    let is_ordered = !data_type.is_floating() && !data_type.is_nested();
    is_ordered.then(|| base.statistics(column).ok()).flatten()
}

/// Unchooses the file groups in which no row can satisfy `filter`.
pub(crate) fn by_filter(base: &Base, filter: Arc<dyn PhysicalExpr>, chosen: &mut [bool]) {
    let columns = Vec::from_iter(collect_columns(&filter).iter().map(|column| column.index()));
    let known = Known::of(&base.bounds(), &base.schema(), &columns, |at| at);
    chosen.iter_mut().zip(known.may_hold(filter)).for_each(|(is_chosen, may)| *is_chosen &= may);
}

/// The statistics of the columns that some filters read.
pub(crate) struct Known {
    /// The columns as those filters see them.
    schema: SchemaRef,
    pub(crate) rows: UInt64Array,
    /// By the index of their column.
    pub(crate) columns: BTreeMap<usize, Statistics>,
}

impl Known {
    /// Those of some `columns` of `schema`, which have a `place` among the table's.
    pub(crate) fn of(
        bounds: &Bounds<'_>,
        schema: &SchemaRef,
        columns: &[usize],
        place: impl Fn(usize) -> usize,
    ) -> Self {
        let plain = columns.iter().filter(|at| !schema.field(**at).data_type().is_nested());
        let columns = plain.filter_map(|at| Some((*at, bounds.statistics(place(*at)).ok()?)));
        Self { schema: schema.clone(), rows: bounds.rows(), columns: columns.collect() }
    }

    /// For each file group, whether some row may satisfy `filter`.
    pub(crate) fn may_hold(&self, filter: Arc<dyn PhysicalExpr>) -> Vec<bool> {
        let predicate =
            PruningPredicateBuilder::new().with_file_schema(self.schema.clone()).build(filter);
        // A filter that fails on a bound says nothing about the rows.
        let kept = predicate.and_then(|predicate| predicate.prune(self).ok());
        kept.unwrap_or_else(|| vec![true; self.rows.len()])
    }

    fn of_column(&self, column: &Column) -> Option<&Statistics> {
        self.columns.get(&self.schema.index_of(column.name()).ok()?)
    }
}

/// A partition column may be a float, whose NaN has no place among bounds.
fn ordered(bounds: &ArrayRef) -> Option<ArrayRef> {
    (!bounds.data_type().is_floating()).then(|| bounds.clone())
}

impl PruningStatistics for Known {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        ordered(&self.of_column(column)?.min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        ordered(&self.of_column(column)?.max)
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of_column(column)?.null_counts.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// Finds the file groups whose bounds take in some key of a source.
///
/// The source's own bounds would not do: one old key and one new one span the whole table.
pub(crate) struct KeySieve {
    bounds: Vec<Option<Statistics>>,
    pub(crate) chosen: Vec<bool>,
}

impl KeySieve {
    pub(crate) fn new(base: &Base, keys: &[usize]) -> Self {
        let bounds = keys.iter().map(|key| statistics(base, *key)).collect();
        Self { bounds, chosen: vec![false; base.file_groups().len()] }
    }

    /// Adds one batch's keys, in the target's types.
    pub(crate) fn add(&mut self, keys: &[ArrayRef]) -> SqlResult<()> {
        let mut open: Vec<_> =
            (0..self.chosen.len()).filter(|file_group| !self.chosen[*file_group]).collect();
        for (bounds, values) in self.bounds.iter().zip(keys) {
            let Some(Statistics { min, max, .. }) = bounds.as_ref().filter(|_| !open.is_empty())
            else {
                continue;
            };
            let options = SortOptions { descending: false, nulls_first: true };
            let values = sort(values, Some(options))?;
            let rows: Vec<_> = (values.null_count()..values.len()).collect();
            let to_min = make_comparator(&values, min, options)?;
            let to_max = make_comparator(&values, max, options)?;
            // Nulls come first, so no value is below an unknown minimum.
            open.retain(|&file_group| {
                let first = rows.partition_point(|&row| to_min(row, file_group) == Ordering::Less);
                let is_within =
                    |&row| max.is_null(file_group) || to_max(row, file_group) != Ordering::Greater;
                rows.get(first).is_some_and(is_within)
            });
        }
        open.into_iter().for_each(|file_group| self.chosen[file_group] = true);
        Ok(())
    }
}
