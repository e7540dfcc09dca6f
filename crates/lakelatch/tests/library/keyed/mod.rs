//! Tables with a primary key.

mod order;
mod random;
mod rows;

use std::sync::Arc;

use lakelatch::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::{Definition, KIND_COLUMN, Table};

use crate::support::{Site, uncompressed};

/// A table keyed by `k`, with options such as `bucket=1 merge-engine=first-row`.
fn definition(columns: &str, options: &str) -> Definition {
    let definition = uncompressed(Definition::parse(columns).unwrap().primary_key(["k"]));
    let options = options.split_whitespace().filter_map(|option| option.split_once('='));
    options.fold(definition, |definition, (key, value)| definition.option(key, value))
}

async fn create(site: &Site, columns: &str, options: &str) -> Table {
    site.builder().0.create(&definition(columns, options)).await.unwrap()
}

/// Rows of integers, of which a negative one stands for null.
fn batch<const N: usize>(names: [&str; N], rows: &[[i64; N]]) -> RecordBatch {
    let column = |at: usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| Some(row[at]).filter(|it| *it >= 0))))
    };
    RecordBatch::try_from_iter((0..N).map(|at| (names[at], column(at)))).unwrap()
}

fn pairs(rows: &[[i64; 2]]) -> [RecordBatch; 1] {
    [batch(["k", "v"], rows)]
}

fn with_kinds(rows: &RecordBatch, kinds: &[&str]) -> RecordBatch {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let kinds: ArrayRef = Arc::new(StringArray::from(kinds.to_vec()));
    let columns = names.zip(rows.columns().iter().cloned()).chain([(KIND_COLUMN, kinds)]);
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The rows of some batches as [`batch`] takes them, sorted.
fn sorted<const N: usize>(batches: &[RecordBatch]) -> Vec<[i64; N]> {
    let mut rows = Vec::new();
    for batch in batches {
        rows.extend((0..batch.num_rows()).map(|row| {
            std::array::from_fn(|at| {
                let column = batch.column(at).as_primitive::<Int64Type>();
                if column.is_null(row) { -1 } else { column.value(row) }
            })
        }));
    }
    rows.sort_unstable();
    rows
}

async fn read<const N: usize>(table: &Table) -> Vec<[i64; N]> {
    sorted(&table.scan().collect().await.unwrap())
}

/// The table has these rows, before and after a compaction, and needs no second one.
async fn assert_holds<const N: usize>(table: &Table, rows: &[[i64; N]]) {
    assert_eq!(read(table).await, rows);
    table.compact().await.unwrap();
    assert_eq!(read(table).await, rows, "after compacting");
    assert_eq!(table.compact().await.unwrap().snapshot_id, None);
    assert_eq!(table.check(lakelatch::Depth::Rows).await.unwrap(), []);
}
