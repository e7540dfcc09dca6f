//! Delete files that name rows by their data file and their position in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::sync::REQUESTS_MAX;
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::vector::Positions;
use lakelatch_core::{DeleteFile, DeleteKind, Error, Schema, UnresolvedFile, describe};
use lakelatch_protocol::storage::Storage;

use crate::read::{Result, read_delete_file};

/// By location, the numbers of the data files to which one delete file applies.
type Targets<'a> = BTreeMap<&'a str, Vec<usize>>;

/// For each of `files`, the rows that its position delete files name.
pub(super) async fn read(
    storage: &Arc<dyn Storage>,
    schema: &Arc<Schema>,
    files: &[&UnresolvedFile],
) -> Result<Vec<Positions>> {
    let mut targets = BTreeMap::<_, Targets<'_>>::new();
    for (number, file) in files.iter().enumerate() {
        for delete in &file.deletes {
            if let DeleteKind::Positions { location_id, position_id } = delete.kind {
                let targets = targets.entry((&**delete, [location_id, position_id])).or_default();
                targets.entry(&file.location).or_default().push(number);
            }
        }
    }
    let mut reads = Vec::new();
    for ((delete, ids), targets) in &targets {
        reads.push(read_one(storage, schema, (delete, *ids), targets, files));
    }
    let mut reads = stream::iter(reads).buffered(REQUESTS_MAX);
    let mut all = vec![Positions::new(); files.len()];
    while let Some(found) = reads.try_next().await? {
        for (number, positions) in found {
            all[number] |= positions;
        }
    }
    Ok(all)
}

async fn read_one(
    storage: &Arc<dyn Storage>,
    schema: &Arc<Schema>,
    (delete, [location_id, position_id]): (&DeleteFile, [i32; 2]),
    targets: &Targets<'_>,
    files: &[&UnresolvedFile],
) -> Result<BTreeMap<usize, Positions>> {
    let columns = vec![
        Field::new(location_id, "location", DataType::not_null(TypeKind::String)),
        Field::new(position_id, "position", DataType::not_null(TypeKind::BigInt)),
    ];
    let mut batches = read_delete_file(storage, delete, schema, columns).await?;
    let mut found = BTreeMap::<_, Positions>::new();
    while let Some(batch) = batches.try_next().await? {
        let (locations, positions) =
            (batch.column(0).as_string::<i32>(), batch.column(1).as_primitive::<Int64Type>());
        for (row, position) in positions.values().iter().enumerate() {
            for &number in targets.get(locations.value(row)).into_iter().flatten() {
                let data = &files[number].file;
                let Some(position) = u64::try_from(*position).ok().filter(|it| *it < data.rows)
                else {
                    let cause = format!("{} has no row {position}", describe(&data.path));
                    return Err(Error::corrupt(describe(&delete.path), cause).into());
                };
                found.entry(number).or_default().insert(position);
            }
        }
    }
    Ok(found)
}
