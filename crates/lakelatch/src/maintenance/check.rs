//! Verifying a table: its history, its ledger and its files. Nothing is changed.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::{BoxFuture, join_all};
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{
    CHECK_ADVICE, DataFile, Error, ErrorKind, ReadError, ReadResult, Result, row_ids,
};
use lakelatch_data::read_file;
use lakelatch_format::{Link, Sizes, TableStore};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Inspect, Inspection, JobState, LogEntry, Origin, Query, State, View};

use super::check_keyed::BucketCheck;
use crate::commit::prepared::mark_of_parts;
use crate::driver::Driver;
use crate::read::keyed;
use crate::table::Table;

/// One piece of damage, from [`Table::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The snapshot that it was found in, if it belongs to one.
    pub snapshot_id: Option<u64>,
    /// What is wrong, with the file's name.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.snapshot_id {
            Some(id) => write!(formatter, "snapshot {id}: {}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

/// How much of the latest snapshot's data files [`Table::check`] reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// Their footers, and the keys of those that overlap.
    #[default]
    Footers,
    /// Every value.
    Rows,
}

impl Table {
    /// Verifies that the retained snapshots form one history, that every file which they, tags or
    /// branches reference is there, and that each live file of ours has its receipt.
    ///
    /// Damage is returned as problems. An error means that the store could not be read. A bucket that
    /// Paimon's older readers could misread is no damage, and is logged as a warning.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::Depth;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// table.append([record_batch!(("id", Int64, [1]))]).await?;
    /// assert_eq!(table.check(Depth::Rows).await?, []);
    ///
    /// std::fs::remove_dir_all(folder.path().join("bucket-0"))?;
    /// assert_eq!(table.check(Depth::Footers).await?[0].snapshot_id, Some(1));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn check(&self, depth: Depth) -> Result<Vec<Problem>> {
        Ok(self.findings(depth).await?.problems)
    }

    pub(crate) async fn findings(&self, depth: Depth) -> Result<Findings> {
        let own = self.driver();
        let driver = Driver::new(
            own.table.audit.uncached()?,
            own.coordinators.clone(),
            own.environment.clone(),
            own.counters.clone(),
            own.limits,
            own.board.is_synced,
        );
        let mut check = Check::new(driver);
        let hinted = check.driver.table.hints.latest().await?;
        let view = check.driver.view().await;
        let view = check.note(None, view)?;
        if let Some(id) = hinted.filter(|id| view.as_ref().is_some_and(|view| view.id() < *id)) {
            let advice = "unless another tool rolled it back, a commit is lost";
            check.report(
                None,
                format_args!("the latest snapshot was {id}, which is missing; {advice}"),
            );
        }
        check.history(view.as_ref()).await?;
        if let Some(view) = &view {
            let checked = check.driver.check_unforked(view).await;
            check.note(None, checked)?;
        }
        let head = match view.as_ref().map(View::head) {
            // No view has a table's creation, which may have brought rows.
            Some(None) if check.driver.table.log.first_id() == 0 => {
                let first = check.driver.table.log.read(0).await;
                check.note(Some(0), first)?.flatten()
            }
            head => head.flatten().cloned(),
        };
        if let Some(head) = &head {
            let checked = check.head(head, depth).await;
            check.note(Some(head.id()), checked)?;
        }
        check.report_lost(view.as_ref().map_or(0, View::id)).await?;
        check.beside().await?;
        check.unexpired().await
    }
}

/// All that a check has found.
#[derive(Debug)]
pub struct Findings {
    /// The damage.
    pub problems: Vec<Problem>,
    /// What is sound, but could mislead another tool. These have been logged.
    pub warnings: Vec<String>,
}

struct Check {
    driver: Arc<Driver>,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    /// The messages of the problems.
    said: HashSet<String>,
    /// The files that are missing or have another size.
    damaged: HashSet<Path>,
    /// Missing files, each with the snapshot that needs it. A vacuum may yet explain them.
    lost: Vec<(LogEntry, Path)>,
}

impl Check {
    fn new(driver: Driver) -> Self {
        let (problems, warnings, said, damaged, lost) = Default::default();
        Self { driver: Arc::new(driver), problems, warnings, said, damaged, lost }
    }

