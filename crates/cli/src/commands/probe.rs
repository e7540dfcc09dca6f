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
    /// The namespace in which a table is created for the test, and dropped again
    #[arg(requires = "catalog")]
    namespace: OsString,
    #[command(flatten)]
    access: Access,
}

impl Probe {
    pub(super) async fn run(self) -> Result<Report> {
        let faults = self.access.builder(&self.namespace).probe().await?;
        if !faults.is_empty() {
            let faults = faults.join(", and ");
            let message =
                format!("the catalog is not safe to write through: {faults}; use another");
            return Err(Failure::of(ErrorKind::Unsupported, message));
        }
        let line = "The catalog refused every stale commit, and lost none in a race.";
        Ok(Report::new(json!({"safe": true}), [line.into()]))
    }
}
