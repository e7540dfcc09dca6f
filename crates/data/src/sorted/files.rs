//! Writes folded versions as sorted data files, one bucket after the other.
//!
//! A file holds a key once. Where a key keeps several versions, the last goes to layer 0, the one
//! before it to layer 1, and so on. Each layer has files of its own. Only a file of the changelog
//! holds all versions.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{max, min, take_record_batch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use lakelatch_core::{
    Bucket, ColumnStats, DataFile, Datum, FileSource, FileStats, KeyRange, PartitionValues, Result,
    Schema, StatsMode,
};
use lakelatch_protocol::storage::Storage;
use parquet::file::metadata::ParquetMetaData;

use super::ROW_GROUP_SIZE;
use super::shape::{RowShape, SEQUENCE, deletes};
use crate::encode::Encoder;
use crate::layout::ParquetLayout;
use crate::sink::{Output, Sink, UPLOADS_MAX, overlap};
use crate::stats::column_stats;
use crate::{WriteSettings, Written, failed, widening};

/// One bucket of one partition.
pub(super) type PartitionBucket = (PartitionValues, Bucket);

/// The files of one attempt.
#[derive(Debug)]
pub struct SortedFiles {
    schema: Arc<Schema>,
    stored: Schema,
    shape: Arc<RowShape>,
    layout: ParquetLayout,
    sink: Sink,
    settings: WriteSettings,
    source: FileSource,
    /// The level of layer 0.
    level: i32,
    place: Option<PartitionBucket>,
    layers: Vec<LayerFiles>,
    /// Closed files with their last bytes, which are sent some at a time.
    closed: Vec<(Output, Bytes)>,
    files: Vec<DataFile>,
}

#[derive(Debug, Default)]
struct LayerFiles {
    open: Option<OpenFile>,
    files: Vec<DataFile>,
}

#[derive(Debug)]
struct OpenFile {
    encoder: Encoder,
    output: Output,
    /// These two are kept up to date with the rows so far.
    file: DataFile,
    key_range: KeyRange,
}

impl LayerFiles {
    fn memory_size(&self) -> usize {
        self.open.as_ref().map_or(0, |file| file.encoder.memory_size())
    }
}

impl SortedFiles {
    /// `shape` must hold all of the table's columns.
    pub(super) fn new(
        storage: Arc<dyn Storage>,
        schema: Arc<Schema>,
        shape: Arc<RowShape>,
        settings: WriteSettings,
        source: FileSource,
    ) -> Result<Self> {
        let stored = schema.with_system_fields(&shape.keys);
        Ok(Self {
            layout: ParquetLayout::new(&stored)?,
            sink: Sink::new(storage, settings.staging),
            level: if source == FileSource::Compact { shape.keys.top_level } else { 0 },
            place: None,
            layers: Vec::new(),
            closed: Vec::new(),
            files: Vec::new(),
            schema,
            stored,
            shape,
            settings,
            source,
        })
    }

    pub(super) fn at_level_zero(self) -> Self {
        Self { level: 0, ..self }
    }

    /// Adds all versions of some keys, which follow those that the bucket was given before.
    pub async fn write(&mut self, place: &PartitionBucket, batch: &RecordBatch) -> Result<()> {
        if self.place.as_ref() != Some(place) {
            self.end_bucket().await?;
            self.place = Some(place.clone());
        }
        if !self.shape.is_layered() || self.source == FileSource::Changelog {
            return self.write_layer(place, 0, batch).await;
        }
        let mut layers = Vec::<Vec<u32>>::new();
        for rows in self.shape.groups(batch)? {
            layers.resize_with(layers.len().max(rows.len()), Vec::new);
            layers.iter_mut().zip(rows.rev()).for_each(|(layer, row)| layer.push(row as u32));
        }
        for (layer, rows) in layers.into_iter().enumerate() {
            let rows = take_record_batch(batch, &UInt32Array::from(rows)).map_err(failed)?;
            self.write_layer(place, layer, &rows).await?;
        }
        Ok(())
    }

    async fn write_layer(
        &mut self,
        place: &PartitionBucket,
        at: usize,
        batch: &RecordBatch,
    ) -> Result<()> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        self.layers.resize_with(self.layers.len().max(at + 1), LayerFiles::default);
        let last_key = self.key(batch, last)?;
        let file = match self.layers[at].open.take() {
            Some(file) => file,
            None => self.open(place, at, self.key(batch, 0)?)?,
        };
        let OpenFile { encoder, file, key_range, .. } = self.layers[at].open.insert(file);
        let copies = self.shape.keys.columns.iter().map(|column| self.shape.place(*column));
        let columns: Vec<_> = copies.chain(SEQUENCE..batch.num_columns()).collect();
        encoder.write(&self.layout, &batch.project(&columns).map_err(failed)?).await?;
        let numbers = batch.column(SEQUENCE).as_primitive::<Int64Type>();
        file.min_sequence_number = file.min_sequence_number.min(min(numbers).unwrap_or(i64::MAX));
        file.max_sequence_number = file.max_sequence_number.max(max(numbers).unwrap_or(i64::MIN));
        *file.delete_row_count.get_or_insert(0) += deletes(batch).true_count() as i64;
        key_range.max = last_key;

