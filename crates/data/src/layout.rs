//! The Parquet schema and settings of a table's data files, as Paimon's Java writer has them
//! unless the table has [`FieldIds`].

use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::{Compression, Error, FieldIds, FixedBytes, Result, Schema, StatsMode};
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::{
    Compression as Codec, Encoding, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::declared::restore;
use super::stats::leaf_count;
use super::{failed, id_types, int96};

/// Each column of each open file holds a page, and a compressor whose size follows the page's.
pub(super) const PAGE_SIZE: usize = 256 << 10;
/// A column with more distinct values than fit in this soon stops paying for their lookup.
const DICTIONARY_SIZE: usize = 128 << 10;
/// The row groups of a wider table are too short for dictionaries, each of which takes memory.
const DICTIONARIES_MAX: usize = 1000;
/// Where the ids of elements, keys and values begin.
const NESTED_ID_BASE: i32 = 536_870_911;

/// What all files of one writer share.
#[derive(Debug)]
pub(super) struct ParquetLayout {
    pub(super) root: TypePtr,
    pub(super) properties: Arc<WriterProperties>,
    /// The schema of the arrays that the column writers take; see [`int96`].
    pub(super) arrow: Arc<ArrowSchema>,
    pub(super) column_writers: ArrowRowGroupWriterFactory,
    /// One for each column.
    pub(super) stats_modes: Vec<StatsMode>,
    has_field_ids: bool,
}

impl ParquetLayout {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let stats_modes =
            schema.fields().iter().map(|field| schema.options().stats_mode(&field.name));
        let stats_modes = stats_modes.collect::<Result<Vec<_>, _>>()?;
        let mut fields = schema.fields().to_vec();
        let (options, ids) = (schema.options(), schema.capabilities().field_ids.as_deref());
        if ids.is_none() {
            fields.iter_mut().for_each(|field| make_elements_optional(&mut field.data_type));
        }
        let (compression, is_v2) = (options.file_compression()?, options.has_parquet_v2()?);
        Self::build(&fields, ids, compression, is_v2, stats_modes).map_err(failed)
    }

    /// A canonical column as the writers of its `field` in `arrow` take it.
    pub(super) fn stored(&self, column: &ArrayRef, field: &ArrowField) -> Result<ArrayRef> {
        if !self.has_field_ids {
            return int96::encode(column).map_err(|error| failed(error.cause));
        }
        restore(column, field.data_type()).map_err(|error| {
            let (name, cause) = (field.name(), error.cause);
            Error::invalid(format_args!("column {name:?}: {cause}; correct or convert the input"))
        })
    }

    fn build(
        fields: &[Field],
        ids: Option<&FieldIds>,
        compression: Compression,
        is_v2: bool,
        stats_modes: Vec<StatsMode>,
    ) -> Result<Self, ParquetError> {
        let root: TypePtr =
            Type::group_type_builder("table").with_fields(nodes(fields, ids)?).build()?.into();
        let leaves: usize = fields.iter().map(|field| leaf_count(&field.data_type)).sum();
        let mut properties = properties(compression, &stats_modes, leaves <= DICTIONARIES_MAX)?;
        if is_v2 {
            properties = with_delta_encodings(properties, &SchemaDescriptor::new(root.clone()));
        }
        let properties = Arc::new(properties.build());
        let disguised = fields.iter().map(|field| {
            if let Some(ids) = ids {
                return id_types::stored_field(field, ids);
            }
            let field = field.to_arrow();
            let sample = int96::encode(&new_empty_array(field.data_type()))
                .map_err(|error| ParquetError::General(error.cause))?;
            Ok(field.with_data_type(sample.data_type().clone()))
        });
        let arrow =
            Arc::new(ArrowSchema::new(disguised.collect::<Result<Vec<_>, ParquetError>>()?));
        let model = SerializedFileWriter::new(
            std::io::sink(),
            int96::disguise(&root)?,
            properties.clone(),
        )?;
        let column_writers = ArrowRowGroupWriterFactory::try_new(&model, arrow.clone())?;
        Ok(Self {
            root,
            properties,
            arrow,
            column_writers,
            stats_modes,
            has_field_ids: ids.is_some(),
        })
    }
}

