//! Answers the procedures' requests from the simulated table, as the real driver does from storage.

use crate::changes::Tombstones;
use lakelatch_protocol::{
    Change, Draft, Fault, GcRoot, Guard, LogEntry, Operation, Origin, PutReply, Request, Response,
};

use crate::actor::Actor;
use crate::promises::{Event, Ghost, Promise};
use crate::shared::Shared;
use crate::store::{Content, Store, path};
use crate::values::{self, Values};

/// Whether the answer is the same whenever it is given, so that it needs no step of its own.
pub(crate) fn is_local(request: &Request, store: &Store) -> bool {
    match request {
        Request::Pause(_) | Request::HintLatest(_) | Request::HintEarliest(_) => true,
        Request::FindLeader { .. } => true,
        Request::Carried { .. }
        | Request::Checkpoint(_)
        | Request::OfferCheckpoint(_)
        | Request::TrimLog(_) => store.changes.is_none(),
        Request::Continues { .. } => !store.is_perishable(),
        Request::Stage(draft) if matches!(draft.change, Change::Restore(_)) => false,
        Request::Stage(_) | Request::Differences { .. } | Request::References(GcRoot::Entry(_)) => {
            !store.is_perishable()
        }
        _ => false,
    }
}

/// Whether a lost or late reply can hide an effect.
pub(crate) fn is_write(request: &Request) -> bool {
    matches!(
        request,
        Request::Put(_)
            | Request::PutPin { .. }
            | Request::PutMark { .. }
            | Request::PutSchema { .. }
            | Request::Offer(_)
            | Request::Swap(_)
            | Request::Remove(_)
            | Request::Register { .. }
            | Request::Ratify { .. }
            | Request::Copy(_)
            | Request::MarkBackfilled { .. }
            | Request::ProposePin { .. }
            | Request::CopyPin { .. }
            | Request::DeleteEntry(_)
            | Request::DeleteGuard(_)
            | Request::DeleteFiles(_)
    )
}

/// The answer to a write whose reply does not come.
pub(crate) fn unanswered(request: &Request) -> Response {
    match request {
        Request::Put(_)
        | Request::PutPin { .. }
        | Request::PutSchema { .. }
        | Request::Swap(_)
        | Request::Ratify { .. }
        | Request::Copy(_)
        | Request::CopyPin { .. } => Response::Put(PutReply::Unknown),
        _ => Response::Failed(Fault::Transient),
    }
}

pub(crate) fn serve(
    request: &Request,
    actor: &Actor,
    store: &mut Shared<Store>,
    ghost: &mut Ghost,
) -> Response {
    let readable = |entries: &[&LogEntry], answer| {
        let is_whole = entries.iter().all(|entry| store.is_readable(entry));
        if is_whole { Response::Bool(answer) } else { Response::Failed(Fault::Vanished) }
    };
    let response = match request {
        Request::ReadHint | Request::ListHighest => Response::Id(store.top().map(LogEntry::id)),
        Request::ListBelow(id) => {
            let is_held =
                |id| store.catalog.is_some() && store.tags.iter().any(|tag| tag.id() == id);
            Response::Ids(
                store.log.range(..id).map(|it| *it.0).filter(|id| !is_held(*id)).collect(),
            )
        }
        Request::Load(of) => Response::Ancestry(Box::new(store.ancestry(*of))),
        Request::Read(id) => Response::Entry(store.log.get(id).cloned()),
        Request::Continues { child, parent } if let Some(changes) = &store.changes => changes
            .continues(child, parent, &store.log)
            .map_or_else(Response::Failed, Response::Bool),
        Request::Continues { child, parent } => {
            let content = Content::of(child);
            readable(&[parent], content.base == Content::of(parent).files && !content.restores)
        }
        Request::Differences { head, .. } if store.is_readable(head) => {
            Response::Differences(actor.footprint.differences(Content::of(head).files, store))
        }
        Request::Differences { .. } => Response::Failed(Fault::Vanished),
        Request::Carried { top, lowest } => match &store.changes {
            Some(_) if Content::of(lowest).restores => Response::Stamp(None),
            Some(_) if !store.is_readable(top) => Response::Failed(Fault::Vanished),
            changes => Response::Stamp(changes.as_ref().and_then(|it| it.stamp_of(top)).cloned()),
        },
        Request::Checkpoint(id) if store.changes.is_some() => {
            let is_made = store.update(|store| store.checkpoint(*id, Tombstones::Dropped));
            if is_made { Response::Done } else { Response::Failed(Fault::Vanished) }
        }
        Request::OfferCheckpoint(id) if store.changes.is_some() => {
            store.update(|store| store.checkpoint(*id, Tombstones::Kept));
            ghost.check_files(store);
            Response::Done
        }
        Request::TrimLog(floor) if store.changes.is_some() => {
            store.update(|Store { changes, log, .. }| {
                changes.as_mut().map(|it| it.trim(*floor, log))
            });
            ghost.check_files(store);
            Response::Done
        }
        Request::GetCommits(_) if !store.coordinator.is_used() => {
            Response::Failed(Fault::Permanent)
        }
        Request::GetCommits(session) => Response::Commits(store.coordinator.commits(session)),
        Request::ReadNodes(names) => {
            ghost.note(Event::NodeRead, true);
            let nodes = names.iter().map(|name| Some((*name, store.nodes.get(name)?.clone())));
            nodes.collect::<Option<_>>().map_or(Response::Failed(Fault::Vanished), Response::Nodes)
        }
        Request::ReadPin { name, slot } => {
            Response::Job(store.pins.get(&(name.clone(), *slot)).copied())
        }
        Request::ReadMarks(_) => Response::Id(store.marks.first().copied()),
        Request::FindChange(Some(head)) if store.changes.is_some() && !store.is_readable(head) => {
            Response::Failed(Fault::Vanished)
        }
        Request::FindChange(head) => {
            Response::Standing(store.standing(head.as_ref(), actor.change))
        }
        Request::FindMissing(tasks) => {
            let is_missing = |file: u32| store.present & 1 << file == 0;
            let missing = tasks.iter().filter(|at| is_missing(actor.groups[at.group][at.task]));
            Response::Tasks(missing.copied().collect())
        }
        Request::FindLeader { .. } => Response::Id(Some(actor.leaders_head)),
        Request::AwaitNotice(_) => Response::Notice(store.board.clone()),
        Request::Stage(draft) => stage(draft, actor, store, ghost),
        Request::Inventory(job) => Response::Files(store.inventory(*job)),
        Request::References(root) => {
            store.references(root).map_or_else(Response::Failed, Response::Files)
        }
        Request::ReadRetentionLimits => Response::RetentionLimits(store.retention_limits()),
        Request::ReadGarbage => {
            ghost.note(Event::ExpiryResumed, !store.garbage.is_empty());
            let files = store.garbage.values().flat_map(|files| files.iter().cloned()).collect();
            Response::Garbage { lists: store.garbage.keys().cloned().collect(), files }
        }
        Request::SaveGarbage(files) => {
            let list = path(&format!("garbage-{:x}", actor.clone().next_nonce() >> 64));
            store.update(|store| store.garbage.insert(list.clone(), files.clone()));
            Response::Saved(list)
        }
        request if is_write(request) => write(request, actor.change, store, ghost),
        _ => Response::Done,
    };
    ghost.note(Event::Vanished, response == Response::Failed(Fault::Vanished));
    response
}

