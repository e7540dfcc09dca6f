//! Rows and tables that the tests share.

use std::sync::Arc;

use lakelatch::Definition;
use lakelatch::arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch};
use lakelatch::arrow::datatypes::Int64Type;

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

/// A value after its way to another process.
pub(crate) fn sent<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// A runtime whose clock jumps whenever every task waits.
pub(crate) fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}
