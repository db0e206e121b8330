//! A snapshot of the engine. As JSON it is the native protocol's status: keys may be added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::memory::Memory;
use crate::filecoin::Kind;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub uptime_seconds: f64,
    /// Whether keys other than mainnet's may be used.
    pub test_params_allowed: bool,
    pub max_request_bytes: usize,
    pub max_jobs: usize,
    pub synthesis_threads: usize,
    pub memory: Memory,
    pub devices: Vec<DeviceStatus>,
    pub circuits: Vec<CircuitStatus>,
    /// Those not yet ended, oldest first.
    pub jobs: Vec<JobStatus>,
    pub totals: BTreeMap<Kind, Totals>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub ordinal: usize,
    pub name: String,
    pub total_bytes: u64,
    /// As of the last load or unload; nothing is allocated in between.
    pub free_bytes: u64,
    pub peak_used_bytes: u64,
    pub busy_seconds: f64,
    /// The task in hand: how long it has run, and whose it is.
    pub task_seconds: Option<f64>,
    pub job: Option<String>,
    pub kind: Option<Kind>,
    pub partition: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CircuitStatus {
    pub id: String,
    pub test_params: bool,
    pub bytes: u64,
    /// How many devices hold it.
    pub devices: usize,
    pub jobs: usize,
    pub idle_seconds: f64,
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

impl Status {
    pub(super) fn of(engine: &Engine) -> Self {
        let (views, jobs) = (engine.devices.views(), engine.jobs.active());
        let circuits = engine.residency.ready().into_iter().map(|(parameters, used)| CircuitStatus {
            id: parameters.id.to_string(),
            test_params: !parameters.is_mainnet,
            bytes: parameters.bytes,
            devices: views.iter().filter(|view| view.resident.contains(&parameters.id)).count(),
            jobs: jobs.iter().filter(|job| job.circuit() == Some(parameters.id)).count(),
            idle_seconds: used.elapsed().as_secs_f64(),
        });
        let devices = views.iter().map(|view| DeviceStatus {
            ordinal: view.ordinal,
            name: view.report.name.clone(),
            total_bytes: view.report.total_bytes,
            free_bytes: view.report.free_bytes,
            peak_used_bytes: view.peak_used_bytes,
            busy_seconds: view.busy.as_secs_f64(),
            task_seconds: view.working_for.as_ref().map(|_| view.task_time.as_secs_f64()),
            job: view.working_for.as_ref().map(|owner| owner.job_id.clone()),
            kind: view.working_for.as_ref().map(|owner| owner.kind),
            partition: view.working_for.as_ref().map(|owner| owner.partition),
        });
        Self {
            uptime_seconds: engine.started.elapsed().as_secs_f64(),
            test_params_allowed: engine.settings.params.allow_test_params,
            max_request_bytes: engine.settings.max_request_bytes,
            max_jobs: engine.settings.max_jobs,
            synthesis_threads: engine.lanes.of(Kind::PoRep).threads(),
            memory: Memory::of(views.iter().filter_map(|view| view.report.process)),
            devices: devices.collect(),
            circuits: circuits.collect(),
            jobs: jobs.iter().map(|job| job.status()).collect(),
            totals: engine.jobs.totals(),
        }
    }

    /// The jobs that wait, and those that run.
    pub fn count_jobs(&self, is_counted: impl Fn(&JobStatus) -> bool) -> (usize, usize) {
        let count =
            |running| self.jobs.iter().filter(|job| is_counted(job) && job.phase.is_running() == running).count();
        (count(false), count(true))
    }

    pub fn total(&self, part: impl Fn(&Totals) -> u64) -> u64 {
        self.totals.values().map(part).sum()
    }
}
