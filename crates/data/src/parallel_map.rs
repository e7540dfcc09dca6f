//! Shares pure computation among the machine's cores.
//!
//! The threads end with each call. So there is no pool that a forked process would lack, and the
//! result does not depend on how many there were.

use std::sync::{LazyLock, Mutex};
use std::thread;

use lakelatch_core::Result;
use lakelatch_core::sync::lock;

use crate::blocking::unblock;

/// Starting a thread costs about as much as encoding a tenth of this many bytes.
const SIZE_PER_THREAD: usize = 192 << 10;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `work` on each item, the largest first. The results are in the order of the items.
pub(super) async fn parallel_map<T: Send + 'static, R: Send + 'static>(
    sized: Vec<(usize, T)>,
    work: impl Fn(T) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>> {
    let size: usize = sized.iter().map(|(size, _)| size).sum();
    let threads = (size / SIZE_PER_THREAD).min(sized.len());
    unblock(size, move || map_on(threads, sized, work)).await?
}

fn map_on<T: Send, R: Send>(
    threads: usize,
    sized: Vec<(usize, T)>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if threads < 2 {
        return sized.into_iter().map(|(_, item)| work(item)).collect();
    }
    let mut queue: Vec<_> = sized.into_iter().enumerate().collect();
    queue.sort_by_key(|(_, (size, _))| *size);
    let queue = Mutex::new(queue);
    let next = || lock(&queue).pop();
    let drain = || Vec::from_iter(std::iter::from_fn(next).map(|(at, (_, item))| (at, work(item))));
    let mut results = thread::scope(|scope| {
        // If no thread can be had, this one does it all.
        let start = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..threads.min(*CORES)).filter_map(start).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn results_keep_their_order_and_the_first_error_is_given() {
        for unit in [0, SIZE_PER_THREAD] {
            let items = || (0..9).map(|item| (item % 4 * unit, item)).collect();
            assert_eq!(parallel_map(items(), Ok).await.unwrap(), Vec::from_iter(0..9));
            let fail =
                |item| if item >= 4 { Err(lakelatch_core::Error::invalid(item)) } else { Ok(()) };
            assert_eq!(parallel_map(items(), fail).await.unwrap_err().to_string(), "4");
        }
    }
}
