//! Where a daemon that has just started would place a circuit, by the engine's own memory plan and planner.

mod outline;

use std::sync::Arc;

pub use self::outline::Outline;
use crate::backend::{Backend, Bases, DeviceMemory, Needs, Placement};
use crate::cpu::CpuBackend;
use crate::engine::status::PlacementStatus;
use crate::engine::{CONTEXT_BYTES, DeviceSpec, Footprint, MemoryPlan, Planner, Policy, Settings};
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
    /// The circuits that are loaded. A permanent one has all that it wants, and the others their tables.
    loaded: Vec<(CircuitId, Arc<Needs>)>,
}

pub struct Forecast {
    pub placement: Placement,
    pub status: PlacementStatus,
    /// The RAM that its compact workspace takes.
    pub spill: u64,
}

impl PlannedDevice {
    pub fn new(spec: DeviceSpec, memory: DeviceMemory) -> Self {
        Self { spec, memory, loaded: Vec::new() }
    }

    /// A card on which only the worker's own context takes memory.
    pub fn empty_card(spec: DeviceSpec, total_bytes: u64) -> Self {
        Self::new(spec, DeviceMemory::Card { total_bytes, free_bytes: total_bytes.saturating_sub(CONTEXT_BYTES) })
    }

    pub fn needs(&self, template: &Template, basis: Basis, settings: &Settings) -> Needs {
        let segments = Segments::new(template, basis, settings.segment_bytes);
        let bases = Bases { source: Source { basis, path: Default::default() }, segments };
        match self.memory {
            DeviceMemory::Host => CpuBackend.needs(template, &bases),
            DeviceMemory::Card { .. } => gpu::needs(template, &bases),
        }
    }

    pub fn load(&mut self, id: CircuitId, needs: Needs) {
        self.loaded.push((id, needs.into()));
    }

    /// Whether it has room for these placements' bytes beside what is loaded, and the reserve.
    pub fn holds_at_once(&self, settings: &Settings, placed_bytes: impl Iterator<Item = u64>) -> bool {
        self.planner(settings).has_room_beside(&self.loaded, placed_bytes.sum())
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

    /// In its turn on the device, and with the cache to itself.
    pub fn place(&self, index: usize, id: CircuitId, needs: &Needs) -> Result<Forecast> {
        self.plan.require(id)?;
        let device = &self.devices[index];
        let has_spill = self.plan.has_spill(index, &Footprint::of(id));
        let placement = device.planner(self.settings).forecast(id, needs, &device.loaded, has_spill)?;
        let status = PlacementStatus::new(id, needs, &placement);
        let spill = if status.compact { needs.workspace.compact_host_bytes } else { 0 };
        let pinned_bytes = Some(status.streamed_bytes.min(self.room_for_cache(index, id).saturating_sub(spill)));
        Ok(Forecast { placement, status: PlacementStatus { pinned_bytes, ..status }, spill })
    }

    /// What the cache can borrow while one job of this circuit runs, beside the circuits that are loaded on the device.
    pub fn room_for_cache(&self, index: usize, id: CircuitId) -> u64 {
        let is_loaded = |other: CircuitId| other == id || self.devices[index].loaded.iter().any(|it| it.0 == other);
        let loaded =
            self.plan.shares.iter().filter(|(other, _)| is_loaded(**other)).map(|(_, share)| share.loaded_bytes);
        let footprint = Footprint::of(id);
        let mut jobs = self.plan.set_aside;
        jobs[Policy::of(id.kind).urgency as usize] =
            Statement::reading_bytes(footprint.request as usize) + footprint.batch();
        self.settings.budget.min((self.settings.spare_memory)().max(0) as u64).saturating_sub(loaded.chain(jobs).sum())
    }
}
