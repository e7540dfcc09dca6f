//! Ctrl-C and SIGTERM, for commands that have something to tidy up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lakelatch::ErrorKind;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::{Failure, Result};

/// How long a signal can wait to be noticed.
const SIGNAL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(50);

/// Whether the user has asked to stop.
#[derive(Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From now on, the first signal is only noted, and the second ends the process.
    pub(crate) fn catch() -> Result<Self> {
        let interrupt = Self::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, interrupt.0.clone())?;
            flag::register(signal, interrupt.0.clone())?;
        }
        Ok(interrupt)
    }

    /// The flag that the first signal sets.
    #[cfg(feature = "kafka")]
    pub(crate) fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }

    /// Waits for the first signal.
    pub(crate) async fn arrival(&self) -> Failure {
        loop {
            if let Err(failure) = self.check() {
                return failure;
            }
            tokio::time::sleep(SIGNAL_INTERVAL).await;
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Failure::of(ErrorKind::Interrupted, "interrupted")),
            false => Ok(()),
        }
    }
}

/// Drops `work` at Ctrl-C, which removes what it has spilled.
pub(crate) async fn interruptibly<T>(
    writes: bool,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let interrupt = Interrupt::catch()?;
    tokio::select! {
        // First, because busy work uses up the task's turn, and the timer would never be looked at.
        biased;
        failure = interrupt.arrival() => Err(if writes { failure.in_doubt() } else { failure }),
        outcome = work => outcome,
    }
}
