//! Manifests, which add and delete data files, and the lists that name manifests.

mod entry;

pub use self::entry::{DataFile, Entry, EntryKind, FileSource, Identity, Stats};
