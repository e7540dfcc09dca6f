//! The consumer's loop: read from the table's positions, gather a batch, and commit it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use lakelatch::{Advanced, ErrorKind, Offsets, Positions, Stream, Table};
use rdkafka::{Message, Offset};

use crate::batch::Batch;
use crate::broker::{Broker, Polled};
use crate::cursor::{Cursor, made_anew};
use crate::error::{Error, Result};
use crate::evolve::grow_for;
use crate::records::Record;
use crate::rejects::Rejects;
use crate::rows::RowMaker;
use crate::upkeep::Upkeep;
use crate::{Patience, Settings};

/// How long an idle consumer waits before it looks at its clocks.
const POLL_WAIT: Duration = Duration::from_millis(50);
/// How often one that has read its share looks whether the others have too.
const END_INTERVAL: Duration = Duration::from_secs(1);

/// What one instance has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// The rows that it has committed.
    pub rows: u64,
    /// The bad records among the offsets that it has committed.
    pub rejected: u64,
    /// How many batches it has committed.
    pub commits: u64,
    /// The snapshot of the last of them.
    pub snapshot_id: Option<u64>,
    /// How many offsets of its partitions the table lacks, if the broker has said.
    pub lag: Option<u64>,
}

/// One instance of the connector.
pub struct Ingest<'a> {
    settings: &'a Settings,
    patience: &'a Patience,
    broker: Broker,
    stream: Stream,
    rejects: Option<Rejects>,
    maker: RowMaker,
    upkeep: Upkeep,
    /// The partitions that the group has given it, once it has.
    assigned: Option<Vec<i32>>,
    /// One for each of those, unless they must first be taken from the table again.
    cursors: Option<BTreeMap<i32, Cursor>>,
    batch: Batch,
    /// When it last committed, or found that there was nothing to.
    committed_at: Instant,
    totals: Totals,
}

impl<'a> Ingest<'a> {
    /// Checks the tables and the settings. Instances of one `group` share the partitions.
    pub async fn new(
        stream: Stream,
        rejects: Option<&Table>,
        group: &str,
        settings: &'a Settings,
        patience: &'a Patience,
    ) -> Result<Self> {
        let tables = [stream.table()].into_iter().chain(rejects).cloned().collect();
        Ok(Self {
            settings,
            patience,
            broker: Broker::new(&settings.topic, group)?,
            rejects: match rejects {
                Some(table) => Some(Rejects::new(table, &stream, &settings.topic).await?),
                None => None,
            },
            maker: RowMaker::new(stream.table(), settings).await?,
            upkeep: Upkeep::new(tables, settings),
            stream,
            assigned: None,
            cursors: None,
            batch: Batch::default(),
            committed_at: Instant::now(),
            totals: Totals::default(),
        })
    }

    /// What it has done, also after a failure.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Consumes until it is stopped, or to the topic's end if the settings say so.
    ///
    /// It blocks while it reads, so it must be driven by `block_on` of a runtime with worker threads.
    pub async fn run(&mut self, mut report: impl FnMut(Totals)) -> Result<()> {
        let extents = self.patience.insist(async || self.broker.extents()).await?;
        self.broker.join_group()?;
        let mut reported_at = Instant::now();
        while !self.patience.is_stopped() {
            self.step().await?;
            if self.settings.stops_at_end && self.has_reached(&extents).await? {
                self.upkeep.finish().await;
                break;
            }
            if reported_at.elapsed() >= self.settings.report_interval {
                self.measure_lag();
                report(self.totals);
                reported_at = Instant::now();
            }
        }
        self.commit().await?;
        self.measure_lag();
        Ok(())
    }

    async fn step(&mut self) -> Result<()> {
        if let Some(assigned) = self.broker.take_assigned() {
            self.commit().await?;
            (self.assigned, self.cursors) = (Some(assigned), None);
        }
        if self.cursors.is_none() {
            self.rewind().await?;
        }
        let is_sound = self.read()?;
        if self.batch.is_chunk_full() {
            self.batch.decode(&mut self.maker)?;
        }
        let is_due = self.committed_at.elapsed() >= self.settings.commit_interval
            || self.batch.size() >= self.settings.batch_size
            || (self.rejects.is_none() && self.batch.bad().next().is_some());
        if !is_sound {
            self.commit().await?;
            self.cursors = None;
            self.patience.wait(POLL_WAIT).await?;
        } else if is_due && !self.commit().await? && self.cursors.iter().flatten().next().is_some()
        {
            self.notice_moves(&self.positions().await?);
        }
        // One instance is enough, and several would repeat each other's work.
        if self.assigned.as_ref().is_some_and(|assigned| assigned.contains(&0)) {
            self.upkeep.tick();
        }
        Ok(())
    }

