//! Reading rows together with their ids, so that a copy of them can keep those.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::vector::LiveRows;
use lakelatch_core::{DataFile, Error, ReadError, Schema, describe};
use lakelatch_protocol::storage::Storage;

use crate::{Batches, deleted_rows, failed, read_rows};

/// The live rows of `file` at some `positions`, in [`Schema::with_row_ids`] of a table that has
/// such columns. Where the file holds no id or no snapshot for a row, its metadata implies them.
/// A table that is read by field id may have files whose rows have no ids yet, and those stay null.
pub fn read_with_row_ids(
    storage: Arc<dyn Storage>,
    file: DataFile,
    schema: &Schema,
    positions: Range<u64>,
) -> Batches {
    let schema = Arc::new(schema.with_row_ids());
    let open = async move {
        let (first_id, snapshot) = (file.first_row_id, file.min_sequence_number);
        if first_id.is_none() && schema.capabilities().field_ids.is_none() {
            return Err(Error::corrupt(describe(&file.path), "its rows have no ids").into());
        }
        let mut live = LiveRows::new(deleted_rows(&*storage, &file).await?);
        let (all, mut next) = (Vec::from_iter(0..schema.fields().len()), positions.start);
        let rows = read_rows(storage, &file, (&schema, &schema), &all, positions);
        Ok::<_, ReadError>(rows.map(move |batch| {
            let (schema, mut columns, count) = batch?.into_parts();
            if let ([.., ids, snapshots], Some(first_id)) = (&mut columns[..], first_id) {
                let held = ids.as_primitive::<Int64Type>().iter().zip(next..);
                let filled = held.map(|(id, row)| {
                    id.unwrap_or_else(|| first_id.saturating_add_unsigned(live.position(row)))
                });
                *ids = Arc::new(Int64Array::from_iter_values(filled));
                let held = snapshots.as_primitive::<Int64Type>().iter();
                *snapshots =
                    Arc::new(Int64Array::from_iter_values(held.map(|it| it.unwrap_or(snapshot))));
            }
            next += count as u64;
            Ok(RecordBatch::try_new(schema, columns).map_err(failed)?)
        }))
    };
    stream::once(open).try_flatten().boxed()
}
