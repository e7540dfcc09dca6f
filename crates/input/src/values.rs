//! Parses one text into one value, by the conventions of its column.

use std::sync::Arc;

use crate::ROW_VALUES_MAX;
use crate::conventions::{Choice, Convention, MARKS, ORDERS};
use crate::dates::{self, Moment};
use crate::error::{InputError, Result};
use crate::fetched::Local;
use crate::numbers::{self, Number};
use crate::open::{Content, open};
use crate::options::{DateOrder, DecimalMark, InputOptions};
use crate::profile::Profile;
use crate::survey::{Enough, Survey, evidence};

pub(crate) struct Parser {
    pub(crate) options: InputOptions,
    /// The table column that is being parsed.
    pub(crate) column: usize,
    /// What the file calls each table column.
    pub(crate) names: Vec<String>,
    /// The values in the arrays and maps of the row so far.
    pub(crate) row_values: usize,
    conventions: Vec<Convention>,
    doubts: Vec<Doubts>,
    /// Whether some value of a column could be read only against its convention, by [`Choice`].
    contradicted: Vec<[bool; 2]>,
    /// The file in which to look ahead, unless the value stands alone.
    local: Option<Local>,
    survey: Option<Survey>,
    scratch: String,
}

/// A column's first value with two readings, by [`Choice`].
type Doubts = [Option<Arc<str>>; 2];

/// What the rows so far have shown, to go back to after a bad one.
#[derive(Default)]
pub(crate) struct Learnt(Vec<Convention>, Vec<Doubts>);

impl Parser {
    pub(crate) fn new(local: Option<Local>, options: &InputOptions, names: Vec<String>) -> Self {
        let conventions = vec![Convention::given(options); names.len()];
        let (options, scratch) = (options.clone(), String::new());
        Self {
            doubts: vec![Doubts::default(); names.len()],
            contradicted: vec![[false; 2]; names.len()],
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

    /// Fails unless each value with two readings was read as it would be without the rows on the
    /// `bad` lines, which are in order.
    pub(crate) fn check_without(&self, bad: &[u64]) -> Result<()> {
        self.check_choice::<DecimalMark>(bad)?;
        self.check_choice::<DateOrder>(bad)
    }

    fn check_choice<T: Choice>(&self, bad: &[u64]) -> Result<()> {
        let doubt = |at: usize| Some((at, self.doubts[at][T::INDEX].as_deref()?));
        let doubts = Vec::from_iter((0..self.names.len()).filter_map(doubt));
        let Some(local) = self.local.as_ref().filter(|_| !doubts.is_empty()) else { return Ok(()) };
        let survey = self.survey(local, bad, &|columns| {
            doubts.iter().all(|(at, _)| T::of(evidence(columns, &self.names[*at])).is_some())
        })?;
        for (at, text) in doubts {
            let own = evidence(&survey.columns, &self.names[at]);
            let settled = match self.contradicted[at][T::INDEX] {
                // The other spelling's rows may be the good ones, unless this one is also the custom.
                true => T::of(own).filter(|it| T::of(survey.custom(text)) == Some(*it)),
                false => T::of(survey.resolve(own, text)),
            };
            if settled != T::of(self.conventions[at]) {
                return Err(T::ambiguous(text).in_column(&self.names[at]));
            }
        }
        Ok(())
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
            Some(mark) if self.is_final::<DecimalMark>() => mark,
            known if !numbers::has_mark(text) => known.unwrap_or(DecimalMark::Point),
            _ => {
                let reads =
                    MARKS.map(|mark| numbers::parse(text, mark, &mut self.scratch).is_some());
                let Some(mark) = self.choose(text, reads)? else { return Ok(None) };
                mark
            }
        };
        Ok(numbers::parse(text, mark, &mut self.scratch))
    }

    pub(crate) fn moment(&mut self, text: &str) -> Result<Option<Moment>> {
        let read = |order| dates::parse(text, order, self.options.date_format.as_deref());
        if let Some(order) = self.conventions[self.column].order
            && self.is_final::<DateOrder>()
        {
            return Ok(read(order));
        }
        let first = read(ORDERS[0]);
        if first.is_some_and(|moment| !moment.ordered) {
            return Ok(first);
        }
        let second = read(ORDERS[1]);
        if first == second {
            return Ok(first);
        }
        let order = self.choose(text, [first.is_some(), second.is_some()])?;
        Ok(if order == Some(ORDERS[0]) { first } else { second })
    }

    /// Whether a choice, once made, needs no [`Self::check_without`].
    fn is_final<T: Choice>(&self) -> bool {
        !self.options.skips_bad_rows || T::of(Convention::given(&self.options)).is_some()
    }

    /// The column's choice for `text`, given whether each of the two `reads` it.
    fn choose<T: Choice>(&mut self, text: &str, reads: [bool; 2]) -> Result<Option<T>> {
        let at = self.column;
        let chosen = match (T::of(self.conventions[at]), reads) {
            (_, [false, false]) => return Ok(None),
            (Some(known), _) => known,
            (None, [true, true]) => self.resolve(text)?,
            (None, [_, second]) => T::BOTH[usize::from(second)],
        };
        self.conventions[at] = self.conventions[at].or(chosen.alone());
        self.contradicted[at][T::INDEX] |= !reads[usize::from(chosen == T::BOTH[1])];
        if reads == [true, true] {
            self.doubts[at][T::INDEX].get_or_insert_with(|| text.into());
        }
        Ok(Some(chosen))
    }

    /// Looks ahead through the file, only as far as it takes to learn how to read `text`.
    fn resolve<T: Choice>(&mut self, text: &str) -> Result<T> {
        let Some(local) = &self.local else { return Err(T::ambiguous(text)) };
        let name = &self.names[self.column];
        let enough = |columns: &[(String, Profile)]| T::of(evidence(columns, name)).is_some();
        let survey = match self.survey.take() {
            Some(survey) if survey.complete || enough(&survey.columns) => survey,
            _ => self.survey(local, &[], &enough)?,
        };
        let resolved = T::of(survey.resolve(evidence(&survey.columns, name), text));
        self.survey = Some(survey);
        // The fault is the file's, so the row must not be set aside for it.
        resolved.ok_or_else(|| T::ambiguous(text).in_file(&local.name))
    }

    fn survey(&self, local: &Local, skipped: &[u64], enough: Enough<'_>) -> Result<Survey> {
        match open(local, &self.options, Arc::new(|_| {}))? {
            Content::Csv(text) => Survey::csv(text, &self.options, skipped, enough),
            Content::Json(text) => Survey::json(text, &self.options, skipped, enough),
            Content::Parquet { .. } => Err(InputError::new("the file changed while it was read")),
        }
        .map_err(|error| error.in_file(&local.name))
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
