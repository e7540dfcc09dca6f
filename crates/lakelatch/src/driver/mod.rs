//! Runs the protocol's procedures against a table. It carries out requests, and decides nothing.

mod alter;
mod board;
mod candidates;
mod change_set;
mod claims;
mod coordinated;
pub(crate) mod coordinators;
mod follow;
mod group;
mod held;
mod inbox;
mod joined;
mod log_prefetch;
mod markers;
mod names;
mod pace;
mod regroup;
mod serve;
mod swaps;
mod turns;

use std::sync::{Arc, Mutex, OnceLock};

use futures::future::BoxFuture;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result, SchemaId};
use lakelatch_format::{Cache, TableStore};
use lakelatch_protocol::{
    self as protocol, Announce, Begin, Context, Discard, Failure, Limits, LogEntry, Mode, Outcome,
    Owner, Procedure, Sharing, SnapshotId, TakeView, Uuid, View,
};
use tokio::sync::OnceCell;
use tokio::time::{Duration, Instant};

use self::board::Board;
pub(crate) use self::board::{TICK, Term};
pub(crate) use self::candidates::Candidates;
pub(crate) use self::group::{ConflictCheck, GroupFiles, Sending};
pub(crate) use self::held::Held;
pub(crate) use self::inbox::Intake;
pub(crate) use self::joined::Joined;
use self::pace::Pace;
pub(crate) use self::serve::Call;
pub(crate) use self::turns::Turns;
use crate::driver::coordinators::Clients;
use crate::runtime::environment::Environment;
use crate::runtime::metrics::Counters;

/// Too short for an expiry to pass the snapshots that are made within it.
const VIEW_AGE_MAX: Duration = Duration::from_secs(1);
/// A batch with more files gains little from sharing a snapshot, and would make a large offer.
const SHARED_FILES_MAX: usize = 8192;

#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) table: Arc<TableStore>,
    pub(crate) coordinators: Arc<Clients>,
    pub(crate) environment: Environment,
    pub(crate) counters: Counters,
    pub(crate) limits: Limits,
    pub(crate) board: Board,
    known: Mutex<Option<Known>>,
    /// Entries that are known to survive power loss.
    durable: Cache<Uuid, ()>,
    /// Set once the store has been found fit to publish on.
    verified: OnceCell<()>,
    /// Set once its schemas are known to be durable.
    synced: OnceCell<()>,
    /// What coordinators call the table.
    location: OnceLock<String>,
    /// The id that the hint should name, until it does.
    unhinted: Mutex<Option<SnapshotId>>,
    /// Held while the hint is written, so that this process never moves it backwards.
    hinting: tokio::sync::Mutex<()>,
    pace: Pace,
}

/// The last view of any call.
#[derive(Debug)]
struct Known {
    view: View,
    /// The current schema when that call began.
    schema: SchemaId,
    /// When its snapshot was last found to be the head.
    seen_at: Instant,
}

impl Driver {
    pub(crate) fn new(
        table: TableStore,
        coordinators: Arc<Clients>,
        environment: Environment,
        counters: Counters,
        limits: Limits,
        fsync: bool,
    ) -> Self {
        Self {
            board: Board::new(table.files.clone(), table.branch_id, environment.clone(), fsync),
            pace: Pace::new(table.files.clone(), table.branch_id, environment.clone()),
            known: Mutex::default(),
            durable: Cache::new(16),
            verified: OnceCell::new(),
            synced: OnceCell::new(),
            location: OnceLock::new(),
            unhinted: Mutex::default(),
            hinting: tokio::sync::Mutex::default(),
            table: Arc::new(table),
            coordinators,
            environment,
            counters,
            limits,
        }
    }

    /// What a procedure starts from, and the schema that is current at that start.
    ///
    /// A commit is first staged on the last view. One that may be older than the schema is left
    /// out, because its columns would refuse files that the head admits. `known` still keeps it,
    /// which makes the next view check that the table has not been replaced.
    pub(crate) fn context(&self) -> Result<(Context, SchemaId)> {
        let (nonce, schema) = (self.environment.random()?, self.table.schemas.current().id());
        let known = lock(&self.known);
        let known = known.as_ref().filter(|it| it.schema == schema).map(|it| it.view.clone());
        let (branch_id, commit_point) = (self.table.branch_id, self.table.commit_point());
        Ok((Context { branch_id, commit_point, nonce, limits: self.limits, known }, schema))
    }

