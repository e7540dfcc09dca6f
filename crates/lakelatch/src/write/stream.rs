//! Streams: batches that commit their rows and their sources' positions together.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::future::{BoxFuture, OptionFuture};
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Removal, Result};
use lakelatch_protocol::{
    Advance, Certainty, Effect, Failure, Locate, Positions, Seek, Source, SourceRange, Sources,
};

use super::hold;
use super::job::{Job, check_name};
use super::options::WriterOptions;
use super::writer::{IntoBatch, Writer};
use crate::commit::committer::Refusal;
use crate::commit::prepared::Prepared;
use crate::table::Table;

/// The longest note, in bytes.
const NOTE_SIZE_MAX: usize = 256;
/// How often a small batch is written, if it fits and other commits keep overtaking it.
const WRITES_MAX: usize = 8;

/// A named reader of some sources, whose positions the table keeps. From [`Table::stream`].
///
/// A source is anything that is read in order, such as a partition of a topic, or a file. Each batch
/// says which offsets of each source it holds. It is committed only if those come next, so no offset
/// reaches the table twice, wherever the batches of a restarted or a rival consumer end.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let stream = table.stream("orders")?;
/// stream.write([record_batch!(("id", Int64, [0, 1]))], [("orders-0", 0..2)]).await?;
///
/// // A consumer that missed that commit reads the same offsets, and one more.
/// let rows = record_batch!(("id", Int64, [0, 1, 2]));
/// let error = stream.write([rows], [("orders-0", 0..3)]).await.unwrap_err();
/// assert_eq!(error.positions().map(|positions| positions["orders-0"]), Some(2));
/// # Ok(())
/// # }
/// ```
///
/// Keep one handle for each consumer. It remembers the sources that it has seen, so that it notices
/// when a rollback removes one.
#[derive(Clone, Debug)]
pub struct Stream {
    table: Table,
    name: Arc<str>,
    /// The first offset of each source that it has seen in the table, or has begun a batch of.
    firsts: Arc<Mutex<BTreeMap<String, u64>>>,
    options: WriterOptions,
}

/// The offsets of one source that a batch holds. A pair of a name and a range converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offsets {
    source: String,
    range: Range<u64>,
    note: Option<String>,
}

impl Offsets {
    /// Not every offset in `range` needs a row. An empty range only says where the source stands.
    pub fn new(source: impl Into<String>, range: Range<u64>) -> Self {
        Self { source: source.into(), range, note: None }
    }

    /// Keeps up to 256 bytes with the new position, in place of the last note. A checksum of the
    /// last record, say, later tells whether the source is still the same. A batch that moves no
    /// source is a replay, and changes no note.
    #[must_use]
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}

impl<S: Into<String>> From<(S, Range<u64>)> for Offsets {
    fn from((source, range): (S, Range<u64>)) -> Self {
        Self::new(source, range)
    }
}

/// The files of a batch: written, and not yet part of the table. From [`Stream::prepare`].
#[derive(Debug)]
#[must_use = "its rows are not in the table until it is committed"]
pub struct PreparedBatch {
    job: Job,
    advance: Arc<Advance>,
    task: Prepared,
    /// How many rows it has, if it was known for a replay and so has no files.
    unwritten: Option<u64>,
}

/// Proof that a batch's offsets are in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advanced {
    /// The snapshot that added them. For a replay, one that holds them.
    pub snapshot_id: u64,
    /// How many rows the batch has.
    pub rows: u64,
    /// Whether they were there already. It is also set if the call cannot tell, because a later
    /// batch has followed.
    pub replayed: bool,
}

impl Table {
    /// A handle on the stream `name`. Nothing is read or stored yet.
    pub fn stream(&self, name: &str) -> Result<Stream> {
        check_name("stream name", name)?;
        let options = WriterOptions::new().without_digest();
        Ok(Stream { table: self.clone(), name: name.into(), firsts: Arc::default(), options })
    }

