//! Judging a batch of a stream by its ranges, and moving the positions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Marks, Source, SourceRecord, StreamRecord};
use crate::commit::Task;
use crate::error::Error;
use crate::files::Owner;
use crate::ids::{JobId, Run, SnapshotId, SourceHash, TaskHash, TaskKey};
use crate::ledger::{Found, Key, Receipt, Record};
use crate::log::View;
use crate::publish::{DecisionInput, Need};

/// The offsets of one source that a batch holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceRange {
    /// The source.
    pub source: Arc<str>,
    /// The first offset.
    pub start: u64,
    /// The offset after the last. It is not below `start`.
    pub end: u64,
    /// Whether it follows offsets that its writer has seen in the table. If the source is gone, it
    /// must then not pass for the first range of a new one.
    pub continues: bool,
    /// What to keep with the position.
    pub note: Option<String>,
}

/// What a batch does to its stream. Its group has one task, and its ranges differ in their source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Advance {
    /// The stream.
    pub stream: Arc<str>,
    /// At least one must hold an offset, unless the batch has no files.
    pub ranges: Vec<SourceRange>,
}

impl SourceRange {
    fn is_within(&self, record: Option<&SourceRecord>) -> bool {
        record.is_some_and(|SourceRecord { name, source, .. }| {
            *name == self.source
                && (source.first <= self.start || mutant!(ReplayBelowFirst))
                && (self.end <= source.position || mutant!(ReplayOverlap))
        })
    }

    fn is_next(&self, record: Option<&SourceRecord>) -> bool {
        match record {
            None => !self.continues || mutant!(VanishedIsNew),
            Some(SourceRecord { name, source, .. }) => {
                *name == self.source
                    && (self.start == source.position
                        || (self.start < source.position && mutant!(AcceptOverlap))
                        || (self.start > source.position && mutant!(AcceptGap)))
            }
        }
    }

    fn key(&self, job: JobId) -> Key {
        Key::source(job, SourceHash::of(&self.source))
    }
}

/// Whether a position has passed the start of the batch that wrote a file, which then fits no more.
pub(crate) fn is_passed(owner: Owner, found: &Found<'_>) -> bool {
    let start = owner.task.0 as u64;
    found.source(Key::of_file(owner)).is_some_and(|SourceRecord { source, .. }| {
        source.position > start || (source.position == start && mutant!(SettleUnpassed))
    })
}

impl Advance {
    /// The run of a batch that begins when the head is `began`.
    pub fn run(&self, began: SnapshotId) -> Run {
        Run { job: JobId::of_stream(&self.stream), began }
    }

    /// The key of its task. In the names of its files, that spells the source and the start of one
    /// range, by which a sweep tells whether they can still be committed.
    pub fn key(&self) -> TaskKey {
        let filled = self.ranges.iter().find(|range| range.start < range.end);
        let hash = filled.map_or(0, |range| {
            u128::from(SourceHash::of(&range.source).0) << 64 | u128::from(range.start)
        });
        TaskKey::with_hash(self.stream.clone(), TaskHash(hash))
    }

    pub(crate) fn keys(&self, job: JobId) -> impl Iterator<Item = Key> {
        self.ranges.iter().map(move |range| range.key(job)).chain([Key::stream(job)])
    }

