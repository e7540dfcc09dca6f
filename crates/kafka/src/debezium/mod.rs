//! The changes in Debezium's envelope.

mod encoding;

use std::borrow::Cow;
use std::collections::BTreeMap;

use lakelatch_input::fold;
use serde::Deserialize;
use serde_json::value::RawValue;

use self::encoding::Encoding;

/// What Debezium sends for a large value that an update left alone, as text and as bytes.
const UNAVAILABLE: [&str; 2] =
    ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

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
    pub(crate) deleted: Option<Cow<'a, str>>,
    pub(crate) upserted: Option<Cow<'a, str>>,
}

/// Reads records' values. It remembers the last schema, which the next is likely to repeat.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    schema: String,
    encoding: Option<Encoding>,
}

impl Reader {
    /// The change to a table with these `key` columns.
    pub(crate) fn change<'a>(
        &mut self,
        value: &'a [u8],
        key: &[String],
    ) -> Result<Change<'a>, String> {
        let parse = |bytes| {
            serde_json::from_slice::<Option<Envelope<'a>>>(bytes)
                .map_err(|error| format!("the value is not Debezium's envelope in JSON: {error}"))
        };
        let (envelope, schema) = match parse(value)? {
            Some(Envelope { op: None, payload: Some(payload), schema, .. }) => {
                (parse(payload.get().as_bytes())?, schema)
            }
            Some(Envelope { op: None, schema: Some(_), .. }) => (None, None),
            envelope => (envelope, None),
        };
        let Some(envelope) = envelope else { return Ok(Change::default()) };
        let [deleted, upserted] = envelope.rows(key)?;
        let schema = schema.map_or("{}", RawValue::get);
        if schema != self.schema {
            *self = Self { encoding: Encoding::of_rows(schema)?, schema: schema.into() };
        }
        let decode =
            |row: &'a str| self.encoding.as_ref().map_or(Ok(row.into()), |it| it.decode(row));
        Ok(Change {
            deleted: deleted.map(decode).transpose()?,
            upserted: upserted.map(decode).transpose()?,
        })
    }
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
        let find = |column: &String| members.iter().find(|(name, _)| fold(name) == fold(column));
        key.iter().map(|column| Some((*find(column)?.1)?.get())).collect()
    };
    values(before).is_some_and(|before| Some(before) != values(after))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let change = Reader::default().change(value.as_bytes(), &["id".into()]).ok();
            let rows = change.as_ref().map(|it| (it.deleted.as_deref(), it.upserted.as_deref()));
            assert_eq!(rows, expected, "{value}");
        }
    }
}