    /// Drops the open batch, and reads on from the table's positions.
    async fn rewind(&mut self) -> Result<()> {
        let (stream, broker, topic) = (&self.stream, &self.broker, &self.settings.topic);
        // In this order, so that no position is ahead of the end of its partition.
        let look = async || Ok((stream.sources().await?, broker.extents()?));
        let (sources, extents) = self.patience.insist(look).await?;
        let is_gone = |source: &&String| {
            topic.partition_of(source).is_some_and(|it| !extents.contains_key(&it))
        };
        let mut begun = sources.iter().filter(|(_, it)| it.position > 0).map(|(source, _)| source);
        if let Some(source) = begun.find(is_gone) {
            return Err(made_anew(&format!("it has no partition for {source:?}")));
        }
        let mut cursors = BTreeMap::new();
        for (partition, extent) in
            self.assigned.iter().flatten().filter_map(|it| extents.get_key_value(it))
        {
            let source = topic.source(*partition);
            cursors.insert(*partition, Cursor::new(source.clone(), sources.get(&source), extent)?);
        }
        if self.assigned.as_ref().is_some_and(|assigned| assigned.len() > cursors.len()) {
            // The group has heard of a new partition before this broker has.
            return self.patience.wait(END_INTERVAL).await;
        }
        let mut late = cursors.values().filter(|it| it.is_new && it.committed > 0);
        if let Some(Cursor { source, committed, .. }) = late.next() {
            let others = if late.next().is_some() { ", nor those of other partitions" } else { "" };
            tracing::warn!(
                "Kafka no longer has the first {committed} offsets of {source:?}{others}, so they are not loaded"
            );
        }
        if !cursors.is_empty() {
            broker.read_from(&Vec::from_iter(
                cursors.iter().map(|(at, it)| (*at, it.first_to_read())),
            ))?;
        }
        (self.cursors, self.batch, self.committed_at) =
            (Some(cursors), Batch::default(), Instant::now());
        Ok(())
    }

    /// Takes the records that are at hand, up to a chunk. Returns whether it may read on from there.
    fn read(&mut self) -> Result<bool> {
        let Some(cursors) = &mut self.cursors else { return Ok(true) };
        let mut wait = POLL_WAIT;
        while !self.batch.is_chunk_full() && self.batch.size() < self.settings.batch_size {
            let (partition, message) = match self.broker.poll(std::mem::take(&mut wait))? {
                Polled::Record(message) => (message.partition(), Some(message)),
                Polled::End(partition) => (partition, None),
                Polled::Doubt => return Ok(false),
                Polled::Nothing => break,
            };
            let Some(cursor) = cursors.get_mut(&partition) else { continue };
            cursor.check_topic(|| self.broker.topic_id())?;
            if let Some(record) = message.as_ref().map(Record::of) {
                if cursor.pass(record.offset, || record.checksum())? {
                    self.batch.push(record);
                }
            } else {
                cursor.next = cursor.next.max(self.broker.position(partition).unwrap_or(0));
                cursor.has_ended = true;
            }
        }
        Ok(true)
    }

    async fn positions(&self) -> Result<Positions> {
        self.patience.insist(async || Ok(self.stream.positions().await?)).await
    }

    /// An idle consumer commits nothing, and so would not learn of a rollback or a seek.
    fn notice_moves(&mut self, positions: &Positions) {
        let has_moved = |cursor: &Cursor| positions.get(&cursor.source) != Some(&cursor.committed);
        self.cursors.take_if(|cursors| cursors.values().any(has_moved));
    }

    /// Commits the open batch, and returns whether there was anything to commit.
    async fn commit(&mut self) -> Result<bool> {
        self.committed_at = Instant::now();
        let has_moved = |cursor: &Cursor| cursor.is_new || cursor.next > cursor.committed;
        let Some(mut cursors) = self.cursors.take_if(|it| it.values().any(has_moved)) else {
            return Ok(false);
        };
        self.batch.decode(&mut self.maker)?;
        let (mut batch, mut stopper) = (std::mem::take(&mut self.batch), None);
        if batch.bad().next().is_some() {
            self.take_up_columns(&mut batch).await?;
        }
        let mut written = self.write_good(&mut batch, &mut cursors, &mut stopper).await;
        if written.as_ref().is_err_and(Error::may_be_of_a_row) {
            self.take_up_columns(&mut batch).await?;
            self.patience.insist(async || batch.screen(self.stream.table()).await).await?;
            written = self.write_good(&mut batch, &mut cursors, &mut stopper).await;
        }
        let done = match written {
            // Another instance, a rollback or a seek has moved the positions.
            Err(error) if error.is(ErrorKind::Position) => return Ok(true),
            done => done?,
        };
        if !done.replayed {
            self.totals.rows += done.rows;
            self.totals.rejected += batch.bad().count() as u64;
            self.totals.commits += 1;
            self.totals.snapshot_id = Some(done.snapshot_id);
        }
        if let Some(error) = stopper {
            return Err(error);
        }
        cursors.values_mut().for_each(|it| (it.committed, it.is_new) = (it.next, false));
        self.broker.advertise(cursors.iter().map(|(partition, it)| (*partition, it.committed)));
        // After a replay the table may be further on.
        self.cursors = Some(cursors).filter(|_| !done.replayed);
        Ok(true)
    }

