//! Exactly-once commits from parallel, retrying writers to Apache Paimon and Delta Lake tables.
//!
//! A [`Job`] is a set of tasks, each with a key that the caller chooses. However often a task is
//! tried, by however many processes, its rows reach the table once.
//!
//! ```
//! use std::sync::Arc;
//!
//! use lakelatch::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use lakelatch::{Definition, Table};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let table = Table::create(folder.path(), &Definition::parse("id BIGINT")?).await?;
//! let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
//! let rows = RecordBatch::try_from_iter([("id", ids)])?;
//!
//! let job = table.begin("daily-2026-03-01").await?;
//! let first = job.write("part-0", [rows.clone()]).await?.expect("it has rows");
//! let again = job.write("part-0", [rows]).await?.expect("it has rows");
//! job.finish().await?;
//!
//! assert!(!first.replayed && again.replayed);
//! assert_eq!(table.scan().collect().await?[0].num_rows(), 3);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Open or create a table | [`Table::builder`], [`Definition`] |
//! | Make each task visible as it ends | [`Job::write`], or [`Job::prepare`] and [`Job::commit`] |
//! | Make all tasks visible at once | [`Job::prepare`], then [`Job::commit_all`] |
//! | Overwrite, or store metadata | [`Job::commit_with`] |
//! | Run tasks in other processes | [`Ticket`], [`Table::join`], [`Prepared`] |
//! | Write one task from many processes | [`Job::split`] |
//! | Update, delete and insert in one snapshot | [`Table::change`], or the crate `lakelatch-sql` |
//! | Upsert and delete by key | [`Definition::primary_key`], [`Table::delete`], [`KIND_COLUMN`] |
//! | Read | [`Table::scan`], [`Table::history`], [`Table::jobs`] |
//! | Maintain beside running writers | [`Table::compact`], [`Table::expire`], [`Table::clean`], [`Table::rollback`] |
//! | Commit through a database | [`Coordinator`], [`Table::register`] |

mod builder;
pub mod change;
mod check;
mod commit;
mod committer;
mod compact;
mod coordination;
mod data;
#[cfg(feature = "delta")]
mod delta;
mod driver;
mod environment;
mod error;
mod files;
mod format;
mod history;
mod job;
mod keyed;
mod ledger_files;
mod maintenance;
mod metrics;
mod paimon;
mod prepared;
mod row_ids;
mod scan;
mod split;
mod stack;
mod table;
mod writer;

pub use arrow;
pub use lakelatch_coordinator as coordinator;
pub use lakelatch_protocol::storage;
#[cfg(feature = "s3")]
pub use lakelatch_storage_s3 as s3;

pub use self::builder::{Definition, TableBuilder};
pub use self::check::{Depth, Problem};
pub use self::commit::{CommitOptions, Committed, Overwrite, Receipt};
pub use self::compact::Compacted;
pub use self::coordination::{Coordinator, CoordinatorStatus};
pub use self::data::KIND_COLUMN;
pub use self::error::{Certainty, Error, ErrorKind, Result};
pub use self::format::choice::TableFormat;
pub use self::history::{JobInfo, JobState, SnapshotInfo, SnapshotKind};
pub use self::job::Job;
pub use self::maintenance::{DryRun, Removed, Retention};
pub use self::metrics::Metrics;
pub use self::prepared::{Prepared, Ticket};
pub use self::scan::{Rows, Scan};
pub use self::split::Split;
pub use self::table::Table;
pub use self::writer::{IntoBatch, Writer, WriterOptions};
