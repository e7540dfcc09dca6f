//! Row ids: giving them to new files, and finding the files that share them.
//!
//! A row's id is its file's first id plus its position. Under data evolution, files with the same
//! first id hold columns of the same rows, and for each column the newest file wins.

use std::cmp::Reverse;

use crate::Result;
use crate::error::{corrupt, quote};
use crate::manifest::{Entry, EntryKind, FileSource};
use crate::schema::Schema;

/// Gives the new files of a snapshot its id as their sequence number, and row ids from `next` to
/// those that have none. Returns the snapshot's `nextRowId`.
pub fn assign(changes: &mut [Entry], mut next: i64, snapshot_id: u64) -> Result<i64> {
    let added = changes.iter_mut().filter(|entry| entry.kind == EntryKind::Add);
    for file in added.map(|entry| &mut entry.file) {
        if file.source == Some(FileSource::Compact) {
            continue;
        }
        file.min_sequence_number = snapshot_id.cast_signed();
        file.max_sequence_number = snapshot_id.cast_signed();
        if file.first_row_id.is_none() {
            file.first_row_id = Some(next);
            next = next
                .checked_add_unsigned(file.rows)
                .ok_or_else(|| corrupt!("the next row id, {next}, leaves no room for new rows"))?;
        }
    }
    Ok(next)
}

/// The id after the last row of a file, if its rows have ids.
pub fn end(entry: &Entry) -> Option<i64> {
    entry.file.first_row_id.map(|first| first.saturating_add_unsigned(entry.file.rows))
}

/// Groups a snapshot's files by the rows that they hold, each group with its newest file first.
///
/// Under data evolution the groups are in the order of their ids. Otherwise each file is one.
pub fn ranges(mut files: Vec<Entry>, schema: &Schema) -> Result<Vec<Vec<Entry>>> {
    if !schema.has_data_evolution() {
        return Ok(files.into_iter().map(|file| vec![file]).collect());
    }
    // An empty file would share its first id with the file after it.
    files.retain(|entry| entry.file.rows > 0);
    files.sort_by_key(|entry| (entry.file.first_row_id, Reverse(entry.file.max_sequence_number)));
    let mut ranges = Vec::<Vec<Entry>>::new();
    for entry in files {
        match ranges.last_mut().filter(|range| entry.file.first_row_id < end(&range[0])) {
            None => ranges.push(vec![entry]),
            Some(range) if hold_same_rows(&range[0], &entry) => range.push(entry),
            Some(range) => {
                let (one, other) = (quote(&range[0].file.name), quote(&entry.file.name));
                return Err(corrupt!(
                    "data files {one} and {other} share some row ids but not all rows; roll the \
                     table back to before the later one"
                ));
            }
        }
    }
    Ok(ranges)
}

/// How many rows some files hold, counting those that share ids once.
pub fn row_count(files: Vec<Entry>, schema: &Schema) -> Result<u64> {
    Ok(ranges(files, schema)?.iter().map(|range| range[0].file.rows).fold(0, u64::saturating_add))
}

fn hold_same_rows(one: &Entry, other: &Entry) -> bool {
    (one.file.first_row_id, one.file.rows) == (other.file.first_row_id, other.file.rows)
}
