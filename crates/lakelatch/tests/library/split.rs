//! A task that is written in parts.

use std::sync::Arc;
use std::time::Duration;

use lakelatch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::internal::create_trial;
use lakelatch::{
    Definition, Depth, ErrorKind, Job, Prepared, Split, Table, TableFormat, WriterOptions,
};
use tempfile::TempDir;

use crate::support::on_every_format;

async fn begin(format: TableFormat) -> (TempDir, Job, Split) {
    let (folder, definition) = (tempfile::tempdir().unwrap(), Definition::parse("id BIGINT"));
    let table = create_trial(folder.path(), &definition.unwrap().format(format)).await;
    let job = table.unwrap().begin("job").await.unwrap();
    let split = job.split("rows", &WriterOptions::new()).unwrap();
    (folder, job, split)
}

/// Writes a part as another process would.
async fn part(job: &Job, split: &Split, number: u64, ids: &[i64]) -> Prepared {
    let split = serde_json::from_value(serde_json::to_value(split).unwrap()).unwrap();
    let ids: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
    let rows = [RecordBatch::try_from_iter([("id", ids)]).unwrap()];
    let part = job.part_writer(&split, number).unwrap().write_all(rows).await.unwrap();
    serde_json::from_value(serde_json::to_value(part).unwrap()).unwrap()
}

async fn assert_holds(table: &Table, ids: &[i64]) {
    let batches = table.scan().collect().await.unwrap();
    let found = batches.iter().flat_map(|it| it.column(0).as_primitive::<Int64Type>().values());
    let mut found: Vec<_> = found.copied().collect();
    // Delta keeps no order among the files of one commit.
    if table.format() == TableFormat::Delta {
        found.sort_unstable();
    }
    assert_eq!(found, ids);
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
}

async fn another_division_of_the_same_rows_is_a_replay(format: TableFormat) {
    let (_folder, job, split) = begin(format).await;
    let parts = [part(&job, &split, 0, &[1, 2]).await, part(&job, &split, 1, &[3]).await];
    let receipt = job.commit(&split.combine(&parts).unwrap()).await.unwrap().unwrap();
    assert_eq!((receipt.rows, receipt.replayed), (3, false));

    for options in [WriterOptions::new(), WriterOptions::new().replay_only()] {
        let job = job.table().begin("job").await.unwrap();
        let split = job.split("rows", &options).unwrap();
        let parts = [part(&job, &split, 7, &[2]).await, part(&job, &split, 8, &[3, 1]).await];
        assert!(job.commit(&split.combine(&parts).unwrap()).await.unwrap().unwrap().replayed);
        for fewer in [&parts[..1], &[]] {
            let error = job.commit(&split.combine(fewer).unwrap()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ContentChanged);
        }
        job.finish().await.unwrap();
    }
    assert_holds(job.table(), &[1, 2, 3]).await;
}

async fn every_sweep_removes_a_retried_part_and_keeps_the_committed_ones(format: TableFormat) {
    for sweep in ["finish", "abort", "clean"] {
        let (_folder, job, split) = begin(format).await;
        let mut parts = vec![part(&job, &split, 0, &[1]).await, part(&job, &split, 0, &[1]).await];
        parts.push(part(&job, &split, 1, &[2]).await);
        assert_eq!(job.finish().await.unwrap().files, [""; 0], "they may still be committed");
        job.commit(&split.combine(&parts).unwrap()).await.unwrap();
        // Now only an older snapshot references the committed parts.
        job.table().compact().await.unwrap();
        let removed = match sweep {
            "finish" => job.finish().await,
            "abort" => job.abort().await,
            _ => job.table().clean(Duration::from_secs(3600)).await,
        };
        assert_eq!(removed.unwrap().files.len(), 1, "{sweep}");
        assert_holds(job.table(), &[1, 2]).await;
    }
}

async fn an_abort_fences_the_task_and_removes_its_parts(format: TableFormat) {
    let (_folder, job, split) = begin(format).await;
    let parts = [part(&job, &split, 0, &[1]).await, part(&job, &split, 1, &[2]).await];
    assert_eq!(job.abort().await.unwrap().files.len(), 2);
    let error = job.commit(&split.combine(&parts).unwrap()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Aborted);
}

#[tokio::test]
async fn lone_foreign_and_disagreeing_parts_are_refused() {
    let (_folder, job, split) = begin(TableFormat::Paimon).await;
    let (own, other) = (part(&job, &split, 0, &[1]).await, job.table().begin_anonymous().await);
    let foreign = part(&job, &job.split("rows", &WriterOptions::new()).unwrap(), 1, &[2]).await;
    for (error, cause) in [
        (job.commit(&own).await.unwrap_err(), "only part 0"),
        (split.combine(&[foreign]).unwrap_err(), "not a part of this split"),
        (split.combine(&[part(&job, &split, 0, &[2]).await, own]).unwrap_err(), "different rows"),
        (other.unwrap().part_writer(&split, 0).unwrap_err(), "another run"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_holds(job.table(), &[]).await;
}

on_every_format!(
    another_division_of_the_same_rows_is_a_replay,
    every_sweep_removes_a_retried_part_and_keeps_the_committed_ones,
    an_abort_fences_the_task_and_removes_its_parts,
);
