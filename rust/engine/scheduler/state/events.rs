//! What follows from a device's reports: results, retries, refusals and faults.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::device::{Activity, BackendState, LoadProgress, PlacedCircuit, Replan, Retry, Unload};
use super::{State, TaskId, TaskProgress};
use crate::engine::circuits::{Circuit, Epoch};
use crate::engine::policy::Policy;
use crate::engine::report::status::Fault;
use crate::engine::scheduler::messages::{DeviceLoad, Event, TaskOutput};
use crate::failure::{Cause, Failure};
use crate::filecoin::CircuitId;
use crate::groth16::Sums;

/// How often in a row a task, a load or the opening of a device is tried.
const ATTEMPTS: usize = 3;
/// A card that takes this long to fail at opening hangs, and gets no second attempt.
const SLOW_OPENING: Duration = Duration::from_secs(20);
/// The pause between attempts to open a device grows up to this many times the retry delay.
const MAX_BACKOFF: usize = 4;

impl State {
    /// # Panics
    /// If the event cannot follow from the device's present move.
    pub fn report(&mut self, device: usize, event: Event, now: Instant) {
        match event {
            Event::Measured(report) => self.devices[device].set_report(report),
            Event::Unloaded(circuit) => self.unloaded(device, circuit),
            event => self.end_move(device, event, now),
        }
        self.settle();
    }

    fn end_move(&mut self, device: usize, event: Event, now: Instant) {
        match (std::mem::take(&mut self.devices[device].activity), event) {
            (Activity::Opening { began }, Event::Opened { preloaded }) => self.opened(device, preloaded, began, now),
            (Activity::Opening { began }, Event::Failed(error)) => self.open_failed(device, &error, now - began, now),

            (Activity::Loading { circuit, epoch }, Event::Placed { resident_bytes, streamed_bytes }) => {
                self.placed(device, circuit, &epoch, resident_bytes, streamed_bytes, now);
            }
            (Activity::Loading { circuit, .. }, Event::Loaded { pinned_bytes }) => {
                self.loaded(device, circuit.id, pinned_bytes)
            }
            (Activity::Loading { circuit, .. }, Event::Refused(reason)) => {
                self.refuse_circuit(device, circuit.id, &reason)
            }
            (Activity::Loading { circuit, epoch }, Event::Failed(error)) => {
                // If the file was at fault and has been replaced, the next attempt is a first one.
                if !circuit.selection.has_ended(&epoch) {
                    self.load_failed(device, circuit.id, &error, now);
                }
                self.recover(device, circuit.id, &error, now);
            }

            (Activity::Stepping { task, began }, Event::Stepped) => {
                self.count_step(device, task, now - began);
            }
            (Activity::Stepping { task, began }, Event::Finished(sums)) => {
                self.finished(device, task, sums, now - began)
            }
            (Activity::Stepping { task, began }, Event::Failed(error)) => {
                let circuit = self.tasks[&task].circuit();
                self.count_step(device, task, now - began);
                self.task_failed(device, task, &error);
                self.recover(device, circuit, &error, now);
            }

            (Activity::Other, Event::Failed(error)) => self.crashed(device, &error, now),
            _ => panic!("device {device} reported an event that does not follow from its move"),
        }
    }

    fn opened(&mut self, device: usize, preloaded: Vec<Arc<Circuit>>, began: Instant, now: Instant) {
        self.devices[device].backend = BackendState::Open;
        if self.devices[device].health.pass_test(began) {
            tracing::info!(device, "the benched device has passed its test, and works again");
        }
        preloaded.into_iter().for_each(|circuit| self.preload(device, circuit, None, now));
    }

    fn open_failed(&mut self, device: usize, error: &Failure, took: Duration, now: Instant) {
        let BackendState::Closed(retry) = &mut self.devices[device].backend else {
            unreachable!("only a closed device is opened")
        };
        let failures = retry.failures + 1;
        *retry = Retry { failures, at: now + self.delays.retry * failures.min(MAX_BACKOFF) as u32 };
        let is_last_attempt = failures >= ATTEMPTS || took >= SLOW_OPENING;
        if error.cause != Cause::Memory {
            self.record_fault(device, Fault::Crash, &error.message, now);
            if is_last_attempt {
                self.bench(device, now);
            }
            return;
        }
        // Other programs have filled the card, which is no fault of the card's.
        if failures == 1 {
            tracing::warn!(device, %error, "the card is too full to open, and is tried until it has room");
        }
        if is_last_attempt {
            let reason = error.clone().within(format_args!("card {}", self.devices[device].ordinal()));
            self.refuse_work(device, |_| true, &reason);
        }
    }

    fn placed(
        &mut self,
        device: usize,
        circuit: Arc<Circuit>,
        epoch: &Epoch,
        resident_bytes: u64,
        streamed_bytes: u64,
        now: Instant,
    ) {
        let state = &mut self.devices[device];
        state.loads += 1;
        let could_improve = streamed_bytes > 0 && !Policy::of(circuit.id.kind).has_deadline;
        let placed = PlacedCircuit {
            circuit,
            file: epoch.file.id(),
            resident_bytes,
            streamed_bytes,
            progress: LoadProgress::Loading,
            load: state.loads,
            replan: if could_improve { Replan::At(now + self.delays.replan) } else { Replan::Never },
        };
        state.circuits.insert(placed.circuit.id, placed);
    }

