//! What other tools do to the table. They take turns with us, so a commit of theirs is one step.

use crate::changes::Tombstones;
use lakelatch_protocol::{LogEntry, Origin, Request, Stamp, Uuid};

use crate::actor::Actor;
use crate::promises::Ghost;
use crate::scenario::Foreign;
use crate::serve::write;
use crate::shared::Shared;
use crate::store::{Content, DataFile, Store};

/// Takes one step of `op`, and returns whether that was its last.
pub(crate) fn step(
    op: Foreign,
    actor: &mut Actor,
    store: &mut Shared<Store>,
    ghost: &mut Ghost,
) -> bool {
    let next = Content::after(store.top());
    let copy = |entry: &LogEntry| entry.stamp().cloned();
    match op {
        Foreign::Commit => {
            let (rows, kept, values, rollbacks) = Default::default();
            let file = DataFile { origin: Origin::Other, rows, kept, values, rollbacks };
            let bit = actor.next_file();
            store.update(|store| store.write(bit, file));
            commit(Content { files: next.files | 1 << bit, ..next }, None, actor, store, ghost);
        }
        Foreign::CopyStamp => commit(next, store.head().and_then(copy), actor, store, ghost),
        Foreign::Restore(id) => {
            if let Some(target) = store.log.get(&id).cloned() {
                commit(next.restoring(&target), copy(&target), actor, store, ghost);
            }
        }
        Foreign::Tag(id) => store.update(|store| store.tags.extend(store.log.get(&id).cloned())),
        Foreign::LoseCoordinator => store.update(|store| store.coordinator = Default::default()),
        Foreign::Consume(id) => store.update(|store| store.consumer = Some(id)),
        Foreign::Expire(floor) => {
            if actor.doomed.is_empty() {
                let floor = floor.min(store.head().map_or(0, LogEntry::id));
                if store.update(|store| store.checkpoint(floor, Tombstones::Kept)) {
                    store.update(|store| {
                        store.changes.iter_mut().for_each(|it| it.cleaned_below = floor)
                    });
                    actor.doomed = store.log.range(..floor).rev().map(|it| *it.0).collect();
                }
            }
            if let Some(id) = actor.doomed.pop() {
                write(&Request::DeleteEntry(id), 0, store, ghost);
            }
        }
        Foreign::RollbackDownward(target) | Foreign::RollbackUpward(target) => {
            if actor.doomed.is_empty() && store.log.contains_key(&target) {
                actor.doomed = store.log.range(target + 1..).map(|it| *it.0).collect();
                if matches!(op, Foreign::RollbackUpward(_)) {
                    actor.doomed.reverse();
                }
            }
            if let Some(id) = actor.doomed.pop() {
                let before = store.head_content();
                store.update(|store| store.log.remove(&id));
                ghost.rolled_back(before, store, id);
            }
            ghost.is_rolling_back = !actor.doomed.is_empty();
        }
    }
    actor.doomed.is_empty()
}

fn commit(
    content: Content,
    stamp: Option<Stamp>,
    actor: &mut Actor,
    store: &mut Shared<Store>,
    ghost: &mut Ghost,
) {
    let (top, uuid) = (store.top().cloned(), Uuid(actor.next_nonce()));
    let id = top.as_ref().map_or(0, LogEntry::id) + 1;
    if store.changes.is_some() {
        store.update(|store| {
            let Some(changes) = &mut store.changes else { return };
            let carried = top.as_ref().and_then(|top| changes.stamp_of(top)).cloned();
            changes.carried.extend(carried.map(|stamp| (uuid, stamp)));
        });
    }
    let entry =
        LogEntry::new(id, uuid, stamp.filter(|_| store.changes.is_none()), content.encode());
    if store.head().and_then(LogEntry::stamp).is_some_and(|head| head.state.session.is_some()) {
        // It bypasses the coordinator, so it is no part of the table.
        store.update(|store| store.log.insert(id, entry));
    } else {
        write(&Request::Put(entry), 0, store, ghost);
    }
}
