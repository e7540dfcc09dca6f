//! Which files versions reference.
//!
//! A file that a version holds is either live in a later one, or removed on the way there. The
//! protocol asks about the whole of the version that follows a range, so the range answers with what
//! is added to its versions and removed from them, and needs no replay.
//!
//! A version also references its deletion vectors and its change data, and symlink manifests
//! reference what they list.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{ReadError, ReadResult, Result, unless_missing};
use lakelatch_format::{LIST_SIZE_MAX, Sizes, Walk};
use lakelatch_protocol::ledger::NodeName;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{File, GcRoot, LogEntry, Origin, SnapshotId};

use super::carried::Carried;
use super::data_files::vector_uri;
use super::entry::{Notes, actions_of};
use super::log::missing;
use super::{DeltaTable, branch_id};
use crate::codec::action::{Actions, Add, Remove};
use crate::codec::stamp::Pointer;
use crate::codec::vector::{self, Vector};
use crate::codec::{address, features, layout};

/// Up to this many ids are read without listing the log first.
const UNLISTED_MAX: u64 = 64;

/// What the files are gathered for, which decides what an address in doubt counts as.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// It is refused.
    Checking,
    /// It stands for every file that it could be.
    Keeping,
    /// It stands for none.
    Deleting,
}

/// The files that some entries reference, gathered an entry at a time.
pub(super) struct References<'a> {
    table: &'a DeltaTable,
    purpose: Purpose,
    nodes: BTreeSet<NodeName>,
    /// The id of a walk's last entry, and the log as it began.
    walked: Option<(SnapshotId, layout::LogListing)>,
    /// The paths of the files of stamps that have been read ahead.
    sound_stamps: BTreeSet<String>,
}

impl<'a> References<'a> {
    pub(super) fn new(table: &'a DeltaTable) -> Self {
        let (nodes, walked, sound_stamps) = Default::default();
        Self { table, purpose: Purpose::Checking, nodes, walked, sound_stamps }
    }

    fn add_file(&self, uri: &str, size: Option<u64>, found: &mut Sizes) -> Result<()> {
        match (self.table.path_of(uri), self.purpose) {
            (Ok(path), _) => drop(found.insert(path, size)),
            (Err(error), Purpose::Checking) => return Err(error),
            (Err(_), Purpose::Keeping) => add_possible(uri, found),
            (Err(_), Purpose::Deleting) => {}
        }
        Ok(())
    }

    fn add_vector(&self, vector: Option<&Vector>, found: &mut Sizes) -> Result<()> {
        match vector_uri(vector) {
            Err(_) if self.purpose == Purpose::Deleting => Ok(()),
            uri => uri?.map_or(Ok(()), |uri| self.add_file(&uri, None, found)),
        }
    }

    fn add_joining(&self, add: &Add, found: &mut Sizes) -> Result<()> {
        self.add_file(&add.path, Some(add.size), found)?;
        self.add_vector(add.deletion_vector.as_deref(), found)
    }

    fn add_leaving(&self, remove: &Remove, found: &mut Sizes) -> Result<()> {
        self.add_file(&remove.path, None, found)?;
        self.add_vector(remove.deletion_vector.as_deref(), found)
    }

    fn add_added(&self, actions: &Actions, found: &mut Sizes) -> Result<()> {
        actions.adds.iter().try_for_each(|add| self.add_joining(add, found))
    }

    /// Adds what the change data feed reads for a version: its change data, or else the files that
    /// it removed.
    async fn add_changes(
        &self,
        entry: &LogEntry,
        actions: &Actions,
        found: &mut Sizes,
    ) -> ReadResult<()> {
        if actions.change_data.is_empty()
            && self.purpose == Purpose::Keeping
            && actions.removes_rows()
            && features::has_change_feed(&self.table.log.state(entry, false).await?.metadata)
        {
            actions.removes.iter().try_for_each(|remove| self.add_leaving(remove, found))?;
        }
        Ok(actions.change_data.iter().try_for_each(|it| self.add_file(&it.path, None, found))?)
    }

    /// Adds the files that were removed up to the oldest version, and that are still there: the
    /// change feed needed them, or another tool has cleaned up their commits and not vacuumed.
    async fn add_leftovers(&self, oldest: &LogEntry, found: &mut Sizes) -> Result<()> {
        let (log, mut removes) = (&self.table.log, actions_of(oldest)?.removes);
        if let Some(parts) = log.list().await?.checkpoints.get(&oldest.id()) {
            let state = unless_missing(log.read_checkpoint(parts, true).await)?;
            let files = state.iter().flat_map(|state| &state.files);
            removes.extend(files.flat_map(|files| files.tombstones()).cloned());
        }
        let mut named = Sizes::new();
        removes.iter().try_for_each(|remove| self.add_leaving(remove, &mut named))?;
        let paths: Vec<_> = named.into_keys().collect();
        let sizes = gather(paths.iter().map(|path| self.table.files.size(path))).await?;
        found.extend(paths.into_iter().zip(sizes).filter(|(_, size)| size.is_some()));
        Ok(())
    }

