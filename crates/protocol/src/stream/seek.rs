//! Setting or removing a stream's positions, in a snapshot of its own.
//!
//! It fences the batches that have begun. A position that had passed one of them may now come back
//! to its start, and a sweep may have deleted its files by then.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Marks, Positions, Source, SourceRecord, StreamRecord};
use crate::coordinator::Duty;
use crate::error::{Error, Failure, Puts};
use crate::ids::{JobId, SnapshotId, SourceHash, Uuid};
use crate::ledger::{Edit, Found, Item, Key, Record};
use crate::log::Operation;
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, Response};

/// Ends with its snapshot, unless it was to drop a stream that has never been used.
pub type Seek = Decide<Target>;

/// The intent of a [`Seek`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    stream: Arc<str>,
    positions: Option<Arc<Positions>>,
    id: Uuid,
    marks: Marks,
}

impl Seek {
    /// Sets these `positions` and leaves the others. Without any, it removes all of the stream's.
    pub fn new(stream: Arc<str>, positions: Option<Positions>, context: Context) -> Self {
        let (positions, id) = (positions.map(Arc::new), Uuid(context.nonce));
        Self::fresh(Target { stream, positions, id, marks: Marks::default() }, context)
    }
}

impl Target {
    fn edit(&self, job: JobId, snapshot: SnapshotId, found: &Found<'_>) -> Edit {
        let delay = found.stream(job).map(|it| it.delay).unwrap_or_default();
        let own = StreamRecord { name: self.stream.clone(), snapshot, seek: Some(self.id), delay };
        let mut records = vec![(Key::stream(job), Record::Stream(own.into()))];
        if !mutant!(NoSeekFence) {
            records.push((Key::abort(job), Record::Abort { snapshot, below: snapshot }));
        }
        let Some(positions) = &self.positions else {
            let sources = found.0.keys().filter(|key| matches!(key.item, Item::Source(_)));
            return Edit::Replace(BTreeSet::from_iter(sources.copied()), records);
        };
        records.extend(positions.iter().map(|(name, &position)| {
            let source = Source { first: position, position, note: None };
            let record =
                SourceRecord { name: name.as_str().into(), source, snapshot, attempts: Vec::new() };
            (Key::source(job, SourceHash::of(name)), Record::Source(record.into()))
        }));
        Edit::Insert(records)
    }
}

impl Intent for Target {
    type Output = Result<Option<SnapshotId>, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (job, view, state) = (JobId::of_stream(&self.stream), input.view, input.view.state());
        let found = state.ledger.range(&Key::span(job..=job), input.nodes)?;
        let stream = found.stream(job);
        if let Some(stream) = stream.filter(|stream| stream.seek == Some(self.id)) {
            return Ok(Decision::Done(Ok(Some(stream.snapshot))));
        }
        // Ours may lie below a later seek or a rollback, and a second one would undo what followed.
        let last_seek = stream.filter(|it| it.seek.is_some()).map_or(0, |it| it.snapshot);
        let hidden = last_seek.max(state.epoch).max(state.ledger.since());
        if input.sent.first().is_some_and(|first| *first <= hidden) {
            return Ok(Decision::Done(Err(Failure::new(Error::Conflict, Puts::Open))));
        }
        if self.positions.is_none()
            && stream.is_none()
            && !self.marks.is_lost(job, input, &found)?
        {
            return Ok(Decision::Done(Ok(None)));
        }
        self.marks.require(&self.stream, view.id(), input, &found)?;
        let (operation, edit) = (Operation::Seek, self.edit(job, view.id() + 1, &found));
        Ok(Decision::Publish(Plan { operation, change: Change::None, state: state.clone(), edit }))
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        self.marks.hear(response)
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
