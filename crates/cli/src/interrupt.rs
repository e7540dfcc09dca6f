//! Ctrl-C and SIGTERM, for commands that have something to tidy up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use lakelatch::ErrorKind;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::failure::{Failure, Result};

/// How long a signal can wait to be noticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const IGNORED_MAX: Duration = Duration::from_secs(5);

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

    /// Work that only computes never lets a signal be noticed. So until the result is dropped, one
    /// that has waited too long ends the process, as it would have without us.
    fn end_process_if_ignored(&self) -> Sender<()> {
        let (has_arrived, (sender, dropped)) = (self.0.clone(), channel());
        std::thread::spawn(move || {
            let lasts = |time| dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            while lasts(SIGNAL_INTERVAL) {
                if has_arrived.load(Ordering::Relaxed) && lasts(IGNORED_MAX) {
                    low_level::emulate_default_handler(SIGTERM).ok();
                }
            }
        });
        sender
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
    let _until_return = interrupt.end_process_if_ignored();
    tokio::select! {
        // First, because busy work uses up the task's turn, and the timer would never be looked at.
        biased;
        failure = interrupt.arrival() => Err(if writes { failure.in_doubt() } else { failure }),
        outcome = work => outcome,
    }
}
