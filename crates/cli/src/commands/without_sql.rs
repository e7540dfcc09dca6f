//! What `merge` and `sql` answer in a build that lacks them.

use std::ffi::OsString;

use clap::Args;
use lakelatch::ErrorKind;

use crate::failure::{Failure, Result};
use crate::report::Report;

#[derive(Args)]
struct Words {
    /// Not available: this build lacks the feature "sql"
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Merge {
    #[command(flatten)]
    words: Words,
}

#[derive(Args)]
pub(crate) struct Sql {
    #[command(flatten)]
    words: Words,
}

impl Merge {
    pub(super) async fn run(self) -> Result<Report> {
        Err(refusal("merge"))
    }
}

impl Sql {
    pub(super) async fn run(self, _is_json: bool) -> Result<Report> {
        Err(refusal("sql"))
    }
}

fn refusal(command: &str) -> Failure {
    let message = format!(
        "`lakelatch {command}` needs the feature \"sql\", which this build lacks; install it again \
         without --no-default-features"
    );
    Failure::of(ErrorKind::Unsupported, message)
}
