//! Forking a process that uses SQLite. Only for the Python package; it may change in any release.
//!
//! SQLite keeps its file locks in memory too, and a child would inherit that memory without the
//! locks. A connection lasts for one call here, so it is enough to fork between calls. A process
//! that forks without `exec` calls these three as it would register them with `pthread_atfork`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::Duration;

/// The low half counts open connections, and the high half forks. A lock would not do: the child
/// could inherit it from a thread that it does not have.
static STATE: AtomicU64 = AtomicU64::new(0);
const FORK: u64 = 1 << 32;
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Waits for the open connections to close, and keeps new ones from opening.
pub fn prepare() {
    STATE.fetch_add(FORK, Ordering::SeqCst);
    while !STATE.load(Ordering::SeqCst).is_multiple_of(FORK) {
        sleep(POLL_INTERVAL);
    }
}

/// Undoes [`prepare`] in the parent.
pub fn resume_parent() {
    STATE.fetch_sub(FORK, Ordering::SeqCst);
}

/// Undoes [`prepare`] in the child.
pub fn resume_child() {
    STATE.store(0, Ordering::SeqCst);
}

/// Runs `work` while no fork is under way.
#[cfg(feature = "sqlite")]
pub(crate) fn excluded<T>(work: impl FnOnce() -> T) -> T {
    struct Open;
    impl Drop for Open {
        fn drop(&mut self) {
            STATE.fetch_sub(1, Ordering::SeqCst);
        }
    }
    let enter = |state| (state < FORK).then_some(state + 1);
    while STATE.try_update(Ordering::SeqCst, Ordering::SeqCst, enter).is_err() {
        sleep(POLL_INTERVAL);
    }
    let _open = Open;
    work()
}
