//! The requests to a catalog that swaps.

use lakelatch_core::sync::lock;
use lakelatch_core::{Error, Result};
use lakelatch_format::{Swap, Swaps};
use lakelatch_protocol::{LogEntry, PutReply};

use super::Call;

impl Call<'_> {
    pub(super) fn swaps(&self) -> Result<&dyn Swaps> {
        self.driver.table.swaps.as_deref().ok_or_else(|| Error::invalid("the table has no catalog"))
    }

    pub(super) async fn swap(&self, entry: &LogEntry) -> Result<PutReply> {
        let reply = match self.swaps()?.swap(entry).await? {
            Swap::Made => PutReply::Created,
            Swap::Lost => PutReply::Exists,
            Swap::Contested => PutReply::Contested,
            Swap::Unknown(error) => {
                *lock(&self.cause) = Some(error);
                PutReply::Unknown
            }
        };
        Ok(self.counted(entry, reply))
    }
}
