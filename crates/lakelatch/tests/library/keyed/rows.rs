//! What keyed tables take, give and keep.

use std::time::Duration;

use futures::TryStreamExt;
use lakelatch::arrow::array::Float64Array;
use lakelatch::arrow::datatypes::Float64Type;
use lakelatch::{Depth, ErrorKind, Retention};

use super::*;
use crate::support::kind;

const PAIR: &str = "k BIGINT, v BIGINT";

#[tokio::test]
async fn bad_rows_are_named_and_leave_nothing() {
    let site = Site::new();
    let table = create(&site, "k BIGINT, v BIGINT NOT NULL", "").await;
    let [two] = pairs(&[[1, 1], [2, -1]]);
    for (rows, part) in [
        (batch(["k", "v"], &[[1, 1], [-1, 1]]), "row 3, column \"k\""),
        (with_kinds(&two, &["-D", "+I"]), "row 3, column \"v\""),
        (with_kinds(&two, &["-D", "D"]), "row 3, column \"rowkind\""),
    ] {
        let error = table.append([batch(["k", "v"], &[[0, 0]]), rows]).await.unwrap_err();
        assert!(error.to_string().contains(part) && error.row() == Some(2), "{error}");
    }
    let error = table.delete([with_kinds(&two, &["-D", "+I"])]).await.unwrap_err();
    assert!(error.to_string().contains("the row upserts") && error.row() == Some(1), "{error}");
    assert_eq!(site.paths("bucket-"), [""; 0]);

    let firsts = create(&Site::new(), PAIR, "merge-engine=first-row").await;
    assert_eq!(kind(firsts.delete(pairs(&[[1, 1]])).await), ErrorKind::Unsupported);
    let plain = Site::new().open().await;
    assert_eq!(kind(plain.delete([batch(["id"], &[[1]])]).await), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_delete_needs_only_the_key_and_compaction_drops_it() {
    let site = Site::new();
    let required = "s STRING NOT NULL, b BOOLEAN NOT NULL, l ARRAY<INT NOT NULL> NOT NULL, \
                    m MAP<INT, INT> NOT NULL, r ROW<x INT NOT NULL> NOT NULL";
    let table = create(&site, &format!("k BIGINT, {required}"), "").await;
    table.delete([batch(["k"], &[[1], [2]])]).await.unwrap();
    assert_holds::<1>(&table, &[]).await;
    table.expire(Retention::last(1)).await.unwrap();
    assert_eq!(site.paths("bucket-"), [""; 0]);
}

#[tokio::test]
async fn a_scan_may_leave_out_the_key_and_shards_hold_whole_buckets() {
    let table = create(&Site::new(), PAIR, "").await;
    let rows = |value| (0..40).map(|key| [key, key + value]).collect::<Vec<_>>();
    table.append(pairs(&rows(0))).await.unwrap();
    table.append(pairs(&rows(100))).await.unwrap();
    for exact in [None, Some(40)] {
        let mut values = Vec::new();
        for shard in 0..3 {
            values.extend(table.scan().columns(["v"]).shard(shard, 3).collect().await.unwrap());
        }
        assert_eq!(sorted(&values), (100..140).map(|value| [value]).collect::<Vec<_>>());
        let none = table.scan().columns([""; 0]).rows().await.unwrap();
        assert_eq!((none.exact_row_count(), none.shard_count()), (exact, 4));
        let batches: Vec<_> = none.try_collect().await.unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 40);
        table.compact().await.unwrap();
    }
    assert_eq!(sorted::<2>(&table.scan().snapshot(1).collect().await.unwrap()), rows(0));
}

#[tokio::test]
async fn the_files_of_every_bucket_are_swept() {
    let site = Site::new();
    let table = create(&site, PAIR, "").await;
    let rows: Vec<_> = (0..40).map(|key| [key, key]).collect();
    let job = table.begin("job").await.unwrap();
    assert_eq!(job.prepare("task", pairs(&rows)).await.unwrap().file_count(), 4);
    assert_eq!(table.clean(Duration::ZERO).await.unwrap().files.len(), 4);
    assert_eq!(site.paths("bucket-"), [""; 0]);
}

#[tokio::test]
async fn no_budget_changes_a_sum_of_floats_or_the_number_of_files() {
    let values = (0..600).map(|row| 1.0 / f64::from(row % 97 + 1));
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..600).map(|row| row * 7 % 5)));
    let values: ArrayRef = Arc::new(Float64Array::from_iter_values(values));
    let rows = RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap();
    let mut answers = Vec::new();
    for budget in ["8kb", "200kb", "64mb"] {
        let sum = "merge-engine=aggregation fields.v.aggregate-function=sum";
        let options = format!("bucket=1 write-buffer-size={budget} {sum}");
        let site = Site::new();
        let table = create(&site, "k BIGINT, v DOUBLE", &options).await;
        for start in [0, 10, 20] {
            table.append([rows.slice(start, 580)]).await.unwrap();
        }
        assert_eq!(site.paths("bucket-").len(), 3);
        for _ in 0..2 {
            let batches = table.scan().collect().await.unwrap();
            let sums = batches.iter().flat_map(|it| it.column(1).as_primitive::<Float64Type>());
            answers.push(sums.collect::<Vec<_>>());
            table.compact().await.unwrap();
        }
    }
    assert!(answers[0].len() == 5 && answers.iter().all(|it| *it == answers[0]), "{answers:?}");
}

