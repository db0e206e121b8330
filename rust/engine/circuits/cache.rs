//! The recorded circuits. Each is recorded once, however many jobs ask for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;

use super::{Circuit, FileSelector};
use crate::engine::host::{Budget, Executor};
use crate::engine::lock;
use crate::engine::rank::Rank;
use crate::failure::Result;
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
    selector: Arc<FileSelector>,
    budget: Arc<Budget>,
    executor: Arc<dyn Executor>,
    entries: Mutex<BTreeMap<CircuitId, Entry>>,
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
    pub fn new(selector: Arc<FileSelector>, budget: Arc<Budget>, executor: Arc<dyn Executor>) -> Self {
        Self { selector, budget, executor, entries: Mutex::default() }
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
    pub fn get(&self, id: CircuitId, rank: Rank) -> Recording {
        self.with_entry(id, |entry| {
            if std::mem::take(&mut entry.is_stale) || matches!(entry.outcome(), Some(Err(_))) {
                entry.recording = None;
            }
            entry.recording.get_or_insert_with(|| self.record(id, rank)).clone()
        })
    }

    fn record(&self, id: CircuitId, rank: Rank) -> Recording {
        let selector = self.selector.clone();
        let budget = self.budget.clone();
        let executor = self.executor.clone();
        let recording = tokio::spawn(async move {
            // No other circuit is evicted for one that has no files.
            let checker = selector.clone();
            executor.io(move || checker.check(id)).await?;
            let memory = budget.reserve(rank, id.recording_bytes(), &format!("recording {id}")).await?;
            let began = Instant::now();
            let (parameters, selection) = executor.io(move || selector.open(id)).await?;
            let seconds = began.elapsed().as_secs_f64();
            tracing::info!(circuit = %id, rows = parameters.template.rows(), seconds, "opened the circuit");
            if !parameters.is_mainnet {
                tracing::warn!(circuit = %id, "using TEST PARAMETERS: no network accepts these proofs");
            }
            let memory = memory.keep_for_circuit(parameters.template.bytes() as u64);
            Ok(Arc::new(Circuit::new(id, parameters, selection, memory)))
        });
        let lost = |error| failure!(Internal, "cannot load the circuit: {error}");
        recording.map(move |joined| joined.map_err(lost)?).boxed().shared()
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
            let bytes = entry.outcome().and_then(Result::ok).map_or(0, |circuit| circuit.selection.epoch().file.bytes);
            entry.recording = None;
            Ok(bytes)
        })
    }

    /// The circuits whose recording has succeeded.
    pub fn recorded(&self) -> Vec<CachedCircuit> {
        let cached = |entry: &Entry| Some(CachedCircuit { circuit: entry.outcome()?.ok()?, usage: entry.usage() });
        lock(&self.entries).values().filter_map(cached).collect()
    }

    fn with_entry<T>(&self, id: CircuitId, action: impl FnOnce(&mut Entry) -> T) -> T {
        let unused =
            || Entry { recording: None, is_stale: false, jobs: 0, last_used: Instant::now(), is_preloaded: false };
        action(lock(&self.entries).entry(id).or_insert_with(unused))
    }
}
