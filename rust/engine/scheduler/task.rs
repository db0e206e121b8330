//! What jobs ask of devices, and what they get back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::circuits::Circuit;
use crate::engine::circuits::selection::Epoch;
use crate::engine::host::budget::Reservation;
use crate::engine::report::recorder::{Activity, Ongoing, Recorder};
use crate::failure::{Failure, Result};
use crate::filecoin::Kind;
use crate::groth16::{Sums, Task, Work};

/// Lower goes first. A batch keeps its ticket for the partitions that it must redo.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: usize,
    pub ticket: u64,
    pub serial: u64,
}

/// Devices by their index.
#[derive(Clone, Default)]
pub struct Route {
    pub barred: BTreeSet<usize>,
    /// These take it only if no other can.
    pub avoided: BTreeSet<usize>,
}

/// A task for whichever device is free. Dropping the receiver cancels it.
pub struct Order {
    pub circuit: Arc<Circuit>,
    pub epoch: Epoch,
    pub task: Task,
    pub owner: Owner,
    pub route: Route,
    pub setbacks: Setbacks,
    /// The witnesses' memory is in use for as long as a device may have them.
    pub _memory: Arc<Reservation>,
    pub reply: oneshot::Sender<Result<Done>>,
}

impl Order {
    /// Its job was cancelled, or its circuit has changed its file.
    pub fn is_void(&self) -> bool {
        self.reply.is_closed() || self.circuit.selection.is_over(self.epoch)
    }

    pub fn record_step(&self, device: usize) -> Ongoing {
        let Self { task: Task { work, .. }, owner, .. } = self;
        // Bit sums serve the whole batch.
        let partition = (!matches!(work, Work::BitSums { .. })).then_some(owner.partition);
        owner.recorder.begin(Activity { stage: work.name(), partition, device: Some(device), circuit: None })
    }
}

#[derive(Default)]
pub struct Setbacks {
    pub failed_attempts: usize,
    /// Why a device last turned it down.
    pub refusal: Option<Failure>,
    /// The time that devices spent loading the circuit for it.
    pub loading: Duration,
}

#[derive(Clone)]
pub struct Owner {
    pub job_id: String,
    pub kind: Kind,
    pub partition: usize,
    pub recorder: Arc<Recorder>,
}

pub struct Done {
    pub sums: Vec<Sums>,
    pub maker: Maker,
    pub busy: Duration,
    pub loading: Duration,
}

/// A device, and which of its loads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Maker {
    pub device: usize,
    pub load: u64,
}
