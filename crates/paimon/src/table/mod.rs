//! A Paimon table on a store: what the protocol's requests mean in this format.
//!
//! Nothing here decides whether to publish, retry or delete.

mod alterations;
mod audit;
mod erasure;
mod garbage;
mod hashes;
mod hints;
mod holds;
mod indexes;
mod log;
mod manifests;
mod recount;
mod references;
mod schemas;
mod sequence;
mod snapshots;
mod stage;
mod staged_files;
mod vectors;

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{
    CodecResult, DataFile, Options, PartitionValues, Partitioner, Result, Schema, TableSpec, v1,
};
use lakelatch_format::{
    Cache, CatalogProvider, Creation, Files, FormatProvider, LedgerFiles, Schemas, TableStore,
    spell_uuid,
};
use lakelatch_protocol::BranchId;

use self::manifests::Manifests;
use self::schemas::SchemaFiles;
use crate::codec::layout::Layout;
use crate::codec::manifest::ManifestEntry;
use crate::codec::schema::{SchemaFile, is_layout_default};

/// Apache Paimon, as a table format.
#[derive(Clone, Copy, Debug)]
pub struct Paimon;

#[async_trait]
impl FormatProvider for Paimon {
    async fn open(
        &self,
        files: &Files,
        branch: Option<&str>,
        options: &Options,
    ) -> Result<Option<TableStore>> {
        let layout = branch.map_or(Ok(Layout::main()), Layout::branch)?;
        let Some(schemas) = SchemaFiles::open(files, &layout, options).await? else {
            return Ok(None);
        };
        schemas.current().check_readable()?;
        Ok(Some(PaimonTable::open(files.clone(), BranchId::of(branch), Arc::new(schemas))))
    }

    fn describe(&self, table: &TableSpec) -> Result<Schema> {
        Ok(first_schema(table, 0)?.to_schema()?)
    }

    async fn create(&self, files: &Files, creation: Creation<'_>) -> Result<bool> {
        let schema = first_schema(creation.table, creation.now_ms)?;
        schema.check_handle_options(creation.handle_options)?;
        warn_of_misplaced(schema.options());
        let bytes = schema.encode_first(&spell_uuid(creation.uuid));
        SchemaFiles::create(files, &Layout::main(), bytes.into()).await
    }

    fn in_catalogs(&self) -> Option<&dyn CatalogProvider> {
        None
    }

    fn is_off_switch(&self, key: &str, value: &str) -> bool {
        is_layout_default(key, value)
    }
}

/// A table keeps any option as a note of its owner's, but these were most likely meant to act.
fn warn_of_misplaced(options: &Options) {
    for key in options.keys() {
        let advice = match key.to_lowercase().replace(['-', '_', '.'], "").as_str() {
            "partitionby" | "partitionedby" => "give partition columns as such",
            "format" => "give the table's format as such",
            "compression" => "set \"file.compression\"",
            _ => continue,
        };
        tracing::warn!("the option {key:?} is only stored, and has no effect; {advice}");
    }
}

fn first_schema(table: &TableSpec, time_ms: i64) -> CodecResult<SchemaFile> {
    let TableSpec { fields, partition_keys, primary_key, options } = table.clone();
    SchemaFile::keyed(fields, partition_keys, primary_key, options.0, time_ms)
}

/// One branch of a table.
#[derive(Debug)]
struct PaimonTable {
    files: Files,
    branch_id: BranchId,
    schemas: Arc<SchemaFiles>,
    partitioner: Partitioner,
    manifests: Manifests,
    /// The sorted hashes in recent index files, by their names.
    hashes: Cache<String, Arc<[i32]>>,
    ledger: Arc<LedgerFiles>,
    layout: Layout,
}

impl PaimonTable {
    fn open(files: Files, branch_id: BranchId, schemas: Arc<SchemaFiles>) -> TableStore {
        let ledger = Arc::new(LedgerFiles::new(files.clone(), branch_id));
        let table = Self {
            manifests: Manifests::new(files.clone()),
            hashes: Cache::new(32),
            files,
            branch_id,
            schemas: schemas.clone(),
            partitioner: schemas.current().partitioner().clone(),
            ledger: ledger.clone(),
            layout: schemas.layout().clone(),
        };
        TableStore::new(schemas.table_id, ledger, schemas, table)
    }

    /// The partition that a manifest holds as `bytes`.
    fn partition(&self, bytes: &[u8]) -> CodecResult<PartitionValues> {
        v1::decode_partition(&self.partitioner, bytes)
    }

    /// The files that some entries add.
    fn data_files(&self, entries: Vec<ManifestEntry>) -> CodecResult<Vec<DataFile>> {
        entries.into_iter().map(|entry| entry.into_file(&self.partitioner)).collect()
    }
}
