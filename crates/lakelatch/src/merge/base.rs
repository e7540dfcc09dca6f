//! A pinned snapshot, whose rows have addresses.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::{Error, ErrorKind, Result, Schema};
use lakelatch_data::failed;
use lakelatch_protocol::LogEntry;

use super::ADDRESS;
use crate::driver::Driver;
use crate::read::file_group::FileGroup;
use crate::read::plan::{self, Plan};
use crate::read::statistics::{Bounds, Statistics};
use crate::table::Table;

/// One snapshot of an append table, pinned. Clones are cheap.
///
/// Its rows are numbered from 0, file group after file group. That number is a row's address, and
/// means nothing in another base.
#[derive(Clone, Debug)]
pub struct Base(pub(super) Arc<Pinned>);

#[derive(Debug)]
pub(super) struct Pinned {
    pub(super) driver: Arc<Driver>,
    pub(super) entry: Option<LogEntry>,
    pub(super) schema: Arc<Schema>,
    pub(super) file_groups: Vec<AddressedGroup>,
}

/// Rows that are stored together: a file, with any column files that overlay it.
#[derive(Clone, Debug)]
pub struct AddressedGroup {
    start: u64,
    pub(super) files: FileGroup,
}

impl AddressedGroup {
    /// The addresses of its rows.
    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.rows()
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.files.rows()
    }

    /// How many bytes its files take in the store.
    pub fn stored_size(&self) -> u64 {
        self.files.size()
    }
}

impl Base {
    /// Pins a snapshot, or else the latest, to read it in any order and more than once.
    pub async fn pin(table: &Table, snapshot: Option<u64>) -> Result<Self> {
        let plan = plan::of(table.driver(), snapshot).await?;
        check_kind(&plan.schema)?;
        Self::new(table.driver().clone(), plan).await
    }

    pub(super) async fn new(driver: Arc<Driver>, plan: Plan) -> Result<Self> {
        let Plan { entry, schema, files } = plan;
        let (mut file_groups, mut start) = (Vec::new(), 0_u64);
        for file_group in FileGroup::all(&driver, &schema, files).await? {
            let end = start.checked_add(file_group.rows()).ok_or_else(|| {
                Error::corrupt(
                    format_args!("{:?}", file_group.top().name()),
                    "it has too many rows",
                )
            })?;
            file_groups.push(AddressedGroup {
                start: std::mem::replace(&mut start, end),
                files: file_group,
            });
        }
        Ok(Self(Arc::new(Pinned { driver, entry, schema, file_groups })))
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.to_arrow()
    }

    /// The snapshot, unless the table has none.
    pub fn snapshot_id(&self) -> Option<u64> {
        self.0.entry.as_ref().map(LogEntry::id)
    }

    /// Its file groups, in the order of their addresses.
    pub fn file_groups(&self) -> &[AddressedGroup] {
        &self.0.file_groups
    }

    /// What the metadata says about each file group's values.
    pub fn bounds(&self) -> Bounds<'_> {
        Bounds::new(&self.0.schema, self.file_groups().iter().map(|group| &group.files))
    }

    /// The statistics of a column, by index.
    pub fn statistics(&self, column: usize) -> Result<Statistics> {
        self.bounds().statistics(column)
    }

    /// The index of the file group that holds an address.
    pub fn file_group_of(&self, address: u64) -> Option<usize> {
        let index =
            self.file_groups().partition_point(|file_group| file_group.addresses().end <= address);
        (index < self.file_groups().len()).then_some(index)
    }

    /// The rows at some addresses, in order: the `columns` by index, then [`ADDRESS`] if asked for.
    ///
    /// If the snapshot expires meanwhile, the stream ends with [`ErrorKind::SnapshotExpired`].
    pub fn read(
        &self,
        addresses: Range<u64>,
        columns: &[usize],
        with_address: bool,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = match self.schema().project(columns) {
            Ok(schema) => schema,
            Err(cause) => return stream::iter([Err(Error::invalid(cause))]).boxed(),
        };
        let (Some(entry), Some(first)) = (&self.0.entry, self.file_group_of(addresses.start))
        else {
            return stream::empty().boxed();
        };
        let last =
            self.file_groups().partition_point(|file_group| file_group.start < addresses.end);
        let (base, columns, Range { start, end }) = (self.clone(), columns.to_vec(), addresses);
        let opened = (first..last).filter(move |_| start < end).map(move |index| {
            let (Pinned { driver, schema, .. }, file_group) =
                (&*base.0, &base.file_groups()[index]);
            let positions = start.saturating_sub(file_group.start)
                ..file_group.rows().min(end - file_group.start);
            let rows =
                file_group.files.read(&driver.table.files.storage, schema, &columns, positions);
            (rows, file_group.stored_size())
        });
        let rows = plan::chain(&self.0.driver, entry.clone(), opened);
        if with_address { addressed(rows, &schema, start) } else { rows }
    }

    /// The rows at some addresses of one file group, with all that a copy of them must keep.
    pub(super) fn read_whole(
        &self,
        file_group: usize,
        addresses: Range<u64>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (Pinned { driver, entry, schema, .. }, group) =
            (&*self.0, &self.file_groups()[file_group]);
        let Some(entry) = entry.clone() else { return stream::empty().boxed() };
        let positions = addresses.start - group.start..addresses.end - group.start;
        plan::explained(
            driver,
            entry,
            group.files.read_whole(&driver.table.files.storage, schema, positions),
        )
    }
}

fn addressed(
    rows: BoxStream<'static, Result<RecordBatch>>,
    schema: &ArrowSchema,
    mut next: u64,
) -> BoxStream<'static, Result<RecordBatch>> {
    let address = Arc::new(Field::new(ADDRESS, DataType::UInt64, false));
    let fields: Vec<_> = schema.fields().iter().cloned().chain([address]).collect();
    let schema = Arc::new(ArrowSchema::new(fields));
    let add = move |batch: RecordBatch| {
        let addresses = next..next + batch.num_rows() as u64;
        next = addresses.end;
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(UInt64Array::from_iter_values(addresses)));
        std::future::ready(RecordBatch::try_new(schema.clone(), columns).map_err(failed))
    };
    rows.and_then(add).boxed()
}

/// Refuses a table in which a row has no one place.
pub(super) fn check_kind(schema: &Schema) -> Result<()> {
    if schema.primary_keys().is_empty() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        "merging into a table with a primary key is not supported; load or insert the rows \
         instead, which replaces those with the same key",
    ))
}
