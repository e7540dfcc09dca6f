//! Giving the table the columns that bad records ask for.
//!
//! A record counts only if it would then be good. So junk adds no column, and stands in nobody's way.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use lakelatch::arrow::datatypes::{Field, Schema};
use lakelatch::internal::{self, text_schema};
use lakelatch::{ErrorKind, Table};
use lakelatch_input::{InputOptions, MessageDecoder, Source, growth};

use crate::error::{Error, Result};
use crate::records::Record;
use crate::sample::row_of;
use crate::{Settings, debezium};

/// Bounds the work for a batch that is mostly junk.
const TRIALS_MAX: usize = 2000;

pub(crate) async fn grow_for<'a>(
    table: &Table,
    records: impl Iterator<Item = Record<'a>>,
    settings: &Settings,
) -> Result<()> {
    let mut changes = settings.is_debezium.then(debezium::Reader::default);
    let rows = Vec::from_iter(records.filter_map(|record| row_of(record.value?, changes.as_mut())));
    let nullable = |field: &Arc<Field>| Field::clone(field).with_nullable(true);
    let own = Vec::from_iter(text_schema(&table.schema()).fields().iter().map(nullable));
    let fixed = [table.primary_key(), internal::partition_sources(table)].concat();
    // All at once give the best types. If that fails, each half is tried.
    let (mut fields, mut open) = (own.clone(), vec![&rows[..]]);
    for _ in 0..TRIALS_MAX {
        let Some(rows) = open.pop() else { break };
        match fitted(&fields, &fixed, rows, &settings.input)? {
            Some(grown) => fields = grown,
            None if rows.len() > 1 => {
                open.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]])
            }
            None => {}
        }
    }
    fields.retain(|field| !own.contains(field));
    if !admit(table, fields.clone()).await? {
        for field in fields {
            admit(table, vec![field]).await?;
        }
    }
    Ok(())
}

/// Whether the table has taken them.
async fn admit(table: &Table, fields: Vec<Field>) -> Result<bool> {
    match internal::admit(table, &Schema::new(fields)).await {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            tracing::warn!(%error, "the table cannot evolve for some records");
            Ok(false)
        }
        admitted => Ok(admitted.map(|_| true)?),
    }
}

/// The `fields` that all of `rows` fit, if there are any that leave the `fixed` ones alone.
fn fitted(
    fields: &[Field],
    fixed: &[String],
    rows: &[Cow<'_, str>],
    options: &InputOptions,
) -> Result<Option<Vec<Field>>> {
    let spool = || -> std::io::Result<_> {
        let mut file = tempfile::Builder::new().suffix(".jsonl").tempfile()?;
        file.write_all(rows.join("\n").as_bytes()).map(|()| file)
    };
    let file = spool().map_err(|error| {
        Error::of(ErrorKind::Storage, format_args!("cannot write to TMPDIR: {error}"))
    })?;
    let (source, progress) =
        (Source { path: file.path().into(), ..Source::default() }, Arc::new(|_| {}) as _);
    let Ok(growth) = growth(&[source], options, &Schema::new(fields.to_vec()), &progress) else {
        return Ok(None);
    };
    let mut fields = fields.to_vec();
    for field in growth.needed.fields().iter().filter(|it| !fixed.contains(it.name())) {
        match fields.iter_mut().find(|own| own.name() == field.name()) {
            Some(own) => *own = Field::clone(field),
            None => fields.push(Field::clone(field)),
        }
    }
    let messages = Vec::from_iter(rows.iter().map(|row| row.as_bytes()));
    let decoded = MessageDecoder::new(Schema::new(fields.clone()).into(), options)
        .and_then(|mut it| it.decode(&messages));
    Ok(decoded.is_ok_and(|it| it.faults.is_empty()).then_some(fields))
}
