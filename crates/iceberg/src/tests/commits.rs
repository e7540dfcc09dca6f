//! Staging snapshots, and reading them back.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use lakelatch_core::{ChangeSet, Datum, ErrorKind, ReadError, Removal, Scope};
use lakelatch_format::Sizes;
use lakelatch_protocol::Operation;
use lakelatch_protocol::storage::Path;
use serde_json::json;

use super::assert_refused;
use super::table::{LOCATION, Table, V3, edited, names};
use crate::codec::manifest::{self, Content, ContentFile, Status, tiers};
use crate::table::contents::Contents;

fn overwrite(scope: Scope) -> ChangeSet {
    ChangeSet { remove: Removal::Partitions(scope), ..ChangeSet::default() }
}

fn partition(value: i32) -> Scope {
    let mut scope = Scope::default();
    scope.add([(0, Some(Datum::Int(value)))].into());
    scope
}

#[tokio::test]
async fn appended_files_are_listed_in_commit_order_with_javas_counts() {
    let mut table = Table::new("p INT, v INT", &["p"], &[]);
    table.append(vec![table.file("b", &[2]), table.file("a", &[1])]).await;
    table.append(vec![table.file("c", &[1])]).await;
    let live = table.live().await;
    assert_eq!(names(&live), ["b", "a", "c"]);
    assert_eq!(*live[0].partition, [Some(Datum::Int(2))]);
    let keys =
        ["operation", "added-records", "total-records", "total-data-files", "total-files-size"];
    assert_eq!(table.summary(keys), ["append", "10", "30", "3", "300"]);
    assert!(table.store.paths().iter().all(|path| path.starts_with("metadata/ours-")));
}

#[tokio::test]
async fn an_empty_change_writes_a_list_of_its_own_and_keeps_the_callers_notes() {
    let mut table = Table::new("v INT", &[], V3);
    table.commit(Operation::Abort, ChangeSet::default()).await.unwrap();
    assert!(table.live().await.is_empty());
    table.append(vec![table.file("a", &[])]).await;
    let noting = |key: &str| ChangeSet {
        properties: [(key.into(), "x".into())].into(),
        ..ChangeSet::default()
    };
    table.commit(Operation::Expire, noting("note")).await.unwrap();
    assert_eq!(table.summary(["operation", "note", "total-records"]), ["append", "x", "10"]);
    assert_eq!(table.store.paths().len(), 4);
    assert_eq!(table.metadata.next_row_id, Some(10));
    assert_refused(
        table.commit(Operation::Append, noting("total-records")).await,
        "choose another key",
    );
}

#[tokio::test]
async fn an_overwrite_marks_entries_deleted_and_the_next_commit_drops_empty_manifests() {
    let mut table = Table::new("p INT, v INT", &["p"], &[]);
    table.append(vec![table.file("a", &[1]), table.file("b", &[2])]).await;
    table.append(vec![table.file("c", &[1])]).await;
    let changes = ChangeSet { add: vec![table.file("d", &[1])], ..overwrite(partition(1)) };
    table.commit(Operation::Overwrite, changes).await.unwrap();
    assert_eq!(names(&table.live().await), ["b", "d"]);
    assert_eq!(
        table.summary(["operation", "deleted-data-files", "total-files-size"]),
        ["overwrite", "2", "200"]
    );
    let manifests = table.manifests().await;
    let entries = manifest::decode(&table.read(&manifests[2].path).await).unwrap();
    let facts: Vec<_> =
        entries.iter().map(|it| (it.status, it.snapshot_id, it.sequence_number)).collect();
    assert_eq!(
        facts,
        [(Status::Deleted, Some(103), Some(1)), (Status::Existing, Some(101), Some(1))]
    );
    assert_eq!((manifests.len(), manifests[2].min_sequence_number), (3, 1));
    table.append(Vec::new()).await;
    assert_eq!(table.manifests().await.len(), 2);
}

