//! Values that only the envelope's schema explains: decimals and bytes in Base64, and times as numbers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lakelatch::arrow::datatypes::{Decimal128Type, DecimalType, TimeUnit};
use lakelatch::arrow::temporal_conversions as times;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A type of Kafka Connect.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    r#type: String,
    name: String,
    field: String,
    parameters: BTreeMap<String, String>,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
}

/// How a value is written, where that is not as `load` reads it.
#[derive(Debug)]
pub(super) enum Encoding {
    Bytes,
    Decimal {
        scale: i8,
    },
    /// An object with the scale and the digits.
    ScaledDecimal,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    /// Text that ends in `Z`, though it has no zone.
    Iso,
    Array(Box<Encoding>),
    Struct(BTreeMap<String, Encoding>),
}

impl Encoding {
    /// That of the rows in an envelope with this `schema`, unless they are plain.
    pub(super) fn of_rows(schema: &str) -> Result<Option<Self>, String> {
        let schema: Option<Schema> = serde_json::from_str(schema)
            .map_err(|error| format!("the schema is not Kafka Connect's: {error}"))?;
        Ok(schema
            .unwrap_or_default()
            .fields
            .into_iter()
            .find(|it| it.field == "after")
            .and_then(Self::of))
    }

    fn of(schema: Schema) -> Option<Self> {
        let own = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let name = own.iter().find_map(|prefix| schema.name.strip_prefix(prefix));
        Some(match (name.unwrap_or_default(), &*schema.r#type) {
            ("Decimal", _) => {
                Self::Decimal { scale: schema.parameters.get("scale")?.parse().ok()? }
            }
            ("VariableScaleDecimal", _) => Self::ScaledDecimal,
            ("Date", _) => Self::Date,
            ("Time", _) => Self::Time(TimeUnit::Millisecond),
            ("MicroTime", _) => Self::Time(TimeUnit::Microsecond),
            ("NanoTime", _) => Self::Time(TimeUnit::Nanosecond),
            ("Timestamp", _) => Self::Timestamp(TimeUnit::Millisecond),
            ("MicroTimestamp", _) => Self::Timestamp(TimeUnit::Microsecond),
            ("NanoTimestamp", _) => Self::Timestamp(TimeUnit::Nanosecond),
            ("IsoDate" | "IsoTime" | "IsoTimestamp", _) => Self::Iso,
            (_, "bytes") => Self::Bytes,
            (_, "array") => Self::Array(Self::of(*schema.items?)?.into()),
            _ => {
                let encoded = |it: Schema| Some((it.field.clone(), Self::of(it)?));
                let fields = BTreeMap::from_iter(schema.fields.into_iter().filter_map(encoded));
                Some(fields).filter(|it| !it.is_empty()).map(Self::Struct)?
            }
        })
    }

    /// The same JSON, with its values as `load` reads them.
    pub(super) fn decode<'a>(&self, json: &'a str) -> Result<Cow<'a, str>, String> {
        let is_number = json.starts_with(|it: char| it == '-' || it.is_ascii_digit());
        let plain = match self {
            _ if json == "null" => return Ok(json.into()),
            // Connect can be set to write these as numbers.
            Self::Decimal { .. } if is_number => return Ok(json.into()),
            Self::Array(item) => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(misfit)?;
                return splice(json, items.into_iter().map(|value| (value, &**item)).collect());
            }
            Self::Struct(fields) => {
                let members: BTreeMap<String, &RawValue> =
                    serde_json::from_str(json).map_err(misfit)?;
                let encoded = |(name, value)| Some((value, fields.get(&name)?));
                return splice(json, members.into_iter().filter_map(encoded).collect());
            }
            scalar => scalar.decode_scalar(json),
        };
        plain.map(Cow::Owned).ok_or_else(|| misfit(format_args!("{json:.40} is no {self:?}")))
    }

    fn decode_scalar(&self, json: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Scaled {
            scale: i8,
            value: String,
        }
        let text = || serde_json::from_str::<String>(json).ok();
        let number = json.parse::<i64>().ok();
        let moment = |unit: &TimeUnit| match unit {
            TimeUnit::Microsecond => times::timestamp_us_to_datetime(number?),
            TimeUnit::Nanosecond => times::timestamp_ns_to_datetime(number?),
            _ => times::timestamp_ms_to_datetime(number?),
        };
        let plain = match self {
            Self::Decimal { scale } => return decimal(&text()?, *scale),
            Self::ScaledDecimal => {
                let Scaled { scale, value } = serde_json::from_str(json).ok()?;
                return decimal(&value, scale);
            }
            Self::Bytes => hex::encode(BASE64_STANDARD.decode(text()?).ok()?),
            Self::Date => times::date32_to_datetime(number?.try_into().ok()?)?.date().to_string(),
            // MySQL's may be negative, or longer than a day.
            Self::Time(unit) => {
                let is_first_day = |seconds| (0..times::SECONDS_IN_DAY).contains(&seconds);
                moment(unit).filter(|it| is_first_day(it.and_utc().timestamp()))?.time().to_string()
            }
            Self::Timestamp(unit) => moment(unit)?.to_string(),
            Self::Iso => text()?.trim_end_matches('Z').into(),
            Self::Array(_) | Self::Struct(_) => return None,
        };
        serde_json::to_string(&plain).ok()
    }
}

