//! What a caller names: options, the partitions of an overwrite, and the columns of a scan.

use lakelatch::arrow::array::record_batch;
use lakelatch::{
    CommitOptions, Definition, ErrorKind, Overwrite, Partition, TableFormat, WriterOptions,
};

use crate::support::*;

async fn an_option_that_a_handle_would_ignore_is_refused(format: TableFormat) {
    let site = Site::of(format);
    let (own, stored, other) = match format {
        TableFormat::Paimon => {
            (("manifest.compression", "snappy"), ("owner", "us"), ("delta.checkpointInterval", "5"))
        }
        TableFormat::Iceberg => {
            (("file.compression", "snappy"), ("owner", "us"), ("delta.checkpointInterval", "5"))
        }
        _ => (
            ("delta.checkpointInterval", "5"),
            ("delta.appendOnly", "true"),
            ("manifest.compression", "snappy"),
        ),
    };
    let definition = stored_as(definition(false), format).option(stored.0, stored.1);
    let with = |(key, value): (&str, &str)| site.builder().0.option(key, value);
    let refused = [
        ("target-filesize", "1mb"),
        ("fields.idd.stats-mode", "full"),
        ("delta.checkpointInterval", "0"),
        (stored.0, "false"),
        other,
    ];
    for option in refused {
        assert_eq!(kind(with(option).create(&definition).await), ErrorKind::InvalidInput);
        assert_eq!(site.paths(""), [""; 0]);
    }
    with(stored).create(&definition).await.unwrap();
    for option in refused {
        let error = with(option).open().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(option.0), "{error}");
    }
    let taken = [("target-file-size", "1mb"), ("fields.id.stats-mode", "full"), ("bucket", "-1")];
    for option in taken.into_iter().chain([own, stored]) {
        assert_eq!(with(option).open().await.unwrap().options()[option.0], option.1);
    }
}

async fn a_partition_is_named_by_column_and_value(format: TableFormat) {
    let site = Site::of(format);
    let definition = Definition::parse("id BIGINT, a STRING, `a=b` INT").unwrap();
    let definition = stored_as(definition.partition_by(["a", "a=b"]), format);
    let table = site.builder().0.create(&definition).await.unwrap();
    let rows = record_batch!(
        ("id", Int64, [1, 2, 3, 4]),
        ("a", Utf8, [Some("b=1"), Some("x"), None, Some("null")]),
        ("a=b", Int32, [0, 1, 2, 3])
    );
    table.append([rows]).await.unwrap();
    let clear = async |partition| {
        let options = CommitOptions::new().overwrite(Overwrite::Partitions(vec![partition]));
        table.begin_anonymous().await.unwrap().commit_with(&[], &options).await
    };
    let all = Partition::new;
    for wrong in [all(), all().value("id", 1), all().value("a=b", "x"), all().null("a").null("a")] {
        assert_eq!(kind(clear(wrong).await), ErrorKind::InvalidInput);
    }
    let steps: [(_, &[i64]); 3] = [
        (all().value("a", "b=1"), &[2, 3, 4]),
        (all().null("a"), &[2, 4]),
        (all().value("a=b", 1).value("a", "x"), &[4]),
    ];
    for (partition, left) in steps {
        clear(partition).await.unwrap();
        assert_eq!(site.ids().await, left);
    }
}

async fn a_scan_finds_a_column_in_any_case(format: TableFormat) {
    let definition = stored_as(Definition::parse("id BIGINT, `Émis` INT").unwrap(), format);
    let table = Site::of(format).builder().0.create(&definition).await.unwrap();
    table.append([record_batch!(("id", Int64, [1]), ("Émis", Int32, [2]))]).await.unwrap();
    let found = table.scan().columns(["émis", "ID"]).collect().await.unwrap();
    assert_eq!(found, [record_batch!(("Émis", Int32, [2]), ("id", Int64, [1])).unwrap()]);
}

async fn an_append_that_may_only_replay_writes_nothing(format: TableFormat) {
    for site in [Site::of(format), Site::of(format).far_away()] {
        let (table, options) = (site.open().await, WriterOptions::new().replay_only());
        assert!(table.append_with(rows(&[1]), &options).await.is_err());
        assert_eq!((site.ids().await, site.paths(".parquet")), (vec![], vec![]));
    }
}

on_every_format!(
    a_scan_finds_a_column_in_any_case,
    an_append_that_may_only_replay_writes_nothing,
    an_option_that_a_handle_would_ignore_is_refused,
    a_partition_is_named_by_column_and_value,
);
