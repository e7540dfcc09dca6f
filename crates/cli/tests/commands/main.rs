//! Tests that run the real executable.
#![cfg(test)]

mod completions;
mod hostile;
mod load;
mod maintain;
mod merge;
mod races;
#[cfg(unix)]
mod signals;
mod support;
mod usage;
