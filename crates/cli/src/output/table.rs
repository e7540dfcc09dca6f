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

pub(super) struct Table {
    /// Taken when it is printed.
    header: Option<Vec<String>>,
    right_aligned: Vec<bool>,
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

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        let header: Vec<_> = schema.fields().iter().map(|field| shown(field.name())).collect();
        Self {
            right_aligned: schema
                .fields()
                .iter()
                .map(|field| field.data_type().is_numeric())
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
        let rule = self.widths.iter().map(|width| "-".repeat(*width)).collect();
        let heading = self.header.take().map(|header| [header, rule]);
        for cells in heading.into_iter().flatten().chain(self.page.drain(..)) {
            let mut line = String::new();
            for ((cell, width), right) in cells.iter().zip(&self.widths).zip(&self.right_aligned) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if *right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        out.flush()
    }
}
