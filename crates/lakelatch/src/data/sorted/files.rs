//! Writes folded versions as Paimon's keyed data files, one bucket after the other.
//!
//! A file holds a key once. Where a key keeps several versions, the last goes to layer 0, the one
//! before it to layer 1, and so on. Each layer has files of its own.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{max, min, take_record_batch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use lakelatch_paimon::manifest::{DataFile, Entry, FileSource, Stats};
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::row::{self, Datum};
use lakelatch_paimon::schema::{Schema, StatsMode};
use lakelatch_protocol::storage::{Path, Storage};
use parquet::file::metadata::ParquetMetaData;

use super::ROW_GROUP_SIZE;
use super::shape::{SEQUENCE, Shape, deletes};
use crate::data::encode::Encoder;
use crate::data::layout::Layout;
use crate::data::sink::{Output, Sink, UPLOADS_MAX, overlap};
use crate::data::stats::value_stats;
use crate::data::{WriteSettings, Written, failed};
use crate::error::Result;

/// One bucket of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub(crate) partition: Vec<u8>,
    pub(crate) number: i32,
    /// How many buckets the partition has.
    pub(crate) count: i32,
}

/// The files of one attempt.
#[derive(Debug)]
pub(crate) struct SortedFiles {
    schema: Arc<Schema>,
    stored: Schema,
    shape: Arc<Shape>,
    layout: Layout,
    partitioner: Partitioner,
    sink: Sink,
    settings: WriteSettings,
    source: FileSource,
    bucket: Option<Bucket>,
    layers: Vec<Layer>,
    /// Closed files with their last bytes, which are sent some at a time.
    closed: Vec<(Output, Bytes)>,
    entries: Vec<Entry>,
}

#[derive(Debug, Default)]
struct Layer {
    open: Option<OpenFile>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct OpenFile {
    encoder: Encoder,
    output: Output,
    /// Kept up to date with the keys, sequence numbers and deletes so far.
    entry: Entry,
}

impl Layer {
    fn memory_size(&self) -> usize {
        self.open.as_ref().map_or(0, |file| file.encoder.memory_size())
    }
}

impl SortedFiles {
    /// `shape` must hold all of the table's columns.
    pub(super) fn new(
        storage: Arc<dyn Storage>,
        schema: Arc<Schema>,
        shape: Arc<Shape>,
        settings: WriteSettings,
        source: FileSource,
    ) -> Result<Self> {
        let stored = schema.stored(&shape.keys);
        Ok(Self {
            layout: Layout::new(&stored)?,
            partitioner: Partitioner::new(&schema)?,
            sink: Sink::new(storage, settings.stage_locally),
            bucket: None,
            layers: Vec::new(),
            closed: Vec::new(),
            entries: Vec::new(),
            schema,
            stored,
            shape,
            settings,
            source,
        })
    }

    /// Adds all versions of some keys, which follow those that the bucket was given before.
    pub(crate) async fn write(&mut self, bucket: &Bucket, batch: &RecordBatch) -> Result<()> {
        if self.bucket.as_ref() != Some(bucket) {
            self.end_bucket().await?;
            self.bucket = Some(bucket.clone());
        }
        if !self.shape.is_layered() {
            return self.write_layer(bucket, 0, batch).await;
        }
        let mut layers = Vec::<Vec<u32>>::new();
        for rows in self.shape.groups(batch)? {
            layers.resize_with(layers.len().max(rows.len()), Vec::new);
            layers.iter_mut().zip(rows.rev()).for_each(|(layer, row)| layer.push(row as u32));
        }
        for (layer, rows) in layers.into_iter().enumerate() {
            let rows = take_record_batch(batch, &UInt32Array::from(rows)).map_err(failed)?;
            self.write_layer(bucket, layer, &rows).await?;
        }
        Ok(())
    }

    async fn write_layer(&mut self, bucket: &Bucket, at: usize, batch: &RecordBatch) -> Result<()> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        self.layers.resize_with(self.layers.len().max(at + 1), Layer::default);
        let last_key = self.key(batch, last)?;
        let file = match self.layers[at].open.take() {
            Some(file) => file,
            None => self.open(bucket, at, self.key(batch, 0)?)?,
        };
        let OpenFile { encoder, entry: Entry { file, .. }, .. } = self.layers[at].open.insert(file);

        let copies = self.shape.keys.columns.iter().map(|column| self.shape.place(*column));
        let columns: Vec<_> = copies.chain(SEQUENCE..batch.num_columns()).collect();
        encoder.write(&self.layout, &batch.project(&columns).map_err(failed)?).map_err(failed)?;
        let numbers = batch.column(SEQUENCE).as_primitive::<Int64Type>();
        file.min_sequence_number = file.min_sequence_number.min(min(numbers).unwrap_or(i64::MAX));
        file.max_sequence_number = file.max_sequence_number.max(max(numbers).unwrap_or(i64::MIN));
        *file.delete_row_count.get_or_insert(0) += deletes(batch).true_count() as i64;
        file.max_key = last_key;

