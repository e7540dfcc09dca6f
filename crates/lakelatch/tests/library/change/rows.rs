//! What a change does to rows, when nothing runs beside it.

use futures::FutureExt;
use lakelatch::ErrorKind;
use lakelatch::arrow::array::{Array, Float64Array, Time64MicrosecondArray};
use lakelatch::internal::{Base, SourceDigest};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::support::{kind, sent};

#[tokio::test]
async fn random_changes_agree_with_a_map() {
    for seed in 0..9 {
        let (mut random, kind) = (StdRng::seed_from_u64(seed), KINDS[seed as usize % 3]);
        let definition = definition(kind).partition_by((seed % 4 < 2).then_some("p"));
        let (_site, table) = table_of(definition, &[]).await;
        let mut expected = Content::new();
        let actions = [Action::Count, Action::Count, Action::Mark, Action::Look, Action::Delete];
        let actions = &actions[..if kind == Kind::Evolving { 4 } else { 5 }];
        for _ in 0..8 {
            let mut pick =
                || (random.random_range(0..24), actions[random.random_range(0..actions.len())]);
            let source: BTreeMap<i64, Action> = (0..12).map(|_| pick()).collect();
            let before = expected.clone();
            for (id, action) in &source {
                match (expected.get_mut(id), action) {
                    (None, Action::Count) => {
                        drop(expected.insert(*id, (partition_of(*id), 0, None)))
                    }
                    (Some(row), Action::Count) => row.1 += 1,
                    (Some(row), Action::Mark) => row.2 = Some("marked".into()),
                    (_, Action::Delete) => drop(expected.remove(id)),
                    _ => {}
                }
            }
            let snapshot = merge(&table, &Vec::from_iter(source)).await.unwrap();
            assert!(snapshot.is_some() || before == expected, "seed {seed}");
            if random.random_bool(0.25) {
                table.compact().await.unwrap();
            }
            assert_eq!(content(&table).await, expected, "seed {seed}");
        }
        let history = table.history().await.unwrap();
        assert_eq!(history[0].total_rows, Some(expected.len() as i64), "seed {seed}");
        let sum: i64 = history.iter().map(|snapshot| snapshot.rows.unwrap()).sum();
        assert_eq!(sum, expected.len() as i64, "seed {seed}");
    }
}

#[tokio::test]
async fn only_files_with_changes_are_rewritten() {
    let (site, table) = table_of(definition(Kind::Plain), &[&[1, 2], &[3, 4], &[5]]).await;
    assert_eq!(merge(&table, &[(1, Action::Look), (9, Action::Mark)]).await.unwrap(), None);
    assert_eq!(merge(&table, &[(1, Action::Look), (3, Action::Count)]).await.unwrap(), Some(4));
    assert_eq!(site.paths("bucket-0").len(), 4);
    assert_eq!(merge(&table, &[(5, Action::Delete)]).await.unwrap(), Some(5));
    assert_eq!(site.paths("bucket-0").len(), 4);
    assert_eq!(counts(&table).await, [(1, 0), (2, 0), (3, 1), (4, 0)]);
}

