//! The state that the checker explores, and its steps: one storage request each.

use lakelatch_protocol::{
    CommitPoint, Fault, LogEntry, Notice, Procedure, PutReply, Recompute, Request, Response,
    SnapshotId, Step, View,
};

use crate::actor::Actor;
use crate::call::Call;
use crate::catalog::Catalog;
use crate::changes::Changes;
use crate::foreign;
use crate::promises::{Event, Ghost};
use crate::scenario::{Budget, Foreign, Op, SETUP, Scenario};
use crate::serve::{is_local, is_write, serve, unanswered, write};
use crate::shared::Shared;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct World {
    pub(crate) store: Shared<Store>,
    pub(crate) actors: Vec<Shared<Actor>>,
    /// Writes that timed out, and may still take effect, each with its change of the schema.
    pub(crate) late: Vec<(Shared<Request>, u8)>,
    budget: Budget,
    pub(crate) ghost: Ghost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// An actor's next request is answered in this way.
    Step(usize, Answer),
    Land(usize),
    Crash(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Truly,
    /// The second half of a double request goes first.
    SecondFirst,
    LostReply,
    /// A swap is sent twice on its way, and the answer is that to the second.
    Resent,
    Timeout,
    Failure,
    /// A listing or the hint gives this id, which is not the head's.
    Wrongly(Option<SnapshotId>),
}

impl World {
    /// An empty table, and actors that have done nothing yet.
    pub(crate) fn empty(scenario: &Scenario) -> Self {
        Self {
            store: Shared::new(Store {
                has_metadata: scenario.has_metadata,
                changes: scenario.is_of_changes.then(Changes::default),
                catalog: (scenario.commit_point == CommitPoint::Swap).then(Catalog::default),
                ..Store::default()
            }),
            actors: (0..=SETUP).map(|index| Shared::new(Actor::new(index))).collect(),
            late: Vec::new(),
            budget: scenario.budget,
            ghost: Ghost::default(),
        }
    }

    /// The state after the prelude.
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut world = Self::empty(scenario);
        for (index, op) in &scenario.prelude {
            world.run(*index, *op, scenario);
        }
        world.store.update(|store| store.ignores_conditions = scenario.ignores_conditions);
        world.actors.truncate(scenario.scripts.len());
        for (index, script) in scenario.scripts.iter().enumerate() {
            let mut actor = Actor::clone(&world.actors[index]);
            world.advance(&mut actor, script, scenario);
            world.actors[index] = Shared::new(actor);
        }
        world.ghost.events = 0;
        world
    }

    /// Has one actor carry out `op`, alone and without faults.
    pub(crate) fn run(&mut self, index: usize, op: Op, scenario: &Scenario) {
        let mut actor = Actor { line: 0, ..Actor::clone(&self.actors[index]) };
        self.advance(&mut actor, &[op], scenario);
        while actor.line == 0 {
            self.step(&mut actor, Answer::Truly, &[op], scenario);
        }
        self.actors[index] = Shared::new(Actor { line: 0, last_view: None, ..actor });
    }

    pub(crate) fn actions(&self, scenario: &Scenario, actions: &mut Vec<Action>) {
        actions.extend((0..self.late.len()).map(Action::Land));
        for (index, actor) in self.actors.iter().enumerate() {
            let Some(op) = scenario.scripts[index].get(actor.line) else { continue };
            let request = actor.call.as_ref().map(Procedure::request);
            let is_ready = match (op, &request) {
                (Op::Succeed(predecessor), None) => {
                    self.has_ended(*predecessor) || self.promise(*predecessor).is_some()
                }
                (Op::Succeed(predecessor), Some(Request::AwaitPredecessor)) => {
                    self.has_ended(*predecessor)
                }
                _ => true,
            };
            if is_ready {
                actions.push(Action::Step(index, Answer::Truly));
                let faults = request.iter().flat_map(|request| self.faults(actor, request));
                actions.extend(faults.map(|answer| Action::Step(index, answer)));
            }
            let has_acted = actor.is_started || actor.line > 0;
            if self.budget.crashes > 0 && has_acted && !matches!(op, Op::Foreign(_)) {
                actions.push(Action::Crash(index));
            }
        }
    }

    /// The other ways to answer `request` that the budget still allows.
    fn faults(&self, actor: &Actor, request: &Request) -> Vec<Answer> {
        let Budget { lost_replies, timeouts, failures, misses, bad_hints, .. } = self.budget;
        let mut answers = Vec::new();
        let mut allow = |answer, is_allowed: bool| answers.extend(is_allowed.then_some(answer));
        let is_double = matches!(request, Request::Both(both) if !is_local(&both.0, &self.store));
        allow(Answer::SecondFirst, is_double && actor.half.is_none());
        allow(Answer::LostReply, lost_replies > 0 && is_write(request));
        allow(Answer::Resent, lost_replies > 0 && matches!(request, Request::Swap(_)));
        allow(Answer::Timeout, timeouts > 0 && is_write(request));
        allow(Answer::Failure, failures > 0 && *request != Request::AwaitPredecessor);
        let may_be_wrong = match request {
            Request::ListHighest => misses > 0 && !actor.has_missed,
            Request::ReadHint => bad_hints > 0,
            _ => false,
        };
        if may_be_wrong && !self.store.log.is_empty() {
            let others = self.store.log.keys().rev().skip(1).copied().map(Some);
            answers.extend(others.chain([None]).map(Answer::Wrongly));
        }
        answers
    }

    fn has_ended(&self, actor: usize) -> bool {
        self.actors[actor].line == usize::MAX
    }

    fn promise(&self, actor: usize) -> Option<View> {
        match self.actors[actor].call.as_ref()?.inner() {
            Call::Commit(commit) => commit.promise(),
            _ => None,
        }
    }

    /// Applies `action`, and returns the request and answer that it consisted of, if any.
    pub(crate) fn apply(
        &mut self,
        action: Action,
        scenario: &Scenario,
    ) -> Option<(Request, Response)> {
        self.ghost.events = 0;
        let mut exchange = None;
        match action {
            Action::Land(index) => {
                let (request, change) = self.late.remove(index);
                let response = write(&request, change, &mut self.store, &mut self.ghost);
                exchange = Some((Request::clone(&request), response));
            }
            Action::Crash(index) => {
                self.budget.crashes -= 1;
                self.ghost.undone[index] = None;
                let mut actor = self.actors[index].reborn();
                self.advance(&mut actor, &scenario.scripts[index], scenario);
                self.actors[index] = Shared::new(actor);
            }
            Action::Step(index, answer) => {
                let mut actor = Actor::clone(&self.actors[index]);
                exchange = self.step(&mut actor, answer, &scenario.scripts[index], scenario);
                if actor.line >= scenario.scripts[index].len() {
                    let mut ops = scenario.scripts.iter().flatten();
                    actor =
                        actor.retired(ops.any(|op| matches!(op, Op::Succeed(it) if *it == index)));
                }
                self.actors[index] = Shared::new(actor);
            }
        }
        // An event that nobody asks for would only keep equal states apart.
        self.ghost.events &= scenario.reaches.iter().map(|event| 1 << *event as u8).sum::<u64>();
        exchange
    }

    fn step(
        &mut self,
        actor: &mut Actor,
        answer: Answer,
        script: &[Op],
        scenario: &Scenario,
    ) -> Option<(Request, Response)> {
        let op = script[actor.line];
        if actor.call.is_some() {
            let exchange = self.exchange(actor, op, answer);
            self.advance(actor, script, scenario);
            return exchange;
        }
        match op {
            Op::Write(task) => self.store.update(|store| actor.write(task, store)),
            Op::WriteBad(task) => self.store.update(|store| {
                actor.write(task, store);
                store.bad |= actor.prepared.last().map_or(0, |(_, bit)| 1 << bit);
            }),
            Op::Consume(counts) | Op::ConsumeGap(counts) => {
                let (next, is_empty) =
                    (actor.consumer.next(counts), matches!(op, Op::ConsumeGap(_)));
                self.store.update(|store| actor.write_batch(&next, is_empty, store));
            }
            Op::ConsumeRange(offsets) => {
                self.store.update(|store| actor.write_batch(&[offsets], false, store));
            }
            Op::WriteCompacted => self.store.update(|store| actor.write_compacted(store)),
            Op::WriteEdit(task, edit) | Op::WriteNumbered(task, edit) => {
                let is_numbered = matches!(op, Op::WriteNumbered(..));
                self.store.update(|store| actor.write_edit(task, edit, is_numbered, store));
            }
            Op::Foreign(op) => {
                if matches!(op, Foreign::RollbackDownward(_) | Foreign::RollbackUpward(_)) {
                    let is_calling = self.actors.iter().any(|actor| actor.is_started);
                    self.ghost.is_overlapped |=
                        is_calling || !self.late.is_empty() || !self.store.inbox.is_empty();
                }
                if !foreign::step(op, actor, &mut self.store, &mut self.ghost) {
                    return None;
                }
            }
            Op::Lead => {
                actor.prepare(op, scenario, &self.store, None);
                self.start(actor);
                self.advance(actor, script, scenario);
                return None;
            }
            Op::Post => {
                let notice = |view| Notice::new(actor.offers.clone(), &view);
                if let Some(notice) = actor.last_view.take().and_then(notice) {
                    self.store.update(|store| store.board = Some(notice));
                }
            }
            Op::ClearInbox => {
                let offers = std::mem::take(&mut actor.offers);
                self.store.update(|store| store.inbox.retain(|id, _| !offers.contains(id)));
            }
            Op::Succeed(predecessor) => {
                let promised = self.promise(predecessor);
                self.ghost.note(Event::Pipelined, promised.is_some());
                actor.prepare(op, scenario, &self.store, promised);
                self.start(actor);
                self.advance(actor, script, scenario);
                return None;
            }
            _ => {}
        }
        actor.line += 1;
        self.advance(actor, script, scenario);
        None
    }

    /// Does all that touches no shared state, up to the actor's next real step.
    fn advance(&mut self, actor: &mut Actor, script: &[Op], scenario: &Scenario) {
        while let Some(op) = script.get(actor.line) {
            if let Some(call) = &actor.call {
                let request = call.request();
                if !is_local(&request, &self.store) {
                    return;
                }
                let response = serve(&request, actor, &mut self.store, &mut self.ghost);
                self.resume(actor, response);
                continue;
            }
            match op {
                Op::Write(_) | Op::WriteCompacted | Op::WriteEdit(..) | Op::WriteNumbered(..) => {
                    return;
                }
                Op::WriteBad(_) | Op::Foreign(_) | Op::Succeed(_) => return,
                Op::Consume(_) | Op::ConsumeGap(_) | Op::ConsumeRange(_) => return,
                Op::Lead | Op::Post | Op::ClearInbox => return,
                Op::Recompute => {
                    if let Some(recompute) = actor.recompute.take() {
                        self.ghost.note(Event::Recomputed, true);
                        actor.line -= if recompute == Recompute::SameRun { 2 } else { 3 };
                        continue;
                    }
                }
                Op::BeginAtOnce => actor.begin_at_once(scenario),
                Op::Hear(head) => actor.leaders_head = *head,
                Op::GoCold => actor.known = None,
                Op::Receive => actor.is_received = true,
                Op::Join(other) => {
                    (actor.run, actor.known) =
                        (self.actors[*other].run, self.actors[*other].known.clone());
                }
                Op::TakeOver(other) => {
                    let giver = &mut self.actors[*other];
                    actor.prepared = giver.update(|giver| std::mem::take(&mut giver.prepared));
                }
                Op::StopUnlessRestartable if actor.is_restartable => {
                    self.ghost.note(Event::Restarted, true)
                }
                Op::StopUnlessRestartable => actor.line = script.len(),
                Op::BeginAgain if !actor.is_restartable && actor.rerun.is_none() => {
                    actor.line = script.len()
                }
                op if actor.prepare(*op, scenario, &self.store, None) => continue,
                _ => {}
            }
            actor.line += 1;
        }
    }

    fn start(&mut self, actor: &mut Actor) {
        if !actor.is_started && !actor.groups.is_empty() {
            self.ghost.undone[actor.index] = Some(0);
        }
        let is_looking = matches!(actor.call.as_ref().map(|it| it.inner()), Some(Call::Look(_)));
        if !actor.is_started && is_looking && self.store.coordinator.is_used() {
            actor.oldest = self.store.head().map(LogEntry::id);
        }
        if !actor.is_started {
            actor.sought &= self.store.head_content().applied;
        }
        actor.is_started = true;
        self.ghost.is_overlapped |= self.ghost.is_rolling_back;
    }

    /// Answers the actor's request, or one half of it.
    fn exchange(
        &mut self,
        actor: &mut Actor,
        op: Op,
        answer: Answer,
    ) -> Option<(Request, Response)> {
        self.start(actor);
        let (request, other_half) = match (actor.call.as_ref()?.request(), actor.half.take()) {
            (Request::Both(both), None) if is_local(&both.0, &self.store) => {
                (both.1, Some((true, serve(&both.0, actor, &mut self.store, &mut self.ghost))))
            }
            (Request::Both(both), None) => {
                let is_first = answer != Answer::SecondFirst;
                let request = if is_first { both.0 } else { both.1 };
                let response = self.answer(&request, answer, actor, op);
                actor.half = Some((is_first, response.clone()));
                return Some((request, response));
            }
            (Request::Both(both), Some(half)) => (if half.0 { both.1 } else { both.0 }, Some(half)),
            (request, _) => (request, None),
        };
        let response = self.answer(&request, answer, actor, op);
        if let (Request::AwaitNotice(offer), Response::Notice(Some(notice))) = (&request, &response)
        {
            actor.is_answered = notice.answers(*offer);
        }
        let whole = match (other_half, response.clone()) {
            (Some((true, first)), second) | (Some((false, second)), first) => {
                Response::Both(Box::new((first, second)))
            }
            (None, response) => response,
        };
        self.resume(actor, whole);
        Some((request, response))
    }

    fn answer(&mut self, request: &Request, answer: Answer, actor: &mut Actor, op: Op) -> Response {
        if *request == Request::ListHighest && answer != Answer::Failure {
            actor.has_missed = matches!(answer, Answer::Wrongly(_));
        }
        match (answer, op) {
            (_, Op::Succeed(predecessor)) if *request == Request::AwaitPredecessor => {
                return Response::View(self.actors[predecessor].last_view.clone());
            }
            (Answer::Truly | Answer::SecondFirst, _) => {
                return serve(request, actor, &mut self.store, &mut self.ghost);
            }
            (Answer::Failure, _) => {
                self.budget.failures -= 1;
                return Response::Failed(Fault::Transient);
            }
            (Answer::Wrongly(id), _) => {
                let is_hint = *request == Request::ReadHint;
                *if is_hint { &mut self.budget.bad_hints } else { &mut self.budget.misses } -= 1;
                return Response::Id(id);
            }
            (Answer::LostReply | Answer::Resent, _) => {
                self.budget.lost_replies -= 1;
                write(request, actor.change, &mut self.store, &mut self.ghost);
            }
            (Answer::Timeout, _) => {
                self.budget.timeouts -= 1;
                self.late.push((Shared::new(request.clone()), actor.change));
            }
        }
        actor.is_in_doubt = true;
        if answer == Answer::Resent {
            Response::Put(PutReply::Contested)
        } else {
            unanswered(request)
        }
    }

    fn resume(&mut self, actor: &mut Actor, response: Response) {
        match actor.call.take().map(|call| call.resume(response)) {
            Some(Step::Continue(call)) => actor.call = Some(call),
            Some(Step::Done((ended, view))) => {
                actor.end(ended, view, &self.store, &mut self.ghost);
                actor.line += 1;
            }
            None => {}
        }
    }
}
