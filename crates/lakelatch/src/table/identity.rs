//! Telling tables apart, whatever path, link or URL reaches them.

use std::sync::Arc;

use bytes::Bytes;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::storage::Path;

use crate::table::Table;

/// How often a probe is written again after a clean-up has removed it.
const PROBES_MAX: usize = 8;

/// Whether a commit through `table` also changes `other`. It needs the right to write to `table`.
///
/// A copy has the same identity, and no address shows every link, mount or endpoint that leads to
/// a folder. So this writes a scratch file through one handle, and looks for it through the other.
pub async fn is_same_table(table: &Table, other: &Table) -> Result<bool> {
    let (own, theirs) = (&table.driver().table, &other.driver().table);
    if Arc::ptr_eq(own, theirs) {
        return Ok(true);
    }
    if (own.id, own.branch_id) != (theirs.id, theirs.branch_id) {
        return Ok(false);
    }
    for _ in 0..PROBES_MAX {
        let name = format!("probe-{:032x}", table.driver().environment.random()?);
        let probe = Path::parse(Path::SCRATCH)?.join(&name)?;
        own.files.storage.put_new(&probe, Bytes::new()).await?;
        let is_shared = theirs.files.size(&probe).await?.is_some();
        let is_conclusive = is_shared || own.files.size(&probe).await?.is_some();
        if let Err(error) = own.files.storage.delete(&probe).await {
            tracing::warn!(%error, "a scratch file stays until the table is cleaned");
        }
        if is_conclusive {
            return Ok(is_shared);
        }
    }
    let folder = own.files.name(Path::SCRATCH);
    Err(Error::new(
        ErrorKind::Conflict,
        format_args!("files keep vanishing from {folder}; try again"),
    ))
}
