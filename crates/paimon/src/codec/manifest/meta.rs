//! What a manifest list says about one manifest.

use lakelatch_core::v1::{self, Stats, row};
use lakelatch_core::{CodecResult, Datum, Partitioner};

use super::{EntryKind, ManifestEntry};
use crate::codec::schema::SchemaFile;

/// One record of a manifest list. Readers skip manifests by its bounds, so they must be true.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub struct ManifestMeta {
    /// The manifest's bare file name.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// How many of its entries add a file.
    pub added_files: u64,
    /// How many of its entries delete a file.
    pub deleted_files: u64,
    /// Bounds of its entries' partition values.
    pub partition_stats: Stats,
    /// The schema that was current when it was written.
    pub schema_id: u64,
    /// The lowest bucket, if known.
    pub min_bucket: Option<i32>,
    /// The highest bucket, if known.
    pub max_bucket: Option<i32>,
    /// The lowest level, if known.
    pub min_level: Option<i32>,
    /// The highest level, if known.
    pub max_level: Option<i32>,
    /// The lowest row id, if every file has one.
    pub min_row_id: Option<i64>,
    /// The highest row id, if every file has one.
    pub max_row_id: Option<i64>,
    /// The number of buckets that all entries share, if known.
    pub total_buckets: Option<i32>,
    /// Files that go with the manifest, such as its index.
    pub extra_files: Option<Vec<String>>,
}

impl ManifestMeta {
    pub(crate) fn blank(partition_stats: Stats) -> Self {
        Self {
            name: String::new(),
            size: 0,
            added_files: 0,
            deleted_files: 0,
            partition_stats,
            schema_id: 0,
            min_bucket: None,
            max_bucket: None,
            min_level: None,
            max_level: None,
            min_row_id: None,
            max_row_id: None,
            total_buckets: None,
            extra_files: None,
        }
    }

    pub(super) fn describe(
        name: &str,
        size: u64,
        entries: &[ManifestEntry],
        schema: &SchemaFile,
    ) -> CodecResult<Self> {
        let added = entries.iter().filter(|entry| entry.kind == EntryKind::Add).count();
        let buckets = entries.iter().map(|entry| entry.bucket);
        let levels = entries.iter().map(|entry| entry.file.level);
        let row_ids = entries.iter().map(|ManifestEntry { file, .. }| {
            let first = file.first_row_id?;
            Some((first, first.checked_add_unsigned(file.rows.saturating_sub(1))?))
        });
        let row_ids = row_ids.collect::<Option<Vec<_>>>().unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            size,
            added_files: added as u64,
            deleted_files: (entries.len() - added) as u64,
            schema_id: schema.id(),
            min_bucket: buckets.clone().min(),
            max_bucket: buckets.max(),
            min_level: levels.clone().min(),
            max_level: levels.max(),
            min_row_id: row_ids.iter().map(|(first, _)| *first).min(),
            max_row_id: row_ids.iter().map(|(_, last)| *last).max(),
            ..Self::blank(partition_stats(entries, &schema.partitioner()?)?)
        })
    }
}

fn partition_stats(entries: &[ManifestEntry], partitioner: &Partitioner) -> CodecResult<Stats> {
    let types = partitioner.types();
    let mut lowest: Vec<Option<Datum>> = vec![None; types.len()];
    let mut highest = lowest.clone();
    let mut nulls = vec![0; types.len()];
    for entry in entries {
        for (column, value) in
            v1::decode_partition(partitioner, &entry.partition)?.iter().cloned().enumerate()
        {
            let Some(value) = value else {
                nulls[column] += 1;
                continue;
            };
            if lowest[column].as_ref().is_none_or(|lowest| value < *lowest) {
                lowest[column] = Some(value.clone());
            }
            if highest[column].as_ref().is_none_or(|highest| value > *highest) {
                highest[column] = Some(value);
            }
        }
    }
    Ok(Stats {
        min_values: row::encode(&lowest, types),
        max_values: row::encode(&highest, types),
        null_counts: Some(nulls.into_iter().map(Some).collect()),
    })
}
