//! Decides which batch makes its witnesses next, and what each device does.
//!
//! All the rules are in a state machine, [`State`]. This file puts it behind its one lock, gives it
//! the time, and wakes the devices. Jobs ask for slots, submit tasks and order loads. A device only
//! calls [`Scheduler::next`] and [`Scheduler::report`].

mod health;
mod messages;
mod queue;
mod state;

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use futures::future::join_all;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::messages::Next;
pub use self::messages::{Assignment, DeviceLoad, Event, Load, Move, Route, TaskOutput};
use self::queue::BatchId;
use self::state::{Coverage, State, Summary};
use super::circuits::Circuit;
use super::lock;
use super::rank::Rank;
use super::report::status::Fault;
use super::settings::{Delays, DeviceSpec};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind};

pub struct Scheduler {
    state: Mutex<State>,
    changed: Condvar,
    device_count: usize,
}

/// The calls that a device makes.
impl Scheduler {
    /// Waits until there is a move for this device.
    pub fn next(&self, device: usize) -> Move {
        let mut state = lock(&self.state);
        loop {
            let now = Instant::now();
            state = match state.next(device, now) {
                Next::Now(next) => {
                    // A device that closes gives its tasks to the others.
                    self.changed.notify_all();
                    return next;
                }
                Next::At(time) => {
                    self.changed.wait_timeout(state, time - now).unwrap_or_else(PoisonError::into_inner).0
                }
                Next::Idle => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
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

/// The calls that jobs and the engine make. [`State`] says more about each.
impl Scheduler {
    pub fn new(specs: &[DeviceSpec], delays: Delays) -> Self {
        let state = Mutex::new(State::new(specs, delays, Instant::now()));
        Self { state, changed: Condvar::new(), device_count: specs.len() }
    }

    pub fn devices(&self) -> std::ops::Range<usize> {
        0..self.device_count
    }

    /// Waits until a batch may make its witnesses. Dropping the future gives up its place.
    pub async fn slot(&self, rank: Rank, circuit: CircuitId) -> Slot<'_> {
        let (batch, granted) = self.update(|state, _| state.begin_batch(rank, circuit));
        let slot = Slot { scheduler: self, batch };
        granted.await.expect("only dropping the slot ends the batch");
        slot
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

    /// Unloads a circuit from every device, and returns how many had it.
    pub async fn unload(&self, circuit: CircuitId) -> usize {
        let order = |device| self.update(|state, _| state.unload(device, circuit));
        join_all(self.devices().map(order)).await.into_iter().flatten().count()
    }

    /// Returns once the device has unloaded the circuit and has been told to load it again.
    pub async fn reload(&self, device: usize, circuit: &Arc<Circuit>) {
        // The device may have lost the circuit already.
        let _ = self.update(|state, _| state.unload(device, circuit.id)).await;
        self.update(|state, now| state.preload(device, circuit.clone(), None, now));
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
        self.changed.notify_all();
        result
    }
}

/// The right to hold one batch of witnesses in memory and to submit its tasks, until this is dropped.
pub struct Slot<'a> {
    scheduler: &'a Scheduler,
    batch: BatchId,
}

impl Slot<'_> {
    /// Dropping a receiver cancels its task. One closes with no answer if its task's epoch ends.
    pub fn submit(&self, assignments: Vec<Assignment>, route: &Route) -> Vec<oneshot::Receiver<Result<TaskOutput>>> {
        self.scheduler.update(|state, _| {
            assignments.into_iter().map(|assignment| state.submit(self.batch, assignment, route.clone())).collect()
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.scheduler.update(|state, _| state.end_batch(self.batch));
    }
}
