//! Maintenance that does only what is due.

use lakelatch::arrow::array::record_batch;
use lakelatch::{Definition, Depth, Maintained, Retention, Table, TableFormat};

use crate::support::*;

async fn file_count(table: &Table) -> usize {
    table.scan().rows().await.unwrap().file_count()
}

/// Appends 71 rows one by one. The first 64 end in one file, and are rewritten twice.
async fn assert_tiered(site: &Site, definition: Definition) {
    let table = site.builder().0.create(&stored_as(definition, site.format)).await.unwrap();
    let mut merges = Vec::new();
    for id in 0..71 {
        append_each(&table, [id]).await;
        let done = table.maintain(Some(Retention::last(2))).await.unwrap().compacted;
        merges.extend((done.files_replaced > 0).then_some((id + 1, done.files_replaced)));
        assert!(file_count(&table).await <= 14);
    }
    let expected = (1..=8).map(|tier| (tier * 8, if tier == 8 { 16 } else { 8 }));
    assert_eq!(merges, Vec::from_iter(expected));
    assert_eq!((site.ids().await, site.paths("data-").len()), (Vec::from_iter(0..71), 8));
    assert_eq!(table.maintain(Some(Retention::last(2))).await.unwrap(), Maintained::default());
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

async fn a_row_is_rewritten_once_for_each_tier(format: TableFormat) {
    assert_tiered(&Site::of(format), definition(false)).await;
}

async fn several_maintain_at_once_and_expire_only_on_request(format: TableFormat) {
    let site = Site::of(format).far_away();
    let (one, other) = (site.open().await, site.open().await);
    append_each(&one, 0..9).await;
    let (first, second) = tokio::join!(one.maintain(None), other.maintain(None));
    let replaced = [first, second].map(|done| done.unwrap().compacted.files_replaced);
    assert_eq!((replaced[0] + replaced[1], commits(&one).await.len()), (9, 10));
    assert_eq!((site.ids().await, site.paths("data-").len()), (Vec::from_iter(0..9), 10));
}

on_every_format!(
    a_row_is_rewritten_once_for_each_tier,
    several_maintain_at_once_and_expire_only_on_request
);

#[tokio::test(start_paused = true)]
async fn tables_whose_files_are_ordered_have_tiers_too() {
    let plain = || definition(false);
    for definition in [
        plain().primary_key(["id"]).option("bucket", "1"),
        plain().option("bucket", "1").option("bucket-key", "id"),
        plain().option("row-tracking.enabled", "true").option("data-evolution.enabled", "true"),
    ] {
        assert_tiered(&Site::new(), definition).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_outlasts_a_merge_of_the_newest_files_and_compact_erases_it() {
    let site = Site::new();
    let keyed = uncompressed(definition(false)).primary_key(["id"]).option("bucket", "1");
    let table = site.builder().0.create(&keyed).await.unwrap();
    table.append(rows(&Vec::from_iter(0..100))).await.unwrap();
    table.compact().await.unwrap();
    for id in 0..8 {
        table.delete([record_batch!(("id", Int64, [id]))]).await.unwrap();
    }
    assert_eq!(table.maintain(None).await.unwrap().compacted.files_replaced, 8);
    assert_eq!(site.ids().await, Vec::from_iter(8..100));
    assert_eq!(table.compact().await.unwrap().files_replaced, 2);
    assert_eq!(site.ids().await, Vec::from_iter(8..100));
}

#[tokio::test(start_paused = true)]
async fn a_file_just_under_half_the_target_is_not_rewritten_on_every_pass() {
    let site = Site::new();
    let table = site.builder().0.create(&definition(false)).await.unwrap();
    table.append(rows(&Vec::from_iter(0..20_000))).await.unwrap();
    let target = 2 * (table.describe().await.unwrap().size + 300);
    let table =
        site.builder().0.option("target-file-size", target.to_string()).open().await.unwrap();
    for id in 0..7 {
        append_each(&table, [id]).await;
        assert_eq!(table.maintain(None).await.unwrap().compacted.files_replaced, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sum_that_fits_is_maintained_although_its_newest_part_would_overflow() {
    let summing =
        Definition::parse("id INT, n INT").unwrap().primary_key(["id"]).option("bucket", "1");
    let summing =
        summing.option("merge-engine", "aggregation").option("fields.n.aggregate-function", "sum");
    let table = Site::new().builder().0.create(&summing).await.unwrap();
    for id in 0..100 {
        table
            .append([record_batch!(("id", Int32, [id]), ("n", Int32, [-2_000_000_000]))])
            .await
            .unwrap();
    }
    table.compact().await.unwrap();
    for _ in 0..8 {
        table
            .append([record_batch!(("id", Int32, [0]), ("n", Int32, [300_000_000]))])
            .await
            .unwrap();
    }
    assert_eq!(table.maintain(None).await.unwrap().compacted.files_replaced, 9);
}
