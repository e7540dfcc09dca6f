//! The changes in Debezium's envelope.

mod encoding;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use lakelatch::Table;
use lakelatch_input::fold;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use self::encoding::Encoding;
use crate::records::without_bom;

/// What Debezium sends for a large value that an update left alone: as text, as bytes in Base64 and
/// in hexadecimal, and as arrays of numbers and of UUIDs.
const UNAVAILABLE: [&str; 6] = [
    "\"__debezium_unavailable_value",
    "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\"",
    "\"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565\"",
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,",
    "[95.0,95.0,100.0,101.0,98.0,101.0,122.0,105.0,117.0,109.0,95.0,",
    "[\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"]",
];

#[derive(Deserialize)]
struct Envelope<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    /// With its schema, the envelope is one level down.
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    schema: Option<&'a RawValue>,
}

fn even_null<'a, D: Deserializer<'a>>(member: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// What one record does to a table: it may delete one row's key, and may then upsert another.
#[derive(Debug, Default, PartialEq)]
pub struct Change<'a> {
    /// As a JSON object with the columns that a delete needs.
    pub deleted: Option<String>,
    /// As a JSON object.
    pub upserted: Option<Cow<'a, str>>,
}

/// Reads records' values. It remembers the last schema, which the next is likely to repeat.
#[derive(Debug, Default)]
pub struct Reader {
    /// The primary key's columns, folded.
    key: Vec<String>,
    /// The columns that a delete needs, folded. What a database sends for the others may be anything.
    needed: BTreeSet<String>,
    schema: String,
    encoding: Option<Encoding>,
}

impl Reader {
    pub(crate) fn new(table: &Table) -> Self {
        let (key, sequence) = (table.primary_key(), table.options().remove("sequence.field"));
        let sequence = sequence.iter().flat_map(|names| names.split(',')).map(str::trim);
        let others = table.partition_by().iter().map(String::as_str).chain(sequence);
        Self::with_key(&Vec::from_iter(key.iter().map(String::as_str)), &Vec::from_iter(others))
    }

    /// For a table with this primary key, whose deletes also need the `others`.
    pub fn with_key(key: &[&str], others: &[&str]) -> Self {
        let needed = key.iter().chain(others).map(|it| fold(it)).collect();
        Self { needed, key: key.iter().map(|it| fold(it)).collect(), ..Self::default() }
    }

    /// What a record's value does, or why it is a bad record.
    pub fn change<'a>(&mut self, value: &'a [u8]) -> Result<Change<'a>, String> {
        let parse =
            |bytes| serde_json::from_slice::<Option<Envelope<'a>>>(bytes).map_err(no_envelope);
        let (envelope, schema) = match parse(without_bom(value))? {
            Some(Envelope { op: None, payload: Some(payload), schema: Some(schema), .. }) => {
                (parse(payload.get().as_bytes())?, schema.get())
            }
            envelope => (envelope, "null"),
        };
        if schema != self.schema {
            (self.encoding, self.schema) = (Encoding::of_rows(schema)?, schema.into());
        }
        let Some(envelope) = envelope else { return Ok(Change::default()) };
        let [deleted, upserted] = envelope.rows(&self.key)?;
        Ok(Change {
            deleted: deleted.map(|row| self.needed_of(row)).transpose()?,
            upserted: upserted.map(|row| self.decode(row)).transpose()?,
        })
    }

    fn decode<'a>(&self, row: &'a str) -> Result<Cow<'a, str>, String> {
        self.encoding.as_ref().map_or(Ok(row.into()), |encoding| encoding.decode(row))
    }

    fn needed_of(&self, row: &str) -> Result<String, String> {
        let mut members: BTreeMap<String, &RawValue> =
            serde_json::from_str(row).map_err(no_envelope)?;
        members.retain(|name, _| self.needed.contains(&fold(name)));
        self.decode(&serde_json::to_string(&members).map_err(no_envelope)?).map(Cow::into_owned)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
fn no_envelope(error: serde_json::Error) -> String {
    format!("the value is not Debezium's envelope in JSON: {error}")
}

impl<'a> Envelope<'a> {
    /// The row whose key is deleted, and the one that is upserted.
    fn rows(&self, key: &[String]) -> Result<[Option<&'a str>; 2], String> {
        let (before, after) = (self.before.map(RawValue::get), self.after.map(RawValue::get));
        match (self.op.as_deref(), before, after) {
            (Some("c" | "r" | "u"), _, Some(after)) if UNAVAILABLE.iter().any(|it| after.contains(it)) => Err(
                "the row lacks a value that the database did not send; give its table REPLICA IDENTITY FULL".into(),
            ),
            (Some("c" | "r" | "u"), _, Some(after)) => {
                Ok([before.filter(|before| has_other_key(before, after, key)), Some(after)])
            }
            (Some("d"), Some(_), _) => Ok([before, None]),
            (Some(op @ ("c" | "r" | "u" | "d")), ..) => Err(format!("the change {op:?} lacks its row")),
            (Some(op), ..) => Err(format!("the change {op:?} is no insert, update or delete of a row")),
            (None, ..) => Err("the value has no \"op\", so it is not Debezium's envelope".into()),
        }
    }
}

/// A row before an update may have only some columns. It counts if it has the whole key.
fn has_other_key(before: &str, after: &str, key: &[String]) -> bool {
    let values = |row| -> Option<Vec<&str>> {
        let members: BTreeMap<String, Option<&RawValue>> = serde_json::from_str(row).ok()?;
        let members = BTreeMap::from_iter(members.into_iter().map(|(name, it)| (fold(&name), it)));
        key.iter().map(|column| Some((*members.get(column)?)?.get())).collect()
    };
    values(before).is_some_and(|before| Some(before) != values(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_gives_its_rows() {
        let (one, two) = (Some(r#"{"id":1}"#), Some(r#"{"id":2}"#));
        let mut reader = Reader::with_key(&["id"], &[]);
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
            (r#"{"op":"d","before":{"id":1,"day":0}}"#, Some((one, None))),
            (r#"{"schema":null,"payload":null}"#, Some((None, None))),
            (r#"{"id":1,"schema":"public"}"#, None),
            (r#"{"id":1,"schema":"public","payload":null}"#, None),
            (
                r#"{"op":"u","after":{"id":1,"a":[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]}}"#,
                None,
            ),
            (r#"{"op":"t"}"#, None),
            (r#"{"id":1}"#, None),
        ] {
            let change = reader.change(value.as_bytes()).ok();
            let rows = change.as_ref().map(|it| (it.deleted.as_deref(), it.upserted.as_deref()));
            assert_eq!(rows, expected, "{value}");
        }
    }
}
