//! Changing a table's columns and options.

use std::collections::BTreeMap;

use lakelatch_core::schema_change::Mark;
use lakelatch_core::types::DataType;
use lakelatch_core::{Error, Result, SchemaChange, quote};

use super::job::Job;
use crate::table::Table;

/// A change of a table's columns and options, for [`Table::alter`]. All of it happens, or none.
///
/// A field inside a column is named by its path, such as `address.zip`, which passes through arrays
/// and the values of maps. Columns are dropped first, then widened, renamed and added.
///
/// ```
/// use lakelatch::{Alteration, Definition, Table};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let table = Table::create(folder.path(), &Definition::parse("id INT, n INT, old INT")?).await?;
/// let change = Alteration::new().widen("id", "BIGINT").rename("n", "count").drop("old");
/// table.alter(&change.add("colour", "STRING")).await?;
/// assert_eq!(table.columns(), "id BIGINT, count INT, colour STRING");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Alteration {
    add: Vec<(String, String)>,
    rename: Vec<(String, String)>,
    drop: Vec<String>,
    widen: Vec<(String, String)>,
    options: BTreeMap<String, Option<String>>,
}

/// What became of an [`Alteration`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Altered {
    /// The snapshot that this call made, if it made one.
    pub snapshot_id: Option<u64>,
    /// Whether the table had the change before the call.
    pub replayed: bool,
    /// The features that it has turned on, such as `columnMapping`. Every reader now needs them.
    pub enabled: Vec<String>,
}

impl Alteration {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a column of a type such as `DECIMAL(8, 2)`. It is null in the rows that exist, even if
    /// a dropped column had its name.
    pub fn add(mut self, column: impl Into<String>, data_type: impl Into<String>) -> Self {
        self.add.push((column.into(), data_type.into()));
        self
    }

    /// Gives a column another name. Its values stay.
    pub fn rename(mut self, column: impl Into<String>, name: impl Into<String>) -> Self {
        self.rename.push((column.into(), name.into()));
        self
    }

    /// Drops a column. Its values stay in the data files until those are rewritten.
    pub fn drop(mut self, column: impl Into<String>) -> Self {
        self.drop.push(column.into());
        self
    }

    /// Gives a column a type that holds all the values of its present one.
    pub fn widen(mut self, column: impl Into<String>, data_type: impl Into<String>) -> Self {
        self.widen.push((column.into(), data_type.into()));
        self
    }

    /// Stores an option with the table.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), Some(value.into()));
        self
    }

    /// Removes an option.
    pub fn unset(mut self, key: impl Into<String>) -> Self {
        self.options.insert(key.into(), None);
        self
    }

    fn to_change(&self) -> Result<SchemaChange> {
        let typed = |columns: &[(String, String)]| -> Result<Vec<(String, DataType)>> {
            let parse = |(column, text): &(String, String)| match text.parse::<DataType>() {
                Ok(data_type) => Ok((column.clone(), data_type)),
                Err(error) => Err(error.within(format_args!("column {}", quote(column))).into()),
            };
            columns.iter().map(parse).collect()
        };
        let Self { add, rename, drop, widen, options } = self.clone();
        if add.len() + rename.len() + drop.len() + widen.len() + options.len() == 0 {
            return Err(Error::invalid("there is nothing to alter; name a column or an option"));
        }
        let (add, widen) = (typed(&add)?, typed(&widen)?);
        Ok(SchemaChange { add, rename, drop, widen, options, ..SchemaChange::default() })
    }
}

impl Table {
    /// Changes its columns and options, once, beside any writers. No data file is rewritten, and old
    /// snapshots keep their columns.
    ///
    /// Calling it again asks for the change again. Use [`Job::alter`] for one that may be repeated.
    pub async fn alter(&self, alteration: &Alteration) -> Result<Altered> {
        self.begin_anonymous().await?.alter(alteration).await
    }

    /// Makes a change on top of the schema that the handle has just taken up.
    pub(super) async fn change_schema(&self, change: SchemaChange) -> Result<Altered> {
        let schemas = &self.driver().table.schemas;
        let before = schemas.current();
        let (is_own, snapshot_id) = Box::pin(self.driver().alter(change)).await?;
        let mut enabled = schemas.current().capabilities().reader_features.clone();
        enabled
            .retain(|feature| is_own && !before.capabilities().reader_features.contains(feature));
        for feature in &enabled {
            tracing::warn!(
                "the table now has the feature {feature:?}, which its readers must support"
            );
        }
        Ok(Altered { snapshot_id, replayed: !is_own, enabled })
    }
}

impl Job {
    /// Like [`Table::alter`], but a later run of the job replays it. A job alters its table once.
    pub async fn alter(&self, alteration: &Alteration) -> Result<Altered> {
        let mut change = alteration.to_change()?;
        let (id, is_named) = (self.run().job.to_string(), self.name().is_some());
        change.mark = Some(Mark { id, digest: change.digest(), is_named });
        self.table().change_schema(change).await
    }
}
