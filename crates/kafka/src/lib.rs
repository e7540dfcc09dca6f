//! Moves a Kafka topic into a table, exactly once. `docs/streams.md` is the manual.
//!
//! This crate is internal to the `lakelatch` command, and makes no promise of stability. It writes
//! through the library's public interface, as any other connector would.
//!
//! Each partition is a source of a [stream](lakelatch::Stream). The consumer group only shares the
//! partitions out: the table's positions say where each is read, and no offset of Kafka's does.

mod batch;
mod broker;
mod cursor;
pub mod debezium;
mod error;
mod evolve;
mod ingest;
mod patience;
mod records;
mod rejects;
mod rows;
mod sample;
mod upkeep;

use std::time::Duration;

use lakelatch::Retention;
use lakelatch_input::InputOptions;

pub use self::broker::Topic;
pub use self::error::{Error, Result};
pub use self::ingest::{Ingest, Totals};
pub use self::patience::Patience;
pub use self::rejects::rejects_definition;
pub use self::rows::RecordColumns;
pub use self::sample::{reach, sample};

/// What to read, and how.
#[derive(Debug)]
pub struct Settings {
    /// Where the records come from.
    pub topic: Topic,
    /// How their values are spelled, and whether the table evolves to take them.
    pub input: InputOptions,
    /// The columns that take what a record has beside its value.
    pub columns: RecordColumns,
    /// Whether each value is a change in Debezium's envelope.
    pub is_debezium: bool,
    /// A batch is committed after this long.
    pub commit_interval: Duration,
    /// Or once it takes this many bytes of memory.
    pub batch_size: usize,
    /// Whether to stop once the table has all that the topic held at the start.
    pub stops_at_end: bool,
    /// Whether to maintain the tables.
    pub maintains: bool,
    /// What that keeps, if it is to expire.
    pub retention: Option<Retention>,
    /// How often progress is reported.
    pub report_interval: Duration,
}

impl Settings {
    /// Fails if records could not be written to `table` in this way.
    pub async fn check(&self, table: &lakelatch::Table) -> Result<()> {
        rows::RowMaker::new(table, self).await.map(drop)
    }
}
