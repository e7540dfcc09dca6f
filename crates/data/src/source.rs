//! The bytes of one Parquet file, fetched in as few requests as its layout allows.

use std::io::Cursor;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::ReadError;
use lakelatch_protocol::storage::{Path, Storage};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::read::Result;

/// How many ranges of one file are requested at once.
const REQUESTS_MAX: usize = 8;

/// Some ranges of a file, in memory.
#[derive(Clone, Debug)]
pub(super) struct Fetched {
    file_size: u64,
    /// Offsets and bytes.
    parts: Vec<(u64, Bytes)>,
}

impl Fetched {
    /// Fetches the end of a file: its footer, most likely, and all of it if it is small.
    pub(super) async fn tail(storage: &dyn Storage, path: &Path, file_size: u64) -> Result<Self> {
        let (whole_max, tail) =
            if storage.is_remote() { (4 << 20, 256 << 10) } else { (256 << 10, 64 << 10) };
        let start = if file_size <= whole_max { 0 } else { file_size - tail };
        Self { file_size, parts: Vec::new() }
            .with(storage, path, vec![Range { start, end: file_size }])
            .await
    }

    /// These bytes and those of `ranges`, which lie within the file.
    pub(super) async fn with(
        &self,
        storage: &dyn Storage,
        path: &Path,
        mut ranges: Vec<Range<u64>>,
    ) -> Result<Self> {
        // Reading through a gap this small costs less than another request.
        let gap_max = if storage.is_remote() { 1 << 20 } else { 16 << 10 };
        ranges.retain(|range| !range.is_empty() && self.get(range.clone()).is_none());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, joined| {
            let is_near = next.start <= joined.end.saturating_add(gap_max);
            if is_near {
                joined.end = joined.end.max(next.end);
            }
            is_near
        });
        let fetch = |range: Range<u64>| async move {
            let bytes = storage.get_range(path, range.clone()).await;
            bytes
                .map(|bytes| (range.start, bytes))
                .map_err(|error| ReadError::of_storage(path, error))
        };
        let requests: Vec<_> = ranges.into_iter().map(fetch).collect();
        let mut parts: Vec<_> = stream::iter(requests).buffered(REQUESTS_MAX).try_collect().await?;
        parts.extend(self.parts.iter().cloned());
        Ok(Self { file_size: self.file_size, parts })
    }

    /// The range that a footer gives, if it lies within the file.
    pub(super) fn range_within(&self, start: i64, length: i64) -> Option<Range<u64>> {
        let start = u64::try_from(start).ok()?;
        let end = start + u64::try_from(length).ok()?;
        (end <= self.file_size).then_some(start..end)
    }

    /// The bytes of `range`, if they were fetched.
    pub(super) fn get(&self, range: Range<u64>) -> Option<Bytes> {
        let length = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
        self.rest(range.start).filter(|rest| rest.len() >= length).map(|rest| rest.slice(..length))
    }

    /// The longest run of fetched bytes from `start` on.
    fn rest(&self, start: u64) -> Option<Bytes> {
        let rests = self.parts.iter().filter_map(|(offset, bytes)| {
            let skip = usize::try_from(start.checked_sub(*offset)?).ok()?;
            (skip <= bytes.len()).then(|| bytes.slice(skip..))
        });
        rests.max_by_key(Bytes::len)
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.file_size
    }
}

impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start).map(Cursor::new).ok_or_else(stray_page)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.get(start..start.saturating_add(length as u64)).ok_or_else(stray_page)
    }
}

fn stray_page() -> ParquetError {
    ParquetError::General("a page lies outside its column".into())
}
