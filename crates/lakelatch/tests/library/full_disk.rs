//! Maintenance on a store that has filled up.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lakelatch::storage::{
    Bytes, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload, async_trait,
};
use lakelatch::{Depth, ErrorKind, Retention, Table, TableFormat};
use lakelatch_testkit::SimStore;

use crate::catalog::{self, builder_on};
use crate::support::{definition, ids_of, kind, on_every_format, rows, stored_as};

on_every_format!(expiry_frees_a_full_store, abort_and_clean_free_a_full_store);

const FILES_MAX: usize = 120;
/// Just enough for a snapshot that changes no data.
const RESERVE: usize = 4;

/// A store with room for so many files.
#[derive(Debug)]
struct Small {
    store: SimStore,
    inner: Arc<dyn Storage>,
    reserved: AtomicUsize,
}

impl Small {
    fn room(&self) -> Result<&dyn Storage> {
        let files = self.store.paths().iter().filter(|it| !it.starts_with(catalog::FOLDER)).count();
        let has_room = files + self.reserved.load(Relaxed) < FILES_MAX;
        let full = || StorageError::new(StorageErrorKind::Permanent, "the store is full");
        has_room.then_some(&*self.inner).ok_or_else(full)
    }

    /// Lets another program take what a failed write has left.
    fn fill(&self) {
        while self.room().is_ok() {
            self.store.write(&format!("other-{}", self.store.paths().len()), "");
        }
    }
}

#[async_trait]
impl Storage for Small {
    fn location(&self) -> &str {
        self.inner.location()
    }

    fn is_remote(&self) -> bool {
        false
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        self.inner.get(path, size_max).await
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.inner.get_range(path, range).await
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        self.inner.size(path).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.room()?.put(path, bytes).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        // A real catalog takes no room on the store.
        let is_pointer = path.as_str().starts_with(catalog::FOLDER);
        match if is_pointer { Ok(&*self.inner) } else { self.room() } {
            Ok(inner) => inner.put_if_absent(path, bytes).await,
            Err(error) => Put::Refused(error),
        }
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        self.room()?.upload(path).await
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.inner.delete(path).await
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        self.inner.list(folder, prefix).await
    }

    async fn reserve_space(&self, is_reserved: bool) -> bool {
        self.reserved.store(if is_reserved { RESERVE } else { 0 }, Relaxed);
        true
    }
}

async fn small_table(format: TableFormat) -> (Table, Arc<Small>) {
    let store = SimStore::new(0);
    let small = Arc::new(Small { inner: store.connect(), store, reserved: RESERVE.into() });
    let definition = stored_as(definition(false), format);
    (builder_on(small.clone(), format).open_or_create(&definition).await.unwrap(), small)
}

async fn assert_usable(table: &Table, small: &Small, mut ids: Vec<i64>) {
    assert_eq!(small.reserved.load(Relaxed), RESERVE);
    table.append(rows(&[999])).await.unwrap();
    ids.push(999);
    assert_eq!(ids_of(&table.scan().collect().await.unwrap()), ids);
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

async fn expiry_frees_a_full_store(format: TableFormat) {
    let ((table, small), mut ids) = (small_table(format).await, Vec::new());
    while table.append(rows(&[ids.len() as i64])).await.is_ok() {
        ids.push(ids.len() as i64);
    }
    small.fill();
    assert!(table.expire(Retention::last(1)).await.unwrap().snapshots.len() >= ids.len() - 1);
    assert_usable(&table, &small, ids).await;
}

async fn abort_and_clean_free_a_full_store(format: TableFormat) {
    for aborts in [true, false] {
        let (table, small) = small_table(format).await;
        table.append(rows(&[1])).await.unwrap();
        let (job, mut tasks) = (table.begin("job").await.unwrap(), Vec::new());
        while let Ok(task) = job.prepare(&tasks.len().to_string(), rows(&[2])).await {
            tasks.push(task);
        }
        small.fill();
        let removed =
            if aborts { table.abort("job").await } else { table.clean(Duration::ZERO).await };
        assert!(removed.unwrap().files.len() >= tasks.len());
        assert_eq!(kind(job.commit(&tasks[0]).await), ErrorKind::Aborted);
        assert_usable(&table, &small, vec![1]).await;
    }
}
