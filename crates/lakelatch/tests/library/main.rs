//! The library, through its public interface.

#![cfg(test)]

mod arrow_types;
mod catalog;
mod change;
mod commits;
mod committer;
mod compaction;
mod conformance;
mod coordinated;
mod damage;
mod delta;
mod foreign;
mod frozen;
mod full_disk;
mod keyed;
mod layers;
mod lifecycle;
mod maintenance;
mod manual;
mod meddled;
mod options;
mod reference;
mod requests;
mod sharing;
mod simulation;
mod split;
mod streams;
mod support;
mod tiers;
