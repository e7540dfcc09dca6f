//! Reads the files of a bucket as one stream of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use futures::{StreamExt, TryStreamExt, future, stream};
use lakelatch_core::{
    DataFile, Error, ErrorKind, FileSource, MergeEngine, PrimaryKey, ReadResult, Result, Schema,
};
use lakelatch_protocol::storage::{Path, Storage};

use super::files::SortedFiles;
use super::fold::{Keep, blank_deletes, fold};
use super::merge::{SortedRun, merge};
use super::shape::{ROW_OVERHEAD, Role, RowShape, deletes, pick, without_deletes};
use super::{Batches, ROW_GROUP_SIZE};
use crate::batching::BatchLimits;
use crate::decode::DECOMPRESSOR_SIZE;
use crate::read::read_within;
use crate::stats::leaf_count;
use crate::{WriteSettings, failed};

/// What the names of a partial compaction's files hold.
const PARTIAL_MARK: &str = "tier-";
/// The size of a row group from Paimon's own writers, unless the table says otherwise.
const FOREIGN_ROW_GROUP_SIZE: u64 = 128 << 20;
/// What decoding one column takes beside its decompressor: at most a page and a dictionary.
const PAGES_SIZE: u64 = 512 << 10;

/// A data file, with what it takes to read it.
#[derive(Clone, Debug)]
pub struct SortedFile {
    /// The file.
    pub file: DataFile,
    /// The schema that it was written with.
    pub schema: Arc<Schema>,
    /// Whether Lakelatch wrote it.
    pub is_own: bool,
}

/// Reads buckets of one table, with some of its columns.
#[derive(Clone, Debug)]
pub struct Versions {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) schema: Arc<Schema>,
    stored: Arc<Schema>,
    pub(super) shape: Arc<RowShape>,
    projection: Arc<[usize]>,
}

impl Versions {
    /// A reader of the columns at the positions in `projection`.
    pub fn new(
        storage: Arc<dyn Storage>,
        schema: Arc<Schema>,
        keys: PrimaryKey,
        projection: Vec<usize>,
    ) -> Result<Self> {
        let stored = Arc::new(schema.with_system_fields(&keys));
        let shape = Arc::new(RowShape::new(&schema, keys, &projection, Role::Reader)?);
        Ok(Self { storage, schema, stored, shape, projection: projection.into() })
    }

    /// Whether reading these files takes so little that a few such buckets can be read at once.
    pub fn is_small(&self, files: &[SortedFile]) -> bool {
        let costs = files.iter().map(|file| self.overhead(file) + 2 * self.shape.batch_size());
        costs.sum::<usize>() <= self.shape.budget / 16
    }

    /// A bucket's rows, in the order of their keys. `files` are in commit order.
    pub fn rows(&self, files: Vec<SortedFile>) -> Result<Batches> {
        if is_merged(files.iter().map(|source| &source.file)) {
            return self.as_stored(files);
        }
        let (shape, projection) = (&self.shape, &self.projection);
        let schema = Arc::new(self.schema.to_arrow().project(projection).map_err(failed)?);
        let places: Vec<_> = projection.iter().map(|at| shape.place(*at)).collect();
        let rows = fold(shape.clone(), self.merged(files)?, Keep::Row).map(move |batch| {
            let batch = without_deletes(batch?)?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let rows =
                RecordBatch::try_new_with_options(schema.clone(), pick(&batch, &places), &options);
            ReadResult::Ok(rows.map_err(failed)?)
        });
        Ok(rows.try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed())
    }

    /// What must be kept of all of a bucket's files, for [`Self::files`].
    pub fn compacted(&self, files: Vec<SortedFile>) -> Result<Batches> {
        let versions = fold(self.shape.clone(), self.merged(files)?, Keep::Stored);
        // Under `sequence.field`, a delete also holds against older rows that are written later.
        if !self.shape.keys.sequence_columns.is_empty() {
            let shape = self.shape.clone();
            return Ok(versions.map(move |batch| Ok(blank_deletes(&shape, batch?)?)).boxed());
        }
        Ok(versions.map(|batch| Ok(without_deletes(batch?)?)).boxed())
    }

