//! What a command answers in a build that lacks its feature.

use std::ffi::OsString;

use clap::Args;
use lakelatch::ErrorKind;

use crate::failure::Failure;

#[derive(Args)]
pub(crate) struct Absent {
    /// Not available: this build lacks the command's feature
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

pub(super) fn refusal(command: &str, feature: &str) -> Failure {
    let message = format!(
        "`lakelatch {command}` needs the feature {feature:?}, which this build lacks; install it \
             again without --no-default-features"
    );
    Failure::of(ErrorKind::Unsupported, message)
}
