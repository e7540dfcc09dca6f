//! One version of a table's columns, partitioning and options.

use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::types::Field;
use crate::{
    Capabilities, CodecResult, FileLayout, Options, PartitionSpec, Partitioner, PrimaryKey,
    TableSpec,
};

/// Tells one schema of a table from another.
///
/// It has no order. In some formats it is a hash, which says nothing about which is the newer.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(transparent)]
pub struct SchemaId(pub u64);

/// One version of a table's columns, partitioning and options, as its format describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    id: SchemaId,
    fields: Vec<Field>,
    partitioner: Partitioner,
    primary_keys: Vec<String>,
    options: Options,
    capabilities: Capabilities,
}

impl Schema {
    /// The schema `id` of a table whose fields have their ids. Fails if it cannot be partitioned so.
    pub fn new(
        id: SchemaId,
        table: TableSpec,
        layout: Arc<dyn FileLayout>,
        capabilities: Capabilities,
    ) -> CodecResult<Self> {
        let spec = PartitionSpec::new(&table.fields, &table.partition_keys)?;
        Ok(Self::with_spec(id, table, spec, layout, capabilities))
    }

    /// The same in a format with partition transforms. `spec` was made of the table's fields, and
    /// takes the place of its `partition_keys`.
    pub fn with_spec(
        id: SchemaId,
        table: TableSpec,
        spec: PartitionSpec,
        layout: Arc<dyn FileLayout>,
        capabilities: Capabilities,
    ) -> Self {
        let TableSpec { fields, primary_key, options, .. } = table;
        let partitioner = Partitioner::new(spec, layout);
        Self { id, fields, partitioner, primary_keys: primary_key, options, capabilities }
    }

    /// Which version it is.
    pub fn id(&self) -> SchemaId {
        self.id
    }

    /// The columns, partition columns included.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The column with exactly this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// How rows are partitioned, and where each partition's files lie.
    pub fn partitioner(&self) -> &Partitioner {
        &self.partitioner
    }

    /// The [keys](PartitionSpec) of the partitioning, outermost first: columns' names, or transforms.
    pub fn partition_keys(&self) -> &[String] {
        self.partitioner.names()
    }

    /// The columns whose own values are partition values, outermost first.
    pub fn partition_fields(&self) -> Vec<&Field> {
        self.partition_keys().iter().filter_map(|key| self.field(key)).collect()
    }

    /// The names of the primary key's columns, or none for an append table.
    pub fn primary_keys(&self) -> &[String] {
        &self.primary_keys
    }

    /// The rules of the primary key, if there is one. Refuses those that cannot be followed.
    pub fn keys(&self) -> CodecResult<Option<PrimaryKey>> {
        self.capabilities.primary_key.clone()
    }

    /// All options.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// What the format says about a table with this schema.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// Refuses, by name, a table whose rows would not be read correctly.
    pub fn check_readable(&self) -> CodecResult<()> {
        self.capabilities.readable.clone()
    }

    /// Refuses, by name, a table to which a write would be wrong or incomplete.
    pub fn check_writable(&self) -> CodecResult<()> {
        self.capabilities.writable.clone()
    }

    /// Refuses, by name, a table whose rows would lose something by being copied to other files.
    pub fn check_rewritable(&self) -> CodecResult<()> {
        self.capabilities.rewritable.clone()
    }

    /// See [`Capabilities::has_row_tracking`].
    pub fn has_row_tracking(&self) -> bool {
        self.capabilities.has_row_tracking
    }

    /// See [`Capabilities::has_data_evolution`].
    pub fn has_data_evolution(&self) -> bool {
        self.capabilities.has_data_evolution
    }

    /// The columns in their canonical Arrow types.
    pub fn to_arrow(&self) -> SchemaRef {
        Arc::new(ArrowSchema::new(self.fields.iter().map(Field::to_arrow).collect::<Vec<_>>()))
    }

    /// The columns as callers see them: in their declared Arrow types, or else the canonical ones.
    pub fn to_declared_arrow(&self) -> SchemaRef {
        let fields = self.fields.iter().map(Field::to_declared_arrow);
        Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()))
    }

    /// The schema of a file that holds only these columns, in this order. Other names are skipped.
    #[must_use]
    pub fn project(&self, names: &[String]) -> Self {
        let fields: Vec<_> = names.iter().filter_map(|name| self.field(name)).cloned().collect();
        Self { partitioner: self.partitioner.within(&fields), fields, ..self.clone() }
    }

    /// The schema of a keyed table's data files: the key's system fields, then the table's columns.
    #[must_use]
    pub fn with_system_fields(&self, key: &PrimaryKey) -> Self {
        let fields = [&key.system_fields[..], &self.fields].concat();
        let capabilities = Capabilities { primary_key: Ok(None), ..self.capabilities.clone() };
        Self { fields, primary_keys: Vec::new(), capabilities, ..self.clone() }
    }

    /// The schema of data files that have some more columns after the table's.
    #[must_use]
    pub fn with_extra_fields(&self, extra: &[Field]) -> Self {
        Self { fields: [&self.fields, extra].concat(), ..self.clone() }
    }

    /// The schema of data files into which rows are copied, with their ids if they must keep them.
    #[must_use]
    pub fn with_row_ids(&self) -> Self {
        self.with_extra_fields(self.capabilities.row_id_fields.as_ref().map_or(&[], |both| both))
    }

    /// The schema of a keyed table's input, in which a row that deletes needs only its key.
    #[must_use]
    pub fn of_changes(&self) -> Self {
        let mut schema = self.clone();
        for field in &mut schema.fields {
            field.data_type.nullable = !self.primary_keys.contains(&field.name);
        }
        schema
    }
}
