//! One commit at a time, with a chosen request broken.

use std::sync::Arc;

use lakelatch::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lakelatch::{
    Certainty, CommitOptions, Definition, Depth, ErrorKind, Prepared, Retention, TableFormat,
    WriterOptions,
};
use lakelatch_protocol::Limits;
use lakelatch_testkit::Verb;

use crate::support::*;

async fn a_lost_reply_or_a_failed_hint_gives_one_acknowledged_commit(format: TableFormat) {
    let site = Site::of(format);
    let (table, log) = site.open_recorded().await;
    let job = table.begin("job").await.unwrap();
    for id in 1..=2 {
        log.lose_reply_next(Verb::PutIfAbsent, site.entry());
        if format == TableFormat::Paimon {
            log.refuse_next(Verb::PutHint, "LATEST");
        }
        assert_eq!(
            landed(job.write(&id.to_string(), rows(&[id])).await),
            (after_naming(format, id as u64), false)
        );
    }
    assert_eq!((log.faults_pending(), site.ids().await), (0, vec![1, 2]));
}

async fn a_put_without_an_answer_is_unknown_and_a_retry_settles_it(format: TableFormat) {
    let mut site = Site::of(format);
    site.limits.faults_max = 0;
    let (table, log) = site.open_recorded().await;
    let job = table.begin("job").await.unwrap();
    log.refuse_next(Verb::PutIfAbsent, site.entry());
    let refused = job.write("a", rows(&[1])).await.unwrap_err();
    assert_eq!(
        (refused.kind(), refused.certainty()),
        (ErrorKind::Storage, Certainty::NotByThisCall)
    );
    log.lose_reply_next(Verb::PutIfAbsent, site.entry());
    assert_eq!(job.write("a", rows(&[1])).await.unwrap_err().certainty(), Certainty::Unknown);
    assert_eq!(site.paths("data-").len(), 2);
    assert_eq!(landed(job.write("a", rows(&[1])).await), (after_naming(format, 1), true));
    assert_eq!(job.finish().await.unwrap().files.len(), 2);
    assert_eq!(site.ids().await, [1]);
}

async fn a_commit_whose_receipt_cannot_be_read_is_unknown(format: TableFormat) {
    let mut site = Site::of(format);
    site.limits = tiny(Limits { faults_max: 0, ..site.limits });
    let ((table, log), other) = (site.open_recorded().await, site.open().await);
    append_each(&table, [1]).await;
    let held = log.hold_reply_next(Verb::PutIfAbsent, site.entry());
    let appended = interrupt(held, table.append(rows(&[2])), async {
        append_each(&other, 3..8).await;
        other.expire(Retention::last(1)).await.unwrap();
        log.refuse_next(Verb::Get, "ledger");
    });
    assert_eq!(appended.await.unwrap_err().certainty(), Certainty::Unknown);
    assert_eq!(site.ids().await, [1, 2, 3, 4, 5, 6, 7]);
}

async fn a_put_into_an_expired_slot_is_not_taken_for_a_commit(format: TableFormat) {
    for earlier in [0, 1] {
        let site = Site::of(format);
        let ((table, log), other) = (site.open_recorded().await, site.open().await);
        append_each(&other, 0..earlier).await;
        let job = table.begin("job").await.unwrap();
        let held = log.hold_next(Verb::PutIfAbsent, site.entry());
        let written = interrupt(held, job.write("a", rows(&[9])), async {
            append_each(&other, [1, 2]).await;
            other.expire(Retention::last(1)).await.unwrap();
        });
        let late = earlier as u64 + 1;
        assert_eq!(landed(written.await), (late + 3, false));
        assert!(site.store.read(&site.entry_path(late)).is_some());
        assert_eq!(kind(other.scan().snapshot(late).collect().await), ErrorKind::SnapshotExpired);
        assert_eq!(kind(other.rollback(late).await), ErrorKind::SnapshotExpired);
        assert_eq!(other.history().await.unwrap().len(), 3);
        assert_eq!(other.check(Depth::Rows).await.unwrap(), []);
        other.expire(Retention::last(1)).await.unwrap();
        assert_eq!(site.ids().await, Vec::from_iter((0..earlier).chain([1, 2, 9])));
    }
}

