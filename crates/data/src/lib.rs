//! Arrow rows to and from the Parquet data files of a table.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! On the way in, a [`LosslessCast`] makes each batch fit the table, a [`RowDigest`] sums it up, and
//! a [`FileWriter`] stores it. [`read_file`] is the way out. Tables with a primary key go through
//! a [`SortingWriter`] and [`Versions`].
//!
//! Nothing here reads a clock or draws a random number, and only large inputs leave the calling
//! thread. So a seeded simulation replays exactly.

mod backlog;
mod batching;
mod blocking;
mod by_id;
mod calendar;
mod convert;
mod declared;
mod decode;
mod delete_files;
mod deleted;
mod digest;
mod encode;
mod evolve;
mod extension;
mod footer_ids;
mod foreign;
mod growth;
mod id_types;
mod int96;
mod layout;
mod lists;
mod lossless_cast;
mod parallel_map;
mod read;
mod route;
mod row_ids;
mod scratch;
mod sink;
mod sorted;
mod source;
mod stats;
#[cfg(test)]
mod tests;
mod write;

use std::fmt::Display;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use lakelatch_core::Error;

pub use self::batching::{BatchLength, BatchLimits};
pub use self::blocking::{on_new_thread, on_own_thread};
pub use self::declared::{
    Restorer, cast_field, is_stored_as_is, storage_batch, text_batch, text_schema,
};
pub use self::delete_files::DeleteResolver;
pub use self::deleted::deleted_rows;
pub use self::digest::RowDigest;
pub use self::foreign::ForeignFile;
pub use self::growth::{growth, without_untyped};
pub use self::lossless_cast::LosslessCast;
pub use self::read::{count_rows, read_file, read_rows};
pub use self::row_ids::read_with_row_ids;
pub use self::sink::{Staged, copy};
pub use self::sorted::{
    Batches, Destination, Digested, Moves, SortedFile, SortedFiles, SortingWriter, StoredKeys,
    Versions,
};
pub use self::write::{FileWriter, Staging, WriteSettings, Written};

/// A failure of Arrow or Parquet on rows that were found to fit.
pub fn failed(cause: impl Display) -> Error {
    Error::invalid(format_args!("cannot encode the rows: {:?}", cause.to_string()))
}

/// Cuts a canonical batch into slices of at most `size_max` bytes, or of one row.
fn slices(batch: &RecordBatch, size_max: usize) -> impl Iterator<Item = RecordBatch> + use<> {
    let mut pending = Vec::from_iter((batch.num_rows() > 0).then(|| batch.clone()));
    std::iter::from_fn(move || {
        let mut slice = pending.pop()?;
        while slice.num_rows() > 1 && batch_size(&slice) > size_max {
            let half = slice.num_rows() / 2;
            pending.push(slice.slice(half, slice.num_rows() - half));
            slice = slice.slice(0, half);
        }
        Some(slice)
    })
}

/// How many times the usual bytes go into a piece of so many columns. Each column of each piece
/// has a cost of its own, which only enough rows pay for.
pub fn widening(columns: usize) -> usize {
    (columns / 256).clamp(1, 16)
}

fn batch_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| data_size(column)).sum()
}

/// The bytes that a canonical array's values take, without the rest of the buffers it shares.
fn data_size(array: &dyn Array) -> usize {
    let measure = |offsets: &[i32], values: Option<&dyn Array>| {
        let start = offsets[0] as usize;
        let length = offsets[array.len()] as usize - start;
        size_of_val(offsets) + values.map_or(length, |all| data_size(&all.slice(start, length)))
    };
    match array.data_type() {
        DataType::Utf8 => measure(array.as_string::<i32>().offsets(), None),
        DataType::Binary => measure(array.as_binary::<i32>().offsets(), None),
        DataType::List(_) => {
            measure(array.as_list::<i32>().offsets(), Some(array.as_list::<i32>().values()))
        }
        DataType::Map(..) => measure(array.as_map().offsets(), Some(array.as_map().entries())),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|child| data_size(child)).sum()
        }
        other => other.primitive_width().unwrap_or(1) * array.len(),
    }
}
