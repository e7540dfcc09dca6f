//! Finding every row that a table would refuse, where a write stops at the first.

use arrow::array::RecordBatch;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::{JobId, Run, TaskKey};

use super::job::Job;
use super::options::WriterOptions;
use super::writer::Writer;
use crate::table::Table;

impl Table {
    /// The rows that a write would refuse, each as an error with its [row](Error::row), in order.
    /// Nothing is stored. It fails if the columns themselves do not fit.
    ///
    /// A connector can so set bad rows aside, and write the others.
    ///
    /// ```
    /// # use lakelatch::arrow::array::record_batch;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let definition = lakelatch::Definition::parse("id BIGINT NOT NULL")?;
    /// # let table = lakelatch::Table::create(folder.path(), &definition).await?;
    /// let misfits = table.misfits(&record_batch!(("id", Int64, [None, Some(1), None]))?).await?;
    /// assert_eq!(Vec::from_iter(misfits.iter().filter_map(|error| error.row())), [0, 2]);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn misfits(&self, rows: &RecordBatch) -> Result<Vec<Error>> {
        self.rehearse(&rows.slice(0, 0)).await?;
        let (mut misfits, mut open) = (Vec::new(), vec![(0, rows.num_rows())]);
        while let Some((start, count)) = open.pop() {
            match self.rehearse(&rows.slice(start, count)).await {
                Err(error) if error.kind() != ErrorKind::InvalidInput && error.row().is_none() => {
                    return Err(error);
                }
                Err(error) if count <= 1 => {
                    let text = error.to_string();
                    let cause = match text.strip_prefix("row 1 ") {
                        Some(breach) => format!("the row {breach}"),
                        None => text.strip_prefix("row 1, ").unwrap_or(&text).into(),
                    };
                    misfits.push(Error::invalid(cause).at_row(Some(start as u64)));
                }
                Err(_) => open.extend([(start + count / 2, count - count / 2), (start, count / 2)]),
                Ok(()) => {}
            }
        }
        Ok(misfits)
    }

    async fn rehearse(&self, rows: &RecordBatch) -> Result<()> {
        let job = Job::new(self.clone(), None, Run { job: JobId::default(), began: 0 });
        let options = WriterOptions::new().without_digest();
        // Without a key, only the writer of files finds each row's partition.
        let options =
            if self.primary_key().is_empty() { options.rehearsed() } else { options.replay_only() };
        Writer::new(job, TaskKey::one_off(), &options)?.write(rows).await
    }
}
