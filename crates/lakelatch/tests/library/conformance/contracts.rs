//! Facts on which safety rests, and which the model's table has no way to get wrong.

use std::collections::BTreeMap;

use lakelatch::internal::{answer, is_same_table, store_of};
use lakelatch::{
    CommitOptions, Definition, Depth, Error, ErrorKind, Overwrite, Retention, Table, TableFormat,
};
use lakelatch_core::{ChangeSet, DeletionVector, VectorPlace};
use lakelatch_model::table::Change;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Draft, Fault, GcRoot, Origin, Request, Response};

use super::other_tool;
use super::pair::{Pair, Step};
use crate::coordinated::Registered;
use crate::support::*;

on_every_format!(
    a_question_changes_no_file,
    a_jobs_inventory_is_its_own_files,
    a_table_keeps_its_identity_and_shares_it_with_none,
    what_a_format_cannot_store_is_refused,
);
on_both_formats!(
    a_hint_changes_no_file_but_its_own,
    references_are_whole_or_an_error,
    what_no_reference_names_is_needed_by_nobody,
    a_merge_conflicts_with_what_it_could_have_matched,
    later_files_of_a_keyed_table_have_higher_sequence_numbers,
    an_abandoned_coordinator_is_not_heard
);

/// Enough commits for a checkpoint to be due, and none made.
async fn a_hint_changes_no_file_but_its_own(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    append_each(&table, [1]).await;
    (2..=101).for_each(|id| other_tool::of(format).append(&site, id));
    let before = site.files();
    for id in [1, 10, 100, 101, 500] {
        for hint in [Request::HintLatest(id), Request::HintEarliest(id)] {
            assert_eq!(answer(&table, hint).await, Response::Done);
        }
    }
    let mut after = site.files();
    let changed =
        Vec::from_iter(after.extract_if(.., |path, bytes| before.get(path) != Some(bytes)));
    assert!(changed.len() <= 2 && changed.iter().all(|(_, bytes)| bytes.len() < 20), "{changed:?}");
    assert!(before.keys().all(|path| site.store.read(path).is_some()));
    assert_eq!(site.ids().await.len(), 101);
}

async fn a_question_changes_no_file(format: TableFormat) {
    let site = Site::of(format);
    append_each(&site.open().await, 1..=3).await;
    let (table, before) = (site.open().await, site.files());
    let mut roots = vec![GcRoot::Expired(1..=3)];
    match format {
        TableFormat::Iceberg => roots.push(GcRoot::Catalog(Default::default())),
        _ => roots.extend([GcRoot::Retained(1..=3), GcRoot::Outside(Vec::new())]),
    }
    let others = [
        Request::ReadHint,
        Request::ListBelow(9),
        Request::ReadRetentionLimits,
        Request::Inventory(None),
    ];
    for request in roots.into_iter().map(Request::References).chain(others) {
        let response = answer(&table, request.clone()).await;
        assert!(!matches!(response, Response::Failed(_)), "{request:?}: {response:?}");
    }
    assert_eq!(site.files(), before);
}

/// A file that an answer leaves out may be deleted. So without any one metadata file, the answer
/// about what is kept is an error, or else names every data file that is still kept.
async fn references_are_whole_or_an_error(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    append_each(&table, [1, 2]).await;
    let tag = other_tool::of(format).tag(&site, 2).then(|| GcRoot::Outside(Vec::new()));
    let head = store_of(&table).log.read(2).await.unwrap().unwrap();
    let (data_files, mut errors) = (site.paths("data-"), 0);
    for root in [GcRoot::Entry(head)].into_iter().chain(tag) {
        for (path, bytes) in site.files().into_iter().filter(|(path, _)| !path.starts_with("tag")) {
            let table = site.open().await;
            let table = store_of(&table).audit.uncached().unwrap();
            site.store.remove(&path);
            match table.garbage.references(&root).await {
                Ok(files) => {
                    let has = |path: &String| files.iter().any(|file| file.path.as_str() == path);
                    assert!(data_files.iter().all(has), "{root:?} without {path}");
                }
                Err(_) => errors += 1,
            }
            site.store.write(&path, bytes);
        }
    }
    assert!(errors > 0);
}

/// This covers metadata too, which the model's table names in its own way.
async fn what_no_reference_names_is_needed_by_nobody(format: TableFormat) {
    let (site, other_tool) = (Site::of(format), other_tool::of(format));
    let table = site.open().await;
    for id in 1..=4 {
        overwrite(&table, id).await;
    }
    let (has_tag, has_branch) = (other_tool.tag(&site, 1), other_tool.branch(&site, 2));
    other_tool.expire(&site, 4);

    let table = site.open().await;
    let store = store_of(&table);
    let head = GcRoot::Entry(store.log.read(4).await.unwrap().unwrap());
    let mut unnamed = store.garbage.inventory(None).await.unwrap();
    for root in [head, GcRoot::Outside(Vec::new())] {
        let named = store.garbage.references(&root).await.unwrap();
        unnamed.retain(|file| named.iter().all(|it| it.path != file.path));
    }
    unnamed.iter().for_each(|file| assert!(site.store.remove(file.path.as_str())));

    assert_eq!(site.paths("data-").len(), 1 + usize::from(has_tag) + usize::from(has_branch));
    assert_eq!(site.ids().await, [4]);
    assert_eq!(site.open().await.check(Depth::Rows).await.unwrap(), []);
    if has_branch {
        let branch = site.builder().0.branch("audit").open().await.unwrap();
        assert_eq!(ids_of(&branch.scan().collect().await.unwrap()), [2]);
    }
}

