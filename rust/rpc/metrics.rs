//! The metrics in Prometheus's text format, written by hand: a library would merge each of cuzk's counters with the
//! one whose name adds `_total`. Every label's value is a name or a number of ours, so none needs escaping.

use std::fmt::Display;
use std::path::Path;

use super::Server;
use super::cuzk::kind_name;
use crate::engine::status::{DeviceStatus, FileStatus, Status, Totals};
use crate::engine::{BuildInfo, Fault, Histogram, StageTimes};
use crate::filecoin::Kind;

pub fn metrics(server: &Server) -> String {
    let status = server.engine.status();
    let mut metrics = Exposition::default();
    metrics.cuzk_families(&status);
    let BuildInfo { version, commit, cuda } = BuildInfo::ours();
    let labels: [Label; 3] =
        [("version", &version), ("commit", &commit.unwrap_or_default()), ("cuda", &cuda.unwrap_or_default())];
    metrics
        .family("outrigger_build_info", "gauge", "Always 1. The labels say which build runs.")
        .sample("", &labels, 1);
    metrics.jobs(&status, &server.engine.stage_times());
    metrics.readiness(&status);
    metrics.devices(&status);
    metrics.host(&status);
    metrics.files(&status);
    metrics
        .family("outrigger_connections", "gauge", "Connections that are open.")
        .unlabelled(server.connections.count());
    metrics.family("outrigger_refusals_total", "counter", "Connections, messages and jobs that were turned away.");
    server.refusals.counts().for_each(|(reason, count)| metrics.sample("", &[("reason", &reason)], count));
    metrics
        .family("outrigger_log_dropped_lines_total", "counter", "Lines that the log's reader was too slow for.")
        .unlabelled((server.dropped_log_lines)());
    metrics.text
}

/// A name and a value.
type Label<'a> = (&'a str, &'a dyn Display);

#[derive(Default)]
struct Exposition {
    text: String,
    /// The name of the family that the next samples belong to.
    family: &'static str,
}