    fn loaded(&mut self, device: usize, circuit: CircuitId, pinned_bytes: u64) {
        let state = &mut self.devices[device];
        state.load_failures.remove(&circuit);
        state.circuits.get_mut(&circuit).expect("it was placed first").progress = LoadProgress::Loaded { pinned_bytes };
    }

    /// A load is tried again if the worker crashed, or if another program took the room that was planned for it.
    fn load_failed(&mut self, device: usize, circuit: CircuitId, error: &Failure, now: Instant) {
        let retry = self.devices[device].load_failures.entry(circuit).or_insert(Retry { failures: 0, at: now });
        retry.failures += 1;
        match error.cause {
            Cause::Device if retry.failures < ATTEMPTS => {}
            Cause::Memory if retry.failures < ATTEMPTS => retry.at = now + self.delays.retry,
            _ => self.refuse_circuit(device, circuit, &error.clone().within(format_args!("loading {circuit}"))),
        }
    }

    fn unloaded(&mut self, device: usize, circuit: CircuitId) {
        self.requeue_tasks(device, |other| other == circuit);
        let state = &mut self.devices[device];
        state.circuits.remove(&circuit);
        for reply in state.unloads.extract_if(.., |unload| unload.circuit == circuit).filter_map(|unload| unload.reply)
        {
            // The caller may have gone.
            let _ = reply.send(());
        }
    }

    /// Returns the time in all of the task's steps on this device.
    fn count_step(&mut self, device: usize, task: TaskId, took: Duration) -> Duration {
        self.devices[device].busy += took;
        self.devices[device].is_report_stale = true;
        let Some(TaskProgress::Running { busy, .. }) = self.tasks.get_mut(&task).map(|task| &mut task.progress) else {
            unreachable!("a task stays with its device for the length of a step")
        };
        *busy += took;
        *busy
    }

    fn finished(&mut self, device: usize, id: TaskId, sums: Vec<Sums>, took: Duration) {
        let busy = self.count_step(device, id, took);
        let task = self.take_task(id);
        let made_by = DeviceLoad { device, number: self.devices[device].circuits[&task.circuit()].load };
        task.end(Ok(TaskOutput { sums, made_by, busy }));
    }

    /// The task goes back to the queue at once, so that another device can take it while this one recovers.
    fn task_failed(&mut self, device: usize, id: TaskId, error: &Failure) {
        let mut task = self.take_task(id);
        if task.is_obsolete() {
            return;
        }
        task.progress = TaskProgress::Queued;
        task.failed_attempts += 1;
        task.route.avoided.insert(device);
        if task.failed_attempts < ATTEMPTS {
            self.retries += 1;
            self.tasks.insert(id, task);
            return;
        }
        // The batch's other tasks fail too, or each would meet the same trouble before the job hears of it.
        let error = error.clone().within(format_args!("after {ATTEMPTS} attempts"));
        let batch = task.batch;
        let others =
            self.tasks.extract_if(.., |_, other| other.batch == batch && other.progress == TaskProgress::Queued);
        others.map(|(_, other)| other).chain([task]).for_each(|task| task.end(Err(error.clone())));
    }

    /// After a device's own fault it is opened afresh. After any other error only the circuit is loaded afresh.
    fn recover(&mut self, device: usize, circuit: CircuitId, error: &Failure, now: Instant) {
        if error.cause == Cause::Device {
            return self.crashed(device, error, now);
        }
        tracing::warn!(device, %circuit, %error, "the circuit leaves the device");
        self.devices[device].unloads.push(Unload { circuit, reply: None });
    }

    fn crashed(&mut self, device: usize, error: &Failure, now: Instant) {
        self.record_fault(device, Fault::Crash, &error.message, now);
        if self.devices[device].is_open() {
            self.devices[device].backend = BackendState::Faulted;
        }
    }

    pub(super) fn record_fault(&mut self, device: usize, fault: Fault, detail: &str, now: Instant) {
        tracing::error!(device, fault = fault.name(), detail, "a device fault");
        if self.devices[device].health.record(fault, detail, now) {
            self.bench(device, now);
        }
    }

    fn bench(&mut self, device: usize, now: Instant) {
        let health = &mut self.devices[device].health;
        if !health.is_benched() {
            tracing::error!(device, seconds = self.delays.bench.as_secs(), "the device keeps failing, and is BENCHED");
        }
        health.bench(now + self.delays.bench);
    }

    fn refuse_circuit(&mut self, device: usize, circuit: CircuitId, reason: &Failure) {
        tracing::warn!(device, %reason, "cannot load {circuit}");
        self.devices[device].load_failures.remove(&circuit);
        self.refuse_work(device, |other| other == circuit, reason);
    }

    /// The chosen circuits' queued tasks go to other devices, or else fail with this reason. Later tasks try this device again.
    fn refuse_work(&mut self, device: usize, is_chosen: impl Fn(CircuitId) -> bool, reason: &Failure) {
        for task in
            self.tasks.values_mut().filter(|task| task.progress == TaskProgress::Queued && is_chosen(task.circuit()))
        {
            task.route.barred.insert(device);
            task.refusal = Some(reason.clone());
        }
        self.queue.settle_preloads(|preload| {
            (preload.device == device && is_chosen(preload.circuit.id)).then(|| Err(reason.clone()))
        });
    }
}
