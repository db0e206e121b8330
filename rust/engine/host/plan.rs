//! The memory plan: how the budget is divided. It is a pure function of the settings, the devices and the circuits.
//!
//! Every quota is granted in full or not at all, so work that has its quota can always end, and needs nothing of
//! another kind's. The quotas are granted in one fixed order, up to the first that does not fit. So more RAM or more
//! VRAM never admits less.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Footprint;
use crate::engine::policy::{Policy, Retention, Urgency};
use crate::engine::settings::Settings;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind, Statement};

/// A request may take this fraction of its kind's quota, so that no one sender can fill it.
const REQUESTS_PER_QUOTA: u64 = 2;

/// What the plan knows of a device.
#[derive(Clone, Debug)]
pub struct Capacity {
    pub kinds: Vec<Kind>,
    /// What circuits may take of the card beside the reserve. `None` for the CPU back end.
    pub vram: Option<u64>,
    /// What they could take with the reserve, if no other program used the card.
    pub most_vram: u64,
}

/// All sizes are in bytes.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MemoryPlan {
    /// The circuits that fit.
    pub shares: BTreeMap<CircuitId, Share>,
    /// Why the other circuits do not fit.
    pub refusals: BTreeMap<CircuitId, Failure>,
    /// For the requests of each kind, from their first bytes to the end of their jobs.
    pub requests: BTreeMap<Kind, u64>,
    /// By device. One without a spill gets no compact workspace.
    pub spills: Vec<u64>,
    /// By urgency, what the cache never borrows: one request and one batch of each PoSt.
    pub set_aside: [u64; Urgency::ALL.len()],
}

/// One circuit's quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// For as long as it is loaded: its template, its CPU backup, and its tables on the CPU back end.
    pub loaded_bytes: u64,
    /// How many batches may hold their witnesses at once.
    pub permits: usize,
}

/// A plan in the making.
struct Draft<'a> {
    settings: &'a Settings,
    devices: &'a [Capacity],
    /// In the order in which they are admitted.
    circuits: Vec<(CircuitId, Footprint)>,
    /// The sum of all that has been asked for, whether or not it was granted.
    asked: u64,
    asked_spills: Vec<u64>,
    plan: MemoryPlan,
}

impl MemoryPlan {
    /// `circuits` are those that have parameter files.
    pub fn new(settings: &Settings, devices: &[Capacity], circuits: &BTreeMap<CircuitId, Footprint>) -> Self {
        let is_taken = |kind| settings.has_cpu_backup_for(kind) || devices.iter().any(|it| it.kinds.contains(&kind));
        let mut circuits: Vec<_> =
            circuits.iter().map(|(&id, &it)| (id, it)).filter(|it| is_taken(it.0.kind)).collect();
        circuits.sort_by_key(|(id, _)| (Policy::of(id.kind).urgency, id.size));
        let spills = vec![0; devices.len()];
        let mut draft = Draft {
            settings,
            devices,
            circuits,
            asked: settings.planned_cache_floor(),
            asked_spills: spills.clone(),
            plan: Self { spills, ..Self::default() },
        };
        draft.admit_circuits();
        draft.add_spills(|draft, device, id| !draft.has_full_workspace(device, id));
        draft.add_permits(2..=2);
        // Other programs may yet take so much of a large card that it needs one, and a PoSt cannot wait for them.
        draft.add_spills(|draft, device, id| {
            Policy::of(id.kind).has_deadline && draft.largest_taker(id.kind) == Some(device)
        });
        draft.add_permits(3..=usize::MAX);
        draft.add_requests();
        draft.add_spills(|_, _, _| true);
        draft.plan
    }

    /// Fails, with the numbers, if the circuit has files and does not fit.
    pub fn require(&self, id: CircuitId) -> Result<()> {
        self.refusals.get(&id).cloned().map_or(Ok(()), Err)
    }

    /// A circuit that has lost its share to a later plan keeps one permit, for the jobs that it has.
    pub fn permits(&self, id: CircuitId) -> usize {
        self.shares.get(&id).map_or(1, |share| share.permits)
    }

