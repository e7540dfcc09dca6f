//! A commit as data: what must hold, and what then changes. Both serialize as in the REST protocol.
//!
//! A REST catalog applies them itself. For any other, [`Metadata::apply`] does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::metadata::{MAIN, Metadata, Snapshot, SnapshotRef, StoredSchema};

/// In [`Update::SetCurrentSchema`], the schema that the same commit has just added.
pub const LAST_ADDED: i32 = -1;

/// What must hold of a table for a commit to land.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(tag = "type", rename_all_fields = "kebab-case")]
pub enum Requirement {
    /// It has not been dropped and made anew.
    #[serde(rename = "assert-table-uuid")]
    TableUuid {
        /// Its uuid.
        uuid: String,
    },
    /// A branch or a tag has not moved.
    #[serde(rename = "assert-ref-snapshot-id")]
    RefSnapshotId {
        /// Its name.
        #[serde(rename = "ref")]
        name: String,
        /// Where it points, or none if it must not exist.
        snapshot_id: Option<i64>,
    },
    /// No field has been added.
    #[serde(rename = "assert-last-assigned-field-id")]
    LastAssignedFieldId {
        /// The table's `last_column_id`.
        last_assigned_field_id: i32,
    },
    /// Its columns have not changed.
    #[serde(rename = "assert-current-schema-id")]
    CurrentSchemaId {
        /// The id of its schema.
        current_schema_id: i32,
    },
    /// Its partitioning has not changed.
    #[serde(rename = "assert-default-spec-id")]
    DefaultSpecId {
        /// The id of its partitioning.
        default_spec_id: i32,
    },
}

/// One change to a table's metadata.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Update {
    /// Adds a snapshot, to which no branch points yet.
    AddSnapshot {
        /// The snapshot.
        snapshot: Arc<Snapshot>,
    },
    /// Makes or moves a branch or a tag.
    SetSnapshotRef {
        /// Its name.
        ref_name: String,
        /// Where it points, and its retention.
        #[serde(flatten)]
        reference: SnapshotRef,
    },
    /// Removes snapshots, with their statistics and any branch or tag that points to one.
    RemoveSnapshots {
        /// Their ids.
        snapshot_ids: Vec<i64>,
    },
    /// Sets properties.
    SetProperties {
        /// Their values, by name.
        updates: BTreeMap<String, String>,
    },
    /// Removes properties.
    RemoveProperties {
        /// Their names.
        removals: Vec<String>,
    },
    /// Adds a schema, unless the table has had the same.
    AddSchema {
        /// The schema. The table chooses its id.
        schema: Arc<StoredSchema>,
        /// The highest id that any field has then had.
        last_column_id: i32,
    },
    /// Chooses the schema for new data.
    SetCurrentSchema {
        /// Its id, or [`LAST_ADDED`].
        schema_id: i32,
    },
}

impl Requirement {
    /// That a table's uuid, main branch, schema and partitioning are still those of `metadata`.
    pub fn unchanged(metadata: &Metadata) -> Vec<Self> {
        vec![
            Self::TableUuid { uuid: metadata.table_uuid.clone() },
            Self::RefSnapshotId { name: MAIN.into(), snapshot_id: metadata.current_snapshot_id },
            Self::CurrentSchemaId { current_schema_id: metadata.current_schema_id },
            Self::DefaultSpecId { default_spec_id: metadata.default_spec_id },
        ]
    }

    /// Whether it holds of a table.
    pub fn holds(&self, table: &Metadata) -> bool {
        match self {
            Self::TableUuid { uuid } => uuid.eq_ignore_ascii_case(&table.table_uuid),
            Self::RefSnapshotId { name, snapshot_id } => {
                table.refs.get(name).map(|it| it.snapshot_id) == *snapshot_id
            }
            Self::LastAssignedFieldId { last_assigned_field_id: id } => *id == table.last_column_id,
            Self::CurrentSchemaId { current_schema_id: id } => *id == table.current_schema_id,
            Self::DefaultSpecId { default_spec_id: id } => *id == table.default_spec_id,
        }
    }
}

impl Update {
    /// Moves the main branch of `metadata` to a snapshot, and keeps the branch's retention.
    pub fn move_main(metadata: &Metadata, snapshot_id: i64) -> Self {
        let main = metadata.refs.get(MAIN).cloned().unwrap_or_default();
        Self::SetSnapshotRef {
            ref_name: MAIN.into(),
            reference: SnapshotRef { snapshot_id, ..main },
        }
    }
}
