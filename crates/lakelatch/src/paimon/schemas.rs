//! A table's schema files.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_paimon::layout::{self, Layout};
use lakelatch_paimon::schema::Schema;

use crate::error::{Error, ErrorKind, Result};
use crate::format::TableId;
use crate::format::{Schemas, create_first, replaced};
use crate::runtime::environment::lock;
use crate::runtime::files::{Cache, Files, RECORD_SIZE_MAX};

/// The schemas of one branch. They never change once written.
#[derive(Debug)]
pub(super) struct SchemaFiles {
    pub(super) table_id: TableId,
    files: Files,
    layout: Layout,
    /// The options set on the handle.
    options: BTreeMap<String, String>,
    /// The newest one seen, with those options.
    current: Mutex<Arc<Schema>>,
    stored: Cache<u64, Arc<Schema>>,
}

impl SchemaFiles {
    /// Finds the newest schema, unless there is no table.
    pub(super) async fn open(
        files: &Files,
        layout: &Layout,
        options: &BTreeMap<String, String>,
    ) -> Result<Option<Self>> {
        let ids = files.numbers(&layout.schema_directory(), layout::schema_id).await?;
        let Some((first, id)) = ids.first().zip(ids.last()) else { return Ok(None) };
        let require = async |id: u64| {
            let bytes = files.read(&layout.schema(id), RECORD_SIZE_MAX).await?;
            bytes.ok_or_else(|| missing(files, layout, id))
        };
        let (oldest, newest) = if first == id {
            require(*id).await.map(|bytes| (bytes.clone(), bytes))?
        } else {
            futures::try_join!(require(*first), require(*id))?
        };
        // Paimon gives a table no id, but its first schema never changes and says when it was made.
        let (table_id, schema) = (TableId::of(&oldest), decode(files, layout, *id, &newest)?);
        schema.check_handle_options(options)?;
        let current = Mutex::new(Arc::new(schema.with_options(options.clone())?));
        let stored = Cache::new(64);
        stored.put(*id, Arc::new(schema));
        let (files, layout, options) = (files.clone(), layout.clone(), options.clone());
        Ok(Some(Self { table_id, files, layout, options, current, stored }))
    }

    /// Stores a table's first schema, and returns whether it is this one that the table has.
    ///
    /// The file is never deleted, so unlike a snapshot it may be put again.
    pub(super) async fn create(files: &Files, layout: &Layout, schema: Bytes) -> Result<bool> {
        // The order matters: a table that is being created has a schema before it has a snapshot.
        if !files.numbers(&layout.snapshot_directory(), layout::snapshot_id).await?.is_empty() {
            let schemas = files.numbers(&layout.schema_directory(), layout::schema_id).await?;
            return if schemas.is_empty() { Err(missing(files, layout, 0)) } else { Ok(false) };
        }
        create_first(files, &layout.schema(0), schema).await
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }
}

#[async_trait]
impl Schemas for SchemaFiles {
    fn current(&self) -> Arc<Schema> {
        lock(&self.current).clone()
    }

    async fn refresh(&self) -> Result<Arc<Schema>> {
        loop {
            let id = self.current().id();
            let (files, layout) = (&self.files, &self.layout);
            let (again, next) =
                futures::try_join!(read(files, layout, id), read(files, layout, id + 1))?;
            if again.as_ref() != Some(&*self.get(id).await?) {
                return Err(replaced(files));
            }
            let Some(next) = next else { return Ok(self.current()) };
            let naming = |schema: &Schema| {
                (schema.partition_default_name().to_owned(), schema.partition_legacy_name().ok())
            };
            if naming(&next) != naming(&self.current()) {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "another tool has changed how partition folders are named; open the table again",
                ));
            }
            let with_options = Arc::new(next.with_options(self.options.clone())?);
            self.stored.put(next.id(), Arc::new(next));
            let mut current = lock(&self.current);
            if current.id() < with_options.id() {
                *current = with_options;
            }
        }
    }

    async fn get(&self, id: u64) -> Result<Arc<Schema>> {
        // Paimon numbers its schemas in order.
        if id > self.current().id() {
            self.refresh().await?;
        }
        if let Some(schema) = self.stored.get(&id) {
            return Ok(schema);
        }
        let schema = read(&self.files, &self.layout, id).await?;
        let schema = Arc::new(schema.ok_or_else(|| missing(&self.files, &self.layout, id))?);
        self.stored.put(id, schema.clone());
        Ok(schema)
    }
}

async fn read(files: &Files, layout: &Layout, id: u64) -> Result<Option<Schema>> {
    let bytes = files.read(&layout.schema(id), RECORD_SIZE_MAX).await?;
    bytes.map(|bytes| decode(files, layout, id, &bytes)).transpose()
}

fn decode(files: &Files, layout: &Layout, id: u64, bytes: &[u8]) -> Result<Schema> {
    let path = layout.schema(id);
    let schema =
        Schema::decode(bytes).map_err(|error| Error::undecodable(files.name(&path), error))?;
    if schema.id() != id {
        return Err(Error::corrupt(
            files.name(&path),
            format_args!("it holds schema {}", schema.id()),
        ));
    }
    Ok(schema)
}

fn missing(files: &Files, layout: &Layout, id: u64) -> Error {
    Error::corrupt(files.name(&layout.schema(id)), "the file is missing")
}
