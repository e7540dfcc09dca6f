//! From SQL text to syntax trees that are safe to walk.
//!
//! DataFusion recurses over trees and plans, and a stack overflow cannot be caught. So text is
//! parsed and planned on a thread with a deep stack, and what leaves that thread is bounded.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, ObjectName, Query, SetExpr,
    Statement, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::{DatabricksDialect, Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::arithmetic::decimal_shape;
use crate::error::{SqlError, SqlResult, invalid, unsupported};
use crate::threads::{STACK_SIZE, on_stack, unblock};

const TEXT_SIZE_MAX: usize = 1 << 20;
/// Summed over a statement's queries, because the optimizer inlines one into the other.
const DEPTH_MAX: usize = 128;
const RELATIONS_MAX: usize = 64;
const SET_OPERATIONS_MAX: usize = 64;
const CONNECTIVES_MAX: usize = 512;
/// A chain of them that is longer is regrouped.
const CHAIN_MAX: usize = 32;
const SUBSCRIPTS_MAX: usize = 64;

/// Enough to drop the deepest tree that text of some size can give.
const STACK_SIZE_PER_BYTE: usize = 256;

/// Like [`statement`], for an async caller.
pub(crate) async fn statement_of(text: &str) -> SqlResult<Parsed> {
    let text = text.to_owned();
    unblock(move || statement(&text)).await
}

/// A statement, or the query of an `INSERT INTO table REPLACE WHERE condition query`.
pub(crate) struct Parsed {
    pub(crate) statement: Statement,
    /// That table and that condition.
    pub(crate) replaces: Option<(ObjectName, Expr)>,
}

impl VisitMut for Parsed {
    fn visit<V: VisitorMut>(&mut self, visitor: &mut V) -> ControlFlow<V::Break> {
        self.replaces.iter_mut().try_for_each(|(_, condition)| condition.visit(visitor))?;
        self.statement.visit(visitor)
    }
}

/// Takes `INSERT INTO table REPLACE WHERE condition`, if that is how the text begins.
fn replaced(parser: &mut Parser<'_>) -> SqlResult<Option<(ObjectName, Expr)>> {
    let table = parser.maybe_parse(|parser| {
        parser.expect_keywords(&[Keyword::INSERT, Keyword::INTO])?;
        let table = parser.parse_object_name(false)?;
        parser.expect_keywords(&[Keyword::REPLACE, Keyword::WHERE]).map(|()| table)
    })?;
    Ok(table.map(|table| parser.parse_expr().map(|condition| (table, condition))).transpose()?)
}

/// One statement, with or without a semicolon.
pub(crate) fn statement(text: &str) -> SqlResult<Parsed> {
    parse(text, |parser| {
        use Keyword::{DELETE, EXPLAIN, FROM, INSERT, MERGE, SELECT, UPDATE, VALUES, WITH};
        let starts = [SELECT, WITH, VALUES, FROM, EXPLAIN, INSERT, MERGE, UPDATE, DELETE];
        match parser.peek_token().token {
            Token::EOF => return Err(invalid("the SQL is empty; give a statement")),
            Token::Word(word) if !starts.contains(&word.keyword) => {
                return Err(refusal(&word.value));
            }
            _ => {}
        }
        let replaces = replaced(parser)?;
        let statement = match replaces {
            Some(_) => Statement::Query(parser.parse_query()?),
            None => parser.parse_statement()?,
        };
        if parser.consume_token(&Token::SemiColon) && parser.peek_token().token != Token::EOF {
            return Err(invalid("there is more than one statement; run them one at a time"));
        }
        if let Statement::Query(query) = &statement {
            check_body(&query.body)?;
        }
        Ok(Parsed { statement, replaces })
    })
}

/// After `WITH`, a write is parsed as the body of a query.
fn check_body(body: &SetExpr) -> SqlResult<()> {
    match body {
        SetExpr::Insert(_) | SetExpr::Merge(_) | SetExpr::Update(_) | SetExpr::Delete(_) => {
            Err(unsupported(
                "WITH before a write is not supported; write INSERT INTO table WITH ... SELECT ..., or \
                 MERGE INTO table USING (WITH ... SELECT ...)",
            ))
        }
        _ => Ok(()),
    }
}

pub(crate) fn refusal(what: &str) -> SqlError {
    unsupported(format_args!(
        "{what:?} is not supported; use SELECT, INSERT, UPDATE, DELETE or MERGE INTO"
    ))
}

pub(crate) fn expression(text: &str) -> SqlResult<Expr> {
    parse(text, |parser| Ok(parser.parse_expr()?))
}

/// An expression that is one of several arguments, so that an error must say which.
pub(crate) fn shown_expression(text: &str) -> SqlResult<Expr> {
    const SHOWN_MAX: usize = 80;
    expression(text).map_err(|error| {
        let shown: String = text.chars().take(SHOWN_MAX).collect();
        invalid(format_args!("in {shown:?}: {}", error.0))
    })
}

/// An expression in Spark's SQL, where double quotes hold text and backticks hold names.
pub(crate) fn spark_expression(text: &str) -> SqlResult<Expr> {
    parse_in(&DatabricksDialect {}, text, |parser| Ok(parser.parse_expr()?))
}

fn parse<T: VisitMut + Send>(
    text: &str,
    read: fn(&mut Parser<'_>) -> SqlResult<T>,
) -> SqlResult<T> {
    parse_in(&GenericDialect, text, read)
}

fn parse_in<T: VisitMut + Send>(
    dialect: &(dyn Dialect + Sync),
    text: &str,
    read: fn(&mut Parser<'_>) -> SqlResult<T>,
) -> SqlResult<T> {
    if text.len() > TEXT_SIZE_MAX {
        return Err(invalid(
            "the SQL is longer than 1 MiB; pass many rows as a table, not as text",
        ));
    }
    on_stack(STACK_SIZE + text.len() * STACK_SIZE_PER_BYTE, || {
        let tokens = Tokenizer::new(dialect, text).tokenize_with_location();
        let tokens = tokens.map_err(ParserError::from)?;
        check_chains(&tokens)?;
        let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens);
        let mut tree = read(&mut parser)?;
        parser.expect_token(&Token::EOF)?;
        each_expression(&mut tree, &mut keep_digits)?;
        Ok(tree)
    })
}

fn too_many(what: &str, most: usize) -> SqlError {
    invalid(format_args!(
        "the SQL has more than {most} {what}; shorten it, with IN (...) or VALUES for long lists"
    ))
}

/// Bounds the chains that become deep without nesting in the text.
fn check_chains(tokens: &[TokenWithSpan]) -> SqlResult<()> {
    use Keyword::{AND, EXCEPT, INTERSECT, MINUS, OR, UNION};
    let check = |what, most, counts: &dyn Fn(&Token) -> bool| match tokens
        .iter()
        .filter(|token| counts(&token.token))
        .count()
        > most
    {
        true => Err(too_many(what, most)),
        false => Ok(()),
    };
    let is = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    check("set operations", SET_OPERATIONS_MAX, &|token| {
        is(token, &[UNION, EXCEPT, INTERSECT, MINUS])
            || *token == Token::VerticalBarRightAngleBracket
    })?;
    check("of AND and OR", CONNECTIVES_MAX, &|token| is(token, &[AND, OR]))?;
    check("subscripts", SUBSCRIPTS_MAX, &|token| *token == Token::LBracket)
}

/// Regroups a long chain of `AND` or of `OR`, which is parsed as deep as it is long.
fn balance(expr: &mut Expr) {
    fn left_of<'a>(expr: &'a Expr, own: &BinaryOperator) -> Option<&'a Expr> {
        if let Expr::BinaryOp { left, op, .. } = expr
            && op == own
        {
            Some(left)
        } else {
            None
        }
    }
    fn joined(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
        if terms.len() == 1 {
            return terms.remove(0);
        }
        let right = joined(terms.split_off(terms.len() / 2), op).into();
        Expr::BinaryOp { left: joined(terms, op).into(), op: op.clone(), right }
    }
    let Expr::BinaryOp { op: own @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let own = own.clone();
    if std::iter::successors(Some(&*expr), |it| left_of(it, &own)).nth(CHAIN_MAX).is_none() {
        return;
    }
    let (mut rest, mut terms) = (std::mem::replace(expr, Expr::value(Value::Null)), Vec::new());
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == own => {
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    terms.reverse();
    *expr = joined(terms, &own);
}

/// Makes a decimal of a number that has more digits than a float keeps.
fn keep_digits(expr: &mut Expr) {
    let Expr::Value(literal) = expr else { return };
    let Value::Number(text, _) = &literal.value else { return };
    let Some((precision, scale)) = decimal_shape(text) else { return };
    let digits = |text: &str| text.replace('.', "").trim_matches('0').to_owned();
    let is_kept = text.parse::<f64>().is_ok_and(|float| digits(&float.to_string()) == digits(text));
    if is_kept || text.parse::<u64>().is_ok() {
        return;
    }
    let shape = ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into());
    *expr = Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(Expr::value(Value::SingleQuotedString(text.clone()))),
        data_type: DataType::Decimal(shape),
        format: None,
    };
}

