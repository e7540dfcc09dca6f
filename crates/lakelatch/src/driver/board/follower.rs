//! Finding a leader, and waiting for its notice.

use std::time::Duration;

use lakelatch_core::sync::lock;
use lakelatch_protocol::{Notice, SnapshotId, Uuid, stored};
use tokio::time::{Instant, sleep};

use super::{Board, PATIENCE_MAX, Role, TICK};

/// The first look for a notice comes after this many round trips at the latest, since a round that
/// met a rival says little about the next.
const FIRST_LOOK_TRIPS_MAX: u32 = 10;
/// An offer that so many notices have passed over is lost.
const NOTICES_TO_MISS: u64 = 8;

fn patience_of(board: &stored::Board) -> Duration {
    PATIENCE_MAX.min(Duration::from_millis(board.patience_ms))
}

impl Board {
    /// The latest snapshot of another process that leads. Without one, a loser claims the lead, as
    /// of the snapshot `known` to it.
    pub(in crate::driver) async fn find_leader(
        &self,
        has_lost: bool,
        known: SnapshotId,
    ) -> Option<SnapshotId> {
        if self.is_resting() {
            return None;
        }
        let before = match &*lock(&self.role) {
            Role::Following(board, at) if !has_lost && at.elapsed() < patience_of(board) => {
                return Some(board.head);
            }
            Role::Following(board, at) if at.elapsed() < PATIENCE_MAX => Some(board.written_ms),
            _ => None,
        };
        let (board, term) = (self.read().await, self.term());
        // Its writer's clock may be behind, but a board that has changed is alive.
        let age_ms = self.environment.now_ms().saturating_sub(board.written_ms);
        let is_alive = age_ms < PATIENCE_MAX.as_millis() as i64
            || before.is_some_and(|written_ms| written_ms != board.written_ms);
        if is_alive && self.serves_us(&board) && term.is_none_or(|term| !term.is_on(&board)) {
            self.follow(&board);
            return Some(board.head);
        }
        if term.is_some() {
            return None;
        }
        *lock(&self.role) = Role::Alone;
        if has_lost { self.claim(board, known).await.map(|rival| rival.head) } else { None }
    }

    /// Waits for the notice that answers `offer`, unless that is lost or this process takes over.
    pub(in crate::driver) async fn await_notice(
        &self,
        offer: Uuid,
        known: SnapshotId,
    ) -> Option<Notice> {
        let mut board = match &*lock(&self.role) {
            Role::Following(board, _) => board.clone(),
            _ => stored::Board::default(),
        };
        let (mut changed_at, mut first_count) = (Instant::now(), None);
        let wait_max = self.trips(FIRST_LOOK_TRIPS_MAX).max(TICK * FIRST_LOOK_TRIPS_MAX);
        let wait = Duration::from_millis(board.wait_ms).min(wait_max);
        sleep(wait).await;
        let due_at = Instant::now();
        loop {
            let before = (board.leader, board.count);
            board = self.read().await;
            if let Some(notice) = board.notices.iter().find(|notice| notice.answers(offer)) {
                self.follow(&board);
                return Some(notice.clone());
            }
            if (board.leader, board.count) != before {
                changed_at = Instant::now();
            }
            if changed_at.elapsed() > patience_of(&board) || !self.serves_us(&board) {
                board = self.claim(board, known).await?;
                changed_at = Instant::now();
            }
            if board.count.abs_diff(*first_count.get_or_insert(board.count)) >= NOTICES_TO_MISS {
                return None;
            }
            // A late leader may be short of the very cores or connections that these looks take.
            let backoff = wait_max.min(due_at.elapsed() / 2);
            sleep(TICK.max(wait / 16).max(backoff)).await;
        }
    }
}
