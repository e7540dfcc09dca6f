//! Turning a draft into a commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lakelatch_core::sync::gather;
use lakelatch_core::{
    ChangeSet, DataFile, Error, ErrorKind, ReadError, ReadResult, Removal, Result, Schema,
};
use lakelatch_format::{Schemas, spell_uuid};
use lakelatch_protocol::{Change, Draft, LogEntry, Operation};
use serde_json::json;

use super::DeltaTable;
use super::entry::{self, NOTES_KEY, Notes, OPTIMIZE, RESTORE, actions_of, live_rows};
use super::log::missing;
use super::schemas::columns_changed;
use crate::codec::action::{Actions, Add, Domain};
use crate::codec::stamp::{self, Pointer};
use crate::codec::{FileSet, State, features, file, layout, row_tracking, schema};

/// The files that a commit adds, and those that it removes.
type AddedAndRemoved = (Vec<Arc<Add>>, Vec<Arc<Add>>);

impl DeltaTable {
    /// The head, or else version 0, which the protocol does not see.
    pub(super) async fn or_creation(&self, head: Option<&LogEntry>) -> Result<LogEntry> {
        match head {
            Some(head) => Ok(head.clone()),
            // Commits and an expiry may have followed the view.
            None => self.log.read(0).await?.ok_or_else(|| self.log.busy()),
        }
    }

    pub(super) async fn stage_commit(
        &self,
        draft: &Draft,
        changes: ChangeSet,
        now_ms: i64,
    ) -> ReadResult<LogEntry> {
        let parent = self.or_creation(draft.parent.as_ref()).await?;
        let operation = draft.stamp.operation;
        let needs_files = parent.id() == 0
            || matches!(draft.change, Change::Restore(_))
            || !matches!(changes.remove, Removal::Nothing)
            || !changes.vectors.is_empty();
        let state = self.log.state(&parent, needs_files).await?;
        // Another process's creation of the table may have landed late, in the freed slot.
        if parent.id() == 0 && !self.schemas.is_own(&state) {
            self.schemas.refresh().await?;
            return Err(self.log.busy().into());
        }
        // On every try, since the commit that won a race may have brought a feature.
        let schema = self.schemas.of_files(parent.id(), &state)?;
        schema.check_writable()?;

        let before = actions_of(&parent)?;
        let time_ms = now_ms.max(before.time_ms().saturating_add(1));
        let nothing = FileSet::default();
        let files = state.files.as_ref().unwrap_or(&nothing);
        let changes_data = operation != Operation::Compact;
        let (mut added, mut removed) = match &draft.change {
            Change::Restore(target) => self.restoration(target, &state, &schema).await?,
            _ => (
                self.added(&changes.add, &schema, time_ms, changes_data).await?,
                self.removed(&changes.remove, files)?,
            ),
        };
        let marked = self.marked(draft, &changes.vectors, files, &schema)?;
        added.extend(marked.after);
        removed.extend(marked.before);
        if changes_data && !removed.is_empty() {
            features::check_removal(&state.metadata)?;
        }
        let copies_rows =
            matches!(operation, Operation::Compact | Operation::Merge) && !removed.is_empty();
        if copies_rows {
            self.check_copies(&changes, &schema).await?;
        }
        if !changes.add.is_empty() {
            features::check_clustering(&state)?;
        }

        let rows =
            live_rows(&added).zip(live_rows(&removed)).map(|(added, removed)| added - removed);
        let rows_before = Notes::of(&before).and_then(|notes| notes.total_rows);
        let rows_before = rows_before.or_else(|| live_rows(state.files.as_ref()?.live()));
        let mut actions = describe(draft, &state, time_ms)?;
        if let Some(change) = &changes.schema {
            let uuid = draft.stamp.uuid.0;
            self.stage_alteration(&mut actions, change, (parent.id(), &state), uuid).await?;
        }
        if !state.protocol.is_valid() {
            self.log.repaired.fetch_max(draft.id, Relaxed);
        }
        actions.removes =
            removed.iter().map(|add| add.removal(time_ms, changes_data).into()).collect();
        if row_tracking::is_required(&state) {
            let is_renumbered = matches!(draft.change, Change::Restore(_))
                && added.iter().any(|add| add.base_row_id.is_none());
            actions
                .domains
                .extend(row_tracking::assign(&state, draft.id, &mut added)?.map(Arc::new));
            let loses_ids = copies_rows && schema.capabilities().row_id_fields.is_none();
            let tags =
                json!({"delta.rowTracking.preserved": (!loses_ids && !is_renumbered).to_string()});
            actions.info.insert("tags".into(), tags);
        }
        actions.adds = added;
        actions.change_data = self.change_data(&changes, copies_rows && changes_data, &schema)?;
        let mut new_files = self.ledger.encode_nodes(&draft.nodes);
        new_files.extend(marked.file);
        let pointed = stamp::needs_pointer(&state).then(|| draft.stamp.encode());
        if let Some(text) = &pointed {
            let pointer = Pointer::new(draft.id, draft.stamp.uuid);
            actions.transactions = pointer.to_actions(time_ms);
            new_files.push((pointer.path(), text.clone().into()));
        }
        let notes = Notes {
            version: Notes::version(pointed.is_some()),
            stamp: pointed,
            uuid: draft.stamp.uuid.to_string(),
            actions: actions.count(),
            base: (parent.id() == 0).then(|| parent.uuid().to_string()),
            rows,
            total_rows: rows.zip(rows_before).and_then(|(rows, before)| before.checked_add(rows)),
            metadata: changes.properties,
        };
        actions.info.insert(NOTES_KEY.into(), json!(notes));

        let (uuid, stamp) = (draft.stamp.uuid, draft.stamp.clone());
        let entry = LogEntry::new(draft.id, uuid, Some(stamp), actions.encode()?.into());
        if features::is_coordinated(&state.metadata) {
            new_files
                .push((layout::staged_commit(draft.id, &spell_uuid(uuid)), entry.body().clone()));
        }
        gather(new_files.into_iter().map(|(path, bytes)| self.files.write_new(path, bytes)))
            .await?;
        self.log.remember(&entry);
        Ok(entry)
    }

