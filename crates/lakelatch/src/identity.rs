//! Telling tables apart, whatever path, link or URL reaches them.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use lakelatch_protocol::Digest;
use lakelatch_protocol::storage::Path;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::table::Table;

/// How often a probe is written again after a clean-up has removed it.
const PROBES_MAX: usize = 8;

/// A table's identity, from [`Table::id`]. It is fixed when the table is created.
///
/// A table keeps it when it is moved, and a copy of its folder has it too. One that is deleted and
/// created again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableId(Digest);

impl TableId {
    /// The identity of the table whose format knows it by these bytes.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(Digest::of(bytes))
    }

    /// Whether what was `made` for some table was made for another. Forms that do not say pass.
    pub(crate) fn differs_from(self, made: Option<Self>) -> bool {
        made.is_some_and(|made| made != self)
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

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
        own.files.0.put_new(&probe, Bytes::new()).await?;
        let is_shared = theirs.files.size(&probe).await?.is_some();
        let is_conclusive = is_shared || own.files.size(&probe).await?.is_some();
        if let Err(error) = own.files.0.delete(&probe).await {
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
