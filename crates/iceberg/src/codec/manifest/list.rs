//! Manifest lists, to and from bytes.

use lakelatch_avro::{Container, ContainerWriter, Reader, Shape, Writer};
use lakelatch_core::{CodecResult, corrupt, invalid, quote, unsupported};

use super::{Content, Counts, FieldSummary, Manifest, Status, avro_schemas, codec_for};
use crate::codec::metadata::Snapshot;

/// The order in which a list has its counts.
const COUNTED: [Status; 3] = [Status::Added, Status::Existing, Status::Deleted];

/// The manifests in a list of any version.
pub fn decode_list(bytes: &[u8]) -> CodecResult<Vec<Manifest>> {
    let file = Container::open(bytes)?;
    let version = if file.metadata("format-version") == Some(b"3") { 3 } else { 2 };
    file.records(Some(&avro_schemas::list(version).1), read_manifest)
}

/// The list of a `snapshot`. Its `manifests` must have their counts.
pub fn encode_list(
    format_version: u8,
    snapshot: &Snapshot,
    manifests: &[Manifest],
) -> CodecResult<Vec<u8>> {
    let spell = |id: Option<i64>| id.map_or("null".into(), |id| id.to_string());
    let mut header = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", spell(snapshot.parent_snapshot_id)),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", format_version.to_string()),
    ];
    header.extend(snapshot.first_row_id.map(|id| ("first-row-id", id.to_string())));
    let header: Vec<_> = header.iter().map(|(key, value)| (*key, value.as_str())).collect();
    let schema = &avro_schemas::list(format_version).0;
    let mut file = ContainerWriter::with_metadata(schema, codec_for(manifests.len()), &header);
    for manifest in manifests {
        let counts = manifest.counts;
        let counts = counts.ok_or_else(|| invalid!("{} has no counts", quote(&manifest.path)))?;
        file.record(|out| {
            write_manifest(out, manifest, &counts);
            if format_version > 2 {
                out.optional(manifest.first_row_id, Writer::number);
            }
        })?;
    }
    file.finish()
}

/// Gives row ids from `first` on to the manifests of data that have none, and returns how many.
///
/// `unnumbered` says how many of a manifest's rows lack an id, if that is known.
pub fn assign_row_ids(
    manifests: &mut [Manifest],
    first: i64,
    unnumbered: impl Fn(&Manifest) -> Option<u64>,
) -> CodecResult<i64> {
    let mut next = first;
    for manifest in manifests {
        if manifest.content == Content::Data && manifest.first_row_id.is_none() {
            let rows = unnumbered(manifest).or(manifest.counts.map(|it| it.live_rows()));
            manifest.first_row_id = Some(next);
            next = rows.and_then(|rows| next.checked_add_unsigned(rows)).ok_or_else(|| {
                corrupt!("the rows of {} cannot be given ids", quote(&manifest.path))
            })?;
        }
    }
    Ok(next - first)
}

fn read_manifest(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<Manifest> {
    let mut manifest = Manifest::default();
    let (mut files, mut rows) = ([None; 3], [None; 3]);
    from.record_by_ids(shape, &[500, 501, 502, 503], |from, id, shape| {
        match id {
            500 => manifest.path = from.string(shape)?,
            501 => manifest.length = from.number(shape)?,
            502 => manifest.spec_id = from.number(shape)?,
            503 => manifest.added_snapshot_id = from.number(shape)?,
            504..=506 => {
                files[COUNTED[id as usize - 504] as usize] = from.optional(shape, Reader::number)?
            }
            512..=514 => {
                rows[COUNTED[id as usize - 512] as usize] = from.optional(shape, Reader::number)?
            }
            507 => {
                manifest.partitions =
                    from.optional(shape, |it, shape| it.array(shape, read_summary))?
            }
            515 => manifest.sequence_number = from.number(shape)?,
            516 => manifest.min_sequence_number = from.number(shape)?,
            517 => {
                manifest.content = match from.number::<i64>(shape)? {
                    0 => Content::Data,
                    1 => Content::Deletes,
                    other => return Err(unsupported!("manifests with the content {other}")),
                }
            }
            519 => {
                if from.optional(shape, Reader::bytes)?.is_some_and(|key| !key.is_empty()) {
                    return Err(unsupported!("encrypted manifests"));
                }
            }
            520 => manifest.first_row_id = from.optional(shape, Reader::number)?,
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    let all = |[a, b, c]: [Option<u64>; 3]| Some([a?, b?, c?]);
    manifest.counts = all(files).zip(all(rows)).map(|(files, rows)| Counts { files, rows });
    Ok(manifest)
}

fn read_summary(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<FieldSummary> {
    let mut summary = FieldSummary::default();
    from.record_by_ids(shape, &[509], |from, id, shape| {
        match id {
            509 => summary.contains_null = from.boolean(shape)?,
            518 => summary.contains_nan = from.optional(shape, Reader::boolean)?,
            510 => summary.lower_bound = from.optional(shape, Reader::bytes)?,
            511 => summary.upper_bound = from.optional(shape, Reader::bytes)?,
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

fn write_manifest(out: &mut Writer, manifest: &Manifest, counts: &Counts) {
    out.bytes(&manifest.path);
    out.count(manifest.length);
    out.number(manifest.spec_id);
    out.number(manifest.content as i32);
    out.number(manifest.sequence_number);
    out.number(manifest.min_sequence_number);
    out.number(manifest.added_snapshot_id);
    for numbers in [counts.files, counts.rows] {
        COUNTED.into_iter().for_each(|status| out.count(numbers[status as usize]));
    }
    out.optional(manifest.partitions.as_ref(), |out, summaries| {
        out.array(summaries, |out, summary| {
            out.boolean(summary.contains_null);
            out.optional(summary.contains_nan, Writer::boolean);
            out.optional(summary.lower_bound.as_ref(), Writer::bytes);
            out.optional(summary.upper_bound.as_ref(), Writer::bytes);
        });
    });
    // No key, since nothing is encrypted.
    out.optional(None::<&[u8]>, Writer::bytes);
}
