//! Setting bad records aside in a second table, exactly once.
//!
//! That table has a stream of its own, and is committed first. After a crash in between, the same
//! records are read and found bad again, and its positions say that it has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use lakelatch::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray};
use lakelatch::arrow::compute::cast;
use lakelatch::arrow::datatypes::{Int32Type, Int64Type, TimestampMillisecondType};
use lakelatch::{Definition, ErrorKind, Stream, Table};

use crate::Topic;
use crate::error::{Error, Result};
use crate::records::Record;
use crate::rows::Part;

/// The columns of a table of rejected records.
pub fn rejects_definition() -> lakelatch::Result<Definition> {
    Definition::parse(
        "stream STRING, topic STRING, partition INT, offset BIGINT, \
         timestamp TIMESTAMP(3) WITH LOCAL TIME ZONE, key BYTES, value BYTES, reason STRING",
    )
}

type Bad<'a> = (Record<'a>, &'a str);
type Identity = (i32, u64, u32);

fn identity(record: &Record<'_>) -> Identity {
    (record.partition, record.offset, record.checksum())
}

#[derive(Debug)]
pub(crate) struct Rejects {
    stream: Stream,
    topic: Topic,
}

impl Rejects {
    /// Takes the bad records of the stream `main`. Several tables may share one `table`.
    pub(crate) async fn new(table: &Table, main: &Stream, topic: &Topic) -> Result<Self> {
        let stream = table.stream(&format!("{}@{}", main.name(), main.table().id()))?;
        let rejects = Self { stream, topic: topic.clone() };
        let cause = match table.misfits(&rejects.rows(&[])?).await {
            _ if table.id() == main.table().id() => "it is the table that is loaded".into(),
            _ if !table.primary_key().is_empty() => "it has a primary key".into(),
            Err(error) if error.kind() == ErrorKind::InvalidInput => error.to_string(),
            fits => return Ok(fits.map(|_| rejects)?),
        };
        Err(Error::invalid(format_args!(
            "{:?} cannot take rejected records: {cause}; name a table that does not exist yet",
            table.location()
        )))
    }

    pub(crate) fn table(&self) -> &Table {
        self.stream.table()
    }

    /// Adds those of the `bad` records that the table lacks. Each partition's are in order.
    pub(crate) async fn add(&self, bad: &[Bad<'_>]) -> Result<()> {
        loop {
            match self.try_add(bad).await {
                // Another instance has got there first.
                Err(error) if error.is(ErrorKind::Position) => {}
                Ok(false) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Returns whether the table is now known to have them all.
    async fn try_add(&self, bad: &[Bad<'_>]) -> Result<bool> {
        let positions = self.stream.positions().await?;
        let position = |source: &String| positions.get(source).copied().unwrap_or(0);
        let is_passed =
            |record: &Record<'_>| record.offset < position(&self.topic.source(record.partition));
        let passed = bad.iter().map(|(record, _)| record).filter(|record| is_passed(record));
        let absent = self.absent(passed.map(identity).collect()).await?;
        let (mut due, mut ranges) = (Vec::new(), BTreeMap::new());
        for &(record, reason) in bad {
            let source = self.topic.source(record.partition);
            if !is_passed(&record) {
                ranges.insert(source.clone(), position(&source)..record.offset + 1);
            } else if let own = format!("{source}@{}:{:08x}", record.offset, record.checksum())
                && absent.contains(&identity(&record))
                && position(&own) == 0
            {
                // It was good when it was first read, or was not read at all, as in a topic that was
                // made anew. So it is a source by itself.
                ranges.insert(own, 0..1);
            } else {
                continue;
            }
            due.push((record, reason));
        }
        Ok(due.is_empty() || !self.stream.write([self.rows(&due)?], ranges).await?.replayed)
    }

    /// Those of some records that the table has no row for.
    async fn absent(&self, mut sought: BTreeSet<Identity>) -> Result<BTreeSet<Identity>> {
        if sought.is_empty() {
            return Ok(sought);
        }
        let like = self.rows(&[])?.schema();
        let names = like.fields().iter().map(|field| field.name());
        let mut batches = self.table().scan().columns(names).rows().await?;
        while let Some(batch) = batches.try_next().await? {
            let typed = batch.columns().iter().zip(like.fields());
            let columns: Vec<_> =
                typed.map(|(it, field)| cast(it, field.data_type())).collect::<Result<_, _>>()?;
            let has = |at: usize, row| columns[at].is_valid(row);
            let text =
                |at: usize, row| has(at, row).then(|| columns[at].as_string::<i32>().value(row));
            let bytes =
                |at: usize, row| has(at, row).then(|| columns[at].as_binary::<i32>().value(row));
            let own = (Some(self.stream.name()), Some(&*self.topic.name));
            for row in (0..batch.num_rows()).filter(|row| (text(0, *row), text(1, *row)) == own) {
                let times = columns[4].as_primitive::<TimestampMillisecondType>();
                sought.remove(&identity(&Record {
                    partition: columns[2].as_primitive::<Int32Type>().value(row),
                    offset: columns[3].as_primitive::<Int64Type>().value(row).cast_unsigned(),
                    time_ms: has(4, row).then(|| times.value(row)),
                    key: bytes(5, row),
                    value: bytes(6, row),
                }));
            }
        }
        Ok(sought)
    }

    fn rows(&self, bad: &[Bad<'_>]) -> Result<RecordBatch> {
        let records = || bad.iter().map(|(record, _)| *record);
        let repeated =
            |text: &str| -> ArrayRef { Arc::new(StringArray::from(vec![text; bad.len()])) };
        Ok(RecordBatch::try_from_iter([
            ("stream", repeated(self.stream.name())),
            ("topic", repeated(&self.topic.name)),
            ("partition", Part::Partition.of(records())),
            ("offset", Part::Offset.of(records())),
            ("timestamp", Part::Timestamp.of(records())),
            ("key", Part::KeyBytes.of(records())),
            ("value", Arc::new(BinaryArray::from_iter(records().map(|record| record.value)))),
            ("reason", Arc::new(StringArray::from_iter_values(bad.iter().map(|it| it.1)))),
        ])?)
    }
}
