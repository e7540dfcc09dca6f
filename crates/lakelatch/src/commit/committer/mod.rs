//! The committer of a table handle: commits that wait together go into one batch.
//!
//! A batch is whatever has queued up while the one before ran, so a lone commit waits for nothing.
//! Several callers may [wait a little](rhythm) for each other.
//! While one batch is confirmed, the next is staged on top of it. If the process [leads](lead), the
//! groups of other processes wait in the same queue.

mod handoff;
mod lead;
#[cfg(test)]
mod loom_tests;
mod rhythm;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::{Acknowledgement, Commit, Effect, Failure, Group, View};
use tokio::runtime;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use self::handoff::Handoff;
use self::rhythm::Rhythm;
use crate::driver::{Call, Driver, GroupFiles};

mod sync {
    pub(super) use std::sync::{Arc, Mutex};

    pub(super) use lakelatch_core::sync::lock;
}

/// How many commits may wait. It is also the size of the largest batch.
const QUEUE_MAX: usize = 4096;
/// How long a leader holds back the verdict on an append of its own, at most.
const HOLD_MAX: Duration = Duration::from_secs(1);

/// Why a group was not acknowledged.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    /// The protocol's verdict, if it gave one.
    pub(crate) failure: Option<Failure>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, failure: None }
    }
}

#[doc(hidden)]
impl From<Error> for Box<Refusal> {
    fn from(error: Error) -> Self {
        Self::new(error.into())
    }
}

type Item = (Group, GroupFiles);
type Verdict = Result<Acknowledgement, Box<Refusal>>;
/// A group's verdict, and the last view of its batch.
type Reply = (Verdict, Option<View>);
type Queue = Handoff<Item, Reply>;
type Worker = handoff::Worker<Item, Reply>;
type Taken = handoff::Taken<Item, Reply>;
/// The snapshot that the batch before has created, and word of how that batch ended.
type Predecessor = (View, oneshot::Receiver<Option<View>>);

#[derive(Debug)]
pub(crate) struct Committer {
    driver: Arc<Driver>,
    /// A queue for each runtime, since a worker on a runtime that nobody drives would stand still.
    queues: Mutex<Vec<(runtime::Id, Weak<Queue>)>>,
    rhythm: Arc<Rhythm>,
}

impl Committer {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, queues: Mutex::default(), rhythm: Arc::new(Rhythm::new()) }
    }

    pub(crate) async fn commit(self: &Arc<Self>, group: Group, files: GroupFiles) -> Verdict {
        let (_caller, is_append) = (self.rhythm.arrive(), group.effect == Effect::Append);
        let Some((verdict, _)) = self.submit((group, files)).await else {
            let error = Error::new(ErrorKind::Interrupted, "the committer stopped");
            return Err(Box::new(error.in_doubt().into()));
        };
        // A leader among equals keeps their pace. It would otherwise spend a snapshot on each task
        // of its own, and be the first to finish and leave them waiting for another.
        if let Some(wait) = self.driver.board.followers_wait()
            && is_append
            && verdict.is_ok()
            && self.rhythm.is_outnumbered()
        {
            sleep(HOLD_MAX.min(wait * 4 / 3)).await;
        }
        verdict
    }

    async fn submit(self: &Arc<Self>, item: Item) -> Option<Reply> {
        let start = |worker| drop(tokio::spawn(run(self.clone(), Some(worker), Vec::new(), None)));
        Queue::submit(&self.queue(), item, start).await
    }

    fn queue(&self) -> Arc<Queue> {
        let runtime = runtime::Handle::current().id();
        let mut queues = lock(&self.queues);
        queues.retain(|(_, queue)| queue.strong_count() > 0);
        let own =
            queues.iter().filter(|(id, _)| *id == runtime).find_map(|(_, queue)| queue.upgrade());
        own.unwrap_or_else(|| {
            let queue = Arc::new(Queue::new(QUEUE_MAX));
            queues.push((runtime, Arc::downgrade(&queue)));
            queue
        })
    }
}

/// Commits `batch`, and then whatever is queued, until it retires or hands over to a successor.
fn run(
    committer: Arc<Committer>,
    mut worker: Option<Worker>,
    batch: Taken,
    predecessor: Option<Predecessor>,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        if !batch.is_empty() {
            commit(&committer, batch, predecessor, &mut worker).await;
        }
        while let Some(own) = worker.take() {
            committer.driver.give_way().await;
            let Some((own, batch)) = own.take_or_retire() else { return };
            worker = Some(own);
            commit(&committer, batch, None, &mut worker).await;
        }
    })
}

