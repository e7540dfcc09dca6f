//! What `merge` and `sql` share: their job and memory limit, and the report of a merge.

use clap::Args;
use lakelatch_sql::{Merged, Session};
use serde_json::json;

use crate::arguments::size;
use crate::failure::{Failure, Result};
use crate::report::{Report, count};

#[derive(Args)]
pub(super) struct Engine {
    /// Name the job, so that running it again changes nothing twice
    #[arg(long, value_name = "NAME")]
    pub(super) job: Option<String>,
    /// Memory beyond the command's own 300 MB; the rest spills to TMPDIR [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
}

impl Engine {
    pub(super) fn session(&self) -> Result<Session> {
        let limited = |bytes| Session::new().with_memory_limit(bytes).map_err(Failure::usage);
        self.memory_limit.map_or_else(|| Ok(Session::new()), limited)
    }
}

pub(super) const REPLAYED: &str = "The job was committed before, so nothing was done.";

pub(super) fn report(merged: &Merged) -> Report {
    let Merged { num_matched, num_updated, num_deleted, num_unchanged, num_inserted, .. } = *merged;
    let json = json!({
        "num_matched": num_matched,
        "num_updated": num_updated,
        "num_deleted": num_deleted,
        "num_unchanged": num_unchanged,
        "num_inserted": num_inserted,
        "snapshot_id": merged.snapshot_id,
        "replayed": merged.replayed,
    });
    let [matched, updated, deleted, inserted] =
        [num_matched, num_updated, num_deleted, num_inserted].map(|rows| count(rows, "row"));
    let line = match merged.snapshot_id {
        _ if merged.replayed => REPLAYED.to_owned(),
        None => format!("Matched {matched}, and changed nothing."),
        Some(id) => format!(
            "Matched {matched}. Updated {updated}, deleted {deleted} and inserted {inserted} in \
             snapshot {id}."
        ),
    };
    Report::new(json, [line])
}
