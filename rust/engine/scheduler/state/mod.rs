//! The scheduler as a state machine. It starts no thread and reads no clock: the time is an argument.
//!
//! This file has the state, and what jobs ask of it. `agenda.rs` puts a device's work in order, `moves.rs` decides
//! what the device does next, and `events.rs` takes in what it reports, with `loads.rs` and `faults.rs`. `reads.rs` does
//! the same for the reader.
//! `outlook.rs` chooses among one circuit's tasks. `availability.rs` says which devices can take a kind of proof.

mod agenda;
mod availability;
mod device;
mod events;
mod faults;
mod loads;
mod moves;
mod outlook;
mod reads;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use self::device::{DeviceState, PlacedCircuit, Unload};
use super::cache::SegmentCache;
use super::messages::{Assignment, Route, TaskOutput};
use super::queue::{BatchId, Conditions, Preload, Queue};
use crate::backend::{CachedSegment, Cursor};
use crate::engine::circuits::Circuit;
use crate::engine::host::Budget;
use crate::engine::policy::Policy;
use crate::engine::rank::Rank;
use crate::engine::report::status::{DeviceStatus, Fault};
use crate::engine::settings::{Delays, DeviceSpec, Settings};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;
use crate::groth16::Work;

pub struct State {
    delays: Delays,
    min_idle: Duration,
    release_after: Option<Duration>,
    devices: Vec<DeviceState>,
    budget: Arc<Budget>,
    cache: SegmentCache,
    queue: Queue,
    /// Every task from its submission to its end, whether it is queued or running.
    tasks: BTreeMap<TaskId, ScheduledTask>,
    tasks_seen: u64,
    /// For each batch, the device of each attempt that has failed. It outlasts the tasks, which a change of file replaces.
    failed_attempts: BTreeMap<BatchId, Vec<usize>>,
    /// How many tasks and partitions have had to be done again.
    retries: u64,
    is_stopping: bool,
}

/// A batch's tasks go in the order of their ids.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TaskId(u64);

struct ScheduledTask {
    assignment: Arc<Assignment>,
    batch: BatchId,
    route: Route,
    progress: TaskProgress,
    /// Why a device last refused the task's circuit.
    refusal: Option<Failure>,
    /// The benched devices that have failed a test since the task was submitted.
    failed_tests: BTreeSet<usize>,
    /// `None` once the job has had its answer.
    reply: Option<oneshot::Sender<Result<TaskOutput>>>,
}

#[derive(PartialEq, Eq)]
enum TaskProgress {
    Queued,
    /// A device has begun the task. It may have laid it aside, for a more urgent one or to wait for a segment.
    Running(Run),
}

#[derive(PartialEq, Eq)]
struct Run {
    device: usize,
    busy: Duration,
    cursor: Cursor,
    /// The bit sums of its outlook.
    next_bit_sums: Vec<Work>,
    /// The segments that the device may be reading.
    held: Vec<CachedSegment>,
}

impl ScheduledTask {
    fn circuit(&self) -> CircuitId {
        self.assignment.circuit.id
    }

    fn run(&self) -> Option<&Run> {
        if let TaskProgress::Running(run) = &self.progress { Some(run) } else { None }
    }

    fn run_mut(&mut self) -> Option<&mut Run> {
        if let TaskProgress::Running(run) = &mut self.progress { Some(run) } else { None }
    }

    fn is_on(&self, device: usize) -> bool {
        self.run().is_some_and(|run| run.device == device)
    }

    /// Whether its job no longer waits for it, or its circuit has changed to another file.
    fn is_obsolete(&self) -> bool {
        self.reply.as_ref().is_none_or(oneshot::Sender::is_closed)
            || self.assignment.circuit.selection.has_ended(&self.assignment.tenure)
    }

    fn end(&mut self, outcome: Result<TaskOutput>) {
        // Its job may have been cancelled meanwhile.
        let _ = self.reply.take().map(|reply| reply.send(outcome));
    }
}

/// How many devices serve a circuit's kind, and how many of those have loaded the circuit.
#[derive(Clone, Copy)]
pub struct Coverage {
    pub serving: usize,
    pub loaded: usize,
    /// Whether any of them has it, and none of those streams it.
    pub is_all_resident: bool,
}