async fn a_rollback_or_an_abort_fences_a_put_that_is_under_way(format: TableFormat) {
    for expected in [ErrorKind::Fenced, ErrorKind::Aborted] {
        let site = Site::of(format);
        let ((table, log), other) = (site.open_recorded().await, site.open().await);
        append_each(&other, [1]).await;
        let job = table.begin("job").await.unwrap();
        let held = log.hold_next(Verb::PutIfAbsent, site.entry());
        let written = interrupt(held, job.write("a", rows(&[2])), async {
            match expected {
                ErrorKind::Fenced => drop(other.rollback(1).await.unwrap()),
                _ => assert_eq!(other.abort("job").await.unwrap().files.len(), 1),
            }
        });
        let error = written.await.unwrap_err();
        assert_eq!((error.kind(), error.certainty()), (expected, Certainty::NeverCommitted));
        let job = table.begin("job").await.unwrap();
        assert_eq!(landed(job.write("a", rows(&[2])).await), (after_naming(format, 3), false));
    }
}

async fn a_replay_names_its_own_snapshot_after_its_files_are_gone(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    let job = table.begin("job").await.unwrap();
    let task = sent(&job.prepare("a", rows(&[1])).await.unwrap());
    assert_eq!(landed(job.commit(&task).await), (after_naming(format, 1), false));
    append_each(&table, [2]).await;
    table.compact().await.unwrap();
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(site.paths("data-").len(), 1);
    let job = site.open().await.join(&sent(&job.ticket())).unwrap();
    assert_eq!(landed(job.commit(&task).await), (after_naming(format, 1), true));
    let changed = job.write("a", rows(&[7])).await.unwrap_err();
    assert_eq!((changed.kind(), changed.task()), (ErrorKind::ContentChanged, Some("a")));
    let staged = job.writer_with("a", &WriterOptions::new().stage_locally()).unwrap();
    assert_eq!(staged.write_all(rows(&[1])).await.unwrap().file_count(), 0);
}

async fn missing_or_tampered_files_commit_nothing(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    let job = table.begin("job").await.unwrap();
    let task = serde_json::to_value(job.prepare("a", rows(&[1])).await.unwrap()).unwrap();
    let file = &task["files"][0];
    let changes = [
        ("/rows", 2.into(), ErrorKind::InvalidInput),
        ("/key", "b".into(), ErrorKind::InvalidInput),
        ("/files", serde_json::json!([file, file]), ErrorKind::InvalidInput),
        ("/files/0/kind", "delete".into(), ErrorKind::InvalidInput),
        ("/files/0/file/name", "../schema/schema-0".into(), ErrorKind::InvalidInput),
        ("/files/0/file/schema_id", u64::MAX.into(), ErrorKind::InvalidInput),
        ("/files/0/total_buckets", 4.into(), ErrorKind::InvalidInput),
        ("/files/0/file/size", 1.into(), ErrorKind::FilesMissing),
    ];
    for (pointer, value, expected) in changes {
        let mut changed = task.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        let committed = job.commit(&serde_json::from_value(changed).unwrap()).await;
        assert_eq!(committed.map_err(|error| error.kind()), Err(expected), "{pointer}");
    }
    let task: Prepared = serde_json::from_value(task).unwrap();
    let other = table.begin("other").await.unwrap();
    assert_eq!(kind(other.commit(&task).await), ErrorKind::InvalidInput);
    site.store.remove(&site.paths("data-")[0]);
    assert_eq!(kind(job.commit(&task).await), ErrorKind::FilesMissing);
    assert_eq!(commits(&table).await, []);
}

async fn two_processes_that_create_a_table_at_once_share_it(format: TableFormat) {
    let site = Site::of(format);
    let (builder, log) = site.builder();
    let first = if format == TableFormat::Paimon { "schema-0" } else { site.entry() };
    let (held, definition) =
        (log.hold_next(Verb::PutIfAbsent, first), definition(false).format(format));
    let created = interrupt(held, builder.open_or_create(&definition), async {
        append_each(&site.open().await, [1]).await;
    });
    append_each(&created.await.unwrap(), [2]).await;
    assert_eq!(site.ids().await, [1, 2]);
    assert_eq!(kind(site.builder().0.create(&definition).await), ErrorKind::AlreadyExists);
}

