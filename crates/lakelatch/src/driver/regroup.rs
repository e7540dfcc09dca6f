//! Making the new files of a keyed table fit for one snapshot. Spec: "Buckets".
//!
//! Tasks are written apart, so two may hold the same key, and where buckets are added as the table
//! grows, a key may lie in the wrong one. Only the files that do are written again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use lakelatch_core::sync::{gather, lock};
use lakelatch_core::{
    ChangeSet, DataFile, Error, PartitionValues, PrimaryKey, ReadResult, Removal, Result, Schema,
};
use lakelatch_data::{Moves, SortedFile, Versions, WriteSettings};
use lakelatch_format::DATA_PREFIX;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{BucketIndex, Draft, LogEntry, Operation, Origin};

use super::Driver;

/// What the tries of one call have worked out, which a lost race does not outdate.
#[derive(Debug, Default)]
pub(super) struct Regrouped {
    hashes: Mutex<BTreeMap<Path, Arc<[i32]>>>,
    moved: Mutex<BTreeMap<(Path, Moves), Vec<DataFile>>>,
    /// What takes the place of files whose keys overlap, which may be themselves.
    folded: Mutex<BTreeMap<Vec<Path>, Vec<DataFile>>>,
}

pub(super) struct Regroup<'a> {
    driver: &'a Driver,
    known: &'a Regrouped,
    parent: Option<&'a LogEntry>,
    schema: Arc<Schema>,
    keys: PrimaryKey,
}

impl<'a> Regroup<'a> {
    /// The work for a draft, if it adds new rows to a keyed table.
    pub(super) fn of(
        driver: &'a Driver,
        known: &'a Regrouped,
        draft: &'a Draft,
    ) -> Result<Option<Self>> {
        let (schema, parent) = (driver.table.schemas.current(), draft.parent.as_ref());
        let keys = schema.keys()?.filter(|_| draft.stamp.operation != Operation::Compact);
        Ok(keys.map(|keys| Self { driver, known, parent, schema, keys }))
    }

    /// Returns whether any file was replaced.
    pub(super) async fn apply(&self, changes: &mut ChangeSet) -> ReadResult<bool> {
        let before = paths(&changes.add);
        if self.keys.growth.is_some() {
            self.reassign(changes).await?;
        }
        self.fold(&mut changes.add).await?;
        Ok(paths(&changes.add) != before)
    }

    /// Moves each key to the bucket that it has, and records those that are new.
    async fn reassign(&self, changes: &mut ChangeSet) -> ReadResult<()> {
        let mut indexes = BTreeMap::new();
        for file in &changes.add {
            if !indexes.contains_key(&file.partition) {
                indexes.insert(
                    file.partition.clone(),
                    self.index(&file.partition, &changes.remove).await?,
                );
            }
        }
        for files in [&mut changes.add, &mut changes.changelog] {
            let hashes = gather(files.iter().map(|file| self.hashes(file))).await?;
            for (file, hashes) in std::mem::take(files).into_iter().zip(hashes) {
                let (index, written) =
                    (indexes.entry(file.partition.clone()).or_default(), file.bucket.number);
                let assigned = hashes.iter().map(|hash| (*hash, index.reassign(*hash, written)));
                match Moves::from_iter(assigned.filter(|(_, bucket)| *bucket != written)) {
                    moves if moves.is_empty() => files.push(file),
                    moves => files.extend(self.moved(file, moves).await?),
                }
            }
        }
        let added = indexes.into_iter().map(|(partition, index)| (partition, index.added()));
        changes.new_keys = added.filter(|(_, added)| !added.is_empty()).collect();
        Ok(())
    }

    async fn index(
        &self,
        partition: &PartitionValues,
        removal: &Removal,
    ) -> ReadResult<BucketIndex> {
        let is_overwritten =
            matches!(removal, Removal::Partitions(scope) if scope.holds(partition));
        let Some(parent) = self.parent.filter(|_| !is_overwritten) else {
            return Ok(BucketIndex::default());
        };
        Ok(BucketIndex::new(self.driver.table.snapshots.key_hashes(parent, partition).await?))
    }

