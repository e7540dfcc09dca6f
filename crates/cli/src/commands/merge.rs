//! `merge`.

use std::path::PathBuf;

use clap::Args;
use lakelatch::internal::has_committed;
use lakelatch_sql::{WhenMatched, WhenNotMatched};

use super::apply::apply;
use super::engine::{self, Engine};
use super::evolve;
use super::files::{self, Search};
use crate::arguments::Target;
use crate::failure::Result;
use crate::input::{InputOptions, fold};
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Merge {
    #[command(flatten)]
    target: Target,
    /// A CSV, JSON Lines or Parquet file, a folder of them, or a table
    source: PathBuf,
    /// Rows match if they are equal in these columns
    #[arg(long, value_name = "COL,...", value_delimiter = ',', required = true)]
    on: Vec<String>,
    /// Update only these columns [default: all that the source has]
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    update: Option<Vec<String>>,
    /// Update only where this SQL holds, such as 's.version > t.version'
    #[arg(long, value_name = "CONDITION")]
    update_if: Option<String>,
    /// Update no matched row
    #[arg(long, conflicts_with_all = ["update", "update_if", "no_insert"])]
    no_update: bool,
    /// Leave out the source's rows that match none
    #[arg(long)]
    no_insert: bool,
    /// Add the columns that the source brings, and widen those that are too narrow
    #[arg(long)]
    evolve: bool,
    #[command(flatten)]
    engine: Engine,
    #[command(flatten)]
    input: InputOptions,
}

impl Merge {
    pub(super) async fn run(self) -> Result<Report> {
        let (session, clauses) = (self.engine.session()?, self.clauses());
        self.target
            .with(async |table| {
                let written = [table.location().into()];
                let source = std::slice::from_ref(&self.source);
                let found =
                    files::find(source, Search::new(&self.target.access, &self.input, &written))
                        .await?;
                let job = self.engine.job.as_deref();
                if self.evolve && !has_committed(table, job).await? {
                    evolve::grow(table, &found.files, &self.input, |name| self.writes(name), true)
                        .await?;
                }
                let merged = apply(table, job, &found.files, &self.input, async |schema, rows| {
                    Ok(session.merge(table, schema, rows, &clauses, job).await?)
                })
                .await?;
                Ok(engine::report(&merged).with_passed_over(&found.passed_over))
            })
            .await
    }

    fn writes(&self, column: &str) -> bool {
        let is_named = |names: &Vec<String>| names.iter().any(|name| fold(name) == fold(column));
        !self.no_insert || self.update.as_ref().is_none_or(is_named)
    }

    fn clauses(&self) -> lakelatch_sql::Merge {
        let mut merge = lakelatch_sql::Merge::on(&self.on);
        if self.evolve {
            merge = merge.evolve();
        }
        if !self.no_update {
            let update = self
                .update
                .as_ref()
                .map_or_else(WhenMatched::update_all, WhenMatched::update_columns);
            merge = merge.when_matched(self.update_if.iter().fold(update, WhenMatched::only_if));
        }
        if !self.no_insert {
            merge = merge.when_not_matched(WhenNotMatched::insert_all());
        }
        merge
    }
}
