//! One process's view of a [`SimStore`]: each request as a series of delayed steps.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Result, Storage, StorageError, StorageErrorKind, Upload,
};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep, sleep_until};

use super::disk::{Disk, Inode};
use super::{Event, Faults, SimStore};

/// One process's handle on a [`SimStore`]. Clones are the same process.
#[derive(Clone, Debug)]
pub struct SimStorage {
    store: SimStore,
    boot: u64,
    is_killed: Arc<AtomicBool>,
}

impl Default for SimStorage {
    fn default() -> Self {
        Self::new()
    }
}

/// A change to one name.
#[derive(Clone)]
enum Change {
    Put(Bytes),
    Hint(Bytes),
    PutIfAbsent(Bytes),
    Delete,
}

impl Change {
    /// Makes the change visible, and says whether the folder is to be synced next.
    fn apply(self, disk: &mut Disk, path: &str, now_ms: i64) -> bool {
        let is_synced = !matches!(self, Self::Hint(_));
        match self {
            Self::PutIfAbsent(_) if disk.read(path).is_some() => return false,
            Self::Put(bytes) | Self::Hint(bytes) | Self::PutIfAbsent(bytes) => {
                disk.put(path, bytes, is_synced, now_ms);
            }
            Self::Delete => {
                disk.remove(path);
            }
        }
        is_synced
    }
}

fn error(kind: StorageErrorKind, path: &Path, cause: &str) -> StorageError {
    StorageError::new(kind, format!("{:?} {cause}", path.as_str()))
}

impl SimStorage {
    /// A plain store of its own in memory, with no faults and no delays.
    pub fn new() -> Self {
        Self::connected_to(&SimStore::new(0))
    }

    pub(super) fn connected_to(store: &SimStore) -> Self {
        Self { store: store.clone(), boot: store.world().boot, is_killed: Arc::default() }
    }

    /// The disk behind this handle.
    pub fn store(&self) -> &SimStore {
        &self.store
    }

    /// Kills the process: its requests fail at their next step, but its late effects still land.
    pub fn kill(&self) {
        self.is_killed.store(true, Ordering::Relaxed);
    }

    fn chance(&self, probability: impl FnOnce(&Faults) -> f64) -> bool {
        let mut world = self.store.world();
        let probability = probability(&world.faults);
        world.chance(probability)
    }

    /// Lets other requests run, then fails if this process has died.
    async fn pause(&self, path: &Path) -> Result<()> {
        let delay = self.store.world().delay();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if self.is_killed.load(Ordering::Relaxed) || self.store.world().boot != self.boot {
            return Err(error(
                StorageErrorKind::Permanent,
                path,
                "is out of a dead process's reach",
            ));
        }
        Ok(())
    }

    async fn stall_put(&self) {
        if self.chance(|faults| faults.stall_put) {
            let longest = self.store.world().faults.stall_max;
            let stall = self.store.world().up_to(longest);
            sleep(stall).await;
        }
    }

    /// The way of a request to the store.
    async fn send(&self, path: &Path) -> Result<()> {
        self.pause(path).await?;
        if self.chance(|faults| faults.fail_before) {
            return Err(error(StorageErrorKind::Transient, path, "met a simulated refusal"));
        }
        Ok(())
    }

    /// The way back, past the sync of `folder` if there is one.
    async fn reply(&self, path: &Path, folder: Option<&Path>) -> Result<()> {
        let is_lost = self.chance(|faults| faults.lose_reply);
        // Half of these failures are the sync's own.
        if let Some(folder) = folder.filter(|_| !(is_lost && self.chance(|_| 0.5))) {
            self.pause(path).await?;
            self.store.world().disk.sync_folder(folder.as_str());
        }
        self.pause(path).await?;
        if is_lost {
            self.store.world().disk.note(Event::ReplyLost(path.to_string()));
            return Err(error(StorageErrorKind::Transient, path, "met a simulated lost reply"));
        }
        Ok(())
    }

    /// A request with one effect and no sync.
    async fn request<T>(&self, path: &Path, effect: impl FnOnce(&mut Disk) -> T) -> Result<T> {
        self.send(path).await?;
        let answer = effect(&mut self.store.world().disk);
        self.reply(path, None).await?;
        Ok(answer)
    }

    async fn read(&self, path: &Path) -> Result<Bytes> {
        let bytes = self.request(path, |disk| disk.read(path.as_str())).await?;
        bytes.ok_or_else(|| error(StorageErrorKind::NotFound, path, "does not exist"))
    }

    async fn change(&self, path: &Path, change: Change) -> Result<()> {
        self.send(path).await?;
        self.land(path, change).await.map(drop)
    }

    /// Carries out a change that has reached the store, and answers as [`Change::apply`] does.
    async fn land(&self, path: &Path, change: Change) -> Result<bool> {
        if self.chance(|faults| faults.land_late) {
            self.land_late(path.clone(), change.clone());
            // A remote client sends again, so the call can succeed and still land a second time.
            let may_resend = self.is_remote() && !matches!(change, Change::PutIfAbsent(_));
            if !(may_resend && self.chance(|_| 0.5)) {
                return Err(error(StorageErrorKind::Transient, path, "met a simulated time-out"));
            }
        }
        let is_conditional = matches!(change, Change::PutIfAbsent(_));
        let syncs = change.apply(&mut self.store.world().disk, path.as_str(), self.store.now_ms());
        if is_conditional {
            self.stall_put().await;
        }
        self.reply(path, syncs.then(|| path.parent()).as_ref()).await?;
        Ok(syncs)
    }

