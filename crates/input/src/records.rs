//! Splits CSV text into records.
//!
//! The `csv` crate does not say whether a cell was quoted, which is what tells null from text, and
//! it accepts a quote that is never closed.

use std::ops::Range;

use crate::COLUMNS_MAX;
use crate::error::{InputError, Result};
use crate::text::count_lines;

/// One cell, without its quotes.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub(crate) text: &'a str,
    pub(crate) quoted: bool,
}

struct Span {
    range: Range<usize>,
    quoted: bool,
    /// The range is in [`Record::unescaped`], not in the parsed text.
    escaped: bool,
}

/// The cells of one record, as positions in the text it was parsed from. Reused between records.
#[derive(Default)]
pub(crate) struct Record {
    spans: Vec<Span>,
    unescaped: String,
    /// Length in the text, with the line end.
    pub(crate) bytes: usize,
    pub(crate) lines: u64,
}

impl Record {
    pub(crate) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn cells<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Cell<'a>> {
        self.spans.iter().map(move |span| {
            let text = if span.escaped { &self.unescaped } else { text };
            Cell { text: &text[span.range.clone()], quoted: span.quoted }
        })
    }

    /// How many lines into the record a cell starts.
    pub(crate) fn lines_before(&self, text: &str, index: usize) -> u64 {
        self.cells(text).take(index).map(|cell| count_lines(cell.text.as_bytes())).sum()
    }

    /// Whether there is nothing but separators and spaces, or the end mark of old DOS programs.
    pub(crate) fn is_blank(&self, text: &str) -> bool {
        self.cells(text).all(|cell| !cell.quoted && matches!(trim(cell.text), "" | "\u{1a}"))
    }

    /// Parses the record at the start of `text`. False means that more text is needed.
    pub(crate) fn parse(&mut self, text: &str, delimiter: u8, ended: bool) -> Result<bool> {
        self.spans.clear();
        self.unescaped.clear();
        self.lines = 1;
        let bytes = text.as_bytes();
        let is_end = |byte: u8| byte == delimiter || byte == b'\n' || byte == b'\r';
        let skip_padding = |mut position: usize| {
            while matches!(bytes.get(position), Some(&byte @ (b' ' | b'\t')) if byte != delimiter) {
                position += 1;
            }
            position
        };
        let mut position = 0;
        loop {
            if self.spans.len() == COLUMNS_MAX {
                return Err(InputError::new(format!(
                    "the row has more than {COLUMNS_MAX} columns"
                )));
            }
            let first = skip_padding(position);
            if bytes.get(first) == Some(&b'"') {
                match self.quoted(text, first + 1) {
                    Some(end) => position = skip_padding(end),
                    None if ended => return Err(InputError::new("a quote is never closed")),
                    None => return Ok(false),
                }
            } else {
                let length = bytes[first..].iter().position(|byte| is_end(*byte));
                let end = length.map_or(bytes.len(), |length| first + length);
                self.spans.push(Span { range: position..end, quoted: false, escaped: false });
                position = end;
            }
            self.bytes = match bytes[position..] {
                [byte, ..] if byte == delimiter => {
                    position += 1;
                    continue;
                }
                [] | [b'\r'] if !ended => return Ok(false),
                [] => position,
                [b'\r', b'\n', ..] => position + 2,
                [b'\r' | b'\n', ..] => position + 1,
                _ => {
                    return Err(InputError::new(format!(
                        "text follows the closing quote of cell {}; a quote is left open, or one \
                         inside the cell is not doubled (\"\")",
                        self.spans.len()
                    )));
                }
            };
            return Ok(true);
        }
    }

    /// Takes the quoted cell whose content starts at `start`, and returns the position after it.
    fn quoted(&mut self, text: &str, start: usize) -> Option<usize> {
        let bytes = text.as_bytes();
        let unescaped_start = self.unescaped.len();
        let mut piece = start;
        let end = loop {
            let quote = piece + memchr::memchr(b'"', &bytes[piece..])?;
            if bytes.get(quote + 1) != Some(&b'"') {
                break quote;
            }
            self.unescaped.push_str(&text[piece..=quote]);
            piece = quote + 2;
        };
        let escaped = piece != start;
        let mut range = start..end;
        if escaped {
            self.unescaped.push_str(&text[piece..end]);
            range = unescaped_start..self.unescaped.len();
        }
        self.lines += count_lines(&bytes[start..end]);
        self.spans.push(Span { range, quoted: true, escaped });
        Some(end + 1)
    }
}

/// `str::trim`, with a short cut for the many cells that have no padding.
#[inline]
pub(crate) fn trim(text: &str) -> &str {
    match (text.as_bytes().first(), text.as_bytes().last()) {
        (Some(first), Some(last)) if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}
