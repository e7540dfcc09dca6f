//! The SQL catalog on the server that `scripts/with-postgres` has started.

use std::sync::Arc;
use std::time::Duration;

use lakelatch_catalog::Pointers;
use lakelatch_protocol::storage::StorageErrorKind::{Permanent, Transient};
use tokio_postgres::{Client, Config, NoTls};

use crate::pointers::{EARLIER_LAYOUT, conform};
use crate::support::{
    SECRET, assert_created, assert_error, assert_refused, assert_unknown, name, pointers,
};

fn variable(name: &str) -> String {
    std::env::var(format!("LAKELATCH_TEST_POSTGRES_{name}")).expect("use scripts/with-postgres")
}

async fn administer(url: &str, statements: &str) -> Client {
    let mut config: Config = url.parse().unwrap();
    let (client, connection) = config.password(variable("PASSWORD")).connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(statements).await.unwrap();
    client
}

/// The URL of a new database.
async fn database(name: &str) -> String {
    let (url, name) = (variable("URL"), format!("catalog_{name}_{}", std::process::id()));
    administer(&url, &format!("CREATE DATABASE {name}")).await;
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

fn client(url: &str, timeout: &str) -> Arc<dyn Pointers> {
    pointers(url, &[("password", &variable("PASSWORD")), ("timeout", timeout)])
}

#[tokio::test]
async fn it_conforms_in_each_schema_by_itself() {
    let url = database("schemas").await;
    conform(|| client(&url, "300")).await;
    conform(|| client(&format!("{url}?schema=Odd%22%20one"), "300")).await;
    let count = "SELECT count(*) FROM \"Odd\"\" one\".iceberg_tables WHERE iceberg_type = 'TABLE'";
    let row = administer(&url, "").await.query_one(count, &[]).await.unwrap();
    assert_eq!(row.get::<_, i64>(0), 4);
}

#[tokio::test]
async fn it_conforms_in_the_earlier_layout_for_a_user_who_may_only_write_rows() {
    let (url, user) = (database("earlier").await, format!("writer_{}", std::process::id()));
    let login = || pointers(&url, &[("user", &user), ("password", SECRET)]);
    let set_up = format!("{EARLIER_LAYOUT} CREATE USER {user} PASSWORD '{SECRET}'");
    administer(&url, &set_up).await;
    assert_error(&login().get(&name("db.t")).await.unwrap_err(), Permanent, "named iceberg_*");
    let grant =
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {user}");
    administer(&url, &grant).await;
    conform(login).await;
}

#[tokio::test]
async fn a_wrong_password_is_named_but_not_shown() {
    let catalog = pointers(&variable("URL"), &[("password", SECRET)]);
    let error = catalog.get(&name("db.t")).await.unwrap_err();
    assert_error(&error, Permanent, "the catalog option password");
}

#[tokio::test]
async fn a_swap_is_refused_if_the_server_gives_up_and_unknown_if_the_session_ends() {
    let (url, table) = (database("blocked").await, name("db.t"));
    let patient = client(&url, "300");
    assert_created(patient.insert(&table, "0").await);
    let lock = administer(&url, "BEGIN; SELECT 1 FROM iceberg_tables FOR UPDATE").await;
    assert_refused(client(&url, "4").swap(&table, "0", "1").await, Transient, "timeout");

    let watcher = administer(&url, "").await;
    let end_session = async {
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event_type = 'Lock'";
        while watcher.execute(end, &[]).await.unwrap() == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let (put, ()) = tokio::join!(patient.swap(&table, "0", "2"), end_session);
    assert_unknown(put, Transient, "gave no answer");
    drop(lock);
    assert_created(patient.swap(&table, "0", "3").await);
}
