//! Choosing a floor by count and age. Any floor is safe, so this is policy and no more.

use crate::ids::SnapshotId;

/// What retention needs to know of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Its id.
    pub id: SnapshotId,
    /// When it was made.
    pub time_ms: i64,
    /// Whether it added, removed or rewrote files of data.
    pub is_data: bool,
}

/// Which snapshots stay, with the clock already read. One stays if either rule keeps it or a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The last so many snapshots of data stay, and never fewer than one.
    pub count: usize,
    /// Snapshots made after this time stay.
    pub cutoff_ms: i64,
}

impl Retention {
    /// The floor for a history given newest first, or 0 if all of it stays.
    pub fn floor(self, history: &[Summary]) -> SnapshotId {
        let by_count = history.iter().filter(|it| it.is_data).nth(self.count.saturating_sub(1));
        let by_age = history.iter().rfind(|it| it.time_ms > self.cutoff_ms);
        let floor = by_count.map_or(0, |it| it.id).min(by_age.map_or(SnapshotId::MAX, |it| it.id));
        if history.last().is_some_and(|lowest| lowest.id < floor) { floor } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_snapshots_of_data_count() {
        let summary =
            |id: u64| Summary { id, time_ms: id as i64 * 10, is_data: id != 6 && id != 4 };
        let history: Vec<_> = (2..=6).rev().map(summary).collect();
        let floor = |count, cutoff_ms| Retention { count, cutoff_ms }.floor(&history);
        assert_eq!([0, 1, 2, 3, 4].map(|count| floor(count, i64::MAX)), [5, 5, 3, 0, 0]);
        assert_eq!([100, 39, 29, 0].map(|cutoff_ms| floor(1, cutoff_ms)), [5, 4, 3, 0]);
    }
}
