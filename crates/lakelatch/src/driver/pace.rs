//! How long to wait before trying again. Only speed and fairness depend on this.
//!
//! A writer that has just won needs fewer requests for its next commit than a loser needs to catch
//! up, so jitter alone lets a busy writer starve the rest. One that keeps losing therefore asks for
//! a turn in a small file, and those who read it stand back for about as long as its try takes.

use std::sync::Mutex;
use std::time::Duration;

use lakelatch_core::sync::lock;
use lakelatch_format::Files;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{BranchId, stored};
use tokio::time::{Instant, sleep, sleep_until};

use crate::runtime::environment::Environment;

/// After this many losses in a row, a writer asks for a turn.
const LOSSES_TO_ASK: u32 = 8;
/// No turn is longer, whatever the file says.
const TURN_MAX: Duration = Duration::from_secs(5);
const FAULT_WAIT: Duration = Duration::from_millis(20);
const FAULT_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Pace {
    files: Files,
    path: String,
    environment: Environment,
    heard: Mutex<Heard>,
}

#[derive(Debug, Default)]
struct Heard {
    /// When the file was last read, and the request that it held.
    at: Option<Instant>,
    request: Option<u128>,
    /// When the turn that this process has granted ends.
    until: Option<Instant>,
}

impl Pace {
    pub(super) fn new(files: Files, branch_id: BranchId, environment: Environment) -> Self {
        Self { files, path: stored::turn_path(branch_id), environment, heard: Mutex::default() }
    }

    /// A random part of `span`.
    fn part_of(&self, span: Duration) -> Duration {
        let random = self.environment.random().unwrap_or(u128::MAX / 2) as u32;
        span.mul_f64(f64::from(random) / f64::from(u32::MAX))
    }

    pub(super) async fn after_fault(&self, count: u32) {
        sleep(self.part_of(FAULT_WAIT_MAX.min(FAULT_WAIT * 2_u32.pow(count.min(8))))).await;
    }

    /// Waits for up to four tries' time, which spreads a crowd out.
    pub(super) async fn jitter(&self, tried_for: Duration, losses: u32) {
        let wait = self.part_of(TURN_MAX.min(tried_for.saturating_mul(2 * losses.min(2))));
        // Timers count whole milliseconds, which is many tries on a fast disk.
        if wait >= Duration::from_millis(1) {
            sleep(wait).await;
        }
    }

    /// A leader holds up its followers too. It has had a turn from its start, so it tries again at
    /// once, and then asks for another.
    pub(super) async fn after_leaders_loss(&self, losses: u32, tried_for: Duration) {
        if losses > 1 {
            self.after_loss(losses + LOSSES_TO_ASK - 2, tried_for).await;
        }
    }

    pub(super) async fn after_loss(&self, losses: u32, tried_for: Duration) {
        let is_starving = losses >= LOSSES_TO_ASK;
        if !is_starving {
            self.jitter(tried_for, losses).await;
        }
        if losses > 1 {
            self.hear(losses).await;
        }
        if !self.give_way().await && is_starving {
            self.ask(losses, tried_for).await;
        }
    }

    /// Waits for the end of a turn that was granted, and returns whether there was one.
    pub(super) async fn give_way(&self) -> bool {
        let until = lock(&self.heard).until.take();
        if let Some(until) = until {
            sleep_until(until).await;
        }
        until.is_some()
    }

    pub(super) fn owes_turn(&self) -> bool {
        lock(&self.heard).until.is_some()
    }

    /// Reads the file after a commit, but not so often that it costs anything. Returns whether
    /// somebody has asked for a turn since the last time.
    pub(super) async fn listen(&self) -> bool {
        let interval = Duration::from_millis(if self.files.storage.is_remote() { 200 } else { 5 });
        let is_due = lock(&self.heard).at.is_none_or(|at| at.elapsed() >= interval);
        is_due && self.hear(0).await
    }

    /// Returns whether there is a new request, and grants it if its writer has lost more often.
    async fn hear(&self, losses: u32) -> bool {
        let was_listening = lock(&self.heard).at.replace(Instant::now()).is_some();
        let Ok(Some(bytes)) = self.files.read(&self.path, 1024).await else { return false };
        let Ok(turn) = stored::Turn::decode(&bytes) else { return false };
        let mut heard = lock(&self.heard);
        // What the first read finds may be of any age.
        let is_new = heard.request.replace(turn.request.0) != Some(turn.request.0) && was_listening;
        if is_new && turn.losses > losses {
            heard.until = Some(Instant::now() + TURN_MAX.min(Duration::from_micros(turn.micros)));
        }
        is_new
    }

    /// Asks for a turn of `span` before any race is lost.
    pub(super) async fn ask_at_once(&self, span: Duration) {
        self.ask(LOSSES_TO_ASK, span).await;
    }

    async fn ask(&self, losses: u32, tried_for: Duration) {
        let (Ok(request), Ok(path)) = (self.environment.random(), Path::parse(&self.path)) else {
            return;
        };
        lock(&self.heard).request = Some(request);
        // Others hear of it late, so the turn grows until it has been long enough.
        let turn = TURN_MAX.min(tried_for.saturating_mul(losses) / LOSSES_TO_ASK);
        let turn = stored::Turn {
            request: lakelatch_protocol::Uuid(request),
            losses,
            micros: turn.as_micros() as u64,
        };
        if let Err(error) = self.files.storage.put_hint(&path, turn.encode().into()).await {
            tracing::debug!(%error, "a request for a turn was not written");
        }
    }
}
