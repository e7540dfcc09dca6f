//! loom runs the hand-off through every interleaving. A stranded caller shows as a deadlock.

use std::future::Future;
use std::pin::pin;
use std::task::{Context, Waker};

use loom::future::block_on;
use loom::thread;

use self::handoff::{Handoff, Worker};
use self::sync::Arc;

#[expect(clippy::duplicate_mod, reason = "the shipped file, compiled against loom's primitives")]
#[path = "handoff.rs"]
mod handoff;

mod sync {
    pub(super) use loom::sync::{Arc, Mutex, MutexGuard};

    pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

type Queue = Arc<Handoff<u8, u8>>;

/// Answers each item with ten times its value.
fn work(mut worker: Worker<u8, u8>) {
    while let Some((own, batch)) = worker.take_or_retire() {
        batch.into_iter().for_each(|(item, reply)| reply.send(item * 10));
        worker = own;
    }
}

fn submit(queue: &Queue, item: u8, start: fn(Worker<u8, u8>)) -> Option<u8> {
    block_on(Handoff::submit(queue, item, start))
}

/// Runs `first` and `second` at once on a queue with room for one, then checks that it still works.
fn race(first: fn(&Queue), second: fn(&Queue)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let queue: Queue = Arc::new(Handoff::new(1));
        let other = queue.clone();
        let thread = thread::spawn(move || second(&other));
        first(&queue);
        thread.join().unwrap();
        assert_eq!(submit(&queue, 3, work), Some(30));
    });
}

fn work_elsewhere(worker: Worker<u8, u8>) {
    thread::spawn(move || work(worker));
}

#[test]
fn each_caller_gets_its_own_result() {
    race(
        |queue| assert_eq!(submit(queue, 1, work_elsewhere), Some(10)),
        |queue| assert_eq!(submit(queue, 2, work_elsewhere), Some(20)),
    );
}

#[test]
fn a_cancelled_caller_strands_nobody() {
    race(
        |queue| {
            let call = pin!(Handoff::submit(queue, 1, work_elsewhere));
            let _ = call.poll(&mut Context::from_waker(Waker::noop()));
        },
        |queue| assert_eq!(submit(queue, 2, work_elsewhere), Some(20)),
    );
}

#[test]
fn a_worker_that_dies_strands_nobody() {
    fn die_with_a_batch(mut worker: Worker<u8, u8>) {
        drop(worker.take());
    }
    race(
        |queue| assert!(matches!(submit(queue, 1, die_with_a_batch), None | Some(10))),
        |queue| assert!(matches!(submit(queue, 2, work), None | Some(20))),
    );
}

#[test]
fn a_worker_that_hands_over_strands_nobody() {
    fn hand_over(mut worker: Worker<u8, u8>) {
        let batch = worker.take();
        work_elsewhere(worker);
        batch.into_iter().for_each(|(item, reply)| reply.send(item * 10));
    }
    race(
        |queue| assert_eq!(submit(queue, 1, hand_over), Some(10)),
        |queue| assert_eq!(submit(queue, 2, work), Some(20)),
    );
}
