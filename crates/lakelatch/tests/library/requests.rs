//! What calls cost on a remote store.

use futures::future::join_all;
use lakelatch::TableFormat;
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{Stamp, Uuid};
use lakelatch_testkit::{Recorded, Verb};
use tokio::time::{Instant, sleep};

use crate::committer::prepare_each;
use crate::support::*;

fn request_count(log: &Recorded) -> usize {
    log.requests().iter().filter(|request| request.verb.is_round_trip()).count()
}

async fn a_warm_commit_takes_three_round_trips(format: TableFormat) {
    let (table, log) = Site::of(format).far_away().open_recorded().await;
    let job = table.begin("job").await.unwrap();
    let tasks = prepare_each(&job, 0..40).await;
    job.commit(&tasks[0]).await.unwrap();
    // Long enough for manifests to merge and receipts to spill.
    for task in &tasks[1..] {
        let start = Instant::now();
        job.commit(task).await.unwrap();
        assert_eq!(start.elapsed(), LATENCY * 3, "task {}", task.key());
    }
    sleep(LATENCY * 10).await;
    assert_eq!(table.metrics().requests, request_count(&log) as u64);
}

async fn the_next_batch_is_staged_while_the_one_before_is_confirmed(format: TableFormat) {
    let table = Site::of(format).far_away().open().await;
    let job = table.begin("job").await.unwrap();
    let tasks = prepare_each(&job, 0..3).await;
    job.commit(&tasks[0]).await.unwrap();
    let start = Instant::now();
    let follower = async {
        sleep(LATENCY).await;
        job.commit(&tasks[2]).await
    };
    let (first, second) = tokio::join!(job.commit(&tasks[1]), follower);
    assert_eq!((landed(first), landed(second)), ((2, false), (3, false)));
    assert_eq!(start.elapsed(), LATENCY * 5);
}

async fn commits_in_flight_cost_a_tenth_of_a_request_each(format: TableFormat) {
    let (table, log) = Site::of(format).far_away().open_recorded().await;
    let job = table.begin("job").await.unwrap();
    let tasks = prepare_each(&job, 0..512).await;
    log.clear();
    // They arrive over five round trips, so that they cannot all be one batch.
    let commits = (0..).zip(&tasks).map(async |(index, task)| {
        sleep(LATENCY * index / 100).await;
        assert!(!landed(job.commit(task).await).1);
    });
    join_all(commits).await;
    sleep(LATENCY * 10).await;
    assert!(table.metrics().batches > 1);
    assert!(request_count(&log) <= 51, "{} requests", request_count(&log));
}

/// Repeats the head, which must change no file, until its id is `last`.
fn lengthen(site: &Site, head: u64, last: u64) {
    let mut snapshot = site.snapshot(head);
    let mut stamp = Stamp::decode(&snapshot.properties[STAMP_PROPERTY]).unwrap();
    for id in head + 1..=last {
        (stamp.parent, stamp.uuid) = (Some(stamp.uuid), Uuid(id.into()));
        (snapshot.id, snapshot.uuid) = (id, Some(stamp.uuid.to_string()));
        snapshot.properties.insert(STAMP_PROPERTY.into(), stamp.encode());
        site.put_snapshot(&snapshot);
    }
    site.store.write("snapshot/LATEST", last.to_string());
}

#[tokio::test(start_paused = true)]
async fn opening_and_replaying_cost_the_same_however_long_the_history() {
    let mut counts = Vec::new();
    for length in [100, 10_000] {
        let site = Site::remote();
        let job = site.open().await.begin("job").await.unwrap();
        job.commit_all(&prepare_each(&job, 0..40).await).await.unwrap();
        job.abort().await.unwrap();
        lengthen(&site, 2, length);
        let (table, log) = site.open_recorded().await;
        let job = table.begin("job").await.unwrap();
        assert_eq!(landed(job.write("7", rows(&[7])).await), (1, true));
        let lists_log = |it: &lakelatch_testkit::Request| {
            it.verb == Verb::List && it.path.as_str() == "snapshot"
        };
        assert!(!log.requests().iter().any(lists_log));
        counts.push(request_count(&log));
    }
    assert!(counts[0] == counts[1] && counts[0] <= 18, "{counts:?}");
}

async fn none_of_sixteen_processes_fails_or_rewrites_its_data(format: TableFormat) {
    let site = Site::of(format).far_away();
    site.open().await;
    let process = async |number: i64| {
        let table = site.open().await;
        append_each(&table, [number, number + 16]).await;
        table.metrics().conflicts
    };
    let conflicts: u64 = join_all((0..16).map(process)).await.into_iter().sum();
    assert!(conflicts >= 15);
    assert_eq!((site.ids().await, site.paths("data-").len()), (Vec::from_iter(0..32), 32));
}

on_every_format!(
    commits_in_flight_cost_a_tenth_of_a_request_each,
    none_of_sixteen_processes_fails_or_rewrites_its_data,
);
on_both_formats!(
    a_warm_commit_takes_three_round_trips,
    the_next_batch_is_staged_while_the_one_before_is_confirmed
);
