//! The cases of Delta's reference suite.

use std::sync::Arc;

use futures::future::join_all;

use super::subject::{Subject, actions, kind};
use crate::ErrorKind::{Conflict, Fatal};
use crate::{CommitCoordinator, Commits, Version};

/// Cases 1, 2, 14 and 15.
pub(super) async fn a_new_table(it: Subject) {
    for version in [0, 1, 3] {
        assert_eq!(kind(it.commit(version).await), Fatal);
    }
    assert_eq!(it.held().await, Commits { commits: Vec::new(), latest: None, backfilled: 1 });
}

/// Cases 3, 4 and 5.
pub(super) async fn commits_and_batches(it: Subject, batch: Version) {
    for version in 2..=9 {
        it.fill([version], batch).await;
        let (held, due) = (it.assert_whole().await, (version - version % batch).max(1));
        assert_eq!((held.latest, held.backfilled), (Some(version), due));
        assert_eq!(it.logged(), Vec::from_iter(1..=due));
    }
    assert_eq!(kind(it.mark(11).await), Fatal);
    assert_eq!(kind(it.backfill(11).await), Fatal);
    it.assert_whole().await;
}

/// Case 6, with commits left to filter.
pub(super) async fn ranges(it: Subject) {
    it.fill(2..=16, Version::MAX).await;
    it.backfill(5).await.unwrap();
    let cases = [
        (None, None, 6..17),
        (Some(10), None, 10..17),
        (Some(12), Some(15), 12..16),
        (Some(13), Some(13), 13..14),
        (None, Some(15), 6..16),
        (Some(0), Some(Version::MAX), 6..17),
        (Some(2), Some(5), 0..0),
        (Some(17), None, 0..0),
        (Some(Version::MAX), None, 0..0),
        (Some(12), Some(11), 0..0),
    ];
    for (start, end, expected) in cases {
        let held = it.coordinator.get_commits(&it.table, start, end).await.unwrap();
        let versions: Vec<_> = held.commits.iter().map(|commit| commit.version).collect();
        assert_eq!((versions, held.latest), (expected.collect(), Some(16)), "{start:?} to {end:?}");
    }
}

/// Cases 7 and 8, and the mark never falls.
pub(super) async fn marks(it: Subject) {
    it.fill(2..=4, Version::MAX).await;
    for version in [3, 3, 2, 0] {
        it.mark(version).await.unwrap();
    }
    assert_eq!(kind(it.mark(5).await), Fatal);
    let held = it.held().await;
    assert_eq!((held.commits.len(), held.latest, held.backfilled), (1, Some(4), 3));
}

/// Cases 9, 10 and 11. A version stays taken once it is backfilled.
pub(super) async fn wrong_versions(it: Subject, batch: Version) {
    it.fill(2..=5, batch).await;
    assert_eq!(kind(it.commit(1).await), Fatal);
    for version in [2, 5] {
        assert_eq!(kind(it.commit(version).await), Conflict);
    }
    it.fill([6], batch).await;
    for (version, expected) in [(6, Conflict), (8, Fatal), (Version::MAX, Fatal)] {
        let error = it.commit(version).await.unwrap_err();
        assert_eq!(error.kind(), expected);
        let message = error.to_string();
        assert!(message.contains(&version.to_string()) && message.contains('7'), "{message}");
    }
    assert_eq!(it.assert_whole().await.latest, Some(6));
}

/// Cases 12 and 13.
pub(super) async fn racing_writers(
    it: Subject,
    batch: Version,
    connect: impl Fn() -> Arc<dyn CommitCoordinator>,
) {
    const COUNT: usize = 11;
    let write = async |it: Subject| {
        let mut won = Vec::new();
        while won.len() < COUNT {
            let version = it.assert_whole().await.latest.unwrap_or(1) + 1;
            tokio::task::yield_now().await;
            match it.commit(version).await {
                Ok(commit) => {
                    let echoed = (commit.version, commit.timestamp_ms);
                    assert_eq!(echoed, (version, actions(version).info.timestamp_ms));
                    won.push(version);
                    it.backfill(version - version % batch).await.unwrap();
                }
                Err(error) => assert_eq!(error.kind(), Conflict, "{error}"),
            }
        }
        won
    };
    let writers = (0..COUNT).map(|_| write(Subject { coordinator: connect(), ..it.clone() }));
    let mut won = join_all(writers).await.concat();
    won.sort_unstable();
    assert_eq!(won, Vec::from_iter((2..).take(COUNT * COUNT)));
    assert_eq!(it.assert_whole().await.latest, won.last().copied());
}

/// Case 16.
pub(super) fn equality(
    one: &dyn CommitCoordinator,
    same: &dyn CommitCoordinator,
    other: &dyn CommitCoordinator,
) {
    assert!(one.semantic_equals(one) && one.semantic_equals(same) && same.semantic_equals(one));
    assert!(!one.semantic_equals(other) && !other.semantic_equals(one));
}
