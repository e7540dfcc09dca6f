//! Maintaining the tables beside the consumer.

use std::time::{Duration, Instant};

use lakelatch::{Retention, Table};
use tokio::task::JoinSet;

use crate::Settings;

/// No compaction is due before so many commits.
const COMMITS_PER_PASS: u32 = 8;
const INTERVAL_MAX: Duration = Duration::from_secs(60);

/// A pass that is under way ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Upkeep {
    tables: Vec<Table>,
    retention: Option<Retention>,
    interval: Duration,
    began: Instant,
    pass: JoinSet<()>,
}

impl Upkeep {
    pub(crate) fn new(mut tables: Vec<Table>, settings: &Settings) -> Self {
        tables.retain(|_| settings.maintains);
        let interval = INTERVAL_MAX.min(settings.commit_interval.saturating_mul(COMMITS_PER_PASS));
        Self {
            tables,
            retention: settings.retention,
            interval,
            began: Instant::now(),
            pass: JoinSet::new(),
        }
    }

    /// Starts a pass, if one is due and none is under way.
    pub(crate) fn tick(&mut self) {
        self.pass.try_join_next();
        if self.pass.is_empty() && self.began.elapsed() >= self.interval {
            self.began = Instant::now();
            self.pass.spawn(maintain(self.tables.clone(), self.retention));
        }
    }

    /// Makes a last pass, after the one that is under way.
    pub(crate) async fn finish(&mut self) {
        self.pass.join_next().await;
        maintain(self.tables.clone(), self.retention).await;
    }
}

/// No row depends on it, so a failure does not stop the consumer.
async fn maintain(tables: Vec<Table>, retention: Option<Retention>) {
    for table in tables {
        if let Err(error) = table.maintain(retention).await {
            tracing::warn!("{:?} was not maintained: {error}", table.location());
        }
    }
}
