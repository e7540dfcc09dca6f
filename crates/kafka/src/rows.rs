//! Turning records into the rows of a table.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch::arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMillisecondArray,
};
use lakelatch::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use lakelatch::internal::{is_generated, text_schema};
use lakelatch::{KIND_COLUMN, Table};
use lakelatch_input::{Decoded, InputError, MessageDecoder, computed, fold};

use crate::error::{Error, Result};
use crate::records::{Record, Records};
use crate::{Settings, debezium};

/// The names of the columns that take what a record has beside its value.
#[derive(Clone, Debug, Default)]
pub struct RecordColumns {
    /// Its key, as text or bytes.
    pub key: Option<String>,
    /// Its partition.
    pub partition: Option<String>,
    /// Its offset.
    pub offset: Option<String>,
    /// Its timestamp.
    pub timestamp: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    KeyText,
    KeyBytes,
    Partition,
    Offset,
    Timestamp,
}

impl Part {
    fn data_type(self) -> DataType {
        match self {
            Self::KeyText => DataType::Utf8,
            Self::KeyBytes => DataType::Binary,
            Self::Partition => DataType::Int32,
            Self::Offset => DataType::Int64,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
        }
    }

    pub(crate) fn of<'a>(self, records: impl Iterator<Item = Record<'a>>) -> ArrayRef {
        match self {
            Self::KeyText => {
                Arc::new(StringArray::from_iter(records.map(|it| str::from_utf8(it.key?).ok())))
            }
            Self::KeyBytes => Arc::new(BinaryArray::from_iter(records.map(|it| it.key))),
            Self::Partition => {
                Arc::new(Int32Array::from_iter_values(records.map(|it| it.partition)))
            }
            Self::Offset => {
                Arc::new(Int64Array::from_iter_values(records.map(|it| it.offset.cast_signed())))
            }
            Self::Timestamp => Arc::new(
                TimestampMillisecondArray::from_iter(records.map(|it| it.time_ms))
                    .with_timezone("UTC"),
            ),
        }
    }
}

impl RecordColumns {
    fn parts(&self) -> impl Iterator<Item = (&String, Part)> {
        let names = [&self.key, &self.partition, &self.offset, &self.timestamp];
        let parts = [Part::KeyText, Part::Partition, Part::Offset, Part::Timestamp];
        names.into_iter().zip(parts).filter_map(|(name, part)| Some((name.as_ref()?, part)))
    }

    /// The columns as a new table has them.
    pub fn fields(&self) -> Vec<Field> {
        self.parts().map(|(name, part)| Field::new(name, part.data_type(), true)).collect()
    }
}

/// The rows of some records.
#[derive(Debug)]
pub(crate) struct Rows {
    pub(crate) batch: RecordBatch,
    /// The index of each row's record. A record has up to two.
    pub(crate) origins: Vec<u32>,
    /// Why some records are bad, by index. One of their rows may still be in the batch.
    pub(crate) faults: BTreeMap<u32, String>,
}

/// Makes rows for one version of a table's columns.
#[derive(Debug)]
pub(crate) struct RowMaker {
    pub(crate) schema: SchemaRef,
    values: MessageDecoder,
    parts: Vec<(String, Part)>,
    key: Vec<String>,
    /// If the values are Debezium's.
    changes: Option<debezium::Reader>,
}

impl RowMaker {
    /// Fails unless the table can take the columns that the settings name.
    pub(crate) async fn new(table: &Table, settings: &Settings) -> Result<Self> {
        let (schema, key, is_debezium) =
            (table.schema(), table.primary_key(), settings.is_debezium);
        if is_debezium && key.is_empty() {
            return Err(Error::invalid(
                "Debezium's changes need a table with a primary key; create one with --primary-key",
            ));
        }
        let mut fields =
            Vec::from_iter(text_schema(&table.schema()).fields().iter().map(|it| Field::clone(it)));
        let mut parts = Vec::new();
        for (name, part) in settings.columns.parts() {
            let Some(at) = fields.iter().position(|field| fold(field.name()) == fold(name)) else {
                return Err(Error::invalid(format_args!(
                    "the table has no column {name:?}, or it is named twice; name one of its own, \
                     or add it to the --schema of a new table"
                )));
            };
            let field = fields.remove(at);
            let is_bytes = part == Part::KeyText && *field.data_type() == DataType::Binary;
            parts.push((field.name().clone(), if is_bytes { Part::KeyBytes } else { part }));
        }
        // A delete has only its key, and the table checks the other rows.
        let fields = fields.into_iter().map(|field| match field {
            field if is_generated(table, field.name()) => computed(field),
            field if is_debezium => field.with_nullable(true),
            field => field,
        });
        let values =
            MessageDecoder::new(Schema::new(Vec::from_iter(fields)).into(), &settings.input)?;
        let changes = is_debezium.then(|| debezium::Reader::new(table));
        let mut maker = Self { schema, values, parts, key, changes };
        table.misfits(&maker.rows(&Records::default())?.batch).await?;
        Ok(maker)
    }

