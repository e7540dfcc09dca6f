//! The batches of a stream, and its positions.

use super::table::Table;
use super::*;
use crate::stored::StoredOffer;

fn batch(began: SnapshotId, attempt: u64, ranges: &[(&str, u64, u64)]) -> Group {
    let range = |&(source, start, end): &(&str, u64, u64)| SourceRange {
        source: source.into(),
        start,
        end,
        continues: false,
        note: (start == 0).then(|| "note".into()),
    };
    let advance = Advance { stream: "s".into(), ranges: ranges.iter().map(range).collect() };
    let run = advance.run(began);
    let task = Task { key: advance.key(), attempt: Attempt(attempt), ..task(run, "") };
    Group { advance: Some(advance.into()), ..Group::new(run, vec![task], Effect::Append) }
}

fn landed(verdict: Verdict) -> (SnapshotId, bool) {
    let (receipt, is_replay) = verdict.unwrap().tasks.remove(0).unwrap();
    (receipt.snapshot, is_replay)
}

fn write(table: &mut Table, ranges: &[(&str, u64, u64)]) -> Verdict {
    let began = table.look().unwrap().id();
    table.commit(batch(began, began, ranges))
}

fn sources(table: &mut Table) -> Vec<(String, u64, u64, Option<String>)> {
    let streams = table.call(|context| Locate::new(Some("s".into()), context)).unwrap();
    let sources = streams.into_values().flatten();
    sources.map(|(name, it)| (name, it.first, it.position, it.note)).collect()
}

fn seek(table: &mut Table, position: Option<u64>) -> Result<Option<SnapshotId>, Failure> {
    let positions = position.map(|position| [("a".into(), position)].into());
    table.call(|context| Seek::new("s".into(), positions, context))
}

#[test]
fn only_the_first_batch_costs_more_than_an_append() {
    let mut table = Table::of(1);
    assert_eq!(landed(write(&mut table, &[("a", 0, 5)])), (2, false));
    assert_eq!(table.asked(), "PutMark Stage(2)+Read(1) Put(2) Read(1)");
    assert_eq!(landed(write(&mut table, &[("a", 5, 6)])), (3, false));
    assert_eq!(table.asked(), "Stage(3)+Read(2) Put(3) Read(2)");
    assert_eq!(sources(&mut table), [("a".into(), 0, 6, Some("note".into()))]);
}

#[test]
fn a_batch_is_judged_whole() {
    let mut table = Table::of(1);
    write(&mut table, &[("a", 10, 20), ("b", 3, 3)]).unwrap();
    for within in [&[("a", 10, 20)][..], &[("a", 12, 15), ("b", 3, 3)], &[("a", 20, 20)]] {
        let done = write(&mut table, within).unwrap();
        assert_eq!((done.allows_discard, landed(Ok(done))), (true, (2, true)));
    }
    let mix = [("b", 3, 4), ("a", 10, 20)];
    for misfit in [&[("a", 15, 25)][..], &[("a", 21, 25)], &[("a", 9, 12)], &mix] {
        let failure = write(&mut table, misfit).unwrap_err();
        assert!(failure.allows_discard() && !failure.is_outdated());
        let Error::Misplaced { name, positions, .. } = failure.error else { panic!("{failure:?}") };
        assert_eq!((&*name, &*positions), ("a", &[("a".into(), 20), ("b".into(), 3)].into()));
    }
    assert_eq!(landed(write(&mut table, &[("a", 20, 20), ("b", 3, 4)])), (3, false));
    assert_eq!(landed(write(&mut table, &[("a", 10, 20)])), (2, true));
}

#[test]
fn consecutive_batches_share_a_snapshot() {
    let ranges = [(0, 1), (1, 3), (1, 3), (3, 4), (5, 6)];
    let groups = (0..).zip(ranges).map(|(at, (start, end))| batch(1, at, &[("a", start, end)]));
    let verdicts =
        Table::of(1).call(|context| Commit::new(groups.collect(), context, None, Sharing::Never));
    let outcomes = verdicts.into_iter().map(|it| it.is_ok().then(|| landed(it)));
    let (own, replay) = (Some((2, false)), Some((2, true)));
    assert_eq!(Vec::from_iter(outcomes), [own, own, replay, own, None]);
}

