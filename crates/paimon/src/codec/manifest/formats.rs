//! The Avro schemas that are written. Java reads fields by position, so their order is fixed.
//!
//! The fields that only the newest writers know are written only when a record has them, so that
//! our own files stay within what older readers have been seen to take.

use std::sync::LazyLock;

use lakelatch_avro::KnownSchema;
use serde_json::{Value, json};

pub(super) static MANIFEST: LazyLock<KnownSchema> = LazyLock::new(|| manifest(false));
pub(super) static MANIFEST_EXTENDED: LazyLock<KnownSchema> = LazyLock::new(|| manifest(true));
pub(super) static LIST: LazyLock<KnownSchema> = LazyLock::new(|| list(false));
pub(super) static LIST_EXTENDED: LazyLock<KnownSchema> = LazyLock::new(|| list(true));
pub(super) static INDEX: LazyLock<KnownSchema> = LazyLock::new(index);

fn manifest(extended: bool) -> KnownSchema {
    let mut file = vec![
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_ROW_COUNT", "long"),
        required("_MIN_KEY", "bytes"),
        required("_MAX_KEY", "bytes"),
        required("_KEY_STATS", stats("record__FILE__KEY_STATS")),
        required("_VALUE_STATS", stats("record__FILE__VALUE_STATS")),
        required("_MIN_SEQUENCE_NUMBER", "long"),
        required("_MAX_SEQUENCE_NUMBER", "long"),
        required("_SCHEMA_ID", "long"),
        required("_LEVEL", "int"),
        required("_EXTRA_FILES", array("string")),
        optional("_CREATION_TIME", json!({"type": "long", "logicalType": "timestamp-millis"})),
        optional("_DELETE_ROW_COUNT", "long"),
        optional("_EMBEDDED_FILE_INDEX", "bytes"),
        optional("_FILE_SOURCE", "int"),
        optional("_VALUE_STATS_COLS", array("string")),
        optional("_EXTERNAL_PATH", "string"),
        optional("_FIRST_ROW_ID", "long"),
        optional("_WRITE_COLS", array("string")),
    ];
    if extended {
        file.push(optional("_WRITE_COLS_SEQUENCES", array("long")));
    }
    top_record(vec![
        required("_VERSION", "int"),
        required("_KIND", "int"),
        required("_PARTITION", "bytes"),
        required("_BUCKET", "int"),
        required("_TOTAL_BUCKETS", "int"),
        required("_FILE", record("record__FILE", file)),
    ])
}

fn list(extended: bool) -> KnownSchema {
    let mut fields = vec![
        required("_VERSION", "int"),
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_NUM_ADDED_FILES", "long"),
        required("_NUM_DELETED_FILES", "long"),
        required("_PARTITION_STATS", stats("record__PARTITION_STATS")),
        required("_SCHEMA_ID", "long"),
        optional("_MIN_BUCKET", "int"),
        optional("_MAX_BUCKET", "int"),
        optional("_MIN_LEVEL", "int"),
        optional("_MAX_LEVEL", "int"),
        optional("_MIN_ROW_ID", "long"),
        optional("_MAX_ROW_ID", "long"),
    ];
    if extended {
        fields
            .extend([optional("_TOTAL_BUCKETS", "int"), optional("_EXTRA_FILES", array("string"))]);
    }
    top_record(fields)
}

fn index() -> KnownSchema {
    let range = vec![
        required("f0", "string"),
        required("f1", "int"),
        required("f2", "int"),
        optional("_CARDINALITY", "long"),
    ];
    let range = record("record__DELETIONS_VECTORS_RANGES", range);
    top_record(vec![
        required("_VERSION", "int"),
        required("_KIND", "int"),
        required("_PARTITION", "bytes"),
        required("_BUCKET", "int"),
        required("_INDEX_TYPE", "string"),
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_ROW_COUNT", "long"),
        optional("_DELETIONS_VECTORS_RANGES", array(json!(["null", range]))),
        optional("_EXTERNAL_PATH", "string"),
    ])
}

fn stats(name: &str) -> Value {
    let null_counts = optional("_NULL_COUNTS", array(json!(["null", "long"])));
    record(
        name,
        vec![required("_MIN_VALUES", "bytes"), required("_MAX_VALUES", "bytes"), null_counts],
    )
}

fn top_record(fields: Vec<Value>) -> KnownSchema {
    let mut record = record("record", fields);
    record["namespace"] = "org.apache.paimon.avro.generated".into();
    KnownSchema::new(record.to_string())
}

fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn array(items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into()})
}

fn required(name: &str, of: impl Into<Value>) -> Value {
    json!({"name": name, "type": of.into()})
}

fn optional(name: &str, of: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", of.into()], "default": null})
}
