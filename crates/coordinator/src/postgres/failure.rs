//! What an error of the PostgreSQL client says about the call.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::databases::Role;
use crate::error::{Error, ErrorKind};

/// The error and its causes. None of them repeats the password.
fn describe(error: &tokio_postgres::Error) -> String {
    let text = match (error.as_db_error(), error.source()) {
        (Some(reply), _) => reply.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    text.replace(char::is_control, " ")
}

/// Whether the server is starting, stopping, full or contended.
fn may_pass(reply: &DbError) -> bool {
    matches!(reply.code().code().get(..2), Some("08" | "40" | "53" | "55" | "57"))
}

pub(super) fn unreachable(role: Role, url: &str, cause: &str) -> Error {
    let message = format!(
        "cannot reach the {role} {url:?}: {cause}; check that the server is running, and try \
         again"
    );
    Error::new(ErrorKind::Retryable, message)
}

/// A failure to connect, when no statement has been sent.
pub(super) fn of_connection(role: Role, url: &str, error: &tokio_postgres::Error) -> Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_passing = match (error.as_db_error(), cause) {
        (Some(reply), _) => may_pass(reply),
        // That is how a refused certificate arrives.
        (None, Some(cause)) => {
            !matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput)
        }
        (None, None) => error.is_closed(),
    };
    if is_passing {
        return unreachable(role, url, &describe(error));
    }
    let option = match role {
        Role::Coordinator => "storage option coordinator.password",
        Role::Catalog => "catalog option password",
    };
    Error::fatal(format_args!(
        "cannot log in to the {role} {url:?}: {}; check the URL and its TLS settings, and give \
         the password in PGPASSWORD or the {option}",
        describe(error)
    ))
}

pub(super) fn unanswered(role: Role, url: &str, cause: &str) -> Error {
    let message = format!("the {role} {url:?} gave no answer: {cause}; check its server");
    Error::new(ErrorKind::Unknown, message)
}

/// A failure of a statement that was sent.
pub(super) fn of_statement(role: Role, url: &str, error: &tokio_postgres::Error) -> Error {
    // Only a plain error proves a rollback. A session that ends may have committed first.
    let rolled_back = error.as_db_error().filter(|reply| {
        reply.parsed_severity() == Some(Severity::Error)
            && !reply.code().code().starts_with("08")
            && *reply.code() != SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN
    });
    let Some(reply) = rolled_back else { return unanswered(role, url, &describe(error)) };
    let kind = if may_pass(reply) { ErrorKind::Retryable } else { ErrorKind::Fatal };
    let advice = match *reply.code() {
        SqlState::INSUFFICIENT_PRIVILEGE if role == Role::Catalog => {
            "; grant this user USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on its \
             tables named iceberg_*. The first table needs CREATE on a schema, which ?schema=NAME \
             in the URL chooses"
        }
        SqlState::INSUFFICIENT_PRIVILEGE => {
            "; grant this user USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on its \
             tables named lakelatch_*. The first registration needs CREATE on a schema, which \
             ?schema=NAME in the URL chooses"
        }
        _ => "",
    };
    Error::new(kind, format_args!("the {role} {url:?} failed: {}{advice}", describe(error)))
}
