//! A table in memory that notes each request, and gives other answers where a test says so.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;

use super::*;
use crate::ledger::Nodes;

/// No scripted call comes near this many requests.
const REQUESTS_MAX: usize = 300;

#[derive(Default)]
pub(super) struct Table {
    pub(super) log: BTreeMap<SnapshotId, LogEntry>,
    pub(super) hint: Option<SnapshotId>,
    pub(super) known: Option<View>,
    pub(super) limits: Limits,
    /// What a listing finds.
    pub(super) files: Vec<File>,
    /// The files that each snapshot references.
    pub(super) referenced: Vec<(SnapshotId, File)>,
    pub(super) retention: RetentionLimits,
    /// What the coordinator holds, by the snapshot of each registration.
    pub(super) sessions: BTreeMap<SnapshotId, Commits>,
    pub(super) pins: BTreeMap<u32, JobId>,
    marks: Vec<SnapshotId>,
    nodes: Nodes,
    calls: u128,
    asked: Vec<String>,
    twists: Vec<Twist>,
}

/// Another answer to the next so many requests whose name begins in this way.
struct Twist {
    start: &'static str,
    times: usize,
    answer: Rc<Answer>,
}

type Answer = dyn Fn(&mut Table, &Request) -> Response;

/// A request as tests spell it.
fn name(request: &Request) -> String {
    match request {
        Request::Both(both) => format!("{}+{}", name(&both.0), name(&both.1)),
        Request::Continues { child, .. } => format!("Continues({})", child.id()),
        Request::Stage(draft) => format!("Stage({})", draft.id),
        Request::Put(entry) => format!("Put({})", entry.id()),
        Request::Ratify { entry, .. } => format!("Ratify({})", entry.id()),
        Request::Copy(entry) => format!("Copy({})", entry.id()),
        Request::MarkBackfilled { id, .. } => format!("MarkBackfilled({id})"),
        Request::ReadPin { slot, .. } => format!("ReadPin({slot})"),
        Request::References(GcRoot::Entry(entry)) => format!("Entry({})", entry.id()),
        Request::References(GcRoot::Guards(_)) => "Guards".into(),
        Request::References(GcRoot::Outside(dropped)) => format!("Outside({})", dropped.len()),
        Request::References(range) => format!("{range:?}"),
        Request::DeleteGuard(guard) => format!("DeleteGuard({})", guard.slot),
        Request::DeleteFiles(paths) => format!("DeleteFiles({})", names(paths).join(",")),
        other => match format!("{other:?}") {
            short if short.len() <= 20 => short,
            long => long.chars().take_while(char::is_ascii_alphabetic).collect(),
        },
    }
}

impl Table {
    /// A table of `count` appends, to which no view is known.
    pub(super) fn of(count: u64) -> Self {
        let limits = Limits { rounds_max: 2, losses_max: 2, faults_max: 2, ..Limits::default() };
        let mut table = Self { limits, ..Self::default() };
        table.append(count);
        table.known = None;
        table
    }

    /// A table whose first snapshot registers it, with `count` appends after that.
    pub(super) fn coordinated(batch: u32, count: u64) -> Self {
        let mut table = Self::of(0);
        table.register(batch).unwrap();
        table.append(count);
        table
    }

    pub(super) fn answer(&mut self, start: &'static str, times: usize, response: Response) {
        self.twist(start, times, move |_, _| response.clone());
    }

    pub(super) fn twist(
        &mut self,
        start: &'static str,
        times: usize,
        answer: impl Fn(&mut Self, &Request) -> Response + 'static,
    ) {
        self.twists.push(Twist { start, times, answer: Rc::new(answer) });
    }

    /// Lets another process act just before one request.
    pub(super) fn before(&mut self, start: &'static str, act: impl Fn(&mut Self) + 'static) {
        self.twist(start, 1, move |table, request| {
            table.aside(&act);
            table.serve(request)
        });
    }

