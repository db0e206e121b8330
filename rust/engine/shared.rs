//! The owners of state that jobs and devices share, and the few operations that involve several of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

use super::circuits::{
    CachedCircuit, Circuit, CircuitCache, DigestChecker, Epoch, FileSelector, FileSurvey, Files, Preloads, ReadWatch,
};
use super::host::{Budget, Executor, Reservation};
use super::job::Admission;
use super::job::backup::BackupCounters;
use super::planner::eviction::{self, HostOccupant};
use super::policy::{Policy, Urgency};
use super::rank::Rank;
use super::report::recorder::Recorder;
use super::scheduler::{CACHE_FLOOR_SEGMENTS, Scheduler};
use super::settings::{DeviceSpec, Settings};
use crate::backend::CacheMemory;
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::CircuitId;

/// The most evictions for one reservation. It exceeds the number of circuits in use, because other
/// jobs may take the room that an eviction makes.
const MAX_EVICTIONS: usize = 16;
/// How long an eviction waits for the circuit's last holder, such as a poll of its file or a report of the status.
const LAST_HOLDER_TIME: Duration = Duration::from_secs(1);

pub struct Shared {
    pub settings: Settings,
    pub admission: Admission,
    pub scheduler: Arc<Scheduler>,
    /// The scheduler decides what it holds.
    pub cache_memory: Arc<CacheMemory>,
    pub budget: Arc<Budget>,
    pub executor: Arc<dyn Executor>,
    pub circuits: CircuitCache,
    pub files: Arc<dyn Files>,
    pub selector: Arc<FileSelector>,
    pub survey: FileSurvey,
    pub preloads: Preloads,
    /// Notified when some circuit's files have become usable.
    pub files_arrived: Notify,
    pub digests: DigestChecker,
    pub reads: Arc<ReadWatch>,
    pub backups: BackupCounters,
    /// The devices' loads, for the timeline.
    pub loads: Recorder,
    /// Held while a circuit is evicted from the host, and until its memory is free.
    eviction_turn: tokio::sync::Mutex<()>,
    evictions_done: AtomicU64,
}

impl Shared {
    pub fn new(
        settings: Settings,
        specs: &[DeviceSpec],
        files: Arc<dyn Files>,
        digests: DigestChecker,
        reads: Arc<ReadWatch>,
        executor: Arc<dyn Executor>,
    ) -> Result<Self> {
        let budget = settings.new_budget();
        let selector = Arc::new(FileSelector::new(files.clone()));
        let scheduler = Arc::new(Scheduler::new(specs, &settings, budget.clone()));
        let to_wake = Arc::downgrade(&scheduler);
        budget.on_shortage(move || to_wake.upgrade().iter().for_each(|scheduler| scheduler.wake_reader()));
        let buffers = CACHE_FLOOR_SEGMENTS.max(settings.budget as usize / settings.segment_bytes);
        let shared = Self {
            admission: Admission::new(settings.max_jobs),
            scheduler,
            survey: FileSurvey::new(files.clone()),
            files,
            preloads: Preloads::default(),
            files_arrived: Notify::new(),
            backups: BackupCounters::default(),
            cache_memory: Arc::new(CacheMemory::new(settings.segment_bytes, buffers)?),
            circuits: CircuitCache::new(selector.clone(), budget.clone(), executor.clone()),
            loads: Recorder::default(),
            eviction_turn: tokio::sync::Mutex::default(),
            evictions_done: AtomicU64::new(0),
            settings,
            budget,
            executor,
            selector,
            digests,
            reads,
        };
        shared.survey_files();
        Ok(shared)
    }

    /// Records the circuit unless it is cached, and evicts others if the budget has no room for that.
    pub async fn circuit(&self, id: CircuitId, rank: Rank) -> Result<Arc<Circuit>> {
        self.with_evictions(rank.urgency, id.recording_bytes(), || self.circuits.get(id, rank)).await
    }

