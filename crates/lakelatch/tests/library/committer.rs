//! Commits that are under way at once on one handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use lakelatch::{Certainty, ErrorKind, Job, Prepared, TableFormat};
use lakelatch_testkit::Verb;

use crate::support::*;

pub(crate) async fn prepare_each(job: &Job, ids: impl IntoIterator<Item = i64>) -> Vec<Prepared> {
    let prepare = async |id: i64| job.prepare(&id.to_string(), rows(&[id])).await.unwrap();
    join_all(ids.into_iter().map(prepare)).await
}

async fn tasks_that_wait_together_share_a_snapshot_and_a_bad_one_fails_alone(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    let job = table.begin("job").await.unwrap();
    job.write("9", rows(&[0])).await.unwrap();
    let tasks = prepare_each(&job, [1, 9, 2, 1]).await;
    let results = join_all(tasks.iter().map(|task| job.commit(task))).await;
    let results = results.into_iter().map(|result| {
        let receipt = result.map_err(|error| error.kind())?.unwrap();
        Ok((receipt.key, receipt.snapshot_id, receipt.replayed))
    });
    let done = |key: &str, is_replay| Ok((key.to_owned(), after_naming(format, 2), is_replay));
    let expected =
        [done("1", false), Err(ErrorKind::ContentChanged), done("2", false), done("1", true)];
    assert_eq!(Vec::from_iter(results), expected);
    assert_eq!(site.ids().await, [0, 1, 2]);
    let metrics = table.metrics();
    assert_eq!((metrics.commits, metrics.replays, metrics.conflicts), (3, 1, 0));
    assert_eq!((metrics.batches, metrics.batched_tasks, metrics.batch_size_max), (2, 5, 4));
}

async fn a_lone_task_waits_for_no_timer(format: TableFormat) {
    let (table, start) = (Site::of(format).open().await, tokio::time::Instant::now());
    append_each(&table, 0..3).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

async fn a_cancelled_caller_strands_nobody(format: TableFormat) {
    let site = Site::of(format);
    let (table, log) = site.open_recorded().await;
    let job = table.begin("job").await.unwrap();
    let tasks = prepare_each(&job, [1, 2]).await;
    let held = log.hold_next(Verb::PutIfAbsent, site.entry());
    tokio::select! {
        _ = job.commit(&tasks[0]) => panic!("its put is held"),
        () = held.arrived() => {}
    }
    let (second, ()) = tokio::join!(job.commit(&tasks[1]), async { held.release() });
    assert_eq!(landed(second), (after_naming(format, 2), false));
    assert_eq!(landed(job.commit(&tasks[0]).await), (after_naming(format, 1), true));
}

async fn a_panicking_store_strands_nobody(format: TableFormat) {
    let site = Site::of(format);
    let (table, log) = site.open_recorded().await;
    let job = table.begin("job").await.unwrap();
    let tasks = prepare_each(&job, [1, 2]).await;
    log.panic_next(Verb::PutIfAbsent, site.entry());
    for result in join_all(tasks.iter().map(|task| job.commit(task))).await {
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.certainty()), (ErrorKind::Interrupted, Certainty::Unknown));
    }
    assert_eq!(job.commit_all(&tasks).await.unwrap().snapshot_id, Some(after_naming(format, 1)));
}

#[test]
fn a_runtime_that_shuts_down_strands_nobody() {
    let (site, first, second) = (Site::new(), paused_runtime(), paused_runtime());
    let (table, log) = first.block_on(site.open_recorded());
    let job = first.block_on(table.begin("job")).unwrap();
    let task = first.block_on(job.prepare("a", rows(&[1]))).unwrap();
    let held = log.hold_next(Verb::PutIfAbsent, "snapshot-");
    let mut commit = Box::pin(job.commit(&task));
    first.block_on(futures::future::select(&mut commit, Box::pin(held.arrived())));
    drop(first);
    assert_eq!(kind(second.block_on(commit)), ErrorKind::Interrupted);
    assert_eq!(landed(second.block_on(job.commit(&task))), (1, false));
}

#[test]
fn threads_with_runtimes_of_their_own_share_a_handle() {
    let (site, runtime) = (Site::new(), paused_runtime());
    let job = runtime.block_on(async { site.open().await.begin("job").await.unwrap() });
    let is_new: Arc<[AtomicBool; 6]> = Arc::default();
    let write_all = async || {
        for (id, is_new) in (0..).zip(is_new.iter()) {
            let (_, is_replay) = landed(job.write(&id.to_string(), rows(&[id])).await);
            assert!(is_replay || !is_new.swap(true, Ordering::Relaxed));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| paused_runtime().block_on(write_all()));
        }
    });
    assert!(is_new.iter().all(|is_new| is_new.load(Ordering::Relaxed)));
    assert_eq!(runtime.block_on(site.ids()), [0, 1, 2, 3, 4, 5]);
}

on_every_format!(
    tasks_that_wait_together_share_a_snapshot_and_a_bad_one_fails_alone,
    a_lone_task_waits_for_no_timer,
    a_cancelled_caller_strands_nobody,
    a_panicking_store_strands_nobody,
);
