//! The circuits that the host has ready: template and key, made once however many jobs ask.

pub mod digests;
pub mod host_copy;
pub mod selection;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::engine::circuits::host_copy::HostCopy;
use crate::engine::circuits::selection::{Catalogue, Selection};
use crate::engine::host::budget::{Budget, Reservation};
use crate::engine::lock;
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind, Parameters};
use crate::groth16::Basis;

type Loading = Shared<BoxFuture<'static, Result<Arc<Circuit>>>>;

pub struct Circuit {
    pub id: CircuitId,
    pub parameters: Arc<Parameters>,
    pub selection: Selection,
    /// The devices that stream from one keep it alive.
    host_copies: Mutex<BTreeMap<Basis, Weak<HostCopy>>>,
    _memory: Reservation,
}

impl Circuit {
    pub fn host_copy(&self, basis: Basis, budget: &Arc<Budget>) -> Option<Arc<HostCopy>> {
        let mut copies = lock(&self.host_copies);
        let shared = copies.entry(basis).or_default();
        let copy = shared.upgrade().or_else(|| HostCopy::new(budget).map(Arc::new))?;
        *shared = Arc::downgrade(&copy);
        Some(copy)
    }

    pub fn host_bytes_in(&self, basis: Basis) -> u64 {
        lock(&self.host_copies).get(&basis).and_then(Weak::upgrade).map_or(0, |copy| copy.bytes())
    }

    pub fn host_bytes(&self) -> u64 {
        lock(&self.host_copies).values().filter_map(Weak::upgrade).map(|copy| copy.bytes()).sum()
    }
}

/// How much a circuit is wanted.
#[derive(Clone, Copy)]
pub struct Demand {
    pub jobs: usize,
    pub idle: Duration,
    /// The operator or the daemon has asked for it ahead of any job.
    pub is_preloaded: bool,
}

impl Demand {
    pub fn must_stay(&self, id: CircuitId) -> bool {
        self.jobs > 0 || id.kind == Kind::WinningPoSt
    }
}

struct Entry {
    loading: Option<Loading>,
    jobs: usize,
    last_used: Instant,
    is_preloaded: bool,
}

impl Entry {
    fn ready(&self) -> Option<Arc<Circuit>> {
        self.loading.clone()?.now_or_never()?.ok()
    }

    fn demand(&self) -> Demand {
        let idle = if self.jobs == 0 { self.last_used.elapsed() } else { Duration::ZERO };
        Demand { jobs: self.jobs, idle, is_preloaded: self.is_preloaded }
    }
}

pub struct Residency {
    catalogue: Arc<Catalogue>,
    budget: Arc<Budget>,
    circuits: Mutex<BTreeMap<CircuitId, Entry>>,
}

/// Marks a circuit as in use until it is dropped.
pub struct Lease<'a>(&'a Residency, CircuitId);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.with(self.1, |entry| (entry.jobs, entry.last_used) = (entry.jobs - 1, Instant::now()));
    }
}

impl Residency {
    pub fn new(catalogue: Arc<Catalogue>, budget: &Arc<Budget>) -> Self {
        Self { catalogue, budget: budget.clone(), circuits: Mutex::default() }
    }

    pub fn lease(&self, id: CircuitId) -> Lease<'_> {
        self.with(id, |entry| entry.jobs += 1);
        Lease(self, id)
    }

    pub fn mark_preloaded(&self, id: CircuitId, is_preloaded: bool) {
        self.with(id, |entry| entry.is_preloaded = is_preloaded);
    }

    pub fn demand(&self, id: CircuitId) -> Demand {
        self.with(id, |entry| entry.demand())
    }

    /// A load goes on if its first job is cancelled, and one that failed is tried afresh.
    pub fn get(&self, id: CircuitId) -> Loading {
        self.with(id, |entry| {
            entry.loading.take_if(|loading| matches!(loading.clone().now_or_never(), Some(Err(_))));
            entry.loading.get_or_insert_with(|| self.load(id)).clone()
        })
    }

    fn load(&self, id: CircuitId) -> Loading {
        let (catalogue, budget) = (self.catalogue.clone(), self.budget.clone());
        let lost = |error| failure!(Internal, "cannot load the circuit: {error}");
        let loading = tokio::spawn(async move {
            let memory = budget.reserve(id.kind, id.recording_bytes(), &format!("recording {id}")).await?;
            let began = Instant::now();
            let load = move || {
                let parameters = catalogue.files.load(id).inspect_err(|_| catalogue.examine_header(id))?;
                Selection::new(&catalogue, id, &parameters).map(|selection| (parameters, selection))
            };
            let (parameters, selection) = tokio::task::spawn_blocking(load).await.map_err(lost)??;
            let (rows, seconds) = (parameters.template.rows(), began.elapsed().as_secs_f64());
            tracing::info!(circuit = %id, rows, seconds, "recorded the circuit");
            if !parameters.is_mainnet {
                tracing::warn!(circuit = %id, "using TEST PARAMETERS: no network accepts these proofs");
            }
            let _memory = memory.settle(parameters.template.bytes() as u64);
            Ok(Arc::new(Circuit { id, parameters, selection, host_copies: Mutex::default(), _memory }))
        });
        loading.map(move |joined| joined.map_err(lost)?).boxed().shared()
    }

    /// Jobs that have it already keep it.
    pub fn forget(&self, id: CircuitId) {
        self.with(id, |entry| entry.loading = None);
    }

    /// Gives the bytes of its parameters, if it was there.
    pub fn evict(&self, id: CircuitId) -> Result<u64> {
        self.with(id, |entry| {
            require!(entry.jobs == 0, Busy, "{id} is in use by {} jobs", entry.jobs);
            let bytes = entry.ready().map_or(0, |circuit| circuit.selection.current().1.bytes);
            entry.loading = None;
            Ok(bytes)
        })
    }

    pub fn ready(&self) -> Vec<(Arc<Circuit>, Demand)> {
        lock(&self.circuits).values().filter_map(|entry| Some((entry.ready()?, entry.demand()))).collect()
    }

    fn with<T>(&self, id: CircuitId, action: impl FnOnce(&mut Entry) -> T) -> T {
        let new = || Entry { loading: None, jobs: 0, last_used: Instant::now(), is_preloaded: false };
        action(lock(&self.circuits).entry(id).or_insert_with(new))
    }
}
