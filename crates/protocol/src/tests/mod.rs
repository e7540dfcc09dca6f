//! Each procedure on one scripted path: the requests that it makes, its limits and its answer.
//!
//! The model tries every order of events, but only against the promises. These tests pin what no
//! promise does, such as which error is given and which request is spared.

mod begin;
mod commit;
mod coordinator;
mod expire;
mod forget;
mod garbage;
mod inspect;
mod publish;
mod rollback;
mod share;
mod storage;
mod stream;
mod table;
mod view;

use crate::storage::Path;
use crate::*;

const TRANSIENT: Response = Response::Failed(Fault::Transient);
const VANISHED: Response = Response::Failed(Fault::Vanished);
const PERMANENT: Response = Response::Failed(Fault::Permanent);
const UNANSWERED: Response = Response::Put(PutReply::Unknown);
const TAKEN: Response = Response::Put(PutReply::Exists);

/// The run of the job with `token` and `bound` that `began` there.
fn run(token: u64, bound: SnapshotId, began: SnapshotId) -> Run {
    Run { job: JobId { bound, token: Token(token) }, began }
}

/// A task that `run` has written. Its first attempt has the content 1.
fn task(run: Run, key: &str) -> Task {
    let (key, digest) = (TaskKey::new(key), Some(Digest(1)));
    Task { key, began: run.began, attempt: Attempt(1), rows: 1, digest, payload: Payload::Written }
}

fn append(run: Run, keys: &[&str]) -> Group {
    Group::new(run, keys.iter().map(|key| task(run, key)).collect(), Effect::Append)
}

fn file(name: &str, origin: Origin) -> File {
    File { path: Path::parse(name).unwrap(), origin, modified_ms: 0 }
}

/// A file of an attempt at the task "a".
fn file_of(name: &str, run: Run, attempt: u64) -> File {
    let owner = Owner { run, task: TaskKey::new("a").hash(), attempt: Attempt(attempt) };
    file(name, Origin::Task(owner))
}

fn names(paths: &[Path]) -> Vec<&str> {
    paths.iter().map(Path::as_str).collect()
}

fn error<T: std::fmt::Debug>(result: Result<T, Failure>) -> Error {
    result.unwrap_err().error
}
