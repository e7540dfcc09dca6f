//! The JSON file that holds a table: its schemas, partitionings, properties and snapshots.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use lakelatch_core::{CodecError, CodecResult, corrupt, invalid, unsupported};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The branch that readers see.
pub const MAIN: &str = "main";
/// The id of a table's first partition field.
pub const FIRST_PARTITION_ID: i32 = 1000;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const INFLATED_BYTES_MAX: u64 = 256 << 20;

/// One version of a table's metadata, in the layout of format version 2 whichever it has.
///
/// Use [`decode`](Self::decode) to read one. It fills in what
/// version 1 leaves out, and checks that it is consistent.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    /// 1 to 3.
    pub format_version: u8,
    /// What tells it from a table of the same name. Only in version 1 can it be empty.
    #[serde(default, deserialize_with = "or_default")]
    pub table_uuid: String,
    /// The absolute path of its folder.
    pub location: String,
    /// The highest sequence number that any snapshot has had, on any branch.
    #[serde(default, deserialize_with = "or_default")]
    pub last_sequence_number: i64,
    /// When this version was made, in milliseconds since 1970.
    pub last_updated_ms: i64,
    /// The highest id that any field has had.
    pub last_column_id: i32,
    /// The id of the schema for new data.
    #[serde(default, deserialize_with = "or_default")]
    pub current_schema_id: i32,
    /// The versions of its columns.
    #[serde(default, deserialize_with = "or_default")]
    pub schemas: Vec<Arc<StoredSchema>>,
    /// The id of the partitioning for new data.
    #[serde(default, deserialize_with = "or_default")]
    pub default_spec_id: i32,
    /// The versions of its partitioning.
    #[serde(default, deserialize_with = "or_default")]
    pub partition_specs: Vec<Arc<StoredSpec>>,
    /// The highest id that any partition field has had.
    #[serde(default, deserialize_with = "or_default")]
    pub last_partition_id: i32,
    /// The id of the order that writers may give to new data.
    #[serde(default, deserialize_with = "or_default")]
    pub default_sort_order_id: i32,
    /// Its properties.
    #[serde(default, deserialize_with = "or_default")]
    pub properties: BTreeMap<String, String>,
    /// The snapshot that [`MAIN`] points to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    /// From version 3 on, an id above those of all rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    /// Its branches and tags, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub refs: BTreeMap<String, SnapshotRef>,
    /// The snapshots that have not expired, in no promised order.
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Arc<Snapshot>>,
    /// The files of statistics about whole snapshots.
    #[serde(default, deserialize_with = "or_default")]
    pub statistics: Vec<StatisticsFile>,
    /// The files of statistics about partitions.
    #[serde(default, deserialize_with = "or_default")]
    pub partition_statistics: Vec<StatisticsFile>,
    /// The snapshots that [`MAIN`] has pointed to, oldest first.
    #[serde(default, deserialize_with = "or_default")]
    pub snapshot_log: Vec<SnapshotLogEntry>,
    /// The files of the versions before this one, oldest first.
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<MetadataLogEntry>,
    /// All other members, such as the sort orders.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The state of a table's data after one commit.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    /// A random number that identifies it.
    pub snapshot_id: i64,
    /// The snapshot that it was made from, which may have expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    /// Its place among the snapshots of all branches, or 0 if it was made under version 1.
    #[serde(default, deserialize_with = "or_default")]
    pub sequence_number: i64,
    /// When it was made, in milliseconds since 1970.
    pub timestamp_ms: i64,
    /// The absolute path of its manifest list. It is empty if the snapshot names its manifests
    /// itself, which version 1 allows.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub manifest_list: String,
    /// Its `operation`, its counts, and whatever else its writer noted.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: BTreeMap<String, String>,
    /// The id of the schema that was current then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    /// From version 3 on, the first of the row ids that it gave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    /// From version 3 on, how many row ids it gave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    /// All other members.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One version of a table's columns.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct StoredSchema {
    /// Which version it is.
    #[serde(default)]
    pub schema_id: i32,
    /// The columns.
    pub fields: Vec<Value>,
    /// All other members, such as `type` and `identifier-field-ids`.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// One version of a table's partitioning.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct StoredSpec {
    /// Which version it is.
    pub spec_id: i32,
    /// The parts of a partition, outermost first.
    pub fields: Vec<PartitionField>,
}

