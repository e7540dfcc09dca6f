//! Changing a table's schema exactly once. Spec: "Alter".
//!
//! 1. Take a view, and ask the format where the change stands.
//! 2. If the format keeps its schemas apart from its log, and the newest lacks the change, put the
//!    next schema if it is absent, once. Whatever the reply, ask again.
//! 3. Publish a snapshot with the change, and ask again on the next view.
//!
//! The evidence lies in the schema itself and not in the ledger, because a rollback takes back the
//! ledger and leaves the columns.

use crate::coordinator::Duty;
use crate::error::{Error, Failure, Puts};
use crate::ids::{SnapshotId, Uuid};
use crate::ledger::Edit;
use crate::log::{LogEntry, Operation};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, PutReply, Request, Response};

/// Where a change of the schema stands, as of one head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// The table has it.
    Made,
    /// A snapshot on this head would make it, or name the stored schema that has it.
    Due,
    /// Schemas are numbered apart from snapshots, and the newest lacks it.
    Unstored {
        /// The number after that schema's.
        next: u64,
    },
}

/// Ends with whether this call may have made the change, and the snapshot that it has published.
pub type Alter = Decide<Alteration>;

/// The intent of an [`Alter`]. Only the driver knows what the change is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Alteration {
    /// The head that was last asked about, and the answer until that is used.
    asked: Option<(Option<Uuid>, Option<Standing>)>,
    /// Whether a schema that this call has put may be stored, now or later.
    is_sent: bool,
    /// How many more races for a schema's number it may lose.
    losses_left: u16,
}

impl Alter {
    /// Makes the change that its driver holds.
    pub fn new(context: Context) -> Self {
        let losses_left = context.limits.losses_max;
        Self::fresh(Alteration { asked: None, is_sent: false, losses_left }, context)
    }
}

impl Intent for Alteration {
    type Output = Result<(bool, Option<SnapshotId>), Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        let (view, head) = (input.view, input.view.head().map(LogEntry::uuid));
        let standing = self.asked.take().filter(|it| it.0 == head).and_then(|it| it.1);
        let is_own = self.is_sent || !input.is_unsent();
        match standing {
            None if !input.is_unsent() && mutant!(TrustAlterPut) => {
                Ok(Decision::Done(Ok((true, None))))
            }
            None => {
                self.asked = Some((head, None));
                Err(Need(Request::FindChange(view.head().cloned())))
            }
            Some(Standing::Made) => Ok(Decision::Done(Ok((is_own, input.published())))),
            Some(Standing::Unstored { .. }) if self.losses_left == 0 => {
                Ok(Decision::Done(self.clone().fail(input.failure(Error::Contended))))
            }
            Some(Standing::Unstored { next }) => {
                self.asked = Some((head, standing));
                Err(Need(Request::PutSchema { number: next, head: view.id() }))
            }
            Some(Standing::Due) => Ok(Decision::Publish(Plan {
                // Lakelatch 0.1.0 refuses a stamp with an operation that it does not know.
                operation: Operation::Append,
                change: Change::Schema,
                state: view.state().clone(),
                edit: Edit::Insert(Vec::new()),
            })),
        }
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        match (self.asked.take(), response) {
            (Some((head, None)), Response::Standing(standing)) => {
                self.asked = Some((head, Some(standing)));
            }
            (Some((head, Some(Standing::Unstored { next }))), Response::Put(PutReply::Exists)) => {
                self.losses_left -= 1;
                if mutant!(AlterUnasked) {
                    self.asked = Some((head, Some(Standing::Unstored { next: next + 1 })));
                }
            }
            (Some((_, Some(_))), Response::Put(reply)) => {
                self.is_sent = true;
                // It can only land at its number, on a schema that lacks the change. So the next
                // answer either shows it, or leads to a put that competes with it.
                if reply == PutReply::Unknown {
                    return Err(Fault::Transient);
                }
            }
            (_, other) => return Err(other.fault()),
        }
        Ok(())
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Self::Output {
        let is_open = self.is_sent && !mutant!(ForgetSchemaPut);
        Err(Failure { puts: if is_open { Puts::Open } else { failure.puts }, ..failure })
    }
}
