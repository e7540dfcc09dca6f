//! A table's schemas, each as a count of how often it has had each change.

use lakelatch_protocol::{LogEntry, Standing};

use crate::store::{Content, Store};

/// The bit that counts the change with this number.
fn unit(change: u8) -> u64 {
    1 << (change * 4)
}

pub(crate) fn holds(schema: u64, change: u8) -> bool {
    schema & (unit(change) * 0xf) != 0
}

/// Whether no change was made twice.
pub(crate) fn is_sound(schema: u64) -> bool {
    schema & 0xeeee_eeee_eeee_eeee == 0
}

impl Store {
    /// What a reader would find now. A log of changes holds its schemas, and so does a catalog.
    /// Any other table has them in files of their own.
    pub(crate) fn schema(&self) -> u64 {
        match (&self.changes, &self.catalog) {
            (Some(_), _) => self.head_content().schema,
            (_, Some(catalog)) => catalog.schema,
            _ => self.schemas.last().copied().unwrap_or(0),
        }
    }

    pub(crate) fn standing(&self, head: Option<&LogEntry>, change: u8) -> Standing {
        if self.catalog.is_some() {
            if holds(self.schema(), change) { Standing::Made } else { Standing::Due }
        } else if head.is_some_and(|head| holds(Content::of(head).schema, change)) {
            Standing::Made
        } else if self.changes.is_some() || holds(self.schema(), change) {
            Standing::Due
        } else {
            Standing::Unstored { next: self.schemas.len() as u64 + 1 }
        }
    }

    /// The schema of a snapshot that makes `change` on top of one with `parent`.
    pub(crate) fn altered(&self, parent: u64, change: u8) -> u64 {
        match (&self.changes, &self.catalog) {
            (Some(_), _) => parent + unit(change),
            (_, Some(catalog)) => catalog.schema + unit(change),
            _ => self.schema(),
        }
    }

    /// Returns whether the number was free.
    pub(crate) fn put_schema(&mut self, number: u64, change: u8) -> bool {
        let is_free = number == self.schemas.len() as u64 + 1;
        if is_free {
            self.schemas.push(self.schema() + unit(change));
        }
        is_free
    }
}
