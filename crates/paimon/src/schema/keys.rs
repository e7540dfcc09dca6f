//! What a primary key means for a table: its buckets, the order of a key's rows, and their merge.

use std::collections::BTreeMap;

use super::Schema;
use super::engine::Engine;
use super::features::is_feature;
use crate::Result;
use crate::error::{invalid, quote, unsupported};
use crate::row::{self, Datum};
use crate::types::{DataType, Field, TypeKind};

/// The optional input column that mixes upserts and deletes for a table with a primary key.
///
/// A row upserts if it holds `+I` or `+U`, and deletes its key if it holds `-D` or `-U`.
pub const KIND_COLUMN: &str = "rowkind";

const ORDERING: &str = "sequence.snapshot-ordering";
const SEQUENCE_FIELD: &str = "sequence.field";
const BUCKETS_DEFAULT: &str = "4";
const HASH_SEED: u32 = 42;
/// How the options begin that choose a key's bucket or its row.
const OPTION_FAMILIES: [&str; 9] = [
    "aggregat",
    "bucket",
    "deduplicate",
    "fields.",
    "first-row",
    "ignore-delete",
    "merge",
    "partial-update",
    "sequence",
];

const KEY_ID_BASE: i32 = i32::MAX / 2;
const SEQUENCE_ID: i32 = i32::MAX - 1;
const KIND_ID: i32 = i32::MAX - 2;

/// The rules of a table with a primary key, from [`Schema::keys`]. Columns are given by position.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Keys {
    /// The key's columns without the partition's. Files are sorted by them.
    pub columns: Vec<usize>,
    /// The columns whose hash chooses the bucket.
    pub bucket_columns: Vec<usize>,
    /// The number of buckets in a partition, or -1 if they are added as it grows.
    pub buckets: i32,
    /// Whether commit order decides between two rows of a key: `sequence.snapshot-ordering`.
    pub is_ordered: bool,
    /// The columns that decide before any sequence number does: `sequence.field`.
    pub sequence_columns: Vec<usize>,
    /// Whether the lowest value of those columns is the latest.
    pub is_descending: bool,
    /// How the rows of a key become one.
    pub engine: Engine,
    /// Whether rows that delete count for nothing: `ignore-delete`.
    pub ignores_deletes: bool,
    /// The level of a fully compacted bucket's files.
    pub top_level: i32,
}

impl Keys {
    /// The bucket of a row with these values in the [bucket columns](Self::bucket_columns).
    pub fn bucket(&self, values: &[Option<Datum>], types: &[DataType]) -> i32 {
        // The hash leaves out the count of fields.
        let row = row::encode(values, types);
        let hash = murmur3::murmur3_32_of_slice(&row[size_of::<u32>()..], HASH_SEED);
        (hash.cast_signed() % self.buckets.max(1)).abs()
    }
}

