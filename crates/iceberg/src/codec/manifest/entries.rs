//! Manifests, to and from bytes.

use lakelatch_avro::{Container, ContainerWriter, Reader, Shape, Writer};
use lakelatch_core::{CodecResult, corrupt, invalid, unsupported};
use serde_json::json;

use super::{
    Content, ContentFile, Counts, Entry, FieldSummary, FileContent, Manifest, Status, avro_schemas,
    codec_for,
};
use crate::codec::metadata::Snapshot;
use crate::codec::partitioning::{Part, Partitioning};
use crate::codec::primitive::{Primitive, Scalar, is_nan};

/// The entries of a manifest of any version, as they are stored.
pub fn decode(bytes: &[u8]) -> CodecResult<Vec<Entry>> {
    Container::open(bytes)?.records(None, read_entry)
}

/// The manifest that `snapshot` adds at the absolute `path`: its record for the list, and its bytes.
pub fn encode(
    format_version: u8,
    snapshot: &Snapshot,
    path: String,
    (partitioning, content): (&Partitioning, Content),
    entries: &[Entry],
) -> CodecResult<(Manifest, Vec<u8>)> {
    partitioning.check_known()?;
    let Partitioning { spec, parts, schema } = partitioning;
    let header = [
        ("schema", &*json!(schema).to_string()),
        ("schema-id", &schema.schema_id.to_string()),
        ("partition-spec", &json!(spec.fields).to_string()),
        ("partition-spec-id", &spec.spec_id.to_string()),
        ("format-version", &format_version.to_string()),
        ("content", if content == Content::Data { "data" } else { "deletes" }),
    ];
    let avro_schema = avro_schemas::entry(format_version, parts);
    let mut file = ContainerWriter::with_metadata(&avro_schema, codec_for(entries.len()), &header);
    let mut ranges = vec![Range::default(); parts.len()];
    for entry in entries {
        if format_version < 3 && entry.file.is_vector() {
            return Err(invalid!("a deletion vector needs format version 3"));
        }
        let values = parts.iter().map(|part| part.value_in(&entry.file.partition));
        let values = values.collect::<CodecResult<Vec<_>>>()?;
        file.record(|out| write_entry(out, entry, (parts, &values), format_version > 2))?;
        for ((range, part), value) in ranges.iter_mut().zip(parts).zip(values) {
            range.add(value, part.result);
        }
    }
    let bytes = file.finish()?;
    let own = snapshot.sequence_number;
    let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
    let manifest = Manifest {
        path,
        length: bytes.len() as u64,
        spec_id: spec.spec_id,
        content,
        sequence_number: own,
        min_sequence_number: live.filter_map(|entry| entry.sequence_number).fold(own, i64::min),
        added_snapshot_id: snapshot.snapshot_id,
        counts: Some(Counts::of(entries)),
        partitions: Some(
            ranges.iter().zip(parts).map(|(it, part)| it.summary(part.result)).collect(),
        ),
        first_row_id: None,
    };
    Ok((manifest, bytes))
}

/// The values that one partition field has had so far.
#[derive(Clone, Default)]
struct Range {
    has_null: bool,
    has_nan: bool,
    bounds: Option<(Scalar, Scalar)>,
}

impl Range {
    fn add(&mut self, value: Option<Scalar>, primitive: Primitive) {
        match (value, &mut self.bounds) {
            (None, _) => self.has_null = true,
            (Some(value), _) if is_nan(&value) => self.has_nan = true,
            (Some(value), None) => self.bounds = Some((value.clone(), value)),
            (Some(value), Some((low, _))) if primitive.compare(&value, low).is_lt() => *low = value,
            (Some(value), Some((_, high))) if primitive.compare(&value, high).is_gt() => {
                *high = value
            }
            _ => {}
        }
    }

    fn summary(&self, primitive: Primitive) -> FieldSummary {
        let bounds = self.bounds.as_ref();
        FieldSummary {
            contains_null: self.has_null,
            contains_nan: Some(self.has_nan),
            lower_bound: bounds.map(|(low, _)| primitive.bound_of(low)),
            upper_bound: bounds.map(|(_, high)| primitive.bound_of(high)),
        }
    }
}

