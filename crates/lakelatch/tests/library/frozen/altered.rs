//! Tables with the records of an alteration, and with the claim of an added file.

use std::path::Path;

use lakelatch::arrow::array::{RecordBatch, record_batch};
use lakelatch::{Alteration, Definition, Depth, ErrorKind, Prepared, Table, TableFormat};

use crate::support::{kind, on_both_formats};

fn old_rows(id: i32) -> RecordBatch {
    record_batch!(("id", Int32, [id]), ("n", Int32, [id * 10]), ("old", Utf8, ["x"])).unwrap()
}

fn change() -> Alteration {
    Alteration::new().widen("id", "BIGINT").rename("n", "count").drop("old").add("old", "STRING")
}

async fn write(folder: &Path, format: TableFormat) {
    let definition = Definition::parse("id INT, n INT, old STRING").unwrap().format(format);
    let (table, other) = (
        Table::create(folder.join("table"), &definition).await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let source = Table::create(other.path(), &definition).await.unwrap();
    source.append([old_rows(3)]).await.unwrap();
    let file = super::files(other.path())
        .into_iter()
        .find(|(_, name)| name.ends_with(".parquet"))
        .unwrap()
        .1;
    let job = table.begin("load").await.unwrap();
    job.write("done", [old_rows(1)]).await.unwrap();
    job.commit(&job.add_files("added", [other.path().join(file)]).await.unwrap()).await.unwrap();
    let open = job.prepare("open", [old_rows(2)]).await.unwrap();
    std::fs::write(folder.join("open.json"), serde_json::to_vec(&open).unwrap()).unwrap();
    table.begin("migration").await.unwrap().alter(&change()).await.unwrap();
}

async fn verify(folder: &Path) {
    let table = Table::open(folder.join("table")).await.unwrap();
    let (migration, job) =
        (table.begin("migration").await.unwrap(), table.begin("load").await.unwrap());
    assert!(migration.alter(&change()).await.unwrap().replayed);
    assert_eq!(kind(migration.alter(&change().drop("id")).await), ErrorKind::ContentChanged);
    for (key, id) in [("done", 1), ("added", 3)] {
        assert!(job.write(key, [old_rows(id)]).await.unwrap().unwrap().replayed);
        assert_eq!(kind(job.write(key, [old_rows(9)]).await), ErrorKind::ContentChanged);
    }
    let open: Prepared =
        serde_json::from_slice(&std::fs::read(folder.join("open.json")).unwrap()).unwrap();
    job.commit(&open).await.unwrap();
    let expected = [1, 3, 2].map(|id: i32| {
        record_batch!(
            ("id", Int64, [i64::from(id)]),
            ("count", Int32, [id * 10]),
            ("old", Utf8, [None::<&str>])
        )
        .unwrap()
    });
    assert_eq!(table.scan().collect().await.unwrap(), expected);
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

async fn the_frozen_altered_table_goes_on(format: TableFormat) {
    let (sample, folder) =
        (super::version_1().with_file_name("altered"), tempfile::tempdir().unwrap());
    super::put_files(super::files(&sample.join(format.as_str())), folder.path());
    verify(folder.path()).await;
}

/// With `LAKELATCH_FREEZE` set, this is the program that wrote them.
async fn the_altered_table_of_this_version_would_pass_as_frozen(format: TableFormat) {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), format).await;
    if let Some(frozen) = std::env::var_os("LAKELATCH_FREEZE") {
        super::put_files(
            super::files(folder.path()),
            &Path::new(&frozen).join("altered").join(format.as_str()),
        );
    }
    verify(folder.path()).await;
}

on_both_formats!(
    the_frozen_altered_table_goes_on,
    the_altered_table_of_this_version_would_pass_as_frozen
);
