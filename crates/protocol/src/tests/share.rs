//! A commit beside a leader.

use super::table::Table;
use super::*;
use crate::stored::{Board, DecodeError, StoredOffer};

const RUN: Run = Run { job: JobId { bound: 1, token: Token(7) }, began: 1 };
const LEADER: Response = Response::Id(Some(0));

/// A table of one snapshot, whose head is known.
fn table() -> Table {
    let mut table = Table::of(1);
    table.look().unwrap();
    table
}

fn commit(table: &mut Table, groups: Vec<Group>, sharing: Sharing) -> Vec<Verdict> {
    table.call(|context| Commit::new(groups, context, None, sharing))
}

fn offer(table: &mut Table) -> Verdict {
    table.answer("FindLeader", 1, LEADER);
    commit(table, vec![append(RUN, &["a"])], Sharing::AtOnce).remove(0)
}

/// Has a leader do `first`, commit the next offer, and answer it.
fn lead(table: &mut Table, first: impl Fn(&mut Table) + 'static) {
    table.twist("Offer", 1, move |table, request| {
        let Request::Offer(offer) = request.clone() else { unreachable!() };
        let mut notice = None;
        table.aside(|table| {
            first(table);
            let id = offer.id;
            commit(table, offer.into_guests(), Sharing::Never);
            notice = Notice::new(vec![id], table.known.as_ref().unwrap());
        });
        table.answer("AwaitNotice", 1, Response::Notice(notice));
        Response::Done
    });
}

fn landed(verdict: Verdict) -> (SnapshotId, bool) {
    let (receipt, is_replay) = verdict.unwrap().tasks.remove(0).unwrap();
    (receipt.snapshot, is_replay)
}

#[test]
fn a_follower_reads_one_snapshot() {
    let mut table = table();
    lead(&mut table, |_| {});
    assert_eq!(landed(offer(&mut table)), (2, false));
    assert_eq!(table.asked(), "FindLeader Offer AwaitNotice Read(2)");
    lead(&mut table, |_| {});
    assert_eq!(landed(offer(&mut table)), (2, true));
}

#[test]
fn a_follower_reads_a_spilled_receipt_with_its_snapshot() {
    let mut table = table();
    table.limits.inline_max = 0;
    lead(&mut table, |_| {});
    assert_eq!(landed(offer(&mut table)), (2, false));
    assert_eq!(table.asked(), "FindLeader Offer AwaitNotice Read(2)+ReadNodes");
}

#[test]
fn without_a_leader_a_commit_is_as_before() {
    let mut table = table();
    commit(&mut table, vec![append(RUN, &["a"])], Sharing::AfterLoss);
    assert_eq!(table.asked(), "Stage(2)+Read(1) Put(2) Read(1)");
    table.answer("Put", 1, TAKEN);
    commit(&mut table, vec![append(RUN, &["b"])], Sharing::AtOnce);
    assert!(table.asked().starts_with("FindLeader Stage(3)+Read(2) Put(3) FindLeader Pause"));
    assert!(table.asked().ends_with("Stage(3) Put(3) Read(2)"));
}

#[test]
fn a_loser_offers_once() {
    let mut table = table();
    table.answer("Put", 2, TAKEN);
    table.answer("FindLeader", 2, LEADER);
    let verdict = commit(&mut table, vec![append(RUN, &["a"])], Sharing::AfterLoss).remove(0);
    assert_eq!(landed(verdict), (2, false));
    assert_eq!(
        table.asked_among(&["Put", "FindLeader", "Offer", "Await", "Read(2)"]),
        "Put(2) FindLeader Offer AwaitNotice Read(2) Put(2) Read(2) Put(2)"
    );
}

#[test]
fn an_attempt_that_won_the_race_in_another_process_is_a_replay() {
    let mut table = table();
    table.before("Put", |table| drop(table.commit(append(RUN, &["a"]))));
    table.answer("FindLeader", 1, LEADER);
    lead(&mut table, |_| {});
    let verdict = commit(&mut table, vec![append(RUN, &["a"])], Sharing::AfterLoss).remove(0);
    assert_eq!(landed(verdict), (2, true));
}

#[test]
fn only_a_batch_of_plain_appends_is_offered() {
    let mut table = table();
    table.answer("FindLeader", 1, LEADER);
    let alone = Group { effect: Effect::AppendAlone, ..append(RUN, &["a"]) };
    let private = Group { is_private: true, ..append(RUN, &["c"]) };
    for (key, other) in [("b", alone), ("d", private)] {
        commit(&mut table, vec![append(RUN, &[key]), other], Sharing::AtOnce);
        assert_eq!(table.asked_among(&["FindLeader", "Offer"]), "");
    }
}

#[test]
fn what_is_bound_to_be_refused_is_not_offered() {
    let mut table = table();
    table.answer("FindLeader", 1, LEADER);
    let mut twins = append(RUN, &["a", "a"]);
    twins.tasks[1].digest = Some(Digest(2));
    commit(&mut table, vec![twins], Sharing::AtOnce);
    assert_eq!(table.asked_among(&["FindLeader"]), "");
    table.append(1);
    table.rollback(1).unwrap();
    assert!(offer(&mut table).unwrap_err().allows_restart());
}

