//! Exactly-once commits from parallel, retrying writers to Iceberg, Delta Lake and Paimon tables.
//!
//! A [`Job`] is a set of tasks, each with a key that the caller chooses. However often a task is
//! tried, by however many processes, its rows reach the table once.
//!
//! ```
//! use lakelatch::arrow::array::record_batch;
//! use lakelatch::{Definition, Table};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let table = Table::create(folder.path(), &Definition::parse("id BIGINT")?).await?;
//! let rows = record_batch!(("id", Int64, [1, 2, 3]))?;
//!
//! let job = table.begin("daily-2026-03-01").await?;
//! let first = job.write("part-0", [&rows]).await?.expect("it has rows");
//! let again = job.write("part-0", [&rows]).await?.expect("it has rows");
//! job.finish().await?;
//!
//! assert!(!first.replayed && again.replayed);
//! assert_eq!(table.scan().collect().await?, [rows]);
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
//! | Commit Parquet that another writer made | [`Job::add_files`] |
//! | Consume a topic or a log | [`Table::stream`] |
//! | Add, rename, drop or widen columns | [`Table::alter`], [`WriterOptions::evolve`] |
//! | Update, delete and insert in one snapshot | The crate `lakelatch-sql` |
//! | Upsert and delete by key | [`Definition::primary_key`], [`Table::delete`], [`KIND_COLUMN`] |
//! | Read | [`Table::scan`], [`Table::describe`], [`Table::history`], [`Table::jobs`] |
//! | Maintain beside running writers | [`Table::maintain`], [`Table::compact`], [`Table::expire`], [`Table::clean`], [`Table::rollback`] |
//! | Commit through a database | [`Coordinator`], [`Table::register`] |
//! | Keep tables on another store | [`TableBuilder::on`], [`storage`] |
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `s3`, the default | `s3://` addresses, and the module `s3` |
//! | `aws-profiles` | Keys from the profiles in `~/.aws`, single sign-on among them |
//! | `azure`, `gcs` | `az://` and `abfss://` addresses; `gs://` addresses |
//! | `delta` | Delta Lake tables |
//! | `iceberg`, `rest` | Iceberg tables; their REST catalogs |
//! | `sqlite`, `postgres` | Those coordinators, and with `iceberg` those catalogs |
//!
//! All that this reference shows is stable. A newer [`arrow`] comes only with a release that Cargo
//! does not pick by itself.

mod commit;

mod driver;

#[doc(hidden)]
pub mod internal;
mod maintenance;
#[cfg(doctest)]
mod manual;
mod merge;

mod read;
mod runtime;
mod table;
mod write;

pub use arrow;
#[doc(inline)]
pub use lakelatch_coordinator as coordinator;
#[doc(inline)]
pub use lakelatch_core::{
    Error, ErrorKind, KIND_COLUMN, Result, SnapshotInfo, SnapshotKind, TableId,
};
#[doc(inline)]
pub use lakelatch_protocol::{Certainty, JobState, Positions, Source, storage};
#[cfg(feature = "s3")]
#[doc(inline)]
pub use lakelatch_storage_s3 as s3;

pub use self::commit::overwrite::{Overwrite, Partition};
pub use self::commit::prepared::{Prepared, Ticket};
pub use self::commit::{CommitOptions, Committed, Receipt};

pub use self::driver::coordinators::Coordinator;

pub use self::maintenance::{Compacted, Depth, DryRun, JobInfo, Maintained, Problem, Retention};
pub use self::read::filter::Filter;
pub use self::runtime::metrics::Metrics;
pub use self::table::{
    CoordinatorStatus, Definition, Description, Removed, Rows, Scan, Table, TableBuilder,
    TableFormat,
};
pub use self::write::alter::{Alteration, Altered};
pub use self::write::job::Job;
pub use self::write::options::WriterOptions;
pub use self::write::split::Split;
pub use self::write::stream::{Advanced, Offsets, PreparedBatch, Stream};
pub use self::write::writer::{IntoBatch, Writer};
