//! Raising the exceptions of `lakelatch._errors`.

use std::fmt::Display;

use lakelatch::{Certainty, Error, ErrorKind};
use pyo3::prelude::*;

/// The exception for an error of the library.
pub(crate) fn raise(py: Python<'_>, error: &Error) -> PyErr {
    build(py, error.kind(), error, error.certainty(), Some(error))
}

/// The exception for a bad argument.
pub(crate) fn invalid(py: Python<'_>, message: impl Display) -> PyErr {
    build(py, ErrorKind::InvalidInput, message, Certainty::NotByThisCall, None)
}

/// The exception for a call whose thread ended without a result.
pub(crate) fn panicked(py: Python<'_>) -> PyErr {
    let message = "the call panicked, which is a bug: please report what was printed. If it was a \
                   commit, it may have landed";
    build(py, ErrorKind::Interrupted, message, Certainty::Unknown, None)
}

fn build(
    py: Python<'_>,
    kind: ErrorKind,
    message: impl Display,
    certainty: Certainty,
    details: Option<&Error>,
) -> PyErr {
    let arguments = (
        kind.as_str(),
        message.to_string(),
        certainty.as_str(),
        details.is_some_and(Error::is_transient),
        details.and_then(Error::task),
        details.and_then(Error::row),
        details.and_then(Error::positions).cloned(),
    );
    py.import("lakelatch._errors")
        .and_then(|errors| errors.call_method1("_of_kind", arguments))
        .map_or_else(|failure| failure, PyErr::from_value)
}
