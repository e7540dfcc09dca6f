//! Random writers, deletes, replays, compactions and rollbacks, against a map in commit order.

use std::collections::BTreeMap;

use lakelatch::{ErrorKind, Job, Prepared};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::support::{LATENCY, paused_runtime, sent};

const NAMES: [&str; 10] = ["p", "k", "t", "sum", "min", "max", "first", "last", "early", "late"];
const FUNCTIONS: [&str; 7] = [
    "sum",
    "min",
    "max",
    "first_value",
    "last_value",
    "first_non_null_value",
    "last_non_null_value",
];
const ORDERS: [&str; 3] = ["", "sequence.snapshot-ordering=false", "sequence.field=t"];
const STEPS: usize = 24;
const NULL: i64 = -1;

type Row = [i64; NAMES.len()];
/// A row, and whether it deletes its key.
type Change = (Row, bool);

/// What a map holds after these changes.
fn apply(engine: &str, changes: &[Change]) -> Vec<Row> {
    let mut map = BTreeMap::<_, Row>::new();
    for (new, is_delete) in changes {
        let key = (new[0], new[1]);
        let merged = match (engine, map.get(&key)) {
            ("deduplicate", _) if *is_delete => None,
            (_, old) if *is_delete => old.copied(),
            ("deduplicate", _) | (_, None) => Some(*new),
            ("first-row", Some(old)) => Some(*old),
            (_, Some(old)) => Some(std::array::from_fn(|at| {
                let name = if engine == "aggregation" { NAMES[at] } else { "late" };
                combine(name, old[at], new[at])
            })),
        };
        map.remove(&key);
        map.extend(merged.map(|row| (key, row)));
    }
    map.into_values().collect()
}

fn combine(column: &str, old: i64, new: i64) -> i64 {
    match column {
        "first" => old,
        "last" => new,
        _ if old == NULL || new == NULL => old.max(new),
        "sum" => old + new,
        "min" => old.min(new),
        "max" => old.max(new),
        "early" => old,
        _ => new,
    }
}

struct Task {
    key: String,
    changes: Vec<Change>,
    prepared: Prepared,
    /// The head when it was written.
    head: u64,
}

struct World {
    random: StdRng,
    engine: &'static str,
    order: &'static str,
    table: Table,
    /// Another process, which compacts.
    other: Table,
    job: Job,
    /// Unused values for `t`, so that no two rows tie.
    times: Vec<i64>,
    /// How many keys a partition may have.
    key_count: i64,
    waiting: Vec<Task>,
    /// The committed tasks' keys and changes, in commit order.
    committed: Vec<(String, Vec<Change>)>,
    history: BTreeMap<u64, Vec<(String, Vec<Change>)>>,
}

impl World {
    async fn new(seed: u64, engine: &'static str, order: &'static str) -> Self {
        let (site, mut random) = (Site::remote(), StdRng::seed_from_u64(seed));
        let columns = NAMES.map(|name| format!("`{name}` BIGINT")).join(", ");
        // With the small sizes, writers and readers spill, and a bucket's run has several files.
        let sizes = ["write-buffer-size=24kb target-file-size=300", ""][seed as usize % 2];
        let mut options = format!("bucket=2 merge-engine={engine} {sizes} {order}");
        if engine != "deduplicate" {
            options += " ignore-delete=true";
        }
        for (name, function) in NAMES[3..].iter().zip(FUNCTIONS).filter(|_| engine == "aggregation")
        {
            options += &format!(" fields.{name}.aggregate-function={function}");
        }
        let definition = definition(&columns, &options).primary_key(["k", "p"]).partition_by(["p"]);
        let table = site.builder().0.create(&definition).await.unwrap();
        let mut times: Vec<_> = (0..1000).collect();
        times.shuffle(&mut random);
        let (other, job) = (site.open().await, table.begin("job").await.unwrap());
        let (waiting, committed, history) = Default::default();
        Self {
            random,
            engine,
            order,
            table,
            other,
            job,
            times,
            key_count: 5,
            waiting,
            committed,
            history,
        }
    }

    async fn head(&self) -> u64 {
        self.table.recent_history(1).await.unwrap().first().map_or(0, |head| head.id)
    }

    /// Writes changes, cut into two batches at random.
    async fn write(&mut self, key: &str, changes: &[Change]) -> Prepared {
        let (rows, kinds): (Vec<_>, Vec<_>) =
            changes.iter().map(|(row, deletes)| (*row, if *deletes { "-D" } else { "+I" })).unzip();
        let (all, cut) =
            (with_kinds(&batch(NAMES, &rows), &kinds), self.random.random_range(0..rows.len()));
        let batches = [all.slice(0, cut), all.slice(cut, rows.len() - cut)];
        sent(&self.job.prepare(key, batches).await.unwrap())
    }

