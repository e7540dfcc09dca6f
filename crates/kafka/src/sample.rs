//! The first rows of a topic, from which a new table gets its columns.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::Message;
use serde_json::value::RawValue;

use crate::broker::{Broker, Polled};
use crate::error::{Error, Result};
use crate::records::without_bom;
use crate::{Patience, Settings, debezium};

const VALUES_MAX: usize = 10_000;
const SIZE_MAX: usize = 16 << 20;
const POLL_WAIT: Duration = Duration::from_millis(100);

/// Waits until the topic answers, so that no table is made for one that is misspelled.
pub async fn reach(settings: &Settings, patience: &Patience) -> Result<()> {
    let broker = Broker::new(&settings.topic, "lakelatch")?;
    patience.insist(async || broker.extents()).await.map(drop)
}

/// The first 10,000 values as JSON Lines, without those that are no JSON object. It waits for the
/// first, unless the settings say to stop at the topic's end.
pub async fn sample(settings: &Settings, patience: &Patience) -> Result<Vec<u8>> {
    let broker = Broker::new(&settings.topic, "lakelatch")?;
    let mut is_announced = false;
    loop {
        let lines = patience.insist(async || read(&broker, settings, patience)).await?;
        if !lines.is_empty() || settings.stops_at_end {
            return Ok(lines);
        }
        if !std::mem::replace(&mut is_announced, true) {
            tracing::warn!("waiting for a record, from which the new table gets its columns");
        }
        patience.wait(Duration::from_secs(1)).await?;
    }
}

fn read(broker: &Broker, settings: &Settings, patience: &Patience) -> Result<Vec<u8>> {
    let firsts =
        Vec::from_iter(broker.extents()?.into_iter().map(|(it, extent)| (it, extent.start)));
    broker.read_from(&firsts)?;
    let mut open = BTreeSet::from_iter(firsts.into_iter().map(|(partition, _)| partition));
    // By partition, so that the columns' order and spelling do not depend on which answers first.
    let mut rows = BTreeMap::<i32, Vec<u8>>::new();
    let (mut values, mut size, mut unusable) = (0, 0, None);
    let mut changes = settings.is_debezium.then(debezium::Reader::default);
    while !open.is_empty() && values < VALUES_MAX && size < SIZE_MAX {
        match broker.poll(POLL_WAIT)? {
            _ if patience.is_stopped() => return Err(Error::Stopped),
            Polled::Record(record) => {
                let Some(value) = record.payload() else { continue };
                match row_of(value, changes.as_mut()) {
                    Some(row) => rows
                        .entry(record.partition())
                        .or_default()
                        .extend(row.bytes().chain([b'\n'])),
                    None => unusable = unusable.or(Some((record.partition(), record.offset()))),
                }
                (values, size) = (values + 1, size + value.len());
            }
            Polled::End(partition) => drop(open.remove(&partition)),
            Polled::Doubt => {
                return Err(Error::Unreachable("the topic's first records were not read".into()));
            }
            Polled::Nothing => {}
        }
    }
    let lines = Vec::from_iter(rows.into_values().flatten());
    let Some((partition, offset)) = unusable.filter(|_| lines.is_empty()) else { return Ok(lines) };
    let wanted =
        if settings.is_debezium { "an upsert in Debezium's envelope" } else { "a JSON object" };
    Err(Error::invalid(format_args!(
        "the new table's columns cannot be told, since none of the topic's first records is {wanted}; \
         look at partition {partition}, offset {offset}, or give --schema"
    )))
}

pub(crate) fn row_of<'a>(
    value: &'a [u8],
    changes: Option<&mut debezium::Reader>,
) -> Option<Cow<'a, str>> {
    let row = match changes {
        Some(changes) => changes.change(value).ok()?.upserted?,
        None => serde_json::from_slice::<&RawValue>(without_bom(value)).ok()?.get().into(),
    };
    row.starts_with('{').then_some(row)
}
