//! Paimon's metadata: binary rows, partitions, types, schemas, snapshots and manifests.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use lakelatch_core::types::{DataType, Field, display_fields, fields_from_arrow, parse_fields};
use lakelatch_core::v1::{self, row};
use lakelatch_core::{Datum, Options, Partitioner, row_ids};
use lakelatch_delta::codec::{partition, schema as delta_schema};
use lakelatch_paimon::codec::manifest::{self, EntryKind, ManifestEntry};
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::snapshot::{CommitKind, Consumer, SnapshotFile};
use lakelatch_paimon::codec::{layout, merge};
use lakelatch_protocol::storage::Path;

use crate::samples::{self, NESTED, SCALARS, SIZED, fields, names, options, schema, types_of};
use crate::{accepted, choose, chosen};

static COLUMNS: LazyLock<Vec<Field>> = LazyLock::new(|| fields(&format!("{SCALARS}, {SIZED}")));

/// For each column, the partitioners of Paimon and Delta, and Paimon's with its newer names. Each
/// says whether it is Delta's.
static PARTITIONERS: LazyLock<Vec<(Partitioner, bool)>> = LazyLock::new(|| {
    let schemas = COLUMNS.iter().flat_map(|field| {
        let (columns, key) = (vec![field.clone()], vec![field.name.clone()]);
        // Lakelatch would not create all of these tables, but it reads them.
        let plain = SchemaFile::new(columns.clone(), Vec::new(), BTreeMap::new(), 0).unwrap();
        let mut stored: serde_json::Value = serde_json::from_slice(&plain.encode()).unwrap();
        stored["partitionKeys"] = key.clone().into();
        let legacy = SchemaFile::decode(stored.to_string().as_bytes());
        stored["options"]["partition.legacy-name"] = "false".into();
        let newer = SchemaFile::decode(stored.to_string().as_bytes());
        let is_delta = fields(SCALARS).contains(field);
        let delta = is_delta
            .then(|| delta_schema::of_columns(columns, &key, Options::default(), Ok(())).unwrap());
        let paimon =
            [legacy, newer].into_iter().filter_map(|schema| schema.unwrap().partitioner().ok());
        paimon.map(|it| (it, false)).chain(delta.map(|it| (it.partitioner().clone(), true)))
    });
    schemas.collect()
});

pub(crate) fn row_seeds() -> Vec<Vec<u8>> {
    let values = samples::values().into_iter().chain(std::iter::repeat(None));
    let cells = Vec::from_iter(values.zip(types_of(&COLUMNS)).zip(0_u8..));
    let seed = |cells: &[((Option<Datum>, DataType), u8)]| {
        let ((values, types), choices): ((Vec<_>, Vec<_>), Vec<_>) = cells.iter().cloned().unzip();
        chosen(cells.len(), [choices, row::encode(&values, &types)].concat())
    };
    cells.chunks(2).chain([&cells[..]]).map(seed).collect()
}

/// The input is a count of columns, a byte to choose each one's type, and the row.
pub(crate) fn rows(bytes: &[u8]) -> bool {
    let (count, bytes) = choose(bytes, 256);
    let Some((choices, bytes)) = bytes.split_at_checked(count) else { return false };
    let type_of = |choice: &u8| COLUMNS[usize::from(*choice) % COLUMNS.len()].data_type.clone();
    let types = Vec::from_iter(choices.iter().map(type_of));
    let Some(values) = accepted(row::decode(bytes, &types)) else { return false };
    assert_eq!(row::decode(&row::encode(&values, &types), &types).as_ref(), Ok(&values));
    for (value, data_type) in values.iter().zip(&types) {
        if let Some(array) = accepted(Datum::to_array(value.as_ref(), data_type, 2)) {
            assert_eq!(Datum::from_array(&array, 1).as_ref(), Ok(value));
        }
    }
    true
}

pub(crate) fn partition_seeds() -> Vec<Vec<u8>> {
    let texts = ["true", "-12", "1.50", "é/%", "2024-03-01", "12:30:01.5", "2024-03-01 12:30:00Z"];
    let mut seeds = Vec::new();
    for (choice, (partitioner, _)) in PARTITIONERS.iter().enumerate() {
        let spellings = texts.iter().chain(&["2024-03-01T12:30"]);
        let (text, value) = spellings
            .filter_map(|text| Some((text, partitioner.parse_value(0, text).ok()?)))
            .next()
            .unwrap();
        seeds.push(chosen(choice, text));
        seeds.push(chosen(choice, row::encode(&[value], partitioner.types())));
    }
    seeds
}

