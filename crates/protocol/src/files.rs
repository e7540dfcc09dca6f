//! File names, which say who may still publish a file.
//!
//! A format puts the marks made here inside names of its own kind, and [`Origin::of`] finds them
//! again. That is all the protocol knows about a file.

use std::str::FromStr;

use crate::ids::{Attempt, BranchId, JobId, Run, SnapshotId, TaskHash};
use crate::storage::Path;
use crate::stored::INBOX_FOLDER;

const TASK_MARK: &str = "llt-";
const SLOT_MARK: &str = "lls-";
const GUARD_PREFIX: &str = "lakelatch-rollback-";

/// A file that may be garbage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct File {
    /// Where it is.
    pub path: Path,
    /// Who wrote it.
    pub origin: Origin,
    /// When it was last written, if it comes from a listing. Age never proves anything.
    pub modified_ms: i64,
}

/// Who wrote a file, as far as its name tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// An attempt at a task. Only a commit of that task by that run can publish it.
    Task(Owner),
    /// One try to publish this snapshot id. No other snapshot can be the first to reference it.
    Slot(SnapshotId),
    /// The store during an atomic put, or a process with an offer. No snapshot ever needs it.
    Scratch,
    /// Another tool, or a writer on another branch.
    Other,
}

/// The attempt that wrote a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// Its run.
    pub run: Run,
    /// Its task.
    pub task: TaskHash,
    /// Which attempt at that task.
    pub attempt: Attempt,
}

impl Owner {
    /// How the marks of all of a job's files begin.
    pub fn job_mark(branch_id: BranchId, job: JobId) -> String {
        format!("{TASK_MARK}{}-{job}-", Short(branch_id))
    }

    /// The mark of this attempt's files. It ends with a dash.
    pub fn mark(&self, branch_id: BranchId) -> String {
        let Self { run, task, attempt } = self;
        format!("{}{}-{task}-{attempt}-", Self::job_mark(branch_id, run.job), run.began)
    }
}

impl Origin {
    /// The mark of metadata staged for snapshot `slot`. It ends with a dash.
    pub fn slot_mark(branch_id: BranchId, slot: SnapshotId) -> String {
        format!("{SLOT_MARK}{}-{slot}-", Short(branch_id))
    }

    /// Reads the mark in a file's name, as seen from the branch `branch_id`.
    pub fn of(path: &Path, branch_id: BranchId) -> Self {
        if [Path::SCRATCH, INBOX_FOLDER].contains(&path.parent().as_str()) {
            return Self::Scratch;
        }
        let branch_id = Short(branch_id).to_string();
        let fields_after = |mark| {
            let mut fields = path.name().split_once(mark)?.1.split('-');
            (fields.next()? == branch_id).then_some(fields)
        };
        let task = || {
            let fields = &mut fields_after(TASK_MARK)?;
            let job = JobId { bound: next(fields)?, token: next(fields)? };
            let run = Run { job, began: next(fields)? };
            Some(Self::Task(Owner { run, task: next(fields)?, attempt: next(fields)? }))
        };
        let slot = || Some(Self::Slot(next(&mut fields_after(SLOT_MARK)?)?));
        task().or_else(slot).unwrap_or(Self::Other)
    }
}

fn next<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>) -> Option<T> {
    fields.next()?.parse().ok()
}

/// A branch's id without leading zeros, which keeps the main branch's names short.
struct Short(BranchId);

impl std::fmt::Display for Short {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:x}", self.0.0)
    }
}

/// A tag that keeps the files which a rollback added again from other tools' expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guard {
    /// The id at which the rollback tried to publish.
    pub slot: SnapshotId,
    /// The snapshot that is tagged.
    pub target: SnapshotId,
}

impl Guard {
    /// The tag's name.
    pub fn name(self) -> String {
        format!("{GUARD_PREFIX}{}-to-{}", self.slot, self.target)
    }

    /// The guard that a tag is, if it is one.
    pub fn from_name(name: &str) -> Option<Self> {
        let (slot, target) = name.strip_prefix(GUARD_PREFIX)?.split_once("-to-")?;
        let guard = Self { slot: slot.parse().ok()?, target: target.parse().ok()? };
        (guard.name() == name).then_some(guard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{TaskKey, Token};

    fn origin(name: &str, branch_id: BranchId) -> Origin {
        Origin::of(&Path::parse(name).unwrap(), branch_id)
    }

    #[test]
    fn a_mark_is_read_back_on_its_own_branch_only() {
        let (main, branch) = (BranchId::of(None), BranchId::of(Some("audit")));
        let run = Run { job: JobId { bound: 3, token: Token(0xab) }, began: 7 };
        let owner = Owner { run, task: TaskKey::new("../a").hash(), attempt: Attempt(1) };
        for (writer, other) in [(main, branch), (branch, main)] {
            let data = format!("p=1/bucket-0/data-{}0.parquet", owner.mark(writer));
            assert_eq!(origin(&data, writer), Origin::Task(owner));
            assert_eq!(origin(&data, other), Origin::Other);
            let manifest = format!("manifest/manifest-{}x", Origin::slot_mark(writer, 9));
            assert_eq!(origin(&manifest, writer), Origin::Slot(9));
            assert_eq!(origin(&manifest, other), Origin::Other);
        }
    }

    #[test]
    fn a_mark_counts_in_the_last_segment_only() {
        let main = BranchId::of(None);
        assert_eq!(origin("p=lls-0-1-/bucket-0/data-1.parquet", main), Origin::Other);
        assert_eq!(origin("bucket-0/data-llt-0-3-ab-7.parquet", main), Origin::Other);
        assert_eq!(origin("_lakelatch/tmp/x", main), Origin::Scratch);
    }

    #[test]
    fn only_an_exact_name_is_a_guard() {
        let guard = Guard { slot: 9, target: 4 };
        assert_eq!(Guard::from_name(&guard.name()), Some(guard));
        assert_eq!(Guard::from_name("lakelatch-rollback-09-to-4"), None);
        assert_eq!(Guard::from_name("release"), None);
    }
}