impl Exposition {
    fn family(&mut self, name: &'static str, metric_type: &str, help: &str) -> &mut Self {
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} {metric_type}\n");
        self.family = name;
        self
    }

    fn sample(&mut self, suffix: &str, labels: &[Label], value: impl Display) {
        let labels: Vec<String> = labels.iter().map(|(name, value)| format!("{name}=\"{value}\"")).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.family);
    }

    fn unlabelled(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    fn by_proof_kind<T: Display>(&mut self, suffix: &str, status: &Status, value: impl Fn(&Totals) -> T) {
        for (&kind, totals) in &status.totals {
            self.sample(suffix, &[("proof_kind", &kind_name(kind).replace('-', "_"))], value(totals));
        }
    }

    fn by_device<T: Display>(&mut self, status: &Status, value: impl Fn(&DeviceStatus) -> T) {
        for (index, device) in status.devices.iter().enumerate() {
            self.sample("", &[("device", &index)], value(device));
        }
    }

    /// The folder is left out, since only the file's name is ours.
    fn by_file(&mut self, status: &Status, value: impl Fn(&FileStatus) -> u64) {
        for file in &status.files {
            let name = Path::new(&file.path).file_name().unwrap_or_default().display();
            self.sample("", &[("circuit", &file.circuit), ("file", &name)], value(file));
        }
    }

    /// cuzk's counters by kind are declared untyped, because a counter's name must end in `_total`.
    fn cuzk_families(&mut self, status: &Status) {
        let (waiting, running) = status.count_jobs(|_| true);
        self.family("cuzk_proofs_completed_total", "counter", "Proofs made and verified.")
            .unlabelled(status.total(|totals| totals.completed));
        self.family("cuzk_proofs_failed_total", "counter", "Jobs that failed.")
            .unlabelled(status.total(|totals| totals.failed));
        self.family("cuzk_proofs_completed", "untyped", "Proofs made and verified, by kind.");
        self.by_proof_kind("", status, |totals| totals.completed);
        self.family("cuzk_proofs_failed", "untyped", "Jobs that failed, by kind.");
        self.by_proof_kind("", status, |totals| totals.failed);
        self.family("cuzk_uptime_seconds", "gauge", "Time since the daemon started.")
            .unlabelled(status.uptime_seconds as u64);
        self.family("cuzk_queue_depth", "gauge", "Jobs that wait.").unlabelled(waiting);
        self.family("cuzk_running_jobs", "gauge", "Jobs being synthesised, proved or verified.").unlabelled(running);
        self.family("cuzk_gpu_workers", "gauge", "Devices in use.").unlabelled(status.devices.len());
        self.family("cuzk_proof_duration_seconds", "summary", "Time from arrival to proof.");
        self.by_proof_kind("_count", status, |totals| totals.completed);
        self.by_proof_kind("_sum", status, |totals| totals.seconds);
    }

    fn jobs(&mut self, status: &Status, stage_times: &StageTimes) {
        self.family("outrigger_jobs_total", "counter", "Jobs that have ended.");
        for (kind, &Totals { completed, failed, cancelled, .. }) in &status.totals {
            for (outcome, count) in [("proved", completed), ("failed", failed), ("cancelled", cancelled)] {
                self.sample("", &[("kind", &kind.name()), ("outcome", &outcome)], count);
            }
        }
        self.family("outrigger_oldest_job_seconds", "gauge", "The age of the oldest unfinished job, or 0.");
        for kind in Kind::ALL {
            let oldest = status.jobs.iter().find(|job| job.kind == kind);
            self.sample("", &[("kind", &kind.name())], oldest.map_or(0.0, |job| job.age_seconds));
        }
        self.family("outrigger_stage_seconds", "histogram", "The time that a proof spent in a stage.");
        for ((kind, stage), histogram) in stage_times {
            let kind: Label = ("kind", &kind.name());
            let stage: Label = ("stage", stage);
            for (bound, count) in Histogram::BOUNDS.iter().zip(histogram.within) {
                self.sample("_bucket", &[kind, stage, ("le", bound)], count);
            }
            self.sample("_bucket", &[kind, stage, ("le", &"+Inf")], histogram.count);
            self.sample("_sum", &[kind, stage], histogram.seconds);
            self.sample("_count", &[kind, stage], histogram.count);
        }
        self.family("outrigger_retries_total", "counter", "Tasks and partitions that were done again.")
            .unlabelled(status.retries);
        self.family(
            "outrigger_cpu_backups_started_total",
            "counter",
            "WinningPoSts that the CPU began beside the cards.",
        )
        .unlabelled(status.cpu_backups.started);
        self.family(
            "outrigger_cpu_backups_won_total",
            "counter",
            "WinningPoSts that the CPU finished before any card.",
        )
        .unlabelled(status.cpu_backups.won);
    }

    fn readiness(&mut self, status: &Status) {
        self.family("outrigger_ready", "gauge", "1 while /readyz answers 200.")
            .unlabelled(u8::from(status.unready_reasons.is_empty()));
        self.family("outrigger_circuit_ready", "gauge", "1 while a circuit that is in use could be proved.");
        for (id, circuit) in status.circuits_in_use() {
            self.sample("", &[("circuit", id)], u8::from(circuit.ready));
        }
    }

    fn devices(&mut self, status: &Status) {
        self.family("outrigger_device_busy_seconds_total", "counter", "Time spent proving.");
        self.by_device(status, |device| device.busy_seconds);
        self.family("outrigger_device_free_bytes", "gauge", "Free VRAM, as of the last load or pause.");
        self.by_device(status, |device| device.free_bytes);
        self.family("outrigger_device_uploaded_bytes_total", "counter", "Bytes sent to a device.");
        self.by_device(status, |device| device.uploaded_bytes);
        self.family("outrigger_device_benched", "gauge", "1 while a device is benched.");
        self.by_device(status, |device| u8::from(device.benched));
        self.family("outrigger_device_faults_total", "counter", "Faults, by device and sort.");
        for (index, device) in status.devices.iter().enumerate() {
            for fault in Fault::ALL {
                self.sample("", &[("device", &index), ("fault", &fault.name())], device.faults[&fault]);
            }
        }
        self.family("outrigger_circuit_bytes", "gauge", "Where a loaded circuit's parameters are.");
        for (index, device) in status.devices.iter().enumerate() {
            for placement in &device.placements {
                let places = [
                    ("card", Some(placement.resident_bytes)),
                    ("ram", placement.pinned_bytes),
                    ("file", placement.file_bytes()),
                ];
                for (place, bytes) in places {
                    let bytes = bytes.unwrap_or(0);
                    self.sample("", &[("device", &index), ("circuit", &placement.circuit), ("place", &place)], bytes);
                }
            }
        }
    }

    fn files(&mut self, status: &Status) {
        self.family("outrigger_file_read_bytes_total", "counter", "Bytes of bases read from a parameter file.");
        self.by_file(status, |file| file.read_bytes);
        self.family("outrigger_file_failed_reads_total", "counter", "Reads of a parameter file that failed.");
        self.by_file(status, |file| file.failed_reads);
        self.family("outrigger_file_stalled", "gauge", "1 while a read of a parameter file has stalled.");
        self.by_file(status, |file| file.stalled_seconds.is_some().into());
    }

    fn host(&mut self, status: &Status) {
        for (name, help, value) in [
            ("outrigger_memory_budget_bytes", "The host memory that may be reserved.", status.memory.budget_bytes),
            ("outrigger_memory_reserved_bytes", "The host memory that is reserved.", status.memory.reserved_bytes),
            ("outrigger_memory_resident_bytes", "The daemon's and its workers' RSS.", status.memory.resident_bytes),
            (
                "outrigger_damaged_parameter_files",
                "Files without mainnet's digest, and prepared files that cannot be used.",
                status.damaged_files().chain(status.prepared_errors.keys()).count() as u64,
            ),
            ("outrigger_test_params_allowed", "1 if keys need not be mainnet's.", status.test_params_allowed.into()),
        ] {
            self.family(name, "gauge", help).unlabelled(value);
        }
    }
}
