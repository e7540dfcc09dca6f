//! Shares pure computation among the machine's cores.
//!
//! The threads end with each call. So there is no pool that a forked process would lack, and the
//! result does not depend on how many there were.

use std::sync::{LazyLock, Mutex};
use std::thread;

use crate::environment::lock;

/// Starting a thread costs about as much as encoding a tenth of this many bytes.
const SIZE_PER_THREAD: usize = 192 << 10;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `work` on each item, the largest first, and returns an error if any call does.
pub(super) fn share<T: Send, E: Send>(
    mut sized: Vec<(usize, T)>,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let size: usize = sized.iter().map(|(size, _)| size).sum();
    let threads = (size / SIZE_PER_THREAD).min(sized.len());
    sized.sort_by_key(|(size, _)| *size);
    let queue = Mutex::new(sized);
    let next = || lock(&queue).pop();
    let drain = || std::iter::from_fn(next).try_for_each(|(_, item)| work(item));
    if threads < 2 {
        return drain();
    }
    thread::scope(|scope| {
        // If no thread can be had, this one does it all.
        let start = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..threads.min(*CORES)).filter_map(start).collect();
        helpers.into_iter().fold(drain(), |outcome, helper| {
            outcome.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_done_once_and_an_error_is_kept() {
        for size in [0, SIZE_PER_THREAD] {
            let mut counts = [0; 9];
            let count = |count: &mut u8| {
                *count += 1;
                Ok::<_, ()>(())
            };
            share(counts.iter_mut().map(|count| (size, count)).collect(), count).unwrap();
            assert_eq!(counts, [1; 9]);
            let fail = |item| if item == 4 { Err(item) } else { Ok(()) };
            assert_eq!(share((0..9).map(|item| (size, item)).collect(), fail), Err(4));
        }
    }
}
