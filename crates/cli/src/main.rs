//! The executable.

use std::process::ExitCode;

fn main() -> ExitCode {
    lakelatch_cli::main(&Vec::from_iter(std::env::args_os())).into()
}
