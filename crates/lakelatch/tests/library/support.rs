//! Rows and tables that the tests share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lakelatch::arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::internal::simulate;
use lakelatch::{
    Definition, ErrorKind, Receipt, Result, SnapshotInfo, SnapshotKind, Table, TableBuilder,
    TableFormat,
};
use lakelatch_paimon::codec::snapshot::SnapshotFile;
use lakelatch_protocol::Limits;
use lakelatch_testkit::{Recorded, SimStore};

use crate::catalog::{self, builder_on};

pub(crate) fn partition_of(id: i64) -> i32 {
    (id % 3) as i32
}

pub(crate) fn rows(ids: &[i64]) -> [RecordBatch; 1] {
    let partitions: ArrayRef =
        Arc::new(Int32Array::from_iter_values(ids.iter().copied().map(partition_of)));
    let ids: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
    [RecordBatch::try_from_iter([("id", ids), ("p", partitions)]).unwrap()]
}

/// The ids in some batches, sorted.
pub(crate) fn ids_of(batches: &[RecordBatch]) -> Vec<i64> {
    let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>());
    let mut ids: Vec<_> = columns.flat_map(|column| column.values().iter().copied()).collect();
    ids.sort_unstable();
    ids
}

pub(crate) fn definition(is_partitioned: bool) -> Definition {
    Definition::parse("id BIGINT, p INT").unwrap().partition_by(is_partitioned.then_some("p"))
}

pub(crate) fn uncompressed(definition: Definition) -> Definition {
    definition.option("file.compression", "none").option("manifest.compression", "none")
}

/// An uncompressed table in `format`.
pub(crate) fn stored_as(definition: Definition, format: TableFormat) -> Definition {
    match format {
        TableFormat::Paimon => uncompressed(definition),
        _ => definition.format(format).option("file.compression", "none"),
    }
}

/// Makes a test for each table format of each of these async functions, which take the format.
macro_rules! on_every_format {
    ($($name:ident),+ $(,)?) => {$(
        crate::support::on_both_formats!($name {
            #[tokio::test(start_paused = true)]
            async fn iceberg() {
                super::$name(lakelatch::TableFormat::Iceberg).await;
            }
        });
    )+};
}
pub(crate) use on_every_format;

/// The same for the two formats that put their snapshots in a log.
macro_rules! on_both_formats {
    ($($name:ident $({ $more:item })?),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn paimon() {
                super::$name(lakelatch::TableFormat::Paimon).await;
            }

            #[tokio::test(start_paused = true)]
            async fn delta() {
                super::$name(lakelatch::TableFormat::Delta).await;
            }

            $($more)?
        }
    )+};
}
pub(crate) use on_both_formats;

/// The id of commit `number` in a table with one named job. In a catalog, the name takes a snapshot first.
pub(crate) fn after_naming(format: TableFormat, number: u64) -> u64 {
    number + u64::from(format == TableFormat::Iceberg)
}

/// The table's history without its creation, or the snapshots that pin names.
pub(crate) async fn commits(table: &Table) -> Vec<SnapshotInfo> {
    let is_naming = |it: &SnapshotInfo| {
        table.format() == TableFormat::Iceberg && it.kind == SnapshotKind::Metadata
    };
    let is_commit = |it: &SnapshotInfo| it.id > 0 && !is_naming(it);
    table.history().await.unwrap().into_iter().filter(is_commit).collect()
}

/// A value after its way to another process.
pub(crate) fn sent<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// A runtime whose clock jumps whenever every task waits.
pub(crate) fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Limits under which a few receipts make a deep ledger.
pub(crate) fn tiny(limits: Limits) -> Limits {
    Limits { inline_max: 1, records_max: 2, children_max: 2, span_max: 3, ..limits }
}

pub(crate) const LATENCY: Duration = Duration::from_millis(20);

