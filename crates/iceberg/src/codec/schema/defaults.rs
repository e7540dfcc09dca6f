//! The default values of fields. Iceberg's spec: "JSON single-value serialization".

use lakelatch_core::types::DataType;
use lakelatch_core::{CodecResult, Datum, datum_text, quote, unsupported};
use serde_json::Value;

use crate::codec::primitive::Primitive;

/// The `value` of a field whose type is stored as `kind`.
pub(super) fn decode(value: &Value, kind: &Value) -> CodecResult<Datum> {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let datum = kind.as_str().and_then(Primitive::parse).and_then(|primitive| {
        let datum = match primitive {
            Primitive::Uuid | Primitive::Fixed(_) | Primitive::Binary => {
                Datum::Bytes(hex::decode(text.replace('-', "")).ok()?)
            }
            _ => datum_text::parse(&text, &primitive.kind())?,
        };
        let fits = datum.fits(&DataType::nullable(primitive.kind()));
        (fits && primitive.scalar_of(&datum).is_some()).then_some(datum)
    });
    datum.ok_or_else(|| {
        unsupported!(
            "the initial default {}, which is no scalar that Lakelatch holds exactly; use an \
             engine that does",
            quote(&text)
        )
    })
}
