//! Opens a file: unpacks gzip, tells the format from the content and decodes text.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::error::{InputError, Result};
use crate::options::{Format, InputOptions};
use crate::text::Text;
use crate::{Progress, Source, SourceKind};

/// How much of a file's start tells its format.
const HEAD_BYTES: usize = 4096;
const GZIP: &[u8] = b"\x1f\x8b";
const SPREADSHEET: &str = "a spreadsheet or zip archive; save the sheet as CSV, or unpack it";
const REFUSED: [(&[u8], &str); 11] = [
    (b"PK\x03\x04", SPREADSHEET),
    (b"\xd0\xcf\x11\xe0", SPREADSHEET),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (b"BZh91AY", "compressed with bzip2; unpack it, or use gzip"),
    (GZIP, "compressed with gzip twice; unpack it once"),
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
    progress: Progress,
) -> Result<Content> {
    match &source.kind {
        SourceKind::File => open(&source.path, options, progress),
        SourceKind::Table => Err(InputError::new("the table's rows have not been copied")),
        SourceKind::Copy { path, .. } => {
            Ok(Content::Parquet { file: File::open(&**path)?, counted: false })
        }
    }
}

pub(crate) fn open(path: &Path, options: &InputOptions, progress: Progress) -> Result<Content> {
    let (head, file) = peek(Box::new(File::open(path)?))?;
    let compressed = head.starts_with(GZIP);
    if !compressed && is_parquet(&head, options) {
        return Ok(Content::Parquet { file: File::open(path)?, counted: false });
    }
    let counted: Bytes = Box::new(Counted { file, progress });
    let (head, mut bytes) = match compressed {
        true => peek(Box::new(Gzip(MultiGzDecoder::new(counted))))?,
        false => (head, counted),
    };
    if is_parquet(&head, options) {
        // Parquet is read from its end, which a gzip stream cannot reach.
        let mut unpacked = tempfile::tempfile()?;
        io::copy(&mut bytes, &mut unpacked)?;
        return Ok(Content::Parquet { file: unpacked, counted: true });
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
        None => (looks_like_json(text.rest()) && !options.is_dump()) || has_json_extension(path),
    };
    Ok(if is_json { Content::Json(text) } else { Content::Csv(text) })
}

/// Whether `packed` is the gzip form of `plain`, as `gzip --keep` leaves it. A file that cannot be
/// read is not, and its fault is reported when its rows are read.
pub(crate) fn unpacks_to(packed: &Path, plain: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let mut files: [Bytes; 2] =
            [Box::new(MultiGzDecoder::new(File::open(packed)?)), Box::new(File::open(plain)?)];
        loop {
            let mut blocks = [Vec::new(), Vec::new()];
            for (file, block) in files.iter_mut().zip(&mut blocks) {
                file.by_ref().take(1 << 16).read_to_end(block)?;
            }
            if blocks[0] != blocks[1] || blocks[0].is_empty() {
                return Ok(blocks[0] == blocks[1]);
            }
        }
    };
    compare().unwrap_or(false)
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

fn looks_like_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|character| !character.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']'))
    )
}

fn has_json_extension(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    [".json", ".jsonl", ".ndjson"].iter().any(|extension| name.ends_with(extension))
}

/// The first bytes, and a reader that still starts with them.
fn peek(mut bytes: Bytes) -> Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

struct Counted {
    file: Bytes,
    progress: Progress,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        (self.progress)(count as u64);
        Ok(count)
    }
}

struct Gzip(MultiGzDecoder<Bytes>);

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("the gzip data is truncated or damaged ({error})"))
        })
    }
}
