//! A format that is read by field id, and Parquet files as other writers make them.

use std::sync::Arc;

use crate::{FileWriter, LosslessCast, WriteSettings, read_file};
use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType as Arrow, Field as ArrowField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::{Stream, TryStreamExt};
use lakelatch_core::types::{Field, number_fields, parse_fields};
use lakelatch_core::{
    Capabilities, DataFile, Error, FieldIds, PartitionSpec, ReadError, Result, Schema, SchemaId,
    TableSpec,
};
use lakelatch_protocol::storage::{Path, Storage};
use lakelatch_testkit::SimStore;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::file::metadata::ParquetMetaDataReader;

use crate::tests::table::{Folders, plain_capabilities};

pub(crate) type Store = Arc<dyn Storage>;

pub(crate) fn store() -> Store {
    SimStore::new(0).connect()
}

pub(crate) fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

/// Columns whose fields are numbered from 1, each before those inside it.
pub(crate) fn fields(columns: &str) -> Vec<Field> {
    let mut fields = parse_fields(columns).unwrap();
    number_fields(&mut fields, &mut 1);
    fields
}

pub(crate) fn capabilities(ids: FieldIds) -> Capabilities {
    Capabilities {
        counts_deleted_rows: true,
        names_file_formats: false,
        allows_extra_columns: true,
        records_paths: true,
        field_ids: Some(Arc::new(ids)),
        ..plain_capabilities()
    }
}

pub(crate) fn table_of(fields: Vec<Field>, keys: &[&str], can: Capabilities) -> Arc<Schema> {
    let spec = PartitionSpec::parse(&fields, &strings(keys)).unwrap();
    let table = TableSpec { fields, ..TableSpec::default() };
    Arc::new(Schema::with_spec(SchemaId(0), table, spec, Arc::new(Folders::Flat), can))
}

pub(crate) fn table(columns: &str, keys: &[&str]) -> Arc<Schema> {
    table_with(columns, keys, FieldIds::default())
}

pub(crate) fn table_with(columns: &str, keys: &[&str], ids: FieldIds) -> Arc<Schema> {
    table_of(fields(columns), keys, capabilities(ids))
}

/// An array from values separated by `|`, where `-` is null.
pub(crate) fn array(values: &str, data_type: Arrow) -> ArrayRef {
    let texts = StringArray::from_iter(values.split('|').map(|text| (text != "-").then_some(text)));
    let array = cast(&texts, &data_type).unwrap();
    assert_eq!(array.null_count(), texts.null_count());
    array
}

/// A column of another writer, with an id unless that is 0.
pub(crate) type Column<'a> = (&'a str, i32, ArrayRef);

pub(crate) fn structs(columns: Vec<Column<'_>>, valid: Option<&[bool]>) -> StructArray {
    let field = |(name, id, values): &Column<'_>| {
        let field = ArrowField::new(*name, values.data_type().clone(), true);
        match id {
            0 => field,
            id => field.with_metadata([(PARQUET_FIELD_ID_META_KEY, id.to_string())]),
        }
    };
    let fields = columns.iter().map(field).collect();
    StructArray::new(fields, columns.into_iter().map(|it| it.2).collect(), valid.map(Into::into))
}

pub(crate) fn batch(columns: Vec<Column<'_>>) -> RecordBatch {
    structs(columns, None).into()
}

/// Stores a file as another writer would, and describes it as one of an unpartitioned table.
pub(crate) async fn put(store: &Store, name: &str, columns: Vec<Column<'_>>) -> DataFile {
    let (batch, path) = (batch(columns), Path::parse(name).unwrap());
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let bytes = writer.into_inner().unwrap();
    let size = bytes.len() as u64;
    store.put_new(&path, bytes.into()).await.unwrap();
    DataFile::new(path, size, batch.num_rows() as u64, SchemaId(0), [].into())
}

pub(crate) async fn write(
    store: &Store,
    schema: &Arc<Schema>,
    rows: &RecordBatch,
) -> Result<Vec<DataFile>> {
    let settings = WriteSettings { prefix: "data-".into(), created_ms: 7, staging: None };
    let mut writer = FileWriter::new(store.clone(), schema.clone(), settings)?;
    writer.write(&LosslessCast::new(schema.fields()).cast(rows)?).await?;
    Ok(writer.finish().await?.files)
}

/// Rows separated by `; `, with `-` for null.
pub(crate) fn show(rows: &RecordBatch) -> String {
    let options = FormatOptions::new().with_null("-");
    let columns = rows.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap());
    let columns = Vec::from_iter(columns);
    let row = |at| Vec::from_iter(columns.iter().map(|it| it.value(at).to_string())).join(" ");
    Vec::from_iter((0..rows.num_rows()).map(row)).join("; ")
}

pub(crate) async fn collect(
    schema: &Schema,
    rows: impl Stream<Item = Result<RecordBatch, ReadError>>,
) -> Result<RecordBatch> {
    let batches: Vec<_> = rows.try_collect().await.map_err(Error::from)?;
    Ok(concat_batches(&schema.to_arrow(), &batches).unwrap())
}

pub(crate) async fn read(store: &Store, schema: &Arc<Schema>, file: &DataFile) -> Result<String> {
    let all = Vec::from_iter(0..schema.fields().len());
    let rows = read_file(store.clone(), file, schema.clone(), schema.clone(), &all);
    Ok(show(&collect(schema, rows).await?))
}

/// The lines of a file's Parquet schema, without its root and its closing braces.
pub(crate) async fn parquet_schema(store: &Store, file: &DataFile) -> Vec<String> {
    let bytes = store.get_range(&file.path, 0..file.size).await.unwrap();
    let (footer, mut text) = (ParquetMetaDataReader::new().parse_and_finish(&bytes), Vec::new());
    parquet::schema::printer::print_schema(&mut text, footer.unwrap().file_metadata().schema());
    let text = String::from_utf8(text).unwrap();
    text.lines().skip(1).map(str::trim).filter(|it| *it != "}").map(Into::into).collect()
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, words: &str) {
    let message = result.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
