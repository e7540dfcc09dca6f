//! A handle on a table: opening and creating it, and what it says of itself.
//!
//! The layers that use this one add their own calls to [`Table`].

pub(crate) mod address;
mod builder;
pub(crate) mod catalogued;
mod compatibility;
mod coordination;
mod definition;
mod describe;
pub(crate) mod detect;
pub(crate) mod formats;
pub(crate) mod identity;
mod probe;
mod removed;
mod scan;
pub(crate) mod stores;
mod vended;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use lakelatch_core::Options;
use lakelatch_core::schema_change::ALTERATIONS_OPTION;
use lakelatch_core::types::display_fields;
use lakelatch_core::{Result, TableId};

pub use self::builder::TableBuilder;
pub use self::coordination::CoordinatorStatus;
pub use self::definition::Definition;
pub use self::describe::Description;
pub use self::formats::TableFormat;
pub use self::removed::Removed;
pub use self::scan::{Rows, Scan};
use crate::commit::committer::Committer;
use crate::driver::Driver;
use crate::runtime::metrics::Metrics;

/// A handle on one branch of a table. Clones are cheap, and share one committer.
///
/// Its methods must run within a Tokio runtime that has timers, and for S3 also I/O.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{Definition, Table};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// Table::create(folder.path(), &Definition::parse("id BIGINT")?).await?;
///
/// let table = Table::open(folder.path()).await?;
/// let rows = record_batch!(("id", Int64, [1, 2, 3]))?;
/// let receipt = table.append([&rows]).await?.expect("there are rows");
/// assert_eq!((receipt.snapshot_id, receipt.rows), (1, 3));
/// assert_eq!(table.scan().collect().await?, [rows]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Table {
    format: TableFormat,
    driver: Arc<Driver>,
    committer: Arc<Committer>,
    /// What the handle was opened with, including options that only another format acts on.
    handle_options: Arc<Options>,
    /// How it reaches files outside its folder.
    pub(crate) stores: stores::Stores,
    /// When [`Table::maintain`] last cleaned, in milliseconds since 1970.
    pub(crate) cleaned_ms: Arc<Mutex<Option<i64>>>,
}

impl Table {
    pub(crate) fn new(
        format: TableFormat,
        driver: Driver,
        handle_options: Options,
        stores: stores::Stores,
    ) -> Self {
        let driver = Arc::new(driver);
        let committer = Arc::new(Committer::new(driver.clone()));
        Self {
            format,
            driver,
            committer,
            handle_options: Arc::new(handle_options),
            stores,
            cleaned_ms: Arc::default(),
        }
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(crate) fn committer(&self) -> &Arc<Committer> {
        &self.committer
    }

    /// Takes up the newest schema, and fails unless writing under it is supported.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        Ok(self.driver.table.schemas.refresh().await?.check_writable()?)
    }

    /// Settings for the table at `address`: its own folder, a URL such as `s3://bucket/path`, or its name in a
    /// [catalog](TableBuilder::catalog).
    pub fn builder(address: impl AsRef<OsStr>) -> TableBuilder {
        TableBuilder::new(address.as_ref().into())
    }

    /// Opens a table with the default settings.
    pub async fn open(address: impl AsRef<OsStr>) -> Result<Self> {
        Self::builder(address).open().await
    }

    /// Creates a table with the default settings.
    pub async fn create(address: impl AsRef<OsStr>, definition: &Definition) -> Result<Self> {
        Self::builder(address).create(definition).await
    }

    /// Where the table is.
    pub fn location(&self) -> &str {
        self.driver.table.files.storage.location()
    }

    /// How it is stored.
    pub fn format(&self) -> TableFormat {
        self.format
    }

    /// Its identity, which is the same by whatever path, link or URL it was opened.
    pub fn id(&self) -> TableId {
        self.driver.table.id
    }

    /// Its columns. A change by another tool is taken up when a job or a scan begins, and by
    /// [`Table::refresh`].
    pub fn schema(&self) -> SchemaRef {
        self.driver.table.schemas.current().to_declared_arrow()
    }

    /// Its columns, as [`Definition::parse`] reads them.
    pub fn columns(&self) -> String {
        display_fields(self.driver.table.schemas.current().fields())
    }

    /// The columns that it is partitioned by.
    pub fn partition_by(&self) -> &[String] {
        self.driver.table.partitioner.names()
    }

    /// The columns of its primary key; none for an append table.
    pub fn primary_key(&self) -> Vec<String> {
        self.driver.table.schemas.current().primary_keys().to_vec()
    }

    /// Its options, with those of this handle applied.
    pub fn options(&self) -> BTreeMap<String, String> {
        let mut options = self.handle_options.0.clone();
        options.extend(self.driver.table.schemas.current().options().0.clone());
        options.remove(ALTERATIONS_OPTION);
        options
    }

    /// What this handle has done so far.
    pub fn metrics(&self) -> Metrics {
        self.driver.counters.read()
    }

    /// Takes up what other tools have changed in its columns and options.
    pub async fn refresh(&self) -> Result<()> {
        self.driver.table.schemas.refresh().await.map(drop)
    }

    /// Waits until the hint of the latest snapshot is written. On S3 a commit returns before that,
    /// so call this, or [`Job::finish`](crate::Job::finish), before the process ends. It only saves
    /// readers a listing.
    pub async fn flush(&self) {
        self.driver.flush().await;
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Table").field(&self.location()).finish()
    }
}
