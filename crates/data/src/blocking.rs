//! Keeps long work off Tokio's workers, which the committer and the caller's own tasks need.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;

use futures::future::{Either, select};
use lakelatch_core::{Error, ErrorKind, Result};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

/// Work on fewer bytes is done in place, since it takes about as long as handing it over.
pub(crate) const IN_PLACE_SIZE_MAX: usize = 256 << 10;

tokio::task_local! {
    /// Set within [`on_own_thread`] and [`on_new_thread`].
    static HAS_OWN_THREAD: ();
}

/// Runs a future that mostly computes, and lets it keep its thread. That saves a hand-off for each
/// batch, during which a core would idle. A worker's other tasks move to another thread meanwhile.
///
/// The rest of its own task stands still, so a timeout or a cancellation waits for its next pause.
/// A runtime's only thread is not kept. It panics outside a runtime, and in a `LocalSet`.
pub fn on_own_thread<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let mut future = Box::pin(future);
    poll_fn(move |context| {
        let mut poll = || future.as_mut().poll(context);
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => block_in_place(|| HAS_OWN_THREAD.sync_scope((), poll)),
            _ => poll(),
        }
    })
}

/// Like [`on_own_thread`], on one thread from start to end. The system's allocator keeps freed
/// memory for each thread, so a future that moves among them takes several times what it holds.
pub async fn on_new_thread<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = Handle::current();
    if runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
        return future.await;
    }
    let (mut sender, receiver) = oneshot::channel();
    let run = async move {
        let outcome = match select(pin!(future), pin!(sender.closed())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => return,
        };
        // Nobody may be waiting any more.
        let _ = sender.send(outcome);
    };
    let stopped = |cause: &dyn Display| {
        Error::new(ErrorKind::Interrupted, format_args!("a thread has failed: {cause}; try again"))
    };
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(HAS_OWN_THREAD.scope((), run)))
        .map_err(|error| stopped(&error))?;
    receiver.await.map_err(|error| stopped(&error))?
}

/// Runs `work` on `size` bytes, on the blocking pool unless they are few. It goes on if the future
/// is dropped. Outside a runtime, and within [`on_own_thread`], there is no worker to keep free.
pub(crate) async fn unblock<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let is_moved = size > IN_PLACE_SIZE_MAX && HAS_OWN_THREAD.try_get().is_err();
    let runtime = Handle::try_current().ok().filter(|_| is_moved);
    let Some(runtime) = runtime else { return Ok(work()) };
    runtime.spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => {
            Error::new(ErrorKind::Interrupted, "the runtime is shutting down; run the task again")
        }
    })
}

#[cfg(test)]
mod tests {
    use std::thread::current;

    use super::*;

    #[tokio::test]
    async fn only_small_work_stays_on_the_worker() {
        for (size, stays) in [(IN_PLACE_SIZE_MAX, true), (IN_PLACE_SIZE_MAX + 1, false)] {
            let thread = unblock(size, || current().id()).await.unwrap();
            assert_eq!(thread == current().id(), stays);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn work_that_keeps_its_thread_holds_up_no_other_task() {
        let task = tokio::spawn(on_own_thread(async {
            let (own, (sender, receiver)) = (current().id(), std::sync::mpsc::channel());
            tokio::spawn(async move { sender.send(7) });
            let wait = move || (receiver.recv(), current().id() == own);
            unblock(usize::MAX, wait).await.unwrap()
        }));
        assert_eq!(task.await.unwrap(), (Ok(7), true));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_new_thread_is_kept_across_pauses_and_ends_with_its_caller() {
        let (sender, receiver) = oneshot::channel();
        let (held, dropped) = oneshot::channel::<()>();
        let task = tokio::spawn(on_new_thread(async move {
            let (_held, first) = (held, current().id());
            tokio::spawn(async {}).await.unwrap();
            sender.send(first == current().id()).unwrap();
            std::future::pending::<Result<()>>().await
        }));
        assert_eq!(receiver.await, Ok(true));
        task.abort();
        assert!(dropped.await.is_err());
    }

    #[tokio::test]
    async fn the_only_thread_of_a_runtime_is_not_kept() {
        let thread = on_own_thread(unblock(usize::MAX, || current().id())).await.unwrap();
        assert_ne!(thread, current().id());
    }
}
