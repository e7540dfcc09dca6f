//! The stamp, and the nodes of its ledger.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DecodeError, Malformed, VERSION, open_up_to, seal_as};
use crate::claims::Claim;
use crate::coordinator::CoordinatorSession;
use crate::ids::TaskHash;
use crate::ids::{
    Attempt, BranchId, Digest, JobId, SnapshotId, SourceHash, TaskKey, Token, Uuid, serde_as_text,
};
use crate::ledger::{Child, HEIGHT_MAX, Item, Key, Ledger, Node, NodeName, Receipt, Record};
use crate::log::{Operation, Stamp, State};
use crate::names::NameRecord;
use crate::retention::Tally;
use crate::stream::{Delay, Source, SourceRecord, StreamRecord};

/// Lakelatch 0.1.0 would drop the positions of streams, so it must refuse a ledger that has any.
const VERSION_OF_STREAMS: u32 = 2;

fn version_of(node: &Node) -> u32 {
    if node.has_streams() { VERSION_OF_STREAMS } else { VERSION }
}

#[derive(Serialize, Deserialize)]
struct StoredStamp {
    uuid: Uuid,
    parent: Option<Uuid>,
    operation: Operation,
    floor: SnapshotId,
    epoch: SnapshotId,
    restored: SnapshotId,
    since: SnapshotId,
    ledger: StoredNode,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "coordinator")]
    session: Option<Arc<CoordinatorSession>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_foreign: Option<SnapshotId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tally: Option<Tally>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    horizon: Option<SnapshotId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    register: Option<StoredNode>,
}

/// The horizon of a stamp that names none. Version 0.1.0 does not carry it on, so this is the highest
/// that it can have been.
fn implied_horizon(floor: SnapshotId) -> SnapshotId {
    floor.saturating_sub(1)
}

type StoredReceipt = (JobId, TaskKey, SnapshotId, Attempt, u64, Option<Digest>);
type StoredStream = (Arc<str>, SnapshotId, Option<Uuid>, [SnapshotId; 3]);
type StoredSource = (Token, Arc<str>, u64, u64, Option<String>, SnapshotId, Vec<Attempt>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredNode {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    receipts: Vec<StoredReceipt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    aborts: Vec<(JobId, SnapshotId, SnapshotId)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overwrites: Vec<(JobId, SnapshotId, Digest)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    streams: Vec<StoredStream>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<StoredSource>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    names: Vec<(Arc<str>, u32, JobId, SnapshotId)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    claims: Vec<(Digest, JobId, TaskHash, SnapshotId)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<StoredChild>,
}

#[derive(Serialize, Deserialize)]
struct StoredChild {
    from: Key,
    name: (BranchId, SnapshotId, Uuid, u32),
    oldest: SnapshotId,
    newest: SnapshotId,
    height: u8,
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Item::Abort => write!(formatter, "{}/abort", self.job),
            Item::Overwrite => write!(formatter, "{}/overwrite", self.job),
            Item::Stream => write!(formatter, "{}/stream", self.job),
            Item::Source(source) => write!(formatter, "{}/source-{source}", self.job),
            Item::Task(task) => write!(formatter, "{}/{task}", self.job),
        }
    }
}

impl FromStr for Key {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let (job, item) = text.split_once('/').ok_or(Malformed("key"))?;
        let item = match item {
            "abort" => Item::Abort,
            "overwrite" => Item::Overwrite,
            "stream" => Item::Stream,
            _ if let Some(source) = item.strip_prefix("source-") => Item::Source(source.parse()?),
            task => Item::Task(task.parse()?),
        };
        Ok(Self { job: job.parse()?, item })
    }
}

serde_as_text!(Key);

