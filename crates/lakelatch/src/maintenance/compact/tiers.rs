//! Choosing only files of about one size, so that a row is rewritten once for each tier.
//!
//! A run is a file, or files that belong together. Its tier is the logarithm of its rows, since the
//! bytes of a small file are mostly its footer.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{AggregateFunction, DataFile, FileSource, MergeEngine, PrimaryKey, Schema};
use lakelatch_data::Versions;

use super::bins::{Bin, size};
use super::rewrite::row_count;

/// So many runs of a tier make one of the next.
const FAN_IN: usize = 8;

/// The stretches of `runs` to merge. A run that is older than a larger one counts with that one.
fn stretches(runs: &[&[DataFile]]) -> Vec<Range<usize>> {
    let tier = |at: &usize| row_count(runs[*at]).max(1).ilog(FAN_IN as u64);
    let (mut due, mut start) = (Vec::new(), 0);
    while let Some(last) = (start..runs.len()).max_by_key(tier) {
        due.extend(Some(start..last + 1).filter(|stretch| stretch.len() >= FAN_IN));
        start = last + 1;
    }
    due
}

/// What is due of a `bin` that a full compaction would merge. One that makes a file large enough to
/// be left alone is due whole.
pub(super) fn of_bin(bin: &[DataFile], target: u64) -> Vec<Bin> {
    let is_one_range = |one: &DataFile, next: &DataFile| {
        one.first_row_id.is_some_and(|id| next.first_row_id == Some(id))
    };
    let runs = Vec::from_iter(bin.chunk_by(is_one_range));
    // With a margin, since the footers of its small files are not in the result.
    let is_full = runs.len() > 1 && size(bin) >= target / 4 * 3;
    if is_full || (size(bin) >= target / 2 && bin.iter().any(|file| file.deletes.is_some())) {
        return vec![bin.into()];
    }
    stretches(&runs).into_iter().map(|stretch| runs[stretch].concat()).collect()
}

/// What is due of a keyed bucket, in the order given: all of it, or its newest runs.
///
/// Readers take compacted rows for the older in a tie, so no file of a writer is left out.
pub(super) fn of_bucket(files: &[DataFile], schema: &Schema, keys: &PrimaryKey) -> Option<Bin> {
    let is_written = |file: &DataFile| file.level == 0 && file.source != Some(FileSource::Compact);
    let mut oldest_first = files.to_vec();
    oldest_first
        .sort_by_key(|file| (Reverse(file.level), is_written(file), Versions::is_partial(file)));
    let runs = Vec::from_iter(oldest_first.chunk_by(is_one_run));
    let written = runs.iter().position(|run| is_written(&run[0]));
    let start = stretches(&runs).first()?.start.min(written.unwrap_or(usize::MAX));
    let (older, newer) = (runs[..start].concat(), runs[start..].concat());
    let lowest = newer.iter().map(|file| file.min_sequence_number).min()?;
    let is_apart = !keys.sequence_columns.is_empty()
        || older.iter().all(|file| file.max_sequence_number < lowest);
    let is_partial =
        is_apart && merges_in_part(schema, keys) && newer.iter().all(|it| it.level == 0);
    let left = BTreeSet::from_iter(older.iter().map(|file| &file.path).filter(|_| is_partial));
    let is_taken = |file: &&DataFile| !left.contains(&file.path);
    Some(files.iter().filter(is_taken).cloned().collect())
}

/// Paimon shows the first row of a key only once it has left level 0. A sum of floats depends on
/// which are added first, and part of a sum of short integers may overflow where the whole does not.
fn merges_in_part(schema: &Schema, keys: &PrimaryKey) -> bool {
    let is_fragile_sum = |(at, field): (usize, &Field)| {
        keys.engine.function(at) == AggregateFunction::Sum
            && !matches!(
                field.data_type.kind,
                TypeKind::BigInt | TypeKind::Decimal { precision: 18.., .. }
            )
    };
    keys.engine != MergeEngine::FirstRow && !schema.fields().iter().enumerate().any(is_fragile_sum)
}

/// A level above 0 is one run, and so are the files of one writer.
fn is_one_run(one: &DataFile, next: &DataFile) -> bool {
    one.level == next.level && (one.level > 0 || one.writer() == next.writer())
}
