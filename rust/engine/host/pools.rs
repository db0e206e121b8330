//! The threads for a job's blocking work. Each urgency has a pool, so a PoSt never waits behind sealing.
//! One more pool is for the CPU backup, for which the less urgent pools pause.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};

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

    /// For work that fills a pool by itself. Such pieces run one at a time, by rank, since sharing the threads
    /// would end the first of them later and the last no sooner.
    fn spawn_in_turn(&self, rank: Rank, work: BlockingWork) {
        self.spawn_compute(rank, work);
    }

    /// For work that is to have all the cores.
    fn spawn_backup(&self, work: BlockingWork);

    /// Blocks less urgent work while a backup runs. Long work calls this between its parts.
    fn give_way(&self, urgency: Urgency);

    /// For work that may wait for this file, and so gets a thread that nothing else needs.
    fn spawn_io(&self, file: &Path, work: BlockingWork);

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

    pub async fn compute_in_turn<T: Send + 'static>(
        &self,
        rank: Rank,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(|work| self.spawn_in_turn(rank, work), work).await
    }

    pub async fn backup<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        run(|work| self.spawn_backup(work), work).await
    }

    pub async fn io<T: Send + 'static>(
        &self,
        file: &Path,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        run(|work| self.spawn_io(file, work), work).await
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

pub struct ThreadPools {
    /// One for each [`Urgency`], in its order.
    pools: Vec<Pool>,
    arrivals: AtomicU64,
    backup_threads: ThreadPool,
    backups: Arc<Backups>,
}

struct Pool {
    threads: ThreadPool,
    /// By rank and then by arrival. Rayon's own queue goes by arrival alone.
    waiting: Arc<Mutex<Line>>,
    /// The work that waits for its turn. It is `None` while no piece has one.
    turns: Arc<Mutex<Option<Line>>>,
}

type Line = BTreeMap<(Rank, u64), BlockingWork>;

/// Other work pauses by itself. A lower priority would put it behind other programs too, such as Curio's own sealing.
#[derive(Default)]
struct Backups {
    running: Mutex<usize>,
    ended: Condvar,
}

impl Backups {
    fn give_way(&self, urgency: Urgency) {
        if urgency != Urgency::Winning {
            drop(self.ended.wait_while(lock(&self.running), |running| *running > 0));
        }
    }
}

impl ThreadPools {
    pub fn new(threads: usize, backup_threads: usize) -> Result<Self> {
        let start = |name: String, threads: usize| {
            let pool =
                ThreadPoolBuilder::new().num_threads(threads).thread_name(move |index| format!("{name}-{index}"));
            pool.build().map_err(|error| {
                failure!(Internal, "cannot start the threads (ulimit -u, TasksMax, pids.max): {error}")
            })
        };
        let pool = |urgency: Urgency| {
            Ok(Pool {
                threads: start(format!("{urgency:?}").to_lowercase(), threads)?,
                waiting: Arc::default(),
                turns: Arc::default(),
            })
        };
        Ok(Self {
            pools: Urgency::ALL.into_iter().map(pool).collect::<Result<_>>()?,
            arrivals: AtomicU64::new(0),
            backup_threads: start("backup".into(), backup_threads)?,
            backups: Arc::default(),
        })
    }
}

/// Runs the first piece in line, and leaves the next to a new task of the current pool. A loop would not do: a thread
/// may take this task up while it waits within other work, which then cannot go on until the task returns.
fn take_turn(turns: Arc<Mutex<Option<Line>>>) {
    let first = {
        let mut line = lock(&turns);
        line.take_if(|line| line.is_empty());
        line.as_mut().and_then(Line::pop_first)
    };
    if let Some((_, work)) = first {
        work();
        rayon::spawn(|| take_turn(turns));
    }
}

