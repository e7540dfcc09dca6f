//! Turning a draft into a snapshot: its manifests, its two lists, and its JSON.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_core::sync::gather;
use lakelatch_core::{
    ChangeSet, CodecResult, DataFile, Error, ErrorKind, ReadResult, Removal, Result, SchemaId,
};
use lakelatch_format::{Schemas, spell_uuid, switched};
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Change, Draft, Guard, LogEntry, Operation, Origin};

use super::PaimonTable;
use super::alterations::ALTERED_PROPERTY;
use super::erasure::Erasure;
use super::log::snapshot_of;
use super::staged_files::StagedFiles;
use crate::codec::manifest::{EntryKind, ManifestEntry, ManifestMeta};
use crate::codec::row_ids;
use crate::codec::schema::SchemaFile;
use crate::codec::snapshot::{CommitKind, SnapshotFile};

const COMMIT_USER: &str = "lakelatch";

fn deletion(mut entry: ManifestEntry) -> ManifestEntry {
    entry.file.erase_bounds();
    ManifestEntry { kind: EntryKind::Delete, ..entry }
}

/// Those of `entries` whose files are not among `others`.
fn without(entries: &[ManifestEntry], others: &[ManifestEntry]) -> Vec<ManifestEntry> {
    let others: BTreeSet<_> = others.iter().map(ManifestEntry::identity).collect();
    entries.iter().filter(|entry| !others.contains(&entry.identity())).cloned().collect()
}

fn net_rows(entries: &[ManifestEntry]) -> i64 {
    entries.iter().fold(0, |sum: i64, entry| match entry.kind {
        EntryKind::Add => sum.saturating_add_unsigned(entry.file.rows),
        EntryKind::Delete => sum.saturating_sub_unsigned(entry.file.rows),
    })
}

impl PaimonTable {
    /// Writes everything that the draft's snapshot references, and returns that snapshot.
    pub(super) async fn stage_snapshot(
        &self,
        draft: &Draft,
        change_set: ChangeSet,
        now_ms: i64,
    ) -> ReadResult<LogEntry> {
        let parent = draft.parent.as_ref().map(snapshot_of).transpose()?;
        let (base, schema) = match &parent {
            Some(parent) => (self.manifests.all(parent).await?, parent.schema_id),
            None => (Vec::new(), 0),
        };
        if schema > self.schemas.current_file().id() {
            self.schemas.refresh().await?;
        }
        let mark = format!("{}{}", Origin::slot_mark(self.branch_id, draft.id), draft.stamp.uuid);
        self.schemas.current().check_writable()?;
        if !change_set.vectors.is_empty() && !self.schemas.current_file().has_vectors() {
            return Err(switched("deletion vectors off").into());
        }
        let mut staged = StagedFiles {
            table: self,
            schema: self.schemas.current_file(),
            mark,
            files: Vec::new(),
        };
        let rows_before = match parent.as_ref().and_then(|parent| parent.total_record_count) {
            Some(rows) => rows,
            None => net_rows(&self.manifests.live(&base).await?),
        };
        let mut added = self.additions(&change_set.add).await?;
        let highest = self.number(draft, &staged.schema, &mut added).await?;
        let mut loses_values = false;
        let (base, mut changes) = match &draft.change {
            Change::Restore(target) => self.restore(draft, target, base, &mut staged).await?,
            _ => {
                let removed = self.removed(&change_set.remove, &base).await?;
                self.check_buckets(&staged.schema, &base, &removed, &added).await?;
                let is_compaction = draft.stamp.operation == Operation::Compact;
                // Erasing reads every manifest, which an append must not have to.
                let erasure = match removed.is_empty() && !is_compaction {
                    true => Erasure::default(),
                    false => self.erasure(&base, &removed).await?,
                };
                // Merging files that share neither keys nor rows loses no value.
                let is_lossless = is_compaction
                    && staged.schema.primary_keys().is_empty()
                    && !staged.schema.has_data_evolution()
                    && !staged.schema.has_vectors();
                loses_values =
                    (!removed.is_empty() && !is_lossless) || !change_set.vectors.is_empty();
                let base = staged.erased(base, &erasure).await?;
                (base, removed.into_iter().map(deletion).chain(added).collect())
            }
        };

        let mut snapshot = self.describe(draft, parent, staged.schema.id(), now_ms)?;
        let (indexes, all_changes) = (snapshot.index_manifest.take(), (&change_set, &changes[..]));
        snapshot.index_manifest =
            self.next_indexes(indexes, draft, all_changes, &mut staged).await?;
        let changelog = self.changelog(draft, &change_set).await?;
        if !changelog.is_empty() {
            let manifests = staged.manifests(&changelog)?;
            let (name, size) = staged.list(manifests)?;
            (snapshot.changelog_manifest_list, snapshot.changelog_manifest_list_size) =
                (Some(name), size);
            snapshot.changelog_record_count = Some(net_rows(&changelog));
        }
        // The statistics are those of the snapshot whose rows the new one starts from.
        let source = match &draft.change {
            Change::Restore(target) => Some(target),
            _ => draft.parent.as_ref(),
        };
        if let Some(source) = source
            && let Some(bytes) =
                self.erased_statistics(snapshot.statistics.as_ref(), source, loses_values).await?
        {
            snapshot.statistics = Some(staged.statistics(bytes));
        }
        snapshot.properties.extend(change_set.properties.into_iter().chain(highest));
        if staged.schema.has_row_tracking() && !matches!(draft.change, Change::Restore(_)) {
            let next = snapshot.next_row_id.unwrap_or(0);
            snapshot.next_row_id = Some(row_ids::assign(&mut changes, next, draft.id)?);
        }
        // Paimon's writers look for column updates, and its streams for new rows, only in appends.
        let removes = changes.iter().any(|entry| entry.kind == EntryKind::Delete);
        if draft.stamp.operation == Operation::Merge && !removes && change_set.vectors.is_empty() {
            snapshot.commit_kind = CommitKind::Append;
        }
        snapshot.delta_record_count = Some(net_rows(&changes));
        snapshot.total_record_count = Some(rows_before.saturating_add(net_rows(&changes)));
        let changes = staged.manifests(&changes)?;
        (snapshot.base_manifest_list, snapshot.base_manifest_list_size) = staged.list(base)?;
        (snapshot.delta_manifest_list, snapshot.delta_manifest_list_size) = staged.list(changes)?;

        let files = staged.files.into_iter().chain(self.ledger.encode_nodes(&draft.nodes));
        gather(files.map(|(path, bytes)| self.files.write_new(path, bytes))).await?;
        let stamp = draft.stamp.clone();
        Ok(LogEntry::new(draft.id, stamp.uuid, Some(stamp), snapshot.encode().into()))
    }

