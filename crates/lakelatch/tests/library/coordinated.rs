//! Tables whose commit point is a coordinator.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use lakelatch::coordinator::ErrorKind::{Fatal, Retryable};
use lakelatch::coordinator::UpdatedActions;
use lakelatch::{
    Certainty, CommitOptions, Coordinator, Depth, ErrorKind, Retention, SnapshotKind, Table,
    TableFormat,
};
use lakelatch_testkit::{Recorded, Verb};

use crate::foreign;
use crate::meddled::{Fate, Meddled, Meddler};
use crate::support::*;

#[derive(Debug, Default)]
struct Script {
    next_commit: Mutex<Option<Fate>>,
    every_call: Mutex<Option<Fate>>,
    commits: Mutex<Vec<UpdatedActions>>,
}

impl Meddler for Script {
    fn fate(&self, actions: Option<&UpdatedActions>) -> Option<Fate> {
        self.commits.lock().unwrap().extend(actions.cloned());
        let next = actions.and_then(|_| self.next_commit.lock().unwrap().take());
        next.or(*self.every_call.lock().unwrap())
    }
}

pub(crate) struct Registered {
    pub(crate) site: Site,
    script: Arc<Script>,
    coordinator: Coordinator,
}

impl Registered {
    /// A new table, whose snapshot 1 is the registration.
    pub(crate) async fn new(format: TableFormat, batch: u32) -> (Self, Table) {
        let own = Meddled::new(Script::default());
        let (script, coordinator) = (own.meddler.clone(), Coordinator::own(own));
        let it =
            Self { site: Site::of(format), script, coordinator: coordinator.backfill_batch(batch) };
        let table = it.open().await;
        (it, table)
    }

    async fn open_recorded(&self) -> (Table, Recorded) {
        let (builder, log) = self.site.builder();
        let builder = builder.coordinator(self.coordinator.clone());
        (
            builder.open_or_create(&stored_as(definition(false), self.site.format)).await.unwrap(),
            log,
        )
    }

    pub(crate) async fn open(&self) -> Table {
        self.open_recorded().await.0
    }

    async fn ids(&self) -> Vec<i64> {
        let table = self.open().await;
        assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
        ids_of(&table.scan().collect().await.unwrap())
    }

    /// The latest id, and the backfilled one.
    async fn status(&self) -> (u64, u64) {
        let status = self.open().await.coordinator_status().await.unwrap();
        (status.latest, status.backfilled)
    }

    fn stored(&self) -> Vec<u64> {
        (1..100).filter(|id| self.site.store.read(&self.site.entry_path(*id)).is_some()).collect()
    }

    /// Makes the branch `audit` of a Paimon table from snapshot `id`, as Paimon does.
    async fn branch_from(&self, id: u64) -> Table {
        for path in ["schema/schema-0", &snapshot_path(id)] {
            let bytes = self.site.store.read(path).unwrap();
            self.site.store.write(&format!("branch/branch-audit/{path}"), bytes);
        }
        self.open_branch().await
    }

    async fn open_branch(&self) -> Table {
        let builder = self.site.builder().0.coordinator(self.coordinator.clone());
        builder.branch("audit").open().await.unwrap()
    }

    async fn branch_ids(&self) -> Vec<i64> {
        let branch = self.open_branch().await;
        assert_eq!(branch.check(Depth::Rows).await.unwrap(), []);
        ids_of(&branch.scan().collect().await.unwrap())
    }

    #[track_caller]
    fn assert_hint(&self, id: &'static str) {
        let expected = (self.site.format == TableFormat::Paimon).then(|| id.into());
        assert_eq!(self.site.store.read("snapshot/LATEST"), expected);
    }
}

on_both_formats!(
    a_backfill_that_lands_after_expiry_misleads_nobody,
    readers_see_what_is_not_backfilled_and_the_hint_does_not_name_it,
    a_reader_finds_no_gap_while_another_process_backfills,
    jobs_batch_replay_and_outlive_registration_and_release,
    maintenance_works_on_snapshots_that_are_not_backfilled,
    a_ratified_commit_counts_once_whatever_fails_after_it,
    without_its_coordinator_a_table_is_neither_written_nor_read,
    a_handle_on_a_deleted_table_commits_nothing,
    nobody_returns_to_a_coordinator_after_a_forced_release,
    a_forced_release_that_was_cut_short_can_be_repeated,
);

