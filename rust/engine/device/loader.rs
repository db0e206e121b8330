//! How circuits come onto a device and leave it.

use std::sync::Arc;
use std::time::Instant;

use super::{Device, InHand, PAUSE};
use crate::backend::{Backend, DeviceMemory, DeviceReport, Needs, Placement, Prover};
use crate::engine::circuits::Circuit;
use crate::engine::circuits::host_copy::HostCopy;
use crate::engine::host::budget::Reservation;
use crate::engine::host::pools::URGENCIES;
use crate::engine::planner::Offer;
use crate::engine::planner::eviction::{Hold, Plan, Tenant};
use crate::engine::report::recorder::Activity;
use crate::engine::scheduler::ATTEMPTS;
use crate::engine::scheduler::state::{Residence, Wish};
use crate::engine::scheduler::task::Rank;
use crate::failure::{Cause, Failure, Result, contain};
use crate::filecoin::{CircuitId, FileId, Kind, UsableFile};
use crate::groth16::Basis;

pub struct Resident {
    pub prover: Box<dyn Prover>,
    pub in_hand: Option<InHand>,
    pub residence: Residence,
    /// Its number among the device's loads.
    pub load: u64,
    circuit: Arc<Circuit>,
    workspace: u64,
    planned: Instant,
    host_copy: Option<Arc<HostCopy>>,
    /// What is streamed from the file because the budget had no room for it.
    unbudgeted: u64,
    /// For a device that works in the host's memory.
    _memory: Reservation,
}

impl Device {
    pub(super) fn load_more(&mut self, circuit: &Arc<Circuit>) {
        let (id, index, began) = (circuit.id, self.index, Instant::now());
        let activity = Activity { stage: "loading", partition: None, device: Some(index), circuit: Some(id) };
        let (epoch, file) = circuit.selection.current();
        let outcome = contain(Cause::Device, || {
            let _ongoing = self.shared.loads.begin(activity);
            self.load_step(circuit, &file)
        });
        outcome.as_ref().err().inspect(|error| self.shared.report_failure(circuit, epoch, error));
        self.shared.devices.with(|board| {
            if let Some(order) = board.orders.values_mut().find(|order| order.circuit.id == id) {
                order.setbacks.loading += began.elapsed();
            }
        });
        match outcome {
            Ok(Step::Partly) => {}
            Ok(Step::Loaded) => {
                self.failed_loads.remove(&id);
                self.show();
                self.shared.devices.change(|board| board.settle_wishes(index, Some(id), &Ok(())));
            }
            Ok(Step::NoRoom(reason)) => self.turn_down(id, reason),
            Err(error) if circuit.selection.is_over(epoch) => self.recover(id, &error),
            // A neighbour may have taken the planned room, or the worker may have crashed.
            Err(error) => {
                let failures = self.failed_loads.entry(id).or_default();
                *failures += 1;
                if *failures >= ATTEMPTS || !matches!(error.cause, Cause::Memory | Cause::Device) {
                    self.turn_down(id, error.clone().within(format_args!("loading {id}")));
                }
                self.recover(id, &error);
                if error.cause == Cause::Memory {
                    std::thread::sleep(PAUSE);
                }
            }
        }
    }

    fn turn_down(&mut self, circuit: CircuitId, reason: Failure) {
        tracing::warn!(device = self.index, %reason, "cannot load {circuit}");
        self.failed_loads.remove(&circuit);
        self.shared.devices.change(|board| board.turn_down(self.index, Some(circuit), &reason));
    }

