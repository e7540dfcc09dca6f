//! Notices when a tab-separated file is a database's dump, which must not be read as CSV.
//!
//! PostgreSQL and MySQL quote nothing, and write tabs, line ends and null with a backslash.

use crate::error::{InputError, Result};
use crate::options::InputOptions;
use crate::records::Record;

const ESCAPE_ADVICE: &str = "pass --escapes all --quote '' if the file is a database's dump, or \
                             --escapes none to keep backslashes as they are";
const QUOTE_ADVICE: &str =
    "pass --quote '' if quotes are plain text in this file, or --quote '\"' if they enclose cells";

/// What the rows so far show, of the things that no flag has settled.
#[derive(Default)]
pub(crate) struct Signs {
    watches_quotes: bool,
    watches_escapes: bool,
    has_quoted_cell: bool,
    /// A writer of CSV would have quoted such a cell.
    has_bare_quote: bool,
    has_null_mark: bool,
    has_escape: bool,
    /// A dump would have doubled it.
    has_bare_backslash: bool,
}

impl Signs {
    pub(crate) fn new(delimiter: u8, options: &InputOptions) -> Self {
        Self {
            watches_quotes: delimiter == b'\t' && options.quote.is_none(),
            watches_escapes: delimiter == b'\t' && options.escapes.is_none(),
            ..Self::default()
        }
    }

    /// Looks at a row of `text`, and fails if reading it as CSV would very likely be wrong.
    pub(crate) fn observe(&mut self, record: &Record, text: &str) -> Result<()> {
        let raw = &text[..record.bytes];
        if !(self.watches_quotes || self.watches_escapes)
            || memchr::memchr2(b'"', b'\\', raw.as_bytes()).is_none()
        {
            return Ok(());
        }
        // One quote that opens a title and another that ends a later one swallow the rows between.
        let is_row = |line: &str| line.split('\t').count() == record.len();
        if self.watches_quotes && record.lines > 1 && record.len() > 1 && raw.lines().all(is_row) {
            return Err(InputError::new(format!(
                "a quoted cell spans lines that each read as a whole row; {QUOTE_ADVICE}"
            )));
        }
        for cell in record.cells(text) {
            self.has_quoted_cell |= cell.quoted;
            self.has_bare_quote |= !cell.quoted && cell.text.contains('"');
            match cell.text {
                _ if cell.quoted => {}
                "\\N" => self.has_null_mark = true,
                other => self.observe_backslashes(other),
            }
        }
        Ok(())
    }

    fn observe_backslashes(&mut self, cell: &str) {
        let mut bytes = cell.bytes();
        while bytes.any(|byte| byte == b'\\') {
            match bytes.next() {
                Some(b'\\' | b'b' | b'f' | b'n' | b'r' | b't' | b'v' | b'0') => {
                    self.has_escape = true
                }
                // MySQL puts a backslash before a real tab or line end.
                None => self.has_escape = true,
                Some(_) => self.has_bare_backslash = true,
            }
        }
    }

    fn suggests_escapes(&self) -> bool {
        self.watches_escapes && self.has_escape && !self.has_bare_backslash
    }

    /// Fails if the whole file leaves next to no doubt.
    pub(crate) fn conclude(&self) -> Result<()> {
        if self.suggests_escapes() && self.has_null_mark {
            return Err(InputError::new(format!(
                "the file has \\N for null, and escapes such as \\t or \\\\; {ESCAPE_ADVICE}"
            )));
        }
        Ok(())
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let escapes = self
            .suggests_escapes()
            .then(|| format!("kept what look like escapes, such as \\t or \\\\; {ESCAPE_ADVICE}"));
        let is_unlike_csv = self.has_bare_quote || self.has_null_mark;
        let quotes = (self.watches_quotes && self.has_quoted_cell && is_unlike_csv)
            .then(|| format!("removed the quotes around some cells; {QUOTE_ADVICE}"));
        escapes.into_iter().chain(quotes)
    }
}