    /// Reserves memory for work, and evicts circuits if waiting cannot make room.
    pub async fn reserve(&self, rank: Rank, bytes: u64, purpose: &str) -> Result<Reservation> {
        self.with_evictions(rank.urgency, bytes, || self.budget.reserve(rank, bytes, purpose)).await
    }

    /// Reserves memory for a request that is arriving, and evicts circuits if waiting cannot make room.
    pub async fn reserve_for_request(&self, urgency: Urgency, bytes: u64) -> Result<Reservation> {
        self.with_evictions(urgency, bytes, || self.budget.reserve_for_request(urgency, bytes)).await
    }

    /// `attempt` reserves `bytes` of the budget.
    async fn with_evictions<T, Attempt>(&self, urgency: Urgency, bytes: u64, attempt: impl Fn() -> Attempt) -> Result<T>
    where
        Attempt: Future<Output = Result<T>>,
    {
        for _ in 0..MAX_EVICTIONS {
            let evictions_before = self.evictions_done.load(SeqCst);
            let outcome = attempt().await;
            if !matches!(&outcome, Err(error) if error.cause == Cause::Memory) {
                return outcome;
            }
            // Another job's eviction may have made the room, or be about to.
            let _turn = self.eviction_turn.lock().await;
            if self.evictions_done.load(SeqCst) == evictions_before && !self.evict_for(urgency, bytes).await {
                return outcome;
            }
        }
        attempt().await
    }

    /// Returns whether another attempt might succeed.
    async fn evict_for(&self, urgency: Urgency, bytes: u64) -> bool {
        let mut occupants = Vec::new();
        let mut freed = BTreeMap::new();
        for CachedCircuit { circuit, usage } in self.circuits.recorded() {
            let template_bytes = circuit.parameters.template.bytes() as u64;
            occupants.push(HostOccupant { id: circuit.id, usage, template_bytes });
            freed.insert(circuit.id, circuit.freed.clone());
        }
        let Some(id) = eviction::from_host(bytes, self.budget.ceiling(urgency), &occupants) else { return false };
        // This fails if a job has just come for the circuit.
        if self.circuits.remove(id).is_ok() {
            tracing::info!(circuit = %id, "evicting a circuit, to stay within the memory budget");
            self.scheduler.unload(id).await;
            let _ = tokio::time::timeout(LAST_HOLDER_TIME, freed[&id].cancelled()).await;
            self.evictions_done.fetch_add(1, SeqCst);
        }
        true
    }

    /// Takes up the files of circuits that no job has asked for too. It may wait for a disk.
    pub fn poll_folder(&self) {
        for id in self.survey_files() {
            tracing::info!(circuit = %id, "found new parameters");
            self.digests.check(id);
            self.preloads.note_new_files(id);
            self.files_arrived.notify_one();
        }
    }

    /// Returns the circuits whose files have become usable.
    fn survey_files(&self) -> Vec<CircuitId> {
        let arrived = self.survey.poll();
        let is_window_post = |id: &CircuitId| Policy::of(id.kind).urgency == Urgency::Window;
        self.budget.expect_window_post(self.survey.present().iter().any(is_window_post));
        arrived
    }

    /// Takes up prepared files that have arrived, changed or gone. It may wait for a disk.
    pub fn poll_files(&self) {
        self.selector.forget_refusals_of_changed_files();
        for CachedCircuit { circuit, .. } in self.circuits.recorded() {
            if self.selector.poll(&circuit) {
                self.scheduler.file_changed(&circuit);
            }
        }
    }

    /// Takes an error that shows the file of `epoch` to be bad. If that is a prepared file, the circuit changes to its
    /// `.params` file. Otherwise the next job opens the files afresh. It returns whether the epoch has ended, and may
    /// wait for a disk.
    pub fn fall_back(&self, circuit: &Arc<Circuit>, epoch: &Epoch, error: &Failure) -> bool {
        if self.selector.fall_back(circuit, epoch, error) {
            self.scheduler.file_changed(circuit);
        }
        let has_ended = circuit.selection.has_ended(epoch);
        if !has_ended {
            self.circuits.invalidate(circuit);
        }
        has_ended
    }
}