#[tokio::test]
async fn removing_a_file_that_is_gone_conflicts() {
    let mut table = Table::new("v INT", &[], &[]);
    table.append(vec![table.file("a", &[]), table.file("b", &[])]).await;
    let read = table.live().await;
    table.replace(&read[..1], vec![table.file("c", &[])]).await.unwrap();
    assert_eq!(table.summary(["operation"]), ["replace"]);
    let error = table.replace(&read, Vec::new()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_stream_of_commits_keeps_its_list_short_its_order_and_its_row_ids() {
    let mut table = Table::new("v INT", &[], V3);
    let (expected, mut written) = (Vec::from_iter((0..150).map(|at| at.to_string())), 0);
    for name in &expected {
        table.append(vec![table.file(name, &[])]).await;
        let manifests = table.manifests().await;
        assert!(manifests.len() <= 2 * tiers::FAN_IN + 1, "{} manifests", manifests.len());
        let new =
            manifests.iter().filter(|it| it.sequence_number == table.metadata.last_sequence_number);
        written += new.map(|it| it.counts.unwrap().live_files()).sum::<u64>();
    }
    assert!(written <= 3 * 150, "{written} entries");
    let live = table.live().await;
    assert_eq!(names(&live), expected);
    for (at, file) in (0..).zip(&live) {
        assert_eq!((file.first_row_id, file.min_sequence_number), (Some(10 * at), at + 1));
    }
    assert_eq!(table.metadata.next_row_id, Some(1500));
}

#[tokio::test]
async fn a_table_can_turn_off_the_merging_of_manifests() {
    let mut table = Table::new("v INT", &[], &[("commit.manifest-merge.enabled", "false")]);
    for at in 0..12 {
        table.append(vec![table.file(&at.to_string(), &[])]).await;
    }
    assert_eq!(table.manifests().await.len(), 12);
}

#[tokio::test]
async fn the_first_commit_after_an_upgrade_gives_all_rows_ids() {
    let mut table = Table::new("v INT", &[], &[]);
    table.append(vec![table.file("a", &[]), table.file("b", &[])]).await;
    table.append(vec![table.file("c", &[])]).await;
    table.upgrade();
    let before = table.live().await;
    assert!(before.iter().all(|file| file.first_row_id.is_none()));
    table.replace(&before[..1], vec![table.file("d", &[])]).await.unwrap();
    let ids: Vec<_> = table.live().await.iter().map(|file| file.first_row_id.unwrap()).collect();
    assert_eq!((ids, table.metadata.next_row_id), (vec![20, 10, 0], Some(30)));
}

#[tokio::test]
async fn files_of_an_older_partitioning_are_told_apart_and_no_new_one_is_taken() {
    let mut table = Table::new("p INT, q INT", &["p"], &[]);
    table.append(vec![table.file("old", &[1])]).await;
    let late = table.file("late", &[1]);
    table.metadata = edited(&table.metadata, |json| {
        let part = json!({"name": "q", "transform": "identity", "source-id": 2, "field-id": 1001});
        json["partition-specs"]
            .as_array_mut()
            .unwrap()
            .push(json!({"spec-id": 1, "fields": [part]}));
        json["default-spec-id"] = 1.into();
    });
    let changes = ChangeSet { add: vec![late], ..ChangeSet::default() };
    assert_refused(table.commit(Operation::Append, changes).await, "or its partitioning");
    table.append(vec![table.file("new", &[7])]).await;
    let live = table.live().await;
    assert_eq!(
        live[0].former_partition.as_ref().unwrap().identity_values,
        [(1, Some(Datum::Int(1)))]
    );
    assert_eq!(
        (&*live[1].partition, live[1].former_partition.is_none()),
        (&[Some(Datum::Int(7))][..], true)
    );
    assert_refused(
        table.commit(Operation::Overwrite, overwrite(partition(7))).await,
        "older partitioning",
    );
    table.commit(Operation::Overwrite, overwrite(Scope::all())).await.unwrap();
    assert!(table.live().await.is_empty());
}

#[tokio::test]
async fn files_that_cannot_be_read_rightly_are_refused_by_name() {
    let inside = format!("{LOCATION}/data/f");
    let cases = [
        (inside.as_str(), "ORC", None, "format \"ORC\""),
        (&inside, "parquet", Some(vec![1]), "encrypted"),
        ("s3://lake/t2/f", "PARQUET", None, "\"s3://lake/t2/f\", which is outside"),
    ];
    for (path, format, key_metadata, words) in cases {
        let mut table = Table::new("v INT", &[], &[]);
        let file = ContentFile {
            path: path.into(),
            format: format.into(),
            key_metadata,
            ..ContentFile::default()
        };
        table.commit_foreign(0, Content::Data, vec![file]).await;
        table.append(vec![table.file("a", &[])]).await;
        assert_refused(table.try_live().await, words);
    }
}

#[tokio::test]
async fn references_skip_what_was_seen_and_fail_on_what_is_gone_only_if_strict() {
    let mut table = Table::new("v INT", &[], &[]);
    table.append(vec![table.file("a", &[]), table.file("b", &[])]).await;
    table.append(vec![table.file("c", &[])]).await;
    table.replace(&table.live().await[..1], Vec::new()).await.unwrap();
    let references = async |at: usize, is_strict, seen: &mut BTreeSet<String>| {
        let (contents, mut found) = (Contents::new(table.files.clone()), Sizes::new());
        let snapshot = &table.metadata.snapshots[at];
        contents.references(&table.metadata, snapshot, is_strict, seen, &mut found).boxed().await?;
        let found = found.into_iter().map(|(path, size)| (path.name().to_owned(), size));
        Ok::<_, ReadError>(BTreeMap::from_iter(found))
    };
    let mut seen = BTreeSet::new();
    let found = references(2, true, &mut seen).await.unwrap();
    assert!(found.keys().eq(["b", "c", "ours-2-m0.avro", "ours-3-list.avro", "ours-3-m0.avro"]));
    assert_eq!((found["b"], found["ours-3-m0.avro"]), (Some(100), None));
    let found = references(1, true, &mut seen).await.unwrap();
    assert!(found.keys().eq(["a", "b", "ours-1-m0.avro", "ours-2-list.avro"]));

    let gone = Path::parse("metadata/ours-1-m0.avro").unwrap();
    table.files.storage.delete(&gone).await.unwrap();
    let strict = references(1, true, &mut BTreeSet::new()).await;
    assert!(matches!(strict, Err(ReadError::Missing(path)) if path == gone));
    let found = references(1, false, &mut BTreeSet::new()).await.unwrap();
    assert!(found.keys().eq(["c", "ours-2-list.avro", "ours-2-m0.avro"]));
}

#[tokio::test]
async fn a_compaction_of_no_files_drops_the_entry_of_an_emptied_partition() {
    let mut table = Table::new("p INT, v INT", &["p"], &[]);
    table.append(vec![table.file("a", &[1]), table.file("b", &[2])]).await;
    let steps = [
        (Operation::Overwrite, overwrite(partition(1)), true),
        (Operation::Append, ChangeSet::default(), true),
        (Operation::Compact, ChangeSet::default(), false),
    ];
    for (operation, changes, is_named) in steps {
        table.commit(operation, changes).await.unwrap();
        let head = table.metadata.main().unwrap();
        let found = table.contents.names_deleted_values(&table.metadata, head).await.unwrap();
        assert_eq!(found, is_named, "{operation:?}");
    }
}
