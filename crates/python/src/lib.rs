//! `lakelatch._native`: the library's calls, made blocking.
//!
//! Results cross as tuples. The package in `python/` gives them names, and adds defaults, pickling
//! and documentation. `python/lakelatch/_native.pyi` describes this module.

mod columns;
mod dispatcher;
mod error;
mod input;
mod job;
mod log;
#[cfg(feature = "sql")]
mod merge_steps;
mod process;
mod rows;
#[cfg(feature = "sql")]
mod sql;
mod stream;
mod table;

use std::ffi::OsString;

use lakelatch::{Error, ErrorKind};
use pyo3::prelude::*;

/// Runs the `lakelatch` command in place of any use of the library, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| lakelatch_cli::main(&words))
}

/// Whether a table's address is a plain path, and no URL.
#[pyfunction]
fn is_path(address: OsString) -> bool {
    lakelatch::internal::local_folder(&address).is_some_and(|folder| folder == address)
}

/// Raises unless this build has the classes for merges and SQL.
#[pyfunction]
fn require_sql(py: Python<'_>) -> PyResult<()> {
    if cfg!(feature = "sql") { Ok(()) } else { Err(without_sql(py)) }
}

fn without_sql(py: Python<'_>) -> PyErr {
    let message = "merges and SQL need the feature \"sql\", which this build lacks; install \
                   Lakelatch again without --no-default-features";
    error::raise(py, &Error::new(ErrorKind::Unsupported, message))
}

/// The locks of `process` rely on the GIL.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(process::generation, module)?)?;
    module.add_function(wrap_pyfunction!(process::prepare_fork, module)?)?;
    module.add_function(wrap_pyfunction!(process::resume_parent, module)?)?;
    module.add_function(wrap_pyfunction!(process::forget_runtime, module)?)?;
    module.add_function(wrap_pyfunction!(process::flush_all, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(is_path, module)?)?;
    module.add_function(wrap_pyfunction!(require_sql, module)?)?;
    #[cfg(feature = "sql")]
    {
        lakelatch_sql::enforce_rules();
        module.add_function(wrap_pyfunction!(merge_steps::source_digest, module)?)?;
        module.add_function(wrap_pyfunction!(sql::evolve_for_merge, module)?)?;
        module.add_class::<merge_steps::MergeTransaction>()?;
        module.add_class::<merge_steps::MergeAttempt>()?;
        module.add_class::<sql::Session>()?;
    }
    module.add_function(wrap_pyfunction!(columns::alter, module)?)?;
    module.add_function(wrap_pyfunction!(columns::describe, module)?)?;
    module.add_class::<dispatcher::Dispatcher>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<job::Prepared>()?;
    module.add_class::<rows::Rows>()?;
    module.add_class::<stream::Stream>()?;
    module.add_class::<table::Table>()
}
