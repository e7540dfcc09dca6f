//! Why the connector stopped.

use std::fmt::Display;

use lakelatch::ErrorKind;

/// The result of a call of the connector.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names the cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It concerns the table, a record, or the offsets.
    #[error(transparent)]
    Table(#[from] lakelatch::Error),
    /// No broker answered.
    #[error("{0}")]
    Unreachable(String),
    /// Kafka or its client refused.
    #[error("{0}")]
    Refused(String),
    /// The caller asked to stop while the connector waited for a broker or a store.
    #[error("interrupted")]
    Stopped,
}

impl Error {
    pub(crate) fn of(kind: ErrorKind, message: impl Display) -> Self {
        lakelatch::Error::new(kind, message).into()
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::of(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Table(error) if error.kind() == kind)
    }

    /// Whether a write may succeed without some of its rows.
    pub(crate) fn may_be_of_a_row(&self) -> bool {
        self.is(ErrorKind::InvalidInput)
            || matches!(self, Self::Table(error) if error.row().is_some())
    }

    /// Whether the same call may succeed later.
    pub(crate) fn may_pass(&self) -> bool {
        use ErrorKind::{Conflict, FilesMissing, SnapshotExpired};
        match self {
            Self::Table(error) => {
                error.is_transient()
                    || matches!(error.kind(), Conflict | FilesMissing | SnapshotExpired)
            }
            Self::Unreachable(_) => true,
            Self::Refused(_) | Self::Stopped => false,
        }
    }
}

impl From<lakelatch::arrow::error::ArrowError> for Error {
    fn from(error: lakelatch::arrow::error::ArrowError) -> Self {
        Self::invalid(error)
    }
}

impl From<lakelatch_input::InputError> for Error {
    fn from(error: lakelatch_input::InputError) -> Self {
        Self::invalid(error)
    }
}
