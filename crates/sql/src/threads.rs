//! Work that must not run on a Tokio worker, because it blocks or needs a deep stack.

use std::thread;

use lakelatch::{Error, ErrorKind};

use crate::error::{SqlResult, invalid, panicked};

pub(crate) const STACK_SIZE: usize = 64 << 20;

/// Runs `work`, which waits for a thread or a disk, on Tokio's blocking pool.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> SqlResult<T> + Send + 'static,
) -> SqlResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => panicked(panic),
        Err(_) => Error::new(
            ErrorKind::Interrupted,
            "the runtime is shutting down; run the statement again",
        )
        .into(),
    })?
}

/// Runs `work` on a deep stack, and turns its panic into an error.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> SqlResult<T> + Send) -> SqlResult<T> {
    on_stack(STACK_SIZE, work)
}

pub(crate) fn on_stack<T: Send>(
    size: usize,
    work: impl FnOnce() -> SqlResult<T> + Send,
) -> SqlResult<T> {
    let mut outcome = Err(invalid("the SQL was not planned"));
    let slot = &mut outcome;
    run_on_stack(size, Box::new(move || *slot = work()))?;
    outcome
}

fn run_on_stack(size: usize, work: Box<dyn FnOnce() + Send + '_>) -> SqlResult<()> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(size).spawn_scoped(scope, work);
        let thread = thread.map_err(|cause| invalid(format_args!("cannot plan SQL: {cause}")))?;
        thread.join().map_err(panicked)
    })
}
