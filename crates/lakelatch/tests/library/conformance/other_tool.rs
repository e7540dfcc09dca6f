//! What another engine does to a table, written straight to its files.

use std::collections::BTreeSet;

use lakelatch::TableFormat;
use lakelatch_delta::codec::State;
use lakelatch_model::table::LogKind;
use lakelatch_paimon::codec::manifest::{EntryKind, ManifestEntry, ManifestMeta};
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::snapshot::CommitKind;
use lakelatch_paimon::codec::{layout, manifest};
use serde_json::json;

use crate::support::{Site, snapshot_path};
use crate::{delta, foreign};

pub(super) trait OtherTool {
    /// Which of the model's logs stands for the format.
    fn log_kind(&self) -> LogKind;
    /// Whether the format has tables with a primary key.
    fn has_primary_keys(&self) -> bool;
    /// Commits a copy of the table's first data file as snapshot `id`.
    fn append(&self, site: &Site, id: u64);
    /// Commits the files of `target` as snapshot `id`.
    fn restore(&self, site: &Site, id: u64, target: u64);
    /// Deletes the snapshots below `floor`.
    fn expire(&self, site: &Site, floor: u64);
    /// Tags a snapshot, unless the format has no tags.
    fn tag(&self, site: &Site, id: u64) -> bool;
    /// Makes the branch `audit` from a snapshot, unless the format has no branches.
    fn branch(&self, site: &Site, id: u64) -> bool;
    /// Notes that a stream has yet to read a snapshot, unless the format keeps no such notes.
    fn consume(&self, site: &Site, id: u64) -> bool;
}

pub(super) fn of(format: TableFormat) -> &'static dyn OtherTool {
    match format {
        TableFormat::Paimon => &Paimon,
        TableFormat::Delta => &Delta,
        _ => panic!("the conformance suite does not know {format}"),
    }
}

struct Paimon;

impl Paimon {
    fn manifests(site: &Site, id: u64) -> Vec<ManifestMeta> {
        let snapshot = site.snapshot(id);
        let read = |name| site.store.read(&layout::manifest(name)).unwrap();
        let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
        lists.map(|name| manifest::decode_list(&read(name)).unwrap()).concat()
    }

    fn live(site: &Site, id: u64) -> Vec<ManifestEntry> {
        let mut live: Vec<ManifestEntry> = Vec::new();
        for meta in Self::manifests(site, id) {
            let bytes = site.store.read(&layout::manifest(&meta.name)).unwrap();
            for entry in manifest::decode_manifest(&bytes).unwrap() {
                live.retain(|earlier| earlier.identity() != entry.identity());
                live.extend((entry.kind == EntryKind::Add).then_some(entry));
            }
        }
        live
    }
}

impl OtherTool for Paimon {
    fn log_kind(&self) -> LogKind {
        LogKind::Snapshots
    }

    fn has_primary_keys(&self) -> bool {
        true
    }

    fn append(&self, site: &Site, id: u64) {
        foreign::commit(site, id, true);
        let mut snapshot = site.snapshot(id);
        snapshot.commit_kind = CommitKind::Append;
        site.put_snapshot(&snapshot);
    }

    fn restore(&self, site: &Site, id: u64, target: u64) {
        let (now, then) = (Self::live(site, id - 1), Self::live(site, target));
        let identities = |live: &[ManifestEntry]| live.iter().map(|it| it.identity()).collect();
        let (has, wants): (BTreeSet<_>, BTreeSet<_>) = (identities(&now), identities(&then));
        let removed = now.iter().filter(|entry| !wants.contains(&entry.identity())).cloned();
        let removed = removed.map(|entry| ManifestEntry { kind: EntryKind::Delete, ..entry });
        let added = then.into_iter().filter(|entry| !has.contains(&entry.identity()));
        let entries = Vec::from_iter(removed.chain(added));

        foreign::commit(site, id, false);
        let (mut snapshot, target) = (site.snapshot(id), site.snapshot(target));
        let schema = SchemaFile::decode(&site.store.read("schema/schema-0").unwrap()).unwrap();
        // The base is written anew, so that no file is added twice.
        for (list, entries) in
            [(&snapshot.base_manifest_list, now), (&snapshot.delta_manifest_list, entries)]
        {
            let (bytes, meta) =
                manifest::encode_manifest(&format!("m-{list}"), &entries, &schema).unwrap();
            site.store.write(&layout::manifest(&meta.name), bytes);
            site.store.write(&layout::manifest(list), manifest::encode_list(&[meta]).unwrap());
        }
        snapshot.commit_kind = CommitKind::Overwrite;
        snapshot.commit_user = "rollback-to-as-latest-1".into();
        snapshot.total_record_count = target.total_record_count;
        snapshot.properties = target.properties;
        site.put_snapshot(&snapshot);
    }

    fn expire(&self, site: &Site, floor: u64) {
        for id in 1..floor {
            site.store.remove(&snapshot_path(id));
        }
    }

    fn tag(&self, site: &Site, id: u64) -> bool {
        site.store.write(&format!("tag/tag-{id}"), site.store.read(&snapshot_path(id)).unwrap());
        true
    }

    fn branch(&self, site: &Site, id: u64) -> bool {
        for path in ["schema/schema-0", &snapshot_path(id)] {
            site.store
                .write(&format!("branch/branch-audit/{path}"), site.store.read(path).unwrap());
        }
        true
    }

    fn consume(&self, site: &Site, id: u64) -> bool {
        site.store.write("consumer/consumer-a", json!({"nextSnapshot": id}).to_string());
        true
    }
}

struct Delta;

impl Delta {
    fn state(site: &Site, version: u64) -> State {
        let mut state = State::new(delta::actions(site, 0), true).unwrap();
        (1..=version).for_each(|version| state.apply(delta::actions(site, version)));
        state
    }
}

impl OtherTool for Delta {
    fn log_kind(&self) -> LogKind {
        LogKind::Changes
    }

    fn has_primary_keys(&self) -> bool {
        false
    }

    fn append(&self, site: &Site, id: u64) {
        let first = &delta::actions(site, 1).adds[0];
        let mut add = json!(first);
        add["path"] = json!(format!("foreign-{id}.parquet"));
        site.store.write(add["path"].as_str().unwrap(), site.store.read(&first.path).unwrap());
        delta::commit(site, id, "WRITE", [json!({"add": add})]);
    }

    fn restore(&self, site: &Site, id: u64, target: u64) {
        let [now, then] = [id - 1, target].map(|version| Self::state(site, version).files.unwrap());
        let removed = now.without(&then).into_iter();
        let removed = removed.map(|add| json!({"remove": add.removal(id as i64, true)}));
        let added = then.without(&now).into_iter().map(|add| json!({"add": add}));
        delta::commit(site, id, "RESTORE", removed.chain(added));
    }

    fn expire(&self, site: &Site, floor: u64) {
        delta::clean_up(site, floor);
    }

    fn tag(&self, _: &Site, _: u64) -> bool {
        false
    }

    fn branch(&self, _: &Site, _: u64) -> bool {
        false
    }

    fn consume(&self, _: &Site, _: u64) -> bool {
        false
    }
}
