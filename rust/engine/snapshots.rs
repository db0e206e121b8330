//! The engine's status and timeline, gathered from each owner of state in turn.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus::proto::MetricFamily;

use super::circuits::CachedCircuit;
use super::host::memory_status;
use super::policy::{Policy, Retention};
use super::report::status::{CircuitStatus, Status};
use super::report::timeline::{Frame, Timeline};
use super::{BuildInfo, Engine};
use crate::failure::printable;
use crate::filecoin::CircuitId;
use crate::groth16::Basis;

static HOST: LazyLock<String> =
    LazyLock::new(|| printable(std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim()));

impl Engine {
    pub fn status(&self) -> Status {
        let shared = &self.shared;
        let settings = self.settings();
        let mut summary = shared.scheduler.summary();
        summary.devices.iter_mut().enumerate().for_each(|(index, device)| device.sensors = shared.meter.reading(index));
        let circuit_status = |CachedCircuit { circuit, usage }: CachedCircuit| {
            let tenure = circuit.selection.tenure();
            CircuitStatus {
                id: circuit.id.to_string(),
                test_params: !circuit.parameters.is_mainnet,
                bytes: tenure.file.bytes,
                host_bytes: summary.cached_bytes.get(&circuit.id).copied().unwrap_or(0),
                devices: shared.scheduler.coverage(circuit.id).loaded,
                jobs: usage.jobs,
                idle_seconds: usage.idle.as_secs_f64(),
                evictable: usage.jobs == 0 && Policy::of(circuit.id.kind).retention != Retention::Permanent,
                prepared: tenure.basis() == Basis::Evaluation,
            }
        };
        let circuits = shared.circuits.recorded().into_iter().map(circuit_status).collect();
        let absolute = |folder: &PathBuf| std::path::absolute(folder).unwrap_or_default().display().to_string();
        let owners = || CircuitId::all().map(|id| shared.circuits.owner(id));
        let jobs: Vec<_> = self.jobs.active().iter().map(|job| job.status()).collect();
        self.with_readiness(Status {
            version: BuildInfo::ours().to_string(),
            host: HOST.clone(),
            costs: shared.meter.costs(&summary.devices),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            test_params_allowed: settings.params.allow_test_params,
            user: Some(nix::unistd::geteuid().as_raw()),
            param_cache: absolute(&settings.params.folder),
            prepared_dir: settings.params.prepared_folder.as_ref().map(absolute),
            max_request_bytes: settings.max_request_bytes,
            max_jobs: settings.max_jobs,
            synthesis_threads: shared.executor.threads(),
            memory: memory_status(&summary.worker_processes, &shared.budget),
            devices: summary.devices,
            circuits,
            uploads: shared.admission.places_taken().saturating_sub(jobs.len()),
            room: shared.admission.room(),
            jobs,
            failures: self.jobs.failures(),
            totals: self.jobs.totals(),
            retries: summary.retries,
            digests: owners().filter_map(|owner| Some((owner.id.to_string(), owner.digest()?))).collect(),
            prepared_errors: owners()
                .filter_map(|owner| Some((owner.id.to_string(), owner.prepared_error()?)))
                .collect(),
            files: owners().flat_map(|owner| owner.file_statuses()).collect(),
            stopping: self.is_stopping(),
            cpu_backups: shared.backups.totals(),
            ..Status::default()
        })
    }

    /// Every job that is remembered is listed, but only the work of the last `window` has spans.
    pub fn timeline(&self, window: Duration) -> Timeline {
        let frame = Frame::new(window);
        let jobs = self.jobs.latest().iter().map(|job| job.timeline(&frame)).collect();
        Timeline { now: frame.now, jobs, loads: frame.spans(self.shared.loads.records()) }
    }

    pub fn stage_times(&self) -> Vec<MetricFamily> {
        self.jobs.stage_times()
    }

    /// Why the daemon should not be given work, if there is a reason.
    pub fn unhealthy_reason(&self) -> Option<&'static str> {
        if self.is_stopping() {
            Some("stopping")
        } else {
            self.shared.scheduler.is_every_device_benched().then_some("every device is benched")
        }
    }
}
