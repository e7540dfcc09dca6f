//! An Iceberg table in a catalog: what the protocol's requests mean in this format.
//!
//! A snapshot's id is its sequence number. Nothing here decides whether to publish, retry or delete.

mod ancestry;
mod aside;
pub(crate) mod contents;
mod entry;
mod garbage;
mod log;
mod probe;
mod provider;
mod schemas;
mod snapshots;
mod swaps;
mod versions;

use std::sync::Arc;

use lakelatch_core::{Options, Result, TableId};
use lakelatch_format::{Cache, Catalogued, LedgerFiles, TableStore};
use lakelatch_protocol::{BranchId, LogEntry};

use self::contents::Contents;
pub use self::provider::Iceberg;
use self::schemas::TableSchemas;
use self::versions::Versions;
use crate::codec::metadata::Snapshot;

#[derive(Clone, Debug)]
struct IcebergTable {
    /// Only the main branch is written. Its id, which marks its files, is made of the table's uuid,
    /// since a table that takes a renamed one's name shares its folder.
    branch_id: BranchId,
    versions: Arc<Versions>,
    schemas: Arc<TableSchemas>,
    contents: Arc<Contents>,
    ledger: Arc<LedgerFiles>,
    /// By the ids of their snapshots.
    entries: Arc<Cache<i64, LogEntry>>,
}

impl IcebergTable {
    async fn open(catalogued: &Catalogued, options: &Options) -> Result<Option<Self>> {
        let Some(versions) = Versions::open(catalogued).await? else { return Ok(None) };
        let versions = Arc::new(versions);
        let options = provider::handle_options(&versions.known().metadata, options)?;
        let schemas = TableSchemas::new(versions.clone(), options)?;
        Ok(Some(Self::new(versions, Arc::new(schemas))))
    }

    fn new(versions: Arc<Versions>, schemas: Arc<TableSchemas>) -> Self {
        let branch_id = BranchId::of(Some(&versions.known().metadata.table_uuid));
        Self {
            branch_id,
            contents: Arc::new(Contents::new(versions.files.clone())),
            ledger: Arc::new(LedgerFiles::new(versions.files.clone(), branch_id)),
            entries: Arc::new(Cache::new(16)),
            versions,
            schemas,
        }
    }

    fn into_store(self) -> TableStore {
        let id = TableId::of(self.versions.known().metadata.table_uuid.as_bytes());
        let (ledger, schemas) = (self.ledger.clone(), self.schemas.clone());
        TableStore {
            branch_id: self.branch_id,
            swaps: Some(Arc::new(self.clone())),
            ..TableStore::new(id, ledger, schemas, self)
        }
    }

    fn entry(&self, snapshot: &Snapshot) -> Result<LogEntry> {
        if let Some(entry) = self.entries.get(&snapshot.snapshot_id) {
            return Ok(entry);
        }
        let entry = entry::decode(snapshot)?;
        self.entries.put(snapshot.snapshot_id, entry.clone());
        Ok(entry)
    }
}
