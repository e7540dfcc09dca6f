//! Fuzz targets for the decoders. `scripts/fuzz` runs them under libFuzzer, and this crate's test
//! runs each on a few seeded changes to its seeds.
//!
//! A target takes any bytes, and panics if it finds a fault: a decoder that panics, a value that
//! does not survive its encoder, or an error that is unfit for a terminal.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is a finding")]

mod delta;
mod iceberg;
mod input;
mod kafka;
mod paimon;
mod records;
mod samples;
mod tables;
#[cfg(test)]
mod tests;
mod vectors;

use std::fmt::Display;

/// One thing to fuzz.
#[derive(Debug)]
pub struct Target {
    /// Its name for `scripts/fuzz`.
    pub name: &'static str,
    /// Makes inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Tries one input, and says whether it was accepted.
    pub run: fn(&[u8]) -> bool,
}

/// All targets.
pub const TARGETS: [Target; 16] = [
    Target { name: "records", seeds: records::seeds, run: records::run },
    Target { name: "rows", seeds: paimon::row_seeds, run: paimon::rows },
    Target { name: "partitions", seeds: paimon::partition_seeds, run: paimon::partitions },
    Target { name: "types", seeds: paimon::type_seeds, run: paimon::types },
    Target { name: "schemas", seeds: paimon::schema_seeds, run: paimon::schemas },
    Target { name: "manifests", seeds: paimon::manifest_seeds, run: paimon::manifests },
    Target { name: "delta-log", seeds: delta::log_seeds, run: delta::log },
    Target { name: "delta-schemas", seeds: delta::schema_seeds, run: delta::schemas },
    Target { name: "delta-stats", seeds: delta::stats_seeds, run: delta::stats },
    Target { name: "iceberg-metadata", seeds: iceberg::metadata_seeds, run: iceberg::metadata },
    Target { name: "iceberg-manifests", seeds: iceberg::manifest_seeds, run: iceberg::manifests },
    Target { name: "vectors", seeds: vectors::seeds, run: vectors::run },
    Target { name: "kafka", seeds: kafka::seeds, run: kafka::run },
    Target { name: "input", seeds: input::seeds, run: input::run },
    Target { name: "tables", seeds: tables::table_seeds, run: tables::tables },
    Target { name: "tasks", seeds: tables::task_seeds, run: tables::tasks },
];

/// The value, unless it was refused in words that are fit for a terminal.
#[track_caller]
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    let error = match result {
        Ok(value) => return Some(value),
        Err(error) => error.to_string(),
    };
    assert!(!error.is_empty() && !error.contains(char::is_control), "{error:?}");
    None
}

/// Splits off the first byte, as a choice among `count` things.
fn choose(bytes: &[u8], count: usize) -> (usize, &[u8]) {
    bytes.split_first().map_or((0, bytes), |(first, rest)| (usize::from(*first) % count, rest))
}

/// The input from which [`choose`] takes `choice` and `rest`.
fn chosen(choice: usize, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&[u8::try_from(choice).unwrap()], rest.as_ref()].concat()
}
