//! Which files snapshots, tags, branches and long-lived changelogs reference.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{Error, ReadError, ReadResult, Result, unless_missing};
use lakelatch_format::{Sizes, SnapshotLog, Walk};
use lakelatch_protocol::ledger::NodeName;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{File, GcRoot, Guard, LogEntry, Origin, SnapshotId, Uuid};

use super::PaimonTable;
use super::log::snapshot_of;
use super::manifests::List;
use crate::codec::LiveFiles;
use crate::codec::layout::{self, Layout};
use crate::codec::manifest::{EntryKind, ManifestEntry, ManifestMeta};
use crate::codec::snapshot::SnapshotFile;

/// Up to this many ids are read without listing the log first.
const UNLISTED_MAX: u64 = 64;

/// The files that some entries reference, gathered an entry at a time.
#[derive(Debug)]
pub(super) struct References<'a> {
    table: &'a PaimonTable,
    pub(super) files: Sizes,
    /// The metadata among them that turned out to be gone.
    missing: Vec<Path>,
    /// The entries that lacked it, each with one such file.
    broken: Vec<(LogEntry, Path)>,
    nodes: BTreeSet<NodeName>,
    /// The names of index manifests and of statistics. Whoever needs those reads them, so no check looks.
    indexes: BTreeSet<String>,
    statistics: BTreeSet<String>,
    /// The names and sizes of the lists of changelog files. A tag does not keep those.
    changelogs: BTreeSet<(String, Option<u64>)>,
    /// Whether to read ledger nodes that reference nothing, only to see that they decode.
    reads_leaves: bool,
    /// The last entry and its manifests, if all of its files were found.
    previous: Option<(Uuid, Vec<String>)>,
    /// The entries that a walk comes to next.
    ahead: VecDeque<Loaded>,
}

/// What can be read of one entry ahead of its turn.
#[derive(Debug)]
struct Loaded {
    entry: LogEntry,
    snapshot: SnapshotFile,
    lists: [ReadResult<List>; 2],
    /// The entries of the delta list, if all could be read.
    changes: Option<Vec<ManifestEntry>>,
}

impl<'a> References<'a> {
    pub(super) fn new(table: &'a PaimonTable) -> Self {
        let (files, missing, broken, nodes, indexes, statistics, changelogs) = Default::default();
        Self {
            table,
            files,
            missing,
            broken,
            nodes,
            indexes,
            statistics,
            changelogs,
            reads_leaves: false,
            previous: None,
            ahead: VecDeque::new(),
        }
    }

    pub(super) fn reading_leaves(self) -> Self {
        Self { reads_leaves: true, ..self }
    }

    pub(super) async fn add(&mut self, entry: LogEntry) -> Result<()> {
        self.add_loaded(load(self.table, entry).await?).await
    }

    /// Adds the entries that are at these paths, and returns whether all were there.
    async fn add_at(&mut self, paths: &[String]) -> Result<bool> {
        let table = self.table;
        let mut is_whole = true;
        for paths in paths.chunks(REQUESTS_MAX) {
            for loaded in gather(paths.iter().map(|path| load_at(table, path))).await? {
                match loaded {
                    Some(loaded) => self.add_loaded(loaded).await?,
                    None => is_whole = false,
                }
            }
        }
        Ok(is_whole)
    }

    fn note<T>(&mut self, read: ReadResult<T>) -> Result<Option<T>> {
        if let Err(ReadError::Missing(path)) = &read {
            self.missing.push(path.clone());
        }
        unless_missing(read)
    }

    async fn add_loaded(&mut self, loaded: Loaded) -> Result<()> {
        let Loaded { entry, snapshot, lists: [base, delta], changes } = loaded;
        let missing_before = self.missing.len();
        let (base, delta) =
            (self.note(base)?.unwrap_or_default(), self.note(delta)?.unwrap_or_default());
        let metas: Vec<&ManifestMeta> = base.iter().chain(delta.iter()).collect();
        let sidecars = metas.iter().flat_map(|meta| meta.extra_files.iter().flatten());
        let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
        for name in metas.iter().map(|meta| &meta.name).chain(sidecars).chain(lists) {
            self.files.insert(Path::parse(&layout::manifest(name))?, None);
        }
        self.indexes.extend(snapshot.index_manifest.clone());
        self.statistics.extend(snapshot.statistics.clone());
        let changelog = snapshot.changelog_manifest_list.clone();
        self.changelogs.extend(changelog.map(|name| (name, snapshot.changelog_manifest_list_size)));

        // An entry that was built on the last one holds nothing new but what it adds.
        let is_next = self.previous.take().is_some_and(|(uuid, names)| {
            entry.stamp().is_some_and(|stamp| stamp.parent == Some(uuid))
                || base.iter().map(|meta| &meta.name).eq(&names)
        });
        let files = match changes {
            Some(changes) if is_next => changes,
            _ => self.live(&metas).await?,
        };
        for file in files.iter().filter(|file| file.kind == EntryKind::Add) {
            self.add_file(file)?;
        }
        if self.missing.len() == missing_before {
            self.previous =
                Some((entry.uuid(), metas.iter().map(|meta| meta.name.clone()).collect()));
        }
        if let Some(stamp) = entry.stamp() {
            let (ledger, root) = (&self.table.ledger, stamp.state.ledger.root());
            let gone = ledger.walk(root, self.reads_leaves, &mut self.nodes, &mut self.files);
            self.missing.extend(gone.await?);
        }
        self.broken.extend(self.missing.get(missing_before).map(|path| (entry, path.clone())));
        Ok(())
    }

