//! Runs the Rust examples of the manual as doctests. It needs the repository, not only this crate.

#[doc = include_str!("../../../docs/coordinators.md")]
struct Coordinators;

#[doc = include_str!("../../../docs/rust.md")]
struct Rust;

#[cfg(feature = "s3")]
#[doc = include_str!("../../../docs/storage.md")]
struct Storage;
