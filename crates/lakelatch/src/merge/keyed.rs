//! Updating and deleting by a condition in a table with a primary key.
//!
//! The satisfying rows are read, and written again as upserts or deletes of their keys. A later
//! commit is a conflict only if those rows are no longer the same, so compactions and upserts of
//! other rows pass.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakelatch_core::sync::lock;
use lakelatch_core::{
    DataFile, ErrorKind, FileKey, KIND_COLUMN, MergeEngine, PartitionValues, PrimaryKey,
    ReadResult, Result, Schema,
};
use lakelatch_data::{Digested, RowDigest, failed};
use lakelatch_format::TableStore;
use lakelatch_protocol::{Difference, LogEntry};

use super::{Base, Edits, MergeAttempt, Reads, SourceKeys, unsupported};
use crate::driver::{ConflictCheck, GroupFiles};
use crate::read::filter::{self, Predicate};
use crate::read::keyed;
use crate::read::plan::Plan;
use crate::write::body::{Body, Manner};
use crate::write::sequence::SequenceCheck;

/// New values for some columns of whole rows.
pub struct Update<'a> {
    /// The columns that are set, by index.
    pub columns: &'a [usize],
    /// Gives their values for a batch of rows.
    pub values: &'a (dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Sync),
}

impl std::fmt::Debug for Update<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Update").field(&self.columns).finish()
    }
}

type Place = (PartitionValues, i32);

/// The satisfying rows of each bucket, as a try has found them.
#[derive(Debug)]
pub(super) struct KeyedFootprint {
    base: Base,
    predicate: Arc<dyn Predicate>,
    /// The columns that it has read.
    columns: Vec<usize>,
    /// By bucket: the digest of those rows, and the last files that were found to give it.
    buckets: Mutex<BTreeMap<Place, (u128, BTreeSet<FileKey>)>>,
}

impl MergeAttempt {
    /// Whether the table has a primary key. Its rows then change through [`Self::change_keys`] alone.
    pub fn is_keyed(&self) -> bool {
        !self.base.0.schema.primary_keys().is_empty()
    }

    /// Updates the rows that satisfy a predicate, or else deletes them. Nothing is committed.
    pub async fn change_keys(
        &self,
        predicate: Arc<dyn Predicate>,
        update: Option<Update<'_>>,
    ) -> Result<(Edits, Reads)> {
        let (driver, schema) = (&self.base.0.driver, &self.base.0.schema);
        let keys = schema.keys()?.ok_or_else(|| unsupported("the table has no primary key"))?;
        let identifying = identifying(schema, &keys, update.as_ref())?;
        // A delete keeps no other value, since its file outlives the rows that it erases.
        let is_read = |at: &usize| update.is_some() || identifying.contains(at);
        let columns = (0..schema.fields().len()).filter(is_read).collect();
        let footprint = KeyedFootprint {
            base: self.base.clone(),
            predicate,
            columns,
            buckets: Mutex::default(),
        };
        let manner = Manner { digested: Digested::None, is_deleting: update.is_none() };
        let mut body = Body::new(driver, schema.clone(), Some(self.settings()?), manner)?;
        let (mut edits, mut count) = (Edits::new(self), 0);
        let written = async {
            let files = self.base.file_groups().iter().map(|group| group.files.top().clone());
            for (place, files) in buckets(files.collect())? {
                let (known, mut digest) = (keys_of(&files), footprint.digest());
                let mut rows = footprint.rows(self.base.0.entry.as_ref(), files).await?;
                while let Some(batch) = rows.try_next().await? {
                    digest.update(&batch).await?;
                    let changes =
                        update.as_ref().map_or(Ok(batch.clone()), |it| updated(&batch, it))?;
                    body.write(&changes, count).await?;
                    count += batch.num_rows() as u64;
                }
                lock(&footprint.buckets).insert(place, (digest.finish(), known));
            }
            body.finish(driver).await
        };
        edits.files = self.records(&Box::pin(written).await?.unwrap_or_default().files)?;
        *if update.is_some() { &mut edits.updated } else { &mut edits.deleted } = count;
        let mut reads = Reads::new(SourceKeys::none(), [], []);
        reads.keyed = Some(Arc::new(footprint));
        Ok((edits, reads))
    }
}

