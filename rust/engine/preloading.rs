//! Loading circuits ahead of their jobs, and evicting them at an operator's request.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{join_all, select};

use super::Engine;
use super::job::backup;
use super::policy::{Policy, Retention};
use crate::failure::Result;
use crate::filecoin::CircuitId;

impl Engine {
    /// Returns whether every device for the circuit's kind had it already.
    pub async fn preload(&self, id: CircuitId) -> Result<bool> {
        let shared = &self.shared;
        let _lease = shared.circuits.lease(id);
        let before = shared.scheduler.coverage(id);
        let circuit = shared.circuits.get(id).await?;
        if shared.settings.has_cpu_backup_for(id.kind)
            && let Err(error) = backup::load(shared, &circuit).await
        {
            tracing::warn!("{id} has no CPU backup for now: {error}");
        }
        shared.scheduler.preload(&circuit).await?;
        shared.circuits.set_preloaded(id, true);
        shared.preloads.record(id, Ok(()));
        Ok(before.loaded == before.serving)
    }

    /// Makes these the circuits that the daemon must be able to prove, and returns those that are new in the list.
    pub fn configure_preloads(&self, circuits: &[CircuitId]) -> Vec<CircuitId> {
        self.shared.preloads.configure(circuits)
    }

    /// The circuits are recorded side by side, and then loaded one after another. One whose file has stalled goes on
    /// by itself. One that fails is not ready until [`Self::keep_warm`] has loaded it.
    pub async fn preload_all(self: &Arc<Self>, mut circuits: Vec<CircuitId>) {
        let _leases: Vec<_> = circuits.iter().map(|&id| self.shared.circuits.lease(id)).collect();
        join_all(circuits.iter().map(|&id| self.unless_stalled(id, self.shared.circuits.get(id)))).await;
        circuits.sort_by_key(|id| Policy::of(id.kind).preload_order);
        for id in circuits {
            let engine = self.clone();
            let preload = tokio::spawn(async move {
                if let Err(error) = engine.preload(id).await
                    && engine.shared.preloads.record(id, Err(error.clone()))
                {
                    tracing::warn!("cannot preload {id}: {error}");
                }
            });
            self.unless_stalled(id, preload).await;
        }
    }

    async fn unless_stalled(&self, id: CircuitId, work: impl Future) {
        select(pin!(work), pin!(self.shared.circuits.owner(id).until_stalled())).await;
    }

    /// Preloads the permanent circuits that have parameters and a device. Their jobs have no time to wait for a load.
    pub async fn warm_up(self: &Arc<Self>) {
        let shared = &self.shared;
        let is_permanent = |id: &CircuitId| {
            Policy::of(id.kind).retention == Retention::Permanent
                && shared.scheduler.require_configured(id.kind).is_ok()
        };
        let mut circuits: Vec<_> = CircuitId::all().filter(is_permanent).collect();
        join_all(circuits.iter().map(|&id| shared.circuits.owner(id).look_again())).await;
        circuits.retain(|&id| shared.circuits.owner(id).has_usable_file());
        self.preload_all(circuits).await;
    }

    /// Warms up again whenever parameter files have arrived, and repeats the preloads that have failed. It never
    /// returns.
    pub async fn keep_warm(self: &Arc<Self>) {
        let warming = async {
            loop {
                self.shared.files_arrived.notified().await;
                self.warm_up().await;
            }
        };
        let is_idle = |&id: &CircuitId| self.shared.circuits.usage(id).jobs == 0;
        let repeating = async {
            loop {
                tokio::time::sleep(self.settings().delays.preload).await;
                self.preload_all(self.shared.preloads.failed().into_iter().filter(is_idle).collect()).await;
            }
        };
        tokio::join!(warming, repeating);
    }

    /// Returns the size of the circuit's parameters, times the number of devices that had them.
    pub async fn evict(&self, id: CircuitId) -> Result<u64> {
        let is_permanent = Policy::of(id.kind).retention == Retention::Permanent;
        require!(!is_permanent, Input, "{id} stays loaded, since its jobs have no time to wait for a load");
        self.unload(id).await
    }

    pub(super) async fn unload(&self, id: CircuitId) -> Result<u64> {
        let bytes = self.shared.circuits.remove(id)?;
        self.shared.circuits.set_preloaded(id, false);
        Ok(bytes * self.shared.scheduler.unload(id).await as u64)
    }
}
