//! A copy of the store, read with the codecs alone: what a snapshot holds and references.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::snapshot::Snapshot;
use lakelatch_paimon::{layout, live_files, manifest};
use lakelatch_protocol::Stamp;
use lakelatch_protocol::ledger::Node;
use lakelatch_protocol::stored::{LEDGER_FOLDER, STAMP_PROPERTY, node_name};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::support::ids_of;

#[derive(Default)]
pub(super) struct Mirror {
    pub(super) files: BTreeMap<String, Bytes>,
    /// Decoded once, by path.
    manifests: BTreeMap<String, Vec<manifest::Entry>>,
    ids: BTreeMap<String, Vec<i64>>,
    partitioner: Option<Partitioner>,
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

    pub(super) fn read(&mut self, path: &str) -> Content {
        let mut paths = BTreeSet::new();
        let mut read = |path: &str| {
            paths.insert(path.to_owned());
            self.files
                .get(path)
                .unwrap_or_else(|| panic!("{path} is referenced and absent"))
                .clone()
        };
        let (snapshot, schema) = (Snapshot::decode(&read(path)).unwrap(), read("schema/schema-0"));
        let partitioner = self
            .partitioner
            .get_or_insert_with(|| Partitioner::new(&Schema::decode(&schema).unwrap()).unwrap());
        let mut entries = Vec::new();
        for list in [&snapshot.base_manifest_list, &snapshot.delta_manifest_list] {
            for meta in manifest::decode_list(&read(&layout::manifest(list))).unwrap() {
                let bytes = read(&layout::manifest(&meta.name));
                let decode = || manifest::decode_manifest(&bytes).unwrap();
                entries.extend_from_slice(self.manifests.entry(meta.name).or_insert_with(decode));
            }
        }
        let mut data = BTreeMap::new();
        for entry in live_files(entries).unwrap() {
            let path = entry.path(partitioner).unwrap();
            let bytes = read(&path);
            let ids = self.ids.entry(path).or_insert_with(|| decode_ids(bytes));
            assert!(data.insert(entry.file.name, ids.clone()).is_none());
        }
        let count = data.values().map(Vec::len).sum::<usize>();
        assert_eq!(snapshot.total_record_count, Some(count as i64));
        let stamp = Stamp::decode(&snapshot.properties[STAMP_PROPERTY]).unwrap();
        let mut nodes: Vec<_> = stamp.state.ledger.root().children().collect();
        while let Some((name, _)) = nodes.pop() {
            let bytes = read(&format!("{LEDGER_FOLDER}/{}", node_name(name)));
            nodes.extend(Node::decode(&bytes).unwrap().children());
        }
        Content { stamp, paths, data }
    }
}

fn decode_ids(bytes: Bytes) -> Vec<i64> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap();
    ids_of(&reader.collect::<Result<Vec<_>, _>>().unwrap())
}
