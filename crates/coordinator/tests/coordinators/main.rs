//! The three coordinators, through their public interface.

#![cfg(test)]

#[cfg(feature = "server")]
mod postgres;
mod sqlite;
mod support;
mod urls;

use std::sync::Arc;

use lakelatch_coordinator::{MemoryCoordinator, conformance};

#[tokio::test]
async fn memory_conforms() {
    let (one, other) = (MemoryCoordinator::new().unwrap(), MemoryCoordinator::new().unwrap());
    conformance::run(|| Arc::new(one.clone()), &other).await;
}
