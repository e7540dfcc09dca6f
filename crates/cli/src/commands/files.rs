//! The input files of a command.

use std::collections::HashSet;
use std::fs::canonicalize;
use std::path::{Path, PathBuf};

use lakelatch::ErrorKind;

use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, Source};
use crate::report::count;

/// The files that `arguments` name, but for those of the `tables` that may be written.
///
/// A folder or a glob may take in a table. Its data files would be new input for the job's next
/// run, and their rows would be added again.
pub(super) fn find(
    arguments: &[PathBuf],
    root: Option<&Path>,
    tables: &[PathBuf],
) -> Result<Vec<Source>> {
    let sources = input::sources(arguments, root)?;
    console::notes(&sources.notes);
    let named: HashSet<_> = arguments.iter().flat_map(canonicalize).collect();
    let mut files = sources.files;
    for table in tables.iter().flat_map(canonicalize) {
        // The only files that a table keeps at its top are Parquet.
        let is_beside = |file: &Path| {
            file.parent() == Some(&table) && file.extension().is_none_or(|it| it != "parquet")
        };
        let is_own = |file: PathBuf| {
            file.starts_with(&table) && !(named.contains(&file) && is_beside(&file))
        };
        let found = files.len();
        files.retain(|source| !canonicalize(&source.path).is_ok_and(is_own));
        if files.is_empty() {
            let message = format!(
                "all files lie in the table's own folder {table:?}; keep the table and its input \
                 in different folders"
            );
            return Err(Failure::of(ErrorKind::InvalidInput, message));
        }
        if files.len() < found {
            let own = count(found - files.len(), "file");
            console::notes([format!("passed over {own} in the table's own folder")]);
        }
    }
    Ok(files)
}
