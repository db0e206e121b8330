//! A snapshot of the engine. As JSON it is the native protocol's status: keys may be added.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::backend::{Needs, Placement};
use crate::filecoin::{CircuitId, Kind, Request};
use crate::gpu::sensors::Reading;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// With the build's CUDA and commit.
    pub version: String,
    pub host: String,
    pub uptime_seconds: f64,
    /// Whether keys other than mainnet's may be used.
    pub test_params_allowed: bool,
    /// The id of the user that the daemon runs as.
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
    /// The jobs that have not ended, oldest first.
    pub jobs: Vec<JobStatus>,
    /// The last jobs that failed, newest first. A cancelled job is no failure.
    pub failures: Vec<FailureStatus>,
    pub totals: BTreeMap<Kind, Totals>,
    /// For each kind that has had a proof in the last day.
    pub costs: BTreeMap<Kind, Cost>,
    /// Tasks and partitions that had to be done again.
    pub retries: u64,
    /// For each circuit whose key is mainnet's, whether its `.params` file is mainnet's too.
    pub digests: BTreeMap<String, Digest>,
    /// For each circuit whose prepared file is there but cannot be used, why not.
    pub prepared_errors: BTreeMap<String, String>,
    /// The parameter files from which bases have been read, or whose reads have stalled.
    pub files: Vec<FileStatus>,
    /// The daemon is finishing its jobs, and admits only PoSts.
    pub stopping: bool,
    /// The requests that are still arriving. Each counts against `max_jobs`, but is not among `jobs` yet.
    pub uploads: usize,
    /// How many more requests of each kind would be admitted now. PoRep and Snap share their places.
    pub room: BTreeMap<Kind, usize>,
    /// For every circuit, by its id.
    pub readiness: BTreeMap<String, Readiness>,
    /// Why the daemon as a whole is not ready: it is empty if it is.
    pub unready_reasons: Vec<String>,
    pub cpu_backups: BackupTotals,
    /// The native protocol's server fills in this and the next.
    pub configuration: Configuration,
    /// Whether the daemon has been able to listen on `daemon.status_listen`.
    pub has_status_page: bool,
}

/// Means over the last day, or since the start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub proofs_per_hour: f64,
    /// This and the next are for one proof.
    pub device_seconds: f64,
    /// The cards' alone. Null if none reports its energy.
    pub joules: Option<f64>,
    /// If the devices spent all their idle time on this kind.
    pub more_per_day: u64,
}

/// What the daemon runs with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub file: Option<String>,
    /// The keys that are set, with their values in TOML.
    pub keys: BTreeMap<String, String>,
    /// Those that a variable or a flag has set.
    pub overridden: Vec<String>,
    /// The variables of other software that bear on proving.
    pub variables: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readiness {
    /// Whether a request could be proved now, once its turn has come.
    pub ready: bool,
    /// Why not.
    pub reason: Option<String>,
    /// Whether the daemon as a whole is ready only while this circuit is.
    pub required: bool,
    /// Whether it is required, or has had a file of bases since the start.
    pub in_use: bool,
}

/// The WinningPoSts that the CPU has begun beside the cards, and those of them that it has finished first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupTotals {
    pub started: u64,
    pub won: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Summed over the daemon and its workers, with the memory that they share counted once.
    pub resident_bytes: u64,
    /// The sum of each process's own peak, less what the workers share now.
    pub peak_resident_bytes: u64,
    pub host_total_bytes: u64,
    pub host_available_bytes: u64,
    pub budget_bytes: u64,
    pub reserved_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileStatus {
    pub circuit: String,
    pub path: String,
    pub read_bytes: u64,
    pub failed_reads: u64,
    pub last_failure: Option<String>,
    /// How long its oldest unfinished read has lasted. Null unless that counts as a stall.
    pub stalled_seconds: Option<f64>,
}

/// The result of comparing a `.params` file's digest with mainnet's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Digest {
    Checking,
    Mainnet,
    Wrong,
}

impl Digest {
    pub fn of(comparison: &crate::failure::Result<()>) -> Self {
        if comparison.is_ok() { Self::Mainnet } else { Self::Wrong }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A CUDA error, a hang, a dead worker, a panic or a failed self-test.
    Crash,
    WrongResult,
    /// The device gave the same wrong sums twice, and right ones once it had loaded the parameters again.
    DamagedParameters,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Crash, Self::WrongResult, Self::DamagedParameters];

