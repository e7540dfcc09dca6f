//! Files that are compressed as a whole, with gzip or zstd.

use std::fs::File;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

use crate::Source;
use crate::open::Bytes;

/// How the names of such files end.
pub const COMPRESSED_ENDINGS: [&str; 3] = [".gz", ".zst", ".zstd"];

/// The name that a file would have if it were decompressed.
pub fn uncompressed_name(name: &str) -> &str {
    COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // A frame of data, or one to skip, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    pub(crate) fn decompress(self, packed: Bytes) -> io::Result<Bytes> {
        let bytes: Bytes = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::new(packed)?),
        };
        Ok(Box::new(Unpacked(self, bytes)))
    }
}

struct Unpacked(Compression, Bytes);

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| {
            let message = format!("the {} data is truncated or damaged ({error})", self.0.name());
            io::Error::new(error.kind(), message)
        })
    }
}

/// Whether `packed` is the packed form of `plain`, as `gzip --keep` leaves it. A file that cannot be
/// read is not, and its fault is reported when its rows are read.
pub(crate) fn decompresses_to(packed: &Source, plain: &Source) -> bool {
    let compare = || -> io::Result<bool> {
        let (packed, plain, mut head) = (packed.local()?, plain.local()?, [0; 4]);
        File::open(packed.path())?.read_exact(&mut head)?;
        let Some(compression) = Compression::of(&head) else { return Ok(false) };
        let mut files: [Bytes; 2] = [
            compression.decompress(Box::new(File::open(packed.path())?))?,
            Box::new(File::open(plain.path())?),
        ];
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
