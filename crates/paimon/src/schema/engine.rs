//! Merge engines: how the rows of one key become one.

use super::Schema;
use crate::Result;
use crate::error::{invalid, quote, unsupported};
use crate::types::{Field, TypeKind};

const DEFAULT_FUNCTION: &str = "fields.default-aggregate-function";

/// The option `merge-engine`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Engine {
    /// The last row is the key's row, or deletes the key.
    Deduplicate,
    /// The first row is the key's row.
    FirstRow,
    /// Each column has its last value that is not null.
    PartialUpdate,
    /// Each column has the result of its function.
    Aggregation(Vec<Function>),
}

/// What a column makes of its values in the rows of a key, oldest first.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Function {
    /// The first, even if it is null.
    First,
    /// The first that is not null.
    FirstNonNull,
    /// The last, even if it is null.
    Last,
    /// The last that is not null.
    LastNonNull,
    /// The lowest that is not null.
    Min,
    /// The highest that is not null.
    Max,
    /// The sum of those that are not null.
    Sum,
}

impl Engine {
    /// Its name as an option.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deduplicate => "deduplicate",
            Self::FirstRow => "first-row",
            Self::PartialUpdate => "partial-update",
            Self::Aggregation(_) => "aggregation",
        }
    }

    /// The function of the column at `position`.
    pub fn function(&self, position: usize) -> Function {
        match self {
            Self::Deduplicate => Function::Last,
            Self::FirstRow => Function::First,
            Self::PartialUpdate => Function::LastNonNull,
            Self::Aggregation(functions) => functions[position],
        }
    }
}

impl Schema {
    pub(super) fn engine(&self, sequence_columns: &[usize]) -> Result<Engine> {
        let name = self.options.get("merge-engine").map_or("deduplicate", String::as_str);
        match name.trim().to_ascii_lowercase().as_str() {
            "deduplicate" => Ok(Engine::Deduplicate),
            "first-row" => Ok(Engine::FirstRow),
            "partial-update" => match self.function_options().next() {
                Some(key) => Err(unsupported!(
                    "aggregate functions in a partial update (option {})",
                    quote(key)
                )),
                None => Ok(Engine::PartialUpdate),
            },
            "aggregation" => {
                let functions = self.fields.iter().enumerate().map(|(at, field)| {
                    let is_key = self.primary_keys.contains(&field.name);
                    if is_key || sequence_columns.contains(&at) {
                        return Ok(Function::Last);
                    }
                    self.function(field)
                });
                functions.collect::<Result<_>>().map(Engine::Aggregation)
            }
            _ => Err(unsupported!(
                "the merge engine {}; choose deduplicate, partial-update, aggregation or first-row",
                quote(name)
            )),
        }
    }

    fn function(&self, field: &Field) -> Result<Function> {
        use TypeKind::{BigInt, Boolean, Decimal, Double, Float, Int, SmallInt, TinyInt};
        let own = self.options.get(&format!("fields.{}.aggregate-function", field.name));
        let Some(name) = own.or(self.options.get(DEFAULT_FUNCTION)) else {
            return Ok(Function::LastNonNull);
        };
        let (column, kind) = (quote(&field.name), &field.data_type.kind);
        let is_number =
            matches!(kind, TinyInt | SmallInt | Int | BigInt | Float | Double | Decimal { .. });
        let (function, fits) = match name.as_str() {
            "first_value" => (Function::First, true),
            "first_non_null_value" | "first_not_null_value" => (Function::FirstNonNull, true),
            "last_value" => (Function::Last, true),
            "last_non_null_value" => (Function::LastNonNull, true),
            "min" => (Function::Min, !field.data_type.is_nested()),
            "max" => (Function::Max, !field.data_type.is_nested()),
            "bool_and" => (Function::Min, *kind == Boolean),
            "bool_or" => (Function::Max, *kind == Boolean),
            "sum" => (Function::Sum, is_number),
            _ => {
                return Err(unsupported!(
                    "the aggregate function {} of column {column}; choose sum, min, max, \
                     first_value, last_value, first_non_null_value, last_non_null_value, bool_and \
                     or bool_or",
                    quote(name)
                ));
            }
        };
        let misfit = || invalid!("column {column} is {kind}, which has no {name}; choose another");
        fits.then_some(function).ok_or_else(misfit)
    }

    /// Refuses a function that would have no effect, which is most likely a mistake.
    pub(super) fn check_engine_options(&self, engine: &Engine) -> Result<()> {
        for key in self.function_options() {
            let column = key.strip_prefix("fields.").and_then(|rest| rest.rsplit_once('.'));
            let is_value = |name: &str| {
                self.field(name).is_some()
                    && !self.primary_keys.iter().any(|key| key == name)
                    && !self.names("sequence.field").iter().any(|field| field == name)
            };
            let fault = match engine {
                Engine::Aggregation(_) if column.is_none_or(|(name, _)| is_value(name)) => continue,
                Engine::Aggregation(_) => "must name a column that is no key or sequence field",
                _ => "needs the option \"merge-engine\" to be \"aggregation\"",
            };
            return Err(invalid!("option {} {fault}", quote(key)));
        }
        Ok(())
    }

    fn function_options(&self) -> impl Iterator<Item = &String> {
        self.options.keys().filter(|key| key.ends_with("aggregate-function"))
    }
}
