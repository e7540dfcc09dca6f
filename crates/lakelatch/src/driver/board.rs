//! Who leads, and how its followers wait for it. Only speed depends on this.
//!
//! A process looks at the board only after it has lost a race, or heard that another has. If that
//! names a leader it follows, and otherwise a loser claims the lead. The leader posts each notice
//! there. Once the board stands still, a follower takes over. Of two leaders, the one that loses a
//! race steps down.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use lakelatch_core::Result;
use lakelatch_core::sync::lock;
use lakelatch_format::{Files, RECORD_SIZE_MAX};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{BranchId, Notice, SnapshotId, Uuid, stored};
use tokio::time::{Instant, sleep};

use crate::runtime::environment::Environment;

/// A board that was written this long ago, and has not been seen to change, names no leader.
const BOARD_AGE_MAX_MS: i64 = 5_000;
/// No follower waits longer for a board to change, whatever that says.
const PATIENCE_MAX: Duration = Duration::from_secs(5);
/// The part of the patience that allows for a leader which waits for a core.
const PATIENCE_MIN: Duration = Duration::from_millis(50);
/// A new leader's first notice takes up to this many requests in a row.
const FIRST_NOTICE_REQUESTS: u32 = 30;
/// An offer that so many notices have passed over is lost.
const NOTICES_TO_MISS: u64 = 8;
const NOTICES_KEPT: usize = 16;
const SPANS_KEPT: usize = 4;
/// What timers count in.
pub(crate) const TICK: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Board {
    files: Files,
    path: String,
    environment: Environment,
    /// Whether this handle's snapshots survive power loss.
    pub(crate) is_synced: bool,
    state: Mutex<State>,
    /// Held while the board is written, so that this process never moves it backwards.
    posting: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    role: Role,
    /// How long the last look at the board took.
    round_trip: Duration,
}

#[derive(Debug, Default)]
enum Role {
    #[default]
    Alone,
    /// It has heard of other writers, and looks at the board before its next commit.
    Alerted,
    /// With the board as it was last read, and when that was.
    Following(stored::Board, Instant),
    Leading(Lead),
}

#[derive(Debug)]
struct Lead {
    board: stored::Board,
    /// Whether a task serves the inbox.
    is_served: bool,
    /// The count of notices that the stored board has.
    posted: u64,
    /// How long its last few rounds took, from listing the inbox to having a notice.
    spans: VecDeque<Duration>,
}

/// One process's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term(Uuid);

fn patience_of(board: &stored::Board) -> Duration {
    PATIENCE_MAX.min(Duration::from_millis(board.patience_ms))
}

impl Board {
    pub(super) fn new(
        files: Files,
        branch_id: BranchId,
        environment: Environment,
        fsync: bool,
    ) -> Self {
        let (path, is_synced) = (stored::board_path(branch_id), fsync || files.storage.is_remote());
        let (state, posting) = Default::default();
        Self { files, path, environment, is_synced, state, posting }
    }

    /// Notes that another writer keeps losing races.
    pub(super) fn alert(&self) {
        let role = &mut lock(&self.state).role;
        if matches!(role, Role::Alone) {
            *role = Role::Alerted;
        }
    }

    /// Whether there may be a leader other than this process.
    pub(super) fn is_crowded(&self) -> bool {
        matches!(lock(&self.state).role, Role::Alerted | Role::Following(..))
    }

    pub(super) fn is_following(&self) -> bool {
        matches!(lock(&self.state).role, Role::Following(..))
    }

    /// The term of this process, if it leads.
    pub(crate) fn term(&self) -> Option<Term> {
        match &lock(&self.state).role {
            Role::Leading(lead) => lead.board.leader.map(Term),
            _ => None,
        }
    }

    /// The term that this process has just begun. It is given once, to whoever serves the inbox.
    pub(crate) fn take_new_term(&self) -> Option<Term> {
        let Role::Leading(lead) = &mut lock(&self.state).role else { return None };
        lead.board.leader.map(Term).filter(|_| !std::mem::replace(&mut lead.is_served, true))
    }

    /// A board that is absent, damaged or too new is one without a leader.
    async fn read(&self) -> stored::Board {
        let began = Instant::now();
        let bytes = self.files.read(&self.path, RECORD_SIZE_MAX).await.ok().flatten();
        lock(&self.state).round_trip = began.elapsed();
        bytes.and_then(|bytes| stored::Board::decode(&bytes).ok()).unwrap_or_default()
    }

    async fn write(&self, board: &stored::Board) -> Result<()> {
        Ok(self.files.storage.put_hint(&Path::parse(&self.path)?, board.encode().into()).await?)
    }

    fn serves_us(&self, board: &stored::Board) -> bool {
        board.leader.is_some() && (board.is_synced || !self.is_synced)
    }

    fn follow(&self, board: &stored::Board) -> SnapshotId {
        lock(&self.state).role = Role::Following(board.clone(), Instant::now());
        board.head
    }

