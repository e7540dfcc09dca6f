//! Opening and creating tables that a catalog lists.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_catalog::{Catalog, TableName};
use lakelatch_core::{Options, Result};
use lakelatch_protocol::Uuid;

use crate::{Creation, Files, TableStore};

/// Gives the store at an address, with the options that a catalog has for it.
pub type Connect = dyn Fn(&str, &BTreeMap<String, String>) -> Result<Files> + Send + Sync;

/// A name in a catalog, and the means to follow where it leads.
#[derive(Clone)]
pub struct Catalogued {
    /// The catalog.
    pub catalog: Catalog,
    /// The name.
    pub name: TableName,
    /// See [`Connect`].
    pub connect: Arc<Connect>,
    /// Gives a random uuid, and the time in milliseconds since 1970.
    pub now: Arc<dyn Fn() -> Result<(Uuid, i64)> + Send + Sync>,
}

impl Debug for Catalogued {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} in the catalog {:?}", self.name.to_string(), self.catalog.address())
    }
}

/// A format whose tables are found through a catalog, and not in a folder.
#[async_trait]
pub trait CatalogProvider: Debug + Send + Sync {
    /// Opens a table with the `options` of a handle, unless the catalog has none of this name.
    async fn open(&self, catalogued: &Catalogued, options: &Options) -> Result<Option<TableStore>>;

    /// As [`FormatProvider::create`](crate::FormatProvider::create), for a name.
    async fn create(&self, catalogued: &Catalogued, creation: Creation<'_>) -> Result<bool>;

    /// Creates the table, tries on it what [`Swaps`](crate::Swaps) relies on, and drops it. Returns what the
    /// catalog got wrong.
    async fn probe(&self, catalogued: &Catalogued) -> Result<Vec<String>>;
}