fn read_entry(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<Entry> {
    from.charge(size_of::<ContentFile>())?;
    let (mut entry, mut file) = (Entry::default(), ContentFile::default());
    from.record_by_ids(shape, &[0, 2], |from, id, shape| {
        match id {
            0 => {
                entry.status = match from.number::<i64>(shape)? {
                    0 => Status::Existing,
                    1 => Status::Added,
                    2 => Status::Deleted,
                    other => return Err(corrupt!("{other} is no status")),
                }
            }
            1 => entry.snapshot_id = from.optional(shape, Reader::number)?,
            3 => entry.sequence_number = from.optional(shape, Reader::number)?,
            4 => entry.file_sequence_number = from.optional(shape, Reader::number)?,
            2 => from.record_by_ids(shape, &[100, 101, 103, 104], |from, id, shape| match id {
                142 => from.optional(shape, Reader::number).map(|id| entry.first_row_id = id),
                _ => read_file_field(from, id, shape, &mut file),
            })?,
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(Entry { file: file.into(), ..entry })
}

fn read_file_field(
    from: &mut Reader<'_>,
    id: i32,
    shape: &Shape,
    file: &mut ContentFile,
) -> CodecResult<()> {
    match id {
        134 => {
            file.content = match from.number::<i64>(shape)? {
                0 => FileContent::Data,
                1 => FileContent::PositionDeletes,
                2 => FileContent::EqualityDeletes,
                other => return Err(unsupported!("files with the content {other}")),
            }
        }
        100 => file.path = from.string(shape)?,
        101 => file.format = from.string(shape)?,
        102 => from.record_by_ids(shape, &[], |from, id, shape| {
            from.scalar(shape).map(|value| file.partition.push((id, value)))
        })?,
        103 => file.rows = from.number(shape)?,
        104 => file.size = from.number(shape)?,
        108 => file.column_sizes = read_map(from, shape, Reader::number)?,
        109 => file.value_counts = read_map(from, shape, Reader::number)?,
        110 => file.null_counts = read_map(from, shape, Reader::number)?,
        137 => file.nan_counts = read_map(from, shape, Reader::number)?,
        125 => file.lower_bounds = read_map(from, shape, Reader::bytes)?,
        128 => file.upper_bounds = read_map(from, shape, Reader::bytes)?,
        131 => file.key_metadata = from.optional(shape, Reader::bytes)?,
        132 => file.split_offsets = read_items(from, shape, Reader::number)?,
        135 => file.equality_ids = read_items(from, shape, Reader::number)?,
        140 => file.sort_order_id = from.optional(shape, Reader::number)?,
        143 => file.referenced_data_file = from.optional(shape, Reader::string)?,
        144 => file.content_offset = from.optional(shape, Reader::number)?,
        145 => file.content_size = from.optional(shape, Reader::number)?,
        _ => from.skip(shape)?,
    }
    Ok(())
}

/// Reads an array, or a null that stands for an empty one.
fn read_items<'a, T>(
    from: &mut Reader<'a>,
    shape: &Shape,
    read: impl FnMut(&mut Reader<'a>, &Shape) -> CodecResult<T>,
) -> CodecResult<Vec<T>> {
    Ok(from.optional(shape, |from, shape| from.array(shape, read))?.unwrap_or_default())
}

fn read_map<'a, T: Default>(
    from: &mut Reader<'a>,
    shape: &Shape,
    read: impl Fn(&mut Reader<'a>, &Shape) -> CodecResult<T>,
) -> CodecResult<Vec<(i32, T)>> {
    read_items(from, shape, |from, shape| {
        let mut pair = (0, T::default());
        from.record(shape, &["key", "value"], |from, name, shape| match name {
            "key" => from.number(shape).map(|key| pair.0 = key),
            "value" => read(from, shape).map(|value| pair.1 = value),
            _ => from.skip(shape),
        })?;
        Ok(pair)
    })
}

fn write_entry(
    out: &mut Writer,
    entry: &Entry,
    (parts, values): (&[Part], &[Option<Scalar>]),
    has_row_ids: bool,
) {
    let file = &*entry.file;
    out.number(entry.status as i32);
    for number in [entry.snapshot_id, entry.sequence_number, entry.file_sequence_number] {
        out.optional(number, Writer::number);
    }
    out.number(file.content as i32);
    out.bytes(&file.path);
    out.bytes(&file.format);
    for (part, value) in parts.iter().zip(values) {
        out.optional(value.as_ref(), |out, value| write_scalar(out, value, part.result));
    }
    out.count(file.rows);
    out.count(file.size);
    for counts in [&file.column_sizes, &file.value_counts, &file.null_counts, &file.nan_counts] {
        write_map(out, counts, |out, count| out.number(*count));
    }
    for bounds in [&file.lower_bounds, &file.upper_bounds] {
        write_map(out, bounds, |out, bound| out.bytes(bound));
    }
    out.optional(file.key_metadata.as_ref(), Writer::bytes);
    write_items(out, &file.split_offsets, |out, offset| out.number(*offset));
    write_items(out, &file.equality_ids, |out, id| out.number(*id));
    out.optional(file.sort_order_id, Writer::number);
    if has_row_ids {
        out.optional(entry.first_row_id, Writer::number);
    }
    out.optional(file.referenced_data_file.as_ref(), Writer::bytes);
    if has_row_ids {
        out.optional(file.content_offset, Writer::count);
        out.optional(file.content_size, Writer::count);
    }
}

/// An empty map is not written as a null, on which pyiceberg's table of entries fails.
fn write_map<T>(out: &mut Writer, pairs: &[(i32, T)], write: impl Fn(&mut Writer, &T)) {
    out.optional(Some(pairs), |out, pairs| {
        out.array(pairs, |out, (id, value)| {
            out.number(*id);
            write(out, value);
        });
    });
}

fn write_items<T>(out: &mut Writer, items: &[T], write: impl FnMut(&mut Writer, &T)) {
    out.optional((!items.is_empty()).then_some(items), |out, items| out.array(items, write));
}

fn write_scalar(out: &mut Writer, value: &Scalar, primitive: Primitive) {
    match value {
        Scalar::Boolean(value) => out.boolean(*value),
        Scalar::Number(value) => out.number(*value),
        Scalar::Float(value) => out.fixed(value.to_le_bytes()),
        Scalar::Double(value) => out.fixed(value.to_le_bytes()),
        Scalar::Bytes(bytes) if primitive.fixed_size().is_some() => out.fixed(bytes),
        Scalar::Bytes(bytes) => out.bytes(bytes),
    }
}
