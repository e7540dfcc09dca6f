//! Rows as CSV and as JSON.
//!
//! Arrow's own writers cannot tell null from empty text in CSV, and turn NaN into null in JSON.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::cells::Cells;
use crate::input::InputOptions;

pub(super) fn csv_header(out: &mut impl Write, schema: &Schema) -> io::Result<()> {
    for (index, field) in schema.fields().iter().enumerate() {
        out.write_all(if index > 0 { b"," } else { b"" })?;
        // Unquoted, other names could be taken for a row, a comment or the start of JSON.
        let name = field.name();
        let is_word = name.starts_with(char::is_alphabetic)
            && name.chars().all(|character| character.is_alphanumeric() || character == '_');
        csv_cell(out, name, !is_word)?;
    }
    out.write_all(b"\n")
}

pub(super) fn csv_rows(out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
    let columns = Cells::columns(batch)?;
    let reading = InputOptions::default();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        // A line of nothing but separators would be read as no row.
        if columns.iter().all(|cells| cells.is_null(row)) {
            out.write_all(b"NULL")?;
        }
        for (index, cells) in columns.iter().enumerate() {
            out.write_all(if index > 0 { b"," } else { b"" })?;
            if cells.is_null(row) {
                continue;
            }
            text.clear();
            cells.plain(row, &mut text)?;
            let quoted = !cells.is_literal()
                && (reading.is_null_in_text(&text)
                    || text.trim().len() < text.len()
                    || text.bytes().any(|byte| byte < b' ' || b"\",;|".contains(&byte)));
            csv_cell(out, &text, quoted)?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}

fn csv_cell(out: &mut impl Write, text: &str, quoted: bool) -> io::Result<()> {
    match quoted {
        true => write!(out, "\"{}\"", text.replace('"', "\"\"")),
        false => out.write_all(text.as_bytes()),
    }
}

pub(super) fn json_lines(out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
    json_objects(batch, |_, object| writeln!(out, "{object}"))
}

/// `first` says that the array has no elements yet.
pub(super) fn json_elements(
    out: &mut impl Write,
    batch: &RecordBatch,
    first: bool,
) -> io::Result<()> {
    json_objects(batch, |row, object| {
        write!(out, "{}{object}", if first && row == 0 { "" } else { "," })
    })
}

fn json_objects(
    batch: &RecordBatch,
    mut write: impl FnMut(usize, &str) -> io::Result<()>,
) -> io::Result<()> {
    let rows = Cells::rows(batch)?;
    let mut object = String::new();
    (0..batch.num_rows()).try_for_each(|row| {
        object.clear();
        rows.json(row, &mut object)?;
        write(row, &super::escape_json(&object))
    })
}
