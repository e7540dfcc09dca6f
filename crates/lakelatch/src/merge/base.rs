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
use crate::table::Table;

/// One snapshot of an append table, pinned. Clones are cheap.
///
/// Its rows are numbered from 0, unit after unit. That number is a row's address, and means
/// nothing in another base.
#[derive(Clone, Debug)]
pub struct Base(pub(super) Arc<Pinned>);

#[derive(Debug)]
pub(super) struct Pinned {
    pub(super) driver: Arc<Driver>,
    pub(super) entry: Option<LogEntry>,
    pub(super) schema: Arc<Schema>,
    pub(super) units: Vec<Unit>,
}

/// Rows that are stored together: a file, with any column files that overlay it.
#[derive(Clone, Debug)]
pub struct Unit {
    start: u64,
    pub(super) file_group: FileGroup,
}

impl Unit {
    /// The addresses of its rows.
    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.rows()
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.file_group.rows()
    }

    /// How many bytes its files take in the store.
    pub fn stored_size(&self) -> u64 {
        self.file_group.size()
    }
}

impl Base {
    /// Pins a snapshot, or else the latest, to read it in any order and more than once.
    pub async fn pin(table: &Table, snapshot: Option<u64>) -> Result<Self> {
        Self::new(table.driver().clone(), plan::of(table.driver(), snapshot).await?).await
    }

    pub(super) async fn new(driver: Arc<Driver>, plan: Plan) -> Result<Self> {
        let Plan { entry, schema, files } = plan;
        check_kind(&schema)?;
        let (mut units, mut start) = (Vec::new(), 0_u64);
        for file_group in FileGroup::all(&driver, &schema, files).await? {
            let end = start.checked_add(file_group.rows()).ok_or_else(|| {
                Error::corrupt(
                    format_args!("{:?}", file_group.top().name()),
                    "it has too many rows",
                )
            })?;
            units.push(Unit { start: std::mem::replace(&mut start, end), file_group });
        }
        Ok(Self(Arc::new(Pinned { driver, entry, schema, units })))
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.to_arrow()
    }

    /// The snapshot, unless the table has none.
    pub fn snapshot_id(&self) -> Option<u64> {
        self.0.entry.as_ref().map(LogEntry::id)
    }

    /// Its units, in the order of their addresses.
    pub fn units(&self) -> &[Unit] {
        &self.0.units
    }

    /// The index of the unit that holds an address.
    pub fn unit_of(&self, address: u64) -> Option<usize> {
        let index = self.units().partition_point(|unit| unit.addresses().end <= address);
        (index < self.units().len()).then_some(index)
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
        let (Some(entry), Some(first)) = (&self.0.entry, self.unit_of(addresses.start)) else {
            return stream::empty().boxed();
        };
        let last = self.units().partition_point(|unit| unit.start < addresses.end);
        let (base, columns, Range { start, end }) = (self.clone(), columns.to_vec(), addresses);
        let opened = (first..last).filter(move |_| start < end).map(move |index| {
            let (Pinned { driver, schema, .. }, unit) = (&*base.0, &base.units()[index]);
            let positions = start.saturating_sub(unit.start)..unit.rows().min(end - unit.start);
            let rows =
                unit.file_group.read(&driver.table.files.storage, schema, &columns, positions);
            (rows, unit.stored_size())
        });
        let rows = plan::chain(&self.0.driver, entry.clone(), opened);
        if with_address { addressed(rows, &schema, start) } else { rows }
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
