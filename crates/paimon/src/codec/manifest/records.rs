//! Entries and list items as Avro records: written in the order of `formats`, read by name.

use lakelatch_avro::{Reader, Shape, Writer};
use lakelatch_core::v1::Stats;
use lakelatch_core::{CodecResult, FileSource, check_file_name, corrupt, unsupported};

use super::{DataFileMeta, EntryKind, ManifestEntry, ManifestMeta};

const VERSION: i32 = 2;
/// Each entry keeps its own copy of such a name, so a long one must not multiply.
const UNKNOWN_NAME_LENGTH_MAX: usize = 32;

// The fields without which a record cannot be understood. All later ones are optional.
const STATS_FIELDS: &[&str] = &["_MIN_VALUES", "_MAX_VALUES"];
const ENTRY_FIELDS: &[&str] =
    &["_VERSION", "_KIND", "_PARTITION", "_BUCKET", "_TOTAL_BUCKETS", "_FILE"];
const FILE_FIELDS: &[&str] = &[
    "_FILE_NAME",
    "_FILE_SIZE",
    "_ROW_COUNT",
    "_MIN_KEY",
    "_MAX_KEY",
    "_KEY_STATS",
    "_VALUE_STATS",
    "_MIN_SEQUENCE_NUMBER",
    "_MAX_SEQUENCE_NUMBER",
    "_SCHEMA_ID",
    "_LEVEL",
    "_EXTRA_FILES",
];
const META_FIELDS: &[&str] = &[
    "_VERSION",
    "_FILE_NAME",
    "_FILE_SIZE",
    "_NUM_ADDED_FILES",
    "_NUM_DELETED_FILES",
    "_PARTITION_STATS",
    "_SCHEMA_ID",
];

pub(super) fn write_entry(out: &mut Writer, entry: &ManifestEntry, extended: bool) {
    out.number(VERSION);
    out.number(entry.kind == EntryKind::Delete);
    out.bytes(&entry.partition);
    out.number(entry.bucket);
    out.number(entry.total_buckets);
    let file = &entry.file;
    out.bytes(&file.name);
    out.count(file.size);
    out.count(file.rows);
    out.bytes(&file.min_key);
    out.bytes(&file.max_key);
    write_stats(out, &file.key_stats);
    write_stats(out, &file.value_stats);
    out.number(file.min_sequence_number);
    out.number(file.max_sequence_number);
    out.count(file.schema_id);
    out.number(file.level);
    out.strings(&file.extra_files);
    out.optional(file.created_ms, Writer::number);
    out.optional(file.delete_row_count, Writer::number);
    out.optional(file.embedded_index.as_ref(), Writer::bytes);
    out.optional(file.source.map(|source| source == FileSource::Compact), Writer::number);
    out.optional(file.value_stats_columns.as_deref(), Writer::strings);
    out.optional(file.external_path.as_ref(), Writer::bytes);
    out.optional(file.first_row_id, Writer::number);
    out.optional(file.write_columns.as_deref(), Writer::strings);
    if extended {
        out.optional(file.write_column_sequences.as_deref(), |out, sequences| {
            out.array(sequences, |out, sequence| out.number(*sequence));
        });
    }
}

pub(super) fn write_meta(out: &mut Writer, meta: &ManifestMeta, extended: bool) {
    out.number(VERSION);
    out.bytes(&meta.name);
    out.count(meta.size);
    out.count(meta.added_files);
    out.count(meta.deleted_files);
    write_stats(out, &meta.partition_stats);
    out.count(meta.schema_id);
    for bound in [meta.min_bucket, meta.max_bucket, meta.min_level, meta.max_level] {
        out.optional(bound, Writer::number);
    }
    out.optional(meta.min_row_id, Writer::number);
    out.optional(meta.max_row_id, Writer::number);
    if extended {
        out.optional(meta.total_buckets, Writer::number);
        out.optional(meta.extra_files.as_deref(), Writer::strings);
    }
}

fn write_stats(out: &mut Writer, stats: &Stats) {
    out.bytes(&stats.min_values);
    out.bytes(&stats.max_values);
    out.optional(stats.null_counts.as_deref(), |out, counts| {
        out.array(counts, |out, count| out.optional(*count, Writer::number));
    });
}

