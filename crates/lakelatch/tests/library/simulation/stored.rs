//! A copy of the store, read with the codecs alone: what a snapshot holds and references.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::Bytes;
use lakelatch_core::Partitioner;
use lakelatch_delta::codec::stamp::Pointer;
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::snapshot::SnapshotFile;
use lakelatch_paimon::codec::{layout, live_files, manifest};
use lakelatch_protocol::Stamp;
use lakelatch_protocol::ledger::Node;
use lakelatch_protocol::stored::{LEDGER_FOLDER, STAMP_PROPERTY, node_name};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::delta::{self, DeltaLog};
use super::iceberg;
use super::weather::RATIFIED;
use crate::support::ids_of;

#[derive(Default)]
pub(super) struct Mirror {
    pub(super) files: BTreeMap<String, Bytes>,
    /// Decoded once, by path.
    manifests: BTreeMap<String, Vec<manifest::ManifestEntry>>,
    ids: BTreeMap<String, Vec<i64>>,
    partitioner: Option<Partitioner>,
    delta: DeltaLog,
}

pub(super) struct Content {
    pub(super) stamp: Stamp,
    /// Every file that it references, and its own.
    pub(super) paths: BTreeSet<String>,
    /// The ids in each data file, by the file's bare name.
    pub(super) data: BTreeMap<String, Vec<i64>>,
}

impl Mirror {
    pub(super) fn set(&mut self, path: &str, bytes: Option<Bytes>) {
        match bytes {
            Some(bytes) => self.files.insert(path.into(), bytes),
            None => self.files.remove(path),
        };
    }

    /// After a change to `path`, the `retained` versions of a Delta table can still be replayed.
    pub(super) fn check_log(&self, path: &str, retained: RangeInclusive<u64>) {
        self.delta.check(&self.files, path, retained);
    }

    pub(super) fn read(&mut self, path: &str) -> Content {
        let Self { files, manifests, ids, partitioner, delta } = self;
        let mut paths = BTreeSet::new();
        let mut read = |path: &str| {
            paths.insert(path.to_owned());
            files.get(path).unwrap_or_else(|| panic!("{path} is referenced and absent")).clone()
        };
        let (stamp, live, total) = match delta::version_of(path.trim_start_matches(RATIFIED)) {
            Some(version) => delta.follow(version, &read(path)),
            None if iceberg::id_of(path).is_some() => iceberg::files(path, &mut read),
            None => paimon_files(path, &mut read, manifests, partitioner),
        };
        let mut data = BTreeMap::new();
        for path in live {
            let (bytes, name) = (read(&path), path.rsplit('/').next().unwrap().to_owned());
            let ids = ids.entry(path).or_insert_with(|| decode_ids(bytes));
            assert!(data.insert(name, ids.clone()).is_none());
        }
        assert_eq!(total, Some(data.values().map(Vec::len).sum::<usize>() as i64));
        let stamp = Stamp::decode(&stamp).unwrap();
        if let Some(version) = delta::version_of(path.trim_start_matches(RATIFIED)) {
            assert_eq!(read(&Pointer::new(version, stamp.uuid).path()), stamp.encode());
        }
        let mut nodes: Vec<_> = [&stamp.state.ledger, &stamp.state.register]
            .iter()
            .flat_map(|it| it.root().children())
            .collect();
        while let Some((name, _)) = nodes.pop() {
            let bytes = read(&format!("{LEDGER_FOLDER}/{}", node_name(name)));
            nodes.extend(Node::decode(&bytes).unwrap().children());
        }
        Content { stamp, paths, data }
    }
}

/// A snapshot's stamp, the paths of its live files, and the number of rows that it records.
pub(super) type Listed = (String, Vec<String>, Option<i64>);

fn paimon_files(
    path: &str,
    mut read: impl FnMut(&str) -> Bytes,
    manifests: &mut BTreeMap<String, Vec<manifest::ManifestEntry>>,
    partitioner: &mut Option<Partitioner>,
) -> Listed {
    let (snapshot, schema) = (SnapshotFile::decode(&read(path)).unwrap(), read("schema/schema-0"));
    let partitioner = partitioner
        .get_or_insert_with(|| SchemaFile::decode(&schema).unwrap().partitioner().unwrap());
    let mut entries = Vec::new();
    for list in [&snapshot.base_manifest_list, &snapshot.delta_manifest_list] {
        for meta in manifest::decode_list(&read(&layout::manifest(list))).unwrap() {
            let bytes = read(&layout::manifest(&meta.name));
            let decode = || manifest::decode_manifest(&bytes).unwrap();
            entries.extend_from_slice(manifests.entry(meta.name).or_insert_with(decode));
        }
    }
    let live = live_files(entries)
        .unwrap()
        .into_iter()
        .map(|it| it.path(partitioner).unwrap().to_string());
    (snapshot.properties[STAMP_PROPERTY].clone(), live.collect(), snapshot.total_record_count)
}

fn decode_ids(bytes: Bytes) -> Vec<i64> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap();
    ids_of(&reader.collect::<Result<Vec<_>, _>>().unwrap())
}