    async fn added(
        &self,
        files: &[DataFile],
        schema: &Schema,
        time_ms: i64,
        data_change: bool,
    ) -> Result<Vec<Arc<Add>>> {
        let mut adds = Vec::new();
        for file in files {
            let written = self.schemas.get(file.schema_id).await?;
            if written.id() != schema.id() && !schema::admits(schema, &written) {
                return Err(columns_changed());
            }
            let add = file::to_add(file, &written, &self.partitioner)?;
            // Files are read in the order of their times, which is then that of their commits.
            adds.push(Add { modification_time: time_ms, data_change, ..add }.into());
        }
        Ok(adds)
    }

    pub(super) fn removed(&self, removal: &Removal, files: &FileSet) -> Result<Vec<Arc<Add>>> {
        let mut removed = Vec::new();
        match removal {
            Removal::Nothing => {}
            Removal::Files(named) => {
                let mut by_path = BTreeMap::<_, Vec<_>>::new();
                for add in files.live() {
                    // A file whose path is refused cannot have been read.
                    if let Ok(path) = self.path_of(&add.path) {
                        by_path.entry(path).or_default().push(add);
                    }
                }
                for file in named {
                    let live = by_path.get_mut(&file.path).and_then(Vec::pop);
                    let live = live.ok_or(lakelatch_protocol::Error::Conflict)?;
                    let vector =
                        self.resolve(live)?.deletion_vector.as_ref().map(|it| it.describe());
                    if vector.transpose()? != file.deletes {
                        return Err(lakelatch_protocol::Error::Conflict.into());
                    }
                    removed.push(live.clone());
                }
            }
            Removal::Partitions(scope) => {
                for add in files.live() {
                    let partition = file::partition_of(&*self.resolve(add)?, &self.partitioner)?;
                    if scope.holds(&partition) {
                        removed.push(add.clone());
                    }
                }
            }
        }
        Ok(removed)
    }

