//! Keeps long work off Tokio's workers, which the committer and the caller's own tasks need.

use lakelatch_core::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

/// Work on fewer bytes is done in place, since it takes about as long as handing it over.
pub(crate) const IN_PLACE_SIZE_MAX: usize = 256 << 10;

/// Runs `work` on `size` bytes, on the blocking pool unless they are few. It goes on if the future
/// is dropped. Outside a runtime there is no worker to keep free.
pub(crate) async fn unblock<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let runtime = Handle::try_current().ok().filter(|_| size > IN_PLACE_SIZE_MAX);
    let Some(runtime) = runtime else { return Ok(work()) };
    runtime.spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => {
            Error::new(ErrorKind::Storage, "the runtime is shutting down; run the task again")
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
}
