//! Which snapshots to ask whether they hold a file. Spec: "Garbage".
//!
//! A file of ours enters the log in one known snapshot, and once it has left, only a restore brings
//! it back. So if any retained snapshot holds it, one of these does: the snapshot that it entered in,
//! the floor if that is higher, or one that lies at or below the last restore. A stream's file
//! has no receipt, so all snapshots in which it can have entered are asked.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::files::{File, Origin, Owner};
use crate::ids::SnapshotId;
use crate::log::{LogEntry, View};

/// Reading a snapshot whole costs about as much as reading what this many have changed.
const GAP_MIN: SnapshotId = 8;
/// Each span ends with a whole snapshot, so more of them are searched as one.
const SPANS_MAX: usize = 8;

/// A file that no commit can add any more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Settled {
    pub(crate) file: File,
    /// The snapshot of its task's receipt, if it has one. For a stream's file, the last in which it
    /// can have entered.
    pub(crate) committed: Option<SnapshotId>,
}

/// Runs of ids, ascending and apart.
pub(crate) type Spans = VecDeque<RangeInclusive<SnapshotId>>;

/// The spans to search for `files`, if the snapshots from `kept` up stay.
pub(crate) fn spans(files: &[Settled], view: &View, kept: SnapshotId) -> Spans {
    let (restore, head) = (last_restore(view), view.id());
    let mut wanted = Vec::new();
    for Settled { file, committed } in files {
        let (lowest, entered) = match file.origin {
            Origin::Task(_) if mutant!(IgnoreEntering) => (1, Some((1, 1))),
            Origin::Task(Owner { run, .. }) if run.job.is_stream() => {
                let lowest = run.began.saturating_add(1);
                (lowest, committed.map(|last| (lowest, last.max(lowest))))
            }
            Origin::Task(owner) => {
                (owner.run.job.bound.saturating_add(1), committed.map(|id| (id, id)))
            }
            Origin::Slot(slot) => (slot, Some((slot, slot))),
            // Another tool may use a name again.
            Origin::Scratch | Origin::Other => {
                wanted.push((1, head));
                continue;
            }
        };
        wanted.extend(entered);
        wanted.extend((lowest <= restore).then_some((lowest, restore)));
    }
    wanted.sort_unstable();
    // What lies below the floor may vanish at any moment, so no span ends there.
    let (kept, mut spans) = (kept.max(1), Spans::new());
    let ends_from = kept.max(view.state().floor);
    for (from, to) in wanted.into_iter().map(|(from, to)| (from.max(kept), to.max(ends_from))) {
        match spans.back_mut() {
            Some(last) if from < last.end().saturating_add(GAP_MIN) => {
                *last = *last.start()..=to.max(*last.end());
            }
            _ => spans.push_back(from..=to),
        }
    }
    match spans.front().zip(spans.back()) {
        Some((first, last)) if spans.len() > SPANS_MAX => [*first.start()..=*last.end()].into(),
        _ => spans,
    }
}

/// An id above which no snapshot restores an older one, and each has its receipts. Any snapshot of
/// another tool may be a restore, whatever it calls itself.
fn last_restore(view: &View) -> SnapshotId {
    let own = if mutant!(IgnoreOwnRestore) { 0 } else { view.state().epoch };
    let foreign = view.last_foreign().max(view.state().ledger.since());
    own.max(if mutant!(IgnoreForeignRestore) { 0 } else { foreign })
}

/// Whether `entry` is no zombie, given what the slot above it holds. Nothing is built on a zombie.
pub(crate) fn is_real(entry: &LogEntry, above: Option<&LogEntry>) -> bool {
    let parent = above.and_then(LogEntry::stamp).and_then(|stamp| stamp.parent);
    entry.stamp().is_none() || parent == Some(entry.uuid()) || mutant!(TrustSpanEnd)
}
