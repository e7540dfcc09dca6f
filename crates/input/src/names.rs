//! Matches a file's names to the table's fields.

use std::collections::HashMap;

use arrow::datatypes::{Field, Fields};
use lakelatch_core::KIND_COLUMN;

use crate::error::{InputError, Result, quote};

/// How the note on a file's absent columns ends.
pub const FILLED: &str = "filled with null";

const COMPUTED: &str = "lakelatch.computed";

/// Marks a field that files may leave out without a note, since the table computes it.
pub fn computed(mut field: Field) -> Field {
    field.metadata_mut().insert(COMPUTED, "");
    field.with_nullable(true)
}

/// A name as it is compared: without padding or letter case.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

pub(crate) struct Names {
    fields: Fields,
    positions: HashMap<String, usize>,
}

impl Names {
    pub(crate) fn new(fields: &Fields) -> Self {
        // Exact spellings go in last, so that they win where two fields differ only in case.
        let folded = fields.iter().map(|field| fold(field.name())).zip(0..);
        let exact = fields.iter().map(|field| field.name().clone()).zip(0..);
        Self { fields: fields.clone(), positions: folded.chain(exact).collect() }
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        let found = self.positions.get(name).or_else(|| self.positions.get(&fold(name)));
        found.copied().ok_or_else(|| {
            let known = list(self.fields.iter().map(|field| field.name()));
            // Without this column, the rows that delete would be upserted.
            let advice = if fold(name) == KIND_COLUMN {
                "give --row-kinds if it marks upserts and deletes, or else rename or remove it"
            } else {
                "pass --evolve to add it, or else rename or remove it"
            };
            InputError::new(format!("not in the table, which has {known}; {advice}"))
                .of_unknown_column(name)
        })
    }

    /// Marks the field that `name` matches as present, once.
    pub(crate) fn claim(&self, name: &str, present: &mut [bool]) -> Result<usize> {
        self.claim_at(0, name, present)
    }

    /// The same, and faster if that is the field at `likely`.
    pub(crate) fn claim_at(
        &self,
        likely: usize,
        name: &str,
        present: &mut [bool],
    ) -> Result<usize> {
        let is_likely = self.fields.get(likely).is_some_and(|field| field.name() == name);
        let position = if is_likely { likely } else { self.find(name)? };
        if std::mem::replace(&mut present[position], true) {
            return Err(InputError::new("given twice; remove one").in_column(name));
        }
        Ok(position)
    }

    /// A note on the fields that a file lacks, or an error if one of them cannot be null. Its
    /// folders give those at the positions `supplied`.
    pub(crate) fn check_absent(
        &self,
        present: &[bool],
        supplied: &[usize],
    ) -> Result<Option<String>> {
        let absent: Vec<_> = self
            .fields
            .iter()
            .zip(0..)
            .filter(|(_, position)| !present[*position] && !supplied.contains(position))
            .map(|(field, _)| field)
            .filter(|field| !field.metadata().contains_key(COMPUTED))
            .collect();
        if let Some(field) = absent.iter().find(|field| !field.is_nullable()) {
            let message = "missing from the file, and the table does not allow null in it";
            return Err(InputError::new(message).in_column(field.name()));
        }
        let names = list(absent.iter().map(|field| field.name()));
        Ok((!absent.is_empty()).then(|| format!("has no column {names}; {FILLED}")))
    }
}

/// The first few of some names, for a message.
pub(crate) fn list<'a>(mut names: impl Iterator<Item = &'a String>) -> String {
    let shown = names.by_ref().take(12).map(|name| quote(name)).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
