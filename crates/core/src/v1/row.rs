//! The binary row, which holds a list of scalars. Version 1 took it from Paimon's manifests.
//!
//! A big-endian field count comes first. Then, little-endian: a header with one null bit a
//! field, an 8-byte slot a field, and the values that do not fit their slots.

use crate::types::{DataType, TypeKind};
use crate::{CodecResult, Datum, NANOS_PER_MILLI, corrupt};

/// The row with no fields.
pub const EMPTY: [u8; 12] = [0; 12];

const PREFIX: usize = 4;
/// The header's first byte is the row kind, so null bits start after it.
const FIRST_NULL_BIT: usize = 8;
const INLINE_MARK: u8 = 0x80;

/// Encodes one value, or null, for each type.
///
/// A null takes no room beside its slot. Java's keys differ for wide decimals and timestamps, but
/// pypaimon encodes a partition anew when it deletes a file, and those bytes must match the add's.
///
/// # Panics
/// If the two lists differ in length. Each value must [fit](Datum::fits) its type.
pub fn encode(values: &[Option<Datum>], types: &[DataType]) -> Vec<u8> {
    assert_eq!(values.len(), types.len(), "a row needs one value for each type");
    let slots = PREFIX + header_size(types.len());
    let mut row = vec![0; slots + 8 * types.len()];
    row[..PREFIX].copy_from_slice(&(types.len() as u32).to_be_bytes());
    for (index, (value, data_type)) in values.iter().zip(types).enumerate() {
        let Some(value) = value else {
            let bit = FIRST_NULL_BIT + index;
            row[PREFIX + bit / 8] |= 1 << (bit % 8);
            continue;
        };
        let slot = encode_value(value, reserved_size(&data_type.kind), &mut row);
        row[slots + 8 * index..][..8].copy_from_slice(&slot.to_le_bytes());
    }
    row
}

/// Returns the value's slot, after appending to `row` what does not fit in it.
fn encode_value(value: &Datum, room: usize, row: &mut Vec<u8>) -> u64 {
    match *value {
        Datum::Boolean(value) => value.into(),
        Datum::TinyInt(value) => value.cast_unsigned().into(),
        Datum::SmallInt(value) => value.cast_unsigned().into(),
        Datum::Int(value) | Datum::Date(value) | Datum::Time(value) => value.cast_unsigned().into(),
        Datum::BigInt(value) => value.cast_unsigned(),
        Datum::Float(value) => value.to_bits().into(),
        Datum::Double(value) => value.to_bits(),
        Datum::String(ref text) => encode_bytes(text.as_bytes(), row),
        Datum::Bytes(ref bytes) => encode_bytes(bytes, row),
        Datum::Decimal(unscaled) if room == 0 => unscaled as u64,
        Datum::Decimal(unscaled) => {
            let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones()) as usize;
            let shortest = &unscaled.to_be_bytes()[(sign_bits - 1) / 8..];
            append(row, shortest, room) | shortest.len() as u64
        }
        Datum::Timestamp { millis, .. } if room == 0 => millis.cast_unsigned(),
        Datum::Timestamp { millis, nanos } => {
            append(row, &millis.to_le_bytes(), room) | u64::from(nanos)
        }
    }
}

fn encode_bytes(bytes: &[u8], row: &mut Vec<u8>) -> u64 {
    if bytes.len() >= 8 {
        return append(row, bytes, bytes.len().next_multiple_of(8)) | bytes.len() as u64;
    }
    let mut slot = [0; 8];
    slot[..bytes.len()].copy_from_slice(bytes);
    slot[7] = INLINE_MARK | bytes.len() as u8;
    u64::from_le_bytes(slot)
}

/// Appends `bytes`, padded to `room`, and returns their offset as the upper half of a slot.
fn append(row: &mut Vec<u8>, bytes: &[u8], room: usize) -> u64 {
    let start = row.len();
    row.extend_from_slice(bytes);
    row.resize(start + room.max(bytes.len()), 0);
    ((start - PREFIX) as u64) << 32
}

