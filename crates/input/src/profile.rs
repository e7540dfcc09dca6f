//! Watches the values of one column, under both readings of whatever can be read two ways.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use arrow::datatypes::TimeUnit;

use crate::conventions::{Choice, Convention, MARKS, ORDERS};
use crate::error::{InputError, Result, quote};
use crate::json::{Json, Members};
use crate::kinds::{Digits, Kind, Moments, prefer_spelling};
use crate::names::fold;
use crate::options::{DateOrder, DecimalMark, InputOptions};
use crate::records::{Cell, trim};
use crate::{COLUMNS_MAX, dates, numbers};

/// With more words than this, a column is plainly text and is no longer looked at, unless
/// they may be bad rows.
const STRAY_WORDS_MAX: u64 = 100;

/// What observing needs beside the value.
pub(crate) struct Observer<'a> {
    pub(crate) options: &'a InputOptions,
    pub(crate) line: u64,
    pub(crate) scratch: String,
    /// Fields met so far, at all depths.
    pub(crate) fields: usize,
}

#[derive(Default)]
pub(crate) struct Profile {
    /// The kind under a decimal point or the day first, and under the opposite.
    readings: [Kind; 2],
    /// Whether some value can be read only with each of the [`MARKS`], and of the [`ORDERS`].
    needs_mark: [bool; 2],
    needs_order: [bool; 2],
    /// The first value whose readings differ, and its line.
    pub(crate) doubt: Option<(String, u64)>,
    /// A JSON string held digits, which their writer meant as text.
    numeric_strings: bool,
    /// Some cell was not empty, if only to spell null.
    pub(crate) filled: bool,
    /// Values seen that are not null, and those of them that can only be text.
    values: u64,
    words: u64,
    first_word: Option<(String, u64)>,
    items: Option<Box<Profile>>,
    members: Option<Columns>,
}

/// Profiles by name, in the order in which the names first appeared.
#[derive(Default)]
pub(crate) struct Columns {
    pub(crate) profiles: Vec<(String, Profile)>,
    positions: HashMap<String, usize>,
}

impl Columns {
    pub(crate) fn observe(
        &mut self,
        members: Members<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        for (name, value) in members {
            let position = match self.positions.get(&*name) {
                Some(position) => *position,
                None => self.add(&name, observer)?,
            };
            self.profiles[position]
                .1
                .json(value, observer)
                .map_err(|error| error.in_column(&name))?;
        }
        Ok(())
    }

    fn add(&mut self, name: &str, observer: &mut Observer<'_>) -> Result<usize> {
        observer.fields += 1;
        if observer.fields > COLUMNS_MAX {
            return Err(InputError::new(format!(
                "the file has more than {COLUMNS_MAX} distinct keys; if keys are data, create the \
                 table with a MAP column first"
            )));
        }
        let position = *self.positions.entry(fold(name)).or_insert(self.profiles.len());
        self.positions.insert(name.to_owned(), position);
        match self.profiles.get_mut(position) {
            Some((known, _)) => prefer_spelling(known, name.trim()),
            None => self.profiles.push((name.trim().to_owned(), Profile::default())),
        }
        Ok(position)
    }
}

impl Profile {
    fn json(&mut self, raw: &str, observer: &mut Observer<'_>) -> Result<()> {
        self.filled = true;
        match Json::of(raw)? {
            Json::Null => {}
            Json::Literal("true" | "false") => self.both(Kind::Boolean),
            Json::Literal(text) => {
                let number = numbers::parse(text, DecimalMark::Point, &mut observer.scratch);
                let digits = number.map(|number| Digits::of(&number, observer.options));
                self.both(digits.map_or(Kind::Text, Kind::Number));
            }
            Json::String(text) => {
                let is_word =
                    text.starts_with(char::is_alphabetic) || numbers::non_finite(&text).is_some();
                let is_boolean =
                    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
                self.cell(Cell { text: &text, quoted: true }, observer);
                let is_number = self.readings.iter().any(|kind| matches!(kind, Kind::Number(_)));
                self.numeric_strings |= is_boolean
                    || (is_number && !is_word && !observer.options.is_null_in_values(&text));
            }
            Json::Array(items) => {
                let profile = self.items.get_or_insert_default();
                items.into_iter().try_for_each(|item| profile.json(item, observer))?;
            }
            Json::Object(members) => {
                self.members.get_or_insert_default().observe(members, observer)?
            }
        }
        Ok(())
    }

