//! The two ways in which a number or a date can be spelled.

use crate::error::{InputError, quote};
use crate::options::{DateOrder, DecimalMark, InputOptions};

pub(crate) const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub(crate) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// How a column spells numbers and dates, as far as that is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Convention {
    pub(crate) mark: Option<DecimalMark>,
    pub(crate) order: Option<DateOrder>,
}

impl Convention {
    pub(crate) fn given(options: &InputOptions) -> Self {
        Self { mark: options.decimal, order: options.date_order }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { mark: self.mark.or(other.mark), order: self.order.or(other.order) }
    }

    /// What all of some conventions that say anything agree on.
    pub(crate) fn agreed(all: &[Self]) -> Self {
        fn unanimous<T: PartialEq>(mut votes: impl Iterator<Item = T>) -> Option<T> {
            votes.next().filter(|first| votes.all(|vote| vote == *first))
        }
        Self {
            mark: unanimous(all.iter().filter_map(|one| one.mark)),
            order: unanimous(all.iter().filter_map(|one| one.order)),
        }
    }
}

/// One member of a [`Convention`].
pub(crate) trait Choice: Copy + PartialEq {
    const BOTH: [Self; 2];
    /// Its place among the members.
    const INDEX: usize;
    /// What a value with both readings may be.
    const DOUBT: &str;
    const FLAGS: &str;

    fn of(convention: Convention) -> Option<Self>;

    fn alone(self) -> Convention;

    /// Its place in [`Self::BOTH`].
    fn place(self) -> usize {
        usize::from(self == Self::BOTH[1])
    }

    /// The error for a value that can be read with either.
    fn ambiguous(text: &str) -> InputError {
        let (text, doubt, flags) = (quote(text), Self::DOUBT, Self::FLAGS);
        InputError::new(format!("{text} may {doubt}, and nothing else settles it; pass {flags}"))
    }
}

impl Choice for DecimalMark {
    const BOTH: [Self; 2] = MARKS;
    const INDEX: usize = 0;
    const DOUBT: &str = "have a decimal mark or a thousands separator";
    const FLAGS: &str = "--decimal point or --decimal comma";

    fn of(convention: Convention) -> Option<Self> {
        convention.mark
    }

    fn alone(self) -> Convention {
        Convention { mark: Some(self), order: None }
    }
}

impl Choice for DateOrder {
    const BOTH: [Self; 2] = ORDERS;
    const INDEX: usize = 1;
    const DOUBT: &str = "start with the day or the month";
    const FLAGS: &str = "--date-order day-first or --date-order month-first";

    fn of(convention: Convention) -> Option<Self> {
        convention.order
    }

    fn alone(self) -> Convention {
        Convention { mark: None, order: Some(self) }
    }
}

/// What the values of a column have said about one [`Choice`], in good rows and bad.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// The first value with both readings, and the place of the one that it was given.
    pub(crate) doubt: Option<(String, usize)>,
    /// How many had only the first reading, and only the second.
    pub(crate) proofs: [u64; 2],
}

impl Tally {
    /// Whether the choice mattered, so that bad rows may have had a say in it.
    pub(crate) fn is_open(&self) -> bool {
        self.doubt.is_some() || self.proofs.iter().all(|count| *count > 0)
    }

    /// Whether at least as many values speak against the reading at `place` as for it.
    pub(crate) fn opposes(&self, place: usize) -> bool {
        self.proofs[1 - place] >= self.proofs[place].max(1)
    }
}
