//! Tables whose catalog compares and swaps a reference. Spec: "Catalogs that swap".
//!
//! A snapshot's id comes from one counter for all branches, and its parent may have any lower id. One
//! read of the catalog shows the counter, the head's ancestors and our last stamp.
//!
//! 1. Walk down from the head. If that meets our last snapshot, its state is the view's.
//! 2. Otherwise another tool has moved the reference, or has expired the way down, and the view is
//!    *adrift*. Its ledger is that of the first stamp on the way, or else is lost. All else in its state is
//!    from our last stamp, since it must never go back.
//! 3. A call that writes first *adopts* such a view: it publishes it with a new epoch, as a rollback would.

use std::sync::Arc;

use crate::ids::{SnapshotId, Uuid};
use crate::ledger::{Edit, Ledger};
use crate::log::{LogEntry, Operation, Stamp, State, View};
use crate::publish::Plan;
use crate::request::Change;
use crate::scan::Scanned;

/// How a table's next snapshot is decided, unless a coordinator ratifies it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CommitPoint {
    /// It is put on the store if its id is free.
    #[default]
    Put,
    /// A catalog adds it and makes it the head, if the head and the counter are as they were.
    Swap,
}

/// What one read of a catalog shows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ancestry {
    /// The highest id that a snapshot has ever had, on any branch.
    pub counter: SnapshotId,
    /// The snapshot that was asked for, unless there is none.
    pub top: Option<LogEntry>,
    /// That snapshot, its parent and so on, as far as the first stamp or as far as they are known.
    pub ancestors: Vec<Ancestor>,
    /// The stamp of our last snapshot, wherever that is and even if it has expired.
    pub last: Option<Stamp>,
}

/// One step of an [`Ancestry`]. It may have expired, unless it is ours and not our last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ancestor {
    /// Its id.
    pub id: SnapshotId,
    /// Its identity.
    pub uuid: Uuid,
    /// Its stamp, if it is ours and has not expired.
    pub stamp: Option<Stamp>,
    /// Whether it may add the files of a snapshot of ours again.
    pub is_copy: bool,
}

impl Ancestry {
    /// The nearest stamp with its id, or else the id above which the walk has seen no task of ours.
    fn walk(&self) -> Result<(SnapshotId, &Stamp), SnapshotId> {
        let mut since = self.counter;
        for Ancestor { id, uuid, stamp, is_copy } in &self.ancestors {
            let last = self.last.as_ref().filter(|it| it.uuid == *uuid || mutant!(TrustLastStamp));
            if let Some(stamp) = last.or(stamp.as_ref()) {
                return Ok((*id, stamp));
            }
            since = id.saturating_sub(1);
            if *is_copy && !mutant!(WalkOverCopy) {
                break;
            }
        }
        Err(since)
    }

    /// The view, if the head was asked for.
    pub(crate) fn view(&self) -> View {
        let (found, last) = (self.walk(), self.last.as_ref());
        let is_adrift = last.is_some_and(|last| !found.is_ok_and(|(_, it)| it.uuid == last.uuid));
        let state = match (found, last) {
            (Ok((_, stamp)), _) if !is_adrift => stamp.state.clone(),
            _ => Arc::new(State {
                ledger: found.map_or_else(Ledger::empty, |(_, stamp)| stamp.state.ledger.clone()),
                ..last
                    .filter(|_| !mutant!(LoseRegister))
                    .map(|last| State::clone(&last.state))
                    .unwrap_or_default()
            }),
        };
        View {
            head: self.top.clone(),
            state,
            is_stamped: found.is_ok(),
            backlog: None,
            counter: if mutant!(NumberByHead) { 0 } else { self.counter },
            is_adrift,
        }
    }

    /// The snapshot with its own ledger, unless it is absent.
    pub(crate) fn scanned(&self) -> Option<Scanned> {
        let found = self.walk();
        let bottom = found.map_or_else(|since| since, |(id, _)| id);
        self.top.as_ref().map(|_| Scanned { view: self.view(), bottom, broke: found.is_err() })
    }
}

/// The snapshot that must come first on `view`, if that is adrift.
pub(crate) fn adoption(view: &View) -> Option<Plan> {
    (view.is_adrift && !mutant!(NoAdoption)).then(|| Plan {
        operation: Operation::Adopt,
        change: Change::None,
        state: State { epoch: view.id() + 1, restored: 0, ..view.state().clone() },
        edit: Edit::Keep,
    })
}
