//! Whether a table that exists is the kind of table that a definition asks for.

use std::fmt::Display;

use lakelatch_core::{Error, ErrorKind, Options, Result, Schema, TableSpec};

use crate::table::formats::{CATALOGUED, TableFormat};
use crate::table::{Definition, Table};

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
    let TableSpec { partition_keys, primary_key, .. } = &definition.table;
    let is_partitioned_so = schema.partitioner().spec().is_described_by(partition_keys);
    for (what, given, stored, is_alike) in [
        ("partitioning", partition_keys, schema.partition_keys(), is_partitioned_so),
        ("primary key", primary_key, schema.primary_keys(), primary_key == schema.primary_keys()),
    ] {
        if !given.is_empty() && !is_alike {
            let stored = if stored.is_empty() { "none".into() } else { format!("{stored:?}") };
            return mismatch(what, &format_args!("{given:?}"), &stored);
        }
    }
    // A table in a catalog can have only one format, so no definition needs to name it.
    let format = Some(table.format()).filter(|it| *it == CATALOGUED).or(definition.format);
    let format = format.unwrap_or_default();
    for (key, value) in definition.table.options.iter() {
        let stored = schema.options().get(key);
        if stored == Some(value) {
            continue;
        }
        // An option that a new table would refuse, as a misspelled one, is refused here too.
        describe(format, &schema, definition.table.options.clone())?;
        if changes_rows(format, &schema, key, value) {
            let stored = stored.map_or("unset".into(), |stored| format!("{stored:?}"));
            return mismatch(&format!("option {key:?}"), &format_args!("{value:?}"), &stored);
        }
        tracing::warn!("the table exists, so its option {key:?} was not set to {value:?}");
    }
    Ok(())
}

/// Whether a table with this option would keep or merge rows by other rules than `schema`'s.
fn changes_rows(format: TableFormat, schema: &Schema, key: &str, value: &str) -> bool {
    let rules = |options: Options| -> Result<_> {
        let new = describe(format, schema, options)?;
        Ok((new.keys()?, new.has_row_tracking(), new.has_data_evolution()))
    };
    // Another tool may have stored options that a new table could not have.
    let base = Some(schema.options().clone()).filter(|stored| rules(stored.clone()).is_ok());
    let mut options = base.unwrap_or_default();
    let Ok(before) = rules(options.clone()) else { return false };
    options.insert(key.into(), value.into());
    !rules(options).is_ok_and(|after| after == before)
}

/// The schema that `format` would give a new table like `stored`, with other `options`.
fn describe(format: TableFormat, stored: &Schema, options: Options) -> Result<Schema> {
    format.provider()?.describe(&TableSpec {
        fields: stored.fields().into(),
        partition_keys: stored.partition_keys().into(),
        primary_key: stored.primary_keys().into(),
        options,
    })
}
