//! The catalog as the table's commit point.

use std::collections::{BTreeSet, HashMap, HashSet};

use async_trait::async_trait;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_format::{Swap, Swaps};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Ancestry, LogEntry, SnapshotId};

use super::IcebergTable;
use super::entry::{self, Body, id_of};
use super::versions::Commit;
use crate::codec::metadata::{MAIN, Metadata, RefKind, Snapshot};
use crate::codec::update::{Requirement, Update};

/// How often a removal races other commits before it reports a fault, which may be retried too.
const REMOVALS_MAX: usize = 8;

#[async_trait]
impl Swaps for IcebergTable {
    async fn load(&self, of: Option<SnapshotId>) -> Result<Ancestry> {
        let table = &self.schemas.load().await?.metadata;
        self.ancestry(table, of.map_or(table.main(), |id| numbered(table, id))).await
    }

    async fn swap(&self, entry: &LogEntry) -> Result<Swap> {
        let (Body { snapshot, mut commit }, known) = (Body::of(entry)?, self.versions.known());
        let stamp = snapshot.summary.get(STAMP_PROPERTY);
        let kept = stamp.map(|stamp| entry::kept(&known.metadata, entry.id(), stamp));
        let (id, now_ms) = (snapshot.snapshot_id, snapshot.timestamp_ms);
        commit.updates.splice(
            ..0,
            [
                Update::AddSnapshot { snapshot },
                Update::move_main(&known.metadata, id),
                Update::SetProperties { updates: kept.into_iter().collect() },
            ],
        );
        let has_landed = |table: &Metadata| table.snapshot(id).is_some();
        self.versions.commit(&commit, (entry.uuid(), now_ms), has_landed).await
    }

    async fn expirable(&self, floor: SnapshotId) -> Result<Vec<SnapshotId>> {
        let table = &self.versions.load().await?.metadata;
        let ids = unheld(table).map(id_of).filter(|id| *id < floor);
        Ok(ids.collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn remove(&self, ids: &[SnapshotId]) -> Result<()> {
        for _ in 0..REMOVALS_MAX {
            let version = self.versions.load().await?;
            let table = &version.metadata;
            let doomed = unheld(table).filter(|it| ids.binary_search(&id_of(it)).is_ok());
            let doomed: HashSet<_> = doomed.map(|it| it.snapshot_id).collect();
            if doomed.is_empty() {
                return self.versions.delete_dropped().await;
            }
            // A reference to a removed snapshot would go with it, so none may have moved.
            let references = table.refs.iter().map(|(name, it)| Requirement::RefSnapshotId {
                name: name.clone(),
                snapshot_id: Some(it.snapshot_id),
            });
            let uuid = Requirement::TableUuid { uuid: table.table_uuid.clone() };
            let removals = table.snapshots.iter().filter(|it| doomed.contains(&it.snapshot_id));
            let commit = Commit {
                requirements: references.chain([uuid]).collect(),
                updates: vec![Update::RemoveSnapshots {
                    snapshot_ids: removals.map(|it| it.snapshot_id).collect(),
                }],
            };
            let made = self.versions.now()?;
            let is_done =
                |it: &Metadata| it.snapshots.iter().all(|it| !doomed.contains(&it.snapshot_id));
            match self.versions.commit(&commit, made, is_done).await? {
                Swap::Made => return self.versions.delete_dropped().await,
                Swap::Unknown(error) => return Err(error),
                Swap::Lost | Swap::Contested => {}
            }
        }
        let message = "other writers kept committing before the snapshots were removed; try again";
        Err(Error::new(ErrorKind::Conflict, message).transient())
    }

    async fn head_at(&self, time_ms: i64) -> Result<Option<SnapshotId>> {
        let table = &self.versions.load().await?.metadata;
        let moved = table.snapshot_log.iter().rfind(|it| it.timestamp_ms <= time_ms);
        let found = moved.and_then(|it| table.snapshot(it.snapshot_id));
        // Version 1 numbers no snapshot, so only its last has an id.
        Ok(found.filter(|it| numbered(table, id_of(it)) == Some(it)).map(id_of))
    }
}

/// The snapshot with this sequence number. All from before version 2 have 0, which stands for the
/// last of those on the main branch.
pub(super) fn numbered(table: &Metadata, id: SnapshotId) -> Option<&Snapshot> {
    match id {
        0 => lineage(&by_id(table), table.current_snapshot_id).find(|it| id_of(it) == 0),
        _ => table.snapshots.iter().rev().find(|it| id_of(it) == id).map(|it| &**it),
    }
}

/// The ids of the snapshots that the main branch has, or has pointed to.
pub(super) fn history(table: &Metadata) -> BTreeSet<SnapshotId> {
    let all = by_id(table);
    let former = table.snapshot_log.iter().filter_map(|it| all.get(&it.snapshot_id).copied());
    lineage(&all, table.current_snapshot_id).chain(former).map(id_of).collect()
}

/// Whether it is the main branch's head, or an ancestor of that.
pub(super) fn is_on_main(table: &Metadata, snapshot: &Snapshot) -> bool {
    lineage(&by_id(table), table.current_snapshot_id)
        .any(|it| it.snapshot_id == snapshot.snapshot_id)
}

fn by_id(table: &Metadata) -> HashMap<i64, &Snapshot> {
    table.snapshots.iter().map(|it| (it.snapshot_id, &**it)).collect()
}

fn lineage<'a>(
    all: &HashMap<i64, &'a Snapshot>,
    top: Option<i64>,
) -> impl Iterator<Item = &'a Snapshot> {
    let find = |id: Option<i64>| all.get(&id?).copied();
    std::iter::successors(find(top), move |child| find(child.parent_snapshot_id)).take(all.len())
}

/// The snapshots that no reference names, and that no other branch has alone.
fn unheld(table: &Metadata) -> impl Iterator<Item = &Snapshot> {
    let all = by_id(table);
    let main = lineage(&all, table.current_snapshot_id);
    let main: HashSet<_> = main.map(|it| it.snapshot_id).collect();
    let mut held = HashSet::new();
    for (name, reference) in &table.refs {
        held.insert(reference.snapshot_id);
        if reference.kind == RefKind::Branch && name != MAIN {
            let branch = lineage(&all, Some(reference.snapshot_id)).map(|it| it.snapshot_id);
            held.extend(branch.take_while(|id| !main.contains(id)));
        }
    }
    table.snapshots.iter().map(|it| &**it).filter(move |it| !held.contains(&it.snapshot_id))
}
