//! The shipped procedures, as one type that an actor can hold.

use lakelatch_protocol::{
    Abort, Alter, Announce, BackfillAll, Begin, Clean, Commit, Discard, Error, Expire, Failure,
    FindRivals, Finish, Inspect, Locate, Outcome, Positions, Procedure, Register, Release, Request,
    Reset, Response, Rollback, Run, Seek, Step, TakeView, Verdict, View,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Look(TakeView),
    Begin(Begin),
    Commit(Commit),
    LookUp(Inspect),
    Claim(FindRivals),
    Finish(Finish),
    Abort(Abort),
    Reset(Reset),
    Clean(Clean),
    Rollback(Rollback),
    Expire(Expire),
    Register(Register),
    Release(Release),
    Backfill(BackfillAll),
    Announce(Announce),
    Discard(Discard),
    Locate(Locate),
    Seek(Seek),
    Alter(Alter),
}

/// How a call ended.
#[derive(Debug)]
pub(crate) enum Ended {
    Begun(Run),
    Committed(Vec<Verdict>),
    Looked,
    /// Whether the task has a receipt.
    LookedUp(bool),
    /// The actors whose claims were found, as bits.
    Claimed(u8),
    Located(Positions),
    /// Whether the call may have made its change.
    Altered(Result<bool, Failure>),
    Succeeded,
    Failed(Error),
}

type Output = (Ended, Option<View>);

fn ended<T>(outcome: Outcome<Result<T, Failure>>) -> Output {
    let ended =
        outcome.value.map_or_else(|failed| Ended::Failed(failed.error), |_| Ended::Succeeded);
    (ended, outcome.view)
}

impl Procedure for Call {
    type Output = Output;

    fn request(&self) -> Request {
        match self {
            Self::Look(call) => call.request(),
            Self::Begin(call) => call.request(),
            Self::Commit(call) => call.request(),
            Self::LookUp(call) => call.request(),
            Self::Claim(call) => call.request(),
            Self::Finish(call) => call.request(),
            Self::Abort(call) => call.request(),
            Self::Reset(call) => call.request(),
            Self::Clean(call) => call.request(),
            Self::Rollback(call) => call.request(),
            Self::Expire(call) => call.request(),
            Self::Register(call) => call.request(),
            Self::Release(call) => call.request(),
            Self::Backfill(call) => call.request(),
            Self::Announce(call) => call.request(),
            Self::Discard(call) => call.request(),
            Self::Locate(call) => call.request(),
            Self::Seek(call) => call.request(),
            Self::Alter(call) => call.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Output> {
        match self {
            Self::Look(call) => call.resume(response).map(Self::Look, |view| match view {
                Ok(view) => (Ended::Looked, Some(view)),
                Err(error) => (Ended::Failed(error), None),
            }),
            Self::Begin(call) => call.resume(response).map(Self::Begin, |outcome| {
                (outcome.value.map_or_else(Ended::Failed, Ended::Begun), outcome.view)
            }),
            Self::Commit(call) => call
                .resume(response)
                .map(Self::Commit, |outcome| (Ended::Committed(outcome.value), outcome.view)),
            Self::LookUp(call) => call.resume(response).map(Self::LookUp, |outcome| {
                let ended = match outcome.value {
                    Ok(jobs) => Ended::LookedUp(jobs.values().any(|job| !job.receipts.is_empty())),
                    Err(failure) => Ended::Failed(failure.error),
                };
                (ended, outcome.view)
            }),
            Self::Claim(call) => call.resume(response).map(Self::Claim, |outcome| {
                let ended = match outcome.value {
                    Ok(rivals) => Ended::Claimed(rivals.iter().map(|it| 1 << it.task.0).sum()),
                    Err(failure) => Ended::Failed(failure.error),
                };
                (ended, outcome.view)
            }),
            Self::Finish(call) => call.resume(response).map(Self::Finish, ended),
            Self::Abort(call) => call.resume(response).map(Self::Abort, ended),
            Self::Reset(call) => call.resume(response).map(Self::Reset, ended),
            Self::Clean(call) => call.resume(response).map(Self::Clean, ended),
            Self::Rollback(call) => call.resume(response).map(Self::Rollback, ended),
            Self::Expire(call) => call.resume(response).map(Self::Expire, ended),
            Self::Register(call) => call.resume(response).map(Self::Register, ended),
            Self::Release(call) => call.resume(response).map(Self::Release, ended),
            Self::Backfill(call) => call.resume(response).map(Self::Backfill, ended),
            Self::Locate(call) => call.resume(response).map(Self::Locate, |outcome| {
                let ended = match outcome.value {
                    Ok(streams) => {
                        let sources = streams.into_values().flatten();
                        Ended::Located(sources.map(|(name, it)| (name, it.position)).collect())
                    }
                    Err(failure) => Ended::Failed(failure.error),
                };
                (ended, outcome.view)
            }),
            Self::Seek(call) => call.resume(response).map(Self::Seek, ended),
            Self::Alter(call) => call.resume(response).map(Self::Alter, |outcome| {
                (Ended::Altered(outcome.value.map(|(is_own, _)| is_own)), outcome.view)
            }),
            // Their callers go on whatever becomes of them.
            Self::Announce(call) => {
                call.resume(response).map(Self::Announce, |_| (Ended::Succeeded, None))
            }
            Self::Discard(call) => {
                call.resume(response).map(Self::Discard, |_| (Ended::Succeeded, None))
            }
        }
    }
}
