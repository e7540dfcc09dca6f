//! Writes one task's rows as data files, within a memory budget.
//!
//! The first few partitions get a file at once, and stream to it. Rows of the others wait in a
//! [`WaitingRows`] until the end, when they are written partition by partition. So any input,
//! however interleaved, gives one file per partition (more where it rolls), and few files are ever
//! open.
//!
//! The budget, `write-buffer-size`, is shared: a row group exists twice while it is ended, so those
//! of the open files get half of it, or a quarter beside a backlog, which gets the rest. The
//! store's own upload buffers come on top.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, TryStreamExt};
use lakelatch_core::{DataFile, Error, FileSource, FileStats, KeyRange, Result, Schema};
use lakelatch_protocol::storage::{Path, Storage};
use tokio::sync::Semaphore;

use super::backlog::WaitingRows;
use super::encode::Encoder;
use super::layout::{PAGE_SIZE, ParquetLayout};
use super::route::{PartitionFolder, Router};
use super::sink::{Output, Sink, Staged, UPLOADS_MAX, overlap};
use super::stats::{column_stats, leaf_count};
use super::{failed, slices, widening};

const BUDGET_DEFAULT: u64 = 32 << 20;
/// Keeps the backlog's columns within Arrow's 32-bit offsets.
const BUDGET_MAX: u64 = 1 << 30;
/// The most partitions that stream straight to their files.
const STREAMING_MAX: usize = 8;
/// Limits are checked after each slice of the input, which is no larger than this unless it is wide.
/// One of several pages a column keeps the cores evenly busy.
const SLICE_SIZE_MAX: usize = 4 << 20;

/// What a [`FileWriter`] needs beyond the table's options.
#[derive(Clone, Debug)]
pub struct WriteSettings {
    /// Files are named `<prefix><n>.parquet`, so this must be unique to the attempt.
    pub prefix: String,
    /// The creation time of the files, in milliseconds since 1970.
    pub created_ms: i64,
    /// Where files stay, if they are to come back as [`Staged`].
    pub staging: Option<Staging>,
}

/// Where files wait to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    /// In a local temporary file.
    Disk,
    /// In memory.
    Memory,
}

/// The files of a finished writer.
#[derive(Debug, Default)]
pub struct Written {
    /// One for each file, in the order of their partitions' first rows.
    pub files: Vec<DataFile>,
    /// The files themselves, under [`WriteSettings::staging`].
    pub staged: Vec<Staged>,
}

impl Written {
    /// Adds the files of another writer.
    pub fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.staged.extend(other.staged);
    }
}

/// Writes batches that have the table's types. Once a call has failed or was dropped, only `abort`
/// works.
#[derive(Debug)]
pub struct FileWriter {
    shared: WriterContext,
    router: Router,
    /// By partition number.
    series: Vec<Series>,
    streaming_count: usize,
    backlog: WaitingRows,
    /// The columns that no file holds, and their positions in a batch.
    void_columns: Vec<(usize, String)>,
    is_usable: bool,
}

#[derive(Debug)]
struct WriterContext {
    schema: Arc<Schema>,
    settings: WriteSettings,
    source: FileSource,
    layout: ParquetLayout,
    sink: Sink,
    /// One permit for each partition that may be encoded at a time, once the input has ended.
    encoders: Semaphore,
    budget: usize,
    file_size: usize,
    row_group_size: usize,
}

impl WriterContext {
    fn slice_size(&self) -> usize {
        let size =
            SLICE_SIZE_MAX.min(self.budget / 8) * widening(self.schema.fields().len()).min(4);
        size.min(self.file_size / 4).min(self.row_group_size / 4)
    }
}

impl FileWriter {
    /// A writer of files with this `schema`.
    pub fn new(
        storage: Arc<dyn Storage>,
        schema: Arc<Schema>,
        settings: WriteSettings,
    ) -> Result<Self> {
        let names = schema.fields().iter().map(|field| field.name.clone()).enumerate();
        let (void_columns, stored): (Vec<_>, Vec<_>) =
            names.partition(|(_, name)| schema.capabilities().void_columns.contains(name));
        let schema = match void_columns.is_empty() {
            true => schema,
            false => Arc::new(schema.project(&Vec::from_iter(stored.into_iter().map(|it| it.1)))),
        };
        let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let budget =
            size(schema.options().write_buffer_size()?.unwrap_or(BUDGET_DEFAULT).min(BUDGET_MAX));
        let leaves: usize = schema.fields().iter().map(|field| leaf_count(&field.data_type)).sum();
        // Each leaf of an open file also holds a compressor, which the encoder cannot count.
        let streaming_count = (budget / PAGE_SIZE / leaves.max(1)).clamp(1, STREAMING_MAX);
        Ok(Self {
            router: Router::new(&schema)?,
            series: Vec::new(),
            streaming_count,
            backlog: WaitingRows::new(schema.to_arrow()),
            void_columns,
            is_usable: true,
            shared: WriterContext {
                layout: ParquetLayout::new(&schema)?,
                sink: Sink::new(storage, settings.staging),
                encoders: Semaphore::new(streaming_count),
                budget,
                file_size: size(schema.options().target_file_size()?),
                row_group_size: size(schema.options().parquet_block_size()?.unwrap_or(u64::MAX)),
                schema,
                settings,
                source: FileSource::Append,
            },
        })
    }

