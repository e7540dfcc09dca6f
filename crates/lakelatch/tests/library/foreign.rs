//! Another tool's commits, expiry and rollback, staged on the files.

use lakelatch::{Certainty, Depth, ErrorKind};
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::{layout, manifest};
use lakelatch_testkit::Verb;

use crate::support::*;

/// Makes snapshot `id` as another tool would. It may add a copy of the first data file.
pub(crate) fn commit(site: &Site, id: u64, adds_file: bool) {
    let read = |name: &str| site.store.read(&layout::manifest(name)).unwrap();
    let mut snapshot = site.snapshot(id - 1);
    let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
    let base = lists.map(|name| manifest::decode_list(&read(name)).unwrap()).concat();
    let mut delta = Vec::new();
    if adds_file {
        let mut entry = manifest::decode_manifest(&read(&base[0].name)).unwrap().remove(0);
        let bytes = site.store.read(&format!("bucket-0/{}", entry.file.name)).unwrap();
        entry.file.name = format!("data-foreign-{id}.parquet");
        site.store.write(&format!("bucket-0/{}", entry.file.name), bytes);
        *snapshot.total_record_count.as_mut().unwrap() += entry.file.rows as i64;
        let schema = SchemaFile::decode(&site.store.read("schema/schema-0").unwrap()).unwrap();
        let (bytes, meta) =
            manifest::encode_manifest(&format!("m-{id}"), &[entry], &schema).unwrap();
        site.store.write(&layout::manifest(&meta.name), bytes);
        delta.push(meta);
    }
    let write = |name: String, metas| {
        site.store.write(&layout::manifest(&name), manifest::encode_list(metas).unwrap());
        (name, None)
    };
    (snapshot.base_manifest_list, snapshot.base_manifest_list_size) =
        write(format!("b-{id}"), &base);
    (snapshot.delta_manifest_list, snapshot.delta_manifest_list_size) =
        write(format!("d-{id}"), &delta);
    (snapshot.id, snapshot.uuid) = (id, None);
    snapshot.properties.clear();
    site.put_snapshot(&snapshot);
}

fn delete(site: &Site, ids: std::ops::RangeInclusive<u64>) {
    ids.for_each(|id| assert!(site.store.remove(&snapshot_path(id))));
}

#[tokio::test(start_paused = true)]
async fn replays_are_found_below_foreign_commits_and_fail_closed_once_those_expire() {
    let site = Site::new();
    let write = async || site.open().await.begin("job").await?.write("a", rows(&[1])).await;
    write().await.unwrap();
    (2..=3).for_each(|id| commit(&site, id, false));
    assert_eq!(landed(write().await), (1, true));
    delete(&site, 1..=2);
    let error = write().await.unwrap_err();
    assert_eq!((error.kind(), error.certainty()), (ErrorKind::EvidenceMissing, Certainty::Unknown));
    append_each(&site.open().await, [2]).await;
    assert_eq!((kind(write().await), site.ids().await), (ErrorKind::EvidenceMissing, vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn no_task_lands_at_a_reused_id_below_its_bound() {
    let site = Site::new();
    let table = site.open().await;
    append_each(&table, 1..=3).await;
    let job = table.begin("job").await.unwrap();
    delete(&site, 2..=3);
    assert_eq!(kind(job.write("a", rows(&[9])).await), ErrorKind::HistoryChanged);
    append_each(&table, 4..=6).await;
    assert_eq!(landed(job.write("a", rows(&[9])).await), (5, false));
    delete(&site, 1..=4);
    assert_eq!(landed(job.write("a", rows(&[9])).await), (5, true));
    assert_eq!(site.ids().await, [1, 4, 5, 6, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_cached_head_neither_undoes_a_foreign_rollback_nor_hides_it() {
    let site = Site::new();
    let table = site.open().await;
    append_each(&table, [1]).await;
    let job = table.begin("job").await.unwrap();
    job.write("a", rows(&[2])).await.unwrap();
    job.write("b", rows(&[3])).await.unwrap();
    delete(&site, 2..=3);
    assert_eq!(landed(job.write("c", rows(&[4])).await), (2, false));
    assert_eq!(kind(job.finish().await), ErrorKind::HistoryChanged);
    delete(&site, 2..=2);
    assert_eq!(landed(job.write("c", rows(&[4])).await), (2, false));
    assert_eq!(site.ids().await, [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_late_put_below_a_foreign_snapshot_lends_it_no_receipts() {
    let site = Site::new();
    let ((table, log), other) = (site.open_recorded().await, site.open().await);
    append_each(&table, [1]).await;
    let job = table.begin("job").await.unwrap();
    let held = log.hold_next(Verb::PutIfAbsent, "snapshot-");
    let late = interrupt(held, job.write("u", rows(&[3])), async {
        other.begin("job").await.unwrap().write("t", rows(&[2])).await.unwrap();
        commit(&site, 3, false);
        delete(&site, 1..=2);
    });
    assert_eq!(kind(late.await), ErrorKind::EvidenceMissing);
    assert_eq!(kind(job.write("t", rows(&[2])).await), ErrorKind::EvidenceMissing);
    assert_eq!(site.ids().await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_hint_only_costs_time() {
    for hint in ["1", "2", "99", "0", "-1", "", "18446744073709551615"] {
        let site = Site::new();
        append_each(&site.open().await, 1..=4).await;
        site.store.write("snapshot/LATEST", hint);
        assert_eq!(site.ids().await, [1, 2, 3, 4]);
        assert_eq!(landed(site.open().await.append(rows(&[5])).await), (5, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_manifest_with_a_newer_writers_field_is_never_rewritten() {
    let site = Site::new();
    append_each(&site.open().await, [0]).await;
    let newer = site.paths("manifest-lls").remove(0);
    site.edit(&newer, "_CREATION_TIME", "_FUTURE_FIELDS");
    let table = site.open().await;
    append_each(&table, 1..20).await;
    let list = site.store.read(&layout::manifest(&site.snapshot(20).base_manifest_list)).unwrap();
    let list = manifest::decode_list(&list).unwrap();
    assert!(layout::manifest(&list[0].name) == newer && list.len() < 8, "{list:?}");
    assert_eq!(
        (site.ids().await, table.check(Depth::Rows).await.unwrap()),
        ((0..20).collect(), vec![])
    );
    table.compact().await.unwrap();
    let refusal = table.rollback(1).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Unsupported && refusal.to_string().contains("_FUTURE_FIELDS")
    );
}
