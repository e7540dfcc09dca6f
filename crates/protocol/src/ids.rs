//! The identities of snapshots, jobs, runs and tasks, and how they are spelled.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::stored::Malformed;

/// A position in a table's log. The first is 1; 0 stands for the empty table.
pub type SnapshotId = u64;

/// Makes serde use a type's `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// A number that is spelled as a fixed count of lower-case hex digits.
macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $integer);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:01$x}", self.0, size_of::<$integer>() * 2)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = Malformed;

            fn from_str(text: &str) -> Result<Self, Malformed> {
                let is_exact = text.len() == size_of::<$integer>() * 2
                    && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                let number = <$integer>::from_str_radix(text, 16).ok().filter(|_| is_exact);
                number.map(Self).ok_or(Malformed(stringify!($name)))
            }
        }

        serde_as_text!($name);
    };
}

hex_id! {
    /// Tells one snapshot from any other that has held, or will hold, the same id.
    Uuid(u128)
}
hex_id! {
    /// The random part of a job's identity.
    Token(u64)
}
hex_id! {
    /// Tells the files of one attempt at a task from those of another.
    Attempt(u64)
}
hex_id! {
    /// A fingerprint of a task's content.
    Digest(u128)
}
hex_id! {
    /// A task's key, in a form that is safe in a file name.
    TaskHash(u128)
}
hex_id! {
    /// The name of a stream's source, in a form that is safe in a file name.
    SourceHash(u64)
}
hex_id! {
    /// Which branch of a table a file was written for.
    BranchId(u64)
}

/// The first 128 bits of SHA-256.
fn hash(bytes: &[u8]) -> u128 {
    Sha256::digest(bytes).iter().take(16).fold(0, |sum, byte| sum << 8 | u128::from(*byte))
}

impl Digest {
    /// The digest of arbitrary bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(hash(bytes))
    }
}

impl TaskHash {
    /// That of [`TaskKey::one_off`].
    pub const ONE_OFF: Self = Self(0xe3b0c442_98fc1c14_9afbf4c8_996fb924);
}

impl SourceHash {
    pub(crate) fn of(name: &str) -> Self {
        Self(hash(name.as_bytes()) as u64)
    }
}

impl BranchId {
    /// The id of a named branch, or of the main one.
    pub fn of(branch: Option<&str>) -> Self {
        branch.map_or(Self(0), |name| Self(hash(name.as_bytes()) as u64))
    }
}

/// A job: every task of it is committed above `bound`, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    /// The head when the job first began. It never moves.
    pub bound: SnapshotId,
    /// Tells jobs with one bound apart.
    pub token: Token,
}

impl JobId {
    pub(crate) const ALL: RangeInclusive<Self> = Self { bound: 0, token: Token(0) }..=Self {
        bound: SnapshotId::MAX,
        token: Token(u64::MAX),
    };

    /// What a stream has in place of a bound. No snapshot reaches it.
    const STREAM_BOUND: SnapshotId = i64::MAX as SnapshotId;

    pub(crate) const STREAMS: RangeInclusive<Self> =
        Self { bound: Self::STREAM_BOUND, token: Token(0) }..=Self {
            bound: Self::STREAM_BOUND,
            token: Token(u64::MAX),
        };

    /// The job that a stream's records and files belong to.
    pub fn of_stream(name: &str) -> Self {
        Self { bound: Self::STREAM_BOUND, token: Token(hash(name.as_bytes()) as u64) }
    }

    /// Whether it is that of a stream.
    pub fn is_stream(self) -> bool {
        self.bound == Self::STREAM_BOUND
    }

    /// The id above which its run that `began` there commits. A stream's runs each have their own.
    pub(crate) fn bound_of(self, began: SnapshotId) -> SnapshotId {
        if self.is_stream() { began } else { self.bound }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.bound, self.token)
    }
}

impl FromStr for JobId {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let (bound, token) = text.split_once('-').ok_or(Malformed("JobId"))?;
        Ok(Self { bound: bound.parse()?, token: token.parse()? })
    }
}

serde_as_text!(JobId);

/// One execution of a job. A rollback or an abort above `began` fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Run {
    /// The job.
    pub job: JobId,
    /// The head when this run began.
    pub began: SnapshotId,
}

/// The caller's name for a task. Keys are arbitrary and unordered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskKey {
    hash: TaskHash,
    text: Arc<str>,
}

impl TaskKey {
    /// The key with this text.
    pub fn new(text: &str) -> Self {
        Self { hash: TaskHash(hash(text.as_bytes())), text: text.into() }
    }

    /// The key of a one-off job's only task. It is empty, which no caller's key may be.
    ///
    /// One call owns such a job, and can begin another if the [horizon](crate::State::horizon)
    /// overtakes it. So its receipt need not be kept for ever.
    pub fn one_off() -> Self {
        Self { hash: TaskHash::ONE_OFF, text: "".into() }
    }

    /// A key for file names alone: its text does not give its hash.
    pub(crate) fn with_hash(text: Arc<str>, hash: TaskHash) -> Self {
        Self { hash, text }
    }

    /// What identifies the task in the ledger and in file names.
    pub fn hash(&self) -> TaskHash {
        self.hash
    }

    /// The key as the caller gave it.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl FromStr for TaskKey {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        Ok(Self::new(text))
    }
}

serde_as_text!(TaskKey);