/// One part of a partition: a function of a column.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    /// What folders call it.
    pub name: String,
    /// The function, such as `identity` or `bucket[16]`.
    pub transform: String,
    /// The id of the column, unless the function takes several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_id: Option<i32>,
    /// Its own id, by which manifests know it.
    #[serde(default)]
    pub field_id: i32,
    /// All other members.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// A branch or a tag.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotRef {
    /// The snapshot that it points to.
    pub snapshot_id: i64,
    /// Which of the two it is.
    #[serde(rename = "type")]
    pub kind: RefKind,
    /// How many of a branch's snapshots expiry keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<i32>,
    /// Up to which age expiry keeps a branch's snapshots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    /// Up to which age expiry keeps the reference itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

/// The kinds of [`SnapshotRef`].
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RefKind {
    /// One that commits move.
    #[default]
    #[serde(alias = "BRANCH")]
    Branch,
    /// One that stays.
    #[serde(alias = "TAG")]
    Tag,
}

/// A file of statistics, which is deleted with its snapshot.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct StatisticsFile {
    /// The snapshot that it describes.
    pub snapshot_id: i64,
    /// Its absolute path.
    pub statistics_path: String,
    /// All other members.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// A move of [`MAIN`].
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    /// When it moved, in milliseconds since 1970.
    pub timestamp_ms: i64,
    /// Where it moved to.
    pub snapshot_id: i64,
}

/// An earlier version of the metadata.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    /// When it was made, in milliseconds since 1970.
    pub timestamp_ms: i64,
    /// The absolute path of its file.
    pub metadata_file: String,
}

impl SnapshotRef {
    /// A branch that leaves retention to the table's properties.
    pub fn branch(snapshot_id: i64) -> Self {
        Self { snapshot_id, ..Self::default() }
    }
}

impl Metadata {
    /// Reads a metadata file, which may be gzipped.
    pub fn decode(bytes: &[u8]) -> CodecResult<Self> {
        if bytes.starts_with(&GZIP_MAGIC) {
            return Self::parse(&inflate(bytes)?);
        }
        Self::parse(bytes)
    }

    /// The bytes of its file.
    pub fn encode(&self) -> CodecResult<Vec<u8>> {
        if self.format_version < 2 {
            return Err(version_1_refusal());
        }
        serde_json::to_vec(self).map_err(|cause| invalid!("could not encode the metadata: {cause}"))
    }

    /// The snapshot that readers see, unless the table has none.
    pub fn main(&self) -> Option<&Snapshot> {
        self.snapshot(self.refs.get(MAIN)?.snapshot_id)
    }

