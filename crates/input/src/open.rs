//! Opens a file: decompresses it, tells the format from the content and decodes text.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use crate::compression::{Compression, uncompressed_name};
use crate::error::{InputError, Result};
use crate::fetched::Local;
use crate::options::{Format, InputOptions};
use crate::sources::PARQUET_EXTENSIONS;
use crate::text::Text;
use crate::{OnRead, Source, SourceKind};

const JSON_EXTENSIONS: [&str; 3] = ["json", "jsonl", "ndjson"];
/// How much of a file's start tells its format.
const HEAD_BYTES: usize = 4096;
const SPREADSHEET: &str = "a spreadsheet or zip archive; save the sheet as CSV, or unpack it";
const REFUSED: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", SPREADSHEET),
    (b"\xd0\xcf\x11\xe0", SPREADSHEET),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2; unpack it, or use gzip or zstd"),
    (b"%PDF-", "a PDF document; export the data as CSV"),
    (b"Obj\x01", "an Avro file; convert it to Parquet"),
    (b"ARROW1\0", "an Arrow IPC file; convert it to Parquet"),
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
];

pub(crate) type Bytes = Box<dyn Read + Send>;

pub(crate) enum Content {
    Csv(Text),
    Json(Text),
    /// `counted` says that progress has already been reported for its bytes.
    Parquet {
        file: File,
        counted: bool,
    },
}

impl Content {
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::Csv(_) => Format::Csv,
            Self::Json(_) => Format::Json,
            Self::Parquet { .. } => Format::Parquet,
        }
    }
}

/// Opens a file, or the copy of a table's rows, which is Parquet whatever the flags say.
pub(crate) fn open_source(
    source: &Source,
    options: &InputOptions,
    progress: OnRead,
) -> Result<(Content, Local)> {
    let local = source.local()?;
    let content = match source.kind {
        SourceKind::Copy { .. } => {
            Content::Parquet { file: File::open(local.path())?, counted: false }
        }
        _ => open(&local, options, progress)?,
    };
    Ok((content, local))
}

pub(crate) fn open(local: &Local, options: &InputOptions, progress: OnRead) -> Result<Content> {
    let (head, file) = peek(Box::new(File::open(local.path())?))?;
    let compression = Compression::of(&head);
    if compression.is_none() && is_parquet(&head, options) {
        return Ok(Content::Parquet { file: File::open(local.path())?, counted: false });
    }
    let counted: Bytes = Box::new(Counted { file, progress });
    let (head, mut bytes) = match compression {
        Some(compression) => peek(compression.decompress(counted)?)?,
        None => (head, counted),
    };
    if let Some(inner) = Compression::of(&head) {
        return Err(InputError::new(format!(
            "the file is compressed with {} twice; unpack it once",
            inner.name()
        )));
    }
    if is_parquet(&head, options) {
        // Parquet is read from its end, which a compressed stream cannot reach.
        let mut decompressed = tempfile::tempfile()?;
        io::copy(&mut bytes, &mut decompressed)?;
        return Ok(Content::Parquet { file: decompressed, counted: true });
    }
    if let Some((_, what)) = REFUSED.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(InputError::new(format!("the file is {what}")));
    }
    let mut text = Text::new(bytes, &head, options.encoding)?;
    text.fill()?;
    if options.encoding.is_none() && looks_binary(text.rest()) {
        return Err(InputError::new(
            "the file is binary, not CSV, JSON Lines or Parquet; if it is text, pass --encoding",
        ));
    }
    let is_json = match options.input_format {
        Some(format) => format == Format::Json,
        None => {
            (looks_like_json(text.rest()) && !options.is_dump())
                || has_extension(&local.name, &JSON_EXTENSIONS)
        }
    };
    if options.input_format.is_none()
        && has_extension(&local.name, &PARQUET_EXTENSIONS)
        && !looks_like_rows(text.rest())
    {
        return Err(InputError::new(
            "the file is named as Parquet, but is empty or holds text; fetch it again, or pass \
             --input-format if it is CSV or JSON",
        ));
    }
    Ok(if is_json { Content::Json(text) } else { Content::Csv(text) })
}

/// The error for a text file that is Parquet when it is opened again.
pub(crate) fn changed() -> InputError {
    InputError::new("the file changed while it was read")
}

fn is_parquet(head: &[u8], options: &InputOptions) -> bool {
    match options.input_format {
        Some(format) => format == Format::Parquet,
        // A CSV header may start with the same four letters, but has no control bytes after them.
        None => head.starts_with(b"PAR1") && head.iter().take(32).any(|byte| *byte < b'\t'),
    }
}

fn looks_binary(text: &str) -> bool {
    let head = &text.as_bytes()[..text.len().min(HEAD_BYTES)];
    let controls = head.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26)).count();
    controls > 2 && controls * 20 > head.len()
}

/// Whether text has several lines and columns, unlike what a failed download leaves.
fn looks_like_rows(text: &str) -> bool {
    let first_line = text.trim().split_once(['\r', '\n']).map(|(line, _)| line);
    first_line.is_some_and(|line| !line.starts_with('<') && line.contains([',', ';', '\t', '|']))
}

fn looks_like_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|character| !character.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']'))
    )
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    uncompressed_name(&name).rsplit_once('.').is_some_and(|(_, it)| extensions.contains(&it))
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut bytes: Bytes) -> Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

struct Counted {
    file: Bytes,
    progress: OnRead,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        (self.progress)(count as u64);
        Ok(count)
    }
}
