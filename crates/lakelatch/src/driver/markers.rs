//! Two marker files about a branch's coordinators. Neither is ever deleted.
//!
//! The first says that the branch may have a coordinator. The second is written before a forced
//! release. After such a release the old coordinator may still answer, and an old handle or a stale
//! hint would lead to it. This marker tells every process to ignore it.

use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Digest, Tenure};

use super::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::files::Fallible;
use crate::runtime::files::ReadError;

/// What a marker holds. Only its presence counts.
const CONTENT: &str = "{\"version\":1}\n";

impl Driver {
    /// Comes before the snapshot that registers the branch.
    pub(super) async fn mark_coordinated(&self) -> Result<()> {
        Ok(self.table.files.0.put(&self.coordinated()?, CONTENT.into()).await?)
    }

    pub(super) async fn may_be_coordinated(&self) -> Result<bool> {
        Ok(self.table.files.size(&self.coordinated()?).await?.is_some())
    }

    /// Gives up the coordinator that the highest stamp on the store names, if it names one.
    pub(crate) async fn abandon_coordinator(&self) -> Result<()> {
        for id in self.table.ids().await?.into_iter().rev() {
            let entry = self.table.read(id).await?;
            let Some(stamp) = entry.as_ref().and_then(|entry| entry.stamp()) else { continue };
            if let Some(tenure) = &stamp.state.tenure {
                self.table.files.0.put(&self.abandoned(tenure)?, CONTENT.into()).await?;
            }
            break;
        }
        Ok(())
    }

    /// Fails if the coordinator's answers no longer count.
    pub(super) async fn check_heard(&self, tenure: &Tenure) -> Result<()> {
        if self.table.files.size(&self.abandoned(tenure)?).await?.is_none() {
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
        let abandoned = self.abandoned(tenure)?;
        match self.table.files.size(&abandoned).await? {
            Some(_) => Err(ReadError::Missing(abandoned)),
            None => Ok(()),
        }
    }

    fn coordinated(&self) -> Result<Path> {
        Ok(Path::parse(&format!("_lakelatch/coordinated-{}", self.table.branch_id))?)
    }

    /// A branch inherits the tenure of its origin, and gives it up by itself.
    fn abandoned(&self, tenure: &Tenure) -> Result<Path> {
        let parts = tenure.table.iter().flat_map(|(key, value)| [key, value]);
        let text: String = parts.map(|part| format!("{} {part}", part.len())).collect();
        let (branch, since, hash) =
            (self.table.branch_id, tenure.since, Digest::of(text.as_bytes()));
        Ok(Path::parse(&format!("_lakelatch/abandoned-{branch}-{since}-{hash}"))?)
    }
}
