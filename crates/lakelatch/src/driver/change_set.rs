//! What the tasks of one try do to the snapshot that it is built on.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use lakelatch_core::sync::gather;
use lakelatch_core::{ChangeSet, DataFile, Marks, ReadResult, Removal};
use lakelatch_data::deleted_rows;
use lakelatch_protocol::{Draft, Error, LogEntry, TaskAt};

use super::regroup::Regroup;
use super::{Call, GroupFiles};

impl Call<'_> {
    /// The changes of some `tasks`, of which only those of the group `first` may do more than add.
    pub(super) async fn change_set(
        &self,
        draft: &Draft,
        first: usize,
        tasks: &[TaskAt],
    ) -> ReadResult<ChangeSet> {
        let files = tasks.iter().flat_map(|at| self.groups[at.group].tasks[at.task].iter());
        let (changelog, add) = files.cloned().partition(DataFile::is_changelog);
        let GroupFiles { removal, marks, metadata, .. } = &self.groups[first];
        let (remove, properties) = (removal.clone(), metadata.clone());
        let mut changes = ChangeSet { add, remove, changelog, properties, ..ChangeSet::default() };
        if !marks.is_empty() {
            self.mark(&mut changes, marks, draft.parent.as_ref()).await?;
        }
        if let Some(regroup) = Regroup::of(self.driver, &self.regrouped, draft)?
            && regroup.apply(&mut changes).await?
        {
            tasks.iter().for_each(|at| self.groups[at.group].is_rewritten.store(true, Relaxed));
        }
        Ok(changes)
    }

    /// Joins `marks` to those that their files have been given since they were read. A file with no
    /// rows left is removed.
    async fn mark(
        &self,
        changes: &mut ChangeSet,
        marks: &[Marks],
        parent: Option<&LogEntry>,
    ) -> ReadResult<()> {
        let (table, mut live) = (&self.driver.table, BTreeMap::<_, Vec<_>>::new());
        // The table's creation may have brought rows, and is no parent.
        let creation = if parent.is_none() { table.log.read(0).await? } else { None };
        let parent = parent.or(creation.as_ref()).ok_or_else(conflict)?;
        for file in table.snapshots.files_of(parent).await? {
            live.entry(file.path.clone()).or_default().push(file);
        }
        let files = marks.iter().map(|it| live.get_mut(&it.file.path).and_then(Vec::pop));
        let files: Vec<_> = files.collect::<Option<_>>().ok_or_else(conflict)?;
        let deleted =
            gather(files.iter().map(|file| deleted_rows(&*table.files.storage, file))).await?;
        let mut emptied = Vec::new();
        for ((file, deleted), own) in files.into_iter().zip(deleted).zip(marks) {
            if !deleted.is_disjoint(&own.positions) {
                return Err(conflict().into());
            }
            match deleted | &own.positions {
                positions if positions.len() == file.rows => emptied.push(file),
                positions => changes.vectors.push(Marks { file, positions }),
            }
        }
        if let Removal::Files(removed) = &mut changes.remove {
            removed.extend(emptied);
        }
        Ok(())
    }
}

/// The protocol stages nothing on a snapshot that conflicts, so this only guards against a bug.
fn conflict() -> lakelatch_core::Error {
    Error::Conflict.into()
}
