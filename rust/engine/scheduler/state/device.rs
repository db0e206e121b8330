//! What the scheduler knows of one device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::TaskId;
use crate::backend::{CachedSegment, DeviceMemory, DeviceReport, Needs, Placement, WorkspaceSize};
use crate::engine::circuits::{Circuit, Tenure};
use crate::engine::report::status::{DeviceStatus, PlacementStatus};
use crate::engine::scheduler::cache::SegmentCache;
use crate::engine::scheduler::health::Health;
use crate::engine::settings::DeviceSpec;
use crate::filecoin::{CircuitId, Kind};
use crate::groth16::Work;

pub(super) struct DeviceState {
    ordinal: usize,
    uuid: Option<String>,
    pub kinds: Vec<Kind>,
    pub backend: BackendState,
    pub health: Health,
    /// The move that the device is making, as far as the meaning of its events depends on that.
    pub current_move: CurrentMove,
    /// When it was given its present move. `None` while it waits for one.
    pub moving_since: Option<Instant>,
    pub circuits: BTreeMap<CircuitId, PlacedCircuit>,
    /// How often a circuit has been placed on it.
    pub loads: u64,
    /// For each circuit, the failures since it last loaded or was refused, and when its load may go on.
    pub load_retries: BTreeMap<CircuitId, Retry>,
    pub unloads: Vec<Unload>,
    /// The time in the steps of all its tasks.
    pub busy: Duration,
    /// Whether it has run a step since it last reported its memory.
    pub is_report_stale: bool,
    report: DeviceReport,
    peak_used_bytes: u64,
    /// By back ends that have since been closed.
    uploaded_earlier: u64,
}

pub(super) enum BackendState {
    Closed(Retry),
    Open,
    /// It is open, but a fault may have ruined all that it holds, so it is closed next.
    Faulted,
}

/// Something that has failed some times in a row, and the earliest time to try it again.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub failures: usize,
    pub at: Instant,
}

#[derive(Default)]
pub(super) enum CurrentMove {
    Opening {
        began: Instant,
    },
    Loading {
        circuit: Arc<Circuit>,
        tenure: Tenure,
        offered: Vec<CachedSegment>,
    },
    Releasing {
        unpinned: Vec<usize>,
    },
    Stepping {
        task: TaskId,
        began: Instant,
    },
    #[default]
    Other,
}

/// The scheduler's record of a circuit on a device. The device has the memory itself.
pub(super) struct PlacedCircuit {
    pub circuit: Arc<Circuit>,
    pub tenure: Tenure,
    pub needs: Arc<Needs>,
    pub placement: Placement,
    pub progress: LoadProgress,
    /// The segments that the device must load before a task may read their bases.
    pub missing: BTreeSet<usize>,
    /// The segments that have never been on the device. A preload takes these there too, which checks and pins them.
    pub unseen: BTreeSet<usize>,
    /// The number of its placement among the device's.
    pub load: u64,
    pub replan: Replan,
    pub last_used: Instant,
    /// The bit sums whose bases are probably in the device's staging buffers.
    pub staged: Vec<Work>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoadProgress {
    /// It has had no placement yet.
    MakingTables {
        began: Instant,
    },
    Filling {
        began: Instant,
    },
    /// It has had all that a placement needs. A later placement may lack segments again.
    Loaded,
}

impl PlacedCircuit {
    pub fn has_workspace(&self) -> bool {
        self.placement.workspace != WorkspaceSize::None
    }

    pub fn is_making_tables(&self) -> bool {
        matches!(self.progress, LoadProgress::MakingTables { .. })
    }

    pub fn is_all_resident(&self) -> bool {
        self.placement.resident == self.needs.segments.count()
    }

    pub fn streamed(&self, work: &Work) -> impl Iterator<Item = usize> + use<> {
        self.needs.streamed(work, &self.placement)
    }

    pub fn is_streamed_bit_sum(&self, work: &Work) -> bool {
        matches!(work, Work::BitSums { .. }) && self.streamed(work).next().is_some()
    }

    /// The segments that the device must load before it can begin this work.
    pub fn missing_for(&self, work: &Work) -> impl Iterator<Item = usize> + use<'_> {
        self.missing.range(work.segments(&self.needs.segments)).copied()
    }

