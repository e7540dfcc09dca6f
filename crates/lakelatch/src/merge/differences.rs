//! What a try depended on, and the facts by which the protocol judges later commits against it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakelatch_core::sync::lock;
use lakelatch_core::vector::Positions;
use lakelatch_core::{
    DataFile, DeletionVector, Error, ErrorKind, FileKey, Marks, ReadResult, Result, unless_missing,
};
use lakelatch_data::deleted_rows;
use lakelatch_format::TableStore;
use lakelatch_protocol::{Difference, Effect, LogEntry};

use super::base::Pinned;
use super::keyed::KeyedFootprint;
use super::keys::Hashes;
use super::{AddressedGroup, Base, SourceKeys};
use crate::driver::{ConflictCheck, GroupFiles};
use crate::read::file_group::Layer;
use crate::read::filter::{Coverage, Predicate};
use crate::read::plan::Plan;

/// An exact test of whether another commit's rows match the source, for when [`SourceKeys`] cannot
/// tell.
///
/// It runs within a commit, so it must not commit to the same table.
#[async_trait]
pub trait KeyTest: Send + Sync {
    /// Whether any of these keys may match a row of the source. When in doubt, answer `true`.
    async fn may_match(&self, keys: BoxStream<'static, Result<RecordBatch>>) -> Result<bool>;
}

/// What a try read. A commit since its base that changes any of it is a conflict.
#[derive(Clone)]
#[must_use]
pub struct Reads {
    keys: SourceKeys,
    pub(super) columns: BTreeSet<usize>,
    pub(super) matched: BTreeSet<usize>,
    test: Option<Arc<dyn KeyTest>>,
    condition: Option<Arc<dyn Predicate>>,
    /// In a table with a primary key, this takes the place of all that.
    pub(super) keyed: Option<Arc<KeyedFootprint>>,
}

impl Reads {
    /// The source's `keys`, the table's other `columns` that were read, and the file groups in
    /// which a row was `matched`, even if it was left unchanged. What is edited need not be named.
    pub fn new(
        keys: SourceKeys,
        columns: impl IntoIterator<Item = usize>,
        matched: impl IntoIterator<Item = usize>,
    ) -> Self {
        let columns = columns.into_iter().chain(keys.columns.iter().copied()).collect();
        Self {
            keys,
            columns,
            matched: matched.into_iter().collect(),
            test: None,
            condition: None,
            keyed: None,
        }
    }

    /// Without a test, a new file is a conflict whenever the keys cannot rule it out.
    pub fn test(self, test: Arc<dyn KeyTest>) -> Self {
        Self { test: Some(test), ..self }
    }

    /// Says that the try also acted on whatever rows satisfy a condition, so a new such row is a conflict.
    pub fn condition(mut self, condition: Arc<dyn Predicate>) -> Self {
        self.columns.extend(condition.columns());
        Self { condition: Some(condition), ..self }
    }
}

impl fmt::Debug for Reads {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = formatter.debug_struct("Reads");
        debug
            .field("columns", &self.columns)
            .field("matched", &self.matched)
            .finish_non_exhaustive()
    }
}

/// A try's reads, with the base that they were made in.
#[derive(Debug)]
pub(crate) struct Footprint {
    base: Base,
    reads: Reads,
    /// The file groups that it replaces.
    rewritten: BTreeSet<usize>,
    hashes: Option<Hashes>,
    /// The file groups of earlier heads whose keys were read, and did not match.
    cleared: Mutex<BTreeSet<Vec<FileKey>>>,
}

fn identities(file_group: &AddressedGroup) -> Vec<FileKey> {
    file_group.files.layers.iter().map(|layer| layer.file.key()).collect()
}

#[async_trait]
impl ConflictCheck for Footprint {
    async fn differences(
        &self,
        _: &TableStore,
        group: &GroupFiles,
        head: &LogEntry,
    ) -> ReadResult<Vec<Difference>> {
        self.compare(head, &group.marks).await
    }
}

impl Footprint {
    pub(super) fn new(base: Base, mut reads: Reads, rewritten: BTreeSet<usize>) -> Self {
        Self { base, hashes: reads.keys.take_hashes(), reads, rewritten, cleared: Mutex::default() }
    }

