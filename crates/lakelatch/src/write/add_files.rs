//! Making a task of Parquet files that another writer has made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use lakelatch_core::types::Field;
use lakelatch_core::{DataFile, Datum, Error, ErrorKind, Result, Schema, quote};
use lakelatch_data::{ForeignFile, LosslessCast, RowDigest};
use lakelatch_protocol::{Digest, Query, TaskKey};
use percent_encoding::percent_decode_str;

use super::added;
use super::job::{Job, check_name};
use super::writer::{file_prefix, prepared};
use crate::commit::prepared::{Prepared, records};
use crate::runtime::rules::RowRules;

/// A file whose rows have all been found to fit.
struct Checked {
    address: String,
    file: ForeignFile,
    rows: u64,
    sum: u128,
}

impl Job {
    /// Prepares a task from Parquet files that something else wrote, without encoding them again.
    ///
    /// Each is a path or an address in a cloud. Its columns must have the table's names and types, and
    /// its rows must lie in one partition, which `column=value` folders may give. They are read once
    /// to check that, and then the bytes are copied. **The files stay the caller's**: the table owns
    /// its copies, and never changes or deletes an original.
    ///
    /// A file that any other task has added, from the same place and with the same rows, is refused
    /// as [`ErrorKind::AlreadyExists`].
    ///
    /// ```no_run
    /// # async fn add(table: lakelatch::Table) -> lakelatch::Result<()> {
    /// let job = table.begin("march").await?;
    /// job.commit(&job.add_files("part-0", ["export/day=1/data_0.parquet"]).await?).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn add_files(
        &self,
        key: &str,
        files: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Prepared> {
        check_name("task key", key)?;
        let files = Vec::from_iter(files.into_iter().map(|file| file.as_ref().to_owned()));
        self.add_all(TaskKey::new(key), files.iter().map(AsRef::as_ref).collect()).await
    }

    fn add_all<'a>(
        &'a self,
        key: TaskKey,
        files: Vec<&'a OsStr>,
    ) -> BoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            let driver = self.table().driver();
            let (attempt, query) =
                (driver.environment.attempt()?, Query::Tasks(self.run().job, vec![key.hash()]));
            let receipt = self.stored_receipts(query).await?.pop();
            let schemas = match &receipt {
                Some(receipt) => self.schemas_for_replay(receipt.snapshot).await?,
                None => vec![storable(driver.table.schemas.writable()?)?],
            };
            let (schema, checked) = self.first_fit(&files, schemas, receipt.is_some()).await?;
            let (rows, sum) = checked
                .iter()
                .fold((0, 0), |(rows, sum), it| (rows + it.rows, it.sum.wrapping_add(sum)));
            let listed = match receipt {
                Some(_) => None,
                None => {
                    let copies =
                        self.copy_all(&key, &file_prefix(self, &key, attempt), &checked).await?;
                    Some(records(&copies, &schema, &driver.table)?.into())
                }
            };
            Ok(prepared(self, key, attempt, rows, Some(Digest(sum)), listed))
        })
    }

    /// The first of the schemas that the files fit, or else why they do not fit the first.
    async fn first_fit(
        &self,
        files: &[&OsStr],
        schemas: Vec<Arc<Schema>>,
        is_replay: bool,
    ) -> Result<(Arc<Schema>, Vec<Checked>)> {
        let mut refusal = None;
        for schema in schemas {
            match self.check_all(files, &schema, is_replay).await {
                Ok(checked) => return Ok((schema, checked)),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::invalid("the table has no columns")))
    }

    async fn check_all(
        &self,
        files: &[&OsStr],
        schema: &Arc<Schema>,
        is_replay: bool,
    ) -> Result<Vec<Checked>> {
        let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
        for file in files {
            let checked =
                self.check(file, schema, is_replay).await.map_err(|error| refusal(file, &error))?;
            if !seen.insert(checked.address.clone()) {
                return Err(refusal(file, &Error::invalid("it is given twice")));
            }
            all.push(checked);
        }
        Ok(all)
    }

    async fn check(
        &self,
        address: &OsStr,
        schema: &Arc<Schema>,
        is_replay: bool,
    ) -> Result<Checked> {
        if std::path::Path::new(address).is_dir() {
            return Err(Error::invalid("it is a folder; give the Parquet files themselves"));
        }
        let (storage, path) = self.table().stores.file(address)?;
        let address = format!("{}/{path}", storage.location().trim_end_matches('/'));
        if address.strip_prefix(self.table().location()).is_some_and(|rest| rest.starts_with('/')) {
            return Err(Error::invalid(
                "it lies in the table's own folder, where other tools remove what they do not know; \
                 write it elsewhere",
            ));
        }
        let folders = partition_folders(&address, schema)?;
        let mut file =
            ForeignFile::open((storage, path), schema.clone(), folders, is_replay).await?;
        let is_lost = |field: &&Field| {
            let name = &field.name;
            !is_replay
                && !file.has(name)
                && !schema.partition_keys().contains(name)
                && folder_value(&address, name).is_some()
        };
        if let Some(field) = schema.fields().iter().find(is_lost) {
            return Err(Error::invalid(format_args!(
                "only a folder has its values of column {}, by which the table is not partitioned; append its rows",
                quote(&field.name)
            )));
        }
        let (rules, mut digest, mut rows) =
            (RowRules::of(schema)?, RowDigest::new(schema.fields()), 0);
        let mut caster = LosslessCast::new(schema.fields());
        let mut batches = file.rows().await?;
        while let Some(stored) = batches.try_next().await? {
            file.observe(&stored)?;
            let mut batch = caster.after(rows).cast(&stored)?;
            if !rules.is_empty() {
                batch = rules.apply(batch.into_parts().1, Some(rows))?;
            }
            let mut columns =
                schema.fields().iter().zip(batch.columns().iter().zip(stored.columns()));
            if let Some((field, _)) =
                columns.find(|(_, (due, found))| !Arc::ptr_eq(due, found) && due != found)
            {
                return Err(Error::invalid(format_args!(
                    "the table would pad or compute values of column {}; append its rows",
                    quote(&field.name)
                )));
            }
            digest.update(&batch).await?;
            rows += batch.num_rows() as u64;
        }
        Ok(Checked { address, file, rows, sum: digest.finish() })
    }

    async fn copy_all(
        &self,
        key: &TaskKey,
        prefix: &str,
        all: &[Checked],
    ) -> Result<Vec<DataFile>> {
        let (driver, mut copies) = (self.table().driver(), Vec::new());
        let storage = &driver.table.files.storage;
        for Checked { address, file, sum, .. } in all {
            let identity = added::identity(address, *sum);
            let name = added::file_name(prefix, identity);
            let Some(copy) = file.describe(&name, driver.environment.now_ms())? else { continue };
            let path = copy.path.clone();
            copies.push(copy);
            let copied = async {
                added::refuse_if_added(self, key, identity).await?;
                file.copy_to(storage, &path).await
            };
            if let Err(error) = copied.await {
                // No commit can name them, and one that stays is swept with the job.
                storage
                    .delete_all(&Vec::from_iter(copies.into_iter().map(|it| it.path)))
                    .await
                    .ok();
                return Err(refusal(address.as_ref(), &error));
            }
        }
        self.note_folders(&copies);
        Ok(copies)
    }
}