    async fn prepare(&mut self) {
        let mut changes = Vec::new();
        for _ in 0..self.random.random_range(1..14) {
            let mut row: Row = std::array::from_fn(|_| self.random.random_range(-40..60).max(NULL));
            row[0] = self.random.random_range(0..5) / 4;
            (row[1], row[2]) =
                (self.random.random_range(0..self.key_count), self.times.pop().unwrap());
            changes.push((row, self.random.random_bool(0.2)));
        }
        let key = format!("task-{}", self.times.len());
        let (head, prepared) = (self.head().await, self.write(&key, &changes).await);
        self.waiting.push(Task { key, changes, prepared, head });
    }

    /// Commits one or two of the waiting tasks, perhaps while two compactions run.
    async fn commit(&mut self, compacts: bool) {
        self.waiting.shuffle(&mut self.random);
        let count = self.random.random_range(1..=2).min(self.waiting.len());
        let mut tasks: Vec<_> = self.waiting.drain(..count).collect();
        let prepared: Vec<_> = tasks.iter().map(|task| task.prepared.clone()).collect();
        let (head, delay) = (self.head().await, LATENCY * self.random.random_range(0..16));
        let commit = async {
            tokio::time::sleep(delay).await;
            self.job.commit_all(&prepared).await
        };
        let compact =
            async |table: &Table| compacts && table.compact().await.map(|_| true).unwrap();
        match tokio::join!(commit, compact(&self.other), compact(&self.table)).0 {
            Ok(_) => {
                tasks.sort_by_key(|task| task.head);
                self.committed.extend(tasks.into_iter().map(|task| (task.key, task.changes)));
            }
            Err(error) => {
                let is_parallel = count > 1 || tasks[0].head < head;
                let is_due = self.order == ORDERS[1] && is_parallel;
                assert!(error.kind() == ErrorKind::Conflict && is_due, "{error}");
            }
        }
    }

    async fn replay(&mut self) {
        let at = self.random.random_range(0..self.committed.len());
        let (key, changes) = self.committed[at].clone();
        let again = self.write(&key, &changes).await;
        assert!(self.job.commit(&again).await.unwrap().unwrap().replayed);
    }

    async fn rollback(&mut self) {
        let at = self.random.random_range(0..self.history.len());
        let (id, committed) = self.history.iter().nth(at).unwrap();
        self.table.rollback(*id).await.unwrap();
        self.committed = committed.clone();
        self.waiting.clear();
        self.job = self.table.begin("job").await.unwrap();
    }

    async fn step(&mut self) {
        match self.random.random_range(0..12) {
            0 if !self.history.is_empty() => self.rollback().await,
            1 if !self.committed.is_empty() => self.replay().await,
            choice @ 2..8 if !self.waiting.is_empty() => self.commit(choice < 4).await,
            _ => return self.prepare().await,
        }
        self.compare().await;
    }

    /// Commits one task after the other, so that runs pile up and are merged in part.
    async fn pile_up(&mut self) {
        self.waiting.clear();
        self.key_count = 40;
        for _ in 0..24 {
            self.prepare().await;
            self.commit(false).await;
            if self.other.maintain(None).await.unwrap().compacted.files_replaced > 0 {
                self.compare().await;
            }
        }
        self.compare().await;
    }

    async fn compare(&mut self) {
        let mut changes: Vec<_> = self.committed.iter().flat_map(|task| task.1.clone()).collect();
        if self.order == ORDERS[2] {
            changes.sort_by_key(|(row, _)| row[2]);
        }
        assert_eq!(read(&self.other).await, apply(self.engine, &changes));
        let head = self.head().await;
        self.history.extend((head > 0).then(|| (head, self.committed.clone())));
    }
}

/// `LAKELATCH_KEYED_SEEDS` sets the number of runs for each order.
fn run(engine: &'static str, orders: &[&'static str]) {
    let count = std::env::var("LAKELATCH_KEYED_SEEDS").map_or(2, |count| count.parse().unwrap());
    for (index, order) in orders.iter().enumerate() {
        for seed in (0..count).map(|run| run * 3 + index as u64) {
            println!("{engine}, {order:?}, seed {seed}");
            paused_runtime().block_on(async {
                let mut world = World::new(seed, engine, order).await;
                for _ in 0..STEPS {
                    world.step().await;
                }
                if seed % 2 == 1 || seed > 6 {
                    world.pile_up().await;
                }
                assert_holds::<{ NAMES.len() }>(&world.table, &read(&world.table).await).await;
            });
        }
    }
}

#[test]
fn deduplicate() {
    run("deduplicate", &ORDERS);
}

#[test]
fn partial_update() {
    run("partial-update", &ORDERS);
}

#[test]
fn aggregation() {
    run("aggregation", &ORDERS);
}

#[test]
fn first_row() {
    run("first-row", &ORDERS[..2]);
}
