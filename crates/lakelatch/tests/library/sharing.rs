//! Separate processes that commit each other's tasks, on a store with latency and a paused clock.

use std::time::Duration;

use futures::future::join_all;
use lakelatch::{Certainty, ErrorKind, Metrics, Result, Table, TableFormat};
use lakelatch_testkit::{Recorded, Verb};
use tokio::time::{Instant, sleep};

use crate::support::*;

const INBOX: &str = "_lakelatch/inbox";
const BOARD: &str = "_lakelatch/board-";

async fn open_all(site: &Site, count: usize) -> Vec<Table> {
    let mut tables = Vec::new();
    for _ in 0..count {
        tables.push(site.open().await);
    }
    tables
}

/// Has each table append `count` rows of its own, one by one, and returns the longest wait.
async fn crowd(tables: &[Table], count: i64) -> Duration {
    let write = async |(first, table): (i64, &Table)| {
        let mut longest = Duration::ZERO;
        for id in first..first + count {
            let start = Instant::now();
            assert!(!landed(table.append(rows(&[id])).await).1, "row {id} passed for a replay");
            longest = longest.max(start.elapsed());
        }
        longest
    };
    let firsts = (0..).step_by(count as usize);
    join_all(firsts.zip(tables).map(write)).await.into_iter().max().unwrap()
}

fn total(tables: &[Table], counter: fn(Metrics) -> u64) -> u64 {
    tables.iter().map(|table| counter(table.metrics())).sum()
}

/// Two processes, of which the first leads and the second follows.
async fn pair(site: &Site) -> [(Table, Recorded); 2] {
    let mut pair = [site.open_recorded().await, site.open_recorded().await];
    crowd(&[pair[0].0.clone(), pair[1].0.clone()], 12).await;
    pair.sort_by_key(|(table, _)| table.metrics().offered_tasks);
    assert!(pair[0].0.metrics().guest_tasks > 0);
    pair
}

/// The ids that were added after those of [`pair`].
async fn later_ids(site: &Site) -> Vec<i64> {
    site.ids().await.split_off(24)
}

async fn a_crowd_shares_snapshots_and_leaves_nothing_behind(format: TableFormat) {
    let site = Site::of(format).far_away();
    let tables = open_all(&site, 16).await;
    assert!(crowd(&tables, 10).await < Duration::from_secs(2));
    assert_eq!(site.ids().await, Vec::from_iter(0..160));
    assert_eq!(total(&tables, |it| it.commits), 160);
    assert!(total(&tables, |it| it.offered_tasks) > 100);
    assert!(commits(&tables[0]).await.len() < 60);
    sleep(Duration::from_secs(3)).await;
    assert_eq!(site.paths(INBOX), [""; 0]);
    let requests = total(&tables, |it| it.requests);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(total(&tables, |it| it.requests), requests, "an idle handle is still at work");
}

async fn a_lone_writer_never_looks_for_others(format: TableFormat) {
    let (table, log) = Site::of(format).far_away().open_recorded().await;
    append_each(&table, 0..20).await;
    let paths = log.requests().into_iter().map(|request| request.path.as_str().to_owned());
    assert_eq!(paths.filter(|path| path.starts_with(INBOX) || path.starts_with(BOARD)).count(), 0);
}

async fn a_writer_that_does_not_share_is_no_worse_off_beside_those_that_do(format: TableFormat) {
    let longest_wait = async |others_share: bool| {
        let (site, mut tables) = (Site::of(format).far_away(), Vec::new());
        site.open().await;
        for shares in [false].into_iter().chain([others_share; 6]) {
            let builder = site.builder().0.option("share-snapshots", shares.to_string());
            tables.push(builder.open().await.unwrap());
        }
        let longest = crowd(&tables, 30).await;
        assert_eq!(site.ids().await, Vec::from_iter(0..210));
        assert_eq!((tables[0].metrics().offered_tasks, tables[0].metrics().guest_tasks), (0, 0));
        assert_eq!(total(&tables, |it| it.offered_tasks) > 90, others_share);
        longest
    };
    assert!(longest_wait(true).await < longest_wait(false).await);
}