/// Calls `visit` on every expression, innermost first. Fails on a tree that is too large.
pub(crate) fn each_expression(
    tree: &mut impl VisitMut,
    visit: &mut dyn FnMut(&mut Expr),
) -> SqlResult<()> {
    let mut walk = ExprVisitor { visit, depth: 0, deepest: vec![0], depths: 0, relations: 0 };
    match tree.visit(&mut walk) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(*error),
    }
}

/// The crate's one visitor, since each kind of visitor compiles the whole syntax again.
struct ExprVisitor<'a> {
    visit: &'a mut dyn FnMut(&mut Expr),
    depth: usize,
    /// The greatest depth so far in each query that is open.
    deepest: Vec<usize>,
    /// The sum of the greatest depths of all queries.
    depths: usize,
    relations: usize,
}

fn within(count: usize, most: usize, what: &str) -> ControlFlow<Box<SqlError>> {
    match count > most {
        true => ControlFlow::Break(Box::new(too_many(what, most))),
        false => ControlFlow::Continue(()),
    }
}

impl VisitorMut for ExprVisitor<'_> {
    type Break = Box<SqlError>;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.deepest.push(self.depth);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.deepest.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.relations += 1;
        within(self.relations, RELATIONS_MAX, "tables and subqueries")
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        balance(expr);
        self.depth += 1;
        if let Some(deepest) = self.deepest.last_mut().filter(|deepest| **deepest < self.depth) {
            *deepest = self.depth;
            self.depths += 1;
        }
        within(self.depths, DEPTH_MAX, "levels of operators")
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        (self.visit)(expr);
        ControlFlow::Continue(())
    }
}
