//! A merge, put together in code.

use std::time::SystemTime;

use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast;
use serde::Deserialize;
use serde_json::json;

use super::{Action, Clause, On, Rules};
use crate::error::{SqlResult, invalid};
use crate::parse;
use crate::planner::millis;

/// Which rows match, and what becomes of them. In expressions, the source is `s` and the table `t`.
///
/// A row gets the first of its clauses whose condition holds. Without any clause, all matched rows
/// are updated and all others inserted.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use futures::stream;
/// use lakelatch_sql::{Merge, Session, WhenMatched, WhenNotMatched};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT, n BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("id", Int64, [1, 2]), ("n", Int64, [10, 5]))]).await?;
/// let merge = Merge::on(["id"])
///     .when_matched(WhenMatched::delete().only_if("t.n + s.n = 0"))
///     .when_matched(WhenMatched::update([("n", "t.n + s.n")]))
///     .when_not_matched(WhenNotMatched::insert_all());
///
/// let changes = record_batch!(("id", Int64, [1, 2, 3]), ("n", Int64, [1, -5, 7]))?;
/// let (schema, source) = (changes.schema(), stream::iter([Ok(changes)]));
/// let merged = Session::new().merge(&table, schema, source, &merge, Some("march")).await?;
/// assert_eq!((merged.num_updated, merged.num_deleted, merged.num_inserted), (1, 1, 1));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Merge(Parts);

#[derive(Clone, Debug, Default, Deserialize)]
struct Parts {
    on: Vec<String>,
    when_matched: Vec<Clause<String>>,
    when_not_matched: Vec<Clause<String>>,
    #[serde(default)]
    when_not_matched_by_source: Vec<Clause<String>>,
    #[serde(default)]
    evolve: bool,
    /// What `now()` gives, where several processes must agree on it.
    now_ms: Option<i64>,
}

/// What to do with a row of the table that a source row matches.
#[derive(Clone, Debug)]
#[must_use]
pub struct WhenMatched(Clause<String>);

/// What to do with a source row that matches none of the table's.
#[derive(Clone, Debug)]
#[must_use]
pub struct WhenNotMatched(Clause<String>);

/// What to do with a row of the table that no source row matches. Its expressions see only the table.
///
/// ```
/// use futures::stream;
/// use lakelatch::arrow::array::record_batch;
/// use lakelatch_sql::{Merge, Session, WhenNotMatchedBySource};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// table.append([record_batch!(("id", Int64, [1, 2, 3]))]).await?;
/// let gone = WhenNotMatchedBySource::delete().only_if("t.id < 3");
/// let merge = Merge::on(["id"]).when_not_matched_by_source(gone);
///
/// let present = record_batch!(("id", Int64, [1]))?;
/// let (schema, source) = (present.schema(), stream::iter([Ok(present)]));
/// assert_eq!(Session::new().merge(&table, schema, source, &merge, None).await?.num_deleted, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct WhenNotMatchedBySource(Clause<String>);

fn texts(texts: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    texts.into_iter().map(Into::into).collect()
}

pub(super) fn source_qualifiers(source: &Schema) -> Vec<Option<TableReference>> {
    vec![Some(TableReference::bare("s")); source.fields().len()]
}

