//! Where a daemon that has just started would place a circuit, by the engine's own memory plan and planner.

use std::sync::Arc;

use crate::backend::{Backend, Bases, DeviceMemory, Needs, Placement};
use crate::cpu::CpuBackend;
use crate::engine::status::PlacementStatus;
use crate::engine::{CONTEXT_BYTES, DeviceSpec, Footprint, MemoryPlan, Planner, Policy, Retention, Settings};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Statement};
use crate::gpu;
use crate::groth16::{Basis, Segments, Source};
use crate::r1cs::Template;

pub struct PlannedHost<'a> {
    pub settings: &'a Settings,
    pub devices: Vec<PlannedDevice>,
    plan: MemoryPlan,
}

pub struct PlannedDevice {
    pub spec: DeviceSpec,
    memory: DeviceMemory,
    /// The circuits that have been placed so far. The planner leaves room for the permanent ones.
    placed: Vec<(CircuitId, Arc<Needs>)>,
}

/// A circuit, and the format of the file that it proves from.
pub struct PlannedCircuit {
    pub id: CircuitId,
    pub template: Arc<Template>,
    pub basis: Basis,
}

pub struct Forecast {
    pub placement: Placement,
    pub status: PlacementStatus,
    pub needs: Arc<Needs>,
}

impl PlannedDevice {
    pub fn new(spec: DeviceSpec, memory: DeviceMemory) -> Self {
        Self { spec, memory, placed: Vec::new() }
    }

    /// A card on which only the worker's own context takes memory.
    pub fn empty_card(spec: DeviceSpec, total_bytes: u64) -> Self {
        Self::new(spec, DeviceMemory::Card { total_bytes, free_bytes: total_bytes.saturating_sub(CONTEXT_BYTES) })
    }

    fn planner<'a>(&'a self, settings: &'a Settings) -> Planner<'a> {
        Planner { settings, spec: &self.spec, memory: self.memory }
    }
}

impl<'a> PlannedHost<'a> {
    /// `circuits` are those that have parameter files.
    pub fn new(settings: &'a Settings, devices: Vec<PlannedDevice>, circuits: impl Iterator<Item = CircuitId>) -> Self {
        let capacity = |device: &PlannedDevice| device.planner(settings).capacity();
        let footprints = circuits.map(|id| (id, Footprint::of(id))).collect();
        let plan = MemoryPlan::new(settings, &devices.iter().map(capacity).collect::<Vec<_>>(), &footprints);
        Self { settings, devices, plan }
    }

    /// WinningPoSt must be placed first, as the daemon does.
    pub fn place(
        &mut self,
        index: usize,
        &PlannedCircuit { id, ref template, basis }: &PlannedCircuit,
    ) -> Result<Forecast> {
        self.plan.require(id)?;
        let device = &self.devices[index];
        let source = Source { basis, path: id.to_string().into() };
        let bases = Bases { source, segments: Segments::new(template, basis, self.settings.segment_bytes) };
        let needs = Arc::new(match device.memory {
            DeviceMemory::Host => CpuBackend.needs(template, &bases),
            DeviceMemory::Card { .. } => gpu::needs(template, &bases),
        });
        let has_spill = self.plan.has_spill(index, &Footprint::of(id));
        let placement = device.planner(self.settings).forecast(id, &needs, &device.placed, has_spill)?;
        self.devices[index].placed.push((id, needs.clone()));

        let status = PlacementStatus::new(id, &needs, &placement);
        let spill = if status.compact { needs.workspace.compact_host_bytes } else { 0 };
        let pinned_bytes = Some(status.streamed_bytes.min(self.room_for_cache(id).saturating_sub(spill)));
        Ok(Forecast { placement, status: PlacementStatus { pinned_bytes, ..status }, needs })
    }

    /// What the cache can borrow while one job of this circuit runs, and only the permanent circuits are loaded beside it.
    fn room_for_cache(&self, id: CircuitId) -> u64 {
        let is_loaded = |other: CircuitId| other == id || Policy::of(other.kind).retention == Retention::Permanent;
        let loaded =
            self.plan.shares.iter().filter(|(other, _)| is_loaded(**other)).map(|(_, share)| share.loaded_bytes);
        let footprint = Footprint::of(id);
        let mut jobs = self.plan.set_aside;
        jobs[Policy::of(id.kind).urgency as usize] =
            Statement::reading_bytes(footprint.request as usize) + footprint.batch();
        self.settings.budget.min((self.settings.spare_memory)().max(0) as u64).saturating_sub(loaded.chain(jobs).sum())
    }
}