    async fn add_live(&self, entry: &LogEntry, found: &mut Sizes) -> ReadResult<()> {
        let state = self.table.log.state(entry, true).await?;
        // Another feature may reference files in a way that we would overlook.
        self.table.schemas.of(entry.id(), &state)?;
        let mut live = state.files.iter().flat_map(|files| files.live());
        Ok(live.try_for_each(|add| self.add_joining(add, found))?)
    }

    /// Adds the files of the ledger, and returns a node that turned out to be gone.
    async fn add_nodes(
        &mut self,
        entry: &LogEntry,
        reads_leaves: bool,
        found: &mut Sizes,
    ) -> ReadResult<Option<Path>> {
        let (pointer, carried) = match entry.stamp() {
            Some(_) => (own_pointer(entry)?, None),
            None => match unless_missing(self.table.log.state(entry, false).await)? {
                Some(state) => {
                    (Pointer::of(&state), Carried::of(&state)?.read(&self.table.files).await?)
                }
                None => (None, None),
            },
        };
        // A stamp that is lost has made its jobs fail closed, and is no damage to later commits.
        if let Some(pointer) = pointer.filter(|_| entry.stamp().is_some() || carried.is_some()) {
            found.insert(Path::parse(&pointer.path())?, None);
            if reads_leaves && !self.sound_stamps.contains(&pointer.path()) {
                Carried::File(pointer).read(&self.table.files).await?;
            }
        }
        let Some(stamp) = entry.stamp().or(carried.as_ref()) else { return Ok(None) };
        let (ledger, root) = (&self.table.ledger, stamp.state.ledger.root());
        Ok(ledger.walk(root, reads_leaves, &mut self.nodes, found).await?.pop())
    }

    /// Adds the versions `ids`. Those that are `retained` must be whole, or else have expired.
    async fn add_ids(
        &mut self,
        ids: &RangeInclusive<SnapshotId>,
        retained: bool,
        found: &mut Sizes,
    ) -> ReadResult<()> {
        let (log, (first, last)) = (&self.table.log, (*ids.start(), ids.end().saturating_add(1)));
        let all: Vec<_> = if last.saturating_sub(first) <= UNLISTED_MAX {
            (first..=last).collect()
        } else {
            log.list().await?.commits.range(first..=last).copied().collect()
        };
        let mut below: Option<LogEntry> = None;
        for chunk in all.chunks(REQUESTS_MAX) {
            for entry in gather(chunk.iter().map(|id| log.read(*id))).await?.into_iter().flatten() {
                let (id, actions) = (entry.id(), actions_of(&entry)?);
                if !retained && below.is_none() && id > 1 {
                    self.add_leftovers(&entry, found).await?;
                }
                if let Some(below) =
                    below.replace(entry.clone()).filter(|below| retained && below.id() + 1 < id)
                {
                    self.require_expired(below.id()).await?;
                }
                // If version 0 has not gone yet, it goes with version 1.
                for remove in
                    actions.removes.iter().filter(|_| id > first || (id == 1 && !retained))
                {
                    self.add_leaving(remove, found)?;
                }
                if id < last {
                    self.add_added(&actions, found)?;
                    // The removes of any later version are among the files already.
                    if id == first || !actions.change_data.is_empty() {
                        unless_missing(self.add_changes(&entry, &actions, found).await)?;
                    }
                    // A foreign entry carries the nodes of the one below it.
                    let gone = match entry.stamp().is_some() || id == first {
                        true => self.add_nodes(&entry, false, found).await?,
                        false => None,
                    };
                    if let Some(path) = gone.filter(|_| retained)
                        && log.read(id).await?.as_ref() == Some(&entry)
                    {
                        return Err(ReadError::Missing(path));
                    }
                }
            }
        }
        let Some(top) = below.filter(|top| top.id() < last) else { return Ok(()) };
        // The next commit may still be with a coordinator.
        let is_whole =
            top.id() + 1 == last && unless_missing(self.add_live(&top, found).await)?.is_some();
        if retained && !is_whole { self.require_expired(top.id()).await } else { Ok(()) }
    }

