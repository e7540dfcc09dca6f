//! The folders of new data files. Manifests record paths and partitions, so no reader parses them.

use std::fmt::Write;

use lakelatch_core::types::TypeKind;
use lakelatch_core::{CodecResult, Datum, FileLayout, PartitionSpec, corrupt, quote};

use crate::codec::partitioning::Part;

/// The folder that holds all data files, in the folders of their partitions.
pub const DATA_FOLDER: &str = "data";

/// What a folder calls a null. Java's `null` could not be told from that text by a user.
const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
/// Names and values are cut to this, since a disk takes 255 bytes for both.
const TEXT_BYTES_MAX: usize = 100;

/// Folders such as `data/ts_day=2024-03-01/id_bucket=7`.
#[derive(Debug)]
pub(super) struct DataFolders(pub(super) Vec<Part>);

impl FileLayout for DataFolders {
    fn null_name(&self) -> &str {
        NULL_NAME
    }

    fn check_value(&self, _: &Datum, _: &TypeKind) -> CodecResult<()> {
        Ok(())
    }

    fn folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        let mut folder = String::from(DATA_FOLDER);
        for (((key, data_type), field), value) in spec.columns().zip(spec.fields()).zip(values) {
            let is_same =
                |it: &&Part| (it.source_id, it.transform) == (field.source_id, field.transform);
            let text = match value {
                None => NULL_NAME.into(),
                Some(Datum::Bytes(bytes)) => hex::encode(bytes),
                Some(value) => {
                    (field.transform.format_value(value, data_type)).ok_or_else(|| {
                        corrupt!("the partition value of {} is out of range", quote(key))
                    })?
                }
            };
            folder.push('/');
            escape(self.0.iter().find(is_same).map_or(key, |part| &part.name), &mut folder);
            folder.push('=');
            escape(&text, &mut folder);
        }
        Ok(folder)
    }

    fn new_folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String> {
        self.folder(spec, values)
    }

    fn bucket_folder(&self, _: i32) -> CodecResult<Option<String>> {
        Ok(None)
    }
}

fn escape(text: &str, out: &mut String) {
    let end = out.len() + TEXT_BYTES_MAX;
    for character in text.chars() {
        if out.len() >= end {
            break;
        }
        if character.is_ascii_alphanumeric() || "-._".contains(character) {
            out.push(character);
            continue;
        }
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            // Writing to a string cannot fail.
            let _ = write!(out, "%{byte:02X}");
        }
    }
}
