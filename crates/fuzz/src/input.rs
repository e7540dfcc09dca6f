//! Input files: their encoding, format, layout, numbers and dates.

use std::io::{Seek, Write};
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use clap::Parser;
use lakelatch_input::{InputError, InputOptions, OnRead, Source, infer_schema, read};
use tempfile::NamedTempFile;

use crate::samples::{NESTED, SCALARS, schema};
use crate::{accepted, choose, chosen};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: InputOptions,
}

static OPTIONS: LazyLock<[InputOptions; 10]> = LazyLock::new(|| {
    let flags = [
        "",
        "--no-header --keep-spaces",
        "--decimal comma --date-order day-first --utc-offset +01:00",
        "--date-format %Y%m%d --null ?",
        "--skip-rows 1 --delimiter tab",
        "--encoding shift_jis",
        "--input-format json",
        "--input-format csv --encoding utf-16le",
        "--escapes all --quote=",
        "--escapes quotes --quote '",
    ];
    flags.map(|flags| {
        Flags::parse_from(["fuzz"].into_iter().chain(flags.split_whitespace())).options
    })
});

/// An existing table, whose types a file does not choose.
pub(crate) static TABLE: LazyLock<SchemaRef> = LazyLock::new(|| {
    let nested = NESTED.replace("id BIGINT NOT NULL", "t TIME(3)").replace(" m ", " map ");
    schema(&format!("{SCALARS}, {nested}"), &[], &[]).to_schema().unwrap().to_arrow()
});

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let clean = "e,j,g,l\n1,Zürich,1234.5,2024-02-01\n2,\"a,\"\"b\"\"\",1e-3,2024-02-13\n";
    let texts = [
        clean,
        "sep=;\r\nTrips\r\n\r\nh;l;m\r\n1.234,5;01/02/2024;1 Feb 2024 1:45 PM\r\n(2,0);13/02/2024;NA",
        "a\tt\tn\tf\ntrue\t13:45:00.250\t2024-01-01T10:00:00.123+01:00\t-inf\n",
        "i|a b\n1 234.5|[\"00ff\"]\n",
        r#"{"b":1,"map":{"k":{"x":"2024-01-01","y":1.5}},"g":NaN} {"a b":["0x00"],"j":"\u00fc"}"#,
        r#"[{"c":-3,"map":[["k",null]]},{"k":[{"z":[1.0]}]}]"#,
    ];
    let utf16 = Vec::from_iter(clean.encode_utf16().flat_map(u16::to_le_bytes));
    let latin = Vec::from_iter(clean.chars().map(|character| character as u8));
    let mut seeds = Vec::from_iter(texts.map(|text| chosen(0, text)));
    seeds.extend([chosen(0, latin), chosen(0, &utf16), chosen(7, utf16), chosen(1, clean)]);
    seeds.extend([chosen(2, "g;m\n1,5;01.02.2024 10:00\n"), chosen(3, "l,d\n20240102,?\n")]);
    seeds.extend([
        chosen(4, "title\nd\te\n1\t2\n"),
        chosen(5, b"j\n\x93\x8c\n"),
        chosen(6, texts[4]),
        chosen(8, "j\te\n\"a\\tb\\\\\t\\N\n\\.\n"),
        chosen(9, "j,e\n'a\\'b''',1\n"),
    ]);
    seeds
}

/// The input chooses some flags, and is the file. It is read into an existing table and a new one.
pub(crate) fn run(bytes: &[u8]) -> bool {
    thread_local!(static FILE: NamedTempFile = NamedTempFile::new().unwrap());
    let (choice, content) = choose(bytes, OPTIONS.len());
    let (options, size) = (&OPTIONS[choice], content.len() as u64);
    let path = FILE.with(|named| {
        let mut file = named.as_file();
        file.rewind()
            .and_then(|()| file.write_all(content))
            .and_then(|()| file.set_len(size))
            .unwrap();
        named.path().to_owned()
    });
    let source = Source { path, size, ..Source::default() };
    let silent: OnRead = Arc::new(|_| {});
    let rows = |schema: &SchemaRef| -> Result<Vec<RecordBatch>, InputError> {
        let mut reader = read(&source, options, schema.clone(), &silent)?;
        let batches = reader.by_ref().map(|batch| Ok(batch?.rows)).collect();
        assert!(!reader.notes().concat().contains(char::is_control));
        batches
    };
    accepted(rows(&TABLE));
    let inferred = infer_schema(std::slice::from_ref(&source), options, &silent);
    let Some(inferred) = accepted(inferred) else { return false };
    assert!(!inferred.notes.concat().contains(char::is_control));
    if inferred.schema.fields().is_empty() || inferred.has_unread_rows {
        return true;
    }
    // The types were found from every row, so they hold every row. Only a row's syntax is checked
    // later.
    if let Err(error) = rows(&inferred.schema) {
        assert!(error.to_string().contains("given twice"), "{error}, in {}", inferred.schema);
    }
    true
}
