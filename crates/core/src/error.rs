//! The library's one error type.

use std::fmt;
use std::sync::Arc;

use lakelatch_protocol::storage::{StorageError, StorageErrorKind};
use lakelatch_protocol::stored::DecodeError;
use lakelatch_protocol::{self as protocol, Certainty, Positions};

use crate::CodecError;

/// How a message about damage ends, except in a check.
pub const CHECK_ADVICE: &str = "; `lakelatch check` lists all damage";

const DOUBT: &str = ". It cannot be told whether the commit landed: ";
const DOUBT_ADVICE: &str =
    "run a named job again to settle it, or else look at `lakelatch history`";

/// The result of a library call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names the cause and the next step.
///
/// After a failed commit, [`Error::certainty`] says whether the tasks may be in the table. Running
/// a task again under the same job and key is safe in every case.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{Certainty, ErrorKind};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("march").await?;
/// job.write("part-0", [record_batch!(("id", Int64, [1]))]).await?;
///
/// let error = job.write("part-0", [record_batch!(("id", Int64, [2]))]).await.unwrap_err();
/// assert_eq!((error.kind(), error.task()), (ErrorKind::ContentChanged, Some("part-0")));
/// assert_ne!(error.certainty(), Certainty::Unknown);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    certainty: Certainty,
    is_transient: bool,
    task: Option<Box<str>>,
    row: Option<u64>,
    positions: Option<Arc<Positions>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, an option or a row is not valid.
    InvalidInput,
    /// The table or the store needs a feature that Lakelatch lacks.
    Unsupported,
    /// There is no such table, snapshot or job.
    NotFound,
    /// The table exists already, or has another coordinator.
    AlreadyExists,
    /// A file of the table is missing or cannot be decoded.
    Corrupt,
    /// The store failed.
    Storage,
    /// The table's commit coordinator cannot be reached, or has refused.
    Coordinator,
    /// The snapshot has expired, or a Delta tool's vacuum has deleted its files.
    SnapshotExpired,
    /// The table was rolled back after the run began.
    Fenced,
    /// The job was aborted after the run began.
    Aborted,
    /// The job's receipts may be lost, so nothing of it is committed any more.
    EvidenceMissing,
    /// Another tool rolled the table back past the job's start or its commits.
    HistoryChanged,
    /// The job has committed something else under this key, or another overwrite.
    ContentChanged,
    /// A prepared file is not in the store.
    FilesMissing,
    /// Other commits got in the way.
    Conflict,
    /// The runtime shut down under the call, or the committer panicked.
    Interrupted,
    /// A batch does not start at its stream's positions, which [`Error::positions`] gives.
    Position,
}

impl ErrorKind {
    /// A name for programs, such as `evidence_missing`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidInput => "invalid_input",
            Self::Unsupported => "unsupported",
            Self::NotFound => "not_found",
            Self::AlreadyExists => "already_exists",
            Self::Corrupt => "corrupt",
            Self::Storage => "storage",
            Self::Coordinator => "coordinator",
            Self::SnapshotExpired => "snapshot_expired",
            Self::Fenced => "fenced",
            Self::Aborted => "aborted",
            Self::EvidenceMissing => "evidence_missing",
            Self::HistoryChanged => "history_changed",
            Self::ContentChanged => "content_changed",
            Self::FilesMissing => "files_missing",
            Self::Conflict => "conflict",
            Self::Interrupted => "interrupted",
            Self::Position => "position",
        }
    }
}

impl Error {
    /// An error of a call that committed nothing, for code that builds on the library.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let (message, certainty) = (message.to_string(), Certainty::NotByThisCall);
        Self {
            kind,
            message,
            certainty,
            is_transient: false,
            task: None,
            row: None,
            positions: None,
        }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[doc(hidden)]
    pub fn corrupt(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        let message = format_args!("{file} is damaged: {cause}{CHECK_ADVICE}");
        Self::new(ErrorKind::Corrupt, message)
    }

    /// A stored file that a format's codec refused.
    #[doc(hidden)]
    pub fn undecodable(file: impl fmt::Display, error: CodecError) -> Self {
        match error {
            CodecError::Unsupported(_) => {
                Self::new(ErrorKind::Unsupported, format_args!("{file}: {error}"))
            }
            _ => Self::corrupt(file, error),
        }
    }

    /// A stored file that the protocol's codec refused.
    #[doc(hidden)]
    pub fn unreadable(file: impl fmt::Display, error: DecodeError) -> Self {
        match error {
            DecodeError::Newer(_) => {
                Self::new(ErrorKind::Unsupported, format_args!("cannot read {file}: {error}"))
            }
            DecodeError::Damaged(cause) => Self::corrupt(file, cause.escape_debug()),
        }
    }

