//! The metrics, which each scrape takes from one snapshot of the status.

use std::path::Path;

use prometheus::proto::{LabelPair, Metric, MetricFamily, MetricType, Summary};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::Server;
use super::cuzk::kind_name;
use crate::engine::status::{Status, Totals};
use crate::engine::{BuildInfo, Fault};
use crate::filecoin::Kind;
use crate::gpu::sensors::Throttle;

/// In Prometheus's text format.
pub fn metrics(server: &Server) -> String {
    let status = server.engine.status();
    let scrape = Scrape::default();
    scrape.for_cuzk(&status);
    scrape.jobs(&status);
    scrape.readiness(&status);
    scrape.devices(&status);
    scrape.costs(&status);
    scrape.sensors(&status);
    scrape.files(&status);
    scrape.host(&status);
    scrape.server(server);
    let families = [scrape.0.gather(), vec![cuzk_durations(&status)], server.engine.stage_times()].concat();
    TextEncoder.encode_to_string(&families).expect("every family has a name and a sample")
}

#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    /// Declares a family. The function that it returns takes the labels' values, and the sample.
    fn counter<const N: usize>(&self, name: &str, labels: [&str; N], help: &str) -> impl Fn([&str; N], f64) + use<N> {
        let family = CounterVec::new(Opts::new(name, help), &labels).expect("the names are valid");
        self.0.register(Box::new(family.clone())).expect("a family is declared once");
        move |values, sample| family.with_label_values(&values).inc_by(sample)
    }

    fn gauge<const N: usize>(&self, name: &str, labels: [&str; N], help: &str) -> impl Fn([&str; N], f64) + use<N> {
        let family = GaugeVec::new(Opts::new(name, help), &labels).expect("the names are valid");
        self.0.register(Box::new(family.clone())).expect("a family is declared once");
        move |values, sample| family.with_label_values(&values).set(sample)
    }

    /// cuzk's counters by kind are declared as gauges, because a counter's name must end in `_total`.
    fn for_cuzk(&self, status: &Status) {
        let completed = self.gauge("cuzk_proofs_completed", ["proof_kind"], "Proofs made and verified, by kind.");
        let failed = self.gauge("cuzk_proofs_failed", ["proof_kind"], "Jobs that failed, by kind.");
        for (&kind, totals) in &status.totals {
            completed([&proof_kind(kind)], totals.completed as f64);
            failed([&proof_kind(kind)], totals.failed as f64);
        }
        for (name, help, count) in [
            ("cuzk_proofs_completed_total", "Proofs made and verified.", status.total(|totals| totals.completed)),
            ("cuzk_proofs_failed_total", "Jobs that failed.", status.total(|totals| totals.failed)),
        ] {
            self.counter(name, [], help)([], count as f64);
        }
        let (waiting, running) = status.count_jobs(|_| true);
        for (name, help, value) in [
            ("cuzk_uptime_seconds", "Time since the daemon started.", status.uptime_seconds as usize),
            ("cuzk_queue_depth", "Jobs that wait.", waiting),
            ("cuzk_running_jobs", "Jobs being synthesised, proved or verified.", running),
            ("cuzk_gpu_workers", "Devices in use.", status.devices.len()),
        ] {
            self.gauge(name, [], help)([], value as f64);
        }
    }

    fn jobs(&self, status: &Status) {
        let ended = self.counter("outrigger_jobs_total", ["kind", "outcome"], "Jobs that have ended.");
        let age = self.gauge("outrigger_oldest_job_seconds", ["kind"], "The age of the oldest unfinished job, or 0.");
        for (&kind, &Totals { completed, failed, cancelled, .. }) in &status.totals {
            for (outcome, count) in [("proved", completed), ("failed", failed), ("cancelled", cancelled)] {
                ended([kind.name(), outcome], count as f64);
            }
            age([kind.name()], status.jobs.iter().find(|job| job.kind == kind).map_or(0.0, |job| job.age_seconds));
        }
        let backups = status.cpu_backups;
        for (name, help, count) in [
            ("outrigger_retries_total", "Tasks and partitions that were done again.", status.retries),
            (
                "outrigger_cpu_backups_started_total",
                "WinningPoSts that the CPU began beside the cards.",
                backups.started,
            ),
            ("outrigger_cpu_backups_won_total", "WinningPoSts that the CPU finished before any card.", backups.won),
        ] {
            self.counter(name, [], help)([], count as f64);
        }
    }

    fn readiness(&self, status: &Status) {
        self.gauge("outrigger_ready", [], "1 while /readyz answers 200.")([], status.unready_reasons.is_empty().into());
        let ready =
            self.gauge("outrigger_circuit_ready", ["circuit"], "1 while a circuit that is in use could be proved.");
        status.circuits_in_use().for_each(|(id, circuit)| ready([id], circuit.ready.into()));
    }

    fn devices(&self, status: &Status) {
        let busy = self.counter("outrigger_device_busy_seconds_total", ["device"], "Time spent proving.");
        let free = self.gauge("outrigger_device_free_bytes", ["device"], "Free VRAM, as of the last load or pause.");
        let uploaded = self.counter("outrigger_device_uploaded_bytes_total", ["device"], "Bytes sent to a device.");
        let benched = self.gauge("outrigger_device_benched", ["device"], "1 while a device is benched.");
        let faults = self.counter("outrigger_device_faults_total", ["device", "fault"], "Faults, by device and sort.");
        let placed = self.gauge(
            "outrigger_circuit_bytes",
            ["device", "circuit", "place"],
            "Where a loaded circuit's parameters are.",
        );
        for (index, device) in status.devices.iter().enumerate() {
            let index = &index.to_string();
            busy([index], device.busy_seconds);
            free([index], device.free_bytes as f64);
            uploaded([index], device.uploaded_bytes as f64);
            benched([index], device.benched.into());
            Fault::ALL.into_iter().for_each(|fault| faults([index, fault.name()], device.faults[&fault] as f64));
            for placement in &device.placements {
                for (place, bytes) in [
                    ("card", Some(placement.resident_bytes)),
                    ("ram", placement.pinned_bytes),
                    ("file", placement.file_bytes()),
                ] {
                    placed([index, &placement.circuit, place], bytes.unwrap_or(0) as f64);
                }
            }
        }
    }

    fn costs(&self, status: &Status) {
        let mean = |name, help: &str| self.gauge(name, ["kind"], &format!("{help}, over the last day."));
        let rate = mean("outrigger_proofs_per_hour", "Proofs an hour");
        let time = mean("outrigger_proof_device_seconds", "The devices' time for one proof");
        let energy = mean("outrigger_proof_joules", "The cards' energy for one proof");
        let spare = mean("outrigger_spare_proofs_per_day", "The proofs that the devices' idle time would hold");
        for (kind, cost) in &status.costs {
            rate([kind.name()], cost.proofs_per_hour);
            time([kind.name()], cost.device_seconds);
            cost.joules.inspect(|&joules| energy([kind.name()], joules));
            spare([kind.name()], cost.more_per_day as f64);
        }
    }

    fn sensors(&self, status: &Status) {
        let celsius = self.gauge("outrigger_device_celsius", ["device"], "A card's temperature.");
        let watts = self.gauge("outrigger_device_watts", ["device"], "A card's power.");
        let throttled =
            self.gauge("outrigger_device_throttled", ["device", "cause"], "1 while this lowers a card's clocks.");
        let generation =
            self.gauge("outrigger_device_pcie_generation", ["device", "link"], "A card's link, now and at best.");
        let lanes = self.gauge("outrigger_device_pcie_lanes", ["device", "link"], "A card's link, now and at best.");
        for (index, device) in status.devices.iter().enumerate() {
            let (index, Some(reading)) = (&index.to_string(), &device.sensors) else { continue };
            reading.celsius.inspect(|&value| celsius([index], value.into()));
            reading.watts.inspect(|&value| watts([index], value));
            if let Some(causes) = &reading.throttled_by {
                Throttle::ALL.iter().for_each(|cause| throttled([index, cause.name()], causes.contains(cause).into()));
            }
            for (name, link) in [("now", reading.pcie_link), ("best", reading.best_pcie_link)] {
                link.inspect(|link| generation([index, name], link.generation.into()));
                link.inspect(|link| lanes([index, name], link.lanes.into()));
            }
        }
    }

    fn files(&self, status: &Status) {
        let labels = ["circuit", "file"];
        let read =
            self.counter("outrigger_file_read_bytes_total", labels, "Bytes of bases read from a parameter file.");
        let failed =
            self.counter("outrigger_file_failed_reads_total", labels, "Reads of a parameter file that failed.");
        let stalled = self.gauge("outrigger_file_stalled", labels, "1 while a read of a parameter file has stalled.");
        for file in &status.files {
            let name = Path::new(&file.path).file_name().unwrap_or_default().to_string_lossy();
            read([&file.circuit, &name], file.read_bytes as f64);
            failed([&file.circuit, &name], file.failed_reads as f64);
            stalled([&file.circuit, &name], file.stalled_seconds.is_some().into());
        }
    }

    fn host(&self, status: &Status) {
        self.gauge("outrigger_host_info", ["host"], "Always 1. The label is the host's name.")([&status.host], 1.0);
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
            self.gauge(name, [], help)([], value as f64);
        }
    }

    fn server(&self, server: &Server) {
        let BuildInfo { version, commit, cuda } = BuildInfo::ours();
        let build = self.gauge(
            "outrigger_build_info",
            ["version", "commit", "cuda"],
            "Always 1. The labels say which build runs.",
        );
        build([version, commit.unwrap_or_default(), &cuda.unwrap_or_default()], 1.0);
        self.gauge("outrigger_connections", [], "Connections that are open.")([], server.connections.count() as f64);
        let refused = self.counter(
            "outrigger_refusals_total",
            ["reason"],
            "Connections, messages and jobs that were turned away.",
        );
        server.refusals.counts().for_each(|(reason, count)| refused([reason], count as f64));
        let dropped =
            self.counter("outrigger_log_dropped_lines_total", [], "Lines that the log's reader was too slow for.");
        dropped([], (server.dropped_log_lines)() as f64);
    }
}

fn proof_kind(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

/// The library encodes summaries, but has no collector for them.
fn cuzk_durations(status: &Status) -> MetricFamily {
    let of_kind = |(&kind, totals): (&Kind, &Totals)| {
        let mut label = LabelPair::default();
        label.set_name("proof_kind".into());
        label.set_value(proof_kind(kind));
        let mut summary = Summary::default();
        summary.set_sample_count(totals.completed);
        summary.set_sample_sum(totals.seconds);
        let mut metric = Metric::from_label(vec![label]);
        metric.set_summary(summary);
        metric
    };
    let mut family = MetricFamily::default();
    family.set_name("cuzk_proof_duration_seconds".into());
    family.set_help("Time from arrival to proof.".into());
    family.set_field_type(MetricType::SUMMARY);
    family.set_metric(status.totals.iter().map(of_kind).collect());
    family
}
