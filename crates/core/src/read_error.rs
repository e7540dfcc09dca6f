//! The error of reading a file that expiry may have deleted meanwhile.

use lakelatch_protocol::storage::{Path, StorageError};

use crate::{CodecError, Error, Result};

/// The result of reading something that expiry may have removed.
pub type ReadResult<T> = Result<T, ReadError>;

/// Why a file could not be read.
#[derive(Clone, Debug)]
pub enum ReadError {
    /// The file is absent: damage, unless its snapshot has expired since.
    Missing(Path),
    /// Any other failure.
    Failed(Error),
}

impl ReadError {
    /// The error for a failed request about `path`.
    pub fn of_storage(path: &Path, error: StorageError) -> Self {
        if error.is_not_found() { Self::Missing(path.clone()) } else { Self::Failed(error.into()) }
    }
}

#[doc(hidden)]
impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Missing(path) => Self::corrupt(describe(&path), "the file is missing"),
            ReadError::Failed(error) => error,
        }
    }
}

/// What messages call a file.
pub fn describe(path: &Path) -> String {
    let is_data = path.name().ends_with(".parquet") && !path.name().contains(".checkpoint.");
    format!("{}file {:?}", if is_data { "data " } else { "" }, path.as_str())
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<CodecError> for ReadError {
    fn from(error: CodecError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<StorageError> for ReadError {
    fn from(error: StorageError) -> Self {
        Self::Failed(error.into())
    }
}

/// What was read, unless the file is gone.
pub fn unless_missing<T>(read: ReadResult<T>) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(ReadError::Missing(_)) => Ok(None),
        Err(ReadError::Failed(error)) => Err(error),
    }
}
