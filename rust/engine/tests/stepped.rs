//! The engine with no threads. The test makes each device's moves and the reader's, and runs each piece of blocking
//! work itself, on tokio's paused clock, so that a run can be repeated exactly.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;

use futures::FutureExt;

use super::fake_card::Behaviour;
use super::*;
use crate::engine::device::Device;
use crate::engine::host::BlockingWork;
use crate::engine::lock;
use crate::engine::policy::Urgency;
use crate::engine::rank::Rank;
use crate::engine::reader;
use crate::engine::scheduler::{Move, ReaderMove};

/// The most rounds that one wait may take.
const MAX_ROUNDS: usize = 10_000;

/// Keeps work until the test runs it.
#[derive(Default)]
struct Backlog(Mutex<Vec<BlockingWork>>);

impl Executor for Backlog {
    fn spawn_compute(&self, _: Rank, work: BlockingWork) {
        self.spawn_io(work);
    }

    fn spawn_backup(&self, work: BlockingWork) {
        self.spawn_io(work);
    }

    fn give_way(&self, _: Urgency) {}

    fn spawn_io(&self, work: BlockingWork) {
        lock(&self.0).push(work);
    }

    fn threads(&self) -> usize {
        1
    }
}

/// How many of the reader's moves end in a round.
pub enum Disk {
    /// All that are under way.
    Fast,
    /// One in every third round.
    Slow,
    /// So few that each read stalls.
    Crawling,
}

pub struct SteppedEngine {
    pub engine: Arc<Engine>,
    pub files: Arc<FakeFiles>,
    devices: Vec<Device>,
    backlog: Arc<Backlog>,
    /// The reader's moves that are under way, oldest first.
    pub reader_moves: Vec<ReaderMove>,
    /// No read of this kind's files ends.
    pub hung_files: Option<Kind>,
    pub disk: Disk,
    /// Each of these devices takes one more move, and never ends it.
    pub frozen_devices: Vec<usize>,
    unended_moves: BTreeMap<usize, Move>,
    rounds: usize,
}

impl SteppedEngine {
    pub fn new(settings: Settings, specs: Vec<DeviceSpec>) -> Self {
        let files = Arc::<FakeFiles>::default();
        let backlog = Arc::<Backlog>::default();
        let engine = new_engine(files.clone(), settings, &specs, backlog.clone());
        let devices = specs
            .into_iter()
            .enumerate()
            .map(|(index, spec)| Device::new(engine.shared.clone(), index, spec))
            .collect();
        Self {
            engine,
            files,
            devices,
            backlog,
            reader_moves: Vec::new(),
            hung_files: None,
            disk: Disk::Fast,
            frozen_devices: Vec::new(),
            unended_moves: BTreeMap::new(),
            rounds: 0,
        }
    }

    /// With cards of these sizes.
    pub fn with_cards<const N: usize>(gib: [u64; N]) -> (Self, [FakeCard; N]) {
        Self::with(settings(), gib)
    }

    pub fn with<const N: usize>(settings: Settings, gib: [u64; N]) -> (Self, [FakeCard; N]) {
        let cards = gib.map(FakeCard::new);
        (Self::new(settings, cards.iter().map(spec).collect()), cards)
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

    /// Ends one of the reader's moves, if any can end. `choose` gets their number, and gives an index.
    pub fn run_reader(&mut self, choose: impl FnOnce(usize) -> usize) -> Option<String> {
        let shared = &self.engine.shared;
        self.reader_moves.extend(std::iter::from_fn(|| shared.scheduler.try_next_for_reader()));
        let hangs = |next: &ReaderMove| match (next, self.hung_files) {
            (ReaderMove::Read { file, .. }, Some(kind)) => {
                file.bases.source.path.to_str().unwrap().starts_with(kind.name())
            }
            _ => false,
        };
        let able: Vec<usize> =
            (0..self.reader_moves.len()).filter(|&index| !hangs(&self.reader_moves[index])).collect();
        let next = self.reader_moves.remove(able[(!able.is_empty()).then(|| choose(able.len()))?]);
        let description = match &next {
            ReaderMove::Read { file, segment } => format!("reads {segment:?} of {:?}", file.bases.source.path),
            ReaderMove::Free { buffers } => {
                format!("frees {buffers:?}")
            }
            ReaderMove::GiveUp { circuit, .. } => format!("gives up a file of {}", circuit.id),
        };
        reader::work_of(shared.clone(), next)();
        Some(description)
    }

    /// One move for each device, some of the reader's, the oldest piece of blocking work, and a tenth of a second.
    async fn round(&mut self) {
        for device in 0..self.devices.len() {
            let Some(next) = self.unended_moves.remove(&device).or_else(|| self.next_move(device)) else { continue };
            if self.frozen_devices.contains(&device) {
                self.unended_moves.insert(device, next);
            } else {
                self.make_move(device, next);
            }
        }
        self.rounds += 1;
        let reads = match self.disk {
            Disk::Fast => usize::MAX,
            Disk::Slow => usize::from(self.rounds.is_multiple_of(3)),
            Disk::Crawling => usize::from(self.rounds.is_multiple_of(30)),
        };
        (0..reads).map_while(|_| self.run_reader(|_| 0)).for_each(drop);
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

    /// Has the first card crash, and fail its tests until it is benched.
    pub async fn bench(&mut self, card: &FakeCard) {
        card.state().fails_its_test = true;
        card.state().script.push_back(Behaviour::Crash);
        let engine = self.engine.clone();
        self.drive(engine.prove("", request(Kind::Snap, 1))).await.unwrap_err();
        assert!(engine.status().devices[0].benched);
    }

    /// Runs the engine for this long on the paused clock.
    pub async fn pass(&mut self, time: Duration) {
        self.drive(tokio::time::sleep(time)).await;
    }

    pub async fn until(&mut self, holds: impl Fn(&Status) -> bool) {
        let engine = self.engine.clone();
        self.drive(std::future::poll_fn(|_| if holds(&engine.status()) { Poll::Ready(()) } else { Poll::Pending }))
            .await;
    }
}
