//! Apache Paimon tables.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! [`codec`] turns Paimon's metadata into bytes and back. [`Paimon`] opens a table, which implements
//! the traits of `lakelatch_format` with it.

pub mod codec;
mod table;

pub use self::table::Paimon;
