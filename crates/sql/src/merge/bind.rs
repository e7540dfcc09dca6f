//! Resolving a merge's names against the columns of source and table, and compiling it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Metadata, SchemaRef};
use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};

use super::clauses::{Arm, Clauses, Effect, Value};
use super::source::scope;
use super::unmatched::Unmatched;
use super::{Action, Clause, On, Rules, spelled};
use crate::arithmetic::Exact;
use crate::condition::Compiled;
use crate::error::{SqlError, SqlResult, invalid, unsupported};
use crate::lossless_cast::{Provenance, column_of, position};
use crate::parse::each_expression;
use crate::planner::{in_any_case, planner};
use crate::threads::on_deep_stack;

/// A column of the table, and its value in the source.
type Key = (usize, Expr);

/// What binding needs to know of how a table is stored. The default suits any table.
#[derive(Clone, Default)]
pub(super) struct Storage {
    pub(super) partition_keys: Vec<String>,
    /// Whether an edit that has every column spares reading the old row.
    pub(super) prefers_whole_rows: bool,
}

/// A clause whose names are resolved.
struct Bound {
    condition: Option<Expr>,
    /// By the table's column. Empty for a clause that deletes or does nothing.
    values: BTreeMap<usize, Expr>,
    deletes: bool,
}

struct Binder<'a> {
    state: SessionState,
    table: &'a SchemaRef,
    source: &'a DFSchema,
    target: DFSchema,
    /// The source's columns, and then the table's.
    both: DFSchema,
    /// The positions in `both` that expressions read.
    read: BTreeSet<usize>,
    has_star: bool,
}

/// Which rows a clause is for, and so which columns it sees.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Both,
    Source,
    Target,
}

pub(super) fn bind(
    rules: &Rules,
    table: &SchemaRef,
    storage: &Storage,
    source: &DFSchema,
) -> SqlResult<Clauses> {
    on_deep_stack(|| Binder::new(&rules.target, table, source, rules.now_ms)?.bind(rules, storage))
}

/// Compiles a condition on the rows of a table, which it may call `t`.
pub(crate) fn bind_condition(
    syntax: &ast::Expr,
    table: &SchemaRef,
    now_ms: i64,
) -> SqlResult<Arc<Compiled>> {
    on_deep_stack(|| {
        let source = DFSchema::empty();
        let mut binder = Binder::new(&TableReference::bare("t"), table, &source, now_ms)?;
        let condition = binder.expression(syntax, Side::Target)?;
        binder.predicate(condition)
    })
}

fn beyond_row() -> SqlError {
    unsupported(
        "conditions and clauses cannot hold subqueries or aggregates; put those in the source of a \
         merge. A DELETE or an UPDATE may have one `column IN (SELECT ...)`, joined by AND",
    )
}

fn column(scope: &DFSchema, index: usize) -> Expr {
    Expr::Column(Column::from(scope.qualified_field(index)))
}

impl<'a> Binder<'a> {
    fn new(
        name: &TableReference,
        table: &'a SchemaRef,
        source: &'a DFSchema,
        now_ms: i64,
    ) -> SqlResult<Self> {
        let target = scope(vec![Some(name.clone()); table.fields().len()], table)?;
        Ok(Self {
            state: planner(SessionConfig::new(), Arc::default(), now_ms)?,
            both: source.join(&target)?,
            table,
            source,
            target,
            read: BTreeSet::new(),
            has_star: false,
        })
    }