/// Keeps to version 1 pages, plain or with a dictionary: all that Java 0.9 decodes.
fn properties(
    compression: Compression,
    modes: &[StatsMode],
    has_dictionaries: bool,
) -> Result<WriterPropertiesBuilder, ParquetError> {
    let codec = match compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Snappy => Codec::SNAPPY,
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Lz4 => Codec::LZ4_RAW,
        Compression::Brotli => Codec::BROTLI(Default::default()),
        Compression::Zstd(level) => Codec::ZSTD(ZstdLevel::try_new(level)?),
    };
    // The metadata's bounds come from the footer's, which must be at least as long.
    let bound_size = modes.iter().try_fold(64, |size: usize, mode| match mode {
        StatsMode::Full => None,
        StatsMode::Truncate(characters) => Some(size.max(characters.saturating_mul(4))),
        StatsMode::None | StatsMode::Counts => Some(size),
    });
    let builder = WriterProperties::builder()
        .set_compression(codec)
        .set_data_page_size_limit(PAGE_SIZE)
        .set_dictionary_enabled(has_dictionaries)
        .set_dictionary_page_size_limit(DICTIONARY_SIZE)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_statistics_truncate_length(bound_size)
        .set_offset_index_disabled(true);
    Ok(builder)
}

/// Stores integers and text as differences wherever a dictionary does not pay. These are the
/// encodings of Java's writer. Paimon 1.3 fails on `DELTA_LENGTH_BYTE_ARRAY`.
fn with_delta_encodings(
    builder: WriterPropertiesBuilder,
    schema: &SchemaDescriptor,
) -> WriterPropertiesBuilder {
    schema.columns().iter().fold(builder, |builder, column| {
        let encoding = match column.physical_type() {
            Physical::INT32 | Physical::INT64 => Encoding::DELTA_BINARY_PACKED,
            Physical::BYTE_ARRAY => Encoding::DELTA_BYTE_ARRAY,
            _ => return builder,
        };
        builder.set_column_encoding(column.path().clone(), encoding)
    })
}

/// Java 0.9 silently reads wrong values from a required array element or map value. Every reader
/// takes optional ones, and the rows were checked for nulls before they came here.
fn make_elements_optional(data_type: &mut DataType) {
    match &mut data_type.kind {
        TypeKind::Array(inner) | TypeKind::Map(_, inner) => {
            inner.nullable = true;
            make_elements_optional(inner);
        }
        TypeKind::Row(fields) => {
            fields.iter_mut().for_each(|field| make_elements_optional(&mut field.data_type));
        }
        _ => {}
    }
}

fn nodes(fields: &[Field], ids: Option<&FieldIds>) -> Result<Vec<TypePtr>, ParquetError> {
    fields
        .iter()
        .map(|field| {
            node(field.stored_name(), &field.data_type, field.stored_id(), (field.id, 0), ids)
        })
        .collect()
}

