//! Arrow types that no table format has: extension types, and lists and binaries of a fixed size.
//!
//! Their values are stored in the nearest plain type, which is all that other tools see. The column
//! remembers its *declared* Arrow type as the Base64 of an Arrow IPC schema with one field.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, FieldRef, Metadata, Schema};
use arrow::ipc::convert::{IpcSchemaEncoder, try_fb_to_schema};
use arrow::ipc::root_as_schema;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{DataType, Field, TypeKind};
use crate::{CodecResult, quote, unsupported};

/// Holds a declared type in the metadata of a Delta column, and of an Arrow field in its stored
/// type. A Paimon table has it as an option, with a dot and the field's id after it.
pub const DECLARED_TYPE_KEY: &str = "lakelatch.arrow-type";

/// Reading these runs code that the table supplies.
const PICKLED: [&str; 2] = ["arrow.py_extension_type", "ray.data.arrow_pickled_object"];
/// Arrow allocates a fixed size even for a null, so a stored type must not ask for any amount.
const FIXED_SIZE_MAX: usize = 1 << 30;

/// The Arrow type in which a column was declared, and in which it is read.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct DeclaredType {
    field: FieldRef,
    text: String,
}

impl DeclaredType {
    /// That of an Arrow field whose values are stored as `data_type`, unless that type says it all.
    pub(super) fn of(field: &ArrowField, data_type: &DataType) -> CodecResult<Option<Self>> {
        let kept = keep(field, data_type, Within::Plain)?.with_name("").with_nullable(true);
        if !is_special(&kept) {
            return Ok(Self::carried_by(field));
        }
        if fixed_size(kept.data_type()) > FIXED_SIZE_MAX {
            return Err(unsupported!("values of a fixed size above 1 GiB; use a plain list"));
        }
        let schema = Schema::new(vec![kept]);
        let text = STANDARD.encode(IpcSchemaEncoder::new().schema_to_fb(&schema).finished_data());
        Ok(Some(Self { field: schema.fields()[0].clone(), text }))
    }

    /// Reads what [`text`](Self::text) gave. There is none if another tool has changed the column
    /// so that it no longer holds this type.
    pub fn decode(text: &str, data_type: &DataType) -> Option<Self> {
        Self::decode_if(text, data_type, |own, stored| own == stored)
    }

    /// The same for a format that has no integer below 32 bits, and only one kind of time.
    pub fn decode_widened(text: &str, data_type: &DataType) -> Option<Self> {
        Self::decode_if(text, data_type, |own, stored| match (own, stored) {
            (TypeKind::TinyInt | TypeKind::SmallInt, TypeKind::Int) => true,
            (TypeKind::Time(_), TypeKind::Time(_)) => true,
            _ => own == stored,
        })
    }

    fn decode_if(text: &str, data_type: &DataType, holds: Holds) -> Option<Self> {
        let bytes = STANDARD.decode(text).ok()?;
        let schema = try_fb_to_schema(root_as_schema(&bytes).ok()?).ok()?;
        let field = schema.fields().first().filter(|field| is_special(field))?;
        let own = DataType::from_arrow(field.data_type(), data_type.nullable).ok()?;
        is_alike(&own, data_type, holds).then(|| Self::of(field, &own).ok()?)?
    }

    /// The one in the metadata of a field that [`Field::to_arrow`] made.
    pub fn carried_by(field: &ArrowField) -> Option<Self> {
        let text = field.metadata().get(DECLARED_TYPE_KEY)?;
        Self::decode_widened(text, &DataType::from_arrow(field.data_type(), true).ok()?)
    }

    /// The type, as a field without a name.
    pub fn field(&self) -> &ArrowField {
        &self.field
    }

    /// The type, as it is stored.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// `column` in this type.
    pub fn applied_to(&self, column: &ArrowField) -> ArrowField {
        self.field().clone().with_name(column.name()).with_nullable(column.is_nullable())
    }