    /// The latest snapshot of another process that leads. Without one, a loser claims the lead.
    pub(super) async fn find_leader(&self, has_lost: bool) -> Option<SnapshotId> {
        let before = match &lock(&self.state).role {
            Role::Following(board, at) if !has_lost && at.elapsed() < patience_of(board) => {
                return Some(board.head);
            }
            Role::Following(board, at) => Some((board.written_ms, at.elapsed())),
            _ => None,
        };
        let board = self.read().await;
        let term = self.term();
        if term.is_some() && board.leader.map(Term) == term {
            return None;
        }
        let age_ms = self.environment.now_ms().saturating_sub(board.written_ms);
        let has_moved =
            before.is_some_and(|(ms, ago)| ms != board.written_ms && ago < PATIENCE_MAX);
        if self.serves_us(&board) && (age_ms < BOARD_AGE_MAX_MS || has_moved) {
            return Some(self.follow(&board));
        }
        if term.is_none() {
            lock(&self.state).role = Role::Alone;
        }
        if term.is_some() || !has_lost {
            return None;
        }
        self.claim(board).await.map(|board| board.head)
    }

    /// Tries to become the leader. Returns the board if another process has done so instead.
    async fn claim(&self, old: stored::Board) -> Option<stored::Board> {
        lock(&self.state).role = Role::Alone;
        let (leader, began) = (Some(Uuid(self.environment.random().ok()?)), Instant::now());
        let trip = lock(&self.state).round_trip;
        let mut own = stored::Board { leader, is_synced: self.is_synced, ..old };
        own.written_ms = self.environment.now_ms();
        own.wait_ms = millis(trip * FIRST_NOTICE_REQUESTS / 4);
        own.patience_ms = millis(PATIENCE_MIN + trip * FIRST_NOTICE_REQUESTS);
        self.write(&own).await.ok()?;
        // Those who found the same board write theirs at about the same time, and the last wins.
        sleep(began.elapsed() / 2).await;
        let board = self.read().await;
        if board.leader != leader && self.serves_us(&board) {
            self.follow(&board);
            return Some(board);
        }
        let lead = Lead { posted: own.count, board: own, is_served: false, spans: VecDeque::new() };
        lock(&self.state).role = Role::Leading(lead);
        None
    }

    /// Waits for the notice that answers `offer`, unless that is lost or this process takes over.
    pub(super) async fn await_notice(&self, offer: Uuid) -> Option<Notice> {
        let mut board = match &lock(&self.state).role {
            Role::Following(board, _) => board.clone(),
            _ => stored::Board::default(),
        };
        let (mut changed_at, mut first_count) = (Instant::now(), None);
        let wait = self.wait_for(&board);
        sleep(wait).await;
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
                board = self.claim(board).await?;
                changed_at = Instant::now();
            }
            if board.count.abs_diff(*first_count.get_or_insert(board.count)) >= NOTICES_TO_MISS {
                return None;
            }
            sleep(TICK.max(wait / 16)).await;
        }
    }

    /// How long a notice is likely to take. A round that met a rival says little about the next.
    fn wait_for(&self, board: &stored::Board) -> Duration {
        let trip = lock(&self.state).round_trip.max(TICK);
        Duration::from_millis(board.wait_ms).min(trip * FIRST_NOTICE_REQUESTS / 3)
    }

    /// While this process leads: how long its followers wait for a notice.
    pub(crate) fn wait(&self) -> Option<Duration> {
        self.lead(self.term()?, |lead| Duration::from_millis(lead.board.wait_ms))
    }

    /// How long a new leader needs for its first snapshot.
    pub(super) fn first_try(&self) -> Duration {
        lock(&self.state).round_trip * FIRST_NOTICE_REQUESTS / 6
    }

    /// Adds a notice to the board, if the term lasts. Its offers took `span` to be answered.
    pub(crate) async fn post(&self, term: Term, notice: Notice, span: Duration) -> bool {
        let is_added = self.lead(term, |Lead { board, spans, .. }| {
            spans.truncate(SPANS_KEPT - 1);
            spans.push_front(span);
            let (shortest, longest) =
                spans.iter().fold((span, span), |(min, max), it| (min.min(*it), max.max(*it)));
            board.wait_ms = millis(shortest * 4 / 3);
            board.patience_ms = millis(PATIENCE_MIN + longest * 2);
            (board.head, board.count) = (board.head.max(notice.id()), board.count.wrapping_add(1));
            board.notices.push(notice);
            board.notices.drain(..board.notices.len().saturating_sub(NOTICES_KEPT));
        });
        let _turn = self.posting.lock().await;
        let due = self.lead(term, |lead| {
            lead.board.written_ms = self.environment.now_ms();
            let posted = std::mem::replace(&mut lead.posted, lead.board.count);
            (posted != lead.board.count).then(|| lead.board.clone())
        });
        if let Some(Some(board)) = &due
            && let Err(error) = self.write(board).await
        {
            tracing::debug!(%error, "a notice was not posted");
        }
        is_added.and(due).is_some()
    }

    /// Ends the term, and lets the next follower take over at once.
    pub(crate) async fn resign(&self, term: Term) {
        let _turn = self.posting.lock().await;
        let Some(board) = self.lead(term, |lead| lead.board.clone()) else { return };
        lock(&self.state).role = Role::Alerted;
        if self.read().await.leader == board.leader {
            self.write(&stored::Board { leader: None, ..board }).await.ok();
        }
    }

    fn lead<T>(&self, term: Term, change: impl FnOnce(&mut Lead) -> T) -> Option<T> {
        match &mut lock(&self.state).role {
            Role::Leading(lead) if lead.board.leader == Some(term.0) => Some(change(lead)),
            _ => None,
        }
    }
}

fn millis(span: Duration) -> u64 {
    PATIENCE_MAX.min(span).as_millis() as u64
}
