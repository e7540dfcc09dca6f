//! Who leads, and how its followers wait for it. No promise depends on this.
//!
//! A process looks at the board only after it has lost a race, or heard that another has. If that
//! names a leader it follows, and otherwise a loser claims the lead. The leader posts each notice
//! there. Once the board stands still, a follower takes over. Of two leaders, the one that loses a
//! race steps down.

mod follower;
mod leader;

use std::sync::Mutex;
use std::time::Duration;

use futures::TryFutureExt;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_format::{Files, RECORD_SIZE_MAX};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{BranchId, stored};
use tokio::time::{Instant, timeout};

use self::leader::Tenure;
pub(crate) use self::leader::Term;
use crate::runtime::environment::Environment;

/// No leader is waited for longer, whatever the board says.
const PATIENCE_MAX: Duration = Duration::from_secs(5);
/// A request for the board or the inbox is given up after this. The store would retry for longer.
const REQUEST_MAX: Duration = Duration::from_secs(3);
/// After such a failure, the process commits by itself for this long.
const REST: Duration = Duration::from_secs(30);
/// What timers count in.
pub(crate) const TICK: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Board {
    files: Files,
    path: String,
    environment: Environment,
    /// Whether this handle's snapshots survive power loss.
    pub(crate) is_synced: bool,
    role: Mutex<Role>,
    /// How long the last look at the board took.
    round_trip: Mutex<Duration>,
    /// When a request last failed.
    failed_at: Mutex<Option<Instant>>,
    /// Held while the board is written, so that this process never moves it backwards.
    posting: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
enum Role {
    #[default]
    Alone,
    /// It has heard of other writers, and looks at the board before its next commit.
    Alerted,
    /// With the board as it was last read, and when that was.
    Following(stored::Board, Instant),
    Leading(Tenure),
}

impl Board {
    pub(super) fn new(
        files: Files,
        branch_id: BranchId,
        environment: Environment,
        fsync: bool,
    ) -> Self {
        let (path, is_synced) = (stored::board_path(branch_id), fsync || files.storage.is_remote());
        let (role, round_trip, failed_at, posting) = Default::default();
        Self { files, path, environment, is_synced, role, round_trip, failed_at, posting }
    }

    /// Notes that another writer keeps losing races.
    pub(super) fn alert(&self) {
        if self.term().is_none() && !self.is_following() {
            *lock(&self.role) = Role::Alerted;
        }
    }

    /// Whether there may be a leader other than this process.
    pub(super) fn is_crowded(&self) -> bool {
        matches!(*lock(&self.role), Role::Alerted | Role::Following(..))
    }

    pub(super) fn is_following(&self) -> bool {
        matches!(*lock(&self.role), Role::Following(..)) && !self.is_resting()
    }

    /// Whether sharing has failed so lately that a commit is better off without it.
    pub(super) fn is_resting(&self) -> bool {
        lock(&self.failed_at).is_some_and(|at| at.elapsed() < REST)
    }

    /// Makes a request that only sharing needs, and rests if that is refused or takes long.
    pub(super) async fn promptly<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let cause = match timeout(REQUEST_MAX, request).await {
            Ok(Err(error)) if !error.is_transient() => error.to_string(),
            Ok(answer) => return answer,
            Err(_) => "the store does not answer".into(),
        };
        *lock(&self.failed_at) = Some(Instant::now());
        Err(Error::new(ErrorKind::Storage, format_args!("cannot share a snapshot: {cause}")))
    }

    /// How long so many requests take in a row.
    fn trips(&self, count: u32) -> Duration {
        PATIENCE_MAX.min(*lock(&self.round_trip) * count)
    }

    /// A board that is absent, damaged or too new is one without a leader.
    async fn read(&self) -> stored::Board {
        let began = Instant::now();
        let bytes =
            self.promptly(self.files.read(&self.path, RECORD_SIZE_MAX)).await.ok().flatten();
        *lock(&self.round_trip) = began.elapsed();
        bytes.and_then(|bytes| stored::Board::decode(&bytes).ok()).unwrap_or_default()
    }

    async fn write(&self, board: &stored::Board) -> Result<()> {
        let path = Path::parse(&self.path)?;
        self.promptly(self.files.storage.put_hint(&path, board.encode().into()).err_into()).await
    }

    /// Whether it names a leader that commits as this process must.
    fn serves_us(&self, board: &stored::Board) -> bool {
        board.leader.is_some() && (board.is_synced || !self.is_synced)
    }

    /// Follows the leader on `board`, unless that is this process.
    fn follow(&self, board: &stored::Board) {
        if self.term().is_none_or(|term| !term.is_on(board)) {
            *lock(&self.role) = Role::Following(board.clone(), Instant::now());
        }
    }
}
