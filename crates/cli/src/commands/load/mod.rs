//! `load`: its arguments, and finding or creating the table.

pub(super) mod keys;
mod rejects;
#[cfg(feature = "sql")]
mod replace;
mod run;
mod summary;
mod tasks;
mod unclaimed;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use clap::{Args, ValueEnum, ValueHint};
use lakelatch::internal::is_generated;
use lakelatch::{
    CommitOptions, Definition, ErrorKind, Job, KIND_COLUMN, Overwrite, Table, TableBuilder,
    WriterOptions,
};

use self::summary::Summary;
use self::tasks::WorkerPool;
use super::files::{self, Search};
use super::new_table::{NewTable, TrialTable};
use super::partitions::{Values, partition, partitions_of};
use super::remote;
use crate::arguments::{Target, pair, share};
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, InputOptions, Source, Sources};
use crate::interrupt::Interrupt;
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Load {
    #[command(flatten)]
    target: Target,
    /// Files, folders of them, or tables, local or in a cloud; or - with --key. Each is one task
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Name the job, so that running it again loads no file twice
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Commit all files at once or none, or each file as it ends
    #[arg(long, value_name = "MODE", default_value = "two-phase")]
    commit: Mode,
    /// Replace all rows of the table
    #[arg(long, group = "effect")]
    overwrite: bool,
    /// Replace the partitions that the files have rows for
    #[arg(long, group = "effect")]
    overwrite_written_partitions: bool,
    /// Replace the partitions with these values; repeatable
    #[arg(long, group = "effect", value_name = "COL=VALUE,...", value_parser = partition)]
    overwrite_partition: Vec<Values>,
    /// Replace the rows for which this SQL is true. It must be true for every row of the files
    #[arg(long, group = "effect", value_name = "CONDITION")]
    overwrite_where: Option<String>,
    /// Delete the files' keys from a table with a primary key
    #[arg(long, group = "effect")]
    delete: bool,
    /// The files have a column "rowkind": +I or +U upserts the row, -D or -U deletes its key
    #[arg(long, group = "effect")]
    row_kinds: bool,
    /// Add the columns that the files bring, and widen those that are too narrow
    #[arg(long, conflicts_with = "delete")]
    evolve: bool,
    /// The task key of standard input, which stands for a file's name
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
    /// Do not open the files that the job has loaded, unless their size has changed
    #[arg(long, requires = "job")]
    skip_committed: bool,
    /// Set bad rows aside in this table, instead of failing at the first
    #[arg(long, value_name = "TABLE", value_hint = ValueHint::DirPath, conflicts_with_all = ["delete", "overwrite_where"])]
    rejects: Option<PathBuf>,
    /// Still fail if more than this share of a file's rows is bad
    #[arg(long, value_name = "SHARE", value_parser = share, default_value = "50%", requires = "rejects")]
    max_rejects: f64,
    /// Know each file by its path below this folder [default: by its name]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    root: Option<PathBuf>,
    /// Files to load at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    parallelism: Option<NonZeroUsize>,
    /// Write to local disk first, and upload only if the file is still not committed
    #[arg(long)]
    stage_locally: bool,
    /// Store a property in the snapshot; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    metadata: Vec<(String, String)>,
    #[command(flatten)]
    new_table: NewTable,
    #[command(flatten)]
    input: InputOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    #[value(alias = "two_phase")]
    TwoPhase,
    Incremental,
}

impl Load {
    pub(super) async fn run(mut self) -> Result<Report> {
        (self.input.evolves, self.input.skips_bad_rows) = (self.evolve, self.rejects.is_some());
        if self.overwrites() && self.skip_committed {
            return Err(Failure::usage(
                "an overwrite is of all its files, so leave out --skip-committed",
            ));
        }
        if self.overwrites() && self.commit == Mode::Incremental {
            return Err(Failure::usage(
                "an overwrite is one snapshot, so it cannot be incremental; leave out --commit",
            ));
        }
        if let Some(file) = self.target.local_path().filter(|path| path.is_file()) {
            let message = format!("{file:?} is a file; give the table's folder first, then files");
            return Err(Failure::invalid(message));
        }
        let found = self.find_files().await?;
        let report = self.load_files(found.files).await.unwrap_or_else(Report::from);
        Ok(report.with_passed_over(&found.passed_over))
    }

    async fn find_files(&self) -> Result<Sources> {
        if let Some(key) = &self.key {
            if self.files != [PathBuf::from("-")] || key.is_empty() {
                return Err(Failure::usage(
                    "--key names standard input; give it a text, and - as the only file",
                ));
            }
            return Ok(Sources { files: vec![remote::standard_input(key)?], ..Sources::default() });
        }
        let written = Vec::from_iter([self.target.place()].into_iter().chain(self.rejects.clone()));
        let search = Search::new(&self.target.access, &self.input, &written);
        files::find(
            &self.files,
            Search { root: self.root.as_deref(), may_be_empty: self.skip_committed, ..search },
        )
        .await
    }

