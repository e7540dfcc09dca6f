//! Damaged and hostile bytes give an error, never a panic or an unbounded allocation.

use lakelatch_core::CodecError::{Corrupt, Unsupported};
use lakelatch_core::v1::{self, row};
use lakelatch_core::{CodecResult, Datum};
use lakelatch_paimon::codec::manifest::*;
use lakelatch_paimon::codec::merge;
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::snapshot::SnapshotFile;

use crate::manifests::CODECS;
use crate::snapshots::snapshot;
use crate::support::*;

/// Cuts and changes `bytes` at each position from `start` on. Some changes leave a valid file,
/// but every refusal must be fit for a terminal and blame the file, not the caller.
fn mutate<T>(bytes: &[u8], start: usize, decode: impl Fn(&[u8]) -> CodecResult<T>) {
    assert!(decode(bytes).is_ok());
    let mut refusals = 0;
    for index in start..bytes.len() {
        let changed = [bytes[index] ^ 1, 0x1b, 0x7f, 0xff]
            .map(|byte| [&bytes[..index], &[byte], &bytes[index + 1..]].concat());
        for damaged in changed.iter().map(Vec::as_slice).chain([&bytes[..index]]) {
            if let Err(error) = decode(damaged) {
                assert!(matches!(error, Corrupt(_) | Unsupported(_)), "{error:?}");
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                refusals += 1;
            }
        }
    }
    assert!(refusals >= (bytes.len() - start) / 2);
}

fn long(number: i64) -> Vec<u8> {
    let zigzag = (number << 1 ^ number >> 63).cast_unsigned();
    let length = (64 - zigzag.leading_zeros()).div_ceil(7).max(1);
    let group = |index| (zigzag >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < length) << 7;
    (0..length).map(group).collect()
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// A container file of one block.
fn container(schema: &str, codec: &str, records: i64, block: &[u8]) -> Vec<u8> {
    let header = ["avro.schema", schema, "avro.codec", codec].map(sized).concat();
    [b"Obj\x01\x04", &header[..], &[0; 17], &long(records), &sized(block), &[0; 16]].concat()
}

#[test]
fn damaged_json() {
    let schema = try_schema("a DECIMAL(9, 2), r MAP<INT, ROW<b TIME(3)>>", &["a"], &[]).unwrap();
    mutate(&schema.encode(), 0, SchemaFile::decode);
    mutate(&snapshot().encode(), 0, SnapshotFile::decode);
}

#[test]
fn damaged_rows() {
    let columns = "a STRING, b STRING, c DECIMAL(38, 2), d TIMESTAMP(6), e DATE, f TIME(3)";
    let schema = try_schema(columns, &["a", "b", "c", "d", "e", "f"], &[]).unwrap();
    let partitioner = schema.partitioner().unwrap();
    let rest = [
        Datum::Decimal(-300),
        Datum::Timestamp { millis: 1, nanos: 0 },
        Datum::Date(1),
        Datum::Time(1),
    ];
    let values = [&[text("short"), text("longer than seven")], &rest.map(Some)[..]].concat();
    mutate(&row::encode(&values, partitioner.types()), 0, |bytes| {
        let values = v1::decode_partition(&partitioner, bytes)?;
        partitioner.folder(&values).map(|_| partitioner.display(&values))
    });
}

#[test]
fn damaged_manifests_and_lists() {
    for codec in CODECS {
        let schema = plain_schema(&[("manifest.compression", codec)]);
        let header = encode_manifest("m", &[], &schema).unwrap().0.len();
        let (bytes, meta) = encode_manifest("m", &[add("a"), delete("b")], &schema).unwrap();
        mutate(&bytes, header - 50, decode_manifest);
        if codec == "none" {
            mutate(&encode_list(&vec![meta; 9]).unwrap(), 0, |bytes| {
                decode_list(bytes).map(|list| merge::plan(&list, 1 << 20))
            });
        }
    }
}

#[test]
fn a_changed_byte_in_a_compressed_block_never_changes_an_entry() {
    let entries = [add("a"), add("b")];
    let header = encode_manifest("m", &[], &plain_schema(&[])).unwrap().0.len();
    let (bytes, _) = encode_manifest("m", &entries, &plain_schema(&[])).unwrap();
    mutate(&bytes, header, |damaged| {
        let decoded = decode_manifest(damaged)?;
        assert!(decoded == entries || damaged.len() == header);
        Ok(())
    });
}

#[test]
fn huge_counts_and_lengths() {
    for records in [i64::MAX, -1] {
        refused(decode_list(&container("\"null\"", "null", records, b"")), Corrupt, "cut short");
    }
    let huge_key = [b"Obj\x01\x02", &long(i64::MAX)[..]].concat();
    refused(decode_list(&huge_key), Corrupt, "cut short");
    refused(decode_list(&[b"Obj\x01", &[0xff; 11][..]].concat()), Corrupt, "64 bits");
    refused(decode_list(&container("\"null\"", "xz", 0, b"")), Unsupported, "\"xz\"");
    refused(decode_manifest(&encode_list(&[]).unwrap()[..9]), Corrupt, "cut short");
}

#[test]
fn a_list_is_not_taken_for_a_manifest() {
    let (_, meta) = encode_manifest("m", &[], &plain_schema(&[])).unwrap();
    refused(decode_manifest(&encode_list(&[meta]).unwrap()), Corrupt, "_KIND is missing");
}

#[test]
fn decompression_bombs() {
    let frame = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let bomb = container("\"null\"", "zstandard", 1, &frame.repeat(100_000));
    refused(decode_manifest(&bomb), Unsupported, "256 MiB");
    let claim = container("\"null\"", "snappy", 1, b"\xff\xff\xff\xff\x07\0\0\0\0");
    refused(decode_manifest(&claim), Unsupported, "256 MiB");
}

#[test]
fn recursive_and_exploding_schemas() {
    let record = |name: usize, first: &str, second: &str| {
        format!(
            r#"{{"type":"record","name":"r{name}","fields":[{{"name":"a","type":{first}}},{{"name":"b","type":{second}}}]}}"#
        )
    };
    let recursive = record(0, "\"r0\"", "\"null\"");
    let exploding = (1..25).fold(record(0, "\"null\"", "\"null\""), |inner, level| {
        record(level, &inner, &format!("\"r{}\"", level - 1))
    });
    for schema in [recursive, exploding] {
        refused(decode_list(&container(&schema, "null", 1, b"\0")), Corrupt, "2048 types");
    }
}
