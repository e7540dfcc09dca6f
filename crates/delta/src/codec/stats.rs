//! A file's statistics, to and from the JSON of an add action.
//!
//! Readers skip files by them, so a bound holds for every value or is left out. deltalake's pyarrow
//! reader takes a column that is absent from the bounds for one without values, and skips the file.
//! So if one column has values and no bounds, the file gets none at all.

use std::collections::BTreeMap;

use arrow::datatypes::{Decimal128Type, DecimalType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{CodecError, CodecResult, ColumnStats, DataFile, Datum, Schema};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::codec::quote;

const LAST_MILLISECOND: i64 = 253_402_300_799_999;
/// Text of fewer bytes is whole in a bound, unless its end says otherwise.
const TEXT_KEPT: usize = 32;

/// Raw, because a decimal has more digits than a JSON number keeps.
type Values = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredStats {
    num_records: Option<u64>,
    #[serde(skip_serializing_if = "Values::is_empty")]
    min_values: Values,
    #[serde(skip_serializing_if = "Values::is_empty")]
    max_values: Values,
    null_count: Values,
}

pub(crate) fn row_count(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Count {
        num_records: u64,
    }
    serde_json::from_str(stats).ok().map(|count: Count| count.num_records)
}

/// The statistics of a file of `rows` rows of which more have been deleted. Its bounds still hold,
/// but may no longer be values of any row.
pub(crate) fn widen(stats: Option<&str>, rows: u64) -> CodecResult<String> {
    let mut stored: Values =
        stats.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut widened = || {
        stored.insert("numRecords".into(), to_raw_value(&rows)?);
        stored.insert("tightBounds".into(), to_raw_value(&false)?);
        serde_json::to_string(&stored)
    };
    widened().map_err(|cause| CodecError::Invalid(quote(cause)))
}

pub(crate) fn encode(file: &DataFile, schema: &Schema) -> CodecResult<String> {
    let known = file.details.column_stats(schema)?;
    let mut known: BTreeMap<_, _> =
        known.into_iter().map(|stats| (stats.field_id, stats)).collect();
    let mut stored = StoredStats { num_records: Some(file.rows), ..StoredStats::default() };
    let mut all_null = Vec::new();
    for field in schema.fields() {
        let Some(ColumnStats { min, max, null_count, .. }) = known.remove(&field.id) else {
            continue;
        };
        // A struct's statistics would have to be those of its fields.
        let kind = &field.data_type.kind;
        if schema.partition_keys().contains(&field.name) || matches!(kind, TypeKind::Row(_)) {
            continue;
        }
        let entry = |text: String| {
            Some((field.stored_name().to_owned(), RawValue::from_string(text).ok()?))
        };

        stored.null_count.extend(null_count.and_then(|count| entry(count.to_string())));
        if null_count == Some(file.rows) {
            all_null.push(field.stored_name());
        }
        let spelled = |bound: Option<Datum>, is_upper| entry(spell(bound?, kind, is_upper)?);
        if let Some((min, max)) = spelled(min, false).zip(spelled(max, true)) {
            stored.min_values.extend([min]);
            stored.max_values.extend([max]);
        }
    }
    stored.complete_bounds(schema, &all_null);
    serde_json::to_string(&stored).map_err(|cause| CodecError::Invalid(quote(cause)))
}

impl StoredStats {
    /// Makes the bounds name every column that a reader looks for in them, or none.
    fn complete_bounds(&mut self, schema: &Schema, all_null: &[&str]) {
        let columns =
            schema.fields().iter().filter(|it| !schema.partition_keys().contains(&it.name));
        for field in columns {
            let name = field.stored_name();
            match field.data_type.kind {
                TypeKind::Bytes | TypeKind::Array(_) | TypeKind::Map(..) => {}
                _ if schema.capabilities().void_columns.contains(&field.name) => {}
                TypeKind::Row(_) => {
                    let no_fields = RawValue::from_string("{}".into()).ok();
                    let entry = no_fields.map(|it| (name.to_owned(), it));
                    self.min_values.extend(entry.clone());
                    self.max_values.extend(entry);
                }
                _ if self.min_values.contains_key(name) || all_null.contains(&name) => {}
                _ => {
                    self.min_values.clear();
                    self.max_values.clear();
                    return;
                }
            }
        }
    }
}

/// A bound as JSON, unless readers could take it for another value.
pub(crate) fn spell(bound: Datum, kind: &TypeKind, is_upper: bool) -> Option<String> {
    let float = |value: f64| Some(serde_json::Number::from_f64(value)?.to_string());
    let is_spelled = |date: &NaiveDate| (1..=9999).contains(&date.year());
    Some(match (bound, kind) {
        (Datum::Boolean(value), _) => value.to_string(),
        (Datum::TinyInt(value), _) => value.to_string(),
        (Datum::SmallInt(value), _) => value.to_string(),
        (Datum::Int(value), _) => value.to_string(),
        (Datum::BigInt(value), _) => value.to_string(),
        (Datum::Float(value), _) => float(value.into())?,
        (Datum::Double(value), _) => float(value)?,
        (Datum::Decimal(unscaled), TypeKind::Decimal { precision, scale }) => {
            Decimal128Type::format_decimal(unscaled, *precision, scale.cast_signed())
        }
        (Datum::String(text), _) => serde_json::Value::String(text).to_string(),
        (Datum::Date(days), _) => {
            format!("\"{}\"", NaiveDate::from_epoch_days(days).filter(is_spelled)?)
        }
        // Delta keeps milliseconds, and not every reader allows for an upper bound that was cut.
        (Datum::Timestamp { millis, nanos }, TypeKind::Timestamp { zoned, .. }) => {
            // The year 9999 has no millisecond after its last, which often stands for "for ever".
            let (millis, micros) = match is_upper && nanos > 0 {
                true if millis == LAST_MILLISECOND => (millis, "999"),
                is_rounded => (millis.checked_add(is_rounded.into())?, ""),
            };
            let time = DateTime::from_timestamp_millis(millis)
                .filter(|it| is_spelled(&it.date_naive()))?;
            let zone = if *zoned { "Z" } else { "" };
            format!("\"{}{micros}{zone}\"", time.format("%Y-%m-%dT%H:%M:%S%.3f"))
        }
        _ => return None,
    })
}

/// The statistics that can be relied on, whoever wrote them. Some writers round floats and decimals,
/// so those have no bounds.
pub(crate) fn decode(stats: Option<&str>, schema: &Schema) -> Vec<ColumnStats> {
    let stored: StoredStats =
        stats.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let columns = schema.fields().iter().filter(|it| !schema.partition_keys().contains(&it.name));
    let known = columns.filter_map(|field @ Field { id, data_type, .. }| {
        let name = field.stored_name();
        let bound =
            |values: &Values, is_upper| parse(values.get(name)?.get(), &data_type.kind, is_upper);
        let bounds = bound(&stored.min_values, false).zip(bound(&stored.max_values, true));
        let null_count = stored.null_count.get(name).and_then(|count| count.get().parse().ok());
        // Writers disagree on what they count in an array or a map.
        let null_count = null_count.filter(|_| !data_type.is_nested());
        let (min, max) = bounds.unzip();
        (min.is_some() || null_count.is_some()).then_some(ColumnStats {
            field_id: *id,
            min,
            max,
            null_count,
        })
    });
    known.collect()
}

fn parse(json: &str, kind: &TypeKind, is_upper: bool) -> Option<Datum> {
    Some(match kind {
        TypeKind::TinyInt => Datum::TinyInt(json.parse().ok()?),
        TypeKind::SmallInt => Datum::SmallInt(json.parse().ok()?),
        TypeKind::Int => Datum::Int(json.parse().ok()?),
        TypeKind::BigInt => Datum::BigInt(json.parse().ok()?),
        TypeKind::Date => {
            Datum::Date(json.trim_matches('"').parse::<NaiveDate>().ok()?.to_epoch_days())
        }
        TypeKind::String => {
            let text: String = serde_json::from_str(json).ok()?;
            let whole = text.trim_end_matches(['\u{7f}', char::REPLACEMENT_CHARACTER, char::MAX]);
            // Writers cut long text, and some end an upper bound in a character that is not the highest.
            if is_upper && (whole.len() < text.len() || text.len() >= TEXT_KEPT) {
                Datum::String(format!("{whole}{0}{0}", char::MAX).max(text))
            } else {
                Datum::String(text)
            }
        }
        TypeKind::Timestamp { zoned, .. } => {
            let text = json.trim_matches('"');
            let time = match zoned {
                true => DateTime::parse_from_rfc3339(text).ok()?.naive_utc(),
                false => text.replacen(' ', "T", 1).parse::<NaiveDateTime>().ok()?,
            };
            // Spark cuts bounds to milliseconds, and has spelled older times in another calendar.
            let micros =
                Some(time).filter(|time| time.year() >= 1900)?.and_utc().timestamp_micros();
            Datum::timestamp(micros + if is_upper { 999 } else { 0 }, TimeUnit::Microsecond)
        }
        _ => return None,
    })
}