async fn readers_see_what_is_not_backfilled_and_the_hint_does_not_name_it(format: TableFormat) {
    let (it, table) = Registered::new(format, 4).await;
    append_each(&table, 2..=6).await;
    assert_eq!((it.status().await, it.stored()), ((6, 4), vec![1, 2, 3, 4]));
    it.assert_hint("4");
    assert_eq!(it.ids().await, [2, 3, 4, 5, 6]);
    let reader = it.open().await;
    for id in 1..=6 {
        let found = ids_of(&reader.scan().snapshot(id).collect().await.unwrap());
        assert_eq!(found, Vec::from_iter(2..=id as i64));
    }
    let history = commits(&reader).await;
    assert_eq!(Vec::from_iter(history.iter().map(|it| it.id)), [6, 5, 4, 3, 2, 1]);
    assert_eq!(history[5].kind, SnapshotKind::Register);

    for _ in 0..2 {
        assert_eq!(reader.backfill().await.unwrap(), 6);
        assert_eq!((it.status().await, it.stored().len()), ((6, 6), 6));
        it.assert_hint("6");
    }
}

async fn a_reader_finds_no_gap_while_another_process_backfills(format: TableFormat) {
    let (it, table) = Registered::new(format, 100).await;
    append_each(&table, 2..=5).await;
    let (reader, log) = it.open_recorded().await;
    let backfill = async { assert_eq!(table.backfill().await.unwrap(), 5) };
    let held = log.hold_reply_next(Verb::Get, &it.site.entry_path(1));
    assert_eq!(interrupt(held, commits(&reader), backfill).await.len(), 5);
}

async fn jobs_batch_replay_and_outlive_registration_and_release(format: TableFormat) {
    let (it, table) = Registered::new(format, 100).await;
    let job = table.begin("daily").await.unwrap();
    let write = async |id: i64| job.write(&id.to_string(), rows(&[id])).await;
    let receipts: Vec<_> = join_all((0..20).map(write)).await.into_iter().map(landed).collect();
    assert!(table.metrics().batch_size_max > 1);
    let replay = async || it.open().await.begin("daily").await?.write("7", rows(&[7])).await;
    assert_eq!(landed(replay().await), (receipts[7].0, true));

    let released = it.open().await.release().await.unwrap().unwrap();
    assert_eq!(it.stored(), Vec::from_iter(1..=released));
    assert_eq!(table.release().await.unwrap(), None);
    assert_eq!(landed(write(20).await), (released + 1, false));
    assert_eq!(it.site.ids().await, Vec::from_iter(0..=20));

    let other = it.open().await;
    assert_eq!(other.register(&it.coordinator).await.unwrap(), Some(released + 2));
    assert_eq!(other.register(&it.coordinator).await.unwrap(), None);
    assert_eq!(landed(write(21).await), (released + 3, false));
    assert_eq!(it.status().await, (released + 3, released + 2));
    assert_eq!(landed(replay().await), (receipts[7].0, true));

    table.reset("daily").await.unwrap();
    assert!(!landed(replay().await).1);
}

async fn maintenance_works_on_snapshots_that_are_not_backfilled(format: TableFormat) {
    let (it, table) = Registered::new(format, 100).await;
    append_each(&table, 2..=5).await;
    assert_eq!(table.rollback(3).await.unwrap(), 6);
    assert_eq!(table.compact().await.unwrap().snapshot_id, Some(7));
    assert_eq!(table.clean(Duration::ZERO).await.unwrap().files, [""; 0]);
    assert!(table.dry_run().expire(Retention::last(2)).await.unwrap().snapshots.contains(&1));
    assert_eq!((it.ids().await, it.stored()), (vec![2, 3], vec![1]));
    assert_eq!(ids_of(&table.scan().snapshot(5).collect().await.unwrap()), [2, 3, 4, 5]);

    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!((it.status().await, it.stored()), ((8, 8), vec![7, 8]));
    assert_eq!((it.ids().await, it.site.paths("data-").len()), (vec![2, 3], 1));
    assert_eq!(kind(table.scan().snapshot(5).collect().await), ErrorKind::SnapshotExpired);
}

async fn a_backfill_that_lands_after_expiry_misleads_nobody(format: TableFormat) {
    let (it, other) = Registered::new(format, 1).await;
    let (table, log) = it.open_recorded().await;
    let held = log.hold_next(Verb::PutIfAbsent, &it.site.entry_path(2));
    let overtake = async {
        append_each(&other, [3, 4]).await;
        other.expire(Retention::last(1)).await.unwrap();
    };
    assert_eq!(landed(interrupt(held, table.append(rows(&[2])), overtake).await), (2, false));
    assert_eq!((it.stored(), it.ids().await), (vec![2, 4, 5], vec![2, 3, 4]));
    assert_eq!(
        kind(it.open().await.scan().snapshot(2).collect().await),
        ErrorKind::SnapshotExpired
    );
    assert_eq!(landed(table.append(rows(&[6])).await), (6, false));
}

