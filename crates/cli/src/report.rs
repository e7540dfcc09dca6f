//! What a command has to say, and the one place where it is escaped and printed.

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::console;
use crate::failure::{Failure, Kind, Status};
use crate::output::{escape, escape_json};

/// The outcome of a command, as a JSON object and as lines for people.
pub(crate) struct Report {
    json: Value,
    lines: Vec<String>,
    /// The member `rows`, as JSON text, which may not fit in memory.
    rows: Option<Box<dyn Read>>,
    failure: Option<Failure>,
}

impl Report {
    pub(crate) fn new(json: Value, lines: impl IntoIterator<Item = String>) -> Self {
        Self { json, lines: lines.into_iter().collect(), rows: None, failure: None }
    }

    pub(crate) fn with_rows(self, rows: impl Read + 'static) -> Self {
        Self { rows: Some(Box::new(rows)), ..self }
    }

    /// Names the input that was not read, if there is any.
    pub(crate) fn with_passed_over(mut self, paths: &[PathBuf]) -> Self {
        if !paths.is_empty() {
            self.json["passed_over"] = paths.iter().map(|path| path.to_string_lossy()).collect();
        }
        self
    }

    pub(crate) fn with_failure(mut self, failure: Failure) -> Self {
        self.json["error"] = failure.json();
        Self { failure: Some(failure), ..self }
    }

    /// Returns the exit status.
    pub(crate) fn print(mut self, is_json: bool) -> u8 {
        if self.failure.as_ref().is_some_and(|failure| failure.kind == Kind::ClosedPipe) {
            return 0;
        }
        let mut status = self.failure.as_ref().map(|failure| failure.status);
        let mut out = BufWriter::new(io::stdout().lock());
        let printed = match is_json {
            true => self.write_json(&mut out),
            false => self.lines.iter().try_for_each(|line| writeln!(out, "{}", escape(line))),
        };
        let printed = printed.and_then(|()| out.flush());
        if let Some(failure) = self.failure.filter(|_| !is_json || printed.is_err()) {
            for (index, line) in failure.lines.iter().enumerate() {
                console::say(if index == 0 { "error: " } else { "" }, line);
            }
        }
        if let Some(error) = printed.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            console::say("error: ", format!("the command ran, but cannot print: {error}"));
            status = status.or(Some(Status::Failed));
        }
        status.map_or(0, |status| status as u8)
    }

    fn write_json(&mut self, out: &mut impl Write) -> io::Result<()> {
        let object = self.json.to_string();
        let object = escape_json(&object);
        let Some((rows, members)) = self.rows.as_mut().zip(object.strip_suffix('}')) else {
            return writeln!(out, "{object}");
        };
        write!(out, "{members},\"rows\":")?;
        io::copy(rows, out)?;
        writeln!(out, "}}")
    }
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Self::new(json!({}), []).with_failure(failure)
    }
}

/// Such as `1 file` and `12,345 rows`.
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
