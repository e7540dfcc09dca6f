//! A file's place under an older partitioning, as a serialized merge attempt holds it.

use serde::{Deserialize, Serialize};

use super::{base64_bytes, row};
use crate::types::{DataType, TypeKind};
use crate::{CodecResult, Datum, FormerPartition, corrupt};

/// A [`FormerPartition`] in a form that can be read back without its table.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct FormerRecord {
    /// The id of each field, and in SQL a type that holds its value.
    fields: Vec<(i32, String)>,
    /// The values, as a binary row.
    #[serde(with = "base64_bytes")]
    values: Vec<u8>,
}

impl FormerRecord {
    pub(super) fn of(former: &FormerPartition) -> Self {
        let (ids, values): (Vec<_>, Vec<_>) = former.identity_values.iter().cloned().unzip();
        let types: Vec<_> = values.iter().map(|value| type_of(value.as_ref())).collect();
        let fields = ids.into_iter().zip(types.iter().map(DataType::to_string)).collect();
        Self { fields, values: row::encode(&values, &types) }
    }

    pub(super) fn decode(&self) -> CodecResult<FormerPartition> {
        let types = self.fields.iter().map(|(_, text)| text.parse::<DataType>());
        let types = types.collect::<CodecResult<Vec<_>>>();
        let types = types.map_err(|cause| corrupt!("a former partition: {cause}"))?;
        let ids = self.fields.iter().map(|(id, _)| *id);
        Ok(FormerPartition {
            identity_values: ids.zip(row::decode(&self.values, &types)?).collect(),
        })
    }
}

fn type_of(value: Option<&Datum>) -> DataType {
    DataType::nullable(match value {
        None | Some(Datum::Boolean(_)) => TypeKind::Boolean,
        Some(Datum::TinyInt(_)) => TypeKind::TinyInt,
        Some(Datum::SmallInt(_)) => TypeKind::SmallInt,
        Some(Datum::Int(_)) => TypeKind::Int,
        Some(Datum::BigInt(_)) => TypeKind::BigInt,
        Some(Datum::Float(_)) => TypeKind::Float,
        Some(Datum::Double(_)) => TypeKind::Double,
        Some(Datum::Decimal(_)) => TypeKind::Decimal { precision: 38, scale: 0 },
        Some(Datum::String(_)) => TypeKind::String,
        Some(Datum::Bytes(_)) => TypeKind::Bytes,
        Some(Datum::Date(_)) => TypeKind::Date,
        Some(Datum::Time(_)) => TypeKind::Time(3),
        Some(Datum::Timestamp { .. }) => TypeKind::Timestamp { precision: 9, zoned: false },
    })
}
