//! Finds a CSV file's separator and header from its first records.

use std::cmp::Reverse;

use crate::options::{DateOrder, DecimalMark};
use crate::records::{Dialect, Record};
use crate::{dates, numbers};

const DELIMITERS: [u8; 4] = *b",\t;|";
const SAMPLE_RECORDS: usize = 200;
const TITLE_RECORDS_MAX: usize = 30;

pub(crate) struct CsvLayout {
    pub(crate) delimiter: u8,
    /// Lines above the header.
    pub(crate) title_lines: u64,
    /// The usual number of cells in a row, which counts a separator at the end of each.
    pub(crate) usual_width: usize,
}

struct Sampled {
    lines_above: u64,
    cells: Vec<String>,
    filled: usize,
    after_blank: bool,
}

/// Picks the separator under which most records are as wide as the header. `dialect` gives the
/// rest of the dialect for a separator.
pub(crate) fn detect(
    text: &str,
    ended: bool,
    given: Option<u8>,
    dialect: impl Fn(u8) -> Dialect,
    find_title: bool,
) -> CsvLayout {
    let candidates = given.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let scored = candidates.iter().map(|&delimiter| {
        let (records, is_faulty) = sample(text, ended, dialect(delimiter));
        let header = if find_title { find_header(&records) } else { 0 };
        let table = &records[header..];
        let usual_width = usual_width(table.get(1..).unwrap_or_default());
        let width = table.first().map_or(0, |header| header.cells.len());
        let fitting = table.iter().filter(|row| row.cells.len().abs_diff(width) <= 1).count();
        let exact = table.iter().filter(|row| row.cells.len() == width).count();
        // A first record that a separator finds misquoted is a fault, and not one long cell.
        let is_suspect = is_faulty && records.is_empty();
        let score = if width > 1 { (fitting, exact, width) } else { (0, 0, is_suspect.into()) };
        let title_lines = if header > 0 { table[0].lines_above } else { 0 };
        (score, CsvLayout { delimiter, title_lines, usual_width })
    });
    let best = scored.min_by_key(|(score, _)| Reverse(*score));
    best.map_or(CsvLayout { delimiter: b',', title_lines: 0, usual_width: 0 }, |(_, layout)| layout)
}

/// Whether a cell is a number or a date, which a column's name seldom is.
pub(crate) fn is_value(text: &str) -> bool {
    let mut scratch = String::new();
    [DecimalMark::Point, DecimalMark::Comma]
        .iter()
        .any(|mark| numbers::parse(text, *mark, &mut scratch).is_some())
        || [DateOrder::DayFirst, DateOrder::MonthFirst]
            .iter()
            .any(|order| dates::parse(text, *order, None).is_some())
}

/// The first records, and whether a fault ended them.
fn sample(mut text: &str, ended: bool, dialect: Dialect) -> (Vec<Sampled>, bool) {
    let mut records = Vec::new();
    let mut record = Record::default();
    let (mut lines_above, mut after_blank) = (0, false);
    // A fault ends the sample. If this separator wins anyway, reading reports the fault.
    while records.len() < SAMPLE_RECORDS && !text.is_empty() {
        match record.parse(text, dialect, ended) {
            Ok(true) => {}
            stop => return (records, stop.is_err()),
        }
        let cells: Vec<_> = record.cells(text).map(|cell| cell.text.trim().to_owned()).collect();
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        if filled > 0 {
            records.push(Sampled { lines_above, cells, filled, after_blank });
        }
        after_blank = filled == 0;
        lines_above += record.lines;
        text = &text[record.bytes..];
    }
    (records, false)
}

fn usual_width(records: &[Sampled]) -> usize {
    let widths = || records.iter().map(|record| record.cells.len());
    widths()
        .max_by_key(|width| (widths().filter(|other| other == width).count(), *width))
        .unwrap_or(0)
}

/// The first record, unless it is clearly a title above a fuller record that reads like names.
fn find_header(records: &[Sampled]) -> usize {
    let width = usual_width(records);
    let usual = records.iter().filter(|record| record.cells.len() == width);
    let fullest = usual.map(|record| record.filled).max().unwrap_or(0);
    let is_full = |record: &Sampled| {
        // Data frames leave the name of their index column empty.
        let unnamed = usize::from(record.cells[0].is_empty() && record.cells.len() >= width);
        record.filled + unnamed >= fullest
    };
    let Some(index) = records.iter().take(TITLE_RECORDS_MAX).position(is_full) else { return 0 };
    let header = &records[index];
    let is_title = |record: &Sampled| {
        let first = &record.cells[0];
        record.filled == 1
            || first.starts_with('#')
            || first.ends_with(':')
            || (record.filled == 2 && (header.after_blank || fullest >= 4))
    };
    // Years are names too, but only a gap makes it safe to think so.
    let names = if header.after_blank { &header.cells[..1] } else { &header.cells[..] };
    let reads_like_names = !names.iter().any(|cell| is_value(cell));
    if reads_like_names && records[..index].iter().all(is_title) { index } else { 0 }
}