async fn overwrite(table: &Table, id: i64) {
    let job = table.begin_anonymous().await.unwrap();
    let task = job.prepare("all", rows(&[id])).await.unwrap();
    job.commit_with(&[task], &CommitOptions::new().overwrite(Overwrite::Table)).await.unwrap();
}

async fn a_jobs_inventory_is_its_own_files(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    table.begin("one").await.unwrap().write("a", rows(&[1])).await.unwrap();
    drop(table.begin("two").await.unwrap().prepare("a", rows(&[2])).await.unwrap());
    let (garbage, mut owned) = (&store_of(&table).garbage, 0);
    for file in garbage.inventory(None).await.unwrap() {
        let Origin::Task(owner) = file.origin else { continue };
        assert_eq!(garbage.inventory(Some(owner.run.job)).await.unwrap(), [file]);
        owned += 1;
    }
    assert_eq!(owned, 2);
}

/// The model takes any file whose keys it does not follow for a conflict. A format knows better.
async fn a_merge_conflicts_with_what_it_could_have_matched(format: TableFormat) {
    // The table holds key 0. An append or an overwrite writes the keys -100 and 100.
    let cases = [
        (0, Change::Append, false),
        (100, Change::Append, true),
        (0, Change::ForeignAppend, true),
        (1, Change::ForeignAppend, false),
        (0, Change::Overwrite, true),
        (1, Change::Overwrite, false),
    ];
    for (key, meanwhile, expected) in cases {
        let mut pair = Pair::new(format).await;
        pair.run([Step::Make(Change::Insert(0))]).await;
        let merge = pair.begin_merge(key).await;
        pair.take(Step::Make(meanwhile)).await;
        assert_eq!(merge.conflicts().await, expected, "key {key}, then {meanwhile:?}");
    }
}

/// A merge whose source is its target is found by this, and so is another table's ticket.
async fn a_table_keeps_its_identity_and_shares_it_with_none(format: TableFormat) {
    let site = Site::of(format);
    let first = site.open().await;
    append_each(&first, 1..=3).await;
    first.compact().await.unwrap();
    first.expire(Retention::last(1)).await.unwrap();
    assert_eq!(store_of(&site.open().await).id, store_of(&first).id);
    assert!(is_same_table(&first, &site.open().await).await.unwrap());

    let copy = Site::of(format);
    site.files().into_iter().for_each(|(path, bytes)| copy.store.write(&path, bytes));
    assert!(!is_same_table(&first, &copy.open().await).await.unwrap());

    site.store.paths().iter().for_each(|path| assert!(site.store.remove(path)));
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let second = site.open().await;
    assert_ne!(store_of(&second).id, store_of(&first).id);
    assert!(!is_same_table(&first, &second).await.unwrap());
}

/// The later commit wins a key, whichever task was written first.
async fn later_files_of_a_keyed_table_have_higher_sequence_numbers(format: TableFormat) {
    let site = Site::of(format);
    let definition = Definition::parse("id BIGINT, p INT").unwrap().primary_key(["id"]);
    let created = site.builder().0.create(&definition.format(format)).await;
    if !other_tool::of(format).has_primary_keys() {
        return assert_eq!(kind(created), ErrorKind::Unsupported);
    }
    let table = created.unwrap();
    let job = table.begin("job").await.unwrap();
    let early = job.prepare("early", rows(&[1])).await.unwrap();
    let late = job.prepare("late", rows(&[1])).await.unwrap();
    let (store, mut highest, mut seen) = (store_of(&table), -1, BTreeMap::new());
    for task in [late, early] {
        let id = landed(job.commit(&task).await).0;
        let entry = store.log.read(id).await.unwrap().unwrap();
        for file in store.snapshots.files_of(&entry).await.unwrap() {
            let number = *seen.entry(file.path.clone()).or_insert_with(|| {
                assert!(file.min_sequence_number > highest);
                file.max_sequence_number
            });
            assert_eq!(number, file.max_sequence_number);
        }
        highest = store.snapshots.highest_sequence_number(&entry).await.unwrap();
        assert!(seen.values().all(|number| *number <= highest));
    }
    assert_eq!(seen.len(), 2);
}

/// The protocol takes the coordinator of a forced release to be lost, although it may still run.
async fn an_abandoned_coordinator_is_not_heard(format: TableFormat) {
    let (registered, table) = Registered::new(format, 10).await;
    let registration = store_of(&table).log.read(1).await.unwrap().unwrap();
    let session = registration.stamp().unwrap().state.session.clone().unwrap();
    let request = Request::GetCommits(session);
    assert!(matches!(answer(&table, request.clone()).await, Response::Commits(_)));
    registered.site.open().await.release_by_force().await.unwrap();
    assert!(matches!(answer(&table, request).await, Response::Failed(Fault::Permanent)));
}

async fn what_a_format_cannot_store_is_refused(format: TableFormat) {
    let site = Site::of(format);
    let table = site.open().await;
    append_each(&table, [1]).await;
    let store = store_of(&table);
    let parent = store.log.read(1).await.unwrap().unwrap();
    let mut file = store.snapshots.files_of(&parent).await.unwrap().remove(0);
    let path = Path::parse("vector").unwrap();
    file.deletes =
        Some(DeletionVector { place: VectorPlace::File { path, offset: 0, size: 1 }, rows: 1 });
    let stamp = parent.stamp().unwrap().clone();
    let draft = Draft {
        parent: Some(parent),
        id: 2,
        stamp,
        change: lakelatch_protocol::Change::None,
        nodes: Default::default(),
    };
    let before = site.files();
    let changes = ChangeSet { add: vec![file], ..ChangeSet::default() };
    let error = Error::from(store.snapshots.stage(&draft, changes, 0).await.unwrap_err());
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(site.files(), before);
}
