//! Scripts after each step of which a format must answer as the model's table does.

use lakelatch::TableFormat;

use lakelatch_model::table::Change::{self, *};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::pair::Pair;
use super::pair::Step::{self, *};

use crate::support::on_both_formats;

on_both_formats!(
    our_commits,
    foreign_commits_and_restores,
    tags_and_consumers,
    each_step_of_an_expiry,
    another_tools_expiry,
    a_late_put_below_a_foreign_commit,
    a_late_put_below_our_commit,
    random_scripts,
    the_same_commits_conflict_with_a_merge,
);

async fn run(format: TableFormat, changes: &[Change], then: &[Step]) {
    let steps = changes.iter().copied().map(Make).chain(then.iter().copied());
    Pair::new(format).await.run(steps).await;
}

async fn our_commits(format: TableFormat) {
    run(format, &[Append, Append, Compact, Append, Overwrite, Append], &[]).await;
}

async fn foreign_commits_and_restores(format: TableFormat) {
    let changes = [Append, ForeignAppend, ForeignAppend, Overwrite, ForeignRestore(2), Append];
    run(format, &changes, &[]).await;
    run(format, &[Append, Append, ForeignRestore(1), ForeignAppend, ForeignRestore(2)], &[]).await;
}

async fn tags_and_consumers(format: TableFormat) {
    let expiry = [Checkpoint(3), Delete(1), Delete(2), Trim(3)];
    run(format, &[Append, Tag(1), Overwrite, Consume(2), ForeignAppend, Tag(3)], &expiry).await;
}

async fn each_step_of_an_expiry(format: TableFormat) {
    let first = [Checkpoint(3), Delete(1), Delete(2), Trim(3), Checkpoint(2)];
    let second = [Checkpoint(5), Delete(3), Trim(5), Delete(4), Trim(5)];
    run(format, &[Append, Append, Overwrite, Append, Compact], &[first, second].concat()).await;
}

async fn another_tools_expiry(format: TableFormat) {
    for floor in 2..=5 {
        let changes = [Append, Overwrite, ForeignAppend, ForeignRestore(1), ForeignAppend];
        run(format, &changes, &[Make(ForeignExpire(floor))]).await;
    }
}

/// Snapshot `late` is put again after another has taken its id and has expired.
async fn late_put(format: TableFormat, late: u64, above: Change) {
    let mut pair = Pair::new(format).await;
    pair.run((0..late).map(|_| Make(Append))).await;
    pair.run([Stall, Make(Append), Make(above), Checkpoint(late + 1)]).await;
    pair.run((1..=late).map(Delete).chain([Trim(late + 1), Arrive, Make(Append)])).await;
}

async fn a_late_put_below_a_foreign_commit(format: TableFormat) {
    for late in 2..=3 {
        late_put(format, late, ForeignAppend).await;
    }
}

async fn a_late_put_below_our_commit(format: TableFormat) {
    for late in 2..=3 {
        late_put(format, late, Overwrite).await;
    }
}

async fn random_scripts(format: TableFormat) {
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut steps = vec![Make(Append)];
        for head in 1..6 {
            let restore = ForeignRestore(random.random_range(1..=head));
            let changes = [Append, Overwrite, ForeignAppend, ForeignAppend, restore];
            steps.push(Make(*changes.choose(&mut random).unwrap()));
        }
        let floor = random.random_range(2..=6);
        if random.random() {
            steps.push(Make(ForeignExpire(floor)));
        } else {
            steps.push(Checkpoint(floor));
            steps.extend((1..floor).map(Delete).chain([Trim(floor)]));
        }
        Pair::new(format).await.run(steps).await;
    }
}

/// The facts of a conflict: which files a merge matched, and which new ones it might have.
async fn the_same_commits_conflict_with_a_merge(format: TableFormat) {
    let mut outcomes = Vec::new();
    for before in [Insert(0), Insert(1)] {
        for meanwhile in [Insert(0), Insert(1), Compact, ForeignRestore(1), ForeignRestore(2)] {
            let mut pair = Pair::new(format).await;
            pair.run([Make(Insert(1)), Make(before)]).await;
            let merge = pair.begin_merge(0).await;
            pair.model.begin_merge(0);

            pair.take(Make(meanwhile)).await;
            let conflicts = merge.conflicts().await;
            assert_eq!(conflicts, pair.model.merge_conflicts(), "{before:?}, then {meanwhile:?}");
            outcomes.push(conflicts);
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