    /// What leads from the files of `head` to those of `target`. The table keeps its present columns.
    async fn restoration(
        &self,
        target: &LogEntry,
        head: &State,
        schema: &Schema,
    ) -> ReadResult<AddedAndRemoved> {
        let (id, state) = (target.id(), self.log.state(target, true).await?);
        let refusal = |cause: &str| {
            let message = format!(
                "rolling back to version {id} is not supported: {cause}; overwrite the table with \
                 the rows of that version instead"
            );
            Err(Error::new(ErrorKind::Unsupported, message).into())
        };
        if !schema::admits(schema, &*self.schemas.of_files(id, &state)?) {
            return refusal("another tool has dropped, changed or constrained its columns");
        }
        let (wanted, files) =
            state.files.as_ref().zip(head.files.as_ref()).ok_or_else(|| missing(id))?;
        let (added, removed) = (wanted.without(files), files.without(wanted));
        if !head.protocol.lists(features::VECTORS)
            && added.iter().any(|add| add.deletion_vector.is_some())
        {
            return refusal("it has deletion vectors, and the table has dropped that feature");
        }
        // Another tool's vacuum deletes files whatever versions remain.
        let paths = added.iter().map(|add| self.paths_of(add));
        let paths = paths.collect::<Result<Vec<_>>>()?.concat();
        let sizes = gather(paths.iter().map(|path| self.files.size(path))).await?;
        if let Some((path, _)) = paths.into_iter().zip(sizes).find(|(_, size)| size.is_none()) {
            return Err(ReadError::Missing(path));
        }
        // A file that only changes its vector keeps the ids that its rows have been given since.
        let live: BTreeMap<_, _> = removed.iter().map(|add| (&add.path, *add)).collect();
        let again = |add: &Arc<Add>| {
            let &Add { base_row_id, default_row_commit_version, .. } =
                &**live.get(&add.path).copied().unwrap_or(add);
            let add = Add::clone(add);
            Arc::new(Add { data_change: true, base_row_id, default_row_commit_version, ..add })
        };
        Ok((added.into_iter().map(again).collect(), removed.iter().copied().cloned().collect()))
    }
}

/// The commit without its files and notes.
fn describe(draft: &Draft, before: &State, time_ms: i64) -> Result<Actions> {
    let (stamp, mut protocol) = (&draft.stamp, before.protocol.repaired());
    let mut metadata = None;
    match (stamp.operation, &stamp.state.session) {
        (Operation::Register, Some(session)) => {
            let table = (&mut protocol, metadata.insert((*before.metadata).clone()));
            features::register(table, &session.url, &session.table, (draft.id, time_ms));
        }
        (Operation::Release, _) => {
            features::release((&mut protocol, metadata.insert((*before.metadata).clone())));
        }
        (_, session) if session.is_some() != features::is_coordinated(&before.metadata) => {
            return Err(Error::new(
                ErrorKind::Corrupt,
                "the table's properties and its receipts disagree on whether it has a coordinator: \
                 another tool has bypassed it, so nothing more is committed",
            ));
        }
        _ => {}
    }
    let (operation, parameters) = match stamp.operation {
        Operation::Append => ("WRITE", json!({"mode": "Append"})),
        Operation::Overwrite => ("WRITE", json!({"mode": "Overwrite"})),
        Operation::Compact => (OPTIMIZE, json!({})),
        Operation::Merge => ("MERGE", json!({})),
        Operation::Rollback => (RESTORE, json!({"version": stamp.state.restored.to_string()})),
        Operation::Abort => ("ABORT JOB", json!({})),
        Operation::Seek => ("SEEK STREAM", json!({})),
        Operation::Expire => ("EXPIRE", json!({"below": stamp.state.floor.to_string()})),
        Operation::Register | Operation::Release | Operation::Name | Operation::Adopt => {
            ("SET TBLPROPERTIES", json!({}))
        }
    };
    let is_blind = stamp.operation == Operation::Append && draft.change != Change::Schema;
    let mut info = entry::info(operation, time_ms);
    info.insert("operationParameters".into(), parameters);
    info.insert("readVersion".into(), (draft.id - 1).into());
    info.insert("isBlindAppend".into(), is_blind.into());
    info.insert("txnId".into(), spell_uuid(stamp.uuid).into());
    if features::has_commit_times(metadata.as_ref().unwrap_or(&before.metadata)) {
        info.insert("inCommitTimestamp".into(), time_ms.into());
    }
    let domain =
        stamp::domain(before).map(|it| Domain { configuration: stamp.encode(), ..it.clone() });
    Ok(Actions {
        info,
        protocol: (protocol != *before.protocol).then(|| protocol.into()),
        metadata: metadata.map(Into::into),
        domains: domain.map(Arc::new).into_iter().collect(),
        ..Actions::default()
    })
}