fn refusal(file: &OsStr, error: &Error) -> Error {
    error.clone().within(format_args!("cannot add {file:?}"))
}

/// The schema, if another writer's files can be data files under it.
fn storable(schema: Arc<Schema>) -> Result<Arc<Schema>> {
    fn is_disguised(field: &Field) -> bool {
        field.stored_name() != field.name
            || field.is_found_by_id()
            || field.data_type.rows().into_iter().flatten().any(is_disguised)
    }
    let cause = match schema.fields().iter().find(|field| is_disguised(field)) {
        _ if !schema.primary_keys().is_empty() => {
            "a primary key, whose files are sorted and numbered".into()
        }
        _ if !schema.capabilities().void_columns.is_empty() => "a column of the type void".into(),
        Some(field) => {
            format!("column mapping, which stores {} under another name", quote(&field.name))
        }
        None => return Ok(schema),
    };
    let message =
        format!("add_files is not supported in a table with {cause}; append the files' rows");
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The value of the innermost `column=value` folder of an address for this column, still encoded.
fn folder_value<'a>(address: &'a str, column: &str) -> Option<&'a str> {
    let mut folders = address.rsplit('/').skip(1).filter_map(|name| name.split_once('='));
    let is_own = |name| percent_decode_str(name).decode_utf8_lossy().eq_ignore_ascii_case(column);
    folders.find(|(name, _)| is_own(name)).map(|(_, value)| value)
}

/// The values that the folders of an address give to partition columns.
fn partition_folders(address: &str, schema: &Schema) -> Result<Vec<(String, Option<Datum>)>> {
    let mut values = Vec::new();
    // A transform's value follows from the rows, and no folder can give it.
    let keys = schema.partition_keys().iter().enumerate();
    for (index, key) in keys.filter(|(_, key)| schema.field(key).is_some()) {
        let value = match folder_value(address, key) {
            None => continue,
            // As Hive and DuckDB spell null.
            Some("__HIVE_DEFAULT_PARTITION__" | "NULL") => None,
            Some(text) => schema
                .partitioner()
                .parse_value(index, &percent_decode_str(text).decode_utf8_lossy())?,
        };
        values.push((key.clone(), value));
    }
    Ok(values)
}
