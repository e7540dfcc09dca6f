//! Batches that move positions.

use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use lakelatch::arrow::array::RecordBatch;
use lakelatch::{
    Advanced, Certainty, Depth, ErrorKind, Offsets, Positions, Result, Retention, SnapshotKind,
    Stream, Table, TableFormat,
};
use lakelatch_testkit::Verb;

use crate::coordinated::Registered;
use crate::foreign;
use crate::support::*;

const NO_ROWS: [RecordBatch; 0] = [];

fn stream(table: &Table) -> Stream {
    table.stream("orders").unwrap()
}

/// Each offset of the source "a" is a row with that id.
async fn write(stream: &Stream, offsets: Range<u64>) -> Result<Advanced> {
    stream.write(rows(&Vec::from_iter(offsets.clone().map(|it| it as i64))), [("a", offsets)]).await
}

fn at(position: u64) -> Positions {
    [("a".into(), position)].into()
}

#[track_caller]
fn misplaced(result: Result<Advanced>) -> Positions {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.certainty()), (ErrorKind::Position, Certainty::NotByThisCall));
    error.positions().unwrap().clone()
}

async fn a_restarted_consumer_adds_no_offset_twice(format: TableFormat) {
    for site in [Site::of(format), Site::of(format).far_away()] {
        let first = stream(&site.open().await);
        let done = write(&first, 0..100).await.unwrap();
        assert_eq!((done.snapshot_id, done.rows, done.replayed), (1, 100, false));
        let second = stream(&site.open().await);
        assert_eq!(misplaced(write(&second, 0..130).await), at(100));
        assert!(write(&second, 20..70).await.unwrap().replayed);
        write(&second, 100..130).await.unwrap();
        assert_eq!(misplaced(write(&second, 131..140).await), at(130));
        assert_eq!(site.ids().await, Vec::from_iter(0..130));
        assert_eq!(site.paths("data-").len(), 2, "a refused batch has left its file");
        assert_eq!(first.table().check(Depth::Rows).await.unwrap(), []);
    }
}

async fn a_batch_without_rows_moves_its_positions(format: TableFormat) {
    let table = Site::of(format).open().await;
    let offsets = [Offsets::new("a", 5..9).note("seen"), Offsets::new("b", 3..3)];
    assert!(!stream(&table).write(NO_ROWS, offsets).await.unwrap().replayed);
    let sources = stream(&table).sources().await.unwrap();
    let found = sources.values().map(|it| (it.first, it.position, it.note.as_deref()));
    assert_eq!(Vec::from_iter(found), [(5, 9, Some("seen")), (3, 3, None)]);
    for (rows, offsets) in [
        (rows(&[1]).to_vec(), vec![Offsets::new("a", 9..9)]),
        (vec![], vec![Offsets::new("a", 9..10), Offsets::new("a", 10..11)]),
        (vec![], vec![Offsets::new("a", Range { start: 9, end: 8 })]),
        (vec![], vec![Offsets::new("", 0..1)]),
        (vec![], vec![]),
    ] {
        assert_eq!(kind(stream(&table).write(rows, offsets).await), ErrorKind::InvalidInput);
    }
}

async fn a_rollback_takes_positions_back(format: TableFormat) {
    let site = Site::of(format);
    let (consumer, other) = (stream(&site.open().await), site.open().await);
    append_each(&other, [100]).await;
    write(&consumer, 0..2).await.unwrap();
    write(&consumer, 2..4).await.unwrap();
    other.rollback(2).await.unwrap();
    assert_eq!(misplaced(write(&consumer, 4..6).await), at(2));
    other.rollback(2).await.unwrap();
    write(&consumer, 2..5).await.unwrap();
    other.rollback(1).await.unwrap();
    assert_eq!(misplaced(write(&consumer, 5..6).await), Positions::new());
    write(&consumer, 0..1).await.unwrap();
    assert_eq!(site.ids().await, [0, 100]);
}

async fn a_seek_and_a_drop_change_no_row(format: TableFormat) {
    let site = Site::of(format);
    let (table, consumer) = (site.open().await, stream(&site.open().await));
    write(&consumer, 0..2).await.unwrap();
    let early = consumer.prepare(rows(&[2]), [("a", 2..3)]).await.unwrap();
    stream(&table).seek([("a", 2)]).await.unwrap();
    assert_eq!(kind(consumer.commit(early).await), ErrorKind::Conflict);
    assert_eq!(misplaced(write(&consumer, 1..2).await), at(2));
    assert_eq!(table.streams().await.unwrap(), [("orders".into(), at(2))].into());
    stream(&table).drop().await.unwrap();
    assert_eq!(commits(&table).await[0].kind, SnapshotKind::Seek);
    assert!(table.streams().await.unwrap().is_empty() && table.jobs().await.unwrap().is_empty());
    write(&stream(&table), 1..2).await.unwrap();
    assert_eq!(site.ids().await, [0, 1, 1]);
}

async fn a_lost_reply_is_no_replay(format: TableFormat) {
    let site = Site::of(format);
    let (table, log) = site.open_recorded().await;
    log.lose_reply_next(Verb::PutIfAbsent, site.entry());
    assert!(!write(&stream(&table), 0..2).await.unwrap().replayed);
    assert_eq!((log.faults_pending(), site.ids().await), (0, vec![0, 1]));
}

