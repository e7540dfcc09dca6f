//! What holds expiry back: consumers, and the options that retain a changelog.
//!
//! Paimon's expiry moves a snapshot that those options cover into `changelog/`. Ours keeps the
//! snapshot itself for as long, which gives a stream the same rows.

use lakelatch_paimon::layout;
use lakelatch_paimon::snapshot::Consumer;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Guard, RetentionLimits, SnapshotId};

use super::Paimon;
use super::log::snapshot_of;
use crate::error::{Error, Result};
use crate::format::hold::{Cause, Hold};
use crate::format::{Format, Schemas};
use crate::runtime::environment::millis;
use crate::runtime::files::{RECORD_SIZE_MAX, REQUESTS_MAX, gather};

struct ConsumerFile {
    name: String,
    path: String,
    is_expired: bool,
}

impl Paimon {
    pub(super) async fn read_holds(&self, now_ms: i64) -> Result<RetentionLimits> {
        let tags = self.tags(&self.layout).await?;
        let guards = tags.iter().filter_map(|name| Guard::from_name(name)).collect();
        Ok(RetentionLimits {
            consumer: self.find_lowest_hold(now_ms).await?.map(|hold| hold.id),
            guards,
        })
    }

    pub(super) async fn find_lowest_hold(&self, now_ms: i64) -> Result<Option<Hold>> {
        let mut holds = Vec::new();
        for ConsumerFile { name, path, is_expired } in self.consumers(now_ms).await? {
            if !is_expired && let Some(bytes) = self.files.read(&path, RECORD_SIZE_MAX).await? {
                let consumer = Consumer::decode(&bytes)
                    .map_err(|error| Error::undecodable(self.files.name(&path), error))?;
                holds.push(Hold { id: consumer.next_snapshot, cause: Cause::Consumer(name) });
            }
        }
        let changelog = self.changelog_floor(now_ms).await?;
        holds.extend(changelog.map(|id| Hold { id, cause: Cause::Changelog }));
        Ok(holds.into_iter().min_by_key(|hold| hold.id))
    }

    pub(super) async fn delete_expired_consumers(&self, now_ms: i64) -> Result<()> {
        if self.schemas.current().consumer_expiration()?.is_none() {
            return Ok(());
        }
        for consumer in self.consumers(now_ms).await?.iter().filter(|it| it.is_expired) {
            self.files.0.delete(&Path::parse(&consumer.path)?).await?;
            tracing::warn!(
                "deleted the consumer {:?}, which was idle for over \"consumer.expiration-time\"",
                consumer.name
            );
        }
        Ok(())
    }

    async fn consumers(&self, now_ms: i64) -> Result<Vec<ConsumerFile>> {
        let age = self.schemas.current().consumer_expiration()?;
        let cutoff_ms = age.map_or(i64::MIN, |age| now_ms.saturating_sub(millis(age)));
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
        let Some(retention) = self.schemas.current().changelog_retention()? else {
            return Ok(None);
        };
        let mut ids = self.ids().await?;
        let first_of = |count: u64| ids.last().map_or(0, |last| last.saturating_sub(count)) + 1;
        let (lowest, highest) = (first_of(retention.count_max), first_of(retention.count_min));
        let cutoff_ms = now_ms.saturating_sub(millis(retention.age));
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
