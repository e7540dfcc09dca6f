//! `add-files`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use serde_json::json;

use super::files::{self, Search};
use super::load::keys;
use crate::arguments::Target;
use crate::failure::Result;
use crate::input::InputOptions;
use crate::interrupt::interruptibly;
use crate::report::{Report, count};

#[derive(Args)]
pub(crate) struct AddFiles {
    #[command(flatten)]
    target: Target,
    /// Parquet files, or folders of them. They are copied, and stay where they are
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Name the job, so that running it again adds only the files that are new
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Know each file by its path below this folder [default: by its name]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    root: Option<PathBuf>,
}

impl AddFiles {
    pub(super) async fn run(self) -> Result<Report> {
        let (written, options) = ([self.target.place()], InputOptions::default());
        let search = Search::new(&self.target.access, &options, &written);
        let mut found =
            files::find(&self.files, Search { root: self.root.as_deref(), ..search }).await?;
        let add = self.target.with(async |table| {
            let job = match &self.job {
                Some(name) => table.begin(name).await?,
                None => table.begin_anonymous().await?,
            };
            if job.name().is_some() {
                keys::assign(&job, &mut found.files, self.root.is_some(), &|_| Ok(false)).await?;
            }
            let mut tasks = Vec::new();
            for file in &found.files {
                tasks.push(job.add_files(&file.key, [&file.real_path]).await?);
            }
            Ok(job.commit_all(&tasks).await?)
        });
        let committed = interruptibly(true, add).await?;
        let (replayed, added): (Vec<_>, Vec<_>) =
            committed.receipts.iter().flatten().partition(|it| it.replayed);
        let rows: u64 = added.iter().map(|receipt| receipt.rows).sum();
        let mut lines = vec![committed.snapshot_id.map_or("Added nothing.".into(), |id| {
            format!(
                "Added {} ({}) in snapshot {id}.",
                count(added.len(), "file"),
                count(rows, "row")
            )
        })];
        if !replayed.is_empty() {
            lines
                .push(format!("Replayed {}, already in the table.", count(replayed.len(), "file")));
        }
        let json = json!({"committed": added.len(), "replayed": replayed.len(), "rows": rows, "snapshot_id": committed.snapshot_id});
        Ok(Report::new(json, lines).with_passed_over(&found.passed_over))
    }
}
