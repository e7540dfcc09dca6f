//! Manifests and manifest lists, checked against an independent Avro library too.

use apache_avro::types::Value as Avro;
use lakelatch_core::CodecError::Invalid;
use lakelatch_core::v1::{Stats, row};
use lakelatch_core::{Datum, FileSource};
use lakelatch_paimon::codec::manifest::*;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const CODECS: [&str; 4] = ["none", "deflate", "snappy", "zstd"];

fn any_stats() -> impl Strategy<Value = Stats> {
    let counts = prop::option::of(vec(any::<Option<i64>>(), 0..4));
    (vec(any::<u8>(), 0..9), vec(any::<u8>(), 0..9), counts).prop_map(
        |(min_values, max_values, null_counts)| Stats { min_values, max_values, null_counts },
    )
}

prop_compose! {
    fn any_entry()(
        mut entry in (".{0,9}", any::<bool>())
            .prop_map(|(name, adds)| if adds { add(&name) } else { delete(&name) }),
        small: (i32, i32, i32),
        counts in [0..=i64::MAX as u64, 0..=99, 0..=99],
        numbers: (i64, i64, Option<i64>, Option<i64>, Option<i64>),
        bytes in (vec(any::<u8>(), 0..9), vec(any::<u8>(), 0..9), prop::option::of(vec(any::<u8>(), 0..9))),
        stats in (any_stats(), any_stats()),
        names in prop::array::uniform2(prop::option::of(vec(".{0,4}", 0..3))),
        rest in (vec(".{0,4}", 0..3), prop::option::of(".{0,4}"), prop::option::weighted(0.1, vec(any::<i64>(), 0..3))),
        source in prop::sample::select(&[None, Some(FileSource::Append), Some(FileSource::Compact)][..]),
    ) -> ManifestEntry {
        let file = &mut entry.file;
        (entry.bucket, entry.total_buckets, file.level) = small;
        [file.size, file.rows, file.schema_id] = counts;
        (file.min_sequence_number, file.max_sequence_number, file.created_ms, file.delete_row_count, file.first_row_id) = numbers;
        (file.min_key, file.max_key, file.embedded_index) = bytes;
        (file.key_stats, file.value_stats) = stats;
        [file.value_stats_columns, file.write_columns] = names;
        (file.extra_files, file.external_path, file.write_column_sequences) = rest;
        file.source = source;
        entry
    }
}

/// Passes a file through the other library, changing its schema and records on the way.
fn rewrite(bytes: &[u8], schema: impl Fn(&mut Value), record: impl Fn(Avro) -> Avro) -> Vec<u8> {
    let reader = apache_avro::Reader::new(bytes).unwrap();
    let mut json = serde_json::to_value(reader.writer_schema()).unwrap();
    schema(&mut json);
    let schema = apache_avro::Schema::parse(json).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    for value in reader {
        writer.append_value(record(value.unwrap())).unwrap();
    }
    writer.into_inner().unwrap()
}

fn fields(record: &mut Avro) -> &mut Vec<(String, Avro)> {
    let Avro::Record(fields) = record else { panic!("{record:?} is not a record") };
    fields
}

proptest! {
#![proptest_config(seeded())]

#[test]
fn manifests_and_lists_round_trip(
    entries in vec(any_entry(), 0..5),
    codec in prop::sample::select(&CODECS[..]),
    newer in (any::<Option<i32>>(), prop::option::of(vec(".{0,4}", 0..3))),
) {
    let schema = plain_schema(&[("manifest.compression", codec)]);
    let (bytes, mut meta) = encode_manifest("m", &entries, &schema).unwrap();
    prop_assert_eq!(meta.size, bytes.len() as u64);
    prop_assert_eq!(&decode_manifest(&bytes).unwrap(), &entries);
    prop_assert_eq!(&decode_manifest(&rewrite(&bytes, |_| (), |same| same)).unwrap(), &entries);

    (meta.total_buckets, meta.extra_files) = newer;
    let list = vec![meta; entries.len()];
    let bytes = encode_list(&list).unwrap();
    prop_assert_eq!(&decode_list(&bytes).unwrap(), &list);
    prop_assert_eq!(&decode_list(&rewrite(&bytes, |_| (), |same| same)).unwrap(), &list);
}

}