async fn a_ratified_commit_counts_once_whatever_fails_after_it(format: TableFormat) {
    let (it, _) = Registered::new(format, 1).await;
    let (table, log) = it.open_recorded().await;
    let late = Fate::Late(Duration::from_millis(1));
    for (id, fate) in (2..).zip([Fate::ReplyLost, late, Fate::Refused(Retryable)]) {
        *it.script.next_commit.lock().unwrap() = Some(fate);
        assert_eq!(landed(table.append(rows(&[id])).await), (id as u64, false));
    }
    (0..100).for_each(|_| log.refuse_next(Verb::PutIfAbsent, &it.site.entry_path(5)));
    assert_eq!(landed(table.append(rows(&[5])).await), (5, false));
    assert_eq!((it.status().await, it.ids().await), ((5, 4), vec![2, 3, 4, 5]));
    append_each(&it.open().await, [6]).await;
    assert_eq!(it.stored(), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_hears_what_a_commit_does_and_may_refuse_it() {
    let (it, table) = Registered::new(TableFormat::Paimon, 1).await;
    let schema = String::from_utf8(it.site.store.read("schema/schema-0").unwrap().into()).unwrap();
    let mut schema: serde_json::Value = serde_json::from_str(&schema).unwrap();
    (schema["id"], schema["options"]["owner"]) = (1.into(), "ann".into());
    it.site.store.write("schema/schema-1", schema.to_string());

    let job = table.begin("daily").await.unwrap();
    let task = [job.prepare("a", rows(&[1])).await.unwrap()];
    let options = CommitOptions::new().metadata("source", "march");
    *it.script.next_commit.lock().unwrap() = Some(Fate::Refused(Fatal));
    let error = job.commit_with(&task, &options).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.certainty()),
        (ErrorKind::Coordinator, Certainty::NotByThisCall)
    );
    assert_eq!((error.to_string(), it.status().await), ("the test refused it".into(), (1, 1)));

    job.commit_with(&task, &options).await.unwrap();
    table.release().await.unwrap();
    let [_, commit, release] = &it.script.commits.lock().unwrap()[..] else { panic!() };
    assert_eq!((&*commit.info.operation, &*commit.info.properties["source"]), ("append", "march"));
    assert_eq!(commit.info.timestamp_ms, it.site.snapshot(2).time_millis);
    let change = commit.metadata.as_ref().unwrap();
    assert_eq!((change.old.options.get("owner"), &*change.new.options["owner"]), (None, "ann"));
    assert!(!commit.is_release && release.is_release && release.metadata.is_none());
}

async fn without_its_coordinator_a_table_is_neither_written_nor_read(format: TableFormat) {
    let (it, table) = Registered::new(format, 3).await;
    append_each(&table, 2..=4).await;
    let stranger = it.site.open().await;
    *it.script.every_call.lock().unwrap() = Some(Fate::Refused(Retryable));
    for (table, is_transient) in [(&table, true), (&stranger, false)] {
        let error = table.append(rows(&[9])).await.unwrap_err();
        assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Coordinator, is_transient));
        assert_eq!(kind(table.scan().collect().await), ErrorKind::Coordinator);
        assert_eq!(kind(table.clean(Duration::ZERO).await), ErrorKind::Coordinator);
    }
    let unborn = Site::new();
    let builder = unborn.builder().0.coordinator(it.coordinator.clone());
    assert_eq!(kind(builder.create(&definition(false)).await), ErrorKind::Coordinator);
    assert_eq!(unborn.store.paths(), [""; 0]);

    *it.script.every_call.lock().unwrap() = None;
    assert_eq!((it.ids().await, it.stored()), (vec![2, 3, 4], vec![1, 2, 3]));

    assert_eq!(stranger.release_by_force().await.unwrap(), Some(4));
    append_each(&stranger, [5]).await;
    assert_eq!(it.site.ids().await, [2, 3, 5]);
}

