//! The same faults on rival consumers of one stream, beside maintenance and rollbacks.
//!
//! Each offset has a row of its own, or none. So any scan must show of each source the rows up to
//! some offset, each once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use lakelatch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::internal::simulate;
use lakelatch::{
    Definition, Depth, ErrorKind, Positions, Result, Retention, Stream, Table, TableBuilder,
    TableFormat,
};
use lakelatch_protocol::Limits;
use lakelatch_testkit::{Faults, SimStorage, SimStore};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::plan::{durations, faults};
use crate::support::{paused_runtime, stored_as, tiny};

const SEEDS: std::ops::Range<u64> = 0..24;
const SOURCES: u64 = 3;

fn definition(seed: u64) -> Definition {
    let plain = Definition::parse("id BIGINT, n BIGINT").unwrap();
    // In a keyed table, only a sum shows a row that was written twice.
    let keyed = plain.clone().primary_key(["id"]).option("bucket", "1");
    let keyed =
        keyed.option("merge-engine", "aggregation").option("fields.n.aggregate-function", "sum");
    match seed % 3 {
        0 => stored_as(plain, TableFormat::Paimon),
        1 => stored_as(plain, TableFormat::Delta),
        _ => stored_as(keyed, TableFormat::Paimon),
    }
}

fn ids(source: u64, offsets: std::ops::Range<u64>) -> impl Iterator<Item = i64> {
    offsets.filter(|offset| offset % 4 != 1).map(move |offset| (source * 1000 + offset) as i64)
}

struct World {
    store: SimStore,
    limits: Limits,
    random: RefCell<StdRng>,
}

impl World {
    fn draw(&self, below: u64) -> u64 {
        self.random.borrow_mut().random_range(0..below)
    }

    fn builder(&self, storage: Arc<SimStorage>) -> TableBuilder {
        let store = self.store.clone();
        simulate(
            TableBuilder::on(storage),
            self.draw(u64::MAX),
            move || store.now_ms(),
            self.limits,
        )
    }

    /// Takes some steps. A process that is killed starts again from the table's positions.
    async fn supervise(&self, (steps, lifetimes): &mut (u32, Vec<Duration>)) {
        while *steps > 0 {
            let (storage, lifetime) = (self.store.connect(), lifetimes.pop());
            let life = async {
                let Ok(table) = self.builder(storage.clone()).open().await else { return };
                let stream = table.stream("s").unwrap();
                let Ok(mut cursors) = stream.positions().await else { return };
                while *steps > 0 {
                    *steps -= 1;
                    let Err(error) = self.act(&stream, &mut cursors).await else { continue };
                    use ErrorKind::{Aborted, Conflict, Position, SnapshotExpired, Storage};
                    let expected = [Aborted, Conflict, Position, SnapshotExpired, Storage];
                    assert!(expected.contains(&error.kind()), "{error:?}");
                    cursors = error.positions().cloned().unwrap_or(cursors);
                }
            };
            tokio::time::timeout(lifetime.unwrap_or(super::PATIENCE), life).await.ok();
            storage.kill();
        }
    }

    async fn act(&self, stream: &Stream, cursors: &mut Positions) -> Result<()> {
        let table = stream.table();
        match self.draw(24) {
            0..3 => drop(table.maintain(Some(Retention::last(1 + self.draw(4) as usize))).await?),
            3 => drop(table.compact().await?),
            4 => drop(table.clean(Duration::ZERO).await?),
            5 => {
                let history = table.recent_history(1 + self.draw(4) as usize).await?;
                if let Some(target) = history.last() {
                    table.rollback(target.id).await?;
                }
            }
            6 => drop(scan(table).await?),
            _ => self.consume(stream, cursors).await?,
        }
        Ok(())
    }

    /// Reads on from its own cursors, which a failure leaves where they were.
    async fn consume(&self, stream: &Stream, cursors: &mut Positions) -> Result<()> {
        let (first, mut ranges) = (self.draw(SOURCES), BTreeMap::new());
        for source in first..=first.max(self.draw(SOURCES)) {
            let start = cursors.get(&source.to_string()).copied().unwrap_or(0);
            ranges.insert(source, start..start + 1 + self.draw(3));
        }
        let ids =
            Int64Array::from_iter_values(ranges.iter().flat_map(|it| ids(*it.0, it.1.clone())));
        let ones: ArrayRef = Arc::new(Int64Array::from_value(1, ids.len()));
        let rows = RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("n", ones)]);
        stream.write([rows], ranges.iter().map(|it| (it.0.to_string(), it.1.clone()))).await?;
        cursors.extend(ranges.into_iter().map(|(source, range)| (source.to_string(), range.end)));
        Ok(())
    }
}

/// The table's ids, which must leave no gap and hold nothing twice.
async fn scan(table: &Table) -> Result<Vec<i64>> {
    let mut found = Vec::new();
    for rows in table.scan().collect().await? {
        let column = |name| rows[name].as_primitive::<Int64Type>().values().to_vec();
        assert!(column("n").iter().all(|n| *n == 1), "a row was added twice: {rows:?}");
        found.extend(column("id"));
    }
    found.sort_unstable();
    let count = |source| found.iter().filter(|id| **id as u64 / 1000 == source).count();
    let whole = (0..SOURCES).flat_map(|source| ids(source, 0..1000).take(count(source)));
    assert_eq!(found, Vec::from_iter(whole));
    Ok(found)
}

async fn run(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let limits = if random.random_bool(0.5) { tiny(Limits::default()) } else { Limits::default() };
    let world =
        World { store: SimStore::new(seed), limits, random: StdRng::seed_from_u64(!seed).into() };
    let is_remote = random.random_bool(0.5);
    world.store.set_remote(is_remote);
    world.builder(world.store.connect()).create(&definition(seed)).await.unwrap();

    let (weather, mut scripts) =
        (faults(random), [(); 3].map(|()| (16, durations(random, 3, 2000))));
    world.store.set_faults(weather);
    for uptime in durations(random, if is_remote { 0 } else { 2 }, 3000) {
        let all = join_all(scripts.iter_mut().map(|script| world.supervise(script)));
        tokio::time::timeout(uptime, all).await.ok();
        world.store.power_loss();
    }
    join_all(scripts.iter_mut().map(|script| world.supervise(script))).await;

    tokio::time::sleep(weather.stall_max * 2 + Duration::from_secs(2)).await;
    world.store.set_faults(Faults::default());
    world.store.drain().await;
    let table = world.builder(world.store.connect()).open().await.unwrap();
    assert_eq!(table.check(Depth::Footers).await.unwrap(), []);
    let positions = table.stream("s").unwrap().positions().await.unwrap();
    let expected = positions.iter().flat_map(|(source, end)| ids(source.parse().unwrap(), 0..*end));
    assert_eq!(scan(&table).await.unwrap(), Vec::from_iter(expected));
    table.expire(Retention::last(1)).await.unwrap();
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

#[test]
fn each_offset_counts_once_under_faults() {
    for seed in super::chosen_seeds().unwrap_or(SEEDS) {
        let outcome = std::panic::catch_unwind(|| paused_runtime().block_on(run(seed)));
        assert!(outcome.is_ok(), "replay it with LAKELATCH_SIM_SEEDS={seed}..{}", seed + 1);
    }
}
