//! How circuits come onto a device, change their share of it and leave it. The planner decides the shares.
//!
//! A circuit first gets its tables, then a placement, and then the segments that the placement keeps on the device.

use std::sync::Arc;

use super::Device;
use crate::backend::{CachedSegment, DeviceMemory, Needs, Placement, Prover, WorkspaceSize};
use crate::engine::circuits::Circuit;
use crate::engine::planner::Planner;
use crate::engine::planner::eviction::{self, Incoming, Occupant, Plan, Protection};
use crate::engine::report::recorder::Activity;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Event, Load};
use crate::failure::{Cause, Result};
use crate::filecoin::CircuitId;

/// A circuit that has its tables on the device, or is getting them.
pub struct LoadedCircuit {
    pub prover: Box<dyn Prover>,
    circuit: Arc<Circuit>,
    needs: Arc<Needs>,
    placement: Placement,
    has_tables: bool,
}

impl Device {
    /// Makes room for the whole circuit, and has the back end begin its tables.
    pub(super) fn load(&mut self, load: &Load) -> Result<()> {
        let Load { circuit, tenure, .. } = load;
        self.timed(load, |device| {
            // It is there only if it has another file.
            if device.circuits.contains_key(&circuit.id) {
                device.unload(circuit.id);
            }
            let needs = device.needs(load);
            let memory = device.backend().report()?.memory;
            match device.plan(load, &needs, memory) {
                Ok(plan) => device.concede(&plan)?,
                Err(reason) => return Ok(Event::Refused(reason)),
            }
            let loaded = LoadedCircuit {
                prover: device.backend().load(
                    &circuit.parameters.template,
                    &tenure.file.bases,
                    &device.shared.cache_memory,
                )?,
                circuit: circuit.clone(),
                needs: needs.clone(),
                placement: Placement::default(),
                has_tables: false,
            };
            device.circuits.insert(circuit.id, loaded);
            Ok(Event::LoadBegun(needs))
        })
    }

    /// Gives the circuit a workspace and room for resident bases or, if it has those, looks for better ones.
    pub(super) fn place(&mut self, load: &Load) -> Result<()> {
        let id = load.circuit.id;
        self.timed(load, |device| {
            let loaded = device.loaded(id);
            loaded.has_tables = loaded.has_tables || loaded.prover.has_tables()?;
            if !loaded.has_tables {
                return Ok(Event::NotYet);
            }
            let needs = loaded.needs.clone();
            let old = loaded.placement;
            let plan = match (device.plan(load, &needs, device.backend().report()?.memory), old.workspace) {
                (Ok(plan), WorkspaceSize::None) => plan,
                (Err(reason), WorkspaceSize::None) => return Ok(Event::Refused(reason)),
                (Ok(plan), _) if eviction::is_improvement(&needs, &old, &plan.placement) => plan,
                _ => return Ok(Event::Unchanged),
            };
            // The other circuits go on while the cache makes room.
            if plan.placement.workspace.is_compact() {
                device.spill.resize(device.spill.bytes().max(needs.workspace.compact_host_bytes));
                if !device.spill.is_cleared() {
                    return Ok(Event::NotYet);
                }
            }
            device.concede(&plan)?;
            let missing = device.set_placement(id, plan.placement)?;
            device.trim_spill();
            Ok(Event::Placed { placement: plan.placement, missing })
        })
    }

    pub(super) fn fill(&mut self, load: &Load, offered: &[CachedSegment]) -> Result<()> {
        self.timed(load, |device| device.loaded(load.circuit.id).prover.load_segments(offered).map(Event::Filled))
    }

    pub(super) fn vacate(&mut self, circuit: CircuitId) -> Result<()> {
        tracing::info!(device = self.index, %circuit, "the unused circuit gives back its memory");
        self.shrink(circuit, Placement::default())
    }

