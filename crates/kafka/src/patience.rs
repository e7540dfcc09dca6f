//! Riding out a broker or a store that is absent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lakelatch::ErrorKind;

use crate::error::{Error, Result};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A call gets this long before it counts as unanswered, and to end once the connector is stopped.
const GRACE: Duration = Duration::from_secs(10);

/// How long the connector goes on trying.
#[derive(Clone, Debug)]
pub struct Patience {
    /// It gives up once one call has failed for this long, if ever.
    pub limit: Option<Duration>,
    /// Set by the caller to make it end.
    pub stop: Arc<AtomicBool>,
}

impl Patience {
    /// Whether the caller has asked it to end.
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Makes a call until it succeeds, or fails in a way that will not pass.
    pub async fn insist<T>(&self, mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (began, mut pause) = (Instant::now(), PAUSE_MIN);
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = call() => outcome,
                error = self.watch(began) => return Err(error),
            };
            match outcome {
                Err(error)
                    if error.may_pass() && self.limit.is_none_or(|it| began.elapsed() < it) =>
                {
                    tracing::warn!("trying again: {error}");
                }
                outcome => return outcome,
            }
            self.wait(pause).await?;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    /// Ends when a call is to be given up. The library may retry a store for many minutes by itself.
    async fn watch(&self, began: Instant) -> Error {
        let (mut warning, called) = (GRACE, Instant::now());
        while self.wait(PAUSE_MIN).await.is_ok() {
            let seconds = began.elapsed().as_secs();
            let silence = format_args!("the store has not answered for {seconds} s");
            if called.elapsed() >= warning {
                tracing::warn!("trying again: {silence}");
                warning *= 2;
            }
            if called.elapsed() >= GRACE && self.limit.is_some_and(|it| began.elapsed() >= it) {
                return Error::of(
                    ErrorKind::Storage,
                    format_args!("{silence}; run it again later"),
                );
            }
        }
        tokio::time::sleep(GRACE).await;
        Error::Stopped
    }

    /// Waits, unless it is stopped meanwhile.
    pub async fn wait(&self, time: Duration) -> Result<()> {
        let began = Instant::now();
        while !self.is_stopped() {
            if began.elapsed() >= time {
                return Ok(());
            }
            tokio::time::sleep(PAUSE_MIN).await;
        }
        Err(Error::Stopped)
    }
}
