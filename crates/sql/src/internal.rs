//! **Not part of the stable interface.** Anything here may change or go in any release.
//!
//! It serves the command line and the Python package, which depend on this exact version.

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::Statement;
use lakelatch::Result;

pub use crate::condition::filter_at;
pub use crate::merge::Clauses;
use crate::merge::Merge;
use crate::parse;

/// Whether `text` is a statement that writes. It fails on text that is no statement.
pub fn writes(text: &str) -> Result<bool> {
    use Statement::{Delete, Insert, Merge, Update};
    let parse::Parsed { statement, replaces } = parse::statement(text)?;
    Ok(replaces.is_some() || matches!(statement, Insert(_) | Merge(_) | Update(_) | Delete(_)))
}

/// A merge, as the Python package spells it.
pub fn merge_from_json(text: &str) -> Result<Merge> {
    Ok(Merge::from_json(text)?)
}

/// What tells this merge of a source from another under the same job name.
pub fn merge_content(merge: &Merge, source_digest: &[u8]) -> Vec<u8> {
    merge.content(source_digest)
}

/// The columns of a source that a merge writes under their own names.
pub fn copied_columns(merge: &Merge, source: &Schema) -> Result<Schema> {
    Ok(merge.copied_columns(source)?)
}
