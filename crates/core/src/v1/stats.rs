//! The statistics of some columns, as binary rows.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{base64_bytes, row};
use crate::types::Field;
use crate::{CodecResult, ColumnStats, corrupt, quote};

/// Bounds and null counts of some columns.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Stats {
    /// A [binary row](row) of lower bounds; null where there is none.
    #[serde(with = "base64_bytes")]
    pub min_values: Vec<u8>,
    /// A [binary row](row) of upper bounds; null where there is none.
    #[serde(with = "base64_bytes")]
    pub max_values: Vec<u8>,
    /// Each column's number of nulls, where known.
    pub null_counts: Option<Vec<Option<i64>>>,
}

impl Stats {
    /// The statistics of no columns.
    pub fn empty() -> Self {
        Self {
            min_values: row::EMPTY.into(),
            max_values: row::EMPTY.into(),
            null_counts: Some(Vec::new()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::empty()
    }

    /// Encodes what is `known` about some `fields`. Also returns the names of those that it covers.
    pub fn encode(fields: &[Field], known: &[ColumnStats]) -> (Self, Vec<String>) {
        let known: HashMap<_, _> = known.iter().map(|stats| (stats.field_id, stats)).collect();
        let covered: Vec<_> =
            fields.iter().filter_map(|field| Some((field, *known.get(&field.id)?))).collect();
        let types: Vec<_> = covered.iter().map(|(field, _)| field.data_type.clone()).collect();
        let (lower, upper): (Vec<_>, Vec<_>) =
            covered.iter().map(|(_, it)| (it.min.clone(), it.max.clone())).unzip();
        let counts = covered.iter().map(|(_, it)| it.null_count?.try_into().ok());
        let stats = Self {
            min_values: row::encode(&lower, &types),
            max_values: row::encode(&upper, &types),
            null_counts: Some(counts.collect()),
        };
        (stats, covered.iter().map(|(field, _)| field.name.clone()).collect())
    }

    /// Decodes the statistics of the columns `names` among `fields`, or else of all.
    ///
    /// Without null counts there are none, since nothing then confirms which columns they cover.
    pub fn decode(
        &self,
        fields: &[Field],
        names: Option<&[String]>,
    ) -> CodecResult<Vec<ColumnStats>> {
        let covered: Vec<&Field> = match names {
            Some(names) => {
                let by_name: HashMap<_, _> =
                    fields.iter().map(|field| (&field.name, field)).collect();
                let find = |name: &String| {
                    by_name.get(name).copied().ok_or_else(|| {
                        corrupt!("there are statistics of an unknown column {}", quote(name))
                    })
                };
                names.iter().map(find).collect::<CodecResult<_>>()?
            }
            None => fields.iter().collect(),
        };
        let Some(counts) = self.null_counts.as_ref().filter(|it| it.len() == covered.len()) else {
            return Ok(Vec::new());
        };
        let types: Vec<_> = covered.iter().map(|field| field.data_type.clone()).collect();
        let (lower, upper) =
            (row::decode(&self.min_values, &types)?, row::decode(&self.max_values, &types)?);
        let columns = covered.iter().zip(lower.into_iter().zip(upper)).zip(counts);
        let columns = columns.map(|((field, (min, max)), count)| {
            let null_count = count.and_then(|count| count.try_into().ok());
            ColumnStats { field_id: field.id, min, max, null_count }
        });
        Ok(columns.collect())
    }
}
