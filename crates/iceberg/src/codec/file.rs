//! Data files: a manifest's entry as a [`DataFile`], and back.

use std::collections::HashMap;
use std::sync::Arc;

use lakelatch_core::types::DataType;
use lakelatch_core::{
    CodecResult, ColumnStats, DataFile, Datum, FileDetails, FormerPartition, KeyRange,
    PartitionValues, Schema, SchemaId, Transform, invalid, quote, unsupported,
};

use crate::codec::manifest::{ContentFile, Entry};
use crate::codec::metadata::Metadata;
use crate::codec::partitioning::{Part, Partitioning, StoredPartition};
use crate::codec::primitive::{Primitive, is_nan};
use crate::codec::{address, schema};

const PARQUET: &str = "PARQUET";

/// Turns the entries of one partitioning into files of the table as it is now.
#[derive(Debug)]
pub struct FileDecoder<'a> {
    metadata: &'a Metadata,
    schema_id: SchemaId,
    /// For each part of the present partitioning, the same in the stored one. There are none if a
    /// stored partition cannot stand for a present one.
    present: Option<Vec<&'a Part>>,
    identities: Vec<&'a Part>,
    nulls: PartitionValues,
}

impl<'a> FileDecoder<'a> {
    /// For files of the `stored` partitioning, in a table whose new files get the `present` one.
    pub fn new(metadata: &'a Metadata, present: &Partitioning, stored: &'a Partitioning) -> Self {
        let is_same = |one: &Part, other: &Part| {
            (one.source_id, one.transform) == (other.source_id, other.transform)
        };
        let identities: Vec<_> =
            stored.active().filter(|part| part.transform == Transform::Identity).collect();
        // A file may lack a column whose value its partition has, so none of those may get lost.
        let keeps_identities =
            identities.iter().all(|it| present.active().any(|own| is_same(own, it)));
        let same = present.active().map(|own| stored.active().find(|it| is_same(own, it)));
        Self {
            metadata,
            schema_id: schema::id_of(metadata.current_schema_id, present.spec.spec_id),
            present: same.collect::<Option<_>>().filter(|_| keeps_identities),
            identities,
            nulls: present.active().map(|_| None).collect(),
        }
    }

    /// The data file of a [live](crate::codec::manifest::live_entries) entry, without its deletes.
    pub fn decode(&self, entry: &Entry) -> CodecResult<DataFile> {
        let stored = &entry.file;
        let path = address::relative(&self.metadata.location, &stored.path)?;
        let mut file =
            DataFile::new(path, stored.size, stored.rows, self.schema_id, self.nulls.clone());
        let value = |part: &&Part| datum_in(part, &stored.partition);
        match &self.present {
            Some(parts) => file.partition = parts.iter().map(value).collect::<CodecResult<_>>()?,
            None => {
                let values = self.identities.iter().map(|part| Ok((part.source_id, value(part)?)));
                let identity_values = values.collect::<CodecResult<_>>()?;
                file.former_partition = Some(Arc::new(FormerPartition { identity_values }));
            }
        }
        if self.metadata.format_version > 2 {
            file.first_row_id = entry.first_row_id;
            file.min_sequence_number = entry.sequence_number.unwrap_or(0);
        }
        file.details = stored.clone();
        Ok(file)
    }
}

/// The record of a new file in the table at `location`, which was `written` with some schema.
pub fn encode(
    location: &str,
    partitioning: &Partitioning,
    file: &DataFile,
    written: &Schema,
) -> CodecResult<ContentFile> {
    let misfit = || invalid!("data file {} is not in a partition of the table", quote(file.name()));
    if file.former_partition.is_some() || file.partition.len() != partitioning.active().count() {
        return Err(misfit());
    }
    let partition = partitioning.active().zip(file.partition.iter()).map(|(part, value)| {
        let value = value.as_ref().map(|value| part.result.scalar_of(value).ok_or_else(misfit));
        Ok((part.field_id, value.transpose()?))
    });
    let mut record = ContentFile {
        path: address::absolute(location, file.path.as_str()),
        format: PARQUET.into(),
        partition: partition.collect::<CodecResult<_>>()?,
        rows: file.rows,
        size: file.size,
        ..ContentFile::default()
    };
    let types: HashMap<_, _> = scalar_columns(written).collect();
    for stats in file.details.column_stats(written)? {
        if let Some(primitive) = types.get(&stats.field_id) {
            add_stats(&mut record, &stats, *primitive);
        }
    }
    Ok(record)
}

