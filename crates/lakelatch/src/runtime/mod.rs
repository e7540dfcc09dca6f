//! What every layer needs from outside: time, randomness, and counted access to the store.

pub(crate) mod environment;

pub(crate) mod metrics;
pub(crate) mod rules;
pub(crate) mod store;