/// The columns that say which row is meant and whether it is the latest. It refuses a change that a
/// new version of the row would not bring about.
fn identifying(
    schema: &Schema,
    keys: &PrimaryKey,
    update: Option<&Update<'_>>,
) -> Result<Vec<usize>> {
    if keys.engine != MergeEngine::Deduplicate {
        return Err(unsupported(format_args!(
            "updating or deleting by a condition is not supported by the merge engine {:?}; \
             overwrite the table with the rows that it should have",
            keys.engine.name()
        )));
    }
    if keys.ignores_deletes && update.is_none() {
        return Err(unsupported(
            "the table has the option \"ignore-delete\", so no row can be deleted; overwrite it with \
             the rows that it should keep",
        ));
    }
    let is_fixed = |at: &usize| {
        schema.primary_keys().contains(&schema.fields()[*at].name)
            || keys.sequence_columns.contains(at)
    };
    match update.iter().flat_map(|update| update.columns).find(|at| is_fixed(at)) {
        Some(at) => Err(unsupported(format_args!(
            "updating {:?} is not supported, since it is part of the primary key or orders a key's \
             rows; write the new rows, and delete the old keys",
            schema.fields()[*at].name
        ))),
        None => Ok((0..schema.fields().len()).filter(is_fixed).collect()),
    }
}

fn updated(rows: &RecordBatch, update: &Update<'_>) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    for (at, values) in update.columns.iter().zip((update.values)(rows)?) {
        columns[*at] = values;
    }
    columns.push(Arc::new(StringArray::new_repeated("+U", rows.num_rows())));
    let kind = arrow::datatypes::Field::new(KIND_COLUMN, arrow::datatypes::DataType::Utf8, true);
    let fields =
        rows.schema_ref().fields().iter().map(|it| it.as_ref().clone().with_nullable(true));
    let schema = arrow::datatypes::Schema::new(Vec::from_iter(fields.chain([kind])));
    RecordBatch::try_new(Arc::new(schema), columns).map_err(failed)
}

fn buckets(files: Vec<DataFile>) -> Result<BTreeMap<Place, Vec<DataFile>>> {
    let placed =
        |files: Vec<DataFile>| ((files[0].partition.clone(), files[0].bucket.number), files);
    Ok(keyed::buckets(files)?.into_iter().map(placed).collect())
}

fn keys_of(files: &[DataFile]) -> BTreeSet<FileKey> {
    files.iter().map(DataFile::key).collect()
}

impl KeyedFootprint {
    fn digest(&self) -> RowDigest {
        let fields = self.base.0.schema.fields();
        RowDigest::new(&Vec::from_iter(self.columns.iter().map(|at| fields[*at].clone())))
    }

    /// The satisfying rows among the files of one bucket.
    async fn rows(
        &self,
        entry: Option<&LogEntry>,
        files: Vec<DataFile>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (driver, schema) = (&self.base.0.driver, self.base.0.schema.clone());
        let mut plan = Plan { entry: entry.cloned(), schema, files };
        filter::prune(driver, &mut plan, &*self.predicate).await?;
        filter::read(driver, plan, self.columns.clone(), self.predicate.clone()).await
    }

    /// Whether every bucket of `head` has the satisfying rows that the base had.
    async fn is_same(&self, head: &LogEntry, files: Vec<DataFile>) -> Result<bool> {
        let mut buckets = buckets(files)?;
        for place in lock(&self.buckets).keys() {
            buckets.entry(place.clone()).or_default();
        }
        for (place, files) in buckets {
            let (sum, known) = lock(&self.buckets).get(&place).cloned().unwrap_or_default();
            let (own, mut digest) = (keys_of(&files), self.digest());
            if own == known {
                continue;
            }
            // Read in the base's schema, a newer file would lose the columns that it has gained.
            for file in files.iter().filter(|file| !known.contains(&file.key())) {
                let written = self.base.0.driver.table.schemas.get(file.schema_id).await?;
                if written.fields() != self.base.0.schema.fields() {
                    return Ok(false);
                }
            }
            let mut rows = self.rows(Some(head), files).await?;
            while let Some(batch) = rows.try_next().await? {
                digest.update(&batch).await?;
            }
            if digest.finish() != sum {
                return Ok(false);
            }
            lock(&self.buckets).insert(place, (sum, own));
        }
        Ok(true)
    }
}

#[async_trait]
impl ConflictCheck for KeyedFootprint {
    async fn differences(
        &self,
        table: &TableStore,
        group: &GroupFiles,
        head: &LogEntry,
    ) -> ReadResult<Vec<Difference>> {
        if self.base.0.entry.as_ref() == Some(head) {
            return Ok(Vec::new());
        }
        let is_same = match self.is_same(head, table.snapshots.files_of(head).await?).await {
            // The next try reads a later snapshot, or says why the condition fails.
            Err(error)
                if matches!(error.kind(), ErrorKind::SnapshotExpired | ErrorKind::InvalidInput) =>
            {
                false
            }
            is_same => is_same?,
        };
        match self.base.0.schema.keys()? {
            Some(keys) if is_same && keys.is_ordered_by_number() => {
                SequenceCheck.differences(table, group, head).await
            }
            _ => Ok(vec![Difference::Added { may_match: !is_same }]),
        }
    }
}
