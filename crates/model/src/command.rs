//! The command that runs the checker.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use lakelatch_protocol::Mutant;
use serde_json::json;
use stateright::Model;

use crate::check::{Checked, Report};
use crate::scenario::Scenario;
use crate::{mutants, promises, scenarios};

/// Model-checks Lakelatch's commit protocol.
#[derive(Debug, Parser)]
enum Command {
    /// Check every promise in every scenario, exhaustively.
    Check {
        /// Only these scenarios.
        names: Vec<String>,
        /// Leave out the largest scenarios.
        #[arg(long)]
        quick: bool,
        /// Go on to the mutants, without checking their scenarios a second time.
        #[arg(long)]
        mutants: bool,
        /// Print one JSON object for each scenario.
        #[arg(long)]
        json: bool,
    },
    /// Print the names of the scenarios.
    List {
        /// Leave out the largest scenarios.
        #[arg(long)]
        quick: bool,
    },
    /// Remove each defence in turn, and expect a broken promise where the real code keeps all.
    Mutants {
        /// Only these mutants, with their traces.
        names: Vec<String>,
        /// Print one JSON object for each mutant, with its trace.
        #[arg(long)]
        json: bool,
    },
    /// Walk through a scenario in the browser.
    Explore {
        /// The scenario.
        #[arg(default_value = "lost-reply")]
        name: String,
        /// Remove this defence.
        #[arg(long)]
        mutant: Option<String>,
        /// The port on the loopback interface.
        #[arg(long, default_value_t = 3000)]
        port: u16,
    },
}

/// Whether the real code keeps every promise, for each scenario that was checked so far.
type Clean = BTreeMap<&'static str, bool>;

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let mut clean = Clean::new();
    let passed = match Command::parse() {
        Command::Check { names, quick, mutants: false, json } => {
            check(&names, quick, json, &mut clean)
        }
        Command::Check { names, quick, mutants: true, json } => {
            check(&names, quick, json, &mut clean)
                .and_then(|holds| Ok(catch_mutants(&[], json, &mut clean)? && holds))
        }
        Command::List { quick } => list(quick),
        Command::Mutants { names, json } => catch_mutants(&names, json, &mut clean),
        Command::Explore { name, mutant, port } => explore(&name, mutant.as_deref(), port),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::from(2)
        }
    }
}

/// The items with these names, or all of them.
fn pick<T: Clone>(
    all: &[T],
    names: &[String],
    name_of: fn(&T) -> String,
) -> Result<Vec<T>, String> {
    let find = |name: &String| {
        all.iter().find(|item| name_of(item) == *name).cloned().ok_or_else(|| {
            let known: Vec<_> = all.iter().map(name_of).collect();
            format!("{name:?} is not one of: {}", known.join(", "))
        })
    };
    if names.is_empty() { Ok(all.to_vec()) } else { names.iter().map(find).collect() }
}

fn pick_scenarios(names: &[String]) -> Result<Vec<Scenario>, String> {
    pick(&scenarios::all(), names, |scenario| scenario.name.into())
}

fn list(quick: bool) -> Result<bool, String> {
    let scenarios = scenarios::all().into_iter().filter(|it| !(quick && it.is_slow));
    scenarios.for_each(|scenario| println!("{}", scenario.name));
    Ok(true)
}

fn pick_mutants(names: &[String]) -> Result<Vec<Mutant>, String> {
    pick(Mutant::ALL, names, |mutant| format!("{mutant:?}"))
}

fn print_traces(report: &Report) {
    for (promise, steps) in &report.violations {
        println!("  breaks {promise}");
        steps.iter().enumerate().for_each(|(number, step)| println!("  {number:>4}. {step}"));
    }
}

fn check(names: &[String], quick: bool, json: bool, clean: &mut Clean) -> Result<bool, String> {
    let (mut passed, mut failed, mut total) = (0, 0, 0);
    for scenario in pick_scenarios(names)?.into_iter().filter(|it| !(quick && it.is_slow)) {
        let (name, start) = (scenario.name, Instant::now());
        let report = Checked { scenario, mutant: None }.check();
        let Report { states, is_exhaustive, violations, unreached } = &report;
        let seconds = start.elapsed().as_secs_f64();
        *if report.is_clean() { &mut passed } else { &mut failed } += 1;
        total += states;
        clean.insert(name, report.is_clean());
        if json {
            let broken: Vec<_> =
                violations.iter().map(|it| json!({"promise": it.0, "trace": it.1})).collect();
            let line = json!({"name": name, "states": states, "exhaustive": is_exhaustive,
                "violations": broken.len(), "broken": broken, "unreached": unreached, "seconds": seconds});
            println!("{line}");
        } else {
            let verdict = if report.is_clean() { "ok" } else { "FAILED" };
            println!("{name:<44}{states:>11} states {seconds:>6.1} s  {verdict}");
            print_traces(&report);
            if violations.is_empty() {
                unreached.iter().for_each(|event| println!("  never reached: {event}"));
            }
        }
    }
    if !json {
        println!("{total} states in all\n{passed} passed, {failed} failed");
    }
    Ok(failed == 0)
}

fn catch_mutants(names: &[String], json: bool, clean: &mut Clean) -> Result<bool, String> {
    let (mut passed, mut failed) = (0, 0);
    for mutant in pick_mutants(names)? {
        let (name, (scenario_name, expected)) = (format!("{mutant:?}"), mutants::catcher(mutant));
        let mut scenario = pick_scenarios(&[scenario_name.into()])?.remove(0);
        // If the real code broke the promise too, the mutant would be caught for nothing.
        let is_clean = *clean.entry(scenario_name).or_insert_with(|| {
            Checked { scenario: scenario.clone(), mutant: None }.check().is_clean()
        });
        // Only the promise that the defence is there for counts.
        scenario.waived.extend(promises::Promise::ALL.into_iter().filter(|it| *it != expected));
        let report = Checked { scenario, mutant: Some(mutant) }.find_shortest();
        let trace = report.violations.first().map(|(_, steps)| steps);
        *if is_clean && trace.is_some() { &mut passed } else { &mut failed } += 1;
        if json {
            let line = json!({"name": name, "caught": trace.is_some(), "clean": is_clean,
                "fault": mutant.describe(),
                "scenario": scenario_name, "promise": expected.text(), "trace": trace});
            println!("{line}");
        } else {
            let verdict = match (is_clean, trace) {
                (false, _) => "UNCLEAN",
                (true, None) => "SURVIVED",
                (true, Some(_)) => "caught",
            };
            println!("{name:<24}{verdict:<9}{expected:?} in {scenario_name}");
            if !names.is_empty() {
                println!("  {}", mutant.describe());
                print_traces(&report);
            }
        }
    }
    if !json {
        println!("{passed} passed, {failed} failed");
    }
    Ok(failed == 0)
}

fn explore(name: &str, mutant: Option<&str>, port: u16) -> Result<bool, String> {
    let scenario = pick_scenarios(&[name.into()])?.remove(0);
    let mutant = mutant.map(|name| pick_mutants(&[name.into()])).transpose()?.map(|found| found[0]);
    println!("Exploring {name} at http://127.0.0.1:{port}");
    Checked { scenario, mutant }.checker().serve((Ipv4Addr::LOCALHOST, port));
    Ok(true)
}
