//! Partitions by an instant, which Delta's writers spell in two ways.
//!
//! A value with an offset says what it means. One without is in its writer's time zone, which the
//! table does not record: deltalake's is always UTC, and Spark's is that of its session.

use std::borrow::Cow;

use arrow::array::timezone::Tz;
use chrono::{NaiveDateTime, SecondsFormat, TimeZone};
use lakelatch_core::datum_text::parse_local_time;
use lakelatch_core::types::TypeKind;
use lakelatch_core::{CodecError, CodecResult, Partitioner};

use crate::codec::action::Add;
use crate::codec::address::path_of;
use crate::codec::quote;

/// The option that names the zone of the values that have none.
pub const OPTION: &str = "partition.time-zone";

/// The names of the partition columns that hold instants.
pub fn instant_columns(partitioner: &Partitioner) -> impl Iterator<Item = &String> {
    let columns = partitioner.names().iter().zip(partitioner.types());
    columns
        .filter(|(_, column)| matches!(column.kind, TypeKind::Timestamp { zoned: true, .. }))
        .map(|(name, _)| name)
}

/// The action with an offset on each instant of its partition, given the `zone` of [`OPTION`].
pub fn with_offsets<'a>(
    add: &'a Add,
    partitioner: &Partitioner,
    zone: Option<&str>,
) -> CodecResult<Cow<'a, Add>> {
    let mut resolved = Cow::Borrowed(add);
    for name in instant_columns(partitioner) {
        let Some((key, text)) = add.partition_value(name) else { continue };
        let Some(local) = parse_local_time(text) else { continue };
        let instant = match zone {
            _ if is_deltalakes(add, text) => local.and_utc().to_rfc3339(),
            Some(zone) => in_zone(local, zone)?,
            None => {
                return Err(CodecError::Unsupported(format!(
                    "the value {} of partition column {}, which is in the time zone of the tool \
                     that wrote it; name that zone, such as UTC or Europe/Oslo, in the table \
                     property or the option {OPTION:?}",
                    quote(text),
                    quote(name)
                )));
            }
        };
        resolved.to_mut().partition_values.insert(key.into(), Some(instant));
    }
    Ok(resolved)
}

/// Goes by the action alone, since a commit's `engineInfo` is lost in a checkpoint. deltalake
/// always writes six digits after the second. Spark drops zeros there, and names files `*.c000.*`.
fn is_deltalakes(add: &Add, text: &str) -> bool {
    let name = add.path.rsplit('/').next().unwrap_or_default();
    let is_counter =
        |part: &str| part.strip_prefix('c').is_some_and(|it| it.parse::<u32>().is_ok());
    text.split_once('.').is_some_and(|(_, digits)| digits.len() >= 6)
        && !name.split('.').any(is_counter)
}

/// Of a time that the clocks show twice, Spark reads the earlier.
fn in_zone(local: NaiveDateTime, name: &str) -> CodecResult<String> {
    let invalid = |fault: String| {
        CodecError::Invalid(format!(
            "option {OPTION:?} is {}, {fault}; set it to the zone of the table's writer, such as \
             UTC, Europe/Oslo or +05:30",
            quote(name)
        ))
    };
    let zone: Tz = name.trim().parse().map_err(|_| invalid("which is no time zone".into()))?;
    let instant = zone.from_local_datetime(&local).earliest();
    let instant = instant.ok_or_else(|| invalid(format!("whose clocks skip the value {local}")))?;
    Ok(instant.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Whether these files lie in folders that spell instants, and all without a zone.
pub fn has_local_folders<'a>(
    adds: impl IntoIterator<Item = &'a Add>,
    partitioner: &Partitioner,
) -> bool {
    let mut is_found = false;
    for path in adds.into_iter().filter_map(|add| path_of(&add.path).ok()) {
        for (name, value) in path.split('/').filter_map(|folder| folder.split_once('=')) {
            if instant_columns(partitioner).any(|column| column == name)
                && value.starts_with(|it: char| it.is_ascii_digit())
            {
                if value.ends_with('Z') {
                    return false;
                }
                is_found = true;
            }
        }
    }
    is_found
}
