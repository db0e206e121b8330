//! A snapshot of the engine. As JSON it is the native protocol's status: keys may be added.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::backend::DeviceMemory;
use crate::engine::Engine;
pub use crate::engine::circuits::digests::Digest;
use crate::engine::host::memory::Memory;
use crate::engine::scheduler::health::Fault;
use crate::engine::scheduler::state::View;
use crate::filecoin::Kind;
use crate::groth16::Basis;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub uptime_seconds: f64,
    /// Whether keys other than mainnet's may be used.
    pub test_params_allowed: bool,
    /// The number of the user that it runs as.
    pub user: Option<u32>,
    pub param_cache: String,
    /// Null if prepared files lie in `param_cache`.
    pub prepared_dir: Option<String>,
    pub max_request_bytes: usize,
    pub max_jobs: usize,
    pub synthesis_threads: usize,
    pub memory: Memory,
    pub devices: Vec<DeviceStatus>,
    pub circuits: Vec<CircuitStatus>,
    /// Those not yet ended, oldest first.
    pub jobs: Vec<JobStatus>,
    pub totals: BTreeMap<Kind, Totals>,
    /// Tasks and partitions that had to be done again.
    pub retries: u64,
    /// For each circuit whose key is mainnet's, what its `.params` file is.
    pub digests: BTreeMap<String, Digest>,
    /// For each circuit whose prepared file is there but cannot be used, why not.
    pub prepared_errors: BTreeMap<String, String>,
    /// It is finishing its jobs, and admits only PoSts.
    pub stopping: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    pub ordinal: usize,
    pub uuid: Option<String>,
    pub name: String,
    pub total_bytes: u64,
    /// As of the last load, unload or pause.
    pub free_bytes: u64,
    pub peak_used_bytes: u64,
    pub busy_seconds: f64,
    /// The task in hand: how long it has run, and whose it is.
    pub task_seconds: Option<f64>,
    pub job: Option<String>,
    pub kind: Option<Kind>,
    pub partition: Option<usize>,
    /// Those that it is set to take.
    pub kinds: Vec<Kind>,
    pub benched: bool,
    pub faults: BTreeMap<Fault, u64>,
    pub last_fault: Option<String>,
    /// Parameters and witnesses, as of the last load, unload or pause.
    pub uploaded_bytes: u64,
    pub placements: Vec<PlacementStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementStatus {
    pub circuit: String,
    pub resident_bytes: u64,
    pub streamed_bytes: u64,
    /// Of those streamed; the rest come from the file. Null while it loads.
    pub pinned_bytes: Option<u64>,
}

impl PlacementStatus {
    /// What is read from the file at each use. `None` while it loads.
    pub fn file_bytes(&self) -> Option<u64> {
        self.pinned_bytes.map(|pinned| self.streamed_bytes.saturating_sub(pinned))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CircuitStatus {
    pub id: String,
    pub test_params: bool,
    pub bytes: u64,
    /// Its copy in the host's memory, for the devices that stream it.
    #[serde(default)]
    pub host_bytes: u64,
    /// How many devices hold it.
    pub devices: usize,
    pub jobs: usize,
    pub idle_seconds: f64,
    /// Whether the daemon may let go of it to make room.
    #[serde(default)]
    pub evictable: bool,
    /// Whether its proofs come from prepared parameters.
    #[serde(default)]
    pub prepared: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: String,
    pub label: String,
    pub kind: Kind,
    pub circuit: Option<String>,
    pub phase: Phase,
    pub age_seconds: f64,
    pub partitions: Vec<PartitionStatus>,
}

impl JobStatus {
    pub fn partitions_done(&self) -> usize {
        self.partitions.iter().filter(|partition| partition.device_seconds.is_some()).count()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Reading,
    Loading,
    Queued,
    Synthesizing,
    Proving,
    Verifying,
}

impl Phase {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Synthesizing | Self::Proving | Self::Verifying)
    }
}

/// Each time is set once that part is done. The device's is for the quotient.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub synthesis_seconds: Option<f64>,
    pub device_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// From arrival to proof, over the completed jobs.
    pub seconds: f64,
}

