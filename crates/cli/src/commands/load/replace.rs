//! `load --overwrite-where`, whose files are together the source of one overwrite.

use lakelatch::Table;
use lakelatch::internal::has_committed;
use lakelatch_sql::{OverwriteWhere, Session};
use serde_json::json;

use super::Load;
use crate::commands::apply::apply;
use crate::commands::{engine, evolve};
use crate::failure::Result;
use crate::input::Source;
use crate::report::{Report, count};

impl Load {
    pub(super) async fn replace(
        &self,
        table: &Table,
        files: Vec<Source>,
        condition: &str,
    ) -> Result<Report> {
        let (job, file_count) = (self.job.as_deref(), files.len());
        let mut overwrite = self
            .metadata
            .iter()
            .fold(OverwriteWhere::new(condition), |it, (key, value)| it.metadata(key, value));
        if self.evolve && !has_committed(table, job).await? {
            evolve::grow(table, &files, &self.input, |_| true, true).await?;
            overwrite = overwrite.evolve();
        }
        let done = apply(table, job, &files, &self.input, async |schema, rows| {
            Ok(Session::new().overwrite(table, schema, rows, &overwrite, job).await?)
        })
        .await?;
        let (added, removed) = (count(done.num_inserted, "row"), count(done.num_deleted, "row"));
        let line = match done.snapshot_id {
            _ if done.replayed => engine::REPLAYED.into(),
            None => "Committed nothing.".into(),
            Some(id) => format!("Replaced {removed} with {added} in snapshot {id}."),
        };
        let json = json!({
            "job": job,
            "committed": if done.snapshot_id.is_some() { file_count } else { 0 },
            "replayed": if done.replayed { file_count } else { 0 },
            "rows": done.num_inserted,
            "rows_removed": done.num_deleted,
            "snapshot_id": done.snapshot_id,
        });
        Ok(Report::new(json, [line]))
    }
}
