//! Reads one data file, a row group at a time.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow::compute::filter;
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use lakelatch_core::types::Field;
use lakelatch_core::{DataFile, Datum, DeleteFile, Error, ErrorKind, ReadError, Schema, describe};
use lakelatch_protocol::storage::{Path, Storage};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;

use super::batching::BatchLimits;
use super::by_id::IdLookup;
use super::calendar::Calendar;
use super::decode::{Columns, RowGroup};
use super::deleted::Deleted;
use super::evolve::{Positions, Stored, Unreadable};
use super::int96;
use super::source::Fetched;

const BATCH_LIMITS: BatchLimits = BatchLimits { rows: 8192, size: 8 << 20 };
/// The length of the footer, and the magic number.
pub(super) const TRAILER_SIZE: u64 = 8;

pub(super) type Result<T, E = ReadError> = std::result::Result<T, E>;

/// The rows of `file`, which was written with `file_schema`, as the columns of `table_schema` at
/// the positions in `projection`. With no columns, the batches only count rows.
pub fn read_file(
    storage: Arc<dyn Storage>,
    file: &DataFile,
    file_schema: Arc<Schema>,
    table_schema: Arc<Schema>,
    projection: &[usize],
) -> impl Stream<Item = Result<RecordBatch>> + Send + 'static + use<> {
    read_rows(storage, file, (&file_schema, &table_schema), projection, 0..file.live_rows())
}

/// Like [`read_file`], for the rows at some `positions`, in which deleted rows do not count. Row
/// groups outside them are not fetched.
pub fn read_rows(
    storage: Arc<dyn Storage>,
    file: &DataFile,
    schemas: (&Arc<Schema>, &Arc<Schema>),
    projection: &[usize],
    positions: Range<u64>,
) -> impl Stream<Item = Result<RecordBatch>> + Send + 'static + use<> {
    read_within(storage, file, schemas, projection, positions, BATCH_LIMITS)
}

/// Like [`read_rows`], in batches of a given length.
pub(super) fn read_within(
    storage: Arc<dyn Storage>,
    file: &DataFile,
    (file_schema, table_schema): (&Arc<Schema>, &Arc<Schema>),
    projection: &[usize],
    positions: Range<u64>,
    limits: BatchLimits,
) -> impl Stream<Item = Result<RecordBatch>> + Send + 'static + use<> {
    let wanted = projection.iter().map(|&index| table_schema.fields().get(index).cloned());
    let wanted: Option<Vec<_>> = wanted.collect();
    let (file_schema, given, by_id) = match &table_schema.capabilities().field_ids {
        Some(ids) => {
            let lookup = IdLookup::new(ids.clone(), file.identity_values(file_schema));
            (table_schema.clone(), Vec::new(), Some(lookup))
        }
        None => (file_schema.clone(), given_values(file, file_schema), None),
    };
    let file = file.clone();
    let open = async move {
        let no_column = || ReadError::Failed(Error::invalid("the table lacks a projected column"));
        let wanted = wanted.ok_or_else(no_column)?;
        let (deleted, positions) = Deleted::of(&*storage, &file, positions).await?;
        let request = ReadRequest {
            wanted,
            given,
            by_id,
            limits,
            ..ReadRequest::new(storage, file.path, file_schema)
        };
        let reader =
            BatchReader { deleted, ..request.open(file.size, file.rows, positions).await? };
        Ok::<_, ReadError>(reader.into_stream())
    };
    stream::once(open).try_flatten()
}

fn given_values(file: &DataFile, schema: &Schema) -> Vec<(String, Option<Datum>)> {
    schema.partition_keys().iter().cloned().zip(file.partition.iter().cloned()).collect()
}

/// How many rows a file has, by its footer.
pub async fn count_rows(
    storage: Arc<dyn Storage>,
    path: Path,
    size: u64,
    file_schema: Arc<Schema>,
) -> Result<u64> {
    Ok(ReadRequest::new(storage, path, file_schema).footer(size).await?.2)
}

/// The rows of a delete file in a table with this `schema`. It must hold all that is `wanted`.
pub(super) async fn read_delete_file(
    storage: &Arc<dyn Storage>,
    file: &DeleteFile,
    schema: &Arc<Schema>,
    wanted: Vec<Field>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let request = ReadRequest::new(storage.clone(), file.path.clone(), schema.clone());
    let Some(ids) = schema.capabilities().field_ids.clone() else {
        return Err(request.unsupported("delete files need a table that is read by field id"));
    };
    let request = ReadRequest { wanted, by_id: Some(IdLookup::strict(ids)), ..request };
    Ok(request.open(file.size, file.rows, 0..file.rows).await?.into_stream().boxed())
}