    /// Acts as another process, whose requests are neither noted nor twisted.
    pub(super) fn aside(&mut self, act: impl FnOnce(&mut Self)) {
        let own = (take(&mut self.known), take(&mut self.asked), take(&mut self.twists));
        act(self);
        (self.known, self.asked, self.twists) = own;
    }

    /// The requests of the last call.
    pub(super) fn asked(&self) -> String {
        self.asked.join(" ")
    }

    /// Those of them whose names begin with one of `starts`.
    pub(super) fn asked_among(&self, starts: &[&str]) -> String {
        let is_among = |name: &&String| starts.iter().any(|start| name.starts_with(start));
        self.asked.iter().filter(is_among).cloned().collect::<Vec<_>>().join(" ")
    }

    pub(super) fn context(&mut self) -> Context {
        self.calls += 1;
        let (nonce, known) = (self.calls << 64, self.known.clone());
        Context {
            branch_id: BranchId(0),
            commit_point: CommitPoint::Put,
            nonce,
            limits: self.limits,
            known,
        }
    }

    pub(super) fn run<P: Procedure>(&mut self, mut procedure: P) -> P::Output {
        self.asked.clear();
        loop {
            let request = procedure.request();
            let name = name(&request);
            let applies = |twist: &&mut Twist| twist.times > 0 && name.starts_with(twist.start);
            let twist = self.twists.iter_mut().find(applies).map(|twist| {
                twist.times -= 1;
                twist.answer.clone()
            });
            self.asked.push(name);
            assert!(self.asked.len() < REQUESTS_MAX, "{}", self.asked());
            let response = match twist {
                Some(answer) => answer(self, &request),
                None => self.serve(&request),
            };
            match procedure.resume(response) {
                Step::Continue(next) => procedure = next,
                Step::Done(output) => return output,
            }
        }
    }

    /// Runs a procedure, and keeps its view.
    pub(super) fn outcome<T, P: Procedure<Output = Outcome<T>>>(
        &mut self,
        start: impl FnOnce(Context) -> P,
    ) -> Outcome<T> {
        let procedure = start(self.context());
        let outcome = self.run(procedure);
        self.known = outcome.view.clone().or(self.known.take());
        outcome
    }

    pub(super) fn call<T, P: Procedure<Output = Outcome<T>>>(
        &mut self,
        start: impl FnOnce(Context) -> P,
    ) -> T {
        self.outcome(start).value
    }

    pub(super) fn look(&mut self) -> Result<View, Error> {
        let view = self.run(TakeView::new(self.known.clone(), CommitPoint::Put, self.limits))?;
        self.known = Some(view.clone());
        Ok(view)
    }

    pub(super) fn commit(&mut self, group: Group) -> Verdict {
        self.call(|context| Commit::new(vec![group], context, None, Sharing::Never)).remove(0)
    }

    /// Commits `count` anonymous jobs.
    pub(super) fn append(&mut self, count: u64) {
        for _ in 0..count {
            let run = self.call(|context| Begin::new(None, context)).unwrap();
            self.commit(append(run, &["filler"])).unwrap();
        }
    }

    /// Another tool commits.
    pub(super) fn append_foreign(&mut self) {
        let id = self.log.keys().last().map_or(1, |id| id + 1);
        self.log.insert(id, LogEntry::new(id, Uuid(id.into()), None, "".into()));
    }

    pub(super) fn abort(&mut self, run: Run) {
        self.call(|context| Abort::new(run.job, Mode::Delete, context)).unwrap();
    }

    pub(super) fn rollback(&mut self, id: SnapshotId) -> Result<SnapshotId, Failure> {
        self.call(|context| Rollback::new(id, context))
    }

    pub(super) fn register(&mut self, batch: u32) -> Result<Option<SnapshotId>, Failure> {
        self.call(|context| Register::new("url".into(), batch, context))
    }

    pub(super) fn expire(&mut self, floor: SnapshotId, mode: Mode) -> Result<Expired, Failure> {
        self.call(|context| Expire::new(Expiry::below(floor, mode), context))
    }