/// Carries out a write, on time or late. `change` is what its sender does to the schema.
pub(crate) fn write(
    request: &Request,
    change: u8,
    store: &mut Shared<Store>,
    ghost: &mut Ghost,
) -> Response {
    let response = match request {
        Request::Put(entry) | Request::Copy(entry)
            if store.log.contains_key(&entry.id()) && !store.ignores_conditions =>
        {
            Response::Put(PutReply::Exists)
        }
        Request::Copy(entry) => {
            ghost.note(Event::LateBackfill, entry.id() < store.head_content().floor);
            store.update(|store| store.log.insert(entry.id(), entry.clone()));
            Response::Put(PutReply::Created)
        }
        Request::Put(entry) => {
            ghost.landing(store, entry);
            store.update(|store| store.log.insert(entry.id(), entry.clone()));
            Response::Put(PutReply::Created)
        }
        Request::Swap(entry) if !store.admits(entry) => Response::Put(PutReply::Exists),
        Request::Swap(entry) => {
            ghost.landing(store, entry);
            store.update(|store| store.swap(entry, false));
            Response::Put(PutReply::Created)
        }
        Request::Remove(ids) => {
            store.update(|store| store.remove(ids, true));
            Response::Done
        }
        Request::PutPin { name, slot, job } | Request::CopyPin { name, slot, job } => {
            let key = (name.clone(), *slot);
            if store.pins.contains_key(&key) && !store.ignores_conditions {
                return Response::Put(PutReply::Exists);
            }
            ghost.note(Event::NameFreed, slot % 2 == 1);
            store.update(|store| store.pins.insert(key, *job));
            Response::Put(PutReply::Created)
        }
        Request::PutSchema { number, .. } => {
            let is_created = store.update(|store| store.put_schema(*number, change));
            ghost.check_schema(store.schema());
            ghost.note(Event::Conflict, !is_created);
            Response::Put(if is_created { PutReply::Created } else { PutReply::Exists })
        }
        Request::PutMark { above, .. } => {
            store.update(|store| store.marks.insert(*above));
            Response::Done
        }
        Request::Offer(offer) => {
            store.update(|store| store.inbox.insert(offer.id, offer.clone()));
            Response::Done
        }
        Request::DeleteEntry(id) => {
            let before = store.head_content();
            store.update(|store| {
                store.log.remove(id);
                store.changes.iter_mut().for_each(|changes| changes.forget(*id));
            });
            ghost.head_moves(before, store.head_content(), false);
            Response::Done
        }
        Request::DeleteGuard(guard) => {
            ghost.note(Event::GuardDropped, true);
            store.update(|store| store.guards.remove(guard));
            Response::Done
        }
        Request::DeleteFiles(paths) => {
            let count = |store: &Store| (store.present, store.manifests.len() + store.nodes.len());
            let before = count(store);
            store.update(|store| paths.iter().for_each(|path| store.delete(path)));
            ghost.note(Event::DataDeleted, count(store).0 != before.0);
            ghost.note(Event::MetadataDeleted, count(store).1 != before.1);
            Response::Done
        }
        request => coordinate(request, store, ghost),
    };
    ghost.check_files(store);
    response
}