/// Whether a one-off job is written again, if the floor was raised to 4 before `then`, and it
/// heard of snapshot `head` when it made its offer.
fn is_closed_offer_restarted(head: SnapshotId, then: fn(&mut Table)) -> bool {
    let mut table = table();
    table.limits.grace = 0;
    table.aside(|table| {
        table.append(3);
        table.raise_floor(4, false);
        then(table);
    });
    table.answer("FindLeader", 1, Response::Id(Some(head)));
    let verdict = commit(&mut table, vec![append(RUN, &[""])], Sharing::AtOnce).remove(0);
    let failure = verdict.unwrap_err();
    assert_eq!(failure.error, Error::Closed);
    failure.allows_restart()
}

#[test]
fn a_closed_offer_is_written_again_unless_its_receipt_may_be_gone() {
    assert_eq!([3, 2].map(|head| is_closed_offer_restarted(head, |_| {})), [true, false]);
}

#[test]
fn a_closed_offer_that_a_rollback_may_have_undone_is_in_doubt() {
    let roll_back = |table: &mut Table| assert_eq!(table.rollback(4), Ok(6));
    assert_eq!([5, 4].map(|head| is_closed_offer_restarted(head, roll_back)), [true, false]);
}

#[test]
fn a_process_that_finds_a_leader_gives_up_its_guests() {
    let guest = || Group { offered_above: Some(1), ..append(RUN, &["guest"]) };
    let mut table = table();
    table.answer("FindLeader", 2, LEADER);
    lead(&mut table, |_| {});
    let mut verdicts = commit(&mut table, vec![guest(), append(RUN, &["a"])], Sharing::AtOnce);
    assert_eq!(error(verdicts.remove(0)), Error::Contended);
    assert_eq!(landed(verdicts.remove(0)), (2, false));
    assert_eq!(
        error(commit(&mut table, vec![guest()], Sharing::AtOnce).remove(0)),
        Error::Contended
    );
    assert_eq!(table.asked(), "FindLeader");
}

#[test]
fn a_guest_is_published_only_above_its_id() {
    let guest = |above| Group { offered_above: Some(above), ..append(RUN, &["a"]) };
    let mut table = table();
    assert_eq!(error(table.commit(guest(2))), Error::HistoryChanged);
    assert_eq!(landed(table.commit(guest(1))), (2, false));
}

#[test]
fn after_an_offer_only_a_lasting_refusal_is_certain() {
    let mut table = table();
    table.answer("Read", 1, PERMANENT);
    let failure = offer(&mut table).unwrap_err();
    assert_eq!(failure.certainty(), Certainty::Unknown);
    assert!(!failure.allows_discard() && !failure.allows_restart() && !failure.allows_rerun());

    let mut other = append(RUN, &["a"]);
    other.tasks[0].digest = Some(Digest(2));
    lead(&mut table, move |table| drop(table.commit(other.clone())));
    let failure = offer(&mut table).unwrap_err();
    assert!(matches!(failure.error, Error::ContentChanged { .. }) && !failure.allows_discard());
    assert_eq!(failure.certainty(), Certainty::NotByThisCall);
}

#[test]
fn only_a_rollback_that_fences_an_offer_allows_a_rerun() {
    let mut table = table();
    lead(&mut table, |table| table.abort(RUN));
    let failure = offer(&mut table).unwrap_err();
    assert_eq!((failure.certainty(), failure.allows_rerun()), (Certainty::NeverCommitted, false));

    lead(&mut table, |table| assert_eq!(table.rollback(1), Ok(3)));
    let failure = offer(&mut table).unwrap_err();
    assert_eq!(failure.certainty(), Certainty::NeverCommitted);
    assert!(failure.allows_rerun() && !failure.allows_restart());
    assert!(!table.commit(append(RUN, &["a"])).unwrap_err().allows_rerun());
}

#[test]
fn offers_and_boards_of_version_1_are_read() {
    let offer = Offer { id: Uuid(5), above: 4, groups: vec![(0, append(RUN, &["a", ""]))] };
    let details = || std::collections::BTreeMap::from([("more".to_owned(), 3)]);
    let text = include_str!("../stored/offer-1.json").trim_end();
    assert_eq!(StoredOffer::encode(&offer, details()), text);
    assert_eq!(StoredOffer::decode(text.as_bytes()), Ok((offer, details())));

    let notices = Vec::from_iter(Notice::new(vec![Uuid(5)], &table().look().unwrap()));
    let board = Board { leader: Some(Uuid(6)), head: 1, count: 1, notices, ..Board::default() };
    let text = include_str!("../stored/board-1.json").trim_end();
    assert_eq!(board.encode(), text);
    assert_eq!(Board::decode(text.as_bytes()), Ok(board));
    assert_eq!(Board::decode(br#"{"version":2}"#), Err(DecodeError::Newer(2)));
    assert_eq!(stored::board_path(BranchId(1)), "_lakelatch/board-0000000000000001");
    assert_eq!(stored::offer_prefix(BranchId(1)), "0000000000000001-");
}
