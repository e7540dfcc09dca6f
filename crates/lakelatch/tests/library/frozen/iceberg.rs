//! Iceberg tables, with the register of names, a spilled ledger and a stream in their stamps.

use std::path::Path;

use lakelatch::{Depth, ErrorKind, JobState, Prepared, Retention, TableFormat, Ticket};

use crate::support::{Site, definition, kind, landed, rows, stored_as, tiny};

const OPEN_TASK: &str = "open.json";

async fn write(version: &str) -> Site {
    let mut site = Site::of(TableFormat::Iceberg);
    site.limits = tiny(site.limits);
    let definition = stored_as(definition(true), site.format).option("format-version", version);
    let table = site.builder().0.create(&definition).await.unwrap();
    let job = table.begin("load").await.unwrap();
    let mut tasks = Vec::new();
    for id in 0..5 {
        tasks.push(job.prepare(&id.to_string(), rows(&[id * 3])).await.unwrap());
    }
    let kept = job.commit_all(&tasks).await.unwrap().snapshot_id.unwrap();
    table.begin("undone").await.unwrap().write("a", rows(&[20])).await.unwrap();
    table.rollback(kept).await.unwrap();
    table.begin("aborted").await.unwrap().abort().await.unwrap();
    table.stream("orders").unwrap().write(rows(&[21]), [("a", 10..12)]).await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();
    let job = table.begin("load").await.unwrap();
    let open = (job.ticket(), job.prepare("open", rows(&[22])).await.unwrap());
    site.store.write(OPEN_TASK, serde_json::to_vec(&open).unwrap());
    site
}

async fn verify(site: &Site) {
    let table = site.builder().0.open().await.unwrap();
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
    assert_eq!(site.ids().await, [0, 3, 6, 9, 12, 21]);
    let jobs = table.jobs().await.unwrap();
    let state = |name| jobs.iter().find(|job| job.name == name).map(|job| job.state);
    assert_eq!(["load", "aborted"].map(state), [JobState::Committed, JobState::Aborted].map(Some));

    let job = table.begin("load").await.unwrap();
    for id in 0..5 {
        assert!(landed(job.write(&id.to_string(), rows(&[id * 3])).await).1);
    }
    assert_eq!(kind(job.write("0", rows(&[1])).await), ErrorKind::ContentChanged);
    let (ticket, task): (Ticket, Prepared) =
        serde_json::from_slice(&site.store.read(OPEN_TASK).unwrap()).unwrap();
    assert!(!landed(table.join(&ticket).unwrap().commit(&task).await).1);
    assert!(!landed(table.begin("undone").await.unwrap().write("a", rows(&[20])).await).1);
    let orders = table.stream("orders").unwrap();
    assert!(orders.write(rows(&[21]), [("a", 10..12)]).await.unwrap().replayed);
    orders.write(rows(&[23]), [("a", 12..13)]).await.unwrap();

    table.compact().await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(site.ids().await, [0, 3, 6, 9, 12, 20, 21, 22, 23]);
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

#[tokio::test]
async fn the_frozen_tables_go_on() {
    for version in ["2", "3"] {
        let mut site = Site::of(TableFormat::Iceberg);
        // A handle that drew the same numbers as the sample's would take its commits for its own.
        drop(site.builder());
        site.store = super::in_memory(&super::version_1().with_file_name("iceberg").join(version));
        verify(&site).await;
    }
}

/// With `LAKELATCH_FREEZE` set, this is the program that wrote them.
#[tokio::test]
async fn the_tables_of_this_version_would_pass_as_frozen() {
    for version in ["2", "3"] {
        let site = write(version).await;
        if let Some(folder) = std::env::var_os("LAKELATCH_FREEZE") {
            let files = site.files().into_iter().map(|(path, bytes)| (bytes, path));
            super::put_files(files, &Path::new(&folder).join("iceberg").join(version));
        }
        verify(&site).await;
    }
}
