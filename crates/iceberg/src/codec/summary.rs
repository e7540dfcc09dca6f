//! A snapshot's summary, with the counts that Java keeps there and that some engines plan by.

use std::collections::BTreeMap;

use lakelatch_core::{CodecResult, invalid, quote};
use lakelatch_protocol::Operation;

use crate::codec::manifest::{Content, ContentFile, FileContent, Manifest};
use crate::codec::metadata::Snapshot;

/// The key whose value is `append`, `replace`, `overwrite` or `delete`.
pub const OPERATION: &str = "operation";

/// What is counted, as the keys spell it after `added-`, `removed-` or `total-`.
const DATA_FILES: &str = "data-files";
const RECORDS: &str = "records";
const SIZE: &str = "files-size";
const DELETE_FILES: &str = "delete-files";
const VECTORS: &str = "dvs";
const POSITION_FILES: &str = "position-delete-files";
const POSITIONS: &str = "position-deletes";
const EQUALITY_FILES: &str = "equality-delete-files";
const EQUALITIES: &str = "equality-deletes";
const COUNTED: [&str; 9] = [
    DATA_FILES,
    RECORDS,
    SIZE,
    DELETE_FILES,
    VECTORS,
    POSITION_FILES,
    POSITIONS,
    EQUALITY_FILES,
    EQUALITIES,
];

/// Whether a key is the operation or one of the counts, and so no note of a snapshot's writer.
pub fn is_reserved(key: &str) -> bool {
    key == OPERATION
        || key.split_once('-').is_some_and(|(change, counted)| {
            ["added", "deleted", "removed", "total"].contains(&change) && COUNTED.contains(&counted)
        })
}

/// The counts of the files that a snapshot adds, or of those that it removes.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// Counts one more file.
    pub fn count(&mut self, file: &ContentFile) {
        let (files, rows): (&[_], _) = match file.content {
            FileContent::Data => (&[DATA_FILES], RECORDS),
            _ if file.is_vector() => (&[DELETE_FILES, VECTORS], POSITIONS),
            FileContent::PositionDeletes => (&[DELETE_FILES, POSITION_FILES], POSITIONS),
            FileContent::EqualityDeletes => (&[DELETE_FILES, EQUALITY_FILES], EQUALITIES),
        };
        // Vectors share their file.
        let size = file.content_size.filter(|_| file.is_vector()).unwrap_or(file.size);
        for (key, more) in
            files.iter().map(|key| (*key, 1)).chain([(rows, file.rows), (SIZE, size)])
        {
            let sum = self.0.entry(key).or_default();
            *sum = sum.saturating_add(more);
        }
    }

    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }
}

/// The summary of a snapshot that has these `manifests`, with the `notes` of its writer.
pub fn summarize(
    operation: Operation,
    parent: Option<&Snapshot>,
    (added, removed): (&Tally, &Tally),
    manifests: &[Manifest],
    notes: &BTreeMap<String, String>,
) -> CodecResult<BTreeMap<String, String>> {
    if let Some(key) = notes.keys().find(|key| is_reserved(key)) {
        return Err(invalid!(
            "Iceberg's snapshots have a {} of their own; choose another key",
            quote(key)
        ));
    }
    let mut summary = notes.clone();
    summary.insert(OPERATION.into(), operation_name(operation, added, removed).into());
    let mut set =
        |change, key, count: u64| summary.insert(format!("{change}-{key}"), count.to_string());
    for (key, count) in &added.0 {
        set("added", *key, *count);
    }
    for (key, count) in &removed.0 {
        set(if [DATA_FILES, RECORDS].contains(key) { "deleted" } else { "removed" }, *key, *count);
    }
    let live = |content| {
        let counts = manifests.iter().filter(|it| it.content == content).filter_map(|it| it.counts);
        counts.fold((0_u64, 0_u64), |(files, rows), it| {
            (files.saturating_add(it.live_files()), rows.saturating_add(it.live_rows()))
        })
    };
    let ((data_files, records), (delete_files, _)) = (live(Content::Data), live(Content::Deletes));
    set("total", DATA_FILES, data_files);
    set("total", RECORDS, records);
    set("total", DELETE_FILES, delete_files);
    // The list does not have these, so they follow from the parent's, if that has them.
    for (key, files) in
        [(SIZE, data_files | delete_files), (POSITIONS, delete_files), (EQUALITIES, delete_files)]
    {
        let before = parent.map_or(Some(0), |parent| total(parent, key));
        let after =
            before.and_then(|it| it.checked_add(added.get(key))?.checked_sub(removed.get(key)));
        if let Some(count) = if files == 0 { Some(0) } else { after } {
            set("total", key, count);
        }
    }
    Ok(summary)
}

/// Whether a snapshot says that it has equality deletes.
pub fn has_equality_deletes(snapshot: &Snapshot) -> bool {
    total(snapshot, EQUALITIES).is_some_and(|count| count > 0)
}

fn total(snapshot: &Snapshot, key: &str) -> Option<u64> {
    snapshot.summary.get(&format!("total-{key}"))?.parse().ok()
}

/// Streaming readers take the files of an `append`, skip a `replace`, and stop at the others.
fn operation_name(operation: Operation, added: &Tally, removed: &Tally) -> &'static str {
    let deletes_rows = removed.get(DATA_FILES) > 0 || added.get(DELETE_FILES) > 0;
    match operation {
        Operation::Compact => "replace",
        Operation::Overwrite => "overwrite",
        _ if !deletes_rows => "append",
        _ if added.get(DATA_FILES) == 0 => "delete",
        _ => "overwrite",
    }
}
