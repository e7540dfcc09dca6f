//! DataFusion's planner, set up for our SQL.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{Expr, Ident, VisitMut};

use crate::arithmetic::Exact;
use crate::error::SqlResult;
use crate::lossless_cast::position;
use crate::parse::each_expression;

/// In whole milliseconds, so that `now()` fits the usual timestamp columns.
pub(crate) fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as i64)
}

/// A planner in which `now()` is `now_ms`. It knows no table, and cannot name a file.
pub(crate) fn planner(
    mut config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    now_ms: i64,
) -> SqlResult<SessionState> {
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime);
    let mut state = builder.with_default_features().build();
    state.register_expr_planner(Arc::new(Exact))?;
    state.register_function_rewrite(Arc::new(Exact))?;
    state.mark_start_execution();
    state.execution_props_mut().query_execution_start_time =
        DateTime::from_timestamp_millis(now_ms);
    Ok(state)
}

/// Plans `tree`. Where an unquoted name finds no column, it tries the one in another letter case.
pub(crate) fn in_any_case<A: VisitMut + Clone, T>(
    tree: &A,
    plan: impl Fn(A) -> Result<T, DataFusionError>,
) -> SqlResult<T> {
    let mut tree = tree.clone();
    loop {
        let error = match plan(tree.clone()) {
            Ok(planned) => return Ok(planned),
            Err(error) => error,
        };
        let mut is_respelled = false;
        if let Some((sought, known)) = other_spelling(&error) {
            each_expression(&mut tree, &mut |expr| is_respelled |= respell(expr, sought, known))?;
        }
        if !is_respelled {
            return Err(error.into());
        }
    }
}

fn other_spelling(error: &DataFusionError) -> Option<(&Column, &str)> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, valid_fields } = &**cause else { return None };
    let mut names: Vec<_> = valid_fields
        .iter()
        .filter(|valid| field.relation.is_none() || field.relation == valid.relation)
        .map(|valid| &valid.name)
        .collect();
    names.sort();
    names.dedup();
    Some((field, names[position(names.iter().copied(), &field.name)?]))
}

fn respell(expr: &mut Expr, sought: &Column, known: &str) -> bool {
    let (table, name) = match expr {
        Expr::Identifier(name) => (None, name),
        Expr::CompoundIdentifier(names) => match &mut names[..] {
            [table, name] => (Some(table.value.to_lowercase()), name),
            _ => return false,
        },
        _ => return false,
    };
    let is_sought = table == sought.relation.as_ref().map(|it| it.table().to_lowercase())
        && name.quote_style.is_none()
        && name.value.eq_ignore_ascii_case(&sought.name);
    if is_sought {
        *name = Ident::with_quote('"', known);
    }
    is_sought
}
