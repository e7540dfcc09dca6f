//! What went wrong with an input, and where.

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = InputError> = std::result::Result<T, E>;

/// A fault in an input. File content that it quotes is shortened and escaped.
#[derive(Clone, Debug)]
pub struct InputError(Box<Fault>);

/// It is boxed, so that the result of reading one value fits in registers.
#[derive(Clone, Debug)]
struct Fault {
    path: Option<PathBuf>,
    line: Option<u64>,
    column: Option<String>,
    message: String,
    is_unknown_column: bool,
    /// Whether the file can be read on from the next row.
    is_of_row: bool,
}

impl InputError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        let (path, line, column, message) = (None, None, None, message.into());
        Self(Box::new(Fault {
            path,
            line,
            column,
            message,
            is_unknown_column: false,
            is_of_row: false,
        }))
    }

    pub(crate) fn of_unknown_column(mut self, name: &str) -> Self {
        self.0.is_unknown_column = true;
        self.in_column(name)
    }

    /// The column at fault, if the fault is that the table lacks it.
    pub fn unknown_column(&self) -> Option<&str> {
        self.0.column.as_deref().filter(|_| self.0.is_unknown_column)
    }

    pub(crate) fn saying(mut self, message: &str) -> Self {
        message.clone_into(&mut self.0.message);
        self
    }

    pub(crate) fn of_row(mut self) -> Self {
        self.0.is_of_row = true;
        self
    }

    /// Whether only the present row is at fault. One that names a file comes from a look ahead.
    pub(crate) fn is_of_row(&self) -> bool {
        self.0.is_of_row && self.0.path.is_none()
    }

    /// The fault, without its file and line.
    pub(crate) fn reason(mut self) -> String {
        (self.0.path, self.0.line) = (None, None);
        self.to_string()
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path.get_or_insert_with(|| path.to_owned());
        self
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.0.line.get_or_insert(line);
        self
    }

    /// Called from the inside out, so that a nested field reads `address.city`.
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        // An error that already has its line was met elsewhere in the file, by a look ahead.
        if self.0.line.is_some() && self.0.path.is_some() {
            return self;
        }
        self.0.column = Some(match self.0.column.take() {
            Some(inner) => format!("{name}.{inner}"),
            None => name.to_owned(),
        });
        self
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = Vec::new();
        place.extend(self.0.path.as_ref().map(|path| format!("{path:?}")));
        place.extend(self.0.line.map(|line| format!("line {line}")));
        place.extend(self.0.column.as_ref().map(|name| format!("column {}", quote(name))));
        if !place.is_empty() {
            write!(formatter, "{}: ", place.join(", "))?;
        }
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for InputError {}

impl From<std::io::Error> for InputError {
    fn from(error: std::io::Error) -> Self {
        Self::new(format!("cannot be read: {error}"))
    }
}

impl From<arrow::error::ArrowError> for InputError {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

/// File content as it appears in a message: quoted, escaped and short.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
