//! Prometheus's text, written by hand: a library would merge each of cuzk's counters with its `_total` twin.

use super::cuzk::kind_name;
use crate::engine::Fault;
use crate::engine::status::{DeviceStatus, Status, Totals};

pub fn metrics(status: &Status) -> String {
    let by_kind = |suffix: &str, value: fn(&Totals) -> f64| {
        let sample = |(&kind, totals)| {
            format!("{suffix}{{proof_kind=\"{}\"}} {}", kind_name(kind).replace('-', "_"), value(totals))
        };
        status.totals.iter().map(sample).collect::<Vec<_>>()
    };
    let plain = |value: u64| vec![format!(" {value}")];
    let devices = || status.devices.iter().enumerate();
    let by_device = |value: fn(&DeviceStatus) -> u64| {
        devices().map(|(index, device)| format!("{{device=\"{index}\"}} {}", value(device))).collect()
    };
    let faults = devices().flat_map(|(index, device)| {
        Fault::ALL.map(|fault| format!("{{device=\"{index}\",fault=\"{}\"}} {}", fault.name(), device.faults[&fault]))
    });
    let (waiting, running) = status.count_jobs(|_| true);
    let durations =
        [by_kind("_count", |totals| totals.completed as f64), by_kind("_sum", |totals| totals.seconds)].concat();
    let families = [
        (
            "cuzk_proofs_completed_total",
            "counter",
            "Proofs made and verified.",
            plain(status.total(|totals| totals.completed)),
        ),
        ("cuzk_proofs_failed_total", "counter", "Jobs that failed.", plain(status.total(|totals| totals.failed))),
        (
            "cuzk_proofs_completed",
            "counter",
            "Proofs made and verified, by kind.",
            by_kind("", |totals| totals.completed as f64),
        ),
        ("cuzk_proofs_failed", "counter", "Jobs that failed, by kind.", by_kind("", |totals| totals.failed as f64)),
        ("cuzk_uptime_seconds", "gauge", "Time since the daemon started.", plain(status.uptime_seconds as u64)),
        ("cuzk_queue_depth", "gauge", "Jobs that wait.", plain(waiting as u64)),
        ("cuzk_running_jobs", "gauge", "Jobs being synthesised, proved or verified.", plain(running as u64)),
        ("cuzk_gpu_workers", "gauge", "Devices in use.", plain(status.devices.len() as u64)),
        ("cuzk_proof_duration_seconds", "summary", "Time from arrival to proof.", durations),
        ("outrigger_device_faults_total", "counter", "Faults, by device and sort.", faults.collect()),
        (
            "outrigger_device_benched",
            "gauge",
            "1 while a device is benched.",
            by_device(|device| device.benched.into()),
        ),
        (
            "outrigger_device_uploaded_bytes_total",
            "counter",
            "Bytes sent to a device.",
            by_device(|device| device.uploaded_bytes),
        ),
        (
            "outrigger_damaged_parameter_files",
            "gauge",
            "Files without mainnet's digest.",
            plain(status.damaged_files().count() as u64),
        ),
        ("outrigger_retries_total", "counter", "Tasks and partitions that were done again.", plain(status.retries)),
        (
            "outrigger_memory_budget_bytes",
            "gauge",
            "The host memory that may be reserved.",
            plain(status.memory.budget_bytes),
        ),
        (
            "outrigger_memory_reserved_bytes",
            "gauge",
            "The host memory that is reserved.",
            plain(status.memory.reserved_bytes),
        ),
    ];
    let family = |(name, kind, help, samples): (&str, &str, &str, Vec<String>)| {
        samples
            .iter()
            .fold(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"), |text, sample| text + name + sample + "\n")
    };
    families.into_iter().map(family).collect()
}
