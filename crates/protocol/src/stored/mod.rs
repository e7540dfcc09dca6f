//! The protocol's stored formats, and where they are kept. Spec: "Stored formats".
//!
//! Each is JSON in one envelope: a version, a checksum, and the body. The checksum is there because
//! a flipped bit in a key would otherwise hide a receipt, and so double a task's rows.

mod inbox;
mod stamp;

use std::collections::BTreeSet;
use std::num::ParseIntError;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::inbox::{Board, INBOX_FOLDER, StoredOffer, board_path, offer_prefix};
use crate::files::Origin;
use crate::ids::{BranchId, Digest, JobId, SnapshotId, Uuid};
use crate::ledger::NodeName;

/// The version of every format here, but for a stamp or a node whose ledger has streams.
const VERSION: u32 = 1;
/// The folder of the marks of streams, on any branch.
pub const MARKS_FOLDER: &str = "_lakelatch/streams";
/// The snapshot property that holds the stamp.
pub const STAMP_PROPERTY: &str = "lakelatch.stamp";
/// The folder of spilled ledger nodes.
pub const LEDGER_FOLDER: &str = "_lakelatch/ledger";

/// The folder of a branch's pins.
pub fn pin_folder(branch_id: BranchId) -> String {
    format!("_lakelatch/jobs/{branch_id}")
}

/// The folder of a branch's garbage lists.
pub fn garbage_folder(branch_id: BranchId) -> String {
    format!("_lakelatch/garbage/{branch_id}")
}

/// The folder in which a branch's jobs list the tasks that they have yet to commit.
pub fn declared_folder(branch_id: BranchId) -> String {
    format!("_lakelatch/declared/{branch_id}")
}

/// The folder of empty files, each named for a snapshot that was the head when it was written.
pub fn heads_folder(branch_id: BranchId) -> String {
    format!("_lakelatch/heads/{branch_id}")
}

/// Where a writer that keeps losing races asks for a turn.
pub fn turn_path(branch_id: BranchId) -> String {
    format!("_lakelatch/turn-{branch_id}")
}

/// Where a merge that keeps meeting conflicts asks other merges to wait.
pub fn merge_turn_path(branch_id: BranchId) -> String {
    format!("_lakelatch/merge-turn-{branch_id}")
}

/// Where a clean notes the files that it found to be needed.
pub fn held_path(branch_id: BranchId) -> String {
    format!("_lakelatch/held-{branch_id}")
}

/// The file name of one slot of a job name.
pub fn pin_name(name: &str, slot: u32) -> String {
    format!("{}-{slot}", Digest::of(name.as_bytes()))
}

/// Whether a file's name is that of a slot.
pub fn is_pin_name(file_name: &str) -> bool {
    let parts = file_name.split_once('-');
    parts.is_some_and(|(name, slot)| name.parse::<Digest>().is_ok() && slot.parse::<u32>().is_ok())
}

/// How the file names of a stream's marks begin. The mark's id follows.
pub fn mark_prefix(stream: JobId) -> String {
    format!("{}-", stream.token)
}

/// The file name of a spilled node.
pub fn node_name(name: NodeName) -> String {
    format!("{}{}-{}", Origin::slot_mark(name.branch_id, name.slot), name.uuid, name.index)
}

/// Why stored bytes cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote them.
    #[error("it has format version {0}, which this Lakelatch does not read; upgrade Lakelatch")]
    Newer(u64),
    /// They are not what was written.
    #[error("{0}")]
    Damaged(String),
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Text that does not spell the named thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub(crate) &'static str);

impl From<ParseIntError> for Malformed {
    fn from(_: ParseIntError) -> Self {
        Self("number")
    }
}

fn checksum(body: &str) -> String {
    format!("{:016x}", Digest::of(body.as_bytes()).0 >> 64)
}

fn seal(body: &impl Serialize) -> String {
    seal_as(VERSION, body)
}

fn seal_as(version: u32, body: &impl Serialize) -> String {
    // All keys in these bodies are text, and only other keys can make serde_json fail.
    let body = serde_json::to_string(body).unwrap_or_default();
    format!(r#"{{"version":{version},"checksum":"{}","body":{body}}}"#, checksum(&body))
}

fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    open_up_to(VERSION, bytes)
}

fn open_up_to<T: DeserializeOwned>(highest: u32, bytes: &[u8]) -> Result<T, DecodeError> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        version: u64,
        #[serde(borrow)]
        checksum: Option<&'a RawValue>,
        #[serde(borrow)]
        body: Option<&'a RawValue>,
    }
    let Envelope { version, checksum: stored, body } = serde_json::from_slice(bytes)?;
    match stored.zip(body) {
        _ if version > highest.into() => Err(DecodeError::Newer(version)),
        Some((stored, body))
            if version >= VERSION.into()
                && stored.get().trim_matches('"') == checksum(body.get()) =>
        {
            Ok(serde_json::from_str(body.get())?)
        }
        _ => Err(DecodeError::Damaged("its checksum does not match".into())),
    }
}

/// The content of one slot of a job name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinFile {
    /// The name.
    pub name: String,
    /// The slot.
    pub slot: u32,
    /// The job that it pins or releases.
    pub job: JobId,
}

