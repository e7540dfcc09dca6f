//! Row ids and column files.

use lakelatch::ErrorKind;
use lakelatch_paimon::codec::manifest::{self, DataFileMeta};
use lakelatch_paimon::codec::{layout, live_files};
use lakelatch_testkit::Verb;

use super::Action::{Count, Delete, Mark};
use super::*;
use crate::support::{ids_of, interrupt, kind};

/// The live files of a snapshot.
fn files(site: &Site, id: u64) -> Vec<DataFileMeta> {
    let (snapshot, read) =
        (site.snapshot(id), |name: &str| site.store.read(&layout::manifest(name)).unwrap());
    let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
    let metas = lists.into_iter().flat_map(|list| manifest::decode_list(&read(list)).unwrap());
    let entries = metas.flat_map(|meta| manifest::decode_manifest(&read(&meta.name)).unwrap());
    live_files(entries).unwrap().into_iter().map(|entry| entry.file).collect()
}

/// For each live file: its first row id, rows, highest sequence number and columns.
fn ranges(site: &Site, id: u64) -> Vec<String> {
    let describe = |file: DataFileMeta| {
        let columns = file.write_columns.map_or("*".into(), |names| names.join(","));
        format!(
            "{}+{} @{} {columns}",
            file.first_row_id.unwrap(),
            file.rows,
            file.max_sequence_number
        )
    };
    files(site, id).into_iter().map(describe).collect()
}

#[tokio::test]
async fn ids_are_given_at_commit_and_kept_for_good() {
    let (site, table) = table_of(definition(Kind::Evolving), &[&[1, 2], &[3]]).await;
    merge(&table, &[(2, Count), (4, Count)]).await.unwrap();
    assert_eq!(ranges(&site, 3), ["0+2 @1 *", "2+1 @2 *", "0+2 @3 n", "3+1 @3 *"]);
    table.compact().await.unwrap();
    assert_eq!(ranges(&site, 4), ["0+4 @3 *"]);
    let ids = table.scan().columns(["id"]).collect().await.unwrap();
    assert_eq!(ids[0]["id"].as_primitive::<Int64Type>().values(), &[1, 2, 3, 4]);
    table.rollback(1).await.unwrap();
    table.append([new_rows(&[5])]).await.unwrap();
    assert_eq!(ranges(&site, 6), ["0+2 @1 *", "4+1 @6 *"]);
    assert_eq!(site.snapshot(6).next_row_id, Some(5));

    // The gap in the ids cannot be closed.
    assert_eq!(table.compact().await.unwrap().snapshot_id, None);
    let history = table.history().await.unwrap();
    let counts: Vec<_> =
        history.iter().map(|it| (it.rows.unwrap(), it.total_rows.unwrap())).collect();
    assert_eq!(counts, [(1, 3), (-2, 2), (0, 4), (1, 4), (1, 3), (2, 2)]);
}

#[tokio::test]
async fn a_shard_holds_a_range_with_all_its_files() {
    let (_site, table) = table_of(definition(Kind::Evolving), &[&[1, 2], &[3]]).await;
    merge(&table, &[(1, Count)]).await.unwrap();
    merge(&table, &[(2, Mark)]).await.unwrap();
    for (index, ids, file_count) in [(0, &[1, 2][..], 3), (1, &[3], 1)] {
        let rows = table.scan().shard(index, 2).rows().await.unwrap();
        assert_eq!((rows.stored_row_count(), rows.file_count()), (ids.len() as u64, file_count));
        assert_eq!(ids_of(&rows.try_collect::<Vec<_>>().await.unwrap()), ids);
    }
}

#[tokio::test]
async fn a_compaction_gives_way_to_a_column_update() {
    let (site, table) = table_of(definition(Kind::Evolving), &[&[1], &[2]]).await;
    let (builder, log) = site.builder();
    let compactor = builder.open().await.unwrap();
    let held = log.hold_next(Verb::PutIfAbsent, "snapshot-");
    let update = async { assert_eq!(merge(&table, &[(2, Count)]).await.unwrap(), Some(3)) };
    let compacted = interrupt(held, compactor.compact(), update).await.unwrap();
    assert_eq!((compacted.files_replaced, compacted.files_written), (3, 1));
    assert_eq!(counts(&table).await, [(1, 0), (2, 1)]);
}

#[tokio::test]
async fn what_column_files_cannot_say_is_refused() {
    let (_site, table) = table_of(definition(Kind::Evolving).partition_by(["p"]), &[&[1]]).await;
    assert_eq!(kind(merge(&table, &[(1, Delete)]).await), ErrorKind::Unsupported);
    let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
    let attempt = change.next().await.unwrap().unwrap();
    let set = |p| vec![batch([addresses([0]), ("p", longs([p])), ("n", longs([7]))])];
    assert_eq!(kind(edit(&attempt, set(2)).await), ErrorKind::Unsupported);
    let edits = edit(&attempt, set(1)).await.unwrap();
    change.commit(vec![edits], Reads::new(SourceKeys::new([0]), [], [])).await.unwrap();
    assert_eq!(content(&table).await, [(1, (1, 7, None))].into());
}

#[tokio::test]
async fn row_tracking_alone_takes_only_new_rows() {
    let tracked = definition(Kind::Plain).option("row-tracking.enabled", "true");
    let (site, table) = table_of(tracked, &[&[1]]).await;
    merge(&table, &[(2, Count)]).await.unwrap();
    assert_eq!(ranges(&site, 2), ["0+1 @1 *", "1+1 @2 *"]);
    assert_eq!(kind(merge(&table, &[(1, Count)]).await), ErrorKind::Unsupported);
    assert_eq!(kind(table.compact().await), ErrorKind::Unsupported);
    let untracked = site.builder().0.option("row-tracking.enabled", "false").open().await;
    assert_eq!(kind(untracked), ErrorKind::Unsupported);
    let without_ids = definition(Kind::Plain).option("data-evolution.enabled", "true");
    assert_eq!(kind(Site::new().builder().0.create(&without_ids).await), ErrorKind::InvalidInput);
}