        let size = encoder.row_group_size() as u64;
        let size_max = self.schema.parquet_block_size()?.unwrap_or(u64::MAX);
        if encoder.closed_size() as u64 + size >= self.schema.target_file_size()? {
            self.close(at).await?;
        } else if size >= size_max.min(ROW_GROUP_SIZE as u64) {
            self.end_row_group(at).await?;
        }
        while self.layers.iter().map(Layer::memory_size).sum::<usize>() > self.shape.budget / 8
            && let Some(largest) =
                (0..self.layers.len()).max_by_key(|at| self.layers[*at].memory_size())
        {
            self.end_row_group(largest).await?;
        }
        Ok(())
    }

    fn open(&self, bucket: &Bucket, layer: usize, first_key: Vec<u8>) -> Result<OpenFile> {
        let (schema_id, created_ms) = (self.schema.id(), self.settings.created_ms);
        let mut file = DataFile::appended("", 0, 0, Stats::empty(), None, schema_id, created_ms);
        (file.min_key, file.source) = (first_key, Some(self.source));
        (file.min_sequence_number, file.max_sequence_number) = (i64::MAX, i64::MIN);
        // The files of a level above 0 must not overlap, so only one layer can be there.
        if self.source == FileSource::Compact && layer == 0 {
            file.level = self.shape.keys.top_level;
        }
        let entry = Entry::appended(bucket.partition.clone(), file);
        let mut entry = Entry { bucket: bucket.number, total_buckets: bucket.count, ..entry };
        let encoder = Encoder::new(&self.layout).map_err(failed)?;
        let output = self.sink.begin(|number| {
            entry.file.name = format!("{}{number}.parquet", self.settings.prefix);
            Ok(Path::parse(&entry.path(&self.partitioner)?)?)
        })?;
        Ok(OpenFile { encoder, output, entry })
    }

    /// The key of one row, as a manifest holds it.
    fn key(&self, batch: &RecordBatch, row: usize) -> Result<Vec<u8>> {
        let (mut values, mut types) = (Vec::new(), Vec::new());
        for at in &self.shape.keys.columns {
            values.push(Datum::from_array(batch.column(self.shape.place(*at)), row)?);
            types.push(self.schema.fields()[*at].data_type.clone());
        }
        Ok(row::encode(&values, &types))
    }

    async fn end_row_group(&mut self, layer: usize) -> Result<()> {
        let Some(file) = &mut self.layers[layer].open else { return Ok(()) };
        file.encoder.end_row_group().map_err(failed)?;
        // A little is held back, since a file that stays small then costs one request.
        if file.encoder.ready_size() > self.shape.batch_size() {
            self.sink.send(&mut file.output, file.encoder.take_ready(), false).await?;
        }
        Ok(())
    }

    async fn close(&mut self, layer: usize) -> Result<()> {
        let Some(file) = &mut self.layers[layer].open else { return Ok(()) };
        let footer = file.encoder.finish().map_err(failed)?;
        let Some(OpenFile { mut encoder, output, mut entry }) = self.layers[layer].open.take()
        else {
            return Ok(());
        };
        self.describe(&mut entry.file, &encoder, &footer);
        self.layers[layer].entries.push(entry);
        self.closed.push((output, encoder.take_ready()));
        let size: usize = self.closed.iter().map(|(_, bytes)| bytes.len()).sum();
        if self.closed.len() == UPLOADS_MAX || size > self.shape.budget / 16 {
            self.send_closed().await?;
        }
        Ok(())
    }

    fn describe(&self, file: &mut DataFile, encoder: &Encoder, footer: &ParquetMetaData) {
        let (fields, key_count) = (self.stored.fields(), self.shape.keys.columns.len());
        let stats = |modes: &[StatsMode]| value_stats(fields, modes, encoder.null_counts(), footer);
        let mut modes = self.layout.stats_modes.clone();
        let column_count = self.schema.fields().len();
        modes[..fields.len() - column_count].fill(StatsMode::None);
        let (of_values, names) = stats(&modes);
        file.value_stats = of_values;
        file.value_stats_columns = names.filter(|names| names.len() < column_count);
        file.key_stats = stats(&vec![StatsMode::Full; key_count]).0;
        file.size = encoder.closed_size() as u64;
        file.rows = footer.file_metadata().num_rows().unsigned_abs();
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
        self.entries.extend(take(&mut self.layers).into_iter().rev().flat_map(|it| it.entries));
        Ok(())
    }

    /// Completes all files, durably unless they are staged.
    pub(crate) async fn finish(&mut self) -> Result<Written> {
        self.end_bucket().await?;
        self.send_closed().await?;
        Ok(Written { entries: take(&mut self.entries), staged: self.sink.take_staged() })
    }

    /// Removes the files written so far, also after a failure or after `finish`.
    pub(crate) async fn abort(&mut self) -> Result<()> {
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
