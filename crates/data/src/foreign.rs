//! A Parquet file of another writer, which is to become a data file as it is.
//!
//! No cast stands between such a file and the table's other readers, so it must hold each column
//! in the very type that Lakelatch would have written. If the table is read by field id, the
//! copy gets [a new footer](super::footer_ids).

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType as Arrow, Fields};
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::types::Field;
use lakelatch_core::{
    DataFile, Datum, Error, FileSource, FileStats, KeyRange, Result, Schema, quote,
};
use lakelatch_protocol::storage::{Path, Storage};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as Physical;
use parquet::schema::types::SchemaDescriptor;

use super::footer_ids::{self, NewFooter};
use super::layout::ParquetLayout;
use super::read::ReadRequest;
use super::route::Router;
use super::stats::{Measured, column_bounds, stats_of};
use super::{Batches, failed, int96, sink};

/// A file whose columns fit a table. Once all its rows have been read, it can be described.
pub struct ForeignFile {
    source: (Arc<dyn Storage>, Path),
    size: u64,
    rows: u64,
    schema: Arc<Schema>,
    layout: ParquetLayout,
    footer: ArrowReaderMetadata,
    new_footer: Option<NewFooter>,
    folders: Vec<(String, Option<Datum>)>,
    router: Router,
    /// For each column, its place in the footer if that has its bounds.
    leaves: Vec<Option<usize>>,
    /// For each column: its nulls, and its bounds unless the footer has them.
    seen: Vec<(usize, Measured)>,
}

impl ForeignFile {
    /// Checks the columns. `folders` has the values of the partition columns that its path names.
    ///
    /// A file that is only replayed may have narrower types than the table has by now.
    pub async fn open(
        (storage, path): (Arc<dyn Storage>, Path),
        schema: Arc<Schema>,
        folders: Vec<(String, Option<Datum>)>,
        is_replay: bool,
    ) -> Result<Self> {
        let (size, layout) = (storage.size(&path).await?, ParquetLayout::new(&schema)?);
        let request =
            ReadRequest::of_input(storage.clone(), path.clone(), schema.clone(), Vec::new());
        let (_, footer, rows) = request.footer(size).await?;
        let own = SchemaDescriptor::new(int96::disguise(&layout.root).map_err(failed)?);
        let own = parquet_to_arrow_schema(&own, None).map_err(failed)?;
        check_columns(footer.schema().fields(), own.fields(), !is_replay)?;
        let is_absent = |key: &&String| {
            folders.iter().all(|it| it.0 != **key) && footer.schema().index_of(key).is_err()
        };
        if let Some(key) = schema.partition_fields().iter().map(|it| &it.name).find(is_absent) {
            return Err(Error::invalid(format_args!(
                "it lacks the partition column {}, and lies in no folder that is named {key}=VALUE",
                quote(key)
            )));
        }
        let new_footer = match schema.capabilities().field_ids.as_deref().filter(|_| !is_replay) {
            Some(ids) => {
                Some(footer_ids::with_ids((&*storage, &path), size, &layout.root, ids).await?)
            }
            None => None,
        };
        let (router, seen) =
            (Router::new(&schema)?, vec![Default::default(); schema.fields().len()]);
        let leaves =
            schema.fields().iter().map(|it| leaf_with_bounds(&footer, &layout, it)).collect();
        Ok(Self {
            source: (storage, path),
            size,
            rows,
            schema,
            layout,
            footer,
            new_footer,
            folders,
            router,
            seen,
            leaves,
        })
    }

    /// Whether it stores this column.
    pub fn has(&self, column: &str) -> bool {
        self.footer.schema().index_of(column).is_ok()
    }

    /// Its rows, with all of the table's columns. Each batch must be shown to [`ForeignFile::observe`].
    pub async fn rows(&self) -> Result<Batches> {
        let (storage, path) = self.source.clone();
        let request =
            ReadRequest::of_input(storage, path, self.schema.clone(), self.folders.clone());
        Ok(request.open(self.size, self.rows, 0..self.rows).await?.into_stream().err_into().boxed())
    }

    /// Fails if the rows so far are of more than one partition.
    pub fn observe(&mut self, batch: &RecordBatch) -> Result<()> {
        self.router.runs(batch)?;
        if let [one, other, ..] = self.router.partitions() {
            return Err(Error::invalid(format_args!(
                "it has rows for both {:?} and {:?}; write one file for each, or append its rows",
                one.folder.as_str(),
                other.folder.as_str()
            )));
        }
        for (at, (field, column)) in self.schema.fields().iter().zip(batch.columns()).enumerate() {
            self.seen[at].0 += column.null_count();
            if self.leaves[at].is_none() {
                self.seen[at].1.add(column, &field.data_type.kind)?;
            }
        }
        Ok(())
    }

