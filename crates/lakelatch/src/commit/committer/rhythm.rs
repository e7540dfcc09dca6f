//! When a batch is worth waiting for. Only speed depends on this.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lakelatch_core::sync::lock;
use tokio::time::{Instant, sleep};

use crate::driver::TICK;

/// Callers that take longer to come back are not quick.
const RETURN_MAX: Duration = Duration::from_millis(30);

#[derive(Debug)]
pub(super) struct Rhythm(Mutex<State>);

#[derive(Debug)]
struct State {
    /// How many groups the process's own callers have brought, how many of those still wait, and
    /// when the last came.
    arrivals: u64,
    waiting: usize,
    arrived_at: Instant,
    /// Whether the callers of the last batch were back at once.
    is_quick: bool,
    /// How many offers the last intakes held, with the older counting less and less.
    offers: usize,
}

/// One of the process's own callers, for as long as it waits.
pub(super) struct Caller<'a>(&'a Rhythm);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).waiting -= 1;
    }
}

impl Rhythm {
    pub(super) fn new() -> Self {
        let arrived_at = Instant::now();
        Self(Mutex::new(State { arrivals: 0, waiting: 0, arrived_at, is_quick: false, offers: 0 }))
    }

    pub(super) fn arrive(&self) -> Caller<'_> {
        let state = &mut *lock(&self.0);
        (state.arrivals, state.waiting) = (state.arrivals + 1, state.waiting + 1);
        state.arrived_at = Instant::now();
        Caller(self)
    }

    /// How long the process has had nothing of its own to commit.
    pub(super) fn idle_for(&self) -> Duration {
        let state = lock(&self.0);
        if state.waiting > 0 { Duration::ZERO } else { state.arrived_at.elapsed() }
    }

    pub(super) fn note_offers(&self, count: usize) {
        let offers = &mut lock(&self.0).offers;
        *offers = count.max(*offers * 3 / 4);
    }

    /// Whether a leader has no more callers than followers.
    pub(super) fn is_outnumbered(&self) -> bool {
        let state = lock(&self.0);
        state.waiting <= state.offers
    }

    /// Whether it pays to stage a batch while the one before is confirmed. It would split callers
    /// that are back at once into two batches for good, and each commit would take a round trip more.
    pub(super) fn favours_overlap(&self) -> bool {
        !lock(&self.0).is_quick
    }

    /// To be called just before `count` callers get their answers from a batch that took `span`.
    /// The future, unless there is nobody to wait for, ends once they are back or are not about to be.
    pub(super) fn returns(
        self: &Arc<Self>,
        count: u64,
        span: Duration,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (this, limit, began) = (self.clone(), RETURN_MAX.min(span / 4), Instant::now());
        let state = &mut *lock(&self.0);
        let (first, is_worth) =
            (state.arrivals, count > 0 && state.waiting > 1 && limit > TICK * 4);
        let share = count as f64 / state.waiting.max(1) as f64;
        state.is_quick &= is_worth;
        is_worth.then_some(async move {
            let is_back = || lock(&this.0).arrivals - first >= count;
            let is_coming = || began.max(lock(&this.0).arrived_at).elapsed() < limit / 2;
            while !is_back() && is_coming() && began.elapsed() < limit {
                sleep(TICK).await;
            }
            // In one batch, all the callers would have to be back as soon.
            let is_quick =
                is_back() && began.elapsed().saturating_sub(TICK * 2) <= limit.mul_f64(share);
            lock(&this.0).is_quick = is_quick;
        })
    }
}
