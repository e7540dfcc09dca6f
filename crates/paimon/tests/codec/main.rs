//! The codec through its public interface: pinned encodings, round trips and damaged input.

#![cfg(test)]

mod damage;
mod keys;
mod manifests;
mod merging;
mod partitions;
mod rows;
mod schemas;
mod snapshots;
mod support;
mod types;
