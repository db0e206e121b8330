//! Works on a few chunks at once, so that the disk, the cores and the back end are all busy.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::Result;

/// One chunk is being read, one is on the back end, and one is being written. The number is fixed
/// because each takes hundreds of MiB. The work on one chunk uses all the cores.
const CHUNKS_AT_ONCE: usize = 3;

/// Returns the results in the order of `chunks`, or the error of the first chunk that failed. No
/// chunk is begun after a failure.
pub(super) fn overlapped<Chunk, T: Send>(
    chunks: impl Iterator<Item = Chunk> + Send,
    work: impl Fn(Chunk) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let chunks = Mutex::new(chunks.enumerate());
    let has_failed = AtomicBool::new(false);
    let next = || if has_failed.load(Relaxed) { None } else { chunks.lock().expect("holders do not panic").next() };
    let worker = || -> Vec<(usize, Result<T>)> {
        std::iter::from_fn(next)
            .map(|(index, chunk)| (index, work(chunk).inspect_err(|_| has_failed.store(true, Relaxed))))
            .collect()
    };
    let results: BTreeMap<usize, Result<T>> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..CHUNKS_AT_ONCE).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker does not panic")).collect()
    });
    results.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_the_first_failure_ends_the_work() {
        assert_eq!(overlapped(0..100, Ok), Ok(Vec::from_iter(0..100)));
        let fail_from_seven = |chunk: usize| {
            assert!(chunk < 7 + CHUNKS_AT_ONCE);
            if chunk < 7 { Ok(()) } else { Err(failure!(Device, "chunk {chunk}")) }
        };
        assert_eq!(overlapped(0..100, fail_from_seven), Err(failure!(Device, "chunk 7")));
    }
}