    fn load_step(&mut self, circuit: &Arc<Circuit>, file: &UsableFile) -> Result<Step> {
        if self.residents.get(&circuit.id).is_some_and(|resident| resident.residence.file != file.id()) {
            self.unload(circuit.id);
        }
        let Some(resident) = self.residents.get_mut(&circuit.id) else {
            let report = self.backend().report()?;
            return match self.plan_for(circuit, file.source.basis, &report) {
                Ok(plan) => {
                    self.move_in(circuit, file, plan, report.memory == DeviceMemory::Host).map(|()| Step::Partly)
                }
                Err(reason) => Ok(Step::NoRoom(reason)),
            };
        };
        if resident.residence.pinned.is_some() {
            return Ok(Step::Loaded);
        }
        resident.residence.pinned = resident.prover.load_more()?;
        let Residence { resident: on_card, streamed, pinned: Some(pinned), .. } = resident.residence else {
            return Ok(Step::Partly);
        };
        let (device, circuit, seconds) = (self.index, circuit.id, resident.planned.elapsed().as_secs_f64());
        let (resident_mib, streamed_mib) = (on_card >> 20, streamed >> 20);
        tracing::info!(device, %circuit, seconds, resident_mib, streamed_mib, "loaded the parameters");
        if pinned < streamed {
            tracing::warn!(
                device,
                "{} MiB of {circuit} fit neither the card nor pinned memory ({}): proofs will read them from the file, and be slower",
                (streamed - pinned).div_ceil(1 << 20),
                if resident.unbudgeted > 0 { "see memory.total_budget" } else { "pinning was refused" }
            );
        }
        resident.host_copy.take_if(|_| pinned == 0);
        Ok(Step::Loaded)
    }

    fn backend(&self) -> &dyn Backend {
        self.backend.as_deref().expect("the board gives work only to a device that is open")
    }

    fn needs_of(&mut self, circuit: &Circuit, basis: Basis) -> Needs {
        if !self.needs.contains_key(&(circuit.id, basis)) {
            self.needs.insert((circuit.id, basis), self.backend().needs(&circuit.parameters.template, basis));
        }
        self.needs[&(circuit.id, basis)].clone()
    }

    fn tenant(&self, resident: &Resident, newcomer: CircuitId) -> Tenant {
        let (id, demand) = (resident.circuit.id, self.shared.residency.demand(resident.circuit.id));
        let hold = if id.kind == Kind::WinningPoSt {
            Hold::Forever
        } else if demand.jobs == 0 && !demand.is_preloaded && demand.idle >= self.shared.settings.min_idle {
            Hold::Idle
        } else if resident.in_hand.is_some() || id.kind.is_post() || newcomer.kind == Kind::WinningPoSt {
            Hold::Firm
        } else {
            Hold::Recent
        };
        let own_copy = resident.host_copy.as_ref().filter(|copy| Arc::strong_count(copy) == 1);
        Tenant {
            id,
            bytes: self.needs[&(id, resident.residence.file.basis)].tables + resident.residence.resident,
            workspace: resident.workspace,
            host_bytes: own_copy.map_or(0, |copy| copy.bytes()),
            hold,
            idle: demand.idle,
        }
    }

    /// As if the circuit were not there yet. The error is a refusal, which a retry would not change.
    fn plan_for(&mut self, circuit: &Circuit, basis: Basis, report: &DeviceReport) -> Result<Plan> {
        let (id, needs) = (circuit.id, self.needs_of(circuit, basis));
        let mut tenants: Vec<Tenant> = self.residents.values().map(|resident| self.tenant(resident, id)).collect();
        let workspace = tenants.iter().map(|tenant| tenant.workspace).max().unwrap_or(0);
        let held = workspace + tenants.iter().map(|tenant| tenant.bytes).sum::<u64>();
        tenants.retain(|tenant| tenant.id != id);

        let mut expected = self.shared.residency.ready();
        expected.retain(|(other, demand)| {
            let is_absent = other.id != id && !self.residents.contains_key(&other.id);
            is_absent && self.spec.kinds.contains(&other.id.kind) && (demand.jobs > 0 || demand.is_preloaded)
        });
        let expected: Vec<Needs> =
            expected.iter().map(|(other, _)| self.needs_of(other, other.selection.epoch().file.basis)).collect();

        let offer = Offer { settings: &self.shared.settings, spec: &self.spec, report };
        let room = offer.room(held, self.shared.budget.room_to_keep(), circuit.host_bytes_in(basis));
        offer.plan((id, &needs), room, tenants, &expected)
    }