    fn status(&self, cache: &SegmentCache) -> PlacementStatus {
        let pinned_bytes =
            (self.progress == LoadProgress::Loaded).then(|| cache.bytes_of(self.tenure.id, self.placement.resident));
        PlacementStatus { pinned_bytes, ..PlacementStatus::new(self.circuit.id, &self.needs, &self.placement) }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Replan {
    /// The circuit does not stream, or its jobs cannot wait for a reload.
    Never,
    /// Before the first task that starts at this time or later.
    At(Instant),
    /// The device has just tried, so its next task goes ahead.
    JustDone,
}

pub(super) struct Unload {
    pub circuit: CircuitId,
    /// It hears when the circuit has been unloaded, and is dropped if the device does not have the circuit.
    pub reply: Option<oneshot::Sender<()>>,
}

impl DeviceState {
    pub fn new(spec: &DeviceSpec, now: Instant) -> Self {
        Self {
            ordinal: spec.ordinal,
            uuid: spec.uuid.clone(),
            kinds: spec.kinds.clone(),
            backend: BackendState::Closed(Retry { failures: 0, at: now }),
            health: Health::default(),
            current_move: CurrentMove::Other,
            moving_since: None,
            circuits: BTreeMap::new(),
            loads: 0,
            load_retries: BTreeMap::new(),
            unloads: Vec::new(),
            busy: Duration::ZERO,
            is_report_stale: false,
            report: DeviceReport::default(),
            peak_used_bytes: 0,
            uploaded_earlier: 0,
        }
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn worker_process(&self) -> Option<u32> {
        self.report.process
    }

    pub fn is_open(&self) -> bool {
        matches!(self.backend, BackendState::Open)
    }

    pub fn has_failed_to_open(&self) -> bool {
        matches!(self.backend, BackendState::Closed(retry) if retry.failures > 0)
    }

    /// Whether it is set to take this kind, and is not benched.
    pub fn serves(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind) && !self.health.is_benched()
    }

    /// From whichever file.
    pub fn has_loaded(&self, circuit: CircuitId) -> bool {
        self.circuits.get(&circuit).is_some_and(|placed| placed.progress == LoadProgress::Loaded)
    }

    /// The circuit, if the device has it from the file of `tenure` and is not about to unload it.
    pub fn placed(&self, circuit: CircuitId, tenure: &Tenure) -> Option<&PlacedCircuit> {
        let is_leaving = self.unloads.iter().any(|unload| unload.circuit == circuit);
        self.circuits.get(&circuit).filter(|placed| placed.tenure.id == tenure.id && !is_leaving)
    }

    /// Whether it has loaded the circuit from the file of `tenure`.
    pub fn is_ready_for(&self, circuit: CircuitId, tenure: &Tenure) -> bool {
        self.placed(circuit, tenure).is_some_and(|placed| placed.progress == LoadProgress::Loaded)
    }

    pub fn set_report(&mut self, report: DeviceReport) {
        if let DeviceMemory::Card { total_bytes, free_bytes } = report.memory {
            self.peak_used_bytes = self.peak_used_bytes.max(total_bytes - free_bytes);
        }
        self.report = report;
        self.is_report_stale = false;
    }

    pub fn close(&mut self, now: Instant) {
        self.backend = BackendState::Closed(Retry { failures: 0, at: now });
        self.circuits.clear();
        self.unloads.clear();
        self.uploaded_earlier += std::mem::take(&mut self.report.uploaded_bytes);
        self.report.process = None;
    }

    /// Without the task that it is running.
    pub fn status(&self, cache: &SegmentCache) -> DeviceStatus {
        let (total_bytes, free_bytes) = match self.report.memory {
            DeviceMemory::Host => (0, 0),
            DeviceMemory::Card { total_bytes, free_bytes } => (total_bytes, free_bytes),
        };
        DeviceStatus {
            ordinal: self.ordinal,
            uuid: self.uuid.clone(),
            name: self.report.name.clone(),
            total_bytes,
            free_bytes,
            peak_used_bytes: self.peak_used_bytes,
            busy_seconds: self.busy.as_secs_f64(),
            kinds: self.kinds.clone(),
            benched: self.health.is_benched(),
            faults: self.health.counts(),
            last_fault: self.health.last_fault().map(str::to_owned),
            uploaded_bytes: self.uploaded_earlier + self.report.uploaded_bytes,
            placements: self.circuits.values().map(|placed| placed.status(cache)).collect(),
            ..DeviceStatus::default()
        }
    }
}
