//! What a new table is like, and storing it.

use arrow::datatypes::Schema as ArrowSchema;
use lakelatch_coordinator::Metadata;
use lakelatch_core::types::{self, Field};
use lakelatch_core::{CodecError, Options, Result, TableSpec};
use lakelatch_format::{Creation, Files};
use lakelatch_protocol::Uuid;

use crate::driver::coordinators::metadata_of;
use crate::runtime::environment::Environment;
use crate::table::formats::TableFormat;

/// What a new table is like.
///
/// ```
/// use lakelatch::{Definition, Table};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let definition = Definition::parse("id BIGINT NOT NULL, city STRING, fare DECIMAL(8, 2)")?
///     .partition_by(["city"])
///     .option("target-file-size", "64mb");
/// let table = Table::create(folder.path(), &definition).await?;
/// assert_eq!(table.partition_by(), ["city"]);
/// assert!(!table.schema().field_with_name("id")?.is_nullable());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Definition {
    pub(crate) table: TableSpec,
    /// The format, if one was named. A new table is Paimon's otherwise, or Iceberg's in a catalog.
    pub(crate) format: Option<TableFormat>,
    /// Why no table can be made of these columns. One that exists can still be opened.
    pub(crate) refusal: Option<CodecError>,
}

impl Definition {
    /// A table with the columns of an Arrow schema.
    ///
    /// A column with an extension type, or a list or binary of a fixed size, is read back in that
    /// type and takes only values that fit it. Other tools see the type that it is stored in.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::{Definition, Table};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let rows = record_batch!(("id", Int64, [1, 2]), ("name", Utf8, ["a", "b"]))?;
    /// let table = Table::create(folder.path(), &Definition::from_arrow(&rows.schema())?).await?;
    /// assert_eq!(table.columns(), "id BIGINT, name STRING");
    /// # Ok(())
    /// # }
    /// ```
    pub fn from_arrow(schema: &ArrowSchema) -> Result<Self> {
        let refusal = match types::fields_from_arrow(schema.fields()) {
            Ok(fields) => return Ok(Self::of(fields)),
            Err(refusal) => refusal,
        };
        let storage = schema.fields().iter().map(types::without_extensions).collect();
        Ok(Self { refusal: Some(refusal), ..Self::of(types::fields_from_arrow(&storage)?) })
    }

    /// A table with columns as in SQL: `id BIGINT NOT NULL, tags ARRAY<STRING>`.
    pub fn parse(columns: &str) -> Result<Self> {
        Ok(Self::of(types::parse_fields(columns)?))
    }

    fn of(fields: Vec<Field>) -> Self {
        Self { table: TableSpec { fields, ..TableSpec::default() }, format: None, refusal: None }
    }

    /// Stores it in this format, instead of Paimon's. A table in a catalog is always Iceberg's.
    #[must_use]
    pub fn format(self, format: TableFormat) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Partitions it by these columns, outermost first.
    #[must_use]
    pub fn partition_by(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.table.partition_keys = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Keeps one row for each value of these columns, which must include the partition's.
    ///
    /// Every write then upserts, and by default the later commit wins. The option `bucket` spreads
    /// the keys, and `sequence.field` and `merge-engine` choose other rules, as they do in Paimon.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::{Definition, Table};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let definition = Definition::parse("id BIGINT, name STRING")?.primary_key(["id"]);
    /// let table = Table::create(folder.path(), &definition).await?;
    /// table.append([record_batch!(("id", Int64, [1]), ("name", Utf8, ["old"]))]).await?;
    /// table.append([record_batch!(("id", Int64, [1]), ("name", Utf8, ["new"]))]).await?;
    ///
    /// let names = table.scan().columns(["name"]).collect().await?;
    /// assert_eq!(names, [record_batch!(("name", Utf8, ["new"]))?]);
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn primary_key(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.table.primary_key = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Stores an option with the table, such as `target-file-size`.
    ///
    /// A Paimon table also keeps options that only other tools know, and properties of your own.
    /// It refuses a name that is a misspelling of an option. A Delta table refuses all unknown ones.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.table.options.insert(key.into(), value.into());
        self
    }

    /// What a coordinator is told of it.
    pub(crate) fn metadata(&self) -> Metadata {
        metadata_of(
            &self.table.fields,
            &self.table.partition_keys,
            &self.table.primary_key,
            &self.table.options,
        )
    }

    /// Stores the table, if it can be opened with `overrides`, and returns whether it is this one
    /// that is there now.
    pub(crate) async fn store(
        &self,
        files: &Files,
        overrides: &Options,
        environment: &Environment,
    ) -> Result<bool> {
        let format = self.format.unwrap_or_default();
        let creation = Creation {
            table: &self.table,
            handle_options: &format.handle_options(overrides),
            uuid: Uuid(environment.random()?),
            now_ms: environment.now_ms(),
        };
        let is_created = format.provider()?.create(files, creation).await?;
        if is_created {
            self.warn_of_options_for_others(format);
        }
        Ok(is_created)
    }

    fn warn_of_options_for_others(&self, format: TableFormat) {
        for key in self.table.options.keys() {
            let meant = key.split_once('.').and_then(|(start, _)| start.parse().ok());
            if let Some(meant) = meant.filter(|meant: &TableFormat| *meant != format) {
                tracing::warn!(
                    "the new table's format is {format}, where the option {key:?} does nothing; \
                     did you mean to give the format {meant}?"
                );
            }
        }
    }
}
