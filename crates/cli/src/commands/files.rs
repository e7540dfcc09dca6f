//! The input files of a command.

use std::collections::HashSet;
use std::fs::canonicalize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use lakelatch::internal::format_of_folder;
use lakelatch::{ErrorKind, Table};

use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, InputOptions, Source, SourceKind, Sources};
use crate::output::RowSink;
use crate::report::count;

/// How many of the entries that were passed over a note names.
const NAMED_MAX: usize = 20;

/// The files that `arguments` name, but for those of the `tables` that may be written. Any other
/// table among them gives its live rows.
pub(super) async fn find(
    arguments: &[PathBuf],
    root: Option<&Path>,
    tables: &[PathBuf],
    options: &InputOptions,
) -> Result<Sources> {
    let tables: Vec<_> = tables.iter().flat_map(canonicalize).collect();
    let format_of =
        |folder: &Path| format_of_folder(folder).filter(|_| !tables.iter().any(|it| it == folder));
    let mut sources = input::sources(arguments, root, &format_of)?;
    let note = passed_over(&sources.passed_over);
    if sources.files.is_empty() {
        let lines =
            ["found no CSV, JSON Lines or Parquet files".to_owned()].into_iter().chain(note);
        return Err(Failure::of(ErrorKind::InvalidInput, Vec::from_iter(lines).join("; ")));
    }
    console::notes(note);
    for table in &tables {
        leave_out(&mut sources, table, arguments)?;
    }
    for source in &mut sources.files {
        if options.no_folder_columns {
            source.folders.clear();
        }
        if matches!(source.kind, SourceKind::Table) {
            copy_rows(source).await.map_err(|mut failure| {
                failure.lines.insert(0, format!("cannot read the input table {:?}", source.path));
                failure
            })?;
        }
    }
    Ok(sources)
}

fn passed_over(paths: &[PathBuf]) -> Option<String> {
    // Markers such as _SUCCESS come last, since nobody misses them.
    let is_hidden = |path: &&PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_']))
    };
    let (hidden, mut named): (Vec<_>, Vec<_>) = paths.iter().partition(is_hidden);
    named.extend(hidden);
    let rest = match paths.len().saturating_sub(NAMED_MAX) {
        0 => String::new(),
        more => format!(" and {more} more, which --json lists"),
    };
    named.truncate(NAMED_MAX);
    (!named.is_empty()).then(|| format!("passed over hidden or non-data entries: {named:?}{rest}"))
}

/// A folder or a glob may take in the table that is written. Its data files would be new input for
/// the job's next run, and their rows would be added again.
fn leave_out(sources: &mut Sources, table: &Path, arguments: &[PathBuf]) -> Result<()> {
    let named: HashSet<_> = arguments.iter().flat_map(canonicalize).collect();
    // The only files that a table keeps at its top are Parquet.
    let is_beside = |file: &Path| {
        file.parent() == Some(table) && file.extension().is_none_or(|it| it != "parquet")
    };
    let is_own = |source: &mut Source| {
        let file = &source.real_path;
        file.starts_with(table) && !(named.contains(file) && is_beside(file))
    };
    let own: Vec<_> = sources.files.extract_if(.., is_own).map(|source| source.path).collect();
    if sources.files.is_empty() && named.contains(table) {
        let message = "the input is the table that is written; keep input files out of its own \
                       folder, or use `lakelatch sql` with --table to write it from its own rows";
        return Err(Failure::of(ErrorKind::InvalidInput, message));
    }
    if sources.files.is_empty() {
        let message = format!(
            "all files lie in the table's own folder {table:?}; keep the table and its input in \
             different folders"
        );
        return Err(Failure::of(ErrorKind::InvalidInput, message));
    }
    if !own.is_empty() {
        let files = count(own.len(), "file");
        console::notes([format!("passed over {files} in the table's own folder {table:?}")]);
    }
    sources.passed_over.extend(own);
    Ok(())
}

/// Input is read more than once, and a copy gives the rows of one snapshot each time.
async fn copy_rows(source: &mut Source) -> Result<()> {
    let table = Table::open(&source.real_path).await?;
    let mut batches = table.scan().rows().await?;
    let path = tempfile::Builder::new().suffix(".parquet").tempfile()?.into_temp_path();
    let mut sink = RowSink::parquet(std::fs::File::create(&path)?, &batches.schema())?;
    while let Some(batch) = batches.try_next().await? {
        sink.write(&batch)?;
    }
    let rows = sink.finish()?;
    source.size = std::fs::metadata(&path)?.len();
    source.kind = SourceKind::Copy { path: Arc::new(path), rows };
    let (format, live) = (table.format(), count(rows, "live row"));
    console::notes([format!("{:?} is a {format} table, and gives its {live}", source.path)]);
    Ok(())
}