pub(super) fn read_entry(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<ManifestEntry> {
    let (mut kind, mut partition, mut file) = (EntryKind::Add, Vec::new(), None);
    let (mut bucket, mut total_buckets, mut unknown) = (0, 0, None);
    from.record(shape, ENTRY_FIELDS, |from, name, shape| {
        match name {
            "_VERSION" => read_version(from, shape)?,
            "_KIND" => kind = read_choice(from, shape, [EntryKind::Add, EntryKind::Delete])?,
            "_PARTITION" => partition = from.bytes(shape)?,
            "_BUCKET" => bucket = from.number(shape)?,
            "_TOTAL_BUCKETS" => total_buckets = from.number(shape)?,
            "_FILE" => file = Some(read_data_file(from, shape)?),
            _ => skip_unknown(from, name, shape, &mut unknown)?,
        }
        Ok(())
    })?;
    let mut file = file.ok_or_else(|| corrupt!("an entry has no file"))?;
    file.unknown_field = file.unknown_field.or(unknown);
    Ok(ManifestEntry { kind, partition, bucket, total_buckets, file })
}

/// Passes over a field, and notes its name unless it is null.
fn skip_unknown(
    from: &mut Reader<'_>,
    name: &str,
    shape: &Shape,
    first: &mut Option<String>,
) -> CodecResult<()> {
    if from.optional(shape, Reader::skip)?.is_some() && first.is_none() {
        *first = Some(name.chars().take(UNKNOWN_NAME_LENGTH_MAX).collect());
    }
    Ok(())
}

fn read_data_file(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<DataFileMeta> {
    let mut file = DataFileMeta {
        created_ms: None,
        delete_row_count: None,
        source: None,
        ..DataFileMeta::appended("", 0, 0, unread_stats(), None, 0, 0)
    };
    from.record(shape, FILE_FIELDS, |from, name, shape| {
        match name {
            "_FILE_NAME" => file.name = from.string(shape)?,
            "_FILE_SIZE" => file.size = from.number(shape)?,
            "_ROW_COUNT" => file.rows = from.number(shape)?,
            "_MIN_KEY" => file.min_key = from.bytes(shape)?,
            "_MAX_KEY" => file.max_key = from.bytes(shape)?,
            "_KEY_STATS" => file.key_stats = read_stats(from, shape)?,
            "_VALUE_STATS" => file.value_stats = read_stats(from, shape)?,
            "_MIN_SEQUENCE_NUMBER" => file.min_sequence_number = from.number(shape)?,
            "_MAX_SEQUENCE_NUMBER" => file.max_sequence_number = from.number(shape)?,
            "_SCHEMA_ID" => file.schema_id = from.number(shape)?,
            "_LEVEL" => file.level = from.number(shape)?,
            "_EXTRA_FILES" => file.extra_files = from.strings(shape)?,
            "_CREATION_TIME" => file.created_ms = from.optional(shape, Reader::number)?,
            "_DELETE_ROW_COUNT" => file.delete_row_count = from.optional(shape, Reader::number)?,
            "_EMBEDDED_FILE_INDEX" => file.embedded_index = from.optional(shape, Reader::bytes)?,
            "_FILE_SOURCE" => {
                file.source = from.optional(shape, |from, shape| {
                    read_choice(from, shape, [FileSource::Append, FileSource::Compact])
                })?;
            }
            "_VALUE_STATS_COLS" => {
                file.value_stats_columns = from.optional(shape, Reader::strings)?
            }
            "_EXTERNAL_PATH" => file.external_path = from.optional(shape, Reader::string)?,
            "_FIRST_ROW_ID" => file.first_row_id = from.optional(shape, Reader::number)?,
            "_WRITE_COLS" => file.write_columns = from.optional(shape, Reader::strings)?,
            "_WRITE_COLS_SEQUENCES" => {
                file.write_column_sequences =
                    from.optional(shape, |from, shape| from.array(shape, Reader::number))?;
            }
            _ => skip_unknown(from, name, shape, &mut file.unknown_field)?,
        }
        Ok(())
    })?;
    Ok(file)
}

pub(super) fn read_meta(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<ManifestMeta> {
    let mut meta = ManifestMeta::blank(unread_stats());
    from.record(shape, META_FIELDS, |from, name, shape| {
        match name {
            "_VERSION" => read_version(from, shape)?,
            "_FILE_NAME" => meta.name = from.string(shape)?,
            "_FILE_SIZE" => meta.size = from.number(shape)?,
            "_NUM_ADDED_FILES" => meta.added_files = from.number(shape)?,
            "_NUM_DELETED_FILES" => meta.deleted_files = from.number(shape)?,
            "_PARTITION_STATS" => meta.partition_stats = read_stats(from, shape)?,
            "_SCHEMA_ID" => meta.schema_id = from.number(shape)?,
            "_MIN_BUCKET" => meta.min_bucket = from.optional(shape, Reader::number)?,
            "_MAX_BUCKET" => meta.max_bucket = from.optional(shape, Reader::number)?,
            "_MIN_LEVEL" => meta.min_level = from.optional(shape, Reader::number)?,
            "_MAX_LEVEL" => meta.max_level = from.optional(shape, Reader::number)?,
            "_MIN_ROW_ID" => meta.min_row_id = from.optional(shape, Reader::number)?,
            "_MAX_ROW_ID" => meta.max_row_id = from.optional(shape, Reader::number)?,
            "_TOTAL_BUCKETS" => meta.total_buckets = from.optional(shape, Reader::number)?,
            "_EXTRA_FILES" => meta.extra_files = from.optional(shape, Reader::strings)?,
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    check_file_name(&meta.name)?;
    Ok(meta)
}

fn read_stats(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<Stats> {
    let mut stats = unread_stats();
    from.record(shape, STATS_FIELDS, |from, name, shape| {
        match name {
            "_MIN_VALUES" => stats.min_values = from.bytes(shape)?,
            "_MAX_VALUES" => stats.max_values = from.bytes(shape)?,
            "_NULL_COUNTS" => {
                stats.null_counts = from.optional(shape, |from, shape| {
                    from.array(shape, |from, shape| from.optional(shape, Reader::number))
                })?;
            }
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(stats)
}

fn unread_stats() -> Stats {
    Stats { min_values: Vec::new(), max_values: Vec::new(), null_counts: None }
}

fn read_version(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<()> {
    match from.number(shape)? {
        VERSION => Ok(()),
        version => Err(unsupported!("manifest records of version {version}")),
    }
}

fn read_choice<T: Copy>(from: &mut Reader<'_>, shape: &Shape, choices: [T; 2]) -> CodecResult<T> {
    let index: usize = from.number(shape)?;
    choices.get(index).copied().ok_or_else(|| corrupt!("{index} is neither 0 nor 1"))
}
