//! The schemas in a table's log.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lakelatch_core::sync::{REQUESTS_MAX, gather, lock};
use lakelatch_core::{
    Error, ErrorKind, Options, Partitioner, Result, Schema, SchemaId, TableId, unless_missing,
};
use lakelatch_format::{Cache, Schemas, replaced};
use lakelatch_protocol::{LogEntry, SnapshotId};

use super::alterations::former;
use super::entry::actions_of;
use super::log::LogFiles;
use crate::codec::layout::LOG_FOLDER;
use crate::codec::{State, schema};

#[derive(Debug)]
pub(super) struct LogSchemas {
    log: Arc<LogFiles>,
    /// The options set on the handle.
    options: Options,
    newest: Mutex<Newest>,
    seen: Cache<SchemaId, Arc<Schema>>,
}

#[derive(Debug)]
struct Newest {
    version: SnapshotId,
    state: Arc<State>,
    schema: Arc<Schema>,
}

impl LogSchemas {
    pub(super) fn new(
        log: Arc<LogFiles>,
        options: Options,
        version: SnapshotId,
        state: Arc<State>,
    ) -> Result<Self> {
        let schema = describe(&state, &options)?;
        let seen = Cache::new(64);
        seen.put(schema.id(), schema.clone());
        Ok(Self { log, options, newest: Mutex::new(Newest { version, state, schema }), seen })
    }

    pub(super) fn table_id(&self) -> TableId {
        TableId::of(lock(&self.newest).state.metadata.id.as_bytes())
    }

    /// Whether a state is of the table that was opened.
    pub(super) fn is_own(&self, state: &State) -> bool {
        lock(&self.newest).state.metadata.id == state.metadata.id
    }

    /// Like [`Self::of`], for a version whose partitions are to be read or written.
    pub(super) fn of_files(&self, version: SnapshotId, state: &State) -> Result<Arc<Schema>> {
        let (schema, current) = (self.of(version, state)?, self.current());
        if partitioning(&schema) != partitioning(&current) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "another tool has partitioned the table differently since version {version}, or \
                     changed a partition column; only later versions can be read"
                ),
            ));
        }
        Ok(schema)
    }

    /// The schema of the state at `version`, which becomes the current one if it is newer.
    pub(super) fn of(&self, version: SnapshotId, state: &State) -> Result<Arc<Schema>> {
        let mut newest = lock(&self.newest);
        let known = &newest.state;
        let schema = if known.metadata == state.metadata && known.protocol == state.protocol {
            newest.schema.clone()
        } else if known.metadata.id != state.metadata.id && version >= newest.version {
            return Err(replaced(&self.log.files));
        } else {
            let schema = describe(state, &self.options)?;
            if version >= newest.version && partitioning(&schema) != partitioning(&newest.schema) {
                return Err(repartitioned(version));
            }
            schema
        };
        self.seen.put(schema.id(), schema.clone());
        if version >= newest.version {
            *newest =
                Newest { version, state: Arc::new(state.without_files()), schema: schema.clone() };
        }
        Ok(schema)
    }

    /// Looks down the log for a schema that this handle has never seen.
    async fn search(&self, id: SchemaId) -> Result<Option<Arc<Schema>>> {
        let log = self.log.list().await?;
        let versions: Vec<_> = log.commits.iter().rev().copied().collect();
        for chunk in versions.chunks(REQUESTS_MAX) {
            let entries = gather(chunk.iter().map(|version| self.log.read(*version))).await?;
            for entry in entries.into_iter().flatten() {
                // The oldest version has its schema in a checkpoint.
                if actions_of(&entry)?.metadata.is_none() && log.start() != Some(entry.id()) {
                    continue;
                }
                let state = unless_missing(self.log.state(&entry, false).await)?;
                let schema = state.and_then(|state| describe(&state, &self.options).ok());
                if let Some(schema) = schema.filter(|schema| schema.id() == id) {
                    self.seen.put(id, schema.clone());
                    return Ok(Some(schema));
                }
            }
        }
        Ok(None)
    }

    /// The last entry that follows `version` without a gap, found in growing steps.
    async fn probe(&self, version: SnapshotId) -> Result<Option<LogEntry>> {
        let (at, next) = futures::try_join!(self.log.read(version), self.log.read(version + 1))?;
        let Some(mut top) = next else { return Ok(at) };
        let mut step = 1_u64;
        loop {
            match self.log.read(top.id().saturating_add(step)).await? {
                Some(entry) => (top, step) = (entry, step.saturating_mul(2)),
                None if step == 1 => return Ok(Some(top)),
                None => step = 1,
            }
        }
    }
}

fn describe(state: &State, options: &Options) -> Result<Arc<Schema>> {
    Ok(Arc::new(schema::describe_with(&state.protocol, &state.metadata, options)?))
}

/// The partition columns, with the names under which the log has their values.
fn partitioning(schema: &Schema) -> (&Partitioner, Vec<&str>) {
    let fields = schema.partition_fields();
    (schema.partitioner(), fields.into_iter().map(|field| field.stored_name()).collect())
}

fn repartitioned(version: SnapshotId) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format_args!(
            "another tool has partitioned the table differently in version {version}; open the table again"
        ),
    )
}

#[async_trait]
impl Schemas for LogSchemas {
    fn current(&self) -> Arc<Schema> {
        lock(&self.newest).schema.clone()
    }

    /// A commit or a scan goes by the schema of its own version, so this one need not be proven.
    async fn refresh(&self) -> Result<Arc<Schema>> {
        let known = lock(&self.newest).version;
        let probed = match self.probe(known).await? {
            Some(top) => {
                unless_missing(self.log.state(&top, false).await)?.map(|state| (top.id(), state))
            }
            None => None,
        };
        let is_own = |(_, state): &(_, Arc<State>)| self.is_own(state);
        let latest = match probed.filter(is_own) {
            None => self.log.latest().await?.filter(is_own),
            probed => probed,
        };
        let (version, state) = latest.ok_or_else(|| replaced(&self.log.files))?;
        self.of(version, &state)?;
        Ok(self.current())
    }

    async fn get(&self, id: SchemaId) -> Result<Arc<Schema>> {
        let find = |current: Arc<Schema>| {
            let seen = self.seen.get(&id).or_else(|| (current.id() == id).then(|| current.clone()));
            seen.or_else(|| schema::ancestor(&current, id).map(Arc::new))
        };
        if let Some(schema) = find(self.current()) {
            return Ok(schema);
        }
        if let Some(schema) = find(self.refresh().await?) {
            return Ok(schema);
        }
        let Some((protocol, metadata)) = former(&self.log.files, id).await? else {
            return self.search(id).await?.ok_or_else(columns_changed);
        };
        let schema = Arc::new(schema::describe_with(&protocol, &metadata, &self.options)?);
        self.seen.put(id, schema.clone());
        Ok(schema)
    }

    async fn fsync(&self) -> Result<()> {
        self.log.files.fsync(LOG_FOLDER).await
    }
}

pub(super) fn columns_changed() -> Error {
    Error::new(
        ErrorKind::Conflict,
        "another tool has changed the table's columns or constraints since these files were written; write the rows again",
    )
}