    /// How `head` differs from the base, up to the first difference that is a conflict.
    async fn compare(&self, head: &LogEntry, marks: &[Marks]) -> ReadResult<Vec<Difference>> {
        let pinned = &self.base.0;
        if pinned.entry.as_ref() == Some(head) {
            return Ok(Vec::new());
        }
        let files = pinned.driver.table.snapshots.files_of(head).await?;
        let live: BTreeSet<_> = files.iter().map(DataFile::key).collect();
        let by_path: BTreeMap<_, _> = files.iter().map(|file| (&file.path, file)).collect();
        let (mut differences, mut intact) = (Vec::new(), BTreeMap::new());
        for (index, files) in self.base.file_groups().iter().map(identities).enumerate() {
            if files.iter().all(|file| live.contains(file)) {
                intact.extend(files.into_iter().map(|file| (file, index)));
                continue;
            }
            let (old, is_matched) =
                (self.base.file_groups()[index].files.top(), self.reads.matched.contains(&index));
            let is_kept = is_matched && !self.rewritten.contains(&index);
            let marked = match by_path.get(&old.path).filter(|_| is_kept) {
                Some(new) => self.marked(head, (old, new), marks).await?.map(|it| (new.key(), it)),
                None => None,
            };
            differences.push(marked.as_ref().map_or(Difference::Removed { is_matched }, |it| it.1));
            intact.extend(marked.map(|(key, _)| (key, index)));
        }

        // What is left of a file group that lost a file counts as new, since older keys may show
        // again.
        let is_new = |file: &DataFile| !intact.contains_key(&file.key());
        let touched: BTreeSet<_> =
            files.iter().filter(|it| is_new(it)).filter_map(|it| it.first_row_id).collect();
        let files = files.into_iter().filter(|file| {
            is_new(file) || file.first_row_id.is_some_and(|id| touched.contains(&id))
        });
        let plan = Plan {
            entry: Some(head.clone()),
            schema: pinned.schema.clone(),
            files: files.collect(),
        };
        let changed = Base::new(pinned.driver.clone(), plan).await?;
        let candidates = self.reads.keys.candidates(&changed)?;
        let coverage = self.reads.condition.as_ref().map(|it| it.coverage(&changed.bounds()));
        let mut is_lost = differences.iter().any(|it| Effect::Merge.conflicts_with(*it));
        for (index, file_group) in changed.file_groups().iter().enumerate() {
            if is_lost {
                break;
            }
            let new: Vec<_> =
                file_group.files.layers.iter().filter(|it| is_new(&it.file)).collect();
            let may_hold = coverage.as_ref().is_some_and(|it| it[index] != Coverage::None);
            let by_statistics = (candidates.binary_search(&index).is_ok(), may_hold);
            let may_match = self.may_match(&changed, file_group, by_statistics);
            let difference = match identities(file_group).iter().find_map(|file| intact.get(file)) {
                None => Difference::Added { may_match: may_match.await? },
                Some(old) => {
                    let sets_keys = self.reads.keys.columns.is_empty()
                        || self.holds_any(&new, self.deciding_columns());
                    Difference::Patched {
                        is_matched: self.reads.matched.contains(old),
                        shares_columns: self.holds_any(&new, &self.reads.columns),
                        may_match: sets_keys && may_match.await?,
                    }
                }
            };
            is_lost = Effect::Merge.conflicts_with(difference);
            differences.push(difference);
        }
        Ok(differences)
    }

