//! How a call to a coordinator fails.

use std::fmt;

/// The result of a call to a coordinator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Its message names the cause and the next step, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a failure says about the call, and about trying it again. When in doubt, it is
/// [`ErrorKind::Unknown`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// It had no effect, because another commit holds the version.
    Conflict,
    /// It had no effect, and the same call may succeed later.
    Retryable,
    /// It had no effect, and trying again will not help. A refusal is of this kind.
    Fatal,
    /// It may have taken effect, or may still do so.
    Unknown,
    /// The log holds another file than the ratified one: some writer has bypassed the coordinator.
    Forked,
}

impl Error {
    /// A failure of this kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// A failure of the kind [`ErrorKind::Fatal`].
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// What callers branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Error> for lakelatch_core::Error {
    fn from(error: Error) -> Self {
        use lakelatch_core::ErrorKind::{Coordinator, Corrupt};
        match error.kind() {
            ErrorKind::Retryable | ErrorKind::Unknown => Self::new(Coordinator, error).transient(),
            ErrorKind::Forked => Self::new(Corrupt, error),
            _ => Self::new(Coordinator, error),
        }
    }
}
