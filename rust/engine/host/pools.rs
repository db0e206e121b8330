//! Each urgency has threads and room for witnesses of its own, so a PoSt never queues behind sealing.

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use crate::engine::scheduler::queue::Gate;
use crate::failure::{Cause, Result, contain};
use crate::filecoin::Kind;

pub const URGENCIES: usize = 3;

/// Lower goes first.
pub fn urgency(kind: Kind) -> usize {
    match kind {
        Kind::WinningPoSt => 0,
        Kind::WindowPoSt => 1,
        Kind::PoRep | Kind::Snap => 2,
    }
}

pub struct Lanes(Vec<Lane>);

impl Lanes {
    pub fn new(threads: usize, devices: usize) -> Result<Self> {
        let lane = |name: &'static str| {
            let pool = ThreadPoolBuilder::new()
                .num_threads(threads)
                .thread_name(move |index| format!("{name}-{index}"))
                .build();
            let pool = pool.map_err(|error| failure!(Internal, "cannot start the synthesis threads: {error}"))?;
            Ok(Lane { pool, gate: Gate::new(devices + 1) })
        };
        ["winning", "window", "sealing"].into_iter().map(lane).collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, kind: Kind) -> &Lane {
        &self.0[urgency(kind)]
    }
}

pub struct Lane {
    pool: ThreadPool,
    /// For the batches of witnesses in memory: one a device, and one made ahead.
    pub gate: Gate,
}

impl Lane {
    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Runs `work`, and whatever it does in parallel, on this lane's threads.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.pool.spawn(move || {
            if !sender.is_closed() {
                // The job may have been cancelled meanwhile.
                let _ = sender.send(contain(Cause::Internal, work));
            }
        });
        receiver.await.map_err(|_| failure!(Internal, "the synthesis threads have stopped"))?
    }
}
