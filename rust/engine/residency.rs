//! The circuits that the host has ready: template and key, made once however many jobs ask.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::lock;
use crate::failure::Result;
use crate::filecoin::{CircuitId, ParamCache, Parameters};

type Loading = Shared<BoxFuture<'static, Result<Arc<Parameters>>>>;

pub struct Residency {
    cache: ParamCache,
    /// Each with the time that it was last asked for.
    circuits: Mutex<BTreeMap<CircuitId, (Loading, Instant)>>,
}

impl Residency {
    pub fn new(cache: ParamCache) -> Self {
        Self { cache, circuits: Mutex::default() }
    }

    /// A load goes on if its first job is cancelled, and one that failed is tried afresh.
    pub fn get(&self, circuit: CircuitId) -> Loading {
        let mut circuits = lock(&self.circuits);
        let known = circuits.remove(&circuit).map(|(loading, _)| loading);
        let loading = known
            .filter(|loading| !matches!(loading.clone().now_or_never(), Some(Err(_))))
            .unwrap_or_else(|| self.load(circuit));
        circuits.insert(circuit, (loading.clone(), Instant::now()));
        loading
    }

    fn load(&self, circuit: CircuitId) -> Loading {
        let cache = self.cache.clone();
        let loading = tokio::task::spawn_blocking(move || {
            let (began, parameters) = (Instant::now(), cache.load(circuit)?);
            tracing::info!(%circuit, rows = parameters.template.rows(), seconds = began.elapsed().as_secs_f64(), "recorded the circuit");
            if !parameters.is_mainnet {
                tracing::warn!(%circuit, "using TEST PARAMETERS: no network accepts these proofs");
            }
            Ok(Arc::new(parameters))
        });
        loading
            .map(|joined| joined.map_err(|error| failure!(Internal, "cannot load the circuit: {error}"))?)
            .boxed()
            .shared()
    }

    pub fn forget(&self, circuit: CircuitId) -> Option<Arc<Parameters>> {
        lock(&self.circuits).remove(&circuit)?.0.now_or_never()?.ok()
    }

    pub fn ready(&self) -> Vec<(Arc<Parameters>, Instant)> {
        lock(&self.circuits)
            .values()
            .filter_map(|(loading, used)| Some((loading.clone().now_or_never()?.ok()?, *used)))
            .collect()
    }
}
