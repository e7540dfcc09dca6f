//! Iceberg's table metadata, manifest lists and manifests.

use std::sync::LazyLock;

use lakelatch_core::{FileDetails, Options, Schema, TableSpec};
use lakelatch_iceberg::codec::deletes::{self, DeleteIndex};
use lakelatch_iceberg::codec::file::{self, FileDecoder};
use lakelatch_iceberg::codec::manifest::{self, Content, ContentFile, Entry, Manifest};
use lakelatch_iceberg::codec::metadata::{Metadata, Snapshot, SnapshotRef};
use lakelatch_iceberg::codec::partitioning::Partitioning;
use lakelatch_iceberg::codec::{create, puffin, schema, summary};

use crate::accepted;
use crate::samples::{NESTED, SCALARS, fields, names, options};

const LOCATION: &str = "/lake/t";

static TABLE: LazyLock<(Metadata, Schema, Partitioning)> = LazyLock::new(|| {
    let metadata = table(SCALARS, &["j", "day(n)"], "3");
    let schema = schema::describe(&metadata, 0, &Options::default()).unwrap();
    let partitioning = Partitioning::of(&metadata, 0).unwrap();
    (metadata, schema, partitioning)
});

fn snapshot() -> Snapshot {
    Snapshot {
        snapshot_id: 7,
        sequence_number: 1,
        manifest_list: format!("{LOCATION}/metadata/list.avro"),
        summary: options(&[("operation", "append"), ("total-equality-deletes", "0")]),
        schema_id: Some(0),
        first_row_id: Some(0),
        added_rows: Some(0),
        ..Snapshot::default()
    }
}

fn table(columns: &str, partition_keys: &[&str], version: &str) -> Metadata {
    let spec = TableSpec {
        fields: fields(columns),
        partition_keys: names(partition_keys),
        primary_key: Vec::new(),
        options: Options(options(&[("format-version", version)])),
    };
    let mut metadata = create::first(&spec, "id".into(), LOCATION.into(), 1).unwrap();
    metadata.snapshots.push(snapshot().into());
    metadata.refs.insert("main".into(), SnapshotRef::branch(7));
    (metadata.current_snapshot_id, metadata.last_sequence_number) = (Some(7), 1);
    metadata
}

pub(crate) fn metadata_seeds() -> Vec<Vec<u8>> {
    let tables = [table(NESTED, &["bucket(4, id)"], "2"), table(SCALARS, &["truncate(2, h)"], "3")];
    tables.iter().map(|metadata| metadata.encode().unwrap()).collect()
}

/// The input is a table's metadata file.
pub(crate) fn metadata(bytes: &[u8]) -> bool {
    let Some(metadata) = accepted(Metadata::decode(bytes)) else { return false };
    if let Some(bytes) = accepted(metadata.encode()) {
        assert_eq!(Metadata::decode(&bytes).unwrap().main(), metadata.main());
    }
    metadata.main().map(summary::has_equality_deletes);
    schema::older_columns(&metadata);
    for spec in &metadata.partition_specs {
        accepted(Partitioning::of(&metadata, spec.spec_id).and_then(|it| it.check_readable()));
    }
    let described = metadata.schemas.iter().map(|stored| {
        accepted(schema::name_mapping(&metadata.properties, stored));
        accepted(schema::describe(&metadata, stored.schema_id, &Options::default()))
    });
    described.flatten().count() > 0
}

pub(crate) fn manifest_seeds() -> Vec<Vec<u8>> {
    let (_, schema, partitioning) = &*TABLE;
    let file = crate::samples::data_file(schema, [crate::samples::values()[9].clone(), None]);
    let data = file::encode(LOCATION, partitioning, &file, schema).unwrap();
    let path = format!("{LOCATION}/data/vectors.puffin");
    let (mut vectors, _) = puffin::encode(&path, &[(&data, &[1].into())]).unwrap();
    let encode = |content, file: ContentFile| {
        let (path, entries) = (format!("{LOCATION}/metadata/m.avro"), [Entry::added(7, file)]);
        manifest::encode(3, &snapshot(), path, (partitioning, content), &entries).unwrap()
    };
    let (described, deletes) = encode(Content::Deletes, vectors.remove(0));
    let list = manifest::encode_list(3, &snapshot(), &[described]).unwrap();
    vec![encode(Content::Data, data).1, deletes, list]
}

/// The input is a manifest or a manifest list.
pub(crate) fn manifests(bytes: &[u8]) -> bool {
    let (metadata, schema, partitioning) = &*TABLE;
    if let Some(list) = accepted(manifest::decode_list(bytes)) {
        manifest::tiers::merges(&list, |_| true);
        if let Some(bytes) = accepted(manifest::encode_list(3, &snapshot(), &list)) {
            assert_eq!(manifest::decode_list(&bytes).unwrap().len(), list.len());
        }
        return true;
    }
    let Some(entries) = accepted(manifest::decode(bytes)) else { return false };
    let decoder = FileDecoder::new(metadata, partitioning, partitioning);
    for content in [Content::Data, Content::Deletes] {
        let listed = Manifest { content, first_row_id: Some(1), ..Manifest::default() };
        let live = accepted(manifest::live_entries(&listed, &entries)).unwrap_or_default();
        let index = accepted(DeleteIndex::new(live.iter().map(|entry| (partitioning, entry))));
        for entry in &live {
            if let Some(file) = accepted(decoder.decode(entry)) {
                // A disk takes several slashes for one.
                let stored = Vec::from_iter(entry.file.path.split('/').filter(|it| !it.is_empty()));
                assert!(stored.join("/").ends_with(&format!("lake/t/{}", file.path.as_str())));
            }
            accepted(entry.file.column_stats(schema));
            accepted(deletes::describe(LOCATION, &entry.file));
            index.as_ref().and_then(|index| accepted(index.applying(partitioning, entry)));
        }
        accepted(manifest::encode(3, &snapshot(), "m".into(), (partitioning, content), &live));
    }
    true
}
