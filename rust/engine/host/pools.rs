//! The threads for a job's blocking work. Each urgency has a pool, so a PoSt never waits behind sealing.

use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::engine::rank::Rank;
use crate::failure::{Cause, Result, contain};

pub type BlockingWork = Box<dyn FnOnce() + Send>;

/// Runs blocking work: on [`ThreadPools`] in the daemon, and in a seeded order in the simulation.
pub trait Executor: Send + Sync {
    /// For work on the cores. Whatever `work` does in parallel stays on the same pool.
    fn spawn_compute(&self, rank: Rank, work: BlockingWork);

    /// For work that may wait for a disk, and so must not hold up a pool.
    fn spawn_io(&self, work: BlockingWork);

    /// The size of one pool.
    fn threads(&self) -> usize;
}

impl dyn Executor {
    pub async fn compute<T: Send + 'static>(
        &self,
        rank: Rank,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(|work| self.spawn_compute(rank, work), work).await
    }

    pub async fn io<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        run(|work| self.spawn_io(work), work).await
    }
}

/// If the future is dropped before `work` has begun, it never runs. A panic becomes an internal error.
async fn run<T: Send + 'static>(
    spawn: impl FnOnce(BlockingWork),
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    spawn(Box::new(move || {
        if !sender.is_closed() {
            let _ = sender.send(contain(Cause::Internal, work));
        }
    }));
    receiver.await.map_err(|_| failure!(Internal, "the daemon's threads have stopped"))?
}

/// One pool for each [`Urgency`], in its order.
pub struct ThreadPools(Vec<Pool>);

struct Pool {
    threads: ThreadPool,
    /// Sorted by rank. Rayon's own queue goes by arrival.
    waiting: Arc<Mutex<Vec<(Rank, BlockingWork)>>>,
}

impl ThreadPools {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = |urgency: Urgency| {
            let name = move |index| format!("{urgency:?}-{index}").to_lowercase();
            let threads = ThreadPoolBuilder::new().num_threads(threads).thread_name(name).build();
            let threads = threads.map_err(|error| failure!(Internal, "cannot start the synthesis threads: {error}"))?;
            Ok(Pool { threads, waiting: Arc::default() })
        };
        Urgency::ALL.into_iter().map(pool).collect::<Result<_>>().map(Self)
    }
}

impl Executor for ThreadPools {
    fn spawn_compute(&self, rank: Rank, work: BlockingWork) {
        let pool = &self.0[rank.urgency as usize];
        let mut waiting = lock(&pool.waiting);
        let position = waiting.partition_point(|(other, _)| *other <= rank);
        waiting.insert(position, (rank, work));
        drop(waiting);

        // Rayon gets one closure for each piece of work, and each runs whichever piece is first by then.
        let waiting = pool.waiting.clone();
        pool.threads.spawn(move || {
            let (_, first) = lock(&waiting).remove(0);
            first();
        });
    }

    fn spawn_io(&self, work: BlockingWork) {
        tokio::task::spawn_blocking(work);
    }

    fn threads(&self) -> usize {
        self.0[0].threads.current_num_threads()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;
    use crate::engine::rank::Priority::*;
    use crate::filecoin::Kind;

    #[test]
    fn work_waits_by_rank_and_a_post_does_not_wait_for_sealing() {
        let pools = ThreadPools::new(1).unwrap();
        let now = tokio::time::Instant::now();
        let deadline = Duration::from_secs(60);
        let (release, released) = mpsc::channel::<()>();
        let blocker = move || assert!(released.recv_timeout(deadline).is_err());
        pools.spawn_compute(Rank::of_job(Kind::PoRep, Critical, now), Box::new(blocker));

        let (sender, ran) = mpsc::channel();
        let work = [(Kind::PoRep, Low), (Kind::Snap, Normal), (Kind::PoRep, High), (Kind::WindowPoSt, Low)];
        for (index, (kind, priority)) in work.into_iter().enumerate() {
            let sender = sender.clone();
            pools.spawn_compute(Rank::of_job(kind, priority, now), Box::new(move || sender.send(index).unwrap()));
        }
        assert_eq!(ran.recv_timeout(deadline), Ok(3));
        drop(release);
        assert_eq!([(); 3].map(|()| ran.recv_timeout(deadline).unwrap()), [2, 1, 0]);
    }
}
