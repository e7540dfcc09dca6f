//! As much of Avro's container format as manifests need.
//!
//! This crate is internal to Lakelatch, and makes no promise of stability: use `lakelatch`.
//!
//! General Avro libraries parse the schema and build a tree of values for every file, and inflate
//! a block whatever its size. Manifests are read on every commit and may be hostile, so this
//! crate decodes straight into structs, within fixed limits.

mod container;
mod read;
mod shape;
mod write;

pub use self::container::{Codec, Container, ContainerWriter, KnownSchema, read_file};
pub use self::read::{Reader, Scalar};
pub use self::shape::{Member, Shape};
pub use self::write::Writer;