    fn report(&mut self, snapshot_id: Option<u64>, message: impl fmt::Display) {
        let message = message.to_string().replace(CHECK_ADVICE, "");
        if self.said.insert(message.clone()) {
            self.problems.push(Problem { snapshot_id, message });
        }
    }

    fn report_missing(&mut self, snapshot_id: Option<u64>, path: &Path) {
        let name = self.driver.table.files.name(path.as_str());
        self.report(snapshot_id, format_args!("{name} is missing"));
    }

    /// Turns damage into a problem, and passes other errors on.
    fn note<T>(&mut self, snapshot_id: Option<u64>, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.report(snapshot_id, error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Checks the chain of snapshots, and the files that each is the first to reference.
    fn history<'a>(&'a mut self, view: Option<&'a View>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let driver = self.driver.clone();
            let retained = view.map_or(0..=u64::MAX, |view| view.state().floor..=view.id());
            let log = driver.log_of(view.unwrap_or(&View::default()));
            let ids: Vec<_> =
                log.ids().await?.into_iter().filter(|id| retained.contains(id)).collect();
            let (mut walk, mut seen) = (driver.table.audit.walk(), BTreeSet::new());
            let mut below: Option<(u64, Option<LogEntry>)> = None;
            driver.counters.expect(ids.len());
            for ids in ids.chunks(REQUESTS_MAX) {
                let reads = join_all(ids.iter().map(|id| log.read(*id))).await;
                walk.prefetch(reads.iter().flatten().flatten().cloned().collect()).await;
                let (mut entries, mut files) = (Vec::new(), Vec::new());
                for (id, read) in ids.iter().copied().zip(reads) {
                    let entry = self.note(Some(id), read)?.flatten();
                    if let Some((below, parent)) = below.replace((id, entry.clone()))
                        && driver.table.swaps.is_none()
                    {
                        self.link(below, parent, id, entry.as_ref()).await?;
                    }
                    let Some(entry) = entry else { continue };
                    let schema =
                        driver.table.snapshots.schema_of(&entry).await.map_err(Error::from);
                    self.note(Some(id), schema)?;
                    let mut new = Sizes::new();
                    let added = walk.step(entry.clone(), &mut new).await;
                    self.note(Some(id), added)?;
                    new.retain(|path, _| seen.insert(path.clone()));
                    files.extend(new.into_iter().map(|(path, size)| (Some(id), path, size)));
                    entries.push(entry);
                }
                let mut missing = self.sizes(files).await?.into_iter().peekable();
                for entry in entries {
                    self.excuse_vacuumed(&entry).await?;
                    while let Some((_, path)) = missing.next_if(|(id, _)| *id == Some(entry.id())) {
                        self.lost.push((entry.clone(), path));
                    }
                }
                driver.counters.advance(ids.len());
            }
            self.damaged.extend(self.lost.iter().map(|(_, path)| path.clone()));
            Ok(())
        })
    }

    /// If `entry` is a vacuum, keeps only the lost files that it had no right to delete.
    async fn excuse_vacuumed(&mut self, entry: &LogEntry) -> Result<()> {
        let (audit, now_ms) = (&self.driver.table.audit, self.driver.environment.now_ms());
        if self.lost.is_empty() || !audit.is_vacuum(entry, now_ms).await? {
            return Ok(());
        }
        let mut left = Vec::new();
        for files in self.lost.chunk_by(|one, other| one.0.id() == other.0.id()) {
            let allowed = audit.vacuumable(&files[0].0, entry).await;
            let allowed = skip_damage(allowed.map_err(Error::from))?.unwrap_or_default();
            let allowed = BTreeSet::from_iter(allowed);
            left.extend(files.iter().filter(|(_, path)| !allowed.contains(path)).cloned());
        }
        self.lost = left;
        Ok(())
    }

    /// Reports the lost files, but for those of a vacuum that came after snapshot `checked`.
    async fn report_lost(&mut self, checked: u64) -> Result<()> {
        let driver = self.driver.clone();
        if !self.lost.is_empty() {
            let latest = skip_damage(driver.latest().await)?.flatten();
            for id in checked + 1..=latest.map_or(0, |entry| entry.id()) {
                if let Some(entry) = skip_damage(driver.entry(id).await)?.flatten() {
                    self.excuse_vacuumed(&entry).await?;
                }
            }
        }
        for (entry, path) in std::mem::take(&mut self.lost) {
            self.report_missing(Some(entry.id()), &path);
        }
        Ok(())
    }

    async fn link(
        &mut self,
        below: u64,
        parent: Option<LogEntry>,
        id: u64,
        child: Option<&LogEntry>,
    ) -> Result<()> {
        if below + 1 < id {
            self.report(
                Some(below),
                format_args!("the snapshots between {below} and {id} are missing"),
            );
        } else if let Some((child, parent)) = child.zip(parent) {
            let is_parent = match child.stamp() {
                Some(stamp) => stamp.parent == Some(parent.uuid()),
                // Missing or damaged manifests are reported with their snapshot.
                None => {
                    !matches!(self.driver.table.log.link(child, &parent).await, Ok(Link::Differs))
                }
            };
            if !is_parent {
                let cause = "another writer replaced it, and a commit may be lost";
                self.report(
                    Some(below),
                    format_args!("snapshot {id} was not built on it: {cause}"),
                );
            }
        }
        Ok(())
    }

    /// Checks the recorded sizes of files, each with its snapshot, and returns those that are missing.
    async fn sizes(
        &mut self,
        files: Vec<(Option<u64>, Path, Option<u64>)>,
    ) -> Result<Vec<(Option<u64>, Path)>> {
        let (storage, mut missing) = (self.driver.table.files.clone(), Vec::new());
        let sizes = gather(files.iter().map(|(_, path, _)| storage.size(path))).await?;
        for ((id, path, recorded), found) in files.into_iter().zip(sizes) {
            match (found, recorded) {
                (None, _) => missing.push((id, path)),
                (Some(found), Some(size)) if found != size => {
                    let name = storage.name(path.as_str());
                    self.report(id, format_args!("{name} has {found} bytes instead of {size}"));
                    self.damaged.insert(path);
                }
                _ => {}
            }
        }
        Ok(missing)
    }

    /// Checks the head's row count, the content of its files, and their receipts.
    fn head<'a>(&'a mut self, head: &'a LogEntry, depth: Depth) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (driver, id) = (self.driver.clone(), Some(head.id()));
            // What cannot be read here was reported with the history.
            let Some(files) =
                skip_damage(driver.table.snapshots.files_of(head).await.map_err(Error::from))?
            else {
                return Ok(());
            };
            let counts_deleted = driver.table.schemas.current().capabilities().counts_deleted_rows;
            let count = |file: &DataFile| if counts_deleted { file.rows } else { file.live_rows() };
            let rows = files.iter().map(count).fold(0, i64::saturating_add_unsigned);
            if let Some(recorded) =
                driver.table.summary(head)?.total_rows.filter(|recorded| *recorded != rows)
            {
                self.report(
                    id,
                    format_args!("it records {recorded} rows, and its files hold {rows}"),
                );
            }
            let ranges = row_ids::ranges(files.clone(), &driver.table.schemas.current());
            self.note(id, ranges.map_err(Error::from))?;
            let unreported =
                Vec::from_iter(files.iter().filter(|it| !self.damaged.contains(&it.path)));
            driver.counters.expect(unreported.len());
            for files in unreported.chunks(if depth == Depth::Rows { 1 } else { REQUESTS_MAX }) {
                let reads =
                    Vec::from_iter(files.iter().map(|file| read(&driver.table, file, depth)));
                for read in join_all(reads).await {
                    match read {
                        Err(ReadError::Missing(path)) => self.lost.push((head.clone(), path)),
                        read => _ = self.note(id, read.map_err(Error::from))?,
                    }
                }
                driver.counters.advance(files.len());
            }
            self.buckets(head, &files, depth).await?;
            let ledger =
                driver.run(|context| Inspect::new(Query::All(Vec::new()), context)).await?;
            // The ledger is read later than the files, so it only speaks for them if nothing undid it.
            let state = driver.view().await?.state().clone();
            if state.epoch <= head.id() {
                self.receipts(head.id(), &files, &ledger, &state);
            }
            Ok(())
        })
    }

    /// Checks that the files of a keyed table can be merged, and that each key is in its bucket.
    async fn buckets(&mut self, head: &LogEntry, files: &[DataFile], depth: Depth) -> Result<()> {
        let (driver, id) = (self.driver.clone(), Some(head.id()));
        let Some(keys) = driver.table.schemas.current().keys()? else { return Ok(()) };
        let buckets = self.note(id, keyed::buckets(files.to_vec()))?;
        let is_readable = self.problems.is_empty() && self.lost.is_empty();
        for files in buckets.into_iter().flatten().filter(|_| is_readable) {
            let bucket = BucketCheck::new(&driver.table, keys.clone(), files)?;
            let checked = async {
                if depth == Depth::Rows {
                    bucket.check_order().await?;
                }
                bucket.check_hashes(head, depth == Depth::Rows).await?;
                bucket.risk_to_older_readers().await
            };
            if let Some(warning) = self.note(id, checked.await)?.flatten() {
                tracing::warn!("{warning}");
                self.warnings.push(warning);
            }
        }
        Ok(())
    }

    fn receipts(&mut self, id: u64, files: &[DataFile], ledger: &Inspection, state: &State) {
        let receipts = ledger.iter().flat_map(|(job, report)| {
            report.receipts.iter().flat_map(|receipt| {
                let marks = [receipt.attempt, mark_of_parts(receipt.attempt)];
                marks.map(|mark| (*job, receipt.key.hash(), mark))
            })
        });
        let receipts: BTreeSet<_> = receipts.collect();
        for file in files {
            let name = file.name();
            if let Origin::Task(owner) = Origin::of(&file.path, self.driver.table.branch_id)
                && !owner.run.job.is_stream()
                && owner.run.job.bound >= state.ledger.since()
                && !state.closes(owner.run.job, owner.task)
                && ledger.get(&owner.run.job).is_none_or(|it| it.state != JobState::EvidenceMissing)
                && !receipts.contains(&(owner.run.job, owner.task, owner.attempt))
            {
                self.report(
                    Some(id),
                    format_args!("{name:?} has no receipt, so its task may be there twice"),
                );
            }
        }
    }

    /// Checks the pins, the tags and the other branches.
    async fn beside(&mut self) -> Result<()> {
        let driver = self.driver.clone();
        self.note(None, driver.jobs(None).await)?;
        self.note(None, driver.marked_below(u64::MAX).await)?;
        self.note(None, crate::commit::declared::all(&driver.table).await)?;
        for fault in crate::write::key_claims::KeyClaims::check(&driver.table.files).await? {
            self.report(None, fault);
        }
        let holds = match driver.table.garbage.retention_limits(driver.environment.now_ms()).await {
            // An option that expiry needs has a bad value.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                self.report(None, error);
                None
            }
            // A table may forbid expiry.
            Err(error) if error.kind() == ErrorKind::Unsupported => Some(Default::default()),
            holds => self.note(None, holds)?,
        };
        let Some(holds) = holds else { return Ok(()) };
        let mut found = Sizes::new();
        let added =
            driver.table.audit.outside(&holds.guards, &mut found).await.map_err(Error::from);
        self.note(None, added)?;
        let files = found.into_iter().map(|(path, size)| (None, path, size)).collect();
        self.sizes(files).await?.iter().for_each(|(_, path)| self.report_missing(None, path));
        Ok(())
    }

    /// The findings, without the problems of snapshots that were being expired meanwhile.
    async fn unexpired(mut self) -> Result<Findings> {
        if !self.problems.is_empty() {
            let floor = skip_damage(self.driver.view().await)?.map_or(0, |view| view.state().floor);
            let floor = floor.max(self.driver.table.audit.lowest_id().await?);
            self.problems.retain(|problem| problem.snapshot_id.is_none_or(|id| id >= floor));
        }
        Ok(Findings { problems: self.problems, warnings: self.warnings })
    }
}

fn skip_damage<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
        result => result.map(Some),
    }
}

async fn read(table: &TableStore, file: &DataFile, depth: Depth) -> ReadResult<()> {
    let mut schema = table.schemas.get(file.schema_id).await?;
    if let Some(names) = &file.columns {
        schema = Arc::new(schema.project(names));
    }
    let columns: Vec<_> = (0..schema.fields().len()).filter(|_| depth == Depth::Rows).collect();
    let rows = read_file(table.files.storage.clone(), file, schema.clone(), schema, &columns);
    rows.try_for_each(|_| std::future::ready(Ok(()))).await
}
