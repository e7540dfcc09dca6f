//! Changing a table's columns and options.

use std::fmt::Debug;

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result, SchemaChange};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{LogEntry, SnapshotId, Standing};

/// The facts that the protocol needs to change a schema once. The snapshot that follows is
/// [staged](crate::Snapshots::stage) like any other.
#[async_trait]
pub trait Alterations: Debug + Send + Sync {
    /// Where a change stands as of `head`, or why the table cannot have it. The handle then has a
    /// schema that is no older than the answer.
    ///
    /// It must not answer [`Standing::Made`] unless the schema that has the change is durable.
    async fn standing(
        &self,
        change: &SchemaChange,
        head: Option<&LogEntry>,
    ) -> ReadResult<Standing>;

    /// After [`Standing::Unstored`], applies the change to the schema below `number`, and stores the
    /// result if that number is free. The request is sent once.
    async fn put_schema(
        &self,
        change: &SchemaChange,
        number: u64,
        head: SnapshotId,
        now_ms: i64,
    ) -> Result<Put>;
}
