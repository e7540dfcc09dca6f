//! A table at a glance.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_core::types::display_fields;
use lakelatch_core::{Result, row_ids};
use lakelatch_protocol::LogEntry;

use super::{Table, TableFormat};
use crate::read::{keyed, plan};
use crate::runtime::rules::RowRules;

/// What a table is like now, from [`Table::describe`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Where it is.
    pub location: String,
    /// How it is stored.
    pub format: TableFormat,
    /// Each column, as [`Definition::parse`](crate::Definition::parse) reads it.
    pub columns: Vec<String>,
    /// The columns of its primary key.
    pub primary_key: Vec<String>,
    /// The columns that it is partitioned by.
    pub partition_by: Vec<String>,
    /// Its options.
    pub options: BTreeMap<String, String>,
    /// What its readers must support beyond the basics of its format, such as `columnMapping`.
    pub features: Vec<String>,
    /// Its latest snapshot, if it has one.
    pub snapshot_id: Option<u64>,
    /// The rows in its data files that are not marked as deleted.
    pub rows: u64,
    /// Whether a scan gives that many. With a primary key it may give fewer, until a compaction.
    pub is_row_count_exact: bool,
    /// How many partitions hold data files. A table without partition columns has none.
    pub partitions: usize,
    /// How many data files it has.
    pub files: usize,
    /// How many bytes those take.
    pub size: u64,
    /// Why Lakelatch cannot write to it, if it cannot.
    pub unwritable: Option<String>,
}

impl Table {
    /// Describes its latest snapshot from the metadata. No rows are read.
    pub async fn describe(&self) -> Result<Description> {
        let plan::Plan { entry, schema, files } = plan::of(self.driver(), None).await?;
        let writable =
            schema.check_writable().map_err(Into::into).and_then(|()| RowRules::of(&schema));
        let placed = files.iter().filter(|file| file.former_partition.is_none());
        let partitions = placed.map(|file| &file.partition).filter(|it| !it.is_empty());
        Ok(Description {
            location: self.location().into(),
            format: self.format(),
            columns: schema.fields().chunks(1).map(display_fields).collect(),
            primary_key: schema.primary_keys().into(),
            partition_by: schema.partition_keys().into(),
            options: self.options(),
            features: schema.capabilities().reader_features.clone(),
            snapshot_id: entry.as_ref().map(LogEntry::id),
            is_row_count_exact: schema.primary_keys().is_empty()
                || keyed::is_merged(&keyed::buckets(files.clone())?),
            partitions: partitions.collect::<BTreeSet<_>>().len(),
            files: files.len(),
            size: files.iter().map(|file| file.size).fold(0, u64::saturating_add),
            rows: row_ids::row_count(files, &schema)?,
            unwritable: writable.err().map(|refusal| refusal.to_string()),
        })
    }
}