    /// Makes a new writer put all rows into one file, in the folder of `other`.
    #[must_use]
    pub fn beside(mut self, other: &DataFile) -> Self {
        let (values, folder) = (other.partition.clone(), other.path.parent());
        self.router.fix(PartitionFolder { values, bucket: other.bucket, folder });
        self.shared.file_size = usize::MAX;
        self
    }

    /// Makes a new writer write files of the changelog, below `folder`.
    #[must_use]
    pub fn of_changelog(mut self, folder: Path) -> Self {
        self.router.move_to(folder);
        self.shared.source = FileSource::Changelog;
        self
    }

    /// Adds the rows of a batch that came from a [`LosslessCast`](super::LosslessCast).
    pub fn write<'a>(&'a mut self, batch: &'a RecordBatch) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.enter()?;
            for slice in slices(&self.without_void(batch)?, self.shared.slice_size()) {
                self.distribute(&slice).await?;
                self.keep_budget().await?;
            }
            self.is_usable = true;
            Ok(())
        })
    }

    /// Completes all files, durably unless they are staged. No rows give no file.
    pub fn finish(&mut self) -> BoxFuture<'_, Result<Written>> {
        Box::pin(async move {
            self.enter()?;
            let (shared, backlog) = (&self.shared, self.backlog.seal().await?);
            let waiting_count = self.series.len().saturating_sub(self.streaming_count);
            let budget = shared.budget / waiting_count.clamp(2, UPLOADS_MAX);
            let mut jobs = Vec::new();
            for (number, (series, partition)) in
                self.series.iter_mut().zip(self.router.partitions()).enumerate()
            {
                let backlog = &backlog;
                // Boxed, since all but a few only wait, and there may be very many.
                jobs.push(async move {
                    Box::pin(series.drain(shared, partition, backlog.rows(number).await?, budget))
                        .await
                });
            }
            overlap(jobs).await?;
            let files =
                take(&mut self.series).into_iter().flat_map(|series| series.files).collect();
            Ok(Written { files, staged: Vec::from_iter(self.shared.sink.take_staged()) })
        })
    }

    /// Removes the files written so far, also after a failure or after `finish`.
    pub async fn abort(&mut self) -> Result<()> {
        self.is_usable = false;
        let mut outcome = Ok(());
        for mut file in take(&mut self.series).into_iter().filter_map(|series| series.open) {
            outcome = outcome.and(file.output.abort().await);
        }
        outcome.and(self.shared.sink.remove_all().await)
    }

    /// Marks the writer unusable until the call succeeds, so that part of a batch is never kept.
    fn enter(&mut self) -> Result<()> {
        if take(&mut self.is_usable) {
            Ok(())
        } else {
            Err(Error::invalid(
                "this writer has ended or failed; write the task again with a new one",
            ))
        }
    }

    fn without_void(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut batch = batch.clone();
        for (at, name) in self.void_columns.iter().rev() {
            if batch.remove_column(*at).null_count() < batch.num_rows() {
                return Err(Error::invalid(format_args!(
                    "column {name:?} has the type void, and holds nothing but nulls; leave it out, \
                     or give it a type with the tool that made the table"
                )));
            }
        }
        Ok(batch)
    }

    async fn distribute(&mut self, batch: &RecordBatch) -> Result<()> {
        let runs = self.router.runs(batch)?;
        let partitions = self.router.partitions();
        self.series.resize_with(partitions.len(), Series::default);
        if let [(number, _)] = runs[..]
            && number < self.streaming_count
        {
            return self.series[number].write(&self.shared, &partitions[number], batch).await;
        }
        let (mut streaming, mut waiting) = (vec![Vec::new(); self.streaming_count], Vec::new());
        for (number, run) in runs {
            let rows = run.start as u32..run.end as u32;
            match streaming.get_mut(number) {
                Some(chosen) => chosen.extend(rows),
                None => waiting.extend(rows.map(|row| (number, row))),
            }
        }
        for (number, rows) in streaming.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty())
        {
            let rows = take_record_batch(batch, &UInt32Array::from(rows)).map_err(failed)?;
            self.series[number].write(&self.shared, &partitions[number], &rows).await?;
        }
        if waiting.is_empty() { Ok(()) } else { self.backlog.push(batch, &waiting) }
    }

    async fn keep_budget(&mut self) -> Result<()> {
        let budget = self.shared.budget;
        let streaming_budget = if self.backlog.is_empty() { budget / 2 } else { budget / 4 };
        if self.backlog.memory_size() > budget - streaming_budget {
            self.backlog.spill().await?;
        }
        let streaming = self.streaming_count.min(self.series.len());
        let streaming = &mut self.series[..streaming];
        while streaming.iter().map(Series::memory_size).sum::<usize>() > streaming_budget
            && let Some(largest) = streaming.iter_mut().max_by_key(|series| series.memory_size())
        {
            largest.end_row_group(&self.shared).await?;
        }
        Ok(())
    }
}

