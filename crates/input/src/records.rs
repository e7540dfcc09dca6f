//! Splits CSV text into records.
//!
//! The `csv` crate does not say whether a cell was quoted, which is what tells null from text, and
//! it accepts a quote that is never closed.

use std::ops::Range;

use crate::COLUMNS_MAX;
use crate::error::{InputError, Result, quote};
use crate::options::Escapes;
use crate::text::count_lines;

/// How a file separates, encloses and escapes its cells.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) delimiter: u8,
    pub(crate) quote: Option<u8>,
    pub(crate) escapes: Escapes,
}

/// One cell, without its quotes.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub(crate) text: &'a str,
    /// It was quoted or had an escape, so its text is meant as it stands.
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
        let before = self.cells(text).take(index).map(|cell| count_lines(cell.text.as_bytes()));
        // A line end that was written as \n is none in the file.
        before.sum::<u64>().min(self.lines.saturating_sub(1))
    }

    /// Whether there is nothing but separators and spaces, or the end mark of old DOS programs.
    pub(crate) fn is_blank(&self, text: &str) -> bool {
        self.cells(text).all(|cell| !cell.quoted && matches!(trim(cell.text), "" | "\u{1a}"))
    }

    /// Parses the record at the start of `text`. False means that more text is needed.
    pub(crate) fn parse(&mut self, text: &str, dialect: Dialect, ended: bool) -> Result<bool> {
        self.spans.clear();
        self.unescaped.clear();
        self.lines = 1;
        let (bytes, delimiter) = (text.as_bytes(), dialect.delimiter);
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
            if let Some(quote) = dialect.quote.filter(|quote| bytes.get(first) == Some(quote)) {
                match self.quoted(text, first + 1, quote, dialect.escapes)? {
                    Some(end) => position = skip_padding(end),
                    None if ended => return Err(misquoted("a quote is never closed")),
                    None => return Ok(false),
                }
            } else if dialect.escapes == Escapes::All {
                match self.dumped(text, position, delimiter)? {
                    Some(end) => position = end,
                    None if ended => return Err(InputError::new("the file ends in a backslash")),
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
                    let cell = self.spans.len();
                    return Err(misquoted(&format!(
                        "text follows the closing quote of cell {cell}"
                    )));
                }
            };
            return Ok(true);
        }
    }

    /// Takes the quoted cell whose content starts at `start`, and returns the position after it.
    fn quoted(
        &mut self,
        text: &str,
        start: usize,
        quote: u8,
        escapes: Escapes,
    ) -> Result<Option<usize>> {
        let (bytes, unescaped_start) = (text.as_bytes(), self.unescaped.len());
        let escape = if escapes == Escapes::None { quote } else { b'\\' };
        let mut piece = start;
        let end = loop {
            let Some(length) = memchr::memchr2(quote, escape, &bytes[piece..]) else {
                return Ok(None);
            };
            let mark = piece + length;
            if bytes[mark] == quote && bytes.get(mark + 1) != Some(&quote) {
                break mark;
            }
            let Some(next) = text[mark + 1..].chars().next() else { return Ok(None) };
            self.unescaped.push_str(&text[piece..mark]);
            match next {
                _ if next == char::from(quote) || next == '\\' => self.unescaped.push(next),
                _ if escapes == Escapes::All => self.unescaped.push(unescape(next)?),
                _ => self.unescaped.extend(['\\', next]),
            }
            piece = mark + 1 + next.len_utf8();
        };
        self.push(text, start..end, piece, unescaped_start, true);
        Ok(Some(end + 1))
    }

    /// Takes the unquoted cell of a dump that starts at `start`, and returns where it ends.
    fn dumped(&mut self, text: &str, start: usize, delimiter: u8) -> Result<Option<usize>> {
        let (bytes, unescaped_start) = (text.as_bytes(), self.unescaped.len());
        // MySQL leaves a carriage return within a text as it is.
        let is_end = |at: usize| match bytes[at..] {
            [] | [b'\n', ..] | [b'\r'] | [b'\r', b'\n', ..] => true,
            [byte, ..] => byte == delimiter,
        };
        let is_null = bytes[start..].starts_with(b"\\N") && is_end(start + 2);
        let (mut piece, mut end) = (start, if is_null { start + 2 } else { start });
        while !is_end(end) {
            if bytes[end] != b'\\' {
                end += 1;
                continue;
            }
            let Some(next) = text[end + 1..].chars().next() else { return Ok(None) };
            self.unescaped.push_str(&text[piece..end]);
            self.unescaped.push(unescape(next)?);
            end += 1 + next.len_utf8();
            piece = end;
        }
        self.push(text, start..end, piece, unescaped_start, piece != start);
        Ok(Some(end))
    }

    /// Ends a cell. What lies before `piece` is in [`Self::unescaped`], from `unescaped_start` on.
    fn push(
        &mut self,
        text: &str,
        mut range: Range<usize>,
        piece: usize,
        unescaped_start: usize,
        quoted: bool,
    ) {
        self.lines += count_lines(&text.as_bytes()[range.clone()]);
        let escaped = piece != range.start;
        if escaped {
            self.unescaped.push_str(&text[piece..range.end]);
            range = unescaped_start..self.unescaped.len();
        }
        self.spans.push(Span { range, quoted, escaped });
    }
}

/// What a backslash makes of the character after it, in the dumps of PostgreSQL and MySQL.
fn unescape(character: char) -> Result<char> {
    Ok(match character {
        '0' => '\0',
        'b' => '\u{8}',
        'f' => '\u{c}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\u{b}',
        'Z' => '\u{1a}',
        _ if character.is_alphanumeric() => {
            return Err(InputError::new(format!(
                "a backslash before {} is no escape that a dump has; double it, or pass --escapes \
                 quotes or --escapes none",
                quote(&character.to_string())
            )));
        }
        other => other,
    })
}

fn misquoted(fault: &str) -> InputError {
    InputError::new(format!(
        "{fault}; double each quote within a cell, or pass --escapes quotes if the file writes \
         them as \\\", or --quote '' if it encloses no cells"
    ))
}

/// `str::trim`, with a short cut for the many cells that have no padding.
#[inline]
pub(crate) fn trim(text: &str) -> &str {
    match (text.as_bytes().first(), text.as_bytes().last()) {
        (Some(first), Some(last)) if first.is_ascii_graphic() && last.is_ascii_graphic() => text,
        _ => text.trim(),
    }
}
