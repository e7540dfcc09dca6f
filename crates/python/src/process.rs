//! The runtime of this process, and waiting for it without the GIL.
//!
//! A forked child inherits the runtime without its threads, connections that the parent still uses,
//! and locks that nobody will release. So it starts a runtime of its own, and never touches or drops
//! what was made under another.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{self, Either, LocalBoxFuture};
use lakelatch::coordinator::fork;
use lakelatch::internal::on_own_thread;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::RwLock;

use crate::error::{invalid, panicked, raise};
use crate::log;

/// How long a signal can wait for its handler.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the interpreter's exit waits for hints, which only save readers a listing.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);
/// Each call takes a thread of the pool that disk I/O also needs, so the pool must never be full.
const THREADS_MAX: usize = 1 << 20;

/// Only locked under the GIL, so that a fork never finds it held.
static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);
static GENERATIONS: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Process {
    id: u32,
    generation: u64,
    runtime: Runtime,
    /// Read-locked by each flush that is under way.
    flushes: RwLock<()>,
}

fn current(_: Python<'_>) -> MutexGuard<'static, Option<&'static Process>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        log::follow_level(py)?;
        let mut current = current(py);
        if let Some(process) = current.filter(|process| process.is_current()) {
            return Ok(process);
        }
        let runtime = Builder::new_multi_thread()
            .enable_all()
            .thread_name("lakelatch")
            .max_blocking_threads(THREADS_MAX)
            .build()?;
        let (id, generation) =
            (std::process::id(), GENERATIONS.fetch_add(1, Ordering::Relaxed) + 1);
        let process = Self { id, generation, runtime, flushes: RwLock::default() };
        Ok(*current.insert(Box::leak(Box::new(process))))
    }

    fn is_current(&self) -> bool {
        self.id == std::process::id() && self.generation == GENERATIONS.load(Ordering::Relaxed)
    }

    /// Runs `work` on a thread of its own, where it may block, and hands its output to `finish`.
    pub(crate) fn start<T, W: Future<Output = T>>(
        &'static self,
        work: impl FnOnce() -> W + Send + 'static,
        finish: impl FnOnce(T) + Send + 'static,
    ) -> Cancel {
        self.start_boxed(Box::new(|| {
            Box::pin(async {
                let output = work().await;
                finish(output);
            })
        }))
    }

    /// Runs work that never blocks to its end.
    pub(crate) fn spawn(&self, work: future::BoxFuture<'static, ()>) {
        self.runtime.spawn(work);
    }

    /// Not generic, since Tokio's machinery would be compiled again for each call of the package.
    fn start_boxed(
        &'static self,
        work: Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>,
    ) -> Cancel {
        let (cancel, cancelled) = oneshot::channel();
        self.runtime.spawn_blocking(move || {
            let race = async { unless(cancelled, on_own_thread(work())).await };
            self.runtime.handle().block_on(race)
        });
        Cancel { _sender: cancel }
    }

    /// Makes [`flush_all`] wait for the hint of the table's last commit.
    pub(crate) async fn owe_flush(&'static self, table: lakelatch::Table) {
        let owed = self.flushes.read().await;
        let mut flush = Box::pin(async move {
            table.flush().await;
            drop(owed);
        });
        // On disk the hint is written by now, and a task would only wake another thread.
        if futures::poll!(&mut flush).is_pending() {
            self.runtime.spawn(flush);
        }
    }
}

async fn unless<T>(cancelled: oneshot::Receiver<()>, work: impl Future<Output = T>) -> Option<T> {
    match future::select(cancelled, pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

/// Stops work at its next pause when it is dropped.
#[must_use]
pub(crate) struct Cancel {
    _sender: oneshot::Sender<()>,
}

/// Waits for a message, and runs signal handlers meanwhile.
pub(crate) fn receive<T: Send>(py: Python<'_>, messages: &mut Receiver<T>) -> PyResult<T> {
    loop {
        let messages = &mut *messages;
        match py.detach(move || messages.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(message) => {
                log::pass_on(py);
                return Ok(message);
            }
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals()?;
                log::pass_on(py);
            }
            Err(RecvTimeoutError::Disconnected) => return Err(panicked(py)),
        }
    }
}

/// Runs `work` to its end, unless a signal handler raises first.
pub(crate) fn run<T: Send + 'static, W: Future<Output = lakelatch::Result<T>>>(
    py: Python<'_>,
    work: impl FnOnce() -> W + Send + 'static,
) -> PyResult<T> {
    let (sender, mut results) = mpsc::channel();
    let _cancel = Process::get(py)?.start(work, move |result| drop(sender.send(result)));
    receive(py, &mut results)?.map_err(|error| raise(py, &error))
}

/// Like [`run`], for work that never blocks. It shares a thread with the table's committer, which
/// saves a small write two hand-offs.
pub(crate) fn run_brief<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = lakelatch::Result<T>> + Send + 'static,
) -> PyResult<T> {
    let ((sender, mut results), (_cancel, cancelled)) = (mpsc::channel(), oneshot::channel());
    let runtime = &Process::get(py)?.runtime;
    runtime
        .spawn(async move { unless(cancelled, work).await.map(|result| sender.send(result).ok()) });
    receive(py, &mut results)?.map_err(|error| raise(py, &error))
}

/// A value that only the process which made it may use or drop.
pub(crate) struct Local<T> {
    process: &'static Process,
    value: Option<T>,
}

impl<T: Clone> Local<T> {
    pub(crate) fn new(py: Python<'_>, value: T) -> PyResult<Self> {
        Ok(Self { process: Process::get(py)?, value: Some(value) })
    }

    pub(crate) fn get(&self, py: Python<'_>) -> PyResult<T> {
        self.here().map(|(_, value)| value).ok_or_else(|| invalid(py, FORKED))
    }

    /// The value with its process, unless that is another.
    pub(crate) fn here(&self) -> Option<(&'static Process, T)> {
        let value = self.value.as_ref().filter(|_| self.process.is_current())?;
        Some((self.process, value.clone()))
    }
}

pub(crate) const FORKED: &str = "this was begun before the process forked; begin it again";

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A number that changes when the process forks.
#[pyfunction]
pub(crate) fn generation(py: Python<'_>) -> PyResult<u64> {
    Ok(Process::get(py)?.generation)
}

/// Called before a fork, which no SQLite connection may cross.
#[pyfunction]
pub(crate) fn prepare_fork() {
    fork::prepare();
}

/// Called after a fork, in the parent.
#[pyfunction]
pub(crate) fn resume_parent() {
    fork::resume_parent();
}

/// Called in a forked child, whose id alone may be that of a dead ancestor.
#[pyfunction]
pub(crate) fn forget_runtime() {
    fork::resume_child();
    GENERATIONS.fetch_add(1, Ordering::Relaxed);
}

/// Waits a little for the hints that are still being written.
#[pyfunction]
pub(crate) fn flush_all(py: Python<'_>) -> PyResult<()> {
    let Some(process) = current(py).filter(|process| process.is_current()) else { return Ok(()) };
    run(py, move || async move {
        drop(tokio::time::timeout(FLUSH_PATIENCE, process.flushes.write()).await);
        Ok(())
    })
}