/// Carries out a write to the coordinator.
fn coordinate(request: &Request, store: &mut Shared<Store>, ghost: &mut Ghost) -> Response {
    match request {
        Request::Register { head, .. } => {
            let response = store.update(|store| store.coordinator.register(head.as_ref()));
            ghost.note(Event::RegistrationVoid, store.coordinator.registrations() > 1);
            response
        }
        _ if !store.coordinator.is_used() => Response::Failed(Fault::Permanent),
        Request::Ratify { session, entry } => {
            store.coordinator.refusal(session, entry.id()).unwrap_or_else(|| {
                ghost.landing(store, entry);
                store.update(|store| store.coordinator.ratify(session, entry));
                Response::Put(PutReply::Created)
            })
        }
        Request::MarkBackfilled { session, id } => {
            for entry in store.update(|store| store.coordinator.mark(session, *id)) {
                let is_expired = entry.id() < store.head_content().floor;
                ghost
                    .require(Promise::S8, is_expired || store.log.get(&entry.id()) == Some(&entry));
            }
            Response::Done
        }
        Request::ProposePin { session, name, slot, job } => {
            let slot = (name.clone(), *slot);
            Response::Job(Some(store.update(|store| store.coordinator.pin(session, slot, *job))))
        }
        _ => Response::Failed(Fault::Permanent),
    }
}

fn stage(draft: &Draft, actor: &Actor, store: &mut Shared<Store>, ghost: &mut Ghost) -> Response {
    if let Change::Tasks { tasks, .. } = &draft.change
        && tasks.iter().any(|at| store.bad & 1 << actor.groups[at.group][at.task] != 0)
    {
        return Response::Rejected;
    }
    let mut content =
        Content { floor: draft.stamp.state.floor, ..Content::after(draft.parent.as_ref()) };
    let mut sources: Vec<_> = draft.parent.iter().collect();
    let mut guard = None;
    match &draft.change {
        Change::None => {}
        Change::Schema => content.schema = store.altered(content.schema, actor.change),
        Change::Restore(target) => {
            sources.push(target);
            content = Content { rollbacks: content.rollbacks + 1, ..content.restoring(target) };
            let adds_again =
                content.added() != 0 && store.changes.is_none() && store.catalog.is_none();
            guard =
                adds_again.then(|| (Guard { slot: draft.id, target: target.id() }, target.clone()));
        }
        Change::Tasks { tasks, .. } => {
            ghost.note(Event::Rebased, actor.footprint.is_rebased(content.files));
            content.files &= if actor.is_overwriting { 0 } else { !actor.footprint.replaced };
            content.serial *= u64::from(!actor.is_overwriting);
            if let Some(edit) = actor.footprint.edit {
                content.serial = values::pack(edit.apply(values::unpack(content.serial)));
            }
            for bit in tasks.iter().map(|at| actor.groups[at.group][at.task]) {
                add(&mut content, bit, draft, store, ghost);
                ghost.note(Event::Moved, actor.footprint.reassign(bit, &mut content));
            }
            if let Some((run, _)) = actor.run.filter(|_| actor.is_overwriting) {
                ghost.require(Promise::S1, content.overwriter != run.job.token.0);
                content.overwriter = run.job.token.0;
            }
        }
    }
    if !sources.iter().all(|entry| store.is_readable(entry)) {
        return Response::Failed(Fault::Vanished);
    }
    if store.has_metadata || guard.is_some() {
        store.update(|store| {
            store.guards.extend(guard);
            store.nodes.extend(draft.nodes.clone());
            store.manifests.extend(store.has_metadata.then_some((draft.stamp.uuid, draft.id)));
        });
    }
    let stamp = draft.stamp.clone();
    Response::Staged(LogEntry::new(draft.id, stamp.uuid, Some(stamp), content.encode()))
}

fn add(content: &mut Content, bit: u32, draft: &Draft, store: &Store, ghost: &mut Ghost) {
    let file = store.data[&bit];
    // Rows that were overwritten since count too: a task is applied once, not just held once.
    ghost.require(Promise::S1, content.applied & file.rows & !file.kept == 0);
    content.applied |= file.rows & !file.kept;
    if file.values != Values::None {
        content.number(bit, draft.id);
    }
    content.files |= 1 << bit;
    let is_later_run = matches!(file.origin, Origin::Task(it) if it.run.began > it.run.job.bound);
    let follows_abort =
        draft.parent.as_ref().and_then(LogEntry::stamp).map(|stamp| stamp.operation);
    ghost.note(Event::Resumed, is_later_run && follows_abort == Some(Operation::Abort));
}
