//! The values of Kafka's records: plain JSON, and changes in Debezium's envelope.

use lakelatch_input::{InputOptions, MessageDecoder};
use lakelatch_kafka::debezium::Reader;
use serde_json::json;
use serde_json::value::RawValue;

use crate::input::TABLE;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let decimal = "org.apache.kafka.connect.data.Decimal";
    let fields = json!([
        {"field": "h", "name": decimal, "parameters": {"scale": "2"}},
        {"field": "i", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "l", "name": "io.debezium.time.Date"},
        {"field": "m", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "a b", "type": "array", "items": {"type": "bytes"}},
    ]);
    let row = json!({
        "id": 1, "h": "AeI=", "i": {"scale": 1, "value": "AeI="}, "l": 1, "m": 2, "a b": ["/w=="],
    });
    let payload = json!({"op": "u", "before": {"id": 2}, "after": row});
    let schema = json!({"fields": [{"field": "after", "fields": fields}]});
    let values = [json!({"schema": schema, "payload": payload}), json!({"op": "d", "before": row})];
    values.iter().map(|value| value.to_string().into()).collect()
}

pub(crate) fn run(bytes: &[u8]) -> bool {
    let change = Reader::with_key(&["id"], &[]).change(bytes);
    let mut values = vec![bytes];
    for row in
        change.iter().flat_map(|it| [it.deleted.as_deref(), it.upserted.as_deref()]).flatten()
    {
        serde_json::from_str::<&RawValue>(row).unwrap();
        values.push(row.as_bytes());
    }
    let mut decoder = MessageDecoder::new(TABLE.clone(), &InputOptions::default()).unwrap();
    let decoded = decoder.decode(&values).unwrap();
    assert_eq!(decoded.rows.num_rows() + decoded.faults.len(), values.len());
    change.is_ok()
}
