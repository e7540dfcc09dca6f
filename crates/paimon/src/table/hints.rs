//! The files `LATEST` and `EARLIEST`.

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::{ErrorKind, Result};
use lakelatch_format::Hints;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{LogEntry, SnapshotId};

use super::PaimonTable;
use super::log::snapshot_of;
use crate::codec::layout;

const HINT_SIZE_MAX: u64 = 64;

#[async_trait]
impl Hints for PaimonTable {
    async fn latest(&self) -> Result<Option<SnapshotId>> {
        match self.files.read(&self.layout.latest_hint(), HINT_SIZE_MAX).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
            read => Ok(read?.and_then(|bytes| layout::decode_hint(&bytes)).filter(|id| *id > 0)),
        }
    }

    async fn set_latest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.latest_hint())?;
        Ok(self.files.storage.put_hint(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    /// This one is durable: pypaimon gives up if it is far behind.
    async fn set_earliest(&self, id: SnapshotId) -> Result<()> {
        let path = Path::parse(&self.layout.earliest_hint())?;
        Ok(self.files.storage.put(&path, Bytes::from(layout::encode_hint(id))).await?)
    }

    async fn prefetch(&self, head: &LogEntry) {
        if let Ok(snapshot) = snapshot_of(head) {
            self.manifests.lists(&snapshot).await.ok();
        }
    }
}
