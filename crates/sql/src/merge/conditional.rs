//! Changing the rows that satisfy a condition, in code: deletes, updates and overwrites.
//!
//! Each is a merge without a source, so all of the table's rows are not matched by it.

use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use futures::{Stream, StreamExt};
use lakelatch::{CommitOptions, Result, Table};
use serde_json::json;

use super::source::MergeSource;
use super::{Action, Clause, MergeRun, Merged, Replacement, Rules, SourceRows};
use crate::error::SqlResult;
use crate::planner::millis;
use crate::session::{Session, checked};
use crate::threads::unblock;

/// Which rows an overwrite replaces, for [`Session::overwrite`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OverwriteWhere {
    condition: String,
    evolves: bool,
    commit: CommitOptions,
}

impl OverwriteWhere {
    /// Those that satisfy a condition in SQL, such as `day = '2026-03-01'`.
    pub fn new(condition: impl Into<String>) -> Self {
        Self { condition: condition.into(), evolves: false, commit: CommitOptions::new() }
    }

    /// Adds and widens columns first, as [`WriterOptions::evolve`](lakelatch::WriterOptions::evolve) does.
    pub fn evolve(self) -> Self {
        Self { evolves: true, ..self }
    }

    /// Stores a property of the caller's own in the snapshot.
    pub fn metadata(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { commit: self.commit.metadata(key, value), ..self }
    }
}

async fn rules(clause: Clause<String>) -> SqlResult<Rules> {
    let clause = unblock(|| clause.parse()).await?;
    Ok(Rules::by_condition(TableReference::bare("t"), clause, millis(SystemTime::now())))
}

impl Session {
    /// Deletes the rows for which a `condition` in SQL is true, in one snapshot.
    ///
    /// Under a `job` name it happens once: running it again is a replay, which leaves newer rows alone.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("n BIGINT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let session = lakelatch_sql::Session::new();
    /// table.append([record_batch!(("n", Int64, [1, 5, 9]))]).await?;
    /// assert_eq!(session.delete_where(&table, "n > 5", None).await?.num_deleted, 1);
    /// session.update(&table, [("n", "n + 1")], Some("n = 5"), Some("raise")).await?;
    /// assert_eq!(table.scan().collect().await?, [record_batch!(("n", Int64, [1, 6]))?]);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn delete_where(
        &self,
        table: &Table,
        condition: &str,
        job: Option<&str>,
    ) -> Result<Merged> {
        self.change(
            table,
            Clause { condition: Some(condition.into()), action: Action::Delete },
            job,
        )
        .await
    }

    /// Sets columns to expressions in SQL, in the rows for which `condition` is true, or else in all.
    pub async fn update(
        &self,
        table: &Table,
        values: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        condition: Option<&str>,
        job: Option<&str>,
    ) -> Result<Merged> {
        let clause = Clause { condition: condition.map(Into::into), ..Clause::setting(values) };
        self.change(table, clause, job).await
    }

    async fn change(
        &self,
        table: &Table,
        clause: Clause<String>,
        job: Option<&str>,
    ) -> Result<Merged> {
        // Receipts keep a digest of these bytes, so they never change.
        let content = json!([clause.condition, clause.action]).to_string();
        let run = MergeRun::new(self.budget(), table, rules(clause).await?, SourceRows::None);
        Ok(Box::pin(run.run(job, content.as_bytes())).await?)
    }

    /// Replaces the rows that satisfy a condition with `rows`, in one snapshot. Each of those must
    /// satisfy it too, and their columns are matched by name.
    pub async fn overwrite(
        &self,
        table: &Table,
        schema: SchemaRef,
        rows: impl Stream<Item = Result<RecordBatch>> + Send,
        overwrite: &OverwriteWhere,
        job: Option<&str>,
    ) -> Result<Merged> {
        let OverwriteWhere { condition, evolves, commit } = overwrite.clone();
        // Receipts keep a digest of these bytes, so they never change.
        let mut content = json!(["overwrite", condition]).to_string().into_bytes();
        let rules = rules(Clause { condition: Some(condition), action: Action::Delete }).await?;
        let rules = Rules { replacement: Some(Replacement::ByName), evolves, commit, ..rules };
        let (qualifiers, rows) =
            (vec![None; schema.fields().len()], checked(&schema, rows.boxed()));
        let source = MergeSource::keep(self.budget(), &schema, qualifiers, rows, job.is_some());
        let source = Box::pin(source).await?;
        content.extend(&source.digest);
        let run = MergeRun::new(self.budget(), table, rules, SourceRows::Kept(source));
        Ok(Box::pin(run.run(job, &content)).await?)
    }
}
