//! Choosing the files that are rewritten together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lakelatch_core::{DataFile, FileSource, PrimaryKey, Result, Schema, Scope};
use lakelatch_data::Versions;
use lakelatch_format::TableStore;
use lakelatch_protocol::Origin;

use super::{row_ids, tiers};
use crate::read::keyed::buckets;

/// Files of one bucket of one partition, or else files of older partitionings. There is at least one.
pub(super) type Bin = Vec<DataFile>;

/// How much a compaction takes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    /// All small files, and all that hold deleted rows or have an older partitioning.
    Full,
    /// Only what has [piled up](tiers).
    Tiers,
}

/// Marks the compacted files under `sequence.field` in which no deleted or superseded value is
/// left. Earlier releases kept such values, so their files are compacted once more.
const ERASED_MARK: &str = "erased-";

/// What the names of a keyed table's compacted files hold.
pub(super) fn mark(keys: &PrimaryKey) -> &'static str {
    if keys.sequence_columns.is_empty() { "" } else { ERASED_MARK }
}

/// The bins among a snapshot's `files` that are due and lie in `scope`.
pub(super) fn due(
    table: &TableStore,
    schema: &Schema,
    mut files: Vec<DataFile>,
    scope: &Scope,
    effort: Effort,
) -> Result<Vec<Bin>> {
    // A file of an older partitioning is in no partition that has a name.
    files.retain(|file| scope.holds_file(file).unwrap_or(false));
    let former = Vec::from_iter(files.extract_if(.., |file| file.former_partition.is_some()));
    let mut all = Vec::new();
    // Another tool may have made a partition that we refuse to write. It must not stop the rest.
    let is_writable = |files: &Bin| table.partitioner.check(&files[0].partition).is_ok();
    if let Some(keys) = schema.keys()? {
        let is_compacted = |file: &DataFile| {
            matches!(Origin::of(&file.path, table.branch_id), Origin::Task(_))
                && file.source == Some(FileSource::Compact)
                && file.name().contains(mark(&keys))
                && !Versions::is_partial(file)
        };
        all = buckets(files)?;
        all.retain(|files| {
            is_writable(files) && !Versions::is_merged(files) && !files.iter().all(is_compacted)
        });
        if effort == Effort::Tiers {
            all = all.iter().filter_map(|files| tiers::of_bucket(files, schema, &keys)).collect();
        }
        return Ok(all);
    }
    let (mut places, target) = (BTreeMap::<_, Vec<_>>::new(), schema.options().target_file_size()?);
    for file in files {
        places.entry((file.partition.clone(), file.bucket.number)).or_default().push(file);
    }
    for mut files in places.into_values().filter(is_writable) {
        all.extend(if schema.has_row_tracking() {
            row_ids::bins(files, schema, target)?
        } else if schema.capabilities().bucketing.is_some() {
            ordered_bins(files, target, effort)
        } else {
            if effort == Effort::Tiers {
                files.sort_by_key(|file| Reverse(file.rows));
            }
            bins(files, target, effort)
        });
    }
    if effort == Effort::Tiers {
        all = all.iter().flat_map(|bin| tiers::of_bin(bin, target)).collect();
    } else {
        all.extend(bins(former, target, effort));
    }
    if !all.is_empty() {
        schema.check_rewritable()?;
    }
    Ok(all)
}

pub(super) fn size(bin: &[DataFile]) -> u64 {
    bin.iter().fold(0, |sum, file| sum.saturating_add(file.size))
}

/// Groups a partition's small files, in order, into bins of two or more that fit the target size.
/// A file with deleted rows or an older partitioning is taken whatever its size, and also alone.
fn bins(files: Vec<DataFile>, target: u64, effort: Effort) -> Vec<Bin> {
    let (mut bins, mut size) = (Vec::<Vec<_>>::new(), 0);
    for file in files.into_iter().filter(|file| is_due(file, target, effort)) {
        size = file.size.saturating_add(size);
        match bins.last_mut() {
            Some(bin) if size <= target => bin.push(file),
            _ => {
                size = file.size;
                bins.push(vec![file]);
            }
        }
    }
    bins.retain(|bin| {
        bin.len() > 1 || bin[0].deletes.is_some() || bin[0].former_partition.is_some()
    });
    bins
}

fn is_due(file: &DataFile, target: u64, effort: Effort) -> bool {
    let is_worn = effort == Effort::Full || file.live_rows() <= file.rows / 4 * 3;
    file.former_partition.is_some()
        || (file.deletes.is_some() && is_worn)
        || (file.size < target / 2 && file.rows > 0)
}

/// The same for a bucket whose rows must keep their order, so that no bin reaches past a file that
/// stays.
fn ordered_bins(mut files: Vec<DataFile>, target: u64, effort: Effort) -> Vec<Bin> {
    files.sort_by_key(|file| file.min_sequence_number);
    files
        .split(|file| !is_due(file, target, effort))
        .flat_map(|run| bins(run.into(), target, effort))
        .collect()
}