impl DeviceStatus {
    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }

    fn of(view: &View) -> Self {
        let (owner, health) = (view.working_for.as_ref(), &view.health);
        let placements = view.circuits.iter().map(|(circuit, residence)| PlacementStatus {
            circuit: circuit.to_string(),
            resident_bytes: residence.resident,
            streamed_bytes: residence.streamed,
            pinned_bytes: residence.pinned,
        });
        let (total_bytes, free_bytes) = match view.report.memory {
            DeviceMemory::Host => (0, 0),
            DeviceMemory::Card { total_bytes, free_bytes } => (total_bytes, free_bytes),
        };
        Self {
            ordinal: view.ordinal,
            uuid: view.uuid.clone(),
            name: view.report.name.clone(),
            total_bytes,
            free_bytes,
            peak_used_bytes: view.peak_used_bytes,
            busy_seconds: view.busy.as_secs_f64(),
            task_seconds: owner.map(|_| view.task_time.as_secs_f64()),
            job: owner.map(|owner| owner.job_id.clone()),
            kind: owner.map(|owner| owner.kind),
            partition: owner.map(|owner| owner.partition),
            kinds: view.kinds.clone(),
            benched: health.benched_until.is_some(),
            faults: Fault::ALL.map(|fault| (fault, health.faults.get(&fault).copied().unwrap_or(0))).into(),
            last_fault: health.last_fault.clone(),
            uploaded_bytes: view.uploaded_earlier + view.report.uploaded_bytes,
            placements: placements.collect(),
        }
    }
}

impl Status {
    pub(in crate::engine) fn of(engine: &Engine) -> Self {
        let (shared, settings, views) = (&engine.shared, engine.settings(), engine.shared.devices.views());
        let circuits = shared.residency.ready().into_iter().map(|(circuit, demand)| CircuitStatus {
            id: circuit.id.to_string(),
            test_params: !circuit.parameters.is_mainnet,
            bytes: circuit.selection.current().1.bytes,
            host_bytes: circuit.host_bytes(),
            devices: views.iter().filter(|view| view.has(circuit.id)).count(),
            jobs: demand.jobs,
            idle_seconds: demand.idle.as_secs_f64(),
            evictable: !demand.must_stay(circuit.id),
            prepared: circuit.selection.epoch().file.basis == Basis::Evaluation,
        });
        let absolute = |folder: &PathBuf| std::path::absolute(folder).unwrap_or_default().display().to_string();
        let workers = views.iter().filter_map(|view| view.report.process);
        Self {
            uptime_seconds: engine.started.elapsed().as_secs_f64(),
            test_params_allowed: settings.params.allow_test_params,
            user: Some(nix::unistd::geteuid().as_raw()),
            param_cache: absolute(&settings.params.folder),
            prepared_dir: settings.params.prepared_folder.as_ref().map(absolute),
            max_request_bytes: settings.max_request_bytes,
            max_jobs: settings.max_jobs,
            synthesis_threads: engine.lanes.of(Kind::PoRep).threads(),
            memory: Memory::of(workers, settings.budget, shared.budget.reserved()),
            devices: views.iter().map(DeviceStatus::of).collect(),
            circuits: circuits.collect(),
            jobs: engine.jobs.active().iter().map(|job| job.status()).collect(),
            totals: engine.jobs.totals(),
            retries: shared.devices.with(|board| board.retries),
            digests: engine.inspector.digests(),
            prepared_errors: shared.catalogue.refusals(),
            stopping: engine.jobs.is_closed(),
        }
    }

    /// The jobs that wait, and those that run.
    pub fn count_jobs(&self, is_counted: impl Fn(&JobStatus) -> bool) -> (usize, usize) {
        let count =
            |running| self.jobs.iter().filter(|job| is_counted(job) && job.phase.is_running() == running).count();
        (count(false), count(true))
    }

    /// The circuits whose `.params` file lacks mainnet's digest.
    pub fn damaged_files(&self) -> impl Iterator<Item = &String> {
        self.digests.iter().filter(|(_, digest)| **digest == Digest::Wrong).map(|(circuit, _)| circuit)
    }

    pub fn total(&self, part: impl Fn(&Totals) -> u64) -> u64 {
        self.totals.values().map(part).sum()
    }
}