#[tokio::test]
async fn a_nan_of_either_sign_is_above_all_numbers() {
    let function = "merge-engine=aggregation fields.v.aggregate-function";
    let (min, max) = (format!("{function}=min"), format!("{function}=max"));
    for (options, expected) in [(&*min, "1"), (&*max, "NaN"), ("sequence.field=v", "NaN")] {
        let table = create(&Site::new(), "k BIGINT, v DOUBLE", options).await;
        let keys: ArrayRef = Arc::new(Int64Array::from(vec![1; 3]));
        let values: ArrayRef = Arc::new(Float64Array::from(vec![1.0, -f64::NAN.abs(), 2.0]));
        let rows = RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap();
        table.append([rows]).await.unwrap();
        let rows = table.scan().collect().await.unwrap();
        assert_eq!(rows[0].column(1).as_primitive::<Float64Type>().value(0).to_string(), expected);
    }
}

#[tokio::test]
async fn a_sum_that_overflows_is_an_error() {
    let options = "merge-engine=aggregation fields.v.aggregate-function=sum";
    let table = create(&Site::new(), "k BIGINT, v TINYINT", options).await;
    table.append(pairs(&[[1, 100]])).await.unwrap();
    table.append(pairs(&[[1, 100]])).await.unwrap();
    let error = table.scan().collect().await.unwrap_err().to_string();
    assert!(error.contains(r#"column "v" for the key ["1"]"#), "{error}");
    assert_eq!(kind(table.compact().await), ErrorKind::InvalidInput);
    table.rollback(1).await.unwrap();
    assert_eq!(table.scan().collect().await.unwrap()[0].num_rows(), 1);
}

#[tokio::test]
async fn a_file_that_is_not_sorted_is_damage() {
    let site = Site::new();
    let table = create(&site, "k STRING", "bucket=1").await;
    let keys: ArrayRef = Arc::new(StringArray::from(vec!["key-a", "key-m", "key-n", "key-z"]));
    table.append([RecordBatch::try_from_iter([("k", keys)]).unwrap()]).await.unwrap();
    // Once in the key's copy, and once in the column.
    for _ in 0..2 {
        site.edit(&site.paths("bucket-")[0], "key-m", "key-x");
    }
    assert_eq!(kind(table.scan().collect().await), ErrorKind::Corrupt);
    assert!(table.check(Depth::Rows).await.unwrap()[0].message.contains("not sorted"));
}

#[tokio::test]
async fn another_number_of_buckets_is_refused_until_an_overwrite() {
    let site = Site::new();
    let table = create(&site, PAIR, "bucket=2").await;
    table.append(pairs(&[[1, 1]])).await.unwrap();
    let mut schema: serde_json::Value =
        serde_json::from_slice(&site.store.read("schema/schema-0").unwrap()).unwrap();
    (schema["id"], schema["options"]["bucket"]) = (1.into(), "3".into());
    site.store.write("schema/schema-1", schema.to_string().into_bytes());
    let job = table.begin_anonymous().await.unwrap();
    let task = job.prepare("task", pairs(&[[1, 2]])).await.unwrap();
    assert_eq!(kind(job.commit(&task).await), ErrorKind::Unsupported);
    let overwrite = lakelatch::CommitOptions::new().overwrite(lakelatch::Overwrite::Table);
    job.commit_with(&[task], &overwrite).await.unwrap();
    table.append(pairs(&[[1, 3]])).await.unwrap();
    assert_holds(&table, &[[1, 3]]).await;
}
