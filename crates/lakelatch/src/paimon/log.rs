//! Snapshot files as log entries, and the hints, tags and consumers beside them.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakelatch_paimon::layout::{self, Layout};
use lakelatch_paimon::manifest::{self, EntryKind};
use lakelatch_paimon::snapshot::{CommitKind, Consumer, Snapshot};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Digest, Entry, Guard, Holds, Origin, SnapshotId, Stamp, Uuid};

use super::Paimon;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{Fallible, RECORD_SIZE_MAX};

/// How Paimon's Java names the user of a rollback that it makes as a commit.
const RESTORE_USER: &str = "rollback-to-as-latest";
const HINT_SIZE_MAX: u64 = 64;

/// How a foreign snapshot relates to the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Continues,
    /// It brings back the files of an older snapshot.
    Restores,
    /// It was built on other files.
    Differs,
}

/// The snapshot in an entry's body.
pub(crate) fn snapshot_of(entry: &Entry) -> Result<Snapshot> {
    Ok(Snapshot::decode(entry.body())?)
}

pub(super) fn spell_uuid(uuid: Uuid) -> String {
    let hex = uuid.to_string();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

impl Paimon {
    /// Reads a snapshot or a tag. With `id`, it must be that snapshot.
    pub(super) async fn read_file(
        &self,
        path: &str,
        id: Option<SnapshotId>,
    ) -> Result<Option<Entry>> {
        let Some(bytes) = self.files.read(path, RECORD_SIZE_MAX).await? else { return Ok(None) };
        let name = || self.files.name(path);
        let snapshot =
            Snapshot::decode(&bytes).map_err(|error| Error::undecodable(name(), error))?;
        if id.is_some_and(|id| id != snapshot.id) {
            return Err(Error::corrupt(name(), format_args!("it holds snapshot {}", snapshot.id)));
        }
        let stamp =
            snapshot.properties.get(STAMP_PROPERTY).map(|text| Stamp::decode(text)).transpose();
        let stamp = stamp
            .map_err(|error| Error::unreadable(format_args!("the stamp in {}", name()), error))?;
        // Older writers give a snapshot no uuid, but its random list names tell it from any other.
        let uuid = snapshot.uuid.and_then(|text| text.replace('-', "").parse().ok());
        let uuid = uuid.unwrap_or_else(|| Uuid(Digest::of(&bytes).0));
        Ok(Some(Entry::new(snapshot.id, uuid, stamp, bytes)))
    }

    pub(crate) async fn read(&self, id: SnapshotId) -> Result<Option<Entry>> {
        self.read_file(&self.layout.snapshot(id), Some(id)).await
    }

    /// Caches the lists that a commit on `head` needs. A failure shows when they are needed.
    pub(crate) async fn prefetch(&self, head: Option<Entry>) {
        if let Some(Ok(snapshot)) = head.as_ref().map(snapshot_of) {
            self.manifests.lists(&snapshot).await.ok();
        }
    }

    /// The ids in the log, ascending.
    pub(crate) async fn ids(&self) -> Result<Vec<SnapshotId>> {
        self.files.numbers(&self.layout.snapshot_directory(), layout::snapshot_id).await
    }

    pub(crate) async fn put(&self, entry: &Entry) -> Result<Put> {
        let path = Path::parse(&self.layout.snapshot(entry.id()))?;
        Ok(self.files.0.put_if_absent(&path, entry.body().clone()).await)
    }

    pub(crate) async fn delete(&self, id: SnapshotId) -> Result<()> {
        Ok(self.files.0.delete(&Path::parse(&self.layout.snapshot(id))?).await?)
    }

    /// Makes durable what can be seen of the log.
    pub(crate) async fn settle(&self) -> Result<()> {
        self.files.settle(&self.layout.snapshot_directory()).await
    }

    /// Makes durable the schemas that commits will rest on.
    pub(crate) async fn settle_schemas(&self) -> Result<()> {
        self.files.settle(&self.layout.schema_directory()).await
    }

    pub(crate) async fn read_hint(&self) -> Result<Option<SnapshotId>> {
        match self.files.read(&self.layout.latest_hint(), HINT_SIZE_MAX).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
            read => Ok(read?.and_then(|bytes| layout::decode_hint(&bytes)).filter(|id| *id > 0)),
        }
    }

    pub(crate) async fn hint_latest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.latest_hint())?;
        Ok(self.files.0.put_hint(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    /// This one is durable: pypaimon gives up if it is far behind.
    pub(crate) async fn hint_earliest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.earliest_hint())?;
        Ok(self.files.0.put(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    pub(crate) async fn link(&self, child: &Entry, parent: &Entry) -> Fallible<Link> {
        let (child, parent) = (snapshot_of(child)?, snapshot_of(parent)?);
        let ((base, delta), below) =
            futures::try_join!(self.manifests.lists(&child), self.manifests.all(&parent))?;
        if !base.iter().map(|meta| &meta.name).eq(below.iter().map(|meta| &meta.name)) {
            let identities = |live: Vec<manifest::Entry>| -> BTreeSet<_> {
                live.iter().map(manifest::Entry::identity).collect()
            };
            let (base, below) =
                (self.manifests.live(&base).await?, self.manifests.live(&below).await?);
            if identities(base) != identities(below) {
                return Ok(Link::Differs);
            }
        }
        if child.commit_kind != CommitKind::Overwrite {
            return Ok(Link::Continues);
        }
        // No field says that a snapshot is a restore, but each of these gives one away.
        let is_ours = |entry: &manifest::Entry| {
            let origin = Path::parse(&entry.file.name).map(|name| Origin::of(&name, self.lineage));
            entry.kind == EntryKind::Add && matches!(origin, Ok(Origin::Task(_)))
        };
        let restores = child.commit_user.starts_with(RESTORE_USER)
            || child.properties.contains_key(STAMP_PROPERTY)
            || self.manifests.entries(&delta).await?.iter().any(is_ours);
        Ok(if restores { Link::Restores } else { Link::Continues })
    }

    /// The names of a branch's tags.
    pub(super) async fn tags(&self, layout: &Layout) -> Result<Vec<String>> {
        let listing = self.files.list(&layout.tag_directory(), "").await?;
        Ok(listing
            .files
            .iter()
            .filter_map(|file| layout::tag_name(&file.name))
            .map(Into::into)
            .collect())
    }

    pub(super) fn guard_path(&self, guard: Guard) -> Result<Path> {
        Ok(Path::parse(&self.layout.tag(&guard.name())?)?)
    }

    pub(crate) async fn delete_guard(&self, guard: Guard) -> Result<()> {
        Ok(self.files.0.delete(&self.guard_path(guard)?).await?)
    }

    pub(crate) async fn holds(&self) -> Result<Holds> {
        let tags = self.tags(&self.layout).await?;
        let guards = tags.iter().filter_map(|name| Guard::from_name(name)).collect();
        let folder = self.layout.consumer_directory();
        let mut positions = Vec::new();
        for file in self.files.list(&folder, "").await?.files {
            let path = format!("{folder}/{}", file.name);
            if layout::consumer_name(&file.name).is_some()
                && let Some(bytes) = self.files.read(&path, RECORD_SIZE_MAX).await?
            {
                let consumer = Consumer::decode(&bytes);
                let consumer =
                    consumer.map_err(|error| Error::undecodable(self.files.name(&path), error))?;
                positions.push(consumer.next_snapshot);
            }
        }
        Ok(Holds { consumer: positions.into_iter().min(), guards })
    }
}
