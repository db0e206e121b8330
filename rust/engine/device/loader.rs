//! How circuits come onto a device and leave it. The planner decides where they go.

use std::sync::Arc;

use tokio::time::Instant;

use super::Device;
use crate::backend::{DeviceMemory, Needs, Placement, Prover};
use crate::engine::circuits::{CachedCircuit, Circuit, HostCopy};
use crate::engine::host::Reservation;
use crate::engine::planner::eviction::{self, Occupant, Plan, Protection};
use crate::engine::planner::{Planner, Request};
use crate::engine::report::recorder::Activity;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Event, Load};
use crate::failure::Result;
use crate::filecoin::{CircuitId, UsableFile};
use crate::groth16::Basis;

/// A circuit that has its memory on the device. Its parameters may still be loading.
pub struct LoadedCircuit {
    pub prover: Box<dyn Prover>,
    circuit: Arc<Circuit>,
    file: Arc<UsableFile>,
    needs: Needs,
    placement: Placement,
    host_copy: Option<Arc<HostCopy>>,
    load_began: Instant,
    /// The tables of a device that works in the host's memory.
    _memory: Reservation,
}

impl LoadedCircuit {
    fn streamed_bytes(&self) -> u64 {
        self.needs.bases() - self.placement.resident
    }

    /// The streamed bytes that the budget had no room to pin.
    fn unbudgeted_bytes(&self) -> u64 {
        let Placement { resident, pinned, .. } = &self.placement;
        self.streamed_bytes() - pinned.end.saturating_sub(pinned.start.max(*resident))
    }
}

impl Device {
    pub(super) fn load(&mut self, load: &Load) -> Result<()> {
        let shared = self.shared.clone();
        let activity =
            Activity { stage: "loading", partition: None, device: Some(self.index), circuit: Some(load.circuit.id) };
        let _ongoing = shared.loads.begin(activity);
        let _timer = load.job.as_ref().map(|job| job.stopwatch.start(Stage::DeviceLoad));
        let outcome = match self.circuits.get(&load.circuit.id) {
            Some(loaded) if loaded.file.id() == load.epoch.file.id() => self.continue_load(load.circuit.id),
            Some(_) => {
                self.unload(load.circuit.id);
                self.begin_load(load)
            }
            None => self.begin_load(load),
        };
        outcome.inspect_err(|error| shared.fall_back_if_file_is_bad(&load.circuit, &load.epoch, error))
    }

    /// Plans the circuit, evicts what the plan says, and takes the memory.
    fn begin_load(&mut self, Load { circuit, epoch, interrupted, .. }: &Load) -> Result<()> {
        let memory = self.backend().report()?.memory;
        let Plan { evicted, mut placement } = match self.plan(circuit, epoch.basis(), memory, interrupted) {
            Ok(plan) => plan,
            Err(reason) => {
                self.report(Event::Refused(reason));
                return Ok(());
            }
        };
        evicted.into_iter().for_each(|other| self.unload(other));

        let needs = self.needs(circuit, epoch.basis());
        let mut tables = self.shared.budget.reservation_for_parameters();
        if memory == DeviceMemory::Host {
            require!(tables.extend(needs.tables) == needs.tables, Memory, "memory.total_budget is used up");
        }
        let streamed = placement.resident..needs.bases();
        let host_copy = (!streamed.is_empty())
            .then(|| circuit.host_copies.get_or_create(epoch.basis(), &self.shared.budget))
            .flatten();
        placement.pinned = host_copy.as_ref().map_or(0..0, |copy| copy.grow_to(streamed));
        let shared_file = host_copy.as_ref().and_then(|copy| copy.file.try_clone().ok());

        let load_began = Instant::now();
        let prover = self.backend().load(&circuit.parameters.template, &epoch.file.source, &placement, shared_file)?;
        let loaded = LoadedCircuit {
            prover,
            circuit: circuit.clone(),
            file: epoch.file.clone(),
            needs,
            placement,
            host_copy,
            load_began,
            _memory: tables,
        };
        let placed =
            Event::Placed { resident_bytes: loaded.placement.resident, streamed_bytes: loaded.streamed_bytes() };
        self.circuits.insert(circuit.id, loaded);
        self.measure();
        self.report(placed);
        Ok(())
    }

