//! The catalogue. Actors are named A to D in the order of their scripts; E only sets the scene.

mod alters;
mod changes;
mod commits;
mod coordinated;
mod crowds;
mod foreign;
mod forgetting;
mod maintenance;
mod rows;
mod sharing;
mod streams;
mod swaps;

use crate::scenario::{Op, Scenario};

const JOB: Op = Op::Begin("job");
const ANONYMOUS: Op = Op::BeginAnonymous;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const D: usize = 3;

/// A has prepared a task of its job, and the others know the head.
fn prepared(name: &'static str) -> Scenario {
    let scenario = Scenario::new(name).history(1).first(A, &[JOB, Op::Write(0)]);
    [B, C, D].into_iter().fold(scenario, |scenario, actor| scenario.first(actor, &[Op::Look]))
}

pub(crate) fn all() -> Vec<Scenario> {
    [
        commits::all(),
        maintenance::all(),
        forgetting::all(),
        foreign::all(),
        rows::all(),
        changes::all(),
        coordinated::all(),
        sharing::all(),
        streams::all(),
        alters::all(),
        swaps::all(),
        crowds::all(),
    ]
    .concat()
}
