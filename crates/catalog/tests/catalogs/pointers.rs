//! What every catalog of pointers must do.

use std::sync::Arc;

use futures::future::join_all;
use lakelatch_catalog::{Memory, Pointers};
use lakelatch_protocol::storage::Put;

use crate::support::{assert_created, assert_exists, name};

/// `connect` gives a new client of one catalog, which starts empty.
pub(crate) async fn conform(connect: impl Fn() -> Arc<dyn Pointers>) {
    let (catalog, table) = (connect(), name("a.b.it's $1 {schema} é"));
    assert_eq!(catalog.get(&table).await.unwrap(), None);
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), []);
    assert_exists(catalog.swap(&table, "0", "1").await);
    catalog.remove(&table).await.unwrap();

    let clients: Vec<_> = (0..4).map(|index| (format!("from {index}"), connect())).collect();
    let first = winner(join_all(clients.iter().map(|(own, it)| it.insert(&table, own))).await);
    let first = &clients[first].0;
    assert_eq!(catalog.get(&table).await.unwrap().as_ref(), Some(first));

    let mut current = first.clone();
    for round in 0..3 {
        let next = |own: &str| format!("{round} {own}");
        let swaps =
            clients.iter().map(async |(own, it)| it.swap(&table, &current, &next(own)).await);
        let won = winner(join_all(swaps).await);
        current = next(&clients[won].0);
        assert_eq!(catalog.get(&table).await.unwrap().as_ref(), Some(&current));
    }
    assert_exists(catalog.swap(&table, first, "stale").await);

    for other in ["a.b.Z", "a.b.z", "a.z", "a.b.c.z"] {
        assert_created(catalog.insert(&name(other), &current).await);
    }
    assert_created(catalog.swap(&table, &current, "last").await);
    assert_eq!(catalog.get(&name("a.b.z")).await.unwrap(), Some(current));
    let listed = catalog.list(&table.namespace).await.unwrap();
    assert_eq!(listed, [name("a.b.Z"), table.clone(), name("a.b.z")]);

    catalog.remove(&table).await.unwrap();
    assert_exists(catalog.swap(&table, "last", "revived").await);
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), [name("a.b.Z"), name("a.b.z")]);
}

#[track_caller]
fn winner(puts: Vec<Put>) -> usize {
    let losers = puts.iter().filter(|put| matches!(put, Put::Exists)).count();
    assert_eq!(losers, puts.len() - 1, "{puts:?}");
    puts.iter().position(|put| matches!(put, Put::Created)).expect("nobody won")
}

/// The layout that Java's `JdbcCatalog` makes unless it is told to support views.
pub(crate) const EARLIER_LAYOUT: &str = "
    CREATE TABLE iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255), property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

#[tokio::test]
async fn memory_conforms() {
    let memory = Memory::new("memory://lake");
    conform(|| Arc::new(memory.clone())).await;
}