    /// The bytes that each value takes in memory, even a null.
    pub fn fixed_size(&self) -> usize {
        fixed_size(self.field.data_type())
    }
}

impl Field {
    /// The Arrow field as callers see it: in its declared type, if it has one.
    pub fn to_declared_arrow(&self) -> ArrowField {
        let stored = self.to_arrow();
        self.declared.as_ref().map(|declared| declared.applied_to(&stored)).unwrap_or(stored)
    }
}

/// The fields directly inside an Arrow type. A map has one, the struct of its keys and values.
pub fn arrow_children(arrow: &Arrow) -> &[FieldRef] {
    match arrow {
        Arrow::List(child)
        | Arrow::LargeList(child)
        | Arrow::ListView(child)
        | Arrow::LargeListView(child)
        | Arrow::FixedSizeList(child, _)
        | Arrow::Map(child, _) => std::slice::from_ref(child),
        Arrow::Struct(fields) => fields,
        Arrow::Dictionary(_, values) => arrow_children(values),
        Arrow::RunEndEncoded(_, values) => arrow_children(values.data_type()),
        _ => &[],
    }
}

/// `field` with each extension type in it replaced by its storage.
pub fn without_extensions(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        Arrow::List(child) => Arrow::List(without_extensions(child)),
        Arrow::LargeList(child) => Arrow::LargeList(without_extensions(child)),
        Arrow::ListView(child) => Arrow::ListView(without_extensions(child)),
        Arrow::LargeListView(child) => Arrow::LargeListView(without_extensions(child)),
        Arrow::FixedSizeList(child, size) => Arrow::FixedSizeList(without_extensions(child), *size),
        Arrow::Map(child, is_sorted) => Arrow::Map(without_extensions(child), *is_sorted),
        Arrow::Struct(fields) => Arrow::Struct(fields.iter().map(without_extensions).collect()),
        other => other.clone(),
    };
    Arc::new(ArrowField::new(field.name(), data_type, field.is_nullable()))
}

fn is_special(field: &ArrowField) -> bool {
    field.extension_type_name().is_some()
        || matches!(field.data_type(), Arrow::FixedSizeList(..) | Arrow::FixedSizeBinary(_))
        || arrow_children(field.data_type()).iter().any(|child| is_special(child))
}

fn fixed_size(arrow: &Arrow) -> usize {
    let count = |size: i32| usize::try_from(size).unwrap_or(usize::MAX);
    let inner = arrow_children(arrow).iter().map(|child| fixed_size(child.data_type()));
    let inner = inner.fold(0, usize::saturating_add);
    match arrow {
        Arrow::FixedSizeBinary(size) => count(*size),
        Arrow::FixedSizeList(_, size) => inner.max(1).saturating_mul(count(*size)),
        other => other.primitive_width().unwrap_or(inner.max(1)),
    }
}

/// What encloses a type, which decides how much of it is kept.
#[derive(Clone, Copy, PartialEq)]
enum Within<'a> {
    /// It is widened like any other column's.
    Plain,
    /// Its widths are kept, but not its encoding.
    FixedSizeList,
    /// All is kept, since the extension of this name may depend on it.
    Extension(&'a str),
}

