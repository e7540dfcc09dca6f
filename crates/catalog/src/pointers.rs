//! A catalog that only points to each table's metadata file.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use lakelatch_protocol::storage::{Put, Result};

use crate::name::TableName;

/// For each table, the location of its current metadata file. The client writes those files.
///
/// Every call sees all writes that returned before it began.
#[async_trait]
pub trait Pointers: fmt::Debug + Send + Sync + 'static {
    /// Where the catalog is. It holds no secret.
    fn address(&self) -> &str;

    /// The folder under which new tables go, if one was given.
    fn warehouse(&self) -> Option<&str>;

    /// The options for the tables' store, under the names that the S3 store takes.
    fn storage_options(&self) -> BTreeMap<String, String>;

    /// The location of a table's metadata, if there is such a table. It creates nothing.
    async fn get(&self, table: &TableName) -> Result<Option<String>>;

    /// Adds a table, and its namespace if that is absent. [`Put::Exists`] if the name is taken.
    async fn insert(&self, table: &TableName, location: &str) -> Put;

    /// Points a table at `to`. [`Put::Exists`] if it is absent or does not point at `from`.
    async fn swap(&self, table: &TableName, from: &str, to: &str) -> Put;

    /// Forgets a table, and leaves its files. An absent table is no error.
    async fn remove(&self, table: &TableName) -> Result<()>;

    /// The tables directly in a namespace, sorted. An absent namespace is empty.
    async fn list(&self, namespace: &[String]) -> Result<Vec<TableName>>;
}
