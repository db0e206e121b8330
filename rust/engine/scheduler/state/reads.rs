//! What the reader does next, and what follows from its reports.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::State;
use super::agenda::{Goal, Item};
use super::device::{CurrentMove, DeviceState, PlacedCircuit, Unload};
use crate::engine::circuits::Tenure;
use crate::engine::policy::{Policy, Retention, Urgency};
use crate::engine::scheduler::cache::Demand;
use crate::engine::scheduler::messages::{Next, ReaderMove};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;
use crate::groth16::{FileIdentity, Msm, Work};

/// How soon, within its urgency, an item's segments will be used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Begun,
    /// Its segments are all there, and it may go ahead of the queue to make use of them.
    ReadyBitSum,
    /// A batch's wide sums count as its last, since they wait for all of the load that the bit sums follow.
    Queued {
        position: usize,
        is_wide_sums: bool,
    },
}

impl State {
    pub fn next_for_reader(&mut self, now: Instant) -> Next<ReaderMove> {
        self.cache.drop_unused_files();
        self.settle();
        self.register_files(now);
        self.cache.next(&self.demand(), now)
    }

    pub fn read_ended(&mut self, buffer: usize, outcome: Result<()>, now: Instant) {
        self.cache.read_ended(buffer, outcome, now);
    }

    pub fn buffer_freed(&mut self, buffer: usize) {
        self.cache.buffer_freed(buffer);
    }

    pub fn forget_segments(&mut self, circuit: CircuitId) {
        self.cache.forget(circuit);
    }

    pub fn set_stalled_files(&mut self, files: BTreeSet<FileIdentity>) {
        self.cache.set_stalled_files(files);
        self.settle();
    }

    /// For a bad file that no other can replace. Its tasks and preloads fail, and its circuit leaves the devices.
    pub fn file_failed(&mut self, tenure: &Tenure, error: &Failure) {
        let tasks = self.tasks.values_mut().filter(|task| task.assignment.tenure.id == tenure.id);
        tasks.for_each(|task| task.end(Err(error.clone())));
        self.queue
            .settle_preloads(|preload| (!preload.circuit.selection.has_ended(tenure)).then(|| Err(error.clone())));
        for device in &mut self.devices {
            let placed = device.circuits.values().filter(|placed| placed.tenure.id == tenure.id);
            device.unloads.extend(placed.map(|placed| Unload { circuit: placed.circuit.id, reply: None }));
        }
        self.cache.forget_file(tenure.id);
        self.settle();
    }

    /// The cache keeps the segments that any device streams, and also resident ones that are likely to leave VRAM
    /// and come back. A circuit that no device has placed keeps what it last did, which at first is nothing.
    fn register_files(&mut self, now: Instant) {
        let mut files = BTreeMap::new();
        for device in &self.devices {
            for placed in device.circuits.values() {
                let first = if self.may_lose_vram(device, placed, now) { 0 } else { placed.placement.resident };
                let (_, firsts) = files.entry(placed.tenure.id).or_insert((placed, Vec::new()));
                firsts.extend((!placed.is_making_tables()).then_some(first));
            }
        }
        for (placed, firsts) in files.into_values() {
            self.cache.register(&placed.circuit, &placed.tenure, firsts.into_iter().min(), now);
        }
    }

    /// Whether a circuit is likely to lose its resident bases: to `release_after`, or to another sealing circuit
    /// whose `h` does not fit beside its own.
    fn may_lose_vram(&self, device: &DeviceState, placed: &PlacedCircuit, now: Instant) -> bool {
        let is_sealing = |placed: &PlacedCircuit| !Policy::of(placed.circuit.id.kind).has_deadline;
        let lacks_h = |placed: &PlacedCircuit| placed.placement.resident < placed.needs.segments.of(Msm::H).end;
        let is_rival = |other: &PlacedCircuit| {
            let is_in_use = now - other.last_used < self.min_idle;
            other.circuit.id != placed.circuit.id
                && is_sealing(other)
                && is_in_use
                && (lacks_h(other) || lacks_h(placed))
        };
        let can_stream = placed.needs.all_bases() > 0;
        let is_released =
            self.release_after.is_some() && Policy::of(placed.circuit.id.kind).retention != Retention::Permanent;
        can_stream && (is_released || (is_sealing(placed) && device.circuits.values().any(is_rival)))
    }

    /// All devices' work in one order, so that work which cannot run soon takes no buffers from work which can. Work
    /// that can run comes first, then work whose device has more urgent work, then work whose tables are being made, and
    /// last work whose file has stalled.
    fn demand(&self) -> Demand {
        let mut items = Vec::new();
        for (index, device) in self.devices.iter().enumerate() {
            let agenda = self.agenda(index);
            // A WinningPoSt ends so soon that the device's other work keeps its place, and so its cached segments.
            let occupies_device = |item: &&Item| item.urgency != Urgency::Winning && !self.is_held_up(item);
            let most_urgent = agenda.iter().find(occupies_device).map(|item| item.urgency);
            for item in agenda {
                let Some(placed) = device.placed(item.circuit.id, &item.tenure) else { continue };
                let is_device_busy = most_urgent.is_some_and(|urgency| urgency < item.urgency);
                let obstacles = (self.is_held_up(&item), placed.is_making_tables(), is_device_busy);
                let order = (obstacles, item.urgency, self.turn(&item, placed));
                items.push((order, item, placed));
            }
        }
        items.sort_by_key(|&(order, ..)| order);

        let mut demand = Demand::default();
        for (_, Item { goal, tenure, .. }, placed) in items {
            match goal {
                Goal::Resume(task) => demand.want(tenure.id, self.offers_left(placed, task)),
                Goal::Start(task) => {
                    let work = self.work_of(task);
                    // In the file's order, so that loading a segment does not move it behind those that follow it.
                    demand.want(
                        tenure.id,
                        placed.missing_for(work).chain(placed.streamed(work)).collect::<BTreeSet<_>>(),
                    );
                }
                Goal::Preload => demand.want(tenure.id, placed.missing.union(&placed.unseen).copied()),
                Goal::FinishLoad => demand.want(tenure.id, placed.missing.iter().copied()),
            }
        }
        let held_by_tasks = self.tasks.values().filter_map(|task| task.run()).flat_map(|run| &run.held);
        let held_by_loads = self.devices.iter().flat_map(|device| match &device.current_move {
            CurrentMove::Loading { offered, .. } => &offered[..],
            _ => &[],
        });
        demand.held.extend(held_by_tasks.chain(held_by_loads).map(|held| held.buffer));
        demand
    }

    fn turn(&self, item: &Item, placed: &PlacedCircuit) -> Turn {
        let queued = |is_wide_sums| Turn::Queued { position: item.position, is_wide_sums };
        match item.goal {
            Goal::Resume(_) => Turn::Begun,
            Goal::Start(task) if self.is_ready_streamed_bit_sum(placed, self.work_of(task)) => Turn::ReadyBitSum,
            Goal::Start(task) => queued(*self.work_of(task) == Work::WideSums),
            Goal::Preload | Goal::FinishLoad => queued(false),
        }
    }
}
