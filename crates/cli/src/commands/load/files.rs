//! The files of a load.

use std::collections::HashSet;
use std::fs::canonicalize;
use std::path::Path;

use lakelatch::ErrorKind;

use super::Load;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, Source};
use crate::report::count;

impl Load {
    pub(super) fn sources(&self) -> Result<Vec<Source>> {
        let table = self.target.local_path();
        if let Some(file) = table.as_ref().filter(|path| path.is_file()) {
            let message = format!("{file:?} is a file; give the table's folder first, then files");
            return Err(Failure::of(ErrorKind::InvalidInput, message));
        }
        let sources = input::sources(&self.files, self.root.as_deref())?;
        console::notes(&sources.notes);
        match table {
            Some(table) => self.outside(&table, sources.files),
            None => Ok(sources.files),
        }
    }

    /// A folder of input may hold the table. Its data files would be new tasks in the job's next
    /// run, and their rows would be added again.
    fn outside(&self, table: &Path, mut files: Vec<Source>) -> Result<Vec<Source>> {
        let named: HashSet<_> = self.files.iter().flat_map(canonicalize).collect();
        let found = files.len();
        files.retain(|source| {
            !canonicalize(&source.path)
                .is_ok_and(|it| it.starts_with(table) && !named.contains(&it))
        });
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
        Ok(files)
    }
}
