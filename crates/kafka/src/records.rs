//! Records as they came, kept until their batch is committed.

use std::ops::Range;

use rdkafka::Message;

/// One record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub(crate) partition: i32,
    pub(crate) offset: u64,
    pub(crate) time_ms: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    /// A tombstone has none.
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    pub(crate) fn of(message: &'a impl Message) -> Self {
        Self {
            partition: message.partition(),
            offset: message.offset().cast_unsigned(),
            time_ms: message.timestamp().to_millis(),
            key: message.key(),
            value: message.payload(),
        }
    }

    /// Tables keep these in their notes, so **this never changes**.
    pub(crate) fn checksum(&self) -> u32 {
        let time = self.time_ms.unwrap_or(-1).to_be_bytes();
        crc32fast::hash(
            &[&time, self.key.unwrap_or_default(), self.value.unwrap_or_default()].concat(),
        )
    }
}

/// A value without the mark that some tools put before UTF-8.
pub(crate) fn without_bom(value: &[u8]) -> &[u8] {
    value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value)
}

/// Some records, in the order in which they came.
#[derive(Debug, Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    partition: i32,
    offset: u64,
    time_ms: Option<i64>,
    key: Option<Range<u32>>,
    value: Option<Range<u32>>,
}

impl Records {
    /// It must hold less than 2 GiB so far, which no record is larger than.
    pub(crate) fn push(&mut self, Record { partition, offset, time_ms, key, value }: Record<'_>) {
        let mut keep = |bytes: &[u8]| {
            let start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(bytes);
            start..self.bytes.len() as u32
        };
        let (key, value) = (key.map(&mut keep), value.map(&mut keep));
        self.entries.push(Entry { partition, offset, time_ms, key, value });
    }

    pub(crate) fn get(&self, index: usize) -> Record<'_> {
        let Entry { partition, offset, time_ms, ref key, ref value } = self.entries[index];
        let bytes = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        Record {
            partition,
            offset,
            time_ms,
            key: key.as_ref().map(bytes),
            value: value.as_ref().map(bytes),
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The memory that the records take.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    /// Takes the records, and keeps room for as many.
    pub(crate) fn take(&mut self) -> Self {
        let (bytes, entries) = (self.bytes.len() / 8 * 9, self.len());
        let empty = Self { bytes: Vec::with_capacity(bytes), entries: Vec::with_capacity(entries) };
        std::mem::replace(self, empty)
    }
}
