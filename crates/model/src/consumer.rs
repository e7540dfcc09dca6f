//! A consumer of one stream. Each offset of its two sources is a row.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_protocol::{Advance, Positions, SourceRange};

pub(crate) const STREAM: &str = "stream";
const SOURCES: u8 = 2;
/// The row of the first offset of the first source, and how many offsets each has.
const FIRST_ROW: u8 = 48;
const OFFSETS: u8 = 8;

/// A source, and the start and the end of some of its offsets.
pub(crate) type Offsets = (u8, u8, u8);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Consumer {
    /// Where it reads each source next, once it has heard of it or read from it.
    cursors: [Option<u8>; SOURCES as usize],
    /// The batches that it has prepared, by their files, and whether they have no rows.
    pub(crate) batches: BTreeMap<u32, (Arc<Advance>, bool)>,
}

pub(crate) fn name(source: u8) -> String {
    source.to_string()
}

fn rows((source, start, end): Offsets) -> u64 {
    assert!(end <= OFFSETS, "the script reads too many offsets");
    ((1 << end) - (1 << start)) << (FIRST_ROW + source * OFFSETS)
}

/// How many offsets of a source are among these `rows`, if they follow each other from 0.
fn position(rows: u64, source: u8) -> Option<u8> {
    let offsets = (rows >> (FIRST_ROW + source * OFFSETS)) as u8;
    (offsets.trailing_ones() == offsets.count_ones()).then_some(offsets.count_ones() as u8)
}

pub(crate) fn is_gapless(rows: u64) -> bool {
    (0..SOURCES).all(|source| position(rows, source).is_some())
}

/// Whether `positions` say which offsets are among these `rows`.
pub(crate) fn are_true(positions: &Positions, rows: u64) -> bool {
    let told = |source| positions.get(&name(source)).map_or(0, |it| *it as u8);
    (0..SOURCES).all(|source| position(rows, source) == Some(told(source)))
}

impl Consumer {
    pub(crate) fn rewind(&mut self, positions: &Positions) {
        self.cursors = [0, 1].map(|source| positions.get(&name(source)).map(|it| *it as u8));
    }

    /// The next so many offsets of each source.
    pub(crate) fn next(&self, counts: [u8; 2]) -> Vec<Offsets> {
        let read = (0..SOURCES).zip(counts).zip(self.cursors).filter(|((_, count), _)| *count > 0);
        read.map(|((source, count), at)| (source, at.unwrap_or(0), at.unwrap_or(0) + count))
            .collect()
    }

    /// The batch of some offsets, and its rows.
    pub(crate) fn read(&mut self, all: &[Offsets]) -> (Advance, u64) {
        let ranges = all.iter().map(|&(source, start, end)| SourceRange {
            source: name(source).into(),
            start: start.into(),
            end: end.into(),
            continues: self.cursors[usize::from(source)].replace(end).is_some() && start > 0,
            note: None,
        });
        let advance = Advance { stream: STREAM.into(), ranges: ranges.collect() };
        (advance, all.iter().copied().map(rows).sum())
    }
}
