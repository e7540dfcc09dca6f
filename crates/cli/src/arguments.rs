//! Reading the command line, and the arguments that all commands share.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, Args, Parser, ValueHint};
use lakelatch::internal::Stores;
use lakelatch::{Table, TableBuilder};
use serde_json::json;

use crate::commands::Command;
use crate::console;
use crate::failure::{Failure, Result};
use crate::output::escape;
use crate::report::Report;

/// Loads files into Apache Paimon, Delta Lake and Apache Iceberg tables exactly once, and looks after those tables
#[derive(Parser)]
#[command(name = "lakelatch", bin_name = "lakelatch", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON object, also on failure
    #[arg(long, global = true, overrides_with = "json", help_heading = "Output")]
    pub(crate) json: bool,
    /// Log to standard error; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Output")]
    pub(crate) verbose: u8,
}

const AFTER_HELP: &str = "\
Example:
  lakelatch load lake/default.db/trips examples/data --job march

Exit status: 0 done, 1 failed, 2 wrong usage, 3 unknown whether something was committed";

/// Their values may be secrets.
const SECRET_FLAGS: [&str; 3] = ["--storage-option", "--catalog-option", "--kafka-option"];

impl Arguments {
    /// The arguments, or else the whole outcome: help, the version, or wrong usage.
    pub(crate) fn read(words: &[OsString]) -> Result<Self, Box<Result<Report>>> {
        if let Some(flag) = SECRET_FLAGS.iter().find(|flag| has_bad_option(words, flag)) {
            return Err(Box::new(Err(Failure::usage(format!("write {flag} as KEY=VALUE")))));
        }
        Self::try_parse_from(words).map_err(|error| Box::new(outcome_of(error, words)))
    }
}

fn flags(words: &[OsString]) -> impl Iterator<Item = (usize, &OsString)> {
    words.iter().enumerate().skip(1).take_while(|(_, word)| *word != "--")
}

/// For a command line that could not be parsed.
pub(crate) fn ask_for_json(words: &[OsString]) -> bool {
    flags(words).any(|(_, word)| word == "--json")
}

/// Found before clap runs, which would repeat a mistyped secret in its message.
fn has_bad_option(words: &[OsString], flag: &str) -> bool {
    let mut values = flags(words).filter_map(|(index, word)| {
        match word.to_string_lossy().strip_prefix(flag)? {
            "" => Some(words.get(index + 1)?.to_string_lossy().into_owned()),
            rest => rest.strip_prefix('=').map(str::to_owned),
        }
    });
    values.any(|value| value.starts_with('-') || pair(&value).is_err())
}

fn outcome_of(mut error: clap::Error, words: &[OsString]) -> Result<Report> {
    // A stray word may be a secret that a space has cut off from its key.
    let is_stray = error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|it| !it.to_string().starts_with("--"));
    let is_given = |flag: &&str| words.iter().any(|word| word.to_string_lossy().starts_with(flag));
    if let Some(flag) = SECRET_FLAGS.into_iter().find(is_given).filter(|_| is_stray) {
        let message = format!("unexpected argument; write each setting as {flag} KEY=VALUE");
        return Err(Failure::usage(message));
    }
    let has_login =
        |text: String| text.contains("://") && (text.contains('@') || text.contains('?'));
    if error.context().any(|(_, value)| has_login(value.to_string())) {
        let message = "a URL is out of place; give it after --catalog or --coordinator, or after --url for \
                       `coordinator register`";
        return Err(Failure::usage(message));
    }
    // Before rendering, after which a user's line ends look like clap's own.
    let escaped = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, ContextValue::String(escape(text).into()))),
        ContextValue::StyledStrs(tips) => {
            let tips = tips.iter().map(|tip| escape(&tip.to_string()).into_owned().into());
            Some((kind, ContextValue::StyledStrs(tips.collect())))
        }
        _ => None,
    });
    for (kind, value) in escaped.collect::<Vec<_>>() {
        error.insert(kind, value);
    }
    let text = error.render().to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::to_owned);
    let mut failure = Failure::usage("name a command").and("");
    match error.kind() {
        ErrorKind::DisplayHelp => return Ok(Report::new(json!({"help": text}), lines)),
        ErrorKind::DisplayVersion => {
            return Ok(Report::new(json!({"version": env!("CARGO_PKG_VERSION")}), lines));
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => failure.lines.extend(lines),
        _ => failure.lines = lines.collect(),
    }
    Err(failure)
}

/// A table, and how to reach it.
#[derive(Args)]
pub(crate) struct Target {
    /// The table's own folder, its s3://, gs:// or az:// address, or with --catalog NAMESPACE.NAME
    #[arg(value_hint = ValueHint::DirPath)]
    table: OsString,
    #[command(flatten)]
    pub(crate) access: Access,
    /// Set once the user has been told that the name is taken as a folder.
    #[arg(skip)]
    noted: OnceLock<()>,
}

