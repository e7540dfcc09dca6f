//! What we ask of a coordinator beyond Delta's reference suite.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use super::subject::{Subject, actions, content, kind, registration};
use crate::ErrorKind::{Conflict, Fatal, Forked, Retryable, Unknown};
use crate::{CommitCoordinator, Registration, TableDescriptor, UpdatedActions, Version};

const NEVER: Version = Version::MAX;

pub(super) async fn first_use_by_many(connect: impl Fn() -> Arc<dyn CommitCoordinator>) {
    let (registration, clients) = (registration(0), [(); 8].map(|()| connect()));
    let configs = join_all(clients.iter().map(|it| it.register_table(&registration))).await;
    let configs: Vec<_> = configs.into_iter().map(Result::unwrap).collect();
    assert!(configs.iter().all(|config| *config == configs[0]));
}

/// It is registered at version 40.
pub(super) async fn an_existing_table(it: Subject) {
    let held = it.assert_whole().await;
    assert_eq!((held.latest, held.backfilled), (None, 41));
    it.backfill(41).await.unwrap();
    for version in [2, 41, 43] {
        assert_eq!(kind(it.commit(version).await), Fatal);
    }
    it.fill([42], 1).await;
    assert_eq!(it.assert_whole().await.latest, Some(42));
}

pub(super) async fn repeated_registration(it: Subject) {
    let first = &it.registration;
    assert_eq!(it.coordinator.register_table(first).await.unwrap(), it.table.config);
    it.fill([2], 1).await;
    assert_eq!(kind(it.coordinator.register_table(first).await), Conflict);
    // After a lost race, and for a new table in the same place. Neither disturbs the first.
    let later = Registration { version: 1, ..first.clone() };
    let recreated = Registration { identity: "second".into(), ..first.clone() };
    for registration in [later, recreated] {
        assert_ne!(it.coordinator.register_table(&registration).await.unwrap(), it.table.config);
    }
    it.fill([3], 1).await;
}

/// A copy of the table, a configuration that nobody issued, and another coordinator.
pub(super) async fn strangers(it: Subject, other: &dyn CommitCoordinator) {
    it.fill([2], NEVER).await;
    let before = it.held().await;
    let copy = TableDescriptor { location: "/elsewhere".into(), ..it.table.clone() };
    let mut unknown = it.table.clone();
    unknown.config.values_mut().for_each(|value| value.push('0'));
    let own = &*it.coordinator;
    for (coordinator, table) in [(own, &copy), (own, &unknown), (other, &it.table)] {
        assert_eq!(kind(coordinator.commit(table, 3, content(3), &actions(3)).await), Fatal);
        assert_eq!(kind(coordinator.get_commits(table, None, None).await), Fatal);
        assert_eq!(kind(coordinator.mark_backfilled(table, 2).await), Fatal);
        assert_eq!(kind(coordinator.backfill_to_version(table, 2, None).await), Fatal);
        assert_eq!(kind(coordinator.decide_pin(table, "daily", 0, "job").await), Fatal);
    }
    assert_eq!((it.held().await, it.logged()), (before, vec![1]));
}

pub(super) async fn any_content(it: Subject) {
    let contents = [Bytes::new(), Vec::from_iter(0..=255).repeat(4096).into(), "1".into()];
    for (version, content) in (2..).zip(contents.clone()) {
        it.coordinator.commit(&it.table, version, content, &actions(version)).await.unwrap();
    }
    assert!(it.held().await.commits.into_iter().map(|commit| commit.content).eq(contents));
}

pub(super) async fn a_release(it: Subject) {
    it.fill([2], NEVER).await;
    let release = UpdatedActions { is_release: true, ..actions(3) };
    it.coordinator.commit(&it.table, 3, content(3), &release).await.unwrap();
    assert_eq!(kind(it.commit(3).await), Conflict);
    assert_eq!(kind(it.commit(4).await), Fatal);
    it.backfill(3).await.unwrap();
    assert_eq!(it.assert_whole().await.backfilled, 3);
    // A run that began just before the release still asks.
    assert_eq!(it.coordinator.decide_pin(&it.table, "daily", 0, "job").await.unwrap(), "job");

    let again = Registration { version: 3, identity: "third".into(), ..it.registration.clone() };
    let config = it.coordinator.register_table(&again).await.unwrap();
    assert_eq!(kind(it.commit(5).await), Fatal);
    let it = Subject { table: TableDescriptor { config, ..it.table }, ..it };
    it.commit(5).await.unwrap();
}

pub(super) async fn pins(
    it: Subject,
    neighbour: Subject,
    connect: impl Fn() -> Arc<dyn CommitCoordinator>,
) {
    let name = "it's; \0 é ".repeat(1000);
    let propose =
        async |job: usize| connect().decide_pin(&it.table, &name, 0, &job.to_string()).await;
    let winners: Vec<_> = join_all((0..8).map(propose)).await.into_iter().flatten().collect();
    assert_eq!(winners, vec![winners[0].clone(); 8]);
    assert!(winners[0].parse::<usize>().unwrap() < 8);
    assert_eq!(propose(9).await.unwrap(), winners[0]);
    for (it, name, slot) in [(&it, &*name, 1), (&it, "", 0), (&neighbour, &*name, 0)] {
        assert_eq!(it.coordinator.decide_pin(&it.table, name, slot, "free").await.unwrap(), "free");
    }
}

/// Several at once, and one so late that expiry has removed what it asks for.
pub(super) async fn repeated_backfill(it: Subject) {
    it.fill(2..=9, NEVER).await;
    for result in join_all([4, 9, 9, 6].map(|version| it.backfill(version))).await {
        result.unwrap();
    }
    assert_eq!(it.assert_whole().await.backfilled, 9);
    it.log.files.lock().unwrap().retain(|version, _| *version == 9);
    it.backfill(5).await.unwrap();
    assert_eq!(it.logged(), [9]);
}

pub(super) async fn backfill_hints(it: Subject) {
    it.fill(2..=9, NEVER).await;
    it.log.files.lock().unwrap().extend([2, 3].map(|version| (version, content(version))));
    // Right, stale, not yet true, and impossible.
    for (version, hint) in [(3, 3), (4, 1), (7, 6), (8, 99)] {
        it.coordinator.backfill_to_version(&it.table, version, Some(hint)).await.unwrap();
        assert_eq!(it.assert_whole().await.backfilled, version);
        assert_eq!(it.logged(), Vec::from_iter(1..=version));
    }
}

pub(super) async fn a_fork(it: Subject) {
    it.fill(2..=4, NEVER).await;
    it.log.files.lock().unwrap().insert(3, "foreign".into());
    for hint in [None, Some(3)] {
        assert_eq!(kind(it.coordinator.backfill_to_version(&it.table, 4, hint).await), Forked);
    }
    assert_eq!(it.logged(), [1, 2, 3]);
    assert_eq!(it.log.files.lock().unwrap()[&3], "foreign");
    assert!(it.assert_whole().await.backfilled < 3);
}

pub(super) async fn a_failing_log(it: Subject) {
    it.fill(2..=4, NEVER).await;
    it.log.faults.lock().unwrap().push(Fatal);
    assert_eq!(kind(it.backfill(4).await), Fatal);
    assert_eq!(it.assert_whole().await.commits.len(), 3);
    it.log.faults.lock().unwrap().extend([Unknown, Retryable]);
    it.backfill(4).await.unwrap();
    assert_eq!(it.assert_whole().await.backfilled, 4);
}
