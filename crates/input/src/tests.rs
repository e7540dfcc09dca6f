//! Files as people save them, and the rows or the message that each must give.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::util::display::array_value_to_string;
use clap::Parser;

use crate::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: InputOptions,
}

#[derive(Debug)]
struct Loaded {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    notes: String,
}

fn load_path(path: &Path, flags: &[&str], target: Option<SchemaRef>) -> Result<Loaded> {
    let options = Flags::parse_from(["test"].iter().chain(flags)).options;
    let files = sources(&[path.to_owned()], None, &|_| None)?.files;
    let silent: OnRead = Arc::new(|_| {});
    let (schema, mut notes) = match target {
        Some(schema) => (schema, String::new()),
        None => infer_schema(&files, &options, &silent)
            .map(|found| (found.schema, found.notes.concat()))?,
    };
    let mut batches = Vec::new();
    for file in &files {
        let total = Arc::new(AtomicU64::new(0));
        let counter = total.clone();
        let progress: OnRead =
            Arc::new(move |bytes| _ = counter.fetch_add(bytes, Ordering::Relaxed));
        let mut reader = read(file, &options, schema.clone(), &progress)?;
        for batch in &mut reader {
            batches.push(batch?.rows);
        }
        assert_eq!(total.load(Ordering::Relaxed), file.size);
        notes += &reader.notes().join("\n");
    }
    Ok(Loaded { schema, batches, notes })
}

fn load(content: impl AsRef<[u8]>, flags: &[&str], target: Option<SchemaRef>) -> Result<Loaded> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    load_path(file.path(), flags, target)
}

/// The names and the rows, with commas between the cells and nothing for null.
fn print(loaded: &Loaded) -> String {
    let cell = |column: &ArrayRef, row| match column.data_type() {
        // Arrow prints an offset without a database of zones, but not a name.
        DataType::Timestamp(unit, Some(_)) => {
            let at_offset = DataType::Timestamp(*unit, Some("+00:00".into()));
            array_value_to_string(&cast(column, &at_offset).unwrap(), row).unwrap()
        }
        _ => array_value_to_string(column, row).unwrap(),
    };
    let names = Vec::from_iter(loaded.schema.fields().iter().map(|field| field.name().clone()));
    let rows = loaded.batches.iter().flat_map(|batch| {
        (0..batch.num_rows())
            .map(move |row| Vec::from_iter(batch.columns().iter().map(|column| cell(column, row))))
    });
    [names].into_iter().chain(rows).map(|cells| cells.join(",") + "\n").collect()
}

fn csv(content: impl AsRef<[u8]>, flags: &[&str]) -> String {
    print(&load(content, flags, None).unwrap())
}

