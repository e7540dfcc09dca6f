//! The conformance suite, which every table format must pass.
//!
//! The model checker proves the protocol on a simulated table. That proof carries over to a format
//! only if the format answers as that table does. So [`scripts`] makes the same changes to both and
//! compares their answers, and [`contracts`] covers the facts that the model takes as given.
//!
//! A new format with a log adds itself to [`other_tool::of`] and to `on_both_formats!`. A catalog is asked
//! other questions, which [`catalogs`] has.

mod catalogs;
mod contracts;
mod other_tool;
mod pair;
mod scripts;
