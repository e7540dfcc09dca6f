//! Writing the files that replace some bins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::sync::REQUESTS_MAX;
use lakelatch_core::{DataFile, Error, FileSource, PartitionValues, PrimaryKey, Result, Schema};
use lakelatch_data::{FileWriter, Versions, WriteSettings};
use lakelatch_protocol::LogEntry;
use tokio::sync::Semaphore;

use super::bins::{self, Bin};
use super::row_ids;
use crate::driver::Driver;
use crate::read::file_group::FileGroup;
use crate::read::keyed::sources;
use crate::read::plan;

/// Small bins mostly wait for the store, and are rewritten together up to this many stored bytes.
const SHARED_SIZE: u32 = 8 << 20;
/// What each column of a bin counts for, since it has buffers of its own.
const COLUMN_SIZE: u64 = 16 << 10;

/// A bin, and the files that take its place.
pub(super) struct Rewritten {
    pub(super) inputs: Bin,
    pub(super) outputs: Vec<DataFile>,
}

/// The snapshot that a compaction reads.
pub(super) struct Source<'a> {
    pub(super) driver: &'a Arc<Driver>,
    pub(super) entry: LogEntry,
    pub(super) schema: Arc<Schema>,
    pub(super) counts: BucketCounts,
}

/// How many files each bucket of each partition has.
pub(super) type BucketCounts = BTreeMap<(PartitionValues, i32), usize>;

pub(super) fn bucket_counts(files: &[DataFile]) -> BucketCounts {
    let mut counts = BucketCounts::new();
    for file in files {
        *counts.entry((file.partition.clone(), file.bucket.number)).or_default() += 1;
    }
    counts
}

pub(super) fn row_count<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> u64 {
    files.into_iter().fold(0, |sum, file| sum.saturating_add(file.rows))
}

/// Deletes outputs that no snapshot has named. What is left of them is for `clean`.
pub(super) async fn discard(driver: &Driver, bins: &[Rewritten]) {
    let paths =
        Vec::from_iter(bins.iter().flat_map(|bin| &bin.outputs).map(|file| file.path.clone()));
    if !paths.is_empty() {
        driver.table.files.storage.delete_all(&paths).await.ok();
    }
}

impl Source<'_> {
    /// Rewrites all `bins` into files whose names start with `prefix`, or else leaves no file.
    pub(super) async fn rewrite(&self, bins: Vec<Bin>, prefix: &str) -> Result<Vec<Rewritten>> {
        let (room, has_failed) = (&Semaphore::new(SHARED_SIZE as usize), &AtomicBool::new(false));
        let columns = self.schema.to_arrow().flattened_fields().len() as u64;
        let rewrites = bins.into_iter().enumerate().map(|(index, inputs)| async move {
            let size = bins::size(&inputs).saturating_add(columns * COLUMN_SIZE);
            let _room = room.acquire_many(size.min(SHARED_SIZE.into()) as u32).await;
            // Those under way are awaited, or their files could appear after the clean-up.
            if has_failed.load(Relaxed) {
                return None;
            }
            let outputs = Box::pin(self.merge(&inputs, format!("{prefix}{index}-"))).await;
            has_failed.fetch_or(outputs.is_err(), Relaxed);
            self.driver.counters.advance(inputs.len());
            Some(outputs.map(|outputs| Rewritten { inputs, outputs }))
        });
        let results: Vec<_> =
            stream::iter(Vec::from_iter(rewrites)).buffered(REQUESTS_MAX).collect().await;
        let (mut done, mut failure) = (Vec::new(), None);
        for result in results.into_iter().flatten() {
            match result {
                Ok(rewritten) => done.push(rewritten),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some(error) = failure else { return Ok(done) };
        discard(self.driver, &done).await;
        Err(error)
    }

    async fn merge(&self, bin: &[DataFile], prefix: String) -> Result<Vec<DataFile>> {
        let created_ms = self.driver.environment.now_ms();
        let settings = WriteSettings { prefix, created_ms, staging: None };
        match self.schema.keys()? {
            Some(keys) => self.merge_keyed(bin, keys, settings).await,
            None => self.concatenate(bin, settings).await,
        }
    }

    /// If all files of a bucket are taken, nothing older stays behind and deletes can be dropped. Each
    /// row keeps its own number, so whatever is committed meanwhile is newer.
    async fn merge_keyed(
        &self,
        bin: &[DataFile],
        keys: PrimaryKey,
        mut settings: WriteSettings,
    ) -> Result<Vec<DataFile>> {
        let (table, all) = (&self.driver.table, (0..self.schema.fields().len()).collect());
        settings.prefix.push_str(bins::mark(&keys));
        let versions = Versions::new(table.files.storage.clone(), self.schema.clone(), keys, all)?;
        let (place, files) =
            ((bin[0].partition.clone(), bin[0].bucket), sources(table, bin.into()).await?);
        let (mut writer, rows) =
            if self.counts.get(&(place.0.clone(), place.1.number)) == Some(&bin.len()) {
                (versions.files(settings)?, versions.compacted(files)?)
            } else {
                (versions.partial_files(settings)?, versions.partly_compacted(files)?)
            };
        let mut rows = plan::explained(self.driver, self.entry.clone(), rows);
        let written = async {
            while let Some(batch) = rows.try_next().await? {
                writer.write(&place, &batch).await?;
            }
            Ok(writer.finish().await?.files)
        }
        .await;
        if written.is_err() {
            writer.abort().await.ok();
        }
        written
    }

    async fn concatenate(
        &self,
        bin: &[DataFile],
        settings: WriteSettings,
    ) -> Result<Vec<DataFile>> {
        let (storage, schema) = (self.driver.table.files.storage.clone(), self.schema.clone());
        let keeps_place = schema.has_row_tracking() || schema.capabilities().bucketing.is_some();
        let mut writer =
            FileWriter::new(storage.clone(), Arc::new(schema.with_row_ids()), settings)?;
        if keeps_place {
            writer = writer.beside(&bin[0]);
        }
        let expected = lakelatch_core::row_ids::row_count(bin.into(), &schema)?;
        let groups = FileGroup::all(self.driver, &schema, bin.into()).await?.into_iter();
        let rows =
            groups.map(move |it| (it.read_whole(&storage, &schema, 0..it.rows()), it.size()));
        let mut rows = plan::chain(self.driver, self.entry.clone(), rows);
        let written = async {
            while let Some(batch) = rows.try_next().await? {
                writer.write(&batch).await?;
            }
            let files = writer.finish().await?.files;
            if row_count(&files) != expected {
                let name = format!("{:?}", bin[0].name());
                return Err(Error::corrupt(name, "its partition's row count is wrong"));
            }
            Ok(files)
        }
        .await;
        if written.is_err() {
            writer.abort().await.ok();
        }
        let mut files = written?;
        files.iter_mut().for_each(|file| file.source = Some(FileSource::Compact));
        if let (true, [merged]) = (keeps_place, &mut files[..]) {
            row_ids::inherit(merged, bin);
        }
        Ok(files)
    }
}