impl Schema {
    /// The rules of the table's primary key, if it has one. Refuses those that cannot be read.
    pub fn keys(&self) -> Result<Option<Keys>> {
        if self.primary_keys.is_empty() {
            return Ok(None);
        }
        let mut columns = self.scalars("primary key", &self.primary_keys)?;
        columns.retain(|at| !self.partition_keys.contains(&self.fields[*at].name));
        if columns.is_empty() {
            return Err(invalid!(
                "the primary key has only partition columns, so a partition would hold one row; \
                 add a column to it"
            ));
        }
        let bucket_columns = self.scalars("\"bucket-key\"", &self.names("bucket-key"))?;
        let buckets = self.parsed("bucket", "a number above zero", |text| text.parse().ok())?;
        let buckets = match buckets.unwrap_or(-1) {
            -2 => return Err(unsupported!("postponed buckets (option \"bucket\" is \"-2\")")),
            buckets @ (-1 | 1..) => buckets,
            other => return Err(invalid!("option \"bucket\" is {other}; set it above zero")),
        };
        let sequence_columns = self.scalars("\"sequence.field\"", &self.names(SEQUENCE_FIELD))?;
        let order =
            self.parsed("sequence.field.sort-order", "ascending or descending", |text| {
                ["ascending", "descending"].contains(&text).then_some(text == "descending")
            })?;
        let engine = self.engine(&sequence_columns)?;
        let keys = Keys {
            bucket_columns: if bucket_columns.is_empty() {
                columns.clone()
            } else {
                bucket_columns
            },
            columns,
            buckets,
            is_ordered: self.flag(ORDERING)?.unwrap_or(false),
            sequence_columns,
            is_descending: order.unwrap_or(false),
            engine,
            ignores_deletes: self.ignores_deletes()?,
            top_level: self.top_level()?,
        };
        let rival = match (keys.is_ordered, &keys.engine) {
            _ if keys.sequence_columns.is_empty() => return Ok(Some(keys)),
            (true, _) => ORDERING,
            (false, Engine::FirstRow) => "merge-engine=first-row",
            (false, _) => return Ok(Some(keys)),
        };
        Err(invalid!("{SEQUENCE_FIELD:?} and {rival:?} both decide which row wins; drop one"))
    }

    /// The schema of a keyed table's data files: a copy of each of the key's columns, the
    /// sequence number, the row's kind, and then the table's columns.
    pub fn stored(&self, keys: &Keys) -> Self {
        let copies = keys.columns.iter().map(|at| {
            let Field { id, name, data_type, .. } = &self.fields[*at];
            Field::new(KEY_ID_BASE.wrapping_add(*id), format!("_KEY_{name}"), data_type.clone())
        });
        let own = [
            Field::new(SEQUENCE_ID, "_SEQUENCE_NUMBER", DataType::not_null(TypeKind::BigInt)),
            Field::new(KIND_ID, "_VALUE_KIND", DataType::not_null(TypeKind::TinyInt)),
        ];
        let fields = copies.chain(own).chain(self.fields.iter().cloned()).collect();
        Self { fields, primary_keys: Vec::new(), ..self.clone() }
    }

    /// The schema of a keyed table's input, in which a row that deletes needs only its key.
    pub fn of_changes(&self) -> Self {
        let mut schema = self.clone();
        for field in &mut schema.fields {
            field.data_type.nullable = !self.primary_keys.contains(&field.name);
        }
        schema
    }

    /// Refuses a keyed table that can be read, but not written.
    pub(super) fn check_keys_writable(&self, keys: &Keys) -> Result<()> {
        if let Some(name) = self.partition_keys.iter().find(|it| !self.primary_keys.contains(it)) {
            return Err(unsupported!(
                "writing keys that move between partitions; add {} to the primary key",
                quote(name)
            ));
        }
        if keys.buckets < 0 {
            return Err(unsupported!(
                "writing to dynamic buckets; create the table with the option \"bucket\" above zero"
            ));
        }
        if let Some(at) = keys.bucket_columns.iter().find(|at| !keys.columns.contains(at)) {
            return Err(invalid!(
                "\"bucket-key\" names {}; choose among the primary key's columns that do not \
                 partition the table",
                quote(&self.fields[*at].name)
            ));
        }
        for Field { name, data_type, .. } in keys.columns.iter().map(|at| &self.fields[*at]) {
            // Engines disagree on whether two zeros, or two NaNs, are one key.
            if matches!(data_type.kind, TypeKind::Float | TypeKind::Double) {
                let (name, kind) = (quote(name), &data_type.kind);
                return Err(unsupported!(
                    "writing a {kind} as a primary key; make {name} an integer, a decimal or text"
                ));
            }
        }
        // Input columns are matched in any case, so its values would be taken for row kinds.
        if let Some(field) = self.fields.iter().find(|it| it.name.eq_ignore_ascii_case(KIND_COLUMN))
        {
            return Err(unsupported!(
                "writing a column named {} beside a primary key, where that name marks the rows \
                 that delete; rename the column",
                quote(&field.name)
            ));
        }
        self.check_engine_options(&keys.engine)
    }

