//! Reading the buckets of a table with a primary key. `data::sorted` merges their rows.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_paimon::manifest::Entry;
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Keys;
use lakelatch_protocol::Origin;

use crate::data::{Batches, Source, Versions};
use crate::error::{Error, ErrorKind, Result};
use crate::format::TableStore;
use crate::read::plan::{self, Plan};

/// How many small buckets are opened at once.
const READ_AHEAD: usize = 4;

/// The files of each bucket, in the order given.
pub(crate) fn buckets(partitioner: &Partitioner, files: Vec<Entry>) -> Result<Vec<Vec<Entry>>> {
    let (mut buckets, mut counts) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for file in files {
        let partition = partitioner.decode(&file.partition)?;
        if file.bucket < 0 {
            let message = format!(
                "data file {:?} is in a postponed bucket, which is not supported; compact the \
                 table with Paimon first",
                file.file.name
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // One key would then have rows in two buckets.
        if *counts.entry(partition.clone()).or_insert(file.total_buckets) != file.total_buckets {
            let name = format!("data file {:?}", file.file.name);
            return Err(Error::corrupt(name, "its partition has two different numbers of buckets"));
        }
        buckets.entry((partition, file.bucket)).or_default().push(file);
    }
    Ok(buckets.into_values().collect())
}

/// Whether the files of each bucket hold exactly its rows.
pub(crate) fn is_merged(buckets: &[Vec<Entry>]) -> bool {
    buckets.iter().all(|files| Versions::is_merged(files))
}

pub(crate) async fn sources(table: &TableStore, files: Vec<Entry>) -> Result<Vec<Source>> {
    let mut sources = Vec::with_capacity(files.len());
    for entry in files {
        let (path, schema) = (table.path(&entry)?, table.schemas.get(entry.file.schema_id).await?);
        let is_own = matches!(Origin::of(&path, table.branch_id), Origin::Task(_));
        sources.push(Source { path, entry, schema, is_own });
    }
    Ok(sources)
}

/// The rows of a plan's buckets, one bucket after the other.
pub(crate) async fn read(
    table: &TableStore,
    plan: Plan,
    keys: Keys,
    projection: Vec<usize>,
) -> Result<Batches> {
    let versions = Versions::new(table.files.0.clone(), plan.schema, keys, projection)?;
    let mut all = Vec::new();
    for files in buckets(&table.partitioner, plan.files)? {
        all.push(sources(table, files).await?);
    }
    let opened = all.into_iter().map(move |files| {
        let is_small = versions.is_small(&files);
        let rows = versions.rows(files).unwrap_or_else(|it| stream::iter([Err(it.into())]).boxed());
        plan::open(rows, is_small)
    });
    Ok(stream::iter(opened).buffered(READ_AHEAD).flatten().boxed())
}

/// Reads the keys of one bucket, and fails unless each of its files is sorted.
pub(crate) async fn check_order(table: &TableStore, keys: Keys, files: Vec<Entry>) -> Result<()> {
    let versions = Versions::new(table.files.0.clone(), table.schemas.current(), keys, Vec::new())?;
    let merged = versions.merged(sources(table, files).await?)?;
    Ok(merged.try_for_each(|_| std::future::ready(Ok(()))).await?)
}