/// `owner` is the id of the nearest named field, and the number of arrays and maps inside it.
fn node(
    name: &str,
    data_type: &DataType,
    id: i32,
    owner: (i32, i32),
    ids: Option<&FieldIds>,
) -> Result<TypePtr, ParquetError> {
    let repetition = if data_type.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let inner = (owner.0, owner.1 + 1);
    let distance = inner.0.wrapping_mul(1024).wrapping_add(inner.1);
    let (below, above) =
        (NESTED_ID_BASE.wrapping_sub(distance), NESTED_ID_BASE.wrapping_add(distance));
    let repeated = |name, fields| {
        let group = Type::group_type_builder(name).with_repetition(Repetition::REPEATED);
        group.with_fields(fields).build().map(|group| vec![Arc::new(group)])
    };
    let (logical, fields) = match &data_type.kind {
        TypeKind::Row(fields) => (None, nodes(fields, ids)?),
        TypeKind::Array(element) => {
            let element_id = ids.map_or(Ok(above), |ids| id_types::element_id(ids, id))?;
            let element = node("element", element, element_id, inner, ids)?;
            (Some(LogicalType::List), repeated("list", vec![element])?)
        }
        TypeKind::Map(key, value) => {
            let (key_id, value_id) =
                ids.map_or(Ok((below, above)), |ids| id_types::entry_ids(ids, id))?;
            let key = node("key", &DataType::not_null(key.kind.clone()), key_id, inner, ids)?;
            let value = node("value", value, value_id, inner, ids)?;
            (Some(LogicalType::Map), repeated("key_value", vec![key, value])?)
        }
        kind => return leaf(name, kind, repetition, id, ids),
    };
    let group = Type::group_type_builder(name).with_repetition(repetition).with_id(Some(id));
    Ok(group.with_logical_type(logical).with_fields(fields).build()?.into())
}

fn leaf(
    name: &str,
    kind: &TypeKind,
    repetition: Repetition,
    id: i32,
    ids: Option<&FieldIds>,
) -> Result<TypePtr, ParquetError> {
    let of =
        |physical, logical| Type::primitive_type_builder(name, physical).with_logical_type(logical);
    let builder = match *kind {
        TypeKind::Boolean => of(Physical::BOOLEAN, None),
        TypeKind::TinyInt => of(Physical::INT32, Some(LogicalType::integer(8, true))),
        TypeKind::SmallInt => of(Physical::INT32, Some(LogicalType::integer(16, true))),
        TypeKind::Int => of(Physical::INT32, None),
        TypeKind::BigInt => of(Physical::INT64, None),
        TypeKind::Float => of(Physical::FLOAT, None),
        TypeKind::Double => of(Physical::DOUBLE, None),
        TypeKind::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale.into(), precision.into()));
            // The bits of the largest value and a sign, in whole bytes.
            let length = (10_u128.pow(precision.into()).ilog2() + 2).div_ceil(8);
            let builder = match precision {
                ..=9 => of(Physical::INT32, logical),
                10..=18 => of(Physical::INT64, logical),
                _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(length.cast_signed()),
            };
            builder.with_precision(precision.into()).with_scale(scale.into())
        }
        TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_) => {
            of(Physical::BYTE_ARRAY, Some(LogicalType::String))
        }
        TypeKind::Date => of(Physical::INT32, Some(LogicalType::Date)),
        TypeKind::Time(_) if ids.is_some() => {
            of(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS)))
        }
        TypeKind::Timestamp { precision: 7.., zoned } if ids.is_some() => {
            of(Physical::INT64, Some(LogicalType::timestamp(zoned, TimeUnit::NANOS)))
        }
        TypeKind::Time(_) => of(Physical::INT32, Some(LogicalType::time(true, TimeUnit::MILLIS))),
        TypeKind::Timestamp { precision: 7.., .. } => of(Physical::INT96, None),
        TypeKind::Timestamp { precision, zoned } => {
            let unit = if precision <= 3 { TimeUnit::MILLIS } else { TimeUnit::MICROS };
            of(Physical::INT64, Some(LogicalType::timestamp(zoned, unit)))
        }
        _ => match ids.and_then(|ids| ids.fixed.get(&id)) {
            Some(fixed) => {
                let logical = (*fixed == FixedBytes::Uuid).then_some(LogicalType::Uuid);
                of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(id_types::length(*fixed)?)
            }
            None => of(Physical::BYTE_ARRAY, None),
        },
    };
    Ok(builder.with_repetition(repetition).with_id(Some(id)).build()?.into())
}
