//! The library, through its public interface.

#![cfg(test)]

mod change;
mod commits;
mod committer;
mod damage;
mod delta;
mod foreign;
mod keyed;
mod lifecycle;
mod maintenance;
mod reference;
mod requests;
mod simulation;
mod split;
mod support;
