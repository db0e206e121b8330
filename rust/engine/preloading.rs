//! Brings circuits in ahead of their jobs, and sends them away when memory is short.

use std::sync::Arc;

use futures::future::join_all;

use super::Engine;
use super::circuits::{Circuit, Demand};
use super::host::budget::Reservation;
use super::host::pools::urgency;
use crate::failure::{Cause, Result};
use crate::filecoin::{CircuitId, Kind};

/// Other jobs may take the room that one makes, so it tries more often than there are circuits in use.
const ROOM_MAKINGS: usize = 16;

/// Sealing gains most from a card's memory, and so loads before WindowPoSt.
pub fn loading_order(id: CircuitId) -> usize {
    [Kind::WinningPoSt, Kind::PoRep, Kind::Snap].iter().take_while(|&&kind| kind != id.kind).count()
}

impl Engine {
    /// Whether every device for its kind had the circuit already.
    pub async fn preload(&self, id: CircuitId) -> Result<bool> {
        let (shared, _in_use) = (&self.shared, self.shared.residency.lease(id));
        let (having, serving) = shared.devices.residence(id);
        shared.devices.load(&self.circuit(id).await?).await?;
        shared.residency.mark_preloaded(id, true);
        Ok(having == serving)
    }

    /// All are recorded first, so that each leaves room for the others.
    pub async fn preload_all(&self, mut circuits: Vec<CircuitId>) {
        let _in_use: Vec<_> = circuits.iter().map(|&id| self.shared.residency.lease(id)).collect();
        join_all(circuits.iter().map(|&id| self.circuit(id))).await;
        circuits.sort_by_key(|&id| loading_order(id));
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
        let bytes = self.shared.residency.evict(id)?;
        self.shared.residency.mark_preloaded(id, false);
        Ok(bytes * self.unload(id).await as u64)
    }

    /// How many devices had it.
    pub(super) async fn unload(&self, id: CircuitId) -> usize {
        self.shared.devices.unload(id, self.shared.devices.indices()).await
    }

    pub(super) async fn circuit(&self, id: CircuitId) -> Result<Arc<Circuit>> {
        self.making_room(id.kind, id.recording_bytes(), || self.shared.residency.get(id)).await
    }

    pub(super) async fn reserve(&self, kind: Kind, bytes: usize, purpose: &str) -> Result<Reservation> {
        self.making_room(kind, bytes as u64, || self.shared.budget.reserve(kind, bytes as u64, purpose)).await
    }

    /// `work` reserves `bytes`.
    async fn making_room<T, Work>(&self, kind: Kind, bytes: u64, work: impl Fn() -> Work) -> Result<T>
    where
        Work: Future<Output = Result<T>>,
    {
        for _ in 0..ROOM_MAKINGS {
            match work().await {
                Err(error) if error.cause == Cause::Memory && self.make_room(kind, bytes).await => {}
                outcome => return outcome,
            }
        }
        work().await
    }

    /// Nothing leaves for work that could never fit. Other work is refused only while no batch is
    /// under way, so no device is using what is unloaded here.
    async fn make_room(&self, kind: Kind, bytes: u64) -> bool {
        let ready = self.shared.residency.ready();
        let must_stay = |(circuit, demand): &&(Arc<Circuit>, Demand)| demand.must_stay(circuit.id);
        let staying: usize =
            ready.iter().filter(must_stay).map(|(circuit, _)| circuit.parameters.template.bytes()).sum();
        if bytes + staying as u64 > self.shared.budget.ceiling(kind) {
            return false;
        }
        let unused = ready.iter().filter(|entry| !must_stay(entry));
        if let Some((circuit, _)) = unused.max_by_key(|(_, demand)| (!demand.is_preloaded, demand.idle)) {
            let id = circuit.id;
            drop(ready);
            // A job may just have come for it.
            if self.shared.residency.evict(id).is_ok() {
                tracing::info!(circuit = %id, "evicting a circuit, to stay within the memory budget");
                self.unload(id).await;
            }
            return true;
        }
        let copies = ready.iter().map(|(circuit, _)| (circuit.host_bytes(), circuit.id));
        match copies.filter(|&(bytes, id)| bytes > 0 && urgency(id.kind) >= urgency(kind).max(1)).max() {
            Some((_, id)) => self.unload(id).await > 0,
            None => false,
        }
    }
}
