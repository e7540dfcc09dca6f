//! Why a command failed, and the exit status that says so.

use std::fmt::Display;
use std::io;

use lakelatch::{Certainty, ErrorKind};
use serde_json::{Value, json};

use crate::input::InputError;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// The exit statuses other than 0. Of several failures, the greatest decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Failed = 1,
    Usage = 2,
    /// It cannot be told whether something was committed.
    Unknown = 3,
}

/// What went wrong. `docs/errors.md` explains each that is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Library(ErrorKind),
    Usage,
    Io,
    #[cfg(feature = "kafka")]
    Kafka,
    Internal,
    /// Never shown: the reader has seen enough, as `head` does.
    ClosedPipe,
}

impl Kind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Library(kind) => kind.as_str(),
            Self::Usage => "usage",
            Self::Io | Self::ClosedPipe => "io",
            #[cfg(feature = "kafka")]
            Self::Kafka => "kafka",
            Self::Internal => "internal",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    pub(crate) status: Status,
    /// Not yet escaped, so a line end within one of them is a user's.
    pub(crate) lines: Vec<String>,
}

impl Failure {
    pub(crate) fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, status: Status::Failed, lines: vec![message.to_string()] }
    }

    pub(crate) fn of(kind: ErrorKind, message: impl Display) -> Self {
        Self::new(Kind::Library(kind), message)
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::of(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self { status: Status::Usage, ..Self::new(Kind::Usage, message) }
    }

    /// A library error in other words.
    pub(crate) fn reworded(error: &lakelatch::Error, message: impl Display) -> Self {
        let is_unknown = error.certainty() == Certainty::Unknown;
        let status = if is_unknown { Status::Unknown } else { Status::Failed };
        Self { status, ..Self::of(error.kind(), message) }
    }

    pub(crate) fn json(&self) -> Value {
        json!({"kind": self.kind.as_str(), "message": self.lines.join("\n")})
    }

    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        self.kind == Kind::Library(kind)
    }

    /// Whether the input was at fault: it does not fit, or is not what its job committed.
    pub(crate) fn is_of_input(&self) -> bool {
        self.is(ErrorKind::InvalidInput) || self.is(ErrorKind::ContentChanged)
    }

    pub(crate) fn and(mut self, line: impl Display) -> Self {
        self.lines.push(line.to_string());
        self
    }

    /// The same failure, of a command that was cut short while it may have been committing.
    pub(crate) fn in_doubt(self) -> Self {
        let advice = "The write may have been committed: run a named job again to settle it, or \
                      else look at `lakelatch history`.";
        Self { status: Status::Unknown, ..self.and(advice) }
    }

    /// One failure for several, of the kind of the gravest.
    pub(crate) fn join(mut failures: Vec<Self>) -> Option<Self> {
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.status));
        failures.into_iter().reduce(|mut joined, failure| {
            if !joined.lines.ends_with(&failure.lines) {
                joined.lines.extend(failure.lines);
            }
            joined
        })
    }
}

impl From<lakelatch::Error> for Failure {
    fn from(error: lakelatch::Error) -> Self {
        Self::reworded(&error, &error)
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::of(ErrorKind::InvalidInput, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let is_closed = error.kind() == io::ErrorKind::BrokenPipe;
        Self::new(if is_closed { Kind::ClosedPipe } else { Kind::Io }, error)
    }
}

#[cfg(feature = "kafka")]
impl From<lakelatch_kafka::Error> for Failure {
    fn from(error: lakelatch_kafka::Error) -> Self {
        match error {
            lakelatch_kafka::Error::Table(error) => error.into(),
            lakelatch_kafka::Error::Stopped => Self::of(ErrorKind::Interrupted, error),
            error => Self::new(Kind::Kafka, error),
        }
    }
}
