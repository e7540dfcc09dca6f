//! Whether a table that exists is the kind of table that a definition asks for.

use std::collections::BTreeMap;
use std::fmt::Display;

use lakelatch_paimon::schema::Schema;

use crate::error::{Error, ErrorKind, Result};
use crate::table::Definition;
use crate::table::Table;

/// Fails if `definition` names something that decides the rows of a write, and `table` differs.
/// What it leaves out is not compared, and neither are the columns, which each write checks.
pub(crate) fn check(definition: &Definition, table: &Table) -> Result<()> {
    let mismatch = |what: &str, given: &dyn Display, stored: &dyn Display| {
        let message = format_args!(
            "the table at {:?} exists, and its {what} is {stored}, not {given}; ask for what it \
             has, or choose another folder",
            table.location()
        );
        Err(Error::new(ErrorKind::AlreadyExists, message))
    };
    if let Some(format) = definition.format.filter(|format| *format != table.format()) {
        return mismatch("format", &format, &table.format());
    }
    let schema = table.driver().table.schemas.current();
    for (what, given, stored) in [
        ("partitioning", &definition.partition_keys, schema.partition_keys()),
        ("primary key", &definition.primary_key, schema.primary_keys()),
    ] {
        if !given.is_empty() && given != stored {
            let stored = if stored.is_empty() { "none".into() } else { format!("{stored:?}") };
            return mismatch(what, &format_args!("{given:?}"), &stored);
        }
    }
    for (key, value) in &definition.options {
        let stored = schema.options().get(key);
        if stored == Some(value) {
            continue;
        }
        // An option that a new table would refuse, as a misspelled one, is refused here too.
        let (partition_keys, primary_key) = (schema.partition_keys(), schema.primary_keys());
        let (fields, options) = (schema.fields().into(), definition.options.clone());
        Schema::keyed(fields, partition_keys.into(), primary_key.into(), options, 0)?;
        if changes_rows(&schema, key, value) {
            let stored = stored.map_or("unset".into(), |stored| format!("{stored:?}"));
            return mismatch(&format!("option {key:?}"), &format_args!("{value:?}"), &stored);
        }
        tracing::warn!("the table exists, so its option {key:?} was not set to {value:?}");
    }
    Ok(())
}

/// Whether a table with this option would keep or merge rows by other rules than `schema`'s.
fn changes_rows(schema: &Schema, key: &str, value: &str) -> bool {
    let rules = |options: BTreeMap<String, String>| -> Result<_> {
        let (partition_keys, primary_key) = (schema.partition_keys(), schema.primary_keys());
        let fields = schema.fields().into();
        let new = Schema::keyed(fields, partition_keys.into(), primary_key.into(), options, 0)?;
        Ok((new.keys()?, new.has_row_tracking(), new.has_data_evolution()))
    };
    // Another tool may have stored options that a new table could not have.
    let base = Some(schema.options().clone()).filter(|stored| rules(stored.clone()).is_ok());
    let mut options = base.unwrap_or_default();
    let Ok(before) = rules(options.clone()) else { return false };
    options.insert(key.into(), value.into());
    !rules(options).is_ok_and(|after| after == before)
}
