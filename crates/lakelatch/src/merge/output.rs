//! The files that one piece of a merge writes: its rows, and the changelog if the table has one.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray, new_null_array};
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use lakelatch_core::{Changelog, DataFile, Error, Result, Schema};
use lakelatch_data::{FileWriter, LosslessCast, failed};
use lakelatch_protocol::storage::Path;

use super::MergeAttempt;
use super::patch::Patch;
use crate::runtime::rules::RowRules;
use crate::write::evolve;

/// Whether an update has to be seen with the row that it changes.
pub(super) fn needs_old_rows(table: &Schema) -> bool {
    let capabilities = table.capabilities();
    matches!(capabilities.changelog, Some(Changelog::Merges { .. }))
        || !capabilities.rules.is_empty()
        || capabilities.row_id_fields.is_some()
}

pub(super) struct Output {
    pub(super) rows: FileWriter,
    table: Arc<Schema>,
    rules: RowRules,
    caster: LosslessCast,
    changelog: Option<(FileWriter, SchemaRef)>,
}

impl Output {
    /// One that gives the table's rows to `rows`.
    pub(super) fn new(attempt: &MergeAttempt, rows: FileWriter) -> Result<Self> {
        let table = attempt.base.0.schema.clone();
        let changelog = match &table.capabilities().changelog {
            Some(Changelog::Merges { folder, kind_field }) => {
                let schema = Arc::new(table.with_extra_fields(std::slice::from_ref(kind_field)));
                Some((
                    attempt.writer(schema.clone())?.of_changelog(Path::parse(folder)?),
                    schema.to_arrow(),
                ))
            }
            _ => None,
        };
        let rules = RowRules::of(&table)?;
        Ok(Self { rows, caster: LosslessCast::new(rules.input_fields()), rules, changelog, table })
    }

    pub(super) fn needs_old_rows(&self) -> bool {
        needs_old_rows(&self.table)
    }

    /// Returns the rows as they are stored.
    pub(super) fn insert<'a>(
        &'a mut self,
        batch: &'a RecordBatch,
    ) -> BoxFuture<'a, Result<RecordBatch>> {
        Box::pin(async move {
            let fitted =
                self.caster.cast(batch).map_err(|it| evolve::suggest(it, &self.table, batch))?;
            let rows = self.rules.apply(fitted.into_parts().1, None)?;
            self.rows.write(&rows).await?;
            self.log("insert", &rows).await?;
            Ok(rows)
        })
    }

    /// Logs a patch of the whole rows `old`, whose first is at `start`. Returns it with every column
    /// of the rows that it updates, which are held to the table's rules.
    pub(super) async fn complete(
        &mut self,
        mut patch: Patch,
        old: &RecordBatch,
        start: u64,
    ) -> Result<Patch> {
        let [deleted, before] = patch.select(old, start)?;
        let (schema, count) = (old.schema(), before.num_rows());
        // A row keeps its id. The snapshot that last changed it is the one that adds its file.
        let is_reset = |at| self.rules.generates(at) || at > self.table.fields().len();
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            match patch.values.column_by_name(field.name()) {
                Some(new) => new.clone(),
                None if is_reset(at) => new_null_array(field.data_type(), count),
                None => before.column(at).clone(),
            }
        });
        let mut columns = Vec::from_iter(columns);
        let ids = columns.split_off(self.table.fields().len());
        let after = self.rules.apply(columns, None)?;
        for (kind, rows) in
            [("delete", &deleted), ("update_preimage", &before), ("update_postimage", &after)]
        {
            self.log(kind, rows).await?;
        }
        patch.values =
            RecordBatch::try_new(schema, [after.columns(), &ids].concat()).map_err(failed)?;
        Ok(patch)
    }

    async fn log(&mut self, kind: &str, rows: &RecordBatch) -> Result<()> {
        let Some((writer, schema)) = &mut self.changelog else { return Ok(()) };
        let mut columns = rows.columns()[..self.table.fields().len()].to_vec();
        columns.push(Arc::new(StringArray::new_repeated(kind, rows.num_rows())));
        writer.write(&RecordBatch::try_new(schema.clone(), columns).map_err(failed)?).await
    }

    /// Completes the files if `written` went well, and else removes them.
    pub(super) async fn finish<E: From<Error>>(
        self,
        written: Result<(), E>,
    ) -> Result<Vec<DataFile>, E> {
        let mut writers =
            Vec::from_iter([self.rows].into_iter().chain(self.changelog.map(|it| it.0)));
        let finished = async {
            written?;
            let mut files = Vec::new();
            for writer in &mut writers {
                files.extend(writer.finish().await?.files);
            }
            Ok(files)
        };
        let finished = finished.await;
        if finished.is_err() {
            for writer in &mut writers {
                writer.abort().await.ok();
            }
        }
        finished
    }
}
