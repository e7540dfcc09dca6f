//! Damaged bytes give errors, and never a panic.

use super::assert_refused;
use super::manifests::every_type;
use super::table::{current, first, spec};
use crate::codec::manifest;
use crate::codec::metadata::Metadata;

/// Calls `read` with each byte from `start` on changed in turn, and returns how often it refused.
fn refusals(bytes: &[u8], start: usize, read: impl Fn(&[u8]) -> bool) -> usize {
    let changed = (start..bytes.len()).map(|at| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    changed.filter(|bytes| !read(bytes)).count()
}

#[tokio::test]
async fn a_manifest_that_is_changed_or_cut_short_does_no_harm() {
    let (table, _) = every_type().await;
    let listed = table.manifests().await.remove(0);
    let bytes = table.read(&listed.path).await;
    let read =
        |bytes: &[u8]| manifest::decode(bytes).and_then(|it| manifest::live_entries(&listed, &it));
    let sync = &bytes[bytes.len() - 16..];
    let records = bytes.windows(16).position(|window| window == sync).unwrap() + 16;
    assert!(refusals(&bytes, records, |bytes| read(bytes).is_ok()) > 50);
    assert!((0..bytes.len()).step_by(61).all(|end| read(&bytes[..end]).is_err()));
    // Avro itself takes a file that ends after its header.
    assert_refused(read(&bytes[..records]), "fewer files than its manifest list records");
    let list = table.read(&table.metadata.main().unwrap().manifest_list).await;
    assert!(refusals(&list, list.len() - 200, |bytes| manifest::decode_list(bytes).is_ok()) > 20);
}

#[test]
fn metadata_that_is_changed_does_no_harm() {
    let table = spec("a DECIMAL(9, 2), b MAP<INT, ARRAY<ROW<c DATE>>>", &["bucket(4, a)"], &[]);
    let bytes = first(&table).unwrap().encode().unwrap();
    let read = |bytes: &[u8]| Metadata::decode(bytes).and_then(|it| current(&it)).is_ok();
    assert!(refusals(&bytes, 0, read) > bytes.len() / 2);
    assert_refused(Metadata::decode(&[0x1f, 0x8b, 0]), "does not decompress");
    assert_refused(Metadata::decode(&b"[".repeat(100_000)), "not a valid");
}
