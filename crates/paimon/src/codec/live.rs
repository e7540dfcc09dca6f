//! Which files a sequence of manifest entries leaves in the table.

use std::collections::HashMap;

use lakelatch_core::{CodecResult, corrupt, quote};

use crate::codec::manifest::{EntryKind, Identity, ManifestEntry};

/// Gathers a snapshot's files from its manifests, fed one at a time in the order of the lists.
///
/// A delete cancels its add whichever comes first. A file that is added twice is corrupt, even
/// with a delete in between: Paimon's readers disagree on what that means.
#[derive(Clone, Debug, Default)]
pub struct LiveFiles {
    seen: HashMap<Identity, Seen>,
    /// In order of arrival; `None` once cancelled.
    entries: Vec<Option<ManifestEntry>>,
}

#[derive(Clone, Copy, Debug)]
enum Seen {
    /// Only an add, or only deletes: the first of them is at this index.
    Unmatched(EntryKind, usize),
    Cancelled,
}

impl LiveFiles {
    /// No files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes in the next manifest's entries.
    pub fn extend(&mut self, entries: impl IntoIterator<Item = ManifestEntry>) -> CodecResult<()> {
        for entry in entries {
            let next = self.entries.len();
            let seen =
                self.seen.entry(entry.identity()).or_insert(Seen::Unmatched(entry.kind, next));
            match (*seen, entry.kind) {
                (Seen::Unmatched(_, index), _) if index == next => self.entries.push(Some(entry)),
                (Seen::Unmatched(first, index), second) if first != second => {
                    self.entries[index] = None;
                    *seen = Seen::Cancelled;
                }
                (_, EntryKind::Add) => {
                    return Err(corrupt!("data file {} is added twice", quote(&entry.file.name)));
                }
                (_, EntryKind::Delete) => {}
            }
        }
        Ok(())
    }

    /// The entries that add the live files, in commit order.
    pub fn finish(self) -> Vec<ManifestEntry> {
        self.unmatched().filter(|entry| entry.kind == EntryKind::Add).collect()
    }

    /// The adds and deletes that nothing cancelled, in commit order.
    pub(crate) fn unmatched(self) -> impl Iterator<Item = ManifestEntry> {
        self.entries.into_iter().flatten()
    }
}

/// The live files among all of a snapshot's entries. See [`LiveFiles`].
pub fn live_files(
    entries: impl IntoIterator<Item = ManifestEntry>,
) -> CodecResult<Vec<ManifestEntry>> {
    let mut files = LiveFiles::new();
    files.extend(entries)?;
    Ok(files.finish())
}