    fn bind(mut self, rules: &Rules, storage: &Storage) -> SqlResult<Clauses> {
        let (keys, rest) = self.on(&rules.on)?;
        let mut matched = self.clauses(&rules.matched, Side::Both)?;
        let not_matched = self.clauses(&rules.not_matched, Side::Source)?;
        let mut unmatched = self.clauses(&rules.unmatched, Side::Target)?;
        self.check_star()?;
        for clause in &mut matched {
            let is_same = |at, value: &Expr| keys.iter().any(|key| (key.0, &key.1) == (at, value));
            clause.values.retain(|at, value| !is_same(*at, value));
        }
        let mut updated: BTreeSet<_> =
            matched.iter().chain(&unmatched).flat_map(|it| it.values.keys().copied()).collect();
        let with_keys = BTreeSet::from_iter(keys.iter().map(|key| key.0).chain(updated.clone()));
        let is_whole = !updated.is_empty() && with_keys.len() == self.table.fields().len();
        if is_whole && storage.prefers_whole_rows {
            updated = with_keys;
        }
        // An edit has every updated column, so a clause keeps those that it does not set.
        for clause in matched.iter_mut().filter(|clause| !clause.values.is_empty()) {
            for at in &updated {
                clause.values.entry(*at).or_insert_with(|| {
                    self.read.insert(self.source.fields().len() + at);
                    column(&self.target, *at)
                });
            }
        }
        for clause in unmatched.iter_mut().filter(|clause| !clause.values.is_empty()) {
            for at in &updated {
                clause.values.entry(*at).or_insert_with(|| column(&self.target, *at));
            }
        }
        let mut target_columns: Vec<_> = keys.iter().map(|key| key.0).collect();
        let others = self.read.iter().filter_map(|at| at.checked_sub(self.source.fields().len()));
        target_columns.extend(others.filter(|at| keys.iter().all(|key| key.0 != *at)));
        let qualifiers = vec![Some(rules.target.clone()); target_columns.len()];
        let joined =
            self.source.join(&scope(qualifiers, &self.table.project(&target_columns)?)?)?;

        let is_of_partition = |it: &&Expr| {
            let is_key = |of: &&Column| {
                self.target.has_column(of) && storage.partition_keys.contains(&of.name)
            };
            it.column_refs().iter().all(is_key)
        };
        let filters = rest.iter().filter(is_of_partition).cloned();
        let filters = filters.map(|it| self.condition(it, &self.target));
        let arms = |clauses: Vec<Bound>, scope| -> SqlResult<_> {
            clauses.into_iter().map(|clause| self.arm(clause, scope)).collect()
        };
        Ok(Clauses {
            table: self.table.clone(),
            source: self.source.inner().clone(),
            joined: joined.inner().clone(),
            partition_filters: filters.collect::<SqlResult<_>>()?,
            rest_of_on: conjunction(rest).map(|it| self.condition(it, &joined)).transpose()?,
            keys: keys
                .into_iter()
                .map(|it| self.value(it.1, self.source))
                .collect::<SqlResult<_>>()?,
            matched: arms(matched, &joined)?,
            not_matched: arms(not_matched, self.source)?,
            unmatched: (!unmatched.is_empty()).then(|| self.unmatched(unmatched)).transpose()?,
            updated: updated.into_iter().collect(),
            target_columns,
        })
    }

    fn unmatched(&self, clauses: Vec<Bound>) -> SqlResult<Unmatched> {
        let conditions = clauses.iter().map(|it| it.condition.clone().unwrap_or(lit(true)));
        let condition = self.predicate(disjunction(conditions).unwrap_or(lit(false)))?;
        let (columns, scope) =
            self.narrowed(clauses.iter().flat_map(|it| it.values.values().chain(&it.condition)))?;
        let arms = clauses.into_iter().map(|clause| self.arm(clause, &scope));
        let arms = arms.collect::<SqlResult<_>>()?;
        Ok(Unmatched { columns, schema: scope.inner().clone(), arms, condition })
    }

