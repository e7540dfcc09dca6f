//! Schemas that describe a Delta table, so that one reader and one writer serve both formats.

use std::collections::{BTreeMap, HashSet};

use super::{Schema, check_new_names, check_stored_fields};
use crate::partition::Partitioner;
use crate::types::{Field, number_fields};
use crate::{Error, Result};

/// Whose rules a table follows.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum Dialect {
    Paimon,
    /// With the reason why it cannot be written, if there is one.
    Delta(Option<Error>),
}

impl Schema {
    /// The schema of a Delta table, which `unwritable` may close to writers. The fields are
    /// numbered afresh from 0.
    pub fn delta(
        id: u64,
        mut fields: Vec<Field>,
        partition_keys: Vec<String>,
        options: BTreeMap<String, String>,
        unwritable: Option<Error>,
    ) -> Result<Self> {
        fields.iter().try_for_each(|field| field.data_type.check(0))?;
        check_new_names(&fields)?;
        let mut next_id = 0;
        number_fields(&mut fields, &mut next_id);
        check_stored_fields(&fields, &mut HashSet::new())?;
        let schema = Self {
            id,
            fields,
            highest_field_id: next_id - 1,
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
