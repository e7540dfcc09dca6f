//! The container file: a header with the schema, then compressed blocks of records.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use lakelatch_core::{CodecError, CodecResult, corrupt, invalid, quote, unsupported};

use crate::{Reader, Shape, Writer};

/// The most that a manifest or a manifest list may hold once decompressed: 256 MiB.
const DECODED_BYTES_MAX: usize = 256 << 20;
const HEADER_KEYS_MAX: usize = 1024;

const MAGIC: &[u8] = b"Obj\x01";
/// Readers search for the marker only to split a file, which no one does to a manifest. A fixed
/// one makes the same entries give the same bytes.
const SYNC: &[u8; 16] = b"\x9c\x1f\xe4\x52\xb7\x0a\xd3\x68\x41\xfe\x85\x2d\xc9\x76\x13\xab";
const BLOCK_BYTES: usize = 64 << 10;
const ZSTD_LEVEL: i32 = 1;

/// How the blocks of a file are compressed.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Codec {
    /// Not at all.
    None,
    /// Deflate.
    Deflate,
    /// Snappy.
    Snappy,
    /// Zstandard.
    Zstd,
}

/// A schema that we write, parsed once so that reading our own files need not parse it.
#[derive(Debug)]
pub struct KnownSchema {
    text: String,
    shape: Option<Shape>,
}

impl KnownSchema {
    /// The schema with this JSON.
    pub fn new(text: String) -> Self {
        Self { shape: Shape::parse(text.as_bytes()).ok(), text }
    }
}

/// Builds a container file, a record at a time.
#[derive(Debug)]
pub struct ContainerWriter {
    codec: Codec,
    file: Writer,
    block: Writer,
    block_records: u64,
    decoded_bytes: usize,
}

impl ContainerWriter {
    /// A file whose header has only what Avro needs.
    pub fn new(format: &KnownSchema, codec: Codec) -> Self {
        Self::with_metadata(&format.text, codec, &[])
    }

    /// A file of records with the JSON `schema`, whose header also has these keys and values.
    pub fn with_metadata(schema: &str, codec: Codec, metadata: &[(&str, &str)]) -> Self {
        let name = match codec {
            Codec::None => "null",
            Codec::Deflate => "deflate",
            Codec::Snappy => "snappy",
            Codec::Zstd => "zstandard",
        };
        let mut file = Writer { buffer: MAGIC.to_vec(), overflowed: false };
        let header = [&[("avro.schema", schema), ("avro.codec", name)], metadata].concat();
        file.array(&header, |file, pair| {
            file.bytes(pair.0);
            file.bytes(pair.1);
        });
        file.buffer.extend_from_slice(SYNC);
        Self { codec, file, block: Writer::default(), block_records: 0, decoded_bytes: 0 }
    }

    /// Adds the record that `write` writes.
    pub fn record(&mut self, write: impl FnOnce(&mut Writer)) -> CodecResult<()> {
        write(&mut self.block);
        self.block_records += 1;
        if self.block.buffer.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// The size of the finished blocks, as stored and once decompressed.
    pub fn sizes(&self) -> (u64, u64) {
        (self.file.buffer.len() as u64, self.decoded_bytes as u64)
    }

    /// The file's bytes.
    pub fn finish(mut self) -> CodecResult<Vec<u8>> {
        if self.block_records > 0 {
            self.flush()?;
        }
        Ok(self.file.buffer)
    }

    fn flush(&mut self) -> CodecResult<()> {
        if self.block.overflowed {
            return Err(invalid!(
                "a size, count or id is beyond the format's limit of {}",
                i64::MAX
            ));
        }
        self.decoded_bytes += self.block.buffer.len();
        if self.decoded_bytes > DECODED_BYTES_MAX {
            return Err(too_large());
        }
        let data = compress(self.codec, &self.block.buffer)
            .map_err(|cause| invalid!("could not compress a manifest: {cause}"))?;
        self.file.count(std::mem::take(&mut self.block_records));
        self.file.bytes(data);
        self.file.buffer.extend_from_slice(SYNC);
        self.block.buffer.clear();
        Ok(())
    }
}

/// A container file whose header has been read.
#[derive(Debug)]
pub struct Container<'a> {
    header: Vec<(&'a [u8], &'a [u8])>,
    /// What follows the header's keys and values.
    rest: Reader<'a>,
}

impl<'a> Container<'a> {
    /// Reads the header.
    pub fn open(bytes: &'a [u8]) -> CodecResult<Self> {
        let body = bytes.strip_prefix(MAGIC).ok_or_else(|| match bytes {
            [b'O', b'R', b'C', ..] => unsupported!("manifests in ORC"),
            [b'P', b'A', b'R', b'1', ..] => unsupported!("manifests in Parquet"),
            _ => corrupt!("not an Avro file"),
        })?;
        let (mut header, mut rest) = (Vec::new(), Reader::new(body));
        rest.raw_items(|file| {
            if header.len() == HEADER_KEYS_MAX {
                return Err(corrupt!("the Avro header has over {HEADER_KEYS_MAX} keys"));
            }
            header.push((file.raw_bytes()?, file.raw_bytes()?));
            Ok(())
        })?;
        Ok(Self { header, rest })
    }