/// The scheduler's part of the engine's status.
pub struct Summary {
    pub devices: Vec<DeviceStatus>,
    pub worker_processes: Vec<u32>,
    pub retries: u64,
    pub cached_bytes: BTreeMap<CircuitId, u64>,
}

impl State {
    pub fn new(specs: &[DeviceSpec], settings: &Settings, budget: Arc<Budget>, now: Instant) -> Self {
        Self {
            delays: settings.delays,
            min_idle: settings.min_idle,
            release_after: settings.release_after,
            cache: SegmentCache::new(settings, budget.clone()),
            budget,
            devices: specs.iter().map(|spec| DeviceState::new(spec, now)).collect(),
            queue: Queue::new(specs.iter().map(|spec| spec.kinds.clone()).collect()),
            tasks: BTreeMap::new(),
            tasks_seen: 0,
            failed_attempts: BTreeMap::new(),
            retries: 0,
            is_stopping: false,
        }
    }

    /// The receiver hears when the batch has a permit, and so may make its witnesses.
    pub fn begin_batch(&mut self, rank: Rank, circuit: CircuitId) -> (BatchId, oneshot::Receiver<()>) {
        self.queue.add_batch(rank, circuit)
    }

    /// Dropping the receiver cancels the task. It closes with no answer if the task's tenure ends.
    pub fn submit(
        &mut self,
        batch: BatchId,
        assignment: Assignment,
        route: Route,
    ) -> oneshot::Receiver<Result<TaskOutput>> {
        let (reply, output) = oneshot::channel();
        let task = ScheduledTask {
            assignment: Arc::new(assignment),
            batch,
            route,
            progress: TaskProgress::Queued,
            refusal: None,
            failed_tests: BTreeSet::new(),
            reply: Some(reply),
        };
        self.tasks_seen += 1;
        self.tasks.insert(TaskId(self.tasks_seen), task);
        self.queue.enqueue_batch(batch);
        self.settle();
        output
    }

    /// Frees the batch's permit, or its place among those that wait for one.
    pub fn end_batch(&mut self, batch: BatchId) {
        self.queue.remove_batch(batch);
        self.failed_attempts.remove(&batch);
        self.settle();
    }

    /// Has a device load a circuit that no task is waiting for. `reply` is dropped if the device
    /// does not serve the kind, or if it is closed while another that serves the kind is open. A
    /// closed device loads the preloaded circuits by itself when it opens.
    pub fn preload(
        &mut self,
        device: usize,
        circuit: Arc<Circuit>,
        reply: Option<oneshot::Sender<Result<()>>>,
        now: Instant,
    ) {
        let kind = circuit.id.kind;
        let any_is_open = self.devices.iter().any(|device| device.is_open() && device.serves(kind));
        if self.devices[device].serves(kind) && (self.devices[device].is_open() || !any_is_open) {
            self.queue.add_preload(Rank::of_preload(kind, now), Preload { device, circuit, reply });
            self.settle();
        }
    }

    /// The receiver hears when the device has unloaded the circuit, and closes if it does not have it.
    pub fn unload(&mut self, device: usize, circuit: CircuitId) -> oneshot::Receiver<()> {
        self.queue.drop_unawaited_preloads(|preload| preload.device == device && preload.circuit.id == circuit);
        let (reply, unloaded) = oneshot::channel();
        if self.devices[device].is_open() {
            self.devices[device].unloads.push(Unload { circuit, reply: Some(reply) });
        }
        unloaded
    }

    /// Drops the tasks of the circuit's last tenure, and has the devices that hold it load the new file.
    pub fn file_changed(&mut self, circuit: &Arc<Circuit>, now: Instant) {
        for device in 0..self.devices.len() {
            if self.devices[device].circuits.contains_key(&circuit.id) {
                self.preload(device, circuit.clone(), None, now);
            }
        }
        self.settle();
    }

    /// For a fault that a job has found in a device's results.
    pub fn blame(&mut self, device: usize, fault: Fault, detail: &str, now: Instant) {
        self.record_fault(device, fault, detail, now);
        self.settle();
    }

