//! The Avro schemas that we write. The writers of records follow their order.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use lakelatch_avro::KnownSchema;
use serde_json::{Value, json};

use crate::codec::partitioning::Part;
use crate::codec::primitive::Primitive;

/// Stands for the fields of the partition in the text of an entry's schema.
const PARTITION: &str = "PARTITION";
const NAME_BYTES_MAX: usize = 200;

/// That of a manifest list, as text and parsed.
pub(super) fn list(format_version: u8) -> &'static (String, KnownSchema) {
    static BOTH: LazyLock<[(String, KnownSchema); 2]> = LazyLock::new(|| {
        [false, true]
            .map(|it| list_json(it).to_string())
            .map(|it| (it.clone(), KnownSchema::new(it)))
    });
    &BOTH[usize::from(format_version > 2)]
}

/// That of a manifest whose partitions have these parts.
pub(super) fn entry(format_version: u8, parts: &[Part]) -> String {
    static BOTH: LazyLock<[String; 2]> =
        LazyLock::new(|| [false, true].map(|it| entry_json(it).to_string()));
    let mut taken = BTreeSet::new();
    let fields = parts.iter().map(|part| {
        let mut name = avro_name(&part.name);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let mut field = optional(part.field_id, &name, avro_type(part));
        if name != part.name {
            field["iceberg-field-name"] = part.name.as_str().into();
        }
        field
    });
    let fields = Value::from_iter(fields).to_string();
    BOTH[usize::from(format_version > 2)].replacen(&format!("{PARTITION:?}"), &fields, 1)
}

fn list_json(has_row_ids: bool) -> Value {
    let summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", array(508, record("r508", summary))),
        optional(519, "key_metadata", "bytes"),
    ];
    fields.extend(has_row_ids.then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}

fn entry_json(has_row_ids: bool) -> Value {
    let mut file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", PARTITION)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(108, "column_sizes", map(117, "long")),
        optional(109, "value_counts", map(119, "long")),
        optional(110, "null_value_counts", map(121, "long")),
        optional(137, "nan_value_counts", map(138, "long")),
        optional(125, "lower_bounds", map(126, "bytes")),
        optional(128, "upper_bounds", map(129, "bytes")),
        optional(131, "key_metadata", "bytes"),
        optional(132, "split_offsets", array(133, "long")),
        optional(135, "equality_ids", array(136, "int")),
        optional(140, "sort_order_id", "int"),
    ];
    file.extend(has_row_ids.then(|| optional(142, "first_row_id", "long")));
    file.push(optional(143, "referenced_data_file", "string"));
    if has_row_ids {
        file.push(optional(144, "content_offset", "long"));
        file.push(optional(145, "content_size_in_bytes", "long"));
    }
    let fields = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", file)),
    ];
    record("manifest_entry", fields)
}

fn required(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

fn optional(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: impl Into<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields.into()})
}

fn array(element_id: i32, items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into(), "element-id": element_id})
}

/// A map by the ids of columns. The id of its values follows that of its keys.
fn map(key_id: i32, values: &str) -> Value {
    let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", values)];
    let items = record(&format!("k{key_id}_v{}", key_id + 1), pair);
    json!({"type": "array", "items": items, "logicalType": "map"})
}

fn avro_type(part: &Part) -> Value {
    let name = format!("fixed_{}", part.field_id.unsigned_abs());
    let mut fixed = json!({"type": "fixed", "name": name, "size": part.result.fixed_size()});
    match part.result {
        Primitive::Binary => "bytes".into(),
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Primitive::Timestamp { zoned, has_nanos } => {
            let logical = if has_nanos { "timestamp-nanos" } else { "timestamp-micros" };
            json!({"type": "long", "logicalType": logical, "adjust-to-utc": zoned})
        }
        Primitive::Decimal { precision, scale } => {
            fixed["logicalType"] = "decimal".into();
            (fixed["precision"], fixed["scale"]) = (precision.into(), scale.into());
            fixed
        }
        Primitive::Uuid => {
            fixed["logicalType"] = "uuid".into();
            fixed
        }
        Primitive::Fixed(_) => fixed,
        named_alike => named_alike.to_string().into(),
    }
}

/// Escapes what Avro does not allow in a name. Readers go by the id.
fn avro_name(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if character.is_ascii_alphanumeric() || character == '_' {
            escaped.push(character);
        } else {
            // Writing to a string cannot fail.
            let _ = write!(escaped, "_x{:X}", u32::from(character));
        }
    }
    if !escaped.starts_with(|first: char| !first.is_ascii_digit()) {
        escaped.insert(0, '_');
    }
    escaped.truncate(NAME_BYTES_MAX);
    escaped
}
