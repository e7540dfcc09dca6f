//! Classic checkpoints: a state's actions as the rows of a Parquet file.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::writer::{LineDelimited, WriterBuilder};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::action::Actions;
use crate::{Error, Result, quote};

const BATCH_ROWS: usize = 4096;
const ROW_GROUP_ROWS: usize = 1 << 16;
/// The actions that a state needs if it does not follow its files.
const HEAD_ACTIONS: [&str; 3] = ["protocol", "metaData", "domainMetadata"];

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let field = |name: &str, kind| Field::new(name, kind, true);
    let group = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let list = |name: &str| Field::new_list(name, field("element", Utf8), true);
    let map = |name: &str| {
        Field::new_map(
            name,
            "key_value",
            Field::new("key", Utf8, false),
            field("value", Utf8),
            false,
            true,
        )
    };
    let file = |own: Vec<Field>| {
        let shared = [
            field("path", Utf8),
            map("partitionValues"),
            field("size", Int64),
            field("dataChange", Boolean),
        ];
        shared.into_iter().chain(own).collect()
    };
    let versions = ["minReaderVersion", "minWriterVersion"].map(|name| field(name, Int32));
    let metadata = vec![
        field("id", Utf8),
        field("name", Utf8),
        field("description", Utf8),
        group("format", vec![field("provider", Utf8), map("options")]),
        field("schemaString", Utf8),
        list("partitionColumns"),
        field("createdTime", Int64),
        map("configuration"),
    ];
    let domain =
        vec![field("domain", Utf8), field("configuration", Utf8), field("removed", Boolean)];
    Schema::new(vec![
        group("protocol", [versions, [list("readerFeatures"), list("writerFeatures")]].concat()),
        group("metaData", metadata),
        group(
            "txn",
            vec![field("appId", Utf8), field("version", Int64), field("lastUpdated", Int64)],
        ),
        group("domainMetadata", domain),
        group(
            "remove",
            file(vec![field("deletionTimestamp", Int64), field("extendedFileMetadata", Boolean)]),
        ),
        group(
            "add",
            file(vec![field("modificationTime", Int64), field("stats", Utf8), map("tags")]),
        ),
    ])
}

/// The checkpoint that holds `actions`.
pub fn encode(actions: &Actions) -> Result<Vec<u8>> {
    let write = || -> Result<_, Box<dyn std::error::Error>> {
        let schema = Arc::new(schema());
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        let (mut decoder, mut rows) = (ReaderBuilder::new(schema).build_decoder()?, actions.rows());
        loop {
            decoder.serialize(&rows.by_ref().take(BATCH_ROWS).collect::<Vec<_>>())?;
            let Some(batch) = decoder.flush()? else { return Ok(writer.into_inner()?) };
            writer.write(&batch)?;
            if writer.in_progress_rows() >= ROW_GROUP_ROWS {
                writer.flush()?;
            }
        }
    };
    write().map_err(|cause| Error::Invalid(format!("cannot encode a checkpoint: {}", quote(cause))))
}

/// The hint that names the checkpoint of `actions`.
pub fn encode_hint(version: u64, actions: &Actions) -> Vec<u8> {
    format!(r#"{{"version":{version},"size":{}}}"#, actions.count()).into_bytes()
}

/// Adds the actions in one part of a checkpoint. Those that grow with the table are read only
/// `with_files`.
pub fn decode(bytes: Bytes, with_files: bool, actions: &mut Actions) -> Result<()> {
    // Parquet's decoder may panic on bad bytes.
    let decoded = catch_unwind(AssertUnwindSafe(|| read(bytes, with_files, actions)));
    decoded.unwrap_or_else(|_| Err(damaged("it is not valid Parquet")))
}

fn read(bytes: Bytes, with_files: bool, actions: &mut Actions) -> Result<()> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder =
        ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).map_err(damaged)?;
    let known = schema();
    let is_wanted = |path: &[String]| {
        let [action, name, ..] = path else { return false };
        let fields = known.field_with_name(action).map(Field::data_type);
        (with_files || HEAD_ACTIONS.contains(&action.as_str()))
            && matches!(fields, Ok(DataType::Struct(fields)) if fields.find(name).is_some())
    };
    let leaves = builder.parquet_schema().columns().iter().enumerate();
    let leaves = leaves.filter(|(_, leaf)| is_wanted(leaf.path().parts())).map(|(index, _)| index);
    let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves);
    for batch in
        builder.with_projection(mask).with_batch_size(BATCH_ROWS).build().map_err(damaged)?
    {
        let batch = batch.map_err(damaged)?;
        if batch.columns().iter().all(|column| column.null_count() == column.len()) {
            continue;
        }
        // With nulls spelled out, a null partition value keeps its key.
        let mut writer =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(&batch).map_err(damaged)?;
        actions.read(&writer.into_inner())?;
    }
    Ok(())
}

fn damaged(cause: impl Display) -> Error {
    Error::Corrupt(format!("not a checkpoint: {}", quote(cause)))
}