    /// A writer of compacted buckets. All columns must be read.
    pub fn files(&self, settings: WriteSettings) -> Result<SortedFiles> {
        self.writer(settings, FileSource::Compact)
    }

    /// What must be kept of the newest files of a bucket, for [`Self::partial_files`]. Deletes stay,
    /// since older files may hold their keys.
    pub fn partly_compacted(&self, files: Vec<SortedFile>) -> Result<Batches> {
        Ok(fold(self.shape.clone(), self.merged(files)?, Keep::Stored))
    }

    /// A writer of files that replace only the newest of a bucket, and so stay at level 0.
    pub fn partial_files(&self, mut settings: WriteSettings) -> Result<SortedFiles> {
        settings.prefix.push_str(PARTIAL_MARK);
        Ok(self.files(settings)?.at_level_zero())
    }

    /// Whether it is one of those.
    pub fn is_partial(file: &DataFile) -> bool {
        file.source == Some(FileSource::Compact) && file.name().contains(PARTIAL_MARK)
    }

    pub(super) fn writer(
        &self,
        settings: WriteSettings,
        source: FileSource,
    ) -> Result<SortedFiles> {
        let Self { storage, schema, shape, .. } = self.clone();
        SortedFiles::new(storage, schema, shape, settings, source)
    }

    /// Whether a bucket's files hold exactly its rows: one level above 0, without deletes.
    pub fn is_merged(files: &[DataFile]) -> bool {
        is_merged(files.iter())
    }

    fn as_stored(&self, mut files: Vec<SortedFile>) -> Result<Batches> {
        self.sort_by_key(&mut files)?;
        let (Self { storage, schema, projection, .. }, limits) = (self.clone(), self.limits());
        let rows = stream::iter(files).flat_map(move |SortedFile { file, schema: own, .. }| {
            let (schemas, all) = ((&own, &schema), 0..file.live_rows());
            read_within(storage.clone(), &file, schemas, &projection, all, limits)
        });
        Ok(rows.boxed())
    }

    /// All versions in a bucket's files, in order. Files that are not sorted are an error.
    pub fn merged(&self, files: Vec<SortedFile>) -> Result<Batches> {
        // A level above 0 is one run. Each file of level 0 is one.
        let (mut runs, mut levels) = (Vec::<Vec<SortedFile>>::new(), BTreeMap::new());
        for source in files {
            let level = source.file.level;
            let at =
                if level > 0 { *levels.entry(level).or_insert(runs.len()) } else { runs.len() };
            runs.resize_with(runs.len().max(at + 1), Vec::new);
            runs[at].push(source);
        }
        // A compaction commits after the writes that it overlaps, but its rows are older.
        runs.sort_by_key(|files| {
            (files[0].file.source != Some(FileSource::Compact), Self::is_partial(&files[0].file))
        });
        let runs = runs.into_iter().map(|files| self.run(files));
        Ok(merge(self.shape.clone(), runs.collect::<Result<_>>()?))
    }

    fn run(&self, mut files: Vec<SortedFile>) -> Result<SortedRun> {
        self.sort_by_key(&mut files)?;
        let others = if files.len() > 1 { " or another of its level" } else { "" };
        let name = format!("data file {:?}{others}", files[0].file.path.as_str());
        let overhead = files.iter().map(|file| self.overhead(file)).max().unwrap_or(0);
        let this = self.clone();
        let batches = stream::iter(files).flat_map(move |file| this.versions(file)).boxed();
        Ok(SortedRun { name, overhead, batches })
    }

    fn sort_by_key(&self, files: &mut Vec<SortedFile>) -> Result<()> {
        if files.len() > 1 {
            let fields = self.shape.keys.columns.iter().map(|at| &self.schema.fields()[*at]);
            let types: Vec<_> = fields.map(|field| field.data_type.clone()).collect();
            let keyed = files.drain(..).map(|it| Ok((it.file.details.key_range(&types)?.min, it)));
            let mut keyed = keyed.collect::<Result<Vec<_>>>()?;
            keyed.sort_by(|one, other| one.0.cmp(&other.0));
            files.extend(keyed.into_iter().map(|(_, file)| file));
        }
        Ok(())
    }

