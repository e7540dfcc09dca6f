//! The conformance suite and the simulated store for Lakelatch storage.
