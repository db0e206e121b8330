//! The owners of state that jobs and devices share, and the few operations that involve several of them.

use std::sync::Arc;

use super::circuits::{CachedCircuit, Circuit, CircuitCache, DigestChecker, Epoch, FileSelector, Files};
use super::host::{Budget, Executor, Reservation};
use super::planner::eviction::{self, HostEviction, HostOccupant};
use super::policy::Urgency;
use super::rank::Rank;
use super::report::recorder::Recorder;
use super::scheduler::Scheduler;
use super::settings::{DeviceSpec, Settings};
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::CircuitId;

/// The most evictions for one reservation. It exceeds the number of circuits in use, because other
/// jobs may take the room that an eviction makes.
const MAX_EVICTIONS: usize = 16;

pub struct Shared {
    pub settings: Settings,
    pub scheduler: Scheduler,
    pub budget: Arc<Budget>,
    pub executor: Arc<dyn Executor>,
    pub circuits: CircuitCache,
    pub selector: Arc<FileSelector>,
    pub digests: DigestChecker,
    /// The devices' loads, for the timeline.
    pub loads: Recorder,
}

impl Shared {
    pub fn new(
        settings: Settings,
        specs: &[DeviceSpec],
        files: Arc<dyn Files>,
        digests: DigestChecker,
        executor: Arc<dyn Executor>,
    ) -> Self {
        let budget = settings.new_budget();
        let selector = Arc::new(FileSelector::new(files));
        Self {
            scheduler: Scheduler::new(specs, settings.delays),
            circuits: CircuitCache::new(selector.clone(), budget.clone(), executor.clone()),
            loads: Recorder::default(),
            settings,
            budget,
            executor,
            selector,
            digests,
        }
    }

    /// Records the circuit unless it is cached, and evicts others if the budget has no room for that.
    pub async fn circuit(&self, id: CircuitId, rank: Rank) -> Result<Arc<Circuit>> {
        self.with_evictions(rank.urgency, id.recording_bytes(), || self.circuits.get(id, rank)).await
    }

    /// Reserves memory for work, and evicts circuits if waiting cannot make room.
    pub async fn reserve(&self, rank: Rank, bytes: usize, purpose: &str) -> Result<Reservation> {
        self.with_evictions(rank.urgency, bytes as u64, || self.budget.reserve(rank, bytes as u64, purpose)).await
    }

    /// `attempt` reserves `bytes` of the budget.
    async fn with_evictions<T, Attempt>(&self, urgency: Urgency, bytes: u64, attempt: impl Fn() -> Attempt) -> Result<T>
    where
        Attempt: Future<Output = Result<T>>,
    {
        for _ in 0..MAX_EVICTIONS {
            match attempt().await {
                Err(error) if error.cause == Cause::Memory && self.evict_for(urgency, bytes).await => {}
                outcome => return outcome,
            }
        }
        attempt().await
    }

    /// Returns whether another attempt might succeed. The budget refuses work that could fit only
    /// while no batch is under way, so no device is using what is unloaded here.
    async fn evict_for(&self, urgency: Urgency, bytes: u64) -> bool {
        let occupant = |CachedCircuit { circuit, usage }: CachedCircuit| HostOccupant {
            id: circuit.id,
            usage,
            template_bytes: circuit.parameters.template.bytes() as u64,
            pinned_bytes: circuit.host_copies.bytes(),
        };
        let occupants: Vec<HostOccupant> = self.circuits.recorded().into_iter().map(occupant).collect();
        match eviction::from_host(urgency, bytes, self.budget.ceiling(urgency), &occupants) {
            Some(HostEviction::Circuit(id)) => {
                // This fails if a job has just come for the circuit.
                if self.circuits.remove(id).is_ok() {
                    tracing::info!(circuit = %id, "evicting a circuit, to stay within the memory budget");
                    self.scheduler.unload(id).await;
                }
                true
            }
            Some(HostEviction::PinnedCopy(id)) => self.scheduler.unload(id).await > 0,
            None => false,
        }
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

    /// Takes an error that work of `epoch` has met. If the prepared file is to blame, the circuit
    /// changes to its `.params` file, which ends the epoch. It may wait for a disk.
    pub fn fall_back_if_file_is_bad(&self, circuit: &Arc<Circuit>, epoch: &Epoch, error: &Failure) {
        if self.selector.fall_back(circuit, epoch, error) {
            self.scheduler.file_changed(circuit);
        }
    }
}