pub(super) struct ReadRequest {
    storage: Arc<dyn Storage>,
    path: Path,
    file_schema: Arc<Schema>,
    wanted: Vec<Field>,
    limits: BatchLimits,
    /// The file's partition values by column.
    given: Vec<(String, Option<Datum>)>,
    /// What finds its fields, if `file_schema` does not describe it.
    by_id: Option<IdLookup>,
    /// Whether the file is a user's, and no part of the table yet.
    is_input: bool,
}

pub(super) struct BatchReader {
    request: ReadRequest,
    schema: SchemaRef,
    tail: Fetched,
    footer: ArrowReaderMetadata,
    calendar: Calendar,
    columns: Columns,
    next_row_group: usize,
    /// The rows of the current row group, unless no column is read.
    batches: Option<RowGroup>,
    rows_left: u64,
    /// The wanted rows, counted from the start of the next row group.
    positions: Range<u64>,
    deleted: Option<Deleted>,
}

impl ReadRequest {
    /// For no column of a table's file.
    fn new(storage: Arc<dyn Storage>, path: Path, file_schema: Arc<Schema>) -> Self {
        let (wanted, given, limits) = (Vec::new(), Vec::new(), BATCH_LIMITS);
        Self { storage, path, file_schema, wanted, given, limits, by_id: None, is_input: false }
    }

    /// For all columns of a user's file, whose folders may give some. Any column may hold nulls.
    pub(super) fn of_input(
        storage: Arc<dyn Storage>,
        path: Path,
        file_schema: Arc<Schema>,
        given: Vec<(String, Option<Datum>)>,
    ) -> Self {
        let mut wanted = file_schema.fields().to_vec();
        wanted.iter_mut().for_each(|field| field.data_type.nullable = true);
        Self { wanted, given, is_input: true, ..Self::new(storage, path, file_schema) }
    }

