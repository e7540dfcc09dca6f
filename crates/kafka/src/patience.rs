//! Riding out a broker or a store that is absent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);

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
            match call().await {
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
