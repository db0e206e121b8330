//! What jobs hand to the scheduler and get back, and what passes between the scheduler and a device.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::DeviceReport;
use crate::engine::circuits::{Circuit, Epoch};
use crate::engine::host::Reservation;
use crate::engine::report::JobTrace;
use crate::failure::Failure;
use crate::filecoin::CircuitId;
use crate::groth16::{Sums, Task};

/// A task, with all that a device needs to run it.
pub struct Assignment {
    pub task: Task,
    pub circuit: Arc<Circuit>,
    /// The task is dropped if its circuit changes to another file.
    pub epoch: Epoch,
    pub job: Arc<JobTrace>,
    /// The partition of the task's first witness.
    pub partition: usize,
    /// The witnesses' memory stays reserved for as long as a device may be reading them.
    pub _memory: Arc<Reservation>,
}

/// Restricts the devices that may run a task, by their indices.
#[derive(Clone, Default)]
pub struct Route {
    pub barred: BTreeSet<usize>,
    /// These get the task only if no other open device can take it.
    pub avoided: BTreeSet<usize>,
}

pub struct TaskOutput {
    /// One for each of the task's witnesses.
    pub sums: Vec<Sums>,
    pub made_by: DeviceLoad,
    /// The time in the task's steps.
    pub busy: Duration,
}

/// One load of a circuit onto one device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DeviceLoad {
    pub device: usize,
    /// Counts the device's loads.
    pub number: u64,
}

/// The scheduler's answer to a device that asks for its next move.
pub enum Next {
    Now(Move),
    /// Ask again at this time, or sooner if anything changes.
    At(Instant),
    /// Ask again when anything changes.
    Idle,
}

/// One short piece of work for a device. Any move can end in [`Event::Failed`].
pub enum Move {
    /// Open the back end, which runs its known-answer test. It ends in [`Event::Opened`].
    Open,
    /// Drop the back end and all its circuits.
    Close,
    /// Do one step of loading. The first ends in [`Event::Placed`] or [`Event::Refused`], and the
    /// last in [`Event::Loaded`].
    Load(Load),
    /// It ends in [`Event::Unloaded`].
    Unload(CircuitId),
    /// Plan this streaming circuit again, and unload it if the new placement would be worth a load.
    Replan(CircuitId),
    /// Begin a task, and do its first step. It ends in [`Event::Stepped`] or [`Event::Finished`].
    Start(Arc<Assignment>),
    /// Do a task's next step. It ends as `Start` does.
    Resume(Arc<Assignment>),
    /// Let go of a task that nobody wants any more.
    Abandon(Arc<Assignment>),
    /// It ends in [`Event::Measured`]. A device is asked for this when it runs out of work.
    Measure,
    /// The engine is gone.
    Exit,
}

pub struct Load {
    pub circuit: Arc<Circuit>,
    /// It names the file to load from.
    pub epoch: Epoch,
    /// The job that is waiting for the load, unless this is a preload.
    pub job: Option<Arc<JobTrace>>,
    /// The circuits that have a task begun on this device, which the load interrupts.
    pub interrupted: Vec<CircuitId>,
}

/// What a device reports about its present move.
pub enum Event {
    /// It comes with the preloaded circuits, which the device is to load, in this order.
    Opened {
        preloaded: Vec<Arc<Circuit>>,
    },
    /// The circuit has its memory, and its parameters can now be loaded.
    Placed {
        resident_bytes: u64,
        streamed_bytes: u64,
    },
    /// The circuit does not fit on the device.
    Refused(Failure),
    Loaded {
        pinned_bytes: u64,
    },
    /// A load or a new plan can evict a circuit too.
    Unloaded(CircuitId),
    /// The task has more steps to go.
    Stepped,
    Finished(Vec<Sums>),
    /// A device may report its memory during any move.
    Measured(DeviceReport),
    Failed(Failure),
}
