//! Gives another writer's Parquet file the table's field ids, by replacing its footer.
//!
//! The pages stay as they are. So every reader finds the columns by id, whatever ids the file came
//! with, and the table needs no name mapping.

use std::sync::Arc;

use bytes::Bytes;
use lakelatch_core::{Error, FieldIds, Result, quote};
use lakelatch_protocol::storage::{Path, Storage};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::{ColumnOrder, Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::failed;
use super::read::TRAILER_SIZE;

/// What a file's copy consists of.
#[derive(Debug)]
pub(super) struct NewFooter {
    /// How many bytes of the file come before it.
    pub(super) start: u64,
    /// The footer, with its length and the magic number.
    pub(super) bytes: Bytes,
}

/// The footer for a file of `size` bytes whose columns have been found to fit the table's, `own`.
pub(super) async fn with_ids(
    (storage, path): (&dyn Storage, &Path),
    size: u64,
    own: &TypePtr,
    ids: &FieldIds,
) -> Result<NewFooter> {
    let changed = || Error::invalid("it changed while it was read; add it once it is complete");
    let end = size.checked_sub(TRAILER_SIZE).ok_or_else(changed)?;
    let trailer = FooterTail::try_from(&storage.get_range(path, end..size).await?[..]);
    let length = trailer.map_err(|_| changed())?.metadata_length() as u64;
    let start = end.checked_sub(length).ok_or_else(changed)?;
    let stored =
        ParquetMetaDataReader::decode_metadata(&storage.get_range(path, start..end).await?);
    let stored = stored.map_err(|_| changed())?;
    let root = numbered(&stored.file_metadata().schema_descr().root_schema_ptr(), own, ids)?;
    Ok(NewFooter { start, bytes: encode(&stored, root).map_err(failed)?.into() })
}

/// `found` with the ids of `own`.
fn numbered(found: &TypePtr, own: &TypePtr, ids: &FieldIds) -> Result<TypePtr> {
    let refuse = |name: &str, cause: &str| {
        Error::invalid(format_args!("its field {} {cause}; append its rows", quote(name)))
    };
    let is_repeated = |node: &Type| {
        let info = node.get_basic_info();
        info.has_repetition() && info.repetition() == Repetition::REPEATED
    };
    let id_of = |node: &Type| node.get_basic_info().has_id().then(|| node.get_basic_info().id());
    let old_layout = || refuse(found.name(), "is in an old layout of lists, which has no ids");
    if found.is_group() != own.is_group()
        || (!own.is_schema() && is_repeated(found) != is_repeated(own))
    {
        return Err(old_layout());
    }
    if found.is_primitive() {
        return rebuilt(found, Vec::new(), id_of(own)).map_err(failed);
    }
    // The levels inside a list or a map go by position, since writers name them as they like.
    let is_by_position = is_repeated(own) || own.get_fields().iter().any(|it| is_repeated(it));
    let mut children = Vec::new();
    for (at, child) in found.get_fields().iter().enumerate() {
        let twin = match is_by_position {
            true => own.get_fields().get(at),
            false => own.get_fields().iter().find(|it| it.name() == child.name()),
        };
        children.push(numbered(child, twin.ok_or_else(old_layout)?, ids)?);
    }
    let would_be_filled = |field: &&TypePtr| {
        id_of(field).is_some_and(|id| ids.initial_defaults.contains_key(&id))
            && children.iter().all(|child| id_of(child) != id_of(field))
    };
    if let Some(field) = own.get_fields().iter().find(would_be_filled) {
        return Err(refuse(field.name(), "is missing, and would be read as the table's default"));
    }
    rebuilt(found, children, id_of(own)).map_err(failed)
}

fn rebuilt(node: &Type, children: Vec<TypePtr>, id: Option<i32>) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let (converted, logical) = (info.converted_type(), info.logical_type_ref().cloned());
    let built = match *node {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(info.name(), physical_type)
                .with_repetition(info.repetition())
                .with_converted_type(converted)
                .with_logical_type(logical)
                .with_length(type_length)
                .with_precision(precision)
                .with_scale(scale)
                .with_id(id)
                .build()
        }
        Type::GroupType { .. } => {
            let mut group = Type::group_type_builder(info.name());
            if info.has_repetition() {
                group = group.with_repetition(info.repetition());
            }
            let group = group.with_converted_type(converted).with_logical_type(logical);
            group.with_fields(children).with_id(id).build()
        }
    };
    built.map(Arc::new)
}

fn encode(stored: &ParquetMetaData, root: TypePtr) -> Result<Vec<u8>, ParquetError> {
    let file = stored.file_metadata();
    // An embedded Arrow schema may hold the ids that the file came with.
    let notes = file.key_value_metadata().into_iter().flatten();
    let notes = notes.filter(|note| note.key != ARROW_SCHEMA_META_KEY).cloned().collect();
    let (writer, schema) = (file.created_by().map(Into::into), SchemaDescriptor::new(root).into());
    let head =
        FileMetaData::new(file.version(), file.num_rows(), writer, Some(notes), schema, None);
    let groups = stored.row_groups().iter().map(|group| with_sound_bounds(group, file));
    let (footer, mut bytes) =
        (ParquetMetaData::new(head, groups.collect::<Result<_, _>>()?), Vec::new());
    ParquetMetaDataWriter::new(&mut bytes, &footer).finish()?;
    Ok(bytes)
}

/// A new footer declares the order of each column anew, so bounds that follow another are dropped.
fn with_sound_bounds(
    group: &RowGroupMetaData,
    file: &FileMetaData,
) -> Result<RowGroupMetaData, ParquetError> {
    let chunks = group.columns().iter().enumerate().map(|(at, chunk)| {
        let order = file.column_orders().and_then(|orders| orders.get(at));
        let is_sound = matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_)))
            && !matches!(chunk.column_type(), Physical::FLOAT | Physical::DOUBLE);
        if is_sound {
            return Ok(chunk.clone());
        }
        let bare = chunk.clone().into_builder().clear_statistics();
        bare.set_column_index_offset(None).set_column_index_length(None).build()
    });
    group.clone().into_builder().set_column_metadata(chunks.collect::<Result<_, _>>()?).build()
}
