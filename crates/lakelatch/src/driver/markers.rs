//! Two marker files about a branch's coordinators. Neither is ever deleted.
//!
//! The first says that the branch may have a coordinator. The second is written before a forced
//! release. After such a release the old coordinator may still answer, and an old handle or a stale
//! hint would lead to it. This marker tells every process to ignore it.

use lakelatch_core::{Error, ErrorKind, ReadError, ReadResult, Result};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{CoordinatorSession, Digest};

use super::Driver;

/// What a marker holds. Only its presence counts.
const CONTENT: &str = "{\"version\":1}\n";

impl Driver {
    /// Comes before the snapshot that registers the branch.
    pub(super) async fn mark_coordinated(&self) -> Result<()> {
        Ok(self.table.files.storage.put(&self.coordinated()?, CONTENT.into()).await?)
    }

    pub(super) async fn may_be_coordinated(&self) -> Result<bool> {
        Ok(self.table.files.size(&self.coordinated()?).await?.is_some())
    }

    /// Gives up the coordinator that the highest stamp on the store names, if it names one.
    pub(crate) async fn abandon_coordinator(&self) -> Result<()> {
        for id in self.table.log.ids().await?.into_iter().rev() {
            let entry = self.table.log.read(id).await?;
            let Some(stamp) = entry.as_ref().and_then(|entry| entry.stamp()) else { continue };
            if let Some(session) = &stamp.state.session {
                self.table.files.storage.put(&self.abandoned(session)?, CONTENT.into()).await?;
            }
            break;
        }
        Ok(())
    }

    /// Fails if the coordinator's answers no longer count.
    pub(super) async fn check_heard(&self, session: &CoordinatorSession) -> Result<()> {
        if self.table.files.size(&self.abandoned(session)?).await?.is_none() {
            return Ok(());
        }
        let message = format!(
            "a forced release has given up the coordinator {:?}, but has not finished; run \
             `lakelatch coordinator release --force` again",
            session.url
        );
        Err(Error::new(ErrorKind::Coordinator, message))
    }

    /// Reports a snapshot of an abandoned session as gone, so that a commit takes a new view.
    pub(super) async fn check_parent(&self, session: &CoordinatorSession) -> ReadResult<()> {
        let abandoned = self.abandoned(session)?;
        match self.table.files.size(&abandoned).await? {
            Some(_) => Err(ReadError::Missing(abandoned)),
            None => Ok(()),
        }
    }

    fn coordinated(&self) -> Result<Path> {
        Ok(Path::parse(&format!("_lakelatch/coordinated-{}", self.table.branch_id))?)
    }

    /// A branch inherits the session of its origin, and gives it up by itself.
    fn abandoned(&self, session: &CoordinatorSession) -> Result<Path> {
        let parts = session.table.iter().flat_map(|(key, value)| [key, value]);
        let text: String = parts.map(|part| format!("{} {part}", part.len())).collect();
        let (branch, since, hash) =
            (self.table.branch_id, session.since, Digest::of(text.as_bytes()));
        Ok(Path::parse(&format!("_lakelatch/abandoned-{branch}-{since}-{hash}"))?)
    }
}