/// Refuses a data or delete file that is not plain Parquet.
pub fn check_readable(file: &ContentFile) -> CodecResult<()> {
    if !file.format.eq_ignore_ascii_case(PARQUET) {
        let (path, format) = (quote(&file.path), quote(&file.format));
        return Err(unsupported!(
            "the file {path} in the format {format}; rewrite the table's files as Parquet"
        ));
    }
    match file.key_metadata.as_ref().filter(|key| !key.is_empty()) {
        Some(_) => Err(unsupported!("the encrypted file {}", quote(&file.path))),
        None => Ok(()),
    }
}

impl FileDetails for ContentFile {
    fn column_stats(&self, written: &Schema) -> CodecResult<Vec<ColumnStats>> {
        fn by_id<T>(pairs: &[(i32, T)]) -> HashMap<i32, &T> {
            pairs.iter().map(|(id, value)| (*id, value)).collect()
        }
        let (nulls, nans) = (by_id(&self.null_counts), by_id(&self.nan_counts));
        let bounds = [by_id(&self.lower_bounds), by_id(&self.upper_bounds)];
        let columns = scalar_columns(written).filter_map(|(field_id, primitive)| {
            // Iceberg's bounds leave out NaN, and ours must hold for every value.
            let is_bounded = !is_float(primitive) || nans.get(&field_id) == Some(&&0);
            let [min, max] = bounds.each_ref().map(|bounds| {
                let bound = primitive.parse_bound(bounds.get(&field_id).filter(|_| is_bounded)?)?;
                primitive.datum_of(&bound)
            });
            let null_count = nulls.get(&field_id).and_then(|count| (**count).try_into().ok());
            let is_known = min.is_some() || max.is_some() || null_count.is_some();
            is_known.then_some(ColumnStats { field_id, min, max, null_count })
        });
        Ok(columns.collect())
    }

    fn key_range(&self, _: &[DataType]) -> CodecResult<KeyRange> {
        Ok(KeyRange::default())
    }

    fn revision(&self) -> u128 {
        0
    }
}

fn scalar_columns(schema: &Schema) -> impl Iterator<Item = (i32, Primitive)> {
    schema.fields().iter().filter_map(|it| Some((it.id, Primitive::of(&it.data_type.kind)?)))
}

fn is_float(primitive: Primitive) -> bool {
    matches!(primitive, Primitive::Float | Primitive::Double)
}

fn add_stats(record: &mut ContentFile, stats: &ColumnStats, primitive: Primitive) {
    let id = stats.field_id;
    if let Some(nulls) = stats.null_count {
        record.value_counts.push((id, record.rows.cast_signed()));
        record.null_counts.push((id, nulls.cast_signed()));
    }
    let [lower, upper] = [&stats.min, &stats.max].map(|bound| primitive.scalar_of(bound.as_ref()?));
    let Some(bounds) = lower.zip(upper).map(<[_; 2]>::from) else { return };
    if bounds.iter().any(is_nan) {
        return;
    }
    // A NaN would be above our upper bound.
    record.nan_counts.extend(is_float(primitive).then_some((id, 0)));
    record.lower_bounds.push((id, primitive.bound_of(&bounds[0])));
    record.upper_bounds.push((id, primitive.bound_of(&bounds[1])));
}

fn datum_in(part: &Part, partition: &StoredPartition) -> CodecResult<Option<Datum>> {
    let Some(value) = part.value_in(partition)? else { return Ok(None) };
    part.result.datum_of(&value).map(Some).ok_or_else(|| match part.result {
        Primitive::Time => unsupported!(
            "a time finer than milliseconds in the partition field {}",
            quote(&part.name)
        ),
        _ => part.misfit(),
    })
}
