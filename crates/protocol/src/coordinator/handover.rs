//! Handing a table to a coordinator, and taking it back. Spec: "Register and release".
//!
//! To register, ask the coordinator for a configuration at the present head, and publish it in the
//! next snapshot. If that loses its race the configuration is void, and the next view asks again.
//! To release, publish a state without a session, and backfill it.

use std::sync::Arc;

use super::{CoordinatorSession, Duty, TableConfig};
use crate::error::{Error, Failure};
use crate::ids::{SnapshotId, Uuid};
use crate::ledger::Edit;
use crate::log::{LogEntry, Operation, State};
use crate::procedure::Context;
use crate::publish::{Decide, Decision, DecisionInput, Intent, Need, Plan};
use crate::request::{Change, Fault, Request, Response};

/// The snapshot that a call made, if it made one.
type Published = Result<Option<SnapshotId>, Failure>;

fn done(input: &DecisionInput<'_>) -> Decision<Published> {
    Decision::Done(Ok(input.published()))
}

fn publish(
    operation: Operation,
    session: Option<CoordinatorSession>,
    input: &DecisionInput<'_>,
) -> Decision<Published> {
    let state = State { session: session.map(Arc::new), ..input.view.state().clone() };
    Decision::Publish(Plan { operation, change: Change::None, state, edit: Edit::Keep })
}

/// Registers a table, or changes the batch size of its registration.
pub type Register = Decide<Registration>;

impl Register {
    /// Hands the table to the coordinator at `url`. Doing so again changes nothing.
    pub fn new(url: Arc<str>, batch: u32, context: Context) -> Self {
        let refusals_left = context.limits.rounds_max;
        Self::fresh(Registration { url, batch, asked: None, issued: None, refusals_left }, context)
    }
}

/// The intent of a [`Register`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Registration {
    url: Arc<str>,
    batch: u32,
    /// The head that the coordinator was last asked about, unless the table was empty.
    asked: Option<Uuid>,
    /// Its answer: nothing if it knows that the table has moved on.
    issued: Option<Option<TableConfig>>,
    refusals_left: u16,
}

impl Intent for Registration {
    type Output = Published;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Published>, Need> {
        let (head, batch) = (input.view.head(), self.batch);
        let refuse = |error| Decision::Done(Err(input.failure(error)));
        if let Some(session) = input.view.session() {
            return Ok(if *session.url != *self.url {
                refuse(Error::OtherCoordinator { url: session.url.clone() })
            } else if session.batch == batch {
                done(input)
            } else {
                publish(
                    Operation::Register,
                    Some(CoordinatorSession { batch, ..CoordinatorSession::clone(session) }),
                    input,
                )
            });
        }
        let uuid = head.map(LogEntry::uuid);
        match self.issued.clone().filter(|_| self.asked == uuid) {
            None => {
                (self.asked, self.issued) = (uuid, None);
                Err(Need(Request::Register { url: self.url.clone(), head: head.cloned() }))
            }
            Some(Some(table)) => {
                let (url, since) = (self.url.to_string(), input.view.id() + 1);
                Ok(publish(
                    Operation::Register,
                    Some(CoordinatorSession { url, table, since, batch }),
                    input,
                ))
            }
            // Had a rival caused the refusal, the views since would have shown its registration.
            Some(None) if self.refusals_left == 0 => {
                Ok(refuse(Error::RegistrationSpent { head: input.view.id() }))
            }
            Some(None) => {
                (self.issued, self.refusals_left) = (None, self.refusals_left - 1);
                Ok(Decision::LookAgain)
            }
        }
    }

    fn hear(&mut self, response: Response) -> Result<(), Fault> {
        let Response::Registered(issued) = response else { return Err(response.fault()) };
        self.issued = Some(issued);
        Ok(())
    }

    fn duty(&self) -> Duty {
        Duty::WhenDue
    }

    fn fail(self, failure: Failure) -> Published {
        Err(failure)
    }
}

/// Returns a table to commits on the store.
pub type Release = Decide<Releasing>;

impl Release {
    /// Releases the table, or completes a release that was cut short.
    pub fn new(context: Context) -> Self {
        Self::fresh(Releasing { since: None }, context)
    }

    /// Releases the table without its coordinator, which must be gone for all writers. What was
    /// not backfilled is lost.
    pub fn forced(context: Context) -> Self {
        Self::on_store_alone(Releasing { since: None }, context)
    }
}

/// The intent of a [`Release`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Releasing {
    /// The session that the call found. It leaves a later one alone.
    since: Option<SnapshotId>,
}

impl Intent for Releasing {
    type Output = Published;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Published>, Need> {
        Ok(match input.view.session() {
            Some(session) if *self.since.get_or_insert(session.since) == session.since => {
                publish(Operation::Release, None, input)
            }
            _ => done(input),
        })
    }

    fn duty(&self) -> Duty {
        Duty::Always
    }

    fn fail(self, failure: Failure) -> Published {
        Err(failure)
    }
}

/// Backfills up to the head, and ends with that id.
pub type BackfillAll = Decide<Backfilling>;

impl BackfillAll {
    /// Backfills whatever the table's coordinator holds, if it has one.
    pub fn new(context: Context) -> Self {
        Self::fresh(Backfilling, context)
    }
}

/// The intent of a [`BackfillAll`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backfilling;

impl Intent for Backfilling {
    type Output = Result<SnapshotId, Failure>;

    fn decide(&mut self, input: &DecisionInput<'_>) -> Result<Decision<Self::Output>, Need> {
        Ok(Decision::Done(Ok(input.view.id())))
    }

    fn duty(&self) -> Duty {
        Duty::Always
    }

    fn fail(self, failure: Failure) -> Self::Output {
        Err(failure)
    }
}