fn gzip(content: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn untidy_files_equal_the_clean_one() {
    let clean = "id,city,fare,day\n1,Zürich,1234.5,2024-02-01\n2,,1.234,2024-02-13\n";
    let body = clean.split_once('\n').unwrap().1;
    let files: Vec<Vec<u8>> = vec![
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace(',', "\t").into(),
        clean.replace(',', " | ").into(),
        clean.replace('\n', ",\n").into(),
        format!("id,city,fare,day\n{}", body.replace('\n', ",\n")).into(),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        format!("Trips,,,\nMade:,2024-03-01,,\n,,,\n{clean},,,\n\n").into(),
        "id;city;fare;day\n1;Zürich;1.234,5;01/02/2024\n2;NA;1,234;13/02/2024".into(),
        "id,city,fare,day\n1,Zürich,\"1,234.5\",2/1/2024\n2,NULL,1.234,2/13/2024".into(),
        "id,city,fare,day\n1,Zürich,1 234.5,\"Feb 1, 2024\"\n2,NULL,1.234,13 Feb 2024".into(),
        clean.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        encoding_rs::WINDOWS_1252.encode(clean).0.into(),
        [gzip("id,city,fare,day\n"), gzip(body)].concat(),
        r#"[{"id":1,"city":"Z\u00fcrich","fare":1234.5,"day":"2024-02-01"},
            {"day":"2024-02-13","fare":1.234,"ID":2}]"#
            .into(),
    ];
    for file in files {
        assert_eq!(csv(&file, &[]), clean, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn types_hold_every_value() {
    let cases = [
        ("1\nNA\n-2", DataType::Int64),
        ("1\n2.5\nNaN\n0.10000000000000001", DataType::Float64),
        ("9007199254740993\n0.5", DataType::Decimal128(38, 1)),
        ("10000000000000000000", DataType::Decimal128(38, 0)),
        ("1e999", DataType::Utf8),
        ("12\n007", DataType::Utf8),
        ("NA", DataType::Utf8),
        ("TRUE\nfalse", DataType::Boolean),
        ("1:45 PM\n13:45:00.250", DataType::Time32(TimeUnit::Millisecond)),
        ("13:45:00.2501", DataType::Utf8),
        ("2024-01-01\n2024-01-01 10:00", DataType::Timestamp(TimeUnit::Microsecond, None)),
        (
            "2024-01-01T10:00:00.123456789+01:00",
            DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        ),
        ("2024-01-01T10:00Z\n2024-01-01T10:00", DataType::Utf8),
    ];
    for (values, expected) in cases {
        let loaded = load(format!("a\n{values}\n"), &[], None).unwrap();
        assert_eq!(loaded.schema.field(0).data_type(), &expected, "{values}");
    }
}

#[test]
fn a_stray_word_among_numbers_is_noted() {
    let notes = load("a\n#DIV/0!\n1\n2\n3\n", &[], None).unwrap().notes;
    assert!(notes.contains("\"#DIV/0!\" on line 2"), "{notes}");
}

#[test]
fn json_takes_the_bare_words_that_python_writes() {
    let rows = r#"{"a":NaN,"b":"NaN x"} {"a":-Infinity} {"a":1.5}"#;
    assert_eq!(csv(rows, &[]), "a,b\nNaN,NaN x\n-inf,\n1.5,\n");
}

#[test]
fn what_comes_late_in_a_file_still_counts() {
    let mut file = format!("n;day;city\n{}", "1,234;01/02/2024;Oslo\n".repeat(30_000)).into_bytes();
    file.extend(b"2,5;01/13/2024;Malm\xf6\n");
    let loaded = load(file, &[], None).unwrap();
    let text = print(&loaded);
    assert!(text.starts_with("n,day,city\n1.234,2024-01-02,Oslo\n"));
    assert!(text.ends_with("2.5,2024-01-13,Malmö\n"));
    assert!(loaded.notes.contains("windows-1252"));
    assert!(loaded.batches.len() > 1);
}

#[test]
fn a_date_must_agree_with_its_pattern() {
    let load = |text, pattern| {
        let schema = Schema::new(vec![Field::new("a", DataType::Date32, true)]);
        load(format!("a\n{text}\n"), &["--date-format", pattern], Some(schema.into()))
    };
    for (text, pattern) in [
        ("31/01/24", "%d/%m/%Y"),
        ("31/01/00 00:00:00.0000", "%d/%m/%Y"),
        ("25/02/2024", "%m/%d/%Y"),
        ("2024-01-31", "%Y-%d-%m"),
    ] {
        assert!(load(text, pattern).unwrap_err().to_string().contains("is not a date"), "{text}");
    }
    assert_eq!(print(&load("31/01/0024", "%d/%m/%Y").unwrap()), "a\n0024-01-31\n");
    assert_eq!(print(&load("01.02.2024", "%m.%d.%y").unwrap()), "a\n2024-01-02\n");
    assert_eq!(print(&load("25.02.2024", "%m/%d/%Y").unwrap()), "a\n2024-02-25\n");
}

#[test]
fn flags_decide_what_the_file_does_not() {
    assert_eq!(csv("a;b\n1,234;x\n", &["--decimal", "point"]), "a,b\n1234,x\n");
    assert_eq!(csv("a\n01/02/2024\n", &["--date-order", "day-first"]), "a\n2024-02-01\n");
    assert_eq!(csv("a\n01/02/24\n", &["--date-format", "%m/%d/%y"]), "a\n2024-01-02\n");
    assert_eq!(
        csv("a\n2024-01-01 10:00\n", &["--utc-offset", "+01:00"]),
        "a\n2024-01-01T09:00:00Z\n"
    );
    assert_eq!(csv("a,b\nNA,1\n", &["--null", ""]), "a,b\nNA,1\n");
    assert_eq!(csv("x\n1,2\n", &["--skip-rows", "1", "--no-header"]), "column_1,column_2\n1,2\n");
    assert!(load("a,b\nNA,1\n", &[], None).unwrap().notes.contains("--null"));
}

#[test]
fn faults_name_their_place_and_cause() {
    let target = Arc::new(Schema::new(vec![
        Field::new("a", DataType::Utf8, true),
        Field::new("b", DataType::Int8, false),
        Field::new("c", DataType::Date32, true),
        Field::new("d", DataType::Decimal128(4, 1), true),
    ]));
    let deep = format!("{{\"a\":{}", "[".repeat(33));
    let wide = ",".repeat(COLUMNS_MAX);
    let packed = gzip("a,b\nx,1\n");
    let cases: [(&[u8], &str); 17] = [
        (b"a,b\n\"x\ny\",1\n\"x\ny\",128\n", "line 5, column \"b\": \"128\" is not a whole"),
        (b"a,b\nx,1.5\n", "\"1.5\" is not a whole"),
        (b"a,b\nx,\x1b[2J\n", "\"\\u{1b}[2J\""),
        (b"a,b\nx,\n", "line 2, column \"b\": the value is empty"),
        (b"b,d\n1,0.25\n", "DECIMAL(4, 1)"),
        (b"b;d\n1;1,200\n", "--decimal"),
        (b"b,c\n1,01/02/2024\n", "--date-order"),
        (b"a\nx\n", "column \"b\": missing"),
        (b"b,e\n1,2\n", "column \"e\": not in the table"),
        (b"a,b\nx,1\n\"y,2\n", "line 3: a quote is never closed"),
        (b"a,b\nx,1\nx,1,2\n", "line 3: the row has 3 cells"),
        (b"{\"b\":1}\n\n{\"b\":1,\"B\":2}", "line 3, column \"B\": given twice"),
        (b"[{\"b\":1},", "never closed"),
        (b"PK\x03\x04", "spreadsheet"),
        (&packed[..packed.len() - 4], "truncated"),
        (deep.as_bytes(), "nested more than 32"),
        (wide.as_bytes(), "more than 10000 columns"),
    ];
    for (content, expected) in cases {
        let message = load(content, &[], Some(target.clone())).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    for empty in ["", "a,b\n", "[]"] {
        assert!(load(empty, &[], Some(target.clone())).unwrap().batches.is_empty());
    }
}

#[test]
fn a_row_beyond_the_limit_is_refused_without_reading_on() {
    let endless = std::io::Read::chain(&b"a\n\""[..], std::io::repeat(b'x'));
    let text = text::Text::new(Box::new(endless), b"a", None).unwrap();
    let mut file = csv::CsvFile::open(text, &InputOptions::default()).unwrap();
    assert!(file.next_row().unwrap_err().to_string().starts_with("line 2: the row is longer"));
}

#[test]
fn absent_keys_in_arrays_count_against_memory() {
    let keys = Vec::from_iter((0..1000).map(|key| format!("\"k{key}\":1"))).join(",");
    let row = |empties: usize| format!("{{\"a\":[{{{keys}}}{}]}}\n", ",{}".repeat(empties));
    let message = load(row(20_000), &[], None).unwrap_err().to_string();
    assert!(message.contains("line 1, column \"a\": the row's arrays and maps"), "{message}");
    assert_eq!(load(row(600).repeat(2), &[], None).unwrap().batches.len(), 2);
}

#[test]
fn json_in_a_string_is_unwrapped_once() {
    let list = Field::new_list("a", Field::new("element", DataType::Int64, true), true);
    let load = |row| load(row, &[], Some(Arc::new(Schema::new(vec![list.clone()]))));
    assert_eq!(print(&load(r#"{"a":"[1]"}"#).unwrap()), "a\n[1]\n");
    assert!(load(r#"{"a":"\"[1]\""}"#).unwrap_err().to_string().contains("is not a JSON array"));
}

#[test]
fn folders_give_stable_keys_and_united_columns() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for (name, content) in
        [("x/a.csv", "ID,b\n1,x\n"), ("y/a.csv", "c,id\ntrue,2.5\n"), ("y/_SUCCESS", "")]
    {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), content).unwrap();
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(root, root.join("x/loop")).unwrap();
    let keys = |arguments: &[PathBuf], root| {
        sources(arguments, root, &|_| None)
            .map(|found| Vec::from_iter(found.files.into_iter().map(|file| file.key)))
    };
    let files = [root.join("y/a.csv"), root.join("x/a.csv"), root.join("y/../x/a.csv")];
    assert_eq!(keys(&[root.into()], None).unwrap(), ["x/a.csv", "y/a.csv"]);
    assert_eq!(keys(&files, Some(root)).unwrap(), ["x/a.csv", "y/a.csv"]);
    assert_eq!(keys(&files[1..], None).unwrap(), ["a.csv"]);
    assert!(keys(&files, None).unwrap_err().to_string().contains("--root"));
    let loaded = load_path(root, &[], None).unwrap();
    assert_eq!(print(&loaded), "id,b,c\n1.0,x,\n2.5,,true\n");
}

#[test]
fn extension_types_reach_the_schema_and_the_batches() {
    use ::parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
    use ::parquet::schema::{parser::parse_message_type, types::SchemaDescriptor};
    use arrow::array::{BinaryArray, FixedSizeBinaryArray, StringArray};

    let ids = FixedSizeBinaryArray::try_from_iter([[7; 16]].into_iter()).unwrap();
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(ids)),
        ("doc", Arc::new(StringArray::from(vec!["{}"]))),
        ("kind", Arc::new(BinaryArray::from(vec![&b"red"[..]]))),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let stored = "message m { required fixed_len_byte_array(16) id (UUID); \
                  required binary doc (JSON); required binary kind (ENUM); }";
    let stored = SchemaDescriptor::new(parse_message_type(stored).unwrap().into());
    let options =
        ArrowWriterOptions::new().with_parquet_schema(stored).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
    writer.write(&rows).unwrap();
    let loaded = load(writer.into_inner().unwrap(), &[], None).unwrap();
    for schema in [&loaded.schema, loaded.batches[0].schema_ref()] {
        let names = schema.fields().iter().map(|field| field.extension_type_name());
        assert_eq!(Vec::from_iter(names), [Some("arrow.uuid"), Some("arrow.json"), None]);
        assert_eq!(schema.field(2).data_type(), &DataType::Utf8);
    }
}
