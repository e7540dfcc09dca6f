//! A merge, from the syntax of `MERGE INTO`.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, MergeAction, MergeClauseKind, MergeInsertExpr, MergeInsertKind,
    MergeUpdateExpr, MergeUpdateKind, ObjectName, SetExpr, Statement, TableFactor,
};
use lakelatch::Table;

use super::{Action, Clause, On, Rules};
use crate::error::{SqlError, SqlResult, invalid, unsupported};
use crate::parse;
use crate::query::Query;
use crate::session::Session;
use crate::threads::unblock;

fn refuse(what: &str, advice: &str) -> SqlError {
    unsupported(format_args!("MERGE with {what} is not supported; {advice}"))
}

/// The target, the query of the source, and the rest.
pub(super) async fn take_apart(
    session: &Session,
    statement: ast::Merge,
) -> SqlResult<(&Arc<Table>, Query, Rules)> {
    if statement.output.is_some() {
        return Err(refuse("OUTPUT or RETURNING", "query the table afterwards"));
    }
    let (table, target) = target(session, statement.table)?;
    let (mut matched, mut not_matched) = (Vec::new(), Vec::new());
    for clause in statement.clauses {
        let clauses = match clause.clause_kind {
            MergeClauseKind::Matched => &mut matched,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => &mut not_matched,
            MergeClauseKind::NotMatchedBySource => {
                let advice = "select those rows from the table in USING, and match them";
                return Err(refuse("WHEN NOT MATCHED BY SOURCE", advice));
            }
        };
        let action = match clause.action {
            MergeAction::Update(update) => updating(update, &target)?,
            MergeAction::Insert(insert) => inserting(insert, &target)?,
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::DoNothing { .. } => Action::Nothing,
        };
        clauses.push(Clause { condition: clause.predicate, action });
    }
    if matched.is_empty() && not_matched.is_empty() {
        return Err(invalid("MERGE has no clause; add WHEN MATCHED or WHEN NOT MATCHED"));
    }
    let query = Query::new(session, unblock(|| select_all(statement.source)).await?).await?;
    let (on, now_ms) = (On::Condition(statement.on), query.now_ms);
    Ok((table, query, Rules { target, on, matched, not_matched, now_ms }))
}

fn target(session: &Session, target: TableFactor) -> SqlResult<(&Arc<Table>, TableReference)> {
    match target {
        TableFactor::Table {
            name,
            alias,
            args: None,
            version: None,
            sample: None,
            json_path: None,
            partitions,
            ..
        } if partitions.is_empty() && alias.iter().all(|alias| alias.columns.is_empty()) => {
            let (table, name) = session.target(name)?;
            let alias = alias.map(|alias| IdentNormalizer::new(true).normalize(alias.name));
            Ok((table, alias.map_or(name, TableReference::bare)))
        }
        _ => Err(refuse("this target", "write MERGE INTO table [AS alias]")),
    }
}

fn select_all(source: TableFactor) -> SqlResult<Statement> {
    let mut statement = parse::statement("SELECT * FROM source")?;
    if let Statement::Query(query) = &mut statement
        && let SetExpr::Select(select) = &mut *query.body
        && let Some(from) = select.from.first_mut()
    {
        from.relation = source;
    }
    Ok(statement)
}

/// The column in `column` or `target.column`.
fn column(name: ObjectName, target: &TableReference) -> SqlResult<String> {
    let (text, mut parts) = (name.to_string(), name.0);
    let column = parts.pop().and_then(|part| Some(part.as_ident()?.value.clone()));
    let is_own = parts.is_empty()
        || object_name_to_table_reference(ObjectName(parts), true).is_ok_and(|it| it == *target);
    let refusal = || invalid(format_args!("{text:?} is not a whole column of the merge's target"));
    column.filter(|_| is_own).ok_or_else(refusal)
}

const ADD_CONDITION: &str = "put the condition after WHEN [NOT] MATCHED AND";

fn updating(update: MergeUpdateExpr, target: &TableReference) -> SqlResult<Action<ast::Expr>> {
    if update.update_predicate.is_some() || update.delete_predicate.is_some() {
        return Err(refuse("WHERE", ADD_CONDITION));
    }
    let MergeUpdateKind::Set(assignments) = update.kind else { return Ok(Action::All) };
    let values = assignments.into_iter().map(|assignment| match assignment.target {
        AssignmentTarget::ColumnName(name) => Ok((column(name, target)?, assignment.value)),
        AssignmentTarget::Tuple(_) => Err(refuse("SET (a, b) =", "set each column on its own")),
    });
    Ok(Action::Set(values.collect::<SqlResult<_>>()?))
}

fn inserting(insert: MergeInsertExpr, target: &TableReference) -> SqlResult<Action<ast::Expr>> {
    if insert.insert_predicate.is_some() {
        return Err(refuse("WHERE", ADD_CONDITION));
    }
    let names = insert.columns.into_iter().map(|name| column(name, target));
    let names = names.collect::<SqlResult<Vec<_>>>()?;
    let mut rows = match insert.kind {
        MergeInsertKind::Values(values) => values.rows,
        MergeInsertKind::Wildcard if names.is_empty() => return Ok(Action::All),
        MergeInsertKind::Wildcard | MergeInsertKind::Row => {
            return Err(refuse("this INSERT", "write INSERT * or INSERT (columns) VALUES (...)"));
        }
    };
    match rows.pop().filter(|_| rows.is_empty()).map(|row| row.content) {
        Some(row) if names.is_empty() => Ok(Action::Row(row)),
        Some(row) if names.len() == row.len() => {
            Ok(Action::Set(names.into_iter().zip(row).collect()))
        }
        _ => {
            Err(invalid("the INSERT of a MERGE takes one row, with a value for each named column"))
        }
    }
}
