//! The `lakelatch` command. `docs/cli.md` is the manual.
//!
//! It is a library only so that the Python package can hold the command too.

mod arguments;
mod commands;
mod console;
mod failure;
mod interrupt;
mod output;
mod report;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use lakelatch::ErrorKind;
use lakelatch::internal::on_own_thread;
use lakelatch_input as input;

use self::arguments::Arguments;
use self::failure::{Failure, Kind, Result};
use self::report::Report;

/// How long an interrupted command waits for its threads.
const TIDYING_MAX: Duration = Duration::from_secs(3);

/// Runs a command line, whose first word is the program, and returns the exit status.
///
/// It takes over the process's signals, panic hook and logging, so a process calls it once.
#[doc(hidden)]
pub fn main(words: &[OsString]) -> u8 {
    let (outcome, is_json) = match Arguments::read(words) {
        Ok(arguments) => {
            // A command that this build lacks takes all that follows it unread, --json too.
            let is_json = arguments.json
                || (cfg!(not(all(feature = "kafka", feature = "sql")))
                    && arguments::ask_for_json(words));
            let writes = arguments.command.writes_rows();
            (without_panics(writes, || run(arguments)), is_json)
        }
        Err(outcome) => (*outcome, arguments::ask_for_json(words)),
    };
    outcome.unwrap_or_else(Report::from).print(is_json)
}

fn run(arguments: Arguments) -> Result<Report> {
    console::start_logs(arguments.verbose)?;
    #[cfg(feature = "sql")]
    lakelatch_sql::enforce_rules();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(on_own_thread(arguments.command.run(arguments.json)));
    match &outcome {
        // A thread that is writing a temporary file removes it when it is done.
        Err(failure) if failure.is(ErrorKind::Interrupted) => runtime.shutdown_timeout(TIDYING_MAX),
        // Reads ahead that nobody waits for any more must not hold up the exit.
        _ => runtime.shutdown_background(),
    }
    outcome
}

/// Decoders panic on damaged files, and their callers turn that into an error. So a panic prints
/// nothing where it happens, and is reported here if nobody caught it.
fn without_panics(writes: bool, run: impl FnOnce() -> Result<Report>) -> Result<Report> {
    static FIRST: Mutex<Option<String>> = Mutex::new(None);
    let first = || FIRST.lock().unwrap_or_else(PoisonError::into_inner);
    std::panic::set_hook(Box::new(move |panic| {
        tracing::debug!(%panic);
        first().get_or_insert_with(|| panic.to_string().replace('\n', " "));
    }));
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| {
        let panic = first().take().unwrap_or_default();
        let message = format!("this is a bug in Lakelatch; report it: {panic}");
        let failure = Failure::new(Kind::Internal, message);
        Err(if writes { failure.in_doubt() } else { failure })
    })
}

#[cfg(test)]
mod tests {
    use super::failure::Status;
    use super::*;

    #[test]
    fn a_panic_leaves_a_write_in_doubt() {
        for (writes, status) in [(true, Status::Unknown), (false, Status::Failed)] {
            let failure = without_panics(writes, || panic!("broken")).err();
            // Failed assertions are to print as usual.
            drop(std::panic::take_hook());
            assert_eq!(failure.map(|it| (it.kind, it.status)), Some((Kind::Internal, status)));
        }
    }
}
