//! Claiming the lead, posting notices, and resigning.

use std::collections::VecDeque;
use std::time::Duration;

use lakelatch_core::sync::lock;
use lakelatch_protocol::{Notice, SnapshotId, Uuid, stored};
use tokio::time::{Instant, sleep};

use super::{Board, PATIENCE_MAX, Role};

/// The round trips of a new leader's first try, and of a round from listing the inbox to a notice.
const TRY_TRIPS: u32 = 5;
const ROUND_TRIPS: u32 = 7;
/// Those until its first notice, if it has to find the head and loses a race on the way.
const FIRST_NOTICE_TRIPS_MAX: u32 = 30;
/// The part of the patience that allows for a leader which waits for a core.
const PATIENCE_MIN: Duration = Duration::from_millis(50);
const NOTICES_KEPT: usize = 16;
const SPANS_KEPT: usize = 4;

/// One process's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term(Uuid);

impl Term {
    pub(super) fn is_on(self, board: &stored::Board) -> bool {
        board.leader == Some(self.0)
    }
}

#[derive(Debug)]
pub(super) struct Tenure {
    board: stored::Board,
    /// Whether a task serves the inbox, and when that last showed itself. Its runtime may be gone.
    is_served: bool,
    renewed_at: Instant,
    /// The count of notices that the stored board has.
    posted: u64,
    /// How long its last few rounds took.
    spans: VecDeque<Duration>,
}

fn millis(span: Duration) -> u64 {
    PATIENCE_MAX.min(span).as_millis() as u64
}

impl Board {
    /// Tries to become the leader. Returns the board if another process has done so instead.
    pub(super) async fn claim(
        &self,
        old: stored::Board,
        head: SnapshotId,
    ) -> Option<stored::Board> {
        if self.term().is_some() || self.is_resting() {
            return None;
        }
        *lock(&self.role) = Role::Alone;
        let (term, began) = (Term(Uuid(self.environment.random().ok()?)), Instant::now());
        let own = stored::Board {
            leader: Some(term.0),
            written_ms: self.environment.now_ms(),
            wait_ms: millis(self.trips(ROUND_TRIPS)),
            patience_ms: millis(PATIENCE_MIN + self.trips(FIRST_NOTICE_TRIPS_MAX)),
            is_synced: self.is_synced,
            head,
            ..old
        };
        self.write(&own).await.ok()?;
        // Those who found the same board write theirs at about the same time, and the last wins.
        sleep(began.elapsed() / 2).await;
        let board = self.read().await;
        if !term.is_on(&board) && self.serves_us(&board) {
            self.follow(&board);
            return Some(board);
        }
        let (posted, renewed_at, spans) = (own.count, Instant::now(), VecDeque::new());
        let tenure = Tenure { board: own, is_served: false, renewed_at, posted, spans };
        *lock(&self.role) = Role::Leading(tenure);
        None
    }

    /// Acts on the lead, if this process has it and it has not lapsed.
    fn with_tenure<T>(&self, act: impl FnOnce(&mut Tenure) -> Option<T>) -> Option<T> {
        match &mut *lock(&self.role) {
            Role::Leading(tenure) if tenure.renewed_at.elapsed() < PATIENCE_MAX => act(tenure),
            _ => None,
        }
    }

    fn during<T>(&self, term: Term, act: impl FnOnce(&mut Tenure) -> T) -> Option<T> {
        self.with_tenure(|tenure| term.is_on(&tenure.board).then(|| act(tenure)))
    }

    /// The term of this process, if it leads.
    pub(crate) fn term(&self) -> Option<Term> {
        self.with_tenure(|tenure| tenure.board.leader.map(Term))
    }

    /// The term that this process has just begun. It is given once, to whoever serves the inbox.
    pub(crate) fn take_new_term(&self) -> Option<Term> {
        self.with_tenure(|tenure| {
            tenure
                .board
                .leader
                .map(Term)
                .filter(|_| !std::mem::replace(&mut tenure.is_served, true))
        })
    }

    /// Keeps the term from lapsing, and returns whether it lasts.
    pub(crate) fn renew(&self, term: Term) -> bool {
        self.during(term, |tenure| tenure.renewed_at = Instant::now()).is_some()
            && !self.is_resting()
    }

    /// While this process is at work as the leader: how long its followers wait for a notice.
    pub(crate) fn followers_wait(&self) -> Option<Duration> {
        self.with_tenure(|Tenure { board, renewed_at, .. }| {
            let is_at_work = millis(renewed_at.elapsed()) < board.patience_ms;
            is_at_work.then(|| Duration::from_millis(board.wait_ms))
        })
    }

    /// How long a new leader needs for its first try.
    pub(in crate::driver) fn first_try(&self) -> Duration {
        self.trips(TRY_TRIPS)
    }

    /// Posts the notice of a round that took `span`, and returns whether the term lasts.
    pub(crate) async fn post(&self, term: Term, notice: Notice, span: Duration) -> bool {
        self.during(term, |Tenure { board, spans, .. }| {
            spans.truncate(SPANS_KEPT - 1);
            spans.push_front(span);
            let (shortest, longest) =
                spans.iter().fold((span, span), |(min, max), it| (min.min(*it), max.max(*it)));
            // An offer also waits for its round to begin.
            board.wait_ms = millis(shortest * 4 / 3);
            board.patience_ms = millis(PATIENCE_MIN + longest * 2);
            (board.head, board.count) = (notice.id(), board.count.wrapping_add(1));
            board.notices.push(notice);
            board.notices.drain(..board.notices.len().saturating_sub(NOTICES_KEPT));
        });
        let _turn = self.posting.lock().await;
        let due = self.during(term, |tenure| {
            tenure.board.written_ms = self.environment.now_ms();
            let posted = std::mem::replace(&mut tenure.posted, tenure.board.count);
            (posted != tenure.board.count).then(|| tenure.board.clone())
        });
        if let Some(Some(board)) = &due
            && let Err(error) = self.write(board).await
        {
            tracing::debug!(%error, "a notice was not posted");
        }
        due.is_some()
    }

    /// Ends the term, and lets the next follower take over at once.
    pub(crate) async fn resign(&self, term: Term) {
        let _turn = self.posting.lock().await;
        let Some(board) = self.during(term, |tenure| tenure.board.clone()) else { return };
        *lock(&self.role) = Role::Alerted;
        if term.is_on(&self.read().await) {
            self.write(&stored::Board { leader: None, ..board }).await.ok();
        }
    }
}
