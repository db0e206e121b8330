//! Brings circuits in ahead of their jobs, and sends them away when memory is short.

use std::sync::Arc;

use futures::future::join_all;

use super::Engine;
use super::budget::Reservation;
use super::residency::Circuit;
use crate::failure::{Cause, Result};
use crate::filecoin::{CircuitId, Kind};

/// Other jobs may take the room that one makes, so it tries more often than there are circuits in use.
const ROOM_MAKINGS: usize = 16;

impl Engine {
    /// Whether every device for its kind had the circuit already.
    pub async fn preload(&self, id: CircuitId) -> Result<bool> {
        let (shared, _in_use) = (&self.shared, self.shared.residency.lease(id));
        let (having, serving) = shared.devices.residence(id);
        shared.devices.load(&self.circuit(id).await?).await?;
        shared.residency.mark_preloaded(id);
        Ok(having == serving)
    }

    /// All are recorded first, so that each leaves room for the others. Sealing gains most from a
    /// card's memory, and so loads before WindowPoSt.
    pub async fn preload_all(&self, mut circuits: Vec<CircuitId>) {
        let _in_use: Vec<_> = circuits.iter().map(|&id| self.shared.residency.lease(id)).collect();
        join_all(circuits.iter().map(|&id| self.circuit(id))).await;
        circuits.sort_by_key(|id| id.kind == Kind::WindowPoSt);
        for id in circuits {
            if let Err(error) = self.preload(id).await {
                tracing::warn!("cannot preload {id}: {error}");
            }
        }
    }

    /// A WinningPoSt has no time to wait for a load.
    pub async fn warm_up(&self) {
        let (params, kind) = (&self.settings().params, Kind::WinningPoSt);
        if self.shared.devices.require_able(kind, &Default::default()).is_ok() {
            self.preload_all(params.present().filter(|&id| id.kind == kind && params.read_key(id).is_ok()).collect())
                .await;
        }
    }

    /// The bytes of parameters that the devices let go of.
    pub async fn evict(&self, id: CircuitId) -> Result<u64> {
        let (bytes, devices) = (self.shared.residency.evict(id)?, &self.shared.devices);
        Ok(bytes * devices.unload(id, devices.indices()).await as u64)
    }

    pub(super) async fn circuit(&self, id: CircuitId) -> Result<Arc<Circuit>> {
        self.making_room(|| self.shared.residency.get(id)).await
    }

    pub(super) async fn reserve(&self, kind: Kind, bytes: usize, purpose: &str) -> Result<Reservation> {
        self.making_room(|| self.shared.budget.reserve(kind, bytes as u64, purpose)).await
    }

    async fn making_room<T, Work: Future<Output = Result<T>>>(&self, work: impl Fn() -> Work) -> Result<T> {
        for _ in 0..ROOM_MAKINGS {
            match work().await {
                Err(error) if error.cause == Cause::Memory && self.make_room().await => {}
                outcome => return outcome,
            }
        }
        work().await
    }

    /// The budget refuses only while no batch is under way, so no device is using what is unloaded here.
    async fn make_room(&self) -> bool {
        let (residency, devices) = (&self.shared.residency, &self.shared.devices);
        if let Some(id) = residency.least_wanted() {
            tracing::info!(circuit = %id, "evicting a circuit, to stay within the memory budget");
            // A job may just have come for it.
            let _ = self.evict(id).await;
            return true;
        }
        let copies = residency.ready().into_iter().map(|(circuit, _)| (circuit.host_bytes(), circuit.id));
        match copies.filter(|&(bytes, id)| bytes > 0 && id.kind != Kind::WinningPoSt).max() {
            Some((_, id)) => devices.unload(id, devices.indices()).await > 0,
            None => false,
        }
    }
}
