//! What a disk shows, and what it would keep through power loss.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound;

use bytes::{Bytes, BytesMut};
use lakelatch_protocol::storage::{Listed, Listing};
use rand::RngExt;
use rand::rngs::StdRng;

use super::Event;

/// Tells a file from a later one of the same name.
pub(super) type Inode = u64;

struct File {
    inode: Inode,
    bytes: Bytes,
    modified_ms: i64,
    are_bytes_synced: bool,
}

/// For each changed path, what it held before each change, oldest first.
type Undo = BTreeMap<String, Vec<Option<File>>>;

#[derive(Default)]
pub(super) struct Disk {
    visible: BTreeMap<String, File>,
    /// By folder.
    unsynced: BTreeMap<String, Undo>,
    inode_last: Inode,
    /// Absent unless a test asks for it.
    pub(super) journal: Option<Vec<Event>>,
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Disk {
    pub(super) fn paths(&self) -> Vec<String> {
        self.visible.keys().cloned().collect()
    }

    pub(super) fn read(&self, path: &str) -> Option<Bytes> {
        self.visible.get(path).map(|file| file.bytes.clone())
    }

    pub(super) fn put(&mut self, path: &str, bytes: Bytes, is_synced: bool, now_ms: i64) -> Inode {
        self.inode_last += 1;
        let inode = self.inode_last;
        let file = File { inode, bytes, modified_ms: now_ms, are_bytes_synced: is_synced };
        let before = self.visible.insert(path.to_owned(), file);
        self.remember(path, before);
        self.note_change(path);
        inode
    }

    pub(super) fn remove(&mut self, path: &str) -> bool {
        let Some(before) = self.visible.remove(path) else { return false };
        self.remember(path, Some(before));
        self.note_change(path);
        true
    }

    /// As on a real disk, writing to a file that has been deleted succeeds and shows nowhere.
    pub(super) fn append(&mut self, path: &str, inode: Inode, bytes: &[u8], now_ms: i64) {
        if let Some(file) = self.open(path, inode) {
            let mut grown = BytesMut::from(mem::take(&mut file.bytes));
            grown.extend_from_slice(bytes);
            (file.bytes, file.modified_ms) = (grown.freeze(), now_ms);
            self.note_change(path);
        }
    }

    pub(super) fn sync_bytes(&mut self, path: &str, inode: Inode) {
        if let Some(file) = self.open(path, inode) {
            file.are_bytes_synced = true;
        }
    }

    pub(super) fn sync_folder(&mut self, folder: &str) {
        self.unsynced.remove(folder);
    }

    /// Syncs one name and none of its neighbours.
    pub(super) fn sync_name(&mut self, path: &str) {
        if let Some(undo) = self.unsynced.get_mut(folder_of(path)) {
            undo.remove(path);
        }
    }

    pub(super) fn lose_power(&mut self, random: &mut StdRng) {
        let contents = |disk: &Self| -> BTreeMap<_, _> {
            disk.visible.iter().map(|(path, file)| (path.clone(), file.bytes.clone())).collect()
        };
        let before = contents(self);
        self.drop_unsynced(random);
        let after = contents(self);
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changed = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
        let changed = changed.map(|path| (path.clone(), after.get(path).cloned())).collect();
        self.note(Event::PowerLost(changed));
    }

    pub(super) fn note(&mut self, event: Event) {
        if let Some(journal) = &mut self.journal {
            journal.push(event);
        }
    }

    fn note_change(&mut self, path: &str) {
        self.note(Event::Changed(path.to_owned(), self.read(path)));
    }

    fn drop_unsynced(&mut self, random: &mut StdRng) {
        for (path, earlier) in mem::take(&mut self.unsynced).into_values().flatten() {
            // A name ends up as the last change that was kept left it.
            for before in earlier.into_iter().rev().take_while(|_| random.random()) {
                match before {
                    Some(file) => self.visible.insert(path.clone(), file),
                    None => self.visible.remove(&path),
                };
            }
        }
        for file in self.visible.values_mut().filter(|file| !file.are_bytes_synced) {
            let length = file.bytes.len();
            let kept = [0, random.random_range(0..=length), length];
            file.bytes.truncate(kept[random.random_range(0..kept.len())]);
            file.are_bytes_synced = true;
        }
    }

    /// Adds up to `count` children of `folder` (empty, or ending in `/`), starting at the path
    /// `cursor`, and says whether there may be more.
    pub(super) fn list_page(
        &self,
        (folder, prefix): (&str, &str),
        cursor: &mut String,
        count: usize,
        listing: &mut Listing,
    ) -> bool {
        for _ in 0..count {
            let rest = (Bound::Included(cursor.as_str()), Bound::Unbounded);
            let Some((path, file)) = self.visible.range::<str, _>(rest).next() else {
                return false;
            };
            let Some(below) = path.strip_prefix(folder) else { return false };
            let child = below.split_once('/').map(|(name, _)| name);
            if !child.unwrap_or(below).starts_with(prefix) {
                return false;
            }
            if let Some(name) = child {
                listing.folders.push(name.to_owned());
                // '0' follows '/', so this skips all that the child holds.
                *cursor = format!("{folder}{name}0");
            } else {
                listing.files.push(Listed::new(below, file.modified_ms));
                *cursor = format!("{path}\0");
            }
        }
        true
    }

    fn open(&mut self, path: &str, inode: Inode) -> Option<&mut File> {
        self.visible.get_mut(path).filter(|file| file.inode == inode)
    }

    fn remember(&mut self, path: &str, before: Option<File>) {
        let undo = self.unsynced.entry(folder_of(path).to_owned()).or_default();
        undo.entry(path.to_owned()).or_default().push(before);
    }
}
