//! Reads CSV, JSON Lines and Parquet files into Arrow batches. `docs/input.md` is the manual.
//!
//! This crate is internal to the `lakelatch` command and its Kafka connector, and makes no promise of stability.
//!
//! [`sources`] lists the files, [`infer_schema`] finds a schema for a new table, and [`read`] gives
//! one file's rows. A [`MessageDecoder`] reads JSON that comes in messages instead. All of it blocks. Notes are returned, never printed, and are safe to print.

mod columns;
mod compression;
mod conventions;
mod csv;
mod cursor;
mod dates;
mod dumps;
mod encoding;
mod error;
mod fetched;
mod folders;
mod growth;
mod infer;
mod json;
mod json_file;
mod kinds;
mod layout;
mod messages;
mod names;
mod numbers;
mod open;
mod options;
mod parquet;
mod parquet_types;
mod profile;
mod records;
mod rows;
mod sources;
mod supply;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

pub use self::compression::{COMPRESSED_ENDINGS, uncompressed_name};
pub use self::csv::positional_name;
pub use self::error::InputError;
use self::error::Result;
pub use self::fetched::{Fetch, Remote};
pub use self::folders::Folder;
pub use self::growth::{Growth, growth};
pub use self::infer::{Inferred, infer_others, infer_schema};
pub use self::messages::{Decoded, MessageDecoder};
pub use self::names::{FILLED, computed, fold};
use self::open::Content;
pub use self::options::InputOptions;
use self::parquet::ParquetRows;
use self::rows::TextRows;
pub use self::rows::{BadRow, by_position};
pub use self::sources::{
    Source, SourceKind, Sources, check_readable, key_of, sources, sources_with,
};
use self::supply::Supply;

const ROW_BYTES_MAX: usize = 64 << 20;
const COLUMNS_MAX: usize = 10_000;
/// Values in the arrays and maps of a row. An object in one counts every key that any has.
const ROW_VALUES_MAX: usize = 1 << 24;
const NESTING_MAX: usize = 32;

/// A batch ends with the row that takes it past this many bytes.
fn batch_bytes(columns: usize) -> usize {
    (4 << 20) * lakelatch_data::widening(columns).min(4)
}

/// Nulls take memory but next to no input, so wide tables get fewer rows in a batch.
fn batch_rows(columns: usize) -> usize {
    (batch_bytes(columns) / size_of::<i64>() / columns.max(1)).clamp(1, 8192)
}

/// Told of each further stretch of a file that was read, in bytes. They add up to [`Source::size`].
pub type OnRead = Arc<dyn Fn(u64) + Send + Sync>;

/// Some rows of a file. Never empty, unless it has bad ones.
#[derive(Debug)]
pub struct InputBatch {
    /// The rows.
    pub rows: RecordBatch,
    /// Their places, for a message.
    pub origin: RowPositions,
    /// Those that were left out; see [`InputOptions::skips_bad_rows`].
    pub bad: Vec<BadRow>,
}

/// Where the rows of a batch stand in their file.
#[derive(Debug)]
pub enum RowPositions {
    /// In text, the line on which each row starts.
    Lines(Vec<u64>),
    /// In Parquet, rows that follow each other.
    Rows {
        /// The number of the first, from 1.
        first: u64,
    },
}

impl RowPositions {
    /// The place of the batch's row `index`, for a message: `line 12`, or `row 12` in Parquet.
    pub fn locate(&self, index: usize) -> String {
        let unit = if matches!(self, Self::Lines(_)) { "line" } else { "row" };
        self.number(index).map_or("an unknown line".into(), |number| format!("{unit} {number}"))
    }

    /// The number alone.
    pub fn number(&self, index: usize) -> Option<u64> {
        match self {
            Self::Lines(lines) => lines.get(index).copied(),
            Self::Rows { first } => Some(first + index as u64),
        }
    }
}

/// The batches of one file. It ends after the first error.
pub struct Reader {
    path: PathBuf,
    rows: Rows,
    supply: Supply,
    /// Notes on the flags that mean nothing to this file.
    ignored: Vec<String>,
    ended: bool,
}

enum Rows {
    Text(Box<TextRows>),
    Parquet(Box<ParquetRows>),
}

/// Opens `source` to be read into a table of schema `target`.
///
/// Batches from text have the columns and types of that schema. Those from Parquet keep the file's
/// own, whose names have been checked against it. Both get the values of the file's folders.
pub fn read(
    source: &Source,
    options: &InputOptions,
    target: SchemaRef,
    progress: &OnRead,
) -> Result<Reader> {
    let path = &source.path;
    let supply = Supply::new(&source.folders, options, target.fields());
    let (target, supplied) = (supply.relax(&target), supply.positions());
    let open = || {
        let (content, local) = open::open_source(source, options, progress.clone())?;
        let ignored = options.ignored(content.format());
        let rows = match content {
            Content::Csv(text) => {
                Rows::Text(TextRows::csv(text, local, options, target, supplied)?.into())
            }
            Content::Json(text) => {
                Rows::Text(TextRows::json(text, local, options, target, supplied)?.into())
            }
            Content::Parquet { file, counted } => {
                let bytes = if counted { 0 } else { source.size };
                let rows = ParquetRows::open(file, &target, &supplied, bytes, progress.clone())?;
                Rows::Parquet(rows.into())
            }
        };
        Ok(Reader { path: path.clone(), rows, supply, ignored, ended: false })
    };
    open().map_err(|error: InputError| error.in_file(path))
}

impl Reader {
    /// What was assumed about the file, and what was left out. A note that does not name the file
    /// may come from others too. Complete once the last batch is read.
    pub fn notes(&self) -> Vec<String> {
        let notes = match &self.rows {
            Rows::Text(rows) => rows.notes(),
            Rows::Parquet(rows) => Vec::from_iter(rows.note.clone()),
        };
        let own = notes.into_iter().chain(self.supply.file_notes());
        let own = own.map(|note| format!("{:?}: {note}", self.path));
        own.chain(self.supply.shared_notes()).chain(self.ignored.clone()).collect()
    }

    /// Fails if bad rows have decided how others were read. Call it after the last batch.
    ///
    /// Bad are also the `refused` ones: places among the rows of all batches, from 0 and in order.
    pub fn check_without(&self, refused: &[u64]) -> Result<()> {
        let Rows::Text(rows) = &self.rows else { return Ok(()) };
        rows.check_without(refused).map_err(|error| error.in_file(&self.path))
    }

    fn next_batch(&mut self) -> Result<Option<InputBatch>> {
        let batch = match &mut self.rows {
            Rows::Text(rows) => rows.next_batch(),
            Rows::Parquet(rows) => rows.next_batch(),
        };
        let Some(InputBatch { rows, origin, bad }) = batch? else { return Ok(None) };
        let place = |position| match &self.rows {
            Rows::Text(rows) => rows.place(position),
            Rows::Parquet(rows) => rows.place(position),
        };
        Ok(Some(InputBatch { rows: self.supply.fill(rows, place)?, origin, bad }))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reader").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Iterator for Reader {
    type Item = Result<InputBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let batch = self.next_batch();
        self.ended = !matches!(batch, Ok(Some(_)));
        batch.map_err(|error| error.in_file(&self.path)).transpose()
    }
}
