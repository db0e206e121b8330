//! What follows from a device's reports: results, retries, refusals and faults.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::device::{BackendState, CurrentMove, LoadProgress, PlacedCircuit, Replan, Retry, Unload};
use super::{Run, State, TaskId, TaskProgress};
use crate::backend::{CachedSegment, Cursor, Needs, Placement};
use crate::engine::circuits::{Circuit, Epoch};
use crate::engine::policy::Policy;
use crate::engine::report::status::{Fault, PlacementStatus};
use crate::engine::scheduler::messages::{DeviceLoad, Event, TaskOutput};
use crate::failure::{Cause, Failure};
use crate::filecoin::CircuitId;
use crate::groth16::Sums;

/// How often in a row a task, a load or the opening of a device is tried.
pub(super) const ATTEMPTS: usize = 3;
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
            Event::Shrunk { circuit, placement, missing } => {
                self.set_placement(device, circuit, placement, missing, now)
            }
            event => self.end_move(device, event, now),
        }
        self.settle();
    }

    fn end_move(&mut self, device: usize, event: Event, now: Instant) {
        match (std::mem::take(&mut self.devices[device].current_move), event) {
            (CurrentMove::Opening { began }, Event::Opened { preloaded }) => self.opened(device, preloaded, began, now),
            (CurrentMove::Opening { began }, Event::Failed(error)) => {
                self.open_failed(device, &error, now - began, now);
                if self.devices[device].health.is_benched() {
                    self.tasks.values_mut().for_each(|task| _ = task.failed_tests.insert(device));
                }
            }

            (CurrentMove::Loading { circuit, epoch, .. }, Event::LoadBegun(needs)) => {
                self.load_begun(device, circuit, epoch, needs, now)
            }
            (CurrentMove::Loading { circuit, .. }, Event::NotYet) => {
                let at = now + self.delays.poll;
                let placed = self.placed_mut(device, circuit.id);
                placed.is_placement_pending = !placed.has_workspace();
                self.devices[device].load_retries.entry(circuit.id).or_insert(Retry { failures: 0, at }).at = at;
            }
            (CurrentMove::Loading { circuit, .. }, Event::Placed { placement, missing }) => {
                self.set_placement(device, circuit.id, placement, missing, now);
                self.filled(device, circuit.id, &[], now);
            }
            (CurrentMove::Loading { .. }, Event::Unchanged) => {}
            (CurrentMove::Loading { circuit, offered, .. }, Event::Filled(count)) => {
                self.filled(device, circuit.id, &offered[..count], now)
            }
            (CurrentMove::Loading { circuit, .. }, Event::Refused(reason)) => {
                self.refuse_circuit(device, circuit.id, &reason);
                if self.devices[device].circuits.get(&circuit.id).is_some_and(PlacedCircuit::is_making_tables) {
                    self.devices[device].unloads.push(Unload { circuit: circuit.id, reply: None });
                }
            }
            (CurrentMove::Loading { circuit, epoch, .. }, Event::Failed(error)) => {
                match error.cause {
                    Cause::Parameters => self.cache.mark_bad(&circuit, &epoch, error.clone(), now),
                    _ => self.load_failed(device, circuit.id, &error, now),
                }
                self.recover(device, circuit.id, &error, now);
            }

            (CurrentMove::Releasing { unpinned }, Event::BuffersReleased) => {
                self.cache.unpinned(device, |buffer| unpinned.contains(&buffer));
                let runs = self.tasks.values_mut().filter_map(|task| task.run_mut());
                runs.filter(|run| run.device == device).for_each(|run| run.held.clear());
            }

            (CurrentMove::Stepping { task, began }, Event::Stepped(cursor)) => {
                let Cursor { next, copying_from, .. } = cursor;
                let run = self.count_step(device, task, began, now);
                run.cursor = cursor;
                run.held.retain(|held| (copying_from.unwrap_or(next)..next).contains(&held.segment));
            }
            (CurrentMove::Stepping { task, began }, Event::Finished(sums)) => {
                self.finished(device, task, sums, began, now)
            }
            (CurrentMove::Stepping { task, began }, Event::Broken(blocks)) => {
                let busy = self.count_step(device, task, began, now).busy;
                let mut task = self.take_task(task);
                let placed = self.placed_mut(device, task.circuit());
                placed.staged.clear();
                let made_by = DeviceLoad { device, number: placed.load };
                task.end(Ok(TaskOutput { sums: Err(blocks), made_by, busy }));
            }
            (CurrentMove::Stepping { task, began }, Event::Failed(error)) => {
                let assignment = self.tasks[&task].assignment.clone();
                self.count_step(device, task, began, now);
                match error.cause {
                    // The task goes back to the queue when its circuit leaves the device, and waits there for the file's fate.
                    Cause::Parameters => {
                        self.cache.mark_bad(&assignment.circuit, &assignment.epoch, error.clone(), now)
                    }
                    _ => self.task_failed(device, task, &error),
                }
                self.recover(device, assignment.circuit.id, &error, now);
            }

            (CurrentMove::Releasing { .. } | CurrentMove::Other, Event::Failed(error)) => {
                self.crashed(device, &error, now)
            }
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

    fn load_begun(&mut self, device: usize, circuit: Arc<Circuit>, epoch: Epoch, needs: Arc<Needs>, now: Instant) {
        let placed = PlacedCircuit {
            circuit,
            epoch,
            placement: Placement::default(),
            progress: LoadProgress::MakingTables { began: now },
            missing: Default::default(),
            unseen: (0..needs.segments.count()).collect(),
            needs,
            load: 0,
            replan: Replan::Never,
            last_used: now,
            staged: Vec::new(),
            is_placement_pending: false,
        };
        self.devices[device].circuits.insert(placed.circuit.id, placed);
    }

    /// A task that the circuit had begun must begin again.
    fn set_placement(
        &mut self,
        device: usize,
        circuit: CircuitId,
        placement: Placement,
        missing: Vec<usize>,
        now: Instant,
    ) {
        self.requeue_tasks(device, |other| other == circuit);
        self.devices[device].loads += 1;
        let load = self.devices[device].loads;
        let replan_at = now + self.delays.replan;
        let placed = self.placed_mut(device, circuit);
        placed.placement = placement;
        placed.missing = missing.into_iter().collect();
        placed.load = load;
        placed.is_placement_pending = false;
        placed.replan = match placed.replan {
            _ if placed.is_all_resident() || Policy::of(circuit.kind).has_deadline => Replan::Never,
            Replan::JustDone => Replan::JustDone,
            Replan::Never | Replan::At(_) => Replan::At(replan_at),
        };
        if let LoadProgress::MakingTables { began } = placed.progress {
            placed.progress = LoadProgress::Filling { began };
        }
    }

    fn filled(&mut self, device: usize, circuit: CircuitId, segments: &[CachedSegment], now: Instant) {
        let placed = self.placed_mut(device, circuit);
        placed.last_used = now;
        for CachedSegment { segment, .. } in segments {
            placed.missing.remove(segment);
            placed.unseen.remove(segment);
        }
        if !placed.missing.is_empty() {
            return;
        }
        if let LoadProgress::Filling { began } = std::mem::replace(&mut placed.progress, LoadProgress::Loaded) {
            let status = PlacementStatus::new(circuit, &placed.needs, &placed.placement);
            let seconds = (now - began).as_secs_f64();
            let [resident_mib, streamed_mib] = [status.resident_bytes >> 20, status.streamed_bytes >> 20];
            tracing::info!(device, %circuit, seconds, resident_mib, streamed_mib, "loaded the parameters");
            if status.compact {
                tracing::warn!(device, %circuit, "there is room only for a compact workspace, which is slower (see gpus.vram_reserve)");
            }
        }
        self.devices[device].load_retries.remove(&circuit);
    }

    /// A load is tried again if the worker crashed, or if another program took the room that was planned for it.
    fn load_failed(&mut self, device: usize, circuit: CircuitId, error: &Failure, now: Instant) {
        let retry = self.devices[device].load_retries.entry(circuit).or_insert(Retry { failures: 0, at: now });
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

    fn count_step(&mut self, device: usize, task: TaskId, began: Instant, now: Instant) -> &mut Run {
        self.devices[device].busy += now - began;
        self.devices[device].is_report_stale = true;
        self.placed_mut(device, self.tasks[&task].circuit()).last_used = now;
        let run = self.tasks.get_mut(&task).and_then(|task| task.run_mut());
        let run = run.expect("a task stays with its device for the length of a step");
        run.busy += now - began;
        run
    }

    fn finished(&mut self, device: usize, id: TaskId, sums: Vec<Sums>, began: Instant, now: Instant) {
        let run = self.count_step(device, id, began, now);
        let (busy, next_bit_sums) = (run.busy, std::mem::take(&mut run.next_bit_sums));
        let mut task = self.take_task(id);
        let placed = self.placed_mut(device, task.circuit());
        let work = &task.assignment.task.work;
        for segment in placed.streamed(work) {
            placed.unseen.remove(&segment);
        }
        placed.note_staged(work, &next_bit_sums);
        let made_by = DeviceLoad { device, number: placed.load };
        task.end(Ok(TaskOutput { sums: Ok(sums), made_by, busy }));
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
        others.map(|(_, other)| other).chain([task]).for_each(|mut task| task.end(Err(error.clone())));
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
        self.devices[device].load_retries.remove(&circuit);
        self.refuse_work(device, |other| other == circuit, reason);
    }

    /// The chosen circuits' queued tasks go to other devices, or else fail with this reason. Later tasks try this device again.
    fn refuse_work(&mut self, device: usize, is_chosen: impl Fn(CircuitId) -> bool, reason: &Failure) {
        for task in
            self.tasks.values_mut().filter(|task| task.progress == TaskProgress::Queued && is_chosen(task.circuit()))
        {
            task.route.barred.insert(device);
            // The refusal that may pass is the one to report, since the job can wait for that device.
            task.refusal = task
                .refusal
                .take()
                .filter(|earlier| earlier.is_transient() && !reason.is_transient())
                .or(Some(reason.clone()));
        }
        self.queue.settle_preloads(|preload| {
            (preload.device == device && is_chosen(preload.circuit.id)).then(|| Err(reason.clone()))
        });
    }
}
