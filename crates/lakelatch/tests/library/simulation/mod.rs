//! The whole library over a faulty store, with crashes and power loss, replayable from a seed.
//!
//! `LAKELATCH_SIM_SEEDS=FROM..TO` picks the seeds; odd ones use a Delta table.
//! Each draws a [`plan`], whose [`process`]es run
//! at once while the [`oracle`] follows every change to the store.

mod counters;
mod delta;
mod iceberg;
mod oracle;
mod plan;
mod process;
mod stored;
mod streams;
mod weather;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use futures::future::join_all;
use lakelatch::{Depth, Retention};
use lakelatch_testkit::Faults;

use self::oracle::Case;
use self::plan::{Plan, Style, rows_of};
use self::process::{Process, World};
use crate::support::{ids_of, paused_runtime, rows};

const SEEDS: Range<u64> = 0..120;
const COORDINATED_SEEDS: Range<u64> = 0..40;
const CATALOGUED_SEEDS: Range<u64> = 40..140;
/// In simulated time. A run that takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(100_000);

/// What one seed reached, and a hash of all that happened in its store.
#[derive(Debug, PartialEq)]
struct Report {
    cases: BTreeMap<Case, u64>,
    trace: u64,
}

fn simulate(plan: Plan) -> Report {
    let run = async {
        let world = World::new(plan);
        storm(&world).await;
        calm(&world).await;
        world.oracle().report()
    };
    paused_runtime()
        .block_on(async { tokio::time::timeout(PATIENCE, run).await.expect("it hangs") })
}

/// Runs the processes to their ends, through faults, kills and power losses.
async fn storm(world: &World) {
    world.set_faults(world.plan.faults);
    let mut scripts = world.plan.scripts.clone();
    for uptime in &world.plan.uptimes {
        tokio::select! {
            biased;
            () = tokio::time::sleep(*uptime) => {}
            () = world.fragile_moment.notified() => {}
            _ = join_all(scripts.iter_mut().map(|script| world.supervise(script))) => {}
        }
        world.store.power_loss();
    }
    join_all(scripts.iter_mut().map(|script| world.supervise(script))).await;
}

/// Without faults, every job completes, and maintenance leaves exactly what is referenced.
async fn calm(world: &World) {
    tokio::time::sleep(world.plan.faults.stall_max * 2).await;
    world.set_faults(Faults::default());
    world.store.drain().await;
    let process = Process::start(world, world.store.connect()).await.unwrap();
    for job in &world.plan.jobs {
        process.run_job(job, Style::default()).await.unwrap();
    }
    let table = &process.table;
    let last = world.oracle().new_append();
    table.append(rows(&rows_of(last))).await.unwrap();
    world.oracle().check_complete();
    assert_eq!(table.check(Depth::Footers).await.unwrap(), []);
    tokio::time::sleep(Duration::from_secs(2)).await;
    table.expire(Retention::last(1)).await.unwrap();
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!(table.check(Depth::Footers).await.unwrap(), []);
    let found = ids_of(&table.scan().collect().await.unwrap());
    world.oracle().check_tidy(&found);
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("LAKELATCH_SIM_SEEDS").ok()?;
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.filter(|range| !range.is_empty()).expect("LAKELATCH_SIM_SEEDS must be FROM..TO"))
}

#[test]
fn every_promise_holds_under_faults() {
    run_seeds(Plan::draw, SEEDS, &Case::ALL);
}

#[test]
fn every_promise_holds_with_a_coordinator() {
    run_seeds(Plan::coordinated, COORDINATED_SEEDS, &Case::COORDINATED);
}

#[test]
fn every_promise_holds_in_a_catalog() {
    let due = Case::ALL.into_iter().filter(|case| *case != Case::PutInExpiredSlot);
    run_seeds(Plan::catalogued, CATALOGUED_SEEDS, &Vec::from_iter(due));
}

fn run_seeds(draw: fn(u64) -> Plan, usual: Range<u64>, due: &[Case]) {
    let seeds = chosen_seeds().unwrap_or(usual.clone());
    let (mut cases, mut failed) = (BTreeMap::<Case, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match catch_unwind(|| simulate(draw(seed))) {
            Ok(report) => {
                report.cases.into_iter().for_each(|(case, n)| *cases.entry(case).or_default() += n)
            }
            Err(_) => {
                eprintln!("that was seed {seed}");
                failed.push(seed);
            }
        }
        if failed.len() == 10 {
            break;
        }
    }
    println!("seeds {seeds:?} reached {cases:?}");
    if let Some(seed) = failed.first() {
        panic!(
            "seeds {failed:?} fail; replay one with `LAKELATCH_SIM_SEEDS={seed}..{} cargo test -p \
             lakelatch --test library every_promise`",
            seed + 1
        );
    }
    if seeds.count() >= usual.count() {
        let missed: Vec<_> = due.iter().filter(|case| !cases.contains_key(case)).collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let reports = [1, 2, 3, 4].map(Plan::draw).map(simulate);
    assert_eq!(reports, [1, 2, 3, 4].map(Plan::draw).map(simulate));
    assert_ne!(reports[0].trace, reports[1].trace);
}
