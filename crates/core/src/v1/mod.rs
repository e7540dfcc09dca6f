//! The encodings of Lakelatch's stored version 1. **They never change.**
//!
//! Users keep serialized tasks, and ledgers keep digests, for good. So these forms are apart from
//! the model, which is free to change around them.

mod former;
mod record;
pub mod row;
mod stats;

use lakelatch_protocol::Digest;

pub use self::former::FormerRecord;
pub use self::record::{FileMeta, FileRecord};
pub use self::stats::Stats;
use crate::{CodecResult, Datum, PartitionValues, Partitioner, Scope};

/// A partition as a binary row.
pub fn encode_partition(partitioner: &Partitioner, values: &[Option<Datum>]) -> Vec<u8> {
    row::encode(values, partitioner.types())
}

/// The partition in a binary row.
pub fn decode_partition(partitioner: &Partitioner, bytes: &[u8]) -> CodecResult<PartitionValues> {
    Ok(row::decode(bytes, partitioner.types()).map_err(|error| error.within("partition"))?.into())
}

/// The digest by which a job's ledger remembers which named partitions it has overwritten.
pub fn scope_digest(partitioner: &Partitioner, scope: &Scope) -> Digest {
    let mut bytes = Vec::new();
    for (columns, patterns) in &scope.patterns {
        let types: Vec<_> = columns.iter().map(|at| partitioner.types()[*at].clone()).collect();
        for values in patterns {
            bytes.extend(columns.iter().flat_map(|at| (*at as u32).to_be_bytes()));
            bytes.extend(row::encode(values, &types));
        }
    }
    Digest::of(&bytes)
}

/// Bytes in a serialized form.
mod base64_bytes {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