    /// The difference between a file as it was and as it is, if that is only more deleted rows.
    async fn marked(
        &self,
        head: &LogEntry,
        (old, new): (&DataFile, &DataFile),
        marks: &[Marks],
    ) -> ReadResult<Option<Difference>> {
        let Pinned { driver, schema, .. } = &*self.base.0;
        if (DataFile { deletes: new.deletes.clone(), ..old.clone() }).key() != new.key() {
            return Ok(None);
        }
        let storage = &*driver.table.files.storage;
        // The old vector may have expired with the base.
        let Some(before) = unless_missing(deleted_rows(storage, old).await)? else {
            return Ok(None);
        };
        let now = deleted_rows(storage, new).await?;
        if !before.is_subset(&now) {
            return Ok(None);
        }
        let gone = now - before;
        let meets_own =
            marks.iter().any(|own| own.file.path == old.path && !own.positions.is_disjoint(&gone));
        if meets_own || gone.is_empty() {
            return Ok(Some(Difference::Marked { is_matched: meets_own }));
        }
        // A row that was matched and left as it is shows in no mark, so the keys are asked.
        let mut others = Positions::new();
        others.insert_range(0..old.rows);
        let only_gone =
            DataFile { deletes: Some(DeletionVector::inline(&(others - gone))), ..old.clone() };
        let plan =
            Plan { entry: Some(head.clone()), schema: schema.clone(), files: vec![only_gone] };
        let base = Base::new(driver.clone(), plan).await?;
        let is_matched = self.may_match(&base, &base.file_groups()[0], (true, true)).await?;
        Ok(Some(Difference::Marked { is_matched }))
    }

    fn holds_any<'a>(
        &self,
        layers: &[&Layer],
        columns: impl IntoIterator<Item = &'a usize>,
    ) -> bool {
        let mut fields = columns.into_iter().filter_map(|at| self.base.0.schema.fields().get(*at));
        fields.any(|field| layers.iter().any(|layer| layer.holds(field)))
    }

    /// The columns that tell whether a row is matched.
    fn deciding_columns(&self) -> impl Iterator<Item = &usize> {
        let Reads { keys, condition, .. } = &self.reads;
        keys.columns.iter().chain(condition.iter().flat_map(|it| it.columns()))
    }

    /// Whether a file group of `head` may hold a key of the source, or a row that satisfies the
    /// condition, given whether its statistics allow each.
    async fn may_match(
        &self,
        head: &Base,
        file_group: &AddressedGroup,
        (is_candidate, may_hold): (bool, bool),
    ) -> Result<bool> {
        // Under another schema, the keys may have been dropped and added again, or changed type.
        let schema = &self.base.0.schema;
        let has_same_keys = |layer: &Layer| {
            let mut fields = self.deciding_columns().filter_map(|at| schema.fields().get(*at));
            let written = layer.written.fields();
            layer.written.id() == schema.id()
                || fields.all(|key| {
                    written.iter().any(|it| it.id == key.id && it.data_type == key.data_type)
                })
        };
        if !file_group.files.layers.iter().all(has_same_keys) {
            return Ok(true);
        }
        if !(is_candidate || may_hold) || lock(&self.cleared).contains(&identities(file_group)) {
            return Ok(false);
        }
        let found = async {
            Ok::<_, Error>(
                (may_hold && self.has_satisfying_row(head, file_group).await?)
                    || (is_candidate && self.has_key(head, file_group).await?),
            )
        };
        match found.await {
            Ok(false) => {
                lock(&self.cleared).insert(identities(file_group));
                Ok(false)
            }
            Err(error) if error.kind() == ErrorKind::SnapshotExpired => Ok(true),
            found => found,
        }
    }

    async fn has_satisfying_row(&self, head: &Base, file_group: &AddressedGroup) -> Result<bool> {
        let Some(condition) = &self.reads.condition else { return Ok(false) };
        let rows = head.read(file_group.addresses(), condition.columns(), false);
        // A row on which it fails would fail the next try too, which then says why.
        let holds = |batch| !condition.holds(&batch).is_ok_and(|mask| mask.true_count() == 0);
        rows.try_any(|batch| std::future::ready(holds(batch))).await
    }

    async fn has_key(&self, head: &Base, file_group: &AddressedGroup) -> Result<bool> {
        let Reads { keys, test, .. } = &self.reads;
        let mut rows = head.read(file_group.addresses(), &keys.columns, false);
        match (&self.hashes, test) {
            (Some(hashes), _) => {
                while let Some(batch) = rows.try_next().await? {
                    if hashes.may_match(&batch)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            (None, Some(test)) => test.may_match(rows).await,
            (None, None) => Ok(true),
        }
    }
}
