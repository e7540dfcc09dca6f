//! The metadata of a new table.

use lakelatch_core::types::{Field, check_new_names};
use lakelatch_core::{
    CodecResult, Options, PartitionSpec, TableSpec, Transform, invalid, quote, unsupported,
};
use serde_json::{Map, Value, json};

use crate::codec::metadata::{
    FIRST_PARTITION_ID, Metadata, PartitionField, StoredSchema, StoredSpec,
};
use crate::codec::partitioning::spell_transform;
use crate::codec::schema::new_types::NewTypes;
use crate::codec::schema::options::check_option;
use crate::codec::schema::{FORMAT_VERSION, declaration, describe};

/// The first version of a table's metadata, which has no snapshot.
pub fn first(
    table: &TableSpec,
    uuid: String,
    location: String,
    now_ms: i64,
) -> CodecResult<Metadata> {
    let TableSpec { fields, partition_keys, primary_key, options } = table;
    if !primary_key.is_empty() {
        return Err(unsupported!(
            "a primary key on an Iceberg table; leave it out, and merge rows by those columns"
        ));
    }
    check_new_names(fields)?;
    fields.iter().try_for_each(|field| field.data_type.check(0))?;
    let version = options.parsed(FORMAT_VERSION, "2 or 3", |text| {
        text.parse().ok().filter(|version| (2..=3).contains(version))
    });
    let format_version = version?.unwrap_or(2);
    let mut properties = options.0.clone();
    properties.remove(FORMAT_VERSION);
    properties.iter().try_for_each(|(key, value)| check_option(fields, key, value))?;
    properties.extend((1..).zip(fields).filter_map(|(id, field)| declaration(id, field)));

    let mut types = NewTypes { format_version, last_id: 0 };
    let other = Map::from_iter([("type".into(), "struct".into())]);
    let schema = StoredSchema { schema_id: 0, fields: types.fields(fields)?, other };
    let mut metadata = Metadata {
        format_version,
        table_uuid: uuid,
        location,
        last_updated_ms: now_ms,
        last_column_id: types.last_id,
        schemas: vec![schema.into()],
        partition_specs: vec![StoredSpec::default().into()],
        properties,
        next_row_id: (format_version > 2).then_some(0),
        other: Map::from_iter([("sort-orders".into(), json!([unsorted()]))]),
        ..Metadata::default()
    };
    let numbered = describe(&metadata, 0, &Options::default())?;
    let parts = partition_fields(numbered.fields(), partition_keys)?;
    metadata.last_partition_id = parts.last().map_or(FIRST_PARTITION_ID - 1, |it| it.field_id);
    metadata.partition_specs = vec![StoredSpec { spec_id: 0, fields: parts }.into()];
    describe(&metadata, 0, &Options::default())?.check_writable()?;
    Ok(metadata)
}

/// The body of the REST request that creates the table `name` as its [`first`] metadata has it.
///
/// If the location is empty, the catalog chooses one. It always chooses the uuid.
pub fn request(metadata: &Metadata, name: &str) -> Value {
    let mut properties = metadata.properties.clone();
    properties.insert(FORMAT_VERSION.into(), metadata.format_version.to_string());
    let mut body = json!({
        "name": name,
        "schema": metadata.schemas.last(),
        "partition-spec": metadata.partition_specs.last(),
        "write-order": unsorted(),
        "stage-create": false,
        "properties": properties,
    });
    if !metadata.location.is_empty() {
        body["location"] = metadata.location.as_str().into();
    }
    body
}

fn unsorted() -> Value {
    json!({"order-id": 0, "fields": []})
}

/// Names the parts as Java does, unless that name is taken.
fn partition_fields(columns: &[Field], keys: &[String]) -> CodecResult<Vec<PartitionField>> {
    let spec = PartitionSpec::parse(columns, keys)?;
    let mut parts = Vec::<PartitionField>::new();
    for ((field_id, field), key) in (FIRST_PARTITION_ID..).zip(spec.fields()).zip(spec.keys()) {
        let source = field.path.join(".");
        let mut name = match field.transform {
            Transform::Void => {
                return Err(invalid!(
                    "the partition key {} is always null; leave it out",
                    quote(key)
                ));
            }
            Transform::Identity => source,
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{}", other.name()),
        };
        while parts.iter().any(|part| part.name == name)
            || columns.iter().any(|column| column.name == name && column.id != field.source_id)
        {
            name.push('_');
        }
        let (transform, source_id) = (spell_transform(field.transform), Some(field.source_id));
        parts.push(PartitionField { name, transform, source_id, field_id, other: Map::new() });
    }
    Ok(parts)
}
