//! Hands a scenario to stateright, and reports what it found.

use lakelatch_protocol::Mutant;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::promises::Promise;
use crate::scenario::Scenario;
use crate::trace;
use crate::world::{Action, World};

/// A search that generates more states than this is cut short, and fails.
const STATES_MAX: usize = 400_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Checked {
    pub(crate) scenario: Scenario,
    pub(crate) mutant: Option<Mutant>,
}

/// stateright takes plain functions, so each property's index is a constant of its own.
macro_rules! indexed {
    ($function:ident: $($index:literal)+) => {
        [$($function::<$index> as fn(&Checked, &World) -> bool),+]
    };
}

fn keeps<const INDEX: usize>(_: &Checked, world: &World) -> bool {
    world.ghost.keeps(Promise::ALL[INDEX])
}

fn reaches<const INDEX: usize>(checked: &Checked, world: &World) -> bool {
    world.ghost.saw(checked.scenario.reaches[INDEX])
}

impl Model for Checked {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        Mutant::select(self.mutant);
        vec![World::new(&self.scenario)]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        Mutant::select(self.mutant);
        world.actions(&self.scenario, actions);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        Mutant::select(self.mutant);
        let mut next = world.clone();
        next.apply(action, &self.scenario);
        Some(next)
    }

    fn format_step(&self, world: &World, action: Action) -> Option<String> {
        Mutant::select(self.mutant);
        Some(trace::describe(world, action, &self.scenario))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // With this length, a promise without a check does not compile.
        let checks: [_; Promise::ALL.len()] = indexed!(keeps: 0 1 2 3 4 5 6 7 8 9 10);
        let promises = Promise::ALL.into_iter().zip(checks);
        let made = promises.filter(|(promise, _)| !self.scenario.waived.contains(promise));
        let conditions = indexed!(reaches: 0 1 2 3 4 5);
        let events = self.scenario.reaches.iter().enumerate();
        made.map(|(promise, condition)| Property::always(promise.text(), condition))
            .chain(
                events.map(|(index, event)| Property::sometimes(event.text(), conditions[index])),
            )
            .collect()
    }
}

#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) states: usize,
    pub(crate) is_exhaustive: bool,
    /// Each broken promise, with the steps that break it.
    pub(crate) violations: Vec<(&'static str, Vec<String>)>,
    /// The hard cases that no path reached.
    pub(crate) unreached: Vec<&'static str>,
}

impl Report {
    pub(crate) fn is_clean(&self) -> bool {
        self.is_exhaustive && self.violations.is_empty() && self.unreached.is_empty()
    }
}

impl Checked {
    /// Searches depth first, which needs little memory, and then for the shortest violation.
    pub(crate) fn check(&self) -> Report {
        let report = self.report(&self.searcher().spawn_dfs().join());
        if report.violations.is_empty() { report } else { self.find_shortest() }
    }

    /// Searches breadth first.
    pub(crate) fn find_shortest(&self) -> Report {
        self.report(&self.searcher().spawn_bfs().join())
    }

    fn searcher(&self) -> stateright::CheckerBuilder<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let builder = self.clone().checker().threads(threads).target_state_count(STATES_MAX);
        builder.finish_when(HasDiscoveries::AnyFailures)
    }

    fn report(&self, checker: &impl Checker<Self>) -> Report {
        let mut violations = Vec::new();
        for promise in Promise::ALL.map(Promise::text) {
            let Some(path) = checker.discovery(promise) else { continue };
            let path = path.into_vec();
            let start = path.first().map(|(world, _)| format!("log: {}", trace::log(&world.store)));
            let steps =
                path.iter().filter_map(|(world, action)| self.format_step(world, (*action)?));
            violations.push((promise, start.into_iter().chain(steps).collect()));
        }
        let events = self.scenario.reaches.iter().map(|event| event.text());
        Report {
            states: checker.unique_state_count(),
            is_exhaustive: violations.is_empty() && checker.state_count() < STATES_MAX,
            unreached: events.filter(|event| checker.discovery(event).is_none()).collect(),
            violations,
        }
    }
}