    /// The JSON of a record's rows: one that deletes its key, and one that is written.
    fn objects<'a>(&mut self, record: &Record<'a>) -> Result<[Option<Cow<'a, [u8]>>; 2], String> {
        let is_key_text = || self.parts.iter().any(|(_, part)| *part == Part::KeyText);
        if is_key_text() && record.key.is_some_and(|key| str::from_utf8(key).is_err()) {
            return Err("the key is not text in UTF-8; give its column the type BYTES".into());
        }
        match (record.value, &mut self.changes) {
            (Some([0, _, _, _, _, ..]), _) => {
                Err("the value is not JSON, but begins as those of a schema registry do".into())
            }
            (Some(value), Some(changes)) => {
                let debezium::Change { deleted, upserted } = changes.change(value)?;
                let upserted = upserted.map(|row| match row {
                    Cow::Borrowed(row) => row.as_bytes().into(),
                    Cow::Owned(row) => row.into_bytes().into(),
                });
                Ok([deleted.map(|row| row.into_bytes().into()), upserted])
            }
            (None, None) if !self.key.is_empty() => {
                Err("it is a tombstone, and only Debezium's envelope deletes from a table".into())
            }
            (value, _) => Ok([None, value.map(Cow::Borrowed)]),
        }
    }

    fn reason(&self, fault: &InputError) -> String {
        let is_taken = |name: &&str| self.parts.iter().any(|(own, _)| fold(own) == fold(name));
        fault.unknown_column().filter(is_taken).map_or_else(
            || fault.to_string(),
            |name| {
                format!(
                    "the value has a member {name:?}, but that column takes the record's key, \
                     partition, offset or timestamp; give those another column"
                )
            },
        )
    }

    pub(crate) fn rows(&mut self, records: &Records) -> Result<Rows> {
        let (mut objects, mut owners) =
            (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        let mut faults = BTreeMap::new();
        for (record, index) in records.iter().zip(0..) {
            match self.objects(&record) {
                Ok(rows) => {
                    for (object, kind) in rows.into_iter().zip(["-D", "+I"]) {
                        if let Some(object) = object {
                            objects.push(object);
                            owners.push((index, kind));
                        }
                    }
                }
                Err(fault) => drop(faults.insert(index, fault)),
            }
        }
        let objects = Vec::from_iter(objects.iter().map(|object| &**object));
        let Decoded { rows, faults: unread } = self.values.decode(&objects)?;
        let mut unread = unread.into_iter().peekable();
        let mut kept = Vec::with_capacity(owners.len());
        for (at, owner) in owners.into_iter().enumerate() {
            match unread.next_if(|(index, _)| *index == at) {
                Some((_, fault)) => drop(faults.insert(owner.0, self.reason(&fault))),
                None => kept.push(owner),
            }
        }
        let (schema, mut columns, count) = rows.into_parts();
        let mut fields = schema.fields().to_vec();
        let mut add = |name: &str, column: ArrayRef| {
            fields.push(Field::new(name, column.data_type().clone(), true).into());
            columns.push(column);
        };
        for (name, part) in &self.parts {
            add(name, part.of(kept.iter().map(|(index, _)| records.get(*index as usize))));
        }
        if self.changes.is_some() {
            add(KIND_COLUMN, Arc::new(StringArray::from_iter_values(kept.iter().map(|it| it.1))));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch =
            RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?;
        Ok(Rows { batch, origins: kept.into_iter().map(|(index, _)| index).collect(), faults })
    }
}
