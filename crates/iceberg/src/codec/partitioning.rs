//! A stored partition spec, with the types of its values.

use std::sync::Arc;

use lakelatch_core::{CodecError, CodecResult, Transform, corrupt, quote, unsupported};
use serde_json::Value;

use crate::codec::metadata::{Metadata, PartitionField, StoredSchema, StoredSpec};
use crate::codec::primitive::{Primitive, Scalar, is_nan};

/// A partition as a manifest holds it: values by the ids of their partition fields.
pub type StoredPartition = Vec<(i32, Option<Scalar>)>;

/// What is equal for the files of one partition, whichever types their columns had at the time.
pub type PartitionKey = Vec<Option<Vec<u8>>>;

/// One version of a table's partitioning.
#[derive(Clone, Debug)]
pub struct Partitioning {
    /// As the metadata has it.
    pub spec: StoredSpec,
    /// The parts that we can compute. The others have a transform or a source that we do not know.
    pub parts: Vec<Part>,
    /// The newest schema that has all its sources, or else the current one.
    pub schema: Arc<StoredSchema>,
}

/// One value of a partition.
#[derive(Clone, Debug)]
pub struct Part {
    /// What folders call it.
    pub name: String,
    /// The id by which manifests know it.
    pub field_id: i32,
    /// The id of its column.
    pub source_id: i32,
    /// What makes it of that column.
    pub transform: Transform,
    /// Its type.
    pub result: Primitive,
}

impl Partitioning {
    /// The one with this id. Each source has its type in the newest schema that has it.
    pub fn of(metadata: &Metadata, spec_id: i32) -> CodecResult<Self> {
        let spec = metadata.spec(spec_id)?.clone();
        let mut schemas: Vec<_> = metadata.schemas.iter().rev().collect();
        schemas.sort_by_key(|schema| schema.schema_id != metadata.current_schema_id);
        let part = |field: &PartitionField| {
            let (source_id, transform) = (field.source_id?, parse_transform(&field.transform)?);
            let source = schemas.iter().find_map(|schema| source_type(&schema.fields, source_id));
            let result = match transform {
                Transform::Identity | Transform::Truncate(_) => source?,
                Transform::Void => source.unwrap_or(Primitive::Int),
                Transform::Day => Primitive::Date,
                _ => Primitive::Int,
            };
            let (name, field_id) = (field.name.clone(), field.field_id);
            Some(Part { name, field_id, source_id, transform, result })
        };
        let parts: Vec<_> = spec.fields.iter().filter_map(part).collect();
        let has_sources = |schema: &&&Arc<StoredSchema>| {
            let mut parts = parts.iter().filter(|part| part.transform != Transform::Void);
            parts.all(|part| source_type(&schema.fields, part.source_id).is_some())
        };
        let schema = schemas.iter().find(has_sources).or(schemas.first());
        let schema = Arc::clone(schema.ok_or_else(|| corrupt!("the table has no schema"))?);
        Ok(Self { spec, parts, schema })
    }

    /// The parts that can be other than null. These are the partitioning in Lakelatch's model.
    pub fn active(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.transform != Transform::Void)
    }

    /// Whether all its files are in one partition.
    pub fn is_unpartitioned(&self) -> bool {
        self.spec.fields.iter().all(|field| field.transform == "void")
    }

    /// Refuses one whose manifests could be misread.
    ///
    /// Java, as of 1.12, puts a length before a partition's `fixed` value, which Avro does not have.
    /// Nothing in a manifest tells whether it has those, and either kind can pass for the other.
    pub fn check_readable(&self) -> CodecResult<()> {
        match self.active().find(|part| matches!(part.result, Primitive::Fixed(_))) {
            Some(part) => Err(unsupported!(
                "the partition field {} of the type {}, which Iceberg's libraries store in \
                 different ways; partition by a bucket of that column, or by plain BYTES",
                quote(&part.name),
                part.result
            )),
            None => Ok(()),
        }
    }

    /// Refuses one whose values we cannot both compute and store.
    pub fn check_known(&self) -> CodecResult<()> {
        self.check_readable()?;
        let is_known = |id| self.parts.iter().any(|part| part.field_id == id);
        match self.spec.fields.iter().find(|field| !is_known(field.field_id)) {
            Some(field) => Err(unsupported!(
                "the partition field {}, whose transform {} or whose column is unknown here; use \
                 the tool that made it",
                quote(&field.name),
                quote(&field.transform)
            )),
            None => Ok(()),
        }
    }

    /// The key of one of its partitions.
    pub fn key(&self, partition: &StoredPartition) -> CodecResult<PartitionKey> {
        self.check_known()?;
        let key = self.active().map(|part| {
            // Not all NaNs have the same bits.
            let bytes =
                |it: Scalar| if is_nan(&it) { Vec::new() } else { part.result.bound_of(&it) };
            Ok(part.value_in(partition)?.map(bytes))
        });
        key.collect()
    }
}

impl Part {
    /// Its value in a partition, [promoted](Primitive::promoted) to its present type.
    pub fn value_in(&self, partition: &StoredPartition) -> CodecResult<Option<Scalar>> {
        match partition.iter().find(|(id, _)| *id == self.field_id) {
            _ if self.transform == Transform::Void => Ok(None),
            Some((_, None)) => Ok(None),
            Some((_, Some(value))) => {
                self.result.promoted(value).map(Some).ok_or_else(|| self.misfit())
            }
            None => {
                Err(corrupt!("a file has no value for the partition field {}", quote(&self.name)))
            }
        }
    }

    pub(crate) fn misfit(&self) -> CodecError {
        corrupt!("a value of the partition field {} is no {}", quote(&self.name), self.result)
    }
}

/// The transform that a partition spec spells so.
pub fn parse_transform(text: &str) -> Option<Transform> {
    use Transform::{Day, Hour, Identity, Month, Void, Year};
    let text = text.to_ascii_lowercase();
    let Some((name, size)) = text.strip_suffix(']').and_then(|it| it.split_once('[')) else {
        return [Identity, Year, Month, Day, Hour, Void].into_iter().find(|it| it.name() == text);
    };
    let size = size.trim().parse::<i32>().ok().filter(|size| *size > 0)?.cast_unsigned();
    [Transform::Bucket(size), Transform::Truncate(size)].into_iter().find(|it| it.name() == name)
}

/// How a partition spec spells a transform.
pub fn spell_transform(transform: Transform) -> String {
    match transform {
        Transform::Bucket(size) | Transform::Truncate(size) => {
            format!("{}[{size}]", transform.name())
        }
        _ => transform.name().into(),
    }
}

/// The type of the scalar with this id, among `fields` or the structs in them.
fn source_type(fields: &[Value], id: i32) -> Option<Primitive> {
    fields.iter().find_map(|field| match field["id"] == id {
        true => Primitive::parse(field["type"].as_str()?),
        false => source_type(field["type"]["fields"].as_array()?, id),
    })
}
