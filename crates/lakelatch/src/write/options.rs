//! How one task is written.

use lakelatch_protocol::Digest;
use serde::{Deserialize, Serialize};

use crate::table::Table;

/// How one task is written, for [`Job::writer_with`](crate::Job::writer_with).
///
/// ```
/// # use lakelatch::arrow::array::record_batch;
/// use lakelatch::WriterOptions;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let definition = lakelatch::Definition::parse("id BIGINT, loaded_ms BIGINT")?;
/// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
/// let job = table.begin("orders").await?;
/// let options = WriterOptions::new().digest("export 2026-03-01, revision 1");
/// let mut replays = Vec::new();
/// for loaded_ms in [1000, 2000] {
///     let rows = record_batch!(("id", Int64, [1]), ("loaded_ms", Int64, [loaded_ms]));
///     let task = job.writer_with("part-0", &options)?.write_all([rows]).await?;
///     replays.extend(job.commit(&task).await?.map(|receipt| receipt.replayed));
/// }
/// assert_eq!(replays, [false, true]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct WriterOptions(pub(crate) Writing);

/// The options, as a [`Split`](crate::Split) sends them along.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Writing {
    pub(crate) digest: DigestRule,
    pub(super) place: Destination,
    pub(super) is_deleting: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) evolves: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) enum DigestRule {
    #[default]
    OfRows,
    Given(Digest),
    None,
}

impl DigestRule {
    /// The digest of a task whose rows sum to `of_rows`.
    pub(crate) fn apply(self, of_rows: u128) -> Option<Digest> {
        match self {
            Self::OfRows => Some(Digest(of_rows)),
            Self::Given(digest) => Some(digest),
            Self::None => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Destination {
    #[default]
    Table,
    Local,
    /// To the table, while the task's commit is staged.
    #[serde(skip)]
    Overlapped,
    Nowhere,
}

impl WriterOptions {
    /// Files go straight to the table, and the task's content is told by a digest of its rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tells the task's content by these bytes, such as the checksum of its source file. Use it
    /// when a retry gives the same records but other values, a time of loading for one.
    #[must_use]
    pub fn digest(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(Writing { digest: DigestRule::Given(Digest::of(bytes.as_ref())), ..self.0 })
    }

    /// Takes any attempt under a committed key as a replay, whatever its rows.
    #[must_use]
    pub fn without_digest(self) -> Self {
        Self(Writing { digest: DigestRule::None, ..self.0 })
    }

    /// Writes the files to a local temporary file, and uploads them only if the task has no
    /// receipt when the writer finishes.
    #[must_use]
    pub fn stage_locally(self) -> Self {
        Self(Writing { place: Destination::Local, ..self.0 })
    }

    /// Ends the writer before its files are stored, where that saves a round trip. Its task must go
    /// straight to a commit. That of a keyed table may have to read the files, and so waits for them.
    pub(super) fn overlapped_on(self, table: &Table) -> Self {
        let is_direct = matches!(self.0.place, Destination::Table);
        match is_direct
            && table.driver().table.files.storage.is_remote()
            && table.primary_key().is_empty()
        {
            true => Self(Writing { place: Destination::Overlapped, ..self.0 }),
            false => self,
        }
    }

    /// Keeps the files in memory. The writer is to be dropped before it finishes.
    pub(super) fn rehearsed(self) -> Self {
        Self(Writing { place: Destination::Overlapped, ..self.0 })
    }

    /// Writes no files, for a task that is known to have a receipt. Committing it still checks
    /// that the content is the same, and fails if the receipt is gone.
    #[must_use]
    pub fn replay_only(self) -> Self {
        Self(Writing { place: Destination::Nowhere, ..self.0 })
    }

    /// Adds the columns and fields that the rows bring, and widens those that are too narrow for
    /// them, before they are written. The table keeps those even if the task is never committed.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// use lakelatch::WriterOptions;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id INT")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let rows = record_batch!(("id", Int64, [1 << 40]), ("colour", Utf8, ["red"]));
    /// table.append_with([rows], &WriterOptions::new().evolve()).await?;
    /// assert_eq!(table.columns(), "id BIGINT, colour STRING");
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn evolve(self) -> Self {
        Self(Writing { evolves: true, ..self.0 })
    }

    pub(super) fn without_evolving(self) -> Self {
        Self(Writing { evolves: false, ..self.0 })
    }

    /// Makes every row delete its key, in a table with a primary key. To mix deletes and upserts in
    /// one task, give the rows a [`KIND_COLUMN`](crate::KIND_COLUMN) instead.
    #[must_use]
    pub fn delete(self) -> Self {
        Self(Writing { is_deleting: true, ..self.0 })
    }
}
