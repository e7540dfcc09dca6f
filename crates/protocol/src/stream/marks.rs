//! Telling a new stream from one whose positions another tool has destroyed.
//!
//! Before a stream's first record is published, a mark is put on the store with an id below that
//! record's. A ledger that lacks the stream, and does not reach back to a mark, may have lost it.
//! Where a catalog swaps, the marks are in [the register](crate::names).

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::{JobId, SnapshotId, Uuid};
use crate::ledger::Found;
use crate::log::LogEntry;
use crate::names;
use crate::publish::{DecisionInput, Need};
use crate::request::{Fault, Request, Response};

/// What one call knows of the marks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Marks {
    /// Each stream's lowest, as read after the view with this head was taken.
    read: BTreeMap<JobId, (Option<Uuid>, Option<SnapshotId>)>,
    /// The lowest that this call has put.
    put: BTreeMap<JobId, SnapshotId>,
    asked: Option<Asked>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Asked {
    Read(JobId, Option<Uuid>),
    Put(JobId, SnapshotId),
}

impl Marks {
    /// `found` holds the stream's record, if it has one.
    pub(crate) fn is_lost(
        &mut self,
        job: JobId,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> Result<bool, Need> {
        let view = input.view;
        let (since, head) = (view.state().ledger.since(), view.head().map(LogEntry::uuid));
        if since == 0 || found.stream(job).is_some() || mutant!(LostIsNew) {
            return Ok(false);
        }
        if input.swaps {
            return Ok(names::mark_of(job, input)?.is_some_and(|mark| mark < since));
        }
        if let Some((_, lowest)) = self.read.get(&job).filter(|(after, _)| *after == head) {
            return Ok(lowest.is_some_and(|lowest| lowest < since));
        }
        self.asked = Some(Asked::Read(job, head));
        Err(Need(Request::ReadMarks(job)))
    }

    /// Has a stream without a record marked, before it is published `above` this id.
    pub(crate) fn require(
        &mut self,
        stream: &Arc<str>,
        above: SnapshotId,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> Result<(), Need> {
        let job = JobId::of_stream(stream);
        let is_marked = self.put.get(&job).is_some_and(|put| *put <= above);
        if found.stream(job).is_some() || is_marked || input.swaps || mutant!(NoMark) {
            return Ok(());
        }
        self.asked = Some(Asked::Put(job, above));
        Err(Need(Request::PutMark { stream: stream.clone(), above }))
    }

    pub(crate) fn hear(&mut self, response: Response) -> Result<(), Fault> {
        match (self.asked.take(), response) {
            (Some(Asked::Read(job, head)), Response::Id(lowest)) => {
                self.read.insert(job, (head, lowest));
            }
            (Some(Asked::Put(job, above)), Response::Done) => {
                self.put.insert(job, above);
            }
            (_, other) => return Err(other.fault()),
        }
        Ok(())
    }
}
