//! Finding the floor that a retention asks for, without reading the snapshots that stay.

use std::collections::BTreeMap;
use std::collections::btree_set::Range;

use lakelatch_core::Result;
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_protocol::{Countdown, LogEntry, SnapshotId, Step, Summary, head_at};

use crate::driver::{Driver, Joined};

/// The lowest snapshot to keep, or 0 if all stay. Those stay that are among the last `count` of
/// data, or that were the head at some moment after `cutoff_ms`.
pub(super) async fn find(
    driver: &Driver,
    count: usize,
    cutoff_ms: Option<i64>,
) -> Result<SnapshotId> {
    let Some((mut search, head)) = Search::begin(driver).await? else { return Ok(0) };
    // A catalog's ids have gaps.
    let listed = match driver.table.swaps {
        Some(_) => Some(search.log.ids().await?),
        None => None,
    };
    let mut floor = match &listed {
        Some(ids) => search.by_listing(ids.range(..=head), count).await?,
        None => search.by_count(head, count as u64).await?,
    };
    if let Some(cutoff_ms) = cutoff_ms.filter(|_| floor > 0) {
        floor = floor.min(search.by_age(floor, head, cutoff_ms).await?);
    }
    let below = listed.map_or(floor.checked_sub(1), |ids| ids.range(..floor).next_back().copied());
    let Some(below) = below else { return Ok(0) };
    search.fetch([below]).await?;
    // A table's creation counts as a snapshot only if it brought rows.
    Ok(if search.get(below).is_some_and(|it| below > 0 || it.is_data) { floor } else { 0 })
}

/// The head, and the last retained snapshot that is no younger than `cutoff_ms`, or else 0.
pub(super) async fn last_before(driver: &Driver, cutoff_ms: i64) -> Result<[SnapshotId; 2]> {
    let Some((mut search, head)) = Search::begin(driver).await? else { return Ok([0, 0]) };
    let id = search.by_age(head, head, cutoff_ms).await?;
    let is_old = search.get(id).and_then(|it| it.time_ms).is_some_and(|time| time <= cutoff_ms);
    Ok([head, if is_old { id } else { 0 }])
}

struct Search<'a> {
    driver: &'a Driver,
    log: Joined<'a>,
    known: BTreeMap<SnapshotId, Summary>,
    /// No retained snapshot lies below this id.
    lowest: SnapshotId,
}

impl<'a> Search<'a> {
    /// A search and the head's id, unless the table has no snapshot.
    async fn begin(driver: &'a Driver) -> Result<Option<(Self, SnapshotId)>> {
        let log = driver.log().await?;
        let Some(head) = log.head.clone() else { return Ok(None) };
        let lowest = driver.table.log.first_id();
        let mut search = Self { driver, log, known: BTreeMap::new(), lowest };
        search.learn(&head)?;
        Ok(Some((search, head.id())))
    }

    fn learn(&mut self, entry: &LogEntry) -> Result<()> {
        let (info, stamp) = (self.driver.table.summary(entry)?, entry.stamp());
        self.lowest = self.lowest.max(stamp.map_or(0, |stamp| stamp.state.floor));
        let summary = Summary {
            id: info.id,
            time_ms: Some(info.time_ms).filter(|time_ms| *time_ms > 0),
            is_data: info.kind.is_data(),
            tally: stamp.and_then(|stamp| stamp.tally),
        };
        self.known.insert(summary.id, summary);
        Ok(())
    }

    fn get(&self, id: SnapshotId) -> Option<Summary> {
        self.known.get(&id).copied().filter(|_| id >= self.lowest)
    }

    async fn fetch(&mut self, ids: impl IntoIterator<Item = SnapshotId>) -> Result<()> {
        let ids = ids.into_iter().filter(|id| *id >= self.lowest && !self.known.contains_key(id));
        let entries = gather(ids.map(|id| self.log.read(id))).await?;
        entries.iter().flatten().try_for_each(|entry| self.learn(entry))
    }

    async fn by_count(&mut self, head: SnapshotId, count: u64) -> Result<SnapshotId> {
        let (mut countdown, mut single_steps) = (Countdown::new(head, count), 0);
        loop {
            let id = countdown.id;
            if !self.known.contains_key(&id) {
                // A long run without tallies is read ahead.
                self.fetch((0..=id).rev().take(single_steps.clamp(1, REQUESTS_MAX))).await?;
            }
            let Some(summary) = self.get(id) else { return Ok(0) };
            countdown = match countdown.step(&summary) {
                Step::Continue(next) => next,
                Step::Done(floor) => return Ok(floor),
            };
            single_steps = if countdown.id + 1 == id { single_steps + 1 } else { 0 };
        }
    }

    /// The same where ids have gaps, which no tally counts.
    async fn by_listing(
        &mut self,
        ids: Range<'_, SnapshotId>,
        mut count: usize,
    ) -> Result<SnapshotId> {
        for id in ids.rev().copied() {
            self.fetch([id]).await?;
            count = count.saturating_sub(self.get(id).is_some_and(|it| it.is_data).into());
            if count == 0 {
                return Ok(id);
            }
        }
        Ok(0)
    }

    /// Reads upward until a snapshot is young, or an old one is at or above `limit`.
    async fn by_age(
        &mut self,
        limit: SnapshotId,
        head: SnapshotId,
        cutoff_ms: i64,
    ) -> Result<SnapshotId> {
        self.fetch([self.lowest]).await?;
        if self.get(self.lowest).is_none() {
            // Another tool's expiry raises no floor.
            let first = self.log.ids().await?.range(self.lowest..).next().copied();
            self.lowest = first.unwrap_or(head);
        }
        let (mut next, mut oldest) = (self.lowest, Vec::new());
        while next <= head {
            let ids = next..=head.min(next + oldest.len().clamp(4, REQUESTS_MAX) as u64 - 1);
            next = ids.end() + 1;
            self.fetch(ids.clone()).await?;
            // Of what was read before, only the last with a time and those after it still matter.
            let start = oldest.iter().rposition(|it: &Summary| it.time_ms.is_some()).unwrap_or(0);
            oldest.extend(ids.filter_map(|id| self.get(id)));
            if let Some(id) = head_at(cutoff_ms, &oldest[start..]) {
                return Ok(id);
            }
            if oldest.last().is_some_and(|last| last.id >= limit && last.time_ms.is_some()) {
                return Ok(limit);
            }
        }
        // The snapshots at the top that have no time may be young.
        Ok(oldest.iter().rfind(|it| it.time_ms.is_some()).map_or(0, |it| it.id))
    }
}