/// The input chooses a partitioner, and is both a stored partition and a value as text.
pub(crate) fn partitions(bytes: &[u8]) -> bool {
    let (choice, bytes) = choose(bytes, PARTITIONERS.len());
    let ((partitioner, is_delta), text) = (&PARTITIONERS[choice], String::from_utf8_lossy(bytes));
    accepted(partition::parse_texts(partitioner.spec(), |_| Some(&text)));
    let is_stored = check_partition(partitioner, bytes);
    let Some(value) = accepted(partitioner.parse_value(0, &text)) else { return is_stored };
    let values = [value];
    if accepted(partitioner.check(&values)).is_some() {
        let partition = v1::encode_partition(partitioner, &values);
        assert_eq!(*v1::decode_partition(partitioner, &partition).unwrap(), values);
        assert!(check_partition(partitioner, &partition), "what can be written has no folder");
        if *is_delta {
            let texts = partition::texts(partitioner.spec(), &values).unwrap();
            let again =
                partition::parse_texts(partitioner.spec(), |_| texts[0].as_deref()).unwrap();
            assert_eq!(*again, values);
        }
    }
    true
}

/// Whether a partition has a folder, which must have one level for each column.
fn check_partition(partitioner: &Partitioner, partition: &[u8]) -> bool {
    let Some(values) = accepted(v1::decode_partition(partitioner, partition)) else { return false };
    let shown = partitioner.display(&values);
    assert!(!shown.contains(char::is_control), "{shown:?}");
    let Some(folder) = accepted(partitioner.folder(&values)) else { return false };
    assert_eq!(folder.split('/').count(), partitioner.names().len(), "{folder:?}");
    Path::parse(&folder).unwrap();
    true
}

pub(crate) fn type_seeds() -> Vec<Vec<u8>> {
    let columns = [SCALARS, NESTED, SIZED].map(fields);
    let types = columns.iter().flatten().map(|field| field.data_type.to_string());
    columns.iter().map(|fields| display_fields(fields)).chain(types).map(Into::into).collect()
}

pub(crate) fn types(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else { return false };
    let data_type = accepted(text.parse::<DataType>());
    let Some(columns) = accepted(parse_fields(text)) else { return data_type.is_some() };
    let shown = display_fields(&columns);
    assert!(!shown.contains(char::is_control), "{shown:?}");
    // Control codes in a name are shown escaped.
    if !text.contains(char::is_control) {
        assert_eq!(parse_fields(&shown).as_ref(), Ok(&columns));
    }
    if let Some(schema) = accepted(SchemaFile::new(columns.clone(), Vec::new(), BTreeMap::new(), 0))
    {
        check_schema(&schema);
    }
    let created = delta_schema::create("id".into(), &columns, vec![], options(&[]), 0);
    if let Some((protocol, metadata)) = accepted(created) {
        delta_schema::describe(&protocol, &metadata).unwrap();
    }
    true
}

pub(crate) fn schema_seeds() -> Vec<Vec<u8>> {
    let keyed = |pairs| {
        let columns = fields("k INT, p DATE, n DOUBLE, at BIGINT");
        SchemaFile::keyed(columns, names(&["p"]), names(&["k", "p"]), options(pairs), 1).unwrap()
    };
    let tracked = [("row-tracking.enabled", "true"), ("data-evolution.enabled", "true")];
    let sizes = [("target-file-size", "1 mb"), ("fields.id.stats-mode", "truncate(4)")];
    let schemas = [
        schema(SCALARS, &["d", "j"], &tracked),
        schema(NESTED, &[], &sizes),
        schema(SIZED, &["t"], &[("file.compression.zstd-level", "3")]),
        keyed(&[("merge-engine", "aggregation"), ("fields.n.aggregate-function", "sum")]),
        keyed(&[("sequence.field", "at"), ("bucket-key", "k"), ("num-levels", "3")]),
    ];
    let mut snapshot = SnapshotFile::new(2, 0, "base", "delta", "user", CommitKind::Append, 1);
    snapshot.properties.insert("a".into(), "b".into());
    (snapshot.next_row_id, snapshot.index_manifest) = (Some(7), Some("index".into()));
    schemas
        .iter()
        .map(SchemaFile::encode)
        .chain([snapshot.encode(), layout::encode_hint(7)])
        .collect()
}

/// The input is a schema, a snapshot, a consumer or a hint.
pub(crate) fn schemas(bytes: &[u8]) -> bool {
    let schema = accepted(SchemaFile::decode(bytes)).map(|schema| check_schema(&schema));
    let snapshot = accepted(SnapshotFile::decode(bytes))
        .map(|snapshot| assert_eq!(SnapshotFile::decode(&snapshot.encode()), Ok(snapshot)));
    let consumer = accepted(Consumer::decode(bytes)).map(drop);
    let hint = layout::decode_hint(bytes)
        .map(|id| assert_eq!(layout::decode_hint(&layout::encode_hint(id)), Some(id)));
    [schema, snapshot, consumer, hint].iter().any(Option::is_some)
}

