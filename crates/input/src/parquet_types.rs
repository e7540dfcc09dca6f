//! The Arrow types in which a Parquet file's values arrive as their writer meant them.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::compute::{cast, min};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

const EXTENSION_NAME: &str = "ARROW:extension:name";
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const JULIAN_DAY_OF_1970: i128 = 2_440_588;
/// 15 October 1582, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// Which units hold all values of an INT96 column exactly.
#[derive(Clone, Copy)]
pub(crate) struct Int96Fit {
    pub(crate) microseconds: bool,
    pub(crate) nanoseconds: bool,
}

/// Reads the INT96 column `leaf`. The parquet crate would wrap or cut its values without a word.
pub(crate) fn int96_fit(
    file: &File,
    metadata: &ParquetMetaData,
    leaf: usize,
) -> Result<Int96Fit, ParquetError> {
    let (file, mut fit) =
        (Arc::new(file.try_clone()?), Int96Fit { microseconds: true, nanoseconds: true });
    for group in metadata.row_groups() {
        let chunk = group.column(leaf);
        let pages =
            SerializedPageReader::new(file.clone(), chunk, group.num_rows().try_into()?, None)?;
        let mut reader =
            ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
        loop {
            let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
            if reader.read_records(8192, Some(&mut defined), Some(&mut repeated), &mut values)?.2
                == 0
            {
                break;
            }
            for value in values {
                let &[low, high, day] = value.data() else { continue };
                let within = (u64::from(high) << 32 | u64::from(low)).cast_signed();
                let days = i128::from(day.cast_signed()) - JULIAN_DAY_OF_1970;
                let nanos = days * NANOS_PER_DAY + i128::from(within);
                fit.nanoseconds &= i64::try_from(nanos).is_ok();
                fit.microseconds &= nanos % 1000 == 0 && i64::try_from(nanos / 1000).is_ok();
            }
        }
    }
    Ok(fit)
}

/// The type for each column of a file. `zoned` says if the table wants instants in a column.
///
/// `fields` are what the parquet crate chose, and `unit` finds that of an INT96 leaf by its number.
pub(crate) fn retype<E>(
    fields: &Fields,
    metadata: &ParquetMetaData,
    zoned: impl Fn(&str) -> bool,
    mut unit: impl FnMut(usize) -> Result<TimeUnit, E>,
) -> Result<Fields, E> {
    let mut leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
    let column = |column: &FieldRef| {
        map_leaves(column, &mut |field| {
            let Some((number, leaf)) = leaves.next() else { return Ok(field) };
            Ok(match (field.data_type(), leaf.logical_type_ref(), leaf.converted_type()) {
                (DataType::Timestamp(TimeUnit::Nanosecond, zone), ..)
                    if leaf.physical_type() == Physical::INT96 =>
                {
                    // INT96 does not say whether it is an instant. Spark's and Hive's are.
                    let zone = zone.clone().or(zoned(column.name()).then(|| "UTC".into()));
                    field.with_data_type(DataType::Timestamp(unit(number)?, zone))
                }
                (DataType::FixedSizeBinary(16), Some(LogicalType::Uuid), _) => {
                    extended(field, "arrow.uuid")
                }
                (DataType::Utf8, _, ConvertedType::JSON) => extended(field, "arrow.json"),
                (DataType::Binary, _, ConvertedType::ENUM) => field.with_data_type(DataType::Utf8),
                _ => field,
            })
        })
    };
    fields.iter().map(column).collect()
}

/// Writers other than Arrow's give such a type only in Parquet's own terms.
fn extended(mut field: Field, name: &str) -> Field {
    if field.extension_type_name().is_none() {
        field.metadata_mut().insert(EXTENSION_NAME.to_owned(), name.to_owned());
    }
    field
}

/// Changes each field without children, in the order of Parquet's columns.
fn map_leaves<E>(
    field: &FieldRef,
    change: &mut dyn FnMut(Field) -> Result<Field, E>,
) -> Result<FieldRef, E> {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(map_leaves(item, change)?),
        DataType::LargeList(item) => DataType::LargeList(map_leaves(item, change)?),
        DataType::ListView(item) => DataType::ListView(map_leaves(item, change)?),
        DataType::LargeListView(item) => DataType::LargeListView(map_leaves(item, change)?),
        DataType::FixedSizeList(item, size) => {
            DataType::FixedSizeList(map_leaves(item, change)?, *size)
        }
        DataType::Map(entries, sorted) => DataType::Map(map_leaves(entries, change)?, *sorted),
        DataType::Struct(members) => DataType::Struct(
            members.iter().map(|member| map_leaves(member, change)).collect::<Result<_, E>>()?,
        ),
        _ => return change(Field::clone(field)).map(Arc::new),
    };
    Ok(Arc::new(Field::clone(field).with_data_type(data_type)))
}

/// Whether a field holds timestamps with a zone, at any depth.
pub(crate) fn holds_instants(field: &FieldRef) -> bool {
    let refuse_instant = &mut |leaf: Field| match leaf.data_type() {
        DataType::Timestamp(_, Some(_)) => Err(()),
        _ => Ok(leaf),
    };
    map_leaves(field, refuse_instant).is_err()
}

/// Whether Spark says that it counted the file's early days in the Julian calendar.
pub(crate) fn has_julian_days(metadata: &ParquetMetaData) -> bool {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    pairs.any(|pair| match (pair.key.as_str(), pair.value.as_deref()) {
        ("org.apache.spark.version", Some(version)) => version.starts_with("2."),
        (key, _) => {
            ["org.apache.spark.legacyDateTime", "org.apache.spark.legacyINT96"].contains(&key)
        }
    })
}

/// Whether an array holds a day that the Julian and the Gregorian calendar name differently.
pub(crate) fn holds_early_days(data: &ArrayData) -> Result<bool, ArrowError> {
    let ticks_per_day: i64 = match data.data_type() {
        DataType::Date32 => 1,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
        _ => {
            let mut children = data.child_data().iter();
            return children.try_fold(false, |found, it| Ok(found || holds_early_days(it)?));
        }
    };
    let ticks = cast(&make_array(data.clone()), &DataType::Int64)?;
    let least = min(ticks.as_primitive::<Int64Type>());
    Ok(least.is_some_and(|least| least < FIRST_GREGORIAN_DAY * ticks_per_day))
}
