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

    fn of(convention: Convention) -> Option<Self>;

    fn alone(self) -> Convention;

    /// The error for a value that can be read with either.
    fn ambiguous(text: &str) -> InputError;
}

impl Choice for DecimalMark {
    const BOTH: [Self; 2] = MARKS;
    const INDEX: usize = 0;

    fn of(convention: Convention) -> Option<Self> {
        convention.mark
    }

    fn alone(self) -> Convention {
        Convention { mark: Some(self), order: None }
    }

    fn ambiguous(text: &str) -> InputError {
        InputError::new(format!(
            "{} may have a decimal mark or a thousands separator, and nothing else settles it; \
             pass --decimal point or --decimal comma",
            quote(text)
        ))
    }
}

impl Choice for DateOrder {
    const BOTH: [Self; 2] = ORDERS;
    const INDEX: usize = 1;

    fn of(convention: Convention) -> Option<Self> {
        convention.order
    }

    fn alone(self) -> Convention {
        Convention { mark: None, order: Some(self) }
    }

    fn ambiguous(text: &str) -> InputError {
        InputError::new(format!(
            "{} may start with the day or the month, and nothing else settles it; pass \
             --date-order day-first or --date-order month-first",
            quote(text)
        ))
    }
}
