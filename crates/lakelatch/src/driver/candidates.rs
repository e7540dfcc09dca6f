//! Which files a sweep is shown. One that is left out is merely not deleted.

use std::collections::BTreeSet;
use std::sync::Mutex;

use lakelatch_core::sync::lock;
use lakelatch_core::{ReadResult, Result};
use lakelatch_format::TableStore;
use lakelatch_format::inventory::Inventory;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{File, GcRoot, JobId};

use super::held::Held;

#[derive(Debug)]
pub(crate) enum Candidates<'a> {
    Table,
    /// Those in the folders that a run has written to.
    Folders(BTreeSet<Path>),
    /// Those that no earlier clean has found to be needed.
    Unless(&'a Mutex<Held>),
}

impl Candidates<'_> {
    pub(super) async fn inventory(
        &self,
        table: &TableStore,
        job: Option<JobId>,
    ) -> Result<Vec<File>> {
        match self {
            Self::Table => table.garbage.inventory(job).await,
            Self::Folders(folders) => {
                let inventory = Inventory::new(&table.files, table.branch_id, job);
                inventory.marked(folders.iter().cloned().collect(), &[]).await
            }
            Self::Unless(held) => {
                let files = table.garbage.inventory(job).await?;
                Ok(lock(held).suspects(files))
            }
        }
    }

    pub(super) async fn references(
        &self,
        table: &TableStore,
        root: &GcRoot,
    ) -> ReadResult<Vec<File>> {
        let files = table.garbage.references(root).await?;
        if let Self::Unless(held) = self {
            lock(held).note(root, &files);
        }
        Ok(files)
    }
}
