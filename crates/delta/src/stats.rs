//! A file's statistics, to and from the JSON of an add action.
//!
//! Readers skip files by them, so a bound holds for every value or is left out. deltalake's pyarrow
//! reader takes a column that is absent from the bounds for one without values, and skips the file.
//! So if one column has values and no bounds, the file gets none at all.

use std::collections::BTreeMap;

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike, NaiveDate};
use lakelatch_paimon::manifest::{DataFile, Stats};
use lakelatch_paimon::row::{self, Datum};
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::types::{Field, TypeKind};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Result, quote};

const LAST_MILLISECOND: i64 = 253_402_300_799_999;

/// Raw, because a decimal has more digits than a JSON number keeps.
type Values = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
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

pub(crate) fn encode(file: &DataFile, schema: &Schema) -> Result<String> {
    let fields: Vec<&Field> = match &file.value_stats_columns {
        Some(names) => names.iter().filter_map(|name| schema.field(name)).collect(),
        None => schema.fields().iter().collect(),
    };
    let types: Vec<_> = fields.iter().map(|field| field.data_type.clone()).collect();
    let Stats { min_values, max_values, null_counts } = &file.value_stats;
    let bounds = row::decode(min_values, &types)?.into_iter().zip(row::decode(max_values, &types)?);
    let mut stored = Stored { num_records: Some(file.rows), ..Stored::default() };
    let mut all_null = Vec::new();
    for (index, (field, (min, max))) in fields.into_iter().zip(bounds).enumerate() {
        // A struct's statistics would have to be those of its fields.
        let kind = &field.data_type.kind;
        if schema.partition_keys().contains(&field.name) || matches!(kind, TypeKind::Row(_)) {
            continue;
        }
        let entry = |text: String| Some((field.name.clone(), RawValue::from_string(text).ok()?));
        let nulls = null_counts.as_ref().and_then(|counts| *counts.get(index)?);
        stored.null_count.extend(nulls.and_then(|count| entry(count.to_string())));
        if nulls.is_some_and(|count| u64::try_from(count) == Ok(file.rows)) {
            all_null.push(&field.name);
        }
        let spelled = |bound: Option<Datum>, is_upper| entry(spell(bound?, kind, is_upper)?);
        if let Some((min, max)) = spelled(min, false).zip(spelled(max, true)) {
            stored.min_values.extend([min]);
            stored.max_values.extend([max]);
        }
    }
    stored.complete_bounds(schema, &all_null);
    serde_json::to_string(&stored).map_err(|cause| Error::Invalid(quote(cause)))
}

impl Stored {
    /// Makes the bounds name every column that a reader looks for in them, or none.
    fn complete_bounds(&mut self, schema: &Schema, all_null: &[&String]) {
        let columns =
            schema.fields().iter().filter(|it| !schema.partition_keys().contains(&it.name));
        for Field { name, data_type, .. } in columns {
            match data_type.kind {
                TypeKind::Bytes | TypeKind::Array(_) | TypeKind::Map(..) => {}
                TypeKind::Row(_) => {
                    let no_fields = RawValue::from_string("{}".into()).ok();
                    let entry = no_fields.map(|it| (name.clone(), it));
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

/// The statistics that every writer keeps exactly, and their columns: those of integers and dates.
pub(crate) fn decode(stats: Option<&str>, schema: &Schema) -> (Stats, Vec<String>) {
    let stored: Stored = stats.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let (mut names, mut types, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    let (mut lower, mut upper) = (Vec::new(), Vec::new());
    for Field { name, data_type, .. } in schema.fields() {
        let bound = |values: &Values| parse(values.get(name)?.get(), &data_type.kind);
        if let Some((min, max)) = bound(&stored.min_values).zip(bound(&stored.max_values))
            && !schema.partition_keys().contains(name)
        {
            names.push(name.clone());
            types.push(data_type.clone());
            counts.push(stored.null_count.get(name).and_then(|count| count.get().parse().ok()));
            lower.push(Some(min));
            upper.push(Some(max));
        }
    }
    if names.is_empty() {
        return (Stats::empty(), names);
    }
    let (min_values, max_values) = (row::encode(&lower, &types), row::encode(&upper, &types));
    (Stats { min_values, max_values, null_counts: Some(counts) }, names)
}

fn parse(json: &str, kind: &TypeKind) -> Option<Datum> {
    Some(match kind {
        TypeKind::TinyInt => Datum::TinyInt(json.parse().ok()?),
        TypeKind::SmallInt => Datum::SmallInt(json.parse().ok()?),
        TypeKind::Int => Datum::Int(json.parse().ok()?),
        TypeKind::BigInt => Datum::BigInt(json.parse().ok()?),
        TypeKind::Date => {
            Datum::Date(json.trim_matches('"').parse::<NaiveDate>().ok()?.to_epoch_days())
        }
        _ => return None,
    })
}
