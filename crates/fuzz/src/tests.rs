//! Keeps the targets working: each accepts its seeds, and survives some seeded changes to them.

use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::TARGETS;

const WORDS: [&str; 6] = ["18446744073709551615", "9223372036854775807", "-1", "0", "null", "\x1b"];

fn changed(seed: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    let at = random.random_range(0..bytes.len());
    match random.random_range(0..5) {
        0 => bytes[at] ^= 1 << random.random_range(0..8),
        1 => bytes[at] = seed[random.random_range(0..seed.len())],
        2 => drop(bytes.splice(at..=at, WORDS[random.random_range(0..WORDS.len())].bytes())),
        3 => drop(bytes.remove(at)),
        _ => bytes.truncate(at),
    }
    bytes
}

#[test]
fn every_target_accepts_its_seeds_and_survives_changes_to_them() {
    for target in &TARGETS {
        let run = |bytes: &[u8]| {
            catch_unwind(|| (target.run)(bytes)).unwrap_or_else(|_| {
                panic!("{} fails on b\"{}\"", target.name, bytes.escape_ascii())
            })
        };
        let (seeds, mut random) = ((target.seeds)(), StdRng::seed_from_u64(1));
        for seed in &seeds {
            assert!(run(seed), "{} refuses b\"{}\"", target.name, seed.escape_ascii());
        }
        let count = if matches!(target.name, "tables" | "tasks") { 30 } else { 100 };
        let changes = seeds.iter().cycle().take(count);
        let refusals = changes.filter(|seed| !run(&changed(seed, &mut random))).count();
        assert!(refusals > 0, "{} refuses nothing", target.name);
    }
}
