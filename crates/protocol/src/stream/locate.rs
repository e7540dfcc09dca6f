//! Reading positions on a fresh view.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Marks, Source};
use crate::error::{Error, Failure};
use crate::ids::JobId;
use crate::ledger::{Key, Record};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need};
use crate::request::{Fault, Response};

/// The sources of a stream, by name.
pub type Sources = BTreeMap<String, Source>;

/// Finds the streams that the ledger has, by name. One that was dropped has no sources.
pub type Locate = Decide<Search>;

/// The intent of a [`Locate`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    only: Option<Arc<str>>,
    marks: Marks,
}

impl Locate {
    /// Finds all streams, or `only` one. That fails if its positions may have been lost.
    pub fn new(only: Option<Arc<str>>, context: Context) -> Self {
        Self::fresh(Search { only, marks: Marks::default() }, context)
    }
}

impl Intent for Search {
    type Output = Result<BTreeMap<String, Sources>, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let job = self.only.as_deref().map(JobId::of_stream);
        let jobs = job.map_or(JobId::STREAMS, |job| job..=job);
        let found = input.view.state().ledger.range(&Key::span(jobs), input.nodes)?;
        if let Some((job, stream)) = job.zip(self.only.clone())
            && self.marks.is_lost(job, input, &found)?
        {
            return Ok(Decision::Done(Err(Error::PositionsLost { stream }.into())));
        }
        let streams = found.0.iter().filter_map(|(key, record)| {
            let Record::Stream(stream) = record else { return None };
            let sources = found.sources(key.job).map(|it| (it.name.to_string(), it.source.clone()));
            Some((stream.name.to_string(), sources.collect()))
        });
        Ok(Decision::Done(Ok(streams.collect())))
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        self.marks.hear(response)
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
