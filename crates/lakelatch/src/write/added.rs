//! Seeing to it that no file of another writer is added twice, by whichever job.
//!
//! A file's *identity* is a hash of its address and its rows, and stands in the name of its copy.
//! A task claims the identity before it can commit. Claims exclude nobody, so a task that dies
//! blocks nothing. But each try of a commit looks whether another claimant has a receipt. Of two
//! that race, the loser tries again, and then finds the winner's.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{Error, ErrorKind, ReadResult, Result};
use lakelatch_format::TableStore;
use lakelatch_protocol::{
    CommitPoint, Difference, Digest, Inspect, JobId, LogEntry, Query, TaskHash, TaskKey,
};

use super::job::Job;
use crate::commit::prepared::Prepared;
use crate::driver::{ConflictCheck, Driver, GroupFiles};

const FOLDER: &str = "_lakelatch/added";
const MARK: &str = "added-";
const ADVICE: &str = "append its rows if they are meant to be there twice";

type Claimant = (JobId, TaskHash);

pub(super) fn identity(address: &str, rows: u128) -> Digest {
    Digest::of(&[address.as_bytes(), &rows.to_be_bytes()].concat())
}

pub(super) fn file_name(prefix: &str, identity: Digest) -> String {
    format!("{prefix}{MARK}{identity}.parquet")
}

fn identity_in(name: &str) -> Option<&str> {
    name.strip_suffix(".parquet")?.rsplit_once(MARK).map(|(_, identity)| identity)
}

fn folder(driver: &Driver, identity: &str) -> String {
    format!("{FOLDER}/{}-{identity}", driver.table.branch_id)
}

/// Claims a file for a task, unless another has added it.
pub(super) async fn claim(job: &Job, key: &TaskKey, identity: Digest) -> Result<()> {
    let (driver, identity, own) =
        (job.table().driver(), identity.to_string(), (job.run().job, key.hash()));
    if let Some((key, id)) = committed(driver, &rivals(driver, &identity, own).await?).await? {
        let message = format!("task {key:?} has added it already, in snapshot {id}; {ADVICE}");
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    let path = format!("{}/{}_{}", folder(driver, &identity), own.0, own.1);
    Ok(driver
        .table
        .files
        .storage
        .put(&lakelatch_protocol::storage::Path::parse(&path)?, Vec::new().into())
        .await?)
}

async fn rivals(driver: &Driver, identity: &str, own: Claimant) -> Result<Vec<Claimant>> {
    let listing = driver.table.files.list(&folder(driver, identity), "").await?;
    let parse = |name: &str| {
        name.split_once('_').and_then(|(job, task)| job.parse().ok().zip(task.parse().ok()))
    };
    Ok(listing.files.iter().filter_map(|file| parse(&file.name)).filter(|it| *it != own).collect())
}

/// The key and the snapshot of one of these tasks that is in the table. It fails if that cannot be told.
async fn committed(driver: &Arc<Driver>, claimants: &[Claimant]) -> Result<Option<(String, u64)>> {
    for (job, task) in claimants {
        let reports =
            driver.run(|context| Inspect::new(Query::Tasks(*job, vec![*task]), context)).await;
        let reports = reports.map_err(|error| error.within("an earlier job may have added it"))?;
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
    files: Vec<(String, Claimant)>,
}

impl AddedCheck {
    /// There is none unless some of the tasks are of added files.
    pub(super) fn of(job: &Job, tasks: &[Prepared]) -> Result<Option<Self>> {
        let mut files = BTreeSet::new();
        for task in tasks {
            let identities =
                task.files().iter().filter_map(|record| identity_in(&record.file.name));
            files.extend(identities.map(|it| (it.to_owned(), (job.run().job, task.key.hash()))));
        }
        let files = Vec::from_iter(files);
        if files.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Self::refusal());
        }
        Ok((!files.is_empty()).then(|| Self { driver: job.table().driver().clone(), files }))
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
        let (mut contested, found) = (BTreeSet::new(), vec![Difference::Added { may_match: true }]);
        for (identity, own) in &self.files {
            let rivals = rivals(&self.driver, identity, *own).await?;
            if committed(&self.driver, &rivals).await?.is_some() {
                return Ok(found);
            }
            // Other engines may remove the claims of a table in a catalog.
            let is_unsure = !rivals.is_empty() || table.commit_point() == CommitPoint::Swap;
            contested.extend(is_unsure.then_some(identity.as_str()));
        }
        if contested.is_empty() {
            return Ok(Vec::new());
        }
        // The head may be this handle's last commit, which is still on its way to the store.
        let files = table.snapshots.files_of(head).await?;
        let mut live = files.iter().filter_map(|file| identity_in(file.path.name()));
        Ok(if live.any(|identity| contested.contains(identity)) { found } else { Vec::new() })
    }
}
