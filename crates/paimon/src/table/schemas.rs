//! A table's schema files.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Options, Result, Schema, SchemaId, TableId};
use lakelatch_format::{Cache, Files, RECORD_SIZE_MAX, Schemas, replaced};

use crate::codec::layout::{self, Layout};
use crate::codec::schema::SchemaFile;

/// The schemas of one branch. They never change once written.
#[derive(Debug)]
pub(super) struct SchemaFiles {
    pub(super) table_id: TableId,
    files: Files,
    layout: Layout,
    /// The options set on the handle.
    options: Options,
    /// The newest one seen, with those options.
    current: Mutex<Described>,
    stored: Cache<u64, Described>,
}

/// A schema file, and what the rest of Lakelatch knows of it.
#[derive(Clone, Debug)]
pub(super) struct Described {
    pub(super) file: Arc<SchemaFile>,
    pub(super) schema: Arc<Schema>,
}

impl Described {
    fn new(file: SchemaFile) -> Result<Self> {
        Ok(Self { schema: Arc::new(file.to_schema()?), file: Arc::new(file) })
    }
}

impl SchemaFiles {
    /// Finds the newest schema, unless there is no table.
    pub(super) async fn open(
        files: &Files,
        layout: &Layout,
        options: &Options,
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
        let current = Mutex::new(Described::new(schema.with_options(options.0.clone())?)?);
        let stored = Cache::new(64);
        stored.put(*id, Described::new(schema)?);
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
        files.create_once(&layout.schema(0), schema).await
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The newest file seen, with the options of this handle.
    pub(super) fn current_file(&self) -> Arc<SchemaFile> {
        lock(&self.current).file.clone()
    }

    /// A schema as it is stored, without the options of this handle.
    pub(super) async fn load(&self, id: u64) -> Result<Described> {
        if let Some(known) = self.stored.get(&id) {
            return Ok(known);
        }
        let file = read(&self.files, &self.layout, id).await?;
        let described =
            Described::new(file.ok_or_else(|| missing(&self.files, &self.layout, id))?)?;
        self.stored.put(id, described.clone());
        Ok(described)
    }
}

#[async_trait]
impl Schemas for SchemaFiles {
    fn current(&self) -> Arc<Schema> {
        lock(&self.current).schema.clone()
    }

    async fn refresh(&self) -> Result<Arc<Schema>> {
        loop {
            let id = self.current_file().id();
            let (files, layout) = (&self.files, &self.layout);
            let (again, next) =
                futures::try_join!(read(files, layout, id), read(files, layout, id + 1))?;
            if again.as_ref() != Some(&*self.load(id).await?.file) {
                return Err(replaced(files));
            }
            let Some(next) = next else { return Ok(self.current()) };
            if next.folders() != self.current_file().folders() {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "another tool has changed how partition folders are named; open the table again",
                ));
            }
            let with_options = Described::new(next.with_options(self.options.0.clone())?)?;
            self.stored.put(next.id(), Described::new(next)?);
            let mut current = lock(&self.current);
            if current.file.id() < with_options.file.id() {
                *current = with_options;
            }
        }
    }

    async fn get(&self, SchemaId(id): SchemaId) -> Result<Arc<Schema>> {
        // Paimon numbers its schemas in order.
        if id > self.current_file().id() {
            self.refresh().await?;
        }
        Ok(self.load(id).await?.schema)
    }

    async fn fsync(&self) -> Result<()> {
        self.files.fsync(&self.layout.schema_directory()).await
    }
}

async fn read(files: &Files, layout: &Layout, id: u64) -> Result<Option<SchemaFile>> {
    let bytes = files.read(&layout.schema(id), RECORD_SIZE_MAX).await?;
    bytes.map(|bytes| decode(files, layout, id, &bytes)).transpose()
}

fn decode(files: &Files, layout: &Layout, id: u64, bytes: &[u8]) -> Result<SchemaFile> {
    let path = layout.schema(id);
    let schema =
        SchemaFile::decode(bytes).map_err(|error| Error::undecodable(files.name(&path), error))?;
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
