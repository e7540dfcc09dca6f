//! A table's snapshots and jobs.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{Error, ErrorKind, Result, SnapshotInfo};
use lakelatch_protocol::{Inspect, JobId, JobState, LogEntry, Query};

use super::floor;
use crate::commit::Receipt;
use crate::commit::declared::{self, DeclaredKeys};
use crate::runtime::environment::millis;
use crate::table::Table;

/// One named job, from [`Table::jobs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its name.
    pub name: String,
    /// The latest snapshot when it first began.
    pub bound: u64,
    /// Where it stands.
    pub state: JobState,
    /// Its tasks that are in the table, by snapshot and key.
    pub receipts: Vec<Receipt>,
    /// The keys of the tasks that it has [declared](crate::Job::declare) and not committed.
    pub missing: Vec<String>,
}

impl Table {
    /// The retained snapshots, newest first.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::SnapshotKind;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// # for id in 1..=3 {
    /// #     table.append([record_batch!(("id", Int64, [id]))]).await?;
    /// # }
    /// let latest = &table.history().await?[0];
    /// assert_eq!((latest.id, latest.kind, latest.total_rows), (3, SnapshotKind::Append, Some(3)));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn history(&self) -> Result<Vec<SnapshotInfo>> {
        self.recent_history(usize::MAX).await
    }

    /// At most `count` retained snapshots, newest first.
    pub async fn recent_history(&self, count: usize) -> Result<Vec<SnapshotInfo>> {
        let mut history = self.recorded_history(count).await?;
        self.driver().table.snapshots.recount(&mut history).await?;
        Ok(history)
    }

    /// Like [`Table::recent_history`], with the row counts that the snapshots record.
    async fn recorded_history(&self, count: usize) -> Result<Vec<SnapshotInfo>> {
        let table = &self.driver().table;
        let (mut history, mut floor, mut parent) = (Vec::new(), table.log.first_id(), None);
        let log = self.driver().log().await?;
        if table.swaps.is_some() {
            // Another engine may have moved the head back.
            let head = log.head.as_ref().map_or(0, LogEntry::id);
            let ids = log.ids().await?.into_iter().rev().filter(|id| *id <= head).take(count);
            let entries = gather(ids.map(|id| log.read(id))).await?;
            return entries.iter().flatten().map(|entry| table.summary(entry)).collect();
        }
        let mut entries = vec![log.head.clone()];
        loop {
            for entry in entries {
                // Below a gap or a mismatch lie only late puts into expired slots.
                let is_real = |entry: &LogEntry| {
                    entry.id() >= floor && parent.is_none_or(|uuid| entry.uuid() == uuid)
                };
                let Some(entry) = entry.filter(is_real).filter(|_| history.len() < count) else {
                    return Ok(history);
                };
                floor = floor.max(entry.stamp().map_or(0, |stamp| stamp.state.floor));
                parent = entry.stamp().and_then(|stamp| stamp.parent);
                history.push(table.summary(&entry)?);
            }
            let below = history.last().map_or(0, |lowest| lowest.id);
            let ids = (floor..below).rev().take(REQUESTS_MAX.min(count - history.len()));
            entries = gather(ids.map(|id| log.read(id))).await?;
            if entries.is_empty() {
                return Ok(history);
            }
        }
    }

    /// The id of the snapshot that was the latest at `time`, by the clocks of its committers.
    pub async fn snapshot_at(&self, time: SystemTime) -> Result<u64> {
        let (driver, time_ms) = (self.driver(), time.duration_since(UNIX_EPOCH).map_or(0, millis));
        let absent = || {
            let message =
                "the table has no snapshot from that time or before; its history shows the oldest";
            Error::new(ErrorKind::NotFound, message)
        };
        if let Some(swaps) = &driver.table.swaps {
            return swaps.head_at(time_ms).await?.ok_or_else(absent);
        }
        let [_, id] = floor::last_before(driver, time_ms).await?;
        if id > 0 {
            return Ok(id);
        }
        match self.recorded_history(usize::MAX).await?.pop() {
            Some(oldest) if oldest.id == 0 && oldest.time_ms <= time_ms => Ok(0),
            _ => Err(absent()),
        }
    }

    /// The named jobs, oldest first.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::JobState;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// table.begin("march").await?.write("part-0", [record_batch!(("id", Int64, [1]))]).await?;
    ///
    /// let job = &table.jobs().await?[0];
    /// assert_eq!((job.name.as_str(), job.state), ("march", JobState::Committed));
    /// assert_eq!(job.receipts[0].key, "part-0");
    /// # Ok(())
    /// # }
    /// ```
    pub async fn jobs(&self) -> Result<Vec<JobInfo>> {
        let table = &self.driver().table;
        let (pins, declared) = futures::try_join!(self.driver().jobs(None), declared::all(table))?;
        self.report(pins, declared).await
    }

    /// The `count` [jobs](Table::jobs) that began last, by the store's clock. The others are not read.
    pub async fn recent_jobs(&self, count: usize) -> Result<Vec<JobInfo>> {
        self.report_some(self.driver().jobs(Some(count)).await?).await
    }

    /// One of the [jobs](Table::jobs), unless the name is free. The others are not read.
    pub async fn job_info(&self, name: &str) -> Result<Option<JobInfo>> {
        let Some(job) = self.driver().job_of(name).await? else { return Ok(None) };
        Ok(self.report_some([(name.into(), job)].into()).await?.pop())
    }

    async fn report_some(&self, pins: BTreeMap<String, JobId>) -> Result<Vec<JobInfo>> {
        let reads = pins.values().map(|job| declared::read(&self.driver().table, *job));
        let keys = gather(Vec::from_iter(reads)).await?;
        let declared = pins.values().copied().zip(keys).collect();
        self.report(pins, declared).await
    }

    async fn report(
        &self,
        pins: BTreeMap<String, JobId>,
        mut declared: BTreeMap<JobId, DeclaredKeys>,
    ) -> Result<Vec<JobInfo>> {
        let query = Query::Jobs(pins.values().copied().collect());
        let reports = self.driver().run(|context| Inspect::new(query, context)).await?;
        let jobs = pins.into_iter().filter_map(|(name, job)| {
            let report = reports.get(&job)?;
            let receipts =
                report.receipts.iter().map(|receipt| Receipt::new(receipt, true)).collect();
            let mut missing = declared.remove(&job).unwrap_or_default();
            for receipt in &report.receipts {
                missing.remove(receipt.key.as_str());
            }
            // Without its receipts, nobody knows which tasks are missing.
            missing.retain(|_| report.state != JobState::EvidenceMissing);
            let state = match report.state {
                JobState::Committed if !missing.is_empty() => JobState::Incomplete,
                state => state,
            };
            let missing = missing.into_iter().collect();
            Some(JobInfo { name, bound: job.bound, state, receipts, missing })
        });
        let mut jobs: Vec<_> = jobs.collect();
        jobs.sort_by_key(|job| job.bound);
        Ok(jobs)
    }
}
