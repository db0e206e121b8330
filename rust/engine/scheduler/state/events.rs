//! What follows from a device's reports: each event, and the results of tasks.

use tokio::time::Instant;

use super::device::{CurrentMove, PlacedCircuit, Retry, Unload};
use super::{Run, State, TaskId};
use crate::backend::Cursor;
use crate::engine::scheduler::messages::{DeviceLoad, Event, TaskOutput};
use crate::failure::Cause;
use crate::groth16::Sums;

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

            (CurrentMove::Loading { circuit, tenure, .. }, Event::LoadBegun(needs)) => {
                self.load_begun(device, circuit, tenure, needs, now)
            }
            (CurrentMove::Loading { circuit, .. }, Event::NotYet) => {
                let at = now + self.delays.poll;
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
            (CurrentMove::Loading { circuit, tenure, .. }, Event::Failed(error)) => {
                match error.cause {
                    Cause::Parameters => self.cache.mark_bad(&circuit, &tenure, error.clone(), now),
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
                        self.cache.mark_bad(&assignment.circuit, &assignment.tenure, error.clone(), now)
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
}
