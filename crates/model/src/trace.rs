//! Puts the steps of a path into words.

use lakelatch_protocol::{Change, GcRoot, LogEntry, Request, Response};

use crate::scenario::Scenario;
use crate::store::{Content, Store, bits};
use crate::world::{Action, Answer, World};

/// One line for what `action` does in `world`.
pub(crate) fn describe(world: &World, action: Action, scenario: &Scenario) -> String {
    let mut next = world.clone();
    let exchange = next.apply(action, scenario);
    let what =
        exchange.map(|(request, response)| format!("{} -> {}", ask(&request), reply(&response)));
    let mut line = match action {
        Action::Crash(actor) => format!("{} crashes, and starts again", name(actor)),
        Action::Land(_) => format!("late: {}", what.unwrap_or_default()),
        Action::Step(actor, answer) => {
            let op = scenario.scripts[actor][world.actors[actor].line];
            let what = what.map(|what| format!(": {what}")).unwrap_or_default();
            let fault = match answer {
                Answer::Truly | Answer::SecondFirst => "",
                Answer::LostReply => " (reply lost)",
                Answer::Resent => " (sent twice)",
                Answer::Timeout => " (timed out)",
                Answer::Failure => " (failed)",
                Answer::Wrongly(_) => " (not the head)",
            };
            let has_ended = next.actors[actor].line != world.actors[actor].line && !what.is_empty();
            format!(
                "{} {op:?}{what}{fault}{}",
                name(actor),
                if has_ended { "; returns" } else { "" }
            )
        }
    };
    if next.store.log != world.store.log {
        line += &format!("\n         log: {}", log(&next.store));
    }
    line
}

fn name(actor: usize) -> char {
    char::from(b'A' + actor as u8)
}

/// An entry's id, who made it, and in which call and try.
fn entry(entry: &LogEntry) -> String {
    let uuid = entry.uuid().0;
    let (actor, call, attempt) = ((uuid >> 72) as usize - 1, (uuid >> 64) as u8, uuid as u8);
    let kind = entry.stamp().map_or("Foreign".into(), |stamp| format!("{:?}", stamp.operation));
    format!("{}:{kind}/{}{call}.{attempt}", entry.id(), name(actor))
}

pub(crate) fn log(store: &Store) -> String {
    let entries = store.log.values().map(|it| {
        let tasks: Vec<_> = store.rows(Content::of(it).files).flat_map(bits).collect();
        format!("{} {tasks:?}", entry(it))
    });
    entries.collect::<Vec<_>>().join(", ")
}

fn ask(request: &Request) -> String {
    match request {
        Request::Put(it) => format!("Put({})", entry(it)),
        Request::Swap(it) => format!("Swap({})", entry(it)),
        Request::Copy(it) => format!("Copy({})", entry(it)),
        Request::Ratify { entry: it, .. } => format!("Ratify({})", entry(it)),
        Request::Register { .. } => "Register".into(),
        Request::GetCommits(_) => "GetCommits".into(),
        Request::MarkBackfilled { id, .. } => format!("MarkBackfilled({id})"),
        Request::Carried { top, .. } => format!("Carried({})", entry(top)),
        Request::Stage(draft) if draft.change == Change::None => format!("Stage({})", draft.id),
        Request::Stage(draft) => format!("Stage({}, {:?})", draft.id, draft.stamp.operation),
        Request::Continues { child, parent } => {
            format!("Continues({}, {})", entry(child), entry(parent))
        }
        Request::Differences { head, .. } => format!("Differences({})", entry(head)),
        Request::References(GcRoot::Entry(it)) => format!("References({})", entry(it)),
        Request::Offer(offer) => format!("Offer(above {})", offer.above),
        Request::AwaitNotice(_) => "AwaitNotice".into(),
        Request::FindChange(_) => "FindChange".into(),
        Request::ReadNodes(_) => "ReadNodes".into(),
        Request::SaveGarbage(_) => "SaveGarbage".into(),
        Request::Inventory(_) => "Inventory".into(),
        Request::PutPin { name, slot, job } => {
            format!("PutPin({name}, {slot}, bound {})", job.bound)
        }
        Request::ProposePin { job, .. } => format!("ProposePin(bound {})", job.bound),
        Request::CopyPin { job, .. } => format!("CopyPin(bound {})", job.bound),
        other => format!("{other:?}"),
    }
}

fn reply(response: &Response) -> String {
    match response {
        Response::Entry(Some(it)) | Response::Staged(it) => entry(it),
        Response::Entry(None) | Response::Id(None) | Response::Job(None) => "absent".into(),
        Response::Id(Some(id)) => id.to_string(),
        Response::Put(reply) => format!("{reply:?}"),
        Response::Job(Some(job)) => format!("bound {}", job.bound),
        Response::View(view) => view.as_ref().and_then(|it| it.head()).map_or("none".into(), entry),
        Response::Commits(it) => {
            format!(
                "{:?}, latest {:?}",
                it.pending.iter().map(entry).collect::<Vec<_>>(),
                it.latest
            )
        }
        Response::Ancestry(it) => {
            format!("{}, counter {}", it.top.as_ref().map_or("none".into(), entry), it.counter)
        }
        Response::Notice(it) => it.as_ref().map_or("none".into(), |it| it.id().to_string()),
        Response::Stamp(it) => if it.is_some() { "a stamp" } else { "none" }.into(),
        Response::Nodes(nodes) => format!("{} nodes", nodes.len()),
        Response::Files(files) | Response::Garbage { files, .. } => {
            format!("{:?}", files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>())
        }
        other => format!("{other:?}"),
    }
}