async fn nobody_returns_to_a_coordinator_after_a_forced_release(format: TableFormat) {
    let (it, table) = Registered::new(format, 3).await;
    append_each(&table, 2..=4).await;
    let rescuer = it.site.open().await;
    assert_eq!(rescuer.release_by_force().await.unwrap(), Some(4));
    append_each(&rescuer, [5]).await;

    assert_eq!(ids_of(&table.scan().collect().await.unwrap()), [2, 3, 5]);
    assert_eq!(landed(table.append(rows(&[6])).await), (6, false));
    if format == TableFormat::Paimon {
        it.site.store.write("snapshot/LATEST", "3");
    }
    assert_eq!(it.ids().await, [2, 3, 5, 6]);

    assert_eq!(table.register(&it.coordinator).await.unwrap(), Some(7));
    append_each(&table, [8]).await;
    assert_eq!((it.status().await, it.ids().await), ((8, 7), vec![2, 3, 5, 6, 8]));
}

async fn a_forced_release_that_was_cut_short_can_be_repeated(format: TableFormat) {
    let (it, table) = Registered::new(format, 1).await;
    append_each(&table, [2]).await;
    let (rescuer, log) = it.open_recorded().await;
    (0..100).for_each(|_| log.refuse_next(Verb::PutIfAbsent, &it.site.entry_path(3)));
    assert_eq!(kind(rescuer.release_by_force().await), ErrorKind::Storage);
    let error = table.append(rows(&[3])).await.unwrap_err();
    assert!(error.to_string().contains("release --force` again"), "{error}");
    assert_eq!(table.release_by_force().await.unwrap(), Some(3));
    assert_eq!(it.site.ids().await, [2]);
}

#[tokio::test(start_paused = true)]
async fn expired_snapshots_that_a_former_coordinator_still_holds_are_not_history() {
    let (it, table) = Registered::new(TableFormat::Paimon, 100).await;
    append_each(&table, [2]).await;
    // A release whose process dies after its last copy, before the coordinator hears of that.
    let (releaser, log) = it.open_recorded().await;
    let held = log.hold_reply_next(Verb::PutIfAbsent, &it.site.entry_path(3));
    let outage = async { *it.script.every_call.lock().unwrap() = Some(Fate::Refused(Fatal)) };
    interrupt(held, releaser.release(), outage).await.unwrap_err();
    let other = it.site.open().await;
    append_each(&other, [4]).await;
    other.expire(Retention::last(1)).await.unwrap();

    *it.script.every_call.lock().unwrap() = None;
    assert_eq!(Vec::from_iter(commits(&table).await.iter().map(|it| it.id)), [5, 4]);
    assert_eq!(kind(table.scan().snapshot(2).collect().await), ErrorKind::SnapshotExpired);
}

