//! Parses one text into one value, by the conventions of its column.

use std::sync::Arc;

use crate::ROW_VALUES_MAX;
use crate::conventions::{Convention, MARKS, ORDERS, ambiguous_date, ambiguous_number};
use crate::dates::{self, Moment};
use crate::error::{InputError, Result};
use crate::fetched::Local;
use crate::numbers::{self, Number};
use crate::open::{Content, open};
use crate::options::{DecimalMark, InputOptions};
use crate::profile::Profile;
use crate::survey::{Survey, evidence};

pub(crate) struct Parser {
    pub(crate) options: InputOptions,
    /// The table column that is being parsed.
    pub(crate) column: usize,
    /// What the file calls each table column.
    pub(crate) names: Vec<String>,
    /// The values in the arrays and maps of the row so far.
    pub(crate) row_values: usize,
    conventions: Vec<Convention>,
    /// For each column, the first value that was read on the word of later rows, which may be bad.
    doubts: Vec<Option<Arc<Doubt>>>,
    /// The file in which to look ahead, unless the value stands alone.
    local: Option<Local>,
    survey: Option<Survey>,
    scratch: String,
}

struct Doubt {
    text: String,
    error: fn(&str) -> InputError,
}

/// What the rows so far have shown, to go back to after a bad one.
#[derive(Default)]
pub(crate) struct Learnt(Vec<Convention>, Vec<Option<Arc<Doubt>>>);

impl Parser {
    pub(crate) fn new(local: Option<Local>, options: &InputOptions, names: Vec<String>) -> Self {
        let conventions = vec![Convention::given(options); names.len()];
        let (options, scratch) = (options.clone(), String::new());
        Self {
            doubts: vec![None; names.len()],
            options,
            column: 0,
            names,
            row_values: 0,
            conventions,
            local,
            survey: None,
            scratch,
        }
    }

    /// Forgets what earlier rows have shown.
    pub(crate) fn start_afresh(&mut self) {
        self.conventions.fill(Convention::given(&self.options));
        self.row_values = 0;
    }

    pub(crate) fn save(&self, learnt: &mut Learnt) {
        learnt.0.clone_from(&self.conventions);
        learnt.1.clone_from(&self.doubts);
    }

    pub(crate) fn restore(&mut self, learnt: &Learnt) {
        self.conventions.clone_from(&learnt.0);
        self.doubts.clone_from(&learnt.1);
    }

    /// Fails if nothing but bad rows has settled how a value was read.
    pub(crate) fn check_settled(&self) -> Result<()> {
        let mut columns = self.doubts.iter().zip(&self.names);
        let error = |(doubt, name): (&Option<Arc<Doubt>>, &String)| {
            doubt.as_ref().map(|doubt| (doubt.error)(&doubt.text).in_column(name))
        };
        columns.find_map(error).map_or(Ok(()), Err)
    }

    /// Counts values before they are built. Absent ones take memory but no input.
    pub(crate) fn count_values(&mut self, count: usize) -> Result<()> {
        self.row_values = self.row_values.saturating_add(count);
        if self.row_values <= ROW_VALUES_MAX {
            return Ok(());
        }
        Err(InputError::new(format!(
            "the row's arrays and maps have more than {ROW_VALUES_MAX} values, nulls included; if \
             keys are data, create the table with a MAP column first"
        )))
    }

    /// `literal` marks a JSON number, whose spelling is fixed.
    pub(crate) fn number<'a>(
        &'a mut self,
        text: &'a str,
        literal: bool,
    ) -> Result<Option<Number<'a>>> {
        let mark = match self.conventions[self.column].mark {
            _ if literal => DecimalMark::Point,
            Some(mark) => {
                let mut reads = |mark| numbers::parse(text, mark, &mut self.scratch).is_some();
                let doubt = &mut self.doubts[self.column];
                doubt.take_if(|_| reads(MARKS[0]) != reads(MARKS[1]));
                mark
            }
            None if !numbers::has_mark(text) => DecimalMark::Point,
            None => {
                let mark = match MARKS
                    .map(|mark| numbers::parse(text, mark, &mut self.scratch).is_some())
                {
                    [false, false] => return Ok(None),
                    [true, false] => MARKS[0],
                    [false, true] => MARKS[1],
                    [true, true] => self.resolve(text, |known| known.mark, ambiguous_number)?,
                };
                *self.conventions[self.column].mark.insert(mark)
            }
        };
        Ok(numbers::parse(text, mark, &mut self.scratch))
    }

    pub(crate) fn moment(&mut self, text: &str) -> Result<Option<Moment>> {
        let read = |order| dates::parse(text, order, self.options.date_format.as_deref());
        if let Some(order) = self.conventions[self.column].order {
            self.doubts[self.column]
                .take_if(|_| read(ORDERS[0]).is_some() != read(ORDERS[1]).is_some());
            return Ok(read(order));
        }
        let first = read(ORDERS[0]);
        if first.is_some_and(|moment| !moment.ordered) {
            return Ok(first);
        }
        let second = read(ORDERS[1]);
        let order = match (first, second) {
            _ if first == second => return Ok(first),
            (_, None) => ORDERS[0],
            (None, _) => ORDERS[1],
            _ => self.resolve(text, |known| known.order, ambiguous_date)?,
        };
        self.conventions[self.column].order = Some(order);
        Ok(if order == ORDERS[0] { first } else { second })
    }

    /// Looks ahead through the file, only as far as it takes to learn what `known` asks for.
    fn resolve<T: PartialEq>(
        &mut self,
        text: &str,
        known: fn(Convention) -> Option<T>,
        error: fn(&str) -> InputError,
    ) -> Result<T> {
        let Some(local) = &self.local else { return Err(error(text)) };
        let name = &self.names[self.column];
        let enough = |columns: &[(String, Profile)]| known(evidence(columns, name)).is_some();
        let survey = match self.survey.take() {
            Some(survey) if survey.complete || enough(&survey.columns) => survey,
            _ => match open(local, &self.options, Arc::new(|_| {}))? {
                Content::Csv(text) => Survey::csv(text, &self.options, &enough),
                Content::Json(text) => Survey::json(text, &self.options, &enough),
                Content::Parquet { .. } => {
                    Err(InputError::new("the file changed while it was read"))
                }
            }
            .map_err(|error| error.in_file(&local.name))?,
        };
        let column = evidence(&survey.columns, name);
        let (resolved, custom) = (known(survey.resolve(column, text)), known(survey.custom(text)));
        self.survey = Some(survey);
        if self.options.skips_bad_rows && known(column).is_some() && resolved != custom {
            self.doubts[self.column] = Some(Doubt { text: text.into(), error }.into());
        }
        resolved.ok_or_else(|| error(text))
    }
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    let among = |spellings: [&str; 5]| spellings.iter().any(|word| word.eq_ignore_ascii_case(text));
    among(["true", "t", "yes", "y", "1"])
        .then_some(true)
        .or_else(|| among(["false", "f", "no", "n", "0"]).then_some(false))
}

pub(crate) fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("\\x").or(text.strip_prefix("0x")).unwrap_or(text);
    // A UUID is its sixteen bytes, in groups.
    let digits = match digits.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        true => &digits.replace('-', ""),
        false => digits,
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    digits
        .as_bytes()
        .chunks(2)
        .map(|pair| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8))
        .collect()
}