    /// The streams that have positions, by name. Those whose positions are lost are logged.
    pub async fn streams(&self) -> Result<BTreeMap<String, Positions>> {
        let driver = self.driver();
        let mut streams = driver.run(|context| Locate::new(None, context)).await?;
        let since = driver.known_view().map_or(0, |view| view.state().ledger.since());
        if since > 0 {
            let marked = driver.marked_below(since).await?;
            for stream in marked.into_iter().filter(|name| !streams.contains_key(name)) {
                tracing::warn!(
                    "{}",
                    lakelatch_protocol::Error::PositionsLost { stream: stream.into() }
                );
            }
        }
        streams.retain(|_, sources| !sources.is_empty());
        Ok(streams.into_iter().map(|(name, sources)| (name, positions_of(sources))).collect())
    }
}

fn replay(snapshot_id: u64, batches: impl IntoIterator<Item: IntoBatch>) -> Result<Advanced> {
    let rows = batches.into_iter().map(|batch| Ok(batch.into_batch()?.num_rows() as u64));
    Ok(Advanced { snapshot_id, rows: rows.sum::<Result<_>>()?, replayed: true })
}

fn positions_of(sources: Sources) -> Positions {
    sources.into_iter().map(|(name, source)| (name, source.position)).collect()
}

impl Stream {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same handle, whose batches add and widen columns as [`WriterOptions::evolve`] says.
    #[must_use]
    pub fn evolve(self) -> Self {
        Self { options: self.options.clone().evolve(), ..self }
    }

    /// The table that it writes to.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Where to read each source next, as of now. One that is absent is new, and may start anywhere.
    ///
    /// It fails with [`ErrorKind::EvidenceMissing`] if another tool may have destroyed them.
    pub async fn positions(&self) -> Result<Positions> {
        self.sources().await.map(positions_of)
    }

    /// Like [`Stream::positions`], with all that the table keeps of each source.
    pub async fn sources(&self) -> Result<BTreeMap<String, Source>> {
        let sources = self.locate().await?;
        *lock(&self.firsts) = sources.iter().map(|(name, it)| (name.clone(), it.first)).collect();
        Ok(sources)
    }

    /// Commits rows, and moves each source to the end of its offsets, together or not at all.
    ///
    /// If all of those offsets are in the table, it is a replay. If they neither are nor come next,
    /// the error is [`ErrorKind::Position`]: read on from its [positions](Error::positions). After
    /// any other error it is safe to write the same batch again.
    pub async fn write(
        &self,
        batches: impl IntoIterator<Item: IntoBatch>,
        offsets: impl IntoIterator<Item: Into<Offsets>>,
    ) -> Result<Advanced> {
        let (advance, mut batches) = (self.advance(offsets)?, batches.into_iter().fuse());
        let (held, is_small) = hold(&mut batches)?;
        let (driver, options) = (self.table.driver(), self.options.clone());
        if !is_small {
            let rest = batches.map(IntoBatch::into_batch);
            let all = held.into_iter().map(Ok).chain(rest);
            if let Some(snapshot_id) = self.holder_since_change(&advance).await? {
                return replay(snapshot_id, all);
            }
            return self.commit(self.write_files(advance, None, &options, all).await?).await;
        }
        driver.catch_up().await;
        let (mut known, mut writes) = (driver.context()?.0.known.map(|view| view.id()), 0);
        let options = options.overlapped_on(&self.table);
        // Whether an earlier try may be in the table, or be restored by a rollback.
        let mut is_in_doubt = false;
        let error = loop {
            writes += 1;
            let began = known.take();
            if began.is_none()
                && let Some(snapshot_id) = self.holder_since_change(&advance).await?
            {
                return replay(snapshot_id, held);
            }
            // Columns are changed only once the batch is known to be no replay.
            let options =
                if began.is_some() { options.clone().without_evolving() } else { options.clone() };
            let Refusal { error, failure } =
                match self.write_files(advance.clone(), began, &options, held.clone()).await {
                    // The rows may fit a newer schema, which a proper beginning takes up.
                    Err(error) if began.is_some() && error.kind() == ErrorKind::InvalidInput => {
                        continue;
                    }
                    Err(error) => break error,
                    Ok(batch) => match (batch.job.clone(), self.submit(batch).await) {
                        (_, Ok(advanced)) => return Ok(advanced),
                        (job, Err(refusal)) if job.is_misnamed() => {
                            is_in_doubt |= refusal.error.certainty() == Certainty::Unknown;
                            continue;
                        }
                        (_, Err(refusal)) => *refusal,
                    },
                };
            match failure.filter(|failure| writes < WRITES_MAX && failure.is_outdated()) {
                Some(failure) => is_in_doubt |= !failure.allows_discard(),
                None => break error,
            }
        };
        Err(if is_in_doubt { error.in_doubt().of_stream(false) } else { error })
    }

