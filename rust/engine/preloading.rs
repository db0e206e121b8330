//! Loading circuits ahead of their jobs, and evicting them at an operator's request.

use futures::future::join_all;
use tokio::time::Instant;

use super::Engine;
use super::policy::{Policy, Retention};
use super::rank::{Priority, Rank};
use super::scheduler::Route;
use crate::failure::Result;
use crate::filecoin::CircuitId;

/// A preload's memory comes from its own kind's share of the budget.
fn recording_rank(id: CircuitId) -> Rank {
    Rank::of_job(id.kind, Priority::Normal, Instant::now())
}

impl Engine {
    /// Returns whether every device for the circuit's kind had it already.
    pub async fn preload(&self, id: CircuitId) -> Result<bool> {
        let shared = &self.shared;
        let _lease = shared.circuits.lease(id);
        let before = shared.scheduler.coverage(id);
        shared.scheduler.preload(&shared.circuit(id, recording_rank(id)).await?).await?;
        shared.circuits.set_preloaded(id, true);
        Ok(before.loaded == before.serving)
    }

    /// The circuits are recorded side by side, and then loaded one after another.
    pub async fn preload_all(&self, mut circuits: Vec<CircuitId>) {
        let _leases: Vec<_> = circuits.iter().map(|&id| self.shared.circuits.lease(id)).collect();
        join_all(circuits.iter().map(|&id| self.shared.circuit(id, recording_rank(id)))).await;
        circuits.sort_by_key(|id| Policy::of(id.kind).preload_order);
        for id in circuits {
            if let Err(error) = self.preload(id).await {
                tracing::warn!("cannot preload {id}: {error}");
            }
        }
    }

    /// Preloads the permanent circuits that have parameters and a device. Their jobs have no time to wait for a load.
    pub async fn warm_up(&self) {
        let params = &self.settings().params;
        let is_wanted = |id: &CircuitId| {
            Policy::of(id.kind).retention == Retention::Permanent
                && self.shared.scheduler.require_device(id.kind, &Route::default()).is_ok()
                && params.read_key(*id).is_ok()
        };
        self.preload_all(params.present().filter(is_wanted).collect()).await;
    }

    /// Returns the size of the circuit's parameters, times the number of devices that had them.
    pub async fn evict(&self, id: CircuitId) -> Result<u64> {
        let bytes = self.shared.circuits.remove(id)?;
        self.shared.circuits.set_preloaded(id, false);
        Ok(bytes * self.shared.scheduler.unload(id).await as u64)
    }
}
