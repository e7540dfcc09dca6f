//! A change of a table's columns and options, in any format.

mod columns;
pub(crate) mod paths;
mod records;
mod widening;

use std::collections::BTreeMap;

use lakelatch_protocol::{Digest, SnapshotId};

use self::columns::Columns;
pub use self::paths::{position, split_column};
pub use self::records::{ALTERATIONS_OPTION, AlterationRecord, Mark};
pub use self::widening::{Reach, joined, widens};
use crate::types::{DataType, Field, TypeKind, check_new_names};
use crate::{CodecResult, Options, Result, Schema, invalid, quote};

/// The id of a field that no format has numbered yet.
pub const NEW_FIELD_ID: i32 = -1;

/// How the names of Lakelatch's own options begin.
const RESERVED_PREFIX: &str = "lakelatch.";

/// What to change. A column is named by its path, such as `address.zip`.
///
/// The steps are taken in the order of these members, so a name that is dropped or renamed is free
/// for a column that is added.
#[derive(Clone, Debug, Default)]
pub struct SchemaChange {
    /// The columns to drop.
    pub drop: Vec<String>,
    /// Columns, by their old or their new names, and their wider types.
    pub widen: Vec<(String, DataType)>,
    /// Columns, and their new names.
    pub rename: Vec<(String, String)>,
    /// New columns, and their types.
    pub add: Vec<(String, DataType)>,
    /// Columns whose values the table must be able to hold. What it lacks is added or widened.
    pub admit: Vec<Field>,
    /// The options to set, or else to remove.
    pub options: BTreeMap<String, Option<String>>,
    /// What the schema will know the change by. One that only admits needs none, unless it
    /// [widens a float](widens_float).
    pub mark: Option<Mark>,
}

/// The columns and options that follow from a change.
#[derive(Clone, Debug, PartialEq)]
pub struct Changed {
    /// Those that stay have their ids, and the others [`NEW_FIELD_ID`].
    pub fields: Vec<Field>,
    /// All options.
    pub options: Options,
}

impl SchemaChange {
    /// A digest of what it asks for. Tables keep it, so **this definition never changes**.
    pub fn digest(&self) -> Digest {
        let typed = |columns: &[(String, DataType)]| -> BTreeMap<_, _> {
            columns.iter().map(|(name, it)| (name.clone(), it.to_string())).collect()
        };
        let mut drop = self.drop.clone();
        drop.sort_unstable();
        let rename = BTreeMap::from_iter(self.rename.iter().cloned());
        let steps = (drop, typed(&self.widen), rename, typed(&self.add), &self.options);
        Digest::of(serde_json::json!(steps).to_string().as_bytes())
    }

    /// What becomes of a `stored` schema, which has no options of a handle, in a table with this
    /// `head`. There is nothing if it has the change already.
    pub fn apply(&self, stored: &Schema, head: SnapshotId) -> Result<Option<Changed>> {
        if self.mark.as_ref().map_or(Ok(false), |mark| mark.is_in(stored))? {
            return Ok(None);
        }
        let mut changed = self.changed(stored)?;
        let is_idle = changed.fields == stored.fields() && changed.options == *stored.options();
        if is_idle && !self.mark.as_ref().is_some_and(|mark| mark.is_named) {
            return Ok(None);
        }
        if let Some(mark) = &self.mark {
            mark.record(&mut changed.options, head, stored.id());
        }
        Ok(Some(changed))
    }

    fn changed(&self, stored: &Schema) -> CodecResult<Changed> {
        let mut columns = Columns::of(stored);
        self.drop.iter().try_for_each(|path| columns.drop(path))?;
        for (path, wider) in &self.widen {
            let renamed = self.rename.iter().find(|(_, new)| new == path);
            let path = renamed.filter(|_| !columns.has(path)).map_or(path, |(old, _)| old);
            columns.widen(path, wider)?;
        }
        columns.rename(&self.rename)?;
        self.add.iter().try_for_each(|(path, data_type)| columns.add(path, data_type))?;
        self.admit.iter().try_for_each(|field| columns.admit(field))?;
        let Columns { fields, mut options, .. } = columns;
        check_new_names(&fields)?;
        fields.iter().try_for_each(|field| field.data_type.check(0))?;
        for (key, value) in &self.options {
            if key.starts_with(RESERVED_PREFIX) {
                return Err(invalid!("the option {} is Lakelatch's own; leave it out", quote(key)));
            }
            match value {
                Some(value) => options.insert(key.clone(), value.clone()),
                None => options.remove(key),
            };
        }
        Ok(Changed { fields, options })
    }
}

/// Whether a FLOAT among the `old` fields is a DOUBLE among the `new`. The text 0.1 is then read as
/// another number than before, so a replay needs the old columns.
pub fn widens_float(new: &[Field], old: &[Field]) -> bool {
    fn widens(new: &DataType, old: &DataType) -> bool {
        match (&new.kind, &old.kind) {
            (TypeKind::Array(new), TypeKind::Array(old)) => widens(new, old),
            (TypeKind::Map(new_key, new), TypeKind::Map(old_key, old)) => {
                widens(new_key, old_key) || widens(new, old)
            }
            (TypeKind::Row(new), TypeKind::Row(old)) => widens_float(new, old),
            kinds => matches!(kinds, (TypeKind::Double, TypeKind::Float)),
        }
    }
    old.iter()
        .any(|old| new.iter().any(|new| new.id == old.id && widens(&new.data_type, &old.data_type)))
}

impl Schema {
    /// Why a column must keep its name and its type, if it must.
    pub fn pin_of(&self, field: &Field) -> Option<String> {
        columns::pin_of(self, field)
    }

    /// Whether every name that `earlier` had, at any depth, still means the same column.
    pub fn keeps_names_of(&self, earlier: &Schema) -> bool {
        fn keeps(new: &[Field], old: &[Field]) -> bool {
            old.iter().all(|old| {
                new.iter().find(|new| new.id == old.id && new.name == old.name).is_some_and(|new| {
                    let rows = new.data_type.rows().into_iter().zip(old.data_type.rows());
                    rows.into_iter().all(|(new, old)| keeps(new, old))
                })
            })
        }
        self.id() == earlier.id() || keeps(self.fields(), earlier.fields())
    }
}
