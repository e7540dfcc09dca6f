//! How a memory limit is shared out.
//!
//! A merge has at most four spools and three sorts at once, and a sort fills its share only when
//! the spool that feeds it is on disk. A hash table copies a spool that is in memory.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionConfig;

use crate::error::{SqlResult, invalid};

const LIMIT_MIN: usize = 4 << 20;
const BATCH_SIZE_MAX: usize = 4 << 20;
pub(crate) const BATCH_ROWS_MAX: usize = 8192;
/// How many spill files one sort has open.
const FAN_IN_MAX: usize = 64;
/// What a thread takes to read and write data files.
const THREAD_SIZE: usize = 96 << 20;
/// So many come on top of any limit. DataFusion plans a join that spills only for two or more.
const THREADS_MIN: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// The bytes for sources, joins and sorts.
    size: usize,
    /// How many may read or write data files at once.
    pub(crate) threads: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self::on(cores(), 1 << 30)
    }
}

/// The sizes of some rows, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Width {
    pub(crate) mean: usize,
    pub(crate) widest: usize,
}

impl Width {
    /// Of these rows joined with others.
    pub(crate) fn beside(self, other: Self) -> Self {
        Self { mean: self.mean + other.mean, widest: self.widest + other.widest }
    }

    /// What to cut batches by. Wide rows may come together, but one must not make all batches tiny.
    fn expected(self) -> usize {
        self.widest.min(8 * self.mean)
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Budget {
    pub(crate) fn new(limit: usize) -> SqlResult<Self> {
        if limit < LIMIT_MIN {
            return Err(invalid(format_args!(
                "a memory limit of {limit} bytes is too low; give at least 4 MiB"
            )));
        }
        Ok(Self::on(cores(), limit))
    }

    /// Further threads are paid for with up to half of the limit.
    fn on(cores: usize, limit: usize) -> Self {
        let further = cores.saturating_sub(THREADS_MIN).min(limit / 2 / THREAD_SIZE);
        Self { size: limit - further * THREAD_SIZE, threads: THREADS_MIN + further }
    }

    /// What a spool holds before it goes to disk.
    pub(crate) fn spool_size(self) -> usize {
        self.size / 8
    }

    pub(crate) fn batch_size(self) -> usize {
        (self.size / 128).min(BATCH_SIZE_MAX)
    }

    /// For one sort, or one join of sorted rows. It always has room for a few rows.
    pub(crate) fn sorting(self, width: Width) -> SqlResult<Arc<TaskContext>> {
        let share = (self.size / 4).max(32 * width.widest);
        context(self.config(width.expected(), share / 4), Arc::new(FairSpillPool::new(share)))
    }

    /// For a hash join, which cannot spill, and so is only built on a spool that is in memory.
    pub(crate) fn hashing(self, width: Width) -> SqlResult<Arc<TaskContext>> {
        let mut config = self.config(width.expected(), 0);
        // Integer keys within this span index an array, at four bytes each, and are not hashed.
        config.options_mut().execution.perfect_hash_join_small_build_threshold = self.size / 128;
        context(config, Arc::new(UnboundedMemoryPool::default()))
    }

    /// For a user's query, whose plan is not ours to choose.
    pub(crate) fn querying(self) -> SqlResult<(SessionConfig, Arc<RuntimeEnv>)> {
        const ROW_SIZE_GUESS: usize = 256;
        let (partitions, share) = (self.threads, self.size / self.threads);
        let config = self.config(ROW_SIZE_GUESS, share / 16);
        let pool = Arc::new(Floored {
            pool: FairSpillPool::new(self.size / 4 * 3),
            floor: share / 8,
            limit: self.size,
        });
        // A sort holds four batches of each file that it merges, and must leave room for the others.
        let runtime = merging(pool, (share / 8 / self.batch_size()).clamp(2, FAN_IN_MAX))?;
        // Dealing batches out would also join them up to a number of rows, whatever their bytes.
        Ok((config.with_target_partitions(partitions).with_round_robin_repartition(false), runtime))
    }

    fn config(self, row_size: usize, merge_size: usize) -> SessionConfig {
        SessionConfig::new()
            .with_batch_size((self.batch_size() / row_size.max(1)).clamp(1, BATCH_ROWS_MAX))
            .with_sort_spill_reservation_bytes(merge_size.min(4 * BATCH_SIZE_MAX))
            .with_sort_in_place_threshold_bytes(self.batch_size())
    }
}

/// A pool that grants any operator its first `floor` bytes, even beyond the limit.
///
/// A sort that has reached its merge takes all the memory it can get, which would leave the sorts
/// beside it no room for a single batch. And the room between `pool` and `limit` is for operators that
/// cannot spill, such as the merge that a full sort needs in order to spill.
#[derive(Debug)]
struct Floored {
    pool: FairSpillPool,
    floor: usize,
    limit: usize,
}

impl fmt::Display for Floored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, formatter)
    }
}

impl MemoryPool for Floored {
    fn name(&self) -> &str {
        "floored"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.pool.grow(reservation, more);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.pool.shrink(reservation, less);
    }

    fn try_grow(
        &self,
        reservation: &MemoryReservation,
        more: usize,
    ) -> datafusion::error::Result<()> {
        let is_within_floor = reservation.size().saturating_add(more) <= self.floor;
        let is_within_limit = self.pool.reserved().saturating_add(more) <= self.limit;
        if !is_within_floor && (reservation.consumer().can_spill() || !is_within_limit) {
            return self.pool.try_grow(reservation, more);
        }
        self.pool.grow(reservation, more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

pub(crate) fn runtime(pool: Arc<dyn MemoryPool>) -> SqlResult<Arc<RuntimeEnv>> {
    merging(pool, FAN_IN_MAX)
}

fn merging(pool: Arc<dyn MemoryPool>, fan_in: usize) -> SqlResult<Arc<RuntimeEnv>> {
    Ok(RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .with_max_temp_directory_size(u64::MAX)
        .with_max_spill_merge_fan_in(fan_in)
        .build_arc()?)
}

fn context(config: SessionConfig, pool: Arc<dyn MemoryPool>) -> SqlResult<Arc<TaskContext>> {
    Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime(pool)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_cores_take_no_more_memory() {
        for (cores, limit, threads) in [(1, 1024, 2), (4, 1024, 4), (64, 1024, 7), (64, 100, 2)] {
            let budget = Budget::on(cores, limit << 20);
            assert_eq!(budget.threads, threads);
            assert_eq!(budget.size + (threads - THREADS_MIN) * THREAD_SIZE, limit << 20);
        }
    }
}
