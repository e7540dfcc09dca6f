//! The log as readers see it: the store's entries joined with those that a coordinator holds.

use std::collections::BTreeSet;

use lakelatch_core::Result;
use lakelatch_core::sync::lock;
use lakelatch_format::TableStore;
use lakelatch_protocol::{FindHead, LogEntry, SnapshotId, View};

use super::{Call, Driver};

/// The log at one moment: the store's entries, and above them those that await backfill.
#[derive(Debug)]
pub(crate) struct Joined<'a> {
    table: &'a TableStore,
    pub(crate) head: Option<LogEntry>,
    pending: Vec<LogEntry>,
}

impl Joined<'_> {
    /// The coordinator drops only what the store has, so there is no gap between the two.
    pub(crate) async fn read(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        match self.pending.binary_search_by_key(&id, LogEntry::id) {
            Ok(index) => Ok(Some(self.pending[index].clone())),
            Err(_) => self.table.log.read(id).await,
        }
    }

    pub(crate) async fn ids(&self) -> Result<BTreeSet<SnapshotId>> {
        Ok(self
            .table
            .log
            .ids()
            .await?
            .into_iter()
            .chain(self.pending.iter().map(LogEntry::id))
            .collect())
    }
}

impl Driver {
    /// The log, for a reader. Without a head, it ends at the table as it was created, if the format
    /// has an entry for that.
    pub(crate) async fn log(&self) -> Result<Joined<'_>> {
        let log = self.find_log().await?;
        if log.head.is_some() || self.table.log.first_id() > 0 {
            return Ok(log);
        }
        match self.table.log.read(0).await? {
            None => self.find_log().await,
            head => Ok(Joined { head, ..log }),
        }
    }

    async fn find_log(&self) -> Result<Joined<'_>> {
        let (call, known) = (Call::reading(self), self.known_view());
        let head =
            call.drive(FindHead::new(known, self.table.commit_point(), self.limits), |_| {}).await;
        let head = head.map_err(|error| call.explain(&error.into()))?;
        // Only a scan for the stamp below a foreign head tells whether it bypassed a coordinator.
        if head.as_ref().is_some_and(|head| head.stamp().is_none())
            && self.table.swaps.is_none()
            && self.may_be_coordinated().await?
        {
            return Ok(self.log_of(&self.view().await?));
        }
        let mut pending = std::mem::take(&mut *lock(&call.exchange.pending));
        // The search has gone on past a release, and what lies below that may have expired.
        if pending.last().map(LogEntry::uuid) != head.as_ref().map(LogEntry::uuid) {
            pending.clear();
        }
        Ok(Joined { table: &self.table, head, pending })
    }

    /// One entry, from the store, or else from the coordinator.
    pub(crate) async fn entry(&self, id: SnapshotId) -> Result<Option<LogEntry>> {
        match self.table.log.read(id).await? {
            Some(entry) if entry.stamp().is_some() => Ok(Some(entry)),
            _ => self.log().await?.read(id).await,
        }
    }

    pub(crate) fn log_of(&self, view: &View) -> Joined<'_> {
        Joined { table: &self.table, head: view.head().cloned(), pending: view.pending().into() }
    }

    /// Fails if the store has another entry than the coordinator, or one that it did not ratify.
    pub(crate) async fn check_unforked(&self, view: &View) -> Result<()> {
        if view.session().is_none() && view.pending().is_empty() {
            return Ok(());
        }
        for id in view.backfilled() + 1..=view.id() + 1 {
            let Some(stored) = self.table.log.read(id).await? else { continue };
            let is_ratified = match view.pending_at(id) {
                Some(pending) => pending.body() == stored.body(),
                // It is newer than the view.
                None => stored.stamp().is_some() || view.session().is_none(),
            };
            if !is_ratified {
                return Err(lakelatch_protocol::Error::Forked { id }.into());
            }
        }
        Ok(())
    }
}
