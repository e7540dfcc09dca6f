//! Position and equality deletes, resolved into deletion vectors.

use std::sync::Arc;

use crate::DeleteResolver;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType as Arrow;
use lakelatch_core::vector::Positions;
use lakelatch_core::{
    DataFile, Datum, DeleteFile, DeleteKind, DeletionVector, Error, FieldIds, Result, Schema,
    UnresolvedFile,
};
use lakelatch_testkit::Recorded;

use super::support::{
    Column, Store, array, assert_fails, fields, put, read, store, structs, table, table_with,
};

async fn delete_file(
    store: &Store,
    name: &str,
    kind: DeleteKind,
    columns: Vec<Column<'_>>,
) -> Arc<DeleteFile> {
    let DataFile { path, size, rows, .. } = put(store, name, columns).await;
    Arc::new(DeleteFile { path, size, rows, kind })
}

async fn by_position(store: &Store, name: &str, locations: &str, rows: &str) -> Arc<DeleteFile> {
    let (location_id, position_id) = (2_147_483_546, 2_147_483_545);
    let columns = vec![
        ("file_path", location_id, array(locations, Arrow::Utf8)),
        ("pos", position_id, array(rows, Arrow::Int64)),
    ];
    delete_file(store, name, DeleteKind::Positions { location_id, position_id }, columns).await
}

async fn by_id(store: &Store, name: &str, ids: &str) -> Arc<DeleteFile> {
    let columns = vec![("id", 1, array(ids, Arrow::Int32))];
    delete_file(store, name, DeleteKind::Equality(vec![1]), columns).await
}

async fn data(store: &Store, name: &str, ids: &str) -> DataFile {
    put(store, name, vec![("id", 1, array(ids, Arrow::Int64))]).await
}

fn with(file: &DataFile, deletes: &[&Arc<DeleteFile>]) -> UnresolvedFile {
    let deletes = deletes.iter().map(|it| Arc::clone(it)).collect();
    UnresolvedFile { file: file.clone(), location: format!("s3://t/{}", file.path), deletes }
}

async fn resolve(
    store: &Store,
    schema: &Arc<Schema>,
    files: Vec<UnresolvedFile>,
) -> Result<Vec<DataFile>> {
    DeleteResolver::default().resolve(store, schema, &[], files).await.map_err(Error::from)
}

#[tokio::test]
async fn each_delete_takes_rows_only_from_the_files_that_it_applies_to() {
    let (store, schema) = (store(), table("id BIGINT", &[]));
    let (a, b) = (data(&store, "a", "1|2|3|-|5|2").await, data(&store, "b", "1|2|3|-").await);
    let (c, d) = (data(&store, "c", "1|9").await, data(&store, "d", "2").await);
    let a = DataFile { deletes: Some(DeletionVector::inline(&Positions::from([4]))), ..a };
    let named = by_position(&store, "p", "s3://t/a|s3://t/b|s3://t/c|s3://t/z", "0|2|0|77").await;
    let (old, new) = (by_id(&store, "e1", "2|-").await, by_id(&store, "e2", "1|2").await);
    let files = vec![
        with(&a, &[&named, &old]),
        with(&b, &[&named, &new]),
        with(&c, &[&old]),
        with(&d, &[&old, &new]),
    ];
    let files = resolve(&store, &schema, files).await.unwrap();
    let mut found = Vec::new();
    for file in &files {
        found.push((file.live_rows(), read(&store, &schema, file).await.unwrap()));
    }
    assert_eq!(found, [(1, "3"), (1, "-"), (2, "1; 9"), (0, "")].map(|it| (it.0, it.1.to_owned())));
    assert_ne!(files[1].key(), b.key());
    assert_eq!(files[2].key(), c.key());
}

#[tokio::test]
async fn equality_takes_in_nested_dropped_and_absent_fields() {
    let at = |zips, valid| -> ArrayRef {
        Arc::new(structs(vec![("zip", 3, array(zips, Arrow::Int32))], Some(valid)))
    };
    let store = store();
    let columns = vec![
        ("id", 1, array("1|2|3|4", Arrow::Int64)),
        ("at", 2, at("7|7|7|8", &[true, true, false, true])),
        ("tag", 6, array("x|y|x|x", Arrow::Utf8)),
    ];
    let file = put(&store, "a", columns).await;
    let keys = vec![
        ("at", 2, at("7|-|8", &[true; 3])),
        ("added", 5, array("0|0|1", Arrow::Int32)),
        ("tag", 6, array("x|x|x", Arrow::Utf8)),
    ];
    let delete = delete_file(&store, "e", DeleteKind::Equality(vec![3, 5, 6]), keys).await;
    let columns = "id BIGINT, at ROW<zip INT, city STRING>, added INT";
    let ids = FieldIds { initial_defaults: [(5, Datum::Int(0))].into(), ..FieldIds::default() };
    let (schema, older) =
        (table_with(columns, &[], ids), fields(&format!("{columns}, tag STRING")));
    let (resolver, files) = (DeleteResolver::default(), vec![with(&file, &[&delete])]);
    assert_fails(resolve(&store, &schema, files.clone()).await, "deletes by the field 6");
    let files = resolver.resolve(&store, &schema, &older, files).await.unwrap();
    let rows = read(&store, &schema, &files[0]).await.unwrap();
    assert_eq!(rows, "2 {zip: 7, city: -} 0; 4 {zip: 8, city: -} 0");
}

#[tokio::test]
async fn a_delete_file_is_read_once_and_an_unchanged_snapshot_not_again() {
    let (recorded, schema) = (Arc::new(Recorded::new(store())), table("id BIGINT", &[]));
    let store: Store = recorded.clone();
    let (a, b) = (data(&store, "a", "1|2").await, data(&store, "b", "2|3").await);
    let (first, second) = (by_id(&store, "e1", "2").await, by_id(&store, "e2", "3").await);
    let resolver = DeleteResolver::default();
    let live_rows_and_reads = async |of_b: &[&Arc<DeleteFile>]| {
        recorded.clear();
        let files = vec![with(&a, &[&first]), with(&b, of_b)];
        let files = resolver.resolve(&store, &schema, &[], files).await.unwrap();
        (files.iter().map(DataFile::live_rows).sum::<u64>(), recorded.requests().len())
    };
    assert_eq!(live_rows_and_reads(&[&first]).await, (2, 3));
    assert_eq!(live_rows_and_reads(&[&first]).await, (2, 0));
    assert_eq!(live_rows_and_reads(&[&first, &second]).await, (1, 3));
}

#[tokio::test]
async fn a_damaged_delete_file_is_an_error() {
    let (store, schema) = (store(), table("id BIGINT, s STRING", &[]));
    let file = data(&store, "a", "1|2").await;
    let lacking = DeleteFile {
        kind: DeleteKind::Equality(vec![2]),
        ..(*by_id(&store, "e", "1").await).clone()
    };
    let empty = DeleteFile { kind: DeleteKind::Equality(Vec::new()), ..lacking.clone() };
    for (delete, words) in [
        (by_position(&store, "p1", "s3://t/a", "2").await, "has no row 2"),
        (by_position(&store, "p2", "s3://t/a", "-1").await, "has no row -1"),
        (by_position(&store, "p3", "s3://t/a", "-").await, "\"p3\""),
        (Arc::new(lacking), "lacks the field 2"),
        (Arc::new(empty), "of no field"),
    ] {
        assert_fails(resolve(&store, &schema, vec![with(&file, &[&delete])]).await, words);
    }
}
