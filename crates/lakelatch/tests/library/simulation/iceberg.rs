//! A table in a catalog, as the oracle sees it: each move of the pointer that adds a snapshot is that
//! snapshot's file.

use std::collections::BTreeMap;

use bytes::Bytes;
use lakelatch_iceberg::codec::manifest::{self, Status};
use lakelatch_iceberg::codec::metadata::Metadata;
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_testkit::Event;

use super::stored::Listed;
use crate::catalog::{FOLDER, LOCATION};

const SNAPSHOTS: &str = "_snapshots/";

pub(super) fn id_of(path: &str) -> Option<u64> {
    path.strip_prefix(SNAPSHOTS)?.parse().ok()
}

/// The metadata file of a commit that was killed is left to other tools, since nothing marks it.
pub(super) fn is_permanent(path: &str) -> bool {
    path.starts_with(FOLDER) || path.starts_with(SNAPSHOTS) || path.ends_with(".metadata.json")
}

fn relative(address: &str) -> &str {
    address.strip_prefix(LOCATION).unwrap().trim_start_matches('/')
}

/// The snapshots that the pointer's files have added, by the paths of those files.
#[derive(Default)]
pub(super) struct Moves(BTreeMap<String, String>);

impl Moves {
    pub(super) fn translate(&mut self, event: Event, files: &BTreeMap<String, Bytes>) -> Event {
        let named = |path: String| self.0.get(&path).cloned().unwrap_or(path);
        match event {
            Event::Changed(path, Some(address)) if path.starts_with(FOLDER) => {
                let bytes = files[relative(str::from_utf8(&address).unwrap())].clone();
                let id = Metadata::decode(&bytes).unwrap().last_sequence_number;
                let snapshot = format!("{SNAPSHOTS}{id}");
                self.0.remove(&path);
                if id == 0 || files.contains_key(&snapshot) {
                    return Event::Changed(path, Some(address));
                }
                self.0.insert(path, snapshot.clone());
                Event::Changed(snapshot, Some(bytes))
            }
            Event::LandedLate(path) => Event::LandedLate(named(path)),
            Event::ReplyLost(path) => Event::ReplyLost(named(path)),
            Event::PowerLost(changes) => {
                Event::PowerLost(changes.into_iter().map(|(path, it)| (named(path), it)).collect())
            }
            changed => changed,
        }
    }
}

pub(super) fn files(path: &str, mut read: impl FnMut(&str) -> Bytes) -> Listed {
    let table = Metadata::decode(&read(path)).unwrap();
    let snapshot = table.main().unwrap();
    let mut live = Vec::new();
    for listed in manifest::decode_list(&read(relative(&snapshot.manifest_list))).unwrap() {
        let entries = manifest::decode(&read(relative(&listed.path))).unwrap();
        let entries = entries.iter().filter(|entry| entry.status != Status::Deleted);
        live.extend(entries.map(|entry| relative(&entry.file.path).to_owned()));
    }
    let total = snapshot.summary["total-records"].parse().ok();
    (snapshot.summary[STAMP_PROPERTY].clone(), live, total)
}
