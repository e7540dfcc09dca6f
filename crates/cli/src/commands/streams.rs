//! `streams`.

use std::collections::BTreeMap;

use clap::Args;
use lakelatch::{ErrorKind, Positions, Table};
use serde_json::json;

use crate::arguments::Target;
use crate::console;
use crate::failure::{Failure, Result};
use crate::output::Align::{Left, Right};
use crate::output::aligned;
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Streams {
    #[command(flatten)]
    target: Target,
    /// Show only this stream
    stream: Option<String>,
    /// Read this source from this offset next; repeatable. Offsets read again are loaded twice
    #[arg(long, value_name = "SOURCE=OFFSET", value_parser = position, requires = "stream")]
    seek: Vec<(String, u64)>,
    /// Remove all of the stream's positions. Its rows stay, and its next run starts over
    #[arg(long, requires = "stream", conflicts_with = "seek")]
    drop: bool,
}

fn position(text: &str) -> Result<(String, u64), &'static str> {
    let pair =
        text.rsplit_once('=').and_then(|(source, at)| Some((source.into(), at.parse().ok()?)));
    pair.ok_or("write it as SOURCE=OFFSET, such as orders-0=1200")
}

impl Streams {
    pub(super) async fn run(self) -> Result<Report> {
        let streams = self.target.with(async |table| self.run_on(table).await).await?;
        let each =
            streams.iter().map(|(name, positions)| json!({"name": name, "positions": positions}));
        let json = json!({"streams": Vec::from_iter(each)});
        if streams.is_empty() {
            return Ok(Report::new(
                json,
                [if self.drop { "Dropped." } else { "No streams." }.into()],
            ));
        }
        let rows = streams.iter().flat_map(|(name, positions)| {
            positions.iter().map(|(source, at)| [name.clone(), source.clone(), at.to_string()])
        });
        Ok(Report::new(
            json,
            aligned([("stream", Left), ("source", Left), ("position", Right)], rows),
        ))
    }

    async fn run_on(&self, table: &Table) -> Result<BTreeMap<String, Positions>> {
        let Some(name) = &self.stream else { return Ok(table.streams().await?) };
        let stream = table.stream(name)?;
        if !self.seek.is_empty() {
            // A seek is also the way out when the positions are lost.
            let known = stream.positions().await.ok();
            stream.seek(self.seek.clone()).await?;
            let is_new = |source| known.as_ref().is_some_and(|known| !known.contains_key(source));
            for (source, _) in self.seek.iter().filter(|(source, _)| is_new(source)) {
                console::warn(format_args!("stream {name:?} had no source {source:?} so far"));
            }
        }
        match stream.positions().await {
            Ok(positions) if positions.is_empty() => {
                let message =
                    format!("there is no stream {name:?}; `lakelatch streams TABLE` lists them");
                Err(Failure::of(ErrorKind::NotFound, message))
            }
            _ if self.drop => Ok(stream.drop().await.map(|()| BTreeMap::new())?),
            positions => Ok([(name.clone(), positions?)].into()),
        }
    }
}