#[test]
fn encodings_are_pinned() {
    let schema = plain_schema(&[("manifest.compression", "none")]);
    let (bytes, _) = encode_manifest("m", &[add("f")], &schema).unwrap();
    let row = format!("18{}", "00".repeat(12));
    let stats = format!("{row}{row}0200");
    let record = format!(
        "0400{row}0001 0266 12 06 {row}{row}{stats}{stats} 0000000000 020a 0200 00 0200 00000000"
    );
    assert!(hex(&bytes[..bytes.len() - 16]).ends_with(&record.replace(' ', "")));
}

#[test]
fn an_old_wrapped_layout_with_unknown_fields_is_read() {
    let (bytes, _) = encode_manifest("m", &[add("f")], &plain_schema(&[])).unwrap();
    let old = rewrite(
        &bytes,
        |schema| {
            schema["fields"][5]["type"]["fields"].as_array_mut().unwrap().truncate(12);
            let unknown = json!({"name": "_NEW", "type": {"type": "map", "values": "double"}});
            schema["fields"].as_array_mut().unwrap().insert(1, unknown);
            *schema = json!(["null", schema]);
        },
        |mut record| {
            fields(&mut fields(&mut record)[5].1).truncate(12);
            let unknown = Avro::Map([("k".to_owned(), Avro::Double(1.0))].into());
            fields(&mut record).insert(1, ("_NEW".to_owned(), unknown));
            Avro::Union(1, record.into())
        },
    );
    let mut expected = add("f");
    (expected.file.created_ms, expected.file.delete_row_count, expected.file.source) =
        (None, None, None);
    expected.file.unknown_field = Some("_NEW".into());
    assert_eq!(decode_manifest(&old).unwrap(), [expected]);
}

#[test]
fn the_list_record_is_true() {
    let schema = try_schema("n INT, s STRING, z INT", &["n", "s", "z"], &[]).unwrap();
    let partitioner = schema.partitioner().unwrap();
    let entries =
        [(add("a"), 3, text("b")), (delete("b"), -1, None), (add("c"), 2, text("longer than 7"))];
    let mut entries = entries.map(|(entry, number, string)| ManifestEntry {
        partition: encode(&partitioner, &[Some(Datum::Int(number)), string, None]).unwrap(),
        bucket: number + 1,
        ..entry
    });
    let (_, meta) = encode_manifest("m", &entries, &schema).unwrap();
    let bounds = |bytes| row::decode(bytes, partitioner.types()).unwrap();
    let stats = &meta.partition_stats;
    assert_eq!(bounds(&stats.min_values), [Some(Datum::Int(-1)), text("b"), None]);
    assert_eq!(bounds(&stats.max_values), [Some(Datum::Int(3)), text("longer than 7"), None]);
    assert_eq!(stats.null_counts, Some(vec![Some(0), Some(1), Some(3)]));
    assert_eq!((meta.added_files, meta.deleted_files), (2, 1));
    assert_eq!((meta.min_bucket, meta.max_bucket, meta.min_row_id), (Some(0), Some(4), None));

    entries[0].file.size = u64::MAX;
    refused(encode_manifest("m", &entries, &schema), Invalid, "limit");
}

#[test]
fn many_entries_split_at_the_target() {
    let options = [("manifest.target-file-size", "200 kb"), ("manifest.compression", "none")];
    let schema = plain_schema(&options);
    let entries: Vec<_> = (0..7000).map(|number| add(&number.to_string())).collect();
    let parts = split(&entries, &schema).unwrap();
    assert_eq!(parts.concat(), entries);
    assert_eq!(parts.len(), 4);
    for part in &parts[..3] {
        let (bytes, _) = encode_manifest("m", part, &schema).unwrap();
        assert!((200 << 10..270 << 10).contains(&bytes.len()), "{}", bytes.len());
        assert_eq!(&decode_manifest(&bytes).unwrap(), part);
    }
    assert!(split(&[], &schema).unwrap().is_empty());
}

#[test]
fn a_manifest_that_cannot_grow_does_not_look_small() {
    let schema = plain_schema(&[]);
    let mut wide = add("f");
    wide.file.embedded_index = Some(vec![0; 1 << 20]);
    let entries = vec![wide; 65];
    let parts = split(&entries, &schema).unwrap();
    assert_eq!(parts.iter().map(|part| part.len()).collect::<Vec<_>>(), [64, 1]);
    let (_, meta) = encode_manifest("m", parts[0], &schema).unwrap();
    assert!(lakelatch_paimon::codec::merge::plan(&vec![meta; 8], 8 << 20).is_empty());
}
