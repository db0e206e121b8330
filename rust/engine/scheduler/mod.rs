//! Decides which batch makes its witnesses next, and what each device does, and which segments are read for them.
//!
//! All the rules are in a state machine, [`State`]. This file puts it behind its one lock, gives it
//! the time, and wakes the devices. Jobs ask for permits, submit tasks and order loads. A device only
//! calls [`Scheduler::next`] and [`Scheduler::report`], and the reader has such calls of its own.
//!
//! # How bases reach a device
//!
//! 1. **`state/agenda.rs` orders each device's work**, and `reads.rs` turns that into the order in which segments are wanted.
//! 2. **`cache/policy.rs` chooses each read and each eviction**, by Belady's rule as far as the queue shows the future.
//! 3. **A step is offered the next segments of its task** that are in the cache. It answers with a cursor, which says what it needs next and what it is
//!    still copying. A task that lacks its next segment waits, and the device runs another circuit's.
//! 4. **A load has three parts**: the tables, which a thread makes; a placement; and the segments that are to be resident or have
//!    wide variables' bases to gather. A task starts once its own segments are loaded. The first segments are read while the tables are made, and each segment's points are checked when it first reaches a card.
//! 5. **A task uploads for the tasks after it**, as its *outlook* names them: the next witness, and the bases of a streamed bit sum. That bit sum then goes ahead of the queue, once
//!    for each queued batch. So one pass serves them all, and a new batch joins it wherever it is (`state/outlook.rs`).

mod cache;
mod health;
mod messages;
mod queue;
mod state;

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::messages::Next;
pub use self::messages::{Assignment, DeviceLoad, Event, Load, Move, ReaderMove, Route, Step, TaskOutput};
use self::queue::BatchId;
use self::state::{Coverage, State, Summary};
use super::circuits::{Circuit, Tenure};
use super::host::Budget;
use super::lock;
use super::rank::Rank;
use super::report::status::Fault;
use super::settings::{DeviceSpec, Settings};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};
use crate::groth16::FileIdentity;

pub struct Scheduler {
    state: Mutex<State>,
    for_devices: Condvar,
    for_reader: Condvar,
    device_count: usize,
}

/// The calls that a device makes.
impl Scheduler {
    /// Waits until there is a move for this device.
    pub fn next(&self, device: usize) -> Move {
        let mut state = lock(&self.state);
        loop {
            match state.next(device, Instant::now()) {
                Next::Now(next) => {
                    // A device that closes gives its tasks to the others, and any move may change what is to be read.
                    self.wake_all();
                    return next;
                }
                later => state = wait(&self.for_devices, state, &later),
            }
        }
    }

    /// `None` where [`Self::next`] would wait.
    #[cfg(test)]
    pub fn try_next(&self, device: usize) -> Option<Move> {
        match self.update(|state, now| state.next(device, now)) {
            Next::Now(next) => Some(next),
            Next::At(_) | Next::Idle => None,
        }
    }

    pub fn report(&self, device: usize, event: Event) {
        self.update(|state, now| state.report(device, event, now));
    }
}

/// The calls that the reader makes.
impl Scheduler {
    /// Waits until there is a move for the reader. `None` once the engine is gone.
    pub fn next_for_reader(&self) -> Option<ReaderMove> {
        let mut state = lock(&self.state);
        while !state.is_stopping() {
            let next = state.next_for_reader(Instant::now());
            // Deciding can retire buffers, even if it gives no move.
            self.for_devices.notify_all();
            match next {
                Next::Now(next) => return Some(next),
                later => state = wait(&self.for_reader, state, &later),
            }
        }
        None
    }

    /// `None` where [`Self::next_for_reader`] would wait.
    #[cfg(test)]
    pub fn try_next_for_reader(&self) -> Option<ReaderMove> {
        match self.update(|state, now| state.next_for_reader(now)) {
            Next::Now(next) => Some(next),
            Next::At(_) | Next::Idle => None,
        }
    }

    pub fn read_ended(&self, buffer: usize, outcome: Result<()>) {
        self.update(|state, now| state.read_ended(buffer, outcome, now));
    }

    pub fn buffer_freed(&self, buffer: usize) {
        self.update(|state, _| state.buffer_freed(buffer));
    }

    pub fn file_failed(&self, tenure: &Tenure, error: &Failure) {
        self.update(|state, _| state.file_failed(tenure, error));
    }
}

/// The calls that jobs and the engine make. [`State`] says more about each.
impl Scheduler {
    pub fn new(specs: &[DeviceSpec], settings: &Settings, budget: Arc<Budget>) -> Self {
        let state = Mutex::new(State::new(specs, settings, budget, Instant::now()));
        Self { state, for_devices: Condvar::new(), for_reader: Condvar::new(), device_count: specs.len() }
    }

    /// For a new memory plan, or memory that the cache must give up.
    pub fn budget_changed(&self) {
        self.update(|state, _| state.settle());
    }