    async fn additions(&self, files: &[DataFile]) -> Result<Vec<ManifestEntry>> {
        let mut entries = Vec::with_capacity(files.len());
        for file in files {
            let written = self.schemas.get(file.schema_id).await?;
            entries.push(ManifestEntry::adding(file, &written, &self.partitioner)?);
        }
        Ok(entries)
    }

    /// The entries of a snapshot's changelog. Paimon's streams read none in an overwrite.
    async fn changelog(&self, draft: &Draft, changes: &ChangeSet) -> Result<Vec<ManifestEntry>> {
        if !matches!(draft.stamp.operation, Operation::Append | Operation::Merge) {
            return Ok(Vec::new());
        }
        if self.schemas.current_file().has_input_changelog() {
            for file in &changes.add {
                if self.schemas.get(file.schema_id).await?.capabilities().changelog.is_none() {
                    return Err(switched("the changelog on"));
                }
            }
        }
        self.additions(&changes.changelog).await
    }

    async fn removed(
        &self,
        removal: &Removal,
        base: &[ManifestMeta],
    ) -> ReadResult<Vec<ManifestEntry>> {
        let scope = match removal {
            Removal::Nothing => return Ok(Vec::new()),
            Removal::Files(files) => {
                let entries = files.iter().map(|file| ManifestEntry::behind(file).cloned());
                return Ok(entries.collect::<CodecResult<_>>()?);
            }
            Removal::Partitions(scope) => scope,
        };
        let mut removed = Vec::new();
        for file in self.manifests.live(base).await? {
            if scope.holds(&self.partition(&file.partition)?) {
                removed.push(file);
            }
        }
        Ok(removed)
    }

