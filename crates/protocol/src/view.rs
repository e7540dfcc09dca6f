//! Taking a view: a snapshot that was the head during this call, and its state. Spec: "View".
//!
//! An entry is *real* if it was once the head; a late put into an expired slot is not. Expiry
//! deletes upward, so while a real entry stands, all entries above it are real too.
//!
//! **Warm**, from a real entry K:
//! 1. Probe upward, in doubling steps, for an entry whose successor is absent. Scan from it.
//! 2. Read K again. If it changed, or the scan broke, go cold.
//!
//! **Cold**:
//! 1. Take a candidate from the hint, or else from a listing, and read it.
//! 2. If it is stamped, and its parent still stands, it is real: go warm.
//! 3. Otherwise, scan from the listed candidate, and list twice more. One of those two does not
//!    miss the head, so if both end at the candidate, it is the head. If not, start over.
//!
//! **With a coordinator**, which any entry of its session names, ask that for the head. If it has
//! released the table, go cold, or if the release is not yet backfilled, list twice to show that
//! nothing follows it.
//!
//! **Where a catalog [swaps](crate::swap)**, one read of it is a view.

use crate::coordinator::Join;
use crate::error::Error;
use crate::ids::SnapshotId;
use crate::log::{LogEntry, View};
use crate::procedure::{Limits, Procedure, Step};
use crate::request::{Pause, Request, Response};
use crate::scan::{Scan, Scanned};
use crate::swap::CommitPoint;

/// Takes a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TakeView {
    search: HeadSearch,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct HeadSearch {
    rounds: u16,
    rounds_max: u16,
    wants_state: bool,
    /// Whether there was a hint, which shows that the table is not empty.
    is_hinted: bool,
    coordinator: CoordinatorUse,
}

/// How a search treats the table's coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum CoordinatorUse {
    /// The known view or the hint may name one whose session is over.
    Unasked,
    /// One has led nowhere, so the hint is not used again.
    Asked,
    /// The store alone counts.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Probing(Probe),
    /// `anchor` is K on the warm path.
    Scanning {
        scan: Scan,
        anchor: Option<LogEntry>,
    },
    Rereading {
        view: View,
        anchor: LogEntry,
    },
    Pausing,
    ReadingHint,
    Listing,
    ReadingCandidate {
        id: SnapshotId,
        is_listed: bool,
    },
    ReadingParent {
        candidate: LogEntry,
        is_listed: bool,
    },
    Relisting {
        view: View,
        is_last: bool,
    },
    Joining(Join),
    Loading,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Probe {
    known: View,
    anchor: LogEntry,
    /// The highest entry found.
    present: LogEntry,
    /// The lowest id found absent.
    absent: Option<SnapshotId>,
}

impl Probe {
    fn from(known: View) -> Option<Self> {
        let anchor = known.head().filter(|head| head.vouches())?.clone();
        Some(Self { known, present: anchor.clone(), anchor, absent: None })
    }

    fn next(&self) -> SnapshotId {
        let present = self.present.id();
        match self.absent {
            // Short gaps are the common case, so the first steps are single.
            None => present.saturating_add((present - self.anchor.id()).saturating_sub(1).max(1)),
            Some(absent) => present.midpoint(absent),
        }
    }
}

type Output = Result<View, Error>;

impl TakeView {
    /// Starts warm if a view is `known`.
    pub fn new(known: Option<View>, commit_point: CommitPoint, limits: Limits) -> Self {
        let search = HeadSearch::new(limits, CoordinatorUse::Unasked);
        let phase = match known.as_ref().and_then(join) {
            _ if commit_point == CommitPoint::Swap => Phase::Loading,
            Some(join) => Phase::Joining(join),
            None => known.and_then(Probe::from).map_or(Phase::ReadingHint, Phase::Probing),
        };
        Self { search, phase }
    }

    /// Finds the highest entry on the store, whatever a coordinator holds.
    pub(crate) fn on_store_alone(limits: Limits) -> Self {
        Self { search: HeadSearch::new(limits, CoordinatorUse::Ignored), phase: Phase::Listing }
    }
}

/// The way from a real view to the head, if the view has a coordinator.
fn join(view: &View) -> Option<Join> {
    let session = view.session().filter(|_| !mutant!(ViewStoreAlone))?.clone();
    Some(Join::Asking { session, from: view.head()?.clone() })
}

impl HeadSearch {
    fn new(limits: Limits, coordinator: CoordinatorUse) -> Self {
        let rounds_max = limits.rounds_max;
        Self { rounds: 0, rounds_max, wants_state: true, is_hinted: false, coordinator }
    }

