//! The protocol's own files under `_lakelatch/`: ledger nodes, pins, marks and garbage lists.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{Error, ReadError, ReadResult, Result};
use lakelatch_protocol::ledger::{Node, NodeName, Nodes};
use lakelatch_protocol::storage::{Path, Put};
use lakelatch_protocol::stored::{self, PinFile};
use lakelatch_protocol::{BranchId, File, JobId, Origin, SnapshotId};

use crate::{Cache, Files, LIST_SIZE_MAX, RECORD_SIZE_MAX, Sizes};

/// Enough for a job of some 150,000 tasks to be looked up without reading.
const CACHED_NODES_MAX: usize = 256;

/// The files in which the protocol keeps its own records about one branch.
#[derive(Debug)]
pub struct LedgerFiles {
    pub(super) files: Files,
    pub(super) branch_id: BranchId,
    nodes: Cache<NodeName, Arc<Node>>,
}

fn node_path(name: NodeName) -> String {
    format!("{}/{}", stored::LEDGER_FOLDER, stored::node_name(name))
}

impl LedgerFiles {
    /// Those of one branch.
    pub fn new(files: Files, branch_id: BranchId) -> Self {
        Self { files, branch_id, nodes: Cache::new(CACHED_NODES_MAX) }
    }

    /// Reads a spilled part of a ledger.
    pub async fn read_node(&self, name: NodeName) -> ReadResult<Arc<Node>> {
        if let Some(node) = self.nodes.get(&name) {
            return Ok(node);
        }
        let path = node_path(name);
        let node = Node::decode(&self.files.require(&path, RECORD_SIZE_MAX).await?);
        let node =
            Arc::new(node.map_err(|error| Error::unreadable(self.files.name(&path), error))?);
        self.nodes.put(name, node.clone());
        Ok(node)
    }

    /// Adds to `found` the nodes below `root` that are not `seen` yet, and returns those that turn
    /// out to be gone. A leaf references nothing, so it is read only if `reads_leaves`.
    pub async fn walk(
        &self,
        root: &Node,
        reads_leaves: bool,
        seen: &mut BTreeSet<NodeName>,
        found: &mut Sizes,
    ) -> Result<Vec<Path>> {
        let (mut level, mut gone): (Vec<_>, _) = (root.children().collect(), Vec::new());
        while !level.is_empty() {
            level.retain(|(name, _)| seen.insert(*name));
            let mut reads = Vec::new();
            for (name, has_children) in std::mem::take(&mut level) {
                found.insert(Path::parse(&node_path(name))?, None);
                if has_children || reads_leaves {
                    reads.push(async move { Ok::<_, Error>(self.read_node(name).await) });
                }
            }
            for read in gather(reads).await? {
                match read {
                    Ok(node) => level.extend(node.children()),
                    Err(ReadError::Missing(path)) => gone.push(path),
                    Err(ReadError::Failed(error)) => return Err(error),
                }
            }
        }
        Ok(gone)
    }

    /// The files to write for new nodes.
    pub fn encode_nodes(&self, nodes: &Nodes) -> Vec<(String, Bytes)> {
        let encode = |(name, node): (&NodeName, &Arc<Node>)| {
            self.nodes.put(*name, node.clone());
            (node_path(*name), node.encode().into())
        };
        nodes.iter().map(encode).collect()
    }

    async fn read_pin_file(&self, file_name: &str) -> Result<Option<PinFile>> {
        let path = format!("{}/{file_name}", stored::pin_folder(self.branch_id));
        let Some(bytes) = self.files.read(&path, RECORD_SIZE_MAX).await? else { return Ok(None) };
        let pin = PinFile::decode(&bytes)
            .map_err(|error| Error::unreadable(self.files.name(&path), error))?;
        if stored::pin_name(&pin.name, pin.slot) != file_name {
            return Err(Error::corrupt(self.files.name(&path), "it belongs to another name"));
        }
        Ok(Some(pin))
    }

    /// The job in one slot of a name, unless the slot is free.
    pub async fn read_pin(&self, name: &str, slot: u32) -> Result<Option<JobId>> {
        let pin = self.read_pin_file(&stored::pin_name(name, slot)).await?;
        if pin.is_some() {
            self.files.fsync(&stored::pin_folder(self.branch_id)).await?;
        }
        Ok(pin.map(|pin| pin.job))
    }

    /// Fills one slot of a name, if it is free.
    pub async fn put_pin(&self, name: &str, slot: u32, job: JobId) -> Result<Put> {
        let path = Path::parse(&stored::pin_folder(self.branch_id))?
            .join(&stored::pin_name(name, slot))?;
        let pin = PinFile { name: name.into(), slot, job };
        Ok(self.files.storage.put_if_absent(&path, pin.encode().into()).await)
    }

    /// The job of every name that is not free.
    pub async fn pins(&self) -> Result<BTreeMap<String, JobId>> {
        let listing = self.files.list(&stored::pin_folder(self.branch_id), "").await?;
        let names = listing.files.iter().filter(|file| stored::is_pin_name(&file.name));
        let pins = gather(names.map(|file| self.read_pin_file(&file.name))).await?;
        let mut pins: Vec<_> = pins.into_iter().flatten().collect();
        pins.sort_by_key(|pin| pin.slot);
        let last: BTreeMap<_, _> = pins.iter().map(|pin| (&pin.name, pin)).collect();
        Ok(last
            .into_values()
            .filter(|pin| pin.is_pinning())
            .map(|pin| (pin.name.clone(), pin.job))
            .collect())
    }

