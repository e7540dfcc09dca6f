//! Merging manifests, so that the list which every commit rewrites stays short.
//!
//! A manifest's tier is the logarithm of its number of entries; bytes would mislead, since a
//! small manifest is mostly header. Eight neighbours of a tier become one of the next, so a list
//! keeps at most seven a tier and an entry is rewritten O(log n) times. Only neighbours merge,
//! which keeps files in commit order.

use std::ops::Range;

use lakelatch_core::CodecResult;

use crate::codec::LiveFiles;
use crate::codec::manifest::{ManifestEntry, ManifestMeta, full_size};

const FAN_IN: usize = 8;

/// The runs of a base list that are due for merging: ascending, disjoint, and mostly none.
///
/// Replace each run with its [`entries`], [split](crate::codec::manifest::split) into new manifests.
/// A manifest of half the target size or more is left alone, unless half of all entries are
/// deletes and the adds that they cancel; then the one run is the whole list.
pub fn plan(manifests: &[ManifestMeta], target_size: u64) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    if is_mostly_dead(manifests) {
        runs.push(0..manifests.len());
        return runs;
    }
    let full = full_size(target_size);
    let mut start = 0;
    for small in manifests.split(|manifest| manifest.size >= full) {
        let end = start + small.len();
        // Nothing new will ever land before a full manifest, so those would never fill a tier.
        let due = if end < manifests.len() {
            std::iter::once(start..end).collect()
        } else {
            crowded_tiers(manifests, start)
        };
        for run in due {
            cut(manifests, run, full * 2, &mut runs);
        }
        start = end + 1;
    }
    runs
}

/// The entries that replace those of a run: a delete cancels its add, and a delete whose add lies
/// before the run is kept.
pub fn entries(
    entries: impl IntoIterator<Item = ManifestEntry>,
) -> CodecResult<Vec<ManifestEntry>> {
    let mut files = LiveFiles::new();
    files.extend(entries)?;
    Ok(files.unmatched().collect())
}

/// The rewrite at least halves the entries, so the deletes that led to it pay for it.
fn is_mostly_dead(manifests: &[ManifestMeta]) -> bool {
    let added: u128 = manifests.iter().map(|manifest| u128::from(manifest.added_files)).sum();
    let deleted: u128 = manifests.iter().map(|manifest| u128::from(manifest.deleted_files)).sum();
    manifests.len() >= FAN_IN && (1..=added).contains(&deleted) && 3 * deleted >= added
}

/// Groups the manifests from `start` on. A group ends with the last manifest of the highest tier
/// left, and takes in the smaller ones before it, which could otherwise never merge.
fn crowded_tiers(manifests: &[ManifestMeta], mut start: usize) -> Vec<Range<usize>> {
    let tier = |index: &usize| {
        let manifest = &manifests[*index];
        manifest.added_files.saturating_add(manifest.deleted_files).max(1).ilog(FAN_IN as u64)
    };
    let mut groups = Vec::new();
    // Of equal keys, `max_by_key` picks the last.
    while let Some(last) = (start..manifests.len()).max_by_key(tier) {
        if last + 1 - start >= FAN_IN {
            groups.push(start..last + 1);
        }
        start = last + 1;
    }
    groups
}

/// Cuts a run wherever it reaches `size`, which bounds the memory that merging it takes.
fn cut(manifests: &[ManifestMeta], run: Range<usize>, size: u64, runs: &mut Vec<Range<usize>>) {
    let (mut start, mut bytes) = (run.start, 0);
    for index in run.clone() {
        bytes += manifests[index].size;
        if bytes >= size || index + 1 == run.end {
            if index > start {
                runs.push(start..index + 1);
            }
            (start, bytes) = (index + 1, 0);
        }
    }
}
