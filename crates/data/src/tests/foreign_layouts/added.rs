//! Another writer's files, added to a table that is read by field id.

use std::sync::Arc;

use crate::ForeignFile;
use arrow::datatypes::DataType as Arrow;
use futures::TryStreamExt;
use lakelatch_core::{DataFile, Datum, FieldIds, Result, Schema};

use super::field_ids::list;
use super::support::{
    Store, array, assert_fails, parquet_schema, put, read, store, structs, table, table_with,
};

async fn add(store: &Store, schema: &Arc<Schema>, source: DataFile) -> Result<DataFile> {
    let source = (store.clone(), source.path);
    let mut file = ForeignFile::open(source, schema.clone(), Vec::new(), false).await?;
    let mut rows = file.rows().await?;
    while let Some(batch) = rows.try_next().await? {
        file.observe(&batch)?;
    }
    let copy = file.describe("copy.parquet", 7)?.unwrap();
    file.copy_to(store, &copy.path).await?;
    Ok(copy)
}

#[tokio::test]
async fn the_copy_has_the_tables_ids_whatever_the_file_came_with() {
    let ids = FieldIds { elements: [(3, 10)].into(), ..FieldIds::default() };
    let columns = "id BIGINT, name STRING, all ARRAY<ROW<x DECIMAL(20, 2)>>, blank INT";
    let (store, schema) = (store(), table_with(columns, &["truncate(10, id)"], ids));
    let inner = structs(vec![("x", 0, array("1.50|-", Arrow::Decimal128(20, 2)))], None);
    let columns = vec![
        ("name", 1, array("a", Arrow::Utf8)),
        ("id", 2, array("34", Arrow::Int64)),
        ("all", 0, list(Arc::new(inner))),
    ];
    let copy = add(&store, &schema, put(&store, "f", columns).await).await.unwrap();
    assert_eq!(*copy.partition, [Some(Datum::BigInt(30))]);
    assert_eq!(store.size(&copy.path).await.unwrap(), copy.size);
    assert_eq!(read(&store, &schema, &copy).await.unwrap(), "34 a [{x: 1.50}, {x: -}] -");
    assert_eq!(parquet_schema(&store, &copy).await[4], "OPTIONAL group item [10] {");
}

#[tokio::test]
async fn a_file_that_would_be_misplaced_or_misread_is_refused() {
    let store = store();
    let file = put(&store, "f", vec![("id", 0, array("9|10", Arrow::Int64))]).await;
    let by_tens = table("id BIGINT", &["truncate(10, id)"]);
    assert_fails(add(&store, &by_tens, file.clone()).await, "has rows for both");
    let ids = FieldIds { initial_defaults: [(2, Datum::Int(1))].into(), ..FieldIds::default() };
    let with_default = table_with("id BIGINT, added INT", &[], ids);
    assert_fails(add(&store, &with_default, file).await, "would be read as the table's default");
}