    /// The [pins](Self::pins) that were made last, at most `count`. The others are not read.
    pub async fn recent_pins(&self, count: usize) -> Result<BTreeMap<String, JobId>> {
        let listing = self.files.list(&stored::pin_folder(self.branch_id), "").await?;
        let slots = listing.files.iter().filter(|file| stored::is_pin_name(&file.name));
        let mut slots = Vec::from_iter(slots.filter_map(|file| {
            let (hash, slot) = file.name.split_once('-')?;
            Some((hash, Reverse(slot.parse::<u32>().ok()?), file))
        }));
        slots.sort_unstable_by_key(|(hash, slot, _)| (*hash, *slot));
        slots.dedup_by_key(|(hash, ..)| *hash);
        slots.retain(|(_, Reverse(slot), _)| slot.is_multiple_of(2));
        slots.sort_by_key(|(.., file)| Reverse(file.modified_ms));
        let reads = slots.iter().take(count).map(|(.., file)| self.read_pin_file(&file.name));
        let pins = gather(Vec::from_iter(reads)).await?;
        Ok(pins.into_iter().flatten().map(|pin| (pin.name, pin.job)).collect())
    }

    /// What the pins tell of the head at `cutoff_ms`: the lowest and the highest that it can have been.
    pub async fn head_by_pins(&self, cutoff_ms: i64) -> Result<(SnapshotId, SnapshotId)> {
        let mut files = self.files.list(&stored::pin_folder(self.branch_id), "").await?.files;
        files.retain(|file| stored::is_pin_name(&file.name));
        files.sort_unstable_by_key(|file| Reverse(file.modified_ms));
        let (young, old) = files.split_at(files.partition_point(|it| it.modified_ms > cutoff_ms));
        // A store's clock is coarse, and a slot that frees a name holds an old bound.
        let old = old.iter().take(REQUESTS_MAX).map(|file| self.read_pin_file(&file.name));
        let lowest = gather(old).await?.iter().flatten().map(|pin| pin.job.bound).max();
        // Any of these may follow another tool's rollback, after which ids are used again.
        let young = gather(young.iter().map(|file| self.read_pin_file(&file.name))).await?;
        let bounds = young.iter().flatten().filter(|pin| pin.is_pinning()).map(|pin| pin.job.bound);
        Ok((lowest.unwrap_or(0), bounds.min().unwrap_or(SnapshotId::MAX)))
    }

    /// The marks of one `stream` or of all, each with its file's name.
    async fn marks(&self, stream: Option<JobId>) -> Result<Vec<(SnapshotId, String)>> {
        let prefix = stream.map(stored::mark_prefix).unwrap_or_default();
        let files = self.files.list(stored::MARKS_FOLDER, &prefix).await?.files.into_iter();
        Ok(files
            .filter_map(|it| Some((it.name.split_once('-')?.1.parse().ok()?, it.name)))
            .collect())
    }

    /// The id in the lowest mark of a stream, if it has one.
    pub async fn lowest_mark(&self, stream: JobId) -> Result<Option<SnapshotId>> {
        Ok(self.marks(Some(stream)).await?.into_iter().map(|(id, _)| id).min())
    }

    /// The streams that have a mark below `since`.
    pub async fn marked_below(&self, since: SnapshotId) -> Result<BTreeSet<String>> {
        let marks = self.marks(None).await?.into_iter().filter(|(id, _)| *id < since);
        let reads = marks.map(async |(_, name)| {
            let path = format!("{}/{name}", stored::MARKS_FOLDER);
            let bytes = self.files.read(&path, RECORD_SIZE_MAX).await?;
            let stream = bytes.map(|bytes| stored::decode_mark(&bytes)).transpose();
            stream.map_err(|error| Error::unreadable(self.files.name(&path), error))
        });
        Ok(gather(Vec::from_iter(reads)).await?.into_iter().flatten().collect())
    }

    /// Notes that a stream's first record is about to be published `above` this id.
    pub async fn put_mark(&self, stream: &str, above: SnapshotId) -> Result<()> {
        let prefix = stored::mark_prefix(JobId::of_stream(stream));
        let path = Path::parse(&format!("{}/{prefix}{above}", stored::MARKS_FOLDER))?;
        Ok(self.files.storage.put(&path, stored::encode_mark(stream).into()).await?)
    }

    /// Stores a list of garbage under a name made of `nonce`, and returns its path.
    pub async fn save_garbage(&self, garbage: &[File], nonce: u128) -> Result<Path> {
        let path =
            Path::parse(&format!("{}/{nonce:032x}", stored::garbage_folder(self.branch_id)))?;
        let paths: Vec<_> = garbage.iter().map(|file| file.path.as_str()).collect();
        self.files.storage.put(&path, stored::encode_garbage(&paths).into()).await?;
        Ok(path)
    }

    /// The saved garbage lists, and the files that they name.
    pub async fn read_garbage(&self) -> Result<(Vec<Path>, Vec<File>)> {
        let folder = stored::garbage_folder(self.branch_id);
        let (mut lists, mut files) = (Vec::new(), Vec::new());
        for listed in self
            .files
            .list(&folder, "")
            .await?
            .files
            .iter()
            .filter(|file| !file.name.starts_with('.'))
        {
            let list = format!("{folder}/{}", listed.name);
            let Some(bytes) = self.files.read(&list, LIST_SIZE_MAX).await? else { continue };
            let paths = stored::decode_garbage(&bytes);
            for path in paths.map_err(|error| Error::unreadable(self.files.name(&list), error))? {
                let path = Path::parse(&path)?;
                files.push(File {
                    origin: Origin::of(&path, self.branch_id),
                    path,
                    modified_ms: 0,
                });
            }
            lists.push(Path::parse(&list)?);
        }
        Ok((lists, files))
    }
}
