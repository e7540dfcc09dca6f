//! The steps of a change, each taken on the columns that the last has left.

use super::paths::{follow, inside, locate, names, position, unquoted};
use super::widening::{Reach, joined, new_field, widened};
use crate::types::{DataType, Field};
use crate::{CodecResult, Options, Rule, Schema, invalid, quote};

/// How the names of options end whose values are lists of columns.
const LISTS_OF_COLUMNS: [&str; 4] = ["columns", ".field", "-key", "sequence-group"];

pub(super) struct Columns<'a> {
    stored: &'a Schema,
    pub(super) fields: Vec<Field>,
    pub(super) options: Options,
}

impl<'a> Columns<'a> {
    pub(super) fn of(stored: &'a Schema) -> Self {
        Self { stored, fields: stored.fields().to_vec(), options: stored.options().clone() }
    }

    pub(super) fn has(&mut self, path: &str) -> bool {
        locate(&mut self.fields, path).is_ok()
    }

    /// Where the row that holds a field is, and where the field is in it, if it may be `done`.
    fn find(&mut self, path: &str, done: &str) -> CodecResult<(Vec<usize>, usize)> {
        let mut place = locate(&mut self.fields, path)?;
        let (column, is_whole) = (&self.fields[place[0]], place.len() == 1);
        // Its Arrow type goes with a column, and is not kept under the column's name.
        let is_exempt = is_whole && done != "widened";
        let pin =
            if is_exempt { role_of(self.stored, column) } else { pin_of(self.stored, column) };
        if let Some(reason) = pin {
            return Err(invalid!("column {} cannot be {done}: {reason}", quote(path)));
        }
        let at = place.pop().unwrap_or_default();
        Ok((place, at))
    }

    pub(super) fn drop(&mut self, path: &str) -> CodecResult<()> {
        let (row, at) = self.find(path, "dropped")?;
        let fields = inside(&mut self.fields, &row)?;
        if fields.len() == 1 {
            return Err(invalid!("column {} is the only one there, and must stay", quote(path)));
        }
        let dropped = fields.remove(at);
        if row.is_empty() {
            self.take_options(&dropped.name);
        }
        Ok(())
    }

    pub(super) fn widen(&mut self, path: &str, wider: &DataType) -> CodecResult<()> {
        let (row, at) = self.find(path, "widened")?;
        let old = &mut inside(&mut self.fields, &row)?[at].data_type;
        *old = widened(old, wider).ok_or_else(|| {
            invalid!(
                "column {} is {}, which does not widen to {}; add a column of that type, and fill it \
                 with an update",
                quote(path),
                old.kind,
                wider.kind
            )
        })?;
        Ok(())
    }

    /// All are found before any is renamed, so two can swap their names.
    pub(super) fn rename(&mut self, renames: &[(String, String)]) -> CodecResult<()> {
        let places = renames.iter().map(|(path, _)| self.find(path, "renamed"));
        let mut moved = Vec::new();
        for ((row, at), (path, name)) in
            places.collect::<CodecResult<Vec<_>>>()?.iter().zip(renames)
        {
            // The new name of a field may repeat the path to its row.
            let (mut along, mut new) = (names(path), names(name));
            let last =
                new.pop().filter(|_| !row.is_empty() && along.pop().is_some() && along == new);
            let name = last.unwrap_or_else(|| unquoted(name));
            let old =
                std::mem::replace(&mut inside(&mut self.fields, row)?[*at].name, name.clone());
            if row.is_empty() {
                let options = self.take_options(&old).into_iter();
                moved.extend(options.map(|(end, value)| (format!("fields.{name}.{end}"), value)));
            }
        }
        self.options.extend(moved);
        Ok(())
    }

    pub(super) fn add(&mut self, path: &str, data_type: &DataType) -> CodecResult<()> {
        if !data_type.nullable {
            let path = quote(path);
            return Err(invalid!("the new column {path} is null in old rows; leave out NOT NULL"));
        }
        let mut names = names(path);
        let name = names.pop().unwrap_or_default();
        let row = follow(&mut self.fields, &names, path)?;
        if row.first().is_some_and(|at| self.fields[*at].declared.is_some()) {
            return Err(invalid!("column {} cannot be added: {DECLARED}", quote(path)));
        }
        let fields = inside(&mut self.fields, &row)?;
        if let Some(at) = position(fields, &name) {
            let (path, data_type) = (quote(path), &fields[at].data_type);
            return Err(invalid!("there is a column {path} already, of the type {data_type}"));
        }
        fields.push(new_field(&Field::new(0, name, data_type.clone())));
        Ok(())
    }

    pub(super) fn admit(&mut self, given: &Field) -> CodecResult<()> {
        let Some(at) = position(&self.fields, &given.name) else {
            self.fields.push(new_field(given));
            return Ok(());
        };
        let own = &mut self.fields[at];
        let grown = joined(&own.data_type, &given.data_type, Reach::Whole);
        if let Some(wider) = grown.as_ref().filter(|it| **it != own.data_type)
            && let Some(pin) = pin_of(self.stored, own)
        {
            return Err(invalid!(
                "column {} is {} in the table, and cannot be widened to {} for the rows: {pin}; \
                 convert the input, or write to a new table",
                quote(&own.name),
                own.data_type.kind,
                wider.kind
            ));
        }
        own.data_type = grown.ok_or_else(|| {
            invalid!(
                "column {} is {} in the table and {} in the rows; convert the input",
                quote(&own.name),
                own.data_type.kind,
                given.data_type.kind
            )
        })?;
        Ok(())
    }

    /// Removes the options `fields.<column>.*`, and returns them by what follows that.
    fn take_options(&mut self, column: &str) -> Vec<(String, String)> {
        let prefix = format!("fields.{column}.");
        let own = self.options.extract_if(.., |key, _| key.starts_with(&prefix));
        own.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
    }
}

const DECLARED: &str = "it was created with an Arrow type of its own, which fixes all inside it";

pub(super) fn pin_of(schema: &Schema, field: &Field) -> Option<String> {
    role_of(schema, field).or(field.declared.as_ref().map(|_| DECLARED.into()))
}

/// What else of the table depends on a column.
fn role_of(schema: &Schema, Field { name, .. }: &Field) -> Option<String> {
    if schema.partitioner().spec().depends_on(name) {
        return Some("the table is partitioned by it".into());
    }
    if schema.primary_keys().contains(name) {
        return Some("it is part of the primary key".into());
    }
    let lists =
        |list: &str| list.split(',').any(|it| names(it.trim())[0].eq_ignore_ascii_case(name));
    let option = schema.options().iter().find(|(key, value)| {
        LISTS_OF_COLUMNS.iter().any(|end| key.to_lowercase().ends_with(end)) && lists(value)
    });
    if let Some((key, _)) = option {
        return Some(format!("the option {} names it", quote(key)));
    }
    schema.capabilities().rules.iter().find_map(|rule| match rule {
        Rule::Check { name: rule, expression } if mentions(expression, name) => {
            Some(format!("{rule} names it"))
        }
        Rule::Generated { column, expression } if column == name || mentions(expression, name) => {
            Some(format!("the generated column {} depends on it", quote(column)))
        }
        _ => None,
    })
}

/// Whether a name stands in an expression as a whole word, be it only inside a string.
fn mentions(expression: &str, name: &str) -> bool {
    let (expression, name) = (expression.to_lowercase(), name.to_lowercase().replace('`', "``"));
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    expression.match_indices(&name).any(|(at, _)| {
        !expression[..at].ends_with(is_letter)
            && !expression[at + name.len()..].starts_with(is_letter)
    })
}
