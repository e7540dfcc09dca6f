//! The simulated coordinator. Each of its calls is atomic.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_protocol::{
    Commits, CoordinatorSession, Fault, JobId, LogEntry, PutReply, Response, SnapshotId,
};

const ID: &str = "id";

/// What it holds for one registration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Book {
    /// The last entry that it ratified.
    latest: Option<LogEntry>,
    pending: Vec<LogEntry>,
    pins: BTreeMap<(Arc<str>, u32), JobId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Coordinator(BTreeMap<String, Book>);

impl Coordinator {
    pub(crate) fn is_used(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn registrations(&self) -> usize {
        self.0.len()
    }

    /// The table's true head, given the highest entry on the store.
    pub(crate) fn head<'a>(&'a self, stored: Option<&'a LogEntry>) -> Option<&'a LogEntry> {
        let ratified = self.0.values().filter_map(|book| book.latest.as_ref());
        let is_head =
            |it: &&LogEntry| !it.is_release() || stored.is_none_or(|top| top.id() <= it.id());
        ratified.max_by_key(|entry| entry.id()).filter(is_head).or(stored)
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &LogEntry> {
        self.0.values().flat_map(|book| &book.pending)
    }

    fn book(&mut self, session: &CoordinatorSession) -> &mut Book {
        self.0.entry(session.table[ID].clone()).or_default()
    }

    pub(crate) fn register(&mut self, head: Option<&LogEntry>) -> Response {
        let id = format!("{:?}", head.map(LogEntry::uuid));
        let is_unused = self.0.entry(id.clone()).or_default().latest.is_none();
        Response::Registered(is_unused.then(|| [(ID.into(), id)].into()))
    }

    pub(crate) fn commits(&self, session: &CoordinatorSession) -> Commits {
        let book = &self.0[&session.table[ID]];
        Commits { pending: book.pending.clone(), latest: book.latest.as_ref().map(LogEntry::id) }
    }

    /// The answer to a commit that cannot be ratified.
    pub(crate) fn refusal(&self, session: &CoordinatorSession, id: SnapshotId) -> Option<Response> {
        let latest = self.0[&session.table[ID]].latest.as_ref();
        let next = latest.map_or(session.since, LogEntry::id) + 1;
        if id < next {
            return Some(Response::Put(PutReply::Exists));
        }
        (id > next || latest.is_some_and(LogEntry::is_release))
            .then_some(Response::Failed(Fault::Permanent))
    }

    pub(crate) fn ratify(&mut self, session: &CoordinatorSession, entry: &LogEntry) {
        let book = self.book(session);
        book.latest = Some(entry.clone());
        book.pending.push(entry.clone());
    }

    /// Forgets the entries up to `id`, and returns them.
    pub(crate) fn mark(&mut self, session: &CoordinatorSession, id: SnapshotId) -> Vec<LogEntry> {
        self.book(session).pending.extract_if(.., |entry| entry.id() <= id).collect()
    }

    pub(crate) fn pin(
        &mut self,
        session: &CoordinatorSession,
        slot: (Arc<str>, u32),
        job: JobId,
    ) -> JobId {
        *self.book(session).pins.entry(slot).or_insert(job)
    }
}