    pub(crate) fn cell(&mut self, cell: Cell<'_>, observer: &mut Observer<'_>) {
        if self.words > STRAY_WORDS_MAX && !observer.options.skips_bad_rows {
            return;
        }
        let text = trim(cell.text);
        self.filled |= !text.is_empty();
        if observer.options.is_null_in_values(text) {
            if cell.quoted || !observer.options.is_null_in_text(text) {
                self.both(Kind::Blank);
            }
            return;
        }
        self.values += 1;
        if self.number(text, observer) || self.moment(text, observer) {
            return;
        }
        let kind = if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Kind::Boolean
        } else if numbers::non_finite(text).is_some() {
            Kind::Number(Digits::FLOAT)
        } else if dates::time_milliseconds(text).is_some() {
            Kind::Time
        } else {
            self.words += 1;
            self.first_word.get_or_insert_with(|| (quote(text), observer.line));
            Kind::Text
        };
        self.both(kind);
    }

    /// Says so if a few stray words are all that makes this column text.
    pub(crate) fn stray_note(&self) -> Option<String> {
        let (word, line) = self.first_word.as_ref()?;
        (self.words <= STRAY_WORDS_MAX && self.values >= 3 * self.words).then(|| {
            format!("is text because of values such as {word} on line {line}; mend them, or pass --null if they mean null")
        })
    }

    fn number(&mut self, text: &str, observer: &mut Observer<'_>) -> bool {
        let options = observer.options;
        // With this flag, 20240102 is meant as a date.
        if let Some(pattern) = &options.date_format
            && chrono::NaiveDate::parse_from_str(text, pattern)
                .is_ok_and(|date| date.format(pattern).to_string() == text)
        {
            return false;
        }
        let mut read = |mark| {
            let number =
                numbers::parse(text, options.decimal.unwrap_or(mark), &mut observer.scratch)?;
            // Postal codes, telephone numbers and addresses would lose their form.
            let is_code = (number.whole.len() > 1 && number.whole[0] == b'0')
                || (text.starts_with('+') && number.whole.len() >= 7 && number.fraction.is_empty())
                || (number.whole.len() >= 10
                    && text.contains('.')
                    && text.parse::<Ipv4Addr>().is_ok());
            Some(if is_code { Kind::Text } else { Kind::Number(Digits::of(&number, options)) })
        };
        if options.decimal.is_some() || !numbers::has_mark(text) {
            return read(DecimalMark::Point).map(|kind| self.both(kind)).is_some();
        }
        let kinds = MARKS.map(read);
        note_need(&mut self.needs_mark, &kinds);
        self.either(kinds, true, text, observer.line)
    }

    fn moment(&mut self, text: &str, observer: &Observer<'_>) -> bool {
        let options = observer.options;
        let read = |order| {
            dates::parse(text, options.date_order.unwrap_or(order), options.date_format.as_deref())
        };
        let first = read(ORDERS[0]);
        let moments = [first, first.filter(|moment| !moment.ordered).or_else(|| read(ORDERS[1]))];
        let kinds = moments.map(|moment| {
            let moment = moment?;
            let offset = moment.offset.or(options.utc_offset);
            let fits = |unit| moment.since_epoch(unit, offset.unwrap_or(0)).is_some();
            Some(Kind::Moment(Moments {
                has_time: moment.time.is_some(),
                is_midnight: moment.time.unwrap_or(0) == 0,
                zoned: offset.is_some(),
                fits_microseconds: fits(TimeUnit::Microsecond),
                fits_nanoseconds: fits(TimeUnit::Nanosecond),
            }))
        });
        note_need(&mut self.needs_order, &kinds);
        self.either(kinds, moments[0] != moments[1], text, observer.line)
    }

    fn both(&mut self, kind: Kind) {
        self.readings[0].join(kind.clone());
        self.readings[1].join(kind);
    }

    fn either(&mut self, kinds: [Option<Kind>; 2], differ: bool, text: &str, line: u64) -> bool {
        match kinds {
            [None, None] => return false,
            [Some(_), Some(_)] if differ && self.doubt.is_none() => {
                self.doubt = Some((text.into(), line))
            }
            _ => {}
        }
        for (reading, kind) in self.readings.iter_mut().zip(kinds) {
            reading.join(kind.unwrap_or(Kind::Text));
        }
        true
    }

    fn children(&self) -> impl Iterator<Item = &Profile> {
        let members = self.members.iter().flat_map(|members| &members.profiles);
        self.items.as_deref().into_iter().chain(members.map(|(_, profile)| profile))
    }

    /// The convention that the values themselves prove.
    pub(crate) fn evidence(&self) -> Convention {
        let own = match &self.readings {
            [Kind::Number(_), Kind::Text] => MARKS[0].alone(),
            [Kind::Text, Kind::Number(_)] => MARKS[1].alone(),
            [Kind::Moment(_), Kind::Text] => ORDERS[0].alone(),
            [Kind::Text, Kind::Moment(_)] => ORDERS[1].alone(),
            _ => Convention::default(),
        };
        own.or(Convention::agreed(&self.children().map(Self::evidence).collect::<Vec<_>>()))
    }

    /// The same for a column that is known to hold numbers or dates. Words in it are then bad
    /// rows, and prove nothing.
    pub(crate) fn typed_evidence(&self) -> Convention {
        let needed = |[first, second]: [bool; 2]| (first != second).then_some(usize::from(second));
        let own = Convention {
            mark: needed(self.needs_mark).map(|at| MARKS[at]),
            order: needed(self.needs_order).map(|at| ORDERS[at]),
        };
        self.evidence().or(own).or(self
            .items
            .as_deref()
            .map(Self::typed_evidence)
            .unwrap_or_default())
    }

    /// The column's kind. `resolve` says how to read a doubtful value; if it cannot, `open` says
    /// why.
    pub(crate) fn kind(
        &self,
        resolve: &dyn Fn(&str) -> Convention,
        open: &mut Option<InputError>,
    ) -> Kind {
        let mut kind = match (&self.readings, &self.doubt) {
            _ if self.numeric_strings => Kind::Text,
            ([Kind::Text, kind] | [kind, Kind::Text], _) | ([kind, _], None) => kind.clone(),
            (readings, Some((text, line))) => {
                let convention = resolve(text);
                let (place, error) = match readings[0] {
                    Kind::Number(_) => {
                        (convention.mark.map(Choice::place), DecimalMark::ambiguous(text))
                    }
                    _ => (convention.order.map(Choice::place), DateOrder::ambiguous(text)),
                };
                if place.is_none() {
                    open.get_or_insert(error.at_line(*line));
                }
                readings[place.unwrap_or(0)].clone()
            }
        };
        if let Some(items) = &self.items {
            kind.join(Kind::List(Box::new(items.kind(resolve, open))));
        }
        if let Some(members) = &self.members {
            let kinds = members
                .profiles
                .iter()
                .map(|(name, member)| (name.clone(), member.kind(resolve, open)));
            kind.join(Kind::Struct(kinds.collect()));
        }
        kind
    }
}

/// Notes the reading of a value that has only one.
fn note_need(needs: &mut [bool; 2], kinds: &[Option<Kind>; 2]) {
    match kinds {
        [Some(kind), None] => needs[0] |= *kind != Kind::Text,
        [None, Some(kind)] => needs[1] |= *kind != Kind::Text,
        _ => {}
    }
}