    /// The table's columns that some expressions read, and a scope of only those.
    fn narrowed<'e>(
        &self,
        exprs: impl Iterator<Item = &'e Expr>,
    ) -> SqlResult<(Vec<usize>, DFSchema)> {
        let columns = exprs.flat_map(Expr::column_refs).map(|it| self.target.index_of_column(it));
        let columns = Vec::from_iter(columns.collect::<Result<BTreeSet<_>, _>>()?);
        let qualifiers = columns.iter().map(|at| self.target.qualified_field(*at).0.cloned());
        let scope = scope(qualifiers.collect(), &self.table.project(&columns)?)?;
        Ok((columns, scope))
    }

    fn predicate(&self, expr: Expr) -> SqlResult<Arc<Compiled>> {
        if expr.is_volatile() {
            return Err(unsupported(
                "a condition with a function such as random() is not supported, since it must give \
                 the same answer each time",
            ));
        }
        let (columns, scope) = self.narrowed([&expr].into_iter())?;
        let required = scope.iter().map(|(table, field)| {
            (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(false)))
        });
        let required = DFSchema::new_with_metadata(required.collect(), Metadata::default())?;
        let compiled = self.condition(expr.clone(), &scope)?;
        let simple = self.simplify(expr.cast_to(&DataType::Boolean, &scope)?, &scope)?;
        let negation = match simple.nullable(&required)? {
            true => None,
            false => Some(self.compile(!simple, &scope)?),
        };
        Ok(Arc::new(Compiled { columns, schema: scope.inner().clone(), expr: compiled, negation }))
    }

    /// The keys, and the other conditions.
    fn on(&mut self, on: &On) -> SqlResult<(Vec<Key>, Vec<Expr>)> {
        let (mut keys, mut rest) = (Vec::<Key>::new(), Vec::new());
        let terms = match on {
            On::Nothing => return Ok((keys, rest)),
            On::Condition(condition) => {
                split_conjunction_owned(self.expression(condition, Side::Both)?)
            }
            On::Columns(names) => {
                let terms = names.iter().map(|name| {
                    let (at, value) = self.copy(name)?;
                    Ok(column(&self.target, at).eq(value))
                });
                terms.collect::<SqlResult<_>>()?
            }
        };
        for term in terms {
            match self.key(&term).filter(|key| keys.iter().all(|known| known.0 != key.0)) {
                Some(key) => keys.push(key),
                None => rest.push(term),
            }
        }
        if keys.is_empty() {
            return Err(invalid(
                "the merge has no key; make a column of the table equal one of the source",
            ));
        }
        let mut columns = keys.iter().map(|key| self.table.field(key.0));
        if let Some(key) = columns.find(|key| key.data_type().is_nested()) {
            return Err(unsupported(format_args!(
                "the key {:?} is of a nested type; merge on plain columns",
                key.name()
            )));
        }
        Ok((keys, rest))
    }

    fn key(&self, term: &Expr) -> Option<Key> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = term else {
            return None;
        };
        [(left, right), (right, left)].into_iter().find_map(|(own, value)| {
            let at = self.target.maybe_index_of_column(own.try_as_col()?)?;
            let read = value.column_refs();
            let is_source = !read.is_empty() && read.iter().all(|it| self.source.has_column(it));
            (is_source && !value.is_volatile()).then(|| (at, value.as_ref().clone()))
        })
    }

    fn clauses(&mut self, clauses: &[Clause<ast::Expr>], side: Side) -> SqlResult<Vec<Bound>> {
        if clauses.iter().rev().skip(1).any(|clause| clause.condition.is_none()) {
            return Err(invalid(
                "a clause follows one that has no condition, so it can never apply; put it first",
            ));
        }
        let bind = |Clause { condition, action }: &Clause<ast::Expr>| {
            let condition = condition.as_ref().map(|it| self.expression(it, side));
            let (condition, mut values) = (condition.transpose()?, BTreeMap::new());
            for (at, value) in self.values(action, side)? {
                if values.insert(at, value).is_some() {
                    let name = self.table.field(at).name();
                    return Err(invalid(format_args!("a clause sets {name:?} twice; remove one")));
                }
            }
            Ok(Bound { condition, values, deletes: matches!(action, Action::Delete) })
        };
        clauses.iter().map(bind).collect()
    }

    fn values(&mut self, action: &Action<ast::Expr>, side: Side) -> SqlResult<Vec<(usize, Expr)>> {
        let table = self.table;
        let values: Vec<_> = match action {
            Action::Nothing => return Ok(Vec::new()),
            Action::Delete if side != Side::Source => return Ok(Vec::new()),
            Action::Delete => return Err(invalid("only a matched row can be deleted")),
            Action::All | Action::Copy(_) | Action::Row(_) if side == Side::Target => {
                return Err(invalid(
                    "a row that the source does not match has no values there; delete it, or set \
                     columns to expressions",
                ));
            }
            Action::All => self.star(),
            Action::Copy(names) => names.iter().map(|name| self.copy(name)).collect(),
            Action::Set(values) => {
                let bind = |(name, value): &(String, _)| {
                    Ok((column_of("table", table, name)?, self.expression(value, side)?))
                };
                values.iter().map(bind).collect()
            }
            Action::Row(row) if row.len() == table.fields().len() => {
                let bind = |(at, value)| Ok((at, self.expression(value, side)?));
                row.iter().enumerate().map(bind).collect()
            }
            Action::Row(row) => {
                let (given, wanted) = (row.len(), table.fields().len());
                return Err(invalid(format_args!(
                    "INSERT has {given} values for {wanted} columns; name the columns"
                )));
            }
        };
        if values.is_empty() {
            return Err(invalid("a clause sets none of the table's columns; name some"));
        }
        values.into_iter().collect()
    }

    fn star(&mut self) -> Vec<SqlResult<(usize, Expr)>> {
        self.has_star = true;
        let names = self.table.fields().iter().map(|field| field.name());
        let fields = self.source.fields().iter().enumerate();
        let pairs = fields.filter_map(|(own, it)| Some((own, position(names.clone(), it.name())?)));
        let copy = |(own, at)| {
            self.read.insert(own);
            Ok((at, column(self.source, own)))
        };
        pairs.map(copy).collect()
    }

    /// A column that `*` would drop without a word is more likely misspelled than meant to go.
    fn check_star(&self) -> SqlResult<()> {
        let unread = (0..self.source.fields().len()).find(|at| !self.read.contains(at));
        let Some(at) = unread.filter(|_| self.has_star) else { return Ok(()) };
        Err(invalid(format_args!(
            "the source has a column {:?} that the table lacks and no clause reads; rename or drop \
             it, name the columns to write, or let the merge evolve the table",
            self.source.field(at).name()
        )))
    }

    /// A column of the table, and the source's of the same name.
    fn copy(&mut self, name: &str) -> SqlResult<(usize, Expr)> {
        let at = column_of("table", self.table, name)?;
        let own = column_of("source", self.source.as_arrow(), name)?;
        self.read.insert(own);
        Ok((at, column(self.source, own)))
    }

    fn expression(&mut self, syntax: &ast::Expr, side: Side) -> SqlResult<Expr> {
        let scope = match side {
            Side::Both => &self.both,
            Side::Source => self.source,
            Side::Target => &self.target,
        };
        let mut has_subquery = false;
        each_expression(&mut syntax.clone(), &mut |it| {
            use ast::Expr::{Exists, InSubquery, Subquery};
            has_subquery |= matches!(it, Exists { .. } | InSubquery { .. } | Subquery(_));
        })?;
        if has_subquery {
            return Err(beyond_row());
        }
        let expr = in_any_case(syntax, |expr| {
            self.state.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, scope)
        })?;
        if expr
            .exists(|it| Ok(matches!(it, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))?
        {
            return Err(beyond_row());
        }
        for column in expr.column_refs() {
            // This refuses a bare name that both sides have.
            scope.qualified_field_from_column(column)?;
            let at = scope.index_of_column(column)?;
            self.read.extend((side != Side::Target).then_some(at));
        }
        Ok(expr.transform_up(|it| spelled::compared(it, scope)).data()?)
    }

    fn arm(&self, Bound { condition, values, deletes }: Bound, scope: &DFSchema) -> SqlResult<Arm> {
        let effect = match values.is_empty() {
            true if deletes => Effect::Delete,
            true => Effect::Nothing,
            false => {
                let values = values.into_iter().map(|(at, it)| Ok((at, self.value(it, scope)?)));
                Effect::Write(values.collect::<SqlResult<_>>()?)
            }
        };
        Ok(Arm { condition: condition.map(|it| self.condition(it, scope)).transpose()?, effect })
    }

    fn value(&self, expr: Expr, scope: &DFSchema) -> SqlResult<Value> {
        let origin =
            if expr.try_as_col().is_some() { Provenance::Given } else { Provenance::Computed };
        Ok(Value { expr: self.compile(expr, scope)?, origin })
    }

    fn condition(&self, expr: Expr, scope: &DFSchema) -> SqlResult<Arc<dyn PhysicalExpr>> {
        match expr.get_type(scope)? {
            DataType::Boolean | DataType::Null => {
                self.compile(expr.cast_to(&DataType::Boolean, scope)?, scope)
            }
            other => Err(invalid(format_args!(
                "the condition {:?} gives {other}, not true or false; compare it with something",
                expr.to_string()
            ))),
        }
    }

    fn compile(&self, expr: Expr, scope: &DFSchema) -> SqlResult<Arc<dyn PhysicalExpr>> {
        // The simplifier takes a copy of the scope, which is slow for each column of a wide table.
        if let Some(column) = expr.try_as_col() {
            return Ok(Arc::new(expressions::Column::new(
                &column.name,
                scope.index_of_column(column)?,
            )));
        }
        Ok(self.state.create_physical_expr(self.simplify(expr, scope)?, scope)?)
    }

    fn simplify(&self, expr: Expr, scope: &DFSchema) -> SqlResult<Expr> {
        let options = self.state.config_options();
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(scope.clone()))
            .with_config_options(options.clone())
            .with_query_execution_start_time(
                self.state.execution_props().query_execution_start_time,
            );
        let simplifier = ExprSimplifier::new(context.build());
        let expr = expr.transform_up(|it| Exact.rewrite(it, scope, options)).data()?;
        Ok(simplifier.simplify(simplifier.coerce(expr, scope)?)?)
    }
}