    async fn hashes(&self, file: &DataFile) -> ReadResult<Arc<[i32]>> {
        if let Some(hashes) = lock(&self.known.hashes).get(&file.path) {
            return Ok(hashes.clone());
        }
        let hashes: Arc<[_]> =
            self.reader(false)?.key_hashes(self.source(file).await?).await?.into();
        lock(&self.known.hashes).insert(file.path.clone(), hashes.clone());
        Ok(hashes)
    }

    async fn moved(&self, file: DataFile, moves: Moves) -> ReadResult<Vec<DataFile>> {
        let key = (file.path.clone(), moves);
        if let Some(files) = lock(&self.known.moved).get(&key) {
            return Ok(files.clone());
        }
        let (source, settings) = (self.source(&file).await?, self.settings(&file)?);
        let files = self.reader(true)?.move_keys(source, &key.1, settings).await?;
        lock(&self.known.moved).insert(key, files.clone());
        Ok(files)
    }

    /// Makes one run of any files that have a tie.
    async fn fold(&self, files: &mut Vec<DataFile>) -> ReadResult<()> {
        if is_of_one_writer(files) {
            return Ok(());
        }
        let mut buckets = BTreeMap::<_, Vec<_>>::new();
        for file in files.iter() {
            buckets
                .entry((file.partition.clone(), file.bucket.number))
                .or_default()
                .push(file.clone());
        }
        let (reader, mut replaced) = (self.reader(false)?, BTreeMap::new());
        for files in buckets.into_values() {
            for group in reader.overlapping(files)?.into_iter().filter(|it| !is_of_one_writer(it)) {
                let (paths, folded) = (paths(&group), self.folded(&reader, group).await?);
                // What is folded stands where the last of its sources stood.
                if self::paths(&folded) != paths {
                    replaced.extend(paths.iter().map(|path| (path.clone(), Vec::new())));
                    replaced.extend(paths.last().map(|last| (last.clone(), folded)));
                }
            }
        }
        let listed =
            files.drain(..).flat_map(|file| replaced.remove(&file.path).unwrap_or(vec![file]));
        *files = listed.collect();
        Ok(())
    }

    async fn folded(&self, reader: &Versions, files: Vec<DataFile>) -> ReadResult<Vec<DataFile>> {
        let key = paths(&files);
        if let Some(files) = lock(&self.known.folded).get(&key) {
            return Ok(files.clone());
        }
        let sources = gather(files.iter().map(|file| self.source(file))).await?;
        let folded = match reader.has_tie(sources.clone()).await? {
            true => self.reader(true)?.fold_together(sources, self.settings(&files[0])?).await?,
            false => files,
        };
        lock(&self.known.folded).insert(key, folded.clone());
        Ok(folded)
    }

    /// A reader of whole rows, or else of their keys.
    fn reader(&self, is_whole: bool) -> Result<Versions> {
        let columns = (0..self.schema.fields().len()).filter(|_| is_whole).collect();
        Versions::new(
            self.driver.table.files.storage.clone(),
            self.schema.clone(),
            self.keys.clone(),
            columns,
        )
    }

    async fn source(&self, file: &DataFile) -> ReadResult<SortedFile> {
        let schema = self.driver.table.schemas.get(file.schema_id).await?;
        Ok(SortedFile { file: file.clone(), schema, is_own: true })
    }

    /// New files are named after one of their sources. They then belong to a task of this draft, and
    /// are no garbage while it can be published.
    fn settings(&self, source: &DataFile) -> Result<WriteSettings> {
        let (environment, branch_id) = (&self.driver.environment, self.driver.table.branch_id);
        let Origin::Task(owner) = Origin::of(&source.path, branch_id) else {
            return Err(Error::invalid(format_args!("{:?} belongs to no task", source.name())));
        };
        let prefix =
            format!("{DATA_PREFIX}{}{:016x}-", owner.mark(branch_id), environment.random()? as u64);
        Ok(WriteSettings { prefix, created_ms: environment.now_ms(), staging: None })
    }
}

fn paths(files: &[DataFile]) -> Vec<Path> {
    files.iter().map(|file| file.path.clone()).collect()
}

fn is_of_one_writer(files: &[DataFile]) -> bool {
    files.windows(2).all(|pair| pair[0].writer() == pair[1].writer())
}
