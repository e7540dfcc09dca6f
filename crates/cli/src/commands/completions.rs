//! `completions`.

use std::io::{self, Write};

use clap::{Arg, Args, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use serde_json::json;

use crate::arguments::Arguments;
use crate::failure::Result;
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, is_json: bool) -> Result<Report> {
        let mut script = Vec::new();
        let mut command = with_hints(Arguments::command());
        clap_complete::generate(self.shell, &mut command, "lakelatch", &mut script);
        // Not as lines of the report, in which tabs would be escaped.
        if !is_json {
            io::stdout().write_all(&script)?;
        }
        Ok(Report::new(json!({"script": String::from_utf8_lossy(&script)}), []))
    }
}

/// Shells offer files for a value without a hint, such as a job's name.
fn with_hints(command: Command) -> Command {
    let hinted = |argument: Arg| {
        let is_text = argument.get_action().takes_values()
            && argument.get_value_hint() == ValueHint::Unknown
            && argument.get_possible_values().is_empty();
        if is_text { argument.value_hint(ValueHint::Other) } else { argument }
    };
    command.mut_args(hinted).mut_subcommands(with_hints)
}
