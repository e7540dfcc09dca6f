//! Manifests, which list files, and manifest lists, which list a snapshot's manifests.
//!
//! Both are Avro files whose fields are known by their ids. Versions 1 to 3 are read, and 2 and 3
//! written.

mod avro_schemas;
mod entries;
mod list;
mod model;
pub mod tiers;

use lakelatch_avro::Codec;

pub use self::entries::{decode, encode};
pub use self::list::{assign_row_ids, decode_list, encode_list};
pub use self::model::{
    Content, ContentFile, Counts, Entry, FieldSummary, FileContent, Manifest, Status, live_entries,
};

/// Deflate is the codec that every reader has. Setting it up takes longer than writing a small file.
fn codec_for(records: usize) -> Codec {
    if records > 64 { Codec::Deflate } else { Codec::None }
}
