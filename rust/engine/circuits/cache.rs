//! The recorded circuits, and the owners of all circuits' files. A circuit is recorded once, however many jobs ask for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::{Circuit, FileOwner, Files};
use crate::engine::host::{Budget, Executor, Footprint, Holder};
use crate::engine::lock;
use crate::engine::policy::Policy;
use crate::engine::settings::{Settings, no_card_for};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;

type Recording = Shared<BoxFuture<'static, Result<Arc<Circuit>>>>;

/// How much a circuit is in use.
#[derive(Clone, Copy)]
pub struct Usage {
    pub jobs: usize,
    /// Since its last job ended. It is zero while the circuit has jobs.
    pub idle: Duration,
    /// The operator or the daemon has asked for the circuit ahead of any job.
    pub is_preloaded: bool,
}

pub struct CachedCircuit {
    pub circuit: Arc<Circuit>,
    pub usage: Usage,
}

pub struct CircuitCache {
    sources: Arc<Sources>,
    entries: Mutex<BTreeMap<CircuitId, Entry>>,
}

/// What a recording needs.
struct Sources {
    files: Arc<dyn Files>,
    owners: BTreeMap<CircuitId, Arc<FileOwner>>,
    budget: Arc<Budget>,
    /// Recording a sealing circuit takes up to 2 GiB of the safety margin for a moment, so those take turns. A PoSt's
    /// takes at most 256 MiB, and waits for nothing.
    sealing_turn: tokio::sync::Mutex<()>,
}

struct Entry {
    recording: Option<Recording>,
    /// The recording has a file that has failed, so the next job begins another.
    is_stale: bool,
    jobs: usize,
    last_used: Instant,
    is_preloaded: bool,
}

impl Entry {
    /// `None` if the recording has not begun, or has not ended.
    fn outcome(&self) -> Option<Result<Arc<Circuit>>> {
        self.recording.clone()?.now_or_never()
    }

    fn usage(&self) -> Usage {
        let idle = if self.jobs == 0 { self.last_used.elapsed() } else { Duration::ZERO };
        Usage { jobs: self.jobs, idle, is_preloaded: self.is_preloaded }
    }
}

/// Counts as one of its circuit's jobs until it is dropped.
pub struct Lease<'a> {
    cache: &'a CircuitCache,
    id: CircuitId,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.cache.with_entry(self.id, |entry| {
            entry.jobs -= 1;
            entry.last_used = Instant::now();
        });
    }
}

impl CircuitCache {
    pub fn new(settings: &Settings, files: Arc<dyn Files>, budget: Arc<Budget>, executor: Arc<dyn Executor>) -> Self {
        let owner = |id| (id, FileOwner::new(id, files.clone(), executor.clone(), settings.delays.stall));
        let owners = CircuitId::all().map(owner).collect();
        let sources = Sources { files, owners, budget, sealing_turn: tokio::sync::Mutex::default() };
        Self { sources: Arc::new(sources), entries: Mutex::default() }
    }

    pub fn owner(&self, id: CircuitId) -> &Arc<FileOwner> {
        &self.sources.owners[&id]
    }

    pub fn footprint(&self, id: CircuitId) -> Footprint {
        self.sources.files.footprint(id)
    }

    /// Gives each circuit whose files have been seen its turn in the memory plan.
    pub fn plan_for_files(&self) {
        self.sources.plan_for_files();
    }

