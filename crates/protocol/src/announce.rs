//! Telling readers of a new head, so that they find it sooner. Spec: "Publish".
//!
//! It writes the hint, and offers the format a checkpoint. No commit depends on either.

use crate::error::Error;
use crate::ids::SnapshotId;
use crate::procedure::{Procedure, Step};
use crate::request::{Request, Response};

/// Announces a snapshot that a view has shown to be real, and that the store holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Announce(Request);

impl Announce {
    /// Announces snapshot `id`.
    pub fn new(id: SnapshotId) -> Self {
        Self(Request::HintLatest(id))
    }
}

impl Procedure for Announce {
    type Output = Result<(), Error>;

    fn request(&self) -> Request {
        self.0.clone()
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        match (self.0, response) {
            (Request::HintLatest(id), Response::Done) => {
                Step::Continue(Self(Request::OfferCheckpoint(id)))
            }
            (_, Response::Done) => Step::Done(Ok(())),
            (_, other) => Step::Done(Err(Error::Storage(other.fault()))),
        }
    }
}
