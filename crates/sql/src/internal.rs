//! **Not part of the stable interface.** Anything here may change or go in any release.
//!
//! It serves the command line and the Python package, which depend on this exact version.

use datafusion::sql::sqlparser::ast::Statement;
use lakelatch::Result;

pub use crate::merge::Clauses;
use crate::merge::Merge;
use crate::parse;

/// Whether `text` is an `INSERT` or a `MERGE INTO`. It fails on text that is no statement.
pub fn writes(text: &str) -> Result<bool> {
    Ok(matches!(parse::statement(text)?, Statement::Insert(_) | Statement::Merge(_)))
}

/// A merge, as the Python package spells it.
pub fn merge_from_json(text: &str) -> Result<Merge> {
    Ok(Merge::from_json(text)?)
}

/// What tells this merge of a source from another under the same job name.
pub fn merge_content(merge: &Merge, source_digest: &[u8]) -> Vec<u8> {
    merge.content(source_digest)
}
