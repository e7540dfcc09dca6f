//! Deletion vectors, and what Delta and Paimon say about where they lie.

use lakelatch_core::vector::{self, Positions, VectorFile, Width};
use lakelatch_delta::codec::vector::Vector;
use lakelatch_paimon::codec::manifest::{self, IndexEntry, VectorRange};

use crate::accepted;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut positions = Positions::from_iter((0..90).chain([70_000]));
    positions.optimize();
    let mut seeds =
        [Width::Bits32, Width::Bits64].map(|it| vector::encode(&positions, it).unwrap()).to_vec();
    let mut file = VectorFile::default();
    let (offset, length) = file.push(&seeds[0]).unwrap();
    seeds.push(file.finish().split_off(offset as usize));

    let place = r#"{"storageType":"u","pathOrInlineDv":"ab00000000000000000001","offset":1,"sizeInBytes":34,"cardinality":1}"#;
    seeds.push(place.into());
    let mut index = IndexEntry::default();
    (index.index_type, index.file_name) = (manifest::DELETION_VECTORS.into(), "index-1".into());
    index.vectors =
        Some(vec![VectorRange { file_name: "a".into(), offset, length, rows: Some(1) }]);
    seeds.push(crate::paimon::uncompressed(&manifest::encode_index(&vec![index; 9]).unwrap()));
    seeds
}

/// The input is a vector with or without its frame, Delta's record of one, or Paimon's index manifest.
pub(crate) fn run(bytes: &[u8]) -> bool {
    if let Some(positions) = accepted(vector::decode(vector::unframe(bytes).unwrap_or(bytes))) {
        let again = vector::decode(&vector::encode(&positions, Width::Bits64).unwrap()).unwrap();
        assert_eq!((again.len(), again.max()), (positions.len(), positions.max()));
        return true;
    }
    if let Ok(record) = serde_json::from_slice::<Vector>(bytes) {
        accepted(record.uri());
        return accepted(record.describe()).is_some();
    }
    let Some(entries) = accepted(manifest::decode_index(bytes)) else { return false };
    if let Some(bytes) = accepted(manifest::encode_index(&entries)) {
        assert_eq!(manifest::decode_index(&bytes).unwrap().len(), entries.len());
    }
    true
}
