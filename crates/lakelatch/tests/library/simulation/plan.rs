//! What a seed draws: the table, the faults, the jobs, and what each process does.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use lakelatch::{Definition, Overwrite, Partition, TableFormat};
use lakelatch_protocol::Limits;
use lakelatch_testkit::Faults;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{definition, partition_of, stored_as, tiny};

/// A task's number. A row's id is ten times that, plus its place in the task.
pub(super) type Task = i64;

pub(super) fn rows_of(task: Task) -> Vec<i64> {
    (0..=task % 2).map(|row| task * 10 + row).collect()
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) format: TableFormat,
    pub(super) definition: Definition,
    pub(super) is_remote: bool,
    pub(super) is_coordinated: bool,
    pub(super) faults: Faults,
    pub(super) limits: Limits,
    pub(super) jobs: Vec<Job>,
    pub(super) scripts: Vec<Script>,
    /// How long the power lasts, each time that it fails.
    pub(super) uptimes: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) tasks: Vec<Task>,
    pub(super) mode: Mode,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mode {
    Incremental,
    TwoPhase,
    /// With the partitions that it must empty.
    Overwrite(Overwrite, BTreeSet<i32>),
}

/// How one run goes about its job.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Style {
    pub(super) is_concurrent: bool,
    pub(super) has_duplicate: bool,
    pub(super) has_worker: bool,
    pub(super) stages_locally: bool,
    pub(super) finishes: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Run(usize, Style),
    Append,
    Abort(usize),
    Compact,
    Expire(usize),
    Clean,
    /// To so many snapshots below the head.
    Rollback(u64),
    Scan(Option<u64>),
    /// With the size of the backfill batch.
    Register(u32),
    Release,
    Backfill,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) actions: VecDeque<Action>,
    /// How long the process lives, each time that it is killed.
    pub(super) lifetimes: Vec<Duration>,
}

fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

pub(super) fn durations(random: &mut StdRng, count_max: usize, millis_max: u64) -> Vec<Duration> {
    let count = random.random_range(0..=count_max);
    (0..count).map(|_| Duration::from_millis(random.random_range(1..millis_max))).collect()
}

impl Plan {
    pub(super) fn draw(seed: u64) -> Self {
        Self::of(
            seed,
            if seed.is_multiple_of(2) { TableFormat::Paimon } else { TableFormat::Delta },
        )
    }

    /// The same plan, on a table in a catalog.
    pub(super) fn catalogued(seed: u64) -> Self {
        Self::of(seed, TableFormat::Iceberg)
    }

    fn of(seed: u64, format: TableFormat) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let (is_partitioned, is_remote) = (random.random_bool(0.4), random.random_bool(0.4));
        let mut plain = definition(is_partitioned).format(format);
        if format == TableFormat::Delta {
            plain = plain.option("delta.checkpointInterval", ["1", "3", "100"][seed as usize % 3]);
        }
        let usual = Limits { faults_max: pick(random, &[1, 8, 8]), ..Limits::default() };
        let jobs: Vec<_> =
            (0..random.random_range(1..=3)).map(|n| job(random, n, is_partitioned)).collect();
        let mut plan = Self {
            seed,
            format,
            definition: if random.random_bool(0.95) { stored_as(plain, format) } else { plain },
            is_remote,
            is_coordinated: false,
            faults: faults(random),
            limits: pick(random, &[usual, tiny(usual)]),
            scripts: (0..random.random_range(2..=4)).map(|_| script(random, jobs.len())).collect(),
            uptimes: durations(random, if is_remote { 0 } else { 3 }, 3000),
            jobs,
        };
        // A busy writer makes the others lose races, and so leads or follows them.
        let busy =
            Script { actions: [Action::Append; 5].into(), lifetimes: durations(random, 1, 2000) };
        plan.scripts.extend(random.random_bool(0.3).then_some(busy));
        plan
    }

    /// The same plan, on a table that is handed to a coordinator early, and perhaps back and forth.
    pub(super) fn coordinated(seed: u64) -> Self {
        let (mut plan, random) =
            (Self::draw(seed), &mut StdRng::seed_from_u64(seed.rotate_left(32)));
        let register = |random: &mut StdRng| Action::Register(pick(random, &[1, 1, 3, 100]));
        for script in &mut plan.scripts {
            let choices = [register(random), Action::Release, Action::Backfill];
            let at = random.random_range(0..=script.actions.len());
            script.actions.insert(at, pick(random, &choices));
        }
        plan.scripts[0].actions.push_front(register(random));
        Self { is_coordinated: true, ..plan }
    }
}

pub(super) fn faults(random: &mut StdRng) -> Faults {
    Faults {
        delay_max: Duration::from_millis(pick(random, &[1, 2, 5])),
        stall: pick(random, &[0.0, 0.0, 0.002, 0.01]),
        stall_put: pick(random, &[0.0, 0.15, 0.3]),
        stall_max: Duration::from_millis(pick(random, &[500, 3000, 8000])),
        fail_before: pick(random, &[0.0, 0.003, 0.02]),
        lose_reply: pick(random, &[0.0, 0.003, 0.02]),
        land_late: pick(random, &[0.0, 0.05, 0.2]),
        false_conflict: pick(random, &[0.0, 0.05]),
        page_size: pick(random, &[0, 2, 5]),
    }
}

fn job(random: &mut StdRng, number: i64, is_partitioned: bool) -> Job {
    let tasks: Vec<_> = (0..random.random_range(1..=3)).map(|task| number * 10 + task).collect();
    let mut written: BTreeSet<_> =
        tasks.iter().flat_map(|it| rows_of(*it)).map(partition_of).collect();
    let mode = match random.random_range(0..12) {
        0 if is_partitioned => Mode::Overwrite(Overwrite::WrittenPartitions, written),
        1 if is_partitioned => {
            written.insert(0);
            let named = written.iter().map(|value| Partition::new().value("p", value)).collect();
            Mode::Overwrite(Overwrite::Partitions(named), written)
        }
        0..=2 => Mode::Overwrite(Overwrite::Table, [0, 1, 2].into()),
        3..=5 => Mode::TwoPhase,
        _ => Mode::Incremental,
    };
    Job { name: format!("job-{number}"), tasks, mode }
}

fn script(random: &mut StdRng, job_count: usize) -> Script {
    // Expiry close behind the head frees the slots that stalled puts are aiming at.
    let churn = [Action::Append, Action::Append, Action::Expire(1)];
    let actions = match random.random_bool(0.2) {
        true => churn.into_iter().cycle().take(6).collect(),
        false => (0..random.random_range(2..=4)).map(|_| action(random, job_count)).collect(),
    };
    Script { actions, lifetimes: durations(random, 2, 2000) }
}

fn action(random: &mut StdRng, job_count: usize) -> Action {
    let (job, depth) = (random.random_range(0..job_count), random.random_range(0..3));
    let style = Style {
        is_concurrent: random.random_bool(0.6),
        has_duplicate: random.random_bool(0.3),
        has_worker: random.random_bool(0.25),
        stages_locally: random.random_bool(0.15),
        finishes: random.random_bool(0.5),
    };
    match random.random_range(0..22) {
        0..=6 => Action::Run(job, style),
        7..=9 => Action::Append,
        10 => Action::Abort(job),
        11 | 12 => Action::Compact,
        13..=16 => Action::Expire(pick(random, &[1, 1, 2])),
        17 => Action::Clean,
        18 | 19 => Action::Rollback(depth),
        _ => Action::Scan(pick(random, &[None, Some(depth)])),
    }
}
