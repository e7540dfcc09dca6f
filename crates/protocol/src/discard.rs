//! Deleting the files of an attempt that no snapshot has ever named. Spec: "Garbage".
//!
//! 1. List the files of the attempt's job.
//! 2. Delete those whose names say that this very attempt wrote them.
//!
//! No search for references is needed, so this is only for an attempt that was given to no commit,
//! or to one whose failure [allows it](crate::Failure::allows_discard).

use crate::error::{Error, Failure};
use crate::files::{Origin, Owner};
use crate::procedure::{Limits, Procedure, Step};
use crate::request::{Request, Response};
use crate::sweep::{Delete, Mode, Swept};

/// Deletes the files of one attempt, whichever process wrote them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Discard(Phase);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Listing(Owner, Limits),
    Deleting(Delete),
}

impl Discard {
    /// Deletes the files that carry the mark of `owner`.
    pub fn new(owner: Owner, limits: Limits) -> Self {
        Self(Phase::Listing(owner, limits))
    }
}

impl Procedure for Discard {
    type Output = Result<Swept, Failure>;

    fn request(&self) -> Request {
        match &self.0 {
            Phase::Listing(owner, _) => Request::Inventory(Some(owner.run.job)),
            Phase::Deleting(delete) => delete.request(),
        }
    }

    fn resume(self, response: Response) -> Step<Self, Self::Output> {
        let deleting = match (self.0, response) {
            (Phase::Listing(owner, limits), Response::Files(mut files)) => {
                files.retain(|file| file.origin == Origin::Task(owner) || mutant!(DiscardWholeJob));
                let paths = files.into_iter().map(|file| file.path).collect();
                Delete::start(paths, Mode::Delete, limits)
            }
            (Phase::Deleting(delete), response) => delete.resume(response),
            (_, other) => Step::Done(Err(Error::Storage(other.fault()).into())),
        };
        deleting.map(|delete| Self(Phase::Deleting(delete)), |swept| swept)
    }
}
