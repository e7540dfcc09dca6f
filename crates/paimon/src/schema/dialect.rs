//! Schemas that describe a Delta table, so that one reader and one writer serve both formats.

use std::collections::{BTreeMap, HashSet};

use super::{Schema, check_new_names};
use crate::partition::Partitioner;
use crate::types::{DataType, Field, TypeKind};
use crate::{Error, Result};

/// Below the ids that Paimon reserves.
const ID_MAX: i32 = (1 << 28) - 1;

/// Whose rules a table follows.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum Dialect {
    Paimon,
    /// With the reason why it cannot be written, if there is one.
    Delta(Option<Error>),
}

impl Schema {
    /// The schema of a Delta table, which `unwritable` may close to writers. A field's id is
    /// made of its name, by which Delta knows it, so that a task's digest survives a new order.
    pub fn delta(
        id: u64,
        mut fields: Vec<Field>,
        partition_keys: Vec<String>,
        options: BTreeMap<String, String>,
        unwritable: Option<Error>,
    ) -> Result<Self> {
        fields.iter().try_for_each(|field| field.data_type.check(0))?;
        check_new_names(&fields)?;
        name_ids(&mut fields, 0, &mut HashSet::new());
        let schema = Self {
            id,
            fields,
            highest_field_id: ID_MAX,
            partition_keys,
            primary_keys: Vec::new(),
            options,
            comment: None,
            time_ms: 0,
            dialect: Dialect::Delta(unwritable),
        };
        schema.check_partition_keys()?;
        Ok(schema)
    }

    /// Whether it is a Delta table's. Then data files lie directly in Hive's partition folders, and
    /// need not hold the partition columns.
    pub fn is_delta(&self) -> bool {
        self.dialect != Dialect::Paimon
    }

    pub(super) fn check_delta_writable(&self) -> Result<()> {
        if let Dialect::Delta(Some(refusal)) = &self.dialect {
            return Err(refusal.clone());
        }
        Partitioner::new(self)?.check_hive_writable()?;
        self.check_option_values()
    }
}

/// Gives each field the FNV-1a hash of its name and its parent's id, or the next id that is free.
/// Receipts keep digests for good, so **this never changes**.
fn name_ids(fields: &mut [Field], parent: i32, taken: &mut HashSet<i32>) {
    fn descend(data_type: &mut DataType, parent: i32, taken: &mut HashSet<i32>) {
        match &mut data_type.kind {
            TypeKind::Array(element) => descend(element, parent, taken),
            TypeKind::Map(key, value) => {
                descend(key, !parent, taken);
                descend(value, parent, taken);
            }
            TypeKind::Row(fields) => name_ids(fields, parent, taken),
            _ => {}
        }
    }
    for field in fields {
        let bytes = parent.to_le_bytes().into_iter().chain(field.name.bytes());
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        field.id = bytes.fold(0x811c_9dc5, step).cast_signed() & ID_MAX;
        while !taken.insert(field.id) {
            field.id = (field.id + 1) & ID_MAX;
        }
        descend(&mut field.data_type, field.id, taken);
    }
}
