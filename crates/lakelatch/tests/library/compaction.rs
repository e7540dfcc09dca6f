//! Compacting some partitions, and compacting beside a writer that keeps changing one.

use std::time::Duration;

use lakelatch::{CommitOptions, Depth, ErrorKind, Overwrite, Partition, Table, TableFormat};
use lakelatch_testkit::{Recorded, Verb};
use tokio::time::Instant;

use crate::support::*;

/// Three partitions of two files each.
async fn partitioned(site: &Site) -> (Table, Recorded) {
    let (builder, log) = site.builder();
    let table = builder.create(&stored_as(definition(true), site.format)).await.unwrap();
    append_each(&table, 0..6).await;
    (table, log)
}

/// Gives partition 0 two new files with the rows that it had.
async fn replace_partition(table: &Table) {
    let job = table.begin_anonymous().await.unwrap();
    let tasks =
        [job.prepare("a", rows(&[0])).await.unwrap(), job.prepare("b", rows(&[3])).await.unwrap()];
    job.commit_with(&tasks, &CommitOptions::new().overwrite(Overwrite::WrittenPartitions))
        .await
        .unwrap();
}

async fn a_filter_and_a_dry_run_leave_the_rest_alone(format: TableFormat) {
    let site = Site::of(format);
    let ((table, _), one) = (partitioned(&site).await, [Partition::new().value("p", 1)]);
    let counts =
        |done: lakelatch::Compacted| (done.snapshot_id, done.files_replaced, done.files_written);
    let before = site.files();
    assert_eq!(counts(table.dry_run().compact().await.unwrap()), (None, 6, 3));
    assert_eq!(counts(table.dry_run().compact_partitions(&one).await.unwrap()), (None, 2, 1));
    assert_eq!(kind(table.compact_partitions(&[]).await), ErrorKind::InvalidInput);
    assert!(site.files() == before);
    assert_eq!(counts(table.compact_partitions(&one).await.unwrap()), (Some(7), 2, 1));
    assert_eq!(counts(table.compact().await.unwrap()), (Some(8), 4, 2));
    assert_eq!(site.ids().await, Vec::from_iter(0..6));
}

async fn a_partition_that_keeps_changing_stops_no_other(format: TableFormat) {
    let site = Site::of(format);
    let ((table, log), other) = (partitioned(&site).await, site.open().await);
    let mut held = log.hold_next(Verb::Upload, "p=0");
    let compaction = tokio::spawn(async move { table.compact().await });
    for _ in 0..site.limits.plans_max {
        held.arrived().await;
        replace_partition(&other).await;
        std::mem::replace(&mut held, log.hold_next(Verb::Upload, "p=0")).release();
    }
    let done = compaction.await.unwrap().unwrap();
    assert_eq!((done.files_replaced, done.files_written, done.files_contended), (4, 2, 2));
    assert_eq!(site.ids().await, Vec::from_iter(0..6));
    // The other partitions were written once, and what lost is gone.
    assert_eq!(["p=1", "p=2"].map(|folder| site.paths(folder).len()), [3, 3]);
    assert!(
        other.clean(Duration::ZERO).await.unwrap().files.iter().all(|it| !it.contains("data-"))
    );
    assert_eq!(other.check(Depth::Rows).await.unwrap(), []);
}

async fn small_partitions_are_rewritten_side_by_side(format: TableFormat) {
    let site = Site::of(format).far_away();
    let definition = stored_as(definition(false).partition_by(["id"]), format);
    let table = site.builder().0.create(&definition).await.unwrap();
    for _ in 0..2 {
        table.append(rows(&Vec::from_iter(0..96))).await.unwrap();
    }
    let started = Instant::now();
    assert_eq!(table.compact().await.unwrap().files_written, 96);
    assert!(started.elapsed() < LATENCY * 30, "{:?}", started.elapsed());
}

on_every_format!(
    a_filter_and_a_dry_run_leave_the_rest_alone,
    a_partition_that_keeps_changing_stops_no_other,
    small_partitions_are_rewritten_side_by_side,
);