    pub fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::WrongResult => "wrong_result",
            Self::DamagedParameters => "damaged_parameters",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    pub ordinal: usize,
    pub uuid: Option<String>,
    pub name: String,
    /// Zero for the CPU.
    pub total_bytes: u64,
    /// As of the last load or unload, or the last time that the device ran out of work.
    pub free_bytes: u64,
    pub peak_used_bytes: u64,
    pub busy_seconds: f64,
    /// This field and the next three describe the task that the device is running.
    pub task_seconds: Option<f64>,
    pub job: Option<String>,
    pub kind: Option<Kind>,
    pub partition: Option<usize>,
    /// The kinds of proof that the device is set to take.
    pub kinds: Vec<Kind>,
    pub benched: bool,
    pub faults: BTreeMap<Fault, u64>,
    pub last_fault: Option<String>,
    /// Parameters and witnesses, as of the same moment as `free_bytes`.
    pub uploaded_bytes: u64,
    pub placements: Vec<PlacementStatus>,
    /// Null for the CPU, and without NVML.
    pub sensors: Option<Reading>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementStatus {
    pub circuit: String,
    pub resident_bytes: u64,
    pub streamed_bytes: u64,
    /// The streamed bytes that are in pinned RAM; the rest come from the file. Null while the circuit loads.
    pub pinned_bytes: Option<u64>,
    /// The VRAM that it computes in. It is zero while the circuit has given that up.
    #[serde(default)]
    pub workspace_bytes: u64,
    /// Whether that is too small for the whole quotient, half of which then waits in RAM.
    #[serde(default)]
    pub compact: bool,
}

impl PlacementStatus {
    /// As it is while the circuit loads.
    pub fn new(circuit: CircuitId, needs: &Needs, placement: &Placement) -> Self {
        let resident_bytes = needs.bytes_of(placement.resident);
        Self {
            circuit: circuit.to_string(),
            resident_bytes,
            streamed_bytes: needs.all_bases() - resident_bytes,
            pinned_bytes: None,
            workspace_bytes: placement.workspace.bytes(),
            compact: placement.workspace.is_compact(),
        }
    }

    /// The bytes that are read from the file at each use. `None` while the circuit loads.
    pub fn file_bytes(&self) -> Option<u64> {
        self.pinned_bytes.map(|pinned| self.streamed_bytes.saturating_sub(pinned))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CircuitStatus {
    pub id: String,
    pub test_params: bool,
    pub bytes: u64,
    /// How much of its parameters is in the host's cache.
    #[serde(default)]
    pub host_bytes: u64,
    /// How many devices hold it.
    pub devices: usize,
    pub jobs: usize,
    pub idle_seconds: f64,
    /// Whether it has no jobs, and may lose its place on a card to another circuit.
    #[serde(default)]
    pub evictable: bool,
    /// Whether its proofs come from prepared parameters.
    #[serde(default)]
    pub prepared: bool,
}

/// Whose proof a job makes, as far as its request says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub miner: Option<u64>,
    /// Null for a PoSt.
    pub sector: Option<u64>,
}

impl Subject {
    /// A Snap's proof depends on neither number, so its caller may leave both at zero, which is no miner's id.
    pub fn of(request: &Request) -> Self {
        let miner = Some(request.miner).filter(|&miner| miner != 0);
        Self { miner, sector: (miner.is_some() && !request.kind.is_post()).then_some(request.sector) }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.miner.iter().try_for_each(|miner| write!(out, "f0{miner}"))?;
        self.sector.iter().try_for_each(|sector| write!(out, " sector {sector}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailureStatus {
    pub id: String,
    pub label: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// The name of the job's kind, if its request could not be read.
    pub circuit: String,
    /// Only its start, if it is long. The log has all of it.
    pub error: String,
    pub seconds_ago: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: String,
    pub label: String,
    #[serde(flatten)]
    pub subject: Subject,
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

impl Readiness {
    /// The reason in the first moments after the start.
    pub const UNSEEN: &str = "its files have not been looked at yet";
}

impl DeviceStatus {
    pub fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }
}

impl Status {
    /// How many of the chosen jobs are waiting, and how many are running.
    pub fn count_jobs(&self, is_counted: impl Fn(&JobStatus) -> bool) -> (usize, usize) {
        let count =
            |running| self.jobs.iter().filter(|job| is_counted(job) && job.phase.is_running() == running).count();
        (count(false), count(true))
    }

    /// The circuits whose `.params` file lacks mainnet's digest.
    pub fn damaged_files(&self) -> impl Iterator<Item = &String> {
        self.digests.iter().filter(|(_, digest)| **digest == Digest::Wrong).map(|(circuit, _)| circuit)
    }

    pub fn circuits_in_use(&self) -> impl Iterator<Item = (&String, &Readiness)> {
        self.readiness.iter().filter(|(_, readiness)| readiness.in_use)
    }

    pub fn total(&self, part: impl Fn(&Totals) -> u64) -> u64 {
        self.totals.values().map(part).sum()
    }
}