impl Executor for ThreadPools {
    fn spawn_compute(&self, rank: Rank, work: BlockingWork) {
        let pool = &self.pools[rank.urgency as usize];
        lock(&pool.waiting).insert((rank, self.arrivals.fetch_add(1, Relaxed)), work);

        // Rayon gets one closure for each piece of work, and each runs whichever piece is first by then.
        let waiting = pool.waiting.clone();
        let backups = self.backups.clone();
        pool.threads.spawn(move || {
            backups.give_way(rank.urgency);
            let (_, first) = lock(&waiting).pop_first().expect("each closure has its piece");
            first();
        });
    }

    fn spawn_in_turn(&self, rank: Rank, work: BlockingWork) {
        let pool = &self.pools[rank.urgency as usize];
        let was_idle = {
            let mut turns = lock(&pool.turns);
            let was_idle = turns.is_none();
            turns.get_or_insert_default().insert((rank, self.arrivals.fetch_add(1, Relaxed)), work);
            was_idle
        };
        if was_idle {
            let turns = pool.turns.clone();
            self.spawn_compute(rank, Box::new(|| take_turn(turns)));
        }
    }

    fn spawn_backup(&self, work: BlockingWork) {
        let backups = self.backups.clone();
        *lock(&backups.running) += 1;
        self.backup_threads.spawn(move || {
            work();
            *lock(&backups.running) -= 1;
            backups.ended.notify_all();
        });
    }

    fn give_way(&self, urgency: Urgency) {
        self.backups.give_way(urgency);
    }

    fn spawn_io(&self, _: &Path, work: BlockingWork) {
        tokio::task::spawn_blocking(work);
    }

    fn threads(&self) -> usize {
        self.pools[0].threads.current_num_threads()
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
        let pools = ThreadPools::new(1, 1).unwrap();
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

    #[test]
    fn work_in_turn_waits_for_the_piece_before_it_and_holds_up_no_other_work() {
        let pools = ThreadPools::new(2, 1).unwrap();
        let deadline = Duration::from_secs(60);
        let rank = |priority| Rank::of_job(Kind::PoRep, priority, tokio::time::Instant::now());
        let (sender, ran) = mpsc::channel();
        let report = |name: &'static str| -> BlockingWork {
            let sender = sender.clone();
            Box::new(move || sender.send(name).unwrap())
        };
        let (release, released) = mpsc::channel::<()>();
        pools.spawn_in_turn(rank(Critical), Box::new(move || assert!(released.recv_timeout(deadline).is_err())));
        pools.spawn_in_turn(rank(Low), report("low"));
        pools.spawn_in_turn(rank(High), report("high"));
        pools.spawn_compute(rank(Low), report("beside"));
        assert_eq!(ran.recv_timeout(deadline), Ok("beside"));
        drop(release);
        assert_eq!([(); 2].map(|()| ran.recv_timeout(deadline).unwrap()), ["high", "low"]);
        pools.spawn_in_turn(rank(Low), report("later"));
        assert_eq!(ran.recv_timeout(deadline), Ok("later"));
    }

    #[test]
    fn only_a_winning_post_runs_beside_a_backup() {
        let pools = ThreadPools::new(1, 1).unwrap();
        let deadline = Duration::from_secs(60);
        let (sender, ran) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let report = sender.clone();
        pools.spawn_backup(Box::new(move || {
            report.send(released.recv_timeout(deadline).map_or("backup", |()| "")).unwrap()
        }));
        for kind in [Kind::PoRep, Kind::WindowPoSt, Kind::WinningPoSt] {
            let sender = sender.clone();
            let rank = Rank::of_job(kind, Normal, tokio::time::Instant::now());
            pools.spawn_compute(rank, Box::new(move || sender.send(kind.name()).unwrap()));
        }
        assert_eq!(ran.recv_timeout(deadline), Ok("winning"));
        drop(release);
        assert_eq!([(); 3].map(|()| ran.recv_timeout(deadline).unwrap())[0], "backup");
    }
}
