//! Turns the rows of a text file into batches of the table's schema.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::columns::Group;
use crate::csv::{CsvFile, positional_name};
use crate::cursor::Cursor;
use crate::error::{InputError, Result, quote};
use crate::fetched::Local;
use crate::json_file::JsonFile;
use crate::names::list;
use crate::open::{Content, changed, open};
use crate::options::{DateOrder, DecimalMark};
use crate::records::trim;
use crate::supply::Presence;
use crate::text::Text;
use crate::values::Parser;
use crate::{InputBatch, InputOptions, RowPositions, batch_bytes, batch_rows};

enum File {
    /// With the table column that each cell goes to.
    Csv(CsvFile, Vec<Option<usize>>),
    Json(JsonFile),
}

/// A row that was left out.
#[derive(Clone, Debug)]
pub struct BadRow {
    /// The line on which it starts, or its number in a Parquet file.
    pub line: u64,
    /// What is wrong with it.
    pub reason: String,
    /// The row itself.
    pub text: String,
}

pub(crate) struct TextRows {
    file: File,
    schema: SchemaRef,
    group: Group,
    /// Where each row is tried first if bad ones are skipped, since they leave part of a row behind.
    spare: Option<Group>,
    parser: Parser,
    cursor: Cursor,
    /// The numbers of the rows that could not be read.
    unread: Vec<u64>,
    /// The table columns that the file has had so far.
    present: Vec<bool>,
    /// The positions of those that its folders give.
    supplied: Vec<usize>,
    any_rows: bool,
    /// The line of the latest row, if it reads like a spreadsheet's sum.
    total_line: Option<u64>,
}

impl TextRows {
    pub(crate) fn json(
        text: Text,
        local: Local,
        options: &InputOptions,
        schema: SchemaRef,
        supplied: Vec<usize>,
    ) -> Result<Self> {
        Self::new(File::Json(JsonFile::new(text, options)), local, options, schema, supplied)
    }

    pub(crate) fn csv(
        text: Text,
        local: Local,
        options: &InputOptions,
        schema: SchemaRef,
        supplied: Vec<usize>,
    ) -> Result<Self> {
        let file = File::Csv(CsvFile::open(text, options)?, Vec::new());
        let mut rows = Self::new(file, local, options, schema, supplied)?;
        if let File::Csv(file, targets) = &mut rows.file {
            let mut unnamed = by_position(file.names.len(), rows.present.len(), &rows.supplied);
            for (index, name) in file.names.iter().enumerate() {
                let known_as = if name.is_empty() { positional_name(index) } else { name.clone() };
                let target = if options.no_header {
                    unnamed.next().inspect(|target| rows.present[*target] = true)
                } else if (name.is_empty() || options.evolves)
                    && rows.group.names.find(&known_as).is_err()
                {
                    None
                } else {
                    let claimed = rows.group.names.claim(&known_as, &mut rows.present);
                    Some(claimed.map_err(|error| error.at_line(file.text.line()))?)
                };
                if let Some(target) = target {
                    rows.parser.names[target] = known_as;
                }
                targets.push(target);
            }
            if !targets.is_empty() {
                rows.group.names.check_absent(&rows.present, &rows.supplied)?;
            }
        }
        Ok(rows)
    }