        let size = encoder.row_group_size() as u64;
        let size_max = self.schema.options().parquet_block_size()?.unwrap_or(u64::MAX);
        if encoder.closed_size() as u64 + size >= self.schema.options().target_file_size()? {
            self.close(at).await?;
        } else if size >= size_max.min((ROW_GROUP_SIZE * widening(batch.num_columns())) as u64) {
            self.end_row_group(at).await?;
        }
        while self.layers.iter().map(LayerFiles::memory_size).sum::<usize>() > self.shape.budget / 8
            && let Some(largest) =
                (0..self.layers.len()).max_by_key(|at| self.layers[*at].memory_size())
        {
            self.end_row_group(largest).await?;
        }
        Ok(())
    }

    fn open(
        &self,
        (partition, bucket): &PartitionBucket,
        layer: usize,
        first_key: Vec<Option<Datum>>,
    ) -> Result<OpenFile> {
        let encoder = Encoder::new(&self.layout)?;
        let folder = self.schema.partitioner().new_folder(partition, bucket.number)?;
        let output = self.sink.begin(|number| {
            Ok(folder.join(&format!("{}{number}.parquet", self.settings.prefix))?)
        })?;
        let file = DataFile {
            bucket: *bucket,
            created_ms: Some(self.settings.created_ms),
            source: Some(self.source),
            // The files of a level above 0 must not overlap, so only one layer can be there.
            level: if layer == 0 { self.level } else { 0 },
            min_sequence_number: i64::MAX,
            max_sequence_number: i64::MIN,
            ..DataFile::new(output.path().clone(), 0, 0, self.schema.id(), partition.clone())
        };
        Ok(OpenFile {
            encoder,
            output,
            file,
            key_range: KeyRange { min: first_key, max: Vec::new() },
        })
    }

    /// The key of one row.
    fn key(&self, batch: &RecordBatch, row: usize) -> Result<Vec<Option<Datum>>> {
        let columns = self.shape.keys.columns.iter().map(|at| batch.column(self.shape.place(*at)));
        Ok(columns.map(|column| Datum::from_array(column, row)).collect::<Result<_, _>>()?)
    }

    async fn end_row_group(&mut self, layer: usize) -> Result<()> {
        let Some(file) = &mut self.layers[layer].open else { return Ok(()) };
        file.encoder.end_row_group().await?;
        // A little is held back, since a file that stays small then costs one request.
        if file.encoder.ready_size() > self.shape.batch_size() {
            self.sink.send(&mut file.output, file.encoder.take_ready(), false).await?;
        }
        Ok(())
    }

    async fn close(&mut self, layer: usize) -> Result<()> {
        let Some(file) = &mut self.layers[layer].open else { return Ok(()) };
        let footer = file.encoder.finish().await?;
        let Some(OpenFile { mut encoder, output, file, key_range }) =
            self.layers[layer].open.take()
        else {
            return Ok(());
        };
        let details = Arc::new(FileStats { columns: self.stats(&encoder, &footer), key_range });
        let (size, rows) =
            (encoder.closed_size() as u64, footer.file_metadata().num_rows().unsigned_abs());
        self.layers[layer].files.push(DataFile { size, rows, details, ..file });
        self.closed.push((output, encoder.take_ready()));
        let size: usize = self.closed.iter().map(|(_, bytes)| bytes.len()).sum();
        if self.closed.len() == UPLOADS_MAX || size > self.shape.budget / 16 {
            self.send_closed().await?;
        }
        Ok(())
    }

    /// The statistics of the table's columns, and in full those of the key's copies.
    fn stats(&self, encoder: &Encoder, footer: &ParquetMetaData) -> Vec<ColumnStats> {
        let (key, mut modes) = (&self.shape.keys, self.layout.stats_modes.clone());
        modes[..key.system_fields.len()].fill(StatsMode::None);
        modes[..key.copies().len()].fill(StatsMode::Full);
        column_stats(self.stored.fields(), &modes, encoder.null_counts(), footer)
    }

    async fn send_closed(&mut self) -> Result<()> {
        let sink = &self.sink;
        let closed = self.closed.iter_mut();
        overlap(closed.map(|(output, bytes)| sink.send(output, take(bytes), true)).collect())
            .await?;
        self.closed.clear();
        Ok(())
    }

    /// Lists older layers first, since of two equal versions the later file's wins.
    async fn end_bucket(&mut self) -> Result<()> {
        for layer in 0..self.layers.len() {
            self.close(layer).await?;
        }
        self.files.extend(take(&mut self.layers).into_iter().rev().flat_map(|it| it.files));
        Ok(())
    }

    /// Completes all files, durably unless they are staged.
    pub async fn finish(&mut self) -> Result<Written> {
        self.end_bucket().await?;
        self.send_closed().await?;
        Ok(Written {
            files: take(&mut self.files),
            staged: Vec::from_iter(self.sink.take_staged()),
        })
    }

    /// Removes the files written so far, also after a failure or after `finish`.
    pub async fn abort(&mut self) -> Result<()> {
        let open = take(&mut self.layers).into_iter().filter_map(|it| Some(it.open?.output));
        let mut outputs: Vec<_> = open.collect();
        outputs.extend(take(&mut self.closed).into_iter().map(|(output, _)| output));
        let mut outcome = Ok(());
        for output in &mut outputs {
            outcome = outcome.and(output.abort().await);
        }
        outcome.and(self.sink.remove_all().await)
    }
}
