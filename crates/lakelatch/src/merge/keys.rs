//! A summary of a source's keys, which tells most new files that cannot match from those that may.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use lakelatch_core::{Error, Result};
use lakelatch_data::failed;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Base;
use crate::read::statistics::Statistics;

/// The hashes of this many keys take 8 MiB.
const HASHES_MAX: usize = 1 << 20;

/// The keys of a merge's source: each column's bounds, and the hashes of up to 2^20 keys.
///
/// It errs only towards a match. Keys with a null are left out, since they match nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceKeys {
    pub(super) columns: Vec<usize>,
    /// For each column, in Arrow's row format, which sorts as the values do. Empty without keys.
    bounds: Vec<(Vec<u8>, Vec<u8>)>,
    /// Absent once there are too many.
    hashes: Option<Vec<u64>>,
    /// Whether keys may be equal although their values in the table's types are not.
    is_open: bool,
}

impl SourceKeys {
    /// No keys yet, for these columns of the table. Without columns, every row may match.
    pub fn new(columns: impl IntoIterator<Item = usize>) -> Self {
        let columns: Vec<_> = columns.into_iter().collect();
        Self { is_open: columns.is_empty(), columns, bounds: Vec::new(), hashes: Some(Vec::new()) }
    }

    /// Those of a change without a source, which no row matches.
    pub fn none() -> Self {
        Self { is_open: false, ..Self::new([]) }
    }

    /// Adds keys of the source, as one array for each column. `schema` is the table's.
    pub fn add(&mut self, schema: &Schema, keys: &[ArrayRef]) -> Result<()> {
        let fields = schema.project(&self.columns).map_err(Error::invalid)?.fields().clone();
        if keys.len() != fields.len() || keys.iter().any(|key| key.len() != keys[0].len()) {
            return Err(Error::invalid("give one array for each key column, all of one length"));
        }
        let pairs = || keys.iter().zip(fields.iter().map(|field| field.data_type()));
        // A value that the table's type cannot hold becomes null: no row of the table equals it.
        let fitted = pairs().map(|(key, target)| {
            casts_equal_values_exactly(key.data_type(), target).then(|| cast(key, target).ok())?
        });
        let Some(fitted) = fitted.collect::<Option<Vec<_>>>().filter(|_| !self.is_open) else {
            self.is_open = true;
            return Ok(());
        };
        let encoded = Encoded::new(&fitted)?;
        let bounds = encoded.columns.iter().filter_map(|column| {
            let values = || encoded.whole.iter().map(|row| column.row(*row).data());
            Some((values().min()?.to_vec(), values().max()?.to_vec()))
        });
        let hashes = Some(encoded.hashes().collect());
        self.extend(Self { columns: Vec::new(), bounds: bounds.collect(), hashes, is_open: false });
        Ok(())
    }

    /// Adds the keys of another part of the same source.
    pub fn extend(&mut self, other: Self) {
        self.is_open |= other.is_open;
        let hashes = self.hashes.take().zip(other.hashes);
        self.hashes = hashes.filter(|(own, more)| own.len() + more.len() <= HASHES_MAX).map(
            |(mut own, more)| {
                own.extend(more);
                own
            },
        );
        if self.bounds.is_empty() {
            self.bounds = other.bounds;
            return;
        }
        for ((min, max), (lower, upper)) in self.bounds.iter_mut().zip(other.bounds) {
            *min = lower.min(std::mem::take(min));
            *max = upper.max(std::mem::take(max));
        }
    }

    /// The file groups of `base` that may hold one of the keys, by their statistics.
    pub fn candidates(&self, base: &Base) -> Result<Vec<usize>> {
        let columns = self.columns.iter().map(|column| base.statistics(*column));
        let (columns, mut found) = (columns.collect::<Result<Vec<_>>>()?, Vec::new());
        for (index, file_group) in base.file_groups().iter().enumerate() {
            found.extend(self.may_lie_in(&columns, index, file_group.rows())?.then_some(index));
        }
        Ok(found)
    }

    /// Whether a file group with `rows` rows may hold one of the keys, by each key column's
    /// statistics.
    fn may_lie_in(&self, columns: &[Statistics], file_group: usize, rows: u64) -> Result<bool> {
        if self.is_open {
            return Ok(true);
        }
        for ((lowest, highest), Statistics { min, max, null_counts }) in
            self.bounds.iter().zip(columns)
        {
            let (min, max) = (min.slice(file_group, 1), max.slice(file_group, 1));
            if (null_counts.is_valid(file_group) && null_counts.value(file_group) == rows)
                || (min.is_valid(0) && encode(&min)?.row(0).data() > &highest[..])
                || (max.is_valid(0) && encode(&max)?.row(0).data() < &lowest[..])
            {
                return Ok(false);
            }
        }
        Ok(!self.bounds.is_empty())
    }

    /// The hashes for lookups, if they stand for all keys.
    pub(super) fn take_hashes(&mut self) -> Option<Hashes> {
        let mut hashes = self.hashes.take().filter(|_| !self.is_open)?;
        hashes.sort_unstable();
        Some(Hashes(hashes))
    }
}

/// Sorted hashes of all of a source's keys.
#[derive(Debug)]
pub(super) struct Hashes(Vec<u64>);

impl Hashes {
    /// Whether a batch of the table's key columns may hold one of the keys.
    pub(super) fn may_match(&self, keys: &RecordBatch) -> Result<bool> {
        Ok(Encoded::new(keys.columns())?.hashes().any(|hash| self.0.binary_search(&hash).is_ok()))
    }
}

struct Encoded {
    columns: Vec<Rows>,
    /// The rows that have no null.
    whole: Vec<usize>,
}

impl Encoded {
    fn new(keys: &[ArrayRef]) -> Result<Self> {
        let nulls = keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.nulls()));
        let rows = 0..keys.first().map_or(0, |key| key.len());
        Ok(Self {
            columns: keys.iter().map(encode).collect::<Result<_>>()?,
            whole: rows.filter(|row| nulls.as_ref().is_none_or(|it| it.is_valid(*row))).collect(),
        })
    }

    fn hashes(&self) -> impl Iterator<Item = u64> {
        self.whole.iter().map(|row| {
            let values = self.columns.iter().map(|column| column.row(*row).data());
            values.fold(0, |seed, value| xxh3_64_with_seed(value, seed))
        })
    }
}

fn encode(values: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())]);
    converter.and_then(|it| it.convert_columns(std::slice::from_ref(values))).map_err(failed)
}

/// Whether a `source` value that SQL takes as equal to a `target` value is cast to just that value.
/// It is not so for floats, nor between kinds: `1` may equal both `'1'` and `'01'`.
fn casts_equal_values_exactly(source: &DataType, target: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Boolean, Date32, LargeBinary, Time32, Timestamp};
    let is_exact_number = |it: &DataType| it.is_numeric() && !it.is_floating();
    match (source, target) {
        (DataType::Dictionary(_, values), _) => casts_equal_values_exactly(values, target),
        (Binary | LargeBinary | BinaryView, Binary) => true,
        (_, Boolean | Date32 | Time32(_)) => source == target,
        (Timestamp(unit, zone), Timestamp(stored, stored_zone)) => {
            unit == stored && zone.is_some() == stored_zone.is_some()
        }
        _ => {
            (is_exact_number(source) && is_exact_number(target))
                || (source.is_string() && target.is_string())
        }
    }
}
