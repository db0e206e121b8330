//! Checks the driver, the cards and the host's memory.

use bytesize::ByteSize;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::findings::Findings;
use crate::backend::{Backend, DeviceMemory, DeviceReport};
use crate::cli::config::{BackendKind, Config, devices};
use crate::cli::terminal::logging::Logging;
use crate::engine::DeviceSpec;
use crate::engine::MemoryLimits;
use crate::engine::status::Status;
use crate::failure::Cause;

const FREE_CARD_ADVICE: &str = "stop what else holds the card (nvidia-smi lists it), or choose another in gpus.devices";
const FAULT_ADVICE: &str = "look for Xid errors in dmesg, undo any overclock, or leave the card out of gpus.devices";

pub struct OpenDevice {
    pub spec: DeviceSpec,
    pub backend: Box<dyn Backend>,
    pub report: DeviceReport,
}

/// For a host where no daemon runs. Opens each card, which runs its known-answer test.
pub fn check(findings: &mut Findings, config: &Config) -> Vec<OpenDevice> {
    let mut opened = Vec::new();
    if config.backend == Some(BackendKind::Cpu) {
        warn_of_cpu(findings);
    } else if let Err(error) = devices::list_cards() {
        findings.fail("driver", format!("{error:#}"), driver_advice());
        return opened;
    } else {
        report_driver(findings);
    }
    let specs = devices::configured(config, &Logging::new("error", false));
    let specs = specs.inspect_err(|error| findings.fail("card", format!("{error:#}"), "correct gpus.devices"));
    for spec in specs.unwrap_or_default() {
        let topic = format!("device {}", opened.len());
        match (spec.opener)().and_then(|backend| Ok((backend.report()?, backend))) {
            Ok((report, backend)) => {
                report_card(findings, &topic, &report, spec.uuid.as_deref());
                opened.push(OpenDevice { spec, backend, report });
            }
            Err(error) => {
                let advice = match error.cause {
                    Cause::Memory => FREE_CARD_ADVICE.into(),
                    _ => format!("{}; if that is not the cause, {FAULT_ADVICE}", driver_advice()),
                };
                findings.fail(&format!("card {}", spec.ordinal), error, advice);
            }
        }
    }
    opened
}

pub fn check_running_daemon(findings: &mut Findings, status: &Status) {
    if status.devices.iter().any(|device| device.uuid.is_some()) {
        report_driver(findings);
    } else {
        warn_of_cpu(findings);
    }
    for (index, device) in status.devices.iter().enumerate() {
        let topic = format!("device {index}");
        let faults = device.fault_count();
        let free = format!(", {} of {} free", ByteSize(device.free_bytes), ByteSize(device.total_bytes));
        let name = format!("{}{}", device.name, if device.uuid.is_some() { &free } else { "" });
        match &device.last_fault {
            Some(last) if device.benched => findings.fail(&topic, format!("{name}, is BENCHED: {last}"), FAULT_ADVICE),
            Some(last) => {
                findings.warn(&topic, format!("{name}, has had {faults} faults; the last: {last}"), FAULT_ADVICE)
            }
            None => findings.ok(&topic, name),
        }
    }
    let sizes = [status.memory.resident_bytes, status.memory.budget_bytes, status.memory.host_total_bytes];
    let [used, budget, total] = sizes.map(ByteSize);
    findings.ok("RAM", format!("{used} in use, with a budget of {budget}; the host has {total}"));
}

fn warn_of_cpu(findings: &mut Findings) {
    findings.warn("driver", "the CPU makes the proofs, slowly", "for 32 GiB sectors, set daemon.backend to \"cuda\"");
}

fn driver_advice() -> String {
    match option_env!("OUTRIGGER_NVCC_MAJOR") {
        Some(major) => format!("this build needs NVIDIA's driver for CUDA {major} or later, as nvidia-smi shows it"),
        None => "install the package, or build with nvcc".into(),
    }
}

fn report_driver(findings: &mut Findings) {
    let module = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let is_version = |word: &&str| word.contains('.') && word.starts_with(|first: char| first.is_ascii_digit());
    findings
        .ok("driver", format!("NVIDIA {}", module.split_whitespace().find(is_version).unwrap_or("of unknown version")));
}

fn report_card(findings: &mut Findings, topic: &str, report: &DeviceReport, uuid: Option<&str>) {
    let (Some(uuid), DeviceMemory::Card { total_bytes, free_bytes }) = (uuid, report.memory) else {
        return findings.ok(topic, &report.name);
    };
    let [free, total] = [free_bytes, total_bytes].map(ByteSize);
    let fact = format!("{} ({uuid}) passes its test; {free} of {total} free", report.name);
    // CUDA's own context takes less than 2 GiB, so another program must be using the card.
    if total_bytes - free_bytes > 2 << 30 {
        findings.warn(topic, fact, format!("for more speed, {FREE_CARD_ADVICE}"));
    } else {
        findings.ok(topic, fact);
    }
}

pub fn report_memory(findings: &mut Findings, MemoryLimits { total, limit, available }: MemoryLimits, budget: u64) {
    let cgroup = if limit < total {
        format!("limited to {} by a cgroup or ulimit", ByteSize(limit))
    } else {
        "no cgroup limit".into()
    };
    let [total, available, budget] = [total, available, budget].map(ByteSize);
    findings.ok("RAM", format!("{total}, {cgroup}, {available} available: the budget would be {budget}"));
    match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((RLIM_INFINITY, _)) | Err(_) => findings.ok("locked RAM", "no limit"),
        Ok((limit, _)) => findings.ok(
            "locked RAM",
            format!(
                "{}; the driver pins beyond it. Raise it only if the log says that pinning was refused",
                ByteSize(limit)
            ),
        ),
    }
}