    fn cold(self) -> Step<TakeView, Output> {
        let is_hint_fit = self.coordinator == CoordinatorUse::Unasked;
        self.at(if is_hint_fit { Phase::ReadingHint } else { Phase::Listing })
    }

    /// Ends with the highest entry on the store, unless that names a coordinator.
    fn found(self, view: View) -> Step<TakeView, Output> {
        match join(&view).filter(|_| self.coordinator != CoordinatorUse::Ignored) {
            None => Step::Done(Ok(view)),
            Some(_) if view.head().is_some_and(|head| head.stamp().is_none()) => {
                Step::Done(Err(Error::Forked { id: view.id() }))
            }
            Some(join) => self.at(Phase::Joining(join)),
        }
    }

    fn joined(self, joined: Result<Option<View>, Error>) -> Step<TakeView, Output> {
        let again = Self { coordinator: CoordinatorUse::Asked, ..self };
        match joined {
            Ok(Some(view)) if view.session().is_some() || mutant!(StopAtRelease) => {
                Step::Done(Ok(view))
            }
            Ok(Some(view)) if view.backlog.is_some() => {
                again.at(Phase::Relisting { view, is_last: false })
            }
            Ok(_) => again.start_over(),
            // The table may have been released, and the coordinator shut down.
            Err(Error::Storage(_)) if self.coordinator == CoordinatorUse::Unasked => {
                again.start_over()
            }
            Err(error) => Step::Done(Err(error)),
        }
    }

    /// The view of a ratified entry. It is real wherever it was found.
    fn ratified(self, entry: &LogEntry) -> Option<View> {
        entry.ratifier().filter(|_| self.coordinator != CoordinatorUse::Ignored)?;
        View::of(entry)
    }

    fn at(self, phase: Phase) -> Step<TakeView, Output> {
        Step::Continue(TakeView { search: self, phase })
    }

    fn start_over(mut self) -> Step<TakeView, Output> {
        self.rounds += 1;
        match self.rounds {
            1 => self.cold(),
            rounds if rounds <= self.rounds_max => self.at(Phase::Pausing),
            _ => Step::Done(Err(Error::Unresolvable)),
        }
    }

    fn probed(self, mut probe: Probe, read: Option<LogEntry>) -> Step<TakeView, Output> {
        match read {
            Some(entry) => probe.present = entry,
            None => probe.absent = Some(probe.next()),
        }
        if probe.absent.is_some_and(|absent| absent - probe.present.id() <= 1) {
            self.scan(probe.present, Some(probe.known), Some(probe.anchor))
        } else {
            self.at(Phase::Probing(probe))
        }
    }

    fn scan(
        self,
        top: LogEntry,
        known: Option<View>,
        anchor: Option<LogEntry>,
    ) -> Step<TakeView, Output> {
        if let Some(view) = self.ratified(&top) {
            self.found(view)
        } else if self.wants_state || top.stamp().is_some() {
            self.scanned(Scan::start(top, known), anchor)
        } else {
            self.verify(View { head: Some(top), ..View::default() }, anchor)
        }
    }

    fn scanned(
        self,
        step: Step<Scan, <Scan as Procedure>::Output>,
        anchor: Option<LogEntry>,
    ) -> Step<TakeView, Output> {
        match step {
            Step::Continue(scan) => self.at(Phase::Scanning { scan, anchor }),
            Step::Done(Ok(Scanned { broke: true, .. })) if anchor.is_some() => {
                self.at(Phase::Listing)
            }
            Step::Done(Ok(Scanned { view, .. })) => self.verify(view, anchor),
            Step::Done(Err(fault)) => Step::Done(Err(Error::Storage(fault))),
        }
    }

    fn verify(self, view: View, anchor: Option<LogEntry>) -> Step<TakeView, Output> {
        match anchor {
            Some(_) if mutant!(NoRereadAfterProbe) => self.found(view),
            Some(anchor) => self.at(Phase::Rereading { view, anchor }),
            None if mutant!(NoRelist) => self.found(view),
            None => self.at(Phase::Relisting { view, is_last: mutant!(SingleRelist) }),
        }
    }

    fn listed(self, highest: Option<SnapshotId>) -> Step<TakeView, Output> {
        match highest {
            Some(id) => self.at(Phase::ReadingCandidate { id, is_listed: true }),
            None if self.is_hinted => self.start_over(),
            // Nothing was read in between, so this listing is the first of the two.
            None => self.at(Phase::Relisting { view: View::default(), is_last: true }),
        }
    }

