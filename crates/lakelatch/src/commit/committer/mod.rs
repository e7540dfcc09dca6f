//! The committer of a table handle: commits that wait together go into one batch.
//!
//! A batch is whatever has queued up while the one before ran, so a lone commit waits for nothing.
//! While one batch is confirmed, the next is staged on top of it.

mod handoff;
#[cfg(test)]
mod loom_tests;

use std::sync::{Arc, Mutex, Weak};

use futures::channel::oneshot;
use futures::future::BoxFuture;
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::{Acknowledgement, Commit, Failure, Group, View};
use tokio::runtime;
use tracing::Instrument;

use self::handoff::Handoff;
use crate::driver::{Call, Driver, GroupFiles};

mod sync {
    pub(super) use std::sync::{Arc, Mutex};

    pub(super) use lakelatch_core::sync::lock;
}

/// How many commits may wait. It is also the size of the largest batch.
const QUEUE_MAX: usize = 4096;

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
type Reply = Result<Acknowledgement, Box<Refusal>>;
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
}

impl Committer {
    pub(crate) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, queues: Mutex::default() }
    }

    pub(crate) async fn commit(&self, group: Group, files: GroupFiles) -> Reply {
        let start =
            |worker| drop(tokio::spawn(run(self.driver.clone(), Some(worker), Vec::new(), None)));
        Queue::submit(&self.queue(), (group, files), start).await.unwrap_or_else(|| {
            let error = Error::new(ErrorKind::Interrupted, "the committer stopped");
            Err(Box::new(error.in_doubt().into()))
        })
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
    driver: Arc<Driver>,
    mut worker: Option<Worker>,
    batch: Taken,
    predecessor: Option<Predecessor>,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        if !batch.is_empty() {
            commit(&driver, batch, predecessor, &mut worker).await;
        }
        while let Some(own) = worker.take() {
            driver.give_way().await;
            let Some((own, batch)) = own.take_or_retire() else { return };
            worker = Some(own);
            commit(&driver, batch, None, &mut worker).await;
        }
    })
}

async fn commit(
    driver: &Arc<Driver>,
    batch: Taken,
    predecessor: Option<Predecessor>,
    worker: &mut Option<Worker>,
) {
    let (items, replies): (Vec<Item>, Vec<_>) = batch.into_iter().unzip();
    let (groups, work): (Vec<Group>, Vec<GroupFiles>) = items.into_iter().unzip();
    let tasks = work.iter().map(|work| work.tasks.len() as u64).sum::<u64>();
    driver.counters.add(|metrics| {
        metrics.batches += 1;
        metrics.batched_tasks += tasks;
        metrics.batch_size_max = metrics.batch_size_max.max(tasks);
    });
    let (context, schema) = match driver.context() {
        Ok(context) => context,
        Err(error) => {
            return replies
                .into_iter()
                .for_each(|reply| reply.send(Err(Box::new(error.clone().into()))));
        }
    };

    let (promised, predecessor) = predecessor.unzip();
    let call = Call::committing(driver, &work, predecessor);
    let mut successor = None;
    let hand_over = |commit: &Commit| {
        let promise = commit.promise().filter(|_| !driver.owes_turn());
        if let Some((promise, own)) = promise.zip(worker.as_mut())
            && let next = own.take()
            && !next.is_empty()
        {
            let (sender, receiver) = oneshot::channel();
            successor = Some(sender);
            tokio::spawn(run(driver.clone(), worker.take(), next, Some((promise, receiver))));
        }
    };
    let span = tracing::info_span!("commit", groups = groups.len(), tasks);
    let outcome =
        call.drive(Commit::new(groups, context, promised), hand_over).instrument(span).await;
    let view = outcome.view.clone();
    let verdicts = driver.absorb(outcome, schema);
    successor.map(|successor| successor.send(view));

    // On a remote store the callers do not wait a round trip for the hint.
    if driver.table.files.storage.is_remote() {
        let driver = driver.clone();
        tokio::spawn(async move { driver.tidy().await });
    } else {
        driver.tidy().await;
    }
    for (group, (verdict, reply)) in verdicts.into_iter().zip(replies).enumerate() {
        for (_, is_replay) in verdict.iter().flat_map(|done| &done.tasks).flatten() {
            driver.counters.add(|metrics| {
                *if *is_replay { &mut metrics.replays } else { &mut metrics.commits } += 1
            });
        }
        reply.send(verdict.map_err(|failure| {
            Box::new(Refusal { error: call.explain_group(group, &failure), failure: Some(failure) })
        }));
    }
}
