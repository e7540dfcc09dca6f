//! Which files versions reference.
//!
//! A file that a version holds is either live in the head, or removed by a later commit. The
//! protocol asks about the head and about every version up to it, so a range of versions answers
//! with what is added to them and removed from them, and needs no replay.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_delta::action::Add;
use lakelatch_delta::file::path_of;
use lakelatch_delta::layout;
use lakelatch_protocol::ledger::NodeName;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Entry, File, Holder, Origin, SnapshotId};

use super::entry::actions_of;
use super::log::missing;
use super::{DeltaTable, branch_id};
use crate::data::ReadError;
use crate::error::Result;
use crate::files::{Fallible, REQUESTS_MAX, gather, unless_missing};
use crate::format::{Sizes, Walk};

/// Up to this many ids are read without listing the log first.
const UNLISTED_MAX: u64 = 64;

/// The files that some entries reference, gathered an entry at a time.
pub(super) struct References<'a> {
    table: &'a DeltaTable,
    nodes: BTreeSet<NodeName>,
    /// The id of a walk's last entry, and the log as it began.
    walked: Option<(SnapshotId, layout::Log)>,
}

fn add_files<'a>(adds: impl IntoIterator<Item = &'a Arc<Add>>, found: &mut Sizes) -> Result<()> {
    for add in adds {
        found.insert(Path::parse(&path_of(&add.path)?)?, Some(add.size));
    }
    Ok(())
}

impl<'a> References<'a> {
    pub(super) fn new(table: &'a DeltaTable) -> Self {
        Self { table, nodes: BTreeSet::new(), walked: None }
    }

    async fn add_live(&self, entry: &Entry, found: &mut Sizes) -> Fallible<()> {
        let state = self.table.log.state(entry, true).await?;
        // Another feature may reference files in a way that we would overlook.
        self.table.schemas.of(entry.id(), &state)?;
        Ok(add_files(state.files.iter().flat_map(|files| files.live()), found)?)
    }

    /// Returns a node that turned out to be gone.
    async fn add_nodes(
        &mut self,
        entry: &Entry,
        reads_leaves: bool,
        found: &mut Sizes,
    ) -> Fallible<Option<Path>> {
        let carried = match entry.stamp() {
            Some(_) => None,
            None => unless_missing(self.table.stamp_as_of(entry).await)?.flatten(),
        };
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
    ) -> Fallible<()> {
        let (log, (first, last)) = (&self.table.log, (*ids.start(), ids.end().saturating_add(1)));
        let all: Vec<_> = if last.saturating_sub(first) <= UNLISTED_MAX {
            (first..=last).collect()
        } else {
            log.list().await?.commits.range(first..=last).copied().collect()
        };
        let mut below: Option<Entry> = None;
        for chunk in all.chunks(REQUESTS_MAX) {
            for entry in gather(chunk.iter().map(|id| log.read(*id))).await?.into_iter().flatten() {
                let (id, actions) = (entry.id(), actions_of(&entry)?);
                if let Some(below) =
                    below.replace(entry.clone()).filter(|below| retained && below.id() + 1 < id)
                {
                    self.require_expired(below.id()).await?;
                }
                // Version 0 comes and goes with version 1.
                for remove in actions.removes.iter().filter(|_| id > first || id == 1) {
                    found.insert(Path::parse(&path_of(&remove.path)?)?, None);
                }
                if id < last {
                    add_files(&actions.adds, found)?;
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
    async fn require_expired(&self, id: SnapshotId) -> Fallible<()> {
        let log = self.table.log.list().await?;
        if log.commits.contains(&id) && log.start().is_some_and(|start| start <= id) {
            return Err(missing(id + 1));
        }
        Ok(())
    }
}

#[async_trait]
impl Walk for References<'_> {
    async fn step(&mut self, entry: Entry, found: &mut Sizes) -> Result<()> {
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
            add_files(&actions_of(&entry)?.adds, found)?;
        } else {
            self.add_live(&entry, found).await?;
        }
        self.add_nodes(&entry, true, found).await?;
        Ok(())
    }
}

impl DeltaTable {
    pub(super) async fn referenced(&self, holder: &Holder) -> Fallible<Vec<File>> {
        let (mut references, mut found) = (References::new(self), Sizes::new());
        match holder {
            Holder::Entry(entry) => {
                references.add_live(entry, &mut found).await?;
                if let Some(path) = references.add_nodes(entry, false, &mut found).await? {
                    return Err(ReadError::Missing(path));
                }
            }
            Holder::Retained(ids) => references.add_ids(ids, true, &mut found).await?,
            Holder::Expired(ids) => references.add_ids(ids, false, &mut found).await?,
            Holder::Guards(_) | Holder::Outside(_) => {}
        }
        let file = |path| File { origin: Origin::of(&path, branch_id()), path, modified_ms: 0 };
        Ok(found.into_keys().map(file).collect())
    }
}
