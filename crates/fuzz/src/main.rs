//! The libFuzzer executable that `scripts/fuzz` builds.
//!
//! `LAKELATCH_FUZZ_TARGET` names the target; without it, their names are printed. Its seeds are first
//! written to the folder `LAKELATCH_FUZZ_SEEDS`.

#![no_main]
#![allow(clippy::expect_used, reason = "a panic ends the run with its cause")]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, panic, process};

use lakelatch_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("LAKELATCH_FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).expect("no target has that name")
});

fn start() {
    // libFuzzer's hook aborts at every panic, also at those of Parquet's decoder, which are caught.
    // One that leaves the target still aborts.
    drop(panic::take_hook());
    let seeds = (TARGET.seeds)();
    if let Some(folder) = env::var_os("LAKELATCH_FUZZ_SEEDS") {
        for (index, seed) in seeds.iter().enumerate() {
            let path = Path::new(&folder).join(format!("seed-{index}"));
            fs::write(path, seed).expect("cannot write a seed");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
