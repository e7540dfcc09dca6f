//! The conformance suite and the simulated store for Lakelatch storage.
//!
//! - [`conformance::run`] checks that a back end keeps the `Storage` contract.
//! - [`SimStore`] is a disk in memory, with seeded faults and power loss.
//! - [`Recorded`] wraps any store, to count its requests or to break a chosen one.

pub mod conformance;
mod recorded;
mod sim;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use recorded::{Held, Recorded, Request, Verb};
pub use sim::{Event, Faults, SimStorage, SimStore};

/// A test that has panicked should report that panic, not a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
