//! The folder in which processes leave offers for their leader.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use lakelatch_core::sync::gather;
use lakelatch_core::v1::FileRecord;
use lakelatch_core::{Error, Result, TableId};
use lakelatch_format::RECORD_SIZE_MAX;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::stored::{INBOX_FOLDER, StoredOffer, offer_prefix};
use lakelatch_protocol::{Group, Offer, Uuid};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Driver, GroupFiles};

/// An older offer is left to its owner. If that has died, its user may have run it again by now.
const OFFER_AGE_MAX: Duration = Duration::from_secs(10);
/// How many offers a leader takes in at once.
const OFFERS_MAX: usize = 512;

/// What an offer holds beside the protocol's groups.
#[derive(Debug, Serialize, Deserialize)]
struct Details {
    table: TableId,
    written_ms: i64,
    /// Whether its owner promises that the commit survives power loss.
    is_synced: bool,
    /// By group, and then by task.
    files: Vec<Vec<Arc<[FileRecord]>>>,
}

/// What a leader has found in the inbox.
#[derive(Debug, Default)]
pub(crate) struct Intake {
    /// All offers, also those that it will not commit. Their owners are answered all the same.
    pub(crate) offers: Vec<Uuid>,
    pub(crate) guests: Vec<(Group, GroupFiles)>,
}

impl Driver {
    fn offer_path(&self, id: Uuid) -> Result<Path> {
        Ok(Path::parse(&format!("{INBOX_FOLDER}/{}{id}", offer_prefix(self.table.branch_id)))?)
    }

    /// `groups` are those of the whole batch.
    pub(super) async fn put_offer(&self, offer: &Offer, groups: &[GroupFiles]) -> Result<()> {
        let details = Details {
            table: self.table.id,
            written_ms: self.environment.now_ms(),
            is_synced: self.board.is_synced,
            files: offer.groups.iter().map(|(index, _)| groups[*index].records.clone()).collect(),
        };
        let (path, bytes) =
            (self.offer_path(offer.id)?, StoredOffer::encode(offer, details).into());
        self.board.promptly(self.table.files.storage.put_hint(&path, bytes).err_into()).await?;
        let tasks: usize = offer.groups.iter().map(|(_, group)| group.tasks.len()).sum();
        self.counters.add(|metrics| metrics.offered_tasks += tasks as u64);
        Ok(())
    }

    /// Reads the offers that are not among those `taken`, and adds them to those.
    pub(crate) async fn take_in_offers(&self, taken: &mut BTreeSet<Uuid>) -> Result<Intake> {
        let prefix = offer_prefix(self.table.branch_id);
        let listing = self.board.promptly(self.table.files.list(INBOX_FOLDER, &prefix)).await?;
        let names = listing.files.iter().filter_map(|file| file.name.strip_prefix(&prefix));
        let listed: BTreeSet<Uuid> = names.filter_map(|id| id.parse().ok()).collect();
        taken.retain(|id| listed.contains(id));
        let offers: Vec<_> = listed.difference(taken).copied().take(OFFERS_MAX).collect();
        let read = async |id| {
            let guests = self.guests_of(id).await;
            let log = |error: &Error| tracing::debug!(%error, %id, "an offer is left to its owner");
            Ok::<_, Error>(guests.inspect_err(log).unwrap_or_default())
        };
        let guests = gather(offers.iter().copied().map(read)).await?;
        taken.extend(&offers);
        Ok(Intake { offers, guests: guests.into_iter().flatten().collect() })
    }

    async fn guests_of(&self, id: Uuid) -> Result<Vec<(Group, GroupFiles)>> {
        let (table, path) = (&self.table, self.offer_path(id)?);
        let Some(bytes) = table.files.read(path.as_str(), RECORD_SIZE_MAX).await? else {
            return Ok(Vec::new());
        };
        let (offer, details) = StoredOffer::<Details>::decode(&bytes)
            .map_err(|error| Error::unreadable(table.files.name(path.as_str()), error))?;
        let counts = offer.groups.iter().map(|(_, group)| group.tasks.len());
        if details.table != table.id || !counts.eq(details.files.iter().map(Vec::len)) {
            return Err(Error::invalid("it is not for this table, or lacks files"));
        }
        let age = Duration::from_millis(self.environment.now_ms().abs_diff(details.written_ms));
        let deadline = OFFER_AGE_MAX.checked_sub(age).map(|left| Instant::now() + left);
        if deadline.is_none() {
            return Err(Error::invalid("it is too old"));
        }
        if details.is_synced && !self.board.is_synced {
            return Err(Error::invalid("it must be synced, and this handle does not sync"));
        }
        let files_of = |records: Vec<Arc<[FileRecord]>>| -> Result<_> {
            let files = |task: &Arc<[FileRecord]>| {
                task.iter().map(|record| record.to_file(&table.partitioner)).collect()
            };
            let tasks = records.iter().map(files).collect::<Result<_, _>>()?;
            // Only its owner knows, and commits it itself if it is turned down.
            Ok(GroupFiles { tasks, deadline, is_provisional: true, ..GroupFiles::default() })
        };
        let guests = offer.into_guests().into_iter().zip(details.files);
        guests.map(|(group, records)| Ok((group, files_of(records)?))).collect()
    }

    /// What stays behind is removed by the next leader, or by a clean.
    pub(crate) async fn remove_offers(&self, ids: &[Uuid]) {
        let paths: Vec<_> = ids.iter().filter_map(|id| self.offer_path(*id).ok()).collect();
        let removal = self.table.files.storage.delete_all(&paths).err_into();
        if let Err(error) = self.board.promptly(removal).await {
            tracing::debug!(%error, "offers were not removed");
        }
    }
}