    /// How many Parquet columns are read.
    fn leaves(&self) -> usize {
        let fields = self.shape.columns.iter().map(|at| &self.schema.fields()[*at]);
        2 + fields.map(|field| leaf_count(&field.data_type)).sum::<usize>()
    }

    /// A footer does not show how wide packed numbers become, so the rows are limited too.
    fn limits(&self) -> BatchLimits {
        let size = self.shape.batch_size();
        let rows = (size / (ROW_OVERHEAD + 8 * self.leaves())).max(1);
        BatchLimits { rows: rows as u64, size: size as u64 }
    }

    /// The memory that reading a file takes beside its batches, from its metadata alone.
    fn overhead(&self, source: &SortedFile) -> usize {
        let stated = source.schema.options().parquet_block_size().ok().flatten();
        let row_group = match stated.unwrap_or(FOREIGN_ROW_GROUP_SIZE) {
            _ if source.is_own => ROW_GROUP_SIZE as u64 * 3 / 2,
            size => size,
        };
        let DataFile { size, rows, .. } = source.file;
        let pages = PAGES_SIZE.min(size.saturating_mul(4).saturating_add(rows.saturating_mul(8)));
        let columns = (DECOMPRESSOR_SIZE + pages) * self.leaves() as u64;
        usize::try_from(size.min(row_group).min(1 << 30) + columns).unwrap_or(usize::MAX >> 8)
    }

    /// The versions in one file. Keys come from the table's columns, as not all writers copy them.
    pub(super) fn versions(&self, SortedFile { file, schema, .. }: SortedFile) -> Batches {
        let (shape, limits) = (self.shape.clone(), self.limits());
        let written = match schema.keys() {
            Ok(keys) => Arc::new(schema.with_system_fields(keys.as_ref().unwrap_or(&shape.keys))),
            Err(error) => return stream::iter([Err(error.into())]).boxed(),
        };
        let first = shape.keys.columns.len();
        let values = shape.columns.iter().map(|at| first + 2 + at);
        let columns: Vec<_> = [first, first + 1].into_iter().chain(values).collect();
        let (storage, schemas, all) =
            (self.storage.clone(), (&written, &self.stored), 0..file.live_rows());
        let batches = read_within(storage, &file, schemas, &columns, all, limits);
        let stamp = stamp(&file).filter(|_| shape.keys.is_ordered);
        batches.map(move |batch| Ok(stamped(&shape, &batch?, stamp, &file.path)?)).boxed()
    }
}

fn is_merged<'a>(mut files: impl Iterator<Item = &'a DataFile>) -> bool {
    let mut level = None;
    files.all(|file| {
        file.level > 0
            && *level.get_or_insert(file.level) == file.level
            && file.delete_row_count == Some(0)
    })
}

/// The number that a commit gave all rows of a file. A compacted file's rows have their own, and
/// so have those from a writer that does not stamp, which shows in a range of numbers.
fn stamp(file: &DataFile) -> Option<i64> {
    let is_stamped = file.source != Some(FileSource::Compact)
        && file.min_sequence_number == file.max_sequence_number;
    is_stamped.then_some(file.min_sequence_number)
}

/// Turns stored rows, which begin with their number and their kind, into versions.
fn stamped(
    shape: &RowShape,
    rows: &RecordBatch,
    stamp: Option<i64>,
    path: &Path,
) -> Result<RecordBatch> {
    let numbers = rows.column(0).clone();
    let sequence: ArrayRef = match stamp {
        Some(stamp) => Arc::new(Int64Array::from_value(stamp, rows.num_rows())),
        None => numbers.clone(),
    };
    let versions = shape.batch([&[numbers, sequence], &rows.columns()[1..]].concat())?;
    let PrimaryKey { engine, ignores_deletes, .. } = &shape.keys;
    if *ignores_deletes {
        return without_deletes(versions);
    }
    if *engine != MergeEngine::Deduplicate && deletes(&versions).true_count() > 0 {
        let message = format!(
            "data file {:?} retracts rows, which is not supported with the merge engine {:?}; \
             compact the table with Paimon first",
            path.as_str(),
            engine.name()
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(versions)
}
