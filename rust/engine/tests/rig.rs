//! The engine with no threads. The test makes each device's moves and runs each piece of blocking
//! work itself, on tokio's paused clock, so that a run can be repeated exactly.

use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;

use futures::FutureExt;

use super::*;
use crate::engine::device::Device;
use crate::engine::host::Work;
use crate::engine::lock;
use crate::engine::rank::Rank;
use crate::engine::scheduler::Move;

/// The most rounds that one wait may take.
const MAX_ROUNDS: usize = 100_000;

/// Keeps work until the test runs it.
#[derive(Default)]
struct Backlog(Mutex<Vec<Work>>);

impl Executor for Backlog {
    fn spawn_compute(&self, _: Rank, work: Work) {
        self.spawn_io(work);
    }

    fn spawn_io(&self, work: Work) {
        lock(&self.0).push(work);
    }

    fn threads(&self) -> usize {
        1
    }
}

pub struct Rig {
    pub engine: Arc<Engine>,
    pub files: Arc<FakeFiles>,
    devices: Vec<Device>,
    backlog: Arc<Backlog>,
}

impl Rig {
    pub fn new(settings: Settings, specs: Vec<DeviceSpec>) -> Self {
        let files = Arc::<FakeFiles>::default();
        let backlog = Arc::<Backlog>::default();
        let engine = new_engine(files.clone(), settings, &specs, backlog.clone());
        let devices = specs
            .into_iter()
            .enumerate()
            .map(|(index, spec)| Device::new(engine.shared.clone(), index, spec))
            .collect();
        Self { engine, files, devices, backlog }
    }

    /// With cards of these sizes.
    pub fn with_cards<const N: usize>(gib: [u64; N]) -> (Self, [FakeCard; N]) {
        let cards = gib.map(FakeCard::new);
        (Self::new(settings(), cards.iter().map(spec).collect()), cards)
    }

    pub fn next_move(&self, device: usize) -> Option<Move> {
        self.engine.shared.scheduler.try_next(device)
    }

    pub fn make_move(&mut self, device: usize, next: Move) {
        // The scheduler has heard of any error.
        let _ = self.devices[device].run(|| next);
    }

    /// Runs one piece of blocking work, if any is waiting. `choose` gets their number, and gives an index.
    pub fn run_work(&self, choose: impl FnOnce(usize) -> usize) {
        let mut backlog = lock(&self.backlog.0);
        if !backlog.is_empty() {
            let index = choose(backlog.len());
            let work = backlog.remove(index);
            drop(backlog);
            work();
        }
    }

    /// One move for each device, the oldest piece of blocking work, and a tenth of a second.
    async fn round(&mut self) {
        for device in 0..self.devices.len() {
            if let Some(next) = self.next_move(device) {
                self.make_move(device, next);
            }
        }
        self.run_work(|_| 0);
        tokio::time::advance(Duration::from_millis(100)).await;
    }

    /// Runs the engine until the future is ready.
    pub async fn drive<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        for _ in 0..MAX_ROUNDS {
            match future.as_mut().now_or_never() {
                Some(output) => return output,
                None => self.round().await,
            }
        }
        panic!("it is stuck: {:?}", self.engine.status());
    }

    pub async fn until(&mut self, holds: impl Fn(&Status) -> bool) {
        let engine = self.engine.clone();
        self.drive(std::future::poll_fn(|_| if holds(&engine.status()) { Poll::Ready(()) } else { Poll::Pending }))
            .await;
    }
}
