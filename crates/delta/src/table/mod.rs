//! A Delta table on a store: what the protocol's requests mean in this format.
//!
//! A snapshot's id is its Delta version. Nothing here decides whether to publish, retry or delete.

mod alterations;
mod audit;
mod carried;
mod checkpoints;
mod data_files;
mod entry;
mod erasure;
mod garbage;
mod log;
mod merges;
mod references;
mod renames;
mod replay;
mod schemas;
mod slots;
mod snapshots;
mod spacing;
mod stage;

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{Error, ErrorKind, Options, Partitioner, Result, Schema, TableSpec};
use lakelatch_format::{
    CatalogProvider, Creation, Files, FormatProvider, LedgerFiles, Schemas, TableStore, spell_uuid,
};
use lakelatch_protocol::{BranchId, SnapshotId};

use self::log::LogFiles;
use self::schemas::LogSchemas;
use crate::codec::action::{Actions, Metadata, Protocol};
use crate::codec::{layout, schema};

/// Delta Lake, as a table format.
#[derive(Clone, Copy, Debug)]
pub struct Delta;

#[async_trait]
impl FormatProvider for Delta {
    async fn open(
        &self,
        files: &Files,
        branch: Option<&str>,
        options: &Options,
    ) -> Result<Option<TableStore>> {
        let log = Arc::new(LogFiles::new(files.clone()));
        let Some((id, state)) = log.latest().await? else { return Ok(None) };
        let stored = schema::describe(&state.protocol, &state.metadata)?;
        schema::check_handle_options(&stored, options)?;
        if branch.is_some() {
            let message = "a Delta table has no branches; leave the branch out";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let options =
            log.with_folder_spelling(&schema::as_stored(&stored)?, options.clone()).await?;
        let schemas = LogSchemas::new(log.clone(), options, id, state)?;
        Ok(Some(DeltaTable::open(log, Arc::new(schemas), Some(id).filter(|id| *id > 0))?))
    }

    fn describe(&self, table: &TableSpec) -> Result<Schema> {
        let (protocol, metadata) = first_version(table, String::new(), 0)?;
        Ok(schema::describe(&protocol, &metadata)?)
    }

    async fn create(&self, files: &Files, creation: Creation<'_>) -> Result<bool> {
        let Creation { table, handle_options, uuid, now_ms } = creation;
        let (protocol, metadata) = first_version(table, spell_uuid(uuid), now_ms)?;
        schema::check_handle_options(&schema::describe(&protocol, &metadata)?, handle_options)?;
        let actions = Actions {
            info: entry::info("CREATE TABLE", now_ms),
            protocol: Some(protocol.into()),
            metadata: Some(metadata.into()),
            ..Actions::default()
        };
        files.create_once(&layout::commit(0), actions.encode()?.into()).await?;
        // Version 0 is free again once it has expired, so winning it proves nothing.
        let latest = LogFiles::new(files.clone()).latest().await?;
        let is_own = latest.is_some_and(|(_, state)| state.metadata.id == spell_uuid(uuid));
        if let Some(warning) = schema::names::spark_warning(&table.fields).filter(|_| is_own) {
            tracing::warn!("{warning}");
        }
        Ok(is_own)
    }

    fn in_catalogs(&self) -> Option<&dyn CatalogProvider> {
        None
    }

    fn is_off_switch(&self, _: &str, _: &str) -> bool {
        false
    }
}

fn first_version(table: &TableSpec, id: String, time_ms: i64) -> Result<(Protocol, Metadata)> {
    let TableSpec { fields, partition_keys, primary_key, options } = table.clone();
    if !primary_key.is_empty() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "a Delta table cannot have a primary key; use the Paimon format, or merge by key",
        ));
    }
    Ok(schema::create(id, &fields, partition_keys, options.0, time_ms)?)
}

#[derive(Debug)]
struct DeltaTable {
    files: Files,
    log: Arc<LogFiles>,
    schemas: Arc<LogSchemas>,
    /// With the names under which the log has the partition columns.
    partitioner: Partitioner,
    ledger: Arc<LedgerFiles>,
    /// The highest version when the table was opened. Delta stores no such hint.
    hint: Option<SnapshotId>,
}

/// Delta has no branches.
fn branch_id() -> BranchId {
    BranchId::of(None)
}

impl DeltaTable {
    fn open(
        log: Arc<LogFiles>,
        schemas: Arc<LogSchemas>,
        hint: Option<SnapshotId>,
    ) -> Result<TableStore> {
        let files = log.files.clone();
        let ledger = Arc::new(LedgerFiles::new(files.clone(), branch_id()));
        let partitioner = schema::as_stored(&schemas.current())?.partitioner().clone();
        let table = Self {
            files,
            log,
            schemas: schemas.clone(),
            partitioner,
            ledger: ledger.clone(),
            hint,
        };
        Ok(TableStore::new(schemas.table_id(), ledger, schemas, table))
    }
}
