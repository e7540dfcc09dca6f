//! What is written loads back, and what is shown is safe.

use std::fs;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};

use super::*;
use crate::input::{self, InputOptions, OnRead};

fn load(path: &Path, schema: &SchemaRef) -> RecordBatch {
    let file = &input::sources(&[path.to_owned()], None, &|_| None).unwrap().files[0];
    let silent: OnRead = Arc::new(|_| {});
    let mut reader = input::read(file, &InputOptions::default(), schema.clone(), &silent).unwrap();
    reader.next().unwrap().unwrap().rows
}

fn load_text(text: &str, schema: &SchemaRef) -> RecordBatch {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    load(file.path(), schema)
}

#[test]
fn output_loads_back_with_equal_values() {
    let field = |name, data_type| Field::new(name, data_type, true);
    let key = Field::new("key", DataType::Int32, false);
    let schema = Arc::new(Schema::new(vec![
        field("text", DataType::Utf8),
        field("float", DataType::Float32),
        field("exact", DataType::Decimal128(38, 3)),
        field("bytes", DataType::Binary),
        field("at", DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))),
        field("time", DataType::Time32(TimeUnit::Millisecond)),
        Field::new_list("list", field("element", DataType::Date32), true),
        Field::new_map("map", "entries", key, field("value", DataType::Utf8), false, true),
        Field::new_struct("row", vec![Field::new("x", DataType::Float64, false)], true),
    ]));
    let rows = r#"
        {"text":"NA","float":"NaN","exact":1.234,"bytes":"00ff","at":"1969-12-31T23:59:59.999Z"}
        {"text":"","float":0.1,"bytes":"","time":"23:59:59.999","list":["+10000-01-01",null]}
        {}
        {"text":" a;\"\r\n\u009b","map":{"1":"NA","2":null},"row":{"x":"-inf"},"list":[]}"#;
    let original = load_text(rows, &schema);
    let folder = tempfile::tempdir().unwrap();
    for name in ["out.csv", "out.jsonl", "out.json", "out.parquet"] {
        let path = folder.path().join(name);
        let mut sink = RowSink::file(&path, &schema).unwrap();
        sink.write(&original).unwrap();
        assert!(!path.exists());
        assert_eq!(sink.finish().unwrap(), 4);
        let again = load(&path, &schema);
        assert_eq!(again.columns(), original.columns(), "{name}");
    }
    drop(RowSink::file(&folder.path().join("unfinished.csv"), &schema).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
}

#[test]
fn a_table_is_aligned_and_safe_for_a_terminal() {
    let fields = [("name", DataType::Utf8), ("n", DataType::Int64)];
    let schema =
        Arc::new(Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).to_vec()));
    let rows = load_text("name,n\n東京,1\n\"a\x1b\",100\nx,\n", &schema);
    let mut out = Vec::new();
    let mut sink = RowSink::text(&mut out, TextFormat::Table, &schema).unwrap();
    sink.write(&rows).unwrap();
    sink.finish().unwrap();
    let expected = "name        n\n-------  ----\n東京        1\na\\u{1b}   100\nx        NULL\n";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
    assert_eq!(escape("é\n\u{202e}"), "é\\n\\u{202e}");
}