#[tokio::test]
async fn a_named_change_is_replayed_before_any_work() {
    for table_kind in KINDS {
        let (_site, table) = table_of(definition(table_kind), &[&[1]]).await;
        for (tries, snapshot) in [(1, Some(2)), (0, None)] {
            let mut change =
                MergeTransaction::begin(&table, Some("count"), Some(b"one")).await.unwrap();
            assert_eq!(complete(&mut change, &[(1, Action::Count)]).await.unwrap(), tries);
            assert_eq!((change.snapshot_id(), change.is_replay()), (snapshot, tries == 0));
        }
        let mut other = MergeTransaction::begin(&table, Some("count"), Some(b"two")).await.unwrap();
        assert_eq!(kind(other.next().await), ErrorKind::ContentChanged);
        assert_eq!(counts(&table).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn other_processes_write_the_edits_and_retried_ones_are_swept() {
    for kind in KINDS {
        let (site, table) = table_of(definition(kind), &[&[1, 2]]).await;
        let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
        let ticket = serde_json::to_string(&change.next().await.unwrap().unwrap()).unwrap();
        let worker = site.builder().0.open().await.unwrap();
        let attempt =
            MergeAttempt::join(&worker, serde_json::from_str(&ticket).unwrap()).await.unwrap();
        let source = [(2, Action::Count), (3, Action::Count)];
        drop(compute(&attempt, &source).await.unwrap());
        let (edits, reads) = compute(&attempt, &source).await.unwrap();
        change.commit(sent(&edits), reads).await.unwrap();
        assert_eq!(counts(&table).await, [(1, 0), (2, 1), (3, 0)]);
        assert_eq!(site.paths("data-").len(), 3);
    }
}

#[tokio::test]
async fn bad_edits_commit_nothing_and_leave_nothing() {
    let (site, table) = table_of(definition(Kind::Plain), &[&[1, 2], &[3]]).await;
    let set = |address, name, value: ArrayRef| batch([addresses([address]), (name, value)]);
    let good = set(0, "n", longs([7]));
    for (bad, complaint) in [
        (set(0, "n", longs([8])), "edited twice"),
        (set(3, "n", longs([8])), "no row at address 3"),
        (set(2, "m", longs([8])), "same columns"),
        (set(2, "n", Arc::new(Int64Array::new_null(1))), "is null"),
        (set(2, "n", Arc::new(Float64Array::from(vec![0.5]))), "\"n\""),
        (batch([("n", longs([8]))]), ADDRESS),
    ] {
        let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
        let attempt = change.next().await.unwrap().unwrap();
        let error = edit(&attempt, vec![good.clone(), bad]).await.unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
        assert!(!change.discard().await);
    }
    let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
    let attempt = change.next().await.unwrap().unwrap();
    let first = edit(&attempt, vec![good]).await.unwrap();
    let second = edit(&attempt, vec![set(1, "n", longs([8]))]).await.unwrap();
    let committed =
        change.commit(vec![first, second], Reads::new(SourceKeys::new([0]), [], [])).await;
    assert_eq!(kind(committed), ErrorKind::InvalidInput);
    assert_eq!((site.paths("bucket-0").len(), table.history().await.unwrap().len()), (2, 2));
}

#[tokio::test]
async fn an_update_moves_a_row_to_its_new_partition() {
    let (_site, table) = table_of(definition(Kind::Plain).partition_by(["p"]), &[&[3, 6]]).await;
    let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
    let attempt = change.next().await.unwrap().unwrap();
    let edits = edit(&attempt, vec![batch([addresses([1]), ("p", longs([5]))])]).await.unwrap();
    change.commit(vec![edits], Reads::new(SourceKeys::new([0]), [], [])).await.unwrap();
    assert_eq!(content(&table).await, [(3, (0, 0, None)), (6, (5, 0, None))].into());
    let partitions = Base::pin(&table, None).await.unwrap().statistics(1).unwrap().min;
    assert_eq!(partitions.as_primitive::<Int32Type>().values(), &[0, 5]);
}

/// The file is large enough to be rewritten in two pieces, and has two row groups.
#[tokio::test]
async fn a_large_file_is_rewritten_in_pieces() {
    let definition = uncompressed(Definition::parse("b BOOLEAN").unwrap());
    let (_site, table) = table_of(definition, &[]).await;
    let flags = |count, value| -> ArrayRef { Arc::new(BooleanArray::from(vec![value; count])) };
    table
        .append([600_000, 500_000, 100_000].map(|rows| batch([("b", flags(rows, false))])))
        .await
        .unwrap();
    for changed in [vec![599_999, 600_000, 1_199_999], vec![0]] {
        let mut change = MergeTransaction::begin(&table, None, None).await.unwrap();
        let attempt = change.next().await.unwrap().unwrap();
        let last =
            attempt.base().read(1_199_990..u64::MAX, &[], true).try_collect::<Vec<_>>().await;
        assert_eq!(last.unwrap(), [batch([addresses(1_199_990..1_200_000)])]);
        let rows = batch([("b", flags(changed.len(), true)), addresses(changed)]);
        let edits = edit(&attempt, vec![rows]).await.unwrap();
        change.commit(vec![edits], Reads::new(SourceKeys::new([]), [], [])).await.unwrap();
    }
    let (base, mut set) = (Base::pin(&table, None).await.unwrap(), Vec::new());
    for rows in base.read(0..u64::MAX, &[0], true).try_collect::<Vec<_>>().await.unwrap() {
        let found = rows["b"].as_boolean().values().set_indices();
        set.extend(found.map(|at| rows[ADDRESS].as_primitive::<UInt64Type>().value(at)));
    }
    // The first half was rewritten last, so it now comes second.
    assert_eq!((base.file_groups().len(), set), (2, vec![0, 599_999, 600_000, 1_199_999]));
}

#[tokio::test]
async fn statistics_follow_the_newest_file_of_each_column() {
    let (_site, table) = table_of(definition(Kind::Evolving), &[&[1, 4], &[7]]).await;
    merge(&table, &[(4, Action::Count)]).await.unwrap();
    let base = Base::pin(&table, None).await.unwrap();
    let [id, n, s] = [0, 2, 3].map(|column| base.statistics(column).unwrap());
    assert_eq!([id.min, id.max, n.min, n.max], [[1, 7], [4, 7], [0, 0], [1, 0]].map(longs));
    assert_eq!((s.min.null_count(), s.null_counts), (2, UInt64Array::from(vec![2, 1])));
}

#[test]
fn a_source_is_told_by_its_names_and_values_alone() {
    let digest = |batches: &[RecordBatch]| {
        let mut digest = SourceDigest::default();
        batches.iter().for_each(|batch| digest.add(batch).now_or_never().unwrap().unwrap());
        sent(&digest).to_bytes()
    };
    let times =
        |values: &[i64]| -> ArrayRef { Arc::new(Time64MicrosecondArray::from(values.to_vec())) };
    let whole = digest(&[batch([("a", longs([1, 2])), ("rowkind", times(&[3, 4]))])]);
    let narrow = batch([("rowkind", times(&[4])), ("a", Arc::new(Int32Array::from(vec![2])))]);
    assert_eq!(whole, digest(&[narrow, batch([("a", longs([1])), ("rowkind", times(&[3]))])]));
    assert_ne!(whole, digest(&[batch([("a", longs([1, 2])), ("rowkind", times(&[4, 3]))])]));
    assert_ne!(whole, digest(&[batch([("b", longs([1, 2])), ("rowkind", times(&[3, 4]))])]));
    // Receipts keep it, so it must never change.
    assert_eq!(u128::from_le_bytes(whole), 192_848_021_070_155_175_979_190_483_258_667_491_857);
}
