//! What a device does next.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::device::{Activity, BackendState, LoadProgress, Replan};
use super::{ScheduledTask, State, TaskId, TaskProgress};
use crate::engine::circuits::{Circuit, Epoch};
use crate::engine::policy::{Policy, Urgency};
use crate::engine::report::JobTrace;
use crate::engine::scheduler::health::Standing;
use crate::engine::scheduler::messages::{Load, Move, Next};
use crate::engine::scheduler::queue::QueuedWork;

/// The first thing in the queue that a device may take.
enum Choice {
    Task(TaskId),
    Preload(Arc<Circuit>),
}

impl State {
    /// The first of these rules that applies gives the answer.
    pub fn next(&mut self, device: usize, now: Instant) -> Next {
        self.devices[device].activity = Activity::Other;
        self.settle();
        if self.is_stopping {
            return Next::Now(Move::Exit);
        }
        self.open_or_close(device, now)
            .or_else(|| self.abandon_obsolete_task(device).map(Next::Now))
            .or_else(|| self.unload_requested_circuit(device).map(Next::Now))
            .or_else(|| self.take_queued_work(device, now))
            .or_else(|| self.resume_task(device, now).map(Next::Now))
            .or_else(|| self.finish_load(device, now))
            .or_else(|| std::mem::take(&mut self.devices[device].is_report_stale).then_some(Next::Now(Move::Measure)))
            .unwrap_or(Next::Idle)
    }

    /// `None` for a device that is open and in service.
    fn open_or_close(&mut self, device: usize, now: Instant) -> Option<Next> {
        let state = &mut self.devices[device];
        let open_at = match (&state.backend, state.health.standing()) {
            (BackendState::Open, Standing::InService) => return None,
            (BackendState::Open | BackendState::Faulted, _) => return Some(Next::Now(self.close(device, now))),
            (BackendState::Closed(retry), Standing::InService) => retry.at,
            (BackendState::Closed(retry), Standing::Benched { retest_at }) => retry.at.max(retest_at),
        };
        if now < open_at {
            return Some(Next::At(open_at));
        }
        state.activity = Activity::Opening { began: now };
        Some(Next::Now(Move::Open))
    }

    /// The device's tasks go back to the queue before it closes, since a worker can take long to die.
    fn close(&mut self, device: usize, now: Instant) -> Move {
        self.devices[device].close(now);
        self.requeue_tasks(device, |_| true);
        self.queue.drop_unawaited_preloads(|preload| preload.device == device);
        self.settle();
        Move::Close
    }

    fn abandon_obsolete_task(&mut self, device: usize) -> Option<Move> {
        let (&id, _) = self.tasks.iter().find(|(_, task)| task.is_on(device) && task.is_obsolete())?;
        Some(Move::Abandon(self.take_task(id).assignment))
    }

    fn unload_requested_circuit(&mut self, device: usize) -> Option<Move> {
        let state = &mut self.devices[device];
        state.unloads.retain(|unload| state.circuits.contains_key(&unload.circuit));
        state.unloads.first().map(|unload| Move::Unload(unload.circuit))
    }

    /// A task whose circuit the device must load first stays queued, for any device that is ready sooner.
    fn take_queued_work(&mut self, device: usize, now: Instant) -> Option<Next> {
        Some(match self.choose(device)? {
            Choice::Preload(circuit) => {
                let epoch = circuit.selection.epoch();
                self.load(device, circuit, epoch, None, now)
            }
            Choice::Task(id) => {
                let assignment = self.tasks[&id].assignment.clone();
                if self.devices[device].is_ready_for(assignment.circuit.id, &assignment.epoch) {
                    Next::Now(self.replan_or_start(device, id, now))
                } else {
                    self.load(
                        device,
                        assignment.circuit.clone(),
                        assignment.epoch.clone(),
                        Some(assignment.job.clone()),
                        now,
                    )
                }
            }
        })
    }

    /// A device lays a task aside only for more urgent work.
    fn choose(&self, device: usize) -> Option<Choice> {
        let current: Option<Urgency> =
            self.current_task(device).map(|(_, task)| Policy::of(task.circuit().kind).urgency);
        let mut entries =
            self.queue.entries().iter().take_while(|entry| current.is_none_or(|current| entry.rank.urgency < current));
        entries.find_map(|entry| match &entry.work {
            QueuedWork::Preload(preload) => {
                (preload.device == device).then(|| Choice::Preload(preload.circuit.clone()))
            }
            QueuedWork::Batch(batch) => {
                let mut queued =
                    self.tasks.iter().filter(|(_, task)| task.batch == *batch && task.progress == TaskProgress::Queued);
                queued.find(|(_, task)| self.is_best_for(device, task)).map(|(&id, _)| Choice::Task(id))
            }
        })
    }

    /// Whether the device may run the task, and no other device is better suited to it.
    fn is_best_for(&self, device: usize, task: &ScheduledTask) -> bool {
        let circuit = task.circuit();
        // The worst drawback comes first.
        let drawbacks = |index: usize| {
            let is_closed = !self.devices[index].is_open();
            let has_failed_at_it = task.route.avoided.contains(&index);
            let would_delay_it = Policy::of(circuit.kind).has_deadline
                && !self.devices[index].is_ready_for(circuit, &task.assignment.epoch);
            (is_closed, has_failed_at_it, would_delay_it)
        };
        let candidates = || self.candidates(circuit.kind, &task.route);
        candidates().any(|index| index == device) && candidates().all(|other| drawbacks(device) <= drawbacks(other))
    }

    fn replan_or_start(&mut self, device: usize, id: TaskId, now: Instant) -> Move {
        let task = self.tasks.get_mut(&id).expect("it was just chosen");
        let state = &mut self.devices[device];
        let placed = state.circuits.get_mut(&task.circuit()).expect("the device is ready for it");
        match placed.replan {
            Replan::At(time) if time <= now => {
                placed.replan = Replan::JustDone;
                return Move::Replan(task.circuit());
            }
            Replan::JustDone => placed.replan = Replan::At(now + self.delays.replan),
            Replan::At(_) | Replan::Never => {}
        }
        task.progress = TaskProgress::Running { device, busy: Duration::ZERO };
        state.activity = Activity::Stepping { task: id, began: now };
        Move::Start(task.assignment.clone())
    }

    fn resume_task(&mut self, device: usize, now: Instant) -> Option<Move> {
        let (id, task) = self.current_task(device)?;
        let assignment = task.assignment.clone();
        self.devices[device].activity = Activity::Stepping { task: id, began: now };
        Some(Move::Resume(assignment))
    }

    /// A load whose tasks have gone to other devices is finished when there is nothing else to do.
    fn finish_load(&mut self, device: usize, now: Instant) -> Option<Next> {
        let placed = self.devices[device].circuits.values().find(|placed| placed.progress == LoadProgress::Loading)?;
        Some(self.load(device, placed.circuit.clone(), placed.circuit.selection.epoch(), None, now))
    }

    fn load(
        &mut self,
        device: usize,
        circuit: Arc<Circuit>,
        epoch: Epoch,
        job: Option<Arc<JobTrace>>,
        now: Instant,
    ) -> Next {
        let state = &mut self.devices[device];
        if let Some(retry) = state.load_failures.get(&circuit.id).filter(|retry| now < retry.at) {
            return Next::At(retry.at);
        }
        state.activity = Activity::Loading { circuit: circuit.clone(), epoch: epoch.clone() };
        let interrupted = self.tasks.values().filter(|task| task.is_on(device)).map(ScheduledTask::circuit).collect();
        Next::Now(Move::Load(Load { circuit, epoch, job, interrupted }))
    }
}