    /// Whether it has yet to be published. `moving` holds the sources that earlier groups of the
    /// call are about to move, after which it may fit.
    pub(crate) fn is_due(
        &self,
        job: JobId,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
        marks: &mut Marks,
        moving: &mut BTreeSet<Key>,
    ) -> Result<Result<bool, Error>, Need> {
        if marks.is_lost(job, input, found)? {
            return Ok(Err(Error::PositionsLost { stream: self.stream.clone() }));
        }
        let ranges = || self.ranges.iter().map(|range| (range, range.key(job)));
        if ranges().all(|(range, key)| range.is_within(found.source(key))) {
            return Ok(Ok(false));
        }
        let misfit = ranges()
            .find(|(range, key)| !range.is_next(found.source(*key)) && !moving.contains(key));
        let Some((range, _)) = misfit else {
            moving.extend(ranges().map(|(_, key)| key));
            return Ok(Ok(true));
        };
        let all = input.view.state().ledger.range(&Key::span(job..=job), input.nodes)?;
        let positions = all.sources(job).map(|it| (it.name.to_string(), it.source.position));
        let (name, start, end) = (range.source.clone(), range.start, range.end);
        Ok(Err(Error::Misplaced { name, start, end, positions: Arc::new(positions.collect()) }))
    }

    /// What stands in for the receipt of a batch that is in the table, and whether this call
    /// put it there.
    pub(crate) fn receipt(
        &self,
        job: JobId,
        task: &Task,
        input: &DecisionInput<'_>,
        found: &Found<'_>,
    ) -> (Receipt, bool) {
        let records = || self.ranges.iter().filter_map(|range| found.source(range.key(job)));
        let own = records()
            .find(|it| it.attempts.contains(&task.attempt) && input.may_have_made(it.snapshot));
        let snapshot = own.or(records().max_by_key(|it| it.snapshot)).map_or(0, |it| it.snapshot);
        let Task { key, attempt, rows, digest, .. } = task.clone();
        (Receipt { key, snapshot, attempt, rows, digest }, own.is_some())
    }
}

/// The records that the batches of one snapshot write, each on top of those before it.
pub(crate) struct Moves<'a> {
    view: &'a View,
    found: &'a Found<'a>,
    sources: BTreeMap<Key, SourceRecord>,
    streams: BTreeMap<JobId, StreamRecord>,
}

impl<'a> Moves<'a> {
    pub(crate) fn new(view: &'a View, found: &'a Found<'a>) -> Self {
        Self { view, found, sources: BTreeMap::new(), streams: BTreeMap::new() }
    }

    fn source(&self, key: Key) -> Option<&SourceRecord> {
        self.sources.get(&key).filter(|_| !mutant!(IgnoreEarlierBatch)).or(self.found.source(key))
    }

    /// Adds a batch if it comes next, and returns whether it does.
    pub(crate) fn add(&mut self, job: JobId, advance: &Advance, task: &Task) -> bool {
        if !advance.ranges.iter().all(|range| range.is_next(self.source(range.key(job)))) {
            return false;
        }
        let snapshot = self.view.id() + 1;
        for range in &advance.ranges {
            let key = range.key(job);
            let before = self.source(key).map(|it| &it.source);
            if before.is_some() && range.start == range.end {
                continue;
            }
            let source = Source {
                first: before.map_or(range.start, |it| it.first),
                position: range.end,
                note: range.note.clone().or_else(|| before?.note.clone()),
            };
            let mut attempts = self.sources.remove(&key).map_or_else(Vec::new, |it| it.attempts);
            attempts.push(task.attempt);
            let name = range.source.clone();
            self.sources.insert(key, SourceRecord { name, source, snapshot, attempts });
        }
        let stream = self.streams.entry(job).or_insert_with(|| {
            let (name, (seek, delay)) = (advance.stream.clone(), Default::default());
            self.found.stream(job).cloned().unwrap_or(StreamRecord { name, snapshot, seek, delay })
        });
        stream.delay = stream.delay.with(task.began, snapshot, self.view.state().floor);
        true
    }

    pub(crate) fn into_records(self) -> Vec<(Key, Record)> {
        let changed =
            self.streams.into_iter().filter(|(job, it)| self.found.stream(*job) != Some(it));
        let streams = changed.map(|(job, it)| (Key::stream(job), Record::Stream(it.into())));
        let sources = self.sources.into_iter().map(|(key, it)| (key, Record::Source(it.into())));
        streams.chain(sources).collect()
    }
}
