//! The protocol's records: stamps, ledger nodes, pins, garbage lists, turns, offers, boards and
//! file names.

use lakelatch_protocol::ledger::Node;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::stored::{self, Board, PinFile, StoredOffer, Turn};
use lakelatch_protocol::{
    Attempt, BranchId, Digest, Effect, Group, Guard, JobId, Offer, Origin, Payload, Run, Stamp,
    Task, TaskKey, Token, Uuid,
};
use serde_json::{Map, Value};

use crate::tables;

const BODY_KEY: &str = r#""body":"#;

/// A record with this body. The fuzzer would never find its checksum.
pub(crate) fn seal(version: u32, body: &str) -> String {
    let checksum = Digest::of(body.as_bytes()).0 >> 64;
    format!(r#"{{"version":{version},"checksum":"{checksum:016x}",{BODY_KEY}{body}}}"#)
}

/// The body of a record that Lakelatch wrote.
pub(crate) fn body_of(record: &str) -> &str {
    record.split_once(BODY_KEY).unwrap().1.strip_suffix('}').unwrap()
}

fn offer() -> Offer {
    let run = Run { job: JobId { bound: 1, token: Token(2) }, began: 1 };
    let (key, payload) = (TaskKey::new("a"), Payload::Written);
    let task = Task { key, began: 1, attempt: Attempt(3), rows: 4, digest: None, payload };
    Offer { id: Uuid(5), above: 1, groups: vec![(0, Group::new(run, vec![task], Effect::Append))] }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut records = tables::records();
    records.push(include_str!("../../protocol/src/stored/stamp-2.json").trim_end().into());
    records.push(Turn { request: Uuid(1), losses: 2, micros: 3 }.encode());
    records.push(Board { leader: Some(Uuid(1)), ..Board::default() }.encode());
    records.push(StoredOffer::encode(&offer(), Map::new()));
    records.push(stored::encode_garbage(&["p=1/bucket-0/data-1.parquet", "manifest/manifest-1"]));
    let mut seeds = Vec::from_iter(records.iter().map(|record| body_of(record).into()));
    seeds.push(records.swap_remove(0).into());
    seeds.push(Guard { slot: 9, target: 4 }.name().into());
    seeds.extend(tables::marked_paths().into_iter().map(String::into_bytes));
    seeds
}

pub(crate) fn run(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let sealed = [1, 2].map(|version| decode(seal(version, &text).as_bytes()));
    decode(bytes) | sealed.contains(&true) | name(&text)
}

fn decode(bytes: &[u8]) -> bool {
    let stamp = Stamp::decode(&String::from_utf8_lossy(bytes))
        .map(|stamp| assert_eq!(Stamp::decode(&stamp.encode()), Ok(stamp)));
    let node = Node::decode(bytes)
        .map(|node| assert_eq!(Node::decode(node.encode().as_bytes()), Ok(node)));
    let pin = PinFile::decode(bytes).map(|pin| {
        assert!(stored::is_pin_name(&stored::pin_name(&pin.name, pin.slot)));
        assert_eq!(PinFile::decode(pin.encode().as_bytes()), Ok(pin));
    });
    let turn = Turn::decode(bytes)
        .map(|turn| assert_eq!(Turn::decode(turn.encode().as_bytes()), Ok(turn)));
    let garbage = stored::decode_garbage(bytes).map(|paths| {
        let again = stored::encode_garbage(&Vec::from_iter(paths.iter().map(String::as_str)));
        assert_eq!(stored::decode_garbage(again.as_bytes()), Ok(paths));
    });
    let board = Board::decode(bytes)
        .map(|board| assert_eq!(Board::decode(board.encode().as_bytes()), Ok(board)));
    let offer = StoredOffer::<Map<String, Value>>::decode(bytes).map(|(offer, _)| {
        let again = StoredOffer::encode(&offer, Map::new());
        assert_eq!(StoredOffer::decode(again.as_bytes()), Ok((offer, Map::new())));
    });
    [stamp, node, pin, turn, garbage, board, offer].iter().any(Result::is_ok)
}

fn name(text: &str) -> bool {
    let branch = BranchId::of(None);
    let origin = |text: &str| Path::parse(text).map(|path| Origin::of(&path, branch)).ok();
    let mark = match origin(text) {
        Some(Origin::Task(owner)) => owner.mark(branch),
        Some(Origin::Slot(slot)) => Origin::slot_mark(branch, slot),
        _ => return Guard::from_name(text).is_some(),
    };
    assert_eq!(origin(&mark), origin(text));
    true
}
