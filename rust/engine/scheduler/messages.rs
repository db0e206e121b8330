//! What jobs hand to the scheduler and get back, and what passes between the scheduler and a device or the reader.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{CachedSegment, Cursor, DeviceReport, Needs, Outlook, Placement};
use crate::engine::circuits::{Circuit, OpenFile, Tenure};
use crate::engine::host::Reservation;
use crate::engine::report::JobTrace;
use crate::failure::Failure;
use crate::filecoin::CircuitId;
use crate::groth16::{Sums, Task};
use crate::r1cs::BrokenBlocks;

/// A task, with all that a device needs to run it.
pub struct Assignment {
    pub task: Task,
    pub circuit: Arc<Circuit>,
    /// The task is dropped if its circuit changes to another file.
    pub tenure: Tenure,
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
    /// One for each of the task's witnesses, or the blocks in which the device could not solve a partial one.
    pub sums: Result<Vec<Sums>, BrokenBlocks>,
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

/// The scheduler's answer to a device, or to the reader, that asks for its next move.
pub enum Next<M = Move> {
    Now(M),
    /// Ask again at this time, or sooner if anything changes.
    At(Instant),
    /// Ask again when anything changes.
    Idle,
}

impl<M> Next<M> {
    /// Ask again at the earliest of these times, if there is any.
    pub fn at_earliest(times: impl IntoIterator<Item = Instant>) -> Self {
        times.into_iter().min().map_or(Self::Idle, Self::At)
    }
}

/// One short piece of work for a device. Any move can end in [`Event::Failed`].
pub enum Move {
    /// Open the back end, which runs its self-test. It ends in [`Event::Opened`].
    Open,
    /// Drop the back end and all its circuits.
    Close,
    /// Make room for a circuit, and begin its tables. It ends in [`Event::LoadBegun`] or [`Event::Refused`].
    Load(Load),
    /// Give a circuit a workspace and room for resident bases, or better ones than it has. It ends in
    /// [`Event::Placed`], [`Event::Unchanged`], [`Event::NotYet`] or [`Event::Refused`].
    Place(Load),
    /// Load the first few of these segments. It ends in [`Event::Filled`].
    Fill(Load, Vec<CachedSegment>),
    /// Give back all of an idle circuit's memory but its tables. It ends in [`Event::Shrunk`].
    Vacate(CircuitId),
    /// It ends in [`Event::Unloaded`].
    Unload(CircuitId),
    /// Finish all copying from the cache, and unpin these buffers. It ends in [`Event::BuffersReleased`].
    ReleaseBuffers(Vec<usize>),
    /// Begin a task, and do its first step. It ends in [`Event::Stepped`], [`Event::Finished`] or [`Event::Broken`].
    Start(Step, Outlook),
    /// Do a task's next step. It ends as `Start` does.
    Resume(Step),
    /// Let go of a task that nobody wants any more.
    Abandon(Arc<Assignment>),
    /// It ends in [`Event::Measured`]. A device is asked for this when it runs out of work.
    Measure,
    /// The engine is gone.
    Exit,
}

pub struct Step {
    pub assignment: Arc<Assignment>,
    /// The next segments of the task and its outlook, as far as they are in the cache.
    pub offered: Vec<CachedSegment>,
}

pub struct Load {
    pub circuit: Arc<Circuit>,
    /// It names the file to load from.
    pub tenure: Tenure,
    /// The first job that is waiting for the load, if any is.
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
    LoadBegun(Arc<Needs>),
    /// The circuit still waits for its tables, or for memory from the cache.
    NotYet,
    /// `missing` are the segments that it must load before a task may read their bases.
    Placed {
        placement: Placement,
        missing: Vec<usize>,
    },
    /// The circuit keeps the placement that it has.
    Unchanged,
    /// The circuit does not fit on the device.
    Refused(Failure),
    /// It has loaded this many of the segments.
    Filled(usize),
    /// Making room for one circuit can shrink or evict others, so a move may bring several of these two events.
    Shrunk {
        circuit: CircuitId,
        placement: Placement,
        missing: Vec<usize>,
    },
    Unloaded(CircuitId),
    BuffersReleased,
    /// The task has more steps to go.
    Stepped(Cursor),
    Finished(Vec<Sums>),
    /// The task's partial witness has no solution. Only its job can tell whether the device is right.
    Broken(BrokenBlocks),
    /// A device may report its memory during any move.
    Measured(DeviceReport),
    Failed(Failure),
}

/// One piece of work for the reader, which may have several under way.
pub enum ReaderMove {
    Read {
        circuit: CircuitId,
        file: Arc<OpenFile>,
        segment: CachedSegment,
    },
    /// Give the memory of these buffers back to the system.
    Free {
        buffers: Vec<usize>,
    },
    /// The file of `tenure` is bad. Change to another, or else have the work that needs it fail.
    GiveUp {
        circuit: Arc<Circuit>,
        tenure: Tenure,
        error: Failure,
    },
}