    /// A procedure's failure. `cause` is that of its last failed request.
    #[doc(hidden)]
    pub fn of_failure(failure: &protocol::Failure, cause: Option<Self>) -> Self {
        use protocol::Error as Cause;
        let (kind, task) = match &failure.error {
            Cause::Storage(_) => (ErrorKind::Storage, None),
            Cause::Unresolvable | Cause::Forked { .. } => (ErrorKind::Corrupt, None),
            Cause::CoordinatorBehind { .. } | Cause::RegistrationSpent { .. } => {
                (ErrorKind::Coordinator, None)
            }
            Cause::OtherCoordinator { .. } => (ErrorKind::AlreadyExists, None),
            Cause::Contended | Cause::Conflict | Cause::Closed => (ErrorKind::Conflict, None),
            Cause::EvidenceMissing { .. } | Cause::Forgotten => (ErrorKind::EvidenceMissing, None),
            Cause::PositionsLost { .. } => (ErrorKind::EvidenceMissing, None),
            Cause::Misplaced { .. } => (ErrorKind::Position, None),
            Cause::Fenced { .. } => (ErrorKind::Fenced, None),
            Cause::Aborted => (ErrorKind::Aborted, None),
            Cause::HistoryChanged => (ErrorKind::HistoryChanged, None),
            Cause::OverwriteChanged { .. } => (ErrorKind::ContentChanged, None),
            Cause::ContentChanged { key, .. } | Cause::AlreadyAppended { key } => {
                (ErrorKind::ContentChanged, Some(key))
            }
            Cause::DuplicateKey { key } => (ErrorKind::InvalidInput, Some(key)),
            Cause::FilesMissing { key } => (ErrorKind::FilesMissing, Some(key)),
            Cause::SnapshotExpired { .. } | Cause::ReceiptsExpired { .. } => {
                (ErrorKind::SnapshotExpired, None)
            }
            Cause::NoSuchSnapshot { .. } | Cause::NoSuchJob => (ErrorKind::NotFound, None),
        };
        let cause = cause.filter(|_| kind == ErrorKind::Storage);
        let error = cause.unwrap_or_else(|| Self::new(kind, &failure.error));
        let positions = match &failure.error {
            Cause::Misplaced { positions, .. } => Some(positions.clone()),
            _ => None,
        };
        let error = Self { task: task.map(|key| key.as_str().into()), positions, ..error };
        match failure.certainty() {
            Certainty::Unknown
                if !matches!(kind, ErrorKind::EvidenceMissing | ErrorKind::Position) =>
            {
                error.in_doubt()
            }
            certainty => Self { certainty, ..error },
        }
    }

    /// The same error, from a call whose commit may have landed.
    #[doc(hidden)]
    pub fn in_doubt(self) -> Self {
        if self.certainty == Certainty::Unknown {
            return self;
        }
        let message = format!("{self}{DOUBT}{DOUBT_ADVICE}");
        Self { message, certainty: Certainty::Unknown, ..self }
    }

    /// The same error, from a call of a stream, which has no job to run again. `is_outdated` says
    /// that the batch only began too early.
    #[doc(hidden)]
    pub fn of_stream(self, is_outdated: bool) -> Self {
        if is_outdated && self.kind != ErrorKind::Conflict {
            let message =
                "a seek, a rollback, a clean or an expiry overtook this batch; write it again";
            return Self { kind: ErrorKind::Conflict, message: message.into(), ..self };
        }
        Self { message: self.message.replace(DOUBT_ADVICE, "the stream's positions tell"), ..self }
    }

    #[doc(hidden)]
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    /// The same error, after some words on where it arose.
    #[doc(hidden)]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {self}"), ..self }
    }

    /// The same error, with one more sentence.
    #[doc(hidden)]
    pub fn noting(self, note: impl fmt::Display) -> Self {
        Self { message: format!("{self}. {note}"), ..self }
    }

    #[doc(hidden)]
    pub fn at_row(self, row: Option<u64>) -> Self {
        Self { row, ..self }
    }

    /// What callers branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the commit that failed may be in the table.
    pub fn certainty(&self) -> Certainty {
        self.certainty
    }

    /// Whether the store or the coordinator failed in a way that may pass.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    /// The key of the task that a commit failed for, if it is one task's fault.
    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// The row that does not fit the table, counted from 0 within its task.
    pub fn row(&self) -> Option<u64> {
        self.row
    }

    /// For [`ErrorKind::Position`]: where each source of the stream must be read next.
    pub fn positions(&self) -> Option<&Positions> {
        self.positions.as_deref()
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
        Self { is_transient: error.kind() == StorageErrorKind::Transient, ..Self::new(kind, error) }
    }
}

// These two serve `?` within Lakelatch's own crates. The types that they take are not public.
#[doc(hidden)]
impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        let kind = match error {
            CodecError::Corrupt(_) => ErrorKind::Corrupt,
            CodecError::Unsupported(_) => ErrorKind::Unsupported,
            CodecError::Invalid(_) => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<protocol::Error> for Error {
    fn from(error: protocol::Error) -> Self {
        Self::of_failure(&error.into(), None)
    }
}