impl PinFile {
    /// Whether it pins its job rather than releasing it.
    pub fn is_pinning(&self) -> bool {
        self.slot.is_multiple_of(2)
    }
}

/// The files that a clean found to be needed. It only spares the next clean from asking again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldFiles {
    /// The id and the uuid of the highest snapshot that was asked.
    pub head: (SnapshotId, Uuid),
    /// The hashes of the files' names, each under a snapshot up to whose expiry it is needed.
    pub files: Vec<(SnapshotId, Vec<u64>)>,
}

/// A request that other merges wait before they begin. Nothing but fairness depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeTurn {
    /// Tells one merge from the others.
    pub merge: Uuid,
    /// How often it has had to give way.
    pub losses: u32,
    /// When it asked, by its own clock, in milliseconds since 1970.
    pub since_ms: i64,
    /// How long it needs.
    pub millis: u64,
}

/// A request that other writers stand back for a moment. Nothing but fairness depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    /// Tells one request from the next.
    pub request: Uuid,
    /// How many races the writer has lost in a row.
    pub losses: u32,
    /// How long it needs.
    pub micros: u64,
}

/// Gives `encode` and `decode` to the types that are stored as they are, one in a file.
macro_rules! whole_files {
    ($($name:ty),*) => {$(
        impl $name {
            /// The content of the file.
            pub fn encode(&self) -> String {
                seal(self)
            }

            /// Reads the file.
            pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
                open(bytes)
            }
        }
    )*};
}

whole_files!(PinFile, HeldFiles, MergeTurn, Turn, Board);

/// The content of a stream's mark: its name.
pub fn encode_mark(stream: &str) -> String {
    seal(&stream)
}

/// Reads a stream's mark.
pub fn decode_mark(bytes: &[u8]) -> Result<String, DecodeError> {
    open(bytes)
}

/// The content of a garbage list: the paths of files that expired snapshots referenced.
pub fn encode_garbage(paths: &[&str]) -> String {
    seal(&paths)
}

/// Reads a garbage list.
pub fn decode_garbage(bytes: &[u8]) -> Result<Vec<String>, DecodeError> {
    open(bytes)
}

/// The content of a job's list of declared tasks: their keys.
pub fn encode_declared(keys: &BTreeSet<String>) -> String {
    seal(keys)
}

/// Reads a list of declared tasks.
pub fn decode_declared(bytes: &[u8]) -> Result<BTreeSet<String>, DecodeError> {
    open(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Token;

    #[test]
    fn the_pin_format_is_pinned() {
        let pin = PinFile { name: "a/b".into(), slot: 0, job: JobId { bound: 2, token: Token(1) } };
        let text = include_str!("pin-1.json").trim_end();
        assert_eq!(pin.encode(), text);
        assert_eq!(PinFile::decode(text.as_bytes()), Ok(pin));
        assert_eq!(pin_name("abc", 0), "ba7816bf8f01cfea414140de5dae2223-0");
    }

    #[test]
    fn the_list_of_declared_tasks_is_pinned() {
        let keys = BTreeSet::from(["a.csv".to_owned(), "b".to_owned()]);
        let text = r#"{"version":1,"checksum":"f9dd7ef641856232","body":["a.csv","b"]}"#;
        assert_eq!(encode_declared(&keys), text);
        assert_eq!(decode_declared(text.as_bytes()), Ok(keys));
    }

    #[test]
    fn the_places_are_pinned() {
        let id = BranchId(1);
        let places = [pin_folder(id), garbage_folder(id), declared_folder(id), turn_path(id)];
        let starts = ["jobs/", "garbage/", "declared/", "turn-"];
        assert_eq!(places, starts.map(|start| format!("_lakelatch/{start}0000000000000001")));
        let node = NodeName { branch_id: id, slot: 2, uuid: Uuid(3), index: 4 };
        assert_eq!(node_name(node), format!("lls-1-2-{:032}-4", 3));
    }

    #[test]
    fn only_even_slots_pin_and_only_slots_have_their_names() {
        let pin = |slot| PinFile { name: "a".into(), slot, job: JobId::default() };
        assert_eq!([0, 1, 2].map(|slot| pin(slot).is_pinning()), [true, false, true]);
        let name = pin_name("a", 1);
        assert_eq!([&name, &format!("{name}.tmp"), "a-1"].map(is_pin_name), [true, false, false]);
    }

    #[test]
    fn turns_and_lists_of_garbage_are_read_back() {
        let turn = Turn { request: Uuid(1), losses: 8, micros: 9 };
        assert_eq!(Turn::decode(turn.encode().as_bytes()), Ok(turn));
        assert_eq!(decode_garbage(encode_garbage(&["a", "b"]).as_bytes()).unwrap(), ["a", "b"]);
    }

    #[test]
    fn another_body_or_an_older_version_is_damage() {
        for (from, to) in [("abc", "abd"), (r#""version":1"#, r#""version":0"#)] {
            let changed = encode_garbage(&["abc"]).replace(from, to);
            assert!(matches!(decode_garbage(changed.as_bytes()), Err(DecodeError::Damaged(_))));
        }
    }
}
