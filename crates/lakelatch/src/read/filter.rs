//! Reading only the rows that satisfy a condition, and only the files that may hold such rows.
//!
//! Conditions are written in SQL, and the library has no engine for that. The SQL crate compiles them.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::{DataFile, MergeEngine, Result};
use lakelatch_data::failed;

use super::file_group::FileGroup;
use super::plan::{self, Plan};
use super::statistics::Bounds;
use crate::driver::Driver;

/// A condition on a table's rows, for [`Scan::filter`](crate::Scan::filter).
///
/// `lakelatch_sql::filter` makes one from SQL.
#[derive(Clone, Debug)]
pub struct Filter(pub(crate) Arc<dyn Condition>);

/// A condition whose names are not resolved yet.
#[async_trait]
pub trait Condition: Debug + Send + Sync {
    /// Compiles it for a table's columns, in their stored types.
    async fn bind(&self, columns: SchemaRef) -> Result<Arc<dyn Predicate>>;
}

/// A condition that is compiled for one schema.
pub trait Predicate: Debug + Send + Sync {
    /// The columns that it reads, by index.
    fn columns(&self) -> &[usize];

    /// Where it is true, and neither false nor null, of rows that have those columns.
    fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray>;

    /// What statistics prove about each file group.
    fn coverage(&self, bounds: &Bounds<'_>) -> Vec<Coverage>;
}

/// Which rows of a file group satisfy a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// None does.
    None,
    /// Only reading them tells.
    Unknown,
    /// Each does.
    All,
}

/// Takes the files out of a plan that no satisfying row depends on.
pub(crate) async fn prune(
    driver: &Driver,
    plan: &mut Plan,
    predicate: &dyn Predicate,
) -> Result<()> {
    let groups = FileGroup::all(driver, &plan.schema, std::mem::take(&mut plan.files)).await?;
    let bounds = Bounds::new(&plan.schema, &groups);
    let may_hold = |bounds| predicate.coverage(bounds).into_iter().map(|it| it != Coverage::None);
    let kept: Vec<_> = match plan.schema.keys()? {
        None => may_hold(&bounds).collect(),
        // A file may hide an older row of its keys, so its other values rule out only whole buckets,
        // and only where each key's row is one that was written.
        Some(keys) => {
            let bucket =
                |group: &FileGroup| (group.top().partition.clone(), group.top().bucket.number);
            let is_mixed = !matches!(keys.engine, MergeEngine::Deduplicate | MergeEngine::FirstRow);
            let wanted = groups.iter().zip(may_hold(&bounds)).filter(|(_, may)| *may || is_mixed);
            let wanted: BTreeSet<_> = wanted.map(|(group, _)| bucket(group)).collect();
            let of_keys = bounds.of_keys();
            let by_keys = groups.iter().zip(may_hold(&of_keys));
            by_keys.map(|(group, may)| may && wanted.contains(&bucket(group))).collect()
        }
    };
    let files = |group: FileGroup| group.layers.into_iter().rev().map(|layer| layer.file);
    let kept = groups.into_iter().zip(kept).filter(|(_, is_kept)| *is_kept);
    plan.files = kept.flat_map(|(group, _)| files(group)).collect::<Vec<DataFile>>();
    Ok(())
}

/// The rows of a plan that satisfy `predicate`.
pub(crate) async fn read(
    driver: &Arc<Driver>,
    plan: Plan,
    projection: Vec<usize>,
    predicate: Arc<dyn Predicate>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let all =
        Vec::from_iter(BTreeSet::from_iter(projection.iter().chain(predicate.columns()).copied()));
    let places = |columns: &[usize]| {
        Vec::from_iter(columns.iter().map(|it| all.partition_point(|own| own < it)))
    };
    let (tested, wanted) = (places(predicate.columns()), places(&projection));
    let keep = move |batch: RecordBatch| {
        let mask = predicate.holds(&batch.project(&tested).map_err(failed)?)?;
        let rows =
            filter_record_batch(&batch.project(&wanted).map_err(failed)?, &mask).map_err(failed)?;
        Ok((rows.num_rows() > 0).then_some(rows))
    };
    let rows = plan::read(driver, plan, all).await?;
    Ok(rows.try_filter_map(move |batch| std::future::ready(keep(batch))).boxed())
}