#[tokio::test(start_paused = true)]
async fn a_failed_listing_is_never_an_empty_table() {
    let mut site = Site::new();
    site.limits.faults_max = 0;
    let (table, log) = site.open_recorded().await;
    append_each(&site.open().await, [1]).await;
    log.refuse_next(Verb::List, "snapshot");
    assert_eq!(kind(table.scan().collect().await), ErrorKind::Storage);
    let (builder, log) = site.builder();
    log.refuse_next(Verb::List, "schema");
    assert_eq!(kind(builder.open().await), ErrorKind::Storage);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_runs_behind_blocks_nothing_and_times_never_go_back() {
    let site = Site::new();
    append_each(&site.open().await, [1]).await;
    let late = lakelatch::internal::simulate(site.builder().0, 99, || 5, site.limits)
        .open()
        .await
        .unwrap();
    append_each(&late, [2]).await;
    assert_eq!(site.snapshot(2).time_millis, site.snapshot(1).time_millis);
}

#[tokio::test(start_paused = true)]
async fn handle_options_reach_the_writer_and_the_committer_and_are_not_stored() {
    let site = Site::new();
    let plain = site.open().await;
    let builder = site.builder().0.option("target-file-size", "1 kb");
    let table = builder.option("manifest.compression", "deflate").open().await.unwrap();
    table.append(rows(&Vec::from_iter(0..1000))).await.unwrap();
    assert!(site.paths(".parquet").len() > 2);
    let manifest = site.store.read(&site.paths("manifest-lls")[0]).unwrap();
    assert!(manifest.windows(7).any(|window| window == b"deflate"));
    assert_eq!(site.open().await.options(), plain.options());
}

async fn metadata_is_stored_with_its_own_snapshot_alone(format: TableFormat) {
    let table = Site::of(format).open().await;
    let job = table.begin("job").await.unwrap();
    let a = [job.prepare("a", rows(&[1])).await.unwrap()];
    let b = job.prepare("b", rows(&[2])).await.unwrap();
    let reserved = CommitOptions::new().metadata("lakelatch.stamp", "x");
    assert_eq!(kind(job.commit_with(&a, &reserved).await), ErrorKind::InvalidInput);
    let options = CommitOptions::new().metadata("offset", "é\n7");
    tokio::try_join!(job.commit_with(&a, &options), job.commit(&b)).unwrap();
    let stored: Vec<_> = commits(&table).await.into_iter().map(|it| it.metadata).collect();
    assert_eq!(stored, [[].into(), [("offset".into(), "é\n7".into())].into()]);
}

async fn an_append_reports_a_failed_upload(format: TableFormat) {
    let site = Site::of(format);
    let (table, log) = site.open_recorded().await;
    append_each(&table, [1]).await;
    log.refuse_next(Verb::Upload, "data-");
    let error = table.append(rows(&[2])).await.unwrap_err();
    assert!(error.is_transient() && error.certainty() == Certainty::NotByThisCall);
    assert_eq!(site.ids().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_partition_value_names_its_row() {
    let site = Site::new();
    let definition = Definition::parse("id BIGINT, p STRING").unwrap().partition_by(["p"]);
    let table = site.builder().0.create(&definition).await.unwrap();
    let batch = |values: [&str; 2]| {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        RecordBatch::try_from_iter([
            ("id", ids),
            ("p", Arc::new(StringArray::from(values.to_vec()))),
        ])
    };
    let error = table.append([batch(["a", "b"]), batch(["a", "\u{a0}"])]).await.unwrap_err();
    assert_eq!(error.row(), Some(3), "{error}");
    assert!(error.to_string().starts_with("row 4, "), "{error}");
    assert_eq!(site.paths(".parquet"), [""; 0]);
}

async fn a_handle_that_outlives_its_table_writes_nothing(format: TableFormat) {
    let site = Site::of(format);
    let old = site.open().await;
    append_each(&old, [1]).await;
    site.store.paths().iter().for_each(|path| assert!(site.store.remove(path)));
    assert_eq!(kind(old.begin("job").await), ErrorKind::NotFound);
    let new = site
        .builder()
        .0
        .create(&Definition::parse("id STRING").unwrap().format(format))
        .await
        .unwrap();
    assert_eq!(kind(old.append(rows(&[2])).await), ErrorKind::NotFound);
    assert_eq!(kind(old.scan().collect().await), ErrorKind::NotFound);
    assert_eq!(commits(&new).await, []);
}

on_every_format!(
    a_lost_reply_or_a_failed_hint_gives_one_acknowledged_commit,
    a_put_without_an_answer_is_unknown_and_a_retry_settles_it,
    a_rollback_or_an_abort_fences_a_put_that_is_under_way,
    a_replay_names_its_own_snapshot_after_its_files_are_gone,
    missing_or_tampered_files_commit_nothing,
    two_processes_that_create_a_table_at_once_share_it,
    metadata_is_stored_with_its_own_snapshot_alone,
    an_append_reports_a_failed_upload,
    a_handle_that_outlives_its_table_writes_nothing,
);
on_both_formats!(
    a_commit_whose_receipt_cannot_be_read_is_unknown,
    a_put_into_an_expired_slot_is_not_taken_for_a_commit
);
