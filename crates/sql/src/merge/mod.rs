//! `MERGE INTO`, and the changes by a condition, which are merges without a source.
//!
//! Calls ([`builder`], [`conditional`]) and SQL text ([`statement`]) give [`Rules`]. Those are bound
//! to the columns of one try ([`bind`]), which makes [`Clauses`]. [`compute`] joins and writes, and
//! the library commits that, or has it computed again ([`run`]).

mod bind;
mod builder;
mod clauses;
mod compute;
mod conditional;
mod run;
mod source;
mod spelled;
mod statement;
mod unmatched;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DFSchema, TableReference};
use datafusion::sql::sqlparser::ast;
use futures::stream::BoxStream;
use lakelatch::internal::{Base, has_committed};
use lakelatch::{CommitOptions, ErrorKind, Table};
use serde::{Deserialize, Serialize};

use self::bind::Storage;
pub(crate) use self::bind::bind_condition;
pub use self::builder::{Merge, WhenMatched, WhenNotMatched, WhenNotMatchedBySource};
pub use self::clauses::Clauses;
pub use self::conditional::OverwriteWhere;
use self::run::{MergeRun, SourceRows};
use self::source::MergeSource;
use crate::budget::Budget;
use crate::error::SqlResult;
use crate::parse::Parsed;
use crate::provider::Provider;
use crate::session::Session;
use crate::threads::unblock;

/// What a merge did, or a change by a condition. A replay does nothing, so its counts are 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The table's rows that a source row matched, or that satisfied the condition.
    pub num_matched: u64,
    /// The rows that were updated, matched or not.
    pub num_updated: u64,
    /// The rows that were deleted, matched or not.
    pub num_deleted: u64,
    /// The matched rows to which no clause applied.
    pub num_unchanged: u64,
    /// The source's rows that were inserted.
    pub num_inserted: u64,
    /// The snapshot that this call made, if it made one.
    pub snapshot_id: Option<u64>,
    /// Whether an earlier run of the job had committed it.
    pub replayed: bool,
}

/// One `WHEN`, with expressions as text or as syntax.
#[derive(Clone, Debug, Deserialize)]
struct Clause<E> {
    condition: Option<E>,
    action: Action<E>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action<E> {
    /// Every column of the source goes to the one of the same name.
    All,
    /// Those with these names do.
    Copy(Vec<String>),
    Set(Vec<(String, E)>),
    /// A value for each of the table's columns.
    Row(Vec<E>),
    Delete,
    Nothing,
}

enum On {
    Columns(Vec<String>),
    Condition(Box<ast::Expr>),
    /// No row is matched.
    Nothing,
}

/// How the source's columns go to the table's, where all its rows take the place of deleted ones.
#[derive(Clone, Copy, PartialEq)]
enum Replacement {
    ByName,
    ByPosition,
}

/// A merge whose names are not resolved yet.
struct Rules {
    /// What expressions call the table.
    target: TableReference,
    on: On,
    matched: Vec<Clause<ast::Expr>>,
    not_matched: Vec<Clause<ast::Expr>>,
    /// For the table's rows that are not matched by the source.
    unmatched: Vec<Clause<ast::Expr>>,
    replacement: Option<Replacement>,
    evolves: bool,
    commit: CommitOptions,
    now_ms: i64,
}

impl Rules {
    fn new(target: TableReference, on: On, now_ms: i64) -> Self {
        Self {
            target,
            on,
            matched: Vec::new(),
            not_matched: Vec::new(),
            unmatched: Vec::new(),
            replacement: None,
            evolves: false,
            commit: CommitOptions::new(),
            now_ms,
        }
    }

    fn by_condition(target: TableReference, clause: Clause<ast::Expr>, now_ms: i64) -> Self {
        Self { unmatched: vec![clause], ..Self::new(target, On::Nothing, now_ms) }
    }

