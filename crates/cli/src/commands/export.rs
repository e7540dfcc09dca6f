//! Printing rows, or writing them to a file.

use std::io::{self, Seek};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakelatch::internal::Stores;
use serde_json::{Value, json};

use super::files::is_beside;
use super::remote;
use crate::arguments::Access;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{RowSink, TextFormat};
use crate::report::{Report, count};

/// Rows for `--json` beyond this many bytes wait on disk.
const SPOOL_SIZE: usize = 8 << 20;

pub(super) struct Export {
    pub(super) schema: SchemaRef,
    pub(super) rows: BoxStream<'static, lakelatch::Result<RecordBatch>>,
    pub(super) limit: Option<usize>,
    /// The members of the report beside those on the rows.
    pub(super) json: Value,
}

impl Export {
    pub(super) async fn run(
        mut self,
        to: Option<&Path>,
        access: &Access,
        is_json: bool,
    ) -> Result<Report> {
        if let Some(path) = to {
            let interrupt = Interrupt::catch()?;
            let folder = remote::is_address(path).then(tempfile::tempdir).transpose()?;
            let local =
                folder.as_ref().map(|it| it.path().join(path.file_name().unwrap_or_default()));
            check_target(&access.stores(), path).await?;
            let sink =
                RowSink::file(local.as_deref().unwrap_or(path), &self.schema).map_err(|error| {
                    match error.kind() {
                        io::ErrorKind::InvalidInput => Failure::usage(error),
                        _ => error.into(),
                    }
                })?;
            let written = self.copy(sink, &interrupt).await?;
            if let Some(local) = local {
                access.stores().copy(local.as_os_str(), path.as_os_str()).await?;
            }
            let line = format!("Wrote {} to {path:?}.", count(written, "row"));
            return Ok(Report::new(self.json, [line]));
        }
        if !is_json {
            self.copy(RowSink::stdout(&self.schema)?, &Interrupt::default()).await?;
            return Ok(Report::new(self.json, []));
        }
        // Held back until the end, so that a failure midway prints no half of an object.
        let mut spool = tempfile::spooled_tempfile(SPOOL_SIZE);
        let sink = RowSink::text(&mut spool, TextFormat::JsonArray, &self.schema)?;
        self.copy(sink, &Interrupt::default()).await?;
        spool.rewind()?;
        Ok(Report::new(self.json, []).with_rows(spool))
    }

    async fn copy(&mut self, mut sink: RowSink<'_>, stop: &Interrupt) -> Result<u64> {
        let mut wanted = self.limit.unwrap_or(usize::MAX);
        while wanted > 0
            && let Some(batch) = self.rows.try_next().await?
        {
            stop.check()?;
            let batch = batch.slice(0, batch.num_rows().min(wanted));
            wanted -= batch.num_rows();
            sink.write(&batch).map_err(cannot_write)?;
        }
        let written = sink.finish().map_err(cannot_write)?;
        self.json["columns"] = self.schema.fields().iter().map(|it| it.name().as_str()).collect();
        self.json["row_count"] = json!(written);
        Ok(written)
    }
}

/// Refuses a bad address, and a file that may be a table's, before the rows are read.
async fn check_target(stores: &Stores, path: &Path) -> Result<()> {
    let is_there = match remote::is_address(path) {
        true => {
            let (folder, name) = stores.file(path.as_os_str())?;
            folder.size(&name).await.is_ok()
        }
        false => path.is_file(),
    };
    if is_there
        && let Some((table, format)) = stores.table_above(path.as_os_str()).await?
        && !is_beside(&path.canonicalize().unwrap_or(remote::normal(path)), table.as_ref())
    {
        return Err(Failure::usage(format!(
            "{path:?} is a file in the {format} table {table:?}; write the rows outside its folder"
        )));
    }
    Ok(())
}

fn cannot_write(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("the rows could not be written: {error}"))
}
