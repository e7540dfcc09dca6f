//! A merge, from the syntax of `MERGE INTO`, `UPDATE`, `DELETE` or `INSERT ... REPLACE WHERE`.

use std::sync::Arc;
use std::time::SystemTime;

use datafusion::common::TableReference;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, BinaryOperator, Expr, FromTable, Ident, MergeAction,
    MergeClauseKind, MergeInsertExpr, MergeInsertKind, MergeUpdateExpr, MergeUpdateKind,
    ObjectName, SetExpr, Statement, TableFactor, TableWithJoins,
};
use lakelatch::Table;

use super::{Action, Clause, On, Replacement, Rules};
use crate::error::{SqlError, SqlResult, invalid, unsupported};
use crate::parse::{self, Parsed};
use crate::planner::millis;
use crate::query::Query;
use crate::session::Session;
use crate::threads::unblock;

/// What the column of a subquery after `IN` is called.
const LISTED: &str = "_lakelatch_listed";

/// The target, the query of the source if there is one, and the rest.
type Parts<'a> = (&'a Arc<Table>, Option<Query>, Rules);

fn refuse(what: &str, advice: &str) -> SqlError {
    unsupported(format_args!("MERGE with {what} is not supported; {advice}"))
}

pub(super) async fn take_apart(session: &Session, parsed: Parsed) -> SqlResult<Parts<'_>> {
    let refusal =
        |form| unsupported(format_args!("this form is not supported; write {form}, or MERGE INTO"));
    match (parsed.statement, parsed.replaces) {
        (query, Some((name, condition))) => {
            let ((table, target), query) =
                (session.target(name)?, Query::new(session, query).await?);
            let clause = Clause { condition: Some(condition), action: Action::Delete };
            let rules = Rules::by_condition(target, clause, query.now_ms);
            Ok((table, Some(query), Rules { replacement: Some(Replacement::ByPosition), ..rules }))
        }
        (Statement::Merge(statement), _) => merging(session, statement).await,
        (
            Statement::Update(ast::Update {
                table,
                assignments,
                selection,
                from: None,
                returning: None,
                output: None,
                or: None,
                order_by,
                limit: None,
                ..
            }),
            _,
        ) if order_by.is_empty() && table.joins.is_empty() => {
            let (table, target) = target(session, table.relation)?;
            let action = setting(assignments, &target)?;
            by_condition(session, (table, target), selection, action).await
        }
        (Statement::Update(_), _) => {
            Err(refusal("UPDATE table SET column = value [WHERE condition]"))
        }
        (
            Statement::Delete(ast::Delete {
                tables,
                from: FromTable::WithFromKeyword(from),
                using: None,
                selection,
                returning: None,
                output: None,
                order_by,
                limit: None,
                ..
            }),
            _,
        ) if tables.is_empty()
            && order_by.is_empty()
            && matches!(&from[..], [TableWithJoins { joins, .. }] if joins.is_empty()) =>
        {
            by_condition(
                session,
                target(session, from[0].relation.clone())?,
                selection,
                Action::Delete,
            )
            .await
        }
        _ => Err(refusal("DELETE FROM table [WHERE condition]")),
    }
}

/// An `UPDATE` or a `DELETE`. One of the rows whose column is `IN` a subquery is a merge with that.
async fn by_condition<'a>(
    session: &'a Session,
    (table, target): (&'a Arc<Table>, TableReference),
    condition: Option<Expr>,
    action: Action<Expr>,
) -> SqlResult<Parts<'a>> {
    let mut condition = condition;
    let Some((column, subquery)) = condition.as_mut().and_then(take_subquery) else {
        let rules =
            Rules::by_condition(target, Clause { condition, action }, millis(SystemTime::now()));
        return Ok((table, None, rules));
    };
    if !table.primary_key().is_empty() {
        return Err(unsupported(
            "IN (SELECT ...) is not supported in a table with a primary key; list the values, or \
             select the keys and write them as deletes or upserts",
        ));
    }
    let source = move || {
        let text = format!("SELECT DISTINCT * FROM (SELECT 1) AS listed ({LISTED})");
        select_from(&text, |relation| {
            if let TableFactor::Derived { subquery: own, .. } = relation {
                *own = subquery;
            }
        })
    };
    let query = Query::new(session, unblock(source).await?).await?;
    let listed = Expr::Identifier(Ident::new(LISTED)).into();
    let on = On::Condition(
        Expr::BinaryOp { left: column, op: BinaryOperator::Eq, right: listed }.into(),
    );
    let rules = Rules::new(target, on, query.now_ms);
    Ok((table, Some(query), Rules { matched: vec![Clause { condition, action }], ..rules }))
}

