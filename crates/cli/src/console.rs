//! Standard error: notes, logs and progress. A failure to write there is ignored.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lakelatch::Table;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::failure::{Failure, Kind, Result};
use crate::input::{OnRead, Source};
use crate::output::escape;

const LOG_VARIABLE: &str = "LAKELATCH_LOG";
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) fn say(label: &str, text: impl Display) {
    let line = format!("{label}{}\n", escape(&text.to_string()));
    io::stderr().write_all(line.as_bytes()).ok();
}

/// Says each note once, although many files and several passes over them may give it.
pub(crate) fn notes(notes: impl IntoIterator<Item: Display>) {
    notes.into_iter().for_each(|note| say_once("note: ", note));
}

/// Set by a command that runs for ever, in which the same warning an hour later is news.
static REPEATS: AtomicBool = AtomicBool::new(false);

pub(crate) fn repeat_warnings() {
    REPEATS.store(true, Ordering::Relaxed);
}

fn say_once(label: &str, text: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if REPEATS.load(Ordering::Relaxed)
        || SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_string())
    {
        say(label, text);
    }
}

pub(crate) fn warn(text: impl Display) {
    say("warning: ", text);
}

pub(crate) fn start_logs(verbosity: u8) -> Result<()> {
    let named = std::env::var(LOG_VARIABLE).ok().filter(|name| !name.is_empty());
    let level = match (verbosity, named) {
        (0, None) => LevelFilter::WARN,
        (0, Some(name)) => name.parse().map_err(|_| {
            Failure::usage(format!("set {LOG_VARIABLE} to off, error, warn, info, debug or trace"))
        })?,
        (1, _) => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let is_verbose = level > LevelFilter::WARN;
    let log = || Events(|event| say("", event));
    let warnings = || Events(|event| say_once("warning: ", event));
    // Only our own crates, since an HTTP client's logs may hold credentials.
    let subscriber = tracing_subscriber::registry()
        .with(Targets::new().with_target("lakelatch", level))
        .with(is_verbose.then(|| lines().with_writer(log)))
        .with((!is_verbose).then(|| {
            lines().without_time().with_target(false).with_level(false).with_writer(warnings)
        }));
    tracing::subscriber::set_global_default(subscriber)
        .map_err(|error| Failure::new(Kind::Io, error))
}

fn lines<S>() -> tracing_subscriber::fmt::Layer<S> {
    tracing_subscriber::fmt::layer().with_ansi(false)
}

/// Hands each event, which comes in one write, to a function that prints it.
struct Events(fn(&str));

impl Write for Events {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A bar for reading `sources`.
pub(crate) fn progress(activity: &'static str, sources: &[Source]) -> OnRead {
    let bar =
        bar(activity, "{bytes}/{total_bytes}", sources.iter().map(|source| source.size).sum());
    Arc::new(move |bytes| bar.inc(bytes))
}

/// Awaits a long `call` on `table`, with a bar that shows how far it has come.
pub(crate) async fn following<T>(
    activity: &'static str,
    table: &Table,
    call: impl Future<Output = T>,
) -> T {
    let (bar, mut call) = (bar(activity, "{pos}/{len}", 0), std::pin::pin!(call));
    loop {
        if let Ok(output) = tokio::time::timeout(REDRAW_INTERVAL, &mut call).await {
            return output;
        }
        let progress = lakelatch::internal::progress(table);
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
    }
}

/// It is drawn only on a terminal that shows no logs, and cleared when it is dropped.
fn bar(activity: &'static str, amounts: &str, total: u64) -> ProgressBar {
    if LevelFilter::current() > LevelFilter::WARN {
        return ProgressBar::hidden();
    }
    let template = format!("{{msg}} [{{wide_bar}}] {amounts}, {{eta}} left");
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total)
        .with_style(style.progress_chars("=> "))
        .with_message(activity)
        .with_finish(ProgressFinish::AndClear)
}
