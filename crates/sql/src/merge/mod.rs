//! `MERGE INTO`.
//!
//! The builder ([`builder`]) and SQL text ([`statement`]) both give [`Rules`]. Those are bound to
//! the columns of one try ([`bind`]), which makes [`Clauses`]. [`compute`] joins and writes, and
//! the library commits that, or has it computed again.

mod bind;
mod builder;
mod clauses;
mod compute;
mod source;
mod statement;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::stream::BoxStream;
use lakelatch::internal::{Base, Edits, MergeAttempt, MergeTransaction, Reads, SourceKeys};
use lakelatch::{ErrorKind, Table};
use serde::{Deserialize, Serialize};

use self::bind::Storage;
pub use self::builder::{Merge, WhenMatched, WhenNotMatched};
pub use self::clauses::Clauses;
use self::compute::{Computed, compute};
use self::source::MergeSource;
use crate::budget::Budget;
use crate::error::{SqlResult, panicked};
use crate::inputs::Inputs;
use crate::provider::Provider;
use crate::query::Query;
use crate::session::Session;
use crate::threads::unblock;

/// What a merge did. A replay does nothing, so its counts are 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged {
    /// The table's rows that a source row matched: those updated, deleted and unchanged.
    pub num_matched: u64,
    /// The matched rows that a clause updated.
    pub num_updated: u64,
    /// The matched rows that a clause deleted.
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
}

/// A merge whose names are not resolved yet.
struct Rules {
    /// What expressions call the table.
    target: TableReference,
    on: On,
    matched: Vec<Clause<ast::Expr>>,
    not_matched: Vec<Clause<ast::Expr>>,
    now_ms: i64,
}

impl Rules {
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

enum SourceRows<'a> {
    Kept(MergeSource),
    /// A query of the target itself, which each try runs on its own base.
    Target(&'a Query, &'a Inputs),
}

struct MergeRun<'a> {
    budget: Budget,
    table: &'a Table,
    rules: Arc<Rules>,
    source_rows: SourceRows<'a>,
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
    if !table.primary_key().is_empty() || check(table.schema()).await.is_err() {
        check(Base::pin(table, None).await?.schema()).await?;
    }
    let source = MergeSource::keep(budget, schema, qualifiers, rows, job.is_some()).await?;
    let content = merge.content(&source.digest);
    MergeRun { budget, table, rules, source_rows: SourceRows::Kept(source) }
        .run(job, &content)
        .await
}

pub(crate) async fn of_sql(
    session: &Session,
    statement: ast::Merge,
    text: &str,
    job: Option<&str>,
) -> SqlResult<Merged> {
    let (table, query, rules) = statement::take_apart(session, statement).await?;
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
    let task = MergeRun { budget, table, rules: Arc::new(rules), source_rows };
    let mut merged = task.run(job, &content).await;
    // Lakelatch 0.1 kept the text alone, or the source's rows if it did not recognise the target.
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

impl MergeRun<'_> {
    async fn run(&self, job: Option<&str>, content: &[u8]) -> SqlResult<Merged> {
        let mut transaction =
            MergeTransaction::begin(self.table, job, job.map(|_| content)).await?;
        let mut merged = Merged::default();
        while let Some(attempt) = transaction.next().await? {
            let computed = AssertUnwindSafe(self.try_on(&attempt)).catch_unwind().await;
            match computed.unwrap_or_else(|panic| Err(panicked(panic))) {
                Ok(computed) => {
                    merged = counts(&computed);
                    transaction.commit(computed.edits, computed.reads).await?;
                }
                Err(_) if transaction.discard().await => {}
                Err(error) => return Err(error),
            }
        }
        Ok(match transaction.is_replay() {
            true => Merged { replayed: true, ..Merged::default() },
            false => Merged { snapshot_id: transaction.snapshot_id(), ..merged },
        })
    }

    async fn try_on(&self, attempt: &MergeAttempt) -> SqlResult<Computed> {
        let (query, inputs) = match &self.source_rows {
            SourceRows::Kept(source) => return self.compute(attempt, source).await,
            SourceRows::Target(query, inputs) => (query, inputs),
        };
        let base = attempt.base();
        let rows = query.run(inputs, Some(Provider::of(base.clone()))).await?;
        let source = MergeSource::of_query(self.budget, rows, false).await?;
        // Any row may have shaped the source, so any commit of data is a conflict.
        let (columns, file_groups) = (base.schema().fields().len(), base.file_groups().len());
        let reads = Reads::new(SourceKeys::new([]), 0..columns, 0..file_groups);
        Ok(Computed { reads, ..self.compute(attempt, &source).await? })
    }

    async fn compute(&self, attempt: &MergeAttempt, source: &MergeSource) -> SqlResult<Computed> {
        let storage = Storage {
            partition_keys: self.table.partition_by().to_vec(),
            prefers_whole_rows: attempt.prefers_whole_rows(),
        };
        let clauses = self.rules.bind(attempt.base().schema(), storage, &source.scope).await?;
        compute(self.budget, attempt, &Arc::new(clauses), &source.spool).await
    }
}

fn counts(computed: &Computed) -> Merged {
    let sum = |of: fn(&Edits) -> u64| computed.edits.iter().map(of).sum();
    let (num_updated, num_deleted) = (sum(Edits::updated), sum(Edits::deleted));
    Merged {
        num_matched: computed.matched,
        num_updated,
        num_deleted,
        num_unchanged: computed.matched.saturating_sub(num_updated + num_deleted),
        num_inserted: sum(Edits::inserted),
        ..Merged::default()
    }
}
