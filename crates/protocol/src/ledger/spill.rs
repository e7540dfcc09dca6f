//! Changing a ledger: what does not fit in the stamp moves down into new, immutable nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Child, Key, Ledger, Missing, Node, NodeName, Nodes, Record};
use crate::ids::{JobId, SnapshotId};
use crate::procedure::Limits;

/// What a new snapshot does to a ledger.
#[derive(Debug)]
pub(crate) enum Edit {
    Keep,
    Insert(Vec<(Key, Record)>),
    /// Removes records whose nodes are at hand, and then inserts others.
    Replace(BTreeSet<Key>, Vec<(Key, Record)>),
    /// Drops the records up to this snapshot.
    Forget(SnapshotId),
}

/// The nodes that one try reads and writes.
pub(crate) struct Spill<'a> {
    next: NodeName,
    loaded: &'a Nodes,
    written: Nodes,
    limits: Limits,
}

impl Ledger {
    pub(crate) fn apply(mut self, edit: Edit, spill: &mut Spill<'_>) -> Result<Self, Missing> {
        match edit {
            Edit::Keep => {}
            Edit::Insert(records) => {
                self.root.records.extend(records);
                if self.root.records.len() > spill.limits.inline_max.into() {
                    self.root = spill.empty_root(self.root)?;
                }
            }
            Edit::Replace(keys, records) => {
                self.root = spill.remove(self.root, &keys)?;
                return self.apply(Edit::Insert(records), spill);
            }
            Edit::Forget(since) => {
                self.since = self.since.max(since);
                self.root = spill.prune(self.root, self.since)?;
            }
        }
        Ok(self)
    }
}

impl<'a> Spill<'a> {
    /// New nodes are named from `first` on.
    pub(crate) fn new(first: NodeName, loaded: &'a Nodes, limits: Limits) -> Self {
        Self { next: first, loaded, written: Nodes::new(), limits }
    }

    pub(crate) fn into_written(self) -> Nodes {
        self.written
    }

    /// Takes a copy of a node, to replace it.
    fn take(&mut self, child: &Child) -> Result<Node, Missing> {
        let node =
            self.written.remove(&child.name).or_else(|| self.loaded.get(&child.name).cloned());
        let node = Arc::unwrap_or_clone(node.ok_or_else(|| Missing([child.name].into()))?);
        // Heights fall on the way down, so a damaged tree cannot lead in a circle. Asking for a
        // node that is already at hand ends the procedure.
        if node.children.iter().any(|below| below.height >= child.height) {
            return Err(Missing([child.name].into()));
        }
        Ok(node)
    }

    fn write(&mut self, from: Key, node: Node) -> Child {
        let snapshots = || node.records.iter().map(|(key, record)| key.age_of(record));
        let below = || node.children.iter();
        let child = Child {
            from,
            name: self.next,
            oldest: snapshots().chain(below().map(|child| child.oldest)).min().unwrap_or(0),
            newest: snapshots().chain(below().map(|child| child.newest)).max().unwrap_or(0),
            height: below().map(|child| child.height.saturating_add(1)).max().unwrap_or(0),
        };
        self.next.index += 1;
        self.written.insert(child.name, Arc::new(node));
        child
    }

    /// Moves the root's records into its one child, and grows the tree if that splits.
    fn empty_root(&mut self, root: Node) -> Result<Node, Missing> {
        let lowest = Key::abort(JobId::default());
        let mut top = match root.children.first() {
            Some(child) => self.take(child)?,
            None => Node::default(),
        };
        top.records.extend(root.records);
        loop {
            let children = self.store(lowest, top)?;
            top = Node { records: BTreeMap::new(), children };
            if top.children.len() == 1 {
                return Ok(top);
            }
        }
    }

