//! Retries. They are ours because `object_store` gives up on resets and cut bodies for some
//! verbs, and keeps trying for long when nothing is listening.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::failure::RequestFailure;

const RETRIES_MAX: u32 = 10;
const PAUSE_FIRST: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// No retry starts after this long, so time-outs and a store's own retries do not multiply.
const PATIENCE: Duration = Duration::from_secs(90);
/// The same for an endpoint that takes no connection, which is most often a wrong address.
const PATIENCE_UNREACHABLE: Duration = Duration::from_secs(3);

/// Sends a request that is safe to repeat until it succeeds or retrying cannot help.
pub(crate) async fn retry<T, E, F>(mut send: impl FnMut() -> F) -> Result<T, RequestFailure>
where
    F: Future<Output = Result<T, E>>,
    E: Into<RequestFailure>,
{
    let started = Instant::now();
    let mut unreachable_since = None;
    let mut retries = 0;
    loop {
        let sent = Instant::now();
        let failure: RequestFailure = match send().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error.into(),
        };
        unreachable_since = failure.is_unreachable().then(|| unreachable_since.unwrap_or(sent));
        if !failure.is_transient()
            || retries == RETRIES_MAX
            || started.elapsed() >= PATIENCE
            || unreachable_since.is_some_and(|since| since.elapsed() >= PATIENCE_UNREACHABLE)
        {
            return Err(failure);
        }
        let longest = (PAUSE_FIRST * (1 << retries)).min(PAUSE_MAX);
        let pause = longest.mul_f64(rand::random_range(0.5..=1.0));
        retries += 1;
        tracing::debug!(retries, ?pause, cause = failure.summary(), "retrying a request");
        sleep(pause).await;
    }
}
