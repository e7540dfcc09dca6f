//! The library, through its public interface.

#![cfg(test)]

mod lifecycle;
mod simulation;
mod support;