    fn move_in(&mut self, circuit: &Arc<Circuit>, file: &UsableFile, plan: Plan, is_on_host: bool) -> Result<()> {
        let (Plan { leaving, placement }, basis) = (plan, file.source.basis);
        for tenant in leaving {
            self.unload(tenant);
        }
        let (budget, needs, parameters) = (&self.shared.budget, &self.needs[&(circuit.id, basis)], &circuit.parameters);
        let mut memory = budget.keep();
        require!(!is_on_host || memory.extend(needs.tables) == needs.tables, Memory, "memory.total_budget is used up");

        let streamed = placement.resident..needs.bases();
        let residence = Residence {
            file: file.id(),
            resident: streamed.start,
            streamed: streamed.end - streamed.start,
            pinned: None,
        };
        let host_copy = (!streamed.is_empty()).then(|| circuit.host_copy(basis, budget)).flatten();
        let pinned = host_copy.as_ref().map_or(0..0, |copy| copy.cover(streamed.clone()));
        let unbudgeted = residence.streamed - pinned.end.saturating_sub(pinned.start.max(streamed.start));
        let placement = Placement { pinned, ..placement };
        let shared_copy = host_copy.as_ref().and_then(|copy| copy.file.try_clone().ok());
        let (planned, workspace) = (Instant::now(), placement.workspace);
        let prover = self.backend().load(&parameters.template, &file.source, &placement, shared_copy)?;

        self.loads += 1;
        let (in_hand, load, circuit) = (None, self.loads, circuit.clone());
        // If its orders go to other devices, the load is finished when there is nothing else to do.
        let rank = Rank { urgency: URGENCIES, ticket: load, serial: 0 };
        let wish = Wish { rank, circuit: circuit.clone(), reply: None };
        self.shared.devices.with(|board| board.seats[self.index].wishes.push(wish));
        let resident = Resident {
            prover,
            in_hand,
            residence,
            load,
            circuit,
            workspace,
            planned,
            host_copy,
            unbudgeted,
            _memory: memory,
        };
        self.residents.insert(resident.circuit.id, resident);
        self.show();
        Ok(())
    }

    /// Unloads a sealing circuit that was placed in hard times, if a new plan would pay for its load.
    pub(super) fn moves_to_better_room(&mut self, id: CircuitId) -> bool {
        let Some(resident) = self.residents.get_mut(&id) else { return false };
        let Residence { file: FileId { basis, .. }, resident: on_card, streamed, .. } = resident.residence;
        if id.kind.is_post() || streamed == 0 || resident.planned.elapsed() < self.shared.settings.replan_time {
            return false;
        }
        resident.planned = Instant::now();
        let circuit = resident.circuit.clone();
        let plan = self.backend().report().and_then(|report| self.plan_for(&circuit, basis, &report));
        let Ok(Plan { placement, .. }) = plan else { return false };
        let (h, unbudgeted) = (self.needs[&(id, basis)].h, self.residents[&id].unbudgeted);
        let could_pin = (1..=self.shared.budget.room_to_keep()).contains(&unbudgeted);
        let is_better =
            (on_card < h && placement.resident >= h) || placement.resident == on_card + streamed || could_pin;
        is_better && self.unload(id)
    }

    /// Whether it was there. A task in hand goes back to the queue.
    pub(super) fn unload(&mut self, circuit: CircuitId) -> bool {
        let Some(mut resident) = self.residents.remove(&circuit) else { return false };
        let is_to_finish = |wish: &Wish| wish.circuit.id == circuit && wish.rank.urgency == URGENCIES;
        self.shared.devices.change(|board| {
            board.orders.extend(resident.in_hand.take().map(|task| (task.rank, task.order)));
            board.seats[self.index].wishes.retain(|wish| !is_to_finish(wish));
            board.seats[self.index].view.circuits.remove(&circuit);
        });
        drop(resident);
        tracing::info!(device = self.index, %circuit, "unloaded the parameters");
        self.show();
        true
    }
}

enum Step {
    Partly,
    Loaded,
    NoRoom(Failure),
}
