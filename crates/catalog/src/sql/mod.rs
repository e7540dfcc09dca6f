//! The SQL catalog, in the layout that pyiceberg's `SqlCatalog` and Java's `JdbcCatalog` share.
//!
//! A table is a row of `iceberg_tables`, and a commit is one conditional `UPDATE` of it. The later
//! of two layouts adds the column `iceberg_type`, which tells tables from views. We create that
//! one, and leave an earlier one as it is.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use lakelatch_coordinator::{Error, ErrorKind, Settings};
use lakelatch_protocol::storage::{Put, Result, StorageError};

use crate::name::TableName;
use crate::options::{self, Options};
use crate::pointers::Pointers;
use crate::{permanent, store, transient};

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS {schema}iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name)
    );
    CREATE TABLE IF NOT EXISTS {schema}iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key)
    );";
const ADD_NAMESPACE: &str = "
    INSERT INTO {schema}iceberg_namespace_properties
        (catalog_name, namespace, property_key, property_value)
    SELECT $1, $2, 'exists', 'true' WHERE NOT EXISTS (
        SELECT 1 FROM {schema}iceberg_namespace_properties
        WHERE catalog_name = $1 AND namespace = $2)
    ON CONFLICT DO NOTHING";
const TABLES: &str = "{schema}iceberg_tables";
const IN_NAMESPACE: &str = "catalog_name = $1 AND table_namespace = $2";
const IS_NAMED: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

/// The first column of each row, where a null is nothing.
type Column = Vec<Option<String>>;

/// Statements have `{schema}` before each of the catalog's tables, and parameters such as `$1`.
#[async_trait]
trait Database: Send + Sync + 'static {
    fn url(&self) -> &str;

    /// The names of the columns of one of the catalog's tables, or none if it is absent.
    async fn columns(&self, table: &str) -> Result<Column, Error>;

    /// Runs statements as one transaction, after creating the file or the schema if need be.
    async fn create(&self, statements: &str) -> Result<(), Error>;

    async fn read(&self, statement: &str, values: &[&str]) -> Result<Column, Error>;

    /// Returns only once the write is durable.
    async fn write(&self, statement: &str, values: &[&str]) -> Result<Column, Error>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Untyped,
    Typed,
}

impl Layout {
    /// The condition that leaves out views. Rows from before the column have a null in it.
    fn is_table(self) -> &'static str {
        match self {
            Self::Untyped => "1 = 1",
            Self::Typed => "(iceberg_type = 'TABLE' OR iceberg_type IS NULL)",
        }
    }
}

pub(crate) struct SqlCatalog {
    database: Box<dyn Database>,
    name: String,
    warehouse: Option<String>,
    storage_options: Options,
    /// Only the later layout is remembered, as another program may upgrade the earlier at any time.
    is_typed: AtomicBool,
}

fn failed(error: Error) -> StorageError {
    match error.kind() {
        ErrorKind::Retryable | ErrorKind::Unknown => transient(error.to_string()),
        _ => permanent(error.to_string()),
    }
}

/// The outcome of a conditional write that returns the row that it wrote.
fn outcome(written: Result<Column, Error>) -> Put {
    match written {
        Ok(rows) if rows.is_empty() => Put::Exists,
        Ok(_) => Put::Created,
        Err(error) if matches!(error.kind(), ErrorKind::Retryable | ErrorKind::Fatal) => {
            Put::Refused(failed(error))
        }
        Err(error) => Put::Unknown(failed(error)),
    }
}

/// What the connection takes of `options`, which must hold only the `known` and the store's.
fn settings(kind: &str, options: &Options, known: &[&str]) -> Result<Settings> {
    options::check(kind, options, known)?;
    options::timeout(options)?;
    let keys = ["user", "password", "schema", "sslrootcert", "timeout"].into_iter();
    let mut given = keys.filter_map(|key| Some((key, options::text(options, key)?)));
    given.try_fold(Settings::default(), |all, (key, value)| all.with(key, value)).map_err(failed)
}

impl SqlCatalog {
    fn new(database: impl Database, options: &Options) -> Self {
        Self {
            database: Box::new(database),
            name: options::text(options, "name").unwrap_or("default").into(),
            warehouse: options::text(options, "warehouse").map(str::to_owned),
            storage_options: store::of_user(options),
            is_typed: false.into(),
        }
    }

    /// Nothing if the database has no catalog.
    async fn layout(&self) -> Result<Option<Layout>> {
        if self.is_typed.load(Ordering::Relaxed) {
            return Ok(Some(Layout::Typed));
        }
        self.find_layout().await
    }

    async fn find_layout(&self) -> Result<Option<Layout>> {
        let columns = self.database.columns("iceberg_tables").await.map_err(failed)?;
        let is_typed = columns.iter().flatten().any(|name| name == "iceberg_type");
        self.is_typed.store(is_typed, Ordering::Relaxed);
        Ok((!columns.is_empty()).then_some(if is_typed { Layout::Typed } else { Layout::Untyped }))
    }