    /// Writes a node that may be too full, as one or more.
    fn store(&mut self, from: Key, mut node: Node) -> Result<Vec<Child>, Missing> {
        let records_max = usize::from(self.limits.records_max).max(1);
        while !node.children.is_empty() && node.records.len() > records_max {
            self.pass_down(&mut node)?;
        }
        let cuts: Vec<Key> = if node.children.is_empty() {
            cuts(node.records.len(), records_max, node.records.keys().copied())
        } else {
            let children_max = usize::from(self.limits.children_max).max(2);
            cuts(node.children.len(), children_max, node.children.iter().map(|child| child.from))
        };
        let mut pieces = Vec::new();
        for cut in cuts.into_iter().rev() {
            let at = if node.children.is_empty() { 0 } else { node.route(&cut) };
            let piece = Node {
                records: node.records.split_off(&cut),
                children: node.children.split_off(at),
            };
            pieces.push(self.write(cut, piece));
        }
        pieces.push(self.write(from, node));
        pieces.reverse();
        Ok(pieces)
    }

    /// Moves the largest share of a node's records to the child that it belongs to.
    fn pass_down(&mut self, node: &mut Node) -> Result<(), Missing> {
        let mut shares = vec![0_usize; node.children.len()];
        node.records.keys().for_each(|key| shares[node.route(key)] += 1);
        let index = (0..shares.len()).max_by_key(|index| shares[*index]).unwrap_or(0);
        let mut below = self.take(&node.children[index])?;
        let (share, rest): (BTreeMap<_, _>, _) = std::mem::take(&mut node.records)
            .into_iter()
            .partition(|(key, _)| node.route(key) == index);
        node.records = rest;
        below.records.extend(share);
        let pieces = self.store(node.children[index].from, below)?;
        node.children.splice(index..=index, pieces);
        Ok(())
    }

    /// Removes `keys` from the nodes that are at hand. Neighbours that have shrunk are joined.
    fn remove(&mut self, mut node: Node, keys: &BTreeSet<Key>) -> Result<Node, Missing> {
        node.records.retain(|key, _| !keys.contains(key));
        let mut shrunk: Option<(Key, Node)> = None;
        for child in std::mem::take(&mut node.children) {
            let mut below = None;
            if let Some(before) = self.loaded.get(&child.name) {
                let copy = self.take(&child)?;
                below = Some(self.remove(copy, keys)?).filter(|after| after != &**before);
            }
            match (below, &mut shrunk) {
                (Some(below), _) if below == Node::default() => {}
                (Some(below), Some((_, left))) if self.fit_one_leaf(left, &below) => {
                    left.records.extend(below.records);
                }
                (below, _) => {
                    node.children.extend(shrunk.take().map(|(from, it)| self.write(from, it)));
                    shrunk = below.map(|below| (child.from, below));
                    node.children.extend(shrunk.is_none().then_some(child));
                }
            }
        }
        node.children.extend(shrunk.map(|(from, it)| self.write(from, it)));
        Ok(node)
    }

    fn fit_one_leaf(&self, left: &Node, right: &Node) -> bool {
        let count = left.records.len() + right.records.len();
        left.children.is_empty()
            && right.children.is_empty()
            && count <= self.limits.records_max.into()
    }

    /// Drops the records up to `since`. Only subtrees that straddle it are read and rewritten.
    fn prune(&mut self, mut node: Node, since: SnapshotId) -> Result<Node, Missing> {
        node.records.retain(|key, record| key.age_of(record) > since);
        node.children.retain(|child| child.newest > since);
        for child in node.children.iter_mut().filter(|child| child.oldest <= since) {
            let below = self.take(child)?;
            let below = self.prune(below, since)?;
            *child = self.write(child.from, below);
        }
        Ok(node)
    }
}

/// The keys at which `count` items split evenly into pieces of at most `count_max`.
fn cuts(count: usize, count_max: usize, keys: impl Iterator<Item = Key>) -> Vec<Key> {
    let pieces = count.div_ceil(count_max).max(1);
    keys.step_by(count.div_ceil(pieces).max(1)).skip(1).collect()
}
