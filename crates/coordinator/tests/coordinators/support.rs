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
    let registration = Registration { location: "/lake/trips".into(), ..Registration::default() };
    let config = coordinator.register_table(&registration).await?;
    Ok(TableDescriptor { location: registration.location, config, log: Arc::new(Unused) })
}

pub(crate) async fn commit(it: &Coordinator, table: &TableDescriptor, id: Version) -> Result<()> {
    it.commit(table, id, "content".into(), &UpdatedActions::default()).await.map(drop)
}

pub(crate) async fn latest(it: &Coordinator, table: &TableDescriptor) -> Result<Option<Version>> {
    Ok(it.get_commits(table, None, None).await?.latest)
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
