//! A pass over a text file that learns its columns' kinds and how it spells numbers and dates.
//!
//! Creating a table and reading into one both decide from this, and never from other files, so a
//! file gives the same rows in either case.

use crate::conventions::Convention;
use crate::csv::{CsvFile, positional_name};
use crate::cursor::Cursor;
use crate::error::Result;
use crate::json_file::JsonFile;
use crate::names::fold;
use crate::options::{DateOrder, DecimalMark, InputOptions};
use crate::profile::{Columns, Observer, Profile};
use crate::text::Text;

/// How many rows pass between looks at whether the survey can stop.
const ROWS_PER_LOOK: u64 = 1024;

pub(crate) struct Survey {
    pub(crate) columns: Vec<(String, Profile)>,
    /// False if it stopped before the end of the file.
    pub(crate) complete: bool,
    delimiter: Option<u8>,
    whole_file: Convention,
}

/// Says from the columns so far whether the survey has learnt enough.
pub(crate) type Enough<'a> = &'a dyn Fn(&[(String, Profile)]) -> bool;

impl Survey {
    pub(crate) fn csv(text: Text, options: &InputOptions, enough: Enough<'_>) -> Result<Self> {
        let mut file = CsvFile::open(text, options)?;
        let name = |(index, name): (usize, &String)| match name.is_empty() {
            true => (positional_name(index), Profile::default()),
            false => (name.clone(), Profile::default()),
        };
        let mut columns: Vec<_> = file.names.iter().enumerate().map(name).collect();
        let mut observer = Observer { options, line: 0, scratch: String::new(), fields: 0 };
        let (mut cursor, mut rows, mut complete) = (Cursor::new(options), 0, true);
        while complete && next_good(|| cursor.next(|| file.next_row()), options)? {
            observer.line = file.text.line();
            for (cell, (_, profile)) in file.cells().zip(&mut columns) {
                profile.cell(cell, &mut observer);
            }
            rows += 1;
            complete = rows % ROWS_PER_LOOK != 0 || !enough(&columns);
        }
        // An empty column without a name is a spreadsheet's margin.
        let mut names = file.names.iter();
        columns.retain(|(_, profile)| {
            names.next().is_some_and(|name| !name.is_empty()) || profile.filled || options.no_header
        });
        Ok(Self::new(columns, complete, Some(file.dialect.delimiter)))
    }

    pub(crate) fn json(text: Text, options: &InputOptions, enough: Enough<'_>) -> Result<Self> {
        let mut file = JsonFile::new(text, options);
        let mut columns = Columns::default();
        let mut observer = Observer { options, line: 0, scratch: String::new(), fields: 0 };
        let (mut cursor, mut rows, mut complete) = (Cursor::new(options), 0, true);
        while complete && next_good(|| cursor.next(|| file.next_row()), options)? {
            observer.line = file.text.line();
            let observed = match file.members() {
                Err(_) if options.skips_bad_rows => continue,
                members => members.and_then(|members| columns.observe(members, &mut observer)),
            };
            observed.map_err(|error| error.at_line(file.text.line()))?;
            rows += 1;
            complete = rows % ROWS_PER_LOOK != 0 || !enough(&columns.profiles);
        }
        Ok(Self::new(columns.profiles, complete, None))
    }

    fn new(columns: Vec<(String, Profile)>, complete: bool, delimiter: Option<u8>) -> Self {
        let evidence: Vec<_> = columns.iter().map(|(_, profile)| profile.evidence()).collect();
        let whole_file =
            if complete { Convention::agreed(&evidence) } else { Convention::default() };
        Self { columns, complete, delimiter, whole_file }
    }

    /// How to read the doubtful `text`: as its column proves, else as the file does, else by custom.
    pub(crate) fn resolve(&self, column: Convention, text: &str) -> Convention {
        let whole_file = self.whole_file;
        let point = (!text.contains(',')).then_some(DecimalMark::Point);
        let mark = match self.delimiter {
            // Programs write these, with a decimal point whatever another column's text holds.
            None | Some(b',') => point.or(whole_file.mark),
            // Semicolons are chosen where the comma is the decimal mark, but not only there.
            Some(b';') => whole_file.mark,
            Some(_) => whole_file.mark.or(point),
        };
        let dotted = text.bytes().find(|byte| !byte.is_ascii_digit()) == Some(b'.');
        let order = dotted.then_some(DateOrder::DayFirst).or(whole_file.order);
        column.or(Convention { mark, order })
    }
}

/// Moves to the next row that is not to be skipped. False at the end of the file.
fn next_good(mut next_row: impl FnMut() -> Result<bool>, options: &InputOptions) -> Result<bool> {
    loop {
        match next_row() {
            Err(error) if options.skips_bad_rows && error.is_of_row() => {}
            found => return found,
        }
    }
}

/// What the column of this name proves, which is being read as numbers or dates.
pub(crate) fn evidence(columns: &[(String, Profile)], name: &str) -> Convention {
    let folded = fold(name);
    let found = columns.iter().find(|(known, _)| known == name);
    let found = found.or_else(|| columns.iter().find(|(known, _)| fold(known) == folded));
    found.map(|(_, profile)| profile.typed_evidence()).unwrap_or_default()
}