    fn continue_load(&mut self, circuit: CircuitId) -> Result<()> {
        let device = self.index;
        let loaded = self.loaded(circuit);
        let Some(pinned_bytes) = loaded.prover.load_more()? else { return Ok(()) };
        tracing::info!(
            device,
            %circuit,
            seconds = loaded.load_began.elapsed().as_secs_f64(),
            resident_mib = loaded.placement.resident >> 20,
            streamed_mib = loaded.streamed_bytes() >> 20,
            "loaded the parameters"
        );
        if pinned_bytes < loaded.streamed_bytes() {
            tracing::warn!(
                device,
                "{} MiB of {circuit} fit neither the card nor pinned memory ({}): proofs will read them from the file, and be slower",
                (loaded.streamed_bytes() - pinned_bytes).div_ceil(1 << 20),
                if loaded.unbudgeted_bytes() > 0 { "see memory.total_budget" } else { "pinning was refused" }
            );
        }
        if pinned_bytes == 0 {
            loaded.host_copy = None;
        }
        self.measure();
        self.report(Event::Loaded { pinned_bytes });
        Ok(())
    }

    pub(super) fn unload(&mut self, circuit: CircuitId) {
        self.circuits.remove(&circuit);
        tracing::info!(device = self.index, %circuit, "unloaded the parameters");
        self.measure();
        self.report(Event::Unloaded(circuit));
    }

    /// The next task then loads the circuit again. If no new plan can be made, the old placement stays.
    pub(super) fn replan(&mut self, id: CircuitId) {
        let circuit = self.loaded(id).circuit.clone();
        let basis = self.loaded(id).file.source.basis;
        let Ok(plan) = self.backend().report().and_then(|report| self.plan(&circuit, basis, report.memory, &[])) else {
            return;
        };
        let budget_room = self.shared.budget.room_for_parameters();
        let old = self.loaded(id);
        if eviction::is_worth_reloading(
            &old.needs,
            old.placement.resident,
            old.unbudgeted_bytes(),
            &plan.placement,
            budget_room,
        ) {
            self.unload(id);
        }
    }

    /// Gathers the facts for the planner. A circuit that is on the device already is planned as if it had left.
    fn plan(
        &mut self,
        circuit: &Circuit,
        basis: Basis,
        memory: DeviceMemory,
        interrupted: &[CircuitId],
    ) -> Result<Plan> {
        let needs = self.needs(circuit, basis);
        let expected = self.expected_needs(circuit.id);
        let mut occupants: Vec<Occupant> =
            self.circuits.values().map(|loaded| self.occupant(loaded, circuit.id, interrupted)).collect();
        let allocated = eviction::occupied_bytes(&occupants);
        occupants.retain(|occupant| occupant.id != circuit.id);
        Planner { settings: &self.shared.settings, spec: &self.spec, memory }.plan(Request {
            id: circuit.id,
            needs: &needs,
            occupants,
            allocated,
            expected: &expected,
            budget_room: self.shared.budget.room_for_parameters(),
            already_pinned: circuit.host_copies.get(basis).map_or(0, |copy| copy.bytes()),
        })
    }

    fn occupant(&self, loaded: &LoadedCircuit, incoming: CircuitId, interrupted: &[CircuitId]) -> Occupant {
        let id = loaded.circuit.id;
        let usage = self.shared.circuits.usage(id);
        let unshared_copy = loaded.host_copy.as_ref().filter(|copy| Arc::strong_count(copy) == 1);
        Occupant {
            id,
            own_bytes: loaded.needs.tables + loaded.placement.resident,
            workspace: loaded.placement.workspace,
            host_bytes: unshared_copy.map_or(0, |copy| copy.bytes()),
            protection: Protection::of(
                id.kind,
                usage,
                interrupted.contains(&id),
                incoming.kind,
                self.shared.settings.min_idle,
            ),
            idle: usage.idle,
        }
    }

    /// Of the other circuits that this device will probably have to load.
    fn expected_needs(&mut self, incoming: CircuitId) -> Vec<Needs> {
        let mut expected = self.shared.circuits.recorded();
        expected.retain(|CachedCircuit { circuit, usage }| {
            let is_absent = circuit.id != incoming && !self.circuits.contains_key(&circuit.id);
            is_absent && self.spec.kinds.contains(&circuit.id.kind) && (usage.jobs > 0 || usage.is_preloaded)
        });
        expected.iter().map(|cached| self.needs(&cached.circuit, cached.circuit.selection.epoch().basis())).collect()
    }

    fn needs(&mut self, circuit: &Circuit, basis: Basis) -> Needs {
        if !self.needs.contains_key(&(circuit.id, basis)) {
            self.needs.insert((circuit.id, basis), self.backend().needs(&circuit.parameters.template, basis));
        }
        self.needs[&(circuit.id, basis)].clone()
    }
}