    /// These are the files whose reads have stalled, and no others.
    pub fn set_stalled_files(&self, files: BTreeSet<FileIdentity>) {
        self.update(|state, _| state.set_stalled_files(files));
    }

    pub fn devices(&self) -> std::ops::Range<usize> {
        0..self.device_count
    }

    /// Waits until a batch may make its witnesses. Dropping the future gives up its place.
    pub async fn permit(&self, rank: Rank, circuit: CircuitId) -> Permit<'_> {
        let (batch, granted) = self.update(|state, _| state.begin_batch(rank, circuit));
        let permit = Permit { scheduler: self, batch };
        granted.await.expect("only dropping the permit ends the batch");
        permit
    }

    /// Loads a circuit onto every device for its kind. It fails only if all of them fail.
    pub async fn preload(&self, circuit: &Arc<Circuit>) -> Result<()> {
        let order = |device| {
            let (reply, loaded) = oneshot::channel();
            self.update(|state, now| state.preload(device, circuit.clone(), Some(reply), now));
            loaded
        };
        let outcomes = join_all(self.devices().map(order)).await.into_iter().flatten();
        outcomes.reduce(Result::or).unwrap_or_else(|| self.require_device(circuit.id.kind, &Route::default()))
    }

    /// Unloads a circuit from every device and from the cache, and returns how many devices had it.
    pub async fn unload(&self, circuit: CircuitId) -> usize {
        let order = |device| self.update(|state, _| state.unload(device, circuit));
        let count = join_all(self.devices().map(order)).await.into_iter().flatten().count();
        self.update(|state, _| state.forget_segments(circuit));
        count
    }

    /// Returns once the device has unloaded the circuit and has been told to load it again, from the file.
    pub async fn reload(&self, device: usize, circuit: &Arc<Circuit>) {
        // The device may have lost the circuit already.
        let _ = self.update(|state, _| state.unload(device, circuit.id)).await;
        self.update(|state, now| {
            state.forget_segments(circuit.id);
            state.preload(device, circuit.clone(), None, now);
        });
    }

    pub fn file_changed(&self, circuit: &Arc<Circuit>) {
        self.update(|state, now| state.file_changed(circuit, now));
    }

    pub fn blame(&self, device: usize, fault: Fault, detail: &str) {
        self.update(|state, now| state.blame(device, fault, detail, now));
    }

    pub fn count_retries(&self, count: usize) {
        self.update(|state, _| state.count_retries(count));
    }

    /// Every device's next move is to exit.
    pub fn stop(&self) {
        self.update(|state, _| state.stop());
    }

    pub fn require_configured(&self, kind: Kind) -> Result<()> {
        lock(&self.state).require_configured(kind)
    }

    pub fn require_usable_device(&self, kind: Kind) -> Result<()> {
        lock(&self.state).require_usable_device(kind)
    }

    pub fn can_run_now(&self, circuit: CircuitId, patience: Duration) -> bool {
        lock(&self.state).can_run_now(circuit, patience, Instant::now())
    }

    pub fn is_every_device_lost(&self) -> bool {
        lock(&self.state).is_every_device_lost()
    }

    pub fn require_device(&self, kind: Kind, route: &Route) -> Result<()> {
        lock(&self.state).require_device(kind, route)
    }

    pub fn coverage(&self, circuit: CircuitId) -> Coverage {
        lock(&self.state).coverage(circuit)
    }

    pub fn is_every_device_benched(&self) -> bool {
        lock(&self.state).is_every_device_benched()
    }

    pub fn summary(&self) -> Summary {
        lock(&self.state).summary()
    }

    #[cfg(test)]
    pub fn has_no_work(&self) -> bool {
        lock(&self.state).has_no_work()
    }

    fn update<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let result = change(&mut lock(&self.state), Instant::now());
        self.wake_all();
        result
    }

    fn wake_all(&self) {
        self.for_devices.notify_all();
        self.for_reader.notify_all();
    }
}

/// Gives up the lock until `changed` is notified, or the time that `next` names has come.
fn wait<'a, M>(changed: &Condvar, state: MutexGuard<'a, State>, next: &Next<M>) -> MutexGuard<'a, State> {
    match next {
        Next::At(time) => changed.wait_timeout(state, *time - Instant::now()).unwrap_or_else(PoisonError::into_inner).0,
        Next::Now(_) | Next::Idle => changed.wait(state).unwrap_or_else(PoisonError::into_inner),
    }
}

/// The right to hold a batch of witnesses and to submit its tasks, until this is dropped.
pub struct Permit<'a> {
    scheduler: &'a Scheduler,
    batch: BatchId,
}

impl Permit<'_> {
    /// Dropping a receiver cancels its task. One closes with no answer if its task's tenure ends.
    pub fn submit(&self, assignments: Vec<Assignment>, route: &Route) -> Vec<oneshot::Receiver<Result<TaskOutput>>> {
        self.scheduler.update(|state, _| {
            assignments.into_iter().map(|assignment| state.submit(self.batch, assignment, route.clone())).collect()
        })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.scheduler.update(|state, _| state.end_batch(self.batch));
    }
}