/// The field in which values are given back, if they came as `field` and are stored as `stored`.
fn keep<'a>(
    field: &'a ArrowField,
    stored: &DataType,
    within: Within<'a>,
) -> CodecResult<ArrowField> {
    let metadata = extension_of(field)?;
    let within = field.extension_type_name().map_or(within, Within::Extension);
    let mut arrow = field.data_type();
    loop {
        arrow = match (arrow, within) {
            (
                Arrow::Null
                | Arrow::Dictionary(..)
                | Arrow::RunEndEncoded(..)
                | Arrow::ListView(_)
                | Arrow::LargeListView(_),
                Within::Extension(name),
            ) => {
                let (name, arrow) = (quote(name), quote(&arrow.to_string()));
                return Err(unsupported!("the extension type {name} over {arrow}; cast it"));
            }
            (Arrow::Dictionary(_, values), _) => values,
            (Arrow::RunEndEncoded(_, values), _) => values.data_type(),
            _ => break,
        };
    }
    let inner = match (arrow, within) {
        (Arrow::FixedSizeList(..), Within::Plain) => Within::FixedSizeList,
        _ => within,
    };
    let child = |field: &'a FieldRef, stored| keep(field, stored, inner).map(Arc::new);
    let kept = match (&stored.kind, arrow_children(arrow)) {
        (TypeKind::Array(stored), [element]) => match arrow {
            Arrow::FixedSizeList(_, size) => Arrow::FixedSizeList(child(element, stored)?, *size),
            Arrow::LargeList(_) if within != Within::Plain => {
                Arrow::LargeList(child(element, stored)?)
            }
            _ => Arrow::List(child(element, stored)?),
        },
        (TypeKind::Map(key, value), [entries]) => {
            let pair = arrow_children(entries.data_type()).iter().zip([&**key, &**value]);
            let pair = pair.map(|(field, stored)| child(field, stored));
            let pair = pair.collect::<CodecResult<Vec<_>>>()?;
            Arrow::Map(Arc::new(ArrowField::new_struct(entries.name(), pair, false)), false)
        }
        (TypeKind::Row(stored), fields) => {
            let fields = fields.iter().zip(stored).map(|(it, stored)| child(it, &stored.data_type));
            Arrow::Struct(fields.collect::<CodecResult<_>>()?)
        }
        _ => match (arrow, within) {
            (Arrow::FixedSizeBinary(_), _) | (_, Within::Extension(_)) => arrow.clone(),
            (Arrow::Null, _) | (_, Within::Plain) => stored.to_arrow(),
            (_, Within::FixedSizeList) => arrow.clone(),
        },
    };
    Ok(ArrowField::new(field.name(), kept, stored.nullable).with_metadata(metadata))
}

/// The part of a field's metadata that names its extension type.
fn extension_of(field: &ArrowField) -> CodecResult<Metadata> {
    let Some(name) = field.extension_type_name() else { return Ok(Metadata::default()) };
    let parameters = field.extension_type_metadata().unwrap_or_default();
    // Ray's tensor types once pickled their parameters, and it can still load those.
    let is_json = || serde_json::from_str::<serde_json::Value>(parameters).is_ok();
    if PICKLED.contains(&name) || (name.starts_with("ray.data.") && !is_json()) {
        return Err(unsupported!(
            "the extension type {}, which holds pickled Python objects; convert them to Arrow \
             values or to bytes",
            quote(name)
        ));
    }
    Ok([("ARROW:extension:name", name), ("ARROW:extension:metadata", parameters)].into())
}

/// Whether a scalar of the first kind is stored as the second.
type Holds = fn(&TypeKind, &TypeKind) -> bool;

/// Whether two types are equal but for field ids, and for the precision that Delta does not keep.
fn is_alike(one: &DataType, other: &DataType, holds: Holds) -> bool {
    one.nullable == other.nullable
        && match (&one.kind, &other.kind) {
            (TypeKind::Array(one), TypeKind::Array(other)) => is_alike(one, other, holds),
            (TypeKind::Map(key, value), TypeKind::Map(other_key, other_value)) => {
                is_alike(key, other_key, holds) && is_alike(value, other_value, holds)
            }
            (TypeKind::Row(one), TypeKind::Row(other)) => {
                one.len() == other.len()
                    && one.iter().zip(other).all(|(one, other)| {
                        one.name == other.name && is_alike(&one.data_type, &other.data_type, holds)
                    })
            }
            (TypeKind::Timestamp { zoned, .. }, TypeKind::Timestamp { zoned: other, .. }) => {
                zoned == other
            }
            (one, other) => holds(one, other),
        }
}
