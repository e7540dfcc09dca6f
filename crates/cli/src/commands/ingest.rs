//! `ingest`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, Args, ValueHint};
use lakelatch::{ErrorKind, Table, TableBuilder};
use lakelatch_kafka::{self as kafka, Patience, RecordColumns, Settings, Topic, Totals};
use serde_json::json;

use super::maintain::Kept;
use super::new_table::{NewTable, TrialTable, created};
use crate::arguments::{Target, duration, interval, pair, size};
use crate::console;
use crate::failure::{Failure, Kind, Result};
use crate::input::{self, InputOptions};
use crate::interrupt::Interrupt;
use crate::report::{Report, count};

/// How long a run that is meant to end waits for a broker or a store.
const PATIENCE_UNTIL_END: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(mut_args = refuse_flags_for_files)]
pub(crate) struct Ingest {
    /// Some of the cluster's brokers
    #[arg(long, value_name = "HOST:PORT,...")]
    kafka: String,
    /// The topic, whose values are JSON objects
    #[arg(long, value_name = "NAME")]
    topic: String,
    /// The name under which the table keeps its positions. Instances with one name share the work
    #[arg(long, value_name = "NAME")]
    stream: String,
    /// Stop once the table has all that the topic holds now
    #[arg(long)]
    until_end: bool,
    /// Set bad records aside in this table, instead of stopping at the first
    #[arg(long, value_name = "TABLE", value_hint = ValueHint::DirPath)]
    rejects: Option<OsString>,
    /// Add the columns that records bring, and widen those that are too narrow
    #[arg(long)]
    evolve: bool,
    /// The values are changes in Debezium's envelope, which upsert and delete
    #[arg(long)]
    debezium: bool,
    /// Put each record's key in this column
    #[arg(long, value_name = "COL")]
    key_column: Option<String>,
    /// Put each record's partition in this column
    #[arg(long, value_name = "COL")]
    partition_column: Option<String>,
    /// Put each record's offset in this column
    #[arg(long, value_name = "COL")]
    offset_column: Option<String>,
    /// Put each record's timestamp in this column
    #[arg(long, value_name = "COL")]
    timestamp_column: Option<String>,
    /// Commit after this long
    #[arg(long, value_name = "AGE", value_parser = interval, default_value = "10s")]
    commit_every: Duration,
    /// Commit sooner, once the batch takes this much memory
    #[arg(long, value_name = "SIZE", value_parser = batch_size, default_value = "64MiB")]
    batch_size: usize,
    /// Print the rows, the commits and the lag this often
    #[arg(long, value_name = "AGE", value_parser = interval, default_value = "1m")]
    report_every: Duration,
    /// Fail once a broker or the store has been away this long [default: never; 2m with --until-end]
    #[arg(long, value_name = "AGE", value_parser = duration)]
    give_up_after: Option<Duration>,
    /// A setting of librdkafka, such as security.protocol=ssl; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    kafka_option: Vec<(String, String)>,
    /// A file of such settings, one on each line. It keeps secrets off the command line
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    kafka_config: Option<PathBuf>,
    /// Leave compaction and cleaning to another process
    #[arg(long, conflicts_with_all = ["keep", "older_than"])]
    no_maintain: bool,
    #[command(flatten)]
    kept: Kept,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    new_table: NewTable,
    #[command(flatten)]
    input: InputOptions,
}

/// They come with the flags for values, and conflict with one that is always there.
fn refuse_flags_for_files(flag: Arg) -> Arg {
    match flag.get_long() {
        Some(name) if InputOptions::ONLY_FOR_FILES.contains(&name) => {
            flag.hide(true).conflicts_with("topic")
        }
        _ => flag,
    }
}

fn batch_size(text: &str) -> Result<usize, &'static str> {
    Some(size(text)?).filter(|bytes| *bytes > 0).ok_or("give a size above 0, such as 64MiB")
}

/// The settings in a file. No line is ever quoted, since it may hold a secret.
fn read_config(path: &Path) -> Result<Vec<(String, String)>> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::new(Kind::Io, format!("cannot read {path:?}: {error}")))?;
    // The client would name an unknown setting, and so repeat part of a secret that ends in `=`.
    let is_name =
        |key: &str| key.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_'));
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let settings = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(
        |(line, number)| {
            let (key, value) =
                pair(line).ok().filter(|(key, _)| is_name(key.trim())).ok_or_else(|| {
                    let advice = "write each setting on one line, as KEY=VALUE";
                    Failure::invalid(format!("{path:?}, line {number}: {advice}"))
                })?;
            Ok((key.trim().into(), value.trim().into()))
        },
    );
    settings.collect()
}

