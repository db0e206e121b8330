//! Where a daemon that has just started would place a circuit, by the engine's own planner.

use std::sync::Arc;

use crate::backend::{Backend, Bases, DeviceMemory, Needs, Placement};
use crate::cpu::{CpuBackend, HostBases};
use crate::engine::status::PlacementStatus;
use crate::engine::{CONTEXT_BYTES, DeviceSpec, Planner, Policy, Retention, Settings};
use crate::failure::Result;
use crate::filecoin::CircuitId;
use crate::gpu;
use crate::groth16::{Basis, MAX_BATCH, Segments, Source};
use crate::r1cs::Template;

/// What all of a host's devices share.
pub struct PlannedHost<'a> {
    pub settings: &'a Settings,
    expects_window_post: bool,
    /// The host's number of threads. A CPU backup takes memory for buckets on each.
    threads: usize,
    /// The RAM that circuits never give back: WinningPoSt's template and its CPU backup.
    permanent_bytes: u64,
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

impl<'a> PlannedHost<'a> {
    pub fn new(settings: &'a Settings, expects_window_post: bool, threads: usize) -> Self {
        Self { settings, expects_window_post, threads, permanent_bytes: 0 }
    }

    /// Takes a permanent circuit's RAM from the circuits that are placed after this call. The daemon keeps that RAM
    /// even if no device has room for the circuit.
    pub fn keep_if_permanent(&mut self, circuit: &PlannedCircuit) {
        if Policy::of(circuit.id.kind).retention == Retention::Permanent {
            self.permanent_bytes += self.bytes_of(circuit);
        }
    }

    /// The circuit's template, and its CPU backup if it has one.
    fn bytes_of(&self, PlannedCircuit { id, template, basis }: &PlannedCircuit) -> u64 {
        let has_backup = self.settings.has_cpu_backup_for(id.kind);
        let backup_bytes = if has_backup { HostBases::bytes_for_all_sums(template, *basis, self.threads) } else { 0 };
        template.bytes() as u64 + backup_bytes
    }
}

impl PlannedDevice {
    pub fn new(spec: DeviceSpec, memory: DeviceMemory) -> Self {
        Self { spec, memory, placed: Vec::new() }
    }

    /// A card on which only the worker's own context takes memory.
    pub fn empty_card(spec: DeviceSpec, total_bytes: u64) -> Self {
        Self::new(spec, DeviceMemory::Card { total_bytes, free_bytes: total_bytes.saturating_sub(CONTEXT_BYTES) })
    }

    /// WinningPoSt must be placed first, as the daemon does.
    pub fn place(&mut self, host: &PlannedHost, circuit: &PlannedCircuit) -> Result<Forecast> {
        let settings = host.settings;
        let PlannedCircuit { id, ref template, basis } = *circuit;
        let source = Source { basis, path: id.to_string().into() };
        let bases = Bases { source, segments: Segments::new(template, basis, settings.segment_bytes) };
        let needs = Arc::new(match self.memory {
            DeviceMemory::Host => CpuBackend.needs(template, &bases),
            DeviceMemory::Card { .. } => gpu::needs(template, &bases),
        });
        let budget = settings.new_budget();
        budget.expect_window_post(host.expects_window_post);
        let planner =
            Planner { settings, spec: &self.spec, memory: self.memory, budget_room: budget.room_for_circuits() };
        let cache_room = budget.room_for_cache(host.permanent_bytes + host.bytes_of(circuit), batch_bytes(circuit));
        let (placement, status) = planner.forecast(id, &needs, &self.placed, cache_room)?;
        let least = least_budget(circuit, &needs, status.compact);
        let most = budget.ceiling(Policy::of(id.kind).urgency).saturating_sub(host.permanent_bytes);
        require!(
            least <= most,
            Memory,
            "{id} needs {} MiB of RAM, and the memory budget leaves it {}",
            least >> 20,
            most >> 20
        );
        self.placed.push((id, needs.clone()));
        Ok(Forecast { placement, status, needs })
    }
}

/// What a circuit takes of the budget besides its parameters: while it is recorded, or else with one batch under way.
fn least_budget(circuit: &PlannedCircuit, needs: &Needs, is_compact: bool) -> u64 {
    let workspace_bytes = if is_compact { needs.workspace.compact_host_bytes } else { 0 };
    circuit.id.recording_bytes().max(circuit.template.bytes() as u64 + batch_bytes(circuit) + workspace_bytes)
}

/// The witnesses of a job's first batch.
fn batch_bytes(PlannedCircuit { id, template, .. }: &PlannedCircuit) -> u64 {
    (id.partitions().min(MAX_BATCH) * template.host_layout().bytes()) as u64
}
