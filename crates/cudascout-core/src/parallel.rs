//! Scoped threads for parallel work. A thread pool would take longer to start than most jobs take.

use std::{
    io, panic,
    sync::{Mutex, PoisonError},
    thread::{self, ScopedJoinHandle},
};

/// Returns the number of CPU cores available to this process, or 1 if it is unknown.
pub fn get_core_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `background` on a new thread and `foreground` on the current one, and returns both results.
/// Fails if the thread cannot be started.
pub fn run_concurrently<Background: Send, Foreground>(
    background: impl FnOnce() -> Background + Send,
    foreground: impl FnOnce() -> Foreground,
) -> io::Result<(Background, Foreground)> {
    thread::scope(|scope| {
        let handle = thread::Builder::new()
            .spawn_scoped(scope, background)
            .map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
        let output = foreground();
        Ok((join_thread(handle), output))
    })
}

/// Applies `map_item` to `items` on all cores. Items are started and returned in order.
pub fn map_items<Item: Send, Output: Send>(
    items: impl IntoIterator<Item = Item, IntoIter: ExactSizeIterator + Send>,
    map_item: impl Fn(Item) -> Output + Sync,
) -> Vec<Output> {
    let items = items.into_iter();
    map_with_threads(if items.len() > 1 { get_core_count() } else { 1 }, items, map_item)
}

/// Applies `map_item` to `items` on at most `thread_count` threads, including the current one.
pub fn map_with_threads<Item: Send, Output: Send>(
    thread_count: usize,
    items: impl IntoIterator<Item = Item, IntoIter: ExactSizeIterator + Send>,
    map_item: impl Fn(Item) -> Output + Sync,
) -> Vec<Output> {
    let items = items.into_iter().enumerate();
    let thread_count = thread_count.min(items.len());
    let items = Mutex::new(items);
    let take_next_item = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let run_worker = || {
        Vec::from_iter(
            std::iter::from_fn(take_next_item).map(|(index, item)| (index, map_item(item))),
        )
    };
    let mut results = thread::scope(|scope| {
        // If threads are limited, as on a cluster's login node, fewer of them are used.
        let spawn_worker = |_| thread::Builder::new().spawn_scoped(scope, run_worker).ok();
        let handles = Vec::from_iter((1..thread_count).map_while(spawn_worker));
        Vec::from_iter(run_worker().into_iter().chain(handles.into_iter().flat_map(join_thread)))
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, output)| output).collect()
}

/// Waits for `thread` and returns its output, or resumes its panic.
fn join_thread<Output>(thread: ScopedJoinHandle<'_, Output>) -> Output {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn preserves_item_order(items: Vec<u8>, thread_count in 0usize..5) {
            prop_assert_eq!(super::map_with_threads(thread_count, items.clone(), |item| item), items);
        }
    }
}
