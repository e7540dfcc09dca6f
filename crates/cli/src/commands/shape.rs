//! The arguments that describe a new table.

use arrow::datatypes::Schema;
use clap::Args;
use lakelatch::{Definition, ErrorKind, Table, TableBuilder, TableFormat};
use tempfile::TempDir;

use crate::arguments::pair;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, InputOptions, Source, fold};

#[derive(Args)]
#[command(next_help_heading = "A new table")]
pub(super) struct Shape {
    /// Its columns, such as 'id BIGINT NOT NULL, name STRING' [default: from the files]
    #[arg(long, value_name = "COLUMNS")]
    schema: Option<String>,
    /// Partition it by these columns, outermost first
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// A table option; repeatable. A table that exists takes it for this load only
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    /// Keep one row for each value of these columns: every load upserts
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    primary_key: Vec<String>,
    /// Its format, paimon or delta [default: paimon]
    #[arg(long, value_name = "FORMAT")]
    format: Option<TableFormat>,
}

/// What a new table would be like.
pub(super) struct Draft {
    pub(super) definition: Definition,
    /// Whether the files may still hold a row that does not fit.
    pub(super) has_unread_rows: bool,
}

impl Shape {
    pub(super) fn with_options(&self, builder: TableBuilder) -> TableBuilder {
        self.option.iter().fold(builder, |builder, (key, value)| builder.option(key, value))
    }

    /// The table for `sources`, unless neither they nor `--schema` name a column.
    pub(super) async fn draft(
        &self,
        sources: &[Source],
        options: &InputOptions,
    ) -> Result<Option<Draft>> {
        let (definition, schema, has_unread_rows) = if let Some(columns) = &self.schema {
            let definition = Definition::parse(columns)?.format(self.format.unwrap_or_default());
            let schema = Scratch::new(&definition).await?.table.schema();
            (definition, schema, true)
        } else {
            let inferred = input::infer_schema(
                sources,
                options,
                &console::progress("Finding types", sources),
            )?;
            if inferred.schema.fields().is_empty() {
                return Ok(None);
            }
            console::notes(&inferred.notes);
            (Definition::from_arrow(&inferred.schema)?, inferred.schema, inferred.has_unread_rows)
        };
        let format = self.format.unwrap_or_default();
        let mut definition = definition.format(format).partition_by(self.partition_keys(&schema));
        definition = definition.primary_key(self.key_columns(&schema));
        // A key may be null in a row that was only read for its types.
        let has_unread_rows = has_unread_rows || !self.primary_key.is_empty();
        for (key, value) in &self.option {
            definition = definition.option(key, value);
        }
        Ok(Some(Draft { definition, has_unread_rows }))
    }

    fn partition_keys(&self, schema: &Schema) -> Vec<String> {
        self.partition_by.iter().map(|name| spelled_as_in(schema, name)).collect()
    }

    fn key_columns(&self, schema: &Schema) -> Vec<String> {
        self.primary_key.iter().map(|name| spelled_as_in(schema, name)).collect()
    }

    /// Fails if the arguments describe another table than the one that exists.
    pub(super) async fn check_matches(&self, table: &Table) -> Result<()> {
        let refuse = |message| Err(Failure::of(ErrorKind::InvalidInput, message));
        if let Some(given) = self.format.filter(|given| *given != table.format()) {
            return refuse(format!(
                "--format gives {given}, but the table exists as {}; leave it out, or load into a \
                 new table",
                table.format()
            ));
        }
        let (given, stored) = (self.partition_keys(&table.schema()), table.partition_keys());
        if !given.is_empty() && given != stored {
            let state = match stored {
                [] => "is not partitioned".to_owned(),
                _ => format!("is partitioned by {stored:?}"),
            };
            return refuse(format!(
                "--partition-by gives {given:?}, but the table exists and {state}; leave it out, \
                 or load into a new table"
            ));
        }
        let (given, key) = (self.key_columns(&table.schema()), table.primary_key());
        if !given.is_empty() && given != key {
            let state =
                if key.is_empty() { "has none".to_owned() } else { format!("is keyed by {key:?}") };
            return refuse(format!(
                "--primary-key gives {given:?}, but the table exists and {state}; leave it out, \
                 or load into a new table"
            ));
        }
        let Some(columns) = &self.schema else { return Ok(()) };
        let definition = Definition::parse(columns)?.format(table.format());
        let mut given = Scratch::new(&definition).await?.table;
        if !key.is_empty() {
            // A key's columns are NOT NULL, whether or not the argument says so.
            let key = key.iter().map(|name| spelled_as_in(&given.schema(), name));
            given = Scratch::new(&definition.primary_key(key)).await?.table;
        }
        let given = given.columns();
        if fold(&given) != fold(&table.columns()) {
            return refuse(format!(
                "--schema gives {given:?}, but the table exists with {:?}; leave it out, or load \
                 into a new table",
                table.columns()
            ));
        }
        Ok(())
    }
}

/// A column's own spelling. An unknown name is kept, for the library to refuse.
pub(super) fn spelled_as_in(schema: &Schema, name: &str) -> String {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let exact = names().find(|known| *known == name);
    exact.or_else(|| names().find(|known| fold(known) == fold(name))).unwrap_or(name).to_owned()
}

/// An empty table in a temporary folder, on which the library can judge arguments and rows before
/// anything is stored for good.
pub(super) struct Scratch {
    pub(super) table: Table,
    _folder: TempDir,
}

impl Scratch {
    pub(super) async fn new(definition: &Definition) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|error| {
            Failure::new("io", format!("cannot make a temporary folder: {error}; set TMPDIR"))
        })?;
        let table = Table::builder(folder.path()).fsync(false).create(definition).await?;
        Ok(Self { table, _folder: folder })
    }
}
