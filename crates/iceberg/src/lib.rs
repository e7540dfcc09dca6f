//! Apache Iceberg tables.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! [`codec`] turns Iceberg's metadata into bytes and back.

pub mod codec;
mod table;
#[cfg(test)]
mod tests;

pub use self::table::Iceberg;
