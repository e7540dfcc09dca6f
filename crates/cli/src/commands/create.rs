//! `create`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::files;
use super::new_table::{NewTable, created};
use crate::arguments::Target;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{InputOptions, Sources};
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Create {
    #[command(flatten)]
    target: Target,
    /// Take the columns from this file, folder or table, in place of --schema
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "schema",
        conflicts_with = "schema"
    )]
    like: Option<PathBuf>,
    #[command(flatten)]
    new_table: NewTable,
    #[command(flatten)]
    input: InputOptions,
}

impl Create {
    pub(super) async fn run(self) -> Result<Report> {
        let Sources { files, passed_over } = match self.like {
            Some(like) => {
                files::find(&[like], files::Search::new(&self.target.access, &self.input, &[]))
                    .await?
            }
            None => {
                console::notes(self.input.unused());
                Sources::default()
            }
        };
        let plan = self.new_table.plan(&files, &self.input, false).await?.ok_or_else(|| {
            let message = "the input is empty, so it has no columns; give --schema instead";
            Failure::invalid(message)
        })?;
        let table = self.new_table.apply(self.target.builder()).create(&plan.definition).await?;
        let json = json!({
            "table": table.location(),
            "format": table.format().as_str(),
            "schema": table.columns(),
            "partition_by": table.partition_by(),
            "primary_key": table.primary_key(),
        });
        Ok(Report::new(json, [created(&table)]).with_passed_over(&passed_over))
    }
}