    async fn load_files(&self, mut sources: Vec<Source>) -> Result<Report> {
        let (table, is_new) = match self.builder().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound && self.may_create() => {
                let Some(table) = self.create(&sources).await? else {
                    return Ok(Summary::new(self.job.as_deref(), &sources).without_table());
                };
                (table, true)
            }
            opened => (opened?, false),
        };
        // Of two rows with one key, the later task's wins.
        if !table.primary_key().is_empty() {
            sources.sort_by_key(|source| source.position);
        }
        // Also after creating, since another process may have been first.
        self.new_table.check_matches(&table, self.evolve).await?;
        if self.deletes() && table.primary_key().is_empty() {
            let message = "the table has no primary key to delete by; use `lakelatch sql` with DELETE or MERGE";
            return Err(Failure::invalid(message));
        }
        if !self.metadata.is_empty() || !self.overwrite_partition.is_empty() {
            let columns = Definition::parse(&table.columns())?.format(table.format());
            self.rehearse(&columns.partition_by(table.partition_by()), &[]).await?;
        }
        let outcome = match &self.overwrite_where {
            #[cfg(feature = "sql")]
            Some(condition) => self.replace(&table, sources, condition).await,
            #[cfg(not(feature = "sql"))]
            Some(_) => Err(super::absent::refusal("load --overwrite-where", "sql")),
            None => self.load(&table, sources, is_new).await,
        };
        table.flush().await;
        outcome
    }

    fn deletes(&self) -> bool {
        self.delete || self.row_kinds
    }

    fn may_create(&self) -> bool {
        !self.target.is_branch() && !self.deletes()
    }

    /// The columns that the files are read as. A row that deletes needs only its key.
    fn input_schema(&self, table: &Table, schema: &Schema) -> SchemaRef {
        let key = table.primary_key();
        let fields = schema.fields().iter().map(|field| match Field::clone(field) {
            own if is_generated(table, field.name()) => input::computed(own),
            own if self.deletes() => own.with_nullable(!key.contains(field.name())),
            own => own,
        });
        let kinds = self.row_kinds.then(|| Field::new(KIND_COLUMN, DataType::Utf8, false));
        Schema::new(fields.chain(kinds).collect::<Vec<_>>()).into()
    }

    fn builder(&self) -> TableBuilder {
        self.new_table.apply(self.target.builder())
    }

    fn overwrites(&self) -> bool {
        self.overwrite
            || self.overwrite_written_partitions
            || !self.overwrite_partition.is_empty()
            || self.overwrite_where.is_some()
    }

    /// Creates the table, if the arguments and files are good and name a column.
    async fn create(&self, files: &[Source]) -> Result<Option<Table>> {
        let Some(plan) =
            self.new_table.plan(files, &self.input, self.overwrite_written_partitions).await?
        else {
            return Ok(None);
        };
        self.rehearse(
            &plan.definition,
            if plan.has_unread_rows && !self.evolve { files } else { &[] },
        )
        .await?;
        Ok(Some(self.builder().open_or_create(&plan.definition).await?))
    }

    /// Finds what the library would refuse in the arguments and in `files`, storing nothing.
    async fn rehearse(&self, definition: &Definition, files: &[Source]) -> Result<()> {
        let scratch = TrialTable::new(definition).await?;
        #[cfg(feature = "sql")]
        if let Some(condition) = &self.overwrite_where {
            scratch.table.scan().filter(lakelatch_sql::filter(condition)?).collect().await?;
        }
        let job = self.begin(&scratch.table).await?;
        job.commit_with(&[], &self.commit_options(&scratch.table)).await?;
        let interrupt = Interrupt::default();
        let workers = WorkerPool::new(self, &job, &interrupt, console::progress("Checking", files));
        let options = WriterOptions::new().replay_only().without_digest();
        let results = workers.each(files, |source| {
            workers.prepare(source, &options, None).inspect_err(|_| workers.stop()).err()
        });
        let failure = Failure::join(results.into_iter().flatten().flatten().collect());
        failure.map_or(Ok(()), |failure| Err(failure.and("The table was not created.")))
    }

    async fn begin(&self, table: &Table) -> Result<Job> {
        Ok(match &self.job {
            Some(name) => table.begin(name).await?,
            None => table.begin_anonymous().await?,
        })
    }

    fn commit_options(&self, table: &Table) -> CommitOptions {
        let mut options = CommitOptions::new();
        for (key, value) in &self.metadata {
            options = options.metadata(key, value);
        }
        match partitions_of(&table.schema(), &self.overwrite_partition) {
            _ if self.overwrite => options.overwrite(Overwrite::Table),
            _ if self.overwrite_written_partitions => {
                options.overwrite(Overwrite::WrittenPartitions)
            }
            named if named.is_empty() => options,
            named => options.overwrite(Overwrite::Partitions(named)),
        }
    }
}
