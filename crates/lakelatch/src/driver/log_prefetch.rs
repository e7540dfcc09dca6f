//! Reading ahead for a scan that goes down a long run of foreign entries.
//!
//! Such a read only asks what an entry is, which never changes. Reads that ask whether an entry
//! still stands must reach the store, so each entry here serves the scan's very next step alone.

use std::collections::VecDeque;

use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_format::TableStore;
use lakelatch_protocol::{LogEntry, SnapshotId};

/// The steps that a scan takes one request at a time. Most take no more.
const SINGLE_STEPS: usize = 3;

#[derive(Debug, Default)]
pub(super) struct LogPrefetch {
    /// The id that the scan reads next, if it goes on.
    next: SnapshotId,
    steps: usize,
    /// The foreign entries from `next` down.
    ahead: VecDeque<LogEntry>,
}

impl LogPrefetch {
    /// Notes that the scan has stepped down to `parent`, and may go on below it.
    pub(super) async fn step(mut self, table: &TableStore, parent: &LogEntry) -> Self {
        if parent.stamp().is_some() || parent.id() <= 1 {
            return Self::default();
        }
        if self.next != parent.id() {
            self = Self::default();
        }
        (self.next, self.steps) = (parent.id() - 1, self.steps + 1);
        if self.ahead.is_empty() && self.steps >= SINGLE_STEPS {
            let ids = (1..=self.next).rev().take(REQUESTS_MAX.min(self.steps));
            // A failure shows when the entry is needed.
            let read = gather(ids.map(|id| table.log.read(id))).await.unwrap_or_default();
            let foreign = read.into_iter().map_while(|it| it.filter(|it| it.stamp().is_none()));
            self.ahead = foreign.collect();
        }
        self
    }

    /// The entry `id`, if this read is the scan's next step. Any other ends the prefetch.
    pub(super) fn take(&mut self, id: SnapshotId) -> Option<LogEntry> {
        if id != self.next {
            *self = Self::default();
        }
        self.ahead.pop_front().filter(|entry| entry.id() == id)
    }
}