/// Decodes a row that must have exactly these types.
pub fn decode(bytes: &[u8], types: &[DataType]) -> CodecResult<Vec<Option<Datum>>> {
    let short = || corrupt!("a binary row of {} bytes is cut short", bytes.len());
    let (count, row) = bytes.split_first_chunk::<PREFIX>().ok_or_else(short)?;
    let count = u32::from_be_bytes(*count);
    if count as usize != types.len() {
        return Err(corrupt!("a binary row has {count} fields where {} belong", types.len()));
    }
    let header = header_size(types.len());
    let decode_field = |(index, data_type): (usize, &DataType)| {
        let slot = row.get(header + 8 * index..).and_then(<[u8]>::first_chunk).ok_or_else(short)?;
        let bit = FIRST_NULL_BIT + index;
        if row[bit / 8] & (1 << (bit % 8)) != 0 {
            return Ok(None);
        }
        let value = decode_value(slot, &data_type.kind, row);
        value.map(Some).ok_or_else(|| corrupt!("field {index} of a binary row is no {data_type}"))
    };
    types.iter().enumerate().map(decode_field).collect()
}

fn decode_value(slot: &[u8; 8], kind: &TypeKind, row: &[u8]) -> Option<Datum> {
    let word = u64::from_le_bytes(*slot);
    let low = word as u32;
    let outside = |length: u32| row.get((word >> 32) as usize..)?.get(..length as usize);
    let bytes = || match slot[7] & INLINE_MARK {
        0 => outside(low),
        _ => slot[..7].get(..usize::from(slot[7] & !INLINE_MARK)),
    };
    let wide = reserved_size(kind) > 0;
    Some(match kind {
        TypeKind::Boolean => Datum::Boolean(slot[0] != 0),
        TypeKind::TinyInt => Datum::TinyInt(word as i8),
        TypeKind::SmallInt => Datum::SmallInt(word as i16),
        TypeKind::Int => Datum::Int(word as i32),
        TypeKind::BigInt => Datum::BigInt(word as i64),
        TypeKind::Float => Datum::Float(f32::from_bits(low)),
        TypeKind::Double => Datum::Double(f64::from_bits(word)),
        TypeKind::Date => Datum::Date(word as i32),
        TypeKind::Time(_) => Datum::Time(word as i32),
        TypeKind::String | TypeKind::Char(_) | TypeKind::VarChar(_) => {
            Datum::String(str::from_utf8(bytes()?).ok()?.to_owned())
        }
        TypeKind::Bytes | TypeKind::Binary(_) | TypeKind::VarBinary(_) => {
            Datum::Bytes(bytes()?.to_vec())
        }
        TypeKind::Decimal { .. } if wide => {
            let (first, rest) = outside(low).filter(|bytes| bytes.len() <= 16)?.split_first()?;
            let sign = i128::from(first.cast_signed());
            Datum::Decimal(rest.iter().fold(sign, |high, &byte| high << 8 | i128::from(byte)))
        }
        TypeKind::Decimal { .. } => Datum::Decimal(word.cast_signed().into()),
        TypeKind::Timestamp { .. } if wide => {
            let millis = i64::from_le_bytes(*outside(8)?.first_chunk()?);
            (low < NANOS_PER_MILLI).then_some(Datum::Timestamp { millis, nanos: low })?
        }
        TypeKind::Timestamp { .. } => Datum::Timestamp { millis: word.cast_signed(), nanos: 0 },
        TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Row(_) => return None,
    })
}

fn header_size(fields: usize) -> usize {
    (FIRST_NULL_BIT + fields).div_ceil(64) * 8
}

/// The bytes that every value of a wide decimal or timestamp takes beside its slot.
fn reserved_size(kind: &TypeKind) -> usize {
    match kind {
        TypeKind::Decimal { precision: 19.., .. } => 16,
        TypeKind::Timestamp { precision: 4.., .. } => 8,
        _ => 0,
    }
}
