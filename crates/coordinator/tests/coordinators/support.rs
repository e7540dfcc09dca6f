//! A table to make calls about.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use lakelatch_coordinator::{
    CommitCoordinator, ErrorKind, Log, Registration, Result, Settings, TableDescriptor,
    UpdatedActions, Version, async_trait, connect,
};

pub(crate) type Coordinator = Arc<dyn CommitCoordinator>;

#[derive(Debug)]
struct Unused;

#[async_trait]
impl Log for Unused {
    async fn read(&self, _: Version) -> Result<Option<Bytes>> {
        panic!("only backfill uses the log")
    }

    async fn copy(&self, _: Version, _: Bytes) -> Result<()> {
        panic!("only backfill uses the log")
    }
}

pub(crate) fn open(url: &str, settings: &[(&str, &str)]) -> Coordinator {
    let set = |all: Settings, (key, value): &(&str, &str)| all.with(key, value);
    connect(url, &settings.iter().try_fold(Settings::default(), set).unwrap()).unwrap()
}

pub(crate) async fn register(coordinator: &Coordinator) -> Result<TableDescriptor> {
    let registration = Registration::new("/lake/trips", 0, "first");
    let config = coordinator.register_table(&registration).await?;
    Ok(TableDescriptor::new(registration.location, config, Arc::new(Unused)))
}

pub(crate) async fn commit(it: &Coordinator, table: &TableDescriptor, id: Version) -> Result<()> {
    it.commit(table, id, "content".into(), &UpdatedActions::default()).await.map(drop)
}

pub(crate) async fn latest(it: &Coordinator, table: &TableDescriptor) -> Result<Option<Version>> {
    Ok(it.get_commits(table, None, None).await?.latest)
}

/// Every call is refused, though the table's version 2 is ratified and its 3 would be the next.
pub(crate) async fn assert_too_new(it: &Coordinator, table: &TableDescriptor) {
    let results = [
        register(it).await.map(drop),
        commit(it, table, 3).await,
        latest(it, table).await.map(drop),
        it.mark_backfilled(table, 2).await,
        it.decide_pin(table, "daily", 0, "job").await.map(drop),
    ];
    for result in results {
        assert_fails(result, ErrorKind::Fatal, "version 2, and this build knows only 1; upgrade");
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