async fn a_follower_takes_over_from_a_leader_that_stalls(format: TableFormat) {
    let site = Site::of(format).far_away();
    let [(leader, log), (follower, _)] = pair(&site).await;
    let (held, start) = (log.hold_next(Verb::PutIfAbsent, site.entry()), Instant::now());
    follower.append(rows(&[100])).await.unwrap();
    // The tests' catalog takes three round trips for each call.
    assert!(
        start.elapsed() < Duration::from_secs(if format == TableFormat::Iceberg { 2 } else { 1 })
    );
    held.arrived().await;
    held.release();
    leader.append(rows(&[101])).await.unwrap();
    assert_eq!(later_ids(&site).await, [100, 101]);
}

async fn entries_that_cannot_be_read_stop_nobody(format: TableFormat) {
    let site = Site::of(format).far_away();
    let tables = open_all(&site, 4).await;
    let ticket = serde_json::json!(site.open().await.begin("job").await.unwrap().ticket());
    let branch = ticket["lineage"].as_str().unwrap();
    for (id, text) in [(1, "\0\0"), (2, r#"{"version":9,"body":{}}"#), (3, "")] {
        site.store.write(&format!("{INBOX}/{branch}-{id:032x}"), text);
    }
    site.store.write(&format!("{INBOX}/notes.txt"), "");
    site.store.write(&format!("{BOARD}{branch}"), r#"{"version":9}"#);
    assert!(crowd(&tables, 10).await < Duration::from_secs(2));
    assert_eq!(site.ids().await, Vec::from_iter(0..40));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(site.paths(INBOX), [format!("{INBOX}/notes.txt")]);
    tables[0].clean(Duration::ZERO).await.unwrap();
    assert_eq!(site.paths(INBOX), [""; 0]);
}

async fn a_follower_gets_the_verdicts_of_a_lone_writer(format: TableFormat) {
    let site = Site::of(format).far_away();
    let job = site.open().await.begin("job").await.unwrap();
    let [_leader, (follower, _)] = pair(&site).await;
    let (job, before) = (follower.join(&job.ticket()).unwrap(), follower.metrics().offered_tasks);
    let (snapshot, is_replay) = landed(job.write("a", rows(&[100])).await);
    assert!(!is_replay);
    assert_eq!(landed(job.write("a", rows(&[100])).await), (snapshot, true));
    let error = job.write("a", rows(&[101])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContentChanged);
    assert_eq!(error.certainty(), Certainty::NotByThisCall);
    assert_eq!(follower.metrics().offered_tasks, before + 3);
    assert_eq!(later_ids(&site).await, [100]);
}

async fn a_plain_append_that_was_offered_outlives_a_rollback(format: TableFormat) {
    let site = Site::of(format).far_away();
    let [(leader, _), (follower, log)] = pair(&site).await;
    let head = commits(&leader).await.iter().map(|it| it.id).max().unwrap();
    let held = log.hold_next(Verb::PutHint, INBOX);
    let rollback = async { assert!(leader.rollback(head - 1).await.unwrap() > head) };
    interrupt(held, follower.append(rows(&[100])), rollback).await.unwrap();
    assert_eq!(site.ids().await.iter().filter(|id| **id == 100).count(), 1);
}

/// A second rollback could restore its first try.
async fn an_offered_append_that_fails_after_a_rollback_is_in_doubt(format: TableFormat) {
    let site = Site::of(format).far_away();
    let [(leader, _), (follower, log)] = pair(&site).await;
    let head = commits(&leader).await.iter().map(|it| it.id).max().unwrap();
    let held = log.hold_next(Verb::PutHint, INBOX);
    let rollback = async {
        leader.rollback(head - 1).await.unwrap();
        log.refuse_next(Verb::Upload, "data-");
    };
    let error = interrupt(held, follower.append(rows(&[100])), rollback).await.unwrap_err();
    assert_eq!((error.certainty(), log.faults_pending()), (Certainty::Unknown, 0));
}

on_every_format!(
    an_offered_append_that_fails_after_a_rollback_is_in_doubt,
    a_crowd_shares_snapshots_and_leaves_nothing_behind,
    a_lone_writer_never_looks_for_others,
    a_writer_that_does_not_share_is_no_worse_off_beside_those_that_do,
    a_follower_takes_over_from_a_leader_that_stalls,
    entries_that_cannot_be_read_stop_nobody,
    a_follower_gets_the_verdicts_of_a_lone_writer,
    a_plain_append_that_was_offered_outlives_a_rollback,
);

/// Has the follower offer row 100, and keeps the offer from the leader. Returns its file.
async fn intercept(site: &Site, follower: &Table, log: &Recorded) -> (String, bytes::Bytes) {
    let (held, follower) = (log.hold_reply_next(Verb::PutHint, INBOX), follower.clone());
    let append = tokio::spawn(async move { follower.append(rows(&[100])).await });
    held.arrived().await;
    let path = site.paths(INBOX).pop().unwrap();
    let bytes = site.store.read(&path).unwrap();
    site.store.remove(&path);
    // The owner never goes on, as if it had died.
    std::mem::forget((held, log.hold_next(Verb::Get, "snapshot-"), append));
    (path, bytes)
}

#[tokio::test(start_paused = true)]
async fn the_offer_of_a_dead_process_is_committed_only_while_it_is_young() {
    for (seconds, expected) in [(5, 1), (25, 0)] {
        let site = Site::remote();
        let [_leader, (follower, log)] = pair(&site).await;
        let (path, bytes) = intercept(&site, &follower, &log).await;
        sleep(Duration::from_secs(seconds)).await;
        site.store.write(&path, bytes);
        crowd(&open_all(&site, 2).await, 12).await;
        assert_eq!(site.ids().await.iter().filter(|id| **id == 100).count(), expected);
        assert!(site.store.read(&path).is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_an_offer_is_in_doubt() {
    let limits = lakelatch_protocol::Limits { faults_max: 0, ..Default::default() };
    let mut site = Site::remote();
    site.limits = limits;
    let [_leader, (follower, log)] = pair(&site).await;
    (0..2).for_each(|_| log.refuse_next(Verb::Get, "snapshot-"));
    let error = follower.append(rows(&[100])).await.unwrap_err();
    assert_eq!((error.kind(), error.certainty()), (ErrorKind::Storage, Certainty::Unknown));
    assert_eq!(later_ids(&site).await, [100]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_does_not_sync_commits_nothing_for_one_that_does() {
    let site = Site::new();
    site.store.set_faults(lakelatch_testkit::Faults {
        delay_max: Duration::from_millis(3),
        ..Default::default()
    });
    let mut tables = open_all(&site, 3).await;
    tables.push(site.builder().0.fsync(false).open().await.unwrap());
    tables.reverse();
    crowd(&tables, 30).await;
    assert_eq!(site.ids().await, Vec::from_iter(0..120));
    assert_eq!(tables[0].metrics().guest_tasks, 0);
    assert!(tables[0].metrics().offered_tasks > 0);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_has_stalled_commits_no_old_guest() {
    let site = Site::remote();
    let [(leader, log), (follower, own)] = pair(&site).await;
    let (path, bytes) = intercept(&site, &follower, &own).await;
    let held = log.hold_next(Verb::Upload, "manifest-");
    site.store.write(&path, bytes);
    held.arrived().await;
    sleep(Duration::from_secs(11)).await;
    held.release();
    append_each(&leader, [101]).await;
    assert_eq!(later_ids(&site).await, [101]);
}

#[test]
fn a_leader_whose_runtime_is_gone_writes_at_full_speed_on_another() {
    let (site, first, second) = (Site::remote(), paused_runtime(), paused_runtime());
    let [(leader, _), _] = first.block_on(pair(&site));
    drop(first);
    second.block_on(async {
        sleep(Duration::from_secs(60)).await;
        append_each(&leader, [100]).await;
        let start = Instant::now();
        append_each(&leader, [101]).await;
        assert_eq!(start.elapsed(), LATENCY * 3);
    });
}

#[tokio::test(start_paused = true)]
async fn only_named_jobs_of_a_keyed_table_are_offered() {
    let site = Site::remote();
    let definition = uncompressed(definition(false)).primary_key(["id"]);
    site.builder().0.create(&definition).await.unwrap();
    let tables = open_all(&site, 4).await;
    crowd(&tables, 3).await;
    assert_eq!(total(&tables, |it| it.offered_tasks), 0);
    let write = async |(first, table): (i64, &Table)| {
        let job = table.begin("job").await.unwrap();
        for id in first..first + 10 {
            job.write(&id.to_string(), rows(&[0, id])).await.unwrap();
        }
        job.finish().await.unwrap();
    };
    join_all((12..).step_by(10).zip(&tables).map(write)).await;
    assert!(total(&tables, |it| it.offered_tasks) > 20);
    assert_eq!(site.ids().await, Vec::from_iter(0..52));
    assert_eq!(tables[0].check(lakelatch::Depth::Footers).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn callers_that_are_back_at_once_end_up_in_one_batch() {
    let table = Site::remote().open().await;
    let write = async |first: i64| {
        sleep(LATENCY * first as u32 / 20).await;
        append_each(&table, first..first + 20).await;
    };
    join_all([0, 20, 40, 60].map(write)).await;
    assert!(table.metrics().batches < 26, "{:?}", table.metrics());
}

#[tokio::test(start_paused = true)]
async fn an_inbox_or_a_board_that_takes_no_writes_holds_nobody_up_for_long() {
    for (path, who) in [(INBOX, 1), (BOARD, 0)] {
        let site = Site::remote();
        let pair = pair(&site).await;
        let _held: Vec<_> = (0..9).map(|_| pair[who].1.hold_next(Verb::PutHint, path)).collect();
        let start = Instant::now();
        append_each(&pair[1].0, 100..110).await;
        assert!(start.elapsed() < Duration::from_secs(5), "{path}");
        assert_eq!(later_ids(&site).await, Vec::from_iter(100..110));
    }
}

async fn appends_at_once(table: &Table, ids: [i64; 3]) -> Vec<Result<()>> {
    join_all(ids.map(async |id| table.append(rows(&[id])).await.map(drop))).await
}

#[tokio::test(start_paused = true)]
async fn a_small_append_sends_its_data_with_its_manifests() {
    let site = Site::remote();
    let (table, log) = site.open_recorded().await;
    append_each(&table, 0..2).await;
    let start = Instant::now();
    append_each(&table, [2]).await;
    assert_eq!(start.elapsed(), LATENCY * 3);

    let (held, puts) = (log.hold_next(Verb::Upload, "data-"), log.count(Verb::PutIfAbsent));
    let wait = async {
        sleep(Duration::from_secs(1)).await;
        assert_eq!(log.count(Verb::PutIfAbsent), puts, "a snapshot went before its data");
    };
    interrupt(held, table.append(rows(&[3])), wait).await.unwrap();

    log.refuse_next(Verb::Upload, "data-");
    let results = appends_at_once(&table, [4, 5, 6]).await;
    let error = results[0].as_ref().unwrap_err();
    assert_eq!((error.kind(), error.certainty()), (ErrorKind::Storage, Certainty::NotByThisCall));
    assert_eq!(site.ids().await, [0, 1, 2, 3, 5, 6]);
}