    /// Leaves the change to a task that outlives this process. Nobody syncs it.
    fn land_late(&self, path: Path, change: Change) {
        let mut world = self.store.world();
        let stall_max = world.faults.stall_max;
        // Mostly soon, so that it meets the retry, and sometimes long after.
        let longest = if world.chance(0.5) { stall_max } else { world.faults.delay_max * 20 };
        let due = Instant::now() + world.up_to(longest);
        world.quiet_at = world.quiet_at.max(due);
        let (store, boot) = (self.store.clone(), self.boot);
        tokio::spawn(async move {
            sleep_until(due).await;
            let mut world = store.world();
            if world.boot == boot && change.apply(&mut world.disk, path.as_str(), store.now_ms()) {
                world.disk.note(Event::LandedLate(path.to_string()));
            }
        });
    }
}

#[doc(hidden)]
#[async_trait]
impl Storage for SimStorage {
    fn location(&self) -> &str {
        "sim://table"
    }

    fn is_remote(&self) -> bool {
        self.store.world().is_remote
    }

    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
        let bytes = self.read(path).await?;
        if bytes.len() as u64 > size_max {
            let cause = format!("has {} bytes, more than the {size_max} allowed", bytes.len());
            return Err(error(StorageErrorKind::TooLarge, path, &cause));
        }
        Ok(bytes)
    }

    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end {
            return Err(error(StorageErrorKind::Permanent, path, "cannot be read backwards"));
        }
        let bytes = self.read(path).await?;
        if range.end > bytes.len() as u64 {
            let cause = format!("is cut short: it should have at least {} bytes", range.end);
            return Err(error(StorageErrorKind::Truncated, path, &cause));
        }
        Ok(bytes.slice(range.start as usize..range.end as usize))
    }

    async fn size(&self, path: &Path) -> Result<u64> {
        Ok(self.read(path).await?.len() as u64)
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.change(path, Change::Put(bytes)).await
    }

    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.change(path, Change::Hint(bytes)).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
        self.stall_put().await;
        if let Err(error) = self.send(path).await {
            // A real client cannot always tell that nothing was stored.
            return if self.chance(|_| 0.5) { Put::Refused(error) } else { Put::Unknown(error) };
        }
        if self.chance(|faults| faults.false_conflict) {
            return Put::Exists;
        }
        match self.land(path, Change::PutIfAbsent(bytes)).await {
            Ok(true) => Put::Created,
            Ok(false) => Put::Exists,
            Err(error) => Put::Unknown(error),
        }
    }

    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
        let create = |disk: &mut Disk| {
            let is_free = disk.read(path.as_str()).is_none();
            is_free.then(|| disk.put(path.as_str(), Bytes::new(), false, self.store.now_ms()))
        };
        let inode = self.request(path, create).await?;
        let inode = inode.ok_or_else(|| error(StorageErrorKind::Permanent, path, "exists"))?;
        Ok(Box::new(SimUpload { storage: self.clone(), path: path.clone(), inode }))
    }

    async fn delete(&self, path: &Path) -> Result<()> {
        self.change(path, Change::Delete).await
    }

    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        let mut paths = paths.to_vec();
        paths.shuffle(&mut self.store.world().random);
        for path in &paths {
            if self.chance(|faults| faults.land_late) {
                self.pause(path).await?;
                self.land_late(path.clone(), Change::Delete);
                return Err(error(StorageErrorKind::Transient, path, "met a simulated time-out"));
            }
            self.request(path, |disk| disk.remove(path.as_str())).await?;
        }
        Ok(())
    }

    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        let start = if *folder == Path::root() { String::new() } else { format!("{folder}/") };
        let mut cursor = format!("{start}{prefix}");
        let mut listing = Listing::default();
        let page_size = self.store.world().faults.page_size;
        let count = if page_size == 0 { usize::MAX } else { page_size };
        self.send(folder).await?;
        while self.store.world().disk.list_page((&start, prefix), &mut cursor, count, &mut listing)
        {
            self.pause(folder).await?;
        }
        self.reply(folder, None).await?;
        let random = &mut self.store.world().random;
        listing.files.shuffle(random);
        listing.folders.shuffle(random);
        Ok(listing)
    }

    /// Only a remote store has this request. It is no more atomic than a listing.
    async fn list_all(&self) -> Result<Option<Vec<Listed>>> {
        if !self.is_remote() {
            return Ok(None);
        }
        let (mut folders, mut files) = (vec![Path::root()], Vec::new());
        while let Some(folder) = folders.pop() {
            let listing = self.list(&folder, "").await?;
            for file in listing.files {
                files.push(Listed::new(folder.join(&file.name)?.as_str(), file.modified_ms));
            }
            for name in listing.folders {
                folders.push(folder.join(&name)?);
            }
        }
        Ok(Some(files))
    }

    async fn settle(&self, folder: &Path) -> Result<()> {
        self.request(folder, |disk| disk.sync_folder(folder.as_str())).await
    }
}

#[derive(Debug)]
struct SimUpload {
    storage: SimStorage,
    path: Path,
    inode: Inode,
}

#[async_trait]
impl Upload for SimUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let Self { storage, path, inode } = &*self;
        let append = |disk: &mut Disk, half: &[u8]| {
            disk.append(path.as_str(), *inode, half, storage.store.now_ms());
        };
        let (first, second) = bytes.split_at(bytes.len() / 2);
        storage.send(path).await?;
        append(&mut storage.store.world().disk, first);
        storage.reply(path, None).await?;
        append(&mut storage.store.world().disk, second);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.storage.send(&self.path).await?;
        self.storage.store.world().disk.sync_bytes(self.path.as_str(), self.inode);
        self.storage.reply(&self.path, Some(&self.path.parent())).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        self.storage.delete_all(std::slice::from_ref(&self.path)).await
    }
}
