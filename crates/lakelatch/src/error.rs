//! The library's one error type.

use std::fmt;

use lakelatch_protocol::storage::{StorageError, StorageErrorKind};

/// The result of a library call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names the cause and the next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, an option or a row is not valid.
    InvalidInput,
    /// The table or the store needs a feature that Lakelatch lacks.
    Unsupported,
    /// A file of the table is missing or cannot be decoded.
    Corrupt,
    /// The store failed.
    Storage,
    /// The snapshot has expired.
    SnapshotExpired,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn corrupt(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        let message = format!("{file} is damaged: {cause}; `lakelatch check` lists all damage");
        Self::new(ErrorKind::Corrupt, message)
    }

    /// What callers branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        let kind = match error.kind() {
            StorageErrorKind::TooLarge | StorageErrorKind::Truncated => ErrorKind::Corrupt,
            StorageErrorKind::InvalidPath => ErrorKind::InvalidInput,
            StorageErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Storage,
        };
        Self::new(kind, error)
    }
}

impl From<lakelatch_paimon::Error> for Error {
    fn from(error: lakelatch_paimon::Error) -> Self {
        let kind = match error {
            lakelatch_paimon::Error::Corrupt(_) => ErrorKind::Corrupt,
            lakelatch_paimon::Error::Unsupported(_) => ErrorKind::Unsupported,
            lakelatch_paimon::Error::Invalid(_) => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}
