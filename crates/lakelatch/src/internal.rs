//! **Not part of the stable interface.** Anything here may change or go in any release.
//!
//! It serves Lakelatch's own crates and tests, which depend on this exact version.

use std::sync::Arc;

pub use lakelatch_paimon::types::DECLARED_TYPE_KEY;
use lakelatch_protocol::{Limits, Query};

pub use crate::data::{Restorer, cast_field, text_batch, text_schema};
pub use crate::format::detect::format_of_folder;
pub use crate::merge::{
    ADDRESS, Base, DELETE, Draft, DraftTicket, Edits, KeyTest, Keys, MergeTransaction, Reads,
    SourceDigest, Statistics, Unit, cast_exactly,
};
use crate::runtime::environment::Environment;
use crate::table::TableBuilder;
pub use crate::table::address::local_folder;
pub use crate::table::identity::is_same_table;
pub use crate::write::claims::{Claim, Claims};
use crate::{Job, Prepared, Receipt, Result};

/// The receipts of `job` that the table still holds. Unlike [`Job::receipts`] it does not fail if
/// others may have been lost, so a task without one may be committed all the same.
pub async fn remaining_receipts(job: &Job) -> Result<Vec<Receipt>> {
    job.inspect(Query::Jobs(vec![job.run().job])).await
}

/// The same task, which gets a receipt even if it has no rows. A retry is then a replay.
pub fn always_recorded(task: Prepared) -> Prepared {
    task.always_recorded()
}

/// Replaces a handle's randomness, its clock and the protocol's limits, for tests.
pub fn simulate(
    builder: TableBuilder,
    seed: u64,
    now_ms: impl Fn() -> i64 + Send + Sync + 'static,
    limits: Limits,
) -> TableBuilder {
    builder.within(Environment::simulated(seed, Arc::new(now_ms)), limits)
}
