//! A table's schemas, and changing them. Its metadata has them all, whatever becomes of its snapshots.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lakelatch_core::sync::lock;
use lakelatch_core::{
    Error, ErrorKind, Options, ReadResult, Result, Schema, SchemaChange, SchemaId,
};
use lakelatch_format::{Alterations, Cache, Schemas};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::stored::STAMP_PROPERTY;
use lakelatch_protocol::{LogEntry, SnapshotId, Standing};

use super::log::in_catalog;
use super::versions::{Version, Versions};
use super::{IcebergTable, aside};
use crate::codec::metadata::Metadata;
use crate::codec::schema;
use crate::codec::update::Update;

#[derive(Debug)]
pub(super) struct TableSchemas {
    versions: Arc<Versions>,
    /// The options set on the handle.
    options: Options,
    /// The current schema, and a version that has it.
    newest: Mutex<(Arc<Schema>, Arc<Version>)>,
    seen: Cache<SchemaId, Arc<Schema>>,
}

impl TableSchemas {
    pub(super) fn new(versions: Arc<Versions>, options: Options) -> Result<Self> {
        let version = versions.known();
        let table = &version.metadata;
        let current = schema::describe(table, table.current_schema_id, &options)?;
        let newest = Mutex::new((Arc::new(current), version));
        Ok(Self { versions, options, newest, seen: Cache::new(64) })
    }

    /// Like [`Versions::load`], and it takes up the newest schema.
    pub(super) async fn load(&self) -> Result<Arc<Version>> {
        let version = self.versions.load().await?;
        self.take_up()?;
        Ok(version)
    }

    /// Makes the schema of the known version the current one, and returns both.
    pub(super) fn take_up(&self) -> Result<(Arc<Schema>, Arc<Version>)> {
        let mut newest = lock(&self.newest);
        let version = self.versions.known();
        let (old, new) = (&newest.1.metadata, &version.metadata);
        let mut current = newest.0.clone();
        if !is_described_alike(old, new) {
            current = self.numbered(new, new.current_schema_id)?;
            if current.partitioner() != newest.0.partitioner() {
                let message = "the table's partitioning has changed; open the table again";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        *newest = (current, version);
        Ok(newest.clone())
    }

    /// The schema that Iceberg knows by this number.
    pub(super) fn numbered(&self, table: &Metadata, number: i32) -> Result<Arc<Schema>> {
        self.described(table, schema::id_of(number, table.default_spec_id))
    }

    fn described(&self, table: &Metadata, id: SchemaId) -> Result<Arc<Schema>> {
        let schema = Arc::new(schema::describe_id(table, id, &self.options)?);
        self.seen.put(schema.id(), schema.clone());
        Ok(schema)
    }

    fn find(&self, id: SchemaId) -> Option<Arc<Schema>> {
        let (current, version) = lock(&self.newest).clone();
        let known = Some(current).filter(|it| it.id() == id).or_else(|| self.seen.get(&id));
        known.or_else(|| self.described(&version.metadata, id).ok())
    }
}

fn is_described_alike(old: &Metadata, new: &Metadata) -> bool {
    let ids = |it: &Metadata| (it.format_version, it.current_schema_id, it.default_spec_id);
    let [old_properties, new_properties] =
        [old, new].map(|it| it.properties.iter().filter(|(key, _)| *key != STAMP_PROPERTY));
    ids(old) == ids(new) && old_properties.eq(new_properties)
}

fn columns_changed() -> Error {
    let message =
        "the table's columns have changed since these files were written; write the rows again";
    Error::new(ErrorKind::Conflict, message)
}

#[async_trait]
impl Schemas for TableSchemas {
    fn current(&self) -> Arc<Schema> {
        lock(&self.newest).0.clone()
    }

    async fn refresh(&self) -> Result<Arc<Schema>> {
        self.load().await.map(|_| self.current())
    }

    async fn get(&self, id: SchemaId) -> Result<Arc<Schema>> {
        if let Some(schema) = self.find(id) {
            return Ok(schema);
        }
        self.load().await?;
        self.find(id).ok_or_else(columns_changed)
    }

    /// They are in the metadata, which is durable before the catalog points to it.
    async fn fsync(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Alterations for IcebergTable {
    /// The view that led here has shown the metadata.
    async fn standing(
        &self,
        change: &SchemaChange,
        head: Option<&LogEntry>,
    ) -> ReadResult<Standing> {
        let (_, version) = self.schemas.take_up()?;
        let updates = altered(&version.metadata, change, head.map_or(0, LogEntry::id))?;
        Ok(updates.map_or(Standing::Made, |_| Standing::Due))
    }

    /// No standing asks for it.
    async fn put_schema(&self, _: &SchemaChange, _: u64, _: SnapshotId, _: i64) -> Result<Put> {
        Err(in_catalog())
    }
}

/// What makes a change on top of snapshot `head`, unless the table has it.
pub(super) fn altered(
    table: &Metadata,
    change: &SchemaChange,
    head: SnapshotId,
) -> Result<Option<Vec<Update>>> {
    let stored = schema::describe(table, table.current_schema_id, &Options::default())?;
    let Some(changed) = change.apply(&stored, head)? else { return Ok(None) };
    stored.check_writable()?;
    if change.options.contains_key(aside::PROPERTY) {
        return Err(Error::invalid(format_args!(
            "{} cannot be altered here, since its files must move first; stop all writers, copy \
             them, and set it with another engine",
            aside::PROPERTY
        )));
    }
    Ok(Some(schema::next(table, &changed)?))
}
