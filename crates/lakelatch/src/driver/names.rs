//! The names of jobs and streams, wherever the table keeps them: in files, or in its register.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakelatch_core::Result;
use lakelatch_protocol::{CommitPoint, FindPin, JobId, Names, ReadNames, SnapshotId};

use super::Driver;

impl Driver {
    pub(super) fn has_register(&self) -> bool {
        self.table.commit_point() == CommitPoint::Swap
    }

    async fn read_register(self: &Arc<Self>, only: Option<&str>) -> Result<Option<Names>> {
        if !self.has_register() {
            return Ok(None);
        }
        Box::pin(self.run(|context| ReadNames::new(only, context))).await.map(Some)
    }

    /// The job that a name stands for, unless it is free.
    pub(crate) async fn job_of(self: &Arc<Self>, name: &str) -> Result<Option<JobId>> {
        match self.read_register(Some(name)).await? {
            Some(names) => Ok(names.jobs.get(name).and_then(|pin| pin.job)),
            None => Ok(self.read(FindPin::new(name.into())).await?.job),
        }
    }

    /// The job of every name that is not free, or only the `count` that were pinned last.
    pub(crate) async fn jobs(
        self: &Arc<Self>,
        count: Option<usize>,
    ) -> Result<BTreeMap<String, JobId>> {
        let names = match (self.read_register(None).await?, count) {
            (Some(names), _) => names.jobs.into_iter(),
            (None, Some(count)) => return self.table.ledger.recent_pins(count).await,
            (None, None) => return self.table.ledger.pins().await,
        };
        let mut jobs = Vec::from_iter(names.filter_map(|(name, pin)| Some((name, pin.job?))));
        jobs.sort_by_key(|(_, job)| Reverse(job.bound));
        Ok(jobs.into_iter().take(count.unwrap_or(usize::MAX)).collect())
    }

    /// The streams that have a mark below `since`.
    pub(crate) async fn marked_below(
        self: &Arc<Self>,
        since: SnapshotId,
    ) -> Result<BTreeSet<String>> {
        let Some(names) = self.read_register(None).await? else {
            return self.table.ledger.marked_below(since).await;
        };
        Ok(names.streams.into_iter().filter(|(_, mark)| *mark < since).map(|it| it.0).collect())
    }
}
