//! JSON Lines, or one array of objects, cut into rows.

use std::ops::Range;

use jiter::{Jiter, JiterError};

use crate::error::{InputError, Result, quote};
use crate::json::{Members, members};
use crate::text::{Text, count_lines};
use crate::{InputOptions, NESTING_MAX};

/// Where the file stands with respect to an array that holds all its rows.
#[derive(Clone, Copy, PartialEq)]
enum ArrayPosition {
    Start,
    Lines,
    InArray,
    AfterArray,
}

pub(crate) struct JsonFile {
    pub(crate) text: Text,
    place: ArrayPosition,
    row_bytes: usize,
    /// Whether reading goes on at the next line after one that is no object.
    skips_bad_rows: bool,
    /// The row with quotes around NaN and Infinity, which Python writes bare. Otherwise empty.
    respelled: String,
}

impl JsonFile {
    pub(crate) fn new(text: Text, options: &InputOptions) -> Self {
        Self {
            text,
            place: ArrayPosition::Start,
            row_bytes: 0,
            skips_bad_rows: options.skips_bad_rows,
            respelled: String::new(),
        }
    }

    /// Moves to the next row. False at the end of the file.
    pub(crate) fn next_row(&mut self) -> Result<bool> {
        self.advance().map_err(|error| error.at_line(self.text.line()))
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub(crate) fn members(&self) -> Result<Members<'_>> {
        let row = &self.text.rest()[..self.row_bytes];
        members(if self.respelled.is_empty() { row } else { &self.respelled })
    }

    fn advance(&mut self) -> Result<bool> {
        let row = std::mem::take(&mut self.row_bytes);
        self.text.consume(row, count_lines(&self.text.rest().as_bytes()[..row]));
        loop {
            let (rest, ended) = (self.text.rest(), self.text.ended());
            let mut bare_words = Vec::new();
            match (rest.as_bytes(), self.place) {
                ([] | [b'\r'], _) if !ended => self.text.fill()?,
                ([], ArrayPosition::InArray) => {
                    return Err(InputError::new(
                        "the JSON array is never closed; is the file cut short?",
                    ));
                }
                ([], _) => return Ok(false),
                ([b'\r', b'\n', ..], _) => self.text.consume(2, 1),
                ([b'\r' | b'\n', ..], _) => self.text.consume(1, 1),
                ([b' ' | b'\t' | 0x1a, ..], _)
                | ([b',', ..], ArrayPosition::InArray | ArrayPosition::Lines) => {
                    self.text.consume(1, 0);
                }
                // Files that were joined end to end each bring their byte order mark.
                ([0xef, 0xbb, 0xbf, ..], _) => self.text.consume(3, 0),
                ([b'[', ..], ArrayPosition::Start) => self.pass(ArrayPosition::InArray),
                ([b']', ..], ArrayPosition::InArray) => self.pass(ArrayPosition::AfterArray),
                ([b'{', ..], ArrayPosition::Start) => self.place = ArrayPosition::Lines,
                (_, ArrayPosition::Lines | ArrayPosition::Start)
                    if self.skips_bad_rows && !starts_with_object(rest) =>
                {
                    self.skip_line()?;
                }
                ([b'{', ..], ArrayPosition::Lines | ArrayPosition::InArray) => {
                    match object_length(rest.as_bytes(), &mut bare_words)? {
                        Some(length) => {
                            self.text.check_row_size(length)?;
                            self.row_bytes = length;
                            self.respelled = quote_words(&rest[..length], &bare_words);
                            return Ok(true);
                        }
                        None if ended => {
                            return Err(InputError::new("the JSON object is never closed"));
                        }
                        None => self.text.fill()?,
                    }
                }
                _ => {
                    let found = quote(rest.lines().next().unwrap_or_default());
                    return Err(InputError::new(format!(
                        "expected a JSON object for each row but found {found}; pass \
                         --input-format if the file is not JSON"
                    )));
                }
            }
        }
    }

    /// Fails with the present line as a bad row, unless more text may yet make an object of it.
    ///
    /// If the next line seems to go on with it, nobody can tell where the next row starts.
    fn skip_line(&mut self) -> Result<()> {
        let rest = self.text.rest();
        let (line, others) = rest.split_at(rest.find(['\r', '\n']).unwrap_or(rest.len()));
        let next = others.trim_start().split_once(['\r', '\n']).map(|(next, _)| next);
        let fault = line.starts_with('{').then(|| syntax_fault(rest)).flatten();
        if !self.text.ended()
            && (next.is_none() || fault.as_ref().is_some_and(|it| it.index + 16 >= rest.len()))
        {
            return self.text.fill();
        }
        let (next, is_object) = (next.unwrap_or(others).trim(), fault.is_some());
        let error = InputError::new(fault.map_or("it is not a JSON object".into(), |it| {
            format!("it is not valid JSON: {}", it.error_type)
        }));
        if is_object && (next.starts_with(['"', ']', '}']) || next.ends_with("},")) {
            return Err(error);
        }
        (self.row_bytes, self.place) = (line.len(), ArrayPosition::Lines);
        Err(error.of_row())
    }

    fn pass(&mut self, place: ArrayPosition) {
        self.text.consume(1, 0);
        self.place = place;
    }
}

fn syntax_fault(text: &str) -> Option<JiterError> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan().next_skip().err()
}

fn starts_with_object(text: &str) -> bool {
    text.starts_with('{') && syntax_fault(text).is_none()
}

/// An object with quotes around NaN and Infinity, if it has any of those.
pub(crate) fn respelled(object: &str) -> Option<String> {
    let mut words = Vec::new();
    object_length(object.starts_with('{').then_some(object.as_bytes())?, &mut words).ok()?;
    (!words.is_empty()).then(|| quote_words(object, &words))
}

/// Finds where an object ends, leaving its syntax to the parser. `None` if not within `bytes`.
///
/// `bare_words` receives the places of NaN and Infinity outside strings.
fn object_length(bytes: &[u8], bare_words: &mut Vec<Range<usize>>) -> Result<Option<usize>> {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for (index, byte) in bytes.iter().enumerate() {
        match (byte, in_string) {
            (b'\n' | b'\r', true) => return Err(InputError::new("a JSON string is never closed")),
            _ if escaped => escaped = false,
            (b'\\', true) => escaped = true,
            (b'"', _) => in_string = !in_string,
            // The row itself is not a level.
            (b'{' | b'[', false) if depth > NESTING_MAX => {
                return Err(InputError::new(format!(
                    "values are nested more than {NESTING_MAX} deep, or a bracket is left open"
                )));
            }
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) if depth == 1 => return Ok(Some(index + 1)),
            (b'}' | b']', false) => depth -= 1,
            (b'N', false) if bytes[index..].starts_with(b"NaN") => {
                bare_words.push(index..index + 3)
            }
            (b'I', false) if bytes[index..].starts_with(b"Infinity") => {
                bare_words.push(index - usize::from(bytes[index - 1] == b'-')..index + 8);
            }
            _ => {}
        }
    }
    Ok(None)
}

fn quote_words(row: &str, words: &[Range<usize>]) -> String {
    let (mut quoted, mut copied) = (String::new(), 0);
    for word in words {
        // Words overlap only in text such as NaNaN, which the parser then refuses.
        if let Some(before) = row.get(copied..word.start) {
            quoted.extend([before, "\"", &row[word.clone()], "\""]);
            copied = word.end;
        }
    }
    if copied > 0 {
        quoted.push_str(&row[copied..]);
    }
    quoted
}
