//! What the log itself keeps of deleted rows, and which files another tool may have erased.

use std::collections::BTreeSet;

use lakelatch_core::{Result, unless_missing};
use lakelatch_protocol::LogEntry;

use super::DeltaTable;
use super::entry::{actions_of, summary};
use crate::codec::action::Actions;
use crate::codec::{State, features};

impl DeltaTable {
    /// Whether the last version of data up to `head` tells of rows that it deleted. Expiry always
    /// keeps that version, so only a later one lets them go.
    pub(super) async fn tells_of_deleted_rows(&self, head: &LogEntry) -> Result<bool> {
        let mut entry = head.clone();
        while entry.id() > 0 {
            if summary(&entry)?.kind.is_data() {
                let actions = actions_of(&entry)?;
                if !actions.removes_rows() {
                    return Ok(false);
                }
                // Other tools record their predicate and the bounds of the removed files, and
                // a change feed keeps the removed files themselves.
                let state = unless_missing(self.log.state(head, true).await)?;
                return Ok(entry.stamp().is_none()
                    || state.is_some_and(|state| {
                        features::has_change_feed(&state.metadata)
                            || empties_a_partition(&actions, &state)
                    }));
            }
            let Some(below) = self.log.read(entry.id() - 1).await? else { break };
            entry = below;
        }
        Ok(false)
    }

    /// Whether a vacuum may have deleted the files that were removed up to `entry`: it records one,
    /// or their retention has passed by `now_ms`. Spark need not record its vacuums.
    pub(super) async fn allows_vacuum(&self, entry: &LogEntry, now_ms: i64) -> Result<bool> {
        let actions = actions_of(entry)?;
        if actions.removes.is_empty() {
            return Ok(actions.operation().is_some_and(|name| name.starts_with("VACUUM")));
        }
        let state = unless_missing(self.log.state(entry, false).await)?;
        let retention_ms = state.and_then(|state| state.metadata.retention_ms());
        Ok(retention_ms.is_some_and(|kept_ms| actions.time_ms().saturating_add(kept_ms) < now_ms))
    }
}

/// Whether a commit removes files from a partition that has none `after` it.
fn empties_a_partition(actions: &Actions, after: &State) -> bool {
    let live = after.files.iter().flat_map(|files| files.live());
    let filled: BTreeSet<_> = live.map(|add| &add.partition_values).collect();
    let mut partitions = actions.removes.iter().flat_map(|remove| &remove.partition_values);
    partitions.any(|values| !values.is_empty() && !filled.contains(values))
}