    /// The source's columns that are written to the table's of the same names.
    fn copied_columns(&self, source: &Schema) -> Vec<usize> {
        let writes = |action: &Action<_>, name: &str| match action {
            Action::All => true,
            Action::Copy(names) => names.iter().any(|it| it.eq_ignore_ascii_case(name)),
            Action::Set(values) => values.iter().any(|(it, _)| it.eq_ignore_ascii_case(name)),
            Action::Row(_) | Action::Delete | Action::Nothing => false,
        };
        let is_copied = |at: &usize| {
            let mut clauses = self.matched.iter().chain(&self.not_matched);
            self.replacement.is_some()
                || clauses.any(|it| writes(&it.action, source.field(*at).name()))
        };
        (0..source.fields().len()).filter(is_copied).collect()
    }

    async fn bind(
        self: &Arc<Self>,
        table: SchemaRef,
        storage: Storage,
        source: &DFSchema,
    ) -> SqlResult<Clauses> {
        let (rules, source) = (self.clone(), source.clone());
        unblock(move || bind::bind(&rules, &table, &storage, &source)).await
    }
}

pub(crate) async fn of_rows(
    budget: Budget,
    table: &Table,
    schema: &SchemaRef,
    rows: BoxStream<'_, SqlResult<RecordBatch>>,
    merge: &Merge,
    job: Option<&str>,
) -> SqlResult<Merged> {
    let owned = merge.clone();
    let rules = Arc::new(unblock(move || owned.rules()).await?);
    let qualifiers = builder::source_qualifiers(schema);
    let scope = source::scope(qualifiers.clone(), schema)?;
    // A source may be long, and come only once, so mistakes are found before it is read. The
    // handle's schema may be old, and only a base tells why a table takes no merge.
    let check = |schema| rules.bind(schema, Storage::default(), &scope);
    let is_doubtful = !rules.evolves && check(table.schema()).await.is_err();
    // A replay needs no columns, and its own may be gone.
    if !table.primary_key().is_empty() || (is_doubtful && !has_committed(table, job).await?) {
        check(Base::pin(table, None).await?.schema()).await?;
    }
    let source = MergeSource::keep(budget, schema, qualifiers, rows, job.is_some()).await?;
    let content = merge.content(&source.digest);
    MergeRun::new(budget, table, rules, SourceRows::Kept(source)).run(job, &content).await
}

pub(crate) async fn of_sql(
    session: &Session,
    statement: Parsed,
    text: &str,
    job: Option<&str>,
) -> SqlResult<Merged> {
    let (table, query, rules) = statement::take_apart(session, statement).await?;
    let Some(query) = query else {
        let run = MergeRun::new(session.budget(), table, rules, SourceRows::None);
        return run.run(job, text.as_bytes()).await;
    };
    let (budget, inputs) = (session.budget(), query.inputs(Some(table)).await?);
    let source_rows = if inputs.has_target() {
        SourceRows::Target(&query, &inputs)
    } else {
        SourceRows::Kept(
            MergeSource::of_query(budget, query.run(&inputs, None).await?, job.is_some()).await?,
        )
    };
    let with_text = |source: &MergeSource| [text.as_bytes(), &source.digest].concat();
    let content = match &source_rows {
        _ if job.is_none() => Vec::new(),
        SourceRows::Kept(source) if !source.digest.is_empty() => with_text(source),
        _ => inputs.content(text).await?,
    };
    let task = MergeRun::new(budget, table, rules, source_rows);
    let mut merged = task.run(job, &content).await;
    // Lakelatch 0.1.0 kept the text alone, or the source's rows if it did not recognise the target.
    let is_changed = |merged: &SqlResult<Merged>| {
        merged.as_ref().is_err_and(|error| error.0.kind() == ErrorKind::ContentChanged)
    };
    if is_changed(&merged) {
        merged = task.run(job, text.as_bytes()).await;
    }
    if is_changed(&merged) && inputs.has_target() {
        let rows = query.run(&inputs, Some(Provider::pin(table, None).await?)).await?;
        merged = task.run(job, &with_text(&MergeSource::of_query(budget, rows, true).await?)).await;
    }
    merged
}
