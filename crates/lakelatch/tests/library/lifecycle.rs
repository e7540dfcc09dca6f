//! Every call once, on disk, from a spawned task: that also shows that all futures are `Send`.

use std::sync::Arc;
use std::time::Duration;

use lakelatch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use lakelatch::arrow::datatypes::Int64Type;
use lakelatch::{
    CommitOptions, Definition, Depth, Overwrite, Result, Retention, Table, TableFormat,
};

use crate::support::{after_naming, on_every_format};

async fn a_table_lives_through_every_call(format: TableFormat) {
    let rows = |id: i64| {
        let ids: ArrayRef = Arc::new(Int64Array::from(vec![id]));
        [RecordBatch::try_from_iter([("id", ids)]).unwrap()]
    };
    let folder = tempfile::tempdir().unwrap();
    let life = async move {
        let mut builder = Table::builder(folder.path());
        if format == TableFormat::Iceberg {
            let folder = folder.path().to_str().unwrap();
            builder = Table::builder("db.t").catalog(format!("sqlite:{folder}/catalog.db"));
            builder = builder.catalog_option("warehouse", folder);
        }
        let table = builder.create(&Definition::parse("id BIGINT")?.format(format)).await?;
        let id = |number| after_naming(format, number);
        let job = table.begin("job").await?;
        job.write("a", rows(1)).await?;
        table.append(rows(2)).await?;
        assert_eq!(table.compact().await?.snapshot_id, Some(id(3)));
        assert!(job.write("a", rows(1)).await?.unwrap().replayed);
        assert_eq!(job.finish().await?.files.len(), 1);

        let other = table.begin_anonymous().await?;
        let task = other.prepare("b", rows(3)).await?;
        other.commit_with(&[task], &CommitOptions::new().overwrite(Overwrite::Table)).await?;
        assert_eq!(table.rollback(id(3)).await?, id(5));
        assert_eq!(table.expire(Retention::last(1)).await?.snapshots, Vec::from_iter(1..=id(4)));
        assert_eq!(table.clean(Duration::ZERO).await?.files, [""; 0]);
        assert_eq!(table.jobs().await?[0].receipts.len(), 1);
        table.abort("job").await?;
        table.reset("job").await?;
        assert_eq!(table.history().await?.len() as u64, id(4));
        assert_eq!(table.check(Depth::Rows).await?, []);
        table.scan().collect().await
    };
    let batches: Result<_> = tokio::spawn(life).await.unwrap();
    assert_eq!(batches.unwrap()[0].column(0).as_primitive::<Int64Type>().values(), &[1, 2]);
}

on_every_format!(a_table_lives_through_every_call,);
