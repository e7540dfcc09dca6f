//! Real processes that race, and are killed. `LAKELATCH_SEED` chooses other points to kill at.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Lake, counts, object};

const FORMATS: [&str; 2] = ["paimon", "delta"];

fn race_and_kill(mode: &str) {
    let seed = std::env::var("LAKELATCH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = StdRng::seed_from_u64(seed);
    for (round, format) in FORMATS.repeat(2).into_iter().enumerate() {
        println!("seed {seed}, round {round}");
        let lake = Lake::new();
        for file in 0..6 {
            lake.write_ids(&format!("in/{file}.csv"), file * 50..(file + 1) * 50);
        }
        let flags = format!("in --job j --commit {mode} --partition-by part --format {format}");
        // The points are fractions of a whole load, however fast this machine is.
        let started = Instant::now();
        lake.json(&format!("load yardstick {flags}"));
        let (whole, load) = (started.elapsed(), format!("load t {flags}"));
        for _ in 0..2 {
            thread::scope(|scope| {
                for _ in 0..3 {
                    let delay = whole.mul_f64(random.random_range(0.1..2.0));
                    let mut child = lake.start(&load);
                    scope.spawn(move || {
                        thread::sleep(delay);
                        child.kill().unwrap();
                        let output = child.wait_with_output().unwrap();
                        assert!(matches!(output.status.code(), None | Some(0)), "{output:?}");
                    });
                }
            });
        }
        for rerun in [lake.start(&load), lake.start(&load)] {
            let [committed, replayed, _] = counts(&object(rerun, 0));
            assert_eq!(committed + replayed, 6);
        }
        lake.json("clean t --older-than 0s");
        lake.assert_holds(0..300);
        assert_eq!((lake.data_files().len(), lake.rows_on_disk()), (18, 300));
        assert_eq!(lake.json("clean t --older-than 0s")["files_deleted"], 0);
    }
}

#[test]
fn killed_two_phase_loads_leave_every_row_once() {
    race_and_kill("two-phase");
}

#[test]
fn killed_incremental_loads_leave_every_row_once() {
    race_and_kill("incremental");
}

#[test]
fn processes_that_create_one_table_all_load_into_it() {
    for format in FORMATS.repeat(2) {
        let lake = Lake::new();
        lake.write_ids("a.csv", 0..3);
        lake.write("b.csv", "part,id\n0,3\n");
        for child in ["a", "b"].map(|it| lake.start(&format!("load t {it}.csv --format {format}")))
        {
            object(child, 0);
        }
        lake.assert_holds(0..4);
    }
}

#[test]
fn writers_run_beside_maintenance() {
    FORMATS.into_iter().for_each(write_beside_maintenance);
}

fn write_beside_maintenance(format: &str) {
    const WRITERS: i64 = 8;
    const TURNS: i64 = 3;
    let (lake, is_done) = (&Lake::new(), &AtomicBool::new(false));
    lake.json(&format!("create t --schema id~INT,part~INT --partition-by part --format {format}"));
    let write = move |writer: i64| {
        for turn in writer * TURNS..(writer + 1) * TURNS {
            lake.write_ids(&format!("{turn}/a.csv"), turn * 4..turn * 4 + 2);
            lake.write_ids(&format!("{turn}/b.csv"), turn * 4 + 2..turn * 4 + 4);
            let mode = if turn % 2 == 0 { "two-phase" } else { "incremental" };
            let job = if writer % 2 == 0 { format!(" --job j{turn}") } else { String::new() };
            assert_eq!(
                counts(&lake.json(&format!("load t {turn} --commit {mode}{job}"))),
                [2, 0, 4]
            );
        }
    };
    thread::scope(|scope| {
        for words in ["compact t", "expire t --keep 1", "clean t --older-than 1h"] {
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    lake.json(words);
                }
            });
        }
        let writers: Vec<_> = (0..WRITERS).map(|it| scope.spawn(move || write(it))).collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert_eq!(counts(&lake.json("load t 0 --job j0")), [0, 2, 0]);
    lake.assert_holds(0..WRITERS * TURNS * 4);
}