fn summary(Totals { rows, rejected, commits, lag, .. }: Totals) -> String {
    let rejected = (rejected > 0).then(|| format!(", and rejected {}", count(rejected, "record")));
    let lag = lag.map(|lag| format!(" The lag is {}.", count(lag, "offset")));
    let (rows, commits) = (count(rows, "row"), count(commits, "commit"));
    format!(
        "Loaded {rows} in {commits}{}.{}",
        rejected.unwrap_or_default(),
        lag.unwrap_or_default()
    )
}

impl Ingest {
    pub(super) async fn run(mut self) -> Result<Report> {
        self.input.evolves = self.evolve;
        if self.debezium {
            self.input.expect_decimal_point();
        }
        let limit = self.give_up_after.or(self.until_end.then_some(PATIENCE_UNTIL_END));
        let (settings, patience) =
            (self.settings()?, Patience { limit, stop: Interrupt::catch()?.flag() });
        let mut totals = Totals::default();
        console::repeat_warnings();
        let outcome = self.consume(&settings, &patience, &mut totals).await;
        let Totals { rows, rejected, commits, snapshot_id, lag } = totals;
        let json = json!({"rows": rows, "rejected": rejected, "commits": commits, "snapshot_id": snapshot_id, "lag": lag});
        let report = Report::new(json, [summary(totals)]);
        match outcome {
            // A run that is meant to reach the end must not pass for one that has.
            Ok(()) if self.until_end && patience.is_stopped() => {
                Ok(report.with_failure(kafka::Error::Stopped.into()))
            }
            Err(failure) if self.until_end || !failure.is(ErrorKind::Interrupted) => {
                Ok(report.with_failure(failure))
            }
            _ => Ok(report),
        }
    }

    fn settings(&self) -> Result<Settings> {
        let mut options =
            self.kafka_config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        options.extend(self.kafka_option.iter().cloned());
        Ok(Settings {
            topic: Topic { name: self.topic.clone(), brokers: self.kafka.clone(), options },
            input: self.input.clone(),
            columns: RecordColumns {
                key: self.key_column.clone(),
                partition: self.partition_column.clone(),
                offset: self.offset_column.clone(),
                timestamp: self.timestamp_column.clone(),
            },
            is_debezium: self.debezium,
            commit_interval: self.commit_every,
            batch_size: self.batch_size,
            stops_at_end: self.until_end,
            maintains: !self.no_maintain,
            retention: self.kept.retention(),
            report_interval: self.report_every,
        })
    }

    fn builder(&self) -> TableBuilder {
        self.new_table.apply(self.target.builder())
    }

    async fn consume(
        &self,
        settings: &Settings,
        patience: &Patience,
        totals: &mut Totals,
    ) -> Result<()> {
        let table = match patience.insist(async || Ok(self.builder().open().await?)).await {
            Err(kafka::Error::Table(error))
                if error.kind() == ErrorKind::NotFound && !self.target.is_branch() =>
            {
                let Some(table) = self.create(settings, patience).await? else { return Ok(()) };
                table
            }
            opened => opened?,
        };
        self.new_table.check_matches(&table, self.evolve).await?;
        let rejects = match &self.rejects {
            Some(address) => {
                let definition = kafka::rejects_definition()?.format(table.format());
                let open = async || match self.target.access.neighbour(address).open().await {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(self
                        .target
                        .access
                        .neighbour(address)
                        .open_or_create(&definition)
                        .await?),
                    opened => Ok(opened?),
                };
                Some(patience.insist(open).await?)
            }
            None => None,
        };
        // Instances that load another table must not take partitions from these.
        let group = format!("lakelatch-{}-{}-{}", self.stream, table.id(), self.target.branch());
        let stream = table.stream(&self.stream)?;
        let mut ingest =
            kafka::Ingest::new(stream, rejects.as_ref(), &group, settings, patience).await?;
        let outcome = ingest.run(|totals| console::say("", summary(totals))).await;
        *totals = ingest.totals();
        table.flush().await;
        Ok(outcome?)
    }

    /// Creates the table, unless neither the arguments nor the topic name a column.
    async fn create(&self, settings: &Settings, patience: &Patience) -> Result<Option<Table>> {
        let folder = tempfile::tempdir()?;
        let mut sources = Vec::new();
        if self.new_table.has_columns() {
            kafka::reach(settings, patience).await?;
        } else {
            let path = folder.path().join("first-records.jsonl");
            std::fs::write(&path, kafka::sample(settings, patience).await?)?;
            sources = input::sources(&[path], None, &|_| None)?.files;
        }
        let more = settings.columns.fields();
        let Some(plan) = self.new_table.plan_with(&sources, &self.input, false, &more).await?
        else {
            console::notes([
                "the topic has no record to take columns from, so no table was created",
            ]);
            return Ok(None);
        };
        settings.check(&TrialTable::new(&plan.definition).await?.table).await?;
        let table = patience
            .insist(async || Ok(self.builder().open_or_create(&plan.definition).await?))
            .await?;
        console::say("", created(&table));
        Ok(Some(table))
    }
}