    fn given(&self, name: &str) -> Option<Option<&Datum>> {
        self.given.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_ref())
    }

    /// The end of the file, its footer and its number of rows.
    pub(super) async fn footer(&self, size: u64) -> Result<(Fetched, ArrowReaderMetadata, u64)> {
        if self.file_schema.capabilities().names_file_formats
            && !self.is_input
            && !self.path.name().ends_with(".parquet")
        {
            return Err(self.unsupported("data files other than Parquet are not supported"));
        }
        let (storage, path) = (self.storage.as_ref(), &self.path);
        let too_short = || self.damaged("it is too short for its footer");
        let end = size.checked_sub(TRAILER_SIZE).ok_or_else(too_short)?;
        let tail = Fetched::tail(storage, path, size).await?;
        let trailer = tail.get(end..size).ok_or_else(too_short)?;
        let trailer = self.guard(|| FooterTail::try_from(&trailer[..]))?;
        if trailer.is_encrypted_footer() {
            return Err(self.unsupported("encrypted data files are not supported"));
        }
        let range = end.checked_sub(trailer.metadata_length() as u64).ok_or_else(too_short)?..end;
        let bytes = tail
            .with(storage, path, vec![range.clone()])
            .await?
            .get(range)
            .ok_or_else(too_short)?;
        let footer = self.guard(|| decode_footer(&bytes))?;
        let mut groups = footer.metadata().row_groups().iter();
        let found =
            groups.try_fold(0_u64, |sum, group| sum.checked_add(group.num_rows().try_into().ok()?));
        let found = found.ok_or_else(|| self.damaged("a row count is out of range"))?;
        Ok((tail, footer, found))
    }

    pub(super) async fn open(
        mut self,
        size: u64,
        row_count: u64,
        positions: Range<u64>,
    ) -> Result<BatchReader> {
        let (tail, footer, found) = self.footer(size).await?;
        if self.is_input || self.file_schema.capabilities().stores_partition_columns {
            self.given.retain(|(name, _)| footer.schema().field_with_name(name).is_err());
        }
        if found != row_count {
            return Err(self
                .damaged(format_args!("it has {found} rows, but the table records {row_count}")));
        }
        let notes = footer.metadata().file_metadata().key_value_metadata();
        Ok(BatchReader {
            calendar: notes.map(|notes| Calendar::of(notes)).unwrap_or_default(),
            schema: Arc::new(ArrowSchema::new(Vec::from_iter(
                self.wanted.iter().map(Field::to_arrow),
            ))),
            columns: self.columns(&footer)?,
            request: self,
            tail,
            footer,
            next_row_group: 0,
            batches: None,
            rows_left: 0,
            positions,
            deleted: None,
        })
    }

    /// Selects the stored columns that are wanted.
    fn columns(&mut self, footer: &ArrowReaderMetadata) -> Result<Columns> {
        let stored = footer.schema().fields();
        if let Some(lookup) = &mut self.by_id {
            let roots =
                lookup.open(stored, &self.wanted).map_err(|cause| self.unsupported(cause))?;
            return Ok(Columns::new(footer.parquet_schema(), roots));
        }
        let positions = Positions::new(stored);
        let wanted: HashSet<_> = self.wanted.iter().map(|field| field.id).collect();
        let is_wanted =
            |field: &&Field| self.given(&field.name).is_none() && wanted.contains(&field.id);
        let mut roots = Vec::new();
        for field in self.file_schema.fields().iter().filter(is_wanted) {
            let name = &field.name;
            // A writer may leave out a column of nulls. But beside a column of unknown name it is
            // more likely misspelt.
            let is_null = || {
                if self.file_schema.capabilities().allows_extra_columns {
                    let name = field.stored_name().to_lowercase();
                    return stored.iter().all(|column| column.name().to_lowercase() != name);
                }
                stored.iter().all(|column| self.file_schema.field(column.name()).is_some())
            };
            match positions.of(field) {
                Some(root) => roots.push(root),
                None if field.is_found_by_id() => {
                    if !positions.has_ids() {
                        return Err(
                            self.damaged("the table finds columns by id, and it has no ids")
                        );
                    }
                }
                None if is_null() => {}
                None if self.file_schema.capabilities().allows_extra_columns => {
                    return Err(self.unsupported(format_args!(
                        "it has the column {name:?} in another letter case, which Spark reads and \
                         deltalake takes for nulls; rewrite the file with Spark"
                    )));
                }
                None => return Err(self.damaged(format_args!("it lacks the column {name:?}"))),
            }
        }
        Ok(Columns::new(footer.parquet_schema(), roots))
    }

    /// Runs a decoder that may panic on bad bytes. Its state is dropped with the failed stream.
    fn guard<T, E: Display>(&self, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(result) => {
                result.map_err(|cause| self.damaged(format_args!("{:?}", cause.to_string())))
            }
            Err(_) => Err(self.damaged("it is not valid Parquet")),
        }
    }

    fn damaged(&self, cause: impl Display) -> ReadError {
        ReadError::Failed(match self.is_input {
            true => Error::invalid(format_args!("it cannot be read as Parquet: {cause}")),
            false => Error::corrupt(describe(&self.path), cause),
        })
    }

    fn unsupported(&self, cause: impl Display) -> ReadError {
        let message = format!("cannot read {}: {cause}", describe(&self.path));
        ReadError::Failed(Error::new(ErrorKind::Unsupported, message))
    }
}

