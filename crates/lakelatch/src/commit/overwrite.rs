//! Which rows an overwrite replaces.

use std::collections::BTreeMap;
use std::fmt::Display;

use lakelatch_core::{Datum, Error, Partitioner, Removal, Result, Scope, v1};
use lakelatch_protocol::{Digest, Effect};

use crate::commit::prepared::Prepared;

/// What an overwrite replaces, for [`CommitOptions::overwrite`](crate::CommitOptions::overwrite).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overwrite {
    /// All rows, even if the tasks have none.
    Table,
    /// The partitions that the tasks have rows for.
    WrittenPartitions,
    /// These partitions, even if the tasks have no rows for them. A row outside them is an error.
    Partitions(Vec<Partition>),
}

/// Values for some partition columns. It stands for every partition that has them all.
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::{CommitOptions, Overwrite, Partition};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT, city STRING")?.partition_by(["city"]);
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let rows = record_batch!(("id", Int64, [1, 2]), ("city", Utf8, ["Oslo", "Lima"]))?;
/// table.append([&rows]).await?;
///
/// // Without tasks, the partition is only emptied.
/// let oslo = Overwrite::Partitions(vec![Partition::new().value("city", "Oslo")]);
/// let job = table.begin("drop-oslo").await?;
/// job.commit_with(&[], &CommitOptions::new().overwrite(oslo)).await?;
/// assert_eq!(table.scan().collect().await?, [rows.slice(1, 1)]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Partition(Vec<(String, Option<String>)>);

impl Partition {
    /// No values yet. An overwrite needs at least one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fixes `column` to a value, which is read as that column's type: `3`, `true`, `1.50`, `Oslo`,
    /// `2026-03-01`, `12:30` or `2026-03-01 12:30:00`.
    ///
    /// A transform is named as in the table's partitioning, such as `bucket(16, id)` or `day(ts)`.
    /// A year, a month and an hour are spelled `2026`, `2026-03` and `2026-03-01-12`.
    pub fn value(mut self, column: impl Into<String>, value: impl Display) -> Self {
        self.0.push((column.into(), Some(value.to_string())));
        self
    }

    /// Fixes `column` to null.
    pub fn null(mut self, column: impl Into<String>) -> Self {
        self.0.push((column.into(), None));
        self
    }

    /// Its values, by their positions among the partition columns.
    fn resolve(&self, partitioner: &Partitioner) -> Result<BTreeMap<usize, Option<Datum>>> {
        let (names, mut values) = (partitioner.names(), BTreeMap::new());
        for (name, text) in &self.0 {
            let at = partitioner.spec().position(name).ok_or_else(|| {
                Error::invalid(format_args!(
                    "{name:?} is not among the partition columns {names:?}"
                ))
            })?;
            let value = text.as_ref().map_or(Ok(None), |text| partitioner.parse_value(at, text))?;
            if values.insert(at, value).is_some() {
                return Err(Error::invalid(format_args!(
                    "a partition gives {name:?} two values; name each partition on its own"
                )));
            }
        }
        Ok(values)
    }
}

impl Overwrite {
    /// What overwriting with `tasks` does, for the protocol and for the format.
    pub(crate) fn effect(
        &self,
        tasks: &[Prepared],
        partitioner: &Partitioner,
    ) -> Result<(Effect, Removal)> {
        let (mut scope, name) = self.named_scope(partitioner)?;
        let is_dynamic = *self == Self::WrittenPartitions;
        for (task, file) in
            tasks.iter().flat_map(|task| task.files().iter().map(move |file| (task, file)))
        {
            let partition = v1::decode_partition(partitioner, &file.partition)?;
            if is_dynamic {
                scope.add(partition.iter().cloned().enumerate().collect());
            } else if !scope.holds(&partition) {
                return Err(Error::invalid(format_args!(
                    "task {:?} has rows in partition {}, which is not being overwritten; name that \
                     partition too, or leave the rows out",
                    task.key(),
                    partitioner.display(&partition)
                )));
            }
        }
        Ok((Effect::Overwrite { scope: name, clears: !is_dynamic }, Removal::Partitions(scope)))
    }

    /// The partitions that it names, and a digest of them that is stored with the job.
    fn named_scope(&self, partitioner: &Partitioner) -> Result<(Scope, Digest)> {
        Ok(match self {
            Self::WrittenPartitions => (Scope::default(), Digest::of(b"written")),
            Self::Table => (Scope::all(), Digest::of(b"table")),
            Self::Partitions(partitions) => {
                let scope = scope_of(partitions, partitioner, "overwrite")?;
                let digest = v1::scope_digest(partitioner, &scope);
                (scope, digest)
            }
        })
    }
}

/// The `partitions` that a caller has named for something that it wants `done`.
pub(crate) fn scope_of(
    partitions: &[Partition],
    partitioner: &Partitioner,
    done: &str,
) -> Result<Scope> {
    if partitions.is_empty() || partitions.iter().any(|partition| partition.0.is_empty()) {
        return Err(Error::invalid(format_args!(
            "name at least one partition to {done}, each with a value for some column"
        )));
    }
    let mut scope = Scope::default();
    for partition in partitions {
        scope.add(partition.resolve(partitioner)?);
    }
    Ok(scope)
}
