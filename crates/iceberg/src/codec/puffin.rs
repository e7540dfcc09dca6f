//! Puffin files of deletion vectors.
//!
//! A manifest says where each vector is, so reading one needs nothing else of its file. The footer
//! is written for the readers that go by that.

use lakelatch_core::vector::{self, FRAME_SIZE, Positions, Width};
use lakelatch_core::{CodecResult, DeletionVector, VectorPlace, corrupt, quote, unsupported};
use serde_json::json;

use crate::codec::address;
use crate::codec::manifest::{ContentFile, FileContent};

const MAGIC: &[u8] = b"PFA1";
/// The id of the column of a row's position in its file.
const ROW_POSITION_ID: i32 = 2_147_483_645;

/// The file at the absolute `path` with a vector for each of some data files, and their records.
pub fn encode(
    path: &str,
    vectors: &[(&ContentFile, &Positions)],
) -> CodecResult<(Vec<ContentFile>, Vec<u8>)> {
    let (mut bytes, mut blobs, mut records) = (MAGIC.to_vec(), Vec::new(), Vec::new());
    for (data, positions) in vectors {
        let (offset, vector) = (bytes.len(), vector::encode(positions, Width::Bits64)?);
        let length = vector.len() + FRAME_SIZE as usize;
        check_size(offset + length)?;
        bytes.extend((vector.len() as u32).to_be_bytes());
        bytes.extend(&vector);
        bytes.extend(crc32fast::hash(&vector).to_be_bytes());
        let cardinality = positions.len().to_string();
        blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [ROW_POSITION_ID],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": length,
            "properties": {"referenced-data-file": data.path, "cardinality": cardinality},
        }));
        records.push(ContentFile {
            content: FileContent::PositionDeletes,
            path: path.into(),
            format: "PUFFIN".into(),
            partition: data.partition.clone(),
            rows: positions.len(),
            referenced_data_file: Some(data.path.clone()),
            content_offset: Some(offset as u64),
            content_size: Some(length as u64),
            ..ContentFile::default()
        });
    }
    let footer = json!({"blobs": blobs, "properties": {"created-by": "Lakelatch"}}).to_string();
    check_size(footer.len())?;
    let (footer_size, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
    bytes.extend([MAGIC, footer.as_bytes(), &footer_size, &flags, MAGIC].concat());
    records.iter_mut().for_each(|record| record.size = bytes.len() as u64);
    Ok((records, bytes))
}

/// Where the positions of a vector are, in the table at `location`.
pub fn describe(location: &str, vector: &ContentFile) -> CodecResult<DeletionVector> {
    let name = || quote(&vector.path);
    let size = vector.content_size.and_then(|size| size.checked_sub(FRAME_SIZE.into()));
    let (offset, size) = (vector.content_offset.zip(size))
        .ok_or_else(|| corrupt!("a deletion vector in {} has no offset or no size", name()))?;
    let (offset, size) = (offset.try_into().ok().zip(size.try_into().ok()))
        .ok_or_else(|| unsupported!("a deletion vector beyond the first 4 GiB of {}", name()))?;
    let place =
        VectorPlace::File { path: address::relative(location, &vector.path)?, offset, size };
    Ok(DeletionVector { place, rows: vector.rows })
}

fn check_size(bytes: usize) -> CodecResult<()> {
    let refusal = |_| unsupported!("over 2 GiB of deletion vectors in a commit; split the change");
    i32::try_from(bytes).map(drop).map_err(refusal)
}
