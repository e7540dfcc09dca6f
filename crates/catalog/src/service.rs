//! A catalog that applies commits itself.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{Put, Result};
use serde_json::Value;

use crate::name::TableName;

/// A server that checks each commit's requirements, applies its updates and writes the metadata.
#[async_trait]
pub trait Service: fmt::Debug + Send + Sync + 'static {
    /// Where the catalog is. It holds no secret.
    fn address(&self) -> &str;

    /// A table as the server has it now, if there is one.
    async fn load(&self, table: &TableName) -> Result<Option<Loaded>>;

    /// Creates a table, and its namespace if that is absent. `request` is the REST protocol's
    /// `CreateTableRequest`, whose `name` is filled in.
    ///
    /// Gives nothing if the name is taken, which a proxy's resend of this request may have done.
    /// After a transient error, too, the table may exist.
    async fn create(&self, table: &TableName, request: Value) -> Result<Option<Loaded>>;

    /// Sends one commit, once. [`Put::Created`] comes with the table as the commit left it.
    ///
    /// This never answers [`Put::Exists`]: a 409 or a 400 may answer a proxy's resend of a request
    /// that succeeded. Both are [`Put::Unknown`], the 409 transient and the 400 permanent, so load
    /// the table to see what happened. Some servers answer a lost race with 400.
    async fn commit(
        &self,
        table: &TableName,
        requirements: Vec<Value>,
        updates: Vec<Value>,
    ) -> (Put, Option<Loaded>);

    /// Forgets a table, and leaves its files. An absent table is no error.
    async fn remove(&self, table: &TableName) -> Result<()>;

    /// The tables directly in a namespace, sorted. An absent namespace is empty.
    async fn list(&self, namespace: &[String]) -> Result<Vec<TableName>>;
}

/// A table, as a [`Service`] gave it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Loaded {
    /// Where its metadata file is.
    pub location: Option<String>,
    /// Its metadata, as JSON.
    pub metadata: Bytes,
    /// The options for its store, under the names that the S3 store takes. They may hold keys.
    pub storage_options: BTreeMap<String, String>,
}

impl fmt::Debug for Loaded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Loaded"))
            .field("location", &self.location)
            .field("metadata_size", &self.metadata.len())
            .field("storage_options", &self.storage_options.keys())
            .finish()
    }
}
