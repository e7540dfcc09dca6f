//! Serves the protocol's [`Backfill`] from a coordinator and a table's [`Log`](crate::Log).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lakelatch_protocol::{
    self as protocol, Backfill, CoordinatorSession, Digest, Fault, Limits, LogEntry, Patient,
    Procedure, PutReply, Request, Response, Step, Uuid,
};

use crate::contract::CommitCoordinator;
use crate::error::{Error, ErrorKind, Result};
use crate::table::{TableDescriptor, Version};

const FAULT_WAIT: Duration = Duration::from_millis(100);

struct Driver<'a, C: ?Sized> {
    coordinator: &'a C,
    table: &'a TableDescriptor,
    last_known: Option<Version>,
}

pub(crate) async fn run<C: CommitCoordinator + ?Sized>(
    coordinator: &C,
    table: &TableDescriptor,
    version: Version,
    last_known: Option<Version>,
) -> Result<()> {
    let driver = Driver { coordinator, table, last_known: last_known.filter(|it| *it <= version) };
    let url = coordinator.url().into();
    let session =
        Arc::new(CoordinatorSession { url, table: table.config.clone(), since: 0, batch: 1 });
    let limits = Limits::default();
    let mut procedure = Patient::new(Backfill::new(session, version, limits), limits);
    let mut cause = None;
    loop {
        let response = driver.serve(procedure.request()).await.unwrap_or_else(|error| {
            let may_pass = matches!(error.kind(), ErrorKind::Retryable | ErrorKind::Unknown);
            cause = Some(error);
            Response::Failed(if may_pass { Fault::Transient } else { Fault::Permanent })
        });
        match procedure.resume(response) {
            Step::Continue(next) => procedure = next,
            Step::Done(output) => return output.map_err(|error| explain(error, cause)),
        }
    }
}

fn explain(error: protocol::Error, cause: Option<Error>) -> Error {
    match error {
        protocol::Error::Forked { .. } => Error::new(ErrorKind::Forked, error),
        protocol::Error::NoSuchSnapshot { id } => {
            Error::fatal(format_args!("version {id} cannot be backfilled, as it is not ratified"))
        }
        _ => cause.unwrap_or_else(|| Error::new(ErrorKind::Retryable, error)),
    }
}

/// Backfill only compares entries, so their bytes can stand for their identity.
fn entry(version: Version, content: Bytes) -> LogEntry {
    LogEntry::new(version, Uuid(Digest::of(&content).0), None, content)
}

impl<C: CommitCoordinator + ?Sized> Driver<'_, C> {
    async fn serve(&self, request: Request) -> Result<Response> {
        let log = &self.table.log;
        Ok(match request {
            Request::GetCommits(_) => Response::Commits(self.commits().await?),
            Request::Read(id) => Response::Entry(log.read(id).await?.map(|it| entry(id, it))),
            Request::Copy(entry) => {
                log.copy(entry.id(), entry.body().clone()).await?;
                // The file may be another's, which this answer makes the procedure find out.
                Response::Put(PutReply::Exists)
            }
            Request::MarkBackfilled { id, .. } => {
                self.coordinator.mark_backfilled(self.table, id).await?;
                Response::Done
            }
            Request::Pause(_) => {
                tokio::time::sleep(FAULT_WAIT).await;
                Response::Done
            }
            _ => Response::Failed(Fault::Permanent),
        })
    }

    /// Backfill goes upward, so if the hinted version is in the log, all below it are too.
    async fn commits(&self) -> Result<protocol::Commits> {
        let mut held = self.coordinator.get_commits(self.table, None, None).await?;
        let hinted = held.commits.iter().position(|it| Some(it.version) == self.last_known);
        if let Some((index, commit)) = hinted.map(|index| (index, &held.commits[index]))
            && self.table.log.read(commit.version).await?.as_ref() == Some(&commit.content)
        {
            held.commits.drain(..index);
        }
        let pending = held.commits.into_iter().map(|it| entry(it.version, it.content)).collect();
        Ok(protocol::Commits { pending, latest: held.latest.or(Some(held.backfilled)) })
    }
}