impl Merge {
    /// Rows match if they are equal, and not null, in these columns of both source and table.
    pub fn on(columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Parts { on: texts(columns), ..Parts::default() })
    }

    /// Adds a clause for matched rows.
    pub fn when_matched(mut self, clause: WhenMatched) -> Self {
        self.0.when_matched.push(clause.0);
        self
    }

    /// Adds a clause for the source's other rows.
    pub fn when_not_matched(mut self, clause: WhenNotMatched) -> Self {
        self.0.when_not_matched.push(clause.0);
        self
    }

    /// Adds a clause for the table's other rows.
    pub fn when_not_matched_by_source(mut self, clause: WhenNotMatchedBySource) -> Self {
        self.0.when_not_matched_by_source.push(clause.0);
        self
    }

    /// Adds and widens the columns that it writes from the source's of the same names, as
    /// [`WriterOptions::evolve`](lakelatch::WriterOptions::evolve) does.
    pub fn evolve(mut self) -> Self {
        self.0.evolve = true;
        self
    }

    pub(crate) fn from_json(text: &str) -> SqlResult<Self> {
        serde_json::from_str(text).map(Self).map_err(invalid)
    }

    /// What tells this merge of a source from another under the same job name.
    ///
    /// Receipts keep a digest of these bytes, so they never change.
    pub(crate) fn content(&self, source_digest: &[u8]) -> Vec<u8> {
        let pairs = |clauses: Vec<Clause<String>>| -> Vec<_> {
            clauses.into_iter().map(|clause| (clause.condition, clause.action)).collect()
        };
        let (matched, not_matched) = self.clauses();
        let mut parts = vec![json!(self.0.on), json!(pairs(matched)), json!(pairs(not_matched))];
        let unmatched = pairs(self.0.when_not_matched_by_source.clone());
        parts.extend((!unmatched.is_empty()).then(|| json!(unmatched)));
        let mut content = json!(parts).to_string().into_bytes();
        content.extend(source_digest);
        content
    }

    fn clauses(&self) -> (Vec<Clause<String>>, Vec<Clause<String>>) {
        let Parts { when_matched, when_not_matched, when_not_matched_by_source, .. } = &self.0;
        match [when_matched, when_not_matched, when_not_matched_by_source]
            .iter()
            .all(|it| it.is_empty())
        {
            true => (vec![Clause::always(Action::All)], vec![Clause::always(Action::All)]),
            false => (self.0.when_matched.clone(), self.0.when_not_matched.clone()),
        }
    }

    pub(crate) fn copied_columns(&self, source: &Schema) -> SqlResult<Schema> {
        Ok(source.project(&self.rules()?.copied_columns(source))?)
    }

    pub(super) fn rules(&self) -> SqlResult<Rules> {
        let (matched, not_matched) = self.clauses();
        let parsed = |clauses: Vec<Clause<String>>| -> SqlResult<_> {
            clauses.into_iter().map(Clause::parse).collect()
        };
        let now_ms = self.0.now_ms.unwrap_or_else(|| millis(SystemTime::now()));
        Ok(Rules {
            matched: parsed(matched)?,
            not_matched: parsed(not_matched)?,
            unmatched: parsed(self.0.when_not_matched_by_source.clone())?,
            evolves: self.0.evolve,
            ..Rules::new(TableReference::bare("t"), On::Columns(self.0.on.clone()), now_ms)
        })
    }
}

impl Clause<String> {
    fn always(action: Action<String>) -> Self {
        Self { condition: None, action }
    }

    pub(super) fn setting(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let values = values.into_iter().map(|(column, value)| (column.into(), value.into()));
        Self::always(Action::Set(values.collect()))
    }

    pub(super) fn parse(self) -> SqlResult<Clause<ast::Expr>> {
        let parse = |text: String| parse::shown_expression(&text);
        let action = match self.action {
            Action::All => Action::All,
            Action::Copy(columns) => Action::Copy(columns),
            Action::Set(values) => {
                let values = values.into_iter().map(|(column, value)| Ok((column, parse(value)?)));
                Action::Set(values.collect::<SqlResult<_>>()?)
            }
            Action::Row(row) => Action::Row(row.into_iter().map(parse).collect::<SqlResult<_>>()?),
            Action::Delete => Action::Delete,
            Action::Nothing => Action::Nothing,
        };
        Ok(Clause { condition: self.condition.map(parse).transpose()?, action })
    }
}

impl WhenMatched {
    /// `UPDATE SET *`: sets every column that the source has.
    pub fn update_all() -> Self {
        Self(Clause::always(Action::All))
    }

    /// Sets these columns to the source's of the same names.
    pub fn update_columns(columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Clause::always(Action::Copy(texts(columns))))
    }

    /// Sets columns to SQL expressions, such as `("n", "t.n + s.n")`.
    pub fn update(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self(Clause::setting(values))
    }

    /// Removes the row.
    pub fn delete() -> Self {
        Self(Clause::always(Action::Delete))
    }

    /// Applies only where this SQL condition is true.
    pub fn only_if(self, condition: impl Into<String>) -> Self {
        Self(Clause { condition: Some(condition.into()), ..self.0 })
    }
}

impl WhenNotMatched {
    /// `INSERT *`: inserts the source's row. Columns that it lacks are null.
    pub fn insert_all() -> Self {
        Self(Clause::always(Action::All))
    }

    /// Inserts these columns of the source's row. The others are null.
    pub fn insert_columns(columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Clause::always(Action::Copy(texts(columns))))
    }

    /// Inserts SQL expressions over the source, such as `("n", "s.n + 1")`. The others are null.
    pub fn insert(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self(Clause::setting(values))
    }

    /// Applies only where this SQL condition over the source is true.
    pub fn only_if(self, condition: impl Into<String>) -> Self {
        Self(Clause { condition: Some(condition.into()), ..self.0 })
    }
}

impl WhenNotMatchedBySource {
    /// Sets columns to SQL expressions, such as `("is_gone", "true")`.
    pub fn update(
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self(Clause::setting(values))
    }

    /// Removes the row.
    pub fn delete() -> Self {
        Self(Clause::always(Action::Delete))
    }

    /// Applies only where this SQL condition is true.
    pub fn only_if(self, condition: impl Into<String>) -> Self {
        Self(Clause { condition: Some(condition.into()), ..self.0 })
    }
}