impl From<&Node> for StoredNode {
    fn from(node: &Node) -> Self {
        let mut stored = Self::default();
        for (Key { job, .. }, record) in &node.records {
            match record.clone() {
                Record::Abort { snapshot, below } => stored.aborts.push((*job, snapshot, below)),
                Record::Overwrite { snapshot, plan } => {
                    stored.overwrites.push((*job, snapshot, plan))
                }
                Record::Stream(stream) => {
                    let StreamRecord { name, snapshot, seek, delay } = Arc::unwrap_or_clone(stream);
                    let delay = [delay.from, delay.recent, delay.earlier];
                    stored.streams.push((name, snapshot, seek, delay));
                }
                Record::Source(record) => {
                    let SourceRecord { name, source, snapshot, attempts } =
                        Arc::unwrap_or_clone(record);
                    let Source { first, position, note } = source;
                    stored
                        .sources
                        .push((job.token, name, first, position, note, snapshot, attempts));
                }
                Record::Name(it) => {
                    stored.names.push((it.name.clone(), it.slot, it.job, it.snapshot))
                }
                Record::Claim { snapshot, claim } => {
                    stored.claims.push((claim.file, claim.job, claim.task, snapshot))
                }
                Record::Task(Receipt { key, snapshot, attempt, rows, digest }) => {
                    stored.receipts.push((*job, key, snapshot, attempt, rows, digest));
                }
            }
        }
        for Child { from, name, oldest, newest, height } in node.children.iter().cloned() {
            let name = (name.branch_id, name.slot, name.uuid, name.index);
            stored.children.push(StoredChild { from, name, oldest, newest, height });
        }
        stored
    }
}

impl TryFrom<StoredNode> for Node {
    type Error = DecodeError;

    fn try_from(stored: StoredNode) -> Result<Self, DecodeError> {
        let mut records = BTreeMap::new();
        for (job, key, snapshot, attempt, rows, digest) in stored.receipts {
            let at = Key::task(job, key.hash());
            records.insert(at, Record::Task(Receipt { key, snapshot, attempt, rows, digest }));
        }
        for (job, snapshot, below) in stored.aborts {
            records.insert(Key::abort(job), Record::Abort { snapshot, below });
        }
        for (job, snapshot, plan) in stored.overwrites {
            records.insert(Key::overwrite(job), Record::Overwrite { snapshot, plan });
        }
        for (name, snapshot, seek, [from, recent, earlier]) in stored.streams {
            let (at, delay) =
                (Key::stream(JobId::of_stream(&name)), Delay { from, recent, earlier });
            records.insert(at, Record::Stream(StreamRecord { name, snapshot, seek, delay }.into()));
        }
        for (token, name, first, position, note, snapshot, attempts) in stored.sources {
            let at = Key::source(JobId { token, ..*JobId::STREAMS.start() }, SourceHash::of(&name));
            let record =
                SourceRecord { name, source: Source { first, position, note }, snapshot, attempts };
            records.insert(at, Record::Source(record.into()));
        }
        for (name, slot, job, snapshot) in stored.names {
            records.extend([NameRecord { name, slot, job, snapshot }.keyed()]);
        }
        for (file, job, task, snapshot) in stored.claims {
            records.extend([Claim { file, job, task }.keyed(snapshot)]);
        }
        let child = |StoredChild {
                         from,
                         name: (branch_id, slot, uuid, index),
                         oldest,
                         newest,
                         height,
                     }| {
            Child { from, name: NodeName { branch_id, slot, uuid, index }, oldest, newest, height }
        };
        let children: Vec<_> = stored.children.into_iter().map(child).collect();
        let is_ordered = children.iter().skip(1).is_sorted_by(|one, next| one.from < next.from);
        if !is_ordered || children.iter().any(|child| child.height >= HEIGHT_MAX) {
            return Err(DecodeError::Damaged("its ledger is not a tree".into()));
        }
        Ok(Self { records, children })
    }
}

impl Stamp {
    /// The value of [`STAMP_PROPERTY`](super::STAMP_PROPERTY).
    pub fn encode(&self) -> String {
        let Self { uuid, parent, operation, ref state, last_foreign, tally } = *self;
        let State { floor, horizon, epoch, restored, ref ledger, ref register, ref session } =
            **state;
        let session = session.clone();
        let version = version_of(&ledger.root);
        let (since, ledger) = (ledger.since, StoredNode::from(&ledger.root));
        seal_as(
            version,
            &StoredStamp {
                uuid,
                parent,
                operation,
                floor,
                epoch,
                restored,
                since,
                ledger,
                session,
                last_foreign,
                tally,
                horizon: (horizon != implied_horizon(floor)).then_some(horizon),
                register: (register.root != Node::default())
                    .then(|| StoredNode::from(&register.root)),
            },
        )
    }