#[tokio::test(start_paused = true)]
async fn a_batch_size_alone_keeps_the_coordinator() {
    let (it, table) = Registered::new(TableFormat::Paimon, 1).await;
    let resized = Coordinator::embedded().backfill_batch(5);
    assert_eq!(table.register(&resized).await.unwrap(), Some(2));
    let status = it.open().await.coordinator_status().await.unwrap();
    assert_eq!((status.url.as_deref(), status.backfill_batch), (Some("meddled:"), Some(5)));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_is_behind_the_store_is_the_one_at_fault() {
    let (it, table) = Registered::new(TableFormat::Paimon, 1).await;
    append_each(&table, [2]).await;
    let mut later: serde_json::Value =
        serde_json::from_slice(&it.site.store.read(&snapshot_path(2)).unwrap()).unwrap();
    later["id"] = 3.into();
    it.site.store.write(&snapshot_path(3), later.to_string());
    it.site.store.write("snapshot/LATEST", "3");
    let reader = it.site.builder().0.coordinator(it.coordinator.clone()).open().await.unwrap();
    let error = reader.scan().collect().await.unwrap_err();
    assert!(error.to_string().contains("has only reached 2"), "{error}");
    assert_eq!(error.kind(), ErrorKind::Coordinator);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_bypassed_the_coordinator_is_never_followed() {
    for hint in [None, Some("2"), Some("3")] {
        let (it, table) = Registered::new(TableFormat::Paimon, 1).await;
        append_each(&table, [2]).await;
        foreign::commit(&it.site, 3, true);
        it.site.store.remove("snapshot/LATEST");
        hint.inspect(|id| it.site.store.write("snapshot/LATEST", id.to_string()));
        let reader = it.site.builder().0.coordinator(it.coordinator.clone()).open().await.unwrap();
        match reader.scan().collect().await {
            Ok(found) => assert_eq!((ids_of(&found), hint), (vec![2], Some("2"))),
            Err(error) => assert!(error.to_string().contains("forked"), "{error}"),
        }
        let problems = reader.check(Depth::Footers).await.unwrap();
        assert!(problems.iter().any(|it| it.message.contains("forked")), "{problems:?}");
        let error = table.append(rows(&[3])).await.unwrap_err();
        assert!(error.to_string().contains("forked"), "{error}");
        assert_eq!(error.certainty(), Certainty::Unknown);

        it.site.store.remove(&snapshot_path(3));
        assert_eq!((table.backfill().await.unwrap(), it.ids().await), (3, vec![2, 3]));
    }
}

async fn a_handle_on_a_deleted_table_commits_nothing(format: TableFormat) {
    let (it, table) = Registered::new(format, 1).await;
    append_each(&table, [2]).await;
    it.site.store.paths().iter().for_each(|path| assert!(it.site.store.remove(path)));
    tokio::time::sleep(Duration::from_secs(1)).await;
    append_each(&it.open().await, [7]).await;
    assert_eq!(kind(table.append(rows(&[3])).await), ErrorKind::NotFound);
    assert_eq!(kind(table.coordinator_status().await), ErrorKind::NotFound);
    assert_eq!((it.ids().await, it.stored()), (vec![7], vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_branch_is_registered_by_itself() {
    let (it, main) = Registered::new(TableFormat::Paimon, 100).await;
    append_each(&main, [2]).await;
    assert_eq!(main.release().await.unwrap(), Some(3));
    let branch = it.branch_from(3).await;
    // Both register at the very same snapshot.
    assert_eq!(branch.register(&it.coordinator).await.unwrap(), Some(4));
    assert_eq!(main.coordinator_status().await.unwrap().url, None);
    assert_eq!(main.register(&it.coordinator).await.unwrap(), Some(4));
    for (table, id) in [(&main, 10), (&branch, 20)] {
        for replayed in [false, true] {
            let job = table.begin("daily").await.unwrap();
            assert_eq!(landed(job.write("a", rows(&[id])).await), (5, replayed));
        }
    }

    // Main cannot see the branch's pending snapshot, and must leave its files alone.
    main.compact().await.unwrap();
    main.expire(Retention::last(1)).await.unwrap();
    main.clean(Duration::ZERO).await.unwrap();
    let status = branch.coordinator_status().await.unwrap();
    assert_eq!((status.latest, status.backfilled), (5, 4));
    assert_eq!((it.ids().await, it.branch_ids().await), (vec![2, 10], vec![2, 20]));

    assert_eq!(branch.release().await.unwrap(), Some(6));
    let without_coordinator = it.site.builder().0.branch("audit").open().await.unwrap();
    append_each(&without_coordinator, [21]).await;
    append_each(&main, [11]).await;
    assert_eq!((it.ids().await, it.branch_ids().await), (vec![2, 10, 11], vec![2, 20, 21]));
    assert_eq!(it.status().await, (8, 7));
}

#[tokio::test(start_paused = true)]
async fn a_branch_of_a_registered_table_is_refused_until_it_is_released_by_force() {
    let (it, main) = Registered::new(TableFormat::Paimon, 2).await;
    append_each(&main, [2, 3]).await;
    let branch = it.branch_from(2).await;
    let refusals = [
        branch.append(rows(&[9])).await.unwrap_err(),
        branch.scan().collect().await.unwrap_err(),
        branch.register(&it.coordinator).await.unwrap_err(),
    ];
    for error in refusals {
        assert_eq!(error.kind(), ErrorKind::Coordinator);
        assert!(error.to_string().contains("`--branch` for a branch"), "{error}");
    }

    assert_eq!(branch.release_by_force().await.unwrap(), Some(3));
    assert_eq!(branch.register(&it.coordinator).await.unwrap(), Some(4));
    append_each(&branch, [20]).await;
    // Main still has its coordinator, and the commit that was pending there.
    assert_eq!(it.status().await, (3, 2));
    append_each(&main, [4]).await;
    assert_eq!((it.ids().await, it.branch_ids().await), (vec![2, 3, 4], vec![2, 20]));
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_is_made_again_does_not_inherit_the_commits_of_the_first() {
    let (it, main) = Registered::new(TableFormat::Paimon, 100).await;
    assert_eq!(main.release().await.unwrap(), Some(2));
    let first = it.branch_from(2).await;
    first.register(&it.coordinator).await.unwrap();
    append_each(&first, [10]).await;
    it.site.paths("branch-audit").iter().for_each(|path| assert!(it.site.store.remove(path)));

    let second = it.branch_from(2).await;
    let error = second.register(&it.coordinator).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Coordinator);
    assert!(error.to_string().contains("at snapshot 2 once before"), "{error}");
    append_each(&second, [20]).await;
    assert_eq!(second.register(&it.coordinator).await.unwrap(), Some(4));
    append_each(&second, [21]).await;
    assert_eq!(it.branch_ids().await, [20, 21]);
}
