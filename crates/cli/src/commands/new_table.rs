//! The arguments that describe a new table.

use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use clap::Args;
use clap::builder::{ArgPredicate, PossibleValuesParser, TypedValueParser};
use lakelatch::internal::{
    CATALOGUED_FORMAT, create_trial, is_partitioned_by, split_partition_keys, was_altered,
};
use lakelatch::{Definition, Table, TableBuilder, TableFormat};
use tempfile::TempDir;

use super::coordinator::Coordination;
use super::find_column;
use crate::arguments::pair;
use crate::console;
use crate::failure::{Failure, Kind, Result};
use crate::input::{self, InputOptions, Source, fold};

#[derive(Args)]
#[command(next_help_heading = "A new table")]
pub(super) struct NewTable {
    /// Its columns, such as 'id BIGINT NOT NULL, name STRING' [default: from the files]
    #[arg(long, value_name = "COLUMNS")]
    schema: Option<String>,
    /// Partition it by these columns, outermost first. Iceberg also takes day(COL), bucket(N, COL) and the like
    #[arg(long, value_name = "COL,...")]
    partition_by: Vec<String>,
    /// A table option; repeatable. A table that exists takes it for one load only
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    /// Keep one row for each value of these columns: every load upserts
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    primary_key: Vec<String>,
    /// Its format, which with --catalog is iceberg [default: paimon]
    #[arg(long, value_name = "FORMAT", value_parser = formats(), ignore_case = true)]
    #[arg(default_value_if("catalog", ArgPredicate::IsPresent, CATALOGUED_FORMAT.as_str()))]
    format: Option<TableFormat>,
    #[command(flatten)]
    coordination: Coordination,
}

fn formats() -> impl TypedValueParser<Value = TableFormat> {
    let names = lakelatch::internal::ALL_FORMATS.map(TableFormat::as_str);
    PossibleValuesParser::new(names).try_map(|name| name.parse::<TableFormat>())
}

/// What a new table would be like.
pub(super) struct PlannedTable {
    pub(super) definition: Definition,
    /// Whether the files may still hold a row that does not fit.
    pub(super) has_unread_rows: bool,
}

impl NewTable {
    pub(super) fn apply(&self, builder: TableBuilder) -> TableBuilder {
        let builder = self.coordination.apply(builder);
        self.option.iter().fold(builder, |builder, (key, value)| builder.option(key, value))
    }

    /// The table for `sources`, unless neither they nor `--schema` name a column.
    ///
    /// With `needs_partitions`, the files' folders stand in for an absent `--partition-by`.
    pub(super) async fn plan(
        &self,
        sources: &[Source],
        options: &InputOptions,
        needs_partitions: bool,
    ) -> Result<Option<PlannedTable>> {
        self.plan_with(sources, options, needs_partitions, &[]).await
    }

    /// The same, with `more` columns after those that are found in the files.
    pub(super) async fn plan_with(
        &self,
        sources: &[Source],
        options: &InputOptions,
        needs_partitions: bool,
        more: &[Field],
    ) -> Result<Option<PlannedTable>> {
        let format = self.format.unwrap_or_default();
        let (definition, schema, has_unread_rows) = if let Some(columns) = &self.schema {
            let definition = Definition::parse(columns)?.format(format);
            let schema = TrialTable::new(&definition).await?.table.schema();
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
            let keys = self.partition_keys(&inferred.schema, sources, needs_partitions);
            let mut fields = with_coarser_keys(&inferred.schema, &keys).fields().to_vec();
            fields.extend(more.iter().cloned().map(Arc::new));
            let schema = Arc::new(Schema::new(fields));
            let has_unread_rows = inferred.has_unread_rows || schema != inferred.schema;
            (Definition::from_arrow(&schema)?, schema, has_unread_rows)
        };
        let keys = self.partition_keys(&schema, sources, needs_partitions);
        let mut definition = definition.format(format).partition_by(keys);
        definition = definition.primary_key(all_spelled_as_in(&schema, &self.primary_key));
        // A key may be null in a row that was only read for its types.
        let has_unread_rows = has_unread_rows || !self.primary_key.is_empty();
        for (key, value) in &self.option {
            definition = definition.option(key, value);
        }
        Ok(Some(PlannedTable { definition, has_unread_rows }))
    }

    /// Whether the arguments name its columns.
    #[cfg(feature = "kafka")]
    pub(super) fn has_columns(&self) -> bool {
        self.schema.is_some()
    }

