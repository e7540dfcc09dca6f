//! Which files of a table exist, and what still needs them.

use std::collections::BTreeSet;

use async_trait::async_trait;
use lakelatch_core::{Error, ErrorKind, ReadResult, Result};
use lakelatch_format::inventory::Inventory;
use lakelatch_format::{Audit, Garbage, Hold, Schemas, Sizes, TableStore, Walk};
use lakelatch_protocol::ledger::NodeName;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{
    File, GcRoot, Guard, JobId, LogEntry, Origin, RetentionLimits, SnapshotId, Stamp,
};

use super::IcebergTable;
use super::entry::{Body, id_of, is_stamped};
use super::log::in_catalog;
use super::swaps::history;
use crate::codec::metadata::{Metadata, Snapshot};
use crate::codec::schema::DATA_FOLDER;

/// Adds up what snapshots reference, and reads each manifest and each node once.
struct References<'a> {
    table: &'a IcebergTable,
    /// Whether a file that is gone is an error.
    is_strict: bool,
    /// Whether the leaves of ledgers are decoded, although they reference nothing.
    reads_leaves: bool,
    manifests: BTreeSet<String>,
    nodes: BTreeSet<NodeName>,
}

impl<'a> References<'a> {
    fn new(table: &'a IcebergTable, is_strict: bool) -> Self {
        let (manifests, nodes) = Default::default();
        Self { table, is_strict, reads_leaves: false, manifests, nodes }
    }

    async fn add(
        &mut self,
        of: &Metadata,
        snapshot: &Snapshot,
        found: &mut Sizes,
    ) -> ReadResult<()> {
        let contents = &self.table.contents;
        contents.references(of, snapshot, self.is_strict, &mut self.manifests, found).await?;
        let entry = is_stamped(snapshot).then(|| self.table.entry(snapshot)).transpose()?;
        self.add_nodes(entry.as_ref().and_then(LogEntry::stamp), found).await
    }

    /// A node that another tool has removed references nothing that could be read.
    async fn add_nodes(&mut self, stamp: Option<&Stamp>, found: &mut Sizes) -> ReadResult<()> {
        for tree in stamp.iter().flat_map(|it| [&it.state.ledger, &it.state.register]) {
            self.table.ledger.walk(tree.root(), self.reads_leaves, &mut self.nodes, found).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Garbage for IcebergTable {
    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let mut inventory = Inventory::new(&self.versions.files, self.branch_id, job);
        let (data, depth) =
            (Path::parse(DATA_FOLDER)?, self.schemas.current().partition_keys().len());
        let folders = inventory.partitions(vec![data], depth).await?;
        inventory.marked(folders, &["metadata"]).await
    }

    async fn references(&self, root: &GcRoot) -> ReadResult<Vec<File>> {
        let (table, mut found) = (&self.versions.load().await?.metadata, Sizes::new());
        check_collectable(table)?;
        let mut references = References::new(self, matches!(root, GcRoot::Catalog(_)));
        for snapshot in &table.snapshots {
            let is_root = match root {
                GcRoot::Catalog(doomed) => doomed.binary_search(&id_of(snapshot)).is_err(),
                GcRoot::Expired(ids) => ids.contains(&id_of(snapshot)),
                _ => return Err(in_catalog().into()),
            };
            if is_root {
                references.add(table, snapshot, &mut found).await?;
            }
        }
        if references.is_strict {
            let last = self.last_stamp(table)?.map(|(_, stamp)| stamp);
            references.add_nodes(last.as_ref(), &mut found).await?;
        }
        let file = |path| File { origin: Origin::of(&path, self.branch_id), path, modified_ms: 0 };
        Ok(found.into_keys().map(file).collect())
    }

    /// A tag or a branch keeps its own snapshots, and none after them.
    async fn retention_limits(&self, _: i64) -> Result<RetentionLimits> {
        check_collectable(&self.versions.load().await?.metadata)?;
        Ok(RetentionLimits::default())
    }

    async fn lowest_hold(&self, _: i64) -> Result<Option<Hold>> {
        Ok(None)
    }

    async fn expire_consumers(&self, _: i64) -> Result<()> {
        Ok(())
    }

    async fn delete_guard(&self, _: Guard) -> Result<()> {
        Ok(())
    }
}

/// A table that was made from another shares its files, and says so in this property.
fn check_collectable(table: &Metadata) -> Result<()> {
    if table.properties.get("gc.enabled").is_some_and(|it| !it.eq_ignore_ascii_case("true")) {
        let message = "the table has gc.enabled=false, so none of its files may be deleted; set it \
                       to true if no other table shares them";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

#[async_trait]
impl Walk for References<'_> {
    async fn prefetch(&mut self, _: Vec<LogEntry>) {}

    async fn step(&mut self, entry: LogEntry, found: &mut Sizes) -> Result<()> {
        let (version, body) = (self.table.versions.known(), Body::of(&entry)?);
        Ok(self.add(&version.metadata, &body.snapshot, found).await?)
    }
}

#[async_trait]
impl Audit for IcebergTable {
    fn uncached(&self) -> Result<TableStore> {
        Ok(Self::new(self.versions.clone(), self.schemas.clone()).into_store())
    }

    async fn lowest_id(&self) -> Result<SnapshotId> {
        Ok(history(&self.versions.load().await?.metadata).first().copied().unwrap_or(0))
    }

    fn walk(&self) -> Box<dyn Walk + '_> {
        Box::new(References { reads_leaves: true, ..References::new(self, true) })
    }

    async fn outside(&self, _: &[Guard], found: &mut Sizes) -> ReadResult<()> {
        let (table, mut references) =
            (&self.versions.load().await?.metadata, References::new(self, true));
        let others =
            table.refs.values().filter(|it| Some(it.snapshot_id) != table.current_snapshot_id);
        for snapshot in Vec::from_iter(others.filter_map(|it| table.snapshot(it.snapshot_id))) {
            references.add(table, snapshot, found).await?;
        }
        Ok(())
    }

    /// Iceberg's tools delete no file of a snapshot that stands.
    async fn vacuumable(&self, _: &LogEntry, _: &LogEntry) -> ReadResult<Vec<Path>> {
        Ok(Vec::new())
    }

    async fn is_vacuum(&self, _: &LogEntry, _: i64) -> Result<bool> {
        Ok(false)
    }
}
