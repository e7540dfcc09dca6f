//! JSON objects that come one in each message, as a stream's do.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use crate::columns::Group;
use crate::error::{InputError, Result};
use crate::values::Parser;
use crate::{InputOptions, json, json_file};

const UNADDED: &str = "not in the table, and --evolve cannot add it for this record; look for a value \
    that fits no column, or that needs --date-order or --decimal";

/// Turns messages into rows by the rules for files. But each message stands alone: no other settles
/// how its numbers and dates are spelled, so it gives the same row wherever its batch begins.
pub struct MessageDecoder {
    schema: SchemaRef,
    parser: Parser,
}

/// What some messages hold.
#[derive(Debug)]
pub struct Decoded {
    /// A row for each message that fits, in their order.
    pub rows: RecordBatch,
    /// The others, by index.
    pub faults: Vec<(usize, InputError)>,
}

impl MessageDecoder {
    /// Fails if `schema` has a type that JSON cannot hold.
    pub fn new(schema: SchemaRef, options: &InputOptions) -> Result<Self> {
        Group::new(schema.fields(), 0)?;
        let names = schema.fields().iter().map(|field| field.name().clone()).collect();
        Ok(Self { parser: Parser::new(None, options, names), schema })
    }

    /// Reads the messages.
    pub fn decode(&mut self, messages: &[&[u8]]) -> Result<Decoded> {
        if let Ok(rows) = self.rows(messages) {
            return Ok(Decoded { rows, faults: Vec::new() });
        }
        // A message that fails leaves its group with part of a row, so each is tried on a spare one.
        let (mut spare, mut good, mut faults) = (self.group()?, Vec::new(), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            match self.push(&mut spare, message) {
                Ok(()) => good.push(*message),
                Err(error) => {
                    let is_unadded =
                        self.parser.options.evolves && error.unknown_column().is_some();
                    faults.push((index, if is_unadded { error.saying(UNADDED) } else { error }));
                    spare = self.group()?;
                }
            }
        }
        Ok(Decoded { rows: self.rows(&good)?, faults })
    }

    fn group(&self) -> Result<Group> {
        Group::new(self.schema.fields(), 0)
    }

    fn rows(&mut self, messages: &[&[u8]]) -> Result<RecordBatch> {
        let mut group = self.group()?;
        messages.iter().try_for_each(|message| self.push(&mut group, message))?;
        let options = RecordBatchOptions::new().with_row_count(Some(messages.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), group.finish()?, &options)?)
    }

    fn push(&mut self, group: &mut Group, message: &[u8]) -> Result<()> {
        let text = str::from_utf8(message)
            .map_err(|_| InputError::new("the value is not text in UTF-8, as JSON must be"))?;
        let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
        self.parser.start_afresh();
        match json::members(text) {
            Ok(members) => group.push_object(members, &mut self.parser, true),
            Err(error) => {
                let respelled = json_file::respelled(text).ok_or(error)?;
                group.push_object(json::members(&respelled)?, &mut self.parser, true)
            }
        }
    }
}

impl std::fmt::Debug for MessageDecoder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("MessageDecoder").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;

    use super::*;

    fn decode(rows: &RecordBatch, messages: &[&[u8]]) -> Vec<usize> {
        let mut decoder = MessageDecoder::new(rows.schema(), &InputOptions::default()).unwrap();
        let decoded = decoder.decode(messages).unwrap();
        assert_eq!(&decoded.rows, rows);
        decoded.faults.into_iter().map(|(index, _)| index).collect()
    }

    #[test]
    fn a_column_that_evolving_left_out_does_not_ask_for_evolving() {
        let schema = record_batch!(("id", Int64, [1])).unwrap().schema();
        let options = InputOptions { evolves: true, ..InputOptions::default() };
        let mut decoder = MessageDecoder::new(schema, &options).unwrap();
        let (_, fault) = &decoder.decode(&[br#"{"d": "01/02/2024"}"#]).unwrap().faults[0];
        assert_eq!(fault.to_string(), format!("column \"d\": {UNADDED}"));
    }

    #[test]
    fn a_bad_message_leaves_no_trace_in_the_others() {
        let rows = record_batch!(
            ("id", Int64, [1, 2, 3]),
            ("x", Float64, [Some(0.5), None, Some(f64::INFINITY)])
        );
        let messages: [&[u8]; 10] = [
            b"{\"x\": 0.5, \"id\": 1}",
            b"{\"id\": 7, \"x\": true}",
            b"\xef\xbb\xbf {\r\n\"ID\": \"2\"}\n",
            b"",
            b"[{\"id\": 8}]",
            b"{\"id\": 9} {\"id\": 9}",
            b"{\"id\": 9, \"x\": NaN} more",
            b"{\"id\": \"\xff\"}",
            b"{\"id\": 9, \"other\": 1}",
            b"{\"id\": 3, \"x\": Infinity}",
        ];
        assert_eq!(decode(&rows.unwrap(), &messages), [1, 3, 4, 5, 6, 7, 8]);
    }

    #[test]
    fn one_message_does_not_settle_how_another_is_read() {
        let rows = record_batch!(("x", Float64, [1.5])).unwrap();
        assert_eq!(decode(&rows, &[br#"{"x": "1,5"}"#, br#"{"x": "1,500"}"#]), [1]);
    }
}
