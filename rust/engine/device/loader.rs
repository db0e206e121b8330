//! How circuits come onto a device, change their share of it and leave it. The planner decides the shares.
//!
//! A circuit first gets its tables, then a placement, and then the segments that the placement keeps on the device.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Device;
use crate::backend::{CachedSegment, DeviceMemory, Needs, Placement, Prover, WorkspaceSize};
use crate::engine::circuits::Circuit;
use crate::engine::host::Reservation;
use crate::engine::planner::Planner;
use crate::engine::planner::eviction::{self, Incoming, Occupant, Plan, Protection};
use crate::engine::policy::Policy;
use crate::engine::report::recorder::Activity;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Event, Load};
use crate::failure::{Cause, Result};
use crate::filecoin::CircuitId;
use crate::groth16::MAX_BATCH;

/// How long each of a load's attempts waits for RAM that it cannot displace, such as that of more urgent work.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(300);

/// A circuit that has its tables on the device, or is getting them.
pub struct LoadedCircuit {
    pub prover: Box<dyn Prover>,
    circuit: Arc<Circuit>,
    needs: Arc<Needs>,
    placement: Placement,
    has_tables: bool,
    /// The tables of a device that works in the host's memory.
    _table_memory: Option<Reservation>,
    /// The part of a compact workspace that is on the host.
    workspace_memory: Option<Claim>,
}

struct Claim {
    memory: Reservation,
    made: Instant,
}

impl Device {
    /// Makes room for the whole circuit, and has the back end begin its tables.
    pub(super) fn load(&mut self, load: &Load) -> Result<()> {
        let Load { circuit, epoch, .. } = load;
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
            let mut table_memory =
                (memory == DeviceMemory::Host).then(|| device.claim(circuit.id, needs.tables, 0)).transpose()?;
            // Such a device streams nothing, so the cache stays within its floor and is never in the way.
            require!(
                table_memory.as_mut().is_none_or(Reservation::try_grant),
                Memory,
                "memory.total_budget is used up"
            );

            let loaded = LoadedCircuit {
                prover: device.backend().load(
                    &circuit.parameters.template,
                    &epoch.file.bases,
                    &device.shared.cache_memory,
                )?,
                circuit: circuit.clone(),
                needs: needs.clone(),
                placement: Placement::default(),
                has_tables: false,
                _table_memory: table_memory,
                workspace_memory: None,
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
            if matches!(plan.placement.workspace, WorkspaceSize::Compact(_))
                && !device.get_workspace_memory(id, &plan)?
            {
                return Ok(Event::NotYet);
            }
            device.concede(&plan)?;
            device.set_placement(id, plan.placement).map(|missing| Event::Placed { placement: plan.placement, missing })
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
        loaded.workspace_memory.take_if(|_| !matches!(placement.workspace, WorkspaceSize::Compact(_)));
        self.measure();
        Ok(missing)
    }

    /// Claims the host's part of a compact workspace, and says whether it has been granted. Meanwhile the other circuits
    /// keep their memory and go on, unless it is their own such part that the plan takes.
    fn get_workspace_memory(&mut self, circuit: CircuitId, plan: &Plan) -> Result<bool> {
        // A circuit whose turn has passed while it waited for its own workspace claims again at its next turn.
        for other in self.circuits.values_mut().filter(|other| other.circuit.id != circuit) {
            other.workspace_memory.take_if(|_| other.placement.workspace == WorkspaceSize::None);
        }
        for &(other, kept) in &plan.concessions {
            let loses_workspace = kept.is_none_or(|kept| kept.workspace == WorkspaceSize::None);
            let loaded = self.loaded(other);
            if loses_workspace && loaded.workspace_memory.is_some() {
                let placement = Placement { workspace: WorkspaceSize::None, ..loaded.placement };
                self.shrink(other, placement)?;
            }
        }
        let partitions = if Policy::of(circuit.kind).has_deadline { 1 } else { MAX_BATCH };
        let batch_bytes = self.shared.files.batch_bytes(&self.circuits[&circuit].circuit, partitions);
        let loaded = self.loaded(circuit);
        let bytes = loaded.needs.workspace.compact_host_bytes;
        let mut claim = match loaded.workspace_memory.take() {
            Some(claim) => claim,
            None => Claim { memory: self.claim(circuit, bytes, batch_bytes)?, made: Instant::now() },
        };
        let is_granted = claim.memory.try_grant();
        let is_in_time = is_granted || claim.made.elapsed() < CLAIM_TIMEOUT;
        require!(is_in_time, Memory, "other jobs hold the RAM that a compact workspace needs (memory.total_budget)");
        self.loaded(circuit).workspace_memory = Some(claim);
        Ok(is_granted)
    }

    fn claim(&self, circuit: CircuitId, bytes: u64, batch_bytes: u64) -> Result<Reservation> {
        let purpose = format!("proving {circuit} on this device");
        self.shared.budget.claim(Policy::of(circuit.kind).urgency, bytes, batch_bytes, &purpose)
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
        let budget_room = shared.budget.room_for_circuits();
        let planner = Planner { settings: &shared.settings, spec: &self.spec, memory, budget_room };
        planner.plan(Incoming { id: circuit.id, needs, resident }, occupants.collect(), allocated)
    }

    fn needs(&mut self, Load { circuit, epoch, .. }: &Load) -> Arc<Needs> {
        let key = (circuit.id, epoch.basis());
        if !self.needs.contains_key(&key) {
            self.needs.insert(key, Arc::new(self.backend().needs(&circuit.parameters.template, &epoch.file.bases)));
        }
        self.needs[&key].clone()
    }
}