    /// Fails if version `id`, whose successor is absent, can still be read.
    async fn require_expired(&self, id: SnapshotId) -> ReadResult<()> {
        let log = self.table.log.list().await?;
        if log.commits.contains(&id) && log.start().is_some_and(|start| start <= id) {
            return Err(missing(id + 1));
        }
        Ok(())
    }
}

#[async_trait]
impl Walk for References<'_> {
    async fn prefetch(&mut self, entries: Vec<LogEntry>) {
        let files = &self.table.files;
        let reads =
            entries.iter().filter_map(|entry| own_pointer(entry).ok()?).map(|pointer| async move {
                Carried::File(pointer).read(files).await.ok().map(|_| pointer.path())
            });
        self.sound_stamps =
            futures::future::join_all(Vec::from_iter(reads)).await.into_iter().flatten().collect();
    }

    async fn step(&mut self, entry: LogEntry, found: &mut Sizes) -> Result<()> {
        let (below, log) = match self.walked.take() {
            Some((below, log)) => (Some(below), log),
            None => (None, self.table.log.list().await?),
        };
        let parts = log.checkpoints.get(&entry.id()).cloned();
        self.walked = Some((entry.id(), log));
        if let Some(parts) = parts {
            unless_missing(self.table.log.read_checkpoint(&parts, true).await)?;
        }
        if below.is_some_and(|below| below + 1 == entry.id()) {
            self.add_added(&actions_of(&entry)?, found)?;
        } else {
            self.add_live(&entry, found).await?;
        }
        self.add_nodes(&entry, true, found).await?;
        Ok(())
    }
}

impl DeltaTable {
    pub(super) async fn referenced(&self, root: &GcRoot) -> ReadResult<Vec<File>> {
        let (mut references, mut found) = (References::new(self), Sizes::new());
        let is_expired = matches!(root, GcRoot::Expired(_));
        references.purpose = if is_expired { Purpose::Deleting } else { Purpose::Keeping };
        match root {
            GcRoot::Entry(entry) => {
                references.add_live(entry, &mut found).await?;
                references.add_changes(entry, &actions_of(entry)?, &mut found).await?;
                if let Some(path) = references.add_nodes(entry, false, &mut found).await? {
                    return Err(ReadError::Missing(path));
                }
            }
            GcRoot::Retained(ids) => references.add_ids(ids, true, &mut found).await?,
            GcRoot::Expired(ids) => references.add_ids(ids, false, &mut found).await?,
            GcRoot::Outside(_) => self.add_symlinked(&mut found).await?,
            GcRoot::Guards(_) => {}
            GcRoot::Catalog(_) => {
                return Err(lakelatch_core::Error::invalid("the table has no catalog").into());
            }
        }
        let file = |path| File { origin: origin_of(&path), path, modified_ms: 0 };
        Ok(found.into_keys().map(file).collect())
    }

    /// Adds the files that symlink manifests list. Their readers know nothing of the log.
    async fn add_symlinked(&self, found: &mut Sizes) -> Result<()> {
        let mut level = vec![layout::SYMLINK_FOLDER.to_owned()];
        while !level.is_empty() {
            let listings = gather(level.iter().map(|folder| self.files.list(folder, ""))).await?;
            let (mut manifests, mut below) = (Vec::new(), Vec::new());
            for (folder, listing) in level.iter().zip(listings) {
                let names = listing.files.iter().map(|file| &file.name);
                let visible = names.filter(|name| !name.starts_with(['.', '_']));
                manifests.extend(visible.map(|name| format!("{folder}/{name}")));
                below.extend(listing.folders.iter().map(|name| format!("{folder}/{name}")));
            }
            let texts = gather(manifests.iter().map(|path| self.files.read(path, LIST_SIZE_MAX)));
            for text in texts.await?.into_iter().flatten() {
                String::from_utf8_lossy(&text).lines().for_each(|line| add_possible(line, found));
            }
            level = below;
        }
        Ok(())
    }
}

fn origin_of(path: &Path) -> Origin {
    vector::own_version(path.as_str()).map_or_else(|| Origin::of(path, branch_id()), Origin::Slot)
}

/// The file that holds a copy of an entry's own stamp, if there is one.
fn own_pointer(entry: &LogEntry) -> Result<Option<Pointer>> {
    let Some(stamp) = entry.stamp() else { return Ok(None) };
    let has_file = Notes::of(&actions_of(entry)?).is_some_and(|it| it.stamp.is_some());
    Ok(has_file.then(|| Pointer::new(entry.id(), stamp.uuid)))
}

fn add_possible(address: &str, found: &mut Sizes) {
    let paths = address::possible_paths(address);
    found.extend(paths.iter().filter_map(|path| Some((Path::parse(path).ok()?, None))));
}
