//! Seeing to it that no file of another writer is added twice, by whichever job.
//!
//! A file's *identity* is a hash of its address and its rows, and stands in the name of its copy.
//! A task claims the identity before it commits. Claims exclude nobody, so a task that dies
//! blocks nothing. But each try of a commit looks whether another claimant has a receipt. Of two
//! that race, the loser tries again, and then finds the winner's.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{Error, ErrorKind, ReadResult, Result};
use lakelatch_format::TableStore;
use lakelatch_protocol::{Claim, Difference, Digest, Inspect, LogEntry, Query, TaskKey};

use super::job::Job;
use crate::commit::prepared::Prepared;
use crate::driver::{ConflictCheck, Driver, GroupFiles};

const MARK: &str = "added-";
const ADVICE: &str = "append its rows if they are meant to be there twice";

pub(super) fn identity(address: &str, rows: u128) -> Digest {
    Digest::of(&[address.as_bytes(), &rows.to_be_bytes()].concat())
}

pub(super) fn file_name(prefix: &str, identity: Digest) -> String {
    format!("{prefix}{MARK}{identity}.parquet")
}

fn identity_in(name: &str) -> Option<Digest> {
    name.strip_suffix(".parquet")?.rsplit_once(MARK)?.1.parse().ok()
}

/// Spares the copy of a file that another task has added. The commit looks again.
pub(super) async fn refuse_if_added(job: &Job, key: &TaskKey, file: Digest) -> Result<()> {
    let (driver, own) =
        (job.table().driver(), Claim { file, job: job.run().job, task: key.hash() });
    match committed(driver, &driver.rivals(&[own].into()).await?).await? {
        Some((key, id)) => {
            let message = format!("task {key:?} has added it already, in snapshot {id}; {ADVICE}");
            Err(Error::new(ErrorKind::AlreadyExists, message))
        }
        None => Ok(()),
    }
}

/// The key and the snapshot of one of the claimants that is in the table. It fails if that cannot be told.
async fn committed(
    driver: &Arc<Driver>,
    claims: &BTreeSet<Claim>,
) -> Result<Option<(String, u64)>> {
    for (job, task) in BTreeSet::from_iter(claims.iter().map(|claim| (claim.job, claim.task))) {
        let reports =
            driver.run(|context| Inspect::new(Query::Tasks(job, vec![task]), context)).await;
        let reports = reports.map_err(|error| match error.kind() {
            ErrorKind::EvidenceMissing | ErrorKind::HistoryChanged => Error::new(
                error.kind(),
                "an earlier job may have added it, and that job's receipts are gone; look for its \
                 rows in the table, and load or append them if they are missing",
            ),
            _ => error,
        })?;
        if let Some(receipt) = reports.into_values().flat_map(|report| report.receipts).next() {
            return Ok(Some((receipt.key.as_str().into(), receipt.snapshot)));
        }
    }
    Ok(None)
}

/// Finds the files of a group that another task has added.
#[derive(Debug)]
pub(super) struct AddedCheck {
    driver: Arc<Driver>,
    claims: BTreeSet<Claim>,
}

impl AddedCheck {
    /// Claims the files that `tasks` add. If there are none, there is no check.
    pub(super) async fn claim(job: &Job, tasks: &[Prepared]) -> Result<Option<Self>> {
        let (driver, job, mut claims) = (job.table().driver(), job.run().job, BTreeSet::new());
        for task in tasks {
            let files = task.files().iter().filter_map(|record| identity_in(&record.file.name));
            claims.extend(files.map(|file| Claim { file, job, task: task.key.hash() }));
        }
        if claims.is_empty() {
            return Ok(None);
        }
        if claims.iter().zip(claims.iter().skip(1)).any(|(one, next)| one.file == next.file) {
            return Err(Self::refusal());
        }
        driver.claim(&claims).await?;
        Ok(Some(Self { driver: driver.clone(), claims }))
    }

    pub(super) fn refusal() -> Error {
        Error::new(
            ErrorKind::AlreadyExists,
            format_args!("another task adds one of the same files; {ADVICE}"),
        )
    }
}

#[async_trait]
impl ConflictCheck for AddedCheck {
    async fn differences(
        &self,
        table: &TableStore,
        _: &GroupFiles,
        head: &LogEntry,
    ) -> ReadResult<Vec<Difference>> {
        let found = vec![Difference::Added { may_match: true }];
        let rivals = self.driver.rivals(&self.claims).await?;
        if rivals.is_empty() {
            return Ok(Vec::new());
        }
        if committed(&self.driver, &rivals).await?.is_some() {
            return Ok(found);
        }
        // The head may be this handle's last commit, which is still on its way to the store.
        let contested = BTreeSet::from_iter(rivals.iter().map(|claim| claim.file));
        let files = table.snapshots.files_of(head).await?;
        let mut live = files.iter().filter_map(|file| identity_in(file.path.name()));
        Ok(if live.any(|identity| contested.contains(&identity)) { found } else { Vec::new() })
    }
}
