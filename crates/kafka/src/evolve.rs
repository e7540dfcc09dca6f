//! Giving the table the columns that bad records ask for.

use std::io::Write;
use std::sync::Arc;

use lakelatch::{ErrorKind, Table};
use lakelatch_input::{InputError, InputOptions, Source, growth};

use crate::error::{Error, Result};
use crate::records::Record;
use crate::sample::row_of;
use crate::{Settings, debezium};

/// Records that no column could take stay bad.
pub(crate) async fn grow_for<'a>(
    table: &Table,
    records: impl Iterator<Item = Record<'a>>,
    settings: &Settings,
) -> Result<()> {
    let mut changes = settings.is_debezium.then(debezium::Reader::default);
    let rows = Vec::from_iter(records.filter_map(|record| row_of(record.value?, changes.as_mut())));
    let spool = || -> std::io::Result<_> {
        let mut file = tempfile::Builder::new().suffix(".jsonl").tempfile()?;
        file.write_all(rows.join("\n").as_bytes()).map(|()| file)
    };
    let file = spool().map_err(InputError::from)?;
    let mut options: InputOptions = settings.input.clone();
    options.skips_bad_rows = true;
    let (source, progress) =
        (Source { path: file.path().into(), ..Source::default() }, Arc::new(|_| {}) as _);
    let admitted = match growth(&[source], &options, &table.text_schema(), &progress) {
        Ok(growth) => table.admit(&growth.needed).await.map_err(Error::from),
        Err(error) => Err(error.into()),
    };
    match admitted {
        Err(error) if error.is(ErrorKind::InvalidInput) => {
            Ok(tracing::warn!(%error, "the table cannot evolve"))
        }
        admitted => admitted.map(drop),
    }
}