    /// Runs the procedure that `start` makes.
    pub(crate) async fn run<P, T, E>(
        self: &Arc<Self>,
        start: impl FnOnce(Context) -> P,
    ) -> Result<T>
    where
        P: Procedure<Output = Outcome<Result<T, E>>>,
        E: Into<Failure>,
    {
        self.run_in(Candidates::Table, start).await
    }

    /// The same for a procedure that sweeps no more than `candidates`.
    pub(crate) async fn run_in<P, T, E>(
        self: &Arc<Self>,
        candidates: Candidates<'_>,
        start: impl FnOnce(Context) -> P,
    ) -> Result<T>
    where
        P: Procedure<Output = Outcome<Result<T, E>>>,
        E: Into<Failure>,
    {
        let call = Call::new(self).within(candidates);
        let (context, schema) = self.context()?;
        let outcome = call.drive(start(context), |_| {}).await;
        let value = self.absorb(outcome, schema);
        self.flush().await;
        value.map_err(|failure| call.explain(&failure.into()))
    }

    /// Replaces the last view if it is old and the table has moved on. A one-off job's put or offer on
    /// top of it could land behind the horizon, and nobody could then tell its outcome.
    pub(crate) fn catch_up(self: &Arc<Self>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let is_old = |known: &&Known| known.seen_at.elapsed() > VIEW_AGE_MAX;
            let place = |Known { view, .. }: &Known| {
                (view.id(), view.session().is_some() || self.table.swaps.is_some())
            };
            let old = lock(&self.known).as_ref().filter(is_old).map(place);
            let Some((id, is_elsewhere)) = old else { return };
            // The store may lack what a coordinator has ratified, and a catalog's ids have gaps.
            if is_elsewhere || !matches!(self.table.log.read(id + 1).await, Ok(None)) {
                // The commit meets any fault again, and reports it.
                self.run(|context| Begin::new(None, context)).await.ok();
            } else if let Some(known) = lock(&self.known).as_mut().filter(|it| it.view.id() == id) {
                known.seen_at = Instant::now();
            }
        })
    }

    /// Runs a `call` that has to write before it frees space. If the store refuses it for good, it
    /// is run once more with the store's reserve, and is told that the store may be full.
    pub(crate) async fn even_if_full<T, F: Future<Output = Result<T>>>(
        &self,
        mode: Mode,
        call: impl Fn(bool) -> F,
    ) -> Result<T> {
        let (storage, mut outcome) = (&self.table.files.storage, call(false).await);
        if mode == Mode::Delete {
            let is_refusal =
                |error: &Error| error.kind() == ErrorKind::Storage && !error.is_transient();
            if outcome.as_ref().is_err_and(is_refusal) && storage.reserve_space(false).await {
                outcome = call(true).await;
            }
            storage.reserve_space(true).await;
        }
        outcome
    }

    /// Keeps a procedure's last view with the schema of its start, and notes the hint that is due.
    pub(crate) fn absorb<T>(&self, outcome: Outcome<T>, schema: SchemaId) -> T {
        if let Some(view) = outcome.view {
            if outcome.wants_hint {
                let mut unhinted = lock(&self.unhinted);
                *unhinted = Some(view.backfilled()).filter(|id| *id > 0).max(*unhinted);
            }
            *lock(&self.known) = Some(Known { view, schema, seen_at: Instant::now() });
        }
        outcome.value
    }

    /// Announces the latest snapshot, if that is due. It only saves readers time, so a failure is
    /// no error, and is not retried.
    pub(crate) fn flush(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let _turn = self.hinting.lock().await;
            let Some(id) = lock(&self.unhinted).take() else { return };
            let call = Call::new(self).without_retries();
            if let Err(error) = call.drive(Announce::new(id), |_| {}).await {
                let error = call.explain(&error.into());
                tracing::warn!(%error, "the hint of the latest snapshot was not written");
            }
        })
    }

    /// Carries out one request, outside any procedure.
    pub(crate) async fn answer(&self, request: protocol::Request) -> protocol::Response {
        Call::new(self).answer(request).await
    }

    /// Deletes the files of an attempt that no snapshot has ever named.
    pub(crate) async fn discard(&self, owner: Owner) -> Result<()> {
        let call = Call::new(self);
        let swept = call.drive(Discard::new(owner, self.limits), |_| {}).await;
        swept.map(drop).map_err(|failure| call.explain(&failure))
    }

    /// A fresh view, for a reader.
    pub(crate) fn view(&self) -> BoxFuture<'_, Result<View>> {
        Box::pin(async move {
            self.read(TakeView::new(self.known_view(), self.table.commit_point(), self.limits))
                .await
        })
    }

    pub(crate) fn known_view(&self) -> Option<View> {
        lock(&self.known).as_ref().map(|known| known.view.clone())
    }

    /// The head, or else the table as it was created if its format has an entry for that.
    pub(crate) async fn latest(&self) -> Result<Option<LogEntry>> {
        Ok(self.log().await?.head)
    }

    /// Runs a procedure on whose result nothing is built, so that it need not be durable.
    pub(crate) async fn read<T>(
        &self,
        procedure: impl Procedure<Output = Result<T, protocol::Error>>,
    ) -> Result<T> {
        let call = Call::reading(self);
        let value = call.drive(procedure, |_| {}).await;
        value.map_err(|error| call.explain(&error.into()))
    }

    /// Checks, once, that conditional puts work and that the table itself is durable.
    /// A catalog needs neither.
    async fn verify(&self) -> Result<()> {
        if self.table.swaps.is_some() {
            return Ok(());
        }
        self.verified.get_or_try_init(|| self.table.files.storage.verify()).await?;
        self.fsync_schemas().await
    }

    /// Saves a first commit the round trip of that check. The commit reports any failure.
    pub(crate) async fn verify_ahead(&self) {
        let is_first = lock(&self.known).is_none() && self.table.schemas.writable().is_ok();
        if is_first && self.table.files.storage.is_remote() {
            self.verify().await.ok();
        }
    }

    async fn fsync_schemas(&self) -> Result<()> {
        self.synced.get_or_try_init(|| self.table.schemas.fsync()).await.map(drop)
    }

    /// Waits if another process has asked for a turn.
    pub(crate) async fn give_way(&self) {
        self.pace.give_way().await;
    }

    /// Waits a random part of a lost try's time, so that a crowd does not come back at once.
    pub(crate) async fn spread_out(&self, tried_for: std::time::Duration, losses: u32) {
        self.pace.jitter(tried_for, losses).await;
    }

    /// Whether another process has asked for a turn.
    pub(crate) fn owes_turn(&self) -> bool {
        self.pace.owes_turn()
    }

    /// When a batch of these groups looks for a leader.
    pub(crate) fn sharing(&self, groups: &[GroupFiles]) -> Sharing {
        let files: usize = groups.iter().flat_map(|it| &it.records).map(|task| task.len()).sum();
        match self.table.schemas.current().options().shares_snapshots() {
            _ if files > SHARED_FILES_MAX => Sharing::Never,
            Ok(true) if self.board.is_crowded() => Sharing::AtOnce,
            Ok(true) => Sharing::AfterLoss,
            _ => Sharing::Never,
        }
    }

    /// Tells a writer which has won every race so far that there is now a leader to follow.
    pub(crate) async fn call_followers(&self) {
        self.pace.ask_at_once(self.board.first_try()).await;
    }

    /// Does what follows a batch of commits.
    pub(crate) async fn tidy(&self) {
        let listen = async {
            // A follower stands in nobody's way.
            if !self.board.is_following() && self.pace.listen().await {
                self.board.alert();
            }
        };
        futures::join!(self.flush(), listen);
    }
}