    /// The value that the header has for `key`.
    pub fn metadata(&self, key: &str) -> Option<&'a [u8]> {
        self.header.iter().rev().find(|(own, _)| *own == key.as_bytes()).map(|(_, value)| *value)
    }

    /// Decodes every record with `read`, by the schema in the header, which may be a `known` one.
    pub fn records<T>(
        self,
        known: Option<&KnownSchema>,
        mut read: impl FnMut(&mut Reader<'_>, &Shape) -> CodecResult<T>,
    ) -> CodecResult<Vec<T>> {
        let codec = self.codec()?;
        let schema = self.metadata("avro.schema");
        let schema = schema.ok_or_else(|| corrupt!("the Avro header has no schema"))?;
        let mut file = self.rest;
        let sync = file.take(SYNC.len())?;
        let parsed;
        let shape = match known {
            Some(KnownSchema { text, shape: Some(shape) }) if schema == text.as_bytes() => shape,
            _ => {
                parsed = Shape::parse(schema)?;
                &parsed
            }
        };
        let (mut records, mut room) = (Vec::new(), DECODED_BYTES_MAX);
        while !file.is_empty() {
            // A negative count becomes one that no block can hold.
            let count = file.raw_long()?.cast_unsigned();
            let data = file.raw_bytes()?;
            if file.take(SYNC.len())? != sync {
                return Err(corrupt!("an Avro block does not end with the file's marker"));
            }
            let block = decompress(codec, data, room)?;
            room = room.checked_sub(block.len()).ok_or_else(too_large)?;
            file.nested(&block, |block| {
                block.repeat(count, |block| {
                    block.charge(size_of::<T>())?;
                    read(block, shape).map(|record| records.push(record))
                })
            })?;
        }
        Ok(records)
    }

    fn codec(&self) -> CodecResult<Codec> {
        match self.metadata("avro.codec").unwrap_or(b"null") {
            b"null" => Ok(Codec::None),
            b"deflate" => Ok(Codec::Deflate),
            b"snappy" => Ok(Codec::Snappy),
            b"zstandard" => Ok(Codec::Zstd),
            other => Err(unsupported!("the Avro codec {}", quote(&String::from_utf8_lossy(other)))),
        }
    }
}

/// Decodes every record of a file whose header says nothing else of interest.
pub fn read_file<T>(
    bytes: &[u8],
    known: &KnownSchema,
    read: impl FnMut(&mut Reader<'_>, &Shape) -> CodecResult<T>,
) -> CodecResult<Vec<T>> {
    Container::open(bytes)?.records(Some(known), read)
}

fn compress(codec: Codec, data: &[u8]) -> io::Result<Cow<'_, [u8]>> {
    Ok(Cow::Owned(match codec {
        Codec::None => return Ok(Cow::Borrowed(data)),
        Codec::Deflate => {
            let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            encoder.write_all(data)?;
            encoder.finish()?
        }
        Codec::Snappy => [snap::raw::Encoder::new().compress_vec(data)?, crc(data).into()].concat(),
        Codec::Zstd => {
            let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
            // Avro has no checksum of its own, and a flipped bit could name another partition.
            compressor.include_checksum(true)?;
            compressor.compress(data)?
        }
    }))
}

/// Stops one byte past `room`, however much the data would inflate to.
fn decompress(codec: Codec, data: &[u8], room: usize) -> CodecResult<Cow<'_, [u8]>> {
    let damaged = |cause: io::Error| corrupt!("an Avro block does not decompress: {cause}");
    let mut block = Vec::new();
    let mut inflate =
        |decoder: &mut dyn Read| decoder.take(room as u64 + 1).read_to_end(&mut block);
    match codec {
        Codec::None => return Ok(Cow::Borrowed(data)),
        Codec::Deflate => inflate(&mut flate2::bufread::DeflateDecoder::new(data)),
        Codec::Zstd => {
            zstd::Decoder::with_buffer(data).and_then(|mut decoder| inflate(&mut decoder))
        }
        Codec::Snappy => {
            let (data, checksum) = data.split_last_chunk().unwrap_or((&[], &[0xff; 4]));
            if snap::raw::decompress_len(data).is_ok_and(|length| length > room) {
                return Err(too_large());
            }
            return match snap::raw::Decoder::new().decompress_vec(data) {
                Ok(block) if crc(&block) == *checksum => Ok(Cow::Owned(block)),
                Ok(_) => Err(corrupt!("an Avro block does not match its checksum")),
                Err(cause) => Err(damaged(cause.into())),
            };
        }
    }
    .map_err(damaged)?;
    Ok(Cow::Owned(block))
}

fn crc(data: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(data);
    crc.sum().to_be_bytes()
}

fn too_large() -> CodecError {
    unsupported!("a metadata file of over {} MiB once decompressed", DECODED_BYTES_MAX >> 20)
}
