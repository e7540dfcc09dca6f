//! Opening and creating tables.

use std::fmt::Debug;

use async_trait::async_trait;
use lakelatch_core::{Options, Result, Schema, TableSpec};
use lakelatch_protocol::Uuid;

use crate::{CatalogProvider, Files, TableStore};

/// A table format. The library lists one of these for each.
#[async_trait]
pub trait FormatProvider: Debug + Send + Sync {
    /// Opens a branch with the `options` of a handle. There is none if the folder holds no table of
    /// this format, and an error if it holds one that cannot be read.
    async fn open(
        &self,
        files: &Files,
        branch: Option<&str>,
        options: &Options,
    ) -> Result<Option<TableStore>>;

    /// The first schema that a new table would have, or why there can be no such table.
    fn describe(&self, table: &TableSpec) -> Result<Schema>;

    /// Creates a table, unless a handle with these options could not open it. Returns whether it is
    /// this one that the folder holds now: of several racing calls, at most one returns true.
    async fn create(&self, files: &Files, creation: Creation<'_>) -> Result<bool>;

    /// How its tables are reached, if that is through catalogs. Its folders then open as no table.
    fn in_catalogs(&self) -> Option<&dyn CatalogProvider>;

    /// Whether this option only says that a table lacks one of this format's features. That is true
    /// of any other format's table too, so its handle accepts the option.
    fn is_off_switch(&self, key: &str, value: &str) -> bool;
}

/// What it takes to create a table.
#[derive(Clone, Copy, Debug)]
pub struct Creation<'a> {
    /// The table.
    pub table: &'a TableSpec,
    /// The options of the handle that will open it.
    pub handle_options: &'a Options,
    /// Random, to tell it from any other table.
    pub uuid: Uuid,
    /// The time, in milliseconds since 1970.
    pub now_ms: i64,
}

/// A uuid in its usual groups.
pub fn spell_uuid(uuid: Uuid) -> String {
    let hex = uuid.to_string();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