fn check_schema(schema: &SchemaFile) {
    assert_eq!(SchemaFile::decode(&schema.encode()).as_ref(), Ok(schema));
    let schema = schema.to_schema().unwrap();
    let arrow = schema.to_arrow();
    let columns = fields_from_arrow(arrow.fields()).unwrap();
    assert!(columns.iter().map(Field::to_arrow).eq(schema.fields().iter().map(Field::to_arrow)));
    accepted(schema.check_writable());
    if let Some(Some(keys)) = accepted(schema.keys()) {
        schema.with_system_fields(&keys).to_arrow();
    }
}

/// The table that the manifests belong to.
static TABLE: LazyLock<SchemaFile> = LazyLock::new(|| table("none"));

fn table(compression: &str) -> SchemaFile {
    let tracking = [("row-tracking.enabled", "true"), ("data-evolution.enabled", "true")];
    schema(SCALARS, &["d", "j"], &[tracking[0], tracking[1], ("manifest.compression", compression)])
}

pub(crate) fn manifest_seeds() -> Vec<Vec<u8>> {
    let values = [Some(Datum::Int(7)), Some(Datum::String("x".into()))];
    let mut plain = samples::entry(v1::encode_partition(&TABLE.partitioner().unwrap(), &values));
    plain.file.first_row_id = Some(0);
    let mut rich = plain.clone();
    (rich.file.name, rich.file.extra_files) = ("data-2.parquet".into(), names(&["index"]));
    (rich.file.write_columns, rich.file.write_column_sequences) =
        (Some(names(&["a"])), Some(vec![2]));
    let deleted = ManifestEntry { kind: EntryKind::Delete, ..plain.clone() };
    let encode = |entries: &[ManifestEntry], compression| {
        manifest::encode_manifest("manifest-1", entries, &table(compression)).unwrap()
    };
    let entries = [plain, rich, deleted];
    let (bytes, meta) = encode(&entries[..1], "none");
    let list = manifest::encode_list(&vec![meta; 9]).unwrap();
    let manifests = ["none", "deflate", "snappy", "zstd"].map(|codec| encode(&entries, codec).0);
    manifests.into_iter().chain([bytes, uncompressed(&list), list]).collect()
}

/// A list of one block without the compression, whose checksum would stop every change to it.
pub(crate) fn uncompressed(list: &[u8]) -> Vec<u8> {
    const CODEC: &[u8] = b"\x12zstandard\0";
    const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
    let find = |part: &[u8]| list.windows(part.len()).position(|window| window == part).unwrap();
    let (header, rest) = list.split_at(find(CODEC));
    let (marker, count) = (&rest[CODEC.len()..][..16], rest[CODEC.len() + 16]);
    let block = zstd::decode_all(&list[find(ZSTD_MAGIC)..list.len() - 16]).unwrap();
    // Its length takes two bytes.
    let length = [(block.len() << 1) as u8 | 0x80, (block.len() >> 6) as u8];
    [header, b"\x08null\0", marker, &[count], &length, &block, marker].concat()
}

/// The input is a manifest or a manifest list.
pub(crate) fn manifests(bytes: &[u8]) -> bool {
    if let Some(list) = accepted(manifest::decode_list(bytes)) {
        let runs = merge::plan(&list, 1 << 20);
        assert!(runs.is_sorted_by(|one, next| one.end <= next.start));
        assert!(runs.iter().all(|run| run.len() > 1 && run.end <= list.len()));
        assert_eq!(manifest::decode_list(&manifest::encode_list(&list).unwrap()), Ok(list));
        return true;
    }
    let Some(mut entries) = accepted(manifest::decode_manifest(bytes)) else { return false };
    let partitioner = TABLE.partitioner().unwrap();
    for entry in &mut entries {
        if let Some(path) = accepted(entry.path(&partitioner)) {
            assert_eq!(path.as_str().split('/').count(), 4, "{path:?}");
        }
        entry.file.unknown_field = None;
    }
    if let Some((bytes, _)) = accepted(manifest::encode_manifest("m", &entries, &TABLE)) {
        assert_eq!(manifest::decode_manifest(&bytes).as_ref(), Ok(&entries));
    }
    if let Some(files) = accepted(merge::entries(entries)) {
        let files = files.into_iter().filter_map(|entry| accepted(entry.into_file(&partitioner)));
        accepted(row_ids::row_count(files.collect(), &TABLE.to_schema().unwrap()));
    }
    true
}
