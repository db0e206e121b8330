//! The engine with no threads. The test makes each device's moves and the reader's, and runs each piece of blocking
//! work itself, on tokio's paused clock, so that a run can be repeated exactly.

use std::collections::BTreeMap;
use std::path::Path;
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

/// Lets the engine's async tasks run until they all wait. Tokio polls only some dozens for each yield.
pub async fn run_tasks() {
    for _ in 0..8 {
        tokio::task::yield_now().await;
    }
}

/// Keeps work until the test runs it.
#[derive(Default)]
struct Backlog {
    work: Mutex<Vec<BlockingWork>>,
    /// An access to a file whose path contains this does not end. Any other ends at once.
    hung_paths: Mutex<Option<&'static str>>,
    hung_accesses: Mutex<Vec<BlockingWork>>,
}

impl Executor for Backlog {
    fn spawn_compute(&self, _: Rank, work: BlockingWork) {
        self.spawn_backup(work);
    }

    fn spawn_backup(&self, work: BlockingWork) {
        lock(&self.work).push(work);
    }

    fn give_way(&self, _: Urgency) {}

    fn spawn_io(&self, file: &Path, work: BlockingWork) {
        match file.to_str().unwrap() {
            "" => self.spawn_backup(work),
            path if lock(&self.hung_paths).is_some_and(|part| path.contains(part)) => {
                lock(&self.hung_accesses).push(work)
            }
            _ => work(),
        }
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

struct BegunMove {
    description: String,
    /// For a read.
    kind: Option<Kind>,
    work: Option<BlockingWork>,
}

pub struct SteppedEngine {
    pub engine: Arc<Engine>,
    pub files: Arc<FakeFiles>,
    devices: Vec<Device>,
    backlog: Arc<Backlog>,
    /// The reader's moves that are under way, oldest first.
    reader_moves: Vec<BegunMove>,
    /// No read of a segment of this kind's files ends.
    pub hung_files: Option<Kind>,
    pub disk: Disk,
    /// Each of these devices takes one more move, and never ends it.
    pub frozen_devices: Vec<usize>,
    unended_moves: BTreeMap<usize, Move>,
    rounds: usize,
}

impl SteppedEngine {
    pub fn new(settings: Settings, specs: Vec<DeviceSpec>) -> Self {
        let settings = Settings { watch_period: settings.watch_period.max(Duration::from_millis(500)), ..settings };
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
        let mut backlog = lock(&self.backlog.work);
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
        self.reader_moves.extend(std::iter::from_fn(|| shared.scheduler.try_next_for_reader()).map(|next| {
            let (description, kind) = match &next {
                ReaderMove::Read { circuit, file, segment } => {
                    (format!("reads {segment:?} of {:?}", file.bases.source.path), Some(circuit.kind))
                }
                ReaderMove::Free { buffers } => (format!("frees {buffers:?}"), None),
                ReaderMove::GiveUp { circuit, .. } => (format!("gives up a file of {}", circuit.id), None),
            };
            BegunMove { description, kind, work: reader::begin(shared.clone(), next) }
        }));
        let can_end = |&index: &usize| self.hung_files.is_none() || self.reader_moves[index].kind != self.hung_files;
        let able: Vec<usize> = (0..self.reader_moves.len()).filter(can_end).collect();
        let next = self.reader_moves.remove(able[(!able.is_empty()).then(|| choose(able.len()))?]);
        next.work.into_iter().for_each(|work| work());
        Some(next.description)
    }

    /// The reads that are under way will never end.
    pub fn lose_reads(&mut self) {
        self.reader_moves.drain(..).for_each(std::mem::forget);
    }

    /// Ends the accesses that have hung so far. From now on those hang whose path contains `part`, but for reads of segments.
    pub fn hang_paths_with(&self, part: Option<&'static str>) {
        *lock(&self.backlog.hung_paths) = part;
        let released = std::mem::take(&mut *lock(&self.backlog.hung_accesses));
        released.into_iter().for_each(|work| work());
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
        run_tasks().await;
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