    /// Whether a circuit may have a compact workspace on the device.
    pub fn has_spill(&self, device: usize, footprint: &Footprint) -> bool {
        (1..=self.spills[device]).contains(&footprint.spill)
    }

    pub fn request_quota(&self, kind: Kind) -> u64 {
        self.requests.get(&kind).copied().unwrap_or(0)
    }

    /// Fails unless the kind's quota has room for a request that takes `bytes` to read.
    pub fn require_room_for_request(&self, kind: Kind, bytes: u64) -> Result<()> {
        let most = self.request_quota(kind) / REQUESTS_PER_QUOTA;
        if bytes <= most {
            return Ok(());
        }
        if self.shares.keys().all(|id| id.kind != kind) && most == 0 {
            let refusal = self.refusals.iter().find(|(id, _)| id.kind == kind).map(|(_, refusal)| refusal.clone());
            return Err(refusal
                .unwrap_or_else(|| failure!(Parameters, "this host has no files or no card for {}", kind.name())));
        }
        Err(lasting(failure!(
            Memory,
            "reading the request takes {} MiB of RAM, and memory.total_budget allows a {} request {}",
            bytes.div_ceil(1 << 20),
            kind.name(),
            most >> 20
        )))
    }
}

impl Draft<'_> {
    /// Once this has returned false, it always will.
    fn ask(&mut self, bytes: u64) -> bool {
        self.asked += bytes;
        self.asked <= self.settings.budget
    }

    fn ask_for_spill(&mut self, device: usize, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.asked_spills[device]);
        self.asked_spills[device] += more;
        self.ask(more)
    }

    /// Each circuit gets the least with which it can prove, the PoSts first.
    fn admit_circuits(&mut self) {
        let mut asked_requests = BTreeMap::<Kind, u64>::new();
        for (id, footprint) in self.circuits.clone() {
            let request = reading_bytes(&footprint);
            let requests = asked_requests.entry(id.kind).or_default();
            let more_requests = (REQUESTS_PER_QUOTA * request).saturating_sub(*requests);
            *requests += more_requests;
            let spilling = self.largest_taker(id.kind).filter(|&device| !self.has_full_workspace(device, id));
            if let Some(device) = spilling {
                self.ask_for_spill(device, footprint.spill);
            }

            let loaded_bytes = self.loaded_bytes(id, &footprint);
            if !self.ask(loaded_bytes + footprint.batch() + more_requests) {
                self.plan.refusals.insert(id, self.refusal(id));
                continue;
            }
            // Its RAM stays asked for, or a larger card could cost a later circuit its share.
            if let Err(refusal) = self.require_large_enough_card(id, &footprint) {
                self.plan.refusals.insert(id, refusal);
                continue;
            }
            self.plan.shares.insert(id, Share { loaded_bytes, permits: 1 });
            self.plan.requests.insert(id.kind, *requests);
            self.plan.spills.clone_from(&self.asked_spills);
            let Policy { urgency, has_deadline, .. } = Policy::of(id.kind);
            let set_aside = &mut self.plan.set_aside[urgency as usize];
            *set_aside = (*set_aside).max(if has_deadline { request + footprint.batch() } else { 0 });
        }
    }

    /// Each card gets the largest spill among the circuits for which `is_due` holds on it.
    fn add_spills(&mut self, is_due: impl Fn(&Self, usize, CircuitId) -> bool) {
        for (id, footprint) in self.circuits.clone() {
            for device in self.takers(id.kind).collect::<Vec<_>>() {
                let is_due = self.devices[device].vram.is_some() && is_due(self, device, id);
                if is_due && self.ask_for_spill(device, footprint.spill) {
                    self.plan.spills[device] = self.asked_spills[device];
                }
            }
        }
    }

    /// The circuits take turns at getting one more permit, with one more request, until each has all that it can use.
    fn add_permits(&mut self, rounds: RangeInclusive<usize>) {
        let most = |draft: &Self, kind| draft.takers(kind).count() + 1 + Policy::of(kind).streaming_permits;
        let last = Kind::ALL.map(|kind| most(self, kind)).into_iter().max();
        for permits in rounds.take_while(|&permits| Some(permits) <= last) {
            for (id, footprint) in self.circuits.clone() {
                if permits <= most(self, id.kind) && self.ask(footprint.batch() + reading_bytes(&footprint)) {
                    self.plan.shares.entry(id).and_modify(|share| share.permits = permits);
                    *self.plan.requests.entry(id.kind).or_default() += reading_bytes(&footprint);
                }
            }
        }
    }

    /// Each kind in turn gets what is left, up to the operator's limit. PoRep is first, since its requests vary most.
    fn add_requests(&mut self) {
        let largest = Statement::reading_bytes(self.settings.max_request_bytes);
        let limit = Statement::reading_bytes(self.settings.max_queued_bytes).max(REQUESTS_PER_QUOTA * largest);
        for kind in [Kind::PoRep, Kind::WindowPoSt, Kind::Snap, Kind::WinningPoSt] {
            let wanted = limit.saturating_sub(self.plan.request_quota(kind));
            *self.plan.requests.entry(kind).or_default() += wanted.min(self.settings.budget.saturating_sub(self.asked));
            self.ask(wanted);
        }
    }

    fn takers(&self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).filter(move |&device| self.devices[device].kinds.contains(&kind))
    }

    fn largest_taker(&self, kind: Kind) -> Option<usize> {
        self.takers(kind).max_by_key(|&device| self.devices[device].vram)
    }

    fn loaded_bytes(&self, id: CircuitId, footprint: &Footprint) -> u64 {
        let on_cpus = self.takers(id.kind).filter(|&device| self.devices[device].vram.is_none()).count() as u64;
        let has_backup = self.settings.has_cpu_backup_for(id.kind);
        let backup = if has_backup { footprint.backup(self.settings.backup_threads) } else { 0 };
        footprint.template + backup + on_cpus * footprint.host_tables
    }

    /// Whether the device has room for one, beside the circuits that never leave it.
    fn has_full_workspace(&self, device: usize, id: CircuitId) -> bool {
        let Capacity { kinds, vram, .. } = &self.devices[device];
        let stays = |kind| kinds.contains(&kind) && Policy::of(kind).retention == Retention::Permanent;
        let needed = self.circuits.iter().filter(|(other, _)| *other == id || stays(other.kind));
        vram.is_none_or(|vram| needed.map(|(_, footprint)| footprint.vram).sum::<u64>() <= vram)
    }

    fn require_large_enough_card(&self, id: CircuitId, footprint: &Footprint) -> Result<()> {
        let largest = self.takers(id.kind).map(|device| self.devices[device].most_vram).max().unwrap_or(0);
        if footprint.least_vram <= largest || self.settings.has_cpu_backup_for(id.kind) {
            return Ok(());
        }
        let [least, largest] = [footprint.least_vram >> 20, largest >> 20];
        Err(lasting(failure!(
            Memory,
            "{id} needs at least {least} MiB of VRAM, and the largest card for it can give {largest}, within any gpus.vram_limit"
        )))
    }

    fn refusal(&self, id: CircuitId) -> Failure {
        let earlier: Vec<_> = self.circuits.iter().map(|it| it.0).take_while(|&other| other != id).collect();
        let beside =
            if earlier.is_empty() { String::new() } else { format!(" with {}", CircuitId::join(&earlier, ", ")) };
        lasting(failure!(
            Memory,
            "{id} needs {} MiB of RAM{beside}, and the budget (memory.total_budget) is {}",
            self.settings.budget_for(self.asked - self.settings.planned_cache_floor()).div_ceil(1 << 20),
            self.settings.budget >> 20
        ))
    }
}

fn reading_bytes(footprint: &Footprint) -> u64 {
    Statement::reading_bytes(footprint.request as usize)
}

fn lasting(failure: Failure) -> Failure {
    Failure { is_lasting: true, ..failure }
}
