//! A CSV file as a header and checked rows.

use crate::dumps::Signs;
use crate::error::{InputError, Result, quote};
use crate::layout::{self, is_value};
use crate::names::fold;
use crate::options::{Escapes, InputOptions};
use crate::records::{Cell, Dialect, Record, trim};
use crate::text::Text;

pub(crate) struct CsvFile {
    pub(crate) text: Text,
    pub(crate) dialect: Dialect,
    /// One per cell of the header, empty where it names nothing.
    pub(crate) names: Vec<String>,
    notes: Vec<String>,
    signs: Signs,
    record: Record,
    /// The numbers of cells that a row may have. Any other would hide a shifted value.
    widths: [usize; 3],
}

/// The name of a column that its file does not name.
pub fn positional_name(index: usize) -> String {
    format!("column_{}", index + 1)
}

impl CsvFile {
    pub(crate) fn open(mut text: Text, options: &InputOptions) -> Result<Self> {
        skip_lines(&mut text, options.skip_rows.unwrap_or(0))?;
        while !text.ended() && !text.rest().contains(['\n', '\r']) {
            text.fill()?;
        }
        let declared = declared_delimiter(text.rest());
        skip_lines(&mut text, u64::from(declared.is_some()))?;
        if !text.ended() {
            text.fill()?;
        }
        let find_title = options.skip_rows.is_none() && !options.no_header;
        // A dump quotes nothing, so the commas in its values would look like separators.
        let has_tabs = text.rest().contains('\t') || options.quote.is_some_and(|it| it.0.is_none());
        let of_dump = (options.is_dump() && has_tabs).then_some(b'\t');
        let given = options.delimiter.or(declared).or(of_dump);
        let dialect = |delimiter| Dialect {
            delimiter,
            quote: options.quote.map_or(Some(b'"'), |quote| quote.0),
            escapes: options.escapes.unwrap_or_default(),
        };
        let layout = layout::detect(text.rest(), text.ended(), given, dialect, find_title);
        let (dialect, signs) = (dialect(layout.delimiter), Signs::new(layout.delimiter, options));
        if dialect.quote == Some(dialect.delimiter)
            || (dialect.delimiter == b'\\' && dialect.escapes != Escapes::None)
        {
            let message =
                "the separator also quotes or escapes; pass another --delimiter or --quote";
            return Err(InputError::new(message));
        }
        let mut notes = Vec::new();
        if layout.title_lines > 0 {
            let title = quote(text.rest().trim_start().lines().next().unwrap_or_default());
            skip_lines(&mut text, layout.title_lines)?;
            notes.push(format!(
                "took line {} as the header and skipped the title {title} above it; pass \
                 --skip-rows if that is wrong",
                text.line()
            ));
        }
        let (names, record, widths) = Default::default();
        let mut file = Self { text, dialect, names, notes, signs, record, widths };
        if !file.next_record()? {
            return Ok(file);
        }
        let width = file.record.len();
        if options.no_header {
            file.names = vec![String::new(); width];
            file.widths = [width; 3];
            (file.record.bytes, file.record.lines) = (0, 0);
        } else {
            file.names = file.cells().map(|cell| trim(cell.text).to_owned()).collect();
            file.check_header(find_title).map_err(|error| error.at_line(file.text.line()))?;
            let named =
                file.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            file.widths = [width, named, layout.usual_width.max(named)];
        }
        Ok(file)
    }

    fn check_header(&mut self, detected: bool) -> Result<()> {
        let named: Vec<_> = self.cells().filter(|cell| !trim(cell.text).is_empty()).collect();
        let values = named.iter().filter(|cell| !cell.quoted && is_value(trim(cell.text))).count();
        let advice = "pass --no-header if it is a row, or --skip-rows to say where the header is";
        if detected && values > 0 && values == named.len() {
            return Err(InputError::new(format!(
                "the header holds only numbers or dates; {advice}"
            )));
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(twin) = named.iter().find(|cell| !seen.insert(fold(cell.text))) {
            let name = quote(twin.text);
            return Err(InputError::new(format!(
                "the header has {name} twice; rename one, or {advice}"
            )));
        }
        if detected && values > 0 {
            self.notes.push(format!("the header holds numbers or dates; {advice}"));
        }
        Ok(())
    }

    /// Moves to the next row. False at the end of the file.
    pub(crate) fn next_row(&mut self) -> Result<bool> {
        if !self.next_record()? {
            return self.signs.conclude().map(|()| false);
        }
        let observed = self.signs.observe(&self.record, self.text.rest());
        observed.map_err(|error| error.at_line(self.text.line()))?;
        let (width, expected) = (self.record.len(), self.names.len());
        let spills =
            width > expected && self.cells().skip(expected).any(|cell| !trim(cell.text).is_empty());
        if spills || !self.widths.contains(&width) {
            let message = format!(
                "the row has {width} cells where {expected} are expected, split at {:?}; quote \
                 cells that hold the separator, or pass --delimiter, --skip-rows or --escapes",
                char::from(self.dialect.delimiter)
            );
            return Err(InputError::new(message).at_line(self.text.line()).of_row());
        }
        Ok(true)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.text.note().into_iter().chain(self.notes.clone()).chain(self.signs.notes()).collect()
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.record.cells(self.text.rest())
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.record.bytes
    }

    pub(crate) fn row_width(&self) -> usize {
        self.record.len()
    }

    /// The line on which a cell of the current row starts.
    pub(crate) fn line_of(&self, index: usize) -> u64 {
        self.text.line() + self.record.lines_before(self.text.rest(), index)
    }

    fn next_record(&mut self) -> Result<bool> {
        loop {
            self.text.consume(self.record.bytes, self.record.lines);
            loop {
                let (rest, ended) = (self.text.rest(), self.text.ended());
                if ended && rest.is_empty() {
                    (self.record.bytes, self.record.lines) = (0, 0);
                    return Ok(false);
                }
                match self.record.parse(rest, self.dialect, ended) {
                    Ok(true) => break,
                    Ok(false) => self.text.fill()?,
                    Err(error) => return Err(error.at_line(self.text.line())),
                }
            }
            self.text.check_row_size(self.record.bytes)?;
            if self.is_row() {
                return Ok(true);
            }
        }
    }

    /// In a dump, empty cells are empty texts, and PostgreSQL may mark the end of the rows.
    fn is_row(&self) -> bool {
        let (rest, is_dump) = (self.text.rest(), self.dialect.escapes == Escapes::All);
        match self.record.is_blank(rest) {
            true => is_dump && self.record.len() == self.names.len(),
            false => !is_dump || rest[..self.record.bytes].trim_end() != "\\.",
        }
    }
}

/// The separator that a first line such as `sep=;` declares for spreadsheets.
fn declared_delimiter(text: &str) -> Option<u8> {
    let line = text.split(['\n', '\r']).next()?.trim_matches('"');
    match line.as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] => Some(*delimiter),
        _ => None,
    }
}

fn skip_lines(text: &mut Text, mut count: u64) -> Result<()> {
    while count > 0 {
        let rest = text.rest();
        match rest.find(['\n', '\r']).filter(|end| end + 1 < rest.len() || text.ended()) {
            Some(end) => {
                text.consume(end + 1 + usize::from(rest[end..].starts_with("\r\n")), 1);
                count -= 1;
            }
            None if text.ended() => {
                return Err(InputError::new(
                    "the file ends within the lines that are to be skipped",
                ));
            }
            None => text.fill()?,
        }
    }
    Ok(())
}
