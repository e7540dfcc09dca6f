//! What Arrow's extension types mean for the values on their way into a column.
//!
//! A column of an extension type takes that type, or plain values that are valid for it. A plain
//! column takes an extension's storage, unless the values would mean something else without it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, Field as ArrowField, Int64Type};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;

use super::convert::{CastError, CastResult, cast_all, refuse_if};
use super::lists::Lists;

pub(super) const UUID: &str = "arrow.uuid";
pub(super) const BOOL8: &str = "arrow.bool8";
const JSON: &str = "arrow.json";
const TENSOR: &str = "arrow.fixed_shape_tensor";
const VARIABLE_TENSOR: &str = "arrow.variable_shape_tensor";
const RAY_TENSORS: [&str; 2] = ["ray.data.arrow_tensor", "ray.data.arrow_tensor_v2"];
const RAY_VARIABLE_TENSOR: &str = "ray.data.arrow_variable_shaped_tensor";
/// Extensions whose storage is a code that says nothing without them.
const ENCODED: [&str; 3] =
    ["arrow.py_extension_type", "pandas.period", "ray.data.arrow_pickled_object"];

/// An extension type, in one spelling for all that mean the same.
#[derive(PartialEq)]
pub(super) struct Extension<'a> {
    name: &'a str,
    parameters: Value,
}

impl<'a> Extension<'a> {
    pub(super) fn of(field: &'a ArrowField) -> Option<Self> {
        let name = field.extension_type_name()?;
        let mut parameters = match field.extension_type_metadata().unwrap_or_default() {
            "" => json!({}),
            text => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        };
        // Ray turns Arrow's tensors into its own whenever they pass through NumPy.
        if RAY_TENSORS.contains(&name) {
            return Some(Self { name: TENSOR, parameters: json!({"shape": parameters}) });
        }
        if let (TENSOR | VARIABLE_TENSOR, Some(members)) = (name, parameters.as_object_mut()) {
            members.retain(|key, value| match value {
                Value::Array(order) if key == "permutation" => {
                    order.iter().enumerate().any(|(at, dimension)| *dimension != at)
                }
                other => !other.is_null(),
            });
        }
        Some(Self { name, parameters })
    }

    /// Checks what this type demands of a canonical array beyond its storage type.
    pub(super) fn check(&self, array: &ArrayRef) -> CastResult<()> {
        match (self.name, array.data_type()) {
            (JSON, Arrow::Utf8) => {
                let texts = array.as_string::<i32>();
                let is_bad = |at| serde_json::from_str::<IgnoredAny>(texts.value(at)).is_err();
                refuse_if(array, "is not JSON", is_bad)
            }
            (TENSOR, Arrow::List(_)) => {
                let shape = self.parameters["shape"].as_array().into_iter().flatten();
                let count = element_count(shape.map(Value::as_i64));
                count.map_or(Ok(()), |count| Lists::of(array)?.check_length(count))
            }
            (VARIABLE_TENSOR | RAY_VARIABLE_TENSOR, Arrow::Struct(_)) => self.check_shapes(array),
            _ => Ok(()),
        }
    }

    /// Each tensor of variable shape has its elements in `data`, and its dimensions in `shape`.
    fn check_shapes(&self, array: &ArrayRef) -> CastResult<()> {
        let part = |name| array.as_struct().column_by_name(name);
        let (Some(data), Some(shapes)) = (part("data"), part("shape")) else { return Ok(()) };
        let (data, shapes) = (Lists::of(data)?, Lists::of(shapes)?);
        let sizes = cast(&shapes.values, &Arrow::Int64)?;
        let sizes: Vec<_> = sizes.as_primitive::<Int64Type>().iter().collect();
        for (row, (elements, shape)) in data.spans().zip(shapes.spans()).enumerate() {
            let shape = &sizes[shape];
            let is_uniform = |(at, size): (usize, &Option<i64>)| {
                self.parameters["uniform_shape"][at].as_i64().is_none_or(|it| Some(it) == *size)
            };
            // Ray's one parameter is the number of dimensions.
            let fits = self.parameters.as_u64().is_none_or(|count| count == shape.len() as u64)
                && shape.iter().enumerate().all(is_uniform)
                && element_count(shape.iter().copied()) == Some(elements.len());
            if !fits && array.is_valid(row) {
                let (shape, count) = (json!(shape), elements.len());
                let cause = format!("the shape {shape} with {count} elements does not fit {self}");
                return Err(CastError::at(row, cause));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Extension<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_MAX: usize = 200;
        let mut text = self.name.to_owned();
        if self.parameters != json!({}) {
            text = format!("{text} {}", self.parameters);
        }
        let shown: String = text.chars().take(SHOWN_MAX).collect();
        out.write_str(&shown.replace(char::is_control, "?"))
    }
}

fn element_count(mut shape: impl Iterator<Item = Option<i64>>) -> Option<usize> {
    shape.try_fold(1_usize, |count, size| count.checked_mul(size?.try_into().ok()?))
}

/// The values that `array` stands for in a column that is stored as `target`.
pub(super) fn interpret(
    array: ArrayRef,
    given: Option<&Extension<'_>>,
    declared: Option<&Extension<'_>>,
    target: &Arrow,
) -> CastResult<ArrayRef> {
    let source = array.data_type();
    let refuse = |cause: String| {
        let nulls = array.logical_nulls();
        let index = nulls.map_or(Some(0), |nulls| nulls.valid_indices().next());
        Err(CastError { index, cause })
    };
    match (given, declared) {
        (Some(given), Some(declared)) if given != declared => {
            refuse(format!("it holds {declared}, but was given {given}"))
        }
        (_, Some(declared)) => match declared.name {
            UUID if source.is_string() => parse_uuids(&array),
            BOOL8 if *source == Arrow::Boolean => Ok(cast(&array, &Arrow::Int8)?),
            _ => Ok(array),
        },
        (Some(given), None) => match (given.name, target) {
            (UUID, Arrow::Utf8) if source.is_binary() => spell_uuids(&array),
            (BOOL8, Arrow::Boolean) if source.is_integer() => Ok(cast(&array, target)?),
            _ if ENCODED.contains(&given.name)
                || given.parameters.get("permutation").is_some()
                || (source.is_binary() && target.is_string()) =>
            {
                refuse(format!("it was given {given}, whose values would lose their meaning"))
            }
            _ => Ok(array),
        },
        (None, None) => Ok(array),
    }
}

fn parse_uuids(array: &ArrayRef) -> CastResult<ArrayRef> {
    let texts = cast(array, &Arrow::Utf8)?;
    let parse = |(at, text): (usize, Option<&str>)| {
        let parsed = text.map(Uuid::try_parse).transpose();
        parsed.map_err(|_| CastError::of_value(array, at, "is not a UUID"))
    };
    let uuids = texts.as_string::<i32>().iter().enumerate().map(parse);
    Ok(Arc::new(uuids.collect::<CastResult<BinaryArray>>()?))
}

fn spell_uuids(array: &ArrayRef) -> CastResult<ArrayRef> {
    let bytes = cast_all(array, &Arrow::Binary, "is not a UUID")?;
    let spell = |(at, bytes): (usize, Option<&[u8]>)| {
        let spelled = bytes.map(|it| Uuid::from_slice(it).map(|uuid| uuid.to_string()));
        spelled.transpose().map_err(|_| CastError::of_value(array, at, "is not a UUID"))
    };
    let texts = bytes.as_binary::<i32>().iter().enumerate().map(spell);
    Ok(Arc::new(texts.collect::<CastResult<StringArray>>()?))
}
