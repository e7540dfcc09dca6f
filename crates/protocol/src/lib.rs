//! Lakelatch's commit protocol, as pure state machines.
//!
//! **This crate is internal.** Depend on `lakelatch`, which holds the driver. Only what that crate
//! re-exports, such as [`storage`], is stable; all else here may change in any release.
//!
//! Every decision to publish, acknowledge, retry or delete is made here. The crate has no I/O,
//! clock, randomness or table format, so the same code runs on disk, on S3 and in the model
//! checker. `docs/spec.md` states the terms, the promises and the stored formats.
//!
//! A [`Procedure`] is a plain value. A driver asks it for its [`Request`], carries that out, and
//! resumes it with the [`Response`], until it is done:
//!
//! ```
//! use lakelatch_protocol::{CommitPoint, FindHead, Limits, Procedure, Request, Response, Step};
//!
//! let mut procedure = FindHead::new(None, CommitPoint::Put, Limits::default());
//! let head = loop {
//!     let response = match procedure.request() {
//!         // An empty table: it has no hint and no snapshot.
//!         Request::ReadHint | Request::ListHighest => Response::Id(None),
//!         other => unreachable!("{other:?}"),
//!     };
//!     match procedure.resume(response) {
//!         Step::Continue(next) => procedure = next,
//!         Step::Done(head) => break head,
//!     }
//! };
//! assert_eq!(head, Ok(None));
//! ```

#[macro_use]
mod mutant;

mod abort;
mod alter;
mod announce;
mod begin;
mod buckets;
mod claims;
mod clean;
mod commit;
mod conflict;
mod coordinator;
mod discard;
mod error;
mod expire;
mod files;
mod finish;
mod forget;
mod garbage;
mod holders;
mod ids;
mod inspect;
pub mod ledger;
mod log;
mod names;
mod procedure;
mod publish;
mod request;
mod reset;
mod retention;
mod rollback;
mod scan;
mod share;
pub mod storage;
pub mod stored;
mod stream;
mod swap;
mod sweep;
#[cfg(test)]
mod tests;
mod view;

pub use abort::Abort;
pub use alter::{Alter, Standing};
pub use announce::Announce;
pub use begin::{Begin, FindPin, Pin};
pub use buckets::{BucketIndex, Growth, KeyHashes};
pub use claims::{Claim, FindRivals};
pub use clean::Clean;
pub use commit::{Acknowledgement, Commit, Effect, Group, Payload, Task, Verdict};
pub use conflict::{Difference, Recompute, Replan};
pub use coordinator::{
    Backfill, BackfillAll, Commits, CoordinatorSession, Register, Release, TableConfig,
};
pub use discard::Discard;
pub use error::{Certainty, Error, Failure};
pub use expire::{Expire, Expired, Expiry};
pub use files::{File, Guard, Origin, Owner};
pub use finish::{Finish, Finished};
pub use ids::{
    Attempt, BranchId, Digest, JobId, Run, SnapshotId, SourceHash, TaskHash, TaskKey, Token, Uuid,
};
pub use inspect::{Inspect, Inspection, JobReport, JobState, Query};
pub use log::{LogEntry, Operation, Stamp, State, View};
#[cfg(feature = "mutants")]
pub use mutant::Mutant;
pub use names::{Names, ReadNames};
pub use procedure::{Context, Limits, Outcome, Patient, Procedure, Step};
pub use request::{
    Change, Draft, Fault, GcRoot, Pause, PutReply, Request, Response, RetentionLimits, TaskAt,
};
pub use reset::Reset;
pub use retention::{Countdown, Summary, Tally, head_at};
pub use rollback::Rollback;
pub use share::{Notice, Offer, Sharing};
pub use stream::{Advance, Locate, Positions, Seek, Source, SourceRange, Sources};
pub use swap::{Ancestor, Ancestry, CommitPoint};
pub use sweep::{Mode, Swept};
pub use view::{FindHead, TakeView};
