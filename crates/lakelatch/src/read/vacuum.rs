//! Telling a snapshot whose files another tool's vacuum has deleted from one that is damaged.
//!
//! Delta's vacuum deletes the files that later versions have removed, and leaves the log as it is.
//! Only the error changes here: the call has failed already.

use lakelatch_core::sync::gather;
use lakelatch_core::{Error, ErrorKind, Result, unless_missing};
use lakelatch_protocol::LogEntry;
use lakelatch_protocol::storage::Path;

use crate::driver::Driver;

/// The error for reading `entry`, if a vacuum explains why `path` is missing.
pub(crate) async fn explain_file(driver: &Driver, entry: &LogEntry, path: &Path) -> Option<Error> {
    vacuumable(driver, entry).await.ok()?.contains(path).then(|| gone(driver, entry, path))
}

/// The error for restoring snapshot `id`, if a vacuum has deleted one of its files.
pub(crate) async fn explain_snapshot(driver: &Driver, id: u64) -> Option<Error> {
    let entry = driver.entry(id).await.ok()??;
    let paths = vacuumable(driver, &entry).await.ok()?;
    let sizes = gather(paths.iter().map(|path| driver.table.files.size(path))).await.ok()?;
    Some(gone(driver, &entry, &paths[sizes.iter().position(Option::is_none)?]))
}

async fn vacuumable(driver: &Driver, entry: &LogEntry) -> Result<Vec<Path>> {
    let Some(head) = driver.latest().await? else { return Ok(Vec::new()) };
    Ok(unless_missing(driver.table.audit.vacuumable(entry, &head).await)?.unwrap_or_default())
}

fn gone(driver: &Driver, entry: &LogEntry, path: &Path) -> Error {
    let (id, name) = (entry.id(), driver.table.files.name(path.as_str()));
    let message = format_args!(
        "snapshot {id} is gone: a later one removed its file {name}, which has since been deleted, \
         as a vacuum does; use a later snapshot"
    );
    Error::new(ErrorKind::SnapshotExpired, message)
}
