//! `sql`.

use std::collections::HashSet;
use std::path::PathBuf;

use arrow::datatypes::Schema;
use clap::{Args, ValueHint};
use futures::StreamExt;
use lakelatch::Table;
use lakelatch::internal::parse_columns;
use lakelatch_sql::{Inserted, Outcome, Session};
use serde_json::json;

use super::engine::{self, Engine};
use super::export::Export;
use super::{files, find_column, source};
use crate::arguments::{Access, pair};
use crate::console;
use crate::failure::{Failure, Kind, Result};
use crate::input::{Folder, InputOptions, fold};
use crate::interrupt::interruptibly;
use crate::report::{Report, count};

#[derive(Args)]
pub(crate) struct Sql {
    /// One SELECT, INSERT, UPDATE, DELETE or MERGE INTO
    query: String,
    /// A table that the statement may read or write; repeatable
    #[arg(long, value_name = "NAME=TABLE", value_parser = pair, value_hint = ValueHint::DirPath)]
    table: Vec<(String, String)>,
    /// A CSV, JSON Lines or Parquet file, or a folder of them, that it may read; repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = pair, value_hint = ValueHint::AnyPath)]
    file: Vec<(String, String)>,
    /// Types for some columns of a --file, such as 'f=zip STRING, fare DECIMAL(8, 2)' [default: inferred]
    #[arg(long, value_name = "NAME=COLUMNS", value_parser = pair)]
    file_schema: Vec<(String, String)>,
    /// Write a query's rows to a .parquet, .csv, .jsonl or .json file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    to: Option<PathBuf>,
    #[command(flatten)]
    engine: Engine,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    input: InputOptions,
}

impl Sql {
    pub(super) async fn run(self, is_json: bool) -> Result<Report> {
        let mut names = HashSet::new();
        if let Some((name, _)) = self.table.iter().chain(&self.file).find(|it| !names.insert(&it.0))
        {
            return Err(Failure::usage(format!("the name {name:?} is given twice; rename one")));
        }
        let mut files = HashSet::<_>::from_iter(self.file.iter().map(|it| &it.0));
        if let Some((name, _)) = self.file_schema.iter().find(|it| !files.remove(&it.0)) {
            return Err(Failure::usage(format!(
                "--file-schema names {name:?}; give it at most once for each name of a --file"
            )));
        }
        let writes = lakelatch_sql::internal::writes(&self.query)?;
        if (writes && self.to.is_some()) || (!writes && self.engine.job.is_some()) {
            return Err(Failure::usage("--to is only for a query, and --job only for a write"));
        }
        let (mut session, mut tables) = (self.engine.session()?, Vec::new());
        for (name, address) in &self.table {
            let table = self.access.builder(address.as_ref()).open().await?;
            session.add_table(name, table.clone());
            tables.push(table);
        }
        let written = if writes { &tables[..] } else { &[] };
        let report = interruptibly(writes, self.execute(session, written, is_json)).await;
        for table in tables {
            table.flush().await;
        }
        report
    }

    async fn execute(
        &self,
        mut session: Session,
        written: &[Table],
        is_json: bool,
    ) -> Result<Report> {
        let locations: Vec<_> = written.iter().map(|table| table.location().into()).collect();
        let mut passed_over = Vec::new();
        for (name, path) in &self.file {
            let mut found = files::find(
                &[path.into()],
                files::Search::new(&self.access, &self.input, &locations),
            )
            .await?;
            let given = self.file_schema.iter().find(|it| it.0 == *name);
            let given = given.map_or(Ok(Schema::empty()), |it| parse_columns(&it.1))?;
            for file in found.files.iter_mut().filter(|_| !written.is_empty()) {
                file.folders.retain(|folder| {
                    find_column(&given, &folder.column).is_some()
                        || self.has_use_for(folder, written)
                });
            }
            let (schema, rows) = source::read_alone(found.files, &self.input, &given)?;
            session.add_rows(name, schema, rows).await?;
            passed_over.extend(found.passed_over);
        }
        if self.file.is_empty() {
            console::notes(self.input.unused());
        }
        let report = match session.sql(&self.query, self.engine.job.as_deref()).await? {
            Outcome::Rows(rows) => {
                let (schema, rows) = (rows.schema(), rows.boxed());
                let export = Export { schema, rows, limit: None, json: json!({}) };
                export.run(self.to.as_deref(), &self.access, is_json).await
            }
            Outcome::Inserted(inserted) => Ok(report(&inserted)),
            Outcome::Merged(merged) => Ok(engine::report(&merged)),
            other => Err(Failure::new(Kind::Internal, format_args!("cannot report {other:?}"))),
        };
        Ok(report?.with_passed_over(&passed_over))
    }

    /// Whether a write may want a folder's column. If not, `SELECT *` must still fit its table.
    fn has_use_for(&self, folder: &Folder, tables: &[Table]) -> bool {
        let (query, name) = (self.query.to_lowercase(), fold(&folder.column));
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let is_named = query.match_indices(&name).any(|(at, _)| {
            !query[..at].ends_with(is_in_word) && !query[at + name.len()..].starts_with(is_in_word)
        });
        let is_wanted =
            is_named || tables.iter().any(|table| find_column(&table.schema(), &name).is_some());
        if !is_wanted && folder.is_input {
            console::notes([format!(
                "the tables have no column {:?}, so the folders' values for it are left out",
                folder.column
            )]);
        }
        is_wanted
    }
}

fn report(inserted: &Inserted) -> Report {
    let Inserted { num_inserted, snapshot_id, replayed, .. } = *inserted;
    let line = match snapshot_id {
        _ if replayed => engine::REPLAYED.to_owned(),
        None => "There were no rows to insert.".to_owned(),
        Some(id) => format!("Inserted {} in snapshot {id}.", count(num_inserted, "row")),
    };
    let json =
        json!({"num_inserted": num_inserted, "snapshot_id": snapshot_id, "replayed": replayed});
    Report::new(json, [line])
}
