//! `coordinator`, and the arguments that give a new table one.

use std::num::NonZeroU32;

use clap::{Args, Subcommand};
use lakelatch::{Coordinator, CoordinatorStatus, Table, TableBuilder};
use serde_json::json;

use crate::arguments::Target;
use crate::failure::{Failure, Result};
use crate::report::Report;

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Hand the table's commits to a coordinator, or change its backfill batch
    Register {
        #[command(flatten)]
        target: Target,
        /// sqlite:PATH or postgres://USER@HOST:PORT/DATABASE [default: a SQLite file in the table]
        #[arg(long, value_name = "URL")]
        url: Option<String>,
        /// Copy snapshots to the store N at a time; other tools see only those [default: 1]
        #[arg(long, value_name = "N", value_parser = batch)]
        backfill_batch: Option<NonZeroU32>,
    },
    /// Show the coordinator, the latest snapshot and the last one that other tools see
    Status(Target),
    /// Copy all snapshots that only the coordinator has to the store
    Backfill(Target),
    /// Backfill, and return the table to commits on its store
    Release {
        #[command(flatten)]
        target: Target,
        /// Do without the coordinator, and lose what is not backfilled. Stop all writers first
        #[arg(long)]
        force: bool,
    },
}

fn batch(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 to 4294967295")
}

fn batched(coordinator: Coordinator, size: Option<NonZeroU32>) -> Coordinator {
    size.into_iter().map(u32::from).fold(coordinator, Coordinator::backfill_batch)
}

impl Action {
    pub(super) async fn run(self) -> Result<Report> {
        let (Self::Register { target, .. }
        | Self::Status(target)
        | Self::Backfill(target)
        | Self::Release { target, .. }) = &self;
        let work = async |table: &Table| {
            let made = self.apply(table).await?;
            Ok(report(made, &table.coordinator_status().await?))
        };
        target.with(work).await
    }

    /// Returns the snapshot that it made, and what that did.
    async fn apply(&self, table: &Table) -> Result<Option<(u64, &'static str)>> {
        let (id, verb) = match self {
            Self::Register { url, backfill_batch, .. } => {
                let coordinator = url.as_ref().map_or_else(Coordinator::embedded, Coordinator::at);
                (table.register(&batched(coordinator, *backfill_batch)).await?, "Registered")
            }
            Self::Release { force: false, .. } => (table.release().await?, "Released"),
            Self::Release { force: true, .. } => (table.release_by_force().await?, "Released"),
            Self::Backfill(_) => return Ok(table.backfill().await.map(|_| None)?),
            Self::Status(_) => return Ok(None),
        };
        Ok(id.map(|id| (id, verb)))
    }
}

fn report(made: Option<(u64, &str)>, status: &CoordinatorStatus) -> Report {
    let CoordinatorStatus { url, since, backfill_batch, latest, backfilled, .. } = status;
    let json = json!({
        "snapshot_id": made.map(|(id, _)| id),
        "url": url,
        "since": since,
        "backfill_batch": backfill_batch,
        "latest": latest,
        "backfilled": backfilled,
    });
    let owner = match (url, since, backfill_batch) {
        (Some(url), Some(since), Some(size)) => {
            format!("Coordinator: {url}, since snapshot {since}, backfilling {size} at a time.")
        }
        _ => "No coordinator: the table commits on its store.".into(),
    };
    let made = made.map(|(id, verb)| format!("{verb} in snapshot {id}."));
    let progress = format!("Latest snapshot: {latest}. Backfilled up to: {backfilled}.");
    Report::new(json, made.into_iter().chain([owner, progress]))
}

#[derive(Args)]
#[command(next_help_heading = "A new table")]
pub(super) struct Coordination {
    /// Commit through the coordinator at sqlite:PATH or postgres://USER@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    coordinator: Option<String>,
    /// Copy snapshots from the coordinator to the store N at a time [default: 1]
    #[arg(long, value_name = "N", value_parser = batch, requires = "coordinator")]
    backfill_batch: Option<NonZeroU32>,
}

impl Coordination {
    fn chosen(&self) -> Option<Coordinator> {
        self.coordinator.as_ref().map(|url| batched(Coordinator::at(url), self.backfill_batch))
    }

    pub(super) fn apply(&self, builder: TableBuilder) -> TableBuilder {
        self.chosen().into_iter().fold(builder, TableBuilder::coordinator)
    }

    /// Fails if the table is in use without this coordinator, and registers one that is still empty.
    pub(super) async fn check_matches(&self, table: &Table) -> Result<()> {
        let Some(coordinator) = self.chosen() else { return Ok(()) };
        let status = table.coordinator_status().await?;
        if status.url.is_none() && status.latest > 0 {
            let message = "--coordinator is given, but the table exists without one; leave it out, \
                           or run `lakelatch coordinator register` first";
            return Err(Failure::invalid(message));
        }
        Ok(table.register(&coordinator).await.map(drop)?)
    }
}
