//! Against Apache Iceberg's own catalog code, which `scripts/with-catalog` has started.

use std::sync::Arc;

use futures::future::join_all;
use lakelatch_catalog::{Loaded, Service, TableName};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::storage::StorageErrorKind::{Permanent, Transient};
use serde_json::{Value, json};

use crate::support::{
    Pairs, assert_created, assert_error, assert_exists, assert_refused, assert_unknown, name,
    pointers, service,
};

fn variable(suffix: &str) -> String {
    std::env::var(format!("LAKELATCH_TEST_CATALOG{suffix}")).expect("use scripts/with-catalog")
}

fn client(options: Pairs) -> Arc<dyn Service> {
    service(&variable(""), options)
}

/// A name in a namespace that no other test or run has.
fn fresh(test: &str, table: &str) -> TableName {
    name(&format!("{test}_{}.inner.{table}", std::process::id()))
}

fn definition() -> Value {
    let field = json!({ "id": 1, "name": "id", "type": "long", "required": false });
    json!({ "schema": { "type": "struct", "fields": [field] } })
}

fn metadata(loaded: Option<Loaded>) -> Value {
    serde_json::from_slice(&loaded.unwrap().metadata).unwrap()
}

fn main_is(id: Option<i64>) -> Vec<Value> {
    vec![json!({ "type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": id })]
}

fn move_main(id: i64) -> Value {
    json!({ "action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id })
}

async fn append(
    catalog: &dyn Service,
    table: &TableName,
    parent: Option<i64>,
    id: i64,
    number: i64,
) -> (Put, Option<Loaded>) {
    let mut snapshot = json!({
        "snapshot-id": id,
        "sequence-number": number,
        "timestamp-ms": std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64,
        "manifest-list": format!("{}/snap-{id}.avro", variable("_WAREHOUSE")),
        "summary": { "operation": "append", "mark": id.to_string() },
    });
    if let Some(parent) = parent {
        snapshot["parent-snapshot-id"] = parent.into();
    }
    let add = json!({ "action": "add-snapshot", "snapshot": snapshot });
    catalog.commit(table, main_is(parent), vec![add, move_main(id)]).await
}

#[tokio::test]
async fn a_table_is_created_loaded_listed_and_removed() {
    let (catalog, table) = (client(&[("rest-page-size", "2")]), fresh("life", "a b+c%d"));
    assert_eq!(catalog.load(&table).await.unwrap(), None);
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), []);
    let created = catalog.create(&table, definition()).await.unwrap();
    assert_eq!(catalog.create(&table, definition()).await.unwrap(), None);
    assert_eq!(catalog.load(&table).await.unwrap(), created);
    assert_eq!(metadata(client(&[]).load(&table).await.unwrap()), metadata(created));

    let tables = [table.clone(), fresh("life", "b"), fresh("life", "c")];
    for other in &tables[1..] {
        catalog.create(other, definition()).await.unwrap().unwrap();
    }
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), tables);
    let failure = catalog.create(&fresh("life", "d"), json!({})).await.unwrap_err();
    assert_error(&failure, Permanent, "400");

    catalog.remove(&table).await.unwrap();
    catalog.remove(&table).await.unwrap();
    assert_eq!(catalog.load(&table).await.unwrap(), None);
    assert_refused(append(&*catalog, &table, None, 1, 1).await.0, Permanent, "404");
}

#[tokio::test]
async fn of_racing_commits_one_lands() {
    let (catalog, table) = (client(&[]), fresh("race", "t"));
    let created = join_all((0..3).map(|_| catalog.create(&table, definition()))).await;
    assert_eq!(created.into_iter().filter_map(Result::unwrap).count(), 1);
    let outcomes = join_all((1..=4).map(|id| append(&*catalog, &table, None, id, 1))).await;
    let landed = metadata(catalog.load(&table).await.unwrap());
    assert_eq!(landed["snapshots"].as_array().unwrap().len(), 1);
    for (id, (put, loaded)) in (1..).zip(outcomes) {
        if landed["current-snapshot-id"] == id {
            assert_created(put);
            assert_eq!(metadata(loaded)["snapshots"][0]["summary"]["mark"], id.to_string());
        } else {
            assert_unknown(put, Transient, "409");
        }
    }
}

#[tokio::test]
async fn a_stale_sequence_number_fails_although_main_has_moved_back() {
    let (catalog, table) = (client(&[]), fresh("stale", "t"));
    catalog.create(&table, definition()).await.unwrap().unwrap();
    assert_created(append(&*catalog, &table, None, 1, 1).await.0);
    assert_created(append(&*catalog, &table, Some(1), 2, 2).await.0);
    assert_created(catalog.commit(&table, main_is(Some(2)), vec![move_main(1)]).await.0);
    assert_unknown(append(&*catalog, &table, Some(1), 3, 2).await.0, Transient, "sequence number");
    assert_eq!(metadata(catalog.load(&table).await.unwrap())["current-snapshot-id"], 1);
    assert_created(append(&*catalog, &table, Some(1), 3, 3).await.0);
}

#[tokio::test]
async fn the_sql_catalog_and_javas_share_one_database() {
    let (java, ours) = (client(&[]), pointers(&variable("_DATABASE"), &[]));
    let (theirs, registered) = (fresh("shared", "theirs"), fresh("shared_too", "ours"));
    let first = java.create(&theirs, definition()).await.unwrap().unwrap().location.unwrap();
    assert_eq!(ours.get(&theirs).await.unwrap().unwrap(), first);
    let second = append(&*java, &theirs, None, 1, 1).await.1.unwrap().location.unwrap();
    assert_exists(ours.swap(&theirs, &first, "lost").await);

    assert_created(ours.insert(&registered, &first).await);
    assert_created(ours.swap(&registered, &first, &second).await);
    assert_eq!(java.list(&registered.namespace).await.unwrap(), std::slice::from_ref(&registered));
    assert_created(append(&*java, &registered, Some(1), 2, 2).await.0);
}
