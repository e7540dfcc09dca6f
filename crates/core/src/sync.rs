//! Two helpers for concurrent code.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;

/// How many requests one call has under way.
pub const REQUESTS_MAX: usize = 32;

/// Awaits futures some at a time, and returns their results in order.
pub fn gather<T, E, F: Future<Output = Result<T, E>>>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, E>> {
    let futures: Vec<F> = futures.into_iter().collect();
    stream::iter(futures).buffered(REQUESTS_MAX).try_collect()
}

/// Locks a mutex whose value is whole between any two statements, so that poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
