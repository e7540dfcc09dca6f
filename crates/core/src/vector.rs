//! Deletion vectors: which rows of a data file no longer count.
//!
//! A vector is a magic number and a Roaring bitmap of positions in the file. In a file of vectors,
//! each is framed by its size and its checksum.

use std::iter::Peekable;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lakelatch_protocol::storage::Path;
use roaring::RoaringBitmap;
pub use roaring::RoaringTreemap as Positions;
use serde::{Deserialize, Serialize};

use crate::{CodecResult, corrupt, unsupported};

const MAGIC_64: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const MAGIC_32: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
/// The first byte of a file of vectors.
const FILE_VERSION: u8 = 1;
/// Four bytes of size come before a vector, and four of checksum after it.
pub const FRAME_SIZE: u32 = 8;

/// Where the positions of a file's deleted rows are.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct DeletionVector {
    /// Where they are.
    pub place: VectorPlace,
    /// How many rows they delete.
    pub rows: u64,
}

/// Where the bitmap of a [`DeletionVector`] is stored.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum VectorPlace {
    /// In the table's metadata.
    Inline(Arc<[u8]>),
    /// In a file of vectors.
    File {
        /// The file.
        #[serde(with = "path_text")]
        path: Path,
        /// Where its frame begins.
        offset: u32,
        /// How many bytes it takes at most, without its frame.
        size: u32,
    },
}

impl DeletionVector {
    /// One that holds its positions itself.
    pub fn inline(positions: &Positions) -> Self {
        Self { place: VectorPlace::Inline(encode_64(positions).into()), rows: positions.len() }
    }
}

/// How many bits a stored position has.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Width {
    /// Paimon's default.
    Bits32,
    /// Delta's.
    Bits64,
}

fn encode_64(positions: &Positions) -> Vec<u8> {
    let mut bytes = MAGIC_64.to_vec();
    // Writing to memory cannot fail.
    positions.serialize_into(&mut bytes).ok();
    bytes
}

/// The bytes of a vector.
pub fn encode(positions: &Positions, width: Width) -> CodecResult<Vec<u8>> {
    if width == Width::Bits64 {
        return Ok(encode_64(positions));
    }
    let narrow =
        positions.iter().map(|position| Some(i32::try_from(position).ok()?.cast_unsigned()));
    let narrow: Option<RoaringBitmap> = narrow.collect();
    let narrow = narrow.ok_or_else(|| unsupported!("deleting from a file of over 2^31 rows"))?;
    let mut bytes = MAGIC_32.to_vec();
    narrow.serialize_into(&mut bytes).ok();
    Ok(bytes)
}

/// Whether a vector's positions have 64 bits.
pub fn is_wide(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC_64)
}

/// The positions in a vector of either width.
pub fn decode(bytes: &[u8]) -> CodecResult<Positions> {
    let positions = match bytes.split_first_chunk() {
        Some((&MAGIC_64, bitmap)) => Positions::deserialize_from(bitmap).ok(),
        Some((&MAGIC_32, bitmap)) => RoaringBitmap::deserialize_from(bitmap)
            .ok()
            .map(|it| Positions::from_bitmaps((!it.is_empty()).then_some((0, it)))),
        _ => None,
    };
    positions.ok_or_else(|| corrupt!("it is not a bitmap in the portable format"))
}

/// The vector in the frame with which `framed` begins.
pub fn unframe(framed: &[u8]) -> CodecResult<&[u8]> {
    let vector = framed.split_first_chunk().and_then(|(size, rest)| {
        let (bytes, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
        (u32::from_be_bytes(*rest.first_chunk()?) == crc32fast::hash(bytes)).then_some(bytes)
    });
    vector.ok_or_else(|| corrupt!("its size or its checksum does not match"))
}

/// A file of vectors that is being put together.
#[derive(Debug)]
pub struct VectorFile(Vec<u8>);

impl Default for VectorFile {
    fn default() -> Self {
        Self(vec![FILE_VERSION])
    }
}

impl VectorFile {
    /// Adds a vector, and returns the offset of its frame and its own size.
    pub fn push(&mut self, vector: &[u8]) -> CodecResult<(u32, u32)> {
        let offset = self.0.len();
        if i32::try_from(offset + vector.len() + FRAME_SIZE as usize).is_err() {
            return Err(unsupported!(
                "over 2 GiB of deletion vectors in a commit; split the change"
            ));
        }
        self.0.extend((vector.len() as u32).to_be_bytes());
        self.0.extend(vector);
        self.0.extend(crc32fast::hash(vector).to_be_bytes());
        Ok((offset as u32, vector.len() as u32))
    }

    /// The file's bytes.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// Leads from the numbers of a file's live rows, which must ascend, to their positions in it.
pub struct LiveRows {
    deleted: Peekable<roaring::treemap::IntoIter>,
    passed: u64,
}

impl LiveRows {
    /// Those of a file with these deleted rows.
    pub fn new(deleted: Positions) -> Self {
        Self { deleted: deleted.into_iter().peekable(), passed: 0 }
    }

    /// The position of the row that has `live` live rows before it.
    pub fn position(&mut self, live: u64) -> u64 {
        while self.deleted.next_if(|deleted| deleted - self.passed <= live).is_some() {
            self.passed += 1;
        }
        live.saturating_add(self.passed)
    }
}

impl std::fmt::Debug for LiveRows {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("LiveRows").field("passed", &self.passed).finish_non_exhaustive()
    }
}

/// Positions in a serialized form, for `#[serde(with)]`.
pub mod positions_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Engine, Positions, STANDARD};

    /// Writes them as a vector in Base64.
    pub fn serialize<S: Serializer>(positions: &Positions, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(super::encode_64(positions)))
    }

    /// Reads them back.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Positions, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(from)?).map_err(Error::custom)?;
        super::decode(&bytes).map_err(Error::custom)
    }
}

mod path_text {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Path;

    pub(super) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(path.as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Path, D::Error> {
        Path::parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_rows_are_counted_past_the_deleted_ones() {
        let mut rows = LiveRows::new(Positions::from([0, 1, 3, 6]));
        assert_eq!([0, 1, 2, 3].map(|live| rows.position(live)), [2, 4, 5, 7]);
    }

    #[test]
    fn a_framed_vector_is_read_back_and_no_changed_bit_passes() {
        let positions = Positions::from([0, 7, 70_000]);
        for width in [Width::Bits32, Width::Bits64] {
            let mut file = VectorFile::default();
            let (offset, size) = file.push(&encode(&positions, width).unwrap()).unwrap();
            let mut framed = file.finish().split_off(offset as usize);
            assert_eq!(framed.len() as u32, size + FRAME_SIZE);
            assert_eq!(unframe(&framed).and_then(decode).unwrap(), positions);
            for bit in 0..framed.len() * 8 {
                framed[bit / 8] ^= 1 << (bit % 8);
                assert!(unframe(&framed).and_then(decode).is_err(), "bit {bit}");
                framed[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }

    #[test]
    fn a_narrow_vector_refuses_a_position_that_java_takes_for_negative() {
        assert!(encode(&Positions::from([1 << 31]), Width::Bits32).is_err());
    }
}
