//! Parses one text into one value, by the conventions of its column.

use std::sync::Arc;

use crate::ROW_VALUES_MAX;
use crate::conventions::{Choice, Convention, MARKS, ORDERS, Tally};
use crate::dates::{self, Moment};
use crate::error::{InputError, Result};
use crate::fetched::Local;
use crate::numbers::{self, Number};
use crate::open::{Content, changed, open};
use crate::options::{DateOrder, DecimalMark, InputOptions};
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
    /// What the rows so far have shown of each column.
    pub(crate) conventions: Vec<Convention>,
    /// Whether values go into `tallies`, which have each column's by [`Choice`].
    pub(crate) is_counting: bool,
    tallies: Vec<[Tally; 2]>,
    /// The file in which to look ahead, unless the value stands alone.
    pub(crate) local: Option<Local>,
    survey: Option<Survey>,
    scratch: String,
}

impl Parser {
    pub(crate) fn new(local: Option<Local>, options: &InputOptions, names: Vec<String>) -> Self {
        let conventions = vec![Convention::given(options); names.len()];
        let (options, scratch) = (options.clone(), String::new());
        Self {
            is_counting: false,
            tallies: vec![Default::default(); names.len()],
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

    /// Whether some choice that mattered here has not yet been made by the `other` parser.
    pub(crate) fn is_ahead_of(&self, other: &[Convention]) -> bool {
        self.tallies.iter().zip(other).any(|([marks, orders], other)| {
            (marks.is_open() && other.mark.is_none()) || (orders.is_open() && other.order.is_none())
        })
    }

    /// Fails unless each choice that mattered is also that of a parser of the `good` rows alone.
    pub(crate) fn check_against<T: Choice>(&self, good: &mut Self) -> Result<()> {
        for (at, tallies) in self.tallies.iter().enumerate() {
            let (tally, own) = (&tallies[T::INDEX], T::of(self.conventions[at]));
            let doubt = tally.doubt.as_ref();
            good.column = at;
            let theirs = T::of(good.conventions[at]).or_else(|| good.resolve(&doubt?.0).ok());
            let mut used = own.map(T::place).into_iter().chain(doubt.map(|(_, place)| *place));
            let holds = |place| theirs.map(T::place) == Some(place) && !tally.opposes(place);
            if tally.is_open() && !used.all(holds) {
                let message =
                    format!("bad rows leave in doubt how it is spelled; pass {}", T::FLAGS);
                return Err(InputError::new(message).in_column(&self.names[at]));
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

    /// Whether a choice, once made, needs no tally.
    fn is_final<T: Choice>(&self) -> bool {
        !self.is_counting || T::of(Convention::given(&self.options)).is_some()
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
        let tally = &mut self.tallies[at][T::INDEX];
        match reads {
            _ if !self.is_counting => {}
            [true, true] => {
                tally.doubt.get_or_insert_with(|| (text.into(), chosen.place()));
            }
            [_, second] => tally.proofs[usize::from(second)] += 1,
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
            _ => match open(local, &self.options, Arc::new(|_| {}))? {
                Content::Csv(text) => Survey::csv(text, &self.options, &enough),
                Content::Json(text) => Survey::json(text, &self.options, &enough),
                Content::Parquet { .. } => Err(changed()),
            }
            .map_err(|error| error.in_file(&local.name))?,
        };
        let resolved = T::of(survey.resolve(evidence(&survey.columns, name), text));
        self.survey = Some(survey);
        // The fault is the file's, so the row must not be set aside for it.
        resolved.ok_or_else(|| T::ambiguous(text).in_file(&local.name))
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
