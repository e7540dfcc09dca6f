//! The first rows of a topic, from which a new table gets its columns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::Message;
use serde_json::value::RawValue;

use crate::broker::{Broker, Polled};
use crate::error::{Error, Result};
use crate::{Patience, Settings, debezium};

const ROWS_MAX: usize = 10_000;
const SIZE_MAX: usize = 16 << 20;
const POLL_WAIT: Duration = Duration::from_millis(100);

/// Waits until the topic answers, so that no table is made for one that is misspelled.
pub async fn reach(settings: &Settings, patience: &Patience) -> Result<()> {
    let broker = Broker::new(&settings.topic, "lakelatch")?;
    patience.insist(async || broker.extents()).await.map(drop)
}

/// Up to 10,000 rows as JSON Lines, without the records that are no JSON object. It waits for the
/// first, unless the settings say to stop at the topic's end.
pub async fn sample(settings: &Settings, patience: &Patience) -> Result<Vec<u8>> {
    let broker = Broker::new(&settings.topic, "lakelatch")?;
    loop {
        let lines = patience.insist(async || read(&broker, settings, patience)).await?;
        if !lines.is_empty() || settings.stops_at_end {
            return Ok(lines);
        }
        patience.wait(Duration::from_secs(1)).await?;
    }
}

fn read(broker: &Broker, settings: &Settings, patience: &Patience) -> Result<Vec<u8>> {
    let firsts =
        Vec::from_iter(broker.extents()?.into_iter().map(|(it, extent)| (it, extent.start)));
    broker.read_from(&firsts)?;
    let mut open = BTreeSet::from_iter(firsts.into_iter().map(|(partition, _)| partition));
    let (mut lines, mut rows) = (Vec::new(), 0);
    let mut changes = settings.is_debezium.then(debezium::Reader::default);
    while !open.is_empty() && rows < ROWS_MAX && lines.len() < SIZE_MAX {
        match broker.poll(POLL_WAIT)? {
            _ if patience.is_stopped() => return Err(Error::Stopped),
            Polled::Record(record) => {
                if let Some(row) = record.payload().and_then(|it| row_of(it, changes.as_mut())) {
                    lines.extend(row.bytes().chain([b'\n']));
                    rows += 1;
                }
            }
            Polled::End(partition) => drop(open.remove(&partition)),
            Polled::Doubt => {
                return Err(Error::Unreachable("the topic's first records were not read".into()));
            }
            Polled::Nothing => {}
        }
    }
    Ok(lines)
}

fn row_of<'a>(value: &'a [u8], changes: Option<&mut debezium::Reader>) -> Option<Cow<'a, str>> {
    let row = match changes {
        Some(changes) => changes.change(value, &[]).ok()?.upserted?,
        None => serde_json::from_slice::<&RawValue>(value).ok()?.get().into(),
    };
    row.starts_with('{').then_some(row)
}