fn misfit(cause: impl std::fmt::Display) -> String {
    format!("a value cannot be read as its schema says: {cause}")
}

/// `digits` is a big-endian number in two's complement.
fn decimal(digits: &str, scale: i8) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(digits).ok()?;
    let (first, rest) = bytes.split_first()?;
    let shift = |high: i128, low: &u8| high.checked_mul(256)?.checked_add((*low).into());
    let value = rest.iter().try_fold(first.cast_signed().into(), shift)?;
    Some(Decimal128Type::format_decimal(
        value,
        u8::MAX,
        if value == 0 { scale.max(0) } else { scale },
    ))
}

/// Decodes these `parts` of `json` in place, so that the rest stays as it was written.
fn splice<'a>(
    json: &'a str,
    mut parts: Vec<(&'a RawValue, &Encoding)>,
) -> Result<Cow<'a, str>, String> {
    let start_of = |part: &RawValue| part.get().as_ptr().addr() - json.as_ptr().addr();
    parts.sort_by_key(|(part, _)| start_of(part));
    let (mut plain, mut done) = (String::with_capacity(json.len() * 2), 0);
    for (part, encoding) in parts {
        plain += &json[done..start_of(part)];
        plain += &encoding.decode(part.get())?;
        done = start_of(part) + part.get().len();
    }
    Ok((plain + &json[done..]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_read_as_its_schema_says() {
        let decimal =
            r#""name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}"#;
        let named = |name| format!(r#""name":"io.debezium.{name}""#);
        for (schema, value, expected) in [
            (decimal.into(), r#""AeI=""#, Some("4.82")),
            (decimal.into(), r#""/w==""#, Some("-0.01")),
            (decimal.into(), "4.82", Some("4.82")),
            (decimal.into(), "null", Some("null")),
            (decimal.into(), r#""""#, None),
            (decimal.into(), r#""fwAAAAAAAAAAAAAAAAAAAAAA""#, None),
            (named("data.VariableScaleDecimal"), r#"{"scale":-1,"value":"AeI="}"#, Some("4820")),
            (named("time.Date"), "-1", Some(r#""1969-12-31""#)),
            (named("time.Date"), "2147483647", None),
            (named("time.IsoDate"), r#""2024-01-01Z""#, Some(r#""2024-01-01""#)),
            (named("time.Time"), "61500", Some(r#""00:01:01.500""#)),
            (named("time.MicroTime"), "86400000000", None),
            (named("time.Timestamp"), "-1", Some(r#""1969-12-31 23:59:59.999""#)),
            (named("time.MicroTimestamp"), "1", Some(r#""1970-01-01 00:00:00.000001""#)),
            (named("time.NanoTimestamp"), "1", Some(r#""1970-01-01 00:00:00.000000001""#)),
            (r#""type":"bytes""#.into(), r#""AAAA""#, Some(r#""000000""#)),
            (
                r#""type":"array","items":{"type":"bytes"}"#.into(),
                r#"["/w==", null]"#,
                Some(r#"["ff", null]"#),
            ),
        ] {
            let schema: String = schema;
            let schema = format!(
                r#"{{"fields":[{{"field":"after","fields":[{{"field":"a",{schema}}}]}}]}}"#
            );
            let row = |value| format!(r#"{{"z":1.10, "a":{value},"b":"AeI="}}"#);
            let encoding = Encoding::of_rows(&schema).unwrap().unwrap();
            assert_eq!(encoding.decode(&row(value)).ok().map(Cow::into_owned), expected.map(row));
        }
    }
}