    pub fn count_retries(&mut self, count: usize) {
        self.retries += count as u64;
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn coverage(&self, circuit: CircuitId) -> Coverage {
        let serving = || self.devices.iter().filter(|device| device.serves(circuit.kind));
        let placed = || serving().filter_map(|device| device.circuits.get(&circuit));
        Coverage {
            serving: serving().count(),
            loaded: serving().filter(|device| device.has_loaded(circuit)).count(),
            is_all_resident: placed().next().is_some() && placed().all(PlacedCircuit::is_all_resident),
        }
    }

    pub fn summary(&self) -> Summary {
        let status = |(index, device): (usize, &DeviceState)| match self.current_task(index) {
            Some(ScheduledTask { assignment, progress: TaskProgress::Running(run), .. }) => DeviceStatus {
                task_seconds: Some(run.busy.as_secs_f64()),
                job: Some(assignment.job.id.clone()),
                kind: Some(assignment.circuit.id.kind),
                partition: Some(assignment.partition),
                ..device.status(&self.cache)
            },
            _ => device.status(&self.cache),
        };
        Summary {
            devices: self.devices.iter().enumerate().map(status).collect(),
            worker_processes: self.devices.iter().filter_map(DeviceState::worker_process).collect(),
            retries: self.retries,
            cached_bytes: self.cache.bytes_by_circuit(),
        }
    }

    #[cfg(test)]
    pub fn has_no_work(&self) -> bool {
        self.tasks.is_empty() && self.queue.is_empty()
    }

    /// The most urgent of the tasks that a device has begun. It has at most one of each circuit.
    fn current_task(&self, device: usize) -> Option<&ScheduledTask> {
        self.tasks.values().filter(|task| task.is_on(device)).min_by_key(|task| Policy::of(task.circuit().kind).urgency)
    }

    /// Ends the queued work that a change has decided: tasks that are obsolete or that no device can
    /// run, and preloads that are done or whose device is benched.
    pub fn settle(&mut self) {
        self.tasks.retain(|_, task| task.progress != TaskProgress::Queued || !task.is_obsolete());
        let queued = self.tasks.iter().filter(|(_, task)| task.progress == TaskProgress::Queued);
        let hopeless = queued.filter_map(|(&id, task)| {
            let error = self.require_device(task.circuit().kind, &task.route).err()?;
            let awaits_a_test = (0..self.devices.len()).any(|device| self.awaits_test_of(task, device));
            (!awaits_a_test).then(|| (id, self.refusal_of(task).unwrap_or(error)))
        });
        for (id, error) in hopeless.collect::<Vec<_>>() {
            self.take_task(id).end(Err(error));
        }

        self.queue.settle_preloads(|Preload { device, circuit, .. }| {
            let device = &self.devices[*device];
            match device.health.last_fault() {
                Some(fault) if device.health.is_benched() => {
                    Some(Err(failure!(Device, "the card is benched: {fault}")))
                }
                _ => {
                    let placed = device.placed(circuit.id, &circuit.selection.tenure())?;
                    (device.has_loaded(circuit.id) && placed.unseen.is_empty()).then_some(Ok(()))
                }
            }
        });

        let placed = self.devices.iter().flat_map(|device| device.circuits.values());
        let streamed = placed.filter(|placed| placed.has_workspace() && !placed.is_all_resident());
        let streamed = streamed.map(|placed| placed.circuit.id).collect();
        self.queue.set_conditions(Conditions {
            plan: self.budget.plan(),
            streamed,
            stalled: self.cache.stalled_circuits(),
        });
    }

    fn take_task(&mut self, id: TaskId) -> ScheduledTask {
        self.tasks.remove(&id).expect("an id is used only while its task is scheduled")
    }

    /// The tasks that a device has begun go back to the queue, to start again from their first step.
    fn requeue_tasks(&mut self, device: usize, is_chosen: impl Fn(CircuitId) -> bool) {
        for task in self.tasks.values_mut().filter(|task| task.is_on(device) && is_chosen(task.circuit())) {
            task.progress = TaskProgress::Queued;
        }
    }
}