impl BatchReader {
    pub(super) fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        stream::try_unfold(self, |mut reader| async move {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        })
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(stored) = self.next_in_row_group()? {
                match self.without_deleted(stored)? {
                    live if live.is_empty() => continue,
                    live => return self.evolve(&live).map(Some),
                }
            }
            // Frees this row group before the next is fetched.
            self.batches = None;
            if self.next_row_group == self.footer.metadata().num_row_groups() {
                return Ok(None);
            }
            self.start_row_group().await?;
        }
    }

    fn without_deleted(&mut self, stored: StructArray) -> Result<StructArray> {
        let Some(deleted) = &mut self.deleted else { return Ok(stored) };
        let live = deleted.live_among(stored.len());
        self.request.guard(|| filter(&stored, &live).map(|rows| rows.as_struct().clone()))
    }

    fn next_in_row_group(&mut self) -> Result<Option<StructArray>> {
        let stored = match &mut self.batches {
            Some(batches) => self.request.guard(|| batches.next())?,
            None => (self.rows_left > 0).then(|| {
                StructArray::new_empty_fields(
                    self.rows_left.min(self.request.limits.rows) as usize,
                    None,
                )
            }),
        };
        let count = stored.as_ref().map_or(0, |stored| stored.len() as u64);
        if count > self.rows_left || (count == 0 && self.rows_left > 0) {
            return Err(self
                .request
                .damaged("its columns do not have the rows that its footer counts"));
        }
        self.rows_left -= count;
        Ok(stored.filter(|_| count > 0))
    }

    async fn start_row_group(&mut self) -> Result<()> {
        let (request, number) = (&self.request, self.next_row_group);
        let row_group = self.footer.metadata().row_group(number);
        self.next_row_group += 1;
        let (rows, Range { start, end }) =
            (row_group.num_rows().unsigned_abs(), self.positions.clone());
        self.positions = start.saturating_sub(rows)..end.saturating_sub(rows);
        self.rows_left = end.min(rows).saturating_sub(start);
        let mut ranges = Vec::new();
        for column in self.columns.chunks(row_group) {
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
            let range = self.tail.range_within(start, column.compressed_size());
            ranges.push(range.ok_or_else(|| request.damaged("a column lies outside the file"))?);
        }
        if ranges.is_empty() || self.rows_left == 0 {
            return Ok(());
        }
        let bytes = self.tail.with(request.storage.as_ref(), &request.path, ranges).await?;
        let rows = start as usize..(start + self.rows_left) as usize;
        let open = || self.columns.decode(bytes, &self.footer, number, rows, request.limits);
        self.batches = Some(request.guard(open)?);
        Ok(())
    }

    fn rebase(&self, stored: &StructArray) -> Result<StructArray> {
        let (request, (fields, mut columns, _)) = (&self.request, stored.clone().into_parts());
        for (field, column) in fields.iter().zip(&mut columns) {
            let rebased = request.guard(|| Ok::<_, Error>(self.calendar.rebase(column)))?;
            *column = rebased.map_err(|error| {
                let (name, cause) = (field.name(), error.cause);
                request.unsupported(format_args!("column {name:?} is not supported: {cause}"))
            })?;
        }
        request.guard(|| StructArray::try_new_with_length(fields, columns, None, stored.len()))
    }

    fn evolve(&self, stored: &StructArray) -> Result<RecordBatch> {
        let request = &self.request;
        let stored = &self.rebase(stored)?;
        let source = Stored::new(stored, request.file_schema.fields());
        let mut columns = Vec::with_capacity(request.wanted.len());
        for wanted in &request.wanted {
            if let Some(value) = request.given(&wanted.name) {
                columns.push(Datum::to_array(value, &wanted.data_type, stored.len())?);
                continue;
            }
            // The decoder does not validate all that it builds, so Arrow's kernels may panic too.
            let evolve = || {
                Ok::<_, Error>(match &request.by_id {
                    Some(lookup) => lookup.values(stored, source.positions(), wanted),
                    None => source.values(wanted),
                })
            };
            let name = &wanted.name;
            columns.push(request.guard(evolve)?.map_err(|fault| match fault {
                Unreadable::Damaged(error) => {
                    request.damaged(format_args!("column {name:?}: {}", error.cause))
                }
                Unreadable::Unsupported(cause) => {
                    request.unsupported(format_args!("column {name:?} is not supported: {cause}"))
                }
            })?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(stored.len()));
        request.guard(|| RecordBatch::try_new_with_options(self.schema.clone(), columns, &options))
    }
}

/// Leaves out the Arrow schema that some writers embed: the table's schema alone gives the types.
fn decode_footer(bytes: &[u8]) -> Result<ArrowReaderMetadata, ParquetError> {
    let stored = ParquetMetaDataReader::decode_metadata(bytes)?;
    let file = stored.file_metadata();
    let schema = SchemaDescriptor::new(int96::disguise(&file.schema_descr().root_schema_ptr())?);
    // Some writers leave the total at zero, and the decoder reads no more at once than it says.
    let rows = stored.row_groups().iter().map(|it| it.num_rows()).fold(0, i64::saturating_add);
    let notes = file.key_value_metadata().into_iter().flatten();
    let notes = notes.filter(|note| note.key != ARROW_SCHEMA_META_KEY).cloned().collect();
    let file = FileMetaData::new(file.version(), rows, None, Some(notes), Arc::new(schema), None);
    let footer = ParquetMetaData::new(file, stored.into_builder().take_row_groups());
    ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new())
}