    fn partition_keys(&self, schema: &Schema, sources: &[Source], is_needed: bool) -> Vec<String> {
        match self.partition_by.is_empty() && is_needed {
            true => folder_columns(schema, sources),
            false => {
                let keys = self.partition_by.iter().flat_map(|list| split_partition_keys(list));
                keys.map(|key| spelled_as_in(schema, key)).collect()
            }
        }
    }

    /// Fails if the arguments describe another table than the one that exists. Its columns count
    /// only if it neither `evolves` nor was altered.
    pub(super) async fn check_matches(&self, table: &Table, evolves: bool) -> Result<()> {
        if let Some(given) = self.format.filter(|given| *given != table.format()) {
            return Err(mismatch("--format", given, table.format()));
        }
        let key = table.primary_key();
        let parts = self.partition_keys(&table.schema(), &[], false);
        let given_key = all_spelled_as_in(&table.schema(), &self.primary_key);
        for (flag, is_same, given, stored) in [
            ("--partition-by", is_partitioned_by(table, &parts), &parts, table.partition_by()),
            ("--primary-key", given_key == key, &given_key, &key[..]),
        ] {
            if !given.is_empty() && !is_same {
                let stored = if stored.is_empty() { "none".into() } else { format!("{stored:?}") };
                return Err(mismatch(flag, format_args!("{given:?}"), stored));
            }
        }
        if let Some(columns) = self.schema.as_ref().filter(|_| !evolves && !was_altered(table)) {
            let definition = Definition::parse(columns)?.format(table.format());
            let mut given = TrialTable::new(&definition).await?.table;
            if !key.is_empty() {
                // A key's columns are NOT NULL, whether or not the argument says so.
                let key = all_spelled_as_in(&given.schema(), &key);
                given = TrialTable::new(&definition.primary_key(key)).await?.table;
            }
            let (given, stored) = (given.columns(), table.columns());
            if fold(&given) != fold(&stored) {
                return Err(mismatch("--schema", format!("{given:?}"), format!("{stored:?}")));
            }
        }
        self.coordination.check_matches(table).await
    }
}

/// The columns of `schema` that the folders of `sources` name, outermost first.
fn folder_columns(schema: &Schema, sources: &[Source]) -> Vec<String> {
    let mut names = Vec::new();
    let folders = sources.iter().flat_map(|source| &source.folders);
    for at in folders.filter_map(|folder| find_column(schema, &folder.column)) {
        if !names.contains(schema.field(at).name()) {
            names.push(schema.field(at).name().clone());
        }
    }
    names
}

/// pandas keeps even whole days in nanoseconds, which are too fine for a partition's name. A value
/// that needs them is refused when it is written.
fn with_coarser_keys(schema: &Schema, keys: &[String]) -> Schema {
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) if keys.contains(field.name()) => {
            let coarser = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
            Field::clone(field).with_data_type(coarser)
        }
        _ => Field::clone(field),
    });
    Schema::new(fields.collect::<Vec<_>>())
}

fn mismatch(flag: &str, given: impl Display, stored: impl Display) -> Failure {
    let message = format!(
        "{flag} gives {given}, but the table exists and has {stored}; leave it out, or load into a \
         new table"
    );
    Failure::invalid(message)
}

/// A column's own spelling. An unknown name is kept, for the library to refuse.
pub(super) fn spelled_as_in(schema: &Schema, name: &str) -> String {
    find_column(schema, name).map_or(name, |at| schema.field(at).name()).to_owned()
}

fn all_spelled_as_in(schema: &Schema, names: &[String]) -> Vec<String> {
    names.iter().map(|name| spelled_as_in(schema, name)).collect()
}

/// The line that announces a new table.
pub(super) fn created(table: &Table) -> String {
    let partitions = match table.partition_by() {
        [] => String::new(),
        keys => format!(", partitioned by {}", keys.join(", ")),
    };
    let key = match &table.primary_key()[..] {
        [] => String::new(),
        columns => format!(", keyed by {}", columns.join(", ")),
    };
    format!("New table {:?} ({}){key}{partitions}.", table.location(), table.columns())
}

/// An empty table in a temporary folder, on which the library can judge arguments and rows before
/// anything is stored for good.
pub(super) struct TrialTable {
    pub(super) table: Table,
    _folder: TempDir,
}

impl TrialTable {
    pub(super) async fn new(definition: &Definition) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|error| {
            Failure::new(Kind::Io, format!("cannot make a temporary folder: {error}; set TMPDIR"))
        })?;
        let table = create_trial(folder.path(), definition).await?;
        Ok(Self { table, _folder: folder })
    }
}
