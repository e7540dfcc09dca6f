//! Compacting the buckets of a table with a primary key.

use std::sync::Arc;

use futures::TryStreamExt;
use lakelatch_core::{DataFile, FileSource, PrimaryKey, Result};
use lakelatch_data::SortedFile;
use lakelatch_data::{SortedFiles, Versions, WriteSettings};

use crate::driver::Driver;
use crate::read::keyed::{buckets, sources};
use crate::read::plan::{self, Plan};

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
    keys: PrimaryKey,
    mut settings: WriteSettings,
    writer: &mut Option<SortedFiles>,
) -> Result<(Vec<DataFile>, Vec<DataFile>)> {
    let Plan { entry: Some(base), schema, files } = plan else { return Ok(Default::default()) };
    let (table, all) = (&driver.table, (0..schema.fields().len()).collect());
    let mark = if keys.sequence_columns.is_empty() { "" } else { ERASED_MARK };
    settings.prefix.push_str(mark);
    let versions = Versions::new(table.files.storage.clone(), schema, keys, all)?;
    let (writer, mut inputs) = (writer.insert(versions.files(settings)?), Vec::new());
    for files in buckets(files)? {
        let sources = sources(table, files.clone()).await?;
        let is_compacted = |SortedFile { is_own, file, .. }: &SortedFile| {
            *is_own && file.source == Some(FileSource::Compact) && file.name().contains(mark)
        };
        let place = (files[0].partition.clone(), files[0].bucket);
        // Another tool may have made a partition that we refuse to write. It must not stop the rest.
        let is_writable = table.partitioner.check(&place.0).is_ok();
        if !is_writable || Versions::is_merged(&files) || sources.iter().all(is_compacted) {
            continue;
        }

        let mut rows = plan::explained(driver, base.clone(), versions.compacted(sources)?);
        while let Some(batch) = rows.try_next().await? {
            writer.write(&place, &batch).await?;
        }
        inputs.extend(files);
    }
    Ok((inputs, writer.finish().await?.files))
}