    /// Writes the files of a batch, and commits nothing. So the next can be written meanwhile.
    pub async fn prepare(
        &self,
        batches: impl IntoIterator<Item: IntoBatch>,
        offsets: impl IntoIterator<Item: Into<Offsets>>,
    ) -> Result<PreparedBatch> {
        let advance = self.advance(offsets)?;
        let Some(snapshot_id) = self.holder_since_change(&advance).await? else {
            return self.write_files(advance, None, &self.options, batches).await;
        };
        let unwritten = Some(replay(snapshot_id, batches)?.rows);
        let empty = self.write_files(advance, None, &self.options, [] as [RecordBatch; 0]).await?;
        Ok(PreparedBatch { unwritten, ..empty })
    }

    /// Commits a prepared batch. Commits that are begun in order may be under way at once, and then
    /// share a snapshot.
    pub async fn commit(&self, batch: PreparedBatch) -> Result<Advanced> {
        if batch.advance.stream != self.name
            || !Arc::ptr_eq(batch.job.table().driver(), self.table.driver())
        {
            let message = "the batch was prepared by another stream or handle; commit it with that";
            return Err(Error::invalid(message));
        }
        let Some(rows) = batch.unwritten else {
            return self.submit(batch).await.map_err(|refusal| refusal.error);
        };
        let gone = || Error::invalid("its offsets are no longer in the table").of_stream(true);
        let snapshot_id = self.holder_since_change(&batch.advance).await?.ok_or_else(gone)?;
        Ok(Advanced { snapshot_id, rows, replayed: true })
    }

    /// Sets the positions of some sources, in a snapshot of its own. No row is removed, so offsets
    /// that are read again are in the table twice.
    pub async fn seek(
        &self,
        positions: impl IntoIterator<Item = (impl Into<String>, u64)>,
    ) -> Result<()> {
        let positions: Positions = positions.into_iter().map(|(it, at)| (it.into(), at)).collect();
        positions.keys().try_for_each(|source| check_name("source name", source))?;
        if positions.is_empty() {
            return Err(Error::invalid("there is nothing to seek; give a source and its position"));
        }
        self.reposition(Some(positions.clone())).await?;
        lock(&self.firsts).extend(positions);
        Ok(())
    }

    /// Removes all of its positions, after which each source is new. Its rows stay.
    pub async fn drop(&self) -> Result<()> {
        self.reposition(None).await?;
        lock(&self.firsts).clear();
        Ok(())
    }

    async fn locate(&self) -> Result<Sources> {
        let locate = |context| Locate::new(Some(self.name.clone()), context);
        Ok(self.table.driver().run(locate).await?.remove(&*self.name).unwrap_or_default())
    }

    async fn reposition(&self, positions: Option<Positions>) -> Result<()> {
        self.table.check_writable().await?;
        let seek = |context| Seek::new(self.name.clone(), positions, context);
        self.table.driver().run(seek).await.map(drop).map_err(|error| error.of_stream(false))
    }

    fn advance(&self, offsets: impl IntoIterator<Item: Into<Offsets>>) -> Result<Arc<Advance>> {
        let (all, mut seen) =
            (Vec::from_iter(offsets.into_iter().map(Into::into)), BTreeSet::new());
        for Offsets { source, range, note } in &all {
            check_name("source name", source)?;
            let fault = if range.start > range.end {
                "ends before it starts; give the first offset, and the one after the last"
            } else if !seen.insert(source) {
                "is given twice; give one range for each source"
            } else if note.as_ref().is_some_and(|note| note.len() > NOTE_SIZE_MAX) {
                "has a note of over 256 bytes; shorten it"
            } else {
                continue;
            };
            return Err(Error::invalid(format_args!("the range of source {source:?} {fault}")));
        }
        if all.is_empty() {
            return Err(Error::invalid(
                "the batch names no source; give the offsets that it holds",
            ));
        }
        let mut firsts = lock(&self.firsts);
        let ranges =
            all.into_iter().map(|Offsets { source, range: Range { start, end }, note }| {
                let continues = start > *firsts.entry(source.clone()).or_insert(start);
                SourceRange { source: source.into(), start, end, continues, note }
            });
        Ok(Arc::new(Advance { stream: self.name.clone(), ranges: ranges.collect() }))
    }