    /// Refuses new files for a partition whose keys were spread over another number of buckets.
    async fn check_buckets(
        &self,
        schema: &SchemaFile,
        base: &[ManifestMeta],
        removed: &[ManifestEntry],
        added: &[ManifestEntry],
    ) -> ReadResult<()> {
        let mut was_changed = false;
        let has_buckets = !schema.primary_keys().is_empty() || schema.bucketing()?.is_some();
        for id in (0..schema.id()).filter(|_| has_buckets) {
            let earlier = self.schemas.get(SchemaId(id)).await?;
            was_changed |= earlier.options().get("bucket") != schema.options().get("bucket");
        }
        if !was_changed || added.is_empty() {
            return Ok(());
        }
        let mut counts = BTreeMap::new();
        for file in without(&self.manifests.live(base).await?, removed).iter().chain(added) {
            let (partition, own) = (self.partition(&file.partition)?, file.total_buckets);
            let count = *counts.entry(partition).or_insert(own);
            if count != own {
                let message = format!(
                    "the option \"bucket\" was changed, so a partition would have both {count} and \
                     {own} buckets; overwrite that partition with its rows first"
                );
                return Err(Error::new(ErrorKind::Unsupported, message).into());
            }
        }
        Ok(())
    }

    /// The base list and the changes that lead from the files of `base` to those of `target`.
    async fn restore(
        &self,
        draft: &Draft,
        target: &LogEntry,
        base: Vec<ManifestMeta>,
        staged: &mut StagedFiles<'_>,
    ) -> ReadResult<(Vec<ManifestMeta>, Vec<ManifestEntry>)> {
        let restored = snapshot_of(target)?;
        let wanted = self.manifests.files_of(&restored).await?;
        let live = self.manifests.live(&base).await?;
        let (added, removed) = (without(&wanted, &live), without(&live, &wanted));
        // Paimon's expiry deletes a file when it passes the snapshot that removed it, even if the
        // file is live again, unless a tag below that snapshot holds it. Any snapshot since the
        // target may have gone without its indexes or statistics, so the same holds for those.
        if !added.is_empty() || restored.index_manifest.is_some() || restored.statistics.is_some() {
            let guard = self.guard_path(Guard { slot: draft.id, target: target.id() })?;
            self.files.storage.put(&guard, target.body().clone()).await?;
        }
        let base = if added.is_empty() {
            let erasure = self.erasure(&base, &removed).await?;
            staged.erased(base, &erasure).await?
        } else {
            // Readers let any delete cancel any add of a file, so the old deletes must go.
            staged.manifests(&Erasure::of(&removed).apply(live))?
        };
        Ok((base, removed.into_iter().map(deletion).chain(added).collect()))
    }

    /// The snapshot without its lists and counts.
    fn describe(
        &self,
        draft: &Draft,
        parent: Option<SnapshotFile>,
        schema: u64,
        now_ms: i64,
    ) -> Result<SnapshotFile> {
        let kind = match draft.stamp.operation {
            Operation::Append
            | Operation::Abort
            | Operation::Seek
            | Operation::Expire
            | Operation::Register
            | Operation::Name
            | Operation::Adopt
            | Operation::Release => CommitKind::Append,
            Operation::Overwrite | Operation::Merge | Operation::Rollback => CommitKind::Overwrite,
            Operation::Compact => CommitKind::Compact,
        };
        let mut snapshot = SnapshotFile::new(draft.id, schema, "", "", COMMIT_USER, kind, now_ms);
        snapshot.uuid = Some(spell_uuid(draft.stamp.uuid));
        snapshot.properties.insert(STAMP_PROPERTY.into(), draft.stamp.encode());
        if draft.change == Change::Schema {
            snapshot.properties.insert(ALTERED_PROPERTY.into(), true.to_string());
        }
        // Statistics describe the columns of one schema, so Paimon drops them with it.
        let statistics =
            |of: &SnapshotFile| of.statistics.clone().filter(|_| of.schema_id == schema);
        if let Some(parent) = parent {
            snapshot.statistics = statistics(&parent);
            snapshot.log_offsets = parent.log_offsets;
            snapshot.time_millis = now_ms.max(parent.time_millis);
            snapshot.watermark = parent.watermark;
            snapshot.index_manifest = parent.index_manifest;
            snapshot.next_row_id = parent.next_row_id;
        }
        if let Change::Restore(target) = &draft.change {
            let target = snapshot_of(target)?;
            snapshot.statistics = statistics(&target);
            snapshot.index_manifest = target.index_manifest;
        }
        Ok(snapshot)
    }
}
