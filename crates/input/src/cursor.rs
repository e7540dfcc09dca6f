//! Steps through the rows of a text file, and numbers them from 0, the bad ones too.

use std::sync::Arc;

use crate::InputOptions;
use crate::error::{InputError, Result};

pub(crate) struct Cursor {
    omitted: Arc<[u64]>,
    /// The rows met so far.
    pub(crate) count: u64,
}

impl Cursor {
    pub(crate) fn new(options: &InputOptions) -> Self {
        Self { omitted: options.omitted_rows.clone(), count: 0 }
    }

    /// Calls `next_row` until it meets a row that is not omitted, a fault of the file, or the end.
    pub(crate) fn next(&mut self, mut next_row: impl FnMut() -> Result<bool>) -> Result<bool> {
        loop {
            let (outcome, number) = (next_row(), self.count);
            let is_row = outcome.as_ref().map_or_else(InputError::is_of_row, |is_row| *is_row);
            self.count += u64::from(is_row);
            if !is_row || self.omitted.binary_search(&number).is_err() {
                return outcome;
            }
        }
    }
}
