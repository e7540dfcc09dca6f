//! Names for tables, a memory limit, and the statements that run under them.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{ObjectName, Statement};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use lakelatch::{Result, Table};

use crate::budget::Budget;
use crate::error::{SqlResult, invalid};
use crate::insert::{Inserted, insert};
use crate::lossless_cast::position;
use crate::merge::{self, Merge, Merged};
use crate::parse::{self, Parsed};
use crate::query::Query;
use crate::replayable::{Batches, batch_of};
use crate::spool::{Spool, check_columns};

const ONLY_QUERIES: &str = "only a query gives rows or can be explained; give a SELECT";

/// Runs SQL and merges within a memory limit.
///
/// SQL sees only the tables that were added. It cannot name a file, or create or drop anything.
/// Calls must run within a Tokio runtime, and use all of its threads.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use futures::stream;
/// use lakelatch_sql::{Outcome, Session};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let mut session = Session::new().with_memory_limit(64 << 20)?;
/// session.add_table("t", table);
/// let rows = record_batch!(("id", Int64, [1, 2, 3]))?;
/// session.add_rows("s", rows.schema(), stream::iter([Ok(rows)])).await?;
///
/// let outcome = session.sql("INSERT INTO t SELECT id FROM s WHERE id > 1", None).await?;
/// assert!(matches!(outcome, Outcome::Inserted(inserted) if inserted.num_inserted == 2));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Session {
    relations: BTreeMap<String, Relation>,
    budget: Budget,
}

#[derive(Clone, Debug)]
pub(crate) enum Relation {
    Table(Arc<Table>),
    Rows(Spool),
}

/// What a statement gave.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Of a query.
    Rows(Answer),
    /// Of `INSERT`.
    Inserted(Inserted),
    /// Of `MERGE INTO`, `UPDATE`, `DELETE`, or an `INSERT` that replaces rows.
    Merged(Merged),
}

/// The rows of a query, which runs as they are read.
pub struct Answer {
    schema: SchemaRef,
    batches: Batches,
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

impl Session {
    /// A session without tables, and with a memory limit of 1 GiB.
    pub fn new() -> Self {
        crate::enforce_rules();
        Self { relations: BTreeMap::new(), budget: Budget::default() }
    }

    /// Limits what each call holds for joins, sorts and sources, to 4 MiB or more. The rest spills
    /// to the system's temporary folder. Two threads that read and write data files come on top.
    pub fn with_memory_limit(self, bytes: usize) -> Result<Self> {
        Ok(Self { budget: Budget::new(bytes)?, ..self })
    }

    /// Lets SQL read and write `table` as `name`. Each statement sees its latest snapshot.
    pub fn add_table(&mut self, name: impl Into<String>, table: Table) {
        self.relations.insert(name.into(), Relation::Table(Arc::new(table)));
    }

    /// Lets SQL read `rows` as `name`. They are taken now, and kept in memory or on disk.
    pub async fn add_rows(
        &mut self,
        name: impl Into<String>,
        schema: SchemaRef,
        rows: impl Stream<Item = Result<RecordBatch>> + Send,
    ) -> Result<()> {
        let spool = Spool::collect(self.budget, &schema, checked(&schema, rows.boxed())).await?;
        self.relations.insert(name.into(), Relation::Rows(spool));
        Ok(())
    }

    /// Runs one `SELECT`, `EXPLAIN`, `INSERT`, `UPDATE`, `DELETE` or `MERGE INTO`.
    ///
    /// Under a `job` name, a write happens once: running it again is a replay.
    pub async fn sql(&self, text: &str, job: Option<&str>) -> Result<Outcome> {
        let parsed = parse::statement_of(text).await?;
        Ok(match parsed.statement {
            Statement::Insert(statement) => {
                Outcome::Inserted(Box::pin(insert(self, statement, text.trim(), job)).await?)
            }
            statement @ (Statement::Query(_) | Statement::Explain { .. })
                if parsed.replaces.is_none() =>
            {
                if job.is_some() {
                    return Err(invalid("only a write takes a job name; leave it out").into());
                }
                Outcome::Rows(Box::pin(self.read(statement)).await?)
            }
            _ => Outcome::Merged(Box::pin(merge::of_sql(self, parsed, text.trim(), job)).await?),
        })
    }

    /// Runs one `SELECT` or `EXPLAIN`, and refuses any statement that writes.
    pub async fn query(&self, text: &str) -> Result<Answer> {
        match parse::statement_of(text).await? {
            Parsed { statement, replaces: None } => Ok(Box::pin(self.read(statement)).await?),
            _ => Err(invalid(ONLY_QUERIES).into()),
        }
    }

    async fn read(&self, statement: Statement) -> SqlResult<Answer> {
        let inner = match &statement {
            Statement::Explain { statement, .. } => statement,
            other => other,
        };
        if !matches!(inner, Statement::Query(_)) {
            return Err(invalid(ONLY_QUERIES));
        }
        let query = Query::new(self, statement).await?;
        let running = query.run(&query.inputs(None).await?, None).await?;
        let schema = running.distinct_schema();
        let own = schema.clone();
        let rename =
            move |batch: RecordBatch| batch_of(&own, batch.columns().to_vec(), batch.num_rows());
        Ok(Answer { schema, batches: running.batches.map(move |batch| rename(batch?)).boxed() })
    }

    /// Merges the rows of `source`, which is read once, into `table`, in one snapshot.
    ///
    /// Under a `job` name, merging the same rows again is a replay. Without one, a merge that
    /// changes nothing makes no snapshot.
    pub async fn merge(
        &self,
        table: &Table,
        schema: SchemaRef,
        source: impl Stream<Item = Result<RecordBatch>> + Send,
        merge: &Merge,
        job: Option<&str>,
    ) -> Result<Merged> {
        let rows = checked(&schema, source.boxed());
        Ok(Box::pin(merge::of_rows(self.budget, table, &schema, rows, merge, job)).await?)
    }

    pub(crate) fn budget(&self) -> Budget {
        self.budget
    }

    pub(crate) fn relation(&self, name: &TableReference) -> SqlResult<&Relation> {
        let index = position(self.relations.keys(), name.table());
        let found = index.filter(|_| name.schema().is_none());
        found.and_then(|index| self.relations.values().nth(index)).ok_or_else(|| {
            let (name, known) = (name.to_string(), Vec::from_iter(self.relations.keys()));
            invalid(format_args!(
                "there is no table {name:?}; SQL sees only those given: {known:?}"
            ))
        })
    }

    /// The table that a statement writes to, and its name.
    pub(crate) fn target(&self, name: ObjectName) -> SqlResult<(&Arc<Table>, TableReference)> {
        let name = object_name_to_table_reference(name, true)?;
        match self.relation(&name)? {
            Relation::Table(table) => Ok((table, name)),
            Relation::Rows(_) => Err(invalid(format_args!(
                "{:?} is not a stored table, so it cannot be written to",
                name.table()
            ))),
        }
    }
}

pub(crate) fn checked<'a>(
    schema: &'a SchemaRef,
    rows: BoxStream<'a, Result<RecordBatch>>,
) -> BoxStream<'a, SqlResult<RecordBatch>> {
    rows.map(|batch| check_columns(schema, batch?)).boxed()
}

impl Answer {
    /// The columns of every batch. Those that share a name have their table's before it: `t.id`.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Stream for Answer {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context).map_err(Into::into)
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Answer").field("schema", &self.schema).finish_non_exhaustive()
    }
}
