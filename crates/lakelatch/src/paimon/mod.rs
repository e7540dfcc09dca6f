//! A Paimon table on a store: what the protocol's requests mean in this format.
//!
//! Nothing here decides whether to publish, retry or delete.

mod inventory;
mod log;
mod manifests;
mod references;
mod schemas;
mod stage;

use std::sync::Arc;

use lakelatch_paimon::layout::Layout;
use lakelatch_paimon::partition::Partitioner;
use lakelatch_protocol::Lineage;

pub(crate) use self::log::{Link, snapshot_of};
use self::manifests::Manifests;
pub(crate) use self::references::References;
pub(crate) use self::schemas::Schemas;
pub(crate) use self::stage::{Delta, Removal, Scope};
use crate::error::Result;
use crate::files::Files;
use crate::ledger_files::LedgerFiles;

/// How the names of all data files begin, as Paimon's own do.
pub(crate) const DATA_PREFIX: &str = "data-";

/// One branch of a table.
#[derive(Debug)]
pub(crate) struct Paimon {
    pub(crate) files: Files,
    pub(crate) lineage: Lineage,
    pub(crate) schemas: Arc<Schemas>,
    pub(crate) partitioner: Partitioner,
    pub(crate) manifests: Manifests,
    pub(crate) ledger: LedgerFiles,
    layout: Layout,
}

impl Paimon {
    pub(crate) fn new(files: Files, lineage: Lineage, schemas: Arc<Schemas>) -> Result<Self> {
        Ok(Self {
            partitioner: Partitioner::new(&schemas.current())?,
            manifests: Manifests::new(files.clone()),
            ledger: LedgerFiles::new(files.clone(), lineage),
            layout: schemas.layout().clone(),
            files,
            lineage,
            schemas,
        })
    }

    /// The same table with empty caches, so that everything is read from the store.
    pub(crate) fn uncached(&self) -> Result<Self> {
        Self::new(self.files.clone(), self.lineage, self.schemas.clone())
    }
}
