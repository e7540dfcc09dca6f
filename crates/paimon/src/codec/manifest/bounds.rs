//! Taking the values of rows out of a file's entry: its bounds, and its lowest and highest key.
//!
//! Each binary row keeps its number of fields, and all become null. Every reader takes a null bound
//! for an unknown one. Files whose keys are all null seem to overlap, so a reader merges them.

use super::DataFileMeta;

/// A binary row begins with its number of fields, and then a byte for its kind.
const COUNT_SIZE: usize = 4;
const KIND_BITS: usize = 8;
const SLOT_SIZE: usize = 8;

impl DataFileMeta {
    /// Whether [`erase_bounds`](Self::erase_bounds) would change anything.
    pub fn has_bounds(&self) -> bool {
        let Self { min_key, max_key, key_stats: keys, value_stats: values, .. } = self;
        let of_stats = [&keys.min_values, &keys.max_values, &values.min_values, &values.max_values];
        [min_key, max_key].into_iter().chain(of_stats).any(|row| *row != nulls_like(row))
    }

    /// Leaves nothing that was copied from the file's rows. Its identity stays the same.
    pub fn erase_bounds(&mut self) {
        let Self { min_key, max_key, key_stats: keys, value_stats: values, .. } = self;
        let of_keys = [min_key, max_key, &mut keys.min_values, &mut keys.max_values];
        for row in of_keys.into_iter().chain([&mut values.min_values, &mut values.max_values]) {
            *row = nulls_like(row);
        }
    }
}

/// A row of nulls with as many fields as `row`, or with none if it is too short for its fields.
fn nulls_like(row: &[u8]) -> Vec<u8> {
    let stated = row.first_chunk().map_or(0, |count| u32::from_be_bytes(*count));
    let stated = if stated as usize <= row.len() / SLOT_SIZE { stated } else { 0 };
    let count = stated as usize;
    let header_size = (KIND_BITS + count).div_ceil(64) * 8;
    let mut nulls = stated.to_be_bytes().to_vec();
    nulls.resize(COUNT_SIZE + header_size + count * SLOT_SIZE, 0);
    for bit in KIND_BITS..KIND_BITS + count {
        nulls[COUNT_SIZE + bit / 8] |= 1 << (bit % 8);
    }
    nulls
}

#[cfg(test)]
mod tests {
    use super::nulls_like;
    use lakelatch_core::Datum;
    use lakelatch_core::types::{DataType, TypeKind};
    use lakelatch_core::v1::row;

    #[test]
    fn a_row_keeps_its_width_and_loses_its_values() {
        for count in [0, 1, 56, 57, 200] {
            let types = vec![DataType::not_null(TypeKind::String); count];
            let values = vec![Some(Datum::String("longer than a slot".into())); count];
            let nulls = row::encode(&vec![None; count], &types);
            assert_eq!(nulls_like(&row::encode(&values, &types)), nulls);
        }
        assert_eq!(nulls_like(&[0xff; 20]), row::EMPTY);
    }
}
