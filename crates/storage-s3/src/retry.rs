//! Retries. They are ours because `object_store` gives up on resets and cut bodies for some
//! verbs, and keeps trying for long when nothing is listening.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::failure::RequestFailure;

/// How long a request is retried, unless the option `patience` says otherwise.
pub(crate) const PATIENCE_DEFAULT: Duration = Duration::from_secs(90);
/// The same for an endpoint that takes no connection, which is most often a wrong address.
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(3);
/// A store that only asks us to slow down is tried for as long as the patience lasts.
const RETRIES_MAX: u32 = 10;
const PAUSE_FIRST: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);
const PAUSE_THROTTLED_MAX: Duration = Duration::from_secs(5);

/// For this long after a request has used up the patience, no other begins to wait anew. That covers
/// the caller's own retries.
const SPENT_FOR: Duration = Duration::from_secs(10);

/// How long one store is retried. No retry starts after that, so time-outs and a store's own retries
/// do not multiply.
#[derive(Clone, Debug)]
pub(crate) struct Patience {
    limit: Duration,
    throttling: Arc<Mutex<Throttling>>,
}

/// What is remembered of being told to slow down.
#[derive(Debug, Default)]
struct Throttling {
    /// When a request was last given up on for it.
    spent_at: Option<Instant>,
    /// The first and the last of the conditional puts in a row that it has happened to.
    puts: Option<(Instant, Instant)>,
}

impl Patience {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, throttling: Arc::default() }
    }

    fn throttling(&self) -> MutexGuard<'_, Throttling> {
        self.throttling.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a request that was `started` then, and is told to slow down, must be given up on.
    fn is_spent(&self, started: Instant) -> bool {
        let spent_at = &mut self.throttling().spent_at;
        if started.elapsed() >= self.limit {
            *spent_at = Some(Instant::now());
        }
        spent_at.is_some_and(|at| at.elapsed() < SPENT_FOR && at <= started)
    }

    /// Sends a request that is safe to repeat until it succeeds or retrying cannot help.
    pub(crate) async fn retry<T, E, F>(
        &self,
        mut send: impl FnMut() -> F,
    ) -> Result<T, RequestFailure>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<RequestFailure>,
    {
        let started = Instant::now();
        let (mut unreachable_since, mut retries) = (None, 0);
        loop {
            let sent = Instant::now();
            let failure: RequestFailure = match send().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error.into(),
            };
            let is_throttled = failure.is_throttled();
            unreachable_since = failure.is_unreachable().then(|| unreachable_since.unwrap_or(sent));
            if !failure.is_transient()
                || if is_throttled { self.is_spent(started) } else { retries >= RETRIES_MAX }
                || started.elapsed() >= self.limit
                || unreachable_since.is_some_and(|since| since.elapsed() >= PATIENCE_UNREACHABLE)
            {
                return Err(failure);
            }
            let longest = if is_throttled { PAUSE_THROTTLED_MAX } else { PAUSE_MAX };
            let longest = (PAUSE_FIRST * (1 << retries.min(RETRIES_MAX))).min(longest);
            let pause = longest.mul_f64(rand::random_range(0.5..=1.0));
            retries += 1;
            tracing::debug!(retries, ?pause, cause = failure.summary(), "retrying a request");
            sleep(pause).await;
        }
    }

    /// Waits after a conditional put that was told to slow down. It cannot be sent again, and its
    /// caller makes only eight more, so the waits double in such a way that eight use up the patience.
    pub(crate) async fn after_conditional_put(&self, is_throttled: bool) {
        let (now, earlier) = (Instant::now(), self.throttling().puts.take());
        if is_throttled {
            let first =
                earlier.filter(|(_, last)| now - *last <= self.limit).map_or(now, |it| it.0);
            self.throttling().puts = Some((first, now));
            let waited = now - first;
            sleep(waited.max(self.limit / 128).min(self.limit.saturating_sub(waited))).await;
        }
    }
}
