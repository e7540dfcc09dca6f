//! A store in memory, for deterministic simulation.

mod disk;
mod handle;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use self::disk::Disk;
pub use self::handle::SimStorage;

/// What a store's clock shows when it is made: a fixed time, so that runs repeat exactly.
const START_MS: i64 = 1_750_000_000_000;

/// What goes wrong in a [`SimStore`]. Probabilities are per request; the default is no fault.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// Each step of a request (effect, sync, page, reply) first waits up to this long.
    pub delay_max: Duration,
    /// The probability that such a wait is a stall instead.
    pub stall: f64,
    /// The probability that a put-if-absent stalls before its effect, and again before its sync.
    pub stall_put: f64,
    /// The longest stall, and the longest wait of a late effect.
    pub stall_max: Duration,
    /// The probability that a request fails with no effect.
    pub fail_before: f64,
    /// The probability that a request takes effect, synced or not, and then fails.
    pub lose_reply: f64,
    /// The probability that a put, put-if-absent or delete fails and takes effect later.
    ///
    /// On a remote store a put or delete may instead succeed, and take effect again later.
    pub land_late: f64,
    /// The probability that a put-if-absent answers `Exists` without looking, as S3's 409 does.
    pub false_conflict: f64,
    /// The entries in one page of a listing. With 0, a listing is atomic.
    pub page_size: usize,
}

impl Faults {
    /// Requests interleave and listings are paged, but nothing fails.
    pub fn slow() -> Self {
        Self {
            delay_max: Duration::from_millis(20),
            stall: 0.01,
            stall_max: Duration::from_secs(30),
            page_size: 3,
            ..Self::default()
        }
    }
}

/// What happened in a [`SimStore`], from [`SimStore::take_events`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// This path now shows these bytes, or nothing.
    Changed(String, Option<Bytes>),
    /// The last change, to this path, came after its request had ended.
    LandedLate(String),
    /// A request for this path took effect, and failed.
    ReplyLost(String),
    /// The power failed, and left these paths changed.
    PowerLost(Vec<(String, Option<Bytes>)>),
}

/// A simulated disk that several processes share. Clones are the same disk.
///
/// On a single-threaded runtime with a paused clock, one seed always gives the same run.
///
/// A change is visible first, and durable only once its folder is synced: by the same call a
/// little later, by another call in that folder, or by `settle`. The bytes of a hint or of an
/// unfinished upload are never synced. A dropped future leaves whatever state it reached.
#[derive(Clone)]
pub struct SimStore {
    started: Instant,
    world: Arc<Mutex<World>>,
}

struct World {
    disk: Disk,
    random: StdRng,
    faults: Faults,
    is_remote: bool,
    /// Counts power losses. Handles and late effects die with the boot that they began in.
    boot: u64,
    /// When the last late effect will have landed.
    quiet_at: Instant,
}

impl World {
    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.random::<f64>() < probability
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.random.random_range(0..=longest.as_millis() as u64))
    }

    fn delay(&mut self) -> Duration {
        let Faults { stall, stall_max, delay_max, .. } = self.faults;
        let longest = if self.chance(stall) { stall_max } else { delay_max };
        self.up_to(longest)
    }
}

impl SimStore {
    /// An empty disk with no faults, whose every random choice follows from `seed`.
    pub fn new(seed: u64) -> Self {
        let started = Instant::now();
        let world = World {
            disk: Disk::default(),
            random: StdRng::seed_from_u64(seed),
            faults: Faults::default(),
            is_remote: false,
            boot: 0,
            quiet_at: started,
        };
        Self { started, world: Arc::new(Mutex::new(world)) }
    }

    /// The handle of one new process.
    pub fn connect(&self) -> Arc<SimStorage> {
        Arc::new(SimStorage::connected_to(self))
    }

    /// Sets the faults of all handles, from their next step on.
    pub fn set_faults(&self, faults: Faults) {
        self.world().faults = faults;
    }

    /// Sets what handles answer to `is_remote`. A remote store loses no change with the power.
    pub fn set_remote(&self, is_remote: bool) {
        self.world().is_remote = is_remote;
    }

    /// Keeps or drops each unsynced change, cancels late effects, and kills every handle.
    pub fn power_loss(&self) {
        let world = &mut *self.world();
        world.boot += 1;
        world.quiet_at = Instant::now();
        if !world.is_remote {
            world.disk.lose_power(&mut world.random);
        }
    }

    /// Waits until the late effects that are now under way have landed.
    pub async fn drain(&self) {
        let quiet_at = self.world().quiet_at;
        tokio::time::sleep_until(quiet_at + Duration::from_millis(2)).await;
    }

    /// The store's clock, which follows tokio's, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        START_MS + self.started.elapsed().as_millis() as i64
    }

    /// The events since the last call, in order. The first call starts the recording.
    pub fn take_events(&self) -> Vec<Event> {
        self.world().disk.journal.replace(Vec::new()).unwrap_or_default()
    }

    /// The paths of all visible files, sorted.
    pub fn paths(&self) -> Vec<String> {
        self.world().disk.paths()
    }

    /// Reads a file directly.
    pub fn read(&self, path: &str) -> Option<Bytes> {
        self.world().disk.read(path)
    }

    /// Writes a file directly and durably.
    pub fn write(&self, path: &str, bytes: impl Into<Bytes>) {
        let disk = &mut self.world().disk;
        disk.put(path, bytes.into(), true, self.now_ms());
        disk.sync_name(path);
    }

    /// Removes a file directly and durably, and says whether it existed.
    pub fn remove(&self, path: &str) -> bool {
        let disk = &mut self.world().disk;
        let existed = disk.remove(path);
        disk.sync_name(path);
        existed
    }

    fn world(&self) -> MutexGuard<'_, World> {
        crate::lock(&self.world)
    }
}

impl fmt::Debug for SimStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SimStore").finish_non_exhaustive()
    }
}