    /// The snapshot with this id, unless it has expired.
    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rev().find(|it| it.snapshot_id == id).map(|it| &**it)
    }

    /// The schema with this id.
    pub fn schema(&self, id: i32) -> CodecResult<&StoredSchema> {
        let schema = self.schemas.iter().rev().find(|it| it.schema_id == id);
        schema.map(|it| &**it).ok_or_else(|| corrupt!("the table's metadata has no schema {id}"))
    }

    /// The partitioning with this id.
    pub fn spec(&self, id: i32) -> CodecResult<&StoredSpec> {
        let spec = self.partition_specs.iter().rev().find(|it| it.spec_id == id);
        spec.map(|it| &**it)
            .ok_or_else(|| corrupt!("the table's metadata has no partition spec {id}"))
    }

    fn parse(text: &[u8]) -> CodecResult<Self> {
        #[derive(Deserialize)]
        struct Version {
            #[serde(rename = "format-version")]
            number: u64,
        }
        let version = || serde_json::from_slice::<Version>(text).ok().map(|it| it.number);
        Self::completed(serde_json::from_slice(text), version)
    }

    /// A later version need not parse, and is then still to be refused by its number.
    fn completed(
        parsed: serde_json::Result<Self>,
        version: impl FnOnce() -> Option<u64>,
    ) -> CodecResult<Self> {
        let version =
            parsed.as_ref().map_or_else(|_| version(), |it| Some(it.format_version.into()));
        if let Some(version) = version.filter(|version| !(1..=3).contains(version)) {
            return Err(unsupported!("Iceberg's format version {version}; 1 to 3 can be read"));
        }
        let mut metadata = parsed.map_err(|cause| damaged(&cause))?;
        if metadata.format_version == 1 {
            metadata.fill_version_1().map_err(|cause| damaged(&cause))?;
        }
        metadata.current_snapshot_id.take_if(|id| *id == -1);
        if let Some(id) = metadata.current_snapshot_id {
            metadata.refs.entry(MAIN.into()).or_insert(SnapshotRef::branch(id));
        }
        metadata.check()?;
        Ok(metadata)
    }

    fn fill_version_1(&mut self) -> serde_json::Result<()> {
        if let Some(schema) = self.other.remove("schema").filter(|_| self.schemas.is_empty()) {
            let schema = StoredSchema::deserialize(schema)?;
            self.current_schema_id = schema.schema_id;
            self.schemas.push(schema.into());
        }
        let fields = self.other.remove("partition-spec");
        if let Some(fields) = fields.filter(|_| self.partition_specs.is_empty()) {
            let spec =
                StoredSpec { spec_id: self.default_spec_id, fields: Vec::deserialize(fields)? };
            self.partition_specs.push(spec.into());
        }
        for spec in &mut self.partition_specs {
            for (id, field) in (FIRST_PARTITION_ID..).zip(&mut Arc::make_mut(spec).fields) {
                if field.field_id == 0 {
                    field.field_id = id;
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> CodecResult<()> {
        self.schema(self.current_schema_id)?;
        self.spec(self.default_spec_id)?;
        if self.format_version > 1 && self.table_uuid.is_empty() {
            return Err(corrupt!("the table's metadata has no table-uuid"));
        }
        if self.format_version > 2 && self.next_row_id.is_none_or(|id| id < 0) {
            return Err(corrupt!("the table's metadata has no next-row-id"));
        }
        if self.refs.get(MAIN).map(|main| main.snapshot_id) != self.current_snapshot_id {
            return Err(corrupt!("the table's current-snapshot-id is not that of its main branch"));
        }
        if let (Some(id), None) = (self.current_snapshot_id, self.main()) {
            return Err(corrupt!("the table's metadata lacks its current snapshot, {id}"));
        }
        let numbers = 0..=self.last_sequence_number;
        match self
            .snapshots
            .iter()
            .map(|it| &**it)
            .find(|it| !numbers.contains(&it.sequence_number))
        {
            Some(Snapshot { snapshot_id, sequence_number, .. }) => Err(corrupt!(
                "snapshot {snapshot_id} has the sequence number {sequence_number}, but the \
                 table's last is {}",
                self.last_sequence_number
            )),
            None if numbers.is_empty() => Err(corrupt!("last-sequence-number is negative")),
            None => Ok(()),
        }
    }
}

/// The refusal to write to a table of format version 1.
pub fn version_1_refusal() -> CodecError {
    unsupported!(
        "writing to an Iceberg table of format version 1, which has no sequence numbers; upgrade \
         it, in Spark with ALTER TABLE ... SET TBLPROPERTIES ('format-version' = '2')"
    )
}

fn damaged(cause: &serde_json::Error) -> CodecError {
    CodecError::of_json("file of Iceberg metadata", cause)
}

fn inflate(bytes: &[u8]) -> CodecResult<Vec<u8>> {
    let mut text = Vec::new();
    let mut decoder = flate2::bufread::MultiGzDecoder::new(bytes).take(INFLATED_BYTES_MAX + 1);
    decoder
        .read_to_end(&mut text)
        .map_err(|cause| corrupt!("the metadata does not decompress: {cause}"))?;
    if text.len() as u64 > INFLATED_BYTES_MAX {
        let limit = INFLATED_BYTES_MAX >> 20;
        return Err(unsupported!("metadata of over {limit} MiB; expire some snapshots"));
    }
    Ok(text)
}

/// Some catalogs write a null for what they leave out.
fn or_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}
