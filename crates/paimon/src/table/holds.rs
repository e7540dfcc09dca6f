//! What holds expiry back: consumers, and the options that retain a changelog.
//!
//! Paimon's expiry moves a snapshot that those options cover into `changelog/`. Ours keeps the
//! snapshot itself for as long, which gives a stream the same rows.

use std::time::Duration;

use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{Error, Result};
use lakelatch_format::{Hold, RECORD_SIZE_MAX, SnapshotLog};
use lakelatch_protocol::SnapshotId;
use lakelatch_protocol::storage::Path;

use super::PaimonTable;
use super::log::snapshot_of;
use crate::codec::layout;
use crate::codec::snapshot::Consumer;

const CHANGELOG_REASON: &str = "the table's options \"changelog.time-retained\" and \
    \"changelog.num-retained.*\" promise them to streaming readers; lower those with Paimon to \
    expire more";

struct ConsumerFile {
    name: String,
    path: String,
    is_expired: bool,
}

impl PaimonTable {
    pub(super) async fn find_lowest_hold(&self, now_ms: i64) -> Result<Option<Hold>> {
        let mut holds = Vec::new();
        for ConsumerFile { name, path, is_expired } in self.consumers(now_ms).await? {
            if !is_expired && let Some(bytes) = self.files.read(&path, RECORD_SIZE_MAX).await? {
                let consumer = Consumer::decode(&bytes)
                    .map_err(|error| Error::undecodable(self.files.name(&path), error))?;
                let reason = format!(
                    "the consumer {name:?} has yet to read them; if it has stopped for good, delete \
                     it with Paimon, or set the table's option \"consumer.expiration-time\""
                );
                holds.push(Hold { id: consumer.next_snapshot, reason });
            }
        }
        let changelog = self.changelog_floor(now_ms).await?;
        holds.extend(changelog.map(|id| Hold { id, reason: CHANGELOG_REASON.into() }));
        Ok(holds.into_iter().min_by_key(|hold| hold.id))
    }

    pub(super) async fn delete_expired_consumers(&self, now_ms: i64) -> Result<()> {
        if self.schemas.current_file().consumer_expiration()?.is_none() {
            return Ok(());
        }
        for consumer in self.consumers(now_ms).await?.iter().filter(|it| it.is_expired) {
            self.files.storage.delete(&Path::parse(&consumer.path)?).await?;
            tracing::warn!(
                "deleted the consumer {:?}, which was idle for over \"consumer.expiration-time\"",
                consumer.name
            );
        }
        Ok(())
    }

    async fn consumers(&self, now_ms: i64) -> Result<Vec<ConsumerFile>> {
        let age = self.schemas.current_file().consumer_expiration()?;
        let cutoff_ms = age.map_or(i64::MIN, |age| before(now_ms, age));
        let folder = self.layout.consumer_directory();
        let listing = self.files.list(&folder, "").await?;
        let consumers = listing.files.iter().filter_map(|file| {
            Some(ConsumerFile {
                name: layout::consumer_name(&file.name)?.into(),
                path: format!("{folder}/{}", file.name),
                is_expired: file.modified_ms < cutoff_ms,
            })
        });
        Ok(consumers.collect())
    }

    /// The lowest snapshot that Paimon would keep in its changelog.
    async fn changelog_floor(&self, now_ms: i64) -> Result<Option<SnapshotId>> {
        let Some(retention) = self.schemas.current_file().changelog_retention()? else {
            return Ok(None);
        };
        let mut ids = self.ids().await?;
        let first_of = |count: u64| ids.last().map_or(0, |last| last.saturating_sub(count)) + 1;
        let (lowest, highest) = (first_of(retention.count_max), first_of(retention.count_min));
        let cutoff_ms = before(now_ms, retention.age);
        ids.retain(|id| (lowest..highest).contains(id));
        for ids in ids.chunks(REQUESTS_MAX) {
            for entry in gather(ids.iter().map(|id| self.read(*id))).await?.iter().flatten() {
                if snapshot_of(entry)?.time_millis >= cutoff_ms {
                    return Ok(Some(entry.id()));
                }
            }
        }
        Ok(Some(highest))
    }
}

/// The time that lies `age` before `now_ms`.
fn before(now_ms: i64, age: Duration) -> i64 {
    now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
