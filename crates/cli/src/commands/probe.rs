//! `probe`.

use std::ffi::OsString;

use clap::Args;
use lakelatch::ErrorKind;
use serde_json::json;

use crate::arguments::Access;
use crate::failure::{Failure, Result};
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Probe {
    /// A folder or a place in a bucket, or with --catalog a namespace. What the test writes there is removed again
    place: OsString,
    #[command(flatten)]
    access: Access,
}

impl Probe {
    pub(super) async fn run(self) -> Result<Report> {
        let faults = self.access.builder(&self.place).probe().await?;
        let (subject, line) = match self.access.catalog {
            Some(_) => {
                ("catalog", "The catalog refused every stale commit, and lost none in a race.")
            }
            None => (
                "store",
                "The store passed every check, and only one of racing writers won a name.",
            ),
        };
        if !faults.is_empty() {
            let message = format!("the {subject} failed these checks, so keep no table in it:");
            let mut failure = Failure::of(ErrorKind::Unsupported, message);
            failure.lines.extend(faults);
            return Err(failure);
        }
        Ok(Report::new(json!({"safe": true}), [line.into()]))
    }
}