    /// Publishes a floor, and deletes nothing.
    pub(super) fn raise_floor(&mut self, floor: SnapshotId, forgets: bool) {
        let expiry = Expiry { forgets, ..Expiry::below(floor, Mode::Delete) };
        self.call(|context| crate::expire::RaiseFloor::start(expiry, context)).unwrap();
    }

    pub(super) fn serve(&mut self, request: &Request) -> Response {
        let put = |is_free| if is_free { Response::Put(PutReply::Created) } else { TAKEN };
        match request {
            Request::Both(both) => {
                Response::Both(Box::new((self.serve(&both.0), self.serve(&both.1))))
            }
            Request::ReadHint => Response::Id(self.hint),
            Request::ListHighest => Response::Id(self.log.keys().last().copied()),
            Request::ListBelow(id) => Response::Ids(self.log.range(..id).map(|it| *it.0).collect()),
            Request::Read(id) => Response::Entry(self.log.get(id).cloned()),
            Request::Continues { .. } => Response::Bool(true),
            Request::Carried { .. } => Response::Stamp(None),
            Request::ReadNodes(names) => {
                Response::Nodes(names.iter().map(|it| (*it, self.nodes[it].clone())).collect())
            }
            Request::ReadPin { slot, .. } => Response::Job(self.pins.get(slot).copied()),
            Request::PutPin { slot, job, .. } => put(self.pins.entry(*slot).or_insert(*job) == job),
            Request::ReadMarks(_) => Response::Id(self.marks.iter().min().copied()),
            Request::PutMark { above, .. } => {
                self.marks.push(*above);
                Response::Done
            }
            Request::FindMissing(_) => Response::Tasks(Vec::new()),
            Request::Differences { .. } => Response::Differences(Vec::new()),
            Request::Stage(draft) => {
                self.nodes.extend(draft.nodes.clone());
                let (id, stamp) = (draft.id, draft.stamp.clone());
                Response::Staged(LogEntry::new(id, stamp.uuid, Some(stamp), "".into()))
            }
            Request::Put(entry) | Request::Copy(entry) => {
                put(self.log.entry(entry.id()).or_insert(entry.clone()) == entry)
            }
            Request::Register { .. } => Response::Registered(Some(TableConfig::new())),
            Request::Ratify { session, entry } => {
                let held = self.sessions.entry(session.since).or_default();
                let is_next = held.latest.unwrap_or(session.since) + 1 == entry.id();
                if is_next {
                    held.latest = Some(entry.id());
                    held.pending.push(entry.clone());
                }
                put(is_next)
            }
            Request::GetCommits(session) => {
                Response::Commits(self.sessions.entry(session.since).or_default().clone())
            }
            Request::MarkBackfilled { session, id } => {
                let held = self.sessions.entry(session.since).or_default();
                held.pending.retain(|entry| entry.id() > *id);
                Response::Done
            }
            Request::Inventory(_) => Response::Files(self.files.clone()),
            Request::References(root) => {
                let holds = |id: &SnapshotId| match root {
                    GcRoot::Entry(entry) => entry.id() == *id,
                    GcRoot::Retained(ids) | GcRoot::Expired(ids) => ids.contains(id),
                    GcRoot::Catalog(doomed) => !doomed.contains(id),
                    GcRoot::Guards(_) | GcRoot::Outside(_) => false,
                };
                let held = self.referenced.iter().filter(|(id, _)| holds(id));
                Response::Files(held.map(|(_, file)| file.clone()).collect())
            }
            Request::ReadRetentionLimits => Response::RetentionLimits(self.retention.clone()),
            Request::ReadGarbage => Response::Garbage { lists: Vec::new(), files: Vec::new() },
            Request::SaveGarbage(_) => Response::Saved(Path::parse("list").unwrap()),
            Request::DeleteEntry(id) => {
                self.log.remove(id);
                Response::Done
            }
            _ => Response::Done,
        }
    }
}