async fn commit(
    committer: &Arc<Committer>,
    batch: Taken,
    predecessor: Option<Predecessor>,
    worker: &mut Option<Worker>,
) {
    let (items, replies): (Vec<Item>, Vec<_>) = batch.into_iter().unzip();
    let (groups, work): (Vec<Group>, Vec<GroupFiles>) = items.into_iter().unzip();
    let (driver, began) = (&committer.driver, Instant::now());
    let is_own: Vec<_> = groups.iter().map(|group| group.offered_above.is_none()).collect();
    let (tasks, guests) = count_batch(driver, &groups);
    let (context, schema) = match driver.context() {
        Ok(context) => context,
        Err(error) => {
            return replies
                .into_iter()
                .for_each(|reply| reply.send((Err(Box::new(error.clone().into())), None)));
        }
    };

    let (promised, predecessor) = predecessor.unzip();
    let call = Call::committing(driver, &work, predecessor);
    let mut successor = None;
    let watch = |commit: &Commit| {
        if let Some(term) = driver.board.take_new_term() {
            tokio::spawn(lead::lead(committer.clone(), term));
        }
        if let Some(promise) = commit.promise() {
            successor = hand_over(committer, worker, promise).or(successor.take());
        }
    };
    let span = tracing::info_span!("commit", groups = groups.len(), tasks);
    let commit = Commit::new(groups, context, promised, driver.sharing(&work));
    let outcome = call.drive(commit, watch).instrument(span).await;
    let view = outcome.view.clone();
    let verdicts = driver.absorb(outcome, schema);
    successor.map(|successor| successor.send(view.clone()));

    tidy(driver).await;
    let callers = if guests == 0 { is_own.len() as u64 } else { 0 };
    let returns = committer.rhythm.returns(callers, began.elapsed());
    for (group, (verdict, reply)) in verdicts.into_iter().zip(replies).enumerate() {
        verdict.iter().filter(|_| is_own[group]).for_each(|done| count_receipts(driver, done));
        let verdict = verdict.map_err(|failure| {
            Box::new(Refusal { error: call.explain_group(group, &failure), failure: Some(failure) })
        });
        reply.send((verdict, view.clone()));
    }
    match returns {
        Some(returns) if committer.rhythm.favours_overlap() => drop(tokio::spawn(returns)),
        Some(returns) => returns.await,
        None => {}
    }
}

/// Has a successor stage what is queued on the `promise`d snapshot, if that pays. It then waits to
/// hear how this batch ended.
fn hand_over(
    committer: &Arc<Committer>,
    worker: &mut Option<Worker>,
    promise: View,
) -> Option<oneshot::Sender<Option<View>>> {
    if committer.driver.owes_turn() || !committer.rhythm.favours_overlap() {
        return None;
    }
    let next = Some(worker.as_mut()?.take()).filter(|next| !next.is_empty())?;
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(run(committer.clone(), worker.take(), next, Some((promise, receiver))));
    Some(sender)
}

/// On a remote store the callers do not wait a round trip for the hint.
async fn tidy(driver: &Arc<Driver>) {
    if driver.table.files.storage.is_remote() {
        let driver = driver.clone();
        tokio::spawn(async move { driver.tidy().await });
    } else {
        driver.tidy().await;
    }
}

/// Adds a batch to the metrics, and returns how many of its tasks are our own and how many guests.
fn count_batch(driver: &Driver, groups: &[Group]) -> (u64, u64) {
    let count = |is_guest| -> u64 {
        let groups = groups.iter().filter(|group| group.offered_above.is_some() == is_guest);
        groups.map(|group| group.tasks.len() as u64).sum()
    };
    let (tasks, guests) = (count(false), count(true));
    driver.counters.add(|metrics| {
        metrics.batches += 1;
        metrics.batched_tasks += tasks + guests;
        metrics.batch_size_max = metrics.batch_size_max.max(tasks + guests);
        metrics.guest_tasks += guests;
    });
    (tasks, guests)
}

fn count_receipts(driver: &Driver, done: &Acknowledgement) {
    for (_, is_replay) in done.tasks.iter().flatten() {
        driver.counters.add(|metrics| {
            *if *is_replay { &mut metrics.replays } else { &mut metrics.commits } += 1
        });
    }
}
