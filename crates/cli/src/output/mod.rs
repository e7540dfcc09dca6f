//! Writes rows to files and to standard output, in forms that load back with equal values.

mod cells;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lakelatch::internal::text_batch;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::TempPath;

use self::table::TextTable;
pub(crate) use self::table::{Align, aligned};

/// A Parquet row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// More dictionaries than this would fill that memory while they are empty.
const DICTIONARIES_MAX: usize = 500;

/// Makes any text safe for a terminal, by spelling out control codes and changes of direction.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    respell(text, |character| character.escape_default().collect())
}

/// Does the same for compact JSON, whose values stay as they are.
pub(crate) fn escape_json(json: &str) -> Cow<'_, str> {
    respell(json, |character| format!("\\u{:04x}", u32::from(character)))
}

fn respell(text: &str, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => escaped.push_str(&spell(character)),
            false => escaped.push(character),
        }
    }
    Cow::Owned(escaped)
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A way to write rows as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextFormat {
    /// Aligned and escaped, for people.
    Table,
    Csv,
    JsonLines,
    /// `[{...},{...}]` with no line end after it, to stand inside a larger JSON value.
    JsonArray,
}

/// Takes batches of one schema. Nothing is complete until [`RowSink::finish`].
///
/// A reader that has gone away, as `head` does, shows as [`io::ErrorKind::BrokenPipe`].
pub(crate) struct RowSink<'a> {
    writer: Writer<'a>,
    /// Dropping it removes the unfinished file.
    pending: Option<Pending>,
    rows: u64,
}

enum Writer<'a> {
    Text { out: BufWriter<Box<dyn Write + Send + 'a>>, format: TextFormat, table: TextTable },
    Parquet(Box<ArrowWriter<File>>),
}

struct Pending {
    file: File,
    temporary: TempPath,
    path: PathBuf,
}

impl<'a> RowSink<'a> {
    /// Standard output: a table on a terminal, CSV otherwise.
    pub(crate) fn stdout(schema: &SchemaRef) -> io::Result<Self> {
        let format = if io::stdout().is_terminal() { TextFormat::Table } else { TextFormat::Csv };
        Self::text(io::stdout(), format, schema)
    }

    pub(crate) fn text(
        out: impl Write + Send + 'a,
        format: TextFormat,
        schema: &SchemaRef,
    ) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(64 << 10, Box::new(out) as Box<dyn Write + Send>);
        match format {
            TextFormat::Csv => text::csv_header(&mut out, schema)?,
            TextFormat::JsonArray => out.write_all(b"[")?,
            TextFormat::Table | TextFormat::JsonLines => {}
        }
        Ok(Self {
            writer: Writer::Text { out, format, table: TextTable::new(schema) },
            pending: None,
            rows: 0,
        })
    }

    /// A file in the format that its extension names. It appears, or is replaced, only on `finish`.
    ///
    /// Any other extension is [`io::ErrorKind::InvalidInput`].
    pub(crate) fn file(path: &Path, schema: &SchemaRef) -> io::Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = match extension.as_str() {
            "parquet" => None,
            "csv" => Some(TextFormat::Csv),
            "jsonl" | "ndjson" => Some(TextFormat::JsonLines),
            "json" => Some(TextFormat::JsonArray),
            _ => {
                let message = format!(
                    "cannot tell the format of {:?}; end it in .parquet, .csv, .jsonl or .json",
                    path.file_name().unwrap_or_default()
                );
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
        };
        // Opened by hand, since a temporary file's own permissions would hide the result from
        // others.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".lakelatch-")
            .make_in(path.parent().unwrap_or(Path::new(".")), |name| File::create_new(name))
            .map_err(|error| cannot_write(path, &error))?
            .into_parts();
        let mut sink = match format {
            Some(format) => Self::text(file.try_clone()?, format, schema)?,
            None => Self::parquet(file.try_clone()?, schema)?,
        };
        sink.pending = Some(Pending { file, temporary, path: path.to_owned() });
        Ok(sink)
    }

    pub(crate) fn parquet(file: File, schema: &SchemaRef) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(schema.flattened_fields().len() <= DICTIONARIES_MAX)
            .build();
        let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties))?;
        Ok(Self { writer: Writer::Parquet(Box::new(writer)), pending: None, rows: 0 })
    }

    pub(crate) fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.writer {
            Writer::Text { out, format, table } => {
                let batch = &text_batch(batch).map_err(io::Error::other)?;
                match format {
                    TextFormat::Table => table.write(out, batch)?,
                    TextFormat::Csv => text::csv_rows(out, batch)?,
                    TextFormat::JsonLines => text::json_lines(out, batch)?,
                    TextFormat::JsonArray => text::json_elements(out, batch, self.rows == 0)?,
                }
            }
            Writer::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    /// Completes the output, and returns the number of rows in it.
    pub(crate) fn finish(self) -> io::Result<u64> {
        match self.writer {
            Writer::Text { mut out, format, mut table } => {
                match format {
                    TextFormat::Table => table.flush(&mut out)?,
                    TextFormat::JsonArray => out.write_all(b"]")?,
                    TextFormat::Csv | TextFormat::JsonLines => {}
                }
                out.flush()?;
            }
            Writer::Parquet(writer) => drop(writer.close()?),
        }
        if let Some(Pending { file, temporary, path }) = self.pending {
            file.sync_all()
                .and_then(|()| temporary.persist(&path).map_err(|failure| failure.error))
                .map_err(|error| cannot_write(&path, &error))?;
        }
        Ok(self.rows)
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
}
