//! `scan`.

use std::io::{self, Seek};
use std::path::PathBuf;

use clap::Args;
use futures::TryStreamExt;
use lakelatch::{Rows, Table};
use serde_json::json;

use crate::arguments::Target;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{RowSink, TextFormat};
use crate::report::{Report, count};

/// Rows for `--json` beyond this many bytes wait on disk.
const SPOOL_SIZE: usize = 8 << 20;

#[derive(Args)]
pub(crate) struct Scan {
    #[command(flatten)]
    target: Target,
    /// Read this snapshot [default: the latest]
    #[arg(long, value_name = "N")]
    snapshot: Option<u64>,
    /// Read only these columns, in this order
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Write a .parquet, .csv, .jsonl or .json file [default: a table on a terminal, else CSV]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
}

impl Scan {
    pub(super) async fn run(self, is_json: bool) -> Result<Report> {
        self.target.with(async |table| self.export(self.open(table).await?, is_json).await).await
    }

    async fn open(&self, table: &Table) -> Result<Rows> {
        let mut scan = table.scan();
        if let Some(id) = self.snapshot {
            scan = scan.snapshot(id);
        }
        if let Some(columns) = &self.columns {
            scan = scan.columns(columns);
        }
        Ok(scan.rows().await?)
    }

    async fn export(&self, rows: Rows, is_json: bool) -> Result<Report> {
        let (schema, snapshot) = (rows.schema(), rows.snapshot_id());
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
        let json = |rows: u64| json!({"snapshot": snapshot, "columns": columns, "row_count": rows});
        if let Some(path) = &self.to {
            let interrupt = Interrupt::catch()?;
            let sink = RowSink::file(path, &schema).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput => Failure::usage(error),
                _ => error.into(),
            })?;
            let written = self.copy(rows, sink, &interrupt).await?;
            let line = format!("Wrote {} to {path:?}.", count(written, "row"));
            return Ok(Report::new(json(written), [line]));
        }
        if !is_json {
            let written = self.copy(rows, RowSink::stdout(&schema)?, &Interrupt::default()).await?;
            return Ok(Report::new(json(written), []));
        }
        // Held back until the end, so that a failure midway prints no half of an object.
        let mut spool = tempfile::spooled_tempfile(SPOOL_SIZE);
        let sink = RowSink::text(&mut spool, TextFormat::JsonArray, &schema)?;
        let written = self.copy(rows, sink, &Interrupt::default()).await?;
        spool.rewind()?;
        Ok(Report::new(json(written), []).with_rows(spool))
    }

    async fn copy(&self, mut rows: Rows, mut sink: RowSink<'_>, stop: &Interrupt) -> Result<u64> {
        let mut wanted = self.limit.unwrap_or(usize::MAX);
        while wanted > 0
            && let Some(batch) = rows.try_next().await?
        {
            stop.check()?;
            let batch = batch.slice(0, batch.num_rows().min(wanted));
            wanted -= batch.num_rows();
            sink.write(&batch).map_err(cannot_write)?;
        }
        Ok(sink.finish().map_err(cannot_write)?)
    }
}

fn cannot_write(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("the rows could not be written: {error}"))
}
