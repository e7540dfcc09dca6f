//! A model of a table and its writers, on which the shipped commit protocol is checked.
//! `docs/spec.md` says what is checked, and how.
//!
//! Without the feature `checker` only [`table`] is of use, which the formats' conformance suite
//! compares with real tables. That build has none of the protocol's mutant switches.

#![cfg_attr(not(feature = "checker"), allow(dead_code))]

mod actor;
mod call;
mod catalog;
mod changes;
#[cfg(feature = "checker")]
mod check;
#[cfg(feature = "checker")]
pub mod command;
mod consumer;
mod coordinator;
mod foreign;
#[cfg(feature = "checker")]
mod mutants;
mod promises;
mod scenario;
#[cfg(feature = "checker")]
mod scenarios;
mod schemas;
mod serve;
mod shared;
mod store;
pub mod table;
mod trace;
mod values;
mod world;