/// The files of one partition.
#[derive(Debug, Default)]
struct Series {
    open: Option<Box<OpenFile>>,
    files: Vec<DataFile>,
}

#[derive(Debug)]
struct OpenFile {
    encoder: Encoder,
    output: Output,
}

impl Series {
    fn memory_size(&self) -> usize {
        self.open.as_ref().map_or(0, |file| file.encoder.memory_size())
    }

    async fn write(
        &mut self,
        shared: &WriterContext,
        partition: &PartitionFolder,
        batch: &RecordBatch,
    ) -> Result<()> {
        let file = match &mut self.open {
            Some(file) => file,
            closed @ None => {
                let name = |number| format!("{}{number}.parquet", shared.settings.prefix);
                let output =
                    shared.sink.begin(|number| Ok(partition.folder.join(&name(number))?))?;
                let encoder = Encoder::new(&shared.layout)?;
                closed.insert(Box::new(OpenFile { encoder, output }))
            }
        };
        let encoder = &mut file.encoder;
        encoder.write(&shared.layout, batch).await?;
        let row_group_size = encoder.row_group_size();
        if encoder.closed_size() + row_group_size >= shared.file_size {
            self.close(shared, partition).await
        } else if row_group_size >= shared.row_group_size || encoder.is_row_group_full() {
            self.end_row_group(shared).await
        } else {
            Ok(())
        }
    }

    /// Writes a partition's waiting rows, and closes its last file.
    async fn drain(
        &mut self,
        shared: &WriterContext,
        partition: &PartitionFolder,
        mut rows: BoxStream<'_, Result<RecordBatch>>,
        budget: usize,
    ) -> Result<()> {
        let permit = shared.encoders.acquire().await;
        while let Some(batch) = rows.try_next().await? {
            for slice in slices(&batch, shared.slice_size()) {
                self.write(shared, partition, &slice).await?;
                if self.memory_size() > budget {
                    self.end_row_group(shared).await?;
                }
            }
        }
        // This frees the compressors, so the next partition is encoded while this one is sent.
        if let Some(file) = &mut self.open {
            file.encoder.end_row_group().await?;
        }
        drop(permit);
        self.close(shared, partition).await
    }

    async fn end_row_group(&mut self, shared: &WriterContext) -> Result<()> {
        let Some(file) = &mut self.open else { return Ok(()) };
        file.encoder.end_row_group().await?;
        // A little is held back, since a file that stays small then costs one request.
        if file.encoder.ready_size() > shared.budget / (4 * STREAMING_MAX) {
            shared.sink.send(&mut file.output, file.encoder.take_ready(), false).await?;
        }
        Ok(())
    }

    async fn close(&mut self, shared: &WriterContext, partition: &PartitionFolder) -> Result<()> {
        let Some(file) = &mut self.open else { return Ok(()) };
        let WriterContext { schema, settings, layout, sink, .. } = shared;
        let footer = file.encoder.finish().await?;
        let columns =
            column_stats(schema.fields(), &layout.stats_modes, file.encoder.null_counts(), &footer);
        let (path, size) = (file.output.path().clone(), file.encoder.closed_size() as u64);
        let rows = footer.file_metadata().num_rows().unsigned_abs();
        sink.send(&mut file.output, file.encoder.take_ready(), true).await?;
        self.files.push(DataFile {
            bucket: partition.bucket,
            created_ms: Some(settings.created_ms),
            source: Some(shared.source),
            details: Arc::new(FileStats { columns, key_range: KeyRange::default() }),
            ..DataFile::new(path, size, rows, schema.id(), partition.values.clone())
        });
        self.open = None;
        Ok(())
    }
}