/// How to reach tables.
#[derive(Args)]
pub(crate) struct Access {
    /// The Iceberg catalog that lists the table: http(s)://HOST, sqlite:PATH or postgres://HOST/DATABASE
    #[arg(long, value_name = "URL", help_heading = "Storage")]
    pub(crate) catalog: Option<String>,
    /// A setting of the catalog, such as warehouse=PATH or token=TOKEN; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "catalog", help_heading = "Storage")]
    catalog_option: Vec<(String, String)>,
    /// Work on this branch instead of the main one
    #[arg(long, value_name = "NAME", help_heading = "Storage")]
    branch: Option<String>,
    /// A setting of the store, such as endpoint=URL; repeatable [default: the AWS_*, AZURE_* or GOOGLE_* variables]
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, help_heading = "Storage")]
    storage_option: Vec<(String, String)>,
    /// Do not sync to disk: faster, but power loss can damage the table
    #[arg(long, help_heading = "Storage")]
    no_fsync: bool,
}

impl Access {
    pub(crate) fn stores(&self) -> Stores {
        Stores::new(self.storage_option.iter().cloned())
    }

    /// A table on the same store or in the same catalog, on its main branch.
    pub(crate) fn neighbour(&self, table: &OsStr) -> TableBuilder {
        self.builder(table).branch("main")
    }

    /// The table that `name` stands for in the catalog, if one is given and no file is called so.
    pub(crate) async fn catalogued(&self, name: &Path) -> Result<Option<Table>> {
        if self.catalog.is_none() || !is_like_catalog_name(name) || name.is_file() {
            return Ok(None);
        }
        match self.neighbour(name.as_os_str()).open().await {
            Ok(_) if name.exists() => Err(Failure::usage(format!(
                "{name:?} is both a folder and a table of the catalog; put ./ before it for the \
                 folder, or run the command elsewhere for the table"
            ))),
            Err(error) if error.kind() == lakelatch::ErrorKind::NotFound => match name.exists() {
                true => Ok(None),
                false => Err(Failure::invalid(format!("{name:?} is no file, and {error}"))),
            },
            opened => Ok(Some(opened?)),
        }
    }

    /// The table in a folder, whatever the catalog and the branch.
    pub(crate) fn folder(&self, table: &OsStr) -> TableBuilder {
        let builder = Table::builder(table).fsync(!self.no_fsync);
        self.storage_option.iter().fold(builder, |it, (key, value)| it.storage_option(key, value))
    }

    pub(crate) fn builder(&self, table: &OsStr) -> TableBuilder {
        let mut builder = self.folder(table);
        for (key, value) in &self.catalog_option {
            builder = builder.catalog_option(key, value);
        }
        let builder = self.catalog.iter().fold(builder, TableBuilder::catalog);
        self.branch.iter().fold(builder, TableBuilder::branch)
    }
}

/// Whether it has the form NAMESPACE.NAME.
fn is_like_catalog_name(path: &Path) -> bool {
    let is_word = |part: &str| !part.is_empty() && !part.contains(['/', '\\', '*', '?', '[']);
    path.to_str().is_some_and(|text| text.contains('.') && text.split('.').all(is_word))
}

impl Target {
    pub(crate) fn builder(&self) -> TableBuilder {
        let path = Path::new(&self.table);
        if self.access.catalog.is_none() && is_like_catalog_name(path) && !path.exists() {
            let advice = "for a table in an Iceberg catalog, add --catalog";
            let note = format!("{:?} is taken as a folder; {advice}", self.table);
            self.noted.get_or_init(|| console::notes([note]));
        }
        self.access.builder(&self.table)
    }

    /// What its address leads to on local disk, if anything is there.
    pub(crate) fn local_path(&self) -> Option<PathBuf> {
        std::fs::canonicalize(lakelatch::internal::local_folder(&self.table)?).ok()
    }

    /// Its address, in the form in which input files are compared with it.
    pub(crate) fn place(&self) -> PathBuf {
        self.local_path().unwrap_or_else(|| self.table.clone().into())
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn branch(&self) -> &str {
        self.access.branch.as_deref().unwrap_or("main")
    }

    pub(crate) fn is_branch(&self) -> bool {
        self.access.branch.as_ref().is_some_and(|name| name != "main")
    }

    /// Opens the table for `work`, and flushes it whatever the outcome.
    pub(crate) async fn with<T>(&self, work: impl AsyncFnOnce(&Table) -> Result<T>) -> Result<T> {
        let table = self.builder().open().await?;
        let outcome = work(&table).await;
        table.flush().await;
        outcome
    }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "give a duration such as 0s, 90m, 12h or 7d")
}

pub(crate) fn time(text: &str) -> Result<SystemTime, &'static str> {
    let instant = arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, text);
    instant
        .map(Into::into)
        .map_err(|_| "give a time such as 2026-03-01T12:00:00+01:00; without a zone it is in UTC")
}

/// A part of a whole, from 0 to 1.
pub(crate) fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share.filter(|it| (0.0..=1.0).contains(it)).ok_or("give a share such as 1% or 0.01")
}

pub(crate) fn interval(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok().filter(|it| !it.is_zero()).ok_or("give a duration such as 500ms, 10s or 5m")
}

#[cfg(any(feature = "kafka", feature = "sql"))]
pub(crate) fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: usize = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => 0,
    };
    let bytes = number.trim().parse().ok().and_then(|number| unit.checked_mul(number));
    bytes.filter(|_| unit > 0).ok_or("give a whole number and a unit, such as 512MiB or 4GB")
}