/// Replaces the first `column IN (subquery)` that a condition demands with true, and returns its parts.
fn take_subquery(condition: &mut Expr) -> Option<(Box<Expr>, Box<ast::Query>)> {
    match condition {
        Expr::Nested(inner) => take_subquery(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            take_subquery(left).or_else(|| take_subquery(right))
        }
        Expr::InSubquery { expr, subquery, negated: false }
            if matches!(**expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) =>
        {
            let parts = (expr.clone(), subquery.clone());
            *condition = Expr::value(ast::Value::Boolean(true));
            Some(parts)
        }
        _ => None,
    }
}

async fn merging(session: &Session, statement: ast::Merge) -> SqlResult<Parts<'_>> {
    if statement.output.is_some() {
        return Err(refuse("OUTPUT or RETURNING", "query the table afterwards"));
    }
    if statement.clauses.is_empty() {
        return Err(invalid("MERGE has no clause; add WHEN MATCHED or WHEN NOT MATCHED"));
    }
    let (table, target) = target(session, statement.table)?;
    let mut rules = Rules::new(target, On::Condition(statement.on), 0);
    for clause in statement.clauses {
        let action = match clause.action {
            MergeAction::Update(update) => updating(update, &rules.target)?,
            MergeAction::Insert(insert) => inserting(insert, &rules.target)?,
            MergeAction::Delete { .. } => Action::Delete,
            MergeAction::DoNothing { .. } => Action::Nothing,
        };
        let clauses = match clause.clause_kind {
            MergeClauseKind::Matched => &mut rules.matched,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                &mut rules.not_matched
            }
            MergeClauseKind::NotMatchedBySource => &mut rules.unmatched,
        };
        clauses.push(Clause { condition: clause.predicate, action });
    }
    let source = || select_from("SELECT * FROM source", |relation| *relation = statement.source);
    let query = Query::new(session, unblock(source).await?).await?;
    rules.now_ms = query.now_ms;
    Ok((table, Some(query), rules))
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
        _ => {
            Err(unsupported("this target is not supported; name a table, with an alias or without"))
        }
    }
}

/// A query of our own, with something of the user's put in the place of what it reads.
fn select_from(text: &str, fill: impl FnOnce(&mut TableFactor)) -> SqlResult<Statement> {
    let mut statement = parse::statement(text)?.statement;
    if let Statement::Query(query) = &mut statement
        && let SetExpr::Select(select) = &mut *query.body
        && let Some(from) = select.from.first_mut()
    {
        fill(&mut from.relation);
    }
    Ok(statement)
}

/// The column in `column` or `target.column`.
fn column(name: ObjectName, target: &TableReference) -> SqlResult<String> {
    let (text, mut parts) = (name.to_string(), name.0);
    let column = parts.pop().and_then(|part| Some(part.as_ident()?.value.clone()));
    let is_own = parts.is_empty()
        || object_name_to_table_reference(ObjectName(parts), true).is_ok_and(|it| it == *target);
    let refusal =
        || invalid(format_args!("{text:?} is not a whole column of the table that is written"));
    column.filter(|_| is_own).ok_or_else(refusal)
}

const ADD_CONDITION: &str = "put the condition after WHEN [NOT] MATCHED AND";

fn updating(update: MergeUpdateExpr, target: &TableReference) -> SqlResult<Action<ast::Expr>> {
    if update.update_predicate.is_some() || update.delete_predicate.is_some() {
        return Err(refuse("WHERE", ADD_CONDITION));
    }
    let MergeUpdateKind::Set(assignments) = update.kind else { return Ok(Action::All) };
    setting(assignments, target)
}

fn setting(assignments: Vec<Assignment>, target: &TableReference) -> SqlResult<Action<Expr>> {
    let values = assignments.into_iter().map(|assignment| match assignment.target {
        AssignmentTarget::ColumnName(name) => Ok((column(name, target)?, assignment.value)),
        AssignmentTarget::Tuple(_) => {
            Err(unsupported("SET (a, b) = is not supported; set each column on its own"))
        }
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
