//! Compacting the buckets of a table with a primary key.

use std::sync::Arc;

use futures::TryStreamExt;
use lakelatch_paimon::manifest::{Entry, FileSource};
use lakelatch_paimon::schema::Keys;

use crate::data::{Bucket, SortedFiles, Source, Versions, WriteSettings};
use crate::driver::Driver;
use crate::error::Result;
use crate::read::plan::{self, Plan};

use crate::read::keyed::{buckets, sources};

/// Marks the compacted files under `sequence.field` in which no deleted or superseded value is
/// left. Earlier releases kept such values, so their files are compacted once more.
const ERASED_MARK: &str = "erased-";

/// Rewrites each bucket of a plan that is not compacted yet, and returns the files that go and
/// those that come. `writer` is left with the latter, so that a failed caller can remove them.
///
/// All files of a bucket are taken, so nothing older stays behind and deletes can be dropped. Each
/// row keeps its own number, so whatever is committed meanwhile is newer.
pub(crate) async fn rewrite(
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
