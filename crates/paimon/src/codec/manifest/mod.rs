//! Manifests, which add and delete data files, and the lists that name manifests.
//!
//! Decoding follows each file's own Avro schema, and refuses a file that holds more than
//! 256 MiB, or whose records would take over 1 GiB of memory. Avro cannot tell a file
//! that was cut between two blocks from a whole one, so compare its length with the recorded size.

mod bounds;
mod entry;
mod formats;
mod index;
mod meta;
mod model;
mod records;

pub use self::entry::{DataFileMeta, EntryKind, Identity, ManifestEntry};
pub use self::index::{
    DELETION_VECTORS, GlobalIndex, HASH, IndexEntry, VectorRange, decode_index, encode_index,
};
pub use self::meta::ManifestMeta;
use lakelatch_avro::{Codec, ContainerWriter, read_file};
use lakelatch_core::{CodecResult, quote, unsupported};

use crate::codec::schema::SchemaFile;

/// The decompressed size at which a manifest is closed whatever the target, well within what
/// decoding takes.
const SPLIT_BYTES: u64 = 64 << 20;

/// The stored size from which a manifest counts as having reached the target, and is not merged.
pub(crate) fn full_size(target_size: u64) -> u64 {
    target_size.min(SPLIT_BYTES) / 2
}

/// A manifest of these entries, to be stored as `name`, and its record for a list.
///
/// [`split`] the entries first if they may be many. Refuses to add a file that would lose an
/// [unknown field](DataFileMeta::unknown_field).
pub fn encode_manifest(
    name: &str,
    entries: &[ManifestEntry],
    schema: &SchemaFile,
) -> CodecResult<(Vec<u8>, ManifestMeta)> {
    for ManifestEntry { file, .. } in entries.iter().filter(|entry| entry.kind == EntryKind::Add) {
        if let Some(field) = &file.unknown_field {
            let (name, field) = (quote(&file.name), quote(field));
            return Err(unsupported!(
                "rewriting the entry of {name}, whose field {field} is from a newer Paimon"
            ));
        }
    }
    let write = |compression| -> CodecResult<_> {
        let extended = is_extended(entries);
        let mut file = manifest_writer(extended, compression);
        for entry in entries {
            file.record(|out| records::write_entry(out, entry, extended))?;
        }
        Ok((file.sizes().1, file.finish()?))
    };
    let (decoded, mut bytes) = write(schema.manifest_compression()?)?;
    // A manifest that can grow no more must not look small, or every commit would merge it again.
    if decoded >= SPLIT_BYTES && (bytes.len() as u64) < full_size(schema.manifest_target_size()?) {
        (_, bytes) = write(Codec::None)?;
    }
    let meta = ManifestMeta::describe(name, bytes.len() as u64, entries, schema)?;
    Ok((bytes, meta))
}

/// The entries of a manifest.
pub fn decode_manifest(bytes: &[u8]) -> CodecResult<Vec<ManifestEntry>> {
    read_file(bytes, &formats::MANIFEST, records::read_entry)
}

/// A manifest list.
pub fn encode_list(manifests: &[ManifestMeta]) -> CodecResult<Vec<u8>> {
    let extended =
        manifests.iter().any(|meta| meta.total_buckets.is_some() || meta.extra_files.is_some());
    let format = if extended { &formats::LIST_EXTENDED } else { &formats::LIST };
    let mut file = ContainerWriter::new(format, Codec::Zstd);
    for meta in manifests {
        file.record(|out| records::write_meta(out, meta, extended))?;
    }
    file.finish()
}

/// The records of a manifest list.
pub fn decode_list(bytes: &[u8]) -> CodecResult<Vec<ManifestMeta>> {
    read_file(bytes, &formats::LIST, records::read_meta)
}

/// Cuts entries, in order, into manifests of about the schema's `manifest.target-file-size`.
/// No entries give no manifests.
pub fn split<'a>(
    entries: &'a [ManifestEntry],
    schema: &SchemaFile,
) -> CodecResult<Vec<&'a [ManifestEntry]>> {
    let (compression, target) = (schema.manifest_compression()?, schema.manifest_target_size()?);
    let extended = is_extended(entries);
    let (mut parts, mut rest) = (Vec::new(), entries);
    while !rest.is_empty() {
        // Only compressing them tells how many fit. Less than a block is never compressed here.
        let mut trial = manifest_writer(extended, compression);
        let mut count = 0;
        for entry in rest {
            trial.record(|out| records::write_entry(out, entry, extended))?;
            count += 1;
            let (stored, decoded) = trial.sizes();
            if decoded >= SPLIT_BYTES || (decoded > 0 && stored >= target) {
                break;
            }
        }
        parts.extend(rest.split_off(..count));
    }
    Ok(parts)
}

fn is_extended(entries: &[ManifestEntry]) -> bool {
    entries.iter().any(|entry| entry.file.write_column_sequences.is_some())
}

fn manifest_writer(extended: bool, compression: Codec) -> ContainerWriter {
    let format = if extended { &formats::MANIFEST_EXTENDED } else { &formats::MANIFEST };
    ContainerWriter::new(format, compression)
}
