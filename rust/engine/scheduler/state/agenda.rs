//! The work that one device could do, in order. Both the device's moves and the reader's follow from it.

use std::sync::Arc;

use super::device::PlacedCircuit;
use super::{ScheduledTask, State, TaskId, TaskProgress};
use crate::engine::circuits::{Circuit, Tenure};
use crate::engine::policy::{Policy, Urgency};
use crate::engine::scheduler::queue::QueuedWork;
use crate::groth16::{STREAMED_SEGMENTS, Work};

pub(super) struct Item {
    pub goal: Goal,
    pub circuit: Arc<Circuit>,
    pub tenure: Tenure,
    pub urgency: Urgency,
    /// Of its batch or its preload in the queue.
    pub position: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// A task that this device has begun.
    Resume(TaskId),
    Start(TaskId),
    Preload,
    /// A load whose tasks have ended or have gone to other devices.
    FinishLoad,
}

impl State {
    /// By urgency. Within one, the tasks that the device has begun come first, and the rest as they are queued.
    pub(super) fn agenda(&self, device: usize) -> Vec<Item> {
        let mut items = Vec::new();
        for (position, entry) in self.queue.entries().iter().enumerate() {
            let mut add = |goal, circuit: &Arc<Circuit>, tenure| {
                items.push(Item { goal, circuit: circuit.clone(), tenure, urgency: entry.rank.urgency, position })
            };
            match &entry.work {
                QueuedWork::Preload(preload) if preload.device == device => {
                    add(Goal::Preload, &preload.circuit, preload.circuit.selection.tenure())
                }
                QueuedWork::Preload(_) => {}
                QueuedWork::Batch(batch) => {
                    for (&id, task) in self.tasks.iter().filter(|(_, task)| task.batch == *batch) {
                        let goal = match task.progress {
                            TaskProgress::Queued if self.is_best_for(device, task) => Goal::Start(id),
                            _ if task.is_on(device) => Goal::Resume(id),
                            _ => continue,
                        };
                        add(goal, &task.assignment.circuit, task.assignment.tenure.clone());
                    }
                }
            }
        }
        let is_unfinished = |placed: &&PlacedCircuit| {
            let has_more_to_load = placed.is_making_tables() || (placed.has_workspace() && !placed.missing.is_empty());
            has_more_to_load && !placed.circuit.selection.has_ended(&placed.tenure)
        };
        items.extend(self.devices[device].circuits.values().filter(is_unfinished).map(|placed| Item {
            goal: Goal::FinishLoad,
            circuit: placed.circuit.clone(),
            tenure: placed.tenure.clone(),
            urgency: Urgency::Sealing,
            position: usize::MAX,
        }));
        items.sort_by_key(|item| (item.urgency, !matches!(item.goal, Goal::Resume(_))));
        items
    }

    /// Whether the item has lost its place to other circuits' work, because its file has stalled or is bad.
    pub(super) fn is_held_up(&self, item: &Item) -> bool {
        self.cache.is_stalled_or_bad(item.tenure.id)
    }

    /// Whether the device may run the task, and no other device is better suited to it.
    fn is_best_for(&self, device: usize, task: &ScheduledTask) -> bool {
        let circuit = task.circuit();
        // The worst drawback comes first.
        let drawbacks = |index: usize| {
            let is_closed = !self.devices[index].is_open();
            let has_failed_at_it = task.route.avoided.contains(&index)
                || self.failed_attempts.get(&task.batch).is_some_and(|devices| devices.contains(&index));
            let would_delay_it = Policy::of(circuit.kind).has_deadline
                && !self.devices[index].is_ready_for(circuit, &task.assignment.tenure);
            (is_closed, has_failed_at_it, would_delay_it)
        };
        let candidates = || self.candidates(circuit.kind, &task.route);
        candidates().any(|index| index == device) && candidates().all(|other| drawbacks(device) <= drawbacks(other))
    }

    pub(super) fn work_of(&self, task: TaskId) -> &Work {
        &self.tasks[&task].assignment.task.work
    }

    /// The segments that a begun task has still to be offered.
    pub(super) fn offers_left(&self, placed: &PlacedCircuit, task: TaskId) -> Vec<usize> {
        let run = self.tasks[&task].run().expect("it has been begun");
        let mut offers = placed.needs.offers(self.work_of(task), &run.next_bit_sums, &placed.placement);
        offers.retain(|&segment| segment >= run.cursor.next);
        offers
    }

    /// Whether the device has loaded what the work needs, and the first segments that it streams are in the cache.
    pub(super) fn can_start(&self, placed: &PlacedCircuit, work: &Work) -> bool {
        placed.has_workspace()
            && placed.missing_for(work).next().is_none()
            && placed.streamed(work).take(STREAMED_SEGMENTS).all(|segment| self.cache.has(placed.tenure.id, segment))
    }

    /// Whether the work is a bit sum over streamed bases that can start now.
    pub(super) fn is_ready_streamed_bit_sum(&self, placed: &PlacedCircuit, work: &Work) -> bool {
        placed.is_streamed_bit_sum(work) && self.can_start(placed, work)
    }
}
