//! A condition on the rows of one table: which rows satisfy it, and which files need not be read.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{filter_record_batch, nullif, prep_null_mask_filter};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast;
use lakelatch::internal::{Bounds, Condition, Coverage, Predicate, Statistics, filter_of};
use lakelatch::{Filter, Result};

use crate::error::{SqlResult, invalid};
use crate::planner::millis;
use crate::prune::Known;
use crate::replayable::batch_of;
use crate::threads::unblock;
use crate::{merge, parse};

/// A condition in SQL, such as `day = '2026-03-01' AND n > 5`, for [`Scan::filter`](lakelatch::Scan::filter).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("n BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("n", Int64, [1, 2]))]).await?;
/// table.append([record_batch!(("n", Int64, [5, 6]))]).await?;
///
/// let scan = table.scan().filter(lakelatch_sql::filter("n > 5")?);
/// assert_eq!(scan.clone().rows().await?.file_count(), 1);
/// assert_eq!(scan.collect().await?, [record_batch!(("n", Int64, [6]))?]);
/// # Ok(())
/// # }
/// ```
pub fn filter(condition: &str) -> Result<Filter> {
    filter_at(condition, millis(SystemTime::now()))
}

/// The same with a time for `now()`, on which the shards of one scan must agree.
pub fn filter_at(condition: &str, now_ms: i64) -> Result<Filter> {
    Ok(filter_of(Unbound { syntax: Arc::new(parse::shown_expression(condition)?), now_ms }))
}

#[derive(Debug)]
struct Unbound {
    syntax: Arc<ast::Expr>,
    now_ms: i64,
}

#[async_trait]
impl Condition for Unbound {
    async fn bind(&self, columns: SchemaRef) -> Result<Arc<dyn Predicate>> {
        let (syntax, now_ms) = (self.syntax.clone(), self.now_ms);
        Ok(unblock(move || merge::bind_condition(&syntax, &columns, now_ms)).await?)
    }
}

/// A condition over some of a table's columns.
#[derive(Clone, Debug)]
pub(crate) struct Compiled {
    /// Those columns, by index.
    pub(crate) columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    pub(crate) expr: Arc<dyn PhysicalExpr>,
    /// Its negation, if it is never null unless one of its columns is.
    pub(crate) negation: Option<Arc<dyn PhysicalExpr>>,
}

/// One that is compiled already, for the snapshot that is scanned.
#[async_trait]
impl Condition for Compiled {
    async fn bind(&self, _: SchemaRef) -> Result<Arc<dyn Predicate>> {
        Ok(Arc::new(self.clone()))
    }
}

/// Where `condition` is true, and neither false nor null.
pub(crate) fn holds(
    condition: &Arc<dyn PhysicalExpr>,
    rows: &RecordBatch,
) -> SqlResult<BooleanArray> {
    let values = condition.evaluate(rows)?.into_array(rows.num_rows())?;
    let values = values.as_boolean_opt().ok_or_else(|| invalid("a condition is not a boolean"))?;
    Ok(if values.nulls().is_some() { prep_null_mask_filter(values) } else { values.clone() })
}

impl Predicate for Compiled {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        Ok(holds(&self.expr, &batch_of(&self.schema, rows.columns().to_vec(), rows.num_rows())?)?)
    }

    fn coverage(&self, bounds: &Bounds<'_>) -> Vec<Coverage> {
        let all = Vec::from_iter(0..self.columns.len());
        let known = Known::of(bounds, &self.schema, &all, |at| self.columns[at]);
        let is_described = known.columns.len() == all.len();
        let may_fail = self.negation.clone().filter(|_| is_described).map(|it| known.may_hold(it));
        let has_no_nulls = |group| {
            let mut counts = known.columns.values().map(|it| &it.null_counts);
            counts.all(|counts| counts.is_valid(group) && counts.value(group) == 0)
        };
        let by_bounds = |(group, may_hold): (usize, bool)| match &may_fail {
            _ if !may_hold => Coverage::None,
            Some(may_fail) if !may_fail[group] && has_no_nulls(group) => Coverage::All,
            _ => Coverage::Unknown,
        };
        let mut coverage = Vec::from_iter(
            known.may_hold(self.expr.clone()).into_iter().enumerate().map(by_bounds),
        );
        // A value on which it fails is left for the rows to show.
        for (group, holds) in
            self.of_constants(&known).ok().filter(|_| is_described).into_iter().flatten()
        {
            coverage[group] = if holds { Coverage::All } else { Coverage::None };
        }
        coverage
    }
}

impl Compiled {
    /// Its value in each file group whose rows agree in all its columns, as those of a partition do.
    fn of_constants(&self, known: &Known) -> SqlResult<Vec<(usize, bool)>> {
        let (mut is_constant, mut values) = (vec![true; known.rows.len()], Vec::<ArrayRef>::new());
        for Statistics { min, max, null_counts, .. } in known.columns.values() {
            let (is_single, is_null) = (eq(min, max)?, eq(null_counts, &known.rows)?);
            let is = |facts: &BooleanArray, group| facts.is_valid(group) && facts.value(group);
            for (group, count) in null_counts.iter().enumerate() {
                is_constant[group] &=
                    is(&is_null, group) || (count == Some(0) && is(&is_single, group));
            }
            values.push(nullif(min, &is_null)?);
        }
        let is_constant = BooleanArray::from(is_constant);
        let rows =
            filter_record_batch(&batch_of(&self.schema, values, known.rows.len())?, &is_constant)?;
        Ok(is_constant.values().set_indices().zip(holds(&self.expr, &rows)?.values()).collect())
    }
}
