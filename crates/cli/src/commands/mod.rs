//! The commands. Each turns its arguments into library calls, and their results into a report.

#[cfg(not(all(feature = "kafka", feature = "sql")))]
mod absent;
mod add_files;
mod alter;
#[cfg(feature = "sql")]
mod apply;
mod completions;
mod coordinator;
mod create;
mod describe;
#[cfg(feature = "sql")]
mod engine;
mod evolve;
mod export;
mod files;
#[cfg(feature = "kafka")]
mod ingest;
mod inspect;
mod load;
mod maintain;
#[cfg(feature = "sql")]
mod merge;
mod new_table;
mod partitions;
mod probe;
mod remote;
mod scan;
#[cfg(feature = "sql")]
mod source;
#[cfg(feature = "sql")]
mod sql;
mod streams;

use arrow::datatypes::Schema;
use clap::Subcommand;

#[cfg(not(feature = "kafka"))]
use self::absent::Absent as Ingest;
#[cfg(not(feature = "sql"))]
use self::absent::{Absent as Merge, Absent as Sql};
#[cfg(feature = "kafka")]
use self::ingest::Ingest;
#[cfg(feature = "sql")]
use self::{merge::Merge, sql::Sql};
use crate::failure::Result;
use crate::input::fold;
use crate::report::Report;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Load CSV, JSON Lines or Parquet files, and create the table if it is absent
    #[command(after_help = example("load TABLE examples/data --job march --partition-by city"))]
    Load(Box<load::Load>),
    /// Load a Kafka topic as it grows, and create the table if it is absent
    #[command(after_help = example("ingest TABLE --kafka localhost:9092 --topic trips --stream trips"))]
    Ingest(Box<Ingest>),
    /// Commit Parquet files of another writer, without encoding them again
    #[command(after_help = example("add-files TABLE export --job march"))]
    AddFiles(add_files::AddFiles),
    /// Create an empty table
    #[command(after_help = example("create TABLE --schema 'id BIGINT NOT NULL, name STRING'"))]
    Create(Box<create::Create>),
    /// Add, rename, drop or widen columns, and set options
    #[command(after_help = example("alter TABLE --add 'tip DOUBLE' --rename fare=price"))]
    Alter(alter::Alter),
    /// Show a table's columns, options and size
    #[command(after_help = example("describe TABLE"))]
    Describe(describe::Describe),
    /// Print a table's rows, or write them to a file
    #[command(after_help = example("scan TABLE --columns trip_id,fare --to rows.parquet"))]
    Scan(scan::Scan),
    /// Update a table's rows from a file, and insert the file's other rows
    #[command(after_help = example("merge TABLE changes.csv --on trip_id --job fix"))]
    Merge(Box<Merge>),
    /// Run SELECT, INSERT, UPDATE, DELETE or MERGE INTO
    #[command(after_help = example("sql --table trips=TABLE 'SELECT count(*) FROM trips'"))]
    Sql(Box<Sql>),
    /// List snapshots, newest first
    #[command(after_help = example("history TABLE --limit 10"))]
    History(inspect::History),
    /// List named jobs with their state and receipts
    #[command(after_help = example("jobs TABLE march"))]
    Jobs(inspect::Jobs),
    /// List streams and their positions, or set those
    #[command(after_help = example("streams TABLE"))]
    Streams(streams::Streams),
    /// Verify history, receipts and files
    #[command(after_help = example("check TABLE --rows"))]
    Check(inspect::Check),
    /// Fence a job's runs, and remove their uncommitted files
    #[command(after_help = example("abort TABLE march --dry-run"))]
    Abort(maintain::Abort),
    /// Restore an earlier snapshot as a new one
    #[command(after_help = example("rollback TABLE --to 3"))]
    Rollback(maintain::Rollback),
    /// Drop old snapshots, and the files that only they need
    #[command(after_help = example("expire TABLE --keep 10 --older-than 7d"))]
    Expire(maintain::Expire),
    /// Fence abandoned runs, and remove what they left
    #[command(after_help = example("clean TABLE --older-than 12h"))]
    Clean(maintain::Clean),
    /// Combine small files, or each bucket of a keyed table
    #[command(after_help = example("compact TABLE"))]
    Compact(maintain::Compact),
    /// Compact, expire and clean, as far as each is due
    #[command(after_help = example("maintain TABLE --older-than 7d"))]
    Maintain(maintain::Maintain),
    /// Commit through a database: register, status, backfill, release
    #[command(subcommand, after_help = example("coordinator register TABLE --url sqlite:commits.db"))]
    Coordinator(coordinator::Action),
    /// Test whether a store or an Iceberg catalog is safe for tables
    #[command(after_help = example("probe s3://bucket/lake"))]
    Probe(probe::Probe),
    /// Print a script that completes commands, flags and paths in a shell
    #[command(after_help = example("completions bash > lakelatch.bash"))]
    Completions(completions::Completions),
}

fn example(words: &str) -> String {
    format!("Example:\n  lakelatch {}", words.replace("TABLE", "lake/default.db/trips"))
}

/// The column called `name`, or else the first whose name differs only in letter case.
fn find_column(schema: &Schema, name: &str) -> Option<usize> {
    let names = || schema.fields().iter().map(|field| field.name());
    names().position(|it| it == name).or_else(|| names().position(|it| fold(it) == fold(name)))
}

impl Command {
    /// Whether it can add rows, so that running it again may add them twice.
    pub(crate) fn writes_rows(&self) -> bool {
        matches!(self, Self::Load(_) | Self::AddFiles(_) | Self::Merge(_) | Self::Sql(_))
    }

    /// Must be driven by `block_on` of a runtime with worker threads, since reading input blocks.
    pub(crate) async fn run(self, is_json: bool) -> Result<Report> {
        match self {
            Self::Load(load) => load.run().await,
            Self::Create(create) => create.run().await,
            Self::AddFiles(add) => add.run().await,
            Self::Alter(alter) => alter.run().await,
            Self::Describe(describe) => describe.run().await,
            Self::Scan(scan) => scan.run(is_json).await,
            #[cfg(feature = "kafka")]
            Self::Ingest(ingest) => ingest.run().await,
            #[cfg(not(feature = "kafka"))]
            Self::Ingest(_) => Err(absent::refusal("ingest", "kafka")),
            #[cfg(feature = "sql")]
            Self::Merge(merge) => merge.run().await,
            #[cfg(not(feature = "sql"))]
            Self::Merge(_) => Err(absent::refusal("merge", "sql")),
            #[cfg(feature = "sql")]
            Self::Sql(sql) => sql.run(is_json).await,
            #[cfg(not(feature = "sql"))]
            Self::Sql(_) => Err(absent::refusal("sql", "sql")),
            Self::Streams(streams) => streams.run().await,
            Self::Maintain(maintain) => maintain.run().await,
            Self::History(history) => history.run().await,
            Self::Jobs(jobs) => jobs.run().await,
            Self::Check(check) => check.run().await,
            Self::Abort(abort) => abort.run().await,
            Self::Rollback(rollback) => rollback.run().await,
            Self::Expire(expire) => expire.run().await,
            Self::Clean(clean) => clean.run().await,
            Self::Compact(compact) => compact.run().await,
            Self::Coordinator(action) => action.run().await,
            Self::Probe(probe) => probe.run().await,
            Self::Completions(completions) => completions.run(is_json),
        }
    }
}
