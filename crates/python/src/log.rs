//! Hands the library's log to Python's logger `lakelatch`.
//!
//! Events arise on threads that do not hold the GIL, so they wait in a queue for a caller that does.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, Once};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

const WARNING: u8 = 30;
const WAITING_MAX: usize = 100_000;

/// Nobody waits for this lock for long, since a fork may have left it held for good.
static WAITING: Mutex<Vec<(u8, String)>> = Mutex::new(Vec::new());
/// The logger's level when a call last began.
static LEVEL: AtomicU8 = AtomicU8::new(WARNING);

fn level_of(event: &Metadata<'_>) -> u8 {
    match *event.level() {
        Level::ERROR => 40,
        Level::WARN => WARNING,
        Level::INFO => 20,
        Level::DEBUG => 10,
        Level::TRACE => 5,
    }
}

/// The queue, for events of one level.
struct Queue(u8);

impl Write for Queue {
    /// Each event is written in one call.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let lock = || WAITING.try_lock().inspect_err(|_| std::thread::yield_now()).ok();
        if let Some(mut waiting) = (0..100).find_map(|_| lock()).filter(|it| it.len() < WAITING_MAX)
        {
            waiting.push((self.0, String::from_utf8_lossy(line).trim().into()));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(level_of(event))
    }
}

fn collect() {
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false);
    let lines = lines.with_target(false).with_ansi(false).with_writer(Queue(WARNING));
    let wanted = dynamic_filter_fn(|event, _| level_of(event) >= LEVEL.load(Ordering::Relaxed))
        .with_callsite_filter(|event| {
            match event.is_event() && event.target().starts_with("lakelatch") {
                true => tracing::subscriber::Interest::sometimes(),
                false => tracing::subscriber::Interest::never(),
            }
        });
    // It fails only if the module is loaded a second time, and then the first one collects.
    tracing_subscriber::registry().with(lines).with(wanted).try_init().ok();
}

fn logger(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LOGGER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let find =
        || PyResult::Ok(py.import("logging")?.call_method1("getLogger", ("lakelatch",))?.unbind());
    Ok(LOGGER.get_or_try_init(py, find)?.bind(py))
}

/// Takes up the logger's level. Warnings are always collected.
///
/// It runs Python code, so it passes on what a signal handler raises meanwhile.
pub(crate) fn follow_level(py: Python<'_>) -> PyResult<()> {
    // Not when the module is loaded, since the command logs in its own way.
    static COLLECTING: Once = Once::new();
    COLLECTING.call_once(collect);
    let level = logger(py)?.call_method0(pyo3::intern!(py, "getEffectiveLevel"))?;
    LEVEL.store(level.extract().unwrap_or(WARNING).min(WARNING), Ordering::Relaxed);
    Ok(())
}

/// Logs those that wait. A logger that fails must not turn a commit into an error.
pub(crate) fn pass_on(py: Python<'_>) {
    let lines = WAITING.try_lock().map(|mut waiting| std::mem::take(&mut *waiting));
    for (level, line) in lines.unwrap_or_default() {
        if let Err(error) = logger(py).and_then(|it| it.call_method1("log", (level, "%s", line))) {
            error.write_unraisable(py, None);
        }
    }
}
