//! A Delta table on a store: what the protocol's requests mean in this format.
//!
//! A snapshot's id is its Delta version. Nothing here decides whether to publish, retry or delete.

mod checkpoints;
mod data_files;
mod entry;
mod erasure;
mod format;
mod log;
mod references;
mod replay;
mod schemas;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_delta::action::Actions;
use lakelatch_delta::{layout, schema};
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::types::Field;
use lakelatch_protocol::{BranchId, SnapshotId, Uuid};

use self::log::Log;
use self::schemas::LogSchemas;
use crate::error::Result;
use crate::format::ledger_files::LedgerFiles;
use crate::format::{Schemas, TableStore, create_first, spell_uuid};
use crate::runtime::environment::Environment;
use crate::runtime::files::Files;

/// Opens a table with the `options` of a handle, unless there is no Delta table.
pub(crate) async fn open(
    files: &Files,
    options: &BTreeMap<String, String>,
) -> Result<Option<TableStore>> {
    let log = Arc::new(Log::new(files.clone()));
    let Some((id, state)) = log.latest().await? else { return Ok(None) };
    let stored = schema::describe(&state.protocol, &state.metadata)?;
    stored.check_handle_options(options)?;
    let options = log.with_folder_spelling(&stored, options.clone()).await?;
    let schemas = LogSchemas::new(log.clone(), options, id, state)?;
    DeltaTable::stored(log, Arc::new(schemas), Some(id).filter(|id| *id > 0)).map(Some)
}

/// Creates a table that can be opened with `handle_options`, and returns whether it is this one
/// that is there now.
pub(crate) async fn create(
    files: &Files,
    (fields, partition_keys, options): (&[Field], Vec<String>, BTreeMap<String, String>),
    handle_options: &BTreeMap<String, String>,
    environment: &Environment,
) -> Result<bool> {
    let (id, now_ms) = (spell_uuid(Uuid(environment.random()?)), environment.now_ms());
    let (protocol, metadata) = schema::create(id.clone(), fields, partition_keys, options, now_ms)?;
    schema::describe(&protocol, &metadata)?.check_handle_options(handle_options)?;
    if let Some(warning) = schema::names::spark_warning(fields) {
        tracing::warn!("{warning}");
    }
    let actions = Actions {
        info: entry::info("CREATE TABLE", now_ms),
        protocol: Some(protocol.into()),
        metadata: Some(metadata.into()),
        ..Actions::default()
    };
    create_first(files, &layout::commit(0), actions.encode()?.into()).await?;
    // Version 0 is free again once it has expired, so winning it proves nothing.
    let latest = Log::new(files.clone()).latest().await?;
    Ok(latest.is_some_and(|(_, state)| state.metadata.id == id))
}

#[derive(Debug)]
struct DeltaTable {
    files: Files,
    log: Arc<Log>,
    schemas: Arc<LogSchemas>,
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
    fn stored(
        log: Arc<Log>,
        schemas: Arc<LogSchemas>,
        hint: Option<SnapshotId>,
    ) -> Result<TableStore> {
        let (files, branch_id) = (log.files.clone(), branch_id());
        let partitioner = Partitioner::new(&schemas.current())?;
        let ledger = Arc::new(LedgerFiles::new(files.clone(), branch_id));
        let format = Box::new(Self {
            files: files.clone(),
            log,
            schemas: schemas.clone(),
            partitioner: partitioner.clone(),
            ledger: ledger.clone(),
            hint,
        });
        Ok(TableStore {
            id: schemas.table_id(),
            files,
            branch_id,
            schemas,
            partitioner,
            ledger,
            format,
        })
    }
}