    /// Reads the value of [`STAMP_PROPERTY`](super::STAMP_PROPERTY).
    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        let StoredStamp {
            uuid,
            parent,
            operation,
            floor,
            epoch,
            restored,
            since,
            ledger,
            session,
            last_foreign,
            tally,
            horizon,
            register,
        } = open_up_to(VERSION_OF_STREAMS, text.as_bytes())?;
        let horizon = horizon.unwrap_or(implied_horizon(floor));
        let ledger = Ledger { since, root: ledger.try_into()? };
        let register = Ledger { since: 0, root: register.unwrap_or_default().try_into()? };
        if ledger.root.children.len() > 1 || register.root.children.len() > 1 {
            return Err(DecodeError::Damaged("its ledger has more than one top node".into()));
        }
        Ok(Self {
            uuid,
            parent,
            operation,
            state: Arc::new(State { floor, horizon, epoch, restored, ledger, register, session }),
            last_foreign,
            tally,
        })
    }
}

impl Node {
    /// The content of its file.
    pub fn encode(&self) -> String {
        seal_as(version_of(self), &StoredNode::from(self))
    }

    /// Reads its file.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        open_up_to::<StoredNode>(VERSION_OF_STREAMS, bytes)?.try_into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ledger::tests::{Store, config, receipt};

    fn stamp() -> Stamp {
        let job = JobId { bound: 2, token: Token(0xab) };
        let mut store = Store::new(2, 4, 2);
        store.insert(["a", "b", "c"].map(|key| receipt(job, key, 3)).into());
        store.insert(vec![
            receipt(job, "é\"\n", 4),
            (Key::abort(job), Record::Abort { snapshot: 4, below: 3 }),
        ]);
        let state =
            Arc::new(State { floor: 2, horizon: 1, ledger: store.ledger, ..State::default() });
        Stamp {
            uuid: Uuid(7),
            parent: Some(Uuid(6)),
            operation: Operation::Append,
            state,
            last_foreign: None,
            tally: None,
        }
    }

    /// Tables hold these bytes for good: a change here needs a new version and a migration.
    #[test]
    fn the_stamp_format_is_pinned() {
        let text = include_str!("stamp-1.json").trim_end();
        assert_eq!(stamp().encode(), text);
        assert_eq!(Stamp::decode(text), Ok(stamp()));
    }

    #[test]
    fn a_horizon_is_stored_unless_the_floor_implies_it() {
        let state = Arc::new(State { floor: 9, horizon: 3, ..State::default() });
        let stamp = Stamp { state, ..stamp() };
        assert!(stamp.encode().ends_with(r#""horizon":3}}"#));
        assert_eq!(Stamp::decode(&stamp.encode()), Ok(stamp));
        assert_eq!(TaskKey::new(""), TaskKey::one_off());
    }

    #[test]
    fn the_coordinator_in_a_stamp_is_pinned() {
        let table = [("id".into(), "7".into())].into();
        let session = Some(
            CoordinatorSession { url: "sqlite:/c.db".into(), table, since: 3, batch: 5 }.into(),
        );
        let state = Arc::new(State { session, ..State::default() });
        let stamp = Stamp { operation: Operation::Register, state, ..stamp() };
        let stored =
            r#""coordinator":{"url":"sqlite:/c.db","table":{"id":"7"},"since":3,"batch":5}"#;
        assert!(stamp.encode().contains(stored));
        assert_eq!(Stamp::decode(&stamp.encode()), Ok(stamp));
    }

    #[test]
    fn children_out_of_order_or_too_high_are_damage() {
        let first = stamp().state.ledger.root.children[0].clone();
        let is_tree = |bounds: [SnapshotId; 3], height| {
            let from = |bound| Key::abort(JobId { bound, token: Token(0) });
            let children = bounds.map(|it| Child { from: from(it), height, ..first.clone() });
            let node = Node { records: BTreeMap::new(), children: children.into() };
            Node::decode(node.encode().as_bytes()) == Ok(node)
        };
        assert!(is_tree([0, 1, 2], HEIGHT_MAX - 1));
        assert!(!is_tree([0, 1, 2], HEIGHT_MAX));
        assert!(!is_tree([0, 1, 1], 0));
        assert!(!is_tree([0, 2, 1], 0));
    }

    #[test]
    fn a_newer_version_is_refused_whatever_its_shape() {
        assert_eq!(Stamp::decode(r#"{"version":3,"checksum":[1]}"#), Err(DecodeError::Newer(3)));
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn no_changed_byte_gives_another_stamp(at: prop::sample::Index, byte in 0..128_u8) {
            let mut bytes = stamp().encode().into_bytes();
            let at = at.index(bytes.len());
            bytes[at] = byte;
            if let Ok(decoded) = Stamp::decode(&String::from_utf8_lossy(&bytes)) {
                prop_assert_eq!(decoded, stamp());
            }
        }
    }
}