    fn add_file(&mut self, file: &ManifestEntry) -> Result<()> {
        let path = file.path(&self.table.partitioner)?;
        for name in &file.file.extra_files {
            self.files.insert(path.parent().join(name)?, None);
        }
        self.files.insert(path, Some(file.file.size));
        Ok(())
    }

    /// Adds what can still be read of the changelogs that were met. What cannot is of no use to any
    /// stream.
    async fn add_changelog_files(&mut self) -> Result<()> {
        let (manifests, lists) = (&self.table.manifests, std::mem::take(&mut self.changelogs));
        let read = async |(name, size): &(String, Option<u64>)| {
            let list = unless_missing(manifests.list(name, *size).await)?.unwrap_or_default();
            let mut entries = Vec::new();
            for meta in list.iter() {
                entries.extend(unless_missing(manifests.manifest(meta).await)?);
            }
            Ok::<_, Error>((list, entries))
        };
        let reads = Vec::from_iter(lists.iter().map(&read));
        for ((name, _), (list, entries)) in lists.iter().zip(gather(reads).await?) {
            for name in list.iter().map(|meta| &meta.name).chain([name]) {
                self.files.insert(Path::parse(&layout::manifest(name))?, None);
            }
            entries.iter().flat_map(|all| all.iter()).try_for_each(|file| self.add_file(file))?;
        }
        Ok(())
    }

    /// The live files, as far as the manifests that remain tell.
    async fn live(&mut self, metas: &[&ManifestMeta]) -> Result<Vec<ManifestEntry>> {
        let (table, mut live) = (self.table, LiveFiles::new());
        for metas in metas.chunks(REQUESTS_MAX) {
            let reads: Vec<_> = metas.iter().map(|meta| table.manifests.manifest(meta)).collect();
            for read in futures::future::join_all(reads).await {
                live.extend(self.note(read)?.map(Arc::unwrap_or_clone).unwrap_or_default())?;
            }
        }
        Ok(live.finish())
    }

    /// Fails if any metadata has turned out to be gone since the last call.
    fn require_whole(&mut self) -> ReadResult<()> {
        self.missing.drain(..).next().map_or(Ok(()), |path| Err(ReadError::Missing(path)))
    }

    /// Fails if an entry that lacks metadata is still in the log.
    async fn require_gone(&self) -> ReadResult<()> {
        for (entry, path) in &self.broken {
            if self.table.read(entry.id()).await?.as_ref() == Some(entry) {
                return Err(ReadError::Missing(path.clone()));
            }
        }
        Ok(())
    }

    async fn add_ids(&mut self, ids: &RangeInclusive<SnapshotId>) -> Result<()> {
        let ids: Vec<_> = if ids.end().saturating_sub(*ids.start()) < UNLISTED_MAX {
            ids.clone().collect()
        } else {
            self.table.ids().await?.into_iter().filter(|id| ids.contains(id)).collect()
        };
        let paths: Vec<_> = ids.into_iter().map(|id| self.table.layout.snapshot(id)).collect();
        self.add_at(&paths).await.map(drop)
    }

    /// Adds a branch's tags. A guard may have outlived its files, which a user's tag may not.
    async fn add_tags(&mut self, layout: &Layout, dropped: &[Guard]) -> ReadResult<()> {
        let changelogs = std::mem::take(&mut self.changelogs);
        for name in self.table.tags(layout).await? {
            let guard = Guard::from_name(&name);
            if !guard.is_some_and(|guard| dropped.contains(&guard)) {
                self.add_at(&[format!("{}/tag-{name}", layout.tag_directory())]).await?;
                if guard.is_some() {
                    self.missing.clear();
                }
                self.require_whole()?;
            }
        }
        self.changelogs = changelogs;
        Ok(())
    }

    /// Adds another branch, which its own writers may be expiring or rolling back meanwhile.
    async fn add_branch(&mut self, layout: &Layout) -> ReadResult<()> {
        let ids =
            self.table.files.numbers(&layout.snapshot_directory(), layout::snapshot_id).await?;
        let paths: Vec<_> = ids.into_iter().map(|id| layout.snapshot(id)).collect();
        if let Some((head, below)) = paths.split_last() {
            // What vanishes under us may live on in a snapshot that the listing did not have.
            let is_whole = self.add_at(below).await?;
            self.missing.clear();
            if !self.add_at(std::slice::from_ref(head)).await? || !is_whole {
                return Err(ReadError::Missing(Path::parse(head)?));
            }
            self.require_whole()?;
        }
        self.add_tags(layout, &[]).await
    }