    /// A snapshot that has all offsets of a batch, if the table was altered. Such a batch may have
    /// columns that are gone, so it must be known for a replay before it is written.
    async fn holder_since_change(&self, advance: &Advance) -> Result<Option<u64>> {
        let driver = self.table.driver();
        if driver.table.schemas.current().alterations().is_empty() {
            return Ok(None);
        }
        let sources = self.locate().await?;
        let is_held = |range: &SourceRange| {
            sources
                .get(&*range.source)
                .is_some_and(|it| it.first <= range.start && range.end <= it.position)
        };
        let has_offsets = advance.ranges.iter().any(|range| range.start < range.end);
        Ok(driver
            .known_view()
            .map(|view| view.id())
            .filter(|_| has_offsets && advance.ranges.iter().all(is_held)))
    }

    /// The batch begins at snapshot `began`, or else on a new view.
    async fn write_files(
        &self,
        advance: Arc<Advance>,
        began: Option<u64>,
        options: &WriterOptions,
        batches: impl IntoIterator<Item: IntoBatch>,
    ) -> Result<PreparedBatch> {
        let of_batch = |began| Job::of_batch(self.table.clone(), advance.clone(), began);
        let job = match began {
            Some(began) => of_batch(began).provisional(),
            None => of_batch(self.table.begin_anonymous().await?.run().began),
        };
        let has_offsets = advance.ranges.iter().any(|range| range.start < range.end);
        let batches = batches.into_iter().map(move |batch| match batch.into_batch()? {
            rows if rows.num_rows() > 0 && !has_offsets => Err(Error::invalid(
                "the batch has rows, but no offsets; end a range after its last offset",
            )),
            rows => Ok(rows),
        });
        let task = Writer::new(job.clone(), advance.key(), options)?.write_all(batches).await?;
        Ok(PreparedBatch { job, advance, task, unwritten: None })
    }

    fn submit(&self, batch: PreparedBatch) -> BoxFuture<'_, Result<Advanced, Box<Refusal>>> {
        Box::pin(async move {
            let PreparedBatch { job, advance, task, .. } = batch;
            let commit =
                job.submit(Effect::Append, vec![task.clone()], Removal::Nothing, BTreeMap::new());
            let verdict = futures::join!(OptionFuture::from(task.sending.clone()), commit).1;
            let allows_discard = match &verdict {
                Ok(done) => done.allows_discard,
                Err(refusal) => refusal.failure.as_ref().is_some_and(Failure::allows_discard),
            };
            if allows_discard {
                self.discard(&task).await;
            }
            let done = verdict.map_err(|refusal| self.refused(&advance, *refusal))?;
            let receipt = done.tasks.iter().flatten().next();
            let (snapshot_id, replayed) = receipt.map_or((0, true), |it| (it.0.snapshot, it.1));
            Ok(Advanced { snapshot_id, rows: task.rows(), replayed })
        })
    }

    /// Deletes files that no snapshot has named. What is left of them is for `clean`.
    async fn discard(&self, task: &Prepared) {
        let table = &self.table.driver().table;
        let files = task.files().iter().filter_map(|it| it.to_file(&table.partitioner).ok());
        let paths = Vec::from_iter(files.map(|file| file.path));
        if !paths.is_empty() {
            table.files.storage.delete_all(&paths).await.ok();
        }
    }

    /// The consumer goes on from the positions in an error, so those are what it has seen.
    fn refused(&self, advance: &Advance, Refusal { error, failure }: Refusal) -> Box<Refusal> {
        if let Some(positions) = error.positions() {
            let mut firsts = lock(&self.firsts);
            for range in advance.ranges.iter().filter(|it| !positions.contains_key(&*it.source)) {
                firsts.remove(&*range.source);
            }
            for (source, position) in positions {
                let first = firsts.entry(source.clone()).or_default();
                *first = if *first < *position { *first } else { 0 };
            }
        }
        let error = error.of_stream(failure.as_ref().is_some_and(Failure::is_outdated));
        Box::new(Refusal { error, failure })
    }
}
