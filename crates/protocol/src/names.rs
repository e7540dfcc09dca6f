//! The register: the names of jobs and streams, where a catalog swaps. Spec: "Catalogs that swap".
//!
//! Other tools remove every file that such a table does not reference, and a name whose pin was gone
//! would stand for a new job. So pins, marks and [claims](crate::claims) lie in a second tree in the
//! state, from which nothing can be missing unnoticed. No rollback takes it back.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::begin::Pin;
use crate::coordinator::Duty;
use crate::error::Failure;
use crate::ids::{JobId, Run, SnapshotId, TaskKey, Token};
use crate::ledger::{Edit, Key, Missing, Nodes, Record};
use crate::log::{Operation, View};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::Change;

/// The last slot of a job's name, or the mark of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NameRecord {
    pub(crate) name: Arc<str>,
    /// An even slot pins the job, and an odd one frees the name.
    pub(crate) slot: u32,
    pub(crate) job: JobId,
    pub(crate) snapshot: SnapshotId,
}

impl NameRecord {
    pub(crate) fn keyed(self) -> (Key, Record) {
        let key = if self.job.is_stream() { Key::stream(self.job) } else { key_of(&self.name) };
        (key, Record::Name(self.into()))
    }

    fn pin(&self) -> Pin {
        Pin::after(self.slot, self.job)
    }
}

fn key_of(name: &str) -> Key {
    Key::task(JobId::default(), TaskKey::new(name).hash())
}

fn find<'a>(view: &'a View, key: Key, nodes: &'a Nodes) -> Result<Option<&'a NameRecord>, Missing> {
    Ok(match view.state().register.find([key], nodes)?.0.remove(&key) {
        Some(Record::Name(record)) => Some(record),
        _ => None,
    })
}

fn pin_of(name: &str, input: &DecisionInput<'_>) -> Result<Pin, Missing> {
    let record = find(input.view, key_of(name), input.nodes)?;
    Ok(record.map_or(Pin { job: None, free_slot: 0 }, NameRecord::pin))
}

/// The id above which a stream's first record was published, if it ever had one.
pub(crate) fn mark_of(stream: JobId, input: &DecisionInput<'_>) -> Result<Option<u64>, Missing> {
    let record = find(input.view, Key::stream(stream), input.nodes)?;
    Ok(record.map(|record| record.snapshot.saturating_sub(1)))
}

/// Splits what a snapshot on `view` does into the edits of its ledger and of its register. A stream is
/// marked along with its first record.
pub(crate) fn split(edit: Edit, view: &View, nodes: &Nodes) -> Result<(Edit, Edit), Missing> {
    let mut names = Vec::new();
    if let Edit::Insert(records) | Edit::Replace(_, records) = &edit {
        for (key, record) in records {
            match record {
                Record::Name(_) | Record::Claim { .. } => return Ok((Edit::Keep, edit)),
                Record::Stream(it)
                    if find(view, *key, nodes)?.is_none() && !mutant!(NoMarkName) =>
                {
                    let (name, snapshot) = (it.name.clone(), view.id() + 1);
                    names.push(NameRecord { name, slot: 0, job: key.job, snapshot }.keyed());
                }
                _ => {}
            }
        }
    }
    Ok((edit, Edit::Insert(names)))
}

/// A snapshot that only adds to the register.
pub(crate) fn record<T>(view: &View, records: Vec<(Key, Record)>) -> Decision<T> {
    Decision::Publish(Plan {
        operation: Operation::Name,
        change: Change::None,
        state: view.state().clone(),
        edit: Edit::Insert(records),
    })
}

fn fill<T>(view: &View, name: &Arc<str>, slot: u32, job: JobId) -> Decision<T> {
    record(
        view,
        vec![NameRecord { name: name.clone(), slot, job, snapshot: view.id() + 1 }.keyed()],
    )
}

/// Begins a run, and pins a new job if the name is free.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PinName {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) token: Token,
}

impl Intent for PinName {
    type Output = Result<Run, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let began = input.view.id();
        let new = JobId { bound: began, token: self.token };
        let job = match &self.name {
            None => new,
            Some(name) => match pin_of(name, input)? {
                Pin { job: Some(job), .. } => job,
                Pin { free_slot, .. } => return Ok(fill(input.view, name, free_slot, new)),
            },
        };
        Ok(Decision::Done(Ok(Run { job, began })))
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// Frees a name, unless that slot is filled by now.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Free {
    pub(crate) name: Arc<str>,
    pub(crate) slot: u32,
    pub(crate) job: JobId,
}

impl Intent for Free {
    type Output = Result<(), Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        Ok(match pin_of(&self.name, input)?.free_slot == self.slot {
            true => fill(input.view, &self.name, self.slot, self.job),
            false => Decision::Done(Ok(())),
        })
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}

/// What a register holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// The names of jobs, freed ones too.
    pub jobs: BTreeMap<String, Pin>,
    /// The streams that have been used, each with the id above which its first record lay.
    pub streams: BTreeMap<String, SnapshotId>,
}

/// Reads the register on a fresh view.
pub type ReadNames = Decide<NameSearch>;

/// The intent of a [`ReadNames`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NameSearch(Option<Key>);

impl ReadNames {
    /// Reads all names, or `only` that of one job.
    pub fn new(only: Option<&str>, context: Context) -> Self {
        Self::fresh(NameSearch(only.map(key_of)), context)
    }
}

impl Intent for NameSearch {
    type Output = Result<Names, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let spans = match self.0 {
            Some(key) => vec![key..=key],
            None => vec![Key::span(JobId::default()..=JobId::default()), Key::span(JobId::STREAMS)],
        };
        let (mut names, mut records) = (Names::default(), Vec::new());
        for span in spans {
            records.extend(input.view.state().register.range(&span, input.nodes)?.0.into_values());
        }
        for record in records {
            let Record::Name(record) = record else { continue };
            let name = record.name.to_string();
            if record.job.is_stream() {
                names.streams.insert(name, record.snapshot.saturating_sub(1));
            } else {
                names.jobs.insert(name, record.pin());
            }
        }
        Ok(Decision::Done(Ok(names)))
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