async fn batches_share_snapshots_with_each_other_and_with_tasks(format: TableFormat) {
    let site = Site::of(format).far_away();
    let table = site.open().await;
    let (stream, job) = (stream(&table), table.begin("job").await.unwrap());
    let (task, mut batches) = (job.prepare("task", rows(&[4])).await.unwrap(), Vec::new());
    for id in 0..4 {
        batches.push(stream.prepare(rows(&[id as i64]), [("a", id..id + 1)]).await.unwrap());
    }
    let commits = join_all(batches.into_iter().map(|batch| stream.commit(batch)));
    let (done, receipt) = tokio::join!(commits, job.commit(&task));
    let mut done = done.into_iter().map(Result::unwrap).map(|it| (it.snapshot_id, it.replayed));
    assert!(
        done.all(|it| it == (after_naming(format, 1), false))
            && landed(receipt) == (after_naming(format, 1), false)
    );
    assert_eq!(site.ids().await, [0, 1, 2, 3, 4]);
}

async fn processes_share_snapshots(format: TableFormat) {
    let site = Site::of(format).far_away();
    site.open().await;
    let consume = async |source: u64| {
        let consumer = stream(&site.open().await);
        for at in 0..10 {
            let (rows, offsets) =
                (rows(&[(source * 10 + at) as i64]), (source.to_string(), at..at + 1));
            assert!(!consumer.write(rows, [offsets]).await.unwrap().replayed);
        }
    };
    join_all((0..8).map(consume)).await;
    assert_eq!(site.ids().await, Vec::from_iter(0..80));
    assert!(commits(&site.open().await).await.len() < 50);
}

async fn a_coordinated_table_takes_streams(format: TableFormat) {
    let (registered, table) = Registered::new(format, 100).await;
    write(&stream(&table), 0..2).await.unwrap();
    assert_eq!(misplaced(write(&stream(&registered.open().await), 1..3).await), at(2));
}

async fn state_grows_with_the_sources_and_not_with_time(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    let consumer = stream(&table);
    for at in 0..40 {
        write(&consumer, at..at + 1).await.unwrap();
    }
    assert_eq!(site.paths("ledger/").iter().filter(|it| !it.ends_with("stamp")).count(), 0);
    let many = |at: u64| (0..10_000).map(move |source| (format!("p-{source}"), at..at + 1));
    for at in 0..2 {
        consumer.write(NO_ROWS, many(at)).await.unwrap();
    }
    table
        .expire(Retention::last(1).forget_receipts().forget_jobs_idle_for(Duration::ZERO))
        .await
        .unwrap();
    let positions = misplaced(write(&stream(&site.open().await), 41..42).await);
    assert_eq!((positions.len(), positions["a"], positions["p-9999"]), (10_001, 40, 2));
    assert_eq!(table.check(Depth::Footers).await.unwrap(), []);
}

async fn expiry_alone_removes_the_files_that_compaction_replaced(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    for at in 0..3 {
        write(&stream(&table), at..at + 1).await.unwrap();
    }
    table.compact().await.unwrap();
    table.clean(Duration::ZERO).await.unwrap();
    assert_eq!((site.paths("data-").len(), commits(&table).await.len()), (4, 4));
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!((site.paths("data-").len(), site.ids().await), (1, vec![0, 1, 2]));
}

on_every_format!(
    a_restarted_consumer_adds_no_offset_twice,
    a_batch_without_rows_moves_its_positions,
    a_rollback_takes_positions_back,
    a_seek_and_a_drop_change_no_row,
    a_lost_reply_is_no_replay,
    batches_share_snapshots_with_each_other_and_with_tasks,
    processes_share_snapshots,
    state_grows_with_the_sources_and_not_with_time,
    expiry_alone_removes_the_files_that_compaction_replaced,
);
on_both_formats!(a_coordinated_table_takes_streams);

#[tokio::test(start_paused = true)]
async fn a_stream_that_another_tool_destroyed_does_not_pass_for_a_new_one() {
    let site = Site::new();
    write(&stream(&site.open().await), 0..2).await.unwrap();
    foreign::commit(&site, 2, false);
    assert_eq!(stream(&site.open().await).positions().await.unwrap(), at(2));
    site.store.remove(&snapshot_path(1));
    let table = site.open().await;
    table.stream("new").unwrap().write(NO_ROWS, [("a", 0..1)]).await.unwrap();
    assert_eq!(kind(stream(&table).positions().await), ErrorKind::EvidenceMissing);
    assert_eq!(kind(write(&stream(&table), 0..3).await), ErrorKind::EvidenceMissing);
    stream(&table).seek([("a", 2)]).await.unwrap();
    write(&stream(&table), 2..3).await.unwrap();
    assert_eq!(site.ids().await, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_prepared_replay_needs_no_column_that_has_been_dropped() {
    let table = Site::new().open().await;
    let orders = stream(&table).evolve();
    write(&orders, 0..1).await.unwrap();
    write(&orders, 1..2).await.unwrap();
    table.alter(&lakelatch::Alteration::new().drop("p")).await.unwrap();
    let prepare = async || orders.prepare(rows(&[1]), [("a", 1..2)]).await.unwrap();
    let done = orders.commit(prepare().await).await.unwrap();
    assert_eq!((done.replayed, done.rows, table.schema().fields().len()), (true, 1, 1));

    let overtaken = prepare().await;
    table.rollback(1).await.unwrap();
    assert_eq!(kind(orders.commit(overtaken).await), ErrorKind::Conflict);
    assert_eq!(orders.positions().await.unwrap(), at(1));
}
