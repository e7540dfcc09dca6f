//! Hands items from many callers to at most one worker, and each result back to its caller.
//!
//! There is no standing worker: the caller that finds none starts one, and it retires when the
//! queue is empty. Whatever is dropped, be it a caller, a reply or the worker, nobody is left
//! waiting. loom checks this very file, with its own `sync`.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::sync::{Arc, Mutex, lock};

/// Items, each with the way back to its caller.
pub(super) type Taken<T, R> = Vec<(T, Reply<R>)>;

#[derive(Debug)]
pub(super) struct Handoff<T, R> {
    capacity: usize,
    state: Mutex<QueueState<T, R>>,
}

#[derive(Debug)]
struct QueueState<T, R> {
    queue: VecDeque<(T, Reply<R>)>,
    /// Whether a [`Worker`] exists that will look at the queue again.
    has_worker: bool,
    /// Callers that wait for room.
    blocked: Vec<Waker>,
}

/// The right, and the duty, to empty the queue.
#[derive(Debug)]
pub(super) struct Worker<T, R> {
    handoff: Arc<Handoff<T, R>>,
    is_retired: bool,
}

/// The way back to one caller. Dropping it tells the caller that no result will come.
#[derive(Debug)]
pub(super) struct Reply<R>(Arc<Mutex<ReplySlot<R>>>);

#[derive(Debug)]
struct ReplySlot<R> {
    result: Option<R>,
    is_closed: bool,
    waker: Option<Waker>,
}

impl<T, R> Handoff<T, R> {
    pub(super) fn new(capacity: usize) -> Self {
        let state = QueueState { queue: VecDeque::new(), has_worker: false, blocked: Vec::new() };
        Self { capacity, state: Mutex::new(state) }
    }

    /// Queues `item` once there is room, and waits for its result, or for word that none will come.
    ///
    /// If there is no worker, `start` gets one. Once queued, an item is worked on even if this
    /// future is dropped.
    pub(super) async fn submit(
        this: &Arc<Self>,
        item: T,
        start: impl FnOnce(Worker<T, R>),
    ) -> Option<R> {
        let slot = Arc::new(Mutex::new(ReplySlot { result: None, is_closed: false, waker: None }));
        let mut unqueued = Some((item, Reply(slot.clone())));
        let had_worker = poll_fn(|context| {
            let mut state = lock(&this.state);
            if state.queue.len() >= this.capacity {
                state.blocked.push(context.waker().clone());
                return Poll::Pending;
            }
            state.queue.extend(unqueued.take());
            Poll::Ready(std::mem::replace(&mut state.has_worker, true))
        });
        if !had_worker.await {
            start(Worker { handoff: this.clone(), is_retired: false });
        }
        poll_fn(|context| {
            let mut slot = lock(&slot);
            if slot.is_closed {
                return Poll::Ready(slot.result.take());
            }
            slot.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }
}

impl<T, R> Worker<T, R> {
    /// Takes all that is queued, which may be nothing.
    pub(super) fn take(&mut self) -> Taken<T, R> {
        self.drain(|_| false)
    }

    /// Takes all that is queued. If that is nothing, the next caller starts a new worker.
    pub(super) fn take_or_retire(mut self) -> Option<(Self, Taken<T, R>)> {
        let items = self.drain(|is_empty| is_empty);
        (!self.is_retired).then_some((self, items))
    }

    fn drain(&mut self, retires: impl FnOnce(bool) -> bool) -> Taken<T, R> {
        let (items, blocked) = {
            let mut state = lock(&self.handoff.state);
            self.is_retired = retires(state.queue.is_empty());
            state.has_worker = !self.is_retired;
            (state.queue.drain(..).collect(), std::mem::take(&mut state.blocked))
        };
        // All of them, because any one may have been cancelled.
        blocked.into_iter().for_each(Waker::wake);
        items
    }
}

impl<T, R> Drop for Worker<T, R> {
    /// A panic, or the runtime's end: those who wait are told so.
    fn drop(&mut self) {
        if !self.is_retired {
            self.drain(|_| true);
        }
    }
}

impl<R> Reply<R> {
    pub(super) fn send(self, result: R) {
        lock(&self.0).result = Some(result);
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        let waker = {
            let mut slot = lock(&self.0);
            slot.is_closed = true;
            slot.waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
    }
}
