//! Giving row ids to the new files of a snapshot.

use lakelatch_core::{CodecResult, FileSource, corrupt};

use crate::codec::manifest::{EntryKind, ManifestEntry};

/// Gives the new files of a snapshot its id as their sequence number, and row ids from `next` to
/// those that have none. Returns the snapshot's `nextRowId`.
pub fn assign(changes: &mut [ManifestEntry], mut next: i64, snapshot_id: u64) -> CodecResult<i64> {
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
