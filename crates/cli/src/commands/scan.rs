//! `scan`.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, ValueHint};
use futures::StreamExt;
use lakelatch::{Rows, Table};
#[cfg(feature = "sql")]
use lakelatch_sql::filter;
use serde_json::json;

use super::export::Export;
use crate::arguments::{Target, time};
use crate::failure::Result;
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Scan {
    #[command(flatten)]
    target: Target,
    /// Read this snapshot [default: the latest]
    #[arg(long, value_name = "N")]
    snapshot: Option<u64>,
    /// Read the snapshot that was the latest at this time, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "snapshot")]
    as_of: Option<SystemTime>,
    /// Read only the rows for which this SQL is true, such as "day = '2026-03-01'"
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Read only these columns, in this order
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Stop after this many rows
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Write a .parquet, .csv, .jsonl or .json file [default: a table on a terminal, else CSV]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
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
        if let Some(time) = self.as_of {
            scan = scan.as_of(time);
        }
        if let Some(condition) = &self.condition {
            scan = scan.filter(filter(condition)?);
        }
        if let Some(columns) = &self.columns {
            scan = scan.columns(columns);
        }
        Ok(scan.rows().await?)
    }

    async fn export(&self, rows: Rows, is_json: bool) -> Result<Report> {
        let (schema, json) = (rows.schema(), json!({"snapshot": rows.snapshot_id()}));
        let export = Export { schema, rows: rows.boxed(), limit: self.limit, json };
        export.run(self.to.as_deref(), &self.target.access, is_json).await
    }
}

#[cfg(not(feature = "sql"))]
fn filter(_: &str) -> Result<lakelatch::Filter> {
    Err(super::absent::refusal("scan --where", "sql"))
}