    fn candidate_read(self, candidate: LogEntry, is_listed: bool) -> Step<TakeView, Output> {
        if let Some(view) = self.ratified(&candidate) {
            self.found(view)
        } else if mutant!(TrustHint) && !is_listed {
            self.proven(candidate, is_listed)
        } else if candidate.id() > 1 && candidate.stamp().is_some() {
            self.at(Phase::ReadingParent { candidate, is_listed })
        } else {
            self.unproven(candidate, is_listed)
        }
    }

    fn proven(self, candidate: LogEntry, is_listed: bool) -> Step<TakeView, Output> {
        match View::of(&candidate).and_then(Probe::from) {
            Some(probe) => self.at(Phase::Probing(probe)),
            None => self.unproven(candidate, is_listed),
        }
    }

    fn unproven(self, candidate: LogEntry, is_listed: bool) -> Step<TakeView, Output> {
        if is_listed { self.scan(candidate, None, None) } else { self.at(Phase::Listing) }
    }
}

impl Procedure for TakeView {
    type Output = Output;

    fn request(&self) -> Request {
        match &self.phase {
            Phase::Probing(probe) => Request::Read(probe.next()),
            Phase::Scanning { scan, .. } => scan.request(),
            Phase::Rereading { anchor, .. } => Request::Read(anchor.id()),
            Phase::Joining(join) => join.request(),
            Phase::Loading => Request::Load(None),
            Phase::Pausing => Request::Pause(Pause::Contention(self.search.rounds.into())),
            Phase::ReadingHint => Request::ReadHint,
            Phase::Listing | Phase::Relisting { .. } => Request::ListHighest,
            Phase::ReadingCandidate { id, .. } => Request::Read(*id),
            Phase::ReadingParent { candidate, .. } => Request::Read(candidate.id() - 1),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Output> {
        let Self { search, phase } = self;
        match (phase, response) {
            (Phase::Probing(probe), Response::Entry(read)) => search.probed(probe, read),
            (Phase::Scanning { scan, anchor }, response) => {
                search.scanned(scan.resume(response), anchor)
            }
            (Phase::Rereading { view, anchor }, Response::Entry(read)) => {
                if anchor.is(read.as_ref()) { search.found(view) } else { search.start_over() }
            }
            (Phase::Joining(join), response) => match join.resume(response) {
                Step::Continue(join) => search.at(Phase::Joining(join)),
                Step::Done(joined) => search.joined(joined),
            },
            (Phase::Loading, Response::Ancestry(ancestry)) => Step::Done(Ok(ancestry.view())),
            (Phase::Pausing, _) => search.cold(),
            (Phase::ReadingHint, Response::Id(None)) => search.at(Phase::Listing),
            (Phase::ReadingHint, Response::Id(Some(id))) => {
                HeadSearch { is_hinted: true, ..search }
                    .at(Phase::ReadingCandidate { id, is_listed: false })
            }
            (Phase::Listing, Response::Id(highest)) => search.listed(highest),
            (Phase::ReadingCandidate { is_listed, .. }, Response::Entry(read)) => match read {
                Some(candidate) => search.candidate_read(candidate, is_listed),
                None if is_listed => search.start_over(),
                None => search.at(Phase::Listing),
            },
            (Phase::ReadingParent { candidate, is_listed }, Response::Entry(read)) => {
                let parent = candidate.stamp().and_then(|stamp| stamp.parent);
                if read.is_some_and(|read| Some(read.uuid()) == parent && read.vouches()) {
                    search.proven(candidate, is_listed)
                } else {
                    search.unproven(candidate, is_listed)
                }
            }
            (Phase::Relisting { view, is_last }, Response::Id(highest)) => {
                if !(view.backfilled()..=view.id()).contains(&highest.unwrap_or(0)) {
                    search.start_over()
                } else if is_last {
                    search.found(view)
                } else {
                    search.at(Phase::Relisting { view, is_last: true })
                }
            }
            (_, other) => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}

/// Finds the head without its state, which is all that a reader needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FindHead(TakeView);

impl FindHead {
    /// Starts warm if a view is `known`.
    pub fn new(known: Option<View>, commit_point: CommitPoint, limits: Limits) -> Self {
        let mut view = TakeView::new(known, commit_point, limits);
        view.search.wants_state = false;
        Self(view)
    }
}

impl Procedure for FindHead {
    type Output = Result<Option<LogEntry>, Error>;

    fn request(&self) -> Request {
        self.0.request()
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        self.0.resume(response).map(Self, |view| view.map(|view| view.head))
    }
}
