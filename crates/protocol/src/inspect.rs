//! Reading the ledger on a fresh view. Spec: "Look up".
//!
//! A caller takes a missing receipt to mean that the task is not in the table. So a lookup fails,
//! as a commit would, if the ledger cannot vouch for that.

use std::collections::BTreeMap;

use crate::error::{Error, Failure};
use crate::ids::{JobId, TaskHash};
use crate::ledger::{Found, Key, Missing, Receipt, Record};
use crate::log::View;
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need};

/// Which records to read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    /// The receipts of some tasks of a job.
    Tasks(JobId, Vec<TaskHash>),
    /// All receipts of one job.
    Receipts(JobId),
    /// All records of these jobs, also of those whose receipts may be lost.
    Jobs(Vec<JobId>),
    /// All records, with a report for these jobs even if they have none.
    All(Vec<JobId>),
}

/// Where a job stands. A job can always take more tasks, so no state says that it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// None of its tasks is in the table.
    Begun,
    /// It has tasks in the table, and none that it declared is missing.
    Committed,
    /// It was aborted, and has committed nothing since. A new run resumes it.
    Aborted,
    /// Its receipts are forgotten or may be lost, so it commits nothing until its name is reset.
    EvidenceMissing,
    /// Another tool has rolled the table back to before its start.
    HistoryChanged,
    /// It has tasks in the table, but others that it declared are missing.
    Incomplete,
}

impl JobState {
    /// Its name in lower case, such as `evidence_missing`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Begun => "begun",
            Self::Committed => "committed",
            Self::Aborted => "aborted",
            Self::EvidenceMissing => "evidence_missing",
            Self::HistoryChanged => "history_changed",
            Self::Incomplete => "incomplete",
        }
    }
}

/// What the ledger holds for one job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobReport {
    /// Where it stands.
    pub state: JobState,
    /// Its receipts, by snapshot and key.
    pub receipts: Vec<Receipt>,
}

/// The answer to a [`Query`].
pub type Inspection = BTreeMap<JobId, JobReport>;

/// Answers a [`Query`].
pub type Inspect = Decide<Query>;

impl Inspect {
    /// Reads what `query` names.
    pub fn new(query: Query, context: Context) -> Self {
        Self::fresh(query, context)
    }
}

impl Query {
    fn find<'a>(&self, input: &DecisionInput<'a>) -> Result<Found<'a>, Missing> {
        let ledger = &input.view.state().ledger;
        let spans = match self {
            Self::Tasks(job, tasks) => {
                let keys = tasks.iter().map(|task| Key::task(*job, *task));
                return ledger.find(keys.chain([Key::overwrite(*job)]), input.nodes);
            }
            Self::Receipts(job) => vec![*job..=*job],
            Self::Jobs(jobs) => jobs.iter().map(|job| *job..=*job).collect(),
            Self::All(_) => vec![JobId::ALL],
        };
        let (mut found, mut missing) = (Found::default(), Missing::default());
        for span in spans {
            match ledger.range(&Key::span(span), input.nodes) {
                Ok(more) => found.0.extend(more.0),
                Err(more) => missing.0.extend(more.0),
            }
        }
        missing.or(found)
    }

    /// Fails if the answer would leave out a receipt that the ledger may have lost.
    fn check_evidence(&self, view: &View, found: &Found<'_>) -> Result<(), Error> {
        let job = match self {
            Self::Tasks(job, tasks)
                if tasks.iter().any(|it| found.receipt(*job, *it).is_none()) =>
            {
                job
            }
            Self::Receipts(job) => job,
            _ => return Ok(()),
        };
        let (bound, since) = (job.bound, view.state().ledger.since());
        if found.is_forgotten(*job) && !mutant!(TrustAbsence) {
            Err(Error::Forgotten)
        } else if since > bound && !mutant!(TrustAbsence) {
            Err(Error::EvidenceMissing { bound, since })
        } else if view.id() < bound {
            Err(Error::HistoryChanged)
        } else {
            Ok(())
        }
    }
}

fn report(job: JobId, records: &[&Record], view: &View) -> JobReport {
    let state = match records.iter().max_by_key(|record| record.snapshot()) {
        _ if view.state().ledger.since() > job.bound => JobState::EvidenceMissing,
        _ if records.iter().any(|record| record.is_tombstone()) => JobState::EvidenceMissing,
        _ if view.id() < job.bound => JobState::HistoryChanged,
        None => JobState::Begun,
        Some(Record::Abort { .. }) => JobState::Aborted,
        Some(_) => JobState::Committed,
    };
    let receipts = records.iter().filter_map(|record| match record {
        Record::Task(receipt) => Some(receipt.clone()),
        _ => None,
    });
    let mut receipts: Vec<_> = receipts.collect();
    receipts.sort_by(|a, b| (a.snapshot, a.key.as_str()).cmp(&(b.snapshot, b.key.as_str())));
    JobReport { state, receipts }
}

impl Intent for Query {
    type Output = Result<Inspection, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let named = match self {
            Self::Tasks(job, _) | Self::Receipts(job) => vec![*job],
            Self::Jobs(jobs) | Self::All(jobs) => jobs.clone(),
        };
        let mut jobs: BTreeMap<_, Vec<_>> =
            named.into_iter().map(|job| (job, Vec::new())).collect();
        let found = self.find(input)?;
        if let Err(error) = self.check_evidence(input.view, &found) {
            return Ok(Decision::Done(Err(error.into())));
        }
        for (key, record) in found.0.into_iter().filter(|(key, _)| !key.job.is_stream()) {
            jobs.entry(key.job).or_default().push(record);
        }
        let reports = jobs.iter().map(|(job, records)| (*job, report(*job, records, input.view)));
        Ok(Decision::Done(Ok(reports.collect())))
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
