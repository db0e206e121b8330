//! What follows when a device fails: retries, opening it afresh, and benching it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::device::{BackendState, Retry, Unload};
use super::{State, TaskId, TaskProgress};
use crate::engine::circuits::Circuit;
use crate::engine::report::status::Fault;
use crate::failure::{Cause, Failure};
use crate::filecoin::CircuitId;

/// How often a batch's tasks may fail in all, and a load or the opening of a device in a row.
pub(super) const ATTEMPTS: usize = 3;
/// A card that takes this long to fail at opening hangs, and gets no second attempt.
const SLOW_OPENING: Duration = Duration::from_secs(20);
/// The pause between attempts to open a device grows up to this many times the retry delay.
const MAX_BACKOFF: usize = 4;

impl State {
    pub(super) fn opened(&mut self, device: usize, preloaded: Vec<Arc<Circuit>>, began: Instant, now: Instant) {
        self.devices[device].backend = BackendState::Open;
        if self.devices[device].health.pass_test(began) {
            tracing::info!(device, "the benched device has passed its test, and works again");
        }
        preloaded.into_iter().for_each(|circuit| self.preload(device, circuit, None, now));
    }

    pub(super) fn open_failed(&mut self, device: usize, error: &Failure, took: Duration, now: Instant) {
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

    /// The task goes back to the queue at once, so that another device can take it while this one recovers.
    pub(super) fn task_failed(&mut self, device: usize, id: TaskId, error: &Failure) {
        let mut task = self.take_task(id);
        if task.is_obsolete() {
            return;
        }
        task.progress = TaskProgress::Queued;
        let batch = task.batch;
        let attempts = self.failed_attempts.entry(batch).or_default();
        attempts.push(device);
        if attempts.len() < ATTEMPTS {
            self.retries += 1;
            self.tasks.insert(id, task);
            return;
        }
        // The batch's other tasks fail too, or each would meet the same trouble before the job hears of it.
        let error = error.clone().within(format_args!("after {ATTEMPTS} attempts"));
        self.failed_attempts.remove(&batch);
        let others =
            self.tasks.extract_if(.., |_, other| other.batch == batch && other.progress == TaskProgress::Queued);
        others.map(|(_, other)| other).chain([task]).for_each(|mut task| task.end(Err(error.clone())));
    }

    /// After a device's own fault it is opened afresh. After any other error only the circuit is loaded afresh.
    pub(super) fn recover(&mut self, device: usize, circuit: CircuitId, error: &Failure, now: Instant) {
        if error.cause == Cause::Device {
            return self.crashed(device, error, now);
        }
        tracing::warn!(device, %circuit, %error, "the circuit leaves the device");
        self.devices[device].unloads.push(Unload { circuit, reply: None });
    }

    pub(super) fn crashed(&mut self, device: usize, error: &Failure, now: Instant) {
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
}
