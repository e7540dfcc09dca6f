//! Index manifests, which list a snapshot's deletion vectors, hashes of keys and other indexes.

use lakelatch_avro::{Codec, ContainerWriter, Reader, Shape, Writer, read_file};
use lakelatch_core::{CodecResult, check_file_name, corrupt, quote, unsupported};

use super::formats;

const VERSION: i32 = 1;
const ENTRY_FIELDS: &[&str] =
    &["_VERSION", "_KIND", "_PARTITION", "_BUCKET", "_INDEX_TYPE", "_FILE_NAME"];
const GLOBAL_FIELDS: &[&str] = &["_ROW_RANGE_START", "_ROW_RANGE_END", "_INDEX_FIELD_ID"];

/// The type of a file with the hashes of one bucket's keys, four big-endian bytes each.
pub const HASH: &str = "HASH";
/// The type of a file of deletion vectors.
pub const DELETION_VECTORS: &str = "DELETION_VECTORS";

/// What an index manifest says about one index file.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct IndexEntry {
    /// The partition's values, as a binary row.
    pub partition: Vec<u8>,
    /// The bucket.
    pub bucket: i32,
    /// The kind of index, such as [`HASH`], [`DELETION_VECTORS`] or `btree`.
    pub index_type: String,
    /// The file's name.
    pub file_name: String,
    /// Its size in bytes.
    pub size: u64,
    /// How many hashes or vectors it holds.
    pub rows: u64,
    /// Where each of its deletion vectors is.
    pub vectors: Option<Vec<VectorRange>>,
    /// Its full address, if it lies outside the table.
    pub external_path: Option<String>,
    /// What it covers, if it is a global index.
    pub global: Option<GlobalIndex>,
}

/// The place of one deletion vector in an index file.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct VectorRange {
    /// The name of the data file whose rows it deletes.
    pub file_name: String,
    /// Where its frame begins.
    pub offset: u32,
    /// Its size: with the frame if it has 64 bits, and else without.
    pub length: u32,
    /// How many rows it deletes. Older writers do not say.
    pub rows: Option<u64>,
}

/// The rows and columns of a global index, which leads from values to row ids.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct GlobalIndex {
    /// The lowest row id.
    pub first_row_id: i64,
    /// The highest row id.
    pub last_row_id: i64,
    /// The ids of the columns.
    pub field_ids: Vec<i32>,
}

/// The entries of an index manifest. Each snapshot's lists all of its index files.
pub fn decode_index(bytes: &[u8]) -> CodecResult<Vec<IndexEntry>> {
    read_file(bytes, &formats::INDEX, read_entry)
}

/// An index manifest. Refuses a global index, of which an entry does not hold all.
pub fn encode_index(entries: &[IndexEntry]) -> CodecResult<Vec<u8>> {
    let mut file = ContainerWriter::new(&formats::INDEX, Codec::Zstd);
    for entry in entries {
        if entry.global.is_some() {
            let name = quote(&entry.index_type);
            return Err(unsupported!(
                "changing the indexes of a table with one of the type {name}"
            ));
        }
        file.record(|out| write_entry(out, entry))?;
    }
    file.finish()
}

fn write_entry(out: &mut Writer, entry: &IndexEntry) {
    out.number(VERSION);
    // The kind: an index manifest only adds.
    out.number(0);
    out.bytes(&entry.partition);
    out.number(entry.bucket);
    out.bytes(&entry.index_type);
    out.bytes(&entry.file_name);
    out.count(entry.size);
    out.count(entry.rows);
    out.optional(entry.vectors.as_deref(), |out, ranges| {
        out.array(ranges, |out, range| {
            out.optional(Some(range), |out, range| {
                out.bytes(&range.file_name);
                out.number(range.offset);
                out.number(range.length);
                out.optional(range.rows, Writer::count);
            });
        });
    });
    out.optional(entry.external_path.as_deref(), Writer::bytes);
}

fn read_entry(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<IndexEntry> {
    let mut entry = IndexEntry::default();
    from.record(shape, ENTRY_FIELDS, |from, name, shape| {
        match name {
            "_VERSION" => match from.number(shape)? {
                VERSION => {}
                version => return Err(unsupported!("index records of version {version}")),
            },
            "_PARTITION" => entry.partition = from.bytes(shape)?,
            "_KIND" => match from.number(shape)? {
                0 => {}
                kind => return Err(corrupt!("an index file is listed with the kind {kind}")),
            },
            "_BUCKET" => entry.bucket = from.number(shape)?,
            "_FILE_SIZE" => entry.size = from.number(shape)?,
            "_ROW_COUNT" => entry.rows = from.number(shape)?,
            "_DELETIONS_VECTORS_RANGES" => {
                entry.vectors =
                    from.optional(shape, |from, shape| from.array(shape, read_range))?;
            }
            "_EXTERNAL_PATH" => entry.external_path = from.optional(shape, Reader::string)?,
            "_INDEX_TYPE" => entry.index_type = from.string(shape)?,
            "_FILE_NAME" => entry.file_name = from.string(shape)?,
            "_GLOBAL_INDEX" => entry.global = from.optional(shape, read_global)?,
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    check_file_name(&entry.file_name)?;
    Ok(entry)
}

fn read_range(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<VectorRange> {
    let mut range = VectorRange::default();
    let read = from.optional(shape, |from, shape| {
        from.record(shape, &["f0", "f1", "f2"], |from, name, shape| {
            match name {
                "f0" => range.file_name = from.string(shape)?,
                "f1" => range.offset = from.number(shape)?,
                "f2" => range.length = from.number(shape)?,
                "_CARDINALITY" => range.rows = from.optional(shape, Reader::number)?,
                _ => from.skip(shape)?,
            }
            Ok(())
        })
    })?;
    read.map(|()| range).ok_or_else(|| corrupt!("the place of a deletion vector is null"))
}

fn read_global(from: &mut Reader<'_>, shape: &Shape) -> CodecResult<GlobalIndex> {
    let mut index = GlobalIndex::default();
    from.record(shape, GLOBAL_FIELDS, |from, name, shape| {
        match name {
            "_ROW_RANGE_START" => index.first_row_id = from.number(shape)?,
            "_ROW_RANGE_END" => index.last_row_id = from.number(shape)?,
            "_INDEX_FIELD_ID" => index.field_ids.push(from.number(shape)?),
            "_EXTRA_FIELD_IDS" => {
                let ids = from.optional(shape, |from, shape| from.array(shape, Reader::number))?;
                index.field_ids.extend::<Vec<i32>>(ids.unwrap_or_default());
            }
            _ => from.skip(shape)?,
        }
        Ok(())
    })?;
    Ok(index)
}
