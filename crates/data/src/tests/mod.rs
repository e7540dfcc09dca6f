//! Tests of the data path, and what they share.

mod digest;
mod foreign_layouts;
mod lossless_cast;
mod random;
mod read;
mod table;
mod write;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType as Arrow;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use lakelatch_core::types::parse_fields;
use lakelatch_core::{DataFile, ReadError, Schema};
use lakelatch_protocol::storage::Storage;

use self::table::{evolved, table};
use super::{FileWriter, LosslessCast, WriteSettings, read_file};

fn schema(columns: &str) -> Arc<Schema> {
    table(parse_fields(columns).unwrap(), &[], &[])
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// An array from values separated by `|`, where `-` is null.
fn parse(values: &str, data_type: &Arrow) -> ArrayRef {
    let texts = StringArray::from_iter(values.split('|').map(|text| (text != "-").then_some(text)));
    let array = cast(&texts, data_type).unwrap();
    assert_eq!(array.logical_null_count(), values.split('|').filter(|text| *text == "-").count());
    array
}

/// The inverse of [`parse`].
fn show(array: &ArrayRef) -> String {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("-")).unwrap();
    Vec::from_iter((0..array.len()).map(|row| formatter.value(row).to_string())).join("|")
}

fn cast_to_table(schema: &Arc<Schema>, batch: &RecordBatch) -> RecordBatch {
    LosslessCast::new(schema.fields()).cast(batch).unwrap()
}

fn writer(storage: Arc<dyn Storage>, schema: &Arc<Schema>, stage_locally: bool) -> FileWriter {
    let staging = stage_locally.then_some(crate::Staging::Disk);
    let settings = WriteSettings { prefix: "data-x-".into(), created_ms: 7, staging };
    FileWriter::new(storage, schema.clone(), settings).unwrap()
}

async fn write(
    storage: Arc<dyn Storage>,
    schema: &Arc<Schema>,
    batches: &[RecordBatch],
) -> Vec<DataFile> {
    let mut writer = writer(storage, schema, false);
    for batch in batches {
        writer.write(&cast_to_table(schema, batch)).await.unwrap();
    }
    writer.finish().await.unwrap().files
}

/// All columns of `table`, from a file that was written with `stored`.
async fn read_as(
    storage: Arc<dyn Storage>,
    entry: &DataFile,
    stored: &Arc<Schema>,
    table: &Arc<Schema>,
) -> Result<RecordBatch, ReadError> {
    let all = Vec::from_iter(0..table.fields().len());
    let rows = read_file(storage, entry, stored.clone(), table.clone(), &all);
    Ok(concat_batches(&table.to_arrow(), &rows.try_collect::<Vec<_>>().await?).unwrap())
}
