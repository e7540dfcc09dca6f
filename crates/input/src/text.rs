//! A window of decoded text that slides over a file and counts lines.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::ROW_BYTES_MAX;
use crate::encoding::{detect, encoding_of};
use crate::error::{InputError, Result};
use crate::open::Bytes;

const CHUNK_BYTES: usize = 256 * 1024;

pub(crate) struct Text {
    bytes: Bytes,
    /// Absent while all has been ASCII, which leaves the encoding open.
    decoder: Option<Decoder>,
    note: Option<String>,
    chunk: Vec<u8>,
    window: String,
    start: usize,
    line: u64,
    ended: bool,
}

impl Text {
    pub(crate) fn new(bytes: Bytes, head: &[u8], given: Option<&'static Encoding>) -> Result<Self> {
        let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding);
        let stated = marked.or(given);
        // Zero bytes are valid UTF-8, so UTF-16 without a mark would pass for it.
        let guessed = (stated.is_none() && head.contains(&0)).then(|| detect(head)).transpose()?;
        let guessed = guessed.filter(|encoding| !encoding.is_ascii_compatible());
        let encoding = stated.or(guessed);
        let decoder = encoding.map(Encoding::new_decoder_with_bom_removal);
        let overruled = marked.filter(|marked| given.is_some_and(|given| given != *marked));
        let note = guessed.map(guess_note).or(overruled.map(|marked| {
            format!("has the byte order mark of {}, so --encoding has no effect", marked.name())
        }));
        let (chunk, window) = Default::default();
        Ok(Self { bytes, decoder, note, chunk, window, start: 0, line: 1, ended: false })
    }

    /// The text that is decoded and not yet consumed.
    pub(crate) fn rest(&self) -> &str {
        &self.window[self.start..]
    }

    /// The line on which [`Self::rest`] starts.
    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    /// Whether [`Self::rest`] reaches the end of the file.
    pub(crate) fn ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn consume(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    pub(crate) fn note(&self) -> Option<String> {
        self.note.clone()
    }

    /// Refuses a row of `bytes` bytes, or the start of one, if it is beyond the limit.
    pub(crate) fn check_row_size(&self, bytes: usize) -> Result<()> {
        if bytes <= ROW_BYTES_MAX {
            return Ok(());
        }
        let limit = ROW_BYTES_MAX >> 20;
        let message =
            format!("the row is longer than {limit} MiB; is a quote or bracket left open?");
        Err(InputError::new(message).at_line(self.line))
    }

    /// Decodes more, for a caller whose row does not end within [`Self::rest`].
    pub(crate) fn fill(&mut self) -> Result<()> {
        self.window.drain(..self.start);
        self.start = 0;
        self.check_row_size(self.window.len())?;
        // Doubling keeps the cost of scanning a long row again linear.
        let wanted = self.window.len().min(ROW_BYTES_MAX - self.window.len()).max(CHUNK_BYTES);
        self.chunk.clear();
        self.read(wanted)?;
        if self.decoder.is_none() && !self.chunk.is_ascii() {
            // Judge on a fixed stretch after the first such byte, wherever the chunk ends.
            let first = Encoding::ascii_valid_up_to(&self.chunk);
            self.read(CHUNK_BYTES)?;
            let end = self.chunk.len().min(first + CHUNK_BYTES);
            let sample = &self.chunk[first.saturating_sub(16)..end];
            let encoding = encoding_of(sample, self.ended && end == self.chunk.len())?;
            self.note = (encoding != UTF_8).then(|| guess_note(encoding));
            self.decoder = Some(encoding.new_decoder_without_bom_handling());
        }
        self.decode()
    }

    fn read(&mut self, wanted: usize) -> Result<()> {
        self.chunk.reserve(wanted);
        self.ended = self.bytes.by_ref().take(wanted as u64).read_to_end(&mut self.chunk)? < wanted;
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        let mut ascii = UTF_8.new_decoder_without_bom_handling();
        let decoder = self.decoder.as_mut().unwrap_or(&mut ascii);
        let room = decoder.max_utf8_buffer_length_without_replacement(self.chunk.len());
        self.window.reserve(room.unwrap_or_default());
        let (result, _) =
            decoder.decode_to_string_without_replacement(&self.chunk, &mut self.window, self.ended);
        if result == DecoderResult::InputEmpty {
            return Ok(());
        }
        let message = format!(
            "the text is not valid {}; mend this line, or pass the file's --encoding",
            decoder.encoding().name()
        );
        Err(InputError::new(message).at_line(self.line + count_lines(self.window.as_bytes())))
    }
}

fn guess_note(encoding: &'static Encoding) -> String {
    format!("not UTF-8, so read as {}; pass --encoding if that is wrong", encoding.name())
}

/// Counts line ends: LF, CRLF and CR.
pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', bytes)
        .filter(|&index| bytes[index] == b'\n' || bytes.get(index + 1) != Some(&b'\n'))
        .count() as u64
}
