//! Merge engines: how the rows of one key become one.

use lakelatch_core::types::{Field, TypeKind};
use lakelatch_core::{AggregateFunction, CodecResult, MergeEngine, invalid, quote, unsupported};

use super::SchemaFile;

const DEFAULT_FUNCTION: &str = "fields.default-aggregate-function";

impl SchemaFile {
    pub(super) fn engine(&self, sequence_columns: &[usize]) -> CodecResult<MergeEngine> {
        let name = self.options.get("merge-engine").map_or("deduplicate", String::as_str);
        match name.trim().to_ascii_lowercase().as_str() {
            "deduplicate" => Ok(MergeEngine::Deduplicate),
            "first-row" => Ok(MergeEngine::FirstRow),
            "partial-update" => match self.function_options().next() {
                Some(key) => Err(unsupported!(
                    "aggregate functions in a partial update (option {})",
                    quote(key)
                )),
                None => Ok(MergeEngine::PartialUpdate),
            },
            "aggregation" => {
                let functions = self.fields.iter().enumerate().map(|(at, field)| {
                    let is_key = self.primary_keys.contains(&field.name);
                    if is_key || sequence_columns.contains(&at) {
                        return Ok(AggregateFunction::Last);
                    }
                    self.function(field)
                });
                functions.collect::<CodecResult<_>>().map(MergeEngine::Aggregation)
            }
            _ => Err(unsupported!(
                "the merge engine {}; choose deduplicate, partial-update, aggregation or first-row",
                quote(name)
            )),
        }
    }

    fn function(&self, field: &Field) -> CodecResult<AggregateFunction> {
        use TypeKind::{BigInt, Boolean, Decimal, Double, Float, Int, SmallInt, TinyInt};
        let own = self.options.get(&format!("fields.{}.aggregate-function", field.name));
        let Some(name) = own.or(self.options.get(DEFAULT_FUNCTION)) else {
            return Ok(AggregateFunction::LastNonNull);
        };
        let (column, kind) = (quote(&field.name), &field.data_type.kind);
        let is_number =
            matches!(kind, TinyInt | SmallInt | Int | BigInt | Float | Double | Decimal { .. });
        let (function, fits) = match name.as_str() {
            "first_value" => (AggregateFunction::First, true),
            "first_non_null_value" | "first_not_null_value" => {
                (AggregateFunction::FirstNonNull, true)
            }
            "last_value" => (AggregateFunction::Last, true),
            "last_non_null_value" => (AggregateFunction::LastNonNull, true),
            "min" => (AggregateFunction::Min, !field.data_type.is_nested()),
            "max" => (AggregateFunction::Max, !field.data_type.is_nested()),
            "bool_and" => (AggregateFunction::Min, *kind == Boolean),
            "bool_or" => (AggregateFunction::Max, *kind == Boolean),
            "sum" => (AggregateFunction::Sum, is_number),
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
    pub(super) fn check_engine_options(&self, engine: &MergeEngine) -> CodecResult<()> {
        for key in self.function_options() {
            let column = key.strip_prefix("fields.").and_then(|rest| rest.rsplit_once('.'));
            let is_value = |name: &str| {
                self.field(name).is_some()
                    && !self.primary_keys.iter().any(|key| key == name)
                    && !self.names("sequence.field").iter().any(|field| field == name)
            };
            let fault = match engine {
                MergeEngine::Aggregation(_) if column.is_none_or(|(name, _)| is_value(name)) => {
                    continue;
                }
                MergeEngine::Aggregation(_) => {
                    "must name a column that is no key or sequence field"
                }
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