    pub(super) fn unload(&mut self, circuit: CircuitId) {
        self.circuits.remove(&circuit);
        tracing::info!(device = self.index, %circuit, "unloaded the parameters");
        self.measure();
        self.report(Event::Unloaded(circuit));
    }

    /// Counts `step` as loading, and reports the event that it ends in.
    fn timed(&mut self, load: &Load, step: impl FnOnce(&mut Self) -> Result<Event>) -> Result<()> {
        let shared = self.shared.clone();
        let activity =
            Activity { stage: "loading", partition: None, device: Some(self.index), circuit: Some(load.circuit.id) };
        let event = {
            let _ongoing = shared.loads.begin(activity);
            let _timer = load.job.as_ref().map(|job| job.stopwatch.start(Stage::DeviceLoad));
            step(self)?
        };
        self.report(event);
        Ok(())
    }

    fn concede(&mut self, plan: &Plan) -> Result<()> {
        for &(circuit, kept) in &plan.concessions {
            match kept {
                _ if !self.circuits.contains_key(&circuit) => {}
                Some(placement) => self.shrink(circuit, placement)?,
                None => self.unload(circuit),
            }
        }
        Ok(())
    }

    fn shrink(&mut self, circuit: CircuitId, placement: Placement) -> Result<()> {
        match self.set_placement(circuit, placement) {
            Ok(missing) => self.report(Event::Shrunk { circuit, placement, missing }),
            // Another program has taken the room between the freeing of a vector and its new allocation.
            Err(error) if error.cause == Cause::Memory => self.unload(circuit),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns the segments that the circuit must now load.
    fn set_placement(&mut self, circuit: CircuitId, placement: Placement) -> Result<Vec<usize>> {
        let loaded = self.loaded(circuit);
        let missing = loaded.prover.place(&placement)?;
        loaded.placement = placement;
        self.measure();
        Ok(missing)
    }

    /// Gives back what the device's compact workspace, if it has one, does not need.
    pub(super) fn trim_spill(&mut self) {
        let compact = self.circuits.values().find(|loaded| loaded.placement.workspace.is_compact());
        self.spill.resize(compact.map_or(0, |loaded| loaded.needs.workspace.compact_host_bytes));
    }

    pub(super) fn planner(&self, memory: DeviceMemory) -> Planner<'_> {
        Planner { settings: &self.shared.settings, spec: &self.spec, memory }
    }

    /// Gathers the facts for the planner.
    fn plan(&self, Load { circuit, interrupted, .. }: &Load, needs: &Needs, memory: DeviceMemory) -> Result<Plan> {
        let shared = &self.shared;
        let occupant = |loaded: &LoadedCircuit| {
            let id = loaded.circuit.id;
            let usage = shared.circuits.usage(id);
            let protection = Protection::of(id.kind, usage, interrupted.contains(&id), shared.settings.min_idle);
            Occupant { id, needs: loaded.needs.clone(), placement: loaded.placement, protection, idle: usage.idle }
        };
        let occupants = self.circuits.values().filter(|loaded| loaded.circuit.id != circuit.id).map(occupant);
        let allocated = self.circuits.values().map(|loaded| loaded.needs.occupied(&loaded.placement)).sum();
        let resident = self.circuits.get(&circuit.id).map_or(0, |loaded| loaded.placement.resident);
        let has_spill = shared.budget.plan().has_spill(self.index, &circuit.footprint);
        self.planner(memory).plan(
            Incoming { id: circuit.id, needs, resident, has_spill },
            occupants.collect(),
            allocated,
        )
    }

    fn needs(&mut self, Load { circuit, tenure, .. }: &Load) -> Arc<Needs> {
        let key = (circuit.id, tenure.basis());
        if !self.needs.contains_key(&key) {
            self.needs.insert(key, Arc::new(self.backend().needs(&circuit.parameters.template, &tenure.file.bases)));
        }
        self.needs[&key].clone()
    }
}
