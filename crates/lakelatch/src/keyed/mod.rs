//! Tables with a primary key: reading and compacting their buckets, and ordering their writes.
//!
//! What happens to the rows themselves is in `data::sorted`.

mod order;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_paimon::manifest::{Entry, FileSource};
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Keys;
use lakelatch_protocol::Origin;

pub(crate) use self::order::{differences, explain, first_number, guard};
use crate::data::{Batches, Bucket, SortedFiles, Source, Versions, WriteSettings};
use crate::driver::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Stored;
use crate::plan::{self, Plan};

/// How many small buckets are opened at once.
const READ_AHEAD: usize = 4;

/// Marks the compacted files under `sequence.field` in which no deleted or superseded value is
/// left. Earlier releases kept such values, so their files are compacted once more.
const ERASED_MARK: &str = "erased-";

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

async fn sources(table: &Stored, files: Vec<Entry>) -> Result<Vec<Source>> {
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
    table: &Stored,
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
pub(crate) async fn check_order(table: &Stored, keys: Keys, files: Vec<Entry>) -> Result<()> {
    let versions = Versions::new(table.files.0.clone(), table.schemas.current(), keys, Vec::new())?;
    let merged = versions.merged(sources(table, files).await?)?;
    Ok(merged.try_for_each(|_| std::future::ready(Ok(()))).await?)
}

/// Rewrites each bucket of a plan that is not compacted yet, and returns the files that go and
/// those that come. `writer` is left with the latter, so that a failed caller can remove them.
///
/// All files of a bucket are taken, so nothing older stays behind and deletes can be dropped. Each
/// row keeps its own number, so whatever is committed meanwhile is newer.
pub(crate) async fn compact(
    driver: &Arc<Driver>,
    plan: Plan,
    keys: Keys,
    mut settings: WriteSettings,
    writer: &mut Option<SortedFiles>,
) -> Result<(Vec<Entry>, Vec<Entry>)> {
    let Plan { entry: Some(base), schema, files } = plan else { return Ok(Default::default()) };
    let (table, all) = (&driver.table, (0..schema.fields().len()).collect());
    let mark = if keys.sequence_columns.is_empty() { "" } else { ERASED_MARK };
    settings.prefix.push_str(mark);
    let versions = Versions::new(table.files.0.clone(), schema, keys, all)?;
    let (writer, mut inputs) = (writer.insert(versions.files(settings)?), Vec::new());
    for files in buckets(&table.partitioner, files)? {
        let sources = sources(table, files.clone()).await?;
        let is_compacted = |Source { is_own, entry: Entry { file, .. }, .. }: &Source| {
            *is_own && file.source == Some(FileSource::Compact) && file.name.contains(mark)
        };
        let Entry { partition, bucket: number, total_buckets: count, .. } = files[0].clone();
        // Another tool may have made a partition that we refuse to write. It must not stop the rest.
        let is_writable = table.partitioner.encode(&table.partitioner.decode(&partition)?).is_ok();
        if !is_writable || Versions::is_merged(&files) || sources.iter().all(is_compacted) {
            continue;
        }
        let bucket = Bucket { partition, number, count };
        let mut rows = plan::explained(driver, base.clone(), versions.compacted(sources)?);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&bucket, &batch).await?;
        }
        inputs.extend(files);
    }
    Ok((inputs, writer.finish().await?.entries))
}