    /// Adds the expired snapshots that Paimon keeps for a branch's streams, with the files that
    /// they removed, which a stream reads to retract their rows. Paimon deletes what no stream
    /// needs of them, so anything may be gone.
    async fn add_changelog(&mut self, layout: &Layout) -> Result<()> {
        let table = self.table;
        let ids = table.files.numbers(&layout.changelog_directory(), layout::changelog_id).await?;
        let paths: Vec<_> = ids.into_iter().map(|id| layout.changelog(id)).collect();
        for paths in paths.chunks(REQUESTS_MAX) {
            let loaded = gather(paths.iter().map(|path| load_at(table, path))).await?;
            for loaded in loaded.into_iter().flatten() {
                loaded.changes.iter().flatten().try_for_each(|file| self.add_file(file))?;
                self.add_loaded(loaded).await?;
            }
        }
        self.missing.clear();
        Ok(())
    }

    /// The layouts of all branches, with this one.
    async fn branches(&self) -> Result<Vec<Layout>> {
        let folders = self.table.files.list(layout::BRANCH_DIRECTORY, "").await?.folders;
        let names = folders.iter().filter_map(|folder| layout::branch_name(folder));
        Ok(names.chain(["main"]).map(Layout::branch).collect::<Result<_, _>>()?)
    }

    /// Adds all tags but the `dropped` guards, and all other branches.
    pub(super) async fn add_outside(&mut self, dropped: &[Guard]) -> ReadResult<()> {
        self.add_tags_and_branches(dropped).await.map(drop)
    }

    /// Returns the layouts of all branches.
    async fn add_tags_and_branches(&mut self, dropped: &[Guard]) -> ReadResult<Vec<Layout>> {
        let table = self.table;
        self.add_tags(&table.layout, dropped).await?;
        let branches = self.branches().await?;
        for layout in &branches {
            if *layout != table.layout {
                self.add_branch(layout).await?;
            }
        }
        Ok(branches)
    }
}

#[async_trait]
impl Walk for References<'_> {
    async fn prefetch(&mut self, entries: Vec<LogEntry>) {
        let loads = Vec::from_iter(entries.into_iter().map(|entry| load(self.table, entry)));
        self.ahead = futures::future::join_all(loads).await.into_iter().flatten().collect();
    }

    async fn step(&mut self, entry: LogEntry, found: &mut Sizes) -> Result<()> {
        let added = match self.ahead.pop_front_if(|loaded| loaded.entry == entry) {
            Some(loaded) => self.add_loaded(loaded).await,
            None => self.add(entry).await,
        };
        found.append(&mut self.files);
        added
    }
}

async fn load(table: &PaimonTable, entry: LogEntry) -> Result<Loaded> {
    let snapshot = snapshot_of(&entry)?;
    let (base, delta) = futures::join!(
        table.manifests.list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size),
        table.manifests.list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size),
    );
    let changes = match &delta {
        Ok(delta) => unless_missing(table.manifests.entries(delta).await)?,
        Err(_) => None,
    };
    Ok::<_, Error>(Loaded { entry, snapshot, lists: [base, delta], changes })
}

async fn load_at(table: &PaimonTable, path: &str) -> Result<Option<Loaded>> {
    match table.read_file(path, None).await? {
        Some(entry) => load(table, entry).await.map(Some),
        None => Ok(None),
    }
}

impl PaimonTable {
    pub(super) async fn referenced(&self, root: &GcRoot) -> ReadResult<Vec<File>> {
        let mut references = References::new(self);
        match root {
            GcRoot::Entry(entry) => {
                references.add(entry.clone()).await?;
                references.require_whole()?;
            }
            GcRoot::Retained(ids) => {
                references.add_ids(ids).await?;
                references.require_gone().await?;
            }
            GcRoot::Expired(ids) => references.add_ids(ids).await?,
            GcRoot::Guards(guards) => {
                let paths = guards.iter().map(|guard| self.layout.tag(&guard.name()));
                references.add_at(&paths.collect::<Result<Vec<_>, _>>()?).await?;
            }
            GcRoot::Catalog(_) => return Err(Error::invalid("the table has no catalog").into()),
            GcRoot::Outside(dropped) => {
                // Changelogs come last, because Paimon writes one before it deletes its snapshot.
                for layout in references.add_tags_and_branches(dropped).await? {
                    references.add_changelog(&layout).await?;
                }
            }
        }
        references.add_changelog_files().await?;
        let is_kept = !matches!(root, GcRoot::Expired(_) | GcRoot::Guards(_));
        let indexes = self.index_files(&references.indexes, is_kept).await?;
        let statistics = references.statistics.iter().map(|name| layout::statistics(name));
        for path in statistics.chain(indexes) {
            references.files.insert(Path::parse(&path)?, None);
        }
        let file = |path| File { origin: Origin::of(&path, self.branch_id), path, modified_ms: 0 };
        Ok(references.files.into_keys().map(file).collect())
    }
}
