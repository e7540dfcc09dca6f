//! Rows as an aligned table, a page at a time so that a long scan starts to show at once.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::cells::Cells;
use super::escape;

const PAGE_ROWS: usize = 1000;
/// Longer cells are cut short, which keeps a page small whatever the rows hold.
const CELL_CHARACTERS_MAX: usize = 80;

#[derive(Clone, Copy)]
pub(crate) enum Align {
    Left,
    Right,
}

pub(super) struct TextTable {
    /// Taken when it is printed.
    header: Option<Vec<String>>,
    aligns: Vec<Align>,
    /// They only grow from page to page.
    widths: Vec<usize>,
    page: Vec<Vec<String>>,
}

fn shown(text: &str) -> String {
    match text.char_indices().nth(CELL_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", escape(&text[..end])),
        None => escape(text).into_owned(),
    }
}

impl TextTable {
    pub(super) fn new(schema: &Schema) -> Self {
        let header: Vec<_> = schema.fields().iter().map(|field| shown(field.name())).collect();
        Self {
            aligns: schema
                .fields()
                .iter()
                .map(
                    |field| if field.data_type().is_numeric() { Align::Right } else { Align::Left },
                )
                .collect(),
            widths: header.iter().map(|name| name.width()).collect(),
            header: Some(header),
            page: Vec::new(),
        }
    }

    pub(super) fn write(&mut self, out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
        let columns = Cells::columns(batch)?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            let mut line = Vec::with_capacity(columns.len());
            for (cells, width) in columns.iter().zip(&mut self.widths) {
                text.clear();
                match cells.is_null(row) {
                    true => text.push_str("NULL"),
                    false => cells.plain(row, &mut text)?,
                }
                let cell = shown(&text);
                *width = cell.width().max(*width);
                line.push(cell);
            }
            self.page.push(line);
            if self.page.len() == PAGE_ROWS {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        let heading = self.header.take().map(|header| [header, rule(&self.widths)]);
        for cells in heading.into_iter().flatten().chain(self.page.drain(..)) {
            writeln!(out, "{}", line(&cells, &self.widths, &self.aligns))?;
        }
        out.flush()
    }
}

/// The lines of a small table whose cells are shown whole.
pub(crate) fn aligned<const N: usize>(
    columns: [(&str, Align); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let header = columns.map(|(name, _)| name.to_owned()).to_vec();
    let escaped = |row: [String; N]| row.map(|cell| escape(&cell).into_owned()).to_vec();
    let mut rows: Vec<_> = std::iter::once(header).chain(rows.into_iter().map(escaped)).collect();
    // One very long cell must not pad every other row.
    let width = |at: usize| rows.iter().map(|row| row[at].width().min(CELL_CHARACTERS_MAX)).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    rows.insert(1, rule(&widths));
    rows.iter().map(|cells| line(cells, &widths, &columns.map(|(_, align)| align))).collect()
}

fn rule(widths: &[usize]) -> Vec<String> {
    widths.iter().map(|width| "-".repeat(*width)).collect()
}

fn line(cells: &[String], widths: &[usize], aligns: &[Align]) -> String {
    let mut line = String::new();
    for ((cell, width), align) in cells.iter().zip(widths).zip(aligns) {
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        line.extend(match align {
            Align::Left => [cell, &padding, "  "],
            Align::Right => [&padding, cell, "  "],
        });
    }
    line.trim_end().to_owned()
}
