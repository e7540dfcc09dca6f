//! Tenures that a forced release has ended.
//!
//! The protocol needs such a coordinator to be lost for everyone. But it knows nothing of the
//! release, and may be running or come back, and an old handle or a stale hint would lead to it.
//! So a file on the store says that it is not to be heard.

use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Digest, Tenure};

use super::Driver;
use super::coordinated::MARKER_CONTENT;
use crate::data::ReadError;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Fallible;

impl Driver {
    /// Gives up the coordinator that the highest stamp on the store names, if it names one.
    pub(crate) async fn abandon_coordinator(&self) -> Result<()> {
        for id in self.table.ids().await?.into_iter().rev() {
            let entry = self.table.read(id).await?;
            let Some(stamp) = entry.as_ref().and_then(|entry| entry.stamp()) else { continue };
            if let Some(tenure) = &stamp.state.tenure {
                self.table.files.0.put(&self.tombstone(tenure)?, MARKER_CONTENT.into()).await?;
            }
            break;
        }
        Ok(())
    }

    /// Fails if the coordinator's answers no longer count.
    pub(super) async fn check_heard(&self, tenure: &Tenure) -> Result<()> {
        if self.table.files.size(&self.tombstone(tenure)?).await?.is_none() {
            return Ok(());
        }
        let message = format!(
            "a forced release has given up the coordinator {:?}, but has not finished; run \
             `lakelatch coordinator release --force` again",
            tenure.url
        );
        Err(Error::new(ErrorKind::Coordinator, message))
    }

    /// Reports a snapshot of an abandoned tenure as gone, so that a commit takes a new view.
    pub(super) async fn check_parent(&self, tenure: &Tenure) -> Fallible<()> {
        let tombstone = self.tombstone(tenure)?;
        match self.table.files.size(&tombstone).await? {
            Some(_) => Err(ReadError::Missing(tombstone)),
            None => Ok(()),
        }
    }

    /// It is never deleted. A branch inherits the tenure of its origin, and gives it up by itself.
    fn tombstone(&self, tenure: &Tenure) -> Result<Path> {
        let parts = tenure.table.iter().flat_map(|(key, value)| [key, value]);
        let text: String = parts.map(|part| format!("{} {part}", part.len())).collect();
        let (branch, since, hash) = (self.table.lineage, tenure.since, Digest::of(text.as_bytes()));
        Ok(Path::parse(&format!("_lakelatch/abandoned-{branch}-{since}-{hash}"))?)
    }
}