    /// The positions of the columns that have a `role` for which they must be compared.
    fn scalars(&self, role: &str, names: &[String]) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for name in names {
            let (at, name) = (self.position(role, name)?, quote(name));
            if self.fields[at].data_type.is_nested() {
                let kind = &self.fields[at].data_type.kind;
                return Err(unsupported!("{role} column {name} is {kind}; choose a scalar column"));
            }
            if positions.contains(&at) {
                return Err(invalid!("{role} column {name} is named twice"));
            }
            positions.push(at);
        }
        Ok(positions)
    }

    pub(super) fn names(&self, key: &str) -> Vec<String> {
        let names = self.options.get(key).into_iter().flat_map(|names| names.split(','));
        names.map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
    }

    fn ignores_deletes(&self) -> Result<bool> {
        for prefix in ["", "first-row.", "deduplicate.", "partial-update."] {
            if let Some(ignores) = self.flag(&format!("{prefix}ignore-delete"))? {
                return Ok(ignores);
            }
        }
        Ok(false)
    }

    fn top_level(&self) -> Result<i32> {
        let number = |key, lowest: i32| {
            let wanted = format!("a number from {lowest} up");
            self.parsed(key, &wanted, |text| text.parse().ok().filter(|it| *it >= lowest))
        };
        let trigger = number("num-sorted-run.compaction-trigger", 1)?;
        Ok(number("num-levels", 2)?.map(|levels| levels - 1).or(trigger).unwrap_or(5))
    }

    /// Gives a new keyed table what its creator left open.
    pub(super) fn complete_keys(&mut self) -> Result<()> {
        if let Some(key) = self.options.keys().find(|key| is_unknown_rule(key)) {
            return Err(unsupported!(
                "the option {} on a table with a primary key; check its spelling, or leave it out",
                quote(key)
            ));
        }
        for field in self.fields.iter_mut().filter(|it| self.primary_keys.contains(&it.name)) {
            field.data_type.nullable = false;
        }
        let is_ordered = self.flag(ORDERING)?.unwrap_or(self.names(SEQUENCE_FIELD).is_empty());
        // Java refuses to open an ordered table whose writers also compact.
        if is_ordered && self.flag("write-only")? == Some(false) {
            return Err(invalid!("{ORDERING:?} needs \"write-only\" to be true; leave that out"));
        }
        let ordering = [(ORDERING, "true"), ("write-only", "true")];
        let defaults = ordering.into_iter().filter(|_| is_ordered);
        for (key, value) in defaults.chain([("bucket", BUCKETS_DEFAULT)]) {
            self.options.entry(key.into()).or_insert_with(|| value.into());
        }
        Ok(())
    }
}

/// Whether an option says which rows a keyed table holds.
pub(super) fn decides_rows(key: &str) -> bool {
    matches!(key, "merge-engine" | ORDERING | SEQUENCE_FIELD | "sequence.field.sort-order")
        || key.ends_with("ignore-delete")
        || key.ends_with("aggregate-function")
}

/// Whether an option is meant to choose buckets or rows, but would do nothing. Those choices are
/// made for good, and a misspelled one would quietly give other rows.
fn is_unknown_rule(key: &str) -> bool {
    let plain = key.trim().to_ascii_lowercase().replace('_', "-");
    let is_known = decides_rows(key) || is_feature(key) || key.ends_with(".stats-mode");
    !is_known && OPTION_FAMILIES.iter().any(|family| plain.starts_with(family))
}

/// Refuses a new table without a primary key whose options expect one.
pub(super) fn check_unkeyed(options: &BTreeMap<String, String>) -> Result<()> {
    match options.keys().find(|key| decides_rows(key)) {
        Some(key) => Err(invalid!("option {} needs a primary key; give one", quote(key))),
        None => Ok(()),
    }
}
