//! Doing whatever maintenance is due, and no more.

use std::time::Duration;

use lakelatch_core::Result;
use lakelatch_core::sync::lock;

use super::{Compacted, Retention};
use crate::table::{Removed, Table};

/// A clean lists the whole table, and finds only what failures have left.
const CLEAN_INTERVAL_MS: u64 = 3600 * 1000;
/// A run that has written nothing for this long is fenced.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// What [`Table::maintain`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Maintained {
    /// The files that it merged.
    pub compacted: Compacted,
    /// What it expired.
    pub expired: Removed,
    /// The files of failed writes that it removed.
    pub cleaned: Removed,
}

impl Table {
    /// Does what is due. Call it as often as you like, from any number of processes.
    ///
    /// 1. It merges files once eight are of about one size, so that a row is rewritten only a few
    ///    times. Unlike [`Table::compact`], it may leave deleted values in place.
    /// 2. It [expires](Table::expire), if it is given a `retention`.
    /// 3. It [cleans](Table::clean) up after runs that have written nothing for a day, on a handle's
    ///    first call and then once an hour.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// for id in 1..=8 {
    ///     table.append([record_batch!(("id", Int64, [id]))]).await?;
    ///     let replaced = table.maintain(None).await?.compacted.files_replaced;
    ///     assert_eq!(replaced, if id < 8 { 0 } else { 8 });
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[tracing::instrument(skip(self))]
    pub async fn maintain(&self, retention: Option<Retention>) -> Result<Maintained> {
        // Expiry frees the room that a compaction may have lacked, so it runs all the same.
        let compacted = self.compact_tiers().await;
        let expired = match retention {
            Some(retention) => self.expire(retention).await?,
            None => Removed::default(),
        };
        let (now_ms, mut cleaned) = (self.driver().environment.now_ms(), Removed::default());
        let last_ms = *lock(&self.cleaned_ms);
        if last_ms.is_none_or(|last_ms| now_ms.abs_diff(last_ms) >= CLEAN_INTERVAL_MS) {
            cleaned = self.clean(ABANDONED_AFTER).await?;
            *lock(&self.cleaned_ms) = Some(now_ms);
        }
        Ok(Maintained { compacted: compacted?, expired, cleaned })
    }
}
