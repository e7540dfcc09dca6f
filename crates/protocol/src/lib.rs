//! Lakelatch's commit protocol, as pure state machines.

pub mod storage;
