//! The owners of state that jobs and devices share.

use std::sync::Arc;

use tokio::sync::Notify;

use super::admission::Admission;
use super::circuits::{Circuit, CircuitCache, Files, Preloads, Tenure};
use super::host::{Budget, Executor};
use super::report::backups::BackupCounters;
use super::report::meter::Meter;
use super::report::recorder::Recorder;
use super::scheduler::Scheduler;
use super::settings::{CACHE_FLOOR_SEGMENTS, DeviceSpec, Settings};
use crate::backend::CacheMemory;
use crate::failure::{Failure, Result};

pub struct Shared {
    pub settings: Settings,
    pub admission: Admission,
    pub scheduler: Arc<Scheduler>,
    /// The scheduler decides what it holds.
    pub cache_memory: Arc<CacheMemory>,
    pub budget: Arc<Budget>,
    pub executor: Arc<dyn Executor>,
    pub circuits: CircuitCache,
    pub preloads: Preloads,
    /// Notified when some circuit's files have become usable.
    pub files_arrived: Notify,
    pub backups: BackupCounters,
    pub meter: Arc<Meter>,
    /// The devices' loads, for the timeline.
    pub loads: Recorder,
}

impl Shared {
    pub fn new(
        settings: Settings,
        specs: &[DeviceSpec],
        files: Arc<dyn Files>,
        executor: Arc<dyn Executor>,
    ) -> Result<Self> {
        let budget = Budget::new(&settings, specs);
        let scheduler = Arc::new(Scheduler::new(specs, &settings, budget.clone()));
        let to_wake = Arc::downgrade(&scheduler);
        budget.set_listener(move || to_wake.upgrade().iter().for_each(|scheduler| scheduler.budget_changed()));
        let buffers = CACHE_FLOOR_SEGMENTS.max(settings.budget as usize / settings.segment_bytes);
        Ok(Self {
            admission: Admission::new(settings.max_jobs),
            scheduler,
            preloads: Preloads::default(),
            files_arrived: Notify::new(),
            meter: Arc::new(Meter::new(specs.len())),
            backups: BackupCounters::default(),
            cache_memory: Arc::new(CacheMemory::new(settings.segment_bytes, buffers)?),
            circuits: CircuitCache::new(&settings, files, budget.clone(), executor.clone()),
            loads: Recorder::default(),
            settings,
            budget,
            executor,
        })
    }

    /// Takes an error that shows the file of `tenure` to be bad. If that is a prepared file, the circuit changes to its
    /// `.params` file. Otherwise the next job opens the files afresh. It returns whether the tenure has ended.
    pub async fn fall_back(&self, circuit: &Arc<Circuit>, tenure: &Tenure, error: &Failure) -> bool {
        if self.circuits.owner(circuit.id).fall_back(circuit, tenure, error).await {
            self.scheduler.file_changed(circuit);
        }
        let has_ended = circuit.selection.has_ended(tenure);
        if !has_ended {
            self.circuits.invalidate(circuit);
        }
        has_ended
    }
}