    fn new(
        file: File,
        local: Local,
        options: &InputOptions,
        schema: SchemaRef,
        supplied: Vec<usize>,
    ) -> Result<Self> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let present = vec![false; names.len()];
        let group = Group::new(schema.fields(), 0)?;
        let parser = Parser::new(Some(local), options, names);
        Ok(Self {
            file,
            spare: options.skips_bad_rows.then(|| Group::new(schema.fields(), 0)).transpose()?,
            schema,
            group,
            parser,
            cursor: Cursor::new(options),
            unread: Vec::new(),
            present,
            supplied,
            any_rows: false,
            total_line: None,
        })
    }

    pub(crate) fn place(&self, position: usize) -> Presence {
        match self.file {
            File::Csv(..) if self.present[position] => Presence::Whole(position),
            _ => Presence::Gaps(position),
        }
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<InputBatch>> {
        let rows_max = batch_rows(self.schema.flattened_fields().len());
        let bytes_max = batch_bytes(self.schema.fields().len());
        let (mut lines, mut bad, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut learnt = Vec::new();
        while lines.len() + bad.len() < rows_max && bytes < bytes_max {
            if self.spare.is_some() {
                learnt.clone_from(&self.parser.conventions);
            }
            let outcome = self.push_row();
            let (text, size) = match &self.file {
                File::Csv(file, _) => (&file.text, file.row_bytes()),
                File::Json(file) => (&file.text, file.row_bytes()),
            };
            match outcome {
                Ok(false) => break,
                Ok(true) => lines.push(text.line()),
                Err(error) if self.spare.is_some() && error.is_of_row() => {
                    let row = text.rest()[..size].trim_end_matches(['\r', '\n']).into();
                    bad.push(BadRow { line: text.line(), reason: error.reason(), text: row });
                    self.parser.conventions.clone_from(&learnt);
                    self.unread.push(self.cursor.count - 1);
                    self.spare = Some(Group::new(self.schema.fields(), 0)?);
                }
                Err(error) => return Err(error),
            }
            bytes += size + std::mem::take(&mut self.parser.row_values) * size_of::<i64>();
        }
        if lines.is_empty() && bad.is_empty() {
            return Ok(None);
        }
        self.any_rows = true;
        self.spare.as_mut().map(Group::finish).transpose()?;
        let rows = RecordBatch::try_new(self.schema.clone(), self.group.finish()?)?;
        Ok(Some(InputBatch { rows, origin: RowPositions::Lines(lines), bad }))
    }

    /// See [`crate::Reader::check_without`].
    pub(crate) fn check_without(&self, refused: &[u64]) -> Result<()> {
        let unsettled = vec![Default::default(); self.present.len()];
        let Some(local) = self.parser.local.clone().filter(|_| self.parser.is_ahead_of(&unsettled))
        else {
            return Ok(());
        };
        let read = (0..self.cursor.count).filter(|row| self.unread.binary_search(row).is_err());
        let refused = (0..).zip(read).filter(|(at, _)| refused.binary_search(at).is_ok());
        let bad = BTreeSet::from_iter(refused.map(|(_, row)| row).chain(self.unread.clone()));
        let options =
            InputOptions { omitted_rows: bad.into_iter().collect(), ..self.parser.options.clone() };
        let (schema, supplied) = (self.schema.clone(), self.supplied.clone());
        let mut good = match open(&local, &options, Arc::new(|_| {}))? {
            Content::Csv(text) => Self::csv(text, local, &options, schema, supplied)?,
            Content::Json(text) => Self::json(text, local, &options, schema, supplied)?,
            Content::Parquet { .. } => return Err(changed()),
        };
        while self.parser.is_ahead_of(&good.parser.conventions) && good.next_batch()?.is_some() {}
        self.parser.check_against::<DecimalMark>(&mut good.parser)?;
        self.parser.check_against::<DateOrder>(&mut good.parser)
    }

    /// Appends the next row. False at the end of the file.
    fn push_row(&mut self) -> Result<bool> {
        let Self { group, spare, parser, cursor, present, .. } = self;
        parser.is_counting = spare.is_some();
        match &mut self.file {
            File::Csv(file, targets) => {
                if !cursor.next(|| file.next_row())? {
                    return Ok(false);
                }
                for group in spare.iter_mut().chain([group]) {
                    parser.row_values = 0;
                    push_cells(file, targets, group, parser).map_err(InputError::of_row)?;
                    parser.is_counting = false;
                    for (column, _) in
                        group.columns.iter_mut().zip(&*present).filter(|(_, here)| !**here)
                    {
                        column.push_null()?;
                    }
                }
                let first = file.cells().next().map_or("", |cell| cell.text);
                let is_total = ["total", "totals", "grand total", "sum"]
                    .iter()
                    .any(|word| word.eq_ignore_ascii_case(first));
                self.total_line = is_total.then_some(file.text.line());
            }
            File::Json(file) => {
                if !cursor.next(|| file.next_row())? {
                    return Ok(false);
                }
                for group in spare.iter_mut().chain([&mut *group]) {
                    parser.row_values = 0;
                    file.members()
                        .and_then(|members| group.push_object(members, parser, true))
                        .map_err(|error| error.at_line(file.text.line()).of_row())?;
                    parser.is_counting = false;
                }
                present.iter_mut().zip(&group.present).for_each(|(ever, now)| *ever |= now);
            }
        }
        Ok(true)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = match &self.file {
            File::Csv(file, _) => file.notes(),
            File::Json(file) => file.text.note().into_iter().collect(),
        };
        if self.any_rows {
            notes.extend(
                self.group.names.check_absent(&self.present, &self.supplied).ok().flatten(),
            );
        }
        let columns = self.group.columns.iter().zip(self.schema.fields());
        let nulled =
            list(columns.filter(|(column, _)| column.nulled_text).map(|(_, field)| field.name()));
        if !nulled.is_empty() {
            notes.push(format!(
                "took words such as NA or NULL as null in the text of {nulled}; pass --null '' to keep them as text"
            ));
        }
        notes.extend(self.comma_note());
        notes.extend(
            self.total_line
                .map(|line| format!("line {line} looks like a total, and was read as a row")),
        );
        notes
    }

    /// Says so if values have overruled the decimal point that such a file usually has.
    fn comma_note(&self) -> Option<String> {
        let has_points = match &self.file {
            File::Csv(file, _) => file.dialect.delimiter == b',',
            File::Json(_) => true,
        };
        let columns = self.parser.conventions.iter().zip(self.schema.fields());
        let with_commas = columns.filter(|(it, _)| it.mark == Some(DecimalMark::Comma));
        let names = list(with_commas.map(|(_, field)| field.name()));
        (has_points && self.parser.options.decimal.is_none() && !names.is_empty()).then(|| {
            format!("read {names} with a decimal comma, so 1.234 is 1234; if that is wrong, pass --decimal point")
        })
    }
}

/// The table columns that the cells of a file without a header go to. A file that is narrower than
/// the table lacks those at the positions `supplied`, which its folders give.
pub fn by_position(
    cells: usize,
    columns: usize,
    supplied: &[usize],
) -> impl Iterator<Item = usize> {
    (0..columns).filter(move |position| cells >= columns || !supplied.contains(position))
}

fn push_cells(
    file: &CsvFile,
    targets: &[Option<usize>],
    group: &mut Group,
    parser: &mut Parser,
) -> Result<()> {
    for (index, (cell, target)) in file.cells().zip(targets).enumerate() {
        let pushed = match *target {
            Some(target) => {
                parser.column = target;
                let pushed = group.columns[target].push_cell(cell, parser);
                pushed.map_err(|error| error.in_column(&parser.names[target]))
            }
            None if trim(cell.text).is_empty() => Ok(()),
            None if !file.names[index].is_empty() => {
                match parser.options.is_null_in_values(trim(cell.text)) {
                    true => Ok(()),
                    false => group.names.find(&file.names[index]).map(drop),
                }
            }
            None => Err(InputError::new(format!(
                "cell {} holds {}, but has no name in the header and no column in the table",
                index + 1,
                quote(cell.text)
            ))),
        };
        pushed.map_err(|error| error.at_line(file.line_of(index)))?;
    }
    // A row may stop before unnamed columns at the end.
    for target in targets.iter().skip(file.row_width()).flatten() {
        let pushed = group.columns[*target].push_null();
        pushed
            .map_err(|error| error.in_column(&parser.names[*target]).at_line(file.text.line()))?;
    }
    Ok(())
}