    /// Creates what a table in `namespace` needs. A user who may only write rows must get through
    /// this if the catalog's tables exist.
    async fn prepare(&self, namespace: &str) -> Result<Option<Layout>> {
        let properties = self.database.columns("iceberg_namespace_properties").await;
        let mut layout = self.find_layout().await?;
        if properties.map_err(failed)?.is_empty() || layout.is_none() {
            self.database.create(CREATE).await.map_err(failed)?;
            layout = self.find_layout().await?;
        }
        self.database.write(ADD_NAMESPACE, &[&self.name, namespace]).await.map_err(failed)?;
        Ok(layout)
    }

    /// Fails if a view has the name, since no load would ever find the table that is said to exist.
    async fn check_no_view(&self, table: &TableName, key: &[&str]) -> Result<()> {
        let is_table = Layout::Typed.is_table();
        let statement =
            format!("SELECT table_name FROM {TABLES} WHERE {IS_NAMED} AND NOT {is_table}");
        if self.database.read(&statement, key).await.map_err(failed)?.is_empty() {
            return Ok(());
        }
        Err(permanent(format!(
            "{table} is a view in the catalog {:?}; choose another name",
            self.address()
        )))
    }
}

#[async_trait]
impl Pointers for SqlCatalog {
    fn address(&self) -> &str {
        self.database.url()
    }

    fn warehouse(&self) -> Option<&str> {
        self.warehouse.as_deref()
    }

    fn storage_options(&self) -> Options {
        self.storage_options.clone()
    }

    async fn get(&self, table: &TableName) -> Result<Option<String>> {
        let Some(is_table) = self.layout().await?.map(Layout::is_table) else { return Ok(None) };
        let statement =
            format!("SELECT metadata_location FROM {TABLES} WHERE {IS_NAMED} AND {is_table}");
        let key = [&self.name, &table.namespace.join("."), table.name.as_str()];
        match self.database.read(&statement, &key).await.map_err(failed)?.pop() {
            Some(None) => Err(permanent(format!(
                "the catalog {:?} has no metadata location for {table}; register the table again",
                self.address()
            ))),
            row => Ok(row.flatten()),
        }
    }

    async fn insert(&self, table: &TableName, location: &str) -> Put {
        let namespace = table.namespace.join(".");
        let is_typed = match self.prepare(&namespace).await {
            Ok(layout) => layout == Some(Layout::Typed),
            Err(error) => return Put::Refused(error),
        };
        let (column, value) = if is_typed { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
        let statement = format!(
            "INSERT INTO {TABLES} (catalog_name, table_namespace, table_name, metadata_location{column})
             VALUES ($1, $2, $3, $4{value}) ON CONFLICT DO NOTHING RETURNING table_name"
        );
        let values = [&self.name, &namespace, &table.name, location];
        match outcome(self.database.write(&statement, &values).await) {
            Put::Exists if is_typed => self
                .check_no_view(table, &values[..3])
                .await
                .map_or_else(Put::Refused, |()| Put::Exists),
            put => put,
        }
    }

    async fn swap(&self, table: &TableName, from: &str, to: &str) -> Put {
        match self.layout().await {
            Ok(Some(_)) => {}
            Ok(None) => return Put::Exists,
            Err(error) => return Put::Refused(error),
        }
        let statement = format!(
            "UPDATE {TABLES} SET metadata_location = $5, previous_metadata_location = $4
             WHERE {IS_NAMED} AND metadata_location = $4 RETURNING table_name"
        );
        let values = [&self.name, &table.namespace.join("."), &table.name, from, to];
        outcome(self.database.write(&statement, &values).await)
    }

    async fn remove(&self, table: &TableName) -> Result<()> {
        let Some(is_table) = self.layout().await?.map(Layout::is_table) else { return Ok(()) };
        let statement = format!("DELETE FROM {TABLES} WHERE {IS_NAMED} AND {is_table}");
        let key = [&self.name, &table.namespace.join("."), table.name.as_str()];
        self.database.write(&statement, &key).await.map(drop).map_err(failed)
    }

    async fn list(&self, namespace: &[String]) -> Result<Vec<TableName>> {
        let Some(is_table) = self.layout().await?.map(Layout::is_table) else { return Ok(vec![]) };
        let statement =
            format!("SELECT table_name FROM {TABLES} WHERE {IN_NAMESPACE} AND {is_table}");
        let names = self.database.read(&statement, &[&self.name, &namespace.join(".")]).await;
        let mut names: Vec<_> = names.map_err(failed)?.into_iter().flatten().collect();
        // A database's own order depends on its locale.
        names.sort();
        Ok(names.into_iter().map(|name| TableName { namespace: namespace.into(), name }).collect())
    }
}

impl fmt::Debug for SqlCatalog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("SqlCatalog").field(&self.address()).field(&self.name).finish()
    }
}
