//! Live files, and the merging that must not change them.

use lakelatch_core::CodecError::Corrupt;
use lakelatch_paimon::codec::manifest::{EntryKind, ManifestEntry, ManifestMeta, encode_manifest};
use lakelatch_paimon::codec::{live_files, merge};
use proptest::prelude::*;

use crate::support::*;

const TARGET: u64 = 8 << 20;

/// Makes list records as if a manifest took 2,000 bytes and 50 more for each entry.
fn sizer() -> impl Fn(u64, u64) -> ManifestMeta {
    let (_, blank) = encode_manifest("m", &[], &plain_schema(&[])).unwrap();
    move |added, deleted| {
        let mut meta = blank.clone();
        (meta.added_files, meta.deleted_files) = (added, deleted);
        meta.size = 2000 + 50 * (added + deleted);
        meta
    }
}

/// Commits so many files at a time; returns the longest list and the rewrites per entry.
fn simulate(commits: impl Iterator<Item = u64>) -> (usize, u64) {
    let (meta, mut list) = (sizer(), Vec::new());
    let (mut longest, mut written, mut rewritten) = (0, 0, 0);
    for files in commits {
        list.push(meta(files, 0));
        written += files;
        for run in merge::plan(&list, TARGET).into_iter().rev() {
            let entries = list[run.clone()].iter().map(|meta| meta.added_files).sum();
            rewritten += entries;
            list.splice(run, [meta(entries, 0)]);
        }
        longest = longest.max(list.len());
    }
    (longest, rewritten.div_ceil(written))
}

#[test]
fn a_delete_cancels_its_add_in_any_order() {
    let entries = [delete("b"), add("c"), add("b"), add("a"), add("d"), delete("d"), delete("x")];
    assert_eq!(live_files(entries.clone()).unwrap(), [add("c"), add("a")]);
    assert_eq!(merge::entries(entries).unwrap(), [add("c"), add("a"), delete("x")]);

    let mut promoted = add("a");
    promoted.file.level = 1;
    assert_eq!(live_files([add("a"), promoted.clone(), delete("a")]).unwrap(), [promoted]);
    refused(live_files([add("a"), add("a")]), Corrupt, "\"a\" is added twice");
    refused(live_files([add("a"), delete("a"), add("a")]), Corrupt, "twice");
}

#[test]
fn the_list_stays_short_and_entries_are_seldom_rewritten() {
    let patterns: [fn(u64) -> u64; 4] =
        [|_| 1, |_| 12, |n| if n % 7 == 0 { 100 } else { 1 }, |n| 1 << (n * n / 7 % 8)];
    for pattern in patterns {
        let (longest, rewrites) = simulate((0..10_000).map(pattern));
        assert!(longest <= 40 && rewrites <= 16, "{longest} manifests, {rewrites} rewrites");
    }
    // 8^4 files pass through four tiers; each merge comes one commit after the one below it.
    assert_eq!(simulate((0..4096 + 3).map(|_| 1)).1, 4);
}

#[test]
fn thousands_of_small_manifests_merge_at_once() {
    let runs = merge::plan(&vec![sizer()(1, 0); 10_000], TARGET);
    assert_eq!(runs, [0..4093, 4093..8186, 8186..10_000]);
}

#[test]
fn full_manifests_are_rewritten_only_to_drop_dead_history() {
    let meta = sizer();
    let mut list = vec![meta(200_000, 0); 9];
    list.splice(1..1, [meta(1, 0), meta(70, 0)]);
    list.push(meta(0, 500_000));
    assert_eq!(merge::plan(&list, TARGET), vec![1..3; 1]);
    list.push(meta(0, 200_000));
    assert_eq!(merge::plan(&list, TARGET), vec![0..list.len(); 1]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn merging_never_changes_the_live_files(
        commits in prop::collection::vec((0..12_usize, 0..12_usize), 1..50),
        target in 4000..20_000_u64,
    ) {
        let (meta, mut manifests, mut expected) = (sizer(), Vec::<Vec<ManifestEntry>>::new(), Vec::new());
        for (commit, (adds, deletes)) in commits.into_iter().enumerate() {
            let gone = expected.drain(..deletes.min(expected.len()) * (commit % 2));
            let mut entries: Vec<_> = gone.map(|entry| ManifestEntry { kind: EntryKind::Delete, ..entry }).collect();
            let new: Vec<_> = (0..adds).map(|file| add(&format!("{commit}-{file}"))).collect();
            entries.extend(new.clone());
            expected.extend(new);
            manifests.push(entries);
            let list: Vec<_> = manifests.iter().map(|entries| {
                let added = entries.iter().filter(|entry| entry.kind == EntryKind::Add).count();
                meta(added as u64, (entries.len() - added) as u64)
            }).collect();
            for run in merge::plan(&list, target).into_iter().rev() {
                let merged = merge::entries(manifests[run.clone()].concat()).unwrap();
                manifests.splice(run, [merged]);
            }
        }
        prop_assert_eq!(live_files(manifests.concat()).unwrap(), expected);
    }
}
