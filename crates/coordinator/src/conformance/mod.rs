//! The suite that every coordinator runs.
//!
//! Its cases are those of Delta's reference suite, whose numbers they give, and our additions.
//! Versions are one higher than there, since a new table's registration commit is version 1.

#![allow(clippy::unwrap_used, reason = "a failed check is a failed test")]

mod additions;
mod reference;
mod subject;

use std::sync::Arc;

use self::subject::Subject;
use crate::contract::CommitCoordinator;

/// Checks every method of [`CommitCoordinator`].
///
/// Each call of `connect` gives a client of one coordinator, which should be new, so that its first
/// use is tested too. `other` is a different coordinator. It needs a Tokio runtime with timers.
///
/// It cannot see whether a call is durable, or how a lost reply is reported.
///
/// # Panics
///
/// At the first breach of the contract.
pub async fn run(connect: impl Fn() -> Arc<dyn CommitCoordinator>, other: &dyn CommitCoordinator) {
    let new = async || Subject::register(connect(), 0).await;
    additions::first_use_by_many(&connect).await;

    reference::a_new_table(new().await).await;
    for batch in [1, 5] {
        reference::commits_and_batches(new().await, batch).await;
        reference::wrong_versions(new().await, batch).await;
        reference::racing_writers(new().await, batch, &connect).await;
    }
    reference::ranges(new().await).await;
    reference::marks(new().await).await;
    reference::equality(&*connect(), &*connect(), other);

    additions::an_existing_table(Subject::register(connect(), 40).await).await;
    additions::repeated_registration(new().await).await;
    additions::strangers(new().await, other).await;
    additions::any_content(new().await).await;
    additions::a_release(new().await).await;
    additions::pins(new().await, new().await, &connect).await;
    additions::repeated_backfill(new().await).await;
    additions::backfill_hints(new().await).await;
    additions::a_fork(new().await).await;
    additions::a_failing_log(new().await).await;
}
