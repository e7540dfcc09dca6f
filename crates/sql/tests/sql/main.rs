//! SQL and merges, through the public interface.
#![cfg(test)]

mod frozen;
mod guards;
mod merges;
mod queries;
mod races;
mod reference;
mod support;
mod values;
