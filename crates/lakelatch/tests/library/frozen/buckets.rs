//! A keyed table with dynamic buckets, whose index says where each key lies, and with a changelog.

use std::path::Path;

use lakelatch::{Depth, ErrorKind, Retention, Table};

use crate::support::{Site, definition, ids_of, kind, landed, rows, uncompressed};

const TASKS: [(&str, &[i64]); 2] = [("first", &[1, 2, 3]), ("second", &[3, 4, 5])];

/// Runs the job, and says of each task whether it was a replay.
async fn run_job(table: &Table) -> Vec<bool> {
    let (job, mut replays) = (table.begin("keys").await.unwrap(), Vec::new());
    for (key, ids) in TASKS {
        replays.push(landed(job.write(key, rows(ids)).await).1);
    }
    replays
}

async fn write() -> Site {
    let definition = uncompressed(definition(false))
        .primary_key(["id"])
        .option("bucket", "-1")
        .option("dynamic-bucket.target-row-num", "2")
        .option("changelog-producer", "input");
    let site = Site::new();
    let table = site.builder().0.create(&definition).await.unwrap();
    assert_eq!(run_job(&table).await, [false; 2]);
    site
}

async fn verify(site: &Site) {
    let (table, changelog) = (site.builder().0.open().await.unwrap(), site.paths("-changelog-"));
    assert_eq!(changelog.len(), 4);
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
    assert_eq!(run_job(&table).await, [true; 2]);
    let job = table.begin("keys").await.unwrap();
    assert_eq!(kind(job.write("first", rows(&[9])).await), ErrorKind::ContentChanged);

    // A key that went to another bucket than before would be in the table twice.
    table.append(rows(&[6, 5, 4, 3, 2, 1])).await.unwrap();
    table.compact().await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(ids_of(&table.scan().collect().await.unwrap()), [1, 2, 3, 4, 5, 6]);
    assert!(changelog.iter().all(|path| site.paths(path).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn the_frozen_buckets_keep_their_keys() {
    let mut site = Site::new();
    // A handle that drew the same numbers as the sample's would take its commits for its own.
    drop(site.builder());
    site.store = super::in_memory(&super::version_1().with_file_name("buckets"));
    verify(&site).await;
}

/// With `LAKELATCH_FREEZE` set, this is the program that wrote it.
#[tokio::test(start_paused = true)]
async fn the_buckets_of_this_version_would_pass_as_frozen() {
    let site = write().await;
    if let Some(folder) = std::env::var_os("LAKELATCH_FREEZE") {
        let files = site.files().into_iter().map(|(path, bytes)| (bytes, path));
        super::put_files(files, &Path::new(&folder).join("buckets"));
    }
    verify(&site).await;
}
