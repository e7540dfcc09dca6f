//! Errors on their way between the library and DataFusion.

use std::any::Any;
use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use lakelatch::{Error, ErrorKind};

/// The library's error, which passes through DataFusion unchanged.
#[derive(Debug)]
pub(crate) struct SqlError(pub(crate) Error);

pub(crate) type SqlResult<T> = Result<T, SqlError>;

pub(crate) fn invalid(message: impl Display) -> SqlError {
    SqlError(Error::new(ErrorKind::InvalidInput, message))
}

pub(crate) fn unsupported(message: impl Display) -> SqlError {
    SqlError(Error::new(ErrorKind::Unsupported, message))
}

/// DataFusion panics on some statements and values that it does not expect.
pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> SqlError {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    unsupported(format_args!("the SQL engine failed on this statement ({text}); rephrase it"))
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        error.0
    }
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::External(Box::new(error.0))
    }
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                invalid(format_args!("cannot parse the SQL: {cause}"))
            }
            ParserError::RecursionLimitExceeded => invalid("the SQL nests too deeply; flatten it"),
        }
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        if let DataFusionError::External(cause) = root
            && let Some(own) = cause.downcast_ref::<Error>()
        {
            return Self(own.clone());
        }
        // Our messages are one line, so that a line end in one is always a user's.
        let message = root.message().split_whitespace().collect::<Vec<_>>().join(" ");
        let is_io = match root {
            DataFusionError::ArrowError(cause, _) => matches!(**cause, ArrowError::IoError(..)),
            other => matches!(other, DataFusionError::IoError(_)),
        };
        match root {
            _ if is_io => Self(Error::new(
                ErrorKind::Storage,
                format_args!("cannot spill to disk: {message}; set TMPDIR to a folder with room"),
            )),
            DataFusionError::ResourcesExhausted(_) => invalid(format_args!(
                "the memory limit is too low for this statement; raise it ({message})"
            )),
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                let known: Vec<_> = valid_fields.iter().map(Column::quoted_flat_name).collect();
                let (name, known) = (field.quoted_flat_name(), known.join(", "));
                invalid(format_args!("there is no column {name} here; the columns are [{known}]"))
            }
            DataFusionError::NotImplemented(_) => unsupported(message),
            _ => invalid(message),
        }
    }
}