/// An unpartitioned table in memory.
pub(crate) struct Site {
    pub(crate) store: SimStore,
    pub(crate) limits: Limits,
    pub(crate) format: TableFormat,
    handle_count: AtomicU64,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::of(TableFormat::Paimon)
    }

    pub(crate) fn of(format: TableFormat) -> Self {
        Self { store: SimStore::new(0), limits: Limits::default(), format, handle_count: 0.into() }
    }

    /// What the paths of all log entries contain.
    pub(crate) fn entry(&self) -> &'static str {
        match self.format {
            TableFormat::Paimon => "snapshot-",
            TableFormat::Iceberg => catalog::FOLDER,
            _ => ".json",
        }
    }

    pub(crate) fn entry_path(&self, id: u64) -> String {
        match self.format {
            TableFormat::Paimon => snapshot_path(id),
            TableFormat::Iceberg => {
                let start = format!("metadata/{id:05}-");
                self.paths(&start).pop().unwrap_or(start)
            }
            _ => lakelatch_delta::codec::layout::commit(id),
        }
    }

    pub(crate) fn remote() -> Self {
        Self::new().far_away()
    }

    pub(crate) fn far_away(self) -> Self {
        self.store.set_remote(true);
        self
    }

    /// The settings of a new process, and the log of its requests.
    pub(crate) fn builder(&self) -> (TableBuilder, Recorded) {
        let storage = self.store.connect();
        let is_remote = lakelatch::storage::Storage::is_remote(&*storage);
        let latency = if is_remote { LATENCY } else { Duration::ZERO };
        let log = Recorded::new(storage).with_latency(latency);
        let (seed, store) = (self.handle_count.fetch_add(1, Ordering::Relaxed), self.store.clone());
        let builder = builder_on(Arc::new(log.clone()), self.format);
        (simulate(builder, seed, move || store.now_ms(), self.limits), log)
    }

    pub(crate) async fn open_recorded(&self) -> (Table, Recorded) {
        let (builder, log) = self.builder();
        (builder.open_or_create(&stored_as(definition(false), self.format)).await.unwrap(), log)
    }

    pub(crate) async fn open(&self) -> Table {
        self.open_recorded().await.0
    }

    /// The table's ids, as a new process reads them.
    pub(crate) async fn ids(&self) -> Vec<i64> {
        ids_of(&self.open().await.scan().collect().await.unwrap())
    }

    pub(crate) fn paths(&self, part: &str) -> Vec<String> {
        self.store.paths().into_iter().filter(|path| path.contains(part)).collect()
    }

    pub(crate) fn files(&self) -> BTreeMap<String, bytes::Bytes> {
        let file = |path: String| (path.clone(), self.store.read(&path).unwrap());
        self.store.paths().into_iter().map(file).collect()
    }

    pub(crate) fn snapshot(&self, id: u64) -> SnapshotFile {
        SnapshotFile::decode(&self.store.read(&snapshot_path(id)).unwrap()).unwrap()
    }

    pub(crate) fn put_snapshot(&self, snapshot: &SnapshotFile) {
        self.store.write(&snapshot_path(snapshot.id), snapshot.encode());
    }

    /// Replaces some bytes in a file.
    pub(crate) fn edit(&self, path: &str, old: &str, new: &str) {
        let mut bytes = self.store.read(path).unwrap().to_vec();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes.splice(at..at + old.len(), new.bytes());
        self.store.write(path, bytes);
    }
}

pub(crate) fn snapshot_path(id: u64) -> String {
    format!("snapshot/snapshot-{id}")
}

/// Appends each id in a snapshot of its own.
pub(crate) async fn append_each(table: &Table, ids: impl IntoIterator<Item = i64>) {
    for id in ids {
        table.append(rows(&[id])).await.unwrap();
    }
}

/// A receipt's snapshot, and whether it is a replay.
#[track_caller]
pub(crate) fn landed(receipt: Result<Option<Receipt>>) -> (u64, bool) {
    let receipt = receipt.unwrap().unwrap();
    (receipt.snapshot_id, receipt.replayed)
}

#[track_caller]
pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

/// Runs `call` until its request is held, then `meanwhile`, then the rest of `call`.
pub(crate) async fn interrupt<T>(
    held: lakelatch_testkit::Held,
    call: impl Future<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let other = async {
        held.arrived().await;
        meanwhile.await;
        held.release();
    };
    tokio::join!(call, other).0
}