    /// What it is as the data file `name`, unless it has no rows.
    pub fn describe(&self, name: &str, created_ms: i64) -> Result<Option<DataFile>> {
        let Some(partition) = self.router.partitions().first() else { return Ok(None) };
        let columns = self.schema.fields().iter().enumerate().filter_map(|(at, field)| {
            let bounds = || match self.leaves[at] {
                Some(leaf) => column_bounds(self.footer.metadata(), leaf, &field.data_type.kind),
                None => self.seen[at].1.bounds(),
            };
            stats_of(field, self.layout.stats_modes[at], self.seen[at].0, bounds)
        });
        let (path, values) = (partition.folder.join(name)?, partition.values.clone());
        let size =
            self.new_footer.as_ref().map_or(self.size, |it| it.start + it.bytes.len() as u64);
        Ok(Some(DataFile {
            bucket: partition.bucket,
            created_ms: Some(created_ms),
            source: Some(FileSource::Append),
            details: Arc::new(FileStats {
                columns: columns.collect(),
                key_range: KeyRange::default(),
            }),
            ..DataFile::new(path, size, self.rows, self.schema.id(), values)
        }))
    }

    /// Copies its bytes to `path` in the table.
    pub async fn copy_to(&self, table: &Arc<dyn Storage>, path: &Path) -> Result<()> {
        let (from, to) = ((&*self.source.0, &self.source.1), (&**table, path));
        // What holds the footer that was checked, unless the file has changed.
        let (storage, path) = match &self.new_footer {
            Some(NewFooter { start, bytes }) => {
                sink::copy_with_end(from, *start, Some(bytes), to).await?;
                self.source.clone()
            }
            None => {
                sink::copy(from, self.size, to).await?;
                (table.clone(), path.clone())
            }
        };
        let again = ReadRequest::of_input(storage, path, self.schema.clone(), Vec::new());
        if again.footer(self.size).await?.1.metadata() != self.footer.metadata() {
            return Err(Error::invalid("it changed while it was read; add it once it is complete"));
        }
        Ok(())
    }
}

impl std::fmt::Debug for ForeignFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("ForeignFile").field("path", &self.source.1).finish_non_exhaustive()
    }
}

/// The column's place in the footer, if the bounds there mean what ours do. Other writers leave
/// NaN out of them, store decimals in other ways, or once ordered bytes by their sign.
fn leaf_with_bounds(
    footer: &ArrowReaderMetadata,
    layout: &ParquetLayout,
    field: &Field,
) -> Option<usize> {
    let mut leaves = footer.parquet_schema().columns().iter().enumerate();
    let (at, leaf) =
        leaves.find(|(_, it)| it.path().parts() == std::slice::from_ref(&field.name))?;
    let own = layout.root.get_fields().iter().find(|it| it.name() == field.name)?;
    let (physical, mut groups) = (leaf.physical_type(), footer.metadata().row_groups().iter());
    let is_sound = own.is_primitive()
        && physical == own.get_physical_type()
        && !matches!(physical, Physical::FLOAT | Physical::DOUBLE)
        && groups
            .all(|it| it.column(at).statistics().is_some_and(|it| !it.is_min_max_deprecated()));
    is_sound.then_some(at)
}

fn check_columns(found: &Fields, wanted: &Fields, checks_types: bool) -> Result<()> {
    for (at, field) in found.iter().enumerate() {
        let name = quote(field.name());
        let cause = match wanted.find(field.name()) {
            _ if found[..at].iter().any(|it| it.name() == field.name()) => "is there twice".into(),
            None => "is not in the table under that very name".into(),
            Some((_, own)) if !checks_types || is_alike(field.data_type(), own.data_type()) => {
                continue;
            }
            Some((_, own)) => format!(
                "is stored as {}, and the table needs {}",
                field.data_type(),
                own.data_type()
            ),
        };
        return Err(Error::invalid(format_args!(
            "its column {name} {cause}; write it again, alter the table, or append its rows"
        )));
    }
    Ok(())
}

/// Whether two types differ at most in what may be null, and in the names of lists' inner fields.
fn is_alike(found: &Arrow, wanted: &Arrow) -> bool {
    match (found, wanted) {
        (Arrow::Struct(found), Arrow::Struct(wanted)) => {
            // Some readers take a row's fields only in the table's order.
            let places = found.iter().map(|field| wanted.find(field.name()).map(|it| it.0));
            !found.is_empty() && places.is_sorted() && check_columns(found, wanted, true).is_ok()
        }
        (Arrow::List(found), Arrow::List(wanted))
        | (Arrow::Map(found, _), Arrow::Map(wanted, _)) => {
            is_alike(found.data_type(), wanted.data_type())
        }
        _ => found == wanted,
    }
}
