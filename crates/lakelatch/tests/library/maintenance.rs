//! Expiry, abort and clean beside tags, branches, consumers, readers and crashes.

use std::time::Duration;

use futures::TryStreamExt;
use lakelatch::{
    Certainty, CommitOptions, Definition, Depth, ErrorKind, Overwrite, Retention, Table,
    TableFormat,
};
use lakelatch_testkit::Verb;

use crate::support::*;

async fn overwrite(table: &Table, id: i64) {
    let job = table.begin_anonymous().await.unwrap();
    let tasks = [job.prepare("a", rows(&[id])).await.unwrap()];
    job.commit_with(&tasks, &CommitOptions::new().overwrite(Overwrite::Table)).await.unwrap();
}

/// Snapshots 1 to 3, each with one file of its own.
async fn overwritten(site: &Site) -> Table {
    let table = site.open().await;
    for id in 1..=3 {
        overwrite(&table, id).await;
    }
    table
}

fn copy(site: &Site, from: &str, to: &str) {
    site.store.write(to, site.store.read(from).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_tag_keeps_its_files() {
    let site = Site::new();
    let table = overwritten(&site).await;
    copy(&site, &snapshot_path(1), "tag/tag-first");
    assert_eq!(table.expire(Retention::last(1)).await.unwrap().snapshots, [1, 2]);
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!(
        (site.paths(".parquet").len(), table.check(Depth::Rows).await.unwrap()),
        (2, vec![])
    );
    site.store.remove("tag/tag-first");
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!(site.paths(".parquet").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn branches_keep_each_others_files_and_have_their_own_jobs() {
    let site = Site::new();
    let main = overwritten(&site).await;
    for path in ["schema/schema-0", &snapshot_path(1)] {
        copy(&site, path, &format!("branch/branch-audit/{path}"));
    }
    let branch = site.builder().0.branch("audit").open().await.unwrap();
    let (on_main, on_branch) =
        (main.begin("job").await.unwrap(), branch.begin("job").await.unwrap());
    assert_eq!(landed(on_main.write("a", rows(&[4])).await), (4, false));
    let waiting = on_branch.prepare("a", rows(&[5])).await.unwrap();
    main.expire(Retention::last(1)).await.unwrap();
    main.clean(Duration::ZERO).await.unwrap();
    assert_eq!(landed(on_branch.commit(&waiting).await), (2, false));
    branch.expire(Retention::last(1)).await.unwrap();
    branch.clean(Duration::ZERO).await.unwrap();
    assert_eq!(ids_of(&branch.scan().collect().await.unwrap()), [1, 5]);
    assert_eq!((site.ids().await, main.check(Depth::Rows).await.unwrap()), (vec![3, 4], vec![]));
    assert_eq!(kind(main.join(&on_branch.ticket())), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_or_an_age_holds_expiry_back() {
    let site = Site::new();
    let table = overwritten(&site).await;
    let hour = Duration::from_secs(3600);
    assert_eq!(table.expire(Retention::younger_than(hour)).await.unwrap().snapshots, [0; 0]);
    tokio::time::sleep(hour).await;
    site.store.write("consumer/consumer-a", r#"{"nextSnapshot":2}"#);
    let removed = table.expire(Retention::younger_than(hour)).await.unwrap();
    assert_eq!((removed.snapshots, removed.held_at), (vec![1], Some(2)));
    assert_eq!(ids_of(&table.scan().snapshot(2).collect().await.unwrap()), [2]);
}

async fn a_snapshot_ages_from_when_it_was_replaced(format: TableFormat) {
    let (site, hour) = (Site::of(format), Duration::from_secs(3600));
    let table = overwritten(&site).await;
    tokio::time::sleep(2 * hour).await;
    table.append(rows(&[4])).await.unwrap();
    assert_eq!(table.expire(Retention::younger_than(hour)).await.unwrap().snapshots, [1, 2]);
    assert_eq!(ids_of(&table.scan().snapshot(3).collect().await.unwrap()), [3]);
    tokio::time::sleep(2 * hour).await;
    assert_eq!(table.expire(Retention::younger_than(hour)).await.unwrap().snapshots, [3]);
}

on_every_format!(a_snapshot_ages_from_when_it_was_replaced);

#[tokio::test(start_paused = true)]
async fn a_rollbacks_guard_stays_until_the_deletes_below_it_have_expired() {
    let site = Site::new();
    let table = overwritten(&site).await;
    assert_eq!(table.rollback(1).await.unwrap(), 4);
    table.expire(Retention::last(3)).await.unwrap();
    assert_eq!(site.paths("tag/"), ["tag/tag-lakelatch-rollback-4-to-1"]);
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!((site.paths("tag/").len(), site.paths(".parquet").len()), (0, 1));
    assert_eq!(site.ids().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_expiry_is_completed_by_the_next() {
    let steps = [
        (Verb::Put, "garbage"),
        (Verb::Delete, "snapshot-1"),
        (Verb::Delete, "snapshot-3"),
        (Verb::Put, "EARLIEST"),
        (Verb::DeleteAll, "data-foreign"),
        (Verb::DeleteAll, "garbage"),
    ];
    for (verb, path) in steps {
        let mut site = Site::new();
        site.limits.faults_max = 0;
        let (table, log) = site.open_recorded().await;
        append_each(&table, [1]).await;
        crate::foreign::commit(&site, 2, true);
        overwrite(&table, 2).await;
        overwrite(&table, 3).await;
        log.refuse_next(verb, path);
        assert_eq!(kind(table.expire(Retention::last(1)).await), ErrorKind::Storage);
        assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
        site.open().await.expire(Retention::last(9)).await.unwrap();
        assert_eq!(site.paths("snapshot-"), [4, 5].map(snapshot_path), "{path}");
        assert_eq!((site.paths(".parquet").len(), site.paths("garbage").len()), (1, 0), "{path}");
    }
}

async fn a_reader_whose_snapshot_expires_is_told_so(format: TableFormat) {
    let site = Site::of(format);
    let table = overwritten(&site).await;
    let stream = site.open().await.scan().rows().await.unwrap();
    overwrite(&table, 4).await;
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(kind(stream.try_collect::<Vec<_>>().await), ErrorKind::SnapshotExpired);
}

async fn a_stalled_sweep_spares_the_files_of_the_next_run(format: TableFormat) {
    let site = Site::of(format);
    site.builder().0.create(&definition(true).format(format)).await.unwrap();
    let ((table, log), other) = (site.open_recorded().await, site.open().await);
    let job = table.begin("job").await.unwrap();
    drop(job.prepare("a", rows(&[1])).await.unwrap());
    let mut next = None;
    let removed = interrupt(log.hold_next(Verb::List, "p=1"), job.abort(), async {
        let job = other.begin("job").await.unwrap();
        next = Some((job.prepare("a", rows(&[1])).await.unwrap(), job));
    });
    assert_eq!(removed.await.unwrap().files.len(), 1);
    let (task, job) = next.unwrap();
    assert_eq!(other.clean(Duration::from_secs(60)).await.unwrap().files, [""; 0]);
    job.commit(&task).await.unwrap();
    assert_eq!(site.ids().await, [1]);
}

async fn an_idle_handle_puts_nothing_into_a_slot_that_expiry_frees(format: TableFormat) {
    let site = Site::of(format);
    let ((table, log), other) = (site.open_recorded().await, site.open().await);
    append_each(&table, [0]).await;
    append_each(&other, 1..=40).await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    let held = log.hold_next(Verb::PutIfAbsent, site.entry());
    let expire = async { drop(other.expire(Retention::last(1)).await.unwrap()) };
    interrupt(held, table.append(rows(&[41])), expire).await.unwrap();
    assert_eq!(site.ids().await, Vec::from_iter(0..=41));
}

async fn a_compaction_does_not_bring_back_overwritten_rows(format: TableFormat) {
    let site = Site::of(format);
    let ((table, log), other) = (site.open_recorded().await, site.open().await);
    append_each(&table, [1, 2]).await;
    let held = log.hold_next(Verb::PutIfAbsent, site.entry());
    let compacted = interrupt(held, table.compact(), overwrite(&other, 3)).await.unwrap();
    assert_eq!((compacted.snapshot_id, site.ids().await), (None, vec![3]));
}

async fn dry_runs_change_nothing_and_predict_the_real_run(format: TableFormat) {
    let site = Site::of(format);
    let table = overwritten(&site).await;
    for name in ["one", "two"] {
        drop(table.begin(name).await.unwrap().prepare("a", rows(&[9])).await.unwrap());
    }
    let run = async |step, is_dry| match (step, is_dry) {
        (0, true) => table.dry_run().expire(Retention::last(1)).await,
        (0, false) => table.expire(Retention::last(1)).await,
        (1, true) => table.dry_run().abort("one").await,
        (1, false) => table.abort("one").await,
        (_, true) => table.dry_run().clean(Duration::ZERO).await,
        (_, false) => table.clean(Duration::ZERO).await,
    };
    for step in 0..3 {
        let before = site.files();
        let predicted = run(step, true).await.unwrap();
        assert!(site.files() == before && !predicted.files.is_empty());
        assert_eq!(run(step, false).await.unwrap(), predicted);
        assert!(predicted.files.iter().all(|path| site.store.read(path).is_none()));
    }
}

async fn clean_keeps_a_live_file_whose_folder_is_spelled_otherwise(format: TableFormat) {
    let site = Site::of(format);
    let table = site.builder().0.create(&definition(true).format(format)).await.unwrap();
    append_each(&table, [1]).await;
    let path = site.paths("data-").remove(0);
    // As a disk that ignores letter case, or a link, would list it.
    copy(&site, &path, &path.replacen('=', "=0", 1));
    assert_eq!(table.clean(Duration::ZERO).await.unwrap().files, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_cleaned_while_a_retained_snapshot_is_damaged() {
    let site = Site::new();
    overwritten(&site).await;
    site.store.remove(&format!("manifest/{}", site.snapshot(1).delta_manifest_list));
    let (table, files) = (site.open().await, site.paths(".parquet"));
    assert_eq!(kind(table.clean(Duration::ZERO).await), ErrorKind::Corrupt);
    assert_eq!(site.paths(".parquet"), files);
    assert_eq!(table.expire(Retention::last(1)).await.unwrap().snapshots, [1, 2]);
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!((site.paths(".parquet").len(), site.ids().await), (1, vec![3]));
}

#[tokio::test(start_paused = true)]
async fn check_notices_a_lost_head() {
    let site = Site::new();
    let table = overwritten(&site).await;
    site.store.remove(&snapshot_path(3));
    let problems = table.check(Depth::Footers).await.unwrap();
    assert!(problems[0].message.starts_with("the latest snapshot was 3"), "{problems:?}");
}

async fn a_group_is_never_committed_only_if_all_of_it_is_fenced(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    let old = table.begin("job").await.unwrap();
    let done = old.prepare("done", rows(&[1])).await.unwrap();
    let fenced = old.prepare("fenced", rows(&[2])).await.unwrap();
    old.commit(&done).await.unwrap();
    old.abort().await.unwrap();
    let new = table.begin("job").await.unwrap();
    let open = new.prepare("open", rows(&[3])).await.unwrap();
    for (job, tasks, certainty) in [
        (&old, vec![fenced.clone()], Certainty::NeverCommitted),
        (&old, vec![fenced.clone(), done], Certainty::NotByThisCall),
        (&new, vec![fenced, open], Certainty::NotByThisCall),
    ] {
        let error = job.commit_all(&tasks).await.unwrap_err();
        assert_eq!((error.kind(), error.certainty()), (ErrorKind::Aborted, certainty));
    }
}

async fn a_running_job_does_not_commit_to_a_table_that_replaced_its_own(format: TableFormat) {
    let site = Site::of(format);
    let job = site.open().await.begin("job").await.unwrap();
    let task = job.prepare("a", rows(&[1])).await.unwrap();
    site.paths("").iter().for_each(|path| assert!(site.store.remove(path)));
    site.builder()
        .0
        .create(&Definition::parse("other STRING").unwrap().format(format))
        .await
        .unwrap();
    assert_eq!(kind(job.commit(&task).await), ErrorKind::NotFound);
    assert_eq!(site.store.read(&site.entry_path(1)), None);
}

async fn expiry_keeps_a_file_that_only_a_snapshot_between_floor_and_head_holds(
    format: TableFormat,
) {
    let site = Site::of(format);
    let table = overwritten(&site).await;
    table.rollback(1).await.unwrap();
    append_each(&table, 10..30).await;
    overwrite(&table, 4).await;
    for keep in [24, 22, 10] {
        table.expire(Retention::last(keep)).await.unwrap();
        table.clean(Duration::ZERO).await.unwrap();
        assert_eq!(table.check(Depth::Footers).await.unwrap(), []);
    }
    assert_eq!(ids_of(&table.scan().snapshot(24).collect().await.unwrap())[..2], [1, 10]);
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(site.paths("data-").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_clean_found_needed_goes_once_its_tag_is_dropped_or_its_snapshot_deleted() {
    let site = Site::new();
    let table = overwritten(&site).await;
    copy(&site, "snapshot/snapshot-1", "tag/tag-first");
    append_each(&table, 10..30).await;
    assert!(table.clean(Duration::ZERO).await.unwrap().files.is_empty());
    assert_eq!(site.paths("held-").len(), 1);

    table.expire(Retention::last(22)).await.unwrap();
    table.clean(Duration::ZERO).await.unwrap();
    for (path, left) in [("tag/tag-first", 22), ("snapshot/snapshot-2", 21)] {
        site.store.remove(path);
        table.clean(Duration::ZERO).await.unwrap();
        assert_eq!(site.paths("data-").len(), left);
    }
    site.store.write(&site.paths("held-")[0], "damaged");
    assert!(table.clean(Duration::ZERO).await.unwrap().files.is_empty());
}

async fn an_active_run_is_known_by_files_that_an_earlier_clean_has_seen(format: TableFormat) {
    let (site, hour) = (Site::of(format), Duration::from_secs(3600));
    let table = site.open().await;
    append_each(&table, 0..12).await;
    let job = table.begin("job").await.unwrap();
    let waiting = job.prepare("a", rows(&[20])).await.unwrap();
    tokio::time::sleep(2 * hour).await;
    job.write("b", rows(&[21])).await.unwrap();
    for _ in 0..2 {
        assert!(table.clean(hour).await.unwrap().files.is_empty());
    }
    job.commit(&waiting).await.unwrap();
}

on_every_format!(
    expiry_keeps_a_file_that_only_a_snapshot_between_floor_and_head_holds,
    an_active_run_is_known_by_files_that_an_earlier_clean_has_seen,
    a_reader_whose_snapshot_expires_is_told_so,
    a_stalled_sweep_spares_the_files_of_the_next_run,
    an_idle_handle_puts_nothing_into_a_slot_that_expiry_frees,
    a_compaction_does_not_bring_back_overwritten_rows,
    dry_runs_change_nothing_and_predict_the_real_run,
    clean_keeps_a_live_file_whose_folder_is_spelled_otherwise,
    a_group_is_never_committed_only_if_all_of_it_is_fenced,
    a_running_job_does_not_commit_to_a_table_that_replaced_its_own,
);
