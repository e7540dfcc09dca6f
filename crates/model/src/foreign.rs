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
    let next = Content::after(if store.catalog.is_some() { store.head() } else { store.top() });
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
        Foreign::Move(id) if id == 0 || store.log.contains_key(&id) => {
            let before = store.head_content();
            store
                .update(|it| it.catalog.iter_mut().for_each(|it| it.head = (id > 0).then_some(id)));
            ghost.head_moves(before, store.head_content(), true);
        }
        Foreign::Move(_) => {}
        Foreign::Branch => {
            let entry = next_entry(next, None, actor, store);
            store.update(|store| {
                store.catalog.iter_mut().for_each(|it| it.add(&entry, it.head, false));
                store.log.insert(entry.id(), entry);
            });
        }
        Foreign::Pick(id) => {
            let added = store.log.get(&id).map_or(0, |entry| Content::of(entry).added());
            let rows = store.rows(added).fold(0, |all, rows| all | rows);
            if added != 0 && rows & next.applied == 0 {
                let content =
                    Content { files: next.files | added, applied: next.applied | rows, ..next };
                let entry = next_entry(content, None, actor, store);
                ghost.landing(store, &entry);
                store.update(|store| store.swap(&entry, true));
            }
        }
        Foreign::Remove(floor) | Foreign::Purge(floor) => {
            let forgets = matches!(op, Foreign::Purge(_));
            store.update(|store| store.remove(&Vec::from_iter(1..floor), forgets));
        }
        Foreign::RemoveOrphans => store.update(|store| {
            (store.nodes, store.pins, store.marks, store.inbox) = Default::default();
        }),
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

fn next_entry(
    content: Content,
    stamp: Option<Stamp>,
    actor: &mut Actor,
    store: &Store,
) -> LogEntry {
    let highest = store.top().map_or(0, LogEntry::id);
    let id = store.catalog.as_ref().map_or(highest, |catalog| catalog.counter) + 1;
    LogEntry::new(id, Uuid(actor.next_nonce()), stamp, content.encode())
}

fn commit(
    content: Content,
    stamp: Option<Stamp>,
    actor: &mut Actor,
    store: &mut Shared<Store>,
    ghost: &mut Ghost,
) {
    let top = store.top().cloned();
    let entry = next_entry(content, stamp.filter(|_| store.changes.is_none()), actor, store);
    let (id, uuid) = (entry.id(), entry.uuid());
    if store.changes.is_some() {
        store.update(|store| {
            let Some(changes) = &mut store.changes else { return };
            let carried = top.as_ref().and_then(|top| changes.stamp_of(top)).cloned();
            changes.carried.extend(carried.map(|stamp| (uuid, stamp)));
        });
    }
    if store.catalog.is_some() {
        ghost.landing(store, &entry);
        store.update(|store| store.swap(&entry, false));
    } else if store
        .head()
        .and_then(LogEntry::stamp)
        .is_some_and(|head| head.state.session.is_some())
    {
        // It bypasses the coordinator, so it is no part of the table.
        store.update(|store| store.log.insert(id, entry));
    } else {
        write(&Request::Put(entry), 0, store, ghost);
    }
}
