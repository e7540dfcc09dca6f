//! What a later release wrote is refused in plain words, and the table is left as it is.

use std::time::Duration;

use lakelatch::{ErrorKind, Prepared, Result, Retention, Split, Table, TableFormat, Ticket};
use serde_json::Value;

use super::samples::{NEW, rows};
use super::{in_memory, kept, version_1};
use crate::support::{Site, on_both_formats};

const RECORD: [&str; 2] = [r#"{"version":1,"checksum""#, r#"{"version":3,"checksum""#];
const STAMP: [&str; 2] = [r#"{\"version\":1,\"checksum\""#, r#"{\"version\":3,\"checksum\""#];
const CALLS: [&str; 10] = [
    "scan", "append", "begin", "commit", "abort", "reset", "rollback", "compact", "expire", "clean",
];

/// A frozen table, and the id of its latest snapshot.
async fn frozen(format: TableFormat) -> (Site, u64) {
    let mut site = Site::of(format);
    site.store = in_memory(&version_1().join(name(format)));
    let head = super::head(&site.builder().0.open().await.unwrap()).await;
    (site, head)
}

fn name(format: TableFormat) -> &'static str {
    if format == TableFormat::Paimon { "paimon" } else { "delta" }
}

async fn call(site: &Site, call: &str, head: u64) -> Result<()> {
    let table: Table = site.builder().0.open().await?;
    match call {
        "scan" => table.scan().collect().await.map(drop),
        "append" => table.append(rows(&table, &[NEW])).await.map(drop),
        "begin" => table.begin("open").await.map(drop),
        "receipts" => table.begin("spilled").await?.receipts().await.map(drop),
        "commit" => {
            let (ticket, task, ..): (Ticket, Prepared, Split, Prepared) =
                kept(&version_1(), name(site.format), "open");
            table.join(&ticket)?.commit(&task).await.map(drop)
        }
        "abort" => table.abort("open").await.map(drop),
        "reset" => table.reset("open").await,
        "rollback" => table.rollback(head - 1).await.map(drop),
        "compact" => table.compact().await.map(drop),
        "expire" => table.expire(Retention::last(100)).await.map(drop),
        _ => table.clean(Duration::ZERO).await.map(drop),
    }
}

async fn assert_refused(site: &Site, calls: &[&str], head: u64) {
    let before = site.files();
    for name in calls {
        let error = call(site, name, head).await.expect_err(name);
        let is_plain = error.to_string().contains("upgrade");
        assert!(error.kind() == ErrorKind::Unsupported && is_plain, "{name}: {error:?}");
        assert!(site.files() == before, "{name} changed the table");
    }
}

async fn a_newer_stamp_stops_every_call(format: TableFormat) {
    let (site, head) = frozen(format).await;
    site.edit(&site.entry_path(head), STAMP[0], STAMP[1]);
    assert_refused(&site, &CALLS, head).await;
}

async fn another_tools_commit_does_not_hide_a_newer_stamp(format: TableFormat) {
    let (site, head) = frozen(format).await;
    match format {
        TableFormat::Paimon => crate::foreign::commit(&site, head + 1, false),
        _ => site.store.write(&site.entry_path(head + 1), r#"{"commitInfo":{}}"#),
    }
    site.edit(&site.entry_path(head), STAMP[0], STAMP[1]);
    assert_refused(&site, &CALLS[1..], head).await;
}

async fn a_newer_record_stops_the_calls_that_need_it(format: TableFormat) {
    let needs: [(_, &[_]); 3] = [
        ("/jobs/", &["begin", "abort", "reset"]),
        ("/ledger/", &["receipts"]),
        ("/garbage/", &["expire"]),
    ];
    for (folder, calls) in needs {
        let (site, head) = frozen(format).await;
        site.paths(folder).iter().for_each(|path| site.edit(path, RECORD[0], RECORD[1]));
        assert_refused(&site, calls, head).await;
    }
}

#[tokio::test(start_paused = true)]
async fn newer_notes_in_a_delta_commit_stop_every_call() {
    let (site, head) = frozen(TableFormat::Delta).await;
    site.edit(&site.entry_path(head), r#""version":1"#, r#""version":3"#);
    assert_refused(&site, &CALLS, head).await;
}

#[test]
fn a_newer_ticket_or_task_is_refused() {
    let mut values: [Value; 4] = kept(&version_1(), "paimon", "open");
    values.iter_mut().for_each(|value| value["version"] = 2.into());
    let [ticket, task, split, _] = values;
    let errors = [
        serde_json::from_value::<Ticket>(ticket).unwrap_err(),
        serde_json::from_value::<Prepared>(task).unwrap_err(),
        serde_json::from_value::<Split>(split).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("upgrade")), "{errors:?}");
}

on_both_formats!(
    a_newer_stamp_stops_every_call,
    another_tools_commit_does_not_hide_a_newer_stamp,
    a_newer_record_stops_the_calls_that_need_it,
);