    pub fn lease(&self, id: CircuitId) -> Lease<'_> {
        self.with_entry(id, |entry| entry.jobs += 1);
        Lease { cache: self, id }
    }

    pub fn set_preloaded(&self, id: CircuitId, is_preloaded: bool) {
        self.with_entry(id, |entry| entry.is_preloaded = is_preloaded);
    }

    pub fn usage(&self, id: CircuitId) -> Usage {
        self.with_entry(id, |entry| entry.usage())
    }

    /// Records the circuit if it is not cached. A recording goes on even if the job that began it is
    /// cancelled, and one that has failed is begun again.
    pub async fn get(&self, id: CircuitId) -> Result<Arc<Circuit>> {
        self.sources.budget.plan().require(id)?;
        let record = || {
            let recording = tokio::spawn(self.sources.clone().record(id));
            let lost = |error| failure!(Internal, "cannot load the circuit: {error}");
            recording.map(move |joined| joined.map_err(lost)?).boxed().shared()
        };
        let recording = self.with_entry(id, |entry| {
            if std::mem::take(&mut entry.is_stale) || matches!(entry.outcome(), Some(Err(_))) {
                entry.recording = None;
            }
            entry.recording.get_or_insert_with(record).clone()
        });
        recording.await
    }

    /// Makes the next job read the circuit's files again, since they may be repaired by then. Jobs that have the
    /// circuit already keep it.
    pub fn invalidate(&self, circuit: &Arc<Circuit>) {
        self.with_entry(circuit.id, |entry| {
            entry.is_stale |= matches!(entry.outcome(), Some(Ok(cached)) if Arc::ptr_eq(&cached, circuit));
        });
    }

    /// Removes a circuit that has no jobs, and returns the size of its parameters, or zero if it was not cached.
    pub fn remove(&self, id: CircuitId) -> Result<u64> {
        self.with_entry(id, |entry| {
            require!(entry.jobs == 0, Busy, "{id} is in use, by {} of the daemon's jobs", entry.jobs);
            let bytes = entry.outcome().and_then(Result::ok).map_or(0, |circuit| circuit.selection.tenure().file.bytes);
            entry.recording = None;
            Ok(bytes)
        })
    }

    /// The circuits whose recording has succeeded.
    pub fn recorded(&self) -> Vec<CachedCircuit> {
        let cached = |entry: &Entry| Some(CachedCircuit { circuit: entry.outcome()?.ok()?, usage: entry.usage() });
        lock(&self.entries).values().filter_map(cached).collect()
    }

    /// Whether the next job would find the circuit recorded and its file open.
    pub fn is_open(&self, id: CircuitId) -> bool {
        self.with_entry(id, |entry| !entry.is_stale && matches!(entry.outcome(), Some(Ok(_))))
    }

    pub fn recorded_circuit(&self, id: CircuitId) -> Option<Arc<Circuit>> {
        lock(&self.entries).get(&id)?.outcome()?.ok()
    }

    fn with_entry<T>(&self, id: CircuitId, action: impl FnOnce(&mut Entry) -> T) -> T {
        let unused =
            || Entry { recording: None, is_stale: false, jobs: 0, last_used: Instant::now(), is_preloaded: false };
        action(lock(&self.entries).entry(id).or_insert_with(unused))
    }
}

impl Sources {
    fn plan_for_files(&self) {
        for (&id, _) in self.owners.iter().filter(|(_, owner)| owner.has_had_files()) {
            self.budget.plan_for_circuit(id, self.files.footprint(id));
        }
    }

    async fn record(self: Arc<Self>, id: CircuitId) -> Result<Arc<Circuit>> {
        let owner = &self.owners[&id];
        // A folder with no files at all may be one that is not mounted yet.
        let is_empty = || self.owners.values().all(|owner| !owner.has_had_files());
        owner
            .require_usable()
            .await
            .map_err(|error| Failure { is_passing: error.is_passing || is_empty(), ..error })?;
        self.plan_for_files();
        let plan = self.budget.plan();
        plan.require(id)?;
        let share = plan.shares.get(&id).ok_or_else(|| no_card_for(id.kind))?;
        let _memory = self.budget.reserve(Holder::Circuit, share.loaded_bytes).await;

        let began = Instant::now();
        let turn = async { if Policy::of(id.kind).has_deadline { None } else { Some(self.sealing_turn.lock().await) } };
        let parameters = owner.record(turn).await?;
        let selection = owner.open_best(&parameters).await?;
        let seconds = began.elapsed().as_secs_f64();
        tracing::info!(circuit = %id, rows = parameters.template.rows(), seconds, "opened the circuit");
        if !parameters.is_mainnet {
            tracing::warn!(circuit = %id, "using TEST PARAMETERS: no network accepts these proofs");
        }
        let footprint = self.files.footprint(id);
        Ok(Arc::new(Circuit { id, footprint, parameters, selection, backup: OnceCell::new(), _memory }))
    }
}
