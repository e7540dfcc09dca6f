//! The changes in Debezium's envelope.

use std::collections::BTreeMap;

use lakelatch_input::fold;
use serde::Deserialize;
use serde_json::value::RawValue;

/// What Debezium sends for a large value that an update left alone.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";

#[derive(Deserialize)]
struct Envelope<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    /// With its schema, the envelope is one level down.
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
}

/// What one record does to a table: it may delete one row's key, and may then upsert another.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Change<'a> {
    pub(crate) deleted: Option<&'a str>,
    pub(crate) upserted: Option<&'a str>,
}

/// Reads a record's value, for a table with these `key` columns.
pub(crate) fn change<'a>(value: &'a [u8], key: &[String]) -> Result<Change<'a>, String> {
    let parse = |bytes| {
        serde_json::from_slice::<Option<Envelope<'a>>>(bytes)
            .map_err(|error| format!("the value is not Debezium's envelope in JSON: {error}"))
    };
    let envelope = match parse(value)? {
        Some(Envelope { op: None, payload: Some(payload), .. }) => parse(payload.get().as_bytes())?,
        Some(Envelope { op: None, schema: Some(_), .. }) => None,
        envelope => envelope,
    };
    let Some(Envelope { op, before, after, .. }) = envelope else { return Ok(Change::default()) };
    let (before, after) = (before.map(RawValue::get), after.map(RawValue::get));
    match (op.as_deref(), before, after) {
        (Some("c" | "r" | "u"), _, Some(after)) if after.contains(UNAVAILABLE) => Err(
            "the row lacks a value that the database did not send; give its table REPLICA IDENTITY FULL".into(),
        ),
        (Some("c" | "r" | "u"), _, Some(after)) => {
            let deleted = before.filter(|before| has_other_key(before, after, key));
            Ok(Change { deleted, upserted: Some(after) })
        }
        (Some("d"), Some(_), _) => Ok(Change { deleted: before, upserted: None }),
        (Some(op @ ("c" | "r" | "u" | "d")), ..) => Err(format!("the change {op:?} lacks its row")),
        (Some(op), ..) => Err(format!("the change {op:?} is no insert, update or delete of a row")),
        (None, ..) => Err("the value has no \"op\", so it is not Debezium's envelope".into()),
    }
}

/// A row before an update may have only some columns. It counts if it has the whole key.
fn has_other_key(before: &str, after: &str, key: &[String]) -> bool {
    let values = |row| -> Option<Vec<&str>> {
        let members: BTreeMap<String, Option<&RawValue>> = serde_json::from_str(row).ok()?;
        let find = |column: &String| members.iter().find(|(name, _)| fold(name) == fold(column));
        key.iter().map(|column| Some((*find(column)?.1)?.get())).collect()
    };
    values(before).is_some_and(|before| Some(before) != values(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(value: &str) -> Option<(Option<&str>, Option<&str>)> {
        change(value.as_bytes(), &["id".into()]).ok().map(|it| (it.deleted, it.upserted))
    }

    #[test]
    fn each_change_gives_its_rows() {
        let (one, two) = (Some(r#"{"id":1}"#), Some(r#"{"id":2}"#));
        for (value, expected) in [
            (r#"{"op":"c","before":null,"after":{"id":1}}"#, Some((None, one))),
            (r#"{"schema":{},"payload":{"op":"r","after":{"id":1}}}"#, Some((None, one))),
            (r#"{"op":"u","before":{"id":1,"a":2},"after":{"id":1}}"#, Some((None, one))),
            (r#"{"op":"u","before":{"id":null},"after":{"id":1}}"#, Some((None, one))),
            (r#"{"op":"u","before":{"id":1},"after":{"id":2}}"#, Some((one, two))),
            (r#"{"op":"d","before":{"id":1},"after":null}"#, Some((one, None))),
            (r#"{"schema":{},"payload":null}"#, Some((None, None))),
            (r#"{"op":"u","after":{"id":1,"a":"__debezium_unavailable_value"}}"#, None),
            (r#"{"op":"d","before":null}"#, None),
            (r#"{"op":"t"}"#, None),
            (r#"{"id":1}"#, None),
        ] {
            assert_eq!(rows(value), expected, "{value}");
        }
    }
}
