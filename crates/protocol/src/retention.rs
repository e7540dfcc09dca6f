//! Choosing a floor by count and age. Any floor is safe, so this is policy and no more.

use crate::ids::SnapshotId;

/// What retention needs to know of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Its id.
    pub id: SnapshotId,
    /// When it was made, if its writer said.
    pub time_ms: Option<i64>,
    /// Whether it added, removed or rewrote files of data.
    pub is_data: bool,
}

/// Which snapshots stay, with the clock already read. One stays if either rule keeps it or a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The last so many snapshots of data stay, and never fewer than one.
    pub count: usize,
    /// Every snapshot that was the head at some moment after this time stays.
    pub cutoff_ms: i64,
}

impl Retention {
    /// The floor for a history given newest first, or 0 if all of it stays.
    pub fn floor(self, history: &[Summary]) -> SnapshotId {
        let by_count = history.iter().filter(|it| it.is_data).nth(self.count.saturating_sub(1));
        let floor = by_count.map_or(0, |it| it.id).min(self.head_at_cutoff(history));
        if history.last().is_some_and(|lowest| lowest.id < floor) { floor } else { 0 }
    }

    /// The snapshot that was the head at the cutoff. A snapshot ages from when the next replaced
    /// it, since until then a reader could pick it and a rollback could need it.
    fn head_at_cutoff(self, history: &[Summary]) -> SnapshotId {
        let (mut head, mut time_ms) = (SnapshotId::MAX, i64::MAX);
        for snapshot in history {
            // One without a time may be as young as the one above it.
            time_ms = snapshot.time_ms.unwrap_or(time_ms);
            if time_ms > self.cutoff_ms {
                head = snapshot.id.saturating_sub(1);
            }
        }
        head
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Snapshots 2 to 6, made at ten times their id. Of these, 4 and 6 change no data.
    fn history() -> Vec<Summary> {
        let summary =
            |id: u64| Summary { id, time_ms: Some(id as i64 * 10), is_data: id != 6 && id != 4 };
        (2..=6).rev().map(summary).collect()
    }

    #[test]
    fn only_snapshots_of_data_count() {
        let floor = |count| Retention { count, cutoff_ms: i64::MAX }.floor(&history());
        assert_eq!([0, 1, 2, 3, 4].map(floor), [5, 5, 3, 0, 0]);
    }

    #[test]
    fn the_head_at_the_cutoff_stays() {
        let floor = |cutoff_ms| Retention { count: 1, cutoff_ms }.floor(&history());
        assert_eq!([100, 50, 49, 40, 39, 29, 0].map(floor), [5, 5, 4, 4, 3, 0, 0]);
    }

    #[test]
    fn a_snapshot_without_a_time_is_as_young_as_the_next() {
        let mut history = history();
        history[2].time_ms = None;
        let floor = |cutoff_ms| Retention { count: 1, cutoff_ms }.floor(&history);
        assert_eq!([50, 49].map(floor), [5, 3]);
    }
}
