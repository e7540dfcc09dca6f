//! Finding the files of a snapshot and reading their rows.

pub(crate) mod file_group;
pub(crate) mod filter;
pub(crate) mod keyed;
pub(crate) mod plan;
pub(crate) mod statistics;
pub(crate) mod vacuum;
