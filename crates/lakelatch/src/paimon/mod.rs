//! A Paimon table on a store: what the protocol's requests mean in this format.
//!
//! Nothing here decides whether to publish, retry or delete.

mod erasure;
mod format;
mod holds;
mod indexes;
mod inventory;
mod log;
mod manifests;
mod recount;
mod references;
mod schemas;
mod sequence;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_paimon::layout::Layout;
use lakelatch_paimon::partition::Partitioner;
use lakelatch_paimon::schema::Schema;
use lakelatch_protocol::{BranchId, Uuid};

use self::manifests::Manifests;
use self::schemas::SchemaFiles;
use crate::error::Result;
use crate::format::ledger_files::LedgerFiles;
use crate::format::{Schemas, TableStore, spell_uuid};
use crate::runtime::environment::Environment;
use crate::runtime::files::Files;

/// Opens a branch with the `options` of a handle, unless there is no such Paimon table.
pub(crate) async fn open(
    files: &Files,
    branch: Option<&str>,
    options: &BTreeMap<String, String>,
) -> Result<Option<TableStore>> {
    let layout = branch.map_or(Ok(Layout::main()), Layout::branch)?;
    let Some(schemas) = SchemaFiles::open(files, &layout, options).await? else { return Ok(None) };
    schemas.current().check_readable()?;
    Paimon::stored(files.clone(), BranchId::of(branch), Arc::new(schemas)).map(Some)
}

/// Creates a table, and returns whether it is this one that is there now.
pub(crate) async fn create(
    files: &Files,
    schema: &Schema,
    environment: &Environment,
) -> Result<bool> {
    let bytes = schema.encode_first(&spell_uuid(Uuid(environment.random()?)));
    SchemaFiles::create(files, &Layout::main(), bytes.into()).await
}

/// One branch of a table.
#[derive(Debug)]
struct Paimon {
    files: Files,
    branch_id: BranchId,
    schemas: Arc<SchemaFiles>,
    partitioner: Partitioner,
    manifests: Manifests,
    ledger: Arc<LedgerFiles>,
    layout: Layout,
}

impl Paimon {
    fn stored(files: Files, branch_id: BranchId, schemas: Arc<SchemaFiles>) -> Result<TableStore> {
        let partitioner = Partitioner::new(&schemas.current())?;
        let ledger = Arc::new(LedgerFiles::new(files.clone(), branch_id));
        let format = Box::new(Self {
            files: files.clone(),
            branch_id,
            schemas: schemas.clone(),
            partitioner: partitioner.clone(),
            manifests: Manifests::new(files.clone()),
            ledger: ledger.clone(),
            layout: schemas.layout().clone(),
        });
        Ok(TableStore {
            id: schemas.table_id,
            files,
            branch_id,
            schemas,
            partitioner,
            ledger,
            format,
        })
    }
}
