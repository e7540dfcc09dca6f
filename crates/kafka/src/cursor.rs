//! Where one partition is read, and whether it is still the one that the table knows.

use std::ops::Range;

use lakelatch::{ErrorKind, Source};

use crate::error::{Error, Result};

/// A record's offset and checksum. That of the last one is the note of its partition's position.
///
/// A topic that was made anew has its old name and may have its old offsets, but not that record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Landmark {
    pub(crate) offset: u64,
    pub(crate) checksum: u32,
}

impl Landmark {
    pub(crate) fn to_note(self, topic_id: Option<&str>) -> String {
        format!("kafka:{}:{:08x}:{}", self.offset, self.checksum, topic_id.unwrap_or_default())
    }

    /// With the topic's id, which is empty if the brokers have none.
    fn of_note(note: &str) -> Option<(Self, &str)> {
        let mut parts = note.strip_prefix("kafka:")?.split(':');
        let (offset, checksum) = (parts.next()?.parse().ok()?, parts.next()?);
        let checksum = u32::from_str_radix(checksum, 16).ok()?;
        Some((Self { offset, checksum }, parts.next().unwrap_or_default()))
    }
}

#[derive(Debug)]
pub(crate) struct Cursor {
    pub(crate) source: String,
    /// The table's position, or for a new source where it begins.
    pub(crate) committed: u64,
    pub(crate) is_new: bool,
    /// The offset after all that the open batch has.
    pub(crate) next: u64,
    /// Until a record has come, the one that is expected first.
    pub(crate) landmark: Option<Landmark>,
    /// The topic's id, as it was when the table got this partition's last record.
    topic_id: Option<String>,
    /// Whether it has been read to its end at some time.
    pub(crate) has_ended: bool,
}

impl Cursor {
    /// For a partition that has the offsets `extent`.
    pub(crate) fn new(
        source: String,
        stored: Option<&Source>,
        extent: &Range<u64>,
    ) -> Result<Self> {
        let committed = stored.map_or(extent.start, |stored| stored.position);
        if committed > extent.end {
            let end = extent.end;
            let sign = format!("{source:?} ends at offset {end}, and the table is at {committed}");
            return Err(made_anew(&sign));
        }
        if committed < extent.start {
            let first = extent.start;
            return Err(Error::of(
                ErrorKind::Position,
                format_args!(
                    "Kafka has deleted offsets {committed}..{first} of {source:?}, which the table \
                     lacks; to go on without them, run `lakelatch streams TABLE STREAM --seek {source}={first}`"
                ),
            ));
        }
        let (landmark, topic_id) =
            stored.and_then(|stored| Landmark::of_note(stored.note.as_ref()?)).unzip();
        let landmark = landmark.filter(|it| (extent.start..committed).contains(&it.offset));
        Ok(Self {
            source,
            committed,
            is_new: stored.is_none(),
            next: committed,
            landmark,
            topic_id: topic_id.filter(|id| !id.is_empty()).map(Into::into),
            has_ended: false,
        })
    }

    pub(crate) fn first_to_read(&self) -> u64 {
        self.landmark.map_or(self.committed, |landmark| landmark.offset)
    }

    /// To be called once something has been read, when the topic's `id` is known.
    pub(crate) fn check_topic(&mut self, id: impl FnOnce() -> Option<String>) -> Result<()> {
        match self.topic_id.take() {
            Some(old) if id().is_some_and(|id| id != old) => Err(made_anew("its id has changed")),
            _ => Ok(()),
        }
    }

    /// Moves past a record, and returns whether the table lacks it.
    pub(crate) fn pass(&mut self, offset: u64, checksum: impl FnOnce() -> u32) -> Result<bool> {
        if self.landmark.take().is_some_and(|it| it.offset == offset && it.checksum != checksum()) {
            let source = &self.source;
            return Err(made_anew(&format!(
                "offset {offset} of {source:?} holds another record than the table was given"
            )));
        }
        let is_due = offset >= self.next;
        self.next = self.next.max(offset + 1);
        Ok(is_due)
    }
}

pub(crate) fn made_anew(sign: &str) -> Error {
    Error::of(
        ErrorKind::Position,
        format_args!(
            "the topic was made anew or cut back, since {sign}; to load it from its \
             beginning, beside the rows that the table has, give another --stream or run `lakelatch \
             streams TABLE STREAM --drop`. If it is the same topic, correct the positions with --seek"
        ),
    )
}
