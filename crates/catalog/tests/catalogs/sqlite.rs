//! The SQL catalog in a file.

use std::path::PathBuf;
use std::sync::Arc;

use lakelatch_catalog::Pointers;
use lakelatch_protocol::storage::StorageErrorKind::{Permanent, Transient};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::pointers::{EARLIER_LAYOUT, conform};
use crate::support::{Pairs, assert_created, assert_error, assert_refused, name, pointers};

struct File {
    folder: TempDir,
    path: PathBuf,
}

impl File {
    fn new(relative: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join(relative), folder }
    }

    fn catalog(&self, options: Pairs) -> Arc<dyn Pointers> {
        pointers(&format!("sqlite:{}", self.path.display()), options)
    }

    fn execute(&self, statements: &str) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.execute_batch(statements).unwrap();
        connection
    }

    fn rows(&self, query: &str) -> Vec<String> {
        let connection = self.execute("");
        let mut statement = connection.prepare(query).unwrap();
        let columns = 0..statement.column_count();
        let rows = statement.query_map([], |row| {
            let cell = |index| row.get_unwrap::<_, Option<String>>(index).unwrap_or("null".into());
            Ok(columns.clone().map(cell).collect::<Vec<_>>().join(" "))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }
}

#[tokio::test]
async fn it_conforms_in_a_new_folder() {
    let file = File::new("new/catalog.db");
    conform(|| file.catalog(&[])).await;
}

#[tokio::test]
async fn it_conforms_in_the_earlier_layout_and_changes_neither_that_nor_the_journal() {
    let file = File::new("catalog.db");
    file.execute(&format!("PRAGMA journal_mode = WAL; {EARLIER_LAYOUT}"));
    conform(|| file.catalog(&[])).await;
    assert_eq!(file.rows("SELECT name FROM pragma_table_info('iceberg_tables')").len(), 5);
    assert_eq!(file.rows("PRAGMA journal_mode"), ["wal"]);
}

#[tokio::test]
async fn only_an_insert_creates_the_file() {
    let (file, table) = (File::new("new/catalog.db"), name("db.t"));
    let catalog = file.catalog(&[]);
    assert_eq!(catalog.get(&table).await.unwrap(), None);
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), []);
    catalog.remove(&table).await.unwrap();
    let _ = catalog.swap(&table, "0", "1").await;
    assert_eq!(file.folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn rows_are_as_the_other_clients_write_them() {
    let (file, table) = (File::new("catalog.db"), name("a.b.t"));
    let (ours, other) = (file.catalog(&[]), file.catalog(&[("name", "other")]));
    assert_created(ours.insert(&table, "0").await);
    assert_eq!(other.get(&table).await.unwrap(), None);
    file.execute("INSERT INTO iceberg_namespace_properties VALUES ('other', 'a.b', 'owner', 'me')");
    assert_created(other.insert(&table, "0").await);
    assert_created(ours.swap(&table, "0", "1").await);
    assert_eq!(
        file.rows("SELECT * FROM iceberg_tables ORDER BY 1"),
        ["default a.b t 1 0 TABLE", "other a.b t 0 null TABLE"]
    );
    assert_eq!(
        file.rows("SELECT * FROM iceberg_namespace_properties ORDER BY 1"),
        ["default a.b exists true", "other a.b owner me"]
    );
}

#[tokio::test]
async fn a_view_is_no_table_even_if_the_layout_is_upgraded_meanwhile() {
    let (file, table, view) = (File::new("catalog.db"), name("db.t"), name("db.v"));
    file.execute(EARLIER_LAYOUT);
    let catalog = file.catalog(&[]);
    assert_created(catalog.insert(&table, "0").await);
    file.execute(
        "ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5);
         INSERT INTO iceberg_tables VALUES ('default', 'db', 'v', 'view.json', NULL, 'VIEW')",
    );
    assert_eq!(catalog.get(&view).await.unwrap(), None);
    catalog.remove(&view).await.unwrap();
    assert_refused(catalog.insert(&view, "0").await, Permanent, "is a view");
    assert_eq!(catalog.list(&table.namespace).await.unwrap(), [table]);
}

#[tokio::test]
async fn a_locked_file_refuses_a_swap_for_now() {
    let (file, table) = (File::new("catalog.db"), name("db.t"));
    assert_created(file.catalog(&[]).insert(&table, "0").await);
    let lock = file.execute("BEGIN IMMEDIATE");
    let hasty = file.catalog(&[("timeout", "0.05")]);
    assert_refused(hasty.swap(&table, "0", "1").await, Transient, "locked");
    drop(lock);
    assert_created(file.catalog(&[]).swap(&table, "0", "2").await);
}

#[tokio::test]
async fn damage_is_an_error_and_not_an_absent_table() {
    let (file, table) = (File::new("catalog.db"), name("db.t"));
    assert_created(file.catalog(&[]).insert(&table, "0").await);
    file.execute("UPDATE iceberg_tables SET metadata_location = NULL");
    assert_error(&file.catalog(&[]).get(&table).await.unwrap_err(), Permanent, "no metadata");
    std::fs::write(&file.path, "no database\n".repeat(100)).unwrap();
    assert_error(&file.catalog(&[]).get(&table).await.unwrap_err(), Permanent, "the catalog");
    assert_refused(file.catalog(&[]).insert(&table, "0").await, Permanent, "not a database");
}