    /// Writes all but the bad records. With nowhere to set those aside, the first is the `stopper`.
    async fn write_good(
        &self,
        batch: &mut Batch,
        cursors: &mut BTreeMap<i32, Cursor>,
        stopper: &mut Option<Error>,
    ) -> Result<Advanced> {
        if self.rejects.is_none() {
            *stopper = self.cut(batch, cursors).or(stopper.take());
        }
        self.patience.insist(async || self.write(batch, cursors).await).await
    }

    /// No record is called bad by columns that are out of date.
    async fn take_up_columns(&mut self, batch: &mut Batch) -> Result<()> {
        let table = self.stream.table();
        self.patience.insist(async || Ok(table.refresh().await?)).await?;
        if self.settings.input.evolves {
            let grow = async || grow_for(table, batch.bad().map(|it| it.0), self.settings).await;
            self.patience.insist(grow).await?;
        }
        if table.schema() != self.maker.schema {
            self.maker = RowMaker::new(table, self.settings).await?;
            batch.decode_again(&mut self.maker)?;
        }
        Ok(())
    }

    /// Ends the batch before its first bad record, if it has one, and returns the error for that.
    fn cut(&self, batch: &mut Batch, cursors: &mut BTreeMap<i32, Cursor>) -> Option<Error> {
        let (Record { partition, offset, .. }, reason) = batch.bad().next()?;
        let (topic, source) = (&self.settings.topic.name, self.settings.topic.source(partition));
        let error = Error::invalid(format_args!(
            "topic {topic:?}, partition {partition}, offset {offset}: {reason}. Give --rejects TABLE to \
             set such records aside, or skip it with `lakelatch streams TABLE STREAM --seek {source}={}`",
            offset + 1
        ));
        batch.cut_at_first_bad();
        let last = batch.landmarks();
        for (partition, cursor) in cursors {
            cursor.next = last.get(partition).map_or(cursor.committed, |last| last.offset + 1);
        }
        Some(error)
    }

    async fn write(&self, batch: &Batch, cursors: &BTreeMap<i32, Cursor>) -> Result<Advanced> {
        let (landmarks, rows, id) = (batch.landmarks(), batch.rows()?, self.broker.topic_id());
        // A partition without records is named too, so that a change of its position is noticed.
        let offsets = cursors.iter().map(|(partition, cursor)| {
            let offsets = Offsets::new(&cursor.source, cursor.committed..cursor.next);
            let note = landmarks.get(partition).map(|it| it.to_note(id.as_deref()));
            note.into_iter().fold(offsets, Offsets::note)
        });
        let bad = Vec::from_iter(batch.bad());
        let Some(rejects) = self.rejects.as_ref().filter(|_| !bad.is_empty()) else {
            return Ok(self.stream.write(rows, offsets).await?);
        };
        // Only once the other rows are written is it known that these are all the bad ones.
        let prepared = self.stream.prepare(rows, offsets).await?;
        rejects.add(&bad).await?;
        rejects.table().flush().await;
        Ok(self.stream.commit(prepared).await?)
    }

    /// Whether the table has all of these `extents`, whichever instance has read them.
    async fn has_reached(&mut self, extents: &BTreeMap<i32, Range<u64>>) -> Result<bool> {
        let is_read = |(partition, cursor): (&i32, &Cursor)| {
            let is_past = extents.get(partition).is_none_or(|extent| cursor.next >= extent.end);
            cursor.has_ended || (is_past && cursor.landmark.is_none())
        };
        if self.assigned.is_none()
            || !self.cursors.as_ref().is_some_and(|it| it.iter().all(is_read))
        {
            return Ok(false);
        }
        self.commit().await?;
        let Some(cursors) = &self.cursors else { return Ok(false) };
        let positions = self.positions().await?;
        let is_reached = extents.iter().all(|(partition, extent)| {
            let position = positions.get(&self.settings.topic.source(*partition));
            let end = cursors.get(partition).map_or(extent.end, |cursor| cursor.committed);
            extent.is_empty() || position.is_some_and(|position| *position >= end)
        });
        if !is_reached {
            self.notice_moves(&positions);
            self.patience.wait(END_INTERVAL).await?;
        }
        Ok(is_reached)
    }

    fn measure_lag(&mut self) {
        let cursors = self.cursors.iter().flatten();
        let (partitions, positions): (Vec<i32>, Vec<u64>) =
            cursors.map(|(at, it)| (*at, it.committed)).unzip();
        let ends = if partitions.is_empty() {
            None
        } else {
            self.broker.ends(&partitions, Offset::End).ok()
        };
        self.totals.lag = ends
            .map(|ends| ends.iter().zip(positions).map(|(end, at)| end.saturating_sub(at)).sum());
    }
}

impl std::fmt::Debug for Ingest<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Ingest").field("totals", &self.totals).finish_non_exhaustive()
    }
}