#[test]
fn a_seek_fences_the_batches_that_have_begun() {
    let mut table = Table::of(1);
    assert_eq!(seek(&mut table, None), Ok(None));
    write(&mut table, &[("a", 0, 5), ("b", 1, 2)]).unwrap();
    assert_eq!(seek(&mut table, Some(5)), Ok(Some(3)));
    assert_eq!(sources(&mut table), [("a".into(), 5, 5, None), ("b".into(), 1, 2, None)]);
    let failure = table.commit(batch(2, 0, &[("a", 5, 6)])).unwrap_err();
    assert!(failure.is_outdated() && failure.certainty() == Certainty::NotByThisCall);
    assert_eq!(seek(&mut table, None), Ok(Some(4)));
    assert_eq!(sources(&mut table), []);
}

#[test]
fn a_seek_that_another_may_hide_is_not_repeated() {
    let mut table = Table::of(1);
    table.twist("Put(", 1, |table, request| {
        table.serve(request);
        table.aside(|table| assert_eq!(seek(table, Some(2)), Ok(Some(3))));
        UNANSWERED
    });
    assert_eq!(seek(&mut table, Some(1)).unwrap_err().certainty(), Certainty::Unknown);
    assert_eq!(sources(&mut table)[0].2, 2);
}

#[test]
fn a_lost_stream_fails_closed_until_it_is_sought() {
    let mut table = Table::of(1);
    write(&mut table, &[("a", 0, 5)]).unwrap();
    table.append_foreign();
    table.log.retain(|id, _| *id == 3);
    table.known = None;
    let lost = Error::PositionsLost { stream: "s".into() };
    assert_eq!(error(table.call(|context| Locate::new(Some("s".into()), context))), lost);
    assert_eq!(error(write(&mut table, &[("a", 0, 5)])), lost);
    assert_eq!(seek(&mut table, Some(5)), Ok(Some(4)));
    assert_eq!(landed(write(&mut table, &[("a", 5, 6)])), (5, false));
}

#[test]
fn a_slow_batch_stops_counting_once_it_has_expired() {
    let mut table = Table::of(9);
    table.commit(batch(1, 0, &[("a", 0, 1)])).unwrap();
    let delays = [1, 2].map(|start| {
        table.raise_floor(table.log.len() as u64, false);
        write(&mut table, &[("a", start, start + 1)]).unwrap();
        let view = table.look().unwrap();
        let (job, nodes) = (JobId::of_stream("s"), Default::default());
        let found = view.state().ledger.find([ledger::Key::stream(job)], &nodes).unwrap();
        found.stream(job).unwrap().delay.max()
    });
    assert_eq!(delays, [9, 1]);
}

/// Tables hold these bytes for good: a change here needs a new version and a migration.
#[test]
fn the_formats_of_streams_are_pinned() {
    let mut table = Table::of(0);
    seek(&mut table, Some(0)).unwrap();
    write(&mut table, &[("a", 0, 5)]).unwrap();
    let stamp = table.log[&2].stamp().unwrap();
    let text = include_str!("../stored/stamp-2.json").trim_end();
    assert_eq!(stamp.encode(), text);
    assert_eq!(Stamp::decode(text).as_ref(), Ok(stamp));
    assert_eq!(stored::decode_mark(stored::encode_mark("s").as_bytes()).unwrap(), "s");
    assert_eq!(stored::mark_prefix(JobId::of_stream("abc")), "414140de5dae2223-");
}

#[test]
fn an_offer_carries_its_ranges() {
    let groups = vec![(0, append(run(1, 1, 1), &["a"])), (1, batch(1, 0, &[("a", 0, 5)]))];
    let mut offer = Offer { id: Uuid(5), above: 4, groups };
    let read = |offer: &Offer| StoredOffer::<()>::decode(StoredOffer::encode(offer, ()).as_bytes());
    let advances =
        |offer: &Offer| Vec::from_iter(offer.groups.iter().map(|it| it.1.advance.clone()));
    assert_eq!(advances(&read(&offer).unwrap().0), advances(&offer));
    offer.groups[1].1.advance = None;
    assert!(read(&offer).is_err());
}
