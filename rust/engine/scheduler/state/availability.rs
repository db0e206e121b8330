//! Which devices can take a kind of proof, and why the others cannot.

use std::time::Duration;

use tokio::time::Instant;

use super::device::{BackendState, DeviceState};
use super::faults::ATTEMPTS;
use super::{ScheduledTask, State, TaskProgress};
use crate::engine::policy::Policy;
use crate::engine::scheduler::messages::Route;
use crate::engine::settings::no_card_for;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind};

impl State {
    /// Fails unless some device is set to take this kind, whatever its health.
    pub fn require_configured(&self, kind: Kind) -> Result<()> {
        if self.devices.iter().any(|device| device.kinds.contains(&kind)) {
            return Ok(());
        }
        Err(no_card_for(kind))
    }

    /// Fails, with the reason, unless some device could run a task of this kind on this route.
    pub fn require_device(&self, kind: Kind, route: &Route) -> Result<()> {
        if self.candidates(kind, route).next().is_some() {
            return Ok(());
        }
        self.require_configured(kind)?;
        let mut benched =
            self.devices.iter().filter(|device| device.kinds.contains(&kind) && device.health.is_benched());
        Err(match benched.find_map(|device| device.health.last_fault()) {
            Some(fault) => {
                failure!(Device, "every card for {} is benched for its faults; the last: {fault}", kind.name())
            }
            None => failure!(Device, "every card for {} has failed at this proof", kind.name()),
        })
    }

    /// Like [`Self::require_device`], but a card that other programs keep from opening does not count.
    pub fn require_usable_device(&self, kind: Kind) -> Result<()> {
        self.require_device(kind, &Route::default())?;
        let is_usable = |device: &DeviceState| device.serves(kind) && !cannot_be_opened(device);
        require!(self.devices.iter().any(is_usable), Memory, "every card for {} is too full to open", kind.name());
        Ok(())
    }

    /// Whether some device has the circuit ready to run, and has not been in one move for `patience`.
    pub fn can_run_now(&self, circuit: CircuitId, patience: Duration, now: Instant) -> bool {
        self.devices.iter().any(|device| {
            device.is_open()
                && device.serves(circuit.kind)
                && device.has_loaded(circuit)
                && device.circuits[&circuit].has_workspace()
                && device.moving_since.is_none_or(|began| now - began < patience)
        })
    }

    pub fn is_every_device_benched(&self) -> bool {
        self.devices.iter().all(|device| device.health.is_benched())
    }

    /// Whether every device is benched, and has failed to open since.
    pub fn is_every_device_lost(&self) -> bool {
        self.devices.iter().all(|device| device.health.is_benched() && device.has_failed_to_open())
    }

    /// The devices that could run a task of this kind on this route, now or once they are open.
    pub(super) fn candidates<'a>(&'a self, kind: Kind, route: &'a Route) -> impl Iterator<Item = usize> + 'a {
        (0..self.devices.len()).filter(move |index| self.devices[*index].serves(kind) && !route.barred.contains(index))
    }

    /// Why the devices in service have refused the task. That is not lasting while a benched one has yet to be asked.
    pub(super) fn refusal_of(&self, task: &ScheduledTask) -> Option<Failure> {
        let refusal = task.refusal.clone()?;
        let is_unasked = |(index, device): (usize, &DeviceState)| {
            device.kinds.contains(&task.circuit().kind) && !task.route.barred.contains(&index)
        };
        Some(Failure { is_lasting: refusal.is_lasting && !self.devices.iter().enumerate().any(is_unasked), ..refusal })
    }

    /// Whether the task has a deadline, and its only hope is that this benched device passes a new test. A job that
    /// has itself barred the devices in service, to find the one at fault, has no such right.
    pub(super) fn awaits_test_of(&self, task: &ScheduledTask, device: usize) -> bool {
        let kind = task.circuit().kind;
        let has_none = |route| self.candidates(kind, route).next().is_none();
        Policy::of(kind).has_deadline
            && task.progress == TaskProgress::Queued
            && self.devices[device].kinds.contains(&kind)
            && self.devices[device].health.is_benched()
            && !task.route.barred.contains(&device)
            && !task.failed_tests.contains(&device)
            && if task.refusal.is_some() { has_none(&task.route) } else { has_none(&Route::default()) }
    }
}

fn cannot_be_opened(device: &DeviceState) -> bool {
    matches!(device.backend, BackendState::Closed(retry) if retry.failures >= ATTEMPTS)
}
