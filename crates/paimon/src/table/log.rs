//! Snapshot files as log entries, and the tags beside them.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::{Error, ReadResult, Result};
use lakelatch_format::{Checkpoints, Link, RECORD_SIZE_MAX, SnapshotLog};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Digest, Guard, LogEntry, Origin, SnapshotId, Stamp, Uuid};

use super::PaimonTable;
use crate::codec::layout::{self, Layout};
use crate::codec::manifest::{EntryKind, ManifestEntry};
use crate::codec::snapshot::{CommitKind, SnapshotFile};

/// How Paimon's Java names the user of a rollback that it makes as a commit.
const RESTORE_USER: &str = "rollback-to-as-latest";

/// The snapshot in an entry's body.
pub(super) fn snapshot_of(entry: &LogEntry) -> Result<SnapshotFile> {
    Ok(SnapshotFile::decode(entry.body())?)
}

#[async_trait]
impl SnapshotLog for PaimonTable {
    fn first_id(&self) -> SnapshotId {
        1
    }

    fn decode(&self, id: SnapshotId, body: Bytes) -> Result<LogEntry> {
        self.decode_file(&self.layout.snapshot(id), Some(id), body)
    }

    async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        self.read_file(&self.layout.snapshot(id), Some(id)).await
    }

    async fn ids(&self) -> Result<Vec<SnapshotId>> {
        self.files.numbers(&self.layout.snapshot_directory(), layout::snapshot_id).await
    }

    async fn put(&self, entry: &LogEntry) -> Result<Put> {
        let path = Path::parse(&self.layout.snapshot(entry.id()))?;
        Ok(self.files.storage.put_if_absent(&path, entry.body().clone()).await)
    }

    async fn delete(&self, id: SnapshotId) -> Result<()> {
        Ok(self.files.storage.delete(&Path::parse(&self.layout.snapshot(id))?).await?)
    }

    async fn fsync(&self) -> Result<()> {
        self.files.fsync(&self.layout.snapshot_directory()).await
    }

    async fn link(&self, child: &LogEntry, parent: &LogEntry) -> ReadResult<Link> {
        let (child, parent) = (snapshot_of(child)?, snapshot_of(parent)?);
        let ((base, delta), below) =
            futures::try_join!(self.manifests.lists(&child), self.manifests.all(&parent))?;
        if !base.iter().map(|meta| &meta.name).eq(below.iter().map(|meta| &meta.name)) {
            let identities = |live: Vec<ManifestEntry>| -> BTreeSet<_> {
                live.iter().map(ManifestEntry::identity).collect()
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
        let is_ours = |entry: &ManifestEntry| {
            let origin =
                Path::parse(&entry.file.name).map(|name| Origin::of(&name, self.branch_id));
            entry.kind == EntryKind::Add && matches!(origin, Ok(Origin::Task(_)))
        };
        let restores = child.commit_user.starts_with(RESTORE_USER)
            || child.properties.contains_key(STAMP_PROPERTY)
            || self.manifests.entries(&delta).await?.iter().any(is_ours);
        Ok(if restores { Link::Restores } else { Link::Continues })
    }
}

/// Each snapshot lists all of its files, so Paimon has no checkpoints.
#[async_trait]
impl Checkpoints for PaimonTable {
    async fn require(&self, _: SnapshotId) -> ReadResult<()> {
        Ok(())
    }

    async fn offer(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn trim(&self, _: SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn carried_stamp(&self, _: &LogEntry, _: &LogEntry) -> ReadResult<Option<Stamp>> {
        Ok(None)
    }
}

impl PaimonTable {
    /// Reads a snapshot or a tag. With `id`, it must be that snapshot.
    pub(super) async fn read_file(
        &self,
        path: &str,
        id: Option<SnapshotId>,
    ) -> Result<Option<LogEntry>> {
        let Some(bytes) = self.files.read(path, RECORD_SIZE_MAX).await? else { return Ok(None) };
        self.decode_file(path, id, bytes).map(Some)
    }

    pub(super) fn decode_file(
        &self,
        path: &str,
        id: Option<SnapshotId>,
        bytes: Bytes,
    ) -> Result<LogEntry> {
        let name = || self.files.name(path);
        let snapshot =
            SnapshotFile::decode(&bytes).map_err(|error| Error::undecodable(name(), error))?;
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
        Ok(LogEntry::new(snapshot.id, uuid, stamp, bytes))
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
}
